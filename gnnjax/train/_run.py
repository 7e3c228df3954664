"""A recipe applied to a data set, from features to a test score."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from jax.sharding import Mesh

from gnnjax._files import PathLike
from gnnjax.data import Dataset
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.tasks import Classes, Examples, Task
from gnnjax.tasks._metric import RANKED
from gnnjax.train import _scores
from gnnjax.train._fit import of_run
from gnnjax.train._job import Callback, Job
from gnnjax.train._loop import optimize
from gnnjax.train._outputs import outputs_of
from gnnjax.train._planner import Planner, check_inputs
from gnnjax.train._progress import Diverged, Fit, doubt_of, val_score
from gnnjax.train._ranking import ranked_outputs
from gnnjax.train._recipe import Recipe, as_table
from gnnjax.train._saved import folder
from gnnjax.train._saved.predictor import Predictor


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
        heuristic: The name and the test score of what the graph gives with no learning: label
            propagation for a class of each node, Adamic-Adar for links, or between two sides a
            three-step walk.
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
    heuristic: tuple[str, float] | None = None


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
    jobs, predictors, tests = [], [], []
    for index, (dataset, seed) in enumerate(zip(datasets, seeds, strict=True)):
        job, predictor = planner.plan(recipe, dataset, seed, datasets)
        jobs.append(dataclasses.replace(job, callback=of_run(callback, index)))
        predictors.append(predictor)
        tests.append(_test_examples(job, dataset))
    _scores.doubt_labels(jobs[0].objective, jobs[0].train, datasets[0].class_names)
    done, errors = {}, []
    for index, result in optimize(jobs, group_size, progress):
        job, failure = jobs[index], None
        if isinstance(result, Diverged):
            failure = str(result) if len(jobs) == 1 else f"seed {seeds[index]}: {result}"
            if result.fit is None or job.val is None or doubt_of(job, result.fit):
                errors.append(FloatingPointError(failure))
                continue
            result = result.fit
            _scores.warn(f"{failure}. Epoch {result.best_epoch}, the best before that, is kept")
        elif doubt := doubt_of(job, result):
            _scores.warn(doubt)
        done[index] = _tested(job, predictors[index], result, tests[index], failure)
        done[index] = _beside_heuristic(done[index], job, datasets[index], tests[index])
        if finished is not None:
            finished(index, done[index])
    runs = [done[index] for index in sorted(done)]
    if planner.out is not None and runs:
        best = max if jobs[0].objective.rises else min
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

    Of many graphs, it uses those that hold a training example.
    `out` is as in `run`. The history has each stage's losses, as "attributes_loss" and so on, and
    all of them in turn as "train_loss".
    """
    check_inputs(recipe, dataset)
    recipe = recipe.replace({"pretrain": recipe.pretrain or ("attributes",)})
    planner = Planner(progress, mesh, out=_writable(out, recipe))
    fed = planner.feed(recipe, dataset, recipe.module(None), Task())
    encoder = planner.predictor(recipe, dataset, fed, class_names=None)
    encoder = _trained(encoder, planner.pretrain(recipe, fed, seed, None))
    if planner.out is not None:
        encoder.save(planner.out)
        folder.remove_checkpoints(planner.out)
    return encoder


def _writable(out: PathLike | None, recipe: Recipe) -> Path | None:
    """Checks that the run can be saved, before hours are spent on it."""
    if out is None:
        return None
    folder.check_writable(Path(out))
    as_table(recipe)
    return Path(out)


def _test_examples(job: Job, dataset: Dataset) -> Examples | None:
    if not np.any(dataset.test_mask):
        return None
    test = job.objective.task.examples(
        dataset.graph, dataset.labels, dataset.test_mask, pairs=dataset.pairs, part="test"
    )
    _scores.metrics_for(job.objective, test, "test_mask")
    return test


def _trained(predictor: Predictor, result: Fit) -> Predictor:
    return dataclasses.replace(predictor, variables=result.variables, history=result.history)


def _tested(
    job: Job, predictor: Predictor, result: Fit, test: Examples | None, failure: str | None
) -> Run:
    objective, metric, names = job.objective, job.objective.metric_name, predictor.class_names or ()
    untested = Run(
        _trained(predictor, result), result, metric, val_score(result), None, failure=failure
    )
    if test is None:
        return untested
    if any(each.name in RANKED for each in _scores.metrics_for(objective, test, "test_mask")):
        parts = [part for part in (job.train, job.val, test) if part is not None]
        outputs = ranked_outputs(objective, job.batches, result.variables, parts, "test")
    else:
        outputs = outputs_of(objective, job.batches, result.variables, test.rows)
    if not np.isfinite(outputs[:, : objective.width]).all():
        raise FloatingPointError("the trained model's outputs are not finite")
    scores, classes = _scores.scores(objective, outputs, test), isinstance(objective.task, Classes)
    return dataclasses.replace(
        untested,
        test=scores[metric],
        test_scores=scores,
        baseline=_scores.baseline(objective, job.train, test),
        per_class=_per_class(outputs, test.labels, names) if classes else None,
    )


def _beside_heuristic(run: Run, job: Job, dataset: Dataset, test: Examples | None) -> Run:
    parts = [part for part in (job.val, test) if part is not None]
    if not parts or not (
        found := _scores.heuristic(job.objective, dataset.graph, job.train, *parts)
    ):
        return run
    name, scores = found
    if job.val is not None and (run.val - scores[0]) * (1 if job.objective.rises else -1) <= 0:
        _scores.warn(
            f"the model does not beat {name}, which learns nothing: its validation {run.metric} "
            f"is {run.val:.3g}, beside {scores[0]:.3g}"
        )
    return run if test is None else dataclasses.replace(run, heuristic=(name, scores[-1]))


def _per_class(logits: np.ndarray, labels: np.ndarray, names: Sequence[object]) -> dict:
    """A class that is never predicted, or never true, gets 0 there, as in scikit-learn."""
    if labels.ndim == 1:
        chosen = logits.argmax(axis=1)
        counts = [
            np.bincount(x, minlength=len(names)) for x in (labels[chosen == labels], chosen, labels)
        ]
    else:
        chosen = (logits > 0) & (labels >= 0)
        counts = [x.sum(axis=0) for x in (chosen & (labels == 1), chosen, labels == 1)]
    return {
        name: {"precision": right / max(said, 1), "recall": right / max(true, 1), "count": true}
        for name, right, said, true in zip(names, *(x.tolist() for x in counts), strict=False)
    }
