"""Node classification with any Flax module."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jraph
import numpy as np
import optax
from jax.sharding import Mesh

from gnnjax._arrays import Tensor, check_choice
from gnnjax._files import PathLike
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.sample import Sampler
from gnnjax.train._engine.checkpoint import Checkpoint
from gnnjax.train._engine.feed import Feed
from gnnjax.train._engine.learning import Consistency, classification
from gnnjax.train._engine.loop import MONITORS, Fit, Job, optimize
from gnnjax.train._engine.many import optimize_many
from gnnjax.train._engine.state import Rule, Static, Variables
from gnnjax.train._targets import choose_metric, select_targets


@on_its_own_devices
def fit(
    model: nn.Module,
    graph: jraph.GraphsTuple | Sampler,
    labels: Tensor,
    *,
    train_mask: Tensor,
    val_mask: Tensor,
    optimizer: optax.GradientTransformation,
    inputs: Mapping[str, Any] | None = None,
    epochs: int = 1000,
    patience: int | None = 100,
    monitor: str = "score",
    metric: str | None = None,
    consistency: Consistency | None = None,
    seed: int = 0,
    variables: Variables | None = None,
    frozen: Sequence[str] = (),
    mesh: Mesh | None = None,
    prepare: bool | None = None,
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> Fit:
    """Trains a model to classify nodes, and returns the variables that validated best.

    An epoch is one update, or one for each mini-batch, and a validation pass.
    Only the labels in the two masks are read.
    Later calls with an equal model, the same optimizer and the same shapes are not compiled again.

    Args:
        model: Called as `model(graph, train=..., **inputs)`, with a "dropout" key when training;
            `train` is left out if it takes none. It returns logits [N, C], a graph with them as
            its nodes, or a record with `.logits`.
        graph: Any valid graph, also batched or padded; or a `sample.Sampler`, for mini-batches.
        labels: [N] classes, for a softmax loss; or [N, C] zeros and ones, for a sigmoid loss.
        train_mask: [N], true for the nodes to learn from.
        val_mask: [N], true for the nodes that choose the best epoch.
        optimizer: Any optax optimizer.
        inputs: Further keyword arguments of the model, such as `context` or `node_mask`.
        epochs: The most epochs to run.
        patience: Stop after this many epochs with no improvement. None never stops early.
        monitor: What must improve on validation: "score" (ties go to the lower loss), "loss", or
            "both", where either one restarts the patience and an epoch is kept only if it is the
            best in both.
        metric: The score: "accuracy", "micro_f1" or "roc_auc". By default the first for labels
            [N] and the second for labels [N, C].
        consistency: A further loss, on all nodes.
        seed: Decides the initial parameters, the dropout and the mini-batches.
        variables: Start from these, and not from `model.init`.
        frozen: Names in `variables["params"]` that training leaves as they are.
        mesh: Use all its devices: each takes a part of every mini-batch, or else of the graph.
        prepare: Whether to apply `graph.prepare` to the graph or to each mini-batch. By default yes
            on an accelerator, and on a CPU for ACMP on all but small graphs.
        checkpoint: A file that holds the fit's state, written every ten seconds and at the end. If
            it is there, the fit goes on from it, and ends where an uninterrupted one would.
        progress: Show a bar on standard error.

    Raises:
        FloatingPointError: A loss became NaN or infinite.

    Example:
        >>> data = gnnjax.data.generate(num_nodes=200)
        >>> model = gnnjax.nn.GAT(data.num_classes)
        >>> result = gnnjax.train.fit(
        ...     model, data.graph, data.labels, train_mask=data.train_mask, val_mask=data.val_mask,
        ...     optimizer=optax.adam(0.01), epochs=50, progress=False)
        >>> logits = gnnjax.train.predict(model, result.variables, data.graph)
        >>> print(gnnjax.train.accuracy(logits, data.labels, mask=data.test_mask) > 0.7)
        True
    """
    feed, rule = Feed(model, graph, inputs, mesh, prepare), make_rule(optimizer, monitor, frozen)
    train, val = select_targets(labels, train_mask, val_mask, feed.num_nodes)
    metric = choose_metric(metric, val)
    task = classification(feed, model, train, val, metric, consistency)
    saved = None
    if checkpoint is not None:
        options = (monitor, metric, consistency, seed, rule.frozen, _probe(optimizer))
        saved = Checkpoint(checkpoint, (feed.identity(), train, val, variables, options))
    job = Job(task, rule, epochs, patience, seed, variables, {}, saved, feed.sharding)
    return optimize(job, progress)


@on_its_own_devices
def fit_many(
    model: nn.Module,
    graph: jraph.GraphsTuple | Sampler,
    labels: Tensor,
    *,
    train_mask: Tensor,
    val_mask: Tensor,
    optimizer: optax.GradientTransformation,
    seeds: Sequence[int],
    settings: Mapping[str, Sequence[float]] | None = None,
    inputs: Mapping[str, Any] | None = None,
    epochs: int = 1000,
    patience: int | None = 100,
    monitor: str = "score",
    metric: str | None = None,
    consistency: Consistency | None = None,
    variables: Variables | None = None,
    frozen: Sequence[str] = (),
    prepare: bool | None = None,
    group_size: int | None = None,
    progress: bool = True,
) -> list[Fit]:
    """R runs of `fit` with one compile, each with its own early stopping.

    Runs are vmapped in groups, and a group is spread over this process's devices. Each equals the
    same run alone, to rounding. Runs on a sampler go one after another. The arguments not listed
    here are as in `fit`.

    Args:
        train_mask: [N], or [R, N] for a split of each run's own.
        val_mask: The same.
        seeds: One for each run.
        settings: R values for each of: numeric fields of the model, such as a dropout rate, `beta`
            or `t1`; and hyperparameters of an optimizer made with `optax.inject_hyperparams`.
        group_size: The most runs in one program. By default as many as fit in the accelerators'
            memory, or one for each CPU device, where vmap gains nothing.

    Example:
        >>> data = gnnjax.data.generate(num_nodes=200)
        >>> fits = gnnjax.train.fit_many(
        ...     gnnjax.nn.GAT(4), data.graph, data.labels, train_mask=data.train_mask,
        ...     val_mask=data.val_mask, optimizer=optax.inject_hyperparams(optax.adam)(0.01),
        ...     seeds=[0, 0], settings={"learning_rate": [0.0, 0.01]}, epochs=30, progress=False)
        >>> [bool(each.history["val_score"].max() > 0.7) for each in fits]
        [False, True]
    """
    feed, rule = Feed(model, graph, inputs, None, prepare), make_rule(optimizer, monitor, frozen)
    if np.ndim(seeds) != 1 or len(seeds) == 0:
        raise ValueError(f"seeds must list a seed for each run, got {seeds!r}")
    count, settings = len(seeds), dict(settings or {})
    for name, values in settings.items():
        if np.shape(values) != (count,):
            raise ValueError(f"settings[{name!r}] must list {count} numbers, one for each seed")
    masks = [
        _each_run(*named, count) for named in (("train_mask", train_mask), ("val_mask", val_mask))
    ]
    splits = [select_targets(labels, a, b, feed.num_nodes) for a, b in zip(*masks, strict=True)]
    train_size, val_size = np.max([[len(t.nodes) for t in split] for split in splits], axis=0)
    traced = tuple(field.name for field in dataclasses.fields(model) if field.name in settings)
    jobs = []
    for run, (seed, (train, val)) in enumerate(zip(seeds, splits, strict=True)):
        changes: dict[str, Any] = {name: float(settings[name][run]) for name in traced}
        own = model.clone(**changes)
        tuned = {k: np.float32(v[run]) for k, v in settings.items() if k not in traced}
        scored = (choose_metric(metric, val), consistency)
        task = classification(feed, own, train, val, *scored, traced, (train_size, val_size))
        jobs.append(Job(task, rule, epochs, patience, seed, variables, tuned))
    fits = {}
    for run, outcome in optimize_many(jobs, group_size, progress):
        if isinstance(outcome, FloatingPointError):
            raise FloatingPointError(f"run {run}: {outcome}")
        fits[run] = outcome
    return [fits[run] for run in range(count)]


def make_rule(optimizer: Any, monitor: str, frozen: Sequence[str]) -> Rule:
    check_choice("monitor", monitor, MONITORS)
    if isinstance(frozen, str):
        raise TypeError(f"frozen must be a list of names, got {frozen!r}")
    return Rule(Static(optimizer), monitor, tuple(frozen))


def _each_run(name: str, mask: Any, count: int) -> list[Any]:
    if np.ndim(mask) == 2 and len(mask) != count:
        raise ValueError(f"{name} has {len(mask)} rows for {count} seeds")
    return list(mask) if np.ndim(mask) == 2 else [mask] * count


def _probe(optimizer: Any) -> str | None:
    """The optimizer's first step on one weight, which shows its learning rate and its decay."""
    weight = {"weight": np.array([100], np.float32)}
    try:
        step = optimizer.update(
            {"weight": np.array([-1], np.float32)}, optimizer.init(weight), weight
        )[0]
    except (TypeError, ValueError, KeyError, AttributeError):  # it needs the real model
        return None
    return f"{float(step['weight'][0]):.3e}"
