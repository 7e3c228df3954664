"""Many runs as one vmapped program, or one after another."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.tree_util import PyTreeDef

from gnnjax._arrays import check_count
from gnnjax._memory import USE_A_SAMPLER, count_bytes, device_limit, memory_limit
from gnnjax.parallel._mesh import along_one_axis, map_shares
from gnnjax.train._engine import state as compiled
from gnnjax.train._engine.loop import (
    Diverged,
    Fit,
    Job,
    Pace,
    Progress,
    Stream,
    check_memory,
    epoch_bar,
    optimize,
    prefetch,
)
from gnnjax.train._engine.state import Policy, State, Step, Tree

Outcome = Fit | Diverged
_MEMORY_SHARE = 0.5
_SMALL_SHARE = 0.005  # of the memory, for the inputs and weights of runs that are likely to fit


def optimize_many(
    jobs: Sequence[Job], group_size: int | None, progress: bool
) -> Iterator[tuple[int, Outcome]]:
    """Each job's index with its fit, or with the error that ended it, as they finish."""
    if group_size is not None:
        check_count("group_size", group_size)
    alike = defaultdict(list)
    for index, job in enumerate(jobs):
        alike[index if job.sharding is not None else _program_of(job)].append(index)
    for indices in alike.values():
        size = group_size or _fastest_size([jobs[index] for index in indices])
        size = -(-len(indices) // -(-len(indices) // size))  # even groups share one compile
        for first in range(0, len(indices), size):
            group = indices[first : first + size]
            if size == 1:
                yield group[0], _attempt(jobs[group[0]], progress)
            else:
                outcomes = _Group([jobs[index] for index in group], size).optimize(progress)
                yield from zip(group, outcomes, strict=True)


def forget_programs() -> None:
    """Frees what training has compiled, and nothing of the user's."""
    programs: list = [compiled.start, compiled.advance, compiled.update, _advance_all, _update_all]
    for each in programs:
        each.clear_cache()


def _attempt(job: Job, progress: bool) -> Outcome:
    try:
        return optimize(job, progress)
    except Diverged as error:
        return error


def _program_of(job: Job) -> tuple:
    leaves, structure = jax.tree.flatten((job.step, job.variables))
    layout = tuple((np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
    return job.policy, type(job.work), structure, layout


def _fastest_size(jobs: list[Job]) -> int:
    """A CPU gains nothing from vmap. An accelerator takes as many runs as fit in its memory."""
    devices = jax.local_devices()
    if len(jobs) == 1 or devices[0].platform == "cpu":
        return min(len(jobs), len(devices))
    limit = device_limit() or memory_limit()
    return min(len(jobs), runs_that_fit(jobs, limit) * len(devices))


def runs_that_fit(jobs: list[Job], limit: int) -> int:
    """On one device. Small jobs are planned together, since that is then the program to run."""
    inputs = count_bytes((jobs[0].step, Progress(jobs[0]).state))
    tried = jobs if len(jobs) * inputs < _SMALL_SHARE * limit else jobs[:1]
    group = _Group(tried, len(tried))
    if (needs := group.lowered().compile().memory_analysis()) is None:
        return 1
    each = (needs.temp_size_in_bytes + 2 * needs.output_size_in_bytes) / group.each
    return max(1, int((_MEMORY_SHARE * limit - needs.argument_size_in_bytes) / each))


class _Group:
    """Runs stacked as [devices, runs on each, ...]. Those that only fill the shape stand still."""

    def __init__(self, jobs: list[Job], size: int) -> None:
        devices = jax.local_devices()[:size]
        self.each = -(-size // len(devices))
        self.mesh = along_one_axis(devices[: -(-size // self.each)])
        self.runs = [Progress(job) for job in jobs]
        self.keys = self.stack([jax.random.key_data(run.key) for run in self.runs])
        # What all the runs share, such as the graph, is not stacked.
        copies = zip(*(jax.tree.leaves(job.step) for job in jobs), strict=True)
        self.common = jax.device_put([c[0] if all(x is c[0] for x in c) else None for c in copies])
        self.program = (jax.tree.structure(jobs[0].step), jobs[0].policy, self.mesh)

    def lowered(self) -> jax.stages.Lowered:
        """The program that it runs."""
        streams, zeros = isinstance(self.runs[0].job.work, Stream), self.stack([0])
        own = self.own([run.job.step for run in self.runs])
        rest = (zeros, self.stack([True]) if streams else zeros)
        runs = (own, self.stack([run.state for run in self.runs]), self.keys, rest)
        return (_update_all if streams else _advance_all).lower(*self.program, runs, self.common)

    def optimize(self, show: bool) -> list[Outcome]:
        jobs, pace = [run.job for run in self.runs], Pace()
        advice = f"lower group_size, or {USE_A_SAMPLER}"
        check_memory(f"a step of {len(jobs)} runs", self.lowered, advice)
        own = None if isinstance(jobs[0].work, Stream) else self.own([job.step for job in jobs])
        with epoch_bar(0, max(job.epochs for job in jobs), show) as bar:
            try:
                while any(going := [not run.is_over for run in self.runs]):
                    if own is None:
                        self.update(going)
                    else:
                        self.advance(going, own, stride := pace.start())
                        pace.stop(stride)
                    bar.update(max(run.epochs for run in self.runs) - bar.n)
            finally:
                for run in self.runs:
                    run.state = jax.device_put(run.state)
                    run.save()
        return [run.outcome() for run in self.runs]

    def advance(self, going: list[bool], own: list, stride: int) -> None:
        ends = [min(run.epochs + stride, run.job.epochs) for run in self.runs]
        limits = (
            self.stack(np.multiply(ends, going).tolist(), 0),
            self.stack([run.job.longest_wait for run in self.runs]),
        )
        states = self.stack([run.state for run in self.runs])
        results = _advance_all(*self.program, (own, states, self.keys, limits), self.common)
        for run, result in itertools.compress(
            zip(self.runs, self.unstack(results), strict=True), going
        ):
            run.record(*result)

    def update(self, going: list[bool]) -> None:
        """One epoch of streams, which may differ in length."""
        streams = [
            run.job.steps(run.epochs) if on else ()
            for run, on in zip(self.runs, going, strict=True)
        ]
        states, losses, counts = (
            self.stack([run.state for run in self.runs]),
            [],
            np.zeros(len(going), int),
        )
        for index, steps in enumerate(prefetch(itertools.zip_longest(*streams))):
            counts += (active := [step is not None for step in steps])
            own = self.own(
                [step or run.job.step for step, run in zip(steps, self.runs, strict=True)]
            )
            rest = (self.stack([index] * len(steps)), self.stack(active, False))
            states, loss = _update_all(*self.program, (own, states, self.keys, rest), self.common)
            losses.append(loss)
        for run, (state, each), count in zip(
            self.runs, self.unstack((states, losses)), counts, strict=True
        ):
            if count:
                run.record_updates(state, each[:count])

    def own(self, steps: Sequence[Step]) -> list:
        copies = zip(*map(jax.tree.leaves, steps), strict=True)
        return [
            self.stack(c) if x is None else None for x, c in zip(self.common, copies, strict=True)
        ]

    def stack(self, values: Sequence[Tree], filler: Tree | None = None) -> Tree:
        shape = (self.mesh.size, self.each)
        rest = [values[0] if filler is None else filler] * (shape[0] * shape[1] - len(values))
        return jax.tree.map(lambda *x: np.stack(x).reshape(*shape, *np.shape(x[0])), *values, *rest)

    def unstack(self, tree: Tree) -> list[Tree]:
        tree = jax.device_get(tree)
        places = [divmod(index, self.each) for index in range(len(self.runs))]
        return [jax.tree.map(lambda x, at=at: x[at], tree) for at in places]


def _on_each_run(
    function: Callable, structure: PyTreeDef, mesh: Mesh, runs: tuple, common: list
) -> tuple:
    def one(run: tuple, common: list) -> tuple:
        own, state, key, rest = run
        step = structure.unflatten(c if o is None else o for c, o in zip(common, own, strict=True))
        return function(step, state, jax.random.wrap_key_data(key), *rest)

    return map_shares(mesh, jax.vmap(one, in_axes=(0, None)), runs, common)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _advance_all(
    structure: PyTreeDef, policy: Policy, mesh: Mesh, runs: tuple, common: list
) -> tuple:
    def advance(step: Step, *rest: object) -> tuple:
        return compiled.advance(step, policy, *rest)

    return _on_each_run(advance, structure, mesh, runs, common)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _update_all(
    structure: PyTreeDef, policy: Policy, mesh: Mesh, runs: tuple, common: list
) -> tuple:
    def update(
        step: Step, state: State, key: jax.Array, index: jax.Array, active: jax.Array
    ) -> tuple:
        after, loss = compiled.update(step, policy, state, key, index)
        return compiled.where(active, after, state), loss

    return _on_each_run(update, structure, mesh, runs, common)
