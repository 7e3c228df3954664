"""Edges whose senders lie on other devices, as inside `parallel.Partition.map`.

A device holds n nodes and their incoming edges, in one bucket for each device. Bucket s has the
edges whose senders lie s devices further on, and numbers those senders from s * n. The senders'
tables go round the ring, so a device holds one other device's rows at a time. On an ordinary graph
each function here does the ordinary thing.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jraph
from jax import lax


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Ring:
    """Marks a graph, as its `globals`, as one device's share."""

    axis: str
    devices: int
    nodes: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Edges:
    senders: jax.Array
    receivers: jax.Array
    ring: Ring | None = None

    def __iter__(self) -> Iterator[jax.Array]:
        return iter((self.senders, self.receivers))


def ring_of(graph: jraph.GraphsTuple) -> Ring | None:
    return graph.globals if isinstance(graph.globals, Ring) else None


def total(ring: Ring | None, value: Any) -> Any:
    return value if ring is None else lax.psum(value, ring.axis)


def largest(ring: Ring | None, value: jax.Array) -> jax.Array:
    return value if ring is None else lax.pmax(value, ring.axis)


def of_all_senders(ring: Ring | None, table: jax.Array) -> jax.Array:
    """The rows of every device, in the order in which this one numbers its senders."""
    if ring is None:
        return table
    gathered = jnp.roll(lax.all_gather(table, ring.axis), -lax.axis_index(ring.axis), axis=0)
    return gathered.reshape(ring.devices * len(table), *table.shape[1:])


def sum_at_senders(edges: Edges, rows: jax.Array, num_nodes: int) -> jax.Array:
    if (ring := edges.ring) is None:
        return jax.ops.segment_sum(rows, edges.senders, num_nodes)
    sums = jax.ops.segment_sum(rows, edges.senders, ring.devices * num_nodes)
    sums = jnp.roll(sums.reshape(ring.devices, num_nodes, -1), lax.axis_index(ring.axis), axis=0)
    return lax.psum_scatter(sums, ring.axis).reshape(num_nodes, *rows.shape[1:])


def each_bucket(
    visit: Callable, stays: Any, travels: Any, edge_rows: Any, edges: Edges
) -> tuple[Any, Any, Any]:
    """Threads `visit(stays, travels, edge_rows, edges) -> (stays, travels, edge_rows)` round.

    `travels` belongs to the bucket's senders, and is home again at the end.
    """
    if (ring := edges.ring) is None:
        return visit(stays, travels, edge_rows, edges)
    backwards = [(device, (device - 1) % ring.devices) for device in range(ring.devices)]

    def turn(carry: tuple, bucket: tuple) -> tuple:
        rows, senders, receivers = bucket
        stays, travels, rows = visit(*carry, rows, Edges(senders % ring.nodes, receivers))
        return (stays, lax.ppermute(travels, ring.axis, backwards)), rows

    buckets = jax.tree.map(
        lambda x: x.reshape(ring.devices, len(x) // ring.devices, *x.shape[1:]), (edge_rows, *edges)
    )
    rows: Any
    (stays, travels), rows = lax.scan(turn, (stays, travels), buckets)
    return stays, travels, jax.tree.map(lambda x: x.reshape(len(edges.senders), *x.shape[2:]), rows)
