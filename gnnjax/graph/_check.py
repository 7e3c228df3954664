"""What makes a GraphsTuple valid."""

from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax._arrays import check_array, is_traced
from gnnjax.graph._layout import checksum
from gnnjax.graph._share import share_of
from gnnjax.graph._sparse import SparseFeatures


def check(
    graph: jraph.GraphsTuple, *, num_senders: int | None = None, num_receivers: int | None = None
) -> None:
    """Validates a graph that was not built by `make_graph`, and raises an error if it is invalid.

    It finds the problems that compiled code cannot report: indices out of range, which JAX would
    silently clamp or drop; edges between different graphs of a batch; `n_node` or `n_edge` that do
    not match the arrays; and NaN or infinite features. Call it once, outside `jax.jit`.

    Args:
        graph: A single graph, a batch of graphs or a padded graph.
        num_senders: For a bipartite graph, the number of source nodes.
        num_receivers: For a bipartite graph, the number of target nodes.

    Raises:
        ValueError: The graph is invalid. The message describes the first problem found.
        TypeError: The graph is traced, is not a `jraph.GraphsTuple`, or has a field of the wrong
            type.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((3, 2)), [0], [1])
        >>> gnnjax.graph.check(graph._replace(senders=np.array([7])))
        Traceback (most recent call last):
        ValueError: senders[0] is out of range: edge 0 is 7 -> 1, and the graph has 3 nodes
    """
    check_edges(graph, num_senders, num_receivers)
    layout = getattr(graph, "layout", None)
    if layout is not None and layout.checksum != checksum(*ends_of(graph), np):
        raise ValueError("the graph's edges changed after graph.prepare; prepare it again")
    for name in ("nodes", "edges"):
        check_finite(f"graph.{name}", getattr(graph, name))


def check_edges(
    graph: jraph.GraphsTuple, num_senders: int | None = None, num_receivers: int | None = None
) -> None:
    """The part of `check` that reads no features. Either count makes the graph bipartite."""
    check_structure(graph)
    if is_traced(graph):
        raise TypeError("graph is traced: check reads values, so call it outside jit and vmap")
    senders, receivers = ends_of(graph)
    n_node, n_edge = np.asarray(graph.n_node), np.asarray(graph.n_edge)
    _check_counts("n_node", n_node, "nodes", _row_counts(graph.nodes))
    _check_counts("n_edge", n_edge, "senders", [len(senders)])
    _check_counts("n_edge", n_edge, "edges", _row_counts(graph.edges))
    counts = (int(n_node.sum()) if n is None else n for n in (num_senders, num_receivers))
    check_range(senders, receivers, *counts)
    if len(n_node) > 1 and num_senders is None and num_receivers is None:
        _check_within_graphs(senders, receivers, n_node, n_edge)


def check_structure(graph: Any) -> None:
    """The part of `check` that also works on traced arrays."""
    if not isinstance(graph, jraph.GraphsTuple):
        advice = "; join several graphs with jraph.batch_np" if isinstance(graph, list) else ""
        raise TypeError(f"graph must be a jraph.GraphsTuple, got {type(graph).__name__}{advice}")
    check_array("graph.n_node", graph.n_node, "integer", graphs=None)
    check_array("graph.n_edge", graph.n_edge, "integer", graphs=graph.n_node.shape[0])
    if graph.senders is not None or graph.receivers is not None:
        check_array("graph.senders", graph.senders, "integer", E=None)
        check_array("graph.receivers", graph.receivers, "integer", E=graph.senders.shape[0])


def count_nodes(graph: jraph.GraphsTuple) -> int:
    """Returns the number of nodes `N`, including padding, as a Python integer.

    The count is read from the array shapes, so it also works under `jax.jit`.

    Args:
        graph: A single graph, a batch of graphs or a padded graph.

    Raises:
        ValueError: `graph.nodes` is None and `graph.n_node` is traced, so no shape gives the count.

    Examples:
        >>> gnnjax.graph.count_nodes(gnnjax.make_graph(np.ones((3, 2)), [0], [1]))
        3
    """
    check_structure(graph)
    if counts := _row_counts(graph.nodes):
        return counts[0]
    if share := share_of(graph):
        return share.nodes
    if is_traced(graph.n_node):
        raise ValueError(
            "graph.nodes is None and n_node is traced, so the node count is unknown; give the "
            "graph node features, which may have width 0"
        )
    return int(np.sum(graph.n_node))


def count_edges(graph: jraph.GraphsTuple) -> int:
    """Returns the number of edges `E`, including padding, as a Python integer.

    The count is read from the array shapes, so it also works under `jax.jit`.

    Args:
        graph: A single graph, a batch of graphs or a padded graph.
    """
    check_structure(graph)
    return 0 if graph.senders is None else graph.senders.shape[0]


def ends_of(graph: jraph.GraphsTuple) -> tuple[np.ndarray, np.ndarray]:
    """The senders and the receivers, on the host."""
    if graph.senders is None:
        return np.zeros(0, np.int32), np.zeros(0, np.int32)
    return np.asarray(graph.senders), np.asarray(graph.receivers)


def as_nodes(name: str, nodes: Any, num_nodes: int) -> np.ndarray:
    """A list of node indices, checked."""
    nodes = np.asarray(nodes, None if np.size(nodes) else np.int32)
    check_array(name, nodes, "integer", B=None)
    if (outside := (nodes < 0) | (nodes >= num_nodes)).any():
        index = np.argmax(outside)
        raise ValueError(f"{name}[{index}] is {nodes[index]}, and the graph has {num_nodes} nodes")
    return nodes.astype(np.int32)


def check_range(
    senders: np.ndarray, receivers: np.ndarray, num_senders: int, num_receivers: int
) -> None:
    sides = (("senders", senders, num_senders), ("receivers", receivers, num_receivers))
    for name, ends, count in sides:
        if len(ends) and (ends.min() < 0 or ends.max() >= count):
            edge = np.argmax((ends < 0) | (ends >= count))
            kind = "nodes" if num_senders == num_receivers else name
            fits = senders.max() < num_receivers and receivers.max() < num_senders
            swapped = "; senders and receivers seem to be swapped" * bool(fits and ends.min() >= 0)
            raise ValueError(
                f"{name}[{edge}] is out of range: edge {edge} is {senders[edge]} -> "
                f"{receivers[edge]}, and the graph has {count} {kind}{swapped}"
            )


def check_finite(name: str, features: Any) -> None:
    for leaf in _tables(features):
        if isinstance(leaf, SparseFeatures):
            _check_sparse(name, leaf)
        elif jnp.issubdtype(leaf.dtype, jnp.floating):
            values = np.asarray(leaf)
            step = max(1, 2**24 // max(1, values[:1].size))  # a memory map may not fit in memory
            for start in range(0, len(values), step):
                if not (finite := np.isfinite(values[start : start + step])).all():
                    row, *rest = np.unravel_index(np.argmin(finite), finite.shape)
                    _refuse_value(name, (start + row, *rest), values[(start + row, *rest)])


def _refuse_value(name: str, where: tuple, value: Any) -> None:
    shown = "NaN" if np.isnan(value) else value
    raise ValueError(f"{name}[{', '.join(map(str, where))}] is {shown}; values must be finite")


def _check_sparse(name: str, features: SparseFeatures) -> None:
    values, columns = np.asarray(features.values), np.asarray(features.columns)
    ends = np.cumsum(np.asarray(features.counts))
    stored = ends[-1] if len(ends) else 0
    if len(columns) != len(values) or stored > len(values) or values[stored:].any():
        raise ValueError(
            f"{name} has {len(values)} values and {len(columns)} columns, "
            f"but its rows count {stored} entries"
        )
    if len(columns) and (columns.min() < 0 or columns.max() >= features.width):
        raise ValueError(f"{name}.columns must lie in [0, {features.width})")
    if not (finite := np.isfinite(values)).all():
        entry = np.argmin(finite)
        _refuse_value(name, (np.searchsorted(ends, entry, "right"), columns[entry]), values[entry])


def _tables(features: Any) -> list[Any]:
    return jax.tree.leaves(features, is_leaf=lambda x: isinstance(x, SparseFeatures))


def _row_counts(features: Any) -> list[int]:
    tables = _tables(features)
    if any(not getattr(table, "shape", ()) for table in tables):
        raise TypeError(
            "a graph's nodes and edges must be arrays with one row per node or edge, not scalars"
        )
    return [table.shape[0] for table in tables]


def _check_counts(name: str, counts: np.ndarray, of: str, lengths: list[int]) -> None:
    if (counts < 0).any():
        raise ValueError(f"graph.{name} must not be negative, got {counts.min()}")
    for length in lengths:
        if length != counts.sum():
            raise ValueError(
                f"graph.{name} sums to {counts.sum()}, but graph.{of} has {length} rows"
            )


def _check_within_graphs(
    senders: np.ndarray, receivers: np.ndarray, n_node: np.ndarray, n_edge: np.ndarray
) -> None:
    graph_of_node = np.repeat(np.arange(len(n_node)), n_node)
    owner = np.repeat(np.arange(len(n_edge)), n_edge)
    stray = (graph_of_node[senders] != owner) | (graph_of_node[receivers] != owner)
    if stray.any():
        edge = np.argmax(stray)
        raise ValueError(
            f"edge {edge}, {senders[edge]} -> {receivers[edge]}, leaves graph {owner[edge]} of the "
            "batch; offset each graph's senders and receivers by the number of nodes in the graphs "
            "before it, as jraph.batch does"
        )
