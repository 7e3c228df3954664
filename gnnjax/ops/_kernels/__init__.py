"""The kernels that can run an `EdgePass`, and the one place that chooses among them.

In order of preference:

    native      on a CPU that it supports, for a message that it can compile
    tiles       on an accelerator, for a prepared graph's outputs at the nodes
    exchange    on one device's shard of a graph
    blocks      for everything else
"""

import dataclasses
import os
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from gnnjax._arrays import is_float, masked
from gnnjax.ops._jaxprs import steps
from gnnjax.ops._kernels import blocks, cpu, exchange, tiles
from gnnjax.ops._kernels.edge_pass import EdgePass, Edges, Output, Place

# Numbers in a block's widest array. A CPU wants blocks that stay in its cache, and an accelerator
# as few blocks as its memory allows.
CPU_BLOCK = 2**18
ACCELERATOR_BLOCK = 2**26


def run(
    edge_pass: EdgePass,
    edges: Edges,
    tables: Sequence[jax.Array],
    *,
    platform: str,
    portable: bool = False,
    copies: int = 1,
) -> list[jax.Array]:
    """Computes a pass's outputs with the kernel that suits the platform and the graph.

    Args:
        edge_pass: What to compute.
        edges: The edges to go over.
        tables: The arrays that the pass reads.
        platform: "cpu", "gpu" or "tpu".
        portable: Use XLA's operations alone, as a program that is exported must.
        copies: How many such passes `vmap` runs side by side.
    """
    # The variable lets a CPU test what an accelerator would run.
    on_cpu = platform == "cpu" and os.environ.get("GNNJAX_ACCELERATOR_BLOCKS") != "1"
    totals = None
    if on_cpu and not portable and edges.share is None and has_native():
        from gnnjax.ops._kernels import native

        totals = native.run(edge_pass, edges, tables)
    if not totals:
        block_numbers = CPU_BLOCK if on_cpu else ACCELERATOR_BLOCK
        width = edge_pass.widest_row(tables, on_tpu=platform == "tpu")
        max_edges = max(1, block_numbers // (copies * width))
        totals = _run_with_xla(edge_pass, edges, tables, max_edges, on_cpu)
    return edge_pass.cast_totals(totals)


def has_native() -> bool:
    """Tells whether the native kernel is turned on, and works on this processor."""
    if os.environ.get("GNNJAX_NATIVE") == "0":
        return False
    from gnnjax.ops._kernels import native  # here, since only a CPU needs LLVM

    return native.is_available()


def run_in_edge_order(
    edge_pass: EdgePass, edges: Edges, tables: Sequence[jax.Array], max_edges: int | None = None
) -> list[jax.Array]:
    """Computes a pass without a layout, in blocks of at most `max_edges` edges.

    With None it takes all the edges at once, and JAX can differentiate it by itself.
    """
    if edges.share is not None:
        return exchange.run(edge_pass, edges, tables, max_edges)
    totals = [edge_pass.initial_total(output) for output in edge_pass.writes]
    return blocks.run(edge_pass, edges, tables, totals, max_edges)


def _run_with_xla(
    edge_pass: EdgePass, edges: Edges, tables: Sequence[jax.Array], max_edges: int, on_cpu: bool
) -> list[jax.Array]:
    """Computes a pass with XLA's operations: by tiles where it can, and else in edge order.

    It returns an array for each of `edge_pass.writes`. `max_edges` is how many edges' rows fit in a
    block. With `on_cpu` it uses no tiles, and float sums by the tiles of a stale layout are NaN.
    """
    schedule = None
    if not on_cpu:
        schedule = _schedule_tiles(edge_pass, edges, tables, max_edges)
    edges = edges.with_plain_mask()
    if schedule is None:
        edges = dataclasses.replace(edges, layout=None)

    results: dict[int, jax.Array] = {}
    for end, indices in _group_outputs_by_tiles(edge_pass, edges).items():
        part = edge_pass.select_outputs(indices)
        if end is not None and schedule is not None:
            totals = tiles.run(part, edges, tables, end, schedule)
            # A stale layout gives sums over the wrong edges, which must not pass for right ones.
            totals = [
                masked(edges.is_layout_fresh, total, jnp.nan) if is_float(total) else total
                for total in totals
            ]
        else:
            if on_cpu:
                part = cpu.rewrite_message(part)
            totals = run_in_edge_order(part, edges, tables, max_edges)
        results.update(zip(indices, totals, strict=True))
    return [results[index] for index in range(len(edge_pass.writes))]


def _schedule_tiles(
    edge_pass: EdgePass, edges: Edges, tables: Sequence[jax.Array], max_edges: int
) -> tiles.Schedule | None:
    """Chooses how to go through the tiles, or returns None if the graph has none.

    `max_edges` is how many edges' rows fit in a block.
    """
    if edges.layout is None or edges.layout.by_receiver is None:
        return None
    primitives = {eqn.primitive.name for eqn in steps(edge_pass.trace_one_edge(tables).jaxpr)}
    if "dot_general" in primitives:
        # Only a matrix product makes a GPU store a row for each slot.
        num_slots = edges.layout.by_receiver.edges.shape[0]
        max_tiles = max(1, max_edges // num_slots)
    else:
        max_tiles = 2 * max_edges
    # XLA adds a simple message as it gathers it, without being unrolled.
    is_simple = len(edge_pass.writes) == 1 and not primitives & {"dot_general", "exp", "reduce_sum"}
    # A smaller pass runs for less time than it takes to compile unrolled.
    is_large = edges.count > max_edges // 4
    return tiles.Schedule(max_tiles, unrolled=is_large and not is_simple)


def _group_outputs_by_tiles(edge_pass: EdgePass, edges: Edges) -> dict[Place | None, list[int]]:
    """Groups the outputs' indices by the endpoint whose tiles give them, or under None if none do.

    Each group costs one pass over the edges.
    """
    ends = [_tiled_end(output, edges) for output in edge_pass.writes]
    # Shared sums join a pass that is made anyway.
    if any(output.place is Place.EDGE for output in edge_pass.writes):
        shared_end = None
    else:
        shared_end = next((end for end in ends if end is not None), None)

    groups: dict[Place | None, list[int]] = {}
    for index, output in enumerate(edge_pass.writes):
        end = shared_end if output.place is Place.SHARED else ends[index]
        groups.setdefault(end, []).append(index)
    return groups


def _tiled_end(output: Output, edges: Edges) -> Place | None:
    """Returns an output's place if the layout has tiles there, for as many nodes as it has rows.

    Otherwise it returns None, as it always does for an output at the edges or a shared one.
    """
    if output.place not in (Place.SENDER, Place.RECEIVER):
        return None
    end_tiles = tiles.tiles_at(edges, output.place)
    if end_tiles is None or end_tiles.last.shape[1] != output.shape[0]:
        return None
    return output.place
