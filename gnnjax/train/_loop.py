"""The loop that drives all training, of one run or of many."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from tqdm.auto import tqdm

from gnnjax._arrays import check_count
from gnnjax._memory import (
    USE_A_SAMPLER,
    check_program_fits,
    count_bytes,
    device_limit,
    memory_limit,
)
from gnnjax.train import _steps
from gnnjax.train._batches import prefetch
from gnnjax.train._group import Alone, Group, on_each_run
from gnnjax.train._job import Job
from gnnjax.train._progress import Diverged, Fit, Progress

_SECONDS_A_CALL = 0.5  # how often the host gets control, to show progress and hear Ctrl-C
_MEMORY_SHARE = 0.5  # that a group of runs may take
_SMALL_SHARE = 0.005  # of the memory, for the inputs and weights of runs that are likely to fit


def optimize(
    jobs: Sequence[Job], group_size: int | None, show: bool
) -> Iterator[tuple[int, Fit | Diverged]]:
    """Each job's index with its fit, or with the error that ended it, as they finish."""
    if group_size is not None:
        check_count("group_size", group_size)
    alike = defaultdict(list)
    for index, job in enumerate(jobs):
        alike[_program_of(job) if job.batches.mesh is None else index].append(index)
    for indices in alike.values():
        size = group_size or _fastest_size([jobs[index] for index in indices])
        size = -(-len(indices) // -(-len(indices) // size))  # even groups share one compile
        for first in range(0, len(indices), size):
            group = indices[first : first + size]
            yield from zip(group, _drive([jobs[i] for i in group], size, show), strict=True)


def optimize_one(job: Job, show: bool) -> Fit:
    ((_, outcome),) = optimize([job], 1, show)
    if isinstance(outcome, Diverged):
        raise outcome
    return outcome


def _drive(jobs: list[Job], size: int, show: bool) -> list[Fit | Diverged]:
    """Runs jobs that share a program, until all are over."""
    runs, group = list(map(Progress, jobs)), Alone(jobs[0]) if size == 1 else Group(jobs, size)
    cause = "a step of training" if size == 1 else f"a step of {len(jobs)} runs"
    advice = "lower group_size, or " * (size > 1) + USE_A_SAMPLER
    check_program_fits(cause, lambda: _lowered(group, runs), advice)
    rounds = (_epochs_of_batches if jobs[0].streams else _epochs_on_the_device)(group, runs)
    first, last = min(run.epochs for run in runs), max(job.epochs for job in jobs)
    with tqdm(initial=first, total=last, unit="epoch", disable=not show, leave=False) as bar:
        try:
            while not all(run.is_over for run in runs):
                next(rounds)
                figures = {
                    name: f"{values[-1]:.3f}"
                    for name, values in runs[0].history.items()
                    if len(values)
                }
                bar.set_postfix(figures if size == 1 else {}, refresh=False)
                bar.update(max(run.epochs for run in runs) - bar.n)
        finally:
            for run in runs:
                run.save()
    return [run.outcome() for run in runs]


def _epochs_on_the_device(group: Alone, runs: list[Progress]) -> Iterator[None]:
    """Each round is one call, of as many epochs as take about `_SECONDS_A_CALL`."""
    advance, fixed = group.program(_steps.advance)
    work = group.stack_work([run.job.work for run in runs])
    work = jax.device_put(work) if runs[0].job.batches.mesh is None and len(runs) == 1 else work
    keys = group.stack([run.key for run in runs])
    patience, stride = group.stack([run.job.longest_wait for run in runs]), 1
    while True:
        if jax.process_count() > 1:  # processes must make the same calls
            stride = int(multihost_utils.broadcast_one_to_all(np.int32(stride)))
        began, going = time.perf_counter(), [not run.is_over for run in runs]
        until = [0 if run.is_over else min(run.epochs + stride, run.job.epochs) for run in runs]
        states = group.stack([run.state for run in runs])
        results = group.unstack(
            advance(*fixed, work, states, keys, group.stack(until, 0), patience)
        )
        for run, result in itertools.compress(zip(runs, results, strict=True), going):
            run.record(*result)
        wanted = _SECONDS_A_CALL * stride / (time.perf_counter() - began)
        stride = int(np.clip(wanted, 1, _steps.MOST_EPOCHS_A_CALL))
        yield


def _epochs_of_batches(group: Alone, runs: list[Progress]) -> Iterator[None]:
    """Each round is one epoch, in which the runs may have different numbers of batches."""
    (update, fixed), keys = group.program(_steps.update), group.stack([run.key for run in runs])
    while True:
        epochs = [() if run.is_over else run.job.updates(run.epochs) for run in runs]
        states, losses, counts = group.stack([run.state for run in runs]), [], [0] * len(runs)
        for index, works in enumerate(prefetch(itertools.zip_longest(*epochs))):
            counts = [count + (work is not None) for count, work in zip(counts, works, strict=True)]
            indices = group.stack([index if work else _steps.IDLE for work in works], _steps.IDLE)
            work = group.stack_work([x or run.job.work for x, run in zip(works, runs, strict=True)])
            states, loss = update(*fixed, work, states, keys, indices)
            losses.append(loss)
        for run, (state, own), count in zip(
            runs, group.unstack((states, losses)), counts, strict=True
        ):
            if count:
                run.record_updates(state, own[:count])
        yield


def _lowered(group: Alone, runs: list[Progress]) -> jax.stages.Lowered:
    """The program that they run, so that the first call finds it compiled."""
    streams = runs[0].job.streams
    function, fixed = group.program(_steps.update if streams else _steps.advance)
    work = group.stack_work([run.job.work for run in runs])
    states, keys = group.stack([run.state for run in runs]), group.stack([run.key for run in runs])
    return function.lower(*fixed, work, states, keys, *[group.stack([0])] * (1 if streams else 2))


def forget_programs() -> None:
    """Frees what training has compiled, and nothing of the user's."""
    programs: list = [_steps.start, _steps.advance, _steps.update, on_each_run]
    for each in programs:
        each.clear_cache()


def _program_of(job: Job) -> tuple:
    """What is equal for jobs that one compiled program can run."""
    leaves, structure = jax.tree.flatten((job.work, job.variables))
    layout = tuple((np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
    return job.policy, job.streams, structure, layout


def _fastest_size(jobs: list[Job]) -> int:
    """A CPU gains nothing from vmap. An accelerator takes as many runs as fit in its memory."""
    devices = jax.local_devices()
    if len(jobs) == 1 or devices[0].platform == "cpu":
        return min(len(jobs), len(devices))
    return min(len(jobs), runs_that_fit(jobs, device_limit() or memory_limit()) * len(devices))


def runs_that_fit(jobs: list[Job], limit: int) -> int:
    """How many fit on one device. Small jobs are tried together, as that is then the program."""
    inputs = count_bytes((jobs[0].work, Progress(jobs[0]).state))
    tried = jobs if len(jobs) * inputs < _SMALL_SHARE * limit else jobs[:1]
    group = Group(tried, len(tried))
    if (needs := _lowered(group, list(map(Progress, tried))).compile().memory_analysis()) is None:
        return 1
    each = (needs.temp_size_in_bytes + 2 * needs.output_size_in_bytes) / group.each
    return max(1, int((_MEMORY_SHARE * limit - needs.argument_size_in_bytes) / each))
