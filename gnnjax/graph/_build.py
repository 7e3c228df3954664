"""Building graphs on the host."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax.numpy as jnp
import jraph
import numpy as np
import scipy.sparse

from gnnjax._arrays import check_array, check_count, check_rows, is_float, is_traced
from gnnjax.graph._check import check_finite, check_range, check_structure
from gnnjax.graph._origins import as_floats
from gnnjax.graph._sparse import SparseFeatures, from_matrix

_MAX_INDEX = np.iinfo(np.int32).max


class ConflictingWeights(ValueError):
    """Two edges of one pair disagree. By their indices, `edges`, a reader finds the lines."""

    edges: tuple[int, int]


def make_graph(
    nodes: Any,
    senders: Any,
    receivers: Any,
    *,
    undirected: bool = False,
    weights: Any = None,
) -> jraph.GraphsTuple:
    """Builds a graph from node features and an edge list, and validates them.

    Edges are directed: edge `e` carries messages from node `senders[e]` to node `receivers[e]`. No
    self-loops are added, because the layers handle each node's own term themselves. The function
    runs on the host, so call it outside `jax.jit`.

    Args:
        nodes: The node features, usually `[N, F]`. Other ranks, such as `[N]` or `[N, T, F]`, are
            accepted for your own layers. Floating-point arrays keep their dtype. Integers, booleans
            and lists become float32, or float64 if float32 would lose the differences between the
            values, as with Unix timestamps. A SciPy sparse matrix becomes `graph.SparseFeatures`.
        senders: The source node of each edge, as integers `[E]`. This is `edge_index[0]` in PyG.
        receivers: The target node of each edge, as integers `[E]`. This is `edge_index[1]` in PyG.
        undirected: If True, the graph gets each distinct pair of nodes once in each direction and
            each self-loop once, sorted by receiver. If False, the edges are kept exactly as given,
            with their order and any duplicates.
        weights: Optional edge weights `[E]` or edge features `[E, Fe]`, stored as `graph.edges`.
            With `undirected=True`, all edges between the same two nodes must have equal values.

    Returns:
        A `jraph.GraphsTuple` of NumPy arrays that holds one graph, with int32 indices and no
        globals.

    Raises:
        ValueError: An index is out of range, a feature or weight is NaN or infinite, the shapes do
            not match, or the two directions of an undirected edge have different weights.
        TypeError: An argument has the wrong dtype, or is traced. Inside `jax.jit`, change an
            existing graph with `graph._replace(nodes=...)` instead.

    Examples:
        >>> graph = gnnjax.make_graph(np.eye(3), senders=[0, 1], receivers=[1, 2])
        >>> print(graph.nodes.shape, graph.n_node, graph.n_edge)
        (3, 3) [3] [2]

        An undirected graph has each edge once in each direction:

        >>> graph = gnnjax.make_graph(np.eye(3), [0, 1, 1], [1, 0, 2], undirected=True)
        >>> print(graph.senders, graph.receivers)
        [1 0 2 1] [0 1 1 2]
    """
    if is_traced((nodes, senders, receivers, weights)):
        raise TypeError(
            "make_graph validates its input, so call it outside jit; inside jit, change an "
            "existing graph with graph._replace(...)"
        )
    nodes = _as_features(nodes)
    num_nodes = nodes.shape[0]
    senders = _as_indices("senders", senders, None)
    receivers = _as_indices("receivers", receivers, len(senders))
    if max(num_nodes, len(senders) * (1 + undirected)) > _MAX_INDEX:
        raise ValueError(
            f"a graph holds at most {_MAX_INDEX} nodes and as many edges, since its indices are "
            "int32"
        )
    check_range(senders, receivers, num_nodes, num_nodes)
    if weights is not None:
        weights = _as_floats("weights", weights)
        feature_axis = {"Fe": None} if weights.ndim > 1 else {}
        check_array("weights", weights, "floating-point", E=len(senders), **feature_axis)
        check_finite("weights", weights)
    if undirected and weights is None:
        senders, receivers = _both_ways(senders, receivers, num_nodes)
    elif undirected:
        senders, receivers, weights = _both_ways_weighted(senders, receivers, weights)
    return jraph.GraphsTuple(
        nodes=nodes,
        edges=weights,
        senders=senders.astype(np.int32, copy=not isinstance(senders.base, np.memmap)),
        receivers=receivers.astype(np.int32, copy=not isinstance(receivers.base, np.memmap)),
        globals=None,
        n_node=np.array([num_nodes], np.int32),
        n_edge=np.array([len(senders)], np.int32),
    )


def make_relation(
    senders: Any, receivers: Any, *, num_senders: int, num_receivers: int, weights: Any = None
) -> jraph.GraphsTuple:
    """Builds a bipartite graph, such as one edge type of a heterogeneous graph, and validates it.

    Senders and receivers are separate node sets, each numbered from 0. The graph holds no node
    features: pass each set's features to the functions in `gnnjax.ops` as `sender=` and
    `receiver=`, together with `num_receivers=`.

    Args:
        senders: The source node of each edge, as integers `[E]` below `num_senders`.
        receivers: The target node of each edge, as integers `[E]` below `num_receivers`.
        num_senders: The number of source nodes.
        num_receivers: The number of target nodes.
        weights: Optional edge weights `[E]` or edge features `[E, Fe]`, stored as `graph.edges`.

    Returns:
        A `jraph.GraphsTuple` whose `nodes` is None.

    Raises:
        ValueError: An index is out of range, a weight is not finite, or the shapes do not match.

    Examples:
        >>> bought = gnnjax.graph.make_relation([0, 2], [1, 1], num_senders=3, num_receivers=2)
        >>> users = np.array([1.0, 2.0, 4.0])
        >>> print(gnnjax.ops.aggregate(bought, lambda x, *_: x, sender=users, num_receivers=2))
        [0. 5.]
    """
    check_count("num_senders", num_senders, minimum=0)
    check_count("num_receivers", num_receivers, minimum=0)
    senders = _as_indices("senders", senders, None)
    receivers = _as_indices("receivers", receivers, len(senders))
    check_range(senders, receivers, num_senders, num_receivers)
    nodes = np.zeros((max(num_senders, num_receivers), 0), np.float32)
    return make_graph(nodes, senders, receivers, weights=weights)._replace(nodes=None)


def sparsify(graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
    """Converts a graph's node features to `SparseFeatures`.

    This speeds up a model's first layer when fewer than about a fifth of the entries are non-zero,
    as in a bag of words. Call it outside `jax.jit`.

    Args:
        graph: A graph with floating-point node features `[N, F]`.

    Returns:
        The graph with sparse node features. If they are sparse already, it is returned unchanged.

    Examples:
        >>> gnnjax.graph.sparsify(gnnjax.make_graph(np.eye(50), [0], [1])).nodes.values.shape
        (50,)
    """
    check_structure(graph)
    if is_traced(graph.nodes):
        raise TypeError("graph.nodes is traced: sparsify reads values, so call it outside jit")
    check_array("graph.nodes", graph.nodes, "floating-point", N=None, F=None)
    if isinstance(graph.nodes, SparseFeatures):
        return graph
    return graph._replace(nodes=from_matrix(np.asarray(graph.nodes)))


def _as_array(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length") from error


def _as_floats(name: str, values: Any) -> np.ndarray:
    array = _as_array(name, values)
    if jnp.issubdtype(array.dtype, jnp.floating) and hasattr(values, "dtype"):
        return array
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got dtype {array.dtype}")
    return as_floats(array)


def _as_features(nodes: Any) -> Any:
    if scipy.sparse.issparse(nodes):
        check_array("nodes", np.empty((0,) * nodes.ndim), "floating-point", N=None, F=None)
        _as_floats("nodes", np.empty(0, nodes.dtype))  # which checks the dtype
        nodes = from_matrix(nodes if is_float(nodes) else as_floats(scipy.sparse.csr_array(nodes)))
    elif not isinstance(nodes, SparseFeatures):
        nodes = _as_floats("nodes", nodes)
    check_rows("nodes", nodes, N=None)
    check_finite("nodes", nodes)
    return nodes


def _as_indices(name: str, values: Any, length: int | None) -> np.ndarray:
    array = _as_array(name, values)
    if array.size == 0:  # an empty list is float64
        array = array.astype(np.int32)
    check_array(name, array, "integer", E=length)
    return array


def _both_ways(
    senders: np.ndarray, receivers: np.ndarray, num_nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """By SciPy's counting sort, since NumPy's sort is several times slower on some CPUs."""
    present, shape = np.ones(len(senders), bool), (num_nodes, num_nodes)
    senders, receivers = (ends.astype(np.int32, copy=False) for ends in (senders, receivers))
    with ThreadPoolExecutor(2) as pool:
        forward, backward = pool.map(
            lambda ends: scipy.sparse.csr_array((present, ends), shape),
            [(receivers, senders), (senders, receivers)],
        )
    both = forward + backward
    return both.indices, np.repeat(np.arange(num_nodes, dtype=np.int32), np.diff(both.indptr))


def _both_ways_weighted(
    senders: np.ndarray, receivers: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    halves = np.empty((2, len(senders), 2), "<i4")  # the low and the high half of each key
    halves[0, :, 0] = halves[1, :, 1] = senders
    halves[0, :, 1] = halves[1, :, 0] = receivers
    keys = halves.view("<i8").ravel()
    order = np.argsort(keys, kind="stable")
    keys, source = keys[order], np.tile(np.arange(len(senders)), 2)[order]
    first = np.ones(len(keys), bool)
    first[1:] = keys[1:] != keys[:-1]
    differs = weights[source[1:]] != weights[source[:-1]]
    clash = ~first[1:] & differs.any(axis=tuple(range(1, weights.ndim)))
    if clash.any():
        a, b = sorted(source[np.argmax(clash) :][:2])
        error = ConflictingWeights(
            f"weights[{a}] is {weights[a]} and weights[{b}] is {weights[b]}, but with "
            f"undirected=True both belong to the pair ({senders[a]}, {receivers[a]}); make them "
            "equal, or build a directed graph"
        )
        error.edges = (a, b)
        raise error
    senders, receivers = keys[first].view("<i4").reshape(-1, 2).T
    return senders, receivers, weights[source[first]]
