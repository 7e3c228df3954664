"""From a recipe and a data set to a job for the engine. No test label is read on the way."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import Mesh

from gnnjax._arrays import check_choice
from gnnjax.data import NAMES, Dataset
from gnnjax.tasks import Task
from gnnjax.train._engine import Batches, Checkpoint, Consistency, Job, Static, digest
from gnnjax.train._jobs import build_job, count_largest, identify_job, make_task_batches
from gnnjax.train._preprocess import (
    Preprocessed,
    Preprocessor,
    mask_measured_nodes,
    mask_trainable_nodes,
    mask_training_graphs,
)
from gnnjax.train._recipes import (
    Recipe,
    check_recipe,
    choose_source,
    enable_edge_features,
    list_traced_settings,
    make_model,
    make_optimizer,
    make_preprocess_options,
    make_task,
)
from gnnjax.train._runs.fine_tuning import Pretrainer, has_same_features
from gnnjax.train._runs.leaks import check_splits_are_disjoint, extend_sketch
from gnnjax.train._runs.rare_classes import choose_run_metric
from gnnjax.train._saved.folder import get_checkpoint_path
from gnnjax.train._saved.predictor import Predictor, make_predictor

Result = TypeVar("Result")


class _LastResult(Generic[Result]):
    """A cache of one entry, whose key is a pytree that may hold arrays."""

    def __init__(self) -> None:
        self._entry: tuple[Any, Result] | None = None

    def get(self, key: Any, compute: Callable[[], Result]) -> Result:
        """Returns the last result if its key was equal, and otherwise `compute()`."""
        if self._entry is None or not _are_equal(self._entry[0], key):
            self._entry = (key, compute())
        return self._entry[1]


@dataclasses.dataclass(kw_only=True)
class Planner:
    """Makes jobs from recipes. Those in a row that treat their data alike share it on the device.

    `out` is the folder for checkpoints, and the other fields are as in `run`.
    """

    progress: bool
    mesh: Mesh | None = None
    pretrained: Predictor | None = None
    out: Path | None = None
    prepare: bool | None = None
    check: bool = True

    def __post_init__(self) -> None:
        self.pretrainer = Pretrainer(self.progress, self.mesh, self.out, self.check)
        self._last_preprocessed = _LastResult[tuple[Preprocessor, Preprocessed]]()
        self._last_batches = _LastResult[Batches]()

    def plan(
        self, recipe: Recipe, dataset: Dataset, seed: int, splits: Sequence[Dataset]
    ) -> tuple[Job, Predictor]:
        """Returns a run's job, and its predictor, which lacks only the trained variables.

        Any pre-training happens here. The jobs of all the `splits` share a compiled program.
        """
        recipe = enable_edge_features(recipe, dataset)
        task = make_dataset_task(recipe, dataset)
        model = make_model(recipe, task, dataset.num_classes)
        preprocessor, data = self.preprocess(recipe, dataset)
        consistency = None
        if recipe.consistency:
            consistency = Consistency(
                np.float32(recipe.consistency), np.float32(recipe.temperature)
            )
        validates = recipe.monitor != "last" or np.any(dataset.val_mask)
        job = build_job(
            model,
            task,
            self._make_batches(recipe, dataset, data, model, task),
            dataset.labels,
            train_mask=mask_trainable_nodes(preprocessor.options, dataset),
            val_mask=dataset.val_mask if validates else None,
            pairs=dataset.pairs,
            # Its rates are set as hyperparameters, so that runs with other rates share a program.
            optimizer=make_optimizer(recipe.optimizer, cosine_steps=None),
            epochs=recipe.epochs,
            patience=recipe.patience,
            monitor=recipe.monitor,
            metric=choose_run_metric(task, dataset, splits),
            consistency=consistency,
            seed=seed,
            check=self.check,
            traced_settings=list_traced_settings(recipe, model),
            hyperparameters={
                "learning_rate": recipe.learning_rate,
                "weight_decay": recipe.weight_decay,
            },
            train_size=count_largest(split.train_mask for split in splits),
            val_size=count_largest(split.val_mask for split in splits),
        )
        job = _add_schedule(job, recipe)
        # Pre-training can take hours, so it comes after all that `build_job` may refuse.
        job = self.pretrainer.add_encoder(job, recipe, dataset, data, self.pretrained)
        if self.out is not None:
            identity = digest((recipe, identify_job(job)))
            path = get_checkpoint_path(self.out, identity)
            has_user_code = bool(
                job.objective.code_digest
            )  # a model, a readout, a loss or a metric
            checkpoint = Checkpoint(path, identity, covers_program=has_user_code)
            job = dataclasses.replace(job, checkpoint=checkpoint)
        return job, self.make_untrained_predictor(recipe, dataset, preprocessor, uses_labels=True)

    def preprocess(self, recipe: Recipe, dataset: Dataset) -> tuple[Preprocessor, Preprocessed]:
        """Fits the recipe's preprocessor and applies it, unless the last call did just that."""
        if dataset.of == "edges" and (recipe.pretrain or self.pretrained is not None):
            raise ValueError("pretrain and a pre-trained run cannot be used with edge labels")
        options = make_preprocess_options(
            recipe, dataset.of, dataset.regression, dataset.class_names
        )
        earlier = None
        if self.pretrained is not None and has_same_features(self.pretrained, recipe, dataset):
            earlier = self.pretrained._preprocessor
        # The splits of one graph seldom differ in what is measured, so they share the result.
        measured = (mask_training_graphs(dataset), mask_measured_nodes(options, dataset))
        arrays: tuple = (dataset.graph, dataset.inputs, measured)
        if options.label_hops:
            labelled = np.flatnonzero(dataset.train_mask)
            arrays += (labelled, np.asarray(dataset.labels)[labelled])
        key = (options, arrays, Static(dataset.node_ids), dataset.schema, dataset.types)
        return self._last_preprocessed.get(
            key,
            lambda: Preprocessor.fit_transform(
                options, dataset, earlier=earlier, progress=self.progress
            ),
        )

    def make_untrained_predictor(
        self, recipe: Recipe, dataset: Dataset, preprocessor: Preprocessor, uses_labels: bool
    ) -> Predictor:
        """Makes a predictor with no variables yet. Without `uses_labels`, it is only an encoder."""
        sketch = {}
        if recipe._hooks.encoder_parts:  # only then can it later serve as a pre-trained run
            labelled = (dataset.train_mask | dataset.val_mask) & uses_labels
            sketch = extend_sketch(getattr(self.pretrained, "seen", {}), dataset, labelled)
        predictor = make_predictor(
            recipe,
            preprocessor,
            variables={},
            class_names=None,
            multi_label=dataset.labels.ndim == 2 and not dataset.regression,
            dataset_name=dataset.name if dataset.name in NAMES else None,
            seen=sketch,
            directed=dataset.directed,
        )
        if not uses_labels:
            return predictor
        return dataclasses.replace(
            predictor,
            class_names=dataset.class_names or tuple(range(dataset.num_classes)),
            of=dataset.of,
            regression=dataset.regression,
            subjects=_name_subjects(dataset),
            relation=dataset.relation,
        )

    def _make_batches(
        self, recipe: Recipe, dataset: Dataset, data: Preprocessed, model: nn.Module, task: Task
    ) -> Batches:
        """Makes the batches that the recipe asks for, unless the last call made equal ones."""

        def make() -> Batches:
            training_graphs = mask_training_graphs(dataset)
            source, inputs = choose_source(recipe, data, task.of, self.mesh, training_graphs)
            return make_task_batches(model, task, source, inputs, self.mesh, self.prepare)

        key = (Static(data), recipe._hooks, recipe.batch_size, tuple(recipe.fanout), task.of)
        return self._last_batches.get(key, make)


def check_run_arguments(recipe: Recipe, dataset: Dataset) -> None:
    """Refuses a bad recipe, or a data set whose splits overlap, before any work is done."""
    if not isinstance(dataset, Dataset):
        raise TypeError(f"dataset must be a data.Dataset, got {type(dataset).__name__}")
    check_recipe(recipe)
    check_splits_are_disjoint(dataset)


def make_dataset_task(recipe: Recipe, dataset: Dataset) -> Task:
    """Builds the task that a recipe trains on a data set."""
    return make_task(
        recipe,
        of=dataset.of,
        regression=dataset.regression,
        num_outputs=dataset.num_classes,
        directed=dataset.directed,
        sides=dataset.sides,
    )


def _add_schedule(job: Job, recipe: Recipe) -> Job:
    """Gives a job's optimizer the recipe's learning-rate schedule, over all the job's updates.

    For "cosine" it returns a copy of the job with a new optimizer, and for "constant" the job
    itself.
    """
    check_choice("schedule", recipe.schedule, ("constant", "cosine"))
    if recipe.schedule == "constant":
        return job
    updates_per_epoch = 1
    batches = job.batches
    if batches.are_mini_batches:
        rng = np.random.default_rng(0)
        examples = job.objective.task.draw(batches.graph, job.train, rng)
        updates_per_epoch = len(batches.group_examples(examples, batches.source.batch_size, rng))
    optimizer = make_optimizer(recipe.optimizer, cosine_steps=recipe.epochs * updates_per_epoch)
    return dataclasses.replace(job, optimizer=optimizer)


def _name_subjects(dataset: Dataset) -> tuple[str, ...]:
    """Names the two node sets that a data set's links connect, or else the labelled node types.

    The sets are named by their node types, or ("first", "second") in a homogeneous graph. The
    result is () if there are no sides, unless the examples are the nodes of a heterogeneous graph.
    """
    if dataset.types is None:
        return ("first", "second") if dataset.sides and dataset.of == "pairs" else ()
    if dataset.sides:
        return tuple(dataset.types.of([side[0] for side in dataset.sides]))
    if dataset.of != "nodes":
        return ()
    types_of_labelled = dataset.types.of(np.flatnonzero(dataset.train_mask))
    return tuple(dict.fromkeys(types_of_labelled))


def _are_equal(first: Any, second: Any) -> bool:
    """Tells whether two pytrees have the same structure, and leaves that are equal."""
    first_leaves, first_structure = jax.tree.flatten(first)
    second_leaves, second_structure = jax.tree.flatten(second)
    if first_structure != second_structure:  # type: ignore[operator]
        return False
    pairs = zip(first_leaves, second_leaves, strict=True)
    return all(a is b or np.array_equal(a, b) for a, b in pairs)
