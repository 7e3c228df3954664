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
    """The report on one of the models that `auto` tried.

    Attributes:
        name: A description of the model, such as `"MLP on features"`.
        state: `"complete"`; `"cut short"` if the time budget stopped it early; `"no time"` if it
            never started; or `"failed"`.
        val: Its validation score, or NaN if it has none.
        weight: Its weight in the ensemble, which is 0 if it was not selected.
        seconds: How long it took to train.
        failure: The error message if it failed, and otherwise None.
    """

    name: str
    state: str
    val: float = math.nan
    weight: float = 0.0
    seconds: float = 0.0
    failure: str | None = None


@dataclasses.dataclass(frozen=True)
class Run:
    """The result of `run` or `auto`: a trained model, its scores and the baselines.

    Attributes:
        predictor: The trained model with its preprocessing, to predict with and to save.
        fit: The variables and the training history. For an ensemble, they are those of the member
            with the largest weight.
        metric: The name of the metric for `val`, `test` and the baselines. It is the data set's
            `metric`, or else the task's default. If a class is rare, the default is
            `"average_precision"` or `"macro_f1"` instead.
        val: The validation score of the epoch that was kept, or NaN without a validation set.
        test: The test score, computed once after training, or None without a test set. Predicted
            classes follow the predictor's `thresholds`, if it has any.
        test_scores: The test scores by `metric` and by all of the task's other metrics, by name.
        baseline: The test score of the constant baseline, which predicts the majority class or the
            mean of the training labels. It is None if there is none, as for a ranking metric.
        per_class: For classification, a mapping from each class's name to its test `"precision"`,
            `"recall"` and `"count"`.
        failure: The error message if training diverged after the model had learned, and otherwise
            None. The best epoch before the divergence is kept.
        heuristic: The name and the test score of a baseline that needs no training, or None. It is
            label propagation for node classification, Adamic-Adar for link prediction, and a
            three-step walk for link prediction in a bipartite graph.
        candidates: For `auto`, a `Candidate` for each model that it tried, in order.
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
    """Returns the run with the test scores of the constant and heuristic baselines, if possible."""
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

    The heuristic is the task's baseline that needs no training, and `run.heuristic` becomes (its
    name, its score). The run is returned unchanged if the task has none, or if `test` is None.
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
                f"the model does not beat {name}, a baseline that needs no training: the "
                f"model's validation {run.metric} is {run.val:.3g}, and the baseline's is "
                f"{scores['val']:.3g}"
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
