"""Placing a shard on each device of a mesh, and running a function on each shard."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from gnnjax.graph._share import ADVICE, RemoteSenders

AXIS = "gnnjax"

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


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


def place(mesh: Mesh, shard: Callable[[int], Any]) -> Any:
    """Stacks `shard(i)` for each device i, where a process makes only those of its own devices."""
    own = [
        jax.device_put(jax.tree.map(lambda x: np.asarray(x)[None], shard(index)), device)
        for index, device in enumerate(mesh.devices)
        if device.process_index == jax.process_index()
    ]
    sharding = NamedSharding(mesh, PartitionSpec(AXIS))

    def stack(*arrays: jax.Array) -> jax.Array:
        shape = (mesh.size, *arrays[0].shape[1:])
        return jax.make_array_from_single_device_arrays(shape, sharding, list(arrays))

    return jax.tree.map(stack, *own)


def map_shares(mesh: Mesh, function: Callable, shards: Any, *common: Any) -> Any:
    """Stacks `function(shard, *common)` of each device."""

    def on_device(shard: Any, common: tuple) -> Any:
        try:
            result = function(jax.tree.map(lambda x: x[0], shard), *common)
        except Exception as error:
            if RemoteSenders.__name__ in str(error):  # JAX knows only that it is not an array
                raise TypeError(ADVICE) from error
            raise
        return jax.tree.map(lambda x: jnp.asarray(x)[None], result)

    split = PartitionSpec(AXIS)
    # diffrax's loops do not declare which values vary between devices.
    options: dict[str, Any] = {"in_specs": (split, PartitionSpec()), "check_vma": False}
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):  # in place of the caller's
        return jax.shard_map(on_device, mesh=mesh, out_specs=split, **options)(shards, common)


def everywhere(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def on_its_own_devices(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a function that places its arrays itself: it runs outside of `jax.set_mesh`.

    Arrays belong to a mesh, so under one they go in and out through the host.
    """

    def to_host(tree: Any) -> Any:
        return jax.tree.map(lambda x: jax.device_get(x) if isinstance(x, jax.Array) else x, tree)

    @functools.wraps(function)
    def wrapped(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        if jax.sharding.get_abstract_mesh().empty:
            return function(*arguments, **options)
        arguments, options = to_host((arguments, options))
        with jax.set_mesh(Mesh(np.empty((), object), ())):
            return to_host(function(*arguments, **options))

    return wrapped
