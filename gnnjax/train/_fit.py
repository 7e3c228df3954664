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
    """Trains a model on a task, and returns the variables of the best validation epoch.

    An epoch is one update on the whole graph, or one update per mini-batch, followed by a
    validation pass. Only the labels in the two masks are read. A later call with an equal model,
    the same optimizer object and the same shapes reuses the compiled program.

    Before the first step, the module is checked. If padding, a sampler or a mesh would change its
    result, `fit` raises an error that names the cause. `docs/reference/contract.md`
    describes these checks, and how the module is called.

    Args:
        model: A Flax Linen or NNX module. It is called as `model(graph, **inputs)`, and also gets
            any of `train`, `node_mask`, `edge_mask`, `node_ids`, `degrees` and the contract's other
            arguments that its `__call__` names. It must return one output per node, such as logits
            `[N, C]`: as an array, as a graph's `nodes`, or as an object's `logits` attribute. An
            NNX module supplies the initial weights and is not modified; use `nnx.load` to write the
            result back into it.
        graph: The graph, which may be batched or padded, for full-batch training; or a
            `sample.Sampler` for mini-batch training.
        labels: `[M, ...]`, with a row for each node, edge, graph or pair, depending on the task.
            The default task takes integer classes `[N]`, or zeros and ones `[N, C]` for multi-label
            classification.
        train_mask: `[M]`, true for the training examples.
        val_mask: `[M]`, true for the validation examples, which choose the best epoch. With None,
            all the epochs run and the last one is kept.
        optimizer: Any optax optimizer.
        task: What to learn, which defines the loss and the readout. The default is
            `tasks.Classes()`, which is node classification.
        pairs: `[M, 2]` node indices, which are the examples of a task on pairs, such as link
            prediction.
        inputs: Further keyword arguments for the model, such as `context` or `node_mask`. A sampler
            or a mesh slices those that have a row per node or per edge along with the graph.
        epochs: The maximum number of epochs.
        patience: The number of epochs without improvement after which training stops. None turns
            early stopping off.
        monitor: What must improve on the validation set. `"score"` is the metric, with ties going
            to the lower loss, and `"loss"` is the loss. With `"both"`, an improvement in either
            resets the patience, and an epoch is kept only if it is the best in both. `"last"` runs
            all the epochs and keeps the last one.
        metric: The validation metric: a name in `tasks.METRICS`, `"loss"`, or a `tasks.Metric` of
            your own. The default is the task's first metric, such as `"accuracy"`, `"micro_f1"` or
            `"rmse"`.
        consistency: Adds consistency regularisation, an auxiliary loss on all the nodes. It needs
            full-batch node classification.
        seed: The seed of the initial parameters, the dropout and the mini-batches.
        variables: Variables to start from, instead of those from `model.init`.
        frozen: Top-level keys of `variables["params"]` whose parameters are not updated.
        mesh: A device mesh to train on. With a sampler, each mini-batch is split over the devices.
            Otherwise the graph is sharded over them.
        prepare: Whether to apply `graph.prepare` to the graph or to each mini-batch. By default it
            is applied, except to mini-batches on a CPU and to a sharded graph.
        checkpoint: A file for the training state, which is written about every ten seconds and at
            the end. If the file exists, training resumes from it, and gives the same result as an
            uninterrupted run.
        callback: A function that is called for each epoch with a dict of numbers: `"epoch"`, and
            that epoch's entries of `Fit.history`. An experiment logger's `log` method will do.
            Calls come in order, and may lag behind training by about half a second. If it raises
            `StopIteration`, training ends and the best epoch so far is returned.
        progress: Whether to show a progress bar on standard error.
        check: Whether to check the module. Pass False to train one that fails the checks on
            purpose, such as a model that is deeper than its sampler.

    Returns:
        A `Fit` with the best epoch's variables, the index of that epoch, and the history of losses
            and validation scores.

    Raises:
        ValueError: The labels, the masks or the model's outputs do not fit the task, the module
            fails the checks, or the checkpoint belongs to a different run.
        FloatingPointError: A loss became NaN or infinite. The error's `fit` attribute is the result
            of the earlier epochs, or None if there were none.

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
    """Trains R runs of `fit` together, with different seeds, splits or hyperparameters.

    The runs share one compiled program where they can, and each has its own early stopping. They
    are vmapped in groups, and a group is spread over this process's devices. Each result equals
    that of the same run on its own, up to rounding. The arguments that are not listed here are as
    in `fit`.

    Args:
        model: A module, its class, or a `functools.partial` of its class. An NNX class is given
            `rngs`, and also `in_features` and `edge_features` if its constructor names them. An NNX
            instance is rebuilt from its attributes for each run. If the rebuilt module differs from
            yours, `fit_many` raises an error; pass the class instead.
        train_mask: `[M]` for all the runs, or `[R, M]` to give each run its own split.
        val_mask: `[M]`, `[R, M]` or None, in the same way.
        seeds: The R seeds, one per run. A seed also initialises its run's weights, unless
            `variables` are given.
        settings: The hyperparameters that vary, as a mapping from a name to R values. A name is a
            numeric field of the model, such as a dropout rate, `beta` or `t1`, or a hyperparameter
            of an optimizer made with `optax.inject_hyperparams`.
        group_size: The maximum number of runs to train at once. The default is as many as fit in
            the accelerators' memory, or one per device on a CPU, where `vmap` gains nothing.
        callback: As in `fit`. Its dict also has the run's index, under `"run"`.

    Returns:
        A `Fit` for each run, in the order of `seeds`.

    Raises:
        FloatingPointError: A run diverged. It is raised after the other runs have finished. Its
            `fits` attribute has every run's result; for a run that diverged, that is the result of
            its earlier epochs, or None.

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

    # A hyperparameter is the model's if the model has a field of that name, and else the
    # optimizer's.
    blueprint = Blueprint.from_model(model)
    of_model = {
        name: np.asarray(settings[name]).tolist()
        for name in blueprint.setting_names
        if name in settings
    }
    of_optimizer = {name: values for name, values in settings.items() if name not in of_model}
    models = [blueprint.build(**_select_run(of_model, run)) for run in range(num_runs)]
    # An integer, such as a width, cannot be traced. Nor can an NNX hyperparameter, which is not a
    # Linen field.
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
    """Picks one run's value of each hyperparameter, from the lists of all the runs' values."""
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
