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
    """Checks its input and builds one graph of NumPy arrays.

    Args:
        nodes: Features with a row for each node: [N, F], or any other rank, such as [N] or
            [N, T, F]. Integers, booleans and lists become float32, or float64 if float32 would
            blur them. A SciPy sparse matrix becomes `SparseFeatures`.
        senders: [E] node indices. Edge e carries messages from `senders[e]` to `receivers[e]`.
        receivers: [E] node indices.
        undirected: Give each distinct pair once in each direction, and each loop once, sorted by
            receiver. Otherwise the edges stay as they are.
        weights: [E] weights or [E, Fe] edge features, stored as `graph.edges`. With `undirected`,
            the edges of one pair must agree on them.

    Examples:
        >>> graph = gnnjax.make_graph(np.eye(3), [0, 1, 1], [1, 0, 2], undirected=True)
        >>> print(graph.senders, graph.receivers)
        [1 0 2 1] [0 1 1 2]
    """
    if is_traced((nodes, senders, receivers, weights)):
        raise TypeError("make_graph reads values, so call it outside jit; inside, use _replace")
    nodes = _as_features(nodes)
    num_nodes = nodes.shape[0]
    senders = _as_indices("senders", senders, None)
    receivers = _as_indices("receivers", receivers, len(senders))
    if max(num_nodes, len(senders) * (1 + undirected)) > _MAX_INDEX:
        raise ValueError(
            f"a graph holds at most {_MAX_INDEX} nodes and as many edges, as int32 can index"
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
    """Checks its input and builds a bipartite graph, whose two ends each count from 0.

    It has no `nodes`: give the primitives each side's tables, and `num_receivers`.

    Args:
        senders: [E] indices below `num_senders`.
        receivers: [E] indices below `num_receivers`.
        num_senders: The rows of the senders' tables.
        num_receivers: The rows of the receivers' tables, and of a result.
        weights: As in `make_graph`.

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
    """Stores `graph.nodes` as `SparseFeatures`, which pays when under a fifth are non-zero.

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
            f"undirected=True both belong to the pair ({senders[a]}, {receivers[a]})"
        )
        error.edges = (a, b)
        raise error
    senders, receivers = keys[first].view("<i4").reshape(-1, 2).T
    return senders, receivers, weights[source[first]]
