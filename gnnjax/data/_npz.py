"""NumPy's files, never with pickle: arrays of features, and two benchmarks' formats."""

import dataclasses
import io
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from gnnjax._arrays import check_array, check_count
from gnnjax._files import PathLike
from gnnjax._memory import check_fits
from gnnjax.data import _splits
from gnnjax.data._dataset import Dataset, degree_features
from gnnjax.data._file import (
    File,
    as_file,
    check_unpacked,
    content_of,
    escaping_errors,
    listed,
    report,
)
from gnnjax.graph._build import make_graph
from gnnjax.graph._origins import as_floats

_BYTES_A_FEATURE = 2048  # a row of the first kernel, with its gradient, its moments and its best
_PARTS = ("train_masks", "val_masks", "test_masks")


def read_npz(path: PathLike | File, *, split: int = 0, directed: bool = False) -> Dataset:
    """Reads a graph in the format of gnn-benchmark or of heterophilous-graphs.

    Args:
        path: The file.
        split: Which of its splits to take, or if it has none, the seed of `data.split`'s default.
        directed: Keep the edges as stored. Otherwise each distinct pair goes both ways.
    """
    check_count("split", split, minimum=0)
    file = as_file("path", path)
    with escaping_errors():
        arrays = load_arrays(file, content_of(file))
        try:
            if "adj_indptr" in arrays or "adj_matrix.indptr" in arrays:
                dataset = _gnn_benchmark(arrays, split, directed)
            elif "edges" in arrays:
                dataset = _heterophilous(arrays, split, directed)
            else:
                _refuse_pickles(arrays)
                raise ValueError(f"it has neither 'adj_indptr' nor 'edges': {listed([*arrays])}")
        except (ValueError, TypeError) as error:
            raise ValueError(f"{file.path}: {error}") from error
    notes = report(f"{file.path}: {note}" for note in dataset.notes)
    return dataclasses.replace(dataset, name=str(file.path), **notes)


def count_in(file: File) -> int:
    """The number of splits that it stores, or 1."""
    masks = load_arrays(file, content_of(file)).get("train_masks")
    return max(len(masks), 1) if masks is not None and masks.ndim == 2 else 1


class _Arrays(dict):
    """An array that would need pickle is None."""

    def __getitem__(self, name: str) -> np.ndarray:
        if (array := self.get(name)) is None:
            _refuse_pickles({name: None} if name in self else self)
            raise ValueError(f"the array {name!r} is missing")
        return array


def _refuse_pickles(arrays: Mapping[str, Any]) -> None:
    """What a file seems to lack may be in its pickles."""
    if pickled := [name or "the array" for name, array in arrays.items() if array is None]:
        raise ValueError(
            f"{listed(pickled)} is pickled, and pickles are never read; save plain arrays of "
            "numbers or text, and a sparse matrix as its data, indices, indptr and shape"
        )


def load_arrays(file: File, content: bytes) -> Mapping[str, np.ndarray]:
    """Those of an .npz file, or an .npy file's one under ""."""
    try:
        if content.startswith(b"\x93NUMPY"):
            return _Arrays({"": _array(content)})
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
            check_unpacked(file, len(content), sum(each.file_size for each in members))
            return _Arrays({m.filename[:-4]: _array(archive.read(m)) for m in members})
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(
            f"{file.path} is damaged, or is not one of NumPy's files: {error}"
        ) from error


def _array(content: bytes) -> np.ndarray | None:
    try:
        return np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError, SyntaxError, tokenize.TokenError) as error:
        if "pickle" in str(error):
            return None
        raise EOFError(str(error)) from error


def features_in(name: str, arrays: Mapping[str, np.ndarray]) -> Any:
    """The one matrix of an .npy or .npz file, dense or as SciPy saves it."""
    try:
        if "format" in arrays and "shape" in arrays:
            if (kind := arrays["format"].astype(str).item()) != "csr":
                raise ValueError(f"it is a {kind} matrix; save it after .tocsr()")
            return _csr(arrays, "")
        if len(arrays) != 1:
            _refuse_pickles(arrays)
            raise ValueError(f"it must hold one array, and has {', '.join(arrays) or 'none'}")
        matrix = arrays[next(iter(arrays))]
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise ValueError(
                f"it must be numbers [N, F], and is {matrix.dtype} {list(matrix.shape)}"
            )
        return matrix
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


def check_width(cause: str, width: int) -> None:
    if width > 2**31 - 1:
        raise ValueError(f"{cause} is more than int32 can index; number them from 0, or use text")
    check_fits(f"{cause} gives {width:,} features, whose weights", _BYTES_A_FEATURE * width)


def _csr(arrays: Mapping[str, np.ndarray], prefix: str) -> scipy.sparse.csr_array:
    shape = arrays[f"{prefix}shape"]
    check_array(f"{prefix}shape", shape, "integer", axes=2)
    check_width(f"{prefix}shape", int(shape[1]))
    data, *indices = (arrays[prefix + part] for part in ("data", "indices", "indptr"))
    matrix = scipy.sparse.csr_array((data.astype(np.float64), *indices), shape=tuple(shape))
    matrix.check_format(full_check=True)
    return matrix


def _matrix(arrays: Mapping[str, np.ndarray], name: str) -> Any:
    """gnn-benchmark has stored a matrix in three ways."""
    for prefix in (f"{name}_", f"{name}_matrix."):
        if f"{prefix}indptr" in arrays:
            return _csr(arrays, prefix)
    key = f"{name}_matrix"
    return arrays[key] if key in arrays else None  # noqa: SIM401 - `get` would hide a pickle


def _gnn_benchmark(arrays: Mapping[str, np.ndarray], seed: int, directed: bool) -> Dataset:
    entries, features = _matrix(arrays, "adj").tocoo(), _matrix(arrays, "attr")
    entries.eliminate_zeros()
    num_nodes = entries.shape[0]
    if features is not None and features.shape[0] != num_nodes:
        raise ValueError(f"it has features for {features.shape[0]} of its {num_nodes} nodes")
    labels = _matrix(arrays, "labels").toarray() if "labels_indptr" in arrays else arrays["labels"]
    weights = None if (entries.data == 1).all() else entries.data.astype(np.float32)
    stored = np.zeros((num_nodes, 0)) if features is None else as_floats(features)
    graph = make_graph(stored, entries.row, entries.col, undirected=not directed, weights=weights)
    graph = graph._replace(nodes=degree_features(graph)) if features is None else graph
    labels = _checked(labels, num_nodes)
    names: dict[str, Any] = {
        field: tuple(arrays[key].astype(str).tolist())
        for field, key in (("node_ids", "node_names"), ("class_names", "class_names"))
        if arrays.get(key) is not None
    }
    if len(names.get("node_ids", labels)) != num_nodes:
        raise ValueError(f"it has {len(names['node_ids'])} node_names for {num_nodes} nodes")
    notes = tuple(f"{k!r} is pickled, and was not read" for k, v in arrays.items() if v is None)
    merged = 0 if directed else _merged(entries.nnz, graph)
    masks = _splits.stratified(labels, seed=seed)
    return Dataset(graph, labels, *masks, **names, notes=notes, merged_edges=merged)


def _heterophilous(arrays: Mapping[str, np.ndarray], split: int, directed: bool) -> Dataset:
    check_array("edges", arrays["edges"], "integer", E=None, ends=2)
    features = as_floats(arrays["node_features"])
    graph = make_graph(features, *arrays["edges"].T, undirected=not directed)
    labels = _checked(arrays["node_labels"], len(features))
    masks = _splits.stratified(labels, seed=split)
    if any(part in arrays for part in _PARTS):
        count = len(arrays["train_masks"])
        for part in _PARTS:
            check_array(part, arrays[part].astype(bool), "boolean", splits=count, N=len(labels))
        if split >= count:
            raise ValueError(f"split must be below {count}, the number that it has; got {split}")
        train, val, test = (arrays[part][split].astype(bool) for part in _PARTS)
        masks = train, val, test
    metric = "roc_auc" if labels.ndim == 1 and labels.max(initial=0) == 1 else None
    merged = 0 if directed else _merged(len(arrays["edges"]), graph)
    return Dataset(graph, labels, *masks, metric=metric, merged_edges=merged)


def _checked(labels: np.ndarray, num_nodes: int) -> np.ndarray:
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim not in (1, 2) or len(labels) != num_nodes or labels.dtype.kind not in "biuf":
        raise ValueError(
            f"its labels are {labels.dtype} {list(labels.shape)}, for {num_nodes} nodes"
        )
    labels = np.nan_to_num(labels, nan=-1)
    if (
        wrong := (labels.astype(float) % 1 != 0)
        | (labels.astype(float) < -1)
        | (labels.astype(float) >= max(num_nodes, 2**16))
    ).any():
        raise ValueError(f"the label {labels[wrong][0]} is not a class from 0 up, or -1 for none")
    return labels.astype(np.int32)


def _merged(stored: int, graph: Any) -> int:
    return stored - int(np.count_nonzero(graph.senders <= graph.receivers))
