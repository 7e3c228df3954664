"""From and to other libraries. None of them is imported until it is needed, and torch never is.

pandas frames go straight into `data.read`.
"""

from collections.abc import Sequence
from typing import Any

import jraph
import numpy as np
import scipy.sparse

from gnnjax import data
from gnnjax._arrays import check_array, is_float
from gnnjax._extras import need
from gnnjax._memory import check_fits
from gnnjax.data._dataset import distinct_ids
from gnnjax.data._pyg import as_numpy, read_pyg
from gnnjax.data._splits import find_labelled
from gnnjax.graph._build import make_graph
from gnnjax.graph._check import check, count_nodes, ends_of
from gnnjax.graph._origins import as_floats
from gnnjax.graph._sparse import dense, to_matrix
from gnnjax.nn import GATLayer

__all__ = [
    "from_adjacency",
    "from_networkx",
    "from_pyg",
    "gat_layer_from_pyg",
    "to_adjacency",
    "to_networkx",
    "to_pandas",
    "to_pyg",
]
_PARTS = ("train", "val", "test")


def from_adjacency(nodes: Any, adjacency: Any) -> jraph.GraphsTuple:
    """Returns a graph from features and a dense or SciPy matrix whose [i, j] is the edge i → j.

    The entries become `graph.edges`, unless they are all 1.

    Examples:
        >>> graph = gnnjax.convert.from_adjacency(np.eye(2), np.array([[0, 2], [0, 0]]))
        >>> print(graph.senders, graph.receivers, graph.edges)
        [0] [1] [2.]
    """
    count = make_graph(nodes, [], []).nodes.shape[0]
    shape = np.shape(adjacency)
    if shape != (count, count):
        raise ValueError(f"adjacency must have shape [N={count}, N={count}], got {list(shape)}")
    if not scipy.sparse.issparse(adjacency):
        adjacency = np.asarray(adjacency)
    matrix = scipy.sparse.csr_array(adjacency, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    entries = matrix.tocoo()
    weights = None
    if (entries.data != 1).any():
        weights = as_floats(entries.data)
    return make_graph(nodes, entries.row, entries.col, weights=weights)


def to_adjacency(graph: jraph.GraphsTuple) -> scipy.sparse.csr_array:
    """Returns the matrix whose [i, j] totals the weights of the edges i → j, or counts them."""
    check(graph)
    senders, receivers = ends_of(graph)
    count = count_nodes(graph)
    if graph.edges is None:
        weights = np.ones(len(senders), np.float32)
    else:
        weights = np.asarray(graph.edges)
    check_array("graph.edges, as edge weights,", weights, "floating-point", E=len(senders))
    return scipy.sparse.csr_array((weights, (senders, receivers)), shape=(count, count))


def from_networkx(
    graph: Any,
    *,
    features: str | Sequence[str] = (),
    label: str | None = None,
    weight: str | None = "weight",
    schema: data.Schema | None = None,
) -> data.Dataset:
    """Returns a data set from any networkx graph, whose node keys become `.node_ids`.

    An undirected edge goes both ways, and a multigraph keeps its parallel edges. Attributes are
    treated as `data.read` treats columns, and the labelled nodes are split 60/20/20.

    Args:
        graph: Its nodes keep their order.
        features: The node attributes that make the features: numbers, categories, text or vectors.
        label: The node attribute that holds the class, or a list of classes. A node may lack it.
        weight: The edge attribute that holds the weight, if any edge has it. The others weigh 1.
        schema: From an earlier data set or a `Predictor`: make the features as then.
    """
    from gnnjax.data._networkx import read_networkx  # here, since pyarrow is slow to import

    names = [features] if isinstance(features, str) else list(features)
    return read_networkx(graph, names, label, weight, schema)


def to_networkx(dataset: data.Dataset) -> Any:
    """Returns a `MultiDiGraph` whose nodes have "x" and "label", and edges perhaps "weight"."""
    _check_of_nodes("to_networkx", dataset)
    graph = dataset.graph
    check(graph)
    result = need("networkx", "convert").MultiDiGraph()
    ids = _list_node_ids(dataset)
    for key, x, label in zip(ids, _densify_features(graph), _name_labels(dataset), strict=True):
        result.add_node(key, x=x)
        if label is not None:
            result.nodes[key]["label"] = label
    for edge, (sender, receiver) in enumerate(zip(*ends_of(graph), strict=True)):
        attributes = {}
        if graph.edges is not None:
            attributes["weight"] = np.asarray(graph.edges[edge]).tolist()
        result.add_edge(ids[sender], ids[receiver], **attributes)
    return result


def to_pandas(dataset: data.Dataset) -> tuple[Any, Any]:
    """Returns the edge and node tables, as `data.read(..., label="label", directed=True)` takes.

    Several targets, or labels with gaps, become the columns "label_0", "label_1" and so on.
    """
    _check_of_nodes("to_pandas", dataset)
    graph = dataset.graph
    check(graph)
    pandas = need("pandas", "convert")
    ids = _list_node_ids(dataset)
    senders, receivers = ends_of(graph)
    edges = {"source": [ids[node] for node in senders], "target": [ids[node] for node in receivers]}
    if graph.edges is not None:
        check_array("graph.edges, as edge weights,", graph.edges, "floating-point", E=None)
        edges["weight"] = np.asarray(graph.edges).tolist()

    nodes: dict[str, Any] = {"id": ids}
    if not _needs_floats(dataset):
        nodes["label"] = pandas.Series(_name_labels(dataset), dtype=object)
    elif dataset.labels.ndim == 1:
        nodes["label"] = _mark_gaps(dataset)
    else:
        for index, column in enumerate(_mark_gaps(dataset).T):
            nodes[f"label_{index}"] = column
    nodes["split"] = np.select([getattr(dataset, f"{part}_mask") for part in _PARTS], _PARTS, "")
    features = pandas.DataFrame(_densify_features(graph)).add_prefix("x_")
    return pandas.DataFrame(edges), pandas.DataFrame(nodes).join(features)


def from_pyg(source: Any, *, split: int = 0, regression: bool = False) -> data.Dataset:
    """Returns a data set from PyG's x, edge_index or adj_t, edge_weight or edge_attr, y and masks.

    Any other array with a row for each node or edge, such as pos, time or rating, goes to
    `.inputs`, where an edge array's name begins with "edge". A note names whatever is not used.
    One graph's masks may also list indices.

    Masks of the edges become `inputs["edge_split"]`, which `data.split_links` follows. The links
    in edge_label_index join the edges as its test part, without the pairs labelled 0 or less. The
    masks of y are then empty, so that nothing trains on a graph that includes held-out links.

    Many graphs keep their boundaries, and an integer x or edge_attr stays so. Without x, each of
    their nodes gets 1 and log(1 + its degree). A y with a row a graph gives whole graphs.
    `HeteroData` is read as by `data.from_relations`.

    Args:
        source: One graph's `Data` or `HeteroData`; or a `Dataset`, a list of `Data` or a `Batch`;
            or the three graphs that `RandomLinkSplit` returns.
        split: Which column to take of masks that have several. Without masks it seeds a split:
            60/20/20 of nodes, or 80/10/10 of graphs.
        regression: y holds numbers to predict, and not classes.
    """
    return read_pyg(source, split, regression)


def to_pyg(dataset: data.Dataset) -> dict[str, np.ndarray]:
    """Returns the arrays for PyG's `Data(**{k: torch.tensor(v) for k, v in arrays.items()})`.

    Whole graphs add "batch" and "ptr", as a `Batch` has. Pairs have "edge_label_index" and
    "edge_label" in place of "y", and labelled edges the latter. Masks have a row for each label.

    Types add "node_type" and "edge_type", which `to_heterogeneous()` reads. As it requires, they
    number only the types that have members. "node_types" and "edge_types" index `dataset.types`.
    """
    graph = dataset.graph
    check(graph)
    label_type = np.float32 if _needs_floats(dataset) else np.int64
    arrays = {
        "x": _densify_features(graph),
        "edge_index": np.stack(ends_of(graph)).astype(np.int64),
        "y": _mark_gaps(dataset).astype(label_type),
    }
    for name, array in dataset.inputs.items():
        arrays[name] = np.asarray(array)
    if dataset.types is not None:
        for name in ("node_type", "edge_type"):
            _, numbers = np.unique(arrays[f"{name}s"], return_inverse=True)
            arrays[name] = numbers.astype(np.int64)
    if graph.edges is not None:
        # In whole graphs, integers [E] are types, such as a molecule's bonds.
        are_weights = graph.edges.ndim == 1 and (dataset.of == "nodes" or is_float(graph.edges))
        arrays["edge_weight" if are_weights else "edge_attr"] = np.asarray(graph.edges)
    if dataset.of == "graphs":
        sizes = np.asarray(graph.n_node, np.int64)
        arrays["batch"] = np.repeat(np.arange(len(sizes)), sizes)
        arrays["ptr"] = np.concatenate([[0], np.cumsum(sizes)])
    if dataset.of == "edges":
        arrays["edge_label"] = arrays.pop("y")
    if dataset.of == "pairs":
        arrays["edge_label_index"] = np.asarray(dataset.pairs, np.int64).T
        arrays["edge_label"] = arrays.pop("y")
    for part in _PARTS:
        arrays[f"{part}_mask"] = np.asarray(getattr(dataset, f"{part}_mask"))
    return arrays


def gat_layer_from_pyg(conv: Any) -> tuple[GATLayer, dict[str, Any]]:
    """Returns the `nn.GATLayer` and variables that compute what a `GATConv` or `GATv2Conv` does."""
    state = {name: as_numpy(value) for name, value in conv.state_dict().items()}
    _check_convertible(conv, state)
    params = _convert_gat_weights(state, conv.heads, conv.out_channels)
    layer = GATLayer(
        conv.out_channels,
        conv.heads,
        concat=conv.concat,
        residual="residual" in params,
        dynamic=_is_gatv2(state),
        use_edges="edge_kernel" in params,
        self_loops=conv.add_self_loops,
        negative_slope=conv.negative_slope,
        attention_dropout=conv.dropout,
    )
    return layer, {"params": params}


def _is_gatv2(state: dict[str, np.ndarray]) -> bool:
    """Tells whether a state dict is a `GATv2Conv`'s, which has one attention vector, not two."""
    return "att" in state


def _check_convertible(conv: Any, state: dict[str, np.ndarray]) -> None:
    """Refuses a PyG layer, with the state dict `state`, that `nn.GATLayer` cannot reproduce."""
    kernel_name = "lin_l.weight" if _is_gatv2(state) else "lin.weight"
    if kernel_name not in state:
        raise ValueError("conv must be a GATv2Conv, or a GATConv with one number of input channels")
    for name, allowed in (("aggr", ("add", "sum")), ("flow", ("source_to_target",))):
        value = getattr(conv, name, allowed[0])
        if value not in allowed:
            raise ValueError(f"only {name}={allowed[0]!r} can be converted, got {value!r}")
    if "lin_edge.weight" in state and conv.add_self_loops and conv.fill_value != "mean":
        raise ValueError(f"only fill_value='mean' can be converted, got {conv.fill_value!r}")


def _convert_gat_weights(state: dict[str, np.ndarray], heads: int, width: int) -> dict[str, Any]:
    """Returns `nn.GATLayer`'s parameters from the state dict of a layer of `width` a head."""

    def get_kernel(name: str) -> np.ndarray:
        """Returns torch's matrix [H * D, F] as [F, H, D]."""
        return state[name].T.reshape(-1, heads, width)

    def get_bias(name: str) -> np.ndarray:
        """Returns a bias as [H, D]: zeros if there is none, and repeated if the heads share it."""
        rows = state.get(name, np.zeros(width, np.float32)).reshape(-1, width)
        return np.broadcast_to(rows, (heads, width)).copy()

    params = {"bias": get_bias("bias")}
    if _is_gatv2(state):
        params["kernel"] = get_kernel("lin_l.weight")
        params["sender_bias"] = get_bias("lin_l.bias")
        params["a"] = state["att"][0]
        params["receiver_kernel"] = get_kernel("lin_r.weight")
        params["receiver_bias"] = get_bias("lin_r.bias")
    else:
        params["kernel"] = get_kernel("lin.weight")
        params["score_bias"] = np.zeros(heads, np.float32)
        params["a_sender"] = state["att_src"][0]
        params["a_receiver"] = state["att_dst"][0]
    if "lin_edge.weight" in state:
        params["edge_kernel"] = get_kernel("lin_edge.weight")
        if not _is_gatv2(state):
            # GAT's score is linear in the edge's features, so its two maps fold into one.
            params["edge_kernel"] = (params["edge_kernel"] * state["att_edge"]).sum(-1)
    if "res.weight" in state:
        params["residual"] = state["res.weight"].T
    return params


def _check_of_nodes(function: str, dataset: data.Dataset) -> None:
    """Refuses a data set whose labels are not of nodes, in the name of `function`."""
    if dataset.of != "nodes":
        raise ValueError(
            f"{function} takes a data set of nodes, and this one's labels are of {dataset.of}; "
            "use to_pyg, or to_adjacency on its graph"
        )


def _densify_features(graph: jraph.GraphsTuple) -> np.ndarray:
    """Returns the node features as a dense array, and refuses sparse ones that would not fit."""
    matrix = to_matrix(graph.nodes)
    if scipy.sparse.issparse(matrix):
        num_nodes, width = matrix.shape
        check_fits("the sparse features, made dense,", matrix.dtype.itemsize * num_nodes * width)
    return dense(matrix)


def _list_node_ids(dataset: data.Dataset) -> list[Any]:
    """Returns a distinct id for each node: its name, a pair (type, name), or else its index."""
    return list(distinct_ids(dataset) or range(len(dataset.labels)))


def _has_gaps(dataset: data.Dataset) -> bool:
    """Tells whether an example has only some of its labels."""
    labels = np.asarray(dataset.labels)
    return labels.ndim == 2 and bool((labels[find_labelled(labels)] < 0).any())


def _needs_floats(dataset: data.Dataset) -> bool:
    """Tells whether the labels must leave as floats, being numbers or having gaps for NaN."""
    return dataset.regression or _has_gaps(dataset)


def _mark_gaps(dataset: data.Dataset) -> np.ndarray:
    """Returns the labels, with NaN in place of -1 if an example has only some of its labels."""
    labels = np.asarray(dataset.labels)
    if dataset.regression or not _has_gaps(dataset):
        return labels
    return np.where(labels < 0, np.nan, labels)


def _name_labels(dataset: data.Dataset) -> list[Any]:
    """Returns each node's class, its list of classes, or its values; or None if it has none."""
    if _needs_floats(dataset):
        return [None if np.isnan(row).all() else row.tolist() for row in _mark_gaps(dataset)]
    labels = np.asarray(dataset.labels)
    names = dataset.class_names or range(dataset.num_classes)
    named: list[Any] = []
    for row, has_label in zip(labels, find_labelled(labels), strict=True):
        if not has_label:
            named.append(None)
        elif labels.ndim == 1:
            named.append(names[row])
        else:
            named.append([names[index] for index in np.flatnonzero(row > 0)])
    return named
