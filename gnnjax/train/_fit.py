"""Training any Flax module on any task."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import jraph
import numpy as np
import optax
from jax.sharding import Mesh

from gnnjax._arrays import Tensor
from gnnjax._files import PathLike
from gnnjax._networks.calling import is_nnx
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.sample import Sampler
from gnnjax.tasks import Classes, Metric, Task
from gnnjax.train._engine import (
    Blueprint,
    Callback,
    Checkpoint,
    Consistency,
    Diverged,
    Fit,
    Job,
    Module,
    Variables,
    as_linen,
    train_jobs,
)
from gnnjax.train._jobs import (
    build_job,
    count_largest,
    describe_failure_to_learn,
    identify_job,
    make_task_batches,
    tag_with_run,
    warn,
    warn_of_odd_labels,
)


@on_its_own_devices
def fit(
    model: Module,
    graph: jraph.GraphsTuple | Sampler,
    labels: Tensor,
    *,
    train_mask: Tensor,
    val_mask: Tensor | None,
    optimizer: optax.GradientTransformation,
    task: Task | None = None,
    pairs: Tensor | None = None,
    inputs: Mapping[str, object] | None = None,
    epochs: int = 1000,
    patience: int | None = 100,
    monitor: str = "score",
    metric: str | Metric | None = None,
    consistency: Consistency | None = None,
    seed: int = 0,
    variables: Variables | None = None,
    frozen: Sequence[str] = (),
    mesh: Mesh | None = None,
    prepare: bool | None = None,
    checkpoint: PathLike | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    check: bool = True,
) -> Fit:
    """Trains a model on a task, and returns the variables that validated best.

    An epoch is one update, or one for each mini-batch, and a validation pass.
    Only the labels in the two masks are read.
    Later calls with an equal model, the same optimizer and the same shapes are not compiled again.
    A module that padding, a sampler or a mesh would make wrong is refused before the first step.

    Args:
        model: A Linen module; or an NNX one, which training starts from and leaves as it is: see
            `nnx.load`. It is called as `model(graph, **inputs)`, with whatever it names of the
            mode, the masks, `node_ids` and `degrees`: see "Your own module" in the manual. It
            returns a row for each node, such as logits [N, C]: as an array, as a graph's nodes, or
            as a record's `.logits`.
        graph: Any valid graph, also batched or padded; or a `sample.Sampler`, for mini-batches.
        labels: A row for each of the task's examples. By default [N] classes, for a softmax loss;
            or [N, C] zeros and ones, for a sigmoid loss.
        train_mask: True for the examples to learn from.
        val_mask: True for those that choose the best epoch. With None, all the epochs run and the
            last is kept.
        optimizer: Any optax optimizer.
        task: What to learn, with its loss and its readout. By default `tasks.Classes()`, of nodes.
        pairs: [M, 2] nodes: the examples of a task of pairs.
        inputs: Further keyword arguments of the model, such as `context` or `node_mask`. Samplers
            and meshes cut those that have a row for each node or edge along with the graph.
        epochs: The most epochs to run.
        patience: Stop after this many epochs with no improvement. None never stops early.
        monitor: What must improve on validation: "score" (ties go to the lower loss), "loss", or
            "both", where either one restarts the patience and an epoch is kept only if it is the
            best in both. "last" runs all the epochs and keeps the last.
        metric: The score: a name in `tasks.METRICS`, "loss", or a `tasks.Metric` of your own. By
            default the task's first, such as "accuracy", "micro_f1" or "rmse".
        consistency: A further loss, on all nodes, for classes of nodes.
        seed: Decides the initial parameters, the dropout and the mini-batches.
        variables: Start from these, and not from `model.init`.
        frozen: Names in `variables["params"]` that training leaves as they are.
        mesh: Use all its devices: each takes a part of every mini-batch, or else of the graph.
        prepare: Whether to apply `graph.prepare` to the graph or to each mini-batch. By default
            yes, except for mini-batches on a CPU.
        checkpoint: A file that holds the fit's state, written every ten seconds and at the end. If
            it is there, the fit goes on from it, and ends where an uninterrupted one would.
        callback: Gets each epoch's "epoch" and its entries of `Fit.history`, as a dict of numbers,
            in order and within about half a second. A logger's `log` will do. If it raises
            `StopIteration`, training ends there and returns its best epoch.
        progress: Show a bar on standard error.
        check: False skips the checks of the module, for one that you know they would refuse.

    Raises:
        FloatingPointError: A loss became NaN or infinite. Its `fit` is the result of the epochs
            before, or None if there were none.

    Examples:
        >>> data = gnnjax.data.generate(num_nodes=200)
        >>> model = gnnjax.nn.GAT(data.num_classes)
        >>> result = gnnjax.train.fit(
        ...     model, data.graph, data.labels, train_mask=data.train_mask, val_mask=data.val_mask,
        ...     optimizer=optax.adam(0.01), epochs=50, progress=False)
        >>> logits = gnnjax.train.predict(model, result.variables, data.graph)
        >>> print(gnnjax.train.accuracy(logits, data.labels, mask=data.test_mask) > 0.7)
        True
    """
    model, variables = as_linen(model, variables)
    if task is None:
        task = Classes()
    job = build_job(
        model,
        task,
        make_task_batches(model, task, graph, inputs, mesh, prepare),
        labels,
        train_mask=train_mask,
        val_mask=val_mask,
        pairs=pairs,
        optimizer=optimizer,
        epochs=epochs,
        patience=patience,
        monitor=monitor,
        metric=metric,
        consistency=consistency,
        seed=seed,
        check=check,
        variables=variables,
        frozen=frozen,
        callback=callback,
    )
    if checkpoint is not None:
        job = dataclasses.replace(job, checkpoint=Checkpoint(checkpoint, identify_job(job)))
    (outcome,) = _train_with_warnings([job], 1, progress)
    if isinstance(outcome, Diverged):
        raise outcome
    return outcome


@on_its_own_devices
def fit_many(
    model: Module | Callable[..., Module],
    graph: jraph.GraphsTuple | Sampler,
    labels: Tensor,
    *,
    train_mask: Tensor,
    val_mask: Tensor | None,
    optimizer: optax.GradientTransformation,
    task: Task | None = None,
    pairs: Tensor | None = None,
    seeds: Sequence[int],
    settings: Mapping[str, Sequence[float]] | None = None,
    inputs: Mapping[str, object] | None = None,
    epochs: int = 1000,
    patience: int | None = 100,
    monitor: str = "score",
    metric: str | Metric | None = None,
    consistency: Consistency | None = None,
    variables: Variables | None = None,
    frozen: Sequence[str] = (),
    prepare: bool | None = None,
    group_size: int | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    check: bool = True,
) -> list[Fit]:
    """R runs of `fit` with one compile, each with its own early stopping.

    Runs are vmapped in groups, and a group is spread over this process's devices. Each equals the
    same run alone, to rounding. The arguments not listed here are as in `fit`.

    Args:
        model: A module, its class, or a `functools.partial` of that. An NNX class gets `rngs`, and
            `in_features` and `edge_features` if it names them. An NNX module is built again from
            its attributes, and is refused if they do not suffice.
        train_mask: [M], or [R, M] for a split of each run's own.
        val_mask: The same.
        seeds: One for each run. It draws the run's first weights, unless `variables` are given.
        settings: R values for each of: numeric fields of the model, such as a dropout rate, `beta`
            or `t1`; and hyperparameters of an optimizer made with `optax.inject_hyperparams`.
        group_size: The most runs in one program. By default as many as fit in the accelerators'
            memory, or one for each CPU device, where vmap gains nothing.
        callback: As in `fit`, and with the index of the "run".

    Raises:
        FloatingPointError: A run diverged, and the others have ended. Its `fits` has them all: for
            one that diverged, the error's `fit`.

    Examples:
        >>> data = gnnjax.data.generate(num_nodes=200)
        >>> fits = gnnjax.train.fit_many(
        ...     gnnjax.nn.GAT(4), data.graph, data.labels, train_mask=data.train_mask,
        ...     val_mask=data.val_mask, optimizer=optax.inject_hyperparams(optax.adam)(0.01),
        ...     seeds=[0, 0], settings={"learning_rate": [0.0, 0.01]}, epochs=30, progress=False)
        >>> [bool(each.history["val_score"].max() > 0.7) for each in fits]
        [False, True]
    """
    if np.ndim(seeds) != 1 or len(seeds) == 0:
        raise ValueError(f"seeds must list a seed for each run, got {seeds!r}")
    num_runs = len(seeds)
    settings = dict(settings or {})
    for name, values in settings.items():
        if np.shape(values) != (num_runs,):
            raise ValueError(f"settings[{name!r}] must list {num_runs} numbers, one for each seed")
    if task is None:
        task = Classes()
    if variables is not None and is_nnx(model):
        model, _ = as_linen(model, variables)  # no weights are drawn, so it need not be rebuilt

    # A setting is a field of the model if the model has one of that name, and else the optimizer's.
    blueprint = Blueprint.from_model(model)
    of_model = {
        name: np.asarray(settings[name]).tolist()
        for name in blueprint.setting_names
        if name in settings
    }
    of_optimizer = {name: values for name, values in settings.items() if name not in of_model}
    models = [blueprint.build(**_select_run(of_model, run)) for run in range(num_runs)]
    # An integer, such as a width, cannot be data. Nor can an NNX setting, which is no Linen field.
    traced_settings = [
        name
        for name, values in of_model.items()
        if isinstance(values[0], float) and hasattr(models[0], name)
    ]

    batches = make_task_batches(models[0], task, graph, inputs, prepare=prepare)
    train_masks = _list_masks("train_mask", train_mask, num_runs)
    val_masks = _list_masks("val_mask", val_mask, num_runs)
    train_size = count_largest(train_masks)
    val_size = count_largest(val_masks)
    jobs = [
        build_job(
            models[run],
            task,
            batches,
            labels,
            train_mask=train_masks[run],
            val_mask=val_masks[run],
            pairs=pairs,
            optimizer=optimizer,
            epochs=epochs,
            patience=patience,
            monitor=monitor,
            metric=metric,
            consistency=consistency,
            seed=seed,
            check=check,
            variables=variables,
            frozen=frozen,
            callback=tag_with_run(callback, run),
            traced_settings=traced_settings,
            hyperparameters=_select_run(of_optimizer, run),
            train_size=train_size,
            val_size=val_size,
        )
        for run, seed in enumerate(seeds)
    ]
    outcomes = _train_with_warnings(jobs, group_size, progress)
    for run, outcome in enumerate(outcomes):
        if isinstance(outcome, Diverged):
            outcome.args = (f"run {run}: {outcome}",)
            outcome.fits = [each.fit if isinstance(each, Diverged) else each for each in outcomes]
            raise outcome
    return [outcome for outcome in outcomes if isinstance(outcome, Fit)]


def _train_with_warnings(
    jobs: list[Job], group_size: int | None, progress: bool
) -> list[Fit | Diverged]:
    """Trains the jobs, warns of misleading labels or scores, and returns the outcomes in order.

    A job that diverged gives its `Diverged` error, which is not raised. `group_size` is how many
    jobs to train at once, or None to choose that automatically.
    """
    warn_of_odd_labels(jobs[0])
    outcomes = dict(train_jobs(jobs, group_size, progress))
    for index, job in enumerate(jobs):
        outcome = outcomes[index]
        if isinstance(outcome, Fit):
            warning = describe_failure_to_learn(job, outcome)
            if warning is not None:
                warn(warning)
    return [outcomes[index] for index in range(len(jobs))]


def _select_run(settings: Mapping[str, Sequence[float]], run: int) -> dict[str, float]:
    """Picks one run's value of each setting, from the lists of all the runs' values."""
    return {name: values[run] for name, values in settings.items()}


def _list_masks(name: str, mask: Tensor | None, num_runs: int) -> list:
    """Returns a mask for each run: the rows of a 2-D `mask`, or else the same one for all.

    A 2-D mask must have `num_runs` rows, and `name` is what the ValueError calls it otherwise.
    """
    if mask is None or np.ndim(mask) != 2:
        return [mask] * num_runs
    if len(mask) != num_runs:
        raise ValueError(f"{name} has {len(mask)} rows for {num_runs} seeds")
    return list(mask)
