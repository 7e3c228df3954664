"""Conversion to and from SciPy, networkx, pandas and PyTorch Geometric (PyG).

networkx and pandas are imported only when a function needs them. torch is never imported. To make a
data set from pandas frames, pass them to `data.read`.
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
    """Builds a graph from node features and an adjacency matrix.

    Each non-zero entry `[i, j]` becomes an edge from sender `i` to receiver `j`. No reverse edges
    are added, so an undirected graph needs a symmetric matrix.

    Args:
        nodes: The node features `[N, F]`, in any form that `make_graph` accepts.
        adjacency: The adjacency matrix `[N, N]`, as a dense array or a SciPy sparse matrix.

    Returns:
        A graph whose `edges` field holds the non-zero entries as edge weights `[E]`. That field is
        None if all of them are 1.

    Raises:
        ValueError: If the shape of `adjacency` is not `[N, N]`.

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
    """Returns the adjacency matrix of a graph, as a SciPy sparse array.

    Args:
        graph: A graph whose `edges` field is None or holds floating-point edge weights `[E]`. If it
            holds edge features, pass `graph._replace(edges=None)`.

    Returns:
        A CSR array `[N, N]`. Entry `[i, j]` is the sum of the weights of the edges from `i` to `j`,
        or the number of those edges if the graph is unweighted.

    Examples:
        >>> graph = gnnjax.make_graph(np.eye(2), [0, 0, 1], [1, 1, 0])
        >>> gnnjax.convert.to_adjacency(graph).toarray().tolist()
        [[0.0, 2.0], [1.0, 0.0]]
    """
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
    """Converts a networkx graph to a data set for node classification.

    An undirected edge becomes one edge in each direction, and a multigraph keeps its parallel
    edges. Node attributes are encoded as `data.read` encodes columns.

    Args:
        graph: A networkx graph of any class. Its nodes keep their order, and their keys become the
            data set's `node_ids`.
        features: The names of the node attributes to use as features. An attribute may hold
            numbers, categories, text or vectors. If there are no features, each node gets the two
            features `[1, log(1 + degree)]`.
        label: The name of the node attribute that holds the class or, for multi-label
            classification, a list or set of classes. A node that lacks it is unlabelled.
        weight: The name of the edge attribute that holds the edge weight. An edge that lacks it has
            weight 1. If no edge has it, or if this is None, the graph is unweighted.
        schema: The `schema` of an earlier data set or of a `Predictor`. The features are then
            encoded in the same way, as a trained model needs for a new graph.

    Returns:
        A data set whose labelled nodes are split 60/20/20 within each class into training,
        validation and test sets. Use `data.split` to draw another split.

    Raises:
        TypeError: If `graph` is not a networkx graph.
        ValueError: If no node has an attribute that `features` or `label` names, or if the values
            of a feature attribute differ in shape.

    Examples:
        >>> import networkx
        >>> karate = gnnjax.convert.from_networkx(networkx.karate_club_graph(), label="club")
        >>> print(karate.graph.n_node, karate.graph.n_edge, karate.class_names)
        [34] [156] ('Mr. Hi', 'Officer')
    """
    from gnnjax.data._networkx import read_networkx  # here, since pyarrow is slow to import

    names = [features] if isinstance(features, str) else list(features)
    return read_networkx(graph, names, label, weight, schema)


def to_networkx(dataset: data.Dataset) -> Any:
    """Converts a node-level data set to a networkx graph.

    Args:
        dataset: A data set whose labels belong to nodes, that is, with `of="nodes"`.

    Returns:
        A `networkx.MultiDiGraph`. Its node keys are the data set's `node_ids`, or the node indices
        if there are no ids. In a heterogeneous graph they are pairs `(node type, id)`. Every node
        has its dense features in the attribute `"x"`. A labelled node has its class name, its list
        of class names or its regression targets in `"label"`. If `graph.edges` is not None, each
        edge has its entry in `"weight"`. The split is not included.

    Raises:
        ValueError: If the labels belong to edges, graphs or node pairs. Use `to_pyg` for those.
        ImportError: If networkx is not installed.

    Examples:
        >>> result = gnnjax.convert.to_networkx(gnnjax.data.generate(num_nodes=20))
        >>> print(len(result), list(result.nodes[0]))
        20 ['x', 'label']
    """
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
    """Converts a node-level data set to two pandas frames: an edge table and a node table.

    `data.read(edges, nodes, label="label", directed=True)` reads the frames back. If there are
    several regression targets, or multi-label data with missing entries, the node table has the
    columns `label_0`, `label_1` and so on instead of `label`.

    Args:
        dataset: A data set whose labels belong to nodes, that is, with `of="nodes"`. Its edges may
            have weights `[E]`, but not features `[E, Fe]`.

    Returns:
        The pair `(edges, nodes)`. The edge table has the columns `source`, `target` and, for a
        weighted graph, `weight`. The node table has the columns `id`, `label` and `split`, and then
        the features as `x_0`, `x_1` and so on.

    Raises:
        ValueError: If the labels belong to edges, graphs or node pairs. Use `to_pyg` for those.
        ImportError: If pandas is not installed.

    Examples:
        >>> edges, nodes = gnnjax.convert.to_pandas(gnnjax.data.generate(num_nodes=20))
        >>> print(list(edges), list(nodes)[:5])
        ['source', 'target'] ['id', 'label', 'split', 'x_0', 'x_1']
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
    """Converts PyTorch Geometric (PyG) data to a data set.

    | PyG attribute | Becomes |
    |---|---|
    | `x` | the node features, `graph.nodes` |
    | `edge_index`, or else `adj_t` or `adj` | `graph.senders` and `graph.receivers` |
    | `edge_weight`, or else `edge_attr` | `graph.edges` |
    | `y` | `labels` |
    | `train_mask`, `val_mask`, `test_mask` | the masks; for one graph they may list indices |
    | any other array with one row per node, such as `pos` | an entry of `inputs` |
    | any other array with one row per edge | an entry of `inputs`, named `edge...` |

    For example, a `time` with one row per edge becomes `inputs["edge_time"]`. Attributes that are
    not used are listed in a warning and in the data set's `notes`.

    For link prediction, edge masks become `inputs["edge_split"]`, which `data.split_links` follows.
    The links in `edge_label_index` are added to the edges and marked as the test set. Its negative
    pairs, whose label is 0 or less, are dropped. If held-out links were added, the masks of `y` are
    left empty, so that no model is trained on a graph that contains them.

    Several graphs become one batch, in which an integer `x` or `edge_attr` keeps its dtype. If they
    have no `x`, each node gets the two features `[1, log(1 + degree)]`. A `y` with one row per
    graph gives a graph-level data set, and a `y` with one row per node gives a node-level one.

    A `HeteroData` becomes a heterogeneous graph, as built by `data.from_relations`, which adds any
    missing reverse relation between two node types. Only one node type may have a `y`.

    Args:
        source: A `Data` or a `HeteroData` with one graph. For many graphs, a PyG `Dataset`, a list
            of `Data` or a `Batch`. It may also be the three graphs that `RandomLinkSplit` returns,
            as a tuple or a list.
        split: The column to use, if the masks have one column for each of several splits. If there
            are no masks, it is the seed of a random split: 60/20/20 for nodes, or 80/10/10 for
            graphs.
        regression: Whether `y` holds regression targets rather than classes.

    Returns:
        A data set of NumPy arrays.

    Raises:
        ValueError: If a required attribute is missing, if the shapes of the attributes do not
            agree, or if `y` is not integer-valued and `regression` is False.
    """
    return read_pyg(source, split, regression)


def to_pyg(dataset: data.Dataset) -> dict[str, np.ndarray]:
    """Converts a data set to the arrays of a PyTorch Geometric (PyG) `Data` object.

    The arrays are NumPy's, so torch is not needed. Build the object with
    `Data(**{k: torch.tensor(v) for k, v in arrays.items()})`.

    | Key | Holds | Present |
    |---|---|---|
    | `x` | the dense node features `[N, F]` | always |
    | `edge_index` | the senders and receivers `[2, E]` | always |
    | `train_mask`, `val_mask`, `test_mask` | masks with one entry per label | always |
    | `y` | the labels | for node-level and graph-level data |
    | `edge_label` | the labels | for edge-level data and node pairs |
    | `edge_label_index` | the node pairs `[2, M]` | for node pairs |
    | `edge_weight` or `edge_attr` | `graph.edges` | if that is not None |
    | `batch`, `ptr` | the graphs' boundaries, as in a `Batch` | for graph-level data |
    | `node_type`, `edge_type` | type indices `[N]` and `[E]` | for a heterogeneous graph |

    Every array in `dataset.inputs` is included under its own name.

    PyG's `to_heterogeneous()` reads `node_type` and `edge_type`. As it requires, they number only
    the types that have at least one node or edge. The arrays `node_types` and `edge_types`, which
    come from `inputs`, index `dataset.types` instead.

    Args:
        dataset: Any data set.

    Returns:
        A dict of NumPy arrays with the keys above. Class labels are int64. Regression targets, and
        multi-label data with missing entries, are float32 with NaN for a missing value.

    Examples:
        >>> list(gnnjax.convert.to_pyg(gnnjax.data.generate()))
        ['x', 'edge_index', 'y', 'train_mask', 'val_mask', 'test_mask']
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
        # In graph-level data, integers [E] are types, such as a molecule's bonds.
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
    """Converts a PyG `GATConv` or `GATv2Conv`, with its weights, to a `gnnjax.nn.GATLayer`.

    Args:
        conv: The PyG layer, which must use sum aggregation and `flow="source_to_target"`. A
            `GATConv` must have one `in_channels`, not a pair. A layer that has both edge features
            and self-loops must use `fill_value="mean"`.

    Returns:
        The pair `(layer, variables)`. With dropout off, `layer.apply(variables, graph).nodes`
        equals the output of `conv`.

    Raises:
        ValueError: If `conv` uses an option that `GATLayer` cannot reproduce.
    """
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
    """Rejects a PyG layer, with the state dict `state`, that `nn.GATLayer` cannot reproduce."""
    kernel_name = "lin_l.weight" if _is_gatv2(state) else "lin.weight"
    if kernel_name not in state:
        raise ValueError(
            "conv must be a GATv2Conv, or a GATConv whose in_channels is one number, not a pair"
        )
    for name, allowed in (("aggr", ("add", "sum")), ("flow", ("source_to_target",))):
        value = getattr(conv, name, allowed[0])
        if value not in allowed:
            raise ValueError(f"only {name}={allowed[0]!r} can be converted, got {value!r}")
    if "lin_edge.weight" in state and conv.add_self_loops and conv.fill_value != "mean":
        raise ValueError(f"only fill_value='mean' can be converted, got {conv.fill_value!r}")


def _convert_gat_weights(state: dict[str, np.ndarray], heads: int, width: int) -> dict[str, Any]:
    """Returns `nn.GATLayer`'s parameters from the state dict of a layer with `width` per head."""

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
    """Raises a ValueError that names `function`, unless the data set is node-level."""
    if dataset.of != "nodes":
        raise ValueError(
            f"{function} needs a node-level data set, but the labels of this one belong to "
            f"{dataset.of}; use to_pyg, or call to_adjacency on its graph"
        )


def _densify_features(graph: jraph.GraphsTuple) -> np.ndarray:
    """Returns the node features as a dense array, and rejects sparse ones that would not fit."""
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
    """Tells whether the labels must be floats: regression targets, or with NaN where missing."""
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
