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
from gnnjax.data._dataset import distinct_ids
from gnnjax.data._pyg import as_numpy, read_pyg
from gnnjax.data._splits import labelled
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
    """A graph from features and a dense or SciPy matrix whose entry [i, j] is the edge i → j.

    The entries become `graph.edges`, unless they are all 1.

    Examples:
        >>> graph = gnnjax.convert.from_adjacency(np.eye(2), np.array([[0, 2], [0, 0]]))
        >>> print(graph.senders, graph.receivers, graph.edges)
        [0] [1] [2.]
    """
    count = make_graph(nodes, [], []).nodes.shape[0]
    if (shape := np.shape(adjacency)) != (count, count):
        raise ValueError(f"adjacency must have shape [N={count}, N={count}], got {list(shape)}")
    matrix = scipy.sparse.csr_array(
        adjacency if scipy.sparse.issparse(adjacency) else np.asarray(adjacency),
        dtype=np.float64,
        copy=True,
    )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    entries = matrix.tocoo()
    weights = None if (entries.data == 1).all() else as_floats(entries.data)
    return make_graph(nodes, entries.row, entries.col, weights=weights)


def to_adjacency(graph: jraph.GraphsTuple) -> scipy.sparse.csr_array:
    """The matrix whose entry [i, j] totals the weights of the edges i → j, or else counts them."""
    check(graph)
    ends, count = ends_of(graph), count_nodes(graph)
    weights = np.ones(len(ends[0]), np.float32) if graph.edges is None else np.asarray(graph.edges)
    check_array("graph.edges, as edge weights,", weights, "floating-point", E=len(ends[0]))
    return scipy.sparse.csr_array((weights, ends), shape=(count, count))


def from_networkx(
    graph: Any,
    *,
    features: str | Sequence[str] = (),
    label: str | None = None,
    weight: str | None = "weight",
    schema: data.Schema | None = None,
) -> data.Dataset:
    """A data set from any networkx graph, whose node keys become `.node_ids`.

    An undirected edge goes both ways, and a multigraph keeps its parallel edges. Attributes are
    treated as `data.read` treats columns, and the labelled nodes are split 60/20/20.

    Args:
        graph: Its nodes keep their order.
        features: The node attributes that make the features: numbers, categories or vectors.
        label: The node attribute that holds the class, or a list of classes. A node may lack it.
        weight: The edge attribute that holds the weight, if any edge has it. The others weigh 1.
        schema: From an earlier data set or a `Predictor`: make the features as then.
    """
    from gnnjax.data._networkx import read_networkx  # here, since pyarrow is slow to import

    names = [features] if isinstance(features, str) else list(features)
    return read_networkx(graph, names, label, weight, schema)


def to_networkx(dataset: data.Dataset) -> Any:
    """A `MultiDiGraph` whose nodes have "x" and "label", and whose edges may have "weight"."""
    _check_of_nodes("to_networkx", dataset)
    check(graph := dataset.graph)
    result, ids = need("networkx", "convert").MultiDiGraph(), _ids(dataset)
    for key, x, label in zip(ids, dense(to_matrix(graph.nodes)), _named(dataset), strict=True):
        result.add_node(key, x=x, **({} if label is None else {"label": label}))
    for edge, (sender, receiver) in enumerate(zip(*ends_of(graph), strict=True)):
        weight = {} if graph.edges is None else {"weight": np.asarray(graph.edges[edge]).tolist()}
        result.add_edge(ids[sender], ids[receiver], **weight)
    return result


def to_pandas(dataset: data.Dataset) -> tuple[Any, Any]:
    """The edge and node tables, as `data.read(..., label="label", directed=True)` takes.

    Several targets, or labels with gaps, become the columns "label_0", "label_1" and so on.
    """
    _check_of_nodes("to_pandas", dataset)
    check(graph := dataset.graph)
    pandas, ids = need("pandas", "convert"), _ids(dataset)
    edges = {
        name: [ids[i] for i in end]
        for name, end in zip(("source", "target"), ends_of(graph), strict=True)
    }
    if graph.edges is not None:
        check_array("graph.edges, as edge weights,", graph.edges, "floating-point", E=None)
        edges["weight"] = np.asarray(graph.edges).tolist()
    split = np.select([getattr(dataset, f"{part}_mask") for part in _PARTS], _PARTS, "")
    if not (dataset.regression or _has_gaps(dataset)):
        labels = {"label": pandas.Series(_named(dataset), dtype=object)}
    elif (values := _values(dataset)).ndim == 1:
        labels = {"label": values}
    else:
        labels = {f"label_{index}": column for index, column in enumerate(values.T)}
    nodes = pandas.DataFrame({"id": ids, **labels, "split": split})
    return pandas.DataFrame(edges), nodes.join(
        pandas.DataFrame(dense(to_matrix(graph.nodes))).add_prefix("x_")
    )


def from_pyg(source: Any, *, split: int = 0, regression: bool = False) -> data.Dataset:
    """A data set from PyG's x, edge_index, edge_weight or edge_attr, y and the three masks.

    Any other array with a row for each node or edge, such as pos, pe or edge_type, goes to
    `.inputs`. One graph's masks may also list indices.
    Many graphs keep their boundaries, and an integer x or edge_attr stays so. Without x, each of
    their nodes gets 1 and log(1 + its degree). A y with a row a graph gives whole graphs.
    `HeteroData` is read as by `data.from_relations`.

    Args:
        source: One graph's `Data` or `HeteroData`; or a `Dataset`, a list of `Data` or a `Batch`.
        split: Which column to take of masks that have several. Without masks it seeds a split:
            60/20/20 of nodes, or 80/10/10 of graphs.
        regression: y holds numbers to predict, and not classes.
    """
    return read_pyg(source, split, regression)


def to_pyg(dataset: data.Dataset) -> dict[str, np.ndarray]:
    """The arrays of PyG's `Data`, for `Data(**{k: torch.tensor(v) for k, v in arrays.items()})`.

    Whole graphs add "batch" and "ptr", as a `Batch` has. Pairs have "edge_label_index" and
    "edge_label" in place of "y". The masks have a row for each label.
    """
    check(graph := dataset.graph)
    arrays = {
        "x": dense(to_matrix(graph.nodes)),
        "edge_index": np.stack(ends_of(graph)).astype(np.int64),
        "y": _values(dataset).astype("f" if dataset.regression or _has_gaps(dataset) else np.int64),
    } | {name: np.asarray(array) for name, array in dataset.inputs.items()}
    if graph.edges is not None:
        weights = graph.edges.ndim == 1 and (dataset.of == "nodes" or is_float(graph.edges))
        arrays["edge_weight" if weights else "edge_attr"] = np.asarray(graph.edges)
    if dataset.of == "graphs":
        sizes = np.asarray(graph.n_node, np.int64)
        arrays["batch"] = np.repeat(np.arange(len(sizes)), sizes)
        arrays["ptr"] = np.concatenate([[0], np.cumsum(sizes)])
    if dataset.of == "pairs":
        arrays["edge_label_index"] = np.asarray(dataset.pairs, np.int64).T
        arrays["edge_label"] = arrays.pop("y")
    return arrays | {
        f"{part}_mask": np.asarray(getattr(dataset, f"{part}_mask")) for part in _PARTS
    }


def gat_layer_from_pyg(conv: Any) -> tuple[GATLayer, dict[str, Any]]:
    """The `nn.GATLayer` and the variables that compute what a `GATConv` or a `GATv2Conv` does."""
    state = {name: as_numpy(value) for name, value in conv.state_dict().items()}
    dynamic, edge_map = "att" in state, state.get("lin_edge.weight")
    if ("lin_l.weight" if dynamic else "lin.weight") not in state:
        raise ValueError("conv must be a GATv2Conv, or a GATConv with one number of input channels")
    for name, usual in (("aggr", ("add", "sum")), ("flow", ("source_to_target",))):
        if (value := getattr(conv, name, usual[0])) not in usual:
            raise ValueError(f"only {name}={usual[0]!r} can be converted, got {value!r}")
    if edge_map is not None and conv.add_self_loops and conv.fill_value != "mean":
        raise ValueError(f"only fill_value='mean' can be converted, got {conv.fill_value!r}")
    heads, width = conv.heads, conv.out_channels

    def kernel(matrix: np.ndarray) -> np.ndarray:
        return matrix.T.reshape(-1, heads, width)

    def bias(name: str) -> np.ndarray:
        rows = state.get(name, np.zeros(width, np.float32)).reshape(-1, width)
        return np.broadcast_to(rows, (heads, width)).copy()

    params = {"bias": bias("bias")}
    if dynamic:
        params |= {
            "kernel": kernel(state["lin_l.weight"]),
            "sender_bias": bias("lin_l.bias"),
            "a": state["att"][0],
        }
        params |= {
            "receiver_kernel": kernel(state["lin_r.weight"]),
            "receiver_bias": bias("lin_r.bias"),
        }
    else:
        params |= {"kernel": kernel(state["lin.weight"]), "score_bias": np.zeros(heads, np.float32)}
        params |= {"a_sender": state["att_src"][0], "a_receiver": state["att_dst"][0]}
    if edge_map is not None:
        params["edge_kernel"] = (
            kernel(edge_map) if dynamic else (kernel(edge_map) * state["att_edge"]).sum(-1)
        )
    if "res.weight" in state:
        params["residual"] = state["res.weight"].T
    layer = GATLayer(
        width,
        heads,
        concat=conv.concat,
        residual="residual" in params,
        dynamic=dynamic,
        use_edges=edge_map is not None,
        self_loops=conv.add_self_loops,
        negative_slope=conv.negative_slope,
        attention_dropout=conv.dropout,
    )
    return layer, {"params": params}


def _check_of_nodes(function: str, dataset: data.Dataset) -> None:
    if dataset.of != "nodes":
        raise ValueError(
            f"{function} takes a data set of nodes, and this one's labels are of {dataset.of}; "
            "use to_pyg, or to_adjacency on its graph"
        )


def _ids(dataset: data.Dataset) -> Sequence[Any]:
    return list(distinct_ids(dataset) or range(len(dataset.labels)))


def _has_gaps(dataset: data.Dataset) -> bool:
    """Whether an example has only some of its labels."""
    labels = np.asarray(dataset.labels)
    return labels.ndim == 2 and bool((labels[labelled(labels)] < 0).any())


def _values(dataset: data.Dataset) -> np.ndarray:
    """The labels, with NaN in any gaps."""
    labels = np.asarray(dataset.labels)
    if dataset.regression or not _has_gaps(dataset):
        return labels
    return np.where(labels < 0, np.nan, labels)


def _named(dataset: data.Dataset) -> list[Any]:
    """Each node's class, or its list of classes, or its values, or None."""
    if dataset.regression or _has_gaps(dataset):
        return [None if np.isnan(row).all() else row.tolist() for row in _values(dataset)]
    labels, names = np.asarray(dataset.labels), dataset.class_names or range(dataset.num_classes)
    return [
        None
        if not known
        else names[row]
        if labels.ndim == 1
        else [names[c] for c in np.flatnonzero(row > 0)]
        for row, known in zip(labels, labelled(labels), strict=True)
    ]
