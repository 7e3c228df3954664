"""Calling a compiled step for one run as it is, or for several runs at once under `vmap`.

The loop keeps a value for each run. It stacks them, calls the step, and unstacks the result, so it
need not know how many runs there are.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import Mesh

from gnnjax.parallel._mesh import along_one_axis, map_shares
from gnnjax.train._engine.job import Job
from gnnjax.train._engine.steps import Policy, StepInputs


class SingleRun:
    """A group of one run, whose values go to a step as they are."""

    def __init__(self, job: Job) -> None:
        self.policy = job.policy

    def bind(self, step: Any) -> tuple[Any, tuple]:
        """Returns the jitted `step` itself, and the arguments that come before the run's own."""
        return step, (self.policy,)

    def stack_steps(self, steps: Sequence[StepInputs]) -> Any:
        """Returns the only run's step inputs."""
        return steps[0]

    def stack(self, values: Sequence[Any], filler: Any = None) -> Any:
        """Returns the only run's value."""
        return values[0]

    def unstack(self, tree: Any) -> list[Any]:
        """Returns the result as a list with an entry for the only run."""
        return [tree]


class StackedRuns:
    """A group of runs whose values are stacked as [devices, runs per device, ...].

    Args:
        jobs: The runs, which must share a compiled program.
        size: The number of runs to leave room for, so that a smaller group reuses the program.
    """

    def __init__(self, jobs: Sequence[Job], size: int) -> None:
        self.policy = jobs[0].policy
        self.num_runs = len(jobs)
        devices = jax.local_devices()[:size]
        self.runs_per_device = -(-size // len(devices))
        num_devices = -(-size // self.runs_per_device)
        self.mesh = along_one_axis(devices[:num_devices])
        self.structure = jax.tree.structure(jobs[0].first_step)

        # An array that all the runs share, such as the graph's, is not stacked. Others are None.
        shared = []
        for copies in zip(*(jax.tree.leaves(job.first_step) for job in jobs), strict=True):
            is_shared = all(copy is copies[0] for copy in copies)
            shared.append(copies[0] if is_shared else None)
        self.shared_leaves = jax.device_put(shared)

    def bind(self, step: Any) -> tuple[Any, tuple]:
        """Returns the jitted function that maps `step` over the runs, and its first arguments."""
        return map_over_runs, (step, self.policy, self.mesh, self.structure, self.shared_leaves)

    def stack_steps(self, steps: Sequence[StepInputs]) -> list:
        """Stacks the leaves of the runs' step inputs, with None in place of each shared one."""
        copies_by_leaf = zip(*map(jax.tree.leaves, steps), strict=True)
        return [
            self.stack(copies) if shared is None else None
            for shared, copies in zip(self.shared_leaves, copies_by_leaf, strict=True)
        ]

    def stack(self, values: Sequence[Any], filler: Any = None) -> Any:
        """Stacks one pytree for each run. Spare slots get `filler`, or else the first run's."""
        shape = (self.mesh.size, self.runs_per_device)
        if filler is None:
            filler = values[0]
        fillers = [filler] * (shape[0] * shape[1] - len(values))

        def stack_leaf(*copies: Any) -> np.ndarray:
            return np.stack(copies).reshape(*shape, *np.shape(copies[0]))

        return jax.tree.map(stack_leaf, *values, *fillers)

    def unstack(self, tree: Any) -> list[Any]:
        """Splits a stacked result into one pytree for each run, on the host."""
        tree = jax.device_get(tree)
        slots = [divmod(run, self.runs_per_device) for run in range(self.num_runs)]
        return [jax.tree.map(lambda x, slot=slot: x[slot], tree) for slot in slots]


RunGroup: TypeAlias = SingleRun | StackedRuns


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def map_over_runs(
    step: Callable, policy: Policy, mesh: Mesh, structure: Any, shared: list, *stacked: Any
) -> tuple:
    """Calls `step` for each run: by `shard_map` over the devices, and by `vmap` on each."""

    def step_one_run(arguments: tuple, shared: list) -> tuple:
        own_leaves, *others = arguments
        leaves = [
            common if own is None else own for common, own in zip(shared, own_leaves, strict=True)
        ]
        return step(policy, structure.unflatten(leaves), *others)

    return map_shares(mesh, jax.vmap(step_one_run, in_axes=(0, None)), stacked, shared)
