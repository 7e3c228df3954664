"""NumPy's files, never with pickle: arrays of features, and two benchmarks' formats."""

import dataclasses
import io
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import jraph
import numpy as np
import scipy.sparse

from gnnjax._arrays import check_array, check_count
from gnnjax._files import PathLike
from gnnjax._memory import check_fits
from gnnjax.data._dataset import Dataset, degree_features
from gnnjax.data._file import (
    File,
    as_file,
    check_unpacked,
    escaping_errors,
    listed,
    read_content,
    report,
)
from gnnjax.data._splits import Masks, make_default_masks
from gnnjax.graph._build import make_graph
from gnnjax.graph._origins import as_floats

_BYTES_A_FEATURE = 2048  # a row of the first kernel, with its gradient, its moments and its best
_PARTS = ("train_masks", "val_masks", "test_masks")


def read_npz(path: PathLike | File, *, split: int = 0, directed: bool = False) -> Dataset:
    """Reads a node classification data set from an `.npz` file.

    Two formats are recognised. Pickled arrays are never loaded.

    - gnn-benchmark (Shchur et al.) stores a CSR adjacency matrix as `adj_data`, `adj_indices`,
      `adj_indptr` and `adj_shape`, the features as `attr_*`, and `labels`.
    - heterophilous-graphs (Platonov et al.) stores `edges` of shape `[E, 2]`, `node_features` and
      `node_labels`. It may also store `S` splits as `train_masks`, `val_masks` and `test_masks`,
      each `[S, N]`. If it has two classes, the data set's metric is ROC AUC.

    Args:
        path: The path of the file, or a `File`.
        split: The index of the stored split to use. If the file stores none, it is the seed of a
            stratified 60/20/20 split.
        directed: If True, the edges are kept as stored. If False, each distinct pair of nodes gets
            one edge in each direction.

    Returns:
        A node-level data set.

    Raises:
        ValueError: If the file is damaged or in neither format, if a required array is missing or
            pickled, or if `split` is out of range.

    Examples:
        >>> path = tmp_path / "graph.npz"
        >>> np.savez(path, edges=[[0, 1], [1, 2]], node_features=np.eye(3), node_labels=[0, 1, 1])
        >>> dataset = gnnjax.data.read_npz(path)
        >>> print(dataset.graph.n_edge, dataset.metric)
        [4] roc_auc
    """
    check_count("split", split, minimum=0)
    file = as_file("path", path)
    with escaping_errors():
        arrays = load_arrays(file, read_content(file))
        try:
            if "adj_indptr" in arrays or "adj_matrix.indptr" in arrays:
                dataset = _read_gnn_benchmark(arrays, split, directed)
            elif "edges" in arrays:
                dataset = _read_heterophilous(arrays, split, directed)
            else:
                _refuse_pickles(arrays)
                raise ValueError(
                    "it has neither 'adj_indptr' (the gnn-benchmark format) nor 'edges' (the "
                    f"heterophilous-graphs format); its arrays are {listed([*arrays])}"
                )
        except (ValueError, TypeError) as error:
            raise ValueError(f"{file.path}: {error}") from error
    notes = report(f"{file.path}: {note}" for note in dataset.notes)
    return dataclasses.replace(dataset, name=str(file.path), **notes)


def count_npz_splits(file: File) -> int:
    """Returns the number of splits that an .npz file stores, or 1 if it stores none."""
    masks = load_arrays(file, read_content(file)).get("train_masks")
    if masks is None or masks.ndim != 2:
        return 1
    return max(len(masks), 1)


class _Arrays(dict):
    """A file's arrays by name. One that would need pickle is None, which only `get` returns."""

    def __getitem__(self, name: str) -> np.ndarray:
        """Returns an array, or raises a ValueError that says whether it is missing or pickled."""
        array = self.get(name)
        if array is not None:
            return array
        if name in self:
            _refuse_pickles({name: None})
        _refuse_pickles(self)  # what the file seems to lack may be inside another pickle
        raise ValueError(f"the array {name!r} is missing")


def _refuse_pickles(arrays: Mapping[str, Any]) -> None:
    """Raises a ValueError that names the pickled arrays, which are those that are None, if any."""
    pickled = [name or "the array" for name, array in arrays.items() if array is None]
    if pickled:
        raise ValueError(
            f"{listed(pickled)} is pickled, and pickles are never read; save plain arrays of "
            "numbers or text, and a sparse matrix as its data, indices, indptr and shape"
        )


def load_arrays(file: File, content: bytes) -> Mapping[str, np.ndarray]:
    """Returns the arrays of an .npz file by name, or the array of an .npy file under "".

    Looking up one that is missing or pickled raises a ValueError.
    """
    try:
        if content.startswith(b"\x93NUMPY"):
            return _Arrays({"": _load_array(content)})
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
            check_unpacked(file, len(content), sum(each.file_size for each in members))
            return _Arrays(
                {x.filename.removesuffix(".npy"): _load_array(archive.read(x)) for x in members}
            )
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(
            f"{file.path} is damaged, or is not a NumPy .npy or .npz file: {error}"
        ) from error


def _load_array(content: bytes) -> np.ndarray | None:
    """Returns the array in the bytes of an .npy file, or None if it is pickled.

    Damaged bytes raise an EOFError, as does an array that is too large for the memory.
    """
    try:
        return np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError, SyntaxError, tokenize.TokenError) as error:
        if "pickle" in str(error):
            return None
        raise EOFError(str(error)) from error  # which the caller reports as damage


def read_feature_matrix(name: str, arrays: Mapping[str, np.ndarray]) -> Any:
    """Returns the one matrix among a file's arrays, dense or SciPy's. Errors begin with `name`."""
    try:
        if "format" in arrays and "shape" in arrays:
            kind = arrays["format"].astype(str).item()
            if kind != "csr":
                raise ValueError(f"it is a {kind} matrix; save it after .tocsr()")
            return _read_csr(arrays, "")
        if len(arrays) != 1:
            _refuse_pickles(arrays)
            raise ValueError(f"it must hold one array, but has {', '.join(arrays) or 'none'}")
        matrix = arrays[next(iter(arrays))]
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise ValueError(
                f"it must be a numeric array [N, F], but is {matrix.dtype} {list(matrix.shape)}"
            )
        return matrix
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


def check_width(cause: str, width: int) -> None:
    """Rejects more features than a model could hold. `cause` names what asks for so many."""
    if width > 2**31 - 1:
        raise ValueError(
            f"{cause} is more than int32 can index; number the features from 0, or use text ids"
        )
    check_fits(f"{cause} gives {width:,} features, whose weights", _BYTES_A_FEATURE * width)


def _read_csr(arrays: Mapping[str, np.ndarray], prefix: str) -> scipy.sparse.csr_array:
    """Returns the float64 CSR matrix in the arrays `prefix` + data, indices, indptr and shape.

    It rejects inconsistent arrays, and more columns than a model could hold.
    """
    shape = arrays[f"{prefix}shape"]
    check_array(f"{prefix}shape", shape, "integer", axes=2)
    check_width(f"{prefix}shape", int(shape[1]))
    data, *indices = (arrays[prefix + part] for part in ("data", "indices", "indptr"))
    matrix = scipy.sparse.csr_array((data.astype(np.float64), *indices), shape=tuple(shape))
    matrix.check_format(full_check=True)
    return matrix


def _read_matrix(arrays: Mapping[str, np.ndarray], name: str) -> Any:
    """Returns the matrix `name` of a gnn-benchmark file, or None if the file has none.

    It is CSR if it is stored as NAME_indptr or NAME_matrix.indptr and their companions, and dense
    if as NAME_matrix. Looking up a pickled one in `arrays` raises.
    """
    for prefix in (f"{name}_", f"{name}_matrix."):
        if f"{prefix}indptr" in arrays:
            return _read_csr(arrays, prefix)
    if f"{name}_matrix" not in arrays:
        return None
    return arrays[f"{name}_matrix"]  # `get` would hide a pickle


def _read_gnn_benchmark(arrays: Mapping[str, np.ndarray], seed: int, directed: bool) -> Dataset:
    """Returns the data set in a file of gnn-benchmark, with the default split for `seed`.

    Edges go both ways unless `directed`, and have weights only if some non-zero entry is not 1.
    Without features, the nodes get them from their degrees. Features, labels or node names that do
    not match the number of nodes raise an error. A pickled array that is not needed gets a note.
    """
    entries = _read_matrix(arrays, "adj").tocoo()
    entries.eliminate_zeros()
    num_nodes = entries.shape[0]
    features = _read_matrix(arrays, "attr")
    if features is not None and features.shape[0] != num_nodes:
        raise ValueError(f"it has features for {features.shape[0]} of its {num_nodes} nodes")
    if "labels_indptr" in arrays:
        labels = _read_matrix(arrays, "labels").toarray()
    else:
        labels = arrays["labels"]

    weights = None
    if (entries.data != 1).any():
        weights = entries.data.astype(np.float32)
    nodes = np.zeros((num_nodes, 0)) if features is None else as_floats(features)
    graph = make_graph(nodes, entries.row, entries.col, undirected=not directed, weights=weights)
    check_array("nodes", graph.nodes, "floating-point", N=None, F=None)
    if features is None:
        graph = graph._replace(nodes=degree_features(graph))

    labels = _check_classes(labels, num_nodes)
    node_ids = _read_names(arrays, "node_names")
    if node_ids is not None and len(node_ids) != num_nodes:
        raise ValueError(f"it has {len(node_ids)} node_names for {num_nodes} nodes")
    pickled = [name for name, array in arrays.items() if array is None]
    return Dataset(
        graph,
        labels,
        *make_default_masks(labels, seed=seed),
        node_ids=node_ids,
        class_names=_read_names(arrays, "class_names"),
        notes=tuple(f"{name!r} is pickled, and was not read" for name in pickled),
        merged_edges=_count_merged(entries.nnz, graph, directed),
    )


def _read_names(arrays: Mapping[str, np.ndarray], key: str) -> tuple[str, ...] | None:
    """Returns an array of names as strings, or None if it is missing or pickled."""
    names = arrays.get(key)
    if names is None:
        return None
    return tuple(names.astype(str).tolist())


def _read_heterophilous(arrays: Mapping[str, np.ndarray], split: int, directed: bool) -> Dataset:
    """Returns the data set in a file of heterophilous-graphs, with that split of it.

    If the file stores no masks, `split` is the seed of the default split. Edges go both ways unless
    `directed`. With two classes, the metric is ROC AUC. Arrays that are missing or malformed raise
    an error.
    """
    check_array("edges", arrays["edges"], "integer", E=None, ends=2)
    features = as_floats(arrays["node_features"])
    graph = make_graph(features, *arrays["edges"].T, undirected=not directed)
    check_array("node_features", graph.nodes, "floating-point", N=None, F=None)
    labels = _check_classes(arrays["node_labels"], len(features))
    if any(part in arrays for part in _PARTS):
        masks = _read_masks(arrays, split, len(labels))
    else:
        masks = make_default_masks(labels, seed=split)
    is_binary = labels.ndim == 1 and labels.max(initial=0) == 1
    metric = "roc_auc" if is_binary else None  # as the benchmark scores them
    num_merged = _count_merged(len(arrays["edges"]), graph, directed)
    return Dataset(graph, labels, *masks, metric=metric, merged_edges=num_merged)


def _read_masks(arrays: Mapping[str, np.ndarray], split: int, num_nodes: int) -> Masks:
    """Returns the training, validation and test masks of one of the stored splits.

    It rejects a `split` that the file lacks, and masks that are not all [splits, `num_nodes`].
    """
    count = len(arrays["train_masks"])
    for part in _PARTS:
        check_array(part, arrays[part].astype(bool), "boolean", splits=count, N=num_nodes)
    if split >= count:
        raise ValueError(
            f"split must be below {count}, the number of splits in the file; got {split}"
        )
    train, val, test = (arrays[part][split].astype(bool) for part in _PARTS)
    return train, val, test


def _check_classes(labels: np.ndarray, num_nodes: int) -> np.ndarray:
    """Checks stored labels, and returns them as int32 [N] or [N, C] with -1 in place of NaN.

    One column becomes a vector. It rejects a wrong shape or dtype, and a value that is a fraction,
    is below -1, or is too large to be a class. In [N, C] the classes are 0 and 1.
    """
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.ndim not in (1, 2) or len(labels) != num_nodes or labels.dtype.kind not in "biuf":
        raise ValueError(
            f"its labels are {labels.dtype} {list(labels.shape)}, but must be numbers with one row "
            f"for each of the {num_nodes} nodes"
        )
    labels = np.nan_to_num(labels, nan=-1)
    values = labels.astype(float)
    limit = 2 if labels.ndim == 2 else max(num_nodes, 2**16)
    wrong = (values % 1 != 0) | (values < -1) | (values >= limit)
    if wrong.any():
        raise ValueError(
            f"the label {labels[wrong][0]} is not a class index (a whole number from 0), or -1 for "
            "a missing label"
        )
    return labels.astype(np.int32)


def _count_merged(num_stored: int, graph: jraph.GraphsTuple, directed: bool) -> int:
    """Returns how many of the file's `num_stored` edges were merged in making `graph`.

    An edge is merged if it repeats a pair in either direction. If `directed`, the result is 0.
    """
    if directed:
        return 0
    return num_stored - int(np.count_nonzero(graph.senders <= graph.receivers))
