"""A workaround that lets diffrax be differentiated inside `jax.shard_map`.

Equinox checks that a loop's state keeps its types, and counts the mesh as part of a type. A
constant has no mesh and the same value after one step has one, so the check fails for no reason.
"""

import functools
from typing import Any

import equinox
import jax


@functools.cache
def ignore_manual_meshes() -> None:
    """Changes only what Equinox compares inside a `shard_map`, and nothing if that code is gone."""
    module: Any = getattr(equinox, "_ad", None)
    if (normalize := getattr(module, "_strip_weak_dtype", None)) is not None:
        module._strip_weak_dtype = lambda tree: jax.tree.map(_without_mesh, normalize(tree))


def _without_mesh(struct: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    manual = getattr(getattr(struct.sharding, "mesh", None), "are_all_axes_manual", False)
    return jax.ShapeDtypeStruct(struct.shape, struct.dtype) if manual else struct
