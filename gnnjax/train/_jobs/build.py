"""Building a job from a model, a task, labels and hyperparameters."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from gnnjax._arrays import Tensor
from gnnjax.tasks import METRICS, Classes, Examples, Metric, Task
from gnnjax.train._checks import (
    digest_jaxprs,
    has_user_code,
    infer_shapes,
    is_user_class,
    runs_user_code,
    trace_anew,
)
from gnnjax.train._engine import (
    Batches,
    Callback,
    Consistency,
    Job,
    Objective,
    Variables,
    digest,
    draw_epoch,
)
from gnnjax.train._jobs.inspection import inspect_objective
from gnnjax.train._jobs.metrics import check_metric, choose_metric


def build_job(
    model: nn.Module,
    task: Task,
    batches: Batches,
    labels: Any,
    *,
    train_mask: Tensor,
    val_mask: Tensor | None,
    pairs: Tensor | None,
    optimizer: optax.GradientTransformation,
    epochs: int,
    patience: int | None,
    monitor: str,
    metric: str | Metric | None,
    consistency: Consistency | None,
    seed: int,
    check: bool,
    variables: Variables | None = None,
    frozen: Sequence[str] = (),
    callback: Callback | None = None,
    traced_settings: Sequence[str] = (),
    hyperparameters: Mapping[str, float] | None = None,
    train_size: int | None = None,
    val_size: int | None = None,
) -> Job:
    """Checks that a run's parts fit together, and returns its job. Nothing is compiled yet.

    The arguments are as in `fit`, except for the last four. Those let many runs share a program.

    Args:
        traced_settings: The model's fields to pass as data, if the model can take them so.
        hyperparameters: New values for those that the optimizer keeps in its state.
        train_size: The length to pad a full batch of training examples to.
        val_size: The same for the validation examples.
    """
    graph = batches.graph
    train = task.examples(graph, labels, np.asarray(train_mask), pairs=pairs, part="train")
    val = None
    if val_mask is not None:
        val = task.examples(graph, labels, val_mask, pairs=pairs, part="val")
    if consistency is not None:
        _check_consistency(consistency, task, batches)

    objective = _make_objective(model, task, batches, train, variables, traced_settings, check)
    objective = objective.replace(
        metric=choose_metric(objective, metric, train, val),
        measured={name: np.asarray(value) for name, value in task.measure(train).items()},
        consistency=consistency,
    )
    if val is not None:
        check_metric(objective, val, "val_mask")
    objective = _add_scoring_to_digest(objective, train, val)

    if has_user_code(task.readout):
        # It has not been checked for what padded examples would do to it.
        train_size = None
        val_size = None
    return Job(
        objective=objective,
        batches=batches,
        train=train,
        val=val,
        optimizer=optimizer,
        epochs=epochs,
        patience=patience,
        monitor=monitor,
        seed=seed,
        variables=variables,
        frozen=frozen,
        hyperparameters={name: np.float32(x) for name, x in (hyperparameters or {}).items()},
        train_size=train_size,
        val_size=val_size,
        callback=callback,
    )


def identify_job(job: Job) -> bytes:
    """Hashes the data and the hyperparameters that a job's checkpoint must have been made with."""
    objective = job.objective
    batches = job.batches
    sampling = [getattr(batches.sampler, x, None) for x in ("batch_size", "fanout", "context")]
    examples = [(part.rows, part.labels) for part in (job.train, job.val) if part is not None]
    data: tuple = (batches.graph, batches.user_inputs, sampling, examples, job.variables)
    if batches.hidden_edges is not None:
        data += (batches.hidden_edges,)
    # An objective's leaves are only its data, so its static fields are listed too.
    model = (objective, objective.module, objective.task, objective.metric_name)
    settings = (dict(job.hyperparameters), job.monitor, job.frozen, job.seed)
    return digest((data, model, settings))


def count_largest(masks: Iterable[Tensor | None]) -> int:
    """Returns the most examples that any of the masks selects: the size to pad them all to."""
    return max(0 if mask is None else int(np.count_nonzero(mask)) for mask in masks)


def tag_with_run(callback: Callback | None, run: int) -> Callback | None:
    """Wraps a callback so that each dict it gets also has the index of the "run"."""
    if callback is None:
        return None
    return lambda numbers: callback({"run": run} | numbers)


def _make_objective(
    model: nn.Module,
    task: Task,
    batches: Batches,
    train: Examples,
    variables: Variables | None,
    traced_settings: Sequence[str],
    check: bool,
) -> Objective:
    """Makes the traced and checked objective of a model and a task, with no metric yet.

    `traced_settings` names the model's numeric fields to pass as data, so that runs which differ
    only in those share a compiled program. They stay fixed if a user's code needs plain numbers.
    With `check` false, the module is traced but not checked.
    """
    batch = next(draw_epoch(task, batches, train, np.random.default_rng(0)))

    def inspect(objective: Objective) -> Objective:
        return inspect_objective(objective, batches, batch, variables, training=True, check=check)

    plain = Objective(model, task, mesh=batches.mesh)
    if not traced_settings:
        return inspect(plain)
    blanks: dict[str, Any] = dict.fromkeys(traced_settings)
    values = {name: np.asarray(getattr(model, name), np.float32) for name in traced_settings}
    as_data = {"module": model.clone(**blanks), "traced_settings": values}
    if not runs_user_code(plain):
        return inspect(plain).replace(**as_data)

    # A user's code is traced with the hyperparameters as data, to keep their values out of its
    # digest.
    infer_shapes(plain, batch, variables)  # lets the model check the values while it can see them
    try:
        return inspect(plain.replace(**as_data))
    except jax.errors.JAXTypeError:
        # The model needs plain numbers, as `linen.Dropout` does, so each run compiles its own.
        return inspect(plain)


def _add_scoring_to_digest(
    objective: Objective, train: Examples, val: Examples | None
) -> Objective:
    """Extends the objective's `code_digest` by the user's loss and metric, if there are any.

    A change to either, or to a value that it closes over, then compiles anew.

    They are traced on the shapes of `val`, and a user's `Task` class counts as a loss. Without
    `val`, only a loss is traced, on `train`, and only if the task keeps the default `total_loss`.
    """
    task = objective.task
    has_user_loss = task.loss is not None or is_user_class(task)
    has_user_metric = objective.metric not in (None, *METRICS.values())
    if val is not None:
        if not (has_user_loss or has_user_metric):
            return objective
        examples = val
    else:
        # With no validation, a task's own `total_loss` may take outputs that are no plain array.
        is_plain = isinstance(train.labels, np.ndarray) and type(task).total_loss is Task.total_loss
        if not (has_user_loss and is_plain):
            return objective
        examples = train

    count = len(examples.rows)
    width = objective.width
    if objective.needs_ranks:
        width += 2  # the columns from `Task.rank`
    outputs = jax.ShapeDtypeStruct((1, count, width), np.float32)
    without_jit = Objective.select_candidate.__wrapped__  # type: ignore[attr-defined]
    jaxpr = trace_anew(without_jit)(objective, outputs, {}, examples.labels, np.ones(count, bool))
    return objective.replace(code_digest=objective.code_digest + digest_jaxprs([jaxpr]))


def _check_consistency(consistency: Consistency, task: Task, batches: Batches) -> None:
    """Refuses a consistency loss that has bad values, or that cannot apply to this run."""
    if not isinstance(consistency, Consistency):
        raise TypeError(f"consistency must be a train.Consistency, got {consistency!r}")
    if not (float(consistency.weight) >= 0 and float(consistency.temperature) > 0):
        raise ValueError(
            f"consistency needs a weight of 0 or more and a temperature above 0, got {consistency}"
        )
    if not isinstance(task, Classes) or task.of != "nodes" or task.readout is not None:
        raise ValueError("consistency is for node classification, with no readout")
    if batches.are_mini_batches or (batches.cutter is not None and batches.mesh is not None):
        raise ValueError("consistency needs every node in each step, so it cannot use mini-batches")
