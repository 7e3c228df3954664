"""Tracing a model and its readout without running them."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from gnnjax.ops._jaxprs import contents
from gnnjax.parallel._mesh import AXIS
from gnnjax.train._checks.user_code import runs_user_code
from gnnjax.train._engine import Batches, DeviceBatch, Objective, Variables, digest

# Through `jit`, so that equal modules share one trace.
_cached_shapes = jax.jit(Objective.init).eval_shape


class Signature(NamedTuple):
    """What tracing tells of an objective.

    Attributes:
        variables: The shapes of its variables.
        width: The number of outputs for each example, or 0 if it is only for prediction.
        code_digest: As in `Objective`. It is empty if none of the code is a user's.
    """

    variables: Any
    width: int
    code_digest: bytes


def infer_shapes(objective: Objective, batch: DeviceBatch, given: Variables | None) -> tuple:
    """Returns the shapes of the objective's first variables, and of the examples' outputs."""
    return _cached_shapes(objective, batch, jax.random.key(0), given)


def trace_signature(
    objective: Objective,
    batches: Batches,
    batch: DeviceBatch,
    given: Variables | None,
    training: bool,
) -> Signature:
    """Traces an objective on one of its batches, from the `given` variables if there are any."""
    if not runs_user_code(objective):
        if not training:
            return Signature(given, 0, b"")
        variables, outputs = infer_shapes(objective, batch, given)
        return Signature(variables, _count_outputs(outputs), b"")

    local_batch = describe_local_batch(batches, batch)
    if not training:
        jaxpr = trace_forward(objective, batches, local_batch, given, None)
        return Signature(given, 0, digest_jaxprs([jaxpr]))

    # New functions are traced, or JAX would reuse a trace with stale closed-over values.
    key = jax.random.key(0)
    trace_init = jax.make_jaxpr(lambda *x: Objective.init(*x), return_shape=True)
    init, (variables, outputs) = trace_init(objective, batch, key, given)
    trace_validation = jax.make_jaxpr(
        lambda *x: Objective.read_candidates(*x), axis_env=_list_mesh_axes(batches)
    )
    validation = trace_validation(objective, local_batch, variables)
    update = trace_forward(objective, batches, local_batch, variables, key)
    return Signature(variables, _count_outputs(outputs), digest_jaxprs([init, validation, update]))


def trace_forward(
    objective: Objective, batches: Batches, batch: DeviceBatch, variables: Any, key: Any
) -> Any:
    """Returns the jaxpr of one device's forward pass, in training mode if there is a `key`.

    The jaxpr's first inputs are the batch's arrays, and its first output is the examples' outputs.
    """

    def forward(batch: DeviceBatch, objective: Objective, variables: Any, key: Any) -> Any:
        _, outputs, updated = objective.forward(batch, variables, key)
        return outputs, updated

    trace = jax.make_jaxpr(forward, axis_env=_list_mesh_axes(batches))
    return trace(batch, objective, variables, key)


def describe_local_batch(batches: Batches, batch: DeviceBatch) -> DeviceBatch:
    """Returns the shapes and dtypes of one device's part of a batch, without its labels."""
    first_axis = 0 if batches.mesh is None else 1

    def describe(array: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(np.shape(array)[first_axis:], jax.typeof(array).dtype)

    return jax.tree.map(describe, dataclasses.replace(batch, labels=None))


def digest_jaxprs(jaxprs: list) -> bytes:
    """Hashes all that some jaxprs compute, with the values that they close over."""
    return digest([list(contents(jaxpr)) for jaxpr in jaxprs])


def _list_mesh_axes(batches: Batches) -> list[tuple[str, int]]:
    """Lists the named axes that a module can communicate along, with their sizes."""
    if batches.is_sharded:
        return [(AXIS, batches.num_devices)]
    return []


def _count_outputs(outputs: Any) -> int:
    """Returns the number of outputs for each example, from the shapes of a batch's outputs."""
    return jax.tree.leaves(outputs)[0].shape[-1]
