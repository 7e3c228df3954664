"""A pass over one device's share, which fetches only the rows that its edges read.

They come in rounds, so a device never holds many more rows than its own. Sums at other devices'
senders go home the same way.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from gnnjax.ops._kernels import blocks
from gnnjax.ops._kernels.plan import Edges, Output, Place, Plan, take


def run(plan: Plan, edges: Edges, tables: Sequence[jax.Array], most: int | None) -> list[jax.Array]:
    share, offers = edges.share, edges.offers
    assert share is not None
    assert offers is not None
    rounds, count = offers.shape[0], offers.shape[1]

    def swap(rows: jax.Array) -> jax.Array:
        """Each device gets its part of every device's rows."""
        return lax.all_to_all(rows, share.axis, 0, 0, tiled=True) if rows.size else rows

    def one_round(totals: list, inputs: tuple) -> tuple[list, list]:
        offered, local, edge_tables = inputs

        def read(place: Place, table: jax.Array, by_edge: jax.Array | None) -> jax.Array:
            if place is Place.SENDER:
                return jnp.concatenate([table, swap(take(table, offered))])
            return table if by_edge is None else by_edge

        def start(output: Output, total: jax.Array | None) -> jax.Array:
            rows = local.count if total is None else count
            empty = plan.empty(output._replace(shape=(rows, *output.shape[1:])))
            if output.place is Place.SENDER:
                return jnp.concatenate([total, empty])  # type: ignore[list-item]
            return empty if total is None else total

        def end(output: Output, total: jax.Array) -> jax.Array | None:
            if output.place is Place.SENDER:
                own, others = jnp.split(total, [share.nodes])
                return plan.reduction.into(own, offered, swap(others))
            return None if output.place is Place.EDGE else total

        here = list(map(read, plan.reads, tables, edge_tables))
        found = blocks.run(plan, local, here, list(map(start, plan.writes, totals)), most)
        ended = list(map(end, plan.writes, found))
        return ended, [
            rows if total is None else None for rows, total in zip(found, ended, strict=True)
        ]

    by_round = jax.tree.map(
        lambda x: x.reshape(rounds, len(x) // rounds, *x.shape[1:]),
        (
            Edges(edges.senders, edges.receivers, edges.mask),
            [x if p is Place.EDGE else None for p, x in zip(plan.reads, tables, strict=True)],
        ),
    )
    totals = [None if w.place is Place.EDGE else plan.empty(w) for w in plan.writes]
    totals, by_edge = lax.scan(one_round, totals, (offers, *by_round))
    return [
        (rows if total is None else total).reshape(output.shape)
        for output, total, rows in zip(plan.writes, totals, by_edge, strict=True)
    ]
