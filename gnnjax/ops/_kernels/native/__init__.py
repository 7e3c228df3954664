"""A pass over the edges as a vector loop, compiled by LLVM for this processor and this message."""

import math
import os
import platform
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr

from gnnjax._arrays import masked
from gnnjax.ops._kernels.native import runtime
from gnnjax.ops._kernels.native.code import features
from gnnjax.ops._kernels.native.loops import IN_PAIRS, STALE, Pass, PassWriter, write_sort
from gnnjax.ops._kernels.native.vectors import held_as
from gnnjax.ops._kernels.plan import Edges, Place, Plan

_NUMBERS_A_CHUNK, _MOST_CHUNKS = 2**18, 256  # the chunks never depend on the number of threads
_CACHE_BYTES = 2**20


def is_available() -> bool:
    known = os.name == "posix" and platform.machine() == "x86_64" and runtime.version()
    return bool(known and features().get("avx2") and features().get("fma"))


def run(plan: Plan, edges: Edges, tables: Sequence[jax.Array]) -> list[jax.Array] | None:
    """The plan's outputs, or None if it cannot be compiled."""
    places = [output.place for output in plan.writes]
    arrays: list[Any] = [edges.senders, *tables, *plan.writes]
    if not all(isinstance(size, int) and size for x in arrays for size in x.shape):
        return None
    ends: list[Any] = [end for end in (Place.SENDER, Place.RECEIVER) if end in places] or [None]
    traced, results = plan.message_of_one(tables), dict[int, jax.Array]()
    try:
        for end in ends:  # outputs that are not at a node join the first pass
            wanted = [x is end or (end is ends[0] and x not in ends) for x in places]
            found = _one_pass(plan, traced, wanted, end, edges, tables)
            results |= zip([i for i, x in enumerate(wanted) if x], found, strict=True)
    except NotImplementedError:
        return None
    return [results[index] for index in range(len(places))]


def _one_pass(
    plan: Plan, traced: Any, wanted: list[bool], end: Place | None, edges: Edges, tables: Sequence
) -> list[jax.Array]:
    writes = [output for output, flag in zip(plan.writes, wanted, strict=True) if flag]
    jaxpr, used = dce_jaxpr(traced.jaxpr, wanted)
    read = [(place, x) for place, x, flag in zip(plan.reads, tables, used, strict=True) if flag]
    far = sum(x.size * x.dtype.itemsize for place, x in read if place not in (end, Place.SHARED))
    spec = Pass(
        message=(jaxpr, traced.consts),
        reads=tuple(place for place, _ in read),
        writes=tuple(output.place for output in writes),
        reduction=plan.reduction,
        end=end,
        loops=edges.loops,
        masked=edges.mask is not None,
        complete=end is not None and edges.complete is not None,
        prefetch=far > _CACHE_BYTES,
    )
    name = runtime.register(spec.identity(), lambda code: PassWriter(spec, code).write())
    count = next((output.shape[0] for output in writes if output.place is end), 0)
    work = (edges.count + count) * max(plan.width(tables), 16)
    chunks = min(math.ceil(work / _NUMBERS_A_CHUNK), _MOST_CHUNKS)
    shapes = [
        jax.ShapeDtypeStruct((chunks,) * (x.place is Place.SHARED) + x.shape, held_as(x.dtype))
        for x in writes
    ]
    masks = [edges.mask] * spec.masked
    rows = [x[None] if place is Place.SHARED else x for place, x in read]
    found = runtime.call(name, chunks, shapes, *_indices(edges, end, count), *masks, *rows)
    return [x.sum(0) if w.place is Place.SHARED else x for w, x in zip(writes, found, strict=True)]


def _indices(edges: Edges, end: Place | None, count: int) -> list[Any]:
    """The first four operands of a `Pass`."""
    by_sender, state = end is Place.SENDER, jnp.full(1, IN_PAIRS, jnp.int8)
    ends = (edges.senders, edges.receivers)[:: 1 if by_sender else -1]
    unused, no_pairs = jnp.zeros(1, jnp.int32), jnp.zeros((1, 2), jnp.int32)
    if end is None:
        return [edges.senders, edges.receivers, no_pairs, state]
    if edges.complete is not None:
        return [jnp.zeros(edges.complete[by_sender], jnp.int32), unused, no_pairs, state]
    layout = edges.layout
    runs = layout and (layout.runs_by_sender if by_sender else layout.runs_by_receiver)
    if runs and len(runs.starts) == count + 1:
        return [unused, *runs, masked(edges.fresh, state, STALE)]
    shapes = [jax.ShapeDtypeStruct(x, jnp.int32) for x in ((count + 1,), (edges.count, 2))]
    return [
        ends[1],
        *runtime.call(
            runtime.register("sort", write_sort),
            1,
            [*shapes, jax.ShapeDtypeStruct((1,), jnp.int8)],
            *ends,
        ),
    ]
