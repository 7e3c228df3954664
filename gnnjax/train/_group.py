"""How the runs of one program are laid out: one as it is, or several stacked for `vmap`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from gnnjax.parallel._mesh import along_one_axis, map_shares
from gnnjax.train._job import Job
from gnnjax.train._steps import Policy, Work


class Alone:
    """One run, whose arguments go to a step as they are."""

    def __init__(self, job: Job) -> None:
        self.policy = job.policy

    def program(self, step: Any) -> tuple[Any, tuple]:
        """The compiled function that runs `step`, and its first arguments."""
        return step, (self.policy,)

    def stack_work(self, works: Sequence[Work]) -> Any:
        return works[0]

    def stack(self, values: Sequence[Any], filler: Any = None) -> Any:
        return values[0]

    def unstack(self, tree: Any) -> list[Any]:
        return [tree]


class Group(Alone):
    """Runs stacked as [devices, runs on each, ...]. Those that only fill the shape stand still."""

    def __init__(self, jobs: Sequence[Job], size: int) -> None:
        super().__init__(jobs[0])
        devices, self.count = jax.local_devices()[:size], len(jobs)
        self.each = -(-size // len(devices))
        self.mesh = along_one_axis(devices[: -(-size // self.each)])
        self.structure = jax.tree.structure(jobs[0].work)
        # What all the runs share, such as the graph, is not stacked.
        copies = zip(*(jax.tree.leaves(job.work) for job in jobs), strict=True)
        self.common = jax.device_put([c[0] if all(x is c[0] for x in c) else None for c in copies])

    def program(self, step: Any) -> tuple[Any, tuple]:
        return on_each_run, (step, self.policy, self.mesh, self.structure, self.common)

    def stack_work(self, works: Sequence[Work]) -> list:
        copies = zip(self.common, zip(*map(jax.tree.leaves, works), strict=True), strict=True)
        return [self.stack(own) if shared is None else None for shared, own in copies]

    def stack(self, values: Sequence[Any], filler: Any = None) -> Any:
        shape = (self.mesh.size, self.each)
        rest = [values[0] if filler is None else filler] * (shape[0] * shape[1] - len(values))
        return jax.tree.map(lambda *x: np.stack(x).reshape(*shape, *np.shape(x[0])), *values, *rest)

    def unstack(self, tree: Any) -> list[Any]:
        tree, places = jax.device_get(tree), [divmod(i, self.each) for i in range(self.count)]
        return [jax.tree.map(lambda x, at=at: x[at], tree) for at in places]


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def on_each_run(
    step: Callable, policy: Policy, mesh: Mesh, structure: Any, common: list, *runs: Any
) -> tuple:
    def one(run: tuple, common: list) -> tuple:
        own, *rest = run
        leaves = (c if x is None else x for c, x in zip(common, own, strict=True))
        return step(policy, structure.unflatten(leaves), *rest)

    return map_shares(mesh, jax.vmap(one, in_axes=(0, None)), runs, common)
