"""Tracing a model and its readout without running them.

One set of traces has two purposes. Their hash tells whether a user's code has changed since it was
last compiled, and `check_module` reads from them how the module moves rows.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from gnnjax._arrays import is_nonzero
from gnnjax._networks.calling import dropout_rates
from gnnjax._networks.linen import Shell
from gnnjax.ops._jaxprs import contents
from gnnjax.ops._signature import compute_signature
from gnnjax.parallel._mesh import AXIS
from gnnjax.sample import NeighborSampler
from gnnjax.train._checks.divisions import find_division
from gnnjax.train._checks.flow import ROWS, Flow
from gnnjax.train._checks.stand_in import make_stand_in
from gnnjax.train._checks.user_code import runs_user_code
from gnnjax.train._engine import Batches, DeviceBatch, Objective, Variables, digest, has_candidates

# Through `jit`, so that equal modules share one trace.
_cached_shapes = jax.jit(Objective.init).eval_shape
# The sizes of a second stand-in. None is 1, which JAX's own functions treat differently.
_FEW_ROWS = {"nodes": 3, "edges": 5, "graphs": 2, "examples": 7}


class ForwardPass(NamedTuple):
    """The trace of one device's forward pass, in one mode.

    Attributes:
        jaxpr: Its first inputs are the batch's arrays, and its first output is the examples'.
        train: Whether the modules were in training mode.
        has_dropout: Whether any module that was called has a dropout rate above 0.
        drops: Whether a Linen module was made to drop entries, by the "dropout" stream.
        flows: If it was traced on the stand-in batch, what is known of each of that batch's arrays.
        size_error: If the module fails on the stand-in's sizes but not on the real ones, why.
        retrace: If it was traced on the stand-in batch, traces it on one with other sizes.
    """

    jaxpr: Any
    train: bool
    has_dropout: bool
    drops: bool
    flows: list[Flow]
    size_error: Exception | None = None
    retrace: Callable[[dict[str, int]], Any] | None = None


class ModuleTrace(NamedTuple):
    """What tracing tells of an objective.

    Attributes:
        width: The number of outputs for each example, or 0 if it is only for prediction.
        code_digest: As in `Objective`. It is empty if none of the code is a user's.
        passes: The forward pass in evaluation mode, and for training also in training mode. There
            are none unless the objective `needs_tracing`.
    """

    width: int
    code_digest: bytes
    passes: list[ForwardPass]


def needs_tracing(objective: Objective, batches: Batches) -> bool:
    """Tells whether the forward pass could have changed since a compile, or could fail a check."""
    # The library's own modules are right under any division, but may be deeper than a fan-out.
    return runs_user_code(objective) or isinstance(batches.sampler, NeighborSampler)


def infer_shapes(objective: Objective, batch: DeviceBatch, given: Variables | None) -> tuple:
    """Returns the shapes of the objective's first variables, and of the examples' outputs."""
    key = jax.eval_shape(jax.random.key, 0)  # a real one would take two compiles
    return _cached_shapes(objective, batch, key, given)


def trace_module(
    objective: Objective,
    batches: Batches,
    batch: DeviceBatch,
    given: Variables | None,
    training: bool,
) -> ModuleTrace:
    """Traces an objective on one of its batches, from the `given` variables if there are any."""
    is_users = runs_user_code(objective)
    variables = given
    width = 0
    jaxprs = []
    if training:
        if is_users:
            init, (variables, outputs) = trace_anew(Objective.init, return_shape=True)(
                objective, batch, jax.random.key(0), given
            )
            jaxprs.append(init)
        else:
            variables, outputs = infer_shapes(objective, batch, given)
        width = jax.tree.leaves(outputs)[0].shape[-1]
    if not needs_tracing(objective, batches):
        return ModuleTrace(width, b"", [])

    local_batch = _describe_local_batch(batches, batch)
    modes = (False, True) if training else (False,)
    passes = [_trace_pass(objective, batches, local_batch, variables, train) for train in modes]
    if not is_users:
        return ModuleTrace(width, b"", passes)
    jaxprs += [forward.jaxpr for forward in passes]
    if training and has_candidates(objective.module):
        trace = trace_anew(Objective.read_candidates, axis_env=_list_mesh_axes(batches))
        jaxprs.append(trace(objective, local_batch, variables))
    return ModuleTrace(width, digest_jaxprs(jaxprs), passes)


def reads_number_of_rows(forward: ForwardPass) -> bool:
    """Tells whether a pass on the stand-in computes something else when there are only a few rows.

    A module that fails on so few rows gives False, since it may need some, as a `top_k` does.
    """
    assert forward.retrace is not None
    try:
        on_few_rows = forward.retrace(_FEW_ROWS)
    except Exception:
        return False
    return compute_signature(on_few_rows) != compute_signature(forward.jaxpr)


def digest_jaxprs(jaxprs: list) -> bytes:
    """Hashes all that some jaxprs compute, with the values that they close over."""
    return digest([list(contents(jaxpr)) for jaxpr in jaxprs])


def trace_anew(function: Any, **options: Any) -> Any:
    """Returns `jax.make_jaxpr(function, **options)`, but never reuses an earlier trace.

    JAX caches traces by function, so it would miss a change in a closed-over value.
    """
    return jax.make_jaxpr(lambda *arguments: function(*arguments), **options)


def _trace_pass(
    objective: Objective, batches: Batches, batch: DeviceBatch, variables: Any, train: bool
) -> ForwardPass:
    """Traces the forward pass on the stand-in if the graph is divided, and else on the `batch`.

    The graph is divided if it is padded, sampled or sharded, and the stand-in is the batch with the
    prime row counts of `ROWS`. Only a trace of the stand-in has `flows`. If that trace fails, the
    result is the trace of `batch`, with the exception in `size_error`.
    """
    if find_division(batches) is None:
        return _trace_forward(objective, batches, batch, variables, train)
    stand_in, flows = make_stand_in(batches, batch, ROWS)

    def retrace(rows: dict[str, int]) -> Any:
        """Returns the jaxpr for a stand-in with these numbers of rows."""
        resized, _ = make_stand_in(batches, batch, rows)
        return _trace_forward(objective, batches, resized, variables, train).jaxpr

    try:
        forward = _trace_forward(objective, batches, stand_in, variables, train)
    except Exception as error:
        # If the real sizes fail too, this raises the real cause.
        on_real_sizes = _trace_forward(objective, batches, batch, variables, train)
        return on_real_sizes._replace(size_error=error)
    return forward._replace(flows=flows, retrace=retrace)


def _trace_forward(
    objective: Objective, batches: Batches, batch: DeviceBatch, variables: Any, train: bool
) -> ForwardPass:
    """Traces `Objective.forward` on the shapes in `batch`. The result has no `flows`."""
    has_dropout = False
    drops = False

    def note_dropout(call: Any, arguments: tuple, options: dict, context: Any) -> Any:
        nonlocal has_dropout, drops
        output = call(*arguments, **options)
        if context.method_name == "__call__" and _applies_dropout(context.module, batch.graph):
            has_dropout = True
            drops |= _has_dropped(context.module, arguments, options, output)
        return output

    def forward(batch: DeviceBatch, objective: Objective, variables: Any, key: Any) -> Any:
        with nn.intercept_methods(note_dropout):
            _, outputs, updated = objective.forward(batch, variables, key)
        return outputs, updated

    key = jax.random.key(0) if train else None
    trace = jax.make_jaxpr(forward, axis_env=_list_mesh_axes(batches))
    jaxpr = trace(batch, objective, variables, key)
    return ForwardPass(jaxpr, train, has_dropout, drops, flows=[])


def _applies_dropout(module: nn.Module, graph: Any) -> bool:
    """Tells whether this module itself has a dropout rate above 0.

    Linen submodules are not searched. `graph` is used only to build a wrapped NNX module.
    """
    if isinstance(module, Shell):
        return any(map(is_nonzero, dropout_rates(module).values()))
    is_nnx_adapter = hasattr(type(module), "definition") and hasattr(module, "nnx_class")
    if is_nnx_adapter:
        return module.definition(graph).has_dropout
    return isinstance(module, nn.Dropout) and is_nonzero(module.rate)


def _has_dropped(module: nn.Module, arguments: tuple, options: dict, output: Any) -> bool:
    """Tells whether this call of a module with a dropout rate was made with its dropout on.

    A `Dropout` with a key or a stream of its own gives False, since that is taken to be meant.
    """
    if not isinstance(module, nn.Dropout):
        return options.get("train") is True
    if module.rng_collection != "dropout" or options.get("rng") is not None:
        return False
    # When it is off, it returns the very array that it was given.
    return not any(output is given for given in [*arguments, *options.values()])


def _describe_local_batch(batches: Batches, batch: DeviceBatch) -> DeviceBatch:
    """Returns one device's shard of a batch, with `ShapeDtypeStruct`s for arrays and no labels."""
    first_axis = 0 if batches.mesh is None else 1

    def describe(array: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(np.shape(array)[first_axis:], jax.typeof(array).dtype)

    return jax.tree.map(describe, dataclasses.replace(batch, labels=None))


def _list_mesh_axes(batches: Batches) -> list[tuple[str, int]]:
    """Lists the (name, size) of the axis that a sharded graph's module communicates on, if any."""
    if batches.is_sharded:
        return [(AXIS, batches.num_devices)]
    return []
