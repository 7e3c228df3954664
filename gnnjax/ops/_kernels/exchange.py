"""The kernel for one device's shard of a graph, which fetches only the rows that its edges read.

A device holds the edges into its own nodes, so only senders can lie on other devices. Their rows
come in rounds, so a device never holds many more rows than its own. In each round they are put
after the device's own rows. Sums at other devices' senders go home the same way.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gnnjax.graph._share import Share
from gnnjax.ops._kernels import blocks
from gnnjax.ops._kernels.edge_pass import EdgePass, Edges, Place
from gnnjax.ops._kernels.indexing import take


def run(
    edge_pass: EdgePass, edges: Edges, tables: Sequence[jax.Array], max_edges: int | None
) -> list[jax.Array]:
    """Computes a pass over this device's edges, as a scan over the rounds of the exchange."""
    share = edges.share
    assert share is not None
    assert edges.offers is not None
    num_rounds = edges.offers.shape[0]

    # Arrays with a row for each edge are scanned, and the others are closed over or carried.
    # Each list below has None for an array that goes the other way.
    def run_round(carried: list, scanned: tuple) -> tuple[list, list]:
        """Fetches one round's rows, runs the pass on its edges, and sends its sums home."""
        offered, round_edges, edge_tables = scanned
        round_tables = _fetch_tables(edge_pass, tables, edge_tables, offered, share)
        totals = _start_totals(edge_pass, carried, round_edges.count, num_remote=len(offered))
        totals = blocks.run(edge_pass, round_edges, round_tables, totals, max_edges)
        return _finish_totals(edge_pass, totals, offered, share)

    def split_into_rounds(rows: jax.Array) -> jax.Array:
        """Reshapes [E, ...] to [rounds, E / rounds, ...]."""
        return rows.reshape(num_rounds, len(rows) // num_rounds, *rows.shape[1:])

    local_edges = Edges(edges.senders, edges.receivers, edges.mask)
    edge_tables = [
        table if place is Place.EDGE else None
        for place, table in zip(edge_pass.reads, tables, strict=True)
    ]
    by_round = jax.tree.map(split_into_rounds, (local_edges, edge_tables))
    carried = [
        None if output.place is Place.EDGE else edge_pass.initial_total(output)
        for output in edge_pass.writes
    ]
    carried, stacked = lax.scan(run_round, carried, (edges.offers, *by_round))

    results = []
    for output, total, edge_rows in zip(edge_pass.writes, carried, stacked, strict=True):
        result = edge_rows if total is None else total
        results.append(result.reshape(output.shape))
    return results


def _fetch_tables(
    edge_pass: EdgePass,
    tables: Sequence[jax.Array],
    edge_tables: Sequence[Any],
    offered: jax.Array,
    share: Share,
) -> list[jax.Array]:
    """Returns the tables that one round reads, with the remote senders' rows fetched.

    A senders' table gets the other devices' rows after its own, and `offered` indexes the rows that
    this device sends in return. An edges' table is replaced by its entry in `edge_tables`, which
    holds this round's rows. Any other table is unchanged.
    """
    round_tables = []
    for place, table, edge_rows in zip(edge_pass.reads, tables, edge_tables, strict=True):
        if place is Place.SENDER:
            remote = _swap(take(table, offered), share)
            round_tables.append(jnp.concatenate([table, remote]))
        elif place is Place.EDGE:
            round_tables.append(edge_rows)
        else:
            round_tables.append(table)
    return round_tables


def _start_totals(
    edge_pass: EdgePass, carried: Sequence[Any], num_edges: int, num_remote: int
) -> list[jax.Array]:
    """Returns the totals that one round adds to, with rows for its edges and remote senders.

    `carried` holds each output's total so far, or None for an output at the edges, which starts
    afresh with `num_edges` rows. A senders' total gets `num_remote` fresh rows after its own.
    """
    totals = []
    for output, total in zip(edge_pass.writes, carried, strict=True):
        num_rows = num_edges if output.place is Place.EDGE else num_remote
        new_rows = edge_pass.initial_total(output._replace(shape=(num_rows, *output.shape[1:])))
        if output.place is Place.SENDER:
            totals.append(jnp.concatenate([total, new_rows]))
        elif output.place is Place.EDGE:
            totals.append(new_rows)
        else:
            totals.append(total)
    return totals


def _finish_totals(
    edge_pass: EdgePass, totals: Sequence[jax.Array], offered: jax.Array, share: Share
) -> tuple[list, list]:
    """Sends the remote senders' sums home, and returns the totals to carry and those to stack.

    Both lists have an entry for each output: one at the edges is None in the first, and any other
    is None in the second. The sums that come home join this device's rows at the indices `offered`.
    """
    carried: list[jax.Array | None] = []
    stacked: list[jax.Array | None] = []
    for output, total in zip(edge_pass.writes, totals, strict=True):
        if output.place is Place.SENDER:
            own, remote = jnp.split(total, [share.nodes])
            total = edge_pass.reduction.scatter_into(own, offered, _swap(remote, share))
        if output.place is Place.EDGE:
            carried.append(None)
            stacked.append(total)
        else:
            carried.append(total)
            stacked.append(None)
    return carried, stacked


def _swap(rows: jax.Array, share: Share) -> jax.Array:
    """Gives each device its part of every device's rows.

    `rows` is cut along axis 0 into an equal part for each device along `share.axis`. The result has
    the same shape, and its part i is what device i held for this one.
    """
    if not rows.size:
        return rows
    return lax.all_to_all(rows, share.axis, 0, 0, tiled=True)
