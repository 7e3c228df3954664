"""The ways to run a `Plan`, and the one place that chooses among them."""

import dataclasses
import os
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from gnnjax._arrays import is_float
from gnnjax.graph._layout import checksum
from gnnjax.ops._jaxprs import steps
from gnnjax.ops._kernels import blocks, cpu, exchange, tiles
from gnnjax.ops._kernels.plan import Edges, Place, Plan

# Numbers in a block's widest array. A CPU wants blocks that stay in its cache, and an accelerator
# as few blocks as its memory allows.
CPU_BLOCK = 2**18
ACCELERATOR_BLOCK = 2**26


def run(
    plan: Plan, edges: Edges, tables: Sequence[jax.Array], *, on_cpu: bool, copies: int = 1
) -> list[jax.Array]:
    """The plan's outputs. `copies` is how many such passes `vmap` runs side by side."""
    on_cpu = on_cpu and os.environ.get("GNNJAX_ACCELERATOR_BLOCKS") != "1"
    most = max(1, (CPU_BLOCK if on_cpu else ACCELERATOR_BLOCK) // (copies * plan.width(tables)))
    style = _style(plan, edges, tables, on_cpu, most)
    if style is None:
        edges = dataclasses.replace(edges, layout=None)
    results: dict[int, jax.Array] = {}
    for end, indices in _passes(plan, edges).items():
        part = plan.only(indices)
        if end is None or style is None:
            found = in_order(cpu.respelled(part) if on_cpu else part, edges, tables, most)
        else:
            found = _spoil_if_stale(edges, tiles.run(part, edges, tables, end, style))
        results.update(zip(indices, found, strict=True))
    return [results[index].astype(output.dtype) for index, output in enumerate(plan.writes)]


def in_order(
    plan: Plan, edges: Edges, tables: Sequence[jax.Array], most: int | None = None
) -> list[jax.Array]:
    """Without a layout. With no limit of `most` edges, JAX can differentiate it by itself."""
    if edges.share is not None:
        return exchange.run(plan, edges, tables, most)
    return blocks.run(plan, edges, tables, [*map(plan.empty, plan.writes)], most)


def _style(
    plan: Plan, edges: Edges, tables: Sequence[jax.Array], on_cpu: bool, most: int
) -> tiles.Style | None:
    """How to use the layout, if at all, where a block of edges would hold `most`."""
    if edges.layout is None:
        return None
    kinds = {step.primitive.name for step in steps(plan.message_of_one(tables).jaxpr)}
    slots = edges.layout.by_receiver.edges.shape[0]
    # XLA adds such messages as it gathers them, on any device.
    simple = len(plan.writes) == 1 and not kinds & {"dot_general", "exp", "reduce_sum"}
    if on_cpu:
        # Other messages are faster in blocks. JAX 0.10 miscompiled a sum over an axis of slots.
        style = tiles.Style(max(1, 4 * most // slots), unrolled=True, scatter=True)
        return style if simple else None
    # Only a matrix product makes a GPU store a row for each slot.
    most_tiles = max(1, most // slots) if "dot_general" in kinds else 2 * most
    large = edges.count > most // 4  # a smaller pass runs for less time than it compiles unrolled
    return tiles.Style(most_tiles, unrolled=large and not simple, scatter=False)


def _passes(plan: Plan, edges: Edges) -> dict[Place | None, list[int]]:
    """The outputs that the tiles at each end give; under None, those that need no layout."""
    places = [output.place for output in plan.writes]
    ends: list[Place | None] = []
    for output in plan.writes:
        at_nodes = output.place in (Place.SENDER, Place.RECEIVER)
        found = tiles.tiles_at(edges, output.place) if at_nodes else None
        ends.append(output.place if found and found.last.shape[1] == output.shape[0] else None)
    passes: dict[Place | None, list[int]] = {}
    # Shared sums join a pass that is made anyway.
    host = None if Place.EDGE in places else next(filter(None, ends), None)
    for index, (place, end) in enumerate(zip(places, ends, strict=True)):
        passes.setdefault(host if place is Place.SHARED else end, []).append(index)
    return passes


def _spoil_if_stale(edges: Edges, results: list[jax.Array]) -> list[jax.Array]:
    """`_replace` drops a layout, but a change to a pytree's leaves can only be seen here."""
    assert edges.layout is not None
    fresh = checksum(edges.senders, edges.receivers, jnp) == edges.layout.checksum
    return [jnp.where(fresh, x, jnp.nan) if is_float(x) else x for x in results]
