"""A finished run's scores. The test set is read here, once, and nowhere else."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from jax.stages import Lowered

from gnnjax.data import Dataset
from gnnjax.tasks import Classes, Examples
from gnnjax.train._engine import (
    Fit,
    Job,
    Variables,
    compute_outputs,
    compute_ranked_outputs,
    get_val_score,
    lower_prediction,
)
from gnnjax.train._jobs import (
    check_metric,
    list_metrics,
    lower_scoring,
    score_baseline,
    score_heuristic,
    score_outputs,
    try_baseline,
    warn,
)
from gnnjax.train._runs.rare_classes import fit_thresholds, needs_thresholds
from gnnjax.train._saved.predictions import compute_probabilities, weigh_by_thresholds
from gnnjax.train._saved.predictor import Predictor

GetOutputs = Callable[[np.ndarray], np.ndarray]  # as `compute_outputs`, from some examples' rows
_METRICS_OF_DECISIONS = ("accuracy", "micro_f1", "macro_f1")  # the others rank, at no threshold


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A candidate is one of the models that `auto` tried.

    Attributes:
        name: What it is.
        state: "complete"; "cut short" by the budget; "no time" if it never started; or "failed".
        val: Its validation score, or NaN if it has none.
        weight: Its part in the ensemble, which is 0 if it was left out.
        seconds: How long it took.
        failure: If it failed, why.
    """

    name: str
    state: str
    val: float = math.nan
    weight: float = 0.0
    seconds: float = 0.0
    failure: str | None = None


@dataclasses.dataclass(frozen=True)
class Run:
    """A trained model and its scores.

    Attributes:
        predictor: The model, to apply and to save.
        fit: Its variables and history. An ensemble has those of its heaviest member.
        metric: The name of the score: the data set's; or else the task's first, unless a class is
            rare.
        val: The validation score of those variables, or NaN without a validation set.
        test: Their test score, read once, after training; or None if there is no test set.
            Classes are decided by the predictor's `thresholds`, if it has any.
        test_scores: That and all of the task's other metrics, by name, from the same reading.
        baseline: The test score of one guess for all: the training examples' majority class, so
            for accuracy its share, or their mean.
        per_class: For classes, each one's test "precision", "recall" and "count", by its name.
        failure: If training diverged after it had learned, why. The best epoch before is kept.
        heuristic: The name and the test score of what the graph gives with no learning: label
            propagation for a class of each node, Adamic-Adar for links, or between two sides a
            three-step walk.
        candidates: From `auto`, each model that it tried, in their order.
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
    candidates: tuple[Candidate, ...] = dataclasses.field(default=(), repr=False)


def select_test_examples(job: Job, dataset: Dataset) -> Examples | None:
    """Returns the data set's test examples, if it has any, checked to suit the job's metric."""
    if not np.any(dataset.test_mask):
        return None
    test = job.objective.task.examples(
        dataset.graph, dataset.labels, dataset.test_mask, pairs=dataset.pairs, part="test"
    )
    list_metrics(job.objective, test)  # which refuses labels that the outputs cannot fit
    # The default for a rare class is chosen without the test labels, which may lack that class.
    if dataset.metric is not None or job.objective.metric_name != "average_precision":
        check_metric(job.objective, test, "test_mask")
    return test


def lower_evaluation(
    tests: Mapping[Job, Examples | None], job: Job, variables: Variables
) -> Iterator[Lowered]:
    """Lowers the programs that will test a job and score its baselines, from shapes alone."""
    test = tests[job]
    if test is not None:
        yield from lower_prediction(job, variables)
    yield from lower_scoring(job.objective, job.val, test)


def evaluate_run(
    job: Job,
    dataset: Dataset,
    test: Examples | None,
    predictor: Predictor,
    fit: Fit,
    failure: str | None,
) -> Run:
    """Scores a trained job on the test examples, and returns its `Run`, with no baselines yet."""
    run = Run(
        predictor=dataclasses.replace(predictor, variables=fit.variables, history=fit.history),
        fit=fit,
        metric=job.objective.metric_name,
        val=get_val_score(fit),
        test=None,
        failure=failure,
    )
    get_outputs = partial(compute_outputs, job.objective, job.batches, fit.variables)
    return evaluate_outputs(run, job, dataset, test, get_outputs)


def evaluate_outputs(
    run: Run, job: Job, dataset: Dataset, test: Examples | None, get_outputs: GetOutputs
) -> Run:
    """Returns the run with its decision thresholds from validation, and then its test scores."""
    thresholds = _choose_thresholds(job, dataset, get_outputs)
    predictor = dataclasses.replace(run.predictor, thresholds=thresholds)
    run = dataclasses.replace(run, predictor=predictor)
    if test is None:
        return run
    return _add_test_scores(run, job, test, get_outputs)


def add_baselines(run: Run, job: Job, dataset: Dataset, test: Examples | None) -> Run:
    """Returns the run with the test scores of a guess and a heuristic, unless those fail."""
    if run.predictor.recipe.label_hops:
        # The model may have been trained on only half of the labels that it saw.
        every_label = job.objective.task.examples(dataset.graph, dataset.labels, dataset.train_mask)
        job = dataclasses.replace(job, train=every_label)
    if test is not None:
        baseline = try_baseline(score_baseline, job.objective, job.train, test)
        run = dataclasses.replace(run, baseline=baseline)
    return _add_heuristic(run, job, dataset, test)


def _choose_thresholds(
    job: Job, dataset: Dataset, get_outputs: GetOutputs
) -> tuple[float, ...] | None:
    """Returns the thresholds that validate best if a class is rare, and otherwise None."""
    task = job.objective.task
    if job.val is None or not needs_thresholds(task, dataset):
        return None
    logits = get_outputs(job.val.rows)
    labels = job.val.labels
    probabilities = compute_probabilities(logits.astype(np.float32), labels.ndim == 2)
    return fit_thresholds(task, dataset, probabilities, labels)


def _add_test_scores(run: Run, job: Job, test: Examples, get_outputs: GetOutputs) -> Run:
    """Returns the run with its test scores and its scores by class.

    The copy has `test`, `test_scores` and `per_class` set, the last to None unless the task is
    `Classes`. Outputs that are not finite raise a FloatingPointError.
    """
    objective = job.objective
    variables = run.fit.variables
    if any(metric.ranked for metric in list_metrics(objective, test)):
        known = [part for part in (job.train, job.val) if part is not None]
        outputs = compute_ranked_outputs(objective, job.batches, variables, test, known, "test")
    else:
        outputs = get_outputs(test.rows)
    if not np.isfinite(outputs[:, : objective.width]).all():  # a rank may be infinite
        raise FloatingPointError("the trained model's outputs are not finite")

    scores = score_outputs(objective, outputs, test)
    thresholds = run.predictor.thresholds
    if thresholds is not None:
        multi_label = test.labels.ndim == 2
        probabilities = compute_probabilities(outputs.astype(np.float32), multi_label)
        outputs = weigh_by_thresholds(probabilities, thresholds, multi_label)
        decided = score_outputs(objective, outputs.astype(np.float32), test)
        scores |= {name: decided[name] for name in _METRICS_OF_DECISIONS if name in decided}
    per_class = None
    if isinstance(objective.task, Classes):
        per_class = _score_each_class(outputs, test.labels, run.predictor.class_names or ())
    return dataclasses.replace(
        run, test=scores[run.metric], test_scores=scores, per_class=per_class
    )


def _add_heuristic(run: Run, job: Job, dataset: Dataset, test: Examples | None) -> Run:
    """Returns the run with the heuristic's test score, and warns if that validates as well.

    The heuristic is the task's method with no learning, and `run.heuristic` becomes (its name, its
    score). The run is returned unchanged if the task has none, or if `test` is None.
    """
    parts = {name: x for name, x in (("val", job.val), ("test", test)) if x is not None}
    heuristic = try_baseline(score_heuristic, job.objective, dataset.graph, job.train, parts)
    if heuristic is None:
        return run
    name, scores = heuristic
    if "val" in scores:
        sign = 1 if job.objective.higher_is_better else -1
        if sign * (run.val - scores["val"]) <= 0:
            warn(
                f"the model does not beat {name}, which learns nothing: its validation "
                f"{run.metric} is {run.val:.3g}, beside {scores['val']:.3g}"
            )
    if "test" not in scores:
        return run
    return dataclasses.replace(run, heuristic=(name, scores["test"]))


def _score_each_class(logits: np.ndarray, labels: np.ndarray, names: Sequence[object]) -> dict:
    """Returns each class's precision, recall and number of examples, by the class's name.

    Each value is a dict with the keys "precision", "recall" and "count". `logits` is [M, C], and
    `labels` is [M] classes, or [M, C] of 0 and 1 with -1 for a missing label.
    """
    if labels.ndim == 1:
        predicted = logits.argmax(axis=1)
        num_right = np.bincount(labels[predicted == labels], minlength=len(names))
        num_predicted = np.bincount(predicted, minlength=len(names))
        num_true = np.bincount(labels, minlength=len(names))
    else:
        predicted = (logits > 0) & (labels >= 0)  # -1 is a missing label
        num_right = (predicted & (labels == 1)).sum(axis=0)
        num_predicted = predicted.sum(axis=0)
        num_true = (labels == 1).sum(axis=0)
    # A class that is never predicted, or never true, gets 0 there, as in scikit-learn.
    precisions = num_right / np.maximum(num_predicted[: len(num_right)], 1)
    recalls = num_right / np.maximum(num_true[: len(num_right)], 1)
    rows = zip(names, precisions.tolist(), recalls.tolist(), num_true.tolist(), strict=False)
    return {
        name: {"precision": precision, "recall": recall, "count": count}
        for name, precision, recall, count in rows
    }
