"""The kernel for a prepared graph on an accelerator, which needs no scatter.

A tile has a few slots, which hold edges of one node; see `graph/_layout.py`. The kernel reduces
each tile's messages as it gathers them, and then each node's tiles.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from gnnjax._arrays import Tensor, masked
from gnnjax.graph._layout import Tiles
from gnnjax.ops._kernels.edge_pass import EdgePass, Edges, Place, Reduction
from gnnjax.ops._kernels.indexing import Block, intersect_masks, loop_over_blocks, take


class Schedule(NamedTuple):
    """How the kernel goes through the tiles.

    Attributes:
        max_tiles: The most tiles in a block.
        unrolled: Write each slot out. Otherwise they are an axis, which compiles far sooner.
    """

    max_tiles: int
    unrolled: bool


def run(
    edge_pass: EdgePass, edges: Edges, tables: Sequence[jax.Array], end: Place, schedule: Schedule
) -> list[jax.Array]:
    """Computes a pass whose outputs are all shared or at the endpoint `end`."""
    tiles = tiles_at(edges, end)
    assert tiles is not None
    num_slots, num_tiles = tiles.edges.shape
    slots_at_once = 1 if schedule.unrolled else num_slots
    reduction = edge_pass.reduction

    def reduce_slots(block: Block, first_slot: int) -> list[jax.Array]:
        """Reduces the messages in `slots_at_once` slots of a block's tiles, to a row a tile."""
        corner = (jnp.int32(first_slot), jnp.int32(block.start))
        grid = (slots_at_once, block.size)
        edge_ids = _read_flat(tiles.edges, corner, grid)
        neighbours = _read_flat(tiles.others, corner, grid)
        owners = _repeat_for_slots(block.read(tiles.owners), grid)
        valid = None
        if block.is_new is not None:
            valid = _repeat_for_slots(block.is_new, grid)
        if edges.mask is not None:
            valid = intersect_masks(valid, take(edges.mask, edge_ids))
        valid = intersect_masks(valid, edge_ids >= 0)  # an empty slot holds -1

        at = {end: owners, end.opposite: neighbours, Place.EDGE: edge_ids}
        messages = edge_pass.messages(tables, at, valid)
        results = []
        for output, rows in zip(edge_pass.writes, messages, strict=True):
            rows = rows.astype(output.total_dtype)
            if output.place is not Place.SHARED:
                by_slot = rows.reshape(grid + rows.shape[1:])
                rows = _reduce_over_slots(reduction, by_slot, valid.reshape(grid))
            results.append(rows)
        return results

    def add_block(totals: list[jax.Array], block: Block) -> list[jax.Array]:
        """Writes the rows of one block of tiles, and adds its part of each shared sum."""
        if not edge_pass.writes_shared:
            block = block._replace(is_new=None)  # the overlap can simply be written again
        by_slot = [reduce_slots(block, first) for first in range(0, num_slots, slots_at_once)]
        results = [reduce(reduction.combine, parts) for parts in zip(*by_slot, strict=True)]
        updated = []
        for output, total, rows in zip(edge_pass.writes, totals, results, strict=True):
            if output.place is Place.SHARED:
                updated.append(total + rows)
            else:
                updated.append(block.write(total, rows, block.is_new))
        return updated

    totals = [edge_pass.initial_total(output.with_rows(num_tiles)) for output in edge_pass.writes]
    totals = loop_over_blocks(add_block, totals, num_tiles, schedule.max_tiles)
    for index, output in enumerate(edge_pass.writes):
        if output.place is not Place.SHARED:
            totals[index] = _reduce_tiles_to_nodes(reduction, tiles, totals[index])
    return totals


def tiles_at(edges: Edges, end: Place) -> Tiles | None:
    """Returns the tiles that group the edges by sender or by receiver, if there are such."""
    if edges.layout is None:
        return None
    if end is Place.SENDER:
        return edges.layout.by_sender
    return edges.layout.by_receiver


def _read_flat(table: Tensor, corner: tuple, grid: tuple[int, int]) -> jax.Array:
    """Reads a rectangle of a table [slots, tiles], as a flat array.

    `corner` is its first (slot, tile), and `grid` is its (number of slots, number of tiles). The
    result is in row-major order.
    """
    return lax.dynamic_slice(table, corner, grid, allow_negative_indices=False).ravel()


def _repeat_for_slots(by_tile: jax.Array, grid: tuple[int, int]) -> jax.Array:
    """Lays one copy of `by_tile` [tiles] for each slot end to end, as `np.tile` does.

    `grid` is (number of slots, number of tiles). So `[a, b]` with (2, 2) gives `[a, b, a, b]`, in
    the order of `_read_flat`.
    """
    return jnp.broadcast_to(by_tile[None], grid).ravel()


def _reduce_over_slots(reduction: Reduction, rows: jax.Array, valid: jax.Array) -> jax.Array:
    """Reduces `rows` [slots, ...] over the slots that are `valid`.

    `valid` is boolean, and matches the leading axes of `rows`. The result lacks axis 0, and holds
    the reduction's identity where no slot is valid.
    """
    rows = masked(valid, rows, reduction.identity(rows.dtype))
    if len(rows) == 1:
        return rows[0]
    return reduction.reduce_axes(rows, (0,))


def _reduce_tiles_to_nodes(reduction: Reduction, tiles: Tiles, rows: jax.Array) -> jax.Array:
    """Reduces a row for each tile to a row for each node, by the layout's tree of levels."""

    def reduce_rows(table: jax.Array, slots: Any) -> jax.Array:
        """Reduces the rows of `table` that each column of `slots` lists; -1 lists none."""
        return _reduce_over_slots(reduction, take(table, slots), slots >= 0)

    num_nodes = tiles.last.shape[1]
    first_tiles, later_tiles = jnp.split(rows, [num_nodes])
    levels = [later_tiles]
    for slots in tiles.levels:
        # Without the barrier XLA nests the levels in one kernel, whose size grows exponentially.
        levels.append(lax.optimization_barrier(reduce_rows(levels[-1], slots)))
    return reduction.combine(first_tiles, reduce_rows(jnp.concatenate(levels), tiles.last))
