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
    """Reads a graph classification or regression data set in the TU format (Morris et al.).

    The features of a node or an edge are its one-hot label followed by its attributes. If the nodes
    have neither, each gets the two features `[1, log(1 + degree)]`. Duplicate edges are merged.

    The graph labels are classes, unless some are not whole numbers, in which case they are
    regression targets. If there are no graph labels, the graph attributes are the targets.

    Args:
        path: A zip archive or a folder with `NAME_A.txt`, `NAME_graph_indicator.txt` and any of the
            format's optional files. They may be in a subfolder.
        split: Which of ten fixed stratified folds is the test set, from 0 to 9. A stratified tenth
            of the other graphs is the validation set, and the rest is the training set.
        one_hot: If False, and the nodes have labels but no attributes, `graph.nodes` holds the
            labels as integers `[N]`, for use with an embedding layer.
        node_attributes: Whether to include the node attributes in the features.
        schema: The `schema` of an earlier data set or of a `Predictor`. The features are then
            encoded in the same way, and `one_hot` and `node_attributes` are ignored.
        regression: If True, the targets are the graph attributes or, if there are none, the graph
            labels read as numbers.

    Returns:
        A data set with `of="graphs"`, whose `graph` is the batch of all the graphs. Its `graph_ids`
        count from 1, as in the files.

    Raises:
        ValueError: If `path` does not hold exactly one TU data set, if its files are damaged or
            inconsistent, or if `split` is out of range.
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

    The keys are the parts, such as "A" and "node_labels". It rejects a folder in OGB's format, and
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
    path. It rejects a zip that is damaged, is too large, or does not hold exactly one TU data set.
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

    It rejects names with no NAME_graph_indicator.txt or with several, or without NAME_A.txt. Errors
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
        raise ValueError(
            f"{file.path} lacks {PurePosixPath(stems[0]).name}_A.txt, the file that lists the edges"
        )
    return found
