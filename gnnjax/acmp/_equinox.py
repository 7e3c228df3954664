"""A workaround that lets diffrax be differentiated inside `jax.shard_map`.

Equinox checks that a loop's state keeps its types, and counts the mesh as part of a type. A
constant has no mesh and the same value after one step has one, so the check fails for no reason.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import equinox
import jax

_PATCHING = threading.RLock()


@contextlib.contextmanager
def ignoring_manual_meshes() -> Iterator[None]:
    """Patches Equinox, while the context lasts, to compare types without their manual meshes.

    It does nothing outside a `shard_map`, or if Equinox no longer has the private function.
    """
    module: Any = getattr(equinox, "_ad", None)
    in_shard_map = bool(jax.sharding.get_abstract_mesh().manual_axes)
    if not in_shard_map or not hasattr(module, "_strip_weak_dtype"):
        yield
        return
    with _PATCHING:
        original = module._strip_weak_dtype
        module._strip_weak_dtype = lambda tree: jax.tree.map(_strip_manual_mesh, original(tree))
        try:
            yield
        finally:
            module._strip_weak_dtype = original


def _strip_manual_mesh(struct: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    """Drops the sharding from an array's type if all the axes of its mesh are manual."""
    mesh = getattr(struct.sharding, "mesh", None)
    if getattr(mesh, "are_all_axes_manual", False):
        return jax.ShapeDtypeStruct(struct.shape, struct.dtype)
    return struct
