"""Compiling a run's programs on other threads, while this one traces and lowers the next."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax.stages import Lowered

from gnnjax.tasks import Examples
from gnnjax.train._engine import steps
from gnnjax.train._engine.contract import Variables
from gnnjax.train._engine.job import Job
from gnnjax.train._engine.objective import Objective
from gnnjax.train._engine.progress import list_init_arguments, lower_step

# From a job and the shapes of its variables, to the programs that will run after its training.
LowerLater = Callable[[Job, Variables], Iterable[Lowered]]


def compile_ahead(job: Job, lower_later: LowerLater | None) -> None:
    """Compiles the programs of a job that is trained by itself, if their arguments can be foreseen.

    A program's first call then finds it in JAX's cache, or else meets the compiler's error again.
    All the tracing is done here, so a user's code runs on no other thread.
    """
    if not _can_compile_from_shapes(job):
        return
    with ThreadPoolExecutor(2) as pool:
        # JAX caches a program by its settings, and those of a `with` block hold for one thread.
        if pool.submit(_read_settings).result() != _read_settings():
            return
        init_arguments = list_init_arguments(job)
        state, key = steps.init_state.eval_shape(*init_arguments)
        pool.submit(steps.init_state.lower(*init_arguments).compile)
        # The step takes the longest to compile, and the later programs are lowered meanwhile.
        pool.submit(lower_step(job, state, key).compile)
        if lower_later is not None:
            for lowered in lower_later(job, state.variables):
                pool.submit(lowered.compile)


def lower_prediction(job: Job, variables: Variables) -> list[Lowered]:
    """Lowers the program that predicts for all of a full-batch job's nodes, if it has one."""
    batches = job.batches
    if batches.are_mini_batches or batches.of == "graphs":
        return []
    every_node = Examples(np.arange(batches.num_nodes, dtype=np.int32), None)
    batch = next(batches.for_nodes().iterate(every_node))
    return [Objective.predict_batch.lower(job.objective, batch, variables, False)]


def _can_compile_from_shapes(job: Job) -> bool:
    """Tells whether shapes decide a job's programs, as they do unless an array names its device."""
    if job.batches.mesh is not None or _read_settings()["jax_disable_jit"]:
        return False
    arrays = jax.tree.leaves((job.first_step, job.variables))
    return not any(getattr(array, "committed", False) for array in arrays)


def _read_settings() -> dict:
    """Returns JAX's settings as the calling thread has them."""
    return jax.config.values
