"""JAX's settings for a process that runs one command and nothing else."""

import os
from pathlib import Path

import jax
import platformdirs

_MOST_BYTES = 500 * 2**20  # past it, the programs that were used longest ago go


def configure_jax() -> None:
    """Has JAX lower quickly, and keep compiled programs from one command to the next."""
    if "JAX_TRACEBACK_IN_LOCATIONS_LIMIT" not in os.environ:
        # Only a profiler reads the Python stack that lowering would record for each operation.
        jax.config.update("jax_traceback_in_locations_limit", 0)
    _keep_compiled_programs()


def _keep_compiled_programs() -> None:
    """A cache that the user has set up for JAX stays as it is."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    root = os.environ.get("GNNJAX_CACHE") or platformdirs.user_cache_dir("gnnjax")
    folder = Path(root, "compiled").expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:  # a read-only home only makes a start slower
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
