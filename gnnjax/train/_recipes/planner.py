"""From recipes and data sets to jobs for the loop. It never reads a test label."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import jraph
import numpy as np
import optax
from jax.sharding import Mesh

from gnnjax._arrays import check_choice
from gnnjax.data import Dataset
from gnnjax.graph_bert import Context
from gnnjax.train._engine.checkpoint import Checkpoint, digest
from gnnjax.train._engine.feed import Feed
from gnnjax.train._engine.learning import Consistency, classification
from gnnjax.train._engine.loop import Fit, Job
from gnnjax.train._fit import make_rule
from gnnjax.train._pretrain import ENCODER, TASKS, pretrain, transfer
from gnnjax.train._recipes import features as _prepare
from gnnjax.train._recipes.recipe import Recipe, build_model
from gnnjax.train._saved import folder as _folder
from gnnjax.train._saved.predictor import Predictor
from gnnjax.train._targets import choose_metric, select_targets

# Settings that are passed as data, so that runs which differ only in them share a compile.
_TRACED = ("dropout", "beta", "t1", "initial_alpha", "initial_delta")
# The fields of a recipe that decide what the model is fed.
_FEEDING = [
    "model",
    "normalize_features",
    "standardize_features",
    "batch_size",
    "fanout",
    "context_size",
    "context_normalization",
    "role_rounds",
]


@dataclasses.dataclass(frozen=True)
class Prepared:
    graph: jraph.GraphsTuple
    scaling: _prepare.Scaling
    context: Context | None
    feed: Feed


@dataclasses.dataclass
class Trainer:
    """Keeps what runs can share: the preprocessed graph, its contexts and its device copy."""

    progress: bool
    mesh: Mesh | None = None
    pretrained: Predictor | None = None
    folder: Path | None = None  # for checkpoints
    prepare_graphs: bool | None = None

    def __post_init__(self) -> None:
        self._last: tuple[Any, Any, Prepared] | None = None

    def prepare(self, recipe: Recipe, dataset: Dataset) -> Prepared:
        if not isinstance(dataset, Dataset):
            raise TypeError(f"dataset must be a data.Dataset, got {type(dataset).__name__}")
        model, graph = build_model(recipe, dataset.num_classes or None), dataset.graph
        _prepare.check_features(graph)
        owner = np.repeat(np.arange(len(graph.n_node)), graph.n_node)
        seen = np.unique(owner[dataset.train_mask] if np.any(dataset.train_mask) else owner)
        key = (
            [getattr(recipe, name) for name in _FEEDING],
            getattr(model, "residual", 0),
            list(seen),
        )
        if self._last is None or self._last[1] != key or not _equal(self._last[0], graph):
            scaling = _prepare.measure_scaling(recipe, graph, np.isin(owner, seen))
            if self._same_features(dataset):
                assert self.pretrained is not None
                scaling = self.pretrained.scaling
            ready, context = _prepare.preprocess(recipe, graph, scaling), None
            if recipe.model == "graph-bert":
                context = _prepare.context_of(recipe, ready, self.progress)
            source = _prepare.source_of(recipe, ready, context, getattr(self.mesh, "size", 1))
            self._last = (
                graph,
                key,
                Prepared(
                    ready, scaling, context, Feed(model, *source, self.mesh, self.prepare_graphs)
                ),
            )
        return dataclasses.replace(self._last[2], feed=self._last[2].feed.with_model(model))

    def job(self, recipe: Recipe, dataset: Dataset, seed: int, sizes: Any = None) -> Job:
        prepared = self.prepare(recipe, dataset)
        feed, model = prepared.feed, build_model(recipe, dataset.num_classes)
        masks = (dataset.train_mask, dataset.val_mask)
        train, val = select_targets(dataset.labels, *masks, feed.num_nodes)
        traced = tuple(
            name
            for name, value in sorted(recipe.settings.items())
            if name.endswith(_TRACED) and isinstance(value, int | float) and value
        )
        consistency = None
        if recipe.consistency:
            consistency = Consistency(*map(np.float32, (recipe.consistency, recipe.temperature)))
        metric = choose_metric(dataset.metric, val)
        task = classification(feed, model, train, val, metric, consistency, traced, sizes)

        variables = self._start(recipe, dataset, prepared, seed)
        frozen: tuple[str, ...] = ()
        if recipe.frozen:
            if variables is None:
                raise ValueError(
                    "frozen needs an encoder to keep: set pretrain, or give a pre-trained run"
                )
            fresh = self.pretrained is not None and not self._same_features(dataset)
            frozen = tuple(n for n in ENCODER[: 1 if fresh else None] if n in variables["params"])
        check_choice("schedule", recipe.schedule, ("constant", "cosine"))
        steps = None
        if recipe.schedule == "cosine":
            batches = (
                feed.sampler.groups(train.nodes, feed.sampler.batch_size, None)
                if feed.streams
                else [0]
            )
            steps = recipe.epochs * len(batches)
        optimizer = _prepare.optimizer_of(recipe.optimizer, steps)
        tuned = {
            name: np.float32(getattr(recipe, name)) for name in ("learning_rate", "weight_decay")
        }
        checkpoint = None
        if self.folder is not None:
            identity = (
                recipe,
                seed,
                prepared.graph,
                train,
                val,
                getattr(self.pretrained, "variables", 0),
            )
            checkpoint = Checkpoint(
                _folder.checkpoint_path(self.folder, digest(identity)), identity
            )
        rule, limits = (
            make_rule(optimizer, recipe.monitor, frozen),
            (recipe.epochs, recipe.patience),
        )
        return Job(task, rule, *limits, seed, variables, tuned, checkpoint, feed.sharding)

    def pretrain(self, recipe: Recipe, prepared: Prepared, seed: int, variables: Any = None) -> Fit:
        """The recipe's stages, in turn."""
        assert prepared.context is not None
        optimizer = _adam(recipe.pretrain_learning_rate, recipe.pretrain_weight_decay)
        losses: list[float] = []
        batch_size = recipe.pretrain_batch_size or recipe.batch_size
        for stage in recipe.pretrain:
            result = pretrain(
                build_model(recipe, None),
                prepared.graph,
                prepared.context,
                optimizer=optimizer,
                tasks=TASKS if stage == "both" else (stage,),
                target=recipe.recovery_target,
                squared=recipe.squared_reconstruction,
                epochs=recipe.pretrain_epochs,
                batch_size=batch_size,
                seed=seed,
                variables=variables,
                mesh=self.mesh if batch_size else None,
                progress=self.progress,
            )
            variables = jax.device_get(result.variables)
            losses.extend(result.history["train_loss"])
        return Fit(variables, {"train_loss": np.array(losses, np.float32)}, len(losses) - 1)

    def _start(self, recipe: Recipe, dataset: Dataset, prepared: Prepared, seed: int) -> Any:
        if self.pretrained is None and not recipe.pretrain:
            return None
        assert prepared.context is not None
        model, where = build_model(recipe, dataset.num_classes), (prepared.graph, prepared.context)
        variables = None
        if self.pretrained is not None:
            same = self._same_features(dataset)
            variables = transfer(
                model, self.pretrained.variables, *where, same_features=same, seed=seed
            )
        if recipe.pretrain:
            variables = self.pretrain(recipe, prepared, seed, variables).variables
            variables = transfer(model, variables, *where, seed=seed)
        return variables

    def _same_features(self, dataset: Dataset) -> bool:
        source, features = self.pretrained, (dataset.graph.nodes.shape[1], dataset.schema)
        return source is not None and (source.num_features, source.schema) == features


@functools.cache  # the same object again, so that runs share one compiled program
def _adam(learning_rate: float, weight_decay: float) -> optax.GradientTransformation:
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(learning_rate))


def _equal(first: Any, second: Any) -> bool:
    left, right = jax.tree.leaves(first), jax.tree.leaves(second)
    return len({jax.tree.structure(first), jax.tree.structure(second)}) == 1 and all(
        a is b or np.array_equal(a, b) for a, b in zip(left, right, strict=True)
    )


def padded_sizes(datasets: Any) -> tuple[int, int]:
    """Room for the training and validation nodes of every split, so that all share a compile."""
    counts = [(np.count_nonzero(d.train_mask), np.count_nonzero(d.val_mask)) for d in datasets]
    train, val = np.max(counts, axis=0).tolist()
    return train, val
