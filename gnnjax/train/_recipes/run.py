"""A recipe applied to a data set, from features to a test score."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jax.sharding import Mesh

from gnnjax._files import PathLike
from gnnjax.data import NAMES, Dataset
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.tasks._metrics import METRICS
from gnnjax.train._engine.loop import Fit
from gnnjax.train._engine.many import optimize_many
from gnnjax.train._predict import all_outputs
from gnnjax.train._recipes.planner import Prepared, Trainer, padded_sizes
from gnnjax.train._recipes.recipe import Recipe, as_table
from gnnjax.train._saved import folder as _folder
from gnnjax.train._saved.predictor import Predictor
from gnnjax.train._targets import choose_metric, targets_in


@dataclasses.dataclass(frozen=True)
class Run:
    """A trained model and its scores.

    Attributes:
        predictor: The model, to apply and to save.
        fit: Its variables and history.
        metric: "accuracy", "micro_f1" or "roc_auc".
        val: The validation score of those variables.
        test: Their test score, read once, after training; or None if there are no test nodes.
    """

    predictor: Predictor
    fit: Fit
    metric: str
    val: float
    test: float | None


def run(
    recipe: Recipe,
    dataset: Dataset,
    *,
    seed: int = 0,
    pretrained: Predictor | None = None,
    out: PathLike | None = None,
    mesh: Mesh | None = None,
    prepare: bool | None = None,
    progress: bool = True,
) -> Run:
    """Trains and tests as `gnnjax train` does.

    Args:
        recipe: The model and how to train it.
        dataset: What to train it on.
        seed: As in `fit`.
        pretrained: A Graph-Bert whose encoder to start from. If its features differ in width or
            schema, the maps that read them start anew.
        out: A folder to save the run in. It holds a checkpoint meanwhile, so that the same call
            goes on from where an interrupted one stopped.
        mesh: As in `fit`.
        prepare: As in `fit`.
        progress: Show a bar on standard error.

    Example:
        >>> recipe = gnnjax.train.Recipe("gat", epochs=50)
        >>> gnnjax.train.run(recipe, gnnjax.data.load("generated"), progress=False).test > 0.8
        True
    """
    options: dict[str, Any] = {"pretrained": pretrained, "out": out, "mesh": mesh}
    runs = run_many(recipe, [dataset], seeds=[seed], prepare=prepare, progress=progress, **options)
    return runs[0]


@on_its_own_devices
def run_many(
    recipe: Recipe,
    datasets: Sequence[Dataset],
    *,
    seeds: Sequence[int],
    pretrained: Predictor | None = None,
    out: PathLike | None = None,
    mesh: Mesh | None = None,
    prepare: bool | None = None,
    group_size: int | None = None,
    progress: bool = True,
) -> list[Run]:
    """`run` for each data set, usually a split, with its seed, grouped as in `fit_many`.

    `out` gets the run that validated best.
    """
    trainer = Trainer(progress, mesh, pretrained, None if out is None else Path(out), prepare)
    runs = dict(each_run(trainer, recipe, datasets, seeds, group_size))
    return [runs[index] for index in range(len(runs))]


@on_its_own_devices
def run_pretraining(
    recipe: Recipe,
    dataset: Dataset,
    *,
    seed: int = 0,
    mesh: Mesh | None = None,
    progress: bool = True,
) -> Predictor:
    """Only the recipe's stages of pre-training, by default "attributes". It reads no label."""
    recipe = recipe.replace({"pretrain": recipe.pretrain or ("attributes",)})
    trainer = Trainer(progress, mesh)
    prepared = trainer.prepare(recipe, dataset)
    result = trainer.pretrain(recipe, prepared, seed)
    return _predictor(recipe, dataset, prepared, result, None)


def each_run(
    trainer: Trainer,
    recipe: Recipe,
    datasets: Sequence[Dataset],
    seeds: Sequence[int],
    group_size: int | None,
) -> Iterator[tuple[int, Run]]:
    """The runs with their indices, as they finish."""
    if isinstance(datasets, Dataset) or not 0 < len(datasets) == len(seeds):
        raise ValueError("datasets and seeds must be lists with an entry for each run")
    if trainer.folder is not None:  # before hours are spent
        _folder.check_writable(trainer.folder)
        as_table(recipe)
    prepared, jobs, tests = [], [], []
    for dataset, seed in zip(datasets, seeds, strict=True):
        prepared.append(trainer.prepare(recipe, dataset))
        test = None
        if np.any(dataset.test_mask):
            test = targets_in("test_mask", dataset.test_mask, np.asarray(dataset.labels))
            choose_metric(dataset.metric, test)
        tests.append(test)
        jobs.append(trainer.job(recipe, dataset, seed, padded_sizes(datasets)))
    runs = {}
    for index, result in optimize_many(jobs, group_size, trainer.progress):
        if isinstance(result, FloatingPointError):
            raise result
        dataset, labels = datasets[index], np.asarray(datasets[index].labels)
        names = dataset.class_names or tuple(range(dataset.num_classes))
        predictor = _predictor(recipe, dataset, prepared[index], result, names)
        metric = choose_metric(dataset.metric, targets_in("val_mask", dataset.val_mask, labels))
        val, score = float(result.history["val_score"][result.best_epoch]), None
        if (test := tests[index]) is not None:
            logits = all_outputs(prepared[index].feed, result.variables, embed=False)[test.nodes]
            if not np.isfinite(logits).all():
                raise FloatingPointError("the trained model's logits are not finite")
            score = float(METRICS[metric](logits, test.labels))
        runs[index] = Run(predictor, result, metric, val, score)
        yield index, runs[index]
    if trainer.folder is not None:
        runs[max(sorted(runs), key=lambda index: runs[index].val)].predictor.save(trainer.folder)
        _folder.remove_checkpoints(trainer.folder)


def _predictor(
    recipe: Recipe, dataset: Dataset, prepared: Prepared, result: Fit, names: Any
) -> Predictor:
    return Predictor(
        recipe=recipe,
        variables=result.variables,
        num_features=dataset.graph.nodes.shape[1],
        class_names=names,
        multi_label=dataset.labels.ndim == 2,
        schema=dataset.schema,
        scaling=prepared.scaling,
        history=result.history,
        dataset_name=dataset.name if dataset.name in NAMES else None,
    )
