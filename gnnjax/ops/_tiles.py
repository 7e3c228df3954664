"""A weighted sum that is taken many times with the same weights, as in an ODE solve.

Each node's incoming edges are cut into tiles of a few slots. The slots are added as they are
gathered, so only a node's second and later tiles need a scatter. Laying them out costs two sorts.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from gnnjax.ops._blocks import Inputs, add_messages, sum_messages, take
from gnnjax.ops._propagate import weighted
from gnnjax.ops._ring import Edges

_SLOTS = 4
# Below this many numbers in all the messages, tiles save less than they take to compile.
SMALLEST = 2**18


class Tiles(NamedTuple):
    """Tile i < N is node i's first. An empty slot has weight 0, and a spare tile receiver N."""

    senders: jax.Array  # [T, slots]
    weights: jax.Array  # [T, slots]
    receivers: jax.Array  # [T]


def worth_tiling(edges: Edges, width: int) -> bool:
    return edges.ring is None and len(edges.senders) * width >= SMALLEST


@partial(jax.jit, static_argnums=2)
def tile(edges: Edges, weights: jax.Array, num_nodes: int) -> tuple[Tiles, Tiles]:
    """The edges by receiver, and reversed for the backward pass."""
    senders, receivers = edges
    forward = _tile(senders, receivers, weights, num_nodes)
    return forward, _tile(receivers, senders, weights, num_nodes)


def _tile(senders: jax.Array, receivers: jax.Array, weights: jax.Array, num_nodes: int) -> Tiles:
    places, nodes = (jnp.arange(n, dtype=jnp.int32) for n in (len(senders), num_nodes))
    receivers, order = jax.lax.sort((receivers.astype(jnp.int32), places), num_keys=1)
    degrees = jnp.zeros_like(nodes).at[receivers].add(1)
    further = jnp.maximum(degrees - 1, 0) // _SLOTS
    edges_before, tiles_before = ((n.cumsum() - n)[receivers] for n in (degrees, further))
    nth, slots = jnp.divmod(places - edges_before, _SLOTS)
    rows = jnp.where(nth == 0, receivers, num_nodes + tiles_before + nth - 1)

    spare = jnp.full(len(senders) // _SLOTS, num_nodes, jnp.int32)
    owners = jnp.concatenate([nodes, spare]).at[rows].set(receivers)
    # An empty slot reads the node's own row, so that no other node's NaN can reach it.
    own = jnp.repeat(jnp.minimum(owners, num_nodes - 1)[:, None], _SLOTS, axis=1)
    return Tiles(
        own.at[rows, slots].set(senders[order].astype(jnp.int32)),
        jnp.zeros(own.shape, weights.dtype).at[rows, slots].add(weights[order]),
        owners,
    )


@jax.custom_vjp
def tiled_sum(values: jax.Array, tiles: tuple[Tiles, Tiles]) -> jax.Array:
    """As `weighted_sum`, for values [N, D]."""
    return _sum(values, tiles[0])


@jax.jit
def _sum(values: jax.Array, tiles: Tiles) -> jax.Array:
    count = len(values)
    first = _add_slots(Inputs(edge=(tiles.senders[:count], tiles.weights[:count]), shared=values))
    senders, weights, receivers = (each[count:] for each in tiles)
    rest = Inputs(edge=(senders, weights), shared=values)
    return add_messages(_add_slots, rest, receivers, first)


def _add_slots(rows: Inputs) -> Any:
    senders, weights = rows.edge
    return sum(weights[:, i, None] * take(rows.shared, senders[:, i]) for i in range(_SLOTS))


def _backward(saved: tuple, cotangent: jax.Array) -> tuple:
    values, (tiles, reverse) = saved

    def slot_by_slot(weights: jax.Array) -> jax.Array:
        inputs = Inputs(sender=values, edge=weights.ravel())
        receivers = jnp.repeat(jnp.minimum(tiles.receivers, len(values) - 1), _SLOTS)
        edges = Edges(tiles.senders.ravel(), receivers)
        return sum_messages(weighted, inputs, edges, len(values), fused=True)

    # XLA drops this when the weights need no gradient. What empty slots get reaches no edge.
    (d_weights,) = jax.vjp(slot_by_slot, tiles.weights)[1](cotangent)
    return _sum(cotangent, reverse), (Tiles(None, d_weights, None), None)  # type: ignore[arg-type]


tiled_sum.defvjp(lambda values, tiles: (_sum(values, tiles[0]), (values, tiles)), _backward)
