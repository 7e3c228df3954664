"""A recipe applied to a data set, from features to a test score."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from jax.sharding import Mesh

from gnnjax._files import PathLike
from gnnjax.data import NAMES, Dataset
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.tasks import Classes, Examples, Task
from gnnjax.train._engine.loop import Callback, Diverged, Fit
from gnnjax.train._engine.many import optimize_many
from gnnjax.train._fit import of_run
from gnnjax.train._goal import Goal
from gnnjax.train._predict import outputs_of
from gnnjax.train._recipes.features import Scaling, count_features
from gnnjax.train._recipes.planner import Plan, Planner, check_inputs
from gnnjax.train._recipes.record import Recipe, as_table
from gnnjax.train._saved import folder
from gnnjax.train._saved.predictor import Predictor
from gnnjax.train._warnings import doubt_fit, doubt_labels, has_learned, warn


@dataclasses.dataclass(frozen=True)
class Run:
    """A trained model and its scores.

    Attributes:
        predictor: The model, to apply and to save.
        fit: Its variables and history.
        metric: The name of the score: the data set's, or else the task's first.
        val: The validation score of those variables, or NaN without a validation set.
        test: Their test score, read once, after training; or None if there is no test set.
        test_scores: That and all of the task's other metrics, by name, from the same reading.
        baseline: The test score of one guess for all: the training examples' majority class, so
            for accuracy its share, or their mean.
        per_class: For classes, each one's test "precision", "recall" and "count", by its name.
        failure: If training diverged after it had learned, why. The best epoch before is kept.
    """

    predictor: Predictor
    fit: Fit
    metric: str
    val: float
    test: float | None
    test_scores: Mapping[str, float] | None = None
    baseline: float | None = None
    per_class: Mapping[object, Mapping[str, float]] | None = dataclasses.field(
        default=None, repr=False
    )
    failure: str | None = None


def run(
    recipe: Recipe,
    dataset: Dataset,
    *,
    seed: int = 0,
    pretrained: Predictor | None = None,
    out: PathLike | None = None,
    mesh: Mesh | None = None,
    prepare: bool | None = None,
    callback: Callback | None = None,
    progress: bool = True,
) -> Run:
    """Trains and tests as `gnnjax train` does.

    Args:
        recipe: The model and how to train it.
        dataset: What to train it on. It decides the task, unless the recipe has one.
        seed: As in `fit`.
        pretrained: A Graph-Bert whose encoder to start from. If its features differ in width or
            schema, the maps that read them start anew.
        out: A folder to save the run in. It holds a checkpoint meanwhile, so that the same call
            goes on from where an interrupted one stopped.
        mesh: As in `fit`.
        prepare: As in `fit`.
        callback: As in `fit_many`.
        progress: Show a bar on standard error.

    Examples:
        >>> recipe = gnnjax.train.Recipe("gat", epochs=50)
        >>> gnnjax.train.run(recipe, gnnjax.data.load("generated"), progress=False).test > 0.8
        True
    """
    (only,) = run_many(
        recipe,
        [dataset],
        seeds=[seed],
        pretrained=pretrained,
        out=out,
        mesh=mesh,
        prepare=prepare,
        callback=callback,
        progress=progress,
    )
    return only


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
    callback: Callback | None = None,
    finished: Callable[[int, Run], object] | None = None,
    progress: bool = True,
) -> list[Run]:
    """`run` for each data set, usually a split, with its seed, grouped as in `fit_many`.

    `out` gets the run that validated best, and `finished` each run with its index, as it ends.
    If a run diverges before it has learned anything, the others still end and are saved, and then
    `FloatingPointError` is raised.
    """
    if isinstance(datasets, Dataset) or not 0 < len(datasets) == len(seeds):
        raise ValueError("datasets and seeds must be lists with an entry for each run")
    for dataset in datasets:
        check_inputs(recipe, dataset)
    planner = Planner(progress, mesh, pretrained, _writable(out, recipe), prepare)
    plans, tests = [], []
    for dataset, seed in zip(datasets, seeds, strict=True):
        plans.append(plan := planner.plan(recipe, dataset, seed, datasets))
        tests.append(_test_examples(plan.goal, dataset))
    jobs = [dataclasses.replace(p.job, callback=of_run(callback, i)) for i, p in enumerate(plans)]
    doubt_labels(plans[0].goal, datasets[0].class_names)
    done, errors = {}, []
    for index, result in optimize_many(jobs, group_size, progress):
        goal, failure = plans[index].goal, None
        if isinstance(result, Diverged):
            failure = str(result) if len(jobs) == 1 else f"seed {seeds[index]}: {result}"
            if result.fit is None or goal.val is None or not has_learned(goal, result.fit):
                errors.append(FloatingPointError(failure))
                continue
            result = result.fit
            warn(f"{failure}. Epoch {result.best_epoch}, the best before that, is kept")
        doubt_fit(goal, result)
        done[index] = _tested(plans[index], datasets[index], result, tests[index], failure)
        if finished is not None:
            finished(index, done[index])
    runs = [done[index] for index in sorted(done)]
    if planner.out is not None and runs:
        best = max if plans[0].goal.higher_is_better else min
        best(runs, key=lambda each: each.val).predictor.save(planner.out)
        folder.remove_checkpoints(planner.out)
    if errors:
        raise errors[0]
    return runs


@on_its_own_devices
def run_pretraining(
    recipe: Recipe,
    dataset: Dataset,
    *,
    seed: int = 0,
    out: PathLike | None = None,
    mesh: Mesh | None = None,
    progress: bool = True,
) -> Predictor:
    """Only the recipe's stages of pre-training, by default "attributes". It reads no label.

    `out` is as in `run`. The history has each stage's losses, as "attributes_loss" and so on, and
    all of them in turn as "train_loss".
    """
    check_inputs(recipe, dataset)
    recipe = recipe.replace({"pretrain": recipe.pretrain or ("attributes",)})
    planner = Planner(progress, mesh, out=_writable(out, recipe))
    ready = planner.preprocess(recipe, dataset, recipe.module(None), Task())
    encoder = _predictor(recipe, dataset, ready.scaling, planner.pretrain(recipe, ready, seed))
    if planner.out is not None:
        encoder.save(planner.out)
        folder.remove_checkpoints(planner.out)
    return encoder


def _writable(out: PathLike | None, recipe: Recipe) -> Path | None:
    """Finds out before hours are spent."""
    if out is None:
        return None
    folder.check_writable(Path(out))
    as_table(recipe)
    return Path(out)


def _test_examples(goal: Goal, dataset: Dataset) -> Examples | None:
    if not np.any(dataset.test_mask):
        return None
    test = goal.feed.task.examples(
        dataset.graph, dataset.labels, dataset.test_mask, pairs=dataset.pairs, part="test"
    )
    goal.metrics_for(test, "test_mask")
    return test


def _tested(
    plan: Plan, dataset: Dataset, result: Fit, test: Examples | None, failure: str | None
) -> Run:
    goal, names = plan.goal, dataset.class_names or tuple(range(dataset.num_classes))
    predictor = _predictor(plan.recipe, dataset, plan.scaling, result)
    predictor = dataclasses.replace(
        predictor, class_names=names, of=dataset.of, regression=dataset.regression
    )
    val = np.nan if goal.val is None else float(result.history["val_score"][result.best_epoch])
    untested = Run(predictor, result, goal.metric_name, val, None, failure=failure)
    if test is None:
        return untested
    outputs = outputs_of(goal.feed, result.variables, test.rows)
    if not np.isfinite(outputs).all():
        raise FloatingPointError("the trained model's outputs are not finite")
    scores, classes = goal.scores(outputs, test, "test_mask"), isinstance(goal.feed.task, Classes)
    return dataclasses.replace(
        untested,
        test=scores[goal.metric_name],
        test_scores=scores,
        baseline=goal.baseline(test),
        per_class=_per_class(outputs, test.labels, names) if classes else None,
    )


def _per_class(logits: np.ndarray, labels: np.ndarray, names: Sequence[object]) -> dict:
    """A class that is never predicted, or never true, gets 0 there, as in scikit-learn."""
    if labels.ndim == 1:
        chosen = logits.argmax(axis=1)
        counts = [
            np.bincount(x, minlength=len(names)) for x in (labels[chosen == labels], chosen, labels)
        ]
    else:
        counts = [x.sum(axis=0) for x in ((logits > 0) & (labels == 1), logits > 0, labels)]
    return {
        name: {"precision": right / max(said, 1), "recall": right / max(true, 1), "count": true}
        for name, right, said, true in zip(names, *(x.tolist() for x in counts), strict=False)
    }


def _predictor(recipe: Recipe, dataset: Dataset, scaling: Scaling, result: Fit) -> Predictor:
    return Predictor(
        recipe=recipe,
        variables=result.variables,
        num_features=count_features(dataset.graph),
        class_names=None,
        multi_label=dataset.labels.ndim == 2 and not dataset.regression,
        schema=dataset.schema,
        scaling=scaling,
        history=result.history,
        dataset_name=dataset.name if dataset.name in NAMES else None,
    )
