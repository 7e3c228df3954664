"""Keeping kernels' machine code between processes, beside JAX's persistent cache of programs.

A program from that cache only names its kernels, so each process would compile them again.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

import jax
import llvmlite

from gnnjax._files import replacing
from gnnjax.ops._kernels.native.code import describe_processor

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def read_or_compile(name: str, compile_kernel: Callable[[], bytes]) -> bytes:
    """Returns the machine code of the kernel `name`, which is compiled unless it was kept."""
    path = _find_path(name)
    if path is None:
        return compile_kernel()
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        machine_code = content[_CHECKSUM_BYTES:]
        if content[:_CHECKSUM_BYTES] == _compute_checksum(path, machine_code):
            return machine_code

    machine_code = compile_kernel()
    # A folder that cannot be written only makes the next start slower.
    with contextlib.suppress(OSError), replacing(path) as file:
        file.write(_compute_checksum(path, machine_code) + machine_code)
    return machine_code


def _find_path(name: str) -> Path | None:
    """Returns the file for a kernel, or None unless JAX keeps its programs in a local folder."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    if not (folder and jax.config.values["jax_enable_compilation_cache"] and Path(folder).is_dir()):
        return None
    return Path(folder, "gnnjax-kernels", f"{name}-{_identify_compiler()}")


def _compute_checksum(path: Path, machine_code: bytes) -> bytes:
    """Hashes a file's name and code, since a damaged or misplaced kernel would crash."""
    return hashlib.sha256(path.name.encode() + machine_code).digest()


@functools.cache
def _identify_compiler() -> str:
    """Hashes all that decides a kernel's code besides its name, including this package's source."""
    versions = (describe_processor(), llvmlite.__version__, jax.__version__)
    hashed = hashlib.sha256(repr(versions).encode())
    for source in sorted(files(__package__).iterdir(), key=lambda entry: entry.name):
        if source.is_file():
            hashed.update(source.read_bytes())
    return hashed.hexdigest()[:16]
