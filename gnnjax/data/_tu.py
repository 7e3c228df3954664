"""The TU collection of Morris et al.: a zip or a folder of text files, for many small graphs."""

import io
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from gnnjax._arrays import check_count
from gnnjax._files import PathLike
from gnnjax._memory import check_fits
from gnnjax.data._dataset import Dataset
from gnnjax.data._file import File, as_file, check_unpacked, escaping_errors, read_content
from gnnjax.data._formats.ogb import refuse_ogb_folder
from gnnjax.data._gaps import fill_gaps_from_training
from gnnjax.data._schema import Schema
from gnnjax.data._splits import FOLDS

# A data set has a file NAME_PART.txt for some of these. The first two it always has.
_PARTS = (
    "A",
    "graph_indicator",
    "node_labels",
    "node_attributes",
    "edge_labels",
    "edge_attributes",
    "graph_labels",
    "graph_attributes",
)


def read_tu(
    path: PathLike | File,
    *,
    split: int = 0,
    one_hot: bool = True,
    node_attributes: bool = True,
    schema: Schema | None = None,
    regression: bool = False,
) -> Dataset:
    """Reads a data set of whole graphs in the TU format.

    The features of a node or an edge are its label, one-hot, and then its attributes. Nodes with
    neither get 1 and log(1 + their degree). The graphs' labels are the classes, unless they are
    fractions; without labels, their attributes are targets for regression. An edge that is listed
    twice counts once.

    Args:
        path: A zip or a folder with NAME_A.txt and the rest, perhaps in a folder of their own.
        split: Which of ten fixed stratified folds is the test part. A stratified tenth of the
            other graphs validates.
        one_hot: If false, and the nodes have no attributes, their labels stay integers [N].
        node_attributes: If false, they are left out.
        schema: From an earlier data set or a `Predictor`: make the features as then, whatever the
            two options above say.
        regression: Predict the graphs' attributes, or else their labels as numbers.
    """
    from gnnjax.data._tu_tables import build_tu_dataset  # here, since pyarrow is slow to import

    check_count("split", split, minimum=0)
    if split >= FOLDS:
        raise ValueError(f"split must be below {FOLDS}, the number of folds; got {split}")
    file = as_file("path", path)
    with escaping_errors():
        if Path(file.path).expanduser().is_dir():
            parts = _read_folder(file)
        else:
            parts = _read_zip(file)
        if not node_attributes and schema is None:
            parts.pop("node_attributes", None)
        dataset = build_tu_dataset(str(file.path), parts, split, one_hot, regression, schema)
    if schema is not None:
        return dataset  # its gaps hold the means that the schema brought
    return fill_gaps_from_training(dataset)


def is_tu(file: File) -> bool:
    """Tells whether a path is a folder or a zip, and so may hold a TU data set."""
    path = Path(file.path).expanduser()
    return path.is_dir() or path.suffix.lower() == ".zip"


def _read_folder(file: File) -> dict[str, tuple[str, bytes]]:
    """Returns the file name and the content of each part in a folder, or one level below it.

    The keys are the parts, such as "A" and "node_labels". It refuses a folder in OGB's format, and
    one that does not hold exactly one TU data set.
    """
    root = Path(file.path).expanduser()
    refuse_ogb_folder(root)
    names = [path.as_posix() for path in (*root.glob("*.txt"), *root.glob("*/*.txt"))]
    return {
        part: (name, read_content(File(name))) for part, name in _find_parts(file, names).items()
    }


def _read_zip(file: File) -> dict[str, tuple[str, bytes]]:
    """Returns the file name and the content of each part in a zip.

    The keys are the parts, such as "A" and "node_labels", and each file name begins with the zip's
    path. It refuses a zip that is damaged, is too large, or does not hold exactly one TU data set.
    """
    path = Path(file.path).expanduser()
    check_fits(f"reading {path}", 3 * path.stat().st_size)
    content = path.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = _find_parts(file, archive.namelist())
            size = sum(archive.getinfo(name).file_size for name in names.values())
            check_unpacked(file, len(content), size)
            return {
                part: (f"{file.path}/{PurePosixPath(name)}", archive.read(name))
                for part, name in names.items()
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"{file.path} is damaged, or is not a zip archive: {error}") from error


def _find_parts(file: File, names: list[str]) -> dict[str, str]:
    """Returns the file name of each part of a TU data set that is among `names`, by the part.

    It refuses names with no NAME_graph_indicator.txt or with several, or without NAME_A.txt. Errors
    blame `file`. The "._" files that macOS adds are ignored.
    """
    ending = "_graph_indicator.txt"
    visible = [x for x in names if not PurePosixPath(x).name.startswith("._")]  # macOS adds these
    stems = sorted(name.removesuffix(ending) for name in visible if name.endswith(ending))
    if len(stems) != 1:
        raise ValueError(
            f"{file.path} must hold one TU data set, with its NAME{ending}; "
            f"it has {', '.join(stems) or 'none'}"
        )
    possible = {part: f"{stems[0]}_{part}.txt" for part in _PARTS}
    found = {part: name for part, name in possible.items() if name in names}
    if "A" not in found:
        raise ValueError(f"{file.path} lacks {PurePosixPath(stems[0]).name}_A.txt, with the edges")
    return found
