"""The kernel for a CPU: a vector loop, compiled by LLVM for this processor and this message.

support      lists the primitives and dtypes that it can compile
loops        writes the loop over the edges
vectors      turns one edge's message, inside that loop, into operations on vectors
instructions spells each of those as LLVM's instructions; `functions` has exp, log and the like
sort         sorts the edges by an endpoint, for a graph that was not prepared
runtime      lets XLA call a kernel, and spreads its chunks over XLA's threads
cache        keeps the compiled kernels for later processes
code         is the small language that all of these are written in
"""

import math
import os
import platform
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr

from gnnjax._arrays import masked
from gnnjax.graph._layout import Runs
from gnnjax.ops._kernels.edge_pass import EdgePass, Edges, Output, Place
from gnnjax.ops._kernels.native import runtime
from gnnjax.ops._kernels.native.code import count_lanes, cpu_features
from gnnjax.ops._kernels.native.instructions import compute_dtype
from gnnjax.ops._kernels.native.loops import KernelSpec, KernelWriter
from gnnjax.ops._kernels.native.sort import IN_PAIRS, STALE, sort_edges
from gnnjax.ops._kernels.native.support import can_compile
from gnnjax.ops._kernels.native.vectors import TooManyVectorsError

# The chunks never depend on the number of threads, and so neither does the rounding of a sum.
_NUMBERS_PER_CHUNK = 2**18
_MAX_CHUNKS = 256
_MIN_ROW_COST = 16  # a narrower row counts as this many numbers
_CACHE_BYTES = 2**20  # tables larger than this are prefetched


def is_available() -> bool:
    """Tells whether this system, this processor and this release of XLA can run the kernel."""
    if os.name != "posix" or platform.machine() != "x86_64" or not runtime.ffi_version():
        return False
    return bool(cpu_features().get("avx2") and cpu_features().get("fma"))


def run(edge_pass: EdgePass, edges: Edges, tables: Sequence[jax.Array]) -> list[jax.Array] | None:
    """Computes a pass's outputs, or returns None if the pass cannot be compiled."""
    arrays: list[Any] = [edges.senders, *tables, *edge_pass.writes]
    if not all(isinstance(size, int) and size for array in arrays for size in array.shape):
        return None  # an array is empty, or has a symbolic size
    message = edge_pass.trace_one_edge(tables)
    groups = _group_outputs_by_end(edge_pass)
    loops = [
        _plan_loop(edge_pass, message, indices, end, edges, tables)
        for end, indices in groups.items()
    ]
    if not all(can_compile(spec.jaxpr, spec.lanes) for spec, _ in loops):
        return None
    try:
        names = [_compile(spec) for spec, _ in loops]
    except TooManyVectorsError:
        return None

    row_width = edge_pass.widest_row(tables)
    results: dict[int, jax.Array] = {}
    for name, (spec, read), indices in zip(names, loops, groups.values(), strict=True):
        writes = [edge_pass.writes[index] for index in indices]
        totals = _run_loop(name, spec, edges, read, writes, row_width)
        results.update(zip(indices, totals, strict=True))
    return [results[index] for index in range(len(edge_pass.writes))]


def _group_outputs_by_end(edge_pass: EdgePass) -> dict[Place | None, list[int]]:
    """Groups the outputs' indices by the endpoint whose nodes their loop goes through.

    Outputs that are not at a node join the first loop. If none is at a node, the key is None.
    """
    places = [output.place for output in edge_pass.writes]
    ends: list[Place | None] = [end for end in (Place.SENDER, Place.RECEIVER) if end in places]
    if not ends:
        ends = [None]
    groups: dict[Place | None, list[int]] = {end: [] for end in ends}
    for index, place in enumerate(places):
        end = place if place in ends else ends[0]
        groups[end].append(index)
    return groups


def _plan_loop(
    edge_pass: EdgePass,
    message: Any,
    indices: list[int],
    end: Place | None,
    edges: Edges,
    tables: Sequence[jax.Array],
) -> tuple[KernelSpec, list[jax.Array]]:
    """Describes the kernel for the outputs at `indices`, and lists the tables that it reads.

    `message` is one edge's closed jaxpr, and `end` is the endpoint whose nodes the loop goes
    through, or None to go in edge order.
    """
    writes = [edge_pass.writes[index] for index in indices]
    is_wanted = [index in indices for index in range(len(edge_pass.writes))]
    jaxpr, is_read = dce_jaxpr(message.jaxpr, is_wanted)
    reads = [(edge_pass.reads[i], table) for i, table in enumerate(tables) if is_read[i]]
    # The tables at `end` are read in order, and shared ones once. The others may miss the cache.
    scattered = [table for place, table in reads if place not in (end, Place.SHARED)]
    scattered_bytes = sum(table.size * table.dtype.itemsize for table in scattered)
    # Only edges that are sorted here can be out of range, since `prepare` refuses such a graph.
    needs_sort = end is not None and edges.complete is None
    needs_sort = needs_sort and _prepared_runs(edges, end, _count_nodes(writes, end)) is None
    spec = KernelSpec(
        jaxpr=jaxpr,
        consts=message.consts,
        reads=tuple(place for place, _ in reads),
        writes=tuple(output.place for output in writes),
        reduction=edge_pass.reduction,
        end=end,
        self_loops=edges.self_loops,
        has_mask=edges.mask is not None,
        is_complete=end is not None and edges.complete is not None,
        prefetch=scattered_bytes > _CACHE_BYTES,
        keeps_strays=needs_sort and any(output.place is not end for output in writes),
        lanes=count_lanes(),
    )
    return spec, [table for _, table in reads]


def _compile(spec: KernelSpec) -> str:
    """Compiles a kernel, once, and returns its name. A long one raises `TooManyVectorsError`."""
    return runtime.register(spec.identity(), lambda code: KernelWriter(spec, code).write())


def _count_nodes(writes: Sequence[Output], end: Place | None) -> int:
    """Counts the rows of the outputs at `end`, or returns 0 if there is none."""
    return next((output.shape[0] for output in writes if output.place is end), 0)


def _run_loop(
    name: str,
    spec: KernelSpec,
    edges: Edges,
    tables: Sequence[jax.Array],
    writes: Sequence[Output],
    row_width: int,
) -> list[jax.Array]:
    """Calls a compiled kernel for an array for each of `writes`, with float32 for bfloat16.

    `row_width` counts the numbers in the pass's widest row, which decides the number of chunks.
    """
    num_nodes = _count_nodes(writes, spec.end)
    work = (edges.count + num_nodes) * max(row_width, _MIN_ROW_COST)
    num_chunks = min(math.ceil(work / _NUMBERS_PER_CHUNK), _MAX_CHUNKS)
    shapes = []
    for output in writes:
        # Each chunk writes a part of a shared sum, and the parts are added below.
        shape = (num_chunks, *output.shape) if output.place is Place.SHARED else output.shape
        shapes.append(jax.ShapeDtypeStruct(shape, compute_dtype(output.dtype)))

    # A kernel takes a shared table as a table of one row.
    reads = zip(spec.reads, tables, strict=True)
    with_rows = [table[None] if place is Place.SHARED else table for place, table in reads]
    operands = _index_operands(edges, spec.end, num_nodes)
    if edges.mask is not None:
        operands.append(edges.mask)
    if spec.keeps_strays:
        operands.append(edges.senders if spec.end is Place.SENDER else edges.receivers)
    results = runtime.call(name, num_chunks, shapes, *operands, *with_rows)
    for index, output in enumerate(writes):
        if output.place is Place.SHARED:
            results[index] = results[index].sum(0)
    return results


def _prepared_runs(edges: Edges, end: Place | None, num_nodes: int) -> Runs | None:
    """Returns the layout's edges sorted by `end`, or None unless it has them for `num_nodes`."""
    if edges.layout is None:
        return None
    runs = edges.layout.runs_by_sender if end is Place.SENDER else edges.layout.runs_by_receiver
    if runs is None or len(runs.starts) != num_nodes + 1:
        return None
    return runs


def _index_operands(edges: Edges, end: Place | None, num_nodes: int) -> list[Any]:
    """Returns a kernel's first four operands, which list the edges as `KernelSpec` describes.

    `end` is the endpoint to group the edges by, which has `num_nodes` nodes, or None to keep their
    order. The edges are sorted here unless they are complete or their layout fits.
    """
    state = jnp.full(1, IN_PAIRS, jnp.int8)
    # No operand may be empty, so those that a kernel will not read have one row.
    unused = jnp.zeros(1, jnp.int32)
    unused_pairs = jnp.zeros((1, 2), jnp.int32)
    if end is None:
        return [edges.senders, edges.receivers, unused_pairs, state]
    by_sender = end is Place.SENDER
    if edges.complete is not None:
        num_senders, num_receivers = edges.complete
        num_neighbours = num_receivers if by_sender else num_senders
        return [jnp.zeros(num_neighbours, jnp.int32), unused, unused_pairs, state]
    runs = _prepared_runs(edges, end, num_nodes)
    if runs is not None:
        return [unused, runs.starts, runs.pairs, masked(edges.is_layout_fresh, state, STALE)]
    if by_sender:
        return [edges.receivers, *sort_edges(edges.senders, edges.receivers, num_nodes)]
    return [edges.senders, *sort_edges(edges.receivers, edges.senders, num_nodes)]
