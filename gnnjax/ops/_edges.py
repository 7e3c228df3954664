"""A graph's sizes and edge list, as the primitives need them."""

import jax
import jax.numpy as jnp
import jraph

from gnnjax._arrays import Tensor
from gnnjax.graph._check import check_structure
from gnnjax.ops._ring import Edges, ring_of


def edges_of(graph: jraph.GraphsTuple) -> Edges:
    check_structure(graph)
    if graph.senders is None:
        none = jnp.zeros(0, jnp.int32)
        return Edges(none, none)
    senders, receivers = (jnp.asarray(x, jnp.int32) for x in (graph.senders, graph.receivers))
    return Edges(senders, receivers, ring_of(graph))


def masked(mask: Tensor | None, rows: jax.Array, fill: float = 0.0) -> jax.Array:
    """`rows` where `mask`, which covers their leading axes, is true or absent; else `fill`."""
    if mask is None:
        return rows
    return jnp.where(mask.reshape(mask.shape + (1,) * (rows.ndim - mask.ndim)), rows, fill)
