"""The host's loop, which drives all training, of one run or of many."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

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
    is_out_of_memory,
    memory_limit,
)
from gnnjax.train._engine import steps
from gnnjax.train._engine.ahead import LowerLater, compile_ahead
from gnnjax.train._engine.batches import prefetch
from gnnjax.train._engine.groups import RunGroup, SingleRun, StackedRuns, map_over_runs
from gnnjax.train._engine.job import Job
from gnnjax.train._engine.progress import Diverged, Fit, Progress

_SECONDS_PER_CALL = 0.5  # how often the host gets control, to show progress and hear Ctrl-C
_UPDATES_AHEAD = 2  # how far the host may run ahead of the device
_MEMORY_FRACTION = 0.5  # of a device's memory, that a group of runs may take
_SMALL_FRACTION = 0.005  # runs whose inputs and weights take less of the memory are likely to fit


def train_jobs(
    jobs: Sequence[Job],
    group_size: int | None,
    progress: bool,
    lower_later: LowerLater | None = None,
) -> Iterator[tuple[int, Fit | Diverged]]:
    """Trains the jobs, and yields each one's index and its fit, or its error, as it ends.

    Jobs that share a compiled program are trained together, `group_size` at most.
    `lower_later` gives the programs that the caller will run next, to compile beside training's.
    """
    if group_size is not None:
        check_count("group_size", group_size)
    indices_by_program = defaultdict(list)
    for index, job in enumerate(jobs):
        # A job on a mesh takes all the devices, so it is trained alone.
        program = _identify_program(job) if job.batches.mesh is None else index
        indices_by_program[program].append(index)

    for indices in indices_by_program.values():
        largest = group_size or _choose_group_size([jobs[index] for index in indices])
        # The groups share one program, so make them even, and waste the fewest slots.
        num_groups = -(-len(indices) // largest)
        size = -(-len(indices) // num_groups)
        if size == 1:
            compile_ahead(jobs[indices[0]], lower_later)
        for first in range(0, len(indices), size):
            members = indices[first : first + size]
            outcomes = _train_group([jobs[index] for index in members], size, progress)
            yield from zip(members, outcomes, strict=True)


def forget_programs() -> None:
    """Frees the programs that training has compiled, and none of the user's."""
    programs: list[Any] = [steps.init_state, steps.run_epochs, steps.run_update, map_over_runs]
    for program in programs:
        program.clear_cache()


def count_runs_that_fit(jobs: list[Job], memory: int) -> int:
    """Estimates from the compiled program how many such runs fit in one device's `memory`.

    If the compiler itself refuses a group for its size, the answer is at most half of that group.
    It is never less than 1.
    """
    bytes_per_run = count_bytes((jobs[0].first_step, Progress(jobs[0]).state))
    # Small jobs will run in one group, so measuring them together compiles the program they use.
    are_small = len(jobs) * bytes_per_run < _SMALL_FRACTION * memory
    measured = jobs if are_small else jobs[:1]
    group = StackedRuns(measured, len(measured))
    runs = [Progress(job) for job in measured]
    try:
        usage = _lower_group(group, runs).compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if not is_out_of_memory(error):
            raise
        half = group.runs_per_device // 2
        if half <= 1:
            return 1  # if one run is too many, training refuses it with advice
        return min(half, count_runs_that_fit(jobs[: half * group.mesh.size], memory))
    if usage is None:
        return 1
    per_run = (usage.temp_size_in_bytes + 2 * usage.output_size_in_bytes) / group.runs_per_device
    available = _MEMORY_FRACTION * memory - usage.argument_size_in_bytes
    return max(1, int(available / per_run))


def _train_group(jobs: list[Job], size: int, progress: bool) -> list[Fit | Diverged]:
    """Trains jobs that share a program, in a group with room for `size`, until all are over.

    It returns each job's `Fit` in order, or its `Diverged` error, which is not raised. `progress`
    shows a bar. The runs' checkpoints are saved even if training is interrupted.
    """
    runs = [Progress(job) for job in jobs]
    group: RunGroup
    if size == 1:
        group = SingleRun(jobs[0])
        check_program_fits("a step of training", lambda: _lower_group(group, runs), USE_A_SAMPLER)
    else:
        group = StackedRuns(jobs, size)
        advice = f"lower group_size, or {USE_A_SAMPLER}"
        check_program_fits(f"a step of {len(jobs)} runs", lambda: _lower_group(group, runs), advice)

    if jobs[0].needs_host:
        rounds = _run_epochs_from_host(group, runs)
    else:
        rounds = _run_epochs_on_device(group, runs)
    first = min(run.epochs_done for run in runs)
    last = max(job.epochs for job in jobs)
    with tqdm(initial=first, total=last, unit="epoch", disable=not progress, leave=False) as bar:
        try:
            while not all(run.is_over for run in runs):
                next(rounds)
                if size == 1:
                    bar.set_postfix(_format_last_epoch(runs[0]), refresh=False)
                bar.update(max(run.epochs_done for run in runs) - bar.n)
        finally:
            # Also after Ctrl-C, so that the runs can go on from here.
            for run in runs:
                run.save_checkpoint()
    return [run.get_outcome() for run in runs]


def _run_epochs_on_device(group: RunGroup, runs: list[Progress]) -> Iterator[None]:
    """Advances full-batch runs, and yields after each call of about `_SECONDS_PER_CALL`.

    The results are recorded in `runs`. The generator never ends, so the caller must stop when every
    run is over.
    """
    run_epochs, fixed = group.bind(steps.run_epochs)
    step = group.stack_steps([run.job.first_step for run in runs])
    if len(runs) == 1 and runs[0].job.batches.mesh is None:
        step = jax.device_put(step)  # once, and not in each call
    keys = group.stack([run.key for run in runs])
    patience = group.stack([run.job.max_wait for run in runs])
    epochs_per_call = 1
    while True:
        if jax.process_count() > 1:
            # The processes' clocks differ, but they must all make the same calls.
            epochs_per_call = int(multihost_utils.broadcast_one_to_all(np.int32(epochs_per_call)))
        began = time.perf_counter()
        is_active = [not run.is_over for run in runs]
        # A run that is over, like a spare slot, stands still because it is past epoch 0.
        until = [
            min(run.epochs_done + epochs_per_call, run.job.epochs) if active else 0
            for run, active in zip(runs, is_active, strict=True)
        ]
        states = group.stack([run.state for run in runs])
        results = run_epochs(*fixed, step, states, keys, group.stack(until, filler=0), patience)
        for run, active, (state, log) in zip(runs, is_active, group.unstack(results), strict=True):
            if active:
                run.record_epochs(state, log)

        seconds_per_epoch = (time.perf_counter() - began) / epochs_per_call
        wanted = _SECONDS_PER_CALL / seconds_per_epoch
        epochs_per_call = int(np.clip(wanted, 1, steps.MAX_EPOCHS_PER_CALL))
        yield


def _run_epochs_from_host(group: RunGroup, runs: list[Progress]) -> Iterator[None]:
    """Advances runs whose batches the host makes, and yields after each epoch.

    The results are recorded in `runs`. The generator never ends, so the caller must stop when every
    run is over.
    """
    run_update, fixed = group.bind(steps.run_update)
    keys = group.stack([run.key for run in runs])
    while True:
        epochs = [() if run.is_over else run.job.iterate_epoch(run.epochs_done) for run in runs]
        states = group.stack([run.state for run in runs])
        losses = []
        num_updates = [0] * len(runs)
        for index, next_steps in enumerate(prefetch(itertools.zip_longest(*epochs))):
            indices = []
            inputs = []
            for slot, step in enumerate(next_steps):
                if step is None:
                    # This run has no batch left, so it idles on any batch of the right shape.
                    indices.append(steps.IDLE)
                    inputs.append(runs[slot].job.first_step)
                else:
                    indices.append(index)
                    inputs.append(step)
                    num_updates[slot] += 1
            stacked_indices = group.stack(indices, filler=steps.IDLE)
            stacked_inputs = group.stack_steps(inputs)
            states, loss = run_update(*fixed, stacked_inputs, states, keys, stacked_indices)
            losses.append(loss)
            if len(losses) > _UPDATES_AHEAD:
                # Each waiting update holds its batch, and fresh memory for more is slow to get.
                losses[-1 - _UPDATES_AHEAD].block_until_ready()

        results = group.unstack((states, losses))
        for run, (state, own_losses), count in zip(runs, results, num_updates, strict=True):
            if count:
                run.record_updates(state, own_losses[:count])
        yield


def _lower_group(group: RunGroup, runs: list[Progress]) -> jax.stages.Lowered:
    """Lowers the program that the group will run, with arguments of the same types as then."""
    step = group.stack_steps([run.job.first_step for run in runs])
    states = group.stack([run.state for run in runs])
    keys = group.stack([run.key for run in runs])
    counter = group.stack([0])
    if runs[0].job.needs_host:
        run_update, fixed = group.bind(steps.run_update)
        return run_update.lower(*fixed, step, states, keys, counter)
    run_epochs, fixed = group.bind(steps.run_epochs)
    return run_epochs.lower(*fixed, step, states, keys, counter, counter)


def _identify_program(job: Job) -> tuple:
    """Returns a hashable key that is equal for jobs that one compiled program can run."""
    leaves, structure = jax.tree.flatten((job.first_step, job.variables))
    types = tuple((np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
    return job.policy, job.needs_host, structure, types


def _choose_group_size(jobs: list[Job]) -> int:
    """Chooses how many of the jobs to train at once, for the highest speed.

    That is one job for each CPU device, or as many as fit in the accelerators' memory, and never
    more than there are jobs.
    """
    devices = jax.local_devices()
    if len(jobs) == 1 or devices[0].platform == "cpu":
        return min(len(jobs), len(devices))  # a CPU gains nothing from vmap
    per_device = count_runs_that_fit(jobs, device_limit() or memory_limit())
    return min(len(jobs), per_device * len(devices))


def _format_last_epoch(run: Progress) -> dict[str, str]:
    """Returns the latest losses and score as text, for the progress bar.

    The keys are those of `run.history`, and each value has three decimals. The dict is empty before
    the first epoch.
    """
    return {name: f"{values[-1]:.3f}" for name, values in run.history.items() if len(values)}
