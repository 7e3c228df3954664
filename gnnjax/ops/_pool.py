"""From a row for each node to a row for each graph, on one device or on many."""

from typing import Any

import jax
import jax.numpy as jnp
import jraph
from jax import lax

from gnnjax._arrays import check_choice, check_rows, is_float, masked, sum_dtype
from gnnjax.graph._check import check_structure
from gnnjax.graph._share import share_of
from gnnjax.ops._aggregate import EXTREMES, REDUCTIONS, reduce_messages
from gnnjax.ops._derivatives import divide
from gnnjax.ops._inputs import NO_INPUTS
from gnnjax.ops._kernels.edge_pass import Edges, Place
from gnnjax.ops._tables import check_tables, count_endpoints


def pool(graph: jraph.GraphsTuple, values: Any, *, reduce: str = "mean") -> Any:
    """Pools node values over each graph of a batch (global pooling).

    Padding is a separate graph, so it does not affect the real graphs' results. If the graph is
    sharded across devices, every device gets the result over all shards.

    Args:
        graph: A batch of `G` graphs.
        values: Node data `[N, ...]`: an array or a pytree of arrays.
        reduce: `"sum"`, `"mean"`, `"max"` or `"min"`.

    Returns:
        An array `[G, ...]`, or a pytree of them with the structure of `values`. A graph with no
        nodes gets 0.

    Examples:
        >>> graphs = [gnnjax.make_graph(x, [], []) for x in ([[1.0], [3.0]], [[7.0]])]
        >>> batch = jraph.batch(graphs)
        >>> print(gnnjax.ops.pool(batch, batch.nodes)[:, 0])
        [2. 7.]
    """
    check_structure(graph)
    check_choice("reduce", reduce, REDUCTIONS)
    num_nodes, _ = count_endpoints(graph, values, None, None)
    check_tables("values", values, "N", num_nodes)
    n_node = jnp.asarray(graph.n_node, jnp.int32)
    num_graphs = n_node.shape[0]
    share = share_of(graph)
    # Each node is an edge to its graph. A shard's padding comes last, and belongs to none.
    nodes = jnp.arange(num_nodes, dtype=jnp.int32)
    owners = jnp.searchsorted(jnp.cumsum(n_node), nodes, side="right").astype(jnp.int32)
    edges = Edges(owners, owners, mask=owners < num_graphs)
    edges = edges.with_layout(getattr(graph, "pooling", None))
    # A mean is divided only after its sums have been added over the devices.
    local_reduce = "sum" if reduce == "mean" else reduce

    def pool_table(table: jax.Array) -> jax.Array:
        """Pools one array, first on this device and then over all of them."""
        check_rows("values", table, "real", N=None)
        wide = table
        if is_float(table) or reduce == "mean":
            wide = table.astype(sum_dtype(table))
        inputs = NO_INPUTS.plus(edge={"x": wide})
        pooled = reduce_messages(
            edges, lambda rows: rows.edge["x"], inputs, Place.RECEIVER, num_graphs, local_reduce
        )
        if local_reduce == "sum":
            pooled, counts = sum_over_devices(graph, (pooled, n_node))
            if reduce == "mean":
                pooled = divide(pooled, counts.astype(pooled.dtype))
        elif share is not None:
            pooled = _reduce_extremes_over_devices(pooled, n_node, share.axis, reduce)
        if is_float(table):
            return pooled.astype(table.dtype)
        return pooled

    return jax.tree.map(lambda table: pool_table(jnp.asarray(table)), values)


def sum_over_devices(graph: jraph.GraphsTuple, value: Any) -> Any:
    """Sums a value over all the devices across which a graph is sharded.

    On a mesh each device holds only some of the nodes, so a statistic over all nodes, as in a batch
    norm, must be summed with this function. On a single device it returns `value` unchanged.

    Args:
        graph: The graph that the layer was called with, which may be one device's shard.
        value: This device's partial sum: an array or a pytree of arrays.

    Returns:
        The total, with the structure and the shapes of `value`.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], [], [])
        >>> print(gnnjax.ops.sum_over_devices(graph, graph.nodes.sum()))
        4.0
    """
    check_structure(graph)
    share = share_of(graph)
    if share is None:
        return value
    return lax.psum(value, share.axis)


def _reduce_extremes_over_devices(
    own: jax.Array, n_node: jax.Array, axis: str, reduce: str
) -> jax.Array:
    """Returns each graph's "max" or "min" over the devices, from this device's `own` extremes.

    `own` is [G, ...], `n_node` [G] counts each graph's nodes on this device, and `axis` names the
    mesh axis. A graph with no node on any device gets 0.
    """
    # A device that has none of a graph's nodes holds 0 for it, which must not compete.
    own = masked(n_node > 0, own, EXTREMES[reduce].identity(own.dtype))
    by_device = lax.all_gather(own, axis)
    has_nodes = lax.psum(n_node, axis) > 0
    return masked(has_nodes, getattr(by_device, reduce)(axis=0))
