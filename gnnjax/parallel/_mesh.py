"""Placing a share on each device of a mesh, and running a function on each share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from gnnjax.parallel._equinox import ignore_manual_meshes

AXIS = "gnnjax"


def flatten(mesh: Any) -> Mesh:
    """The same devices along one axis."""
    if not isinstance(mesh, Mesh):
        raise TypeError(
            f"mesh must be a jax.sharding.Mesh, such as jax.make_mesh((jax.device_count(),), "
            f"('devices',)); got {type(mesh).__name__}"
        )
    if len({device.process_index for device in mesh.devices.flat}) != jax.process_count():
        raise ValueError("mesh leaves out some processes; build it from all of jax.devices()")
    return along_one_axis(mesh.devices)


def along_one_axis(devices: Any) -> Mesh:
    return Mesh(np.ravel(devices), (AXIS,), axis_types=(AxisType.Auto,))


def place(mesh: Mesh, share: Callable[[int], Any]) -> Any:
    """Stacks `share(i)` for each device i, where a process makes only those of its own devices."""
    own = [
        jax.device_put(jax.tree.map(lambda x: np.asarray(x)[None], share(index)), device)
        for index, device in enumerate(mesh.devices)
        if device.process_index == jax.process_index()
    ]
    sharding = NamedSharding(mesh, PartitionSpec(AXIS))

    def stack(*arrays: jax.Array) -> jax.Array:
        shape = (mesh.size, *arrays[0].shape[1:])
        return jax.make_array_from_single_device_arrays(shape, sharding, list(arrays))

    return jax.tree.map(stack, *own)


def map_shares(mesh: Mesh, function: Callable, shares: Any, *common: Any) -> Any:
    """Stacks `function(share, *common)` of each device."""

    def on_device(share: Any, common: tuple) -> Any:
        result = function(jax.tree.map(lambda x: x[0], share), *common)
        return jax.tree.map(lambda x: jnp.asarray(x)[None], result)

    ignore_manual_meshes()
    split = PartitionSpec(AXIS)
    # diffrax's loops and our custom derivatives do not declare which values vary between devices.
    options: dict[str, Any] = {"in_specs": (split, PartitionSpec()), "check_vma": False}
    return jax.shard_map(on_device, mesh=mesh, out_specs=split, **options)(shares, common)


def everywhere(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())
