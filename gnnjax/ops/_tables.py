"""Counting a graph's senders and receivers, and checking a user's tables against those counts."""

from typing import Any

import jax
import jraph
import numpy as np

from gnnjax._arrays import check_count, is_traced
from gnnjax.graph._check import check_range, count_nodes, ends_of
from gnnjax.graph._hops import Hop, hop_of
from gnnjax.graph._share import share_of
from gnnjax.graph._sparse import is_sparse


def count_endpoints(
    graph: jraph.GraphsTuple, sender_tables: Any, receiver_tables: Any, num_receivers: int | None
) -> tuple[int | None, int]:
    """Returns the numbers of senders and of receivers, from the tables if the graph cannot tell.

    A `num_receivers` makes the graph bipartite. Then the senders' number is None without a table.
    """
    hop = hop_of(graph)
    if hop is not None:
        return _count_trimmed_endpoints(graph, hop, num_receivers)
    if num_receivers is not None:
        if not jax.export.is_symbolic_dim(num_receivers):
            check_count("num_receivers", num_receivers, minimum=0)
        if share_of(graph) is not None:
            raise ValueError(
                "num_receivers does not work on a mesh, since a bipartite graph cannot be sharded"
            )
        num_senders = _count_rows(sender_tables)
        _check_bipartite_edges(graph, num_senders, num_receivers)
        return num_senders, num_receivers

    num_nodes = None
    if graph.nodes is None and is_traced(graph.n_node) and share_of(graph) is None:
        # Under jit, no shape in such a graph shows its number of nodes.
        num_nodes = _count_rows((sender_tables, receiver_tables))
    if num_nodes is None:
        num_nodes = count_nodes(graph)
    return num_nodes, num_nodes


def check_tables(name: str, tables: Any, axis: str, count: int | None) -> None:
    """Requires a pytree of dense arrays with `count` rows. `axis` is their letter in the error."""
    for path, table in jax.tree.leaves_with_path(tables, is_leaf=is_sparse):
        label = name + jax.tree_util.keystr(path)
        if is_sparse(table):
            raise TypeError(f"{label} is sparse, and must be dense; use ops.project first")
        if not (hasattr(table, "shape") and hasattr(table, "dtype")):
            raise TypeError(f"{label} must be a NumPy or JAX array, got {type(table).__name__}")
        if table.shape[:1] != (count,):
            raise ValueError(
                f"{label} must have shape [{axis}={count}, ...], got {list(table.shape)}"
            )


def _count_trimmed_endpoints(
    graph: jraph.GraphsTuple, hop: Hop, num_receivers: int | None
) -> tuple[int, int]:
    """Returns a trimmed graph's numbers of senders and receivers, if its nodes fit its hop."""
    if num_receivers is not None:
        raise ValueError(
            "num_receivers does not apply to a trimmed graph, which sets its own number of "
            "receivers"
        )
    num_nodes = count_nodes(graph)
    if num_nodes < hop.num_senders:
        raise ValueError(
            f"this trimmed graph's edges read {hop.num_senders} nodes, but it has {num_nodes}; "
            "call ops.trim before each pass over the edges, with layers_left counting down to 1"
        )
    return num_nodes, hop.num_receivers


def _count_rows(tables: Any) -> int | None:
    """Returns the number of rows of the first array in a pytree, or None if it has no array.

    Scalars are skipped, and sparse features count as one array.
    """
    for table in jax.tree.leaves(tables, is_leaf=is_sparse):
        shape = getattr(table, "shape", ())
        if shape:
            return shape[0]
    return None


def _check_bipartite_edges(
    graph: jraph.GraphsTuple, num_senders: int | None, num_receivers: int
) -> None:
    """Raises if a bipartite graph's edges do not fit the counts, as when they are reversed.

    Swapped endpoints would raise no other error. The indices show them, or under `jit` a layout.
    `num_senders` is None if it is unknown. Nothing is checked if a count is symbolic, or if the
    edges are traced and have no layout.
    """
    counts = (num_senders, num_receivers)
    if not all(isinstance(count, int | np.integer | None) for count in counts):
        return  # they are symbols, as under jax.export
    if not is_traced((graph.senders, graph.receivers)):
        sender_limit = 2**31 if num_senders is None else num_senders
        check_range(*ends_of(graph), sender_limit, num_receivers)
        return

    layout = getattr(graph, "layout", None)
    if layout is None:
        return
    prepared_senders = len(layout.runs_by_sender.starts) - 1
    prepared_receivers = len(layout.runs_by_receiver.starts) - 1
    fits_swapped = prepared_senders == num_receivers and prepared_receivers == num_senders
    if fits_swapped and prepared_senders != prepared_receivers:
        raise ValueError(
            f"the graph was prepared for {prepared_senders} senders and {prepared_receivers} "
            "receivers, so senders and receivers seem to be swapped"
        )
