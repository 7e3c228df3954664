"""A pass over a prepared graph's tiles, which adds each node's messages as it gathers them."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from gnnjax._arrays import masked
from gnnjax.graph._layout import Tiles
from gnnjax.ops._kernels.blocks import both, in_blocks
from gnnjax.ops._kernels.plan import Block, Edges, Output, Place, Plan, Reduction, take

_OTHER = {Place.SENDER: Place.RECEIVER, Place.RECEIVER: Place.SENDER}


class Style(NamedTuple):
    """How to go through the tiles.

    Attributes:
        most: Tiles in a block.
        unrolled: Write each slot out. Otherwise they are an axis, which compiles far sooner.
    """

    most: int
    unrolled: bool


def run(
    plan: Plan, edges: Edges, tables: Sequence[jax.Array], end: Place, style: Style
) -> list[jax.Array]:
    """The outputs, each of which is shared or at `end`."""
    tiles = tiles_at(edges, end)
    assert tiles is not None
    slots, num_tiles = tiles.edges.shape
    together = 1 if style.unrolled else slots

    def add_slots(block: Block, first: int) -> list[jax.Array]:
        corner, size = (jnp.int32(first), jnp.int32(block.first)), (together, block.size)
        edge_ids, others = (
            lax.dynamic_slice(x, corner, size, allow_negative_indices=False).ravel()
            for x in (tiles.edges, tiles.others)
        )
        owners, is_new = jax.tree.map(
            lambda x: jnp.broadcast_to(x[None], size).ravel(),
            (block.of(tiles.owners), block.is_new),
        )
        kept = None if edges.mask is None else take(edges.mask, edge_ids)
        valid = both(both(is_new, kept), edge_ids >= 0)
        at = {end: owners, _OTHER[end]: others, Place.EDGE: edge_ids}

        def total(output: Output, rows: jax.Array) -> jax.Array:
            rows = rows.astype(output.total_dtype)
            if output.place is Place.SHARED:
                return rows
            return _over_slots(
                plan.reduction, rows.reshape(size + rows.shape[1:]), valid.reshape(size)
            )

        return list(map(total, plan.writes, plan.messages(tables, at, valid)))

    def step(totals: list[jax.Array], block: Block) -> list[jax.Array]:
        if not plan.writes_shared:
            block = block._replace(is_new=None)  # the overlap can simply be written again
        each = zip(*(add_slots(block, first) for first in range(0, slots, together)), strict=True)
        sums = [reduce(plan.reduction.combine, parts) for parts in each]
        return [
            total + rows if output.place is Place.SHARED else block.write(total, rows, block.is_new)
            for output, total, rows in zip(plan.writes, totals, sums, strict=True)
        ]

    blank = [plan.empty(_with_rows(output, num_tiles)) for output in plan.writes]
    totals = in_blocks(step, blank, num_tiles, style.most)
    return [
        total if output.place is Place.SHARED else _add_tiles(plan.reduction, tiles, total)
        for output, total in zip(plan.writes, totals, strict=True)
    ]


def tiles_at(edges: Edges, end: Place) -> Tiles | None:
    if edges.layout is None:
        return None
    return edges.layout.by_sender if end is Place.SENDER else edges.layout.by_receiver


def _with_rows(output: Output, count: int) -> Output:
    shared = output.place is Place.SHARED
    return output if shared else output._replace(shape=(count, *output.shape[1:]))


def _over_slots(reduction: Reduction, rows: jax.Array, valid: jax.Array) -> jax.Array:
    rows = masked(valid, rows, reduction.identity(rows.dtype))
    return rows[0] if len(rows) == 1 else reduction.along(rows, (0,))


def _add_tiles(reduction: Reduction, tiles: Tiles, rows: jax.Array) -> jax.Array:
    """From a row for each tile to a row for each node."""

    def add(table: jax.Array, slots: Any) -> jax.Array:
        return _over_slots(reduction, take(table, slots), slots >= 0)

    first, *later = jnp.split(rows, [tiles.last.shape[1]])
    for level in tiles.levels:
        # Without the barrier XLA nests the levels in one kernel, whose size grows exponentially.
        later.append(lax.optimization_barrier(add(later[-1], level)))
    return reduction.combine(first, add(jnp.concatenate(later), tiles.last))
