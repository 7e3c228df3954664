"""A pass over one device's share, while the senders' rows go round a ring of the devices.

So a device holds one other device's rows at a time. Sums at the senders travel with them, and
are home again at the end.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax import lax

from gnnjax.ops._kernels import blocks
from gnnjax.ops._kernels.plan import Edges, Output, Place, Plan


def run(plan: Plan, edges: Edges, tables: Sequence[jax.Array], most: int | None) -> list[jax.Array]:
    ring = edges.ring
    assert ring is not None
    backwards = [(device, (device - 1) % ring.devices) for device in range(ring.devices)]
    places = [*plan.reads, *(output.place for output in plan.writes)]
    arrays = [*tables, *map(plan.empty, plan.writes)]

    def only(wanted: Place, arrays: Sequence[Any]) -> dict[int, Any]:
        return {i: arrays[i] for i, place in enumerate(places) if place is wanted}

    def turn(carry: tuple[dict, dict], bucket: tuple) -> tuple:
        (travelling, staying), (edge_rows, senders, receivers, mask) = carry, bucket
        here = list((dict(enumerate(arrays)) | travelling | staying | edge_rows).values())
        bucket_edges, count = Edges(senders % ring.nodes, receivers, mask), len(tables)
        here[count:] = blocks.run(plan, bucket_edges, here[:count], here[count:], most)
        travelling = lax.ppermute(only(Place.SENDER, here), ring.axis, backwards)
        written = {i: rows for i, rows in only(Place.EDGE, here).items() if i >= count}
        return (travelling, {i: here[i] for i in staying}), written

    def stays(output: Output) -> bool:
        return output.place in (Place.RECEIVER, Place.SHARED)

    staying = {i: arrays[i] for i, w in enumerate(plan.writes, len(tables)) if stays(w)}
    buckets = jax.tree.map(
        lambda x: x.reshape(ring.devices, len(x) // ring.devices, *x.shape[1:]),
        (only(Place.EDGE, arrays), edges.senders, edges.receivers, edges.mask),
    )
    written: Any
    (travelling, staying), written = lax.scan(turn, (only(Place.SENDER, arrays), staying), buckets)
    results = travelling | staying | written
    return [results[i].reshape(w.shape) for i, w in enumerate(plan.writes, len(tables))]
