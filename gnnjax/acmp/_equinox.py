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
    """Changes one comparison meanwhile; and nothing outside a `shard_map`, or if it is gone."""
    module: Any = getattr(equinox, "_ad", None)
    if not (jax.sharding.get_abstract_mesh().manual_axes and hasattr(module, "_strip_weak_dtype")):
        yield
        return
    with _PATCHING:
        original = module._strip_weak_dtype
        module._strip_weak_dtype = lambda tree: jax.tree.map(_without_mesh, original(tree))
        try:
            yield
        finally:
            module._strip_weak_dtype = original


def _without_mesh(struct: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    manual = getattr(getattr(struct.sharding, "mesh", None), "are_all_axes_manual", False)
    return jax.ShapeDtypeStruct(struct.shape, struct.dtype) if manual else struct
