"""The ways to run a `Plan`, and the one place that chooses among them."""

import dataclasses
import os
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from gnnjax._arrays import is_float, masked
from gnnjax.ops._jaxprs import steps
from gnnjax.ops._kernels import blocks, cpu, exchange, tiles
from gnnjax.ops._kernels.plan import Edges, Place, Plan

# Numbers in a block's widest array. A CPU wants blocks that stay in its cache, and an accelerator
# as few blocks as its memory allows.
CPU_BLOCK = 2**18
ACCELERATOR_BLOCK = 2**26


def run(
    plan: Plan,
    edges: Edges,
    tables: Sequence[jax.Array],
    *,
    platform: str,
    portable: bool = False,
    copies: int = 1,
) -> list[jax.Array]:
    """The plan's outputs. `copies` is how many such passes `vmap` runs side by side."""
    on_cpu = platform == "cpu" and os.environ.get("GNNJAX_ACCELERATOR_BLOCKS") != "1"
    found = None
    if on_cpu and not portable and edges.share is None and has_native():
        from gnnjax.ops._kernels import native

        found = native.run(plan, edges, tables)
    found = found or _portably(plan, edges, tables, on_cpu, platform == "tpu", copies)
    return [x.astype(output.dtype) for x, output in zip(found, plan.writes, strict=True)]


def has_native() -> bool:
    """Whether a CPU's passes are compiled by `native`, where it can."""
    if os.environ.get("GNNJAX_NATIVE") == "0":
        return False
    from gnnjax.ops._kernels import native  # here, since only a CPU needs LLVM

    return native.is_available()


def _portably(
    plan: Plan, edges: Edges, tables: Sequence[jax.Array], on_cpu: bool, on_tpu: bool, copies: int
) -> list[jax.Array]:
    width = plan.width(tables, tiled=on_tpu)
    most = max(1, (CPU_BLOCK if on_cpu else ACCELERATOR_BLOCK) // (copies * width))
    style = None if on_cpu else _style(plan, edges, tables, most)
    edges = dataclasses.replace(edges.with_plain_mask(), layout=style and edges.layout)
    results: dict[int, jax.Array] = {}
    for end, indices in _passes(plan, edges).items():
        part = plan.only(indices)
        if end is None or style is None:
            found = in_order(cpu.respelled(part) if on_cpu else part, edges, tables, most)
        else:
            found = tiles.run(part, edges, tables, end, style)
            found = [masked(edges.fresh, x, jnp.nan) if is_float(x) else x for x in found]
        results.update(zip(indices, found, strict=True))
    return [results[index] for index in range(len(plan.writes))]


def in_order(
    plan: Plan, edges: Edges, tables: Sequence[jax.Array], most: int | None = None
) -> list[jax.Array]:
    """Without a layout. With no limit of `most` edges, JAX can differentiate it by itself."""
    if edges.share is not None:
        return exchange.run(plan, edges, tables, most)
    return blocks.run(plan, edges, tables, [*map(plan.empty, plan.writes)], most)


def _style(plan: Plan, edges: Edges, tables: Sequence[jax.Array], most: int) -> tiles.Style | None:
    """How to use the layout, if at all, where a block of edges would hold `most`."""
    if edges.layout is None or edges.layout.by_receiver is None:
        return None
    kinds = {step.primitive.name for step in steps(plan.message_of_one(tables).jaxpr)}
    slots = edges.layout.by_receiver.edges.shape[0]
    # XLA adds such messages as it gathers them.
    simple = len(plan.writes) == 1 and not kinds & {"dot_general", "exp", "reduce_sum"}
    # Only a matrix product makes a GPU store a row for each slot.
    most_tiles = max(1, most // slots) if "dot_general" in kinds else 2 * most
    large = edges.count > most // 4  # a smaller pass runs for less time than it compiles unrolled
    return tiles.Style(most_tiles, unrolled=large and not simple)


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
