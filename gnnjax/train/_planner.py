"""From a recipe and a data set to a job for the loop. No test label is read on the way."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax
from jax.sharding import Mesh

from gnnjax._arrays import check_choice
from gnnjax.data import NAMES, Dataset, Schema
from gnnjax.data._dataset import distinct_ids
from gnnjax.graph._rows import select_graphs
from gnnjax.nn import GraphBert
from gnnjax.tasks import Task
from gnnjax.tasks._consistency import Consistency
from gnnjax.train import _features, _leaks
from gnnjax.train._batches import Batches
from gnnjax.train._checkpoint import Checkpoint, digest
from gnnjax.train._checks import is_own
from gnnjax.train._contract import Inputs, Variables
from gnnjax.train._job import Job, batches_for, examples_in, objective_for, padded_sizes
from gnnjax.train._models import TRAITS
from gnnjax.train._pretrain import ENCODER, TASKS, pretrain, transfer
from gnnjax.train._progress import Fit
from gnnjax.train._recipe import Recipe, check_recipe, module_for, task_of
from gnnjax.train._saved import folder
from gnnjax.train._saved.predictor import Predictor
from gnnjax.train._structure import Positions, positions_in, with_structure

_OPTIMIZERS = {"adam": optax.adam, "adamax": optax.adamax}
# The fields of a recipe, and the settings of its model, that decide what the model is fed.
_FEEDING = """model normalize_features standardize_features batch_size fanout keep_edges
    context_size context_normalization role_rounds residual use_edges eigenvectors
    walk_steps identities equation""".split()  # noqa: SIM905


class Fed(NamedTuple):
    """A data set as a recipe's model gets it. `seen` masks the graphs that training may read."""

    scaling: _features.Scaling
    positions: Positions
    inputs: Inputs
    batches: Batches
    seen: np.ndarray


@dataclasses.dataclass
class Planner:
    """Makes jobs. Those in a row that are fed alike share one graph on the device.

    `out` is the folder for checkpoints, and the other fields are as in `run`.
    """

    progress: bool
    mesh: Mesh | None = None
    pretrained: Predictor | None = None
    out: Path | None = None
    prepare: bool | None = None
    _last: tuple[tuple, list, Fed] | None = None

    def plan(
        self, recipe: Recipe, dataset: Dataset, seed: int, splits: Sequence[Dataset]
    ) -> tuple[Job, Predictor]:
        """The job, and a predictor that lacks only its result. All of `splits` get one shape."""
        recipe = _with_edge_features(recipe, dataset)
        task = task_of(recipe, dataset, dataset.num_classes, dataset.sides)
        model = module_for(recipe, task, dataset.num_classes)
        fed = self.feed(recipe, dataset, model, task)
        validates = recipe.monitor != "last" or np.any(dataset.val_mask)
        masks = (dataset.train_mask, dataset.val_mask if validates else None)
        train, val = examples_in(task, fed.batches, dataset.labels, masks, dataset.pairs)
        strengths = map(np.float32, (recipe.consistency, recipe.temperature))
        objective = objective_for(
            model,
            task,
            fed.batches,
            train,
            val,
            metric=dataset.metric,
            consistency=Consistency(*strengths) if recipe.consistency else None,
            traced=_traced(recipe),
        )
        check_choice("schedule", recipe.schedule, ("constant", "cosine"))
        steps = None if recipe.schedule == "constant" else recipe.epochs
        if steps is not None and (sampler := fed.batches.sampler) and fed.batches.streams:
            drawn = task.draw(fed.batches.graph, train, rng := np.random.default_rng(0))
            steps *= len(fed.batches.groups(drawn, sampler.batch_size, rng))
        optimizer = optimizer_of(recipe.optimizer, steps)
        variables = self._start(recipe, dataset, model, fed, seed)
        job = Job(
            objective=objective,
            batches=fed.batches,
            train=train,
            val=val,
            optimizer=optimizer,
            epochs=recipe.epochs,
            patience=recipe.patience,
            monitor=recipe.monitor,
            seed=seed,
            variables=variables,
            frozen=self._frozen(recipe, dataset, variables),
            tuned={k: np.float32(getattr(recipe, k)) for k in ("learning_rate", "weight_decay")},
            sizes=padded_sizes([d.train_mask for d in splits], [d.val_mask for d in splits]),
        )
        if self.out is not None:
            identity = digest((recipe, job.identity()))
            path = folder.checkpoint_path(self.out, identity)
            job = dataclasses.replace(job, checkpoint=Checkpoint(path, identity, is_own(objective)))
        names = dataset.class_names or tuple(range(dataset.num_classes))
        return job, self.predictor(recipe, dataset, fed, names)

    def feed(self, recipe: Recipe, dataset: Dataset, model: nn.Module, task: Task) -> Fed:
        graph = dataset.graph
        _features.count_features(graph)
        seen = _in_training_graphs(dataset)
        key = [getattr(recipe, name, recipe.settings.get(name)) for name in _FEEDING]
        key += [task.of, seen.tobytes(), dataset.node_ids, dataset.types]
        own = _features.own_inputs(recipe, dataset.inputs)
        arrays = graph, own, dataset.inputs.get("edge_types")
        if self._last is None or self._last[1] != key or not _equal(self._last[0], arrays):
            earlier = self.pretrained if self._same_features(recipe, dataset) else None
            ids = distinct_ids(dataset)
            positions = earlier.positions if earlier else positions_in(recipe, graph, ids)
            ready = with_structure(recipe, graph, ids, positions)
            measure = functools.partial(
                _features.measure_scaling, recipe, ready, seen, dataset.types
            )
            scaling = earlier.scaling if earlier else measure()
            ready = _features.preprocess(recipe, ready, scaling, dataset)
            inputs = _features.inputs_for(recipe, ready, self.progress)
            devices = getattr(self.mesh, "size", 1)
            source, whole = _features.source_of(recipe, ready, task.of, inputs, devices, seen)
            batches = batches_for(model, task, source, whole | own, self.mesh, self.prepare)
            self._last = (arrays, key, Fed(scaling, positions, inputs, batches, seen))
        return self._last[2]

    def predictor(
        self, recipe: Recipe, dataset: Dataset, fed: Fed, class_names: tuple | None
    ) -> Predictor:
        """One with no variables yet. Without `class_names` it is an encoder, and sees no label."""
        labelled = class_names is not None
        sketch: _leaks.Sketch = {}
        if issubclass(recipe._blueprint.kind, GraphBert):  # only it can be a pre-trained run
            earlier = getattr(self.pretrained, "seen", {})
            sketch = _leaks.sketch_of(
                dataset, (dataset.train_mask | dataset.val_mask) & labelled, earlier
            )
        return Predictor(
            recipe=recipe,
            variables={},
            num_features=_features.count_features(dataset.graph),
            class_names=class_names,
            multi_label=dataset.labels.ndim == 2 and not dataset.regression,
            schema=dataset.schema,
            scaling=fed.scaling,
            positions=dict(fed.positions),
            dataset_name=dataset.name if dataset.name in NAMES else None,
            of=dataset.of if labelled else "nodes",
            regression=dataset.regression and labelled,
            seen=dict(sketch),
            types=dataset.types,
            subjects=_subjects(dataset) if labelled else (),
            directed=dataset.directed,
        )

    def pretrain(self, recipe: Recipe, fed: Fed, seed: int, variables: Variables | None) -> Fit:
        """Runs the recipe's stages in turn, on the graphs that training may read."""
        graph, inputs = fed.batches.graph, fed.inputs
        if not fed.seen.all():
            graph = select_graphs(graph, fed.seen)
            inputs = _features.inputs_for(recipe, graph, self.progress)
        losses: dict[str, list[float]] = {}
        batch_size = recipe.pretrain_batch_size or recipe.batch_size
        for index, stage in enumerate(recipe.pretrain):
            identity = (recipe, seed, graph, index, variables)
            result = pretrain(
                recipe.module(None),
                graph,
                **inputs,
                optimizer=_adam(recipe.pretrain_learning_rate, recipe.pretrain_weight_decay),
                tasks=TASKS if stage == "both" else (stage,),
                target=recipe.recovery_target,
                squared=recipe.squared_reconstruction,
                epochs=recipe.pretrain_epochs,
                batch_size=batch_size,
                seed=seed,
                variables=variables,
                mesh=self.mesh if batch_size else None,
                checkpoint=self.out and folder.checkpoint_path(self.out, digest(identity)),
                progress=self.progress,
            )
            variables = jax.device_get(result.variables)
            for name in ("train_loss", f"{stage}_loss"):
                losses.setdefault(name, []).extend(result.history["train_loss"])
        assert variables is not None
        history = {name: np.array(values, np.float32) for name, values in losses.items()}
        return Fit(variables, history, len(history["train_loss"]) - 1)

    def _start(
        self, recipe: Recipe, dataset: Dataset, model: nn.Module, fed: Fed, seed: int
    ) -> Variables | None:
        """The variables to fine-tune: from a pre-trained run, the recipe's own stages, or both."""
        carry = functools.partial(transfer, model, seed=seed)
        on = {"graph": fed.batches.graph} | fed.inputs
        variables = None
        if self.pretrained is not None:
            if not isinstance(model, GraphBert):
                raise ValueError("a pre-trained run is for graph-bert")
            same_features = self._same_features(recipe, dataset)
            _leaks.check_pretrained(self.pretrained.seen, dataset, same_features)
            variables = carry(self.pretrained.variables, **on, same_features=same_features)
        if recipe.pretrain:
            variables = carry(self.pretrain(recipe, fed, seed, variables).variables, **on)
        return variables

    def _frozen(self, recipe: Recipe, dataset: Dataset, variables: Variables | None) -> list[str]:
        if not recipe.frozen:
            return []
        if variables is None:
            raise ValueError(
                "frozen needs an encoder to keep: set pretrain, or give a pre-trained run"
            )
        fresh = self.pretrained is not None and not self._same_features(recipe, dataset)
        return [name for name in ENCODER[: 1 if fresh else None] if name in variables["params"]]

    def _same_features(self, recipe: Recipe, dataset: Dataset) -> bool:
        if (source := self.pretrained) is None:
            return False
        added = {
            (each.eigenvectors, each.walk_steps, each.identities)
            for each in (recipe, source.recipe)
        }
        own = _features.count_features(dataset.graph), dataset.schema
        return (source.num_features, source.schema) == own and len(added) == 1


def check_inputs(recipe: Recipe, dataset: Dataset) -> None:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"dataset must be a data.Dataset, got {type(dataset).__name__}")
    check_recipe(recipe)
    _leaks.check_parts(dataset)


@functools.cache  # the same object again, so that runs share one compiled program
def optimizer_of(name: str, cosine_steps: int | None) -> optax.GradientTransformation:
    """An optimizer whose learning rate and decay are still 0: `Job.tuned` sets them."""
    check_choice("optimizer", name, _OPTIMIZERS)

    def build(learning_rate: float, weight_decay: float) -> optax.GradientTransformation:
        steps = [optax.add_decayed_weights(weight_decay), _OPTIMIZERS[name](learning_rate)]
        if cosine_steps is not None:
            steps.append(optax.scale_by_schedule(optax.cosine_decay_schedule(1.0, cosine_steps)))
        return optax.chain(*steps)

    return optax.inject_hyperparams(build, hyperparam_dtype=np.float32)(0.0, 0.0)


def _traced(recipe: Recipe) -> list[str]:
    """The settings to pass as data, so that runs which differ only in them share a compile."""
    endings = TRAITS[recipe.model].traced if isinstance(recipe.model, str) else ()
    numbers = (k for k, v in recipe.settings.items() if isinstance(v, int | float) and v)
    return sorted(name for name in numbers if name.endswith(endings))


@functools.cache
def _adam(learning_rate: float, weight_decay: float) -> optax.GradientTransformation:
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(learning_rate))


def _with_edge_features(recipe: Recipe, dataset: Dataset) -> Recipe:
    """A module's `use_edges` goes on where edges have features or types, unless it is set."""
    edges = dataset.graph.edges
    featured = np.ndim(edges) == 2 or np.issubdtype(getattr(edges, "dtype", "f"), np.integer)
    # For classes of nodes they are used only if they were read by name.
    meant = dataset.of != "nodes" or dataset.regression or (dataset.schema or Schema()).edge_columns
    takes = isinstance(recipe.model, str) and "use_edges" in recipe._blueprint.names
    takes &= recipe.model != "acmp" or recipe.settings.get("equation") == "mixing"
    receiving = [relation[2] for relation in (dataset.types.edges if dataset.types else ())]
    mixed = len(set(receiving)) < len(receiving)  # a node has edges of several types to weigh
    if (mixed or (featured and meant)) and takes and "use_edges" not in recipe.settings:
        return recipe.replace({"use_edges": True})
    return recipe


def _subjects(dataset: Dataset) -> tuple[str, ...]:
    if dataset.types is None:
        return ("first", "second") if dataset.sides else ()
    if dataset.sides:
        return tuple(dataset.types.of([side[0] for side in dataset.sides]))
    labelled = np.flatnonzero(dataset.train_mask & (dataset.of == "nodes"))
    return tuple(dict.fromkeys(dataset.types.of(labelled)))


def _in_training_graphs(dataset: Dataset) -> np.ndarray:
    """[G], true for the graphs that hold a training example; with none, for all."""
    n_node, chosen = dataset.graph.n_node, np.flatnonzero(dataset.train_mask)
    owner = np.repeat(np.arange(len(n_node)), n_node)
    if dataset.of != "graphs":
        chosen = owner[chosen if dataset.pairs is None else dataset.pairs[chosen]]
    return np.isin(np.arange(len(n_node)), chosen) | (chosen.size == 0)


def _equal(first: tuple, second: tuple) -> bool:
    left, right = jax.tree.leaves(first), jax.tree.leaves(second)
    return len({jax.tree.structure(first), jax.tree.structure(second)}) == 1 and all(
        a is b or np.array_equal(a, b) for a, b in zip(left, right, strict=True)
    )
