"""Refusing a module whose result would change with padding, a sampler or a mesh."""

import math
from pathlib import Path
from typing import NoReturn

from jax.extend.source_info_util import summarize

from gnnjax._networks.calling import takes_mode
from gnnjax.ops._jaxprs import steps
from gnnjax.sample import NeighborSampler
from gnnjax.train._checks import trial
from gnnjax.train._checks.divisions import MESH, NODES, PADDING, Division, find_division
from gnnjax.train._checks.flow import UNCOUNTED_HOPS, Flow, Mixing, follow, join
from gnnjax.train._checks.tracing import ForwardPass, ModuleTrace, reads_number_of_rows
from gnnjax.train._checks.user_code import has_user_code, runs_user_code
from gnnjax.train._engine import (
    Batches,
    Objective,
    Variables,
    get_class_name,
    predicts_by_layer,
)

_WAY_OUT = "If this is intended, pass check=False"


def check_module(
    objective: Objective, batches: Batches, given: Variables | None, trace: ModuleTrace
) -> None:
    """Raises a ValueError if the model or the readout would be wrong on these batches.

    Args:
        objective: The model and the task.
        batches: How the graph will be handed to them.
        given: The variables, if there are any yet.
        trace: What `trace_module` found for those three.
    """
    division = find_division(batches)
    for forward in trace.passes:
        if forward.train:
            _check_dropout(objective, forward)
        elif forward.drops:
            raise ValueError(
                f"{get_class_name(objective.module)} keeps dropout on outside training; let its "
                "__call__ take train, and give its Dropout deterministic=not train. "
                f"{_WAY_OUT}, as for Monte Carlo dropout"
            )
        if division is None:
            continue
        if forward.size_error is None:
            _check_mixing(objective, batches, given, division, forward, trace.passes[0])
        elif division is not PADDING:  # a padded graph has one size, so a module may depend on it
            cause = "it works only for one fixed number of rows"
            advice = "take sizes from the arrays, and index per-node parameters by node_ids"
            _refuse(objective, division, cause, advice, forward.size_error)


def _check_dropout(objective: Objective, forward: ForwardPass) -> None:
    """Refuses a model that has dropout, yet draws no random bits in its training pass.

    A model whose `__call__` takes the mode, such as `train`, always passes this check.
    """
    draws_bits = any(step.primitive.name == "random_bits" for step in steps(forward.jaxpr))
    if forward.has_dropout and not draws_bits and not takes_mode(objective.module):
        raise ValueError(
            f"{get_class_name(objective.module)} has dropout that stays off in training; let its "
            "__call__ take the mode as train, training or deterministic, and pass that on. "
            f"{_WAY_OUT}"
        )


def _check_mixing(
    objective: Objective,
    batches: Batches,
    given: Variables | None,
    division: Division,
    forward: ForwardPass,
    evaluation: ForwardPass,
) -> None:
    """Refuses a module whose forward pass mixes rows, or reads hops, that the division breaks.

    A division is a way to hand the graph over: padded, sampled or sharded. A mixing that the trace
    cannot classify is settled by running the module on a small graph. `given` holds the model's
    variables, or is None if it has none yet. `evaluation` is the pass in evaluation mode.
    """
    jaxpr = forward.jaxpr
    train = forward.train
    results = _follow_pass(forward)
    combined = join(results)
    mixings = sorted(combined.mixings | combined.totals, key=_describe_mixing)

    wrong = division.wrong_in_training if train else division.wrong_in_prediction
    for mixing in mixings:
        if mixing.kind not in wrong:
            continue
        advice = division.advice
        if mixing.kind == "all" and division is not MESH:
            mask = f"{mixing.rows[:-1]}_mask"
            advice = f"name {mask} in its __call__ and use it, as in mask={mask}[:, None]"
        _refuse(objective, division, _describe_mixing(mixing), advice)

    # Prediction layer by layer reads all the edges, whatever the fan-out.
    reads_all_edges = not train and predicts_by_layer(objective.module, batches.sampler)
    if division is NODES and not reads_all_edges:
        hops = results[0].hops
        is_uncounted = UNCOUNTED_HOPS <= hops < math.inf
        if not (is_uncounted and _loop_fits_fanout(objective, batches, given, forward, evaluation)):
            _check_hops(objective, hops, len(getattr(batches.sampler, "fanout", ())))

    unknown = [mixing for mixing in mixings if mixing.kind == "unknown"]
    if unknown:
        solves_ode = any(step.params.get("name") == "diffeqsolve" for step in steps(jaxpr))
        if trial.changes_when_divided(objective, batches, given, division, train, solves_ode):
            _refuse(objective, division, _describe_mixing(unknown[0]), division.advice)
    elif runs_user_code(objective) and reads_number_of_rows(forward):
        cause = "it depends on the number of rows, as through len(x)"
        advice = "count each graph's nodes by graph.n_node, or the real ones by node_mask.sum()"
        _refuse(objective, division, cause, advice)


def _follow_pass(forward: ForwardPass) -> list[Flow]:
    """Returns the flows of the outputs of a pass on the stand-in, with the examples' first."""
    of_variables = [Flow()] * (len(forward.jaxpr.in_avals) - len(forward.flows))
    return follow(forward.jaxpr, forward.flows + of_variables)


def _loop_fits_fanout(
    objective: Objective,
    batches: Batches,
    given: Variables | None,
    forward: ForwardPass,
    evaluation: ForwardPass,
) -> bool:
    """Tells whether a loop whose length the trace does not show stays within the sampler's hops.

    A solver's fixed steps are such a loop. It is tried in evaluation mode, so one that only the
    training pass has gives False, as does a sampler with no fan-out.
    """
    if not isinstance(batches.sampler, NeighborSampler):
        return False
    if forward.train:
        # The pass in evaluation mode was checked first, and so has had the trial.
        was_tried = not predicts_by_layer(objective.module, batches.sampler)
        return was_tried and _follow_pass(evaluation)[0].hops >= UNCOUNTED_HOPS
    return not trial.reads_beyond_fanout(objective, batches, given)


def _check_hops(objective: Objective, hops: float, sampled_hops: int) -> None:
    """Refuses a module that reads more hops around a node than the sampler draws."""
    if hops == math.inf:
        _refuse(objective, NODES, "it reads outgoing edges", "give it the whole graph, or a mesh")
    if hops >= UNCOUNTED_HOPS:
        cause = f"a loop in it, such as an ODE's, goes beyond the sampler's {sampled_hops} hops"
        advice = (
            "give it the whole graph, or take fixed steps and have an entry in fanout for each "
            "hop. A sender's degree counts as a hop"
        )
        _refuse(objective, NODES, cause, advice)
    if hops > sampled_hops:
        cause = f"it reads {hops} hops around a node, and the sampler draws {sampled_hops}"
        advice = (
            f"use a NeighborSampler with {hops} entries in fanout. A sender's degree counts as a "
            "hop, unless __call__ names degrees or, for ops.gcn_weights, weighted_degrees"
        )
        _refuse(objective, NODES, cause, advice)


def _describe_mixing(mixing: Mixing) -> str:
    """Says for a message which step mixes rows, where it is in the user's code, and how."""
    step = f"its {mixing.step}"
    if mixing.source:
        step += f" at {Path(summarize(mixing.source)).name}"
    effects = {
        "all": f"combines all the {mixing.rows}, including the padding",
        "real": f"combines all the {mixing.rows} that are in the batch or on the device",
        "graph": "needs all of a graph's nodes",
        "unknown": "depends on the other rows",
    }
    return f"{step} {effects[mixing.kind]}"


def _refuse(
    objective: Objective,
    division: Division,
    cause: str,
    advice: str,
    error: Exception | None = None,
) -> NoReturn:
    """Raises the error that says that the module gives another result under the division.

    The ValueError's message has "`cause`; `advice`" and the way out, and it is raised from `error`.
    """
    subject = get_class_name(objective.module)
    if has_user_code(objective.task.readout):
        subject += f", with its readout {get_class_name(objective.task.readout)},"
    message = f"{subject} gives another result {division.place}: {cause}; {advice}. {_WAY_OUT}"
    raise ValueError(message) from error
