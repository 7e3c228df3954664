"""A data set from a list of `Data`, or from a `Batch`."""

import dataclasses
from typing import Any

import jraph
import numpy as np

from gnnjax._arrays import check_array
from gnnjax.data._dataset import Dataset
from gnnjax.data._graphs import as_labels, batch_graphs, naming_errors, split_into_graphs
from gnnjax.data._pyg.attributes import MASK_NAMES, get_attributes, take, take_node_arrays
from gnnjax.data._pyg.edges import Edges, take_edge_arrays, take_edge_masks, take_edges
from gnnjax.data._pyg.finish import finish
from gnnjax.data._pyg.links import add_links, take_links
from gnnjax.data._pyg.masks import choose_masks
from gnnjax.graph._build import make_graph
from gnnjax.graph._check import count_nodes
from gnnjax.graph._origins import as_floats

_TARGET_NAMES = ("y", *MASK_NAMES)


@dataclasses.dataclass(frozen=True)
class _Contents:
    """What one `Data` or `Batch` holds.

    Attributes:
        graph: All of it as one graph.
        edges: Its edges as they were read.
        targets: y and the three masks by name, each None if it is missing.
        inputs: Its other arrays with a row for each node or edge.
        unused: The names of its remaining attributes.
    """

    graph: jraph.GraphsTuple
    edges: Edges
    targets: dict[str, Any]
    inputs: dict[str, np.ndarray]
    unused: list[str]


def read_list(items: list[Any], split: int, regression: bool) -> Dataset:
    """Returns a data set of the graphs in a list of `Data`, or of their nodes if y is of those."""
    notes: list[str] = []
    contents = []
    for index, item in enumerate(items):
        with naming_errors(f"graph {index}"):
            if getattr(item, "ptr", None) is not None:
                raise ValueError("it is a Batch; give the graphs one by one, or a single Batch")
            contents.append(_read_contents(item, None, split, notes))
    graph = batch_graphs(each.graph for each in contents)
    targets = [
        _join_targets(name, [each.targets[name] for each in contents], graph.n_node)
        for name in _TARGET_NAMES
    ]

    if any(each.edges.has_official_split for each in contents):
        # A graph with nothing held out must not cost the others their split.
        for each in contents:
            each.inputs.setdefault("edge_split", np.zeros(len(each.edges), np.int8))
    inputs = {}
    unused = [name for each in contents for name in each.unused]
    for name in dict.fromkeys(name for each in contents for name in each.inputs):
        if all(name in each.inputs for each in contents):
            inputs[name] = np.concatenate([each.inputs[name] for each in contents])
        else:
            unused.append(name)
    dataset = _make_dataset(graph, targets, inputs, split, regression)
    return finish(dataset, [each.edges for each in contents], unused, notes)


def read_batch(source: Any, owners: np.ndarray, split: int, regression: bool) -> Dataset:
    """Returns the data set of a `Batch`, given the index [N] of each node's graph in `owners`."""
    notes: list[str] = []
    contents = _read_contents(source, len(owners), split, notes)
    graph = contents.graph
    check_array("batch", owners, "integer", N=int(graph.n_node[0]))
    if graph.edges is not None and len(graph.edges) != len(graph.senders):
        raise ValueError(
            f"edge_attr has {len(graph.edges)} rows, but there are {len(graph.senders)} edges"
        )
    is_stray = owners[graph.senders] != owners[graph.receivers]
    if is_stray.any():
        raise ValueError(f"edge {np.argmax(is_stray)} joins two graphs of the batch")

    num_graphs = getattr(source, "num_graphs", None) or int(owners.max(initial=-1)) + 1
    edge_order = np.argsort(owners[graph.senders], kind="stable")
    graph, node_order = split_into_graphs(graph, owners, num_graphs)
    inputs = {}
    for name, array in contents.inputs.items():
        inputs[name] = array[edge_order if name.startswith("edge") else node_order]
    targets = [_align_targets(rows, num_graphs, node_order) for rows in contents.targets.values()]
    dataset = _make_dataset(batch_graphs([graph]), targets, inputs, split, regression)
    return finish(dataset, [contents.edges], contents.unused, notes)


def _read_contents(source: Any, num_nodes: int | None, split: int, notes: list[str]) -> _Contents:
    """Returns what a `Data` or a `Batch` holds, as one graph whose edges include any listed links.

    The number of nodes is that of x, or else `num_nodes`, or else the source's own. A source with
    none of those, or with no edges to read, raises an error. `split` picks the column of any edge
    masks that have several, and `notes` gets what was done with the links.
    """
    attributes = get_attributes(source)
    attributes.pop("batch", None)
    attributes.pop("ptr", None)
    nodes = take(attributes, "x")
    edges = take_edges(attributes)
    if edges is None:
        raise ValueError("it has no edge_index")
    if nodes is not None:
        num_nodes = len(nodes)
    elif not num_nodes:
        num_nodes = getattr(source, "num_nodes", None)
    if num_nodes is None:
        raise ValueError("it has neither x nor num_nodes")

    targets = {name: take(attributes, name) for name in _TARGET_NAMES}
    links = take_links(attributes)
    inputs = take_node_arrays(attributes, num_nodes)
    take_edge_masks(edges, attributes, split)
    take_edge_arrays(edges, attributes)
    add_links(edges, links, True, notes)
    graph = _make_graph_keeping_integers(nodes, num_nodes, edges)
    return _Contents(graph, edges, targets, inputs | edges.arrays, list(attributes))


def _make_graph_keeping_integers(
    nodes: np.ndarray | None, num_nodes: int, edges: Edges
) -> jraph.GraphsTuple:
    """Returns a graph whose features keep their dtype, so that atom types stay integers.

    The edges' weights, or else their features, are removed from `edges.arrays` and become
    `graph.edges`. Only weights and booleans become floats. A vector of `nodes` becomes one column
    unless it has integers, and None stays None.
    """
    if "edge_weight" in edges.arrays:
        edges.arrays["edge_weight"] = as_floats(edges.arrays["edge_weight"])
    edge_features = edges.take_features()
    if edge_features is not None and edge_features.dtype == bool:
        edge_features = edge_features.astype(np.float32)
    if nodes is not None and nodes.ndim == 1 and nodes.dtype.kind not in "iu":
        nodes = nodes[:, None]
    if nodes is not None and nodes.dtype == bool:
        nodes = nodes.astype(np.float32)
    # `make_graph` would convert the features, so it only checks the edges.
    graph = make_graph(np.zeros((num_nodes, 0)), *edges.ends)
    return graph._replace(nodes=nodes, edges=edge_features)


def _join_targets(name: str, arrays: list[Any], sizes: np.ndarray) -> np.ndarray | None:
    """Joins each graph's y or mask, which errors call `name`, or returns None if no graph has one.

    The result has a row for each node if every array has that, and else a row for each graph.
    `sizes` has the graphs' numbers of nodes. It rejects arrays that only some graphs have, and
    those that fit neither form.
    """
    if all(array is None for array in arrays):
        return None
    for index, array in enumerate(arrays):
        if array is None:
            raise ValueError(f"graph {index} has no {name}, but other graphs do")
    is_by_node = [np.shape(x)[:1] == (size,) for x, size in zip(arrays, sizes, strict=True)]
    all_by_node = all(is_by_node)
    for index, array in enumerate(arrays):
        if not all_by_node and (array.size != arrays[0].size or array.squeeze().ndim > 1):
            # If the first graph has a row a node, the fault lies with the first that has not.
            culprit = is_by_node.index(False) if is_by_node[0] else index
            raise ValueError(
                f"graph {culprit} has {sizes[culprit]} nodes and {name} of shape "
                f"{list(arrays[culprit].shape)}; it must have either one row per node in every "
                "graph, or one row of the same size in every graph"
            )
    if all_by_node:
        return np.concatenate(arrays)
    return np.stack([array.ravel() for array in arrays])


def _align_targets(rows: Any, num_graphs: int, node_order: np.ndarray) -> np.ndarray | None:
    """Returns a batch's y or mask with a row for each graph, or for each node in `node_order`.

    A length that fits both is taken as the graphs'. A vector that fits neither is sliced into a row
    for each graph, if it divides evenly. Anything else, and None, is returned as it is.
    """
    if rows is None:
        return None
    rows = np.atleast_1d(rows)
    if len(rows) == num_graphs:
        return rows
    if len(rows) == len(node_order):
        return rows[node_order]
    if rows.ndim == 1 and len(rows) % num_graphs == 0:
        return rows.reshape(num_graphs, -1)  # PyG joins the graphs' vectors end to end
    return rows


def _make_dataset(
    graph: jraph.GraphsTuple,
    targets: list[Any],
    inputs: dict[str, Any],
    split: int,
    regression: bool,
) -> Dataset:
    """Returns a data set of graphs or of nodes, from `targets`: y and the three masks, or Nones.

    It is of graphs if y is None or has a row for each graph, and otherwise of nodes. Labels and
    masks that do not fit raise an error. `split` picks the masks' column or, if there are no masks,
    is the seed of the default split.
    """
    y, *masks = targets
    if y is None or len(y) == len(graph.n_node):
        of = "graphs"
        count = len(graph.n_node)
    else:
        of = "nodes"
        count = count_nodes(graph)
    labels = as_labels("y", y, count, of, regression)
    chosen = choose_masks(masks, labels, of, regression, split)
    return Dataset(graph, labels, *chosen, of=of, regression=regression, inputs=inputs)
