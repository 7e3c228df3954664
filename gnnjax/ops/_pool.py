"""From a row for each node to a row for each graph, on one device or on many."""

from typing import Any

import jax
import jax.numpy as jnp
import jraph
from jax import lax

from gnnjax._arrays import check_choice, check_rows, is_float, masked, sum_dtype
from gnnjax.graph._check import check_structure
from gnnjax.graph._share import share_of
from gnnjax.ops._aggregate import REDUCTIONS, divide, reduced
from gnnjax.ops._fold import NO_INPUTS
from gnnjax.ops._function import check_tables, sizes
from gnnjax.ops._kernels.plan import MAX, MIN, Edges, Place


def pool(graph: jraph.GraphsTuple, values: Any, *, reduce: str = "mean") -> Any:
    """Gives each graph of a batch the mean, sum, maximum or minimum of its nodes' `values`.

    An empty graph gets 0. Padding is a graph of its own, so it changes no other row. On a mesh
    every device gets the result for the whole graphs.

    Args:
        graph: Its `n_node` says which nodes belong to which of the G graphs.
        values: An array [N, ...], or a pytree of them. Each becomes [G, ...].
        reduce: "sum", "mean", "max" or "min".

    Examples:
        >>> graphs = [gnnjax.make_graph(x, [], []) for x in ([[1.0], [3.0]], [[7.0]])]
        >>> batch = jraph.batch(graphs)
        >>> print(gnnjax.ops.pool(batch, batch.nodes)[:, 0])
        [2. 7.]
    """
    check_structure(graph)
    check_choice("reduce", reduce, REDUCTIONS)
    _, num_nodes = sizes(graph, values, None, None)
    check_tables("values", values, "N", num_nodes)
    n_node, share = jnp.asarray(graph.n_node, jnp.int32), share_of(graph)
    # Each node is an edge to its graph. A share's padding comes last, and belongs to none.
    nodes = jnp.arange(num_nodes, dtype=jnp.int32)
    owners = jnp.searchsorted(jnp.cumsum(n_node), nodes, side="right").astype(jnp.int32)
    edges = Edges(owners, owners, owners < n_node.shape[0]).with_layout(
        getattr(graph, "pooling", None)
    )

    def of_table(table: jax.Array) -> jax.Array:
        check_rows("values", table, "real", N=None)
        wide = table.astype(sum_dtype(table)) if is_float(table) or reduce == "mean" else table
        inputs, kind = NO_INPUTS.plus(edge={"x": wide}), "sum" if reduce == "mean" else reduce
        found = reduced(edges, lambda r: r.edge["x"], inputs, Place.RECEIVER, n_node.shape[0], kind)
        if kind == "sum":
            found, counts = sum_over_devices(graph, (found, n_node))
            found = divide(found, counts.astype(found.dtype)) if reduce == "mean" else found
        elif share is not None:
            found = _extreme_over_devices(found, n_node, share.axis, reduce)
        return found.astype(table.dtype) if is_float(table) else found

    return jax.tree.map(lambda table: of_table(jnp.asarray(table)), values)


def sum_over_devices(graph: jraph.GraphsTuple, value: Any) -> Any:
    """The total of `value` over the devices that share `graph`; without a mesh, `value` itself.

    On a mesh a device holds only some of the nodes, so a sum over them, as in a norm, needs this.

    Args:
        graph: Tells whether this is one device's share of a graph, and of which mesh.
        value: This device's part of the total: an array, or a pytree of them.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], [], [])
        >>> print(gnnjax.ops.sum_over_devices(graph, graph.nodes.sum()))
        4.0
    """
    check_structure(graph)
    return value if (share := share_of(graph)) is None else lax.psum(value, share.axis)


def _extreme_over_devices(own: jax.Array, n_node: jax.Array, axis: str, reduce: str) -> jax.Array:
    identity = (MAX if reduce == "max" else MIN).identity(own.dtype)
    everyones = lax.all_gather(masked(n_node > 0, own, identity), axis)
    return masked(lax.psum(n_node, axis) > 0, getattr(everyones, reduce)(axis=0))
