"""Data sets from PyG's containers, which are known by their attributes: torch is never imported."""

import dataclasses
from typing import Any

import jraph
import numpy as np

from gnnjax._arrays import check_array
from gnnjax.data._dataset import Dataset, mask_of
from gnnjax.data._file import listed, report
from gnnjax.data._graphs import as_labels, batch, group
from gnnjax.data._relations import from_relations, with_split_of
from gnnjax.data._splits import FRACTIONS, GRAPH_FRACTIONS, strata, stratified
from gnnjax.graph._build import make_graph
from gnnjax.graph._check import count_nodes
from gnnjax.graph._origins import as_floats

_ROWS = ("y", "train_mask", "val_mask", "test_mask")
_TAKEN = (*_ROWS, "x", "edge_index", "edge_weight", "batch", "ptr")


def read_pyg(source: Any, split: int, regression: bool) -> Dataset:
    if hasattr(type(source), "node_items"):
        return _typed(source, split, regression)
    # Asked of the type, since a Dataset passes on the attributes of its graphs.
    if hasattr(type(source), "__getitem__") and not hasattr(type(source), "keys"):
        items = [source[index] for index in range(len(source))]
        typed = any(hasattr(type(item), "node_items") for item in items)
        if typed and len(items) > 1:
            raise ValueError("a typed data set is one graph, so give a single HeteroData")
        alone = len(items) == 1 and not isinstance(source, list | tuple)
        if typed or (alone and _has_node_labels(items[0])):
            return read_pyg(items[0], split, regression)  # as Planetoid's data sets are
        graph, rows = _from_list(items)
        each = [_further(*pair) for pair in zip(items, np.c_[graph[-2:]], strict=True)]
        shared = [name for name in each[0] if all(name in arrays for arrays in each)]
        inputs = {name: np.concatenate([arrays[name] for arrays in each]) for name in shared}
    elif (owners := _owners(source)) is not None:
        graph, rows = _from_batch(source, owners)
        of_edges = owners[_get(source, "edge_index")[0]]
        inputs = {
            name: array[np.argsort(of_edges if name.startswith("edge") else owners, kind="stable")]
            for name, array in _further(source, (len(owners), len(of_edges))).items()
        }
    else:
        dataset = _one_graph(source, split, regression)
        return _with_inputs(dataset, _further(source, np.c_[dataset.graph[-2:]][0]))
    y, *masks = rows
    of = "graphs" if y is None or len(y) == len(graph.n_node) else "nodes"
    count = len(graph.n_node) if of == "graphs" else count_nodes(graph)
    labels = as_labels("y", y, count, of, regression)
    return _with_inputs(_with_split(graph, labels, masks, split, of, regression), inputs)


def _typed(source: Any, split: int, regression: bool) -> Dataset:
    if hasattr(source, "num_graphs"):
        raise ValueError("a typed data set is one graph, so give a HeteroData and no Batch")
    stores, relations = dict(source.node_items()), dict(source.edge_items())

    def found(within: dict, *names: str) -> dict[Any, np.ndarray]:
        """Each store's array under the first of those names that it has."""
        return {k: _get(v, x) for x in reversed(names) for k, v in within.items() if x in v}

    counts = {name: store.num_nodes for name, store in stores.items()}
    if lacking := [name for name, count in counts.items() if count is None]:
        raise ValueError(f"the type {lacking[0]!r} has neither x nor num_nodes")
    edges, labels = found(relations, "edge_index"), found(stores, "y")
    times = found(relations, "edge_time", "time")
    dataset = from_relations(
        counts | found(stores, "x"),
        edges,
        labels=labels,
        regression=regression,
        weights=found(relations, "edge_weight", "edge_attr"),
        inputs={"edge_time": times} if times else None,
    )
    types = dataset.types
    assert types is not None
    for name in labels:
        rows = types.rows(name)
        masks = [_from_indices(x, _get(stores[name], x), len(rows)) for x in _ROWS[1:]]
        own = _with_split(
            dataset.graph, np.asarray(dataset.labels)[rows], masks, split, "nodes", regression
        )
        dataset = with_split_of(dataset, rows, [getattr(own, x) for x in _ROWS[1:]])
    return dataset


def _further(source: Any, counts: Any) -> dict[str, np.ndarray]:
    """Its other arrays with a row for each of so many nodes or edges."""
    keys = getattr(source, "keys", None) or vars(source)
    taken = (*_TAKEN, "edge_attr" if _get(source, "edge_weight") is None else "")
    found = {}
    for name in keys() if callable(keys) else keys:
        array: Any = getattr(source, name, None)
        if name in taken or name.startswith("edge_label") or not getattr(array, "shape", ()):
            continue
        if array.shape[0] == counts[int(name.startswith("edge"))]:
            found[name] = as_numpy(array)
        elif array.shape[0] == counts[1]:
            found[f"edge_{name}"] = as_numpy(array)
    return found


def _with_inputs(dataset: Dataset, inputs: dict[str, Any]) -> Dataset:
    notes = [f"{listed([*inputs])}: kept in .inputs, for a module that names them"] * bool(inputs)
    return dataclasses.replace(dataset, inputs=inputs, **report(notes))


def as_numpy(tensor: Any) -> Any:
    if not hasattr(tensor, "detach"):
        return None if tensor is None else np.asarray(tensor)
    tensor = tensor.detach().cpu().to_dense()
    return np.array((tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy())


def _get(source: Any, name: str) -> Any:
    return as_numpy(getattr(source, name, None))


def _has_node_labels(source: Any) -> bool:
    x, y = _get(source, "x"), _get(source, "y")
    return x is not None and (y is None or y.shape[:1] == x.shape[:1])


def _owners(source: Any) -> np.ndarray | None:
    """Each node's graph, if this is a batch. One graph may have a "batch" of another meaning."""
    if (starts := _get(source, "ptr")) is not None:
        return np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    is_batch = hasattr(source, "num_graphs") or not _has_node_labels(source)
    return _get(source, "batch") if is_batch else None


def _one_graph(source: Any, split: int, regression: bool) -> Dataset:
    def get(name: str) -> Any:
        return _get(source, name)

    if get("x") is None or get("edge_index") is None:
        raise ValueError("source must have x and edge_index, as PyG's Data for one graph does")
    check_array("edge_index", get("edge_index"), "integer", ends=2, E=None)
    weights = get("edge_attr") if get("edge_weight") is None else get("edge_weight")
    graph = make_graph(get("x"), *get("edge_index"), weights=weights)
    count, (y, *masks) = count_nodes(graph), map(get, _ROWS)
    masks = [_from_indices(name, mask, count) for name, mask in zip(_ROWS[1:], masks, strict=True)]
    if regression:
        labels = as_labels("y", y, count, "nodes", True)
        return _with_split(graph, labels, masks, split, "nodes", True)
    labels = np.full(count, -1) if y is None else np.nan_to_num(y, nan=-1)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.shape[:1] != (count,) or (labels != labels.astype(np.int32)).any():
        raise ValueError(
            f"y must hold whole-number classes for each of the {count} nodes; for numbers set "
            "regression=True, and for a label a graph give a list of graphs"
        )
    return _with_split(graph, labels.astype(np.int32), masks, split, "nodes", False)


def _from_indices(name: str, mask: Any, count: int) -> Any:
    """A tensor of indices picks rows as a mask does, so some data sets store one."""
    if mask is None or mask.ndim != 1 or mask.dtype.kind not in "iu":
        return mask
    if (len(mask) == count and np.isin(mask, (0, 1)).all()) or len(set(mask)) < len(mask):
        return mask
    if (stray := (mask < 0) | (mask >= count)).any():
        raise ValueError(f"{name} lists the node {mask[stray][0]}, and there are {count} nodes")
    return mask_of(mask, count)


def _graph(source: Any, count: int | None = None) -> jraph.GraphsTuple:
    """Unlike `make_graph`, it leaves integer features as they are."""
    nodes, ends, weights = (_get(source, name) for name in ("x", "edge_index", "edge_weight"))
    if ends is None:
        raise ValueError("it has no edge_index")
    check_array("edge_index", ends, "integer", ends=2, E=None)
    count = len(nodes) if nodes is not None else count or getattr(source, "num_nodes", None)
    if count is None:
        raise ValueError("it has neither x nor num_nodes")
    edges = _get(source, "edge_attr") if weights is None else as_floats(weights)
    if nodes is not None and nodes.ndim == 1 and nodes.dtype.kind not in "iu":
        nodes = nodes[:, None]
    nodes, edges = (
        x.astype(np.float32) if x is not None and x.dtype == bool else x for x in (nodes, edges)
    )
    return make_graph(np.zeros((count, 0)), *ends)._replace(nodes=nodes, edges=edges)


def _from_list(items: list[Any]) -> tuple[jraph.GraphsTuple, list[Any]]:
    graphs = []
    for index, item in enumerate(items):
        try:
            if getattr(item, "ptr", None) is not None:
                raise ValueError("it is a Batch; give the graphs one by one, or a single Batch")
            graphs.append(_graph(item))
        except (TypeError, ValueError) as error:
            raise type(error)(f"graph {index}: {error}") from error
    graph = batch(graphs)
    return graph, [_joined(name, [_get(x, name) for x in items], graph.n_node) for name in _ROWS]


def _joined(name: str, arrays: list[Any], sizes: np.ndarray) -> np.ndarray | None:
    """With a row a node if each graph's array has that, and else with a row a graph."""
    if all(array is None for array in arrays):
        return None
    fits = [np.shape(array)[:1] == (size,) for array, size in zip(arrays, sizes, strict=True)]
    for index, array in enumerate(arrays):
        if array is None:
            raise ValueError(f"graph {index} has no {name}, and others have")
        if not all(fits) and (array.size != arrays[0].size or array.squeeze().ndim > 1):
            index = fits.index(False) if fits[0] else index
            raise ValueError(
                f"graph {index} has {sizes[index]} nodes and {name} of shape "
                f"{list(arrays[index].shape)}; all must have a row a node, or all one row alike"
            )
    return np.concatenate(arrays) if all(fits) else np.stack([x.ravel() for x in arrays])


def _from_batch(source: Any, owners: np.ndarray) -> tuple[jraph.GraphsTuple, list[Any]]:
    graph = _graph(source, len(owners))
    check_array("batch", owners, "integer", N=int(graph.n_node[0]))
    if graph.edges is not None and len(graph.edges) != len(graph.senders):
        raise ValueError(f"edge_attr has {len(graph.edges)} rows, for {len(graph.senders)} edges")
    if (stray := owners[graph.senders] != owners[graph.receivers]).any():
        raise ValueError(f"edge {np.argmax(stray)} joins two graphs of the batch")
    count = getattr(source, "num_graphs", None) or int(owners.max(initial=-1)) + 1
    graph, order = group(graph, owners, count)

    def aligned(rows: Any) -> Any:
        if rows is None or len(rows := np.atleast_1d(rows)) == count:
            return rows
        if len(rows) == len(owners):
            return rows[order]
        # PyG joins the graphs' vectors end to end.
        return rows.reshape(count, -1) if rows.ndim == 1 and len(rows) % count == 0 else rows

    return batch([graph]), [aligned(_get(source, name)) for name in _ROWS]


def _with_split(
    graph: jraph.GraphsTuple,
    labels: np.ndarray,
    masks: list[Any],
    split: int,
    of: str,
    regression: bool,
) -> Dataset:
    if all(mask is None for mask in masks):
        shares = FRACTIONS if of == "nodes" else GRAPH_FRACTIONS
        masks = list(stratified(strata(labels, regression), shares, split))
    else:
        splits = max(np.shape(mask)[1] if np.ndim(mask) == 2 else 1 for mask in masks)
        if split not in range(splits):
            raise ValueError(
                f"split must be below {splits}, the number that the masks have; got {split}"
            )
        empty = np.zeros(len(labels), bool)
        masks = [empty if m is None else m[:, split] if m.ndim == 2 else m for m in masks]
    for name, mask in zip(_ROWS[1:], masks, strict=True):
        if not np.isin(mask, (0, 1)).all():
            raise ValueError(f"{name} must be booleans, or for a single graph distinct indices")
        check_array(name, mask.astype(bool), "boolean", **{of: len(labels)})
    masks = [mask.astype(bool) for mask in masks]
    return Dataset(graph, labels, *masks, of=of, regression=regression)
