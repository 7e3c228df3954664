"""Refusing what cannot fit, before the memory is taken."""

import contextlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import jax
import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: v2 and v1
USE_A_SAMPLER = (
    "use mini-batches from a gnnjax.sample.NeighborSampler or ContextSampler (in a recipe, "
    "batch_size and fanout), or smaller ones"
)


def memory_limit() -> int:
    """In bytes: the machine's memory, or a container's or a cluster job's limit if that is less."""
    limits = [psutil.virtual_memory().total]
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for each in (group, *group.parents) if controller in _LIMIT_FILES else ():
            with contextlib.suppress(OSError, ValueError):  # not mounted here, or "max"
                limits.append(
                    int((_GROUPS / controller / each / _LIMIT_FILES[controller]).read_text())
                )
    return min(limits)


def device_limit() -> int | None:
    """In bytes, if the first device has a memory of its own."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def count_bytes(tree: object) -> int:
    return sum(x.nbytes for x in jax.tree.leaves(tree) if hasattr(x, "nbytes"))


def check_fits(cause: str, num_bytes: float, advice: str = "", limit: int | None = None) -> None:
    """`limit` is that of a device with a memory of its own."""
    memory = limit or memory_limit()
    if num_bytes > memory:
        raise ValueError(
            f"{cause} would take {num_bytes / 1e9:,.1f} GB, and this "
            f"{'device' if limit else 'machine'} has {memory / 1e9:,.1f} GB of memory"
            + (advice and f"; {advice}")
        )


def check_program_fits(cause: str, lower: Callable[[], jax.stages.Lowered], advice: str) -> None:
    """Goes by XLA's own plan of the memory. The first call then finds the program compiled."""
    if jax.config.values["jax_disable_jit"]:
        return
    try:
        needs = lower().compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if not is_out_of_memory(error):
            raise
        summary = str(error).splitlines()[0]
        raise ValueError(
            f"{cause} would take more memory than this device has; {advice}. XLA says: {summary}"
        ) from error
    if needs is not None:
        total = needs.argument_size_in_bytes + needs.temp_size_in_bytes
        check_fits(cause, total + needs.output_size_in_bytes, advice, device_limit())


def is_out_of_memory(error: jax.errors.JaxRuntimeError) -> bool:
    """Tells whether XLA ran out of memory, which a TPU's compiler reports in place of a plan."""
    return "RESOURCE_EXHAUSTED" in str(error)
