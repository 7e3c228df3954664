"""From recipes and data sets to jobs for the loop. It never reads a test label."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import flax.linen as nn
import jax
import jraph
import numpy as np
import optax
from jax.sharding import Mesh

from gnnjax._arrays import check_choice
from gnnjax.data import Dataset, Schema
from gnnjax.nn import GraphBert
from gnnjax.tasks import Metric, Task
from gnnjax.tasks._consistency import Consistency
from gnnjax.train._engine.bound import Inputs
from gnnjax.train._engine.checkpoint import Checkpoint, outline
from gnnjax.train._engine.feed import Feed
from gnnjax.train._engine.loop import Fit, Job
from gnnjax.train._engine.state import Variables
from gnnjax.train._fit import policy_of
from gnnjax.train._goal import Goal, padded_sizes
from gnnjax.train._models import entry_of, feed_of
from gnnjax.train._pretrain import ENCODER, TASKS, pretrain, transfer
from gnnjax.train._recipes import features
from gnnjax.train._recipes.record import Recipe, check_recipe, module_for, task_of
from gnnjax.train._saved import folder
from gnnjax.train._saved.predictor import Predictor

_OPTIMIZERS = {"adam": optax.adam, "adamax": optax.adamax}
# The fields of a recipe that decide what any model is fed.
_FEEDING = (
    "model",
    "normalize_features",
    "standardize_features",
    "batch_size",
    "fanout",
    "keep_edges",
)


@dataclasses.dataclass(frozen=True)
class Preprocessed:
    graph: jraph.GraphsTuple
    scaling: features.Scaling
    inputs: Inputs
    feed: Feed


@dataclasses.dataclass(frozen=True)
class Plan:
    """One run, ready to start. `recipe` has what the data set added to it."""

    recipe: Recipe
    scaling: features.Scaling
    goal: Goal
    job: Job


@dataclasses.dataclass
class Planner:
    """Keeps what runs can share: the preprocessed graph, the inputs and their device copy."""

    progress: bool
    mesh: Mesh | None = None
    pretrained: Predictor | None = None
    out: Path | None = None  # for checkpoints
    prepare: bool | None = None

    def __post_init__(self) -> None:
        self._last: tuple[jraph.GraphsTuple, list, Preprocessed] | None = None

    def goal(self, recipe: Recipe, dataset: Dataset) -> tuple[Recipe, Preprocessed, Goal]:
        check_inputs(recipe, dataset)
        recipe = _with_edge_features(recipe, dataset)
        task = task_of(recipe, dataset.of, dataset.regression, dataset.num_classes)
        model = module_for(recipe, task, dataset.num_classes)
        ready = self.preprocess(recipe, dataset, model, task)
        validates = recipe.monitor != "last" or np.any(dataset.val_mask)
        masks = (dataset.train_mask, dataset.val_mask if validates else None)
        return (
            recipe,
            ready,
            Goal.of(ready.feed, dataset.labels, masks, dataset.pairs, dataset.metric),
        )

    def plan(
        self, recipe: Recipe, dataset: Dataset, seed: int, splits: Sequence[Dataset] = ()
    ) -> Plan:
        """The runs on all of `splits` get one shape."""
        recipe, ready, goal = self.goal(recipe, dataset)
        # Passed as data, so that runs which differ only in them share a compile.
        endings = entry_of(recipe.model).traced if isinstance(recipe.model, str) else ()
        traced = tuple(
            name
            for name, value in sorted(recipe.settings.items())
            if name.endswith(endings) and isinstance(value, int | float) and value
        )
        consistency = None
        if recipe.consistency:
            consistency = Consistency(*map(np.float32, (recipe.consistency, recipe.temperature)))
        splits = splits or [dataset]
        sizes = padded_sizes([d.train_mask for d in splits], [d.val_mask for d in splits])
        work, optimizer = goal.work(consistency, traced, sizes), _optimizer_for(recipe, goal)
        variables = self._start(recipe, dataset, ready, seed)
        identity = (
            recipe,
            seed,
            ready.graph,
            goal.identity(),
            getattr(self.pretrained, "variables", 0),
        )
        path = self._checkpoint(identity)
        ours = (
            isinstance(recipe.model, str)
            and recipe.task is None
            and not isinstance(dataset.metric, Metric)
        )
        job = Job(
            work=work,
            policy=policy_of(
                goal, optimizer, recipe.monitor, self._frozen(recipe, dataset, variables)
            ),
            epochs=recipe.epochs,
            patience=recipe.patience,
            seed=seed,
            variables=variables,
            tuned={k: np.float32(getattr(recipe, k)) for k in ("learning_rate", "weight_decay")},
            checkpoint=None
            if path is None
            else Checkpoint(path, identity, goal.metric_name, program=not ours),
            sharding=ready.feed.sharding,
        )
        return Plan(recipe, ready.scaling, goal, job)

    def preprocess(
        self, recipe: Recipe, dataset: Dataset, model: nn.Module, task: Task
    ) -> Preprocessed:
        graph, entry = dataset.graph, entry_of(model)
        features.count_features(graph)
        seen = _in_training_graphs(dataset)
        key = [getattr(recipe, name) for name in (*_FEEDING, *entry.inherited)]
        key += [recipe.settings.get(name) for name in ("residual", "use_edges")]
        key += [task.of, (recipe.standardize_features or entry.weighs_edges) and seen.tobytes()]
        if self._last is None or self._last[1] != key or not _equal(self._last[0], graph):
            scaling = features.measure_scaling(recipe, graph, seen)
            if self.pretrained is not None and self._same_features(dataset):
                scaling = self.pretrained.scaling
            ready = features.preprocess(recipe, graph, scaling)
            inputs = entry.inputs(recipe, ready, self.progress)
            source = features.source_of(
                recipe, ready, task.of, inputs, getattr(self.mesh, "size", 1)
            )
            feed = feed_of(model, task, *source, self.mesh, self.prepare)
            self._last = (graph, key, Preprocessed(ready, scaling, inputs, feed))
        return dataclasses.replace(
            self._last[2], feed=self._last[2].feed.with_settings(model, task)
        )

    def pretrain(
        self, recipe: Recipe, ready: Preprocessed, seed: int, variables: Variables | None = None
    ) -> Fit:
        """The recipe's stages, in turn."""
        optimizer = _adam(recipe.pretrain_learning_rate, recipe.pretrain_weight_decay)
        losses: dict[str, list[float]] = {}
        batch_size = recipe.pretrain_batch_size or recipe.batch_size
        for index, stage in enumerate(recipe.pretrain):
            result = pretrain(
                cast(GraphBert, recipe.module(None)),
                ready.graph,
                **ready.inputs,
                optimizer=optimizer,
                tasks=TASKS if stage == "both" else (stage,),
                target=recipe.recovery_target,
                squared=recipe.squared_reconstruction,
                epochs=recipe.pretrain_epochs,
                batch_size=batch_size,
                seed=seed,
                variables=variables,
                mesh=self.mesh if batch_size else None,
                checkpoint=self._checkpoint((recipe, seed, ready.graph, index, variables)),
                progress=self.progress,
            )
            variables = jax.device_get(result.variables)
            for name in ("train_loss", f"{stage}_loss"):
                losses.setdefault(name, []).extend(result.history["train_loss"])
        assert variables is not None
        history = {name: np.array(values, np.float32) for name, values in losses.items()}
        return Fit(variables, history, len(history["train_loss"]) - 1)

    def _checkpoint(self, identity: tuple) -> Path | None:
        return self.out and folder.checkpoint_path(self.out, outline(identity))

    def _start(
        self, recipe: Recipe, dataset: Dataset, ready: Preprocessed, seed: int
    ) -> Variables | None:
        carry: Callable[..., Variables] = functools.partial(
            transfer,
            cast(GraphBert, ready.feed.model),
            graph=ready.graph,
            **ready.inputs,
            seed=seed,
        )
        variables = None
        if self.pretrained is not None:
            if not entry_of(recipe.model).pretrains:
                raise ValueError("a pre-trained run is for graph-bert")
            variables = carry(self.pretrained.variables, same_features=self._same_features(dataset))
        if recipe.pretrain:
            variables = carry(self.pretrain(recipe, ready, seed, variables).variables)
        return variables

    def _frozen(self, recipe: Recipe, dataset: Dataset, variables: Variables | None) -> list[str]:
        if not recipe.frozen:
            return []
        if variables is None:
            raise ValueError(
                "frozen needs an encoder to keep: set pretrain, or give a pre-trained run"
            )
        fresh = self.pretrained is not None and not self._same_features(dataset)
        return [name for name in ENCODER[: 1 if fresh else None] if name in variables["params"]]

    def _same_features(self, dataset: Dataset) -> bool:
        source, own = self.pretrained, (features.count_features(dataset.graph), dataset.schema)
        return source is not None and (source.num_features, source.schema) == own


def check_inputs(recipe: Recipe, dataset: Dataset) -> None:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"dataset must be a data.Dataset, got {type(dataset).__name__}")
    check_recipe(recipe)


@functools.cache  # the same object again, so that runs share one compiled program
def optimizer_of(name: str, cosine_steps: int | None) -> optax.GradientTransformation:
    """`Job.tuned` sets its learning rate and its decay."""
    check_choice("optimizer", name, _OPTIMIZERS)

    def build(learning_rate: float, weight_decay: float) -> optax.GradientTransformation:
        steps = [optax.add_decayed_weights(weight_decay), _OPTIMIZERS[name](learning_rate)]
        if cosine_steps is not None:
            steps.append(optax.scale_by_schedule(optax.cosine_decay_schedule(1.0, cosine_steps)))
        return optax.chain(*steps)

    return optax.inject_hyperparams(build, hyperparam_dtype=np.float32)(0.0, 0.0)


def _optimizer_for(recipe: Recipe, goal: Goal) -> optax.GradientTransformation:
    check_choice("schedule", recipe.schedule, ("constant", "cosine"))
    if recipe.schedule == "constant":
        return optimizer_of(recipe.optimizer, None)
    feed, rng, batches = goal.feed, np.random.default_rng(0), 1
    if feed.streams and feed.sampler is not None:
        drawn = feed.task.draw(feed.graph, goal.train, rng)
        batches = len(feed.groups(drawn, feed.sampler.batch_size, rng))
    return optimizer_of(recipe.optimizer, recipe.epochs * batches)


@functools.cache
def _adam(learning_rate: float, weight_decay: float) -> optax.GradientTransformation:
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(learning_rate))


def _with_edge_features(recipe: Recipe, dataset: Dataset) -> Recipe:
    """A module's `use_edges` goes on where the edges have features, unless the recipe sets it."""
    edges = dataset.graph.edges
    featured = np.ndim(edges) == 2 or np.issubdtype(getattr(edges, "dtype", "f"), np.integer)
    # Recipes for classes of nodes have always ignored them, unless they were asked for by name.
    meant = dataset.of != "nodes" or dataset.regression or (dataset.schema or Schema()).edge_columns
    takes = isinstance(recipe.model, str) and hasattr(entry_of(recipe.model).module, "use_edges")
    if featured and meant and takes and "use_edges" not in recipe.settings:
        return recipe.replace({"use_edges": True})
    return recipe


def _in_training_graphs(dataset: Dataset) -> np.ndarray:
    """[G], true for the graphs that hold a training example; with none, for all."""
    n_node, chosen = dataset.graph.n_node, np.flatnonzero(dataset.train_mask)
    owner = np.repeat(np.arange(len(n_node)), n_node)
    if dataset.of != "graphs":
        chosen = owner[chosen if dataset.pairs is None else dataset.pairs[chosen]]
    return np.isin(np.arange(len(n_node)), chosen) | (chosen.size == 0)


def _equal(first: jraph.GraphsTuple, second: jraph.GraphsTuple) -> bool:
    left, right = jax.tree.leaves(first), jax.tree.leaves(second)
    return len({jax.tree.structure(first), jax.tree.structure(second)}) == 1 and all(
        a is b or np.array_equal(a, b) for a, b in zip(left, right, strict=True)
    )
