"""Weighted sums of neighbours' values."""

from functools import partial

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Float

from gnnjax._arrays import Tensor, check_rows, sum_dtype
from gnnjax.graph._check import count_nodes
from gnnjax.ops._blocks import Inputs, sum_messages
from gnnjax.ops._edges import edges_of
from gnnjax.ops._ring import Edges
from gnnjax.ops._tuned import scale


def propagate(
    graph: jraph.GraphsTuple,
    values: Float[Tensor, " N *D"],
    weights: Float[Tensor, "E ..."] | None = None,
    *,
    fused: bool = True,
) -> Float[Array, " N *D"]:
    """Gives each node the sum of `weights[e] * values[sender]` over its incoming edges e.

    Args:
        graph: Gives the edges.
        values: A row for each node, such as [N, D] or [N, H, D].
        weights: [E], or [E, H] for values [N, H, D]: its axes match the values' from the left.
            None means ones.
        fused: Work in blocks of edges. Pass False for forward-mode derivatives.

    Example:
        >>> graph = gnnjax.make_graph([[1.0], [3.0], [5.0]], senders=[1, 2], receivers=[0, 0])
        >>> print(gnnjax.ops.propagate(graph, graph.nodes, np.array([1.0, 0.5]))[:, 0])
        [5.5 0.  0. ]
    """
    edges = edges_of(graph)
    check_rows("values", values, N=count_nodes(graph))
    if weights is not None:
        check_rows("weights", weights, E=len(edges.senders))
        if weights.shape[1:] != values.shape[1 : weights.ndim]:
            raise ValueError(
                f"weights must be [E] followed by leading axes of a row of values, "
                f"{list(values.shape[1:])}; got {list(weights.shape)}"
            )
    values = jnp.asarray(values)
    return weighted_sum(values, weights, edges, len(values), fused).astype(values.dtype)


@partial(jax.jit, static_argnums=(3, 4))
def weighted_sum(
    values: jax.Array, weights: jax.Array | None, edges: Edges, num_nodes: int, fused: bool
) -> jax.Array:
    """`propagate` from any table of senders to `num_nodes` receivers, in the summing dtype."""
    dtype = sum_dtype(values, weights)
    inputs = jax.tree.map(lambda x: x.astype(dtype), Inputs(sender=values, edge=weights))
    return sum_messages(weighted, inputs, edges, num_nodes, fused=fused)


def weighted(rows: Inputs) -> jax.Array:
    return rows.sender if rows.edge is None else scale(rows.edge, rows.sender)
