"""Compiling a run's programs side by side, since XLA mostly keeps only one core busy."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from gnnjax.tasks import Examples
from gnnjax.train._engine.contract import Variables
from gnnjax.train._engine.job import Job
from gnnjax.train._engine.objective import Objective
from gnnjax.train._engine.progress import infer_first_state, lower_step


@contextlib.contextmanager
def compiling_step(job: Job) -> Iterator[None]:
    """Compiles a single run's training step on another thread, during the body of the `with`.

    The step's first call then finds it in JAX's cache, or else meets the compiler's error again.
    It is traced on this thread, so a user's code runs on no other.
    """
    with ThreadPoolExecutor(1) as pool:
        # JAX caches a program by its settings, and those of a `with` block hold for one thread.
        has_same_settings = pool.submit(_read_settings).result() == _read_settings()
        if has_same_settings and _can_compile_from_shapes(job):
            lowered = lower_step(job, *infer_first_state(job))
            pool.submit(lowered.compile)
        yield


def compile_prediction(job: Job, variables: Variables) -> None:
    """Compiles the program that predicts for all of a full-batch job's nodes, if it has one."""
    batches = job.batches
    if batches.are_mini_batches or batches.of == "graphs" or not _can_compile_from_shapes(job):
        return
    every_node = Examples(np.arange(batches.num_nodes, dtype=np.int32), None)
    batch = next(batches.for_nodes().iterate(every_node))
    # If it is too large, prediction says so with advice.
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        Objective.predict_batch.lower(job.objective, batch, variables, False).compile()


def _can_compile_from_shapes(job: Job) -> bool:
    """Tells whether shapes decide a job's programs, as they do unless an array names its device."""
    if job.batches.mesh is not None or _read_settings()["jax_disable_jit"]:
        return False
    arrays = jax.tree.leaves((job.first_step, job.variables))
    return not any(getattr(array, "committed", False) for array in arrays)


def _read_settings() -> dict:
    """Returns JAX's settings as the calling thread has them."""
    return jax.config.values
