"""Refusing a module whose result would change with padding, a sampler or a mesh.

Each of those *divides* the graph, so that the module no longer sees exactly the whole of it. That
is harmless if the module moves rows only along the edges. It is wrong if the module, say, averages
over all the rows that it is given.
"""

import math
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import flax.linen as nn
import jax
import numpy as np
from jax.extend.source_info_util import summarize

from gnnjax._arrays import is_nonzero
from gnnjax._networks.calling import dropout_rates, takes_mode
from gnnjax._networks.linen import Shell
from gnnjax.ops._jaxprs import steps
from gnnjax.sample import ContextSampler, GraphSampler, NeighborSampler
from gnnjax.train._checks import trial
from gnnjax.train._checks.flow import Flow, Mixing, follow, join
from gnnjax.train._checks.stand_in import make_stand_in
from gnnjax.train._checks.tracing import Signature, describe_local_batch, trace_forward
from gnnjax.train._checks.user_code import has_user_code, runs_user_code
from gnnjax.train._engine import (
    Batches,
    DeviceBatch,
    Objective,
    Variables,
    get_class_name,
    predicts_by_layer,
)


class _Division(NamedTuple):
    """One way to divide a graph, and what a module must not do under it.

    Attributes:
        name: What `trial` calls it.
        wrong_in_prediction: The kinds of `Mixing` that change the result.
        wrong_in_training: The same in training, where a norm may use a batch's own statistics.
        place: Its description in a message.
        advice: What the message says to do.
    """

    name: str
    wrong_in_prediction: frozenset[str]
    wrong_in_training: frozenset[str]
    place: str
    advice: str


_PADDING = _Division(
    name="padding",
    wrong_in_prediction=frozenset({"all"}),
    wrong_in_training=frozenset({"all"}),
    place="on a padded graph",
    advice="keep to the rows in node_mask and edge_mask",
)
_GRAPHS = _Division(
    name="graphs",
    wrong_in_prediction=frozenset({"all", "real"}),
    wrong_in_training=frozenset({"all"}),
    place="in a batch of graphs",
    advice="combine only each graph's own nodes, as ops.pool does",
)
_NODES = _Division(
    name="nodes",
    wrong_in_prediction=frozenset({"all", "real", "graph"}),
    wrong_in_training=frozenset({"all", "graph"}),
    place="on a sample of the nodes",
    advice="use only ops along the edges, or the whole graph",
)
_MESH = _Division(
    name="mesh",
    wrong_in_prediction=frozenset({"all", "real", "graph"}),
    wrong_in_training=frozenset({"all", "real", "graph"}),
    place="on a mesh, where a device holds only some of the nodes",
    advice=(
        "combine nodes through ops.gather, ops.aggregate, ops.attend, ops.pool or, with node_mask, "
        "ops.sum_over_devices; or leave out mesh"
    ),
)


def needs_checks(objective: Objective, batches: Batches) -> bool:
    """Tells whether `check_module` could refuse this objective on these batches."""
    # The library's own modules are right under any division, but may be deeper than a fan-out.
    return runs_user_code(objective) or isinstance(batches.sampler, NeighborSampler)


def check_module(
    objective: Objective,
    batches: Batches,
    batch: DeviceBatch,
    given: Variables | None,
    signature: Signature,
    training: bool,
) -> None:
    """Raises a ValueError if the model or the readout would be wrong on these batches.

    Args:
        objective: The model and the task.
        batches: How the graph will be handed to them.
        batch: One of those batches.
        given: The variables, if there are any yet.
        signature: What `trace_signature` found for the objective.
        training: Check training too, and not only prediction.
    """
    if not needs_checks(objective, batches):
        return
    local_batch = describe_local_batch(batches, batch)
    if training:
        _check_dropout(objective, batches, local_batch, signature.variables)
    division = _find_division(batches)
    if division is None:
        return

    stand_in, flows = make_stand_in(batches, local_batch)
    for train in (False, True) if training else (False,):
        key = jax.random.key(0) if train else None
        try:
            jaxpr = trace_forward(objective, batches, stand_in, signature.variables, key)
        except Exception as error:
            # If the real sizes fail too, this raises the real cause.
            trace_forward(objective, batches, local_batch, signature.variables, key)
            if division is _PADDING:
                continue  # a padded graph has one size, so the module may depend on it
            advice = (
                "take sizes from the arrays, and look the weights of single nodes up by node_ids"
            )
            _refuse(objective, division, "it fits only one number of rows", advice, error)
        _check_trace(objective, batches, given, division, jaxpr, flows, train)


def _find_division(batches: Batches) -> _Division | None:
    """Returns how these batches divide the graph, or None if the module sees it as it is."""
    if batches.is_sharded:
        return _MESH if batches.num_devices > 1 else _PADDING
    if isinstance(batches.sampler, GraphSampler):
        return _GRAPHS
    if isinstance(batches.sampler, NeighborSampler | ContextSampler):
        return _NODES
    if not np.all(batches.user_inputs.get("node_mask", True)):
        return _PADDING
    return None


def _check_dropout(
    objective: Objective, batches: Batches, batch: DeviceBatch, variables: Any
) -> None:
    """Refuses a model that has dropout, but has no way to learn that it is training."""
    if takes_mode(objective.module):
        return
    has_dropout = False

    def note_dropout(call: Any, arguments: tuple, options: dict, context: Any) -> Any:
        nonlocal has_dropout
        if context.method_name == "__call__":
            has_dropout |= _applies_dropout(context.module, batch.graph)
        return call(*arguments, **options)

    with nn.intercept_methods(note_dropout):
        jaxpr = trace_forward(objective, batches, batch, variables, jax.random.key(0))
    draws_bits = any(step.primitive.name == "random_bits" for step in steps(jaxpr))
    if has_dropout and not draws_bits:
        raise ValueError(
            f"{get_class_name(objective.module)} has dropout that stays off in training; let its "
            "__call__ take the mode as train, training or deterministic, and hand that on"
        )


def _applies_dropout(module: nn.Module, graph: Any) -> bool:
    """Tells whether this module itself has a dropout rate above 0."""
    if isinstance(module, Shell):
        return any(map(is_nonzero, dropout_rates(module).values()))
    is_nnx_adapter = hasattr(type(module), "definition") and hasattr(module, "nnx_class")
    if is_nnx_adapter:
        return module.definition(graph).has_dropout
    return isinstance(module, nn.Dropout) and is_nonzero(module.rate)


def _check_trace(
    objective: Objective,
    batches: Batches,
    given: Variables | None,
    division: _Division,
    jaxpr: Any,
    flows: list[Flow],
    train: bool,
) -> None:
    """Refuses the module if its forward pass mixes rows, or reads hops, that the division breaks.

    `jaxpr` was traced on the stand-in batch, and `flows` describe that batch's arrays.

    `train` says whether it is the trace of training mode.
    """
    of_variables = [Flow()] * (len(jaxpr.in_avals) - len(flows))
    results = follow(jaxpr, flows + of_variables)
    combined = join(results)
    mixings = sorted(combined.mixings | combined.totals, key=_describe_mixing)

    wrong = division.wrong_in_training if train else division.wrong_in_prediction
    for mixing in mixings:
        if mixing.kind not in wrong:
            continue
        advice = division.advice
        if mixing.kind == "all" and division is not _MESH:
            mask = f"{mixing.rows[:-1]}_mask"
            advice = f"name {mask} in its __call__ and use it, as in mask={mask}[:, None]"
        _refuse(objective, division, _describe_mixing(mixing), advice)

    # Prediction layer by layer reads all the edges, whatever the fan-out.
    reads_all_edges = not train and predicts_by_layer(objective.module, batches.sampler)
    if division is _NODES and not reads_all_edges:
        _check_hops(objective, results[0].hops, len(getattr(batches.sampler, "fanout", ())))

    unknown = [mixing for mixing in mixings if mixing.kind == "unknown"]
    if unknown:
        solves_ode = any(step.params.get("name") == "diffeqsolve" for step in steps(jaxpr))
        if trial.changes_when_divided(objective, batches, given, division.name, train, solves_ode):
            _refuse(objective, division, _describe_mixing(unknown[0]), division.advice)


def _check_hops(objective: Objective, hops: float, sampled_hops: int) -> None:
    """Refuses a module that reads more hops around a node than the sampler draws."""
    if hops == math.inf:
        cause = "it reads outgoing edges, or goes on for no fixed number of hops, as an ODE does"
        _refuse(objective, _NODES, cause, "give it the whole graph, or a mesh")
    if hops > sampled_hops:
        cause = f"it reads {hops} hops around a node, and the sampler draws {sampled_hops}"
        advice = (
            f"use a NeighborSampler with {hops} entries in fanout. A sender's degree counts as a "
            "hop, unless __call__ names degrees or, for ops.gcn_weights, weighted_degrees"
        )
        _refuse(objective, _NODES, cause, advice)


def _describe_mixing(mixing: Mixing) -> str:
    """Says for a message which step mixes rows, where it is in the user's code, and how."""
    step = f"its {mixing.step}"
    if mixing.source:
        step += f" at {Path(summarize(mixing.source)).name}"
    effects = {
        "all": f"takes in all the {mixing.rows}, the padding too",
        "real": f"takes in all the {mixing.rows} that happen to be there",
        "graph": "needs all of a graph's nodes",
        "unknown": "depends on the other rows",
    }
    return f"{step} {effects[mixing.kind]}"


def _refuse(
    objective: Objective,
    division: _Division,
    cause: str,
    advice: str,
    error: Exception | None = None,
) -> NoReturn:
    """Raises the error that says that the module gives another result under the division."""
    subject = get_class_name(objective.module)
    if has_user_code(objective.task.readout):
        subject += f", with its readout {get_class_name(objective.task.readout)},"
    message = f"{subject} gives another result {division.place}: {cause}; {advice}"
    raise ValueError(message) from error
