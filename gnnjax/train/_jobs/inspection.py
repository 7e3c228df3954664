"""Tracing and checking an objective, once for all the runs that share its batches."""

from functools import partial

from gnnjax.train._checks import check_module, trace_module
from gnnjax.train._engine import Batches, DeviceBatch, Objective, Static, Variables


def inspect_objective(
    objective: Objective,
    batches: Batches,
    batch: DeviceBatch,
    given: Variables | None,
    *,
    training: bool,
    check: bool,
) -> Objective:
    """Traces an objective on a batch, and returns it with its `width` and `code_digest` filled in.

    With `check`, it also refuses a module that these batches would make wrong.
    """
    key = (Static(objective.module), Static(objective.task), training)
    trace = batches.compute_once(
        ("trace", key), partial(trace_module, objective, batches, batch, given, training)
    )
    if check:
        batches.compute_once(
            ("check", key), partial(check_module, objective, batches, given, trace)
        )
    return objective.replace(width=trace.width, code_digest=trace.code_digest)
