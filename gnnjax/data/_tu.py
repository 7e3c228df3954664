"""The TU collection of Morris et al.: a zip or a folder of text files, for many small graphs."""

import io
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from gnnjax._arrays import check_count
from gnnjax._files import PathLike
from gnnjax._memory import check_fits
from gnnjax.data._dataset import Dataset
from gnnjax.data._file import File, as_file, check_unpacked, content_of, escaping_errors
from gnnjax.data._gaps import filled_from_training
from gnnjax.data._schema import Schema
from gnnjax.data._splits import FOLDS

_KEY = "graph_indicator"
_PARTS = (
    "A",
    _KEY,
    *(f"{of}_{kind}" for of in ("node", "edge", "graph") for kind in ("labels", "attributes")),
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
    from gnnjax.data._tu_tables import assemble  # here, since pyarrow is slow to import

    check_count("split", split, minimum=0)
    if split >= FOLDS:
        raise ValueError(f"split must be below {FOLDS}, the number of folds; got {split}")
    file = as_file("path", path)
    with escaping_errors():
        parts = _in_folder(file) if Path(file.path).expanduser().is_dir() else _in_zip(file)
        if not node_attributes and schema is None:
            parts.pop("node_attributes", None)
        dataset = assemble(str(file.path), parts, split, one_hot, regression, schema)
    return dataset if schema else filled_from_training(dataset)


def is_tu(file: File) -> bool:
    path = Path(file.path).expanduser()
    return path.is_dir() or path.suffix.lower() == ".zip"


def _in_folder(file: File) -> dict[str, tuple[str, bytes]]:
    root = Path(file.path).expanduser()
    names = [each.as_posix() for depth in ("", "*/") for each in root.glob(f"{depth}*.txt")]
    return {part: (x, content_of(File(x))) for part, x in _choose(file, names).items()}


def _in_zip(file: File) -> dict[str, tuple[str, bytes]]:
    path = Path(file.path).expanduser()
    check_fits(f"reading {path}", 3 * path.stat().st_size)
    content = path.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = _choose(file, archive.namelist())
            size = sum(archive.getinfo(name).file_size for name in names.values())
            check_unpacked(file, len(content), size)
            return {
                part: (f"{file.path}/{PurePosixPath(name)}", archive.read(name))
                for part, name in names.items()
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"{file.path} is damaged, or is not a zip archive: {error}") from error


def _choose(file: File, names: list[str]) -> dict[str, str]:
    """The name of each part that is there."""
    ending = f"_{_KEY}.txt"
    visible = [x for x in names if not PurePosixPath(x).name.startswith("._")]  # macOS adds these
    stems = sorted(name.removesuffix(ending) for name in visible if name.endswith(ending))
    if len(stems) != 1:
        raise ValueError(
            f"{file.path} must hold one TU data set, with its NAME{ending}; "
            f"it has {', '.join(stems) or 'none'}"
        )
    found = {part: name for part in _PARTS if (name := f"{stems[0]}_{part}.txt") in names}
    if "A" not in found:
        raise ValueError(f"{file.path} lacks {PurePosixPath(stems[0]).name}_A.txt, with the edges")
    return found
