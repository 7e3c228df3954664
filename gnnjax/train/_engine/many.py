"""Many runs as one vmapped program, or one after another."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from tqdm.auto import tqdm

from gnnjax._arrays import check_count
from gnnjax.parallel._mesh import along_one_axis, map_shares
from gnnjax.train._engine import state as _state
from gnnjax.train._engine.loop import Fit, Job, Pace, Stream, extended, failure, optimize
from gnnjax.train._engine.state import Rule, State

Outcome = Fit | FloatingPointError
_MEMORY_SHARE = 0.5


def optimize_many(
    jobs: Sequence[Job], group_size: int | None, progress: bool
) -> Iterator[tuple[int, Outcome]]:
    """Each job's index with its fit, or with the error that ended it, as they finish."""
    if group_size is not None:
        check_count("group_size", group_size)
    alike = defaultdict(list)
    for index, job in enumerate(jobs):
        alone = isinstance(job.task, Stream) or job.sharding is not None
        alike[index if alone else (job.rule, _layout((job.task, job.variables)))].append(index)
    for indices in alike.values():
        size = group_size or _fastest_size(jobs[indices[0]], len(indices))
        size = -(-len(indices) // -(-len(indices) // size))  # even groups share one compile
        for first in range(0, len(indices), size):
            group = indices[first : first + size]
            if size == 1:
                yield group[0], _attempt(jobs[group[0]], progress)
            else:
                outcomes = _optimize_group([jobs[index] for index in group], size, progress)
                yield from zip(group, outcomes, strict=True)


def _attempt(job: Job, progress: bool) -> Outcome:
    try:
        return optimize(job, progress)
    except FloatingPointError as error:
        return error


def _layout(tree: Any) -> tuple:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)


def _fastest_size(job: Job, count: int) -> int:
    """A CPU gains nothing from vmap. An accelerator takes as many runs as fit in its memory."""
    devices = jax.local_devices()
    if count == 1 or devices[0].platform == "cpu":
        return min(count, len(devices))
    return min(count, runs_that_fit(job, devices[0]) * len(devices))


def runs_that_fit(job: Job, device: Any) -> int:
    state, _, key = job.begin()
    program = _state.advance.lower(job.task, job.rule, state, key, 1, 1).compile()
    needs = program.memory_analysis()
    limit = (device.memory_stats() or {}).get("bytes_limit")
    if needs is None:
        return 1
    limit = limit or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    each = needs.temp_size_in_bytes + 2 * needs.output_size_in_bytes
    return max(1, int(_MEMORY_SHARE * limit - needs.argument_size_in_bytes) // each)


def _optimize_group(jobs: list[Job], size: int, progress: bool) -> list[Outcome]:
    devices = jax.local_devices()[:size]
    each = -(-size // len(devices))
    mesh = along_one_axis(devices[: -(-size // each)])
    states, histories, keys = (list(x) for x in zip(*(job.begin() for job in jobs), strict=True))

    def stack(values: Sequence, filler: Any = None) -> Any:
        """[devices, runs on each, ...]. The runs that only fill the shape take no epochs."""
        rest = [values[0] if filler is None else filler] * (mesh.size * each - len(values))
        return jax.tree.map(
            lambda *x: np.stack(x).reshape(mesh.size, each, *np.shape(x[0])), *values, *rest
        )

    # What all the runs share, such as the graph, is not stacked.
    structure = jax.tree.structure(jobs[0].task)
    leaves = list(zip(*(jax.tree.leaves(job.task) for job in jobs), strict=True))
    same = [all(x is copies[0] for x in copies) for copies in leaves]
    common = jax.device_put([c[0] if s else None for c, s in zip(leaves, same, strict=True)])
    own = [None if s else stack(c) for c, s in zip(leaves, same, strict=True)]
    fixed = (
        own,
        stack([jax.random.key_data(key) for key in keys]),
        stack([j.longest_wait for j in jobs]),
    )

    pace = Pace()
    with tqdm(
        total=max(j.epochs for j in jobs), unit="epoch", disable=not progress, leave=False
    ) as bar:
        while not all(s.failed or job.is_over(s) for job, s in zip(jobs, states, strict=True)):
            stride, done = pace.start(), [int(state.epoch) for state in states]
            until = stack(
                [min(d + stride, job.epochs) for d, job in zip(done, jobs, strict=True)], 0
            )
            results = _advance_group(
                structure, jobs[0].rule, mesh, (stack(states), until, *fixed), common
            )
            results = jax.tree.map(lambda x: np.asarray(x).reshape(-1, *x.shape[2:]), results)
            for index, job in enumerate(jobs):
                states[index], log = jax.tree.map(lambda x, i=index: x[i], results)
                histories[index] = extended(
                    histories[index], log, int(states[index].epoch) - done[index]
                )
                if job.checkpoint is not None and not states[index].failed:
                    job.checkpoint.save_if_due(states[index], histories[index])
            pace.stop(stride)
            bar.update(max(int(state.epoch) for state in states) - bar.n)
    return [_finish(*each) for each in zip(jobs, states, histories, keys, strict=True)]


def _finish(job: Job, state: State, history: Any, key: jax.Array) -> Outcome:
    state = jax.device_put(state)
    if state.failed:
        return failure(job.task, state, history, key)
    if job.checkpoint is not None:
        job.checkpoint.save(state, history)
    return Fit(state.best.variables, history, int(state.best.epoch))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _advance_group(structure: Any, rule: Rule, mesh: Mesh, runs: tuple, common: list) -> Any:
    def one(run: tuple, common: list) -> Any:
        state, until, own, key, patience = run
        task = structure.unflatten(c if o is None else o for c, o in zip(common, own, strict=True))
        return _state.advance(task, rule, state, jax.random.wrap_key_data(key), until, patience)

    return map_shares(mesh, jax.vmap(one, in_axes=(0, None)), runs, common)
