"""The metric and the decision thresholds for labels with a rare class. No test label is read."""

from collections.abc import Sequence

import jax
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.data import NAMES, Dataset
from gnnjax.tasks import Classes, Metric, Task, average_precision
from gnnjax.train._saved.predictions import weigh_by_thresholds

# A class is rare below this fraction of the mean class size, which for two classes is 10% of all.
_RARE_BELOW = 0.2
_TINY = np.finfo(np.float32).tiny  # stands in for a probability that was rounded to 0


def _score_first_class(logits: Tensor, labels: Tensor, *, mask: Tensor | None = None) -> jax.Array:
    """Returns the average precision of class 0, from two logits an example."""
    return average_precision(logits[:, ::-1], 1 - labels, mask=mask)


# Classes are numbered in the order of their names, so "fraud" beside "ok" is class 0.
_OF_FIRST_CLASS = Metric("average_precision", _score_first_class)


def choose_run_metric(
    task: Task, dataset: Dataset, splits: Sequence[Dataset]
) -> str | Metric | None:
    """Returns the data set's own metric, or one that suits a rare class, or None for the task's.

    Accuracy would choose an epoch that never predicts a rare class. All the `splits` that are run
    beside `dataset` get one default, so that their scores can be compared.
    """
    if dataset.metric not in (None, "average_precision"):
        return dataset.metric
    rare = [np.flatnonzero(_find_rare_classes(task, split)).tolist() for split in splits]
    if not any(rare):
        return dataset.metric
    if not all(map(_can_rank_validation, splits)):
        return dataset.metric or "macro_f1"
    if dataset.labels.ndim == 1 and [0] in rare:
        return _OF_FIRST_CLASS
    return "average_precision"


def needs_thresholds(task: Task, dataset: Dataset) -> bool:
    """Tells whether a run should decide by thresholds, and not for the likeliest class."""
    if dataset.metric in ("accuracy", "micro_f1"):
        return False  # the user asked for the most right answers, whatever their class
    return bool(_find_rare_classes(task, dataset).any())


def fit_thresholds(
    task: Task, dataset: Dataset, probabilities: np.ndarray, labels: np.ndarray
) -> tuple[float, ...] | None:
    """Returns the `Predictions.thresholds` that give each rare class its best validation F1.

    `probabilities` and `labels` are the validation examples'. The result is None if they give no
    ground for moving any threshold.
    """
    rare = np.flatnonzero(_find_rare_classes(task, dataset))
    if labels.ndim == 2:
        thresholds = _fit_each_label(probabilities, labels, rare)
    else:
        thresholds = _fit_classes(probabilities, labels, rare)
    if (thresholds == (0.5 if labels.ndim == 2 else 1 / len(thresholds))).all():
        return None
    return tuple(thresholds.tolist())


def _find_rare_classes(task: Task, dataset: Dataset) -> np.ndarray:
    """Returns a mask of the classes, or columns of labels, that are rare among training's.

    It is empty for a named data set, which is scored as its papers do, and for a task that has
    other metrics than those of `Classes`.
    """
    labels = np.asarray(dataset.labels)
    mask = np.asarray(dataset.train_mask)
    is_plain = isinstance(task, Classes) and type(task).metrics is Classes.metrics
    is_valid = mask.dtype == bool and mask.shape == labels.shape[:1]  # or the task will refuse it
    if dataset.name in NAMES or not (is_plain and is_valid):
        return np.zeros(0, bool)
    labels = labels[mask]
    if labels.ndim == 2:
        counts = (labels == 1).sum(axis=0)
        return (counts > 0) & (counts < _RARE_BELOW * (labels >= 0).sum(axis=0) / 2)
    if labels.dtype.kind not in "iu":
        return np.zeros(0, bool)
    counts = np.bincount(labels[labels >= 0])
    mean_size = counts.sum() / max(np.count_nonzero(counts), 1)
    return (counts > 0) & (counts < _RARE_BELOW * mean_size)


def _can_rank_validation(dataset: Dataset) -> bool:
    """Tells whether the labels are binary, with both values among the validation examples."""
    mask = dataset.val_mask if np.any(dataset.val_mask) else dataset.train_mask
    if np.shape(mask) != dataset.labels.shape[:1]:
        return False
    labels = np.asarray(dataset.labels)[np.flatnonzero(mask)]
    if labels.ndim == 1 and dataset.num_classes != 2:
        return False
    return bool(((labels == 0).any(axis=0) & (labels == 1).any(axis=0)).any())


def _fit_each_label(probabilities: np.ndarray, labels: np.ndarray, rare: np.ndarray) -> np.ndarray:
    """Returns a threshold for each column of labels [M, C], which is 0.5 unless it is `rare`."""
    thresholds = np.full(probabilities.shape[1], 0.5)
    for column in rare:
        is_known = labels[:, column] >= 0
        scores = np.log(probabilities[is_known, column].clip(_TINY), dtype=np.float64)
        cut = _find_best_threshold(scores, labels[is_known, column] == 1)
        if cut is not None:
            thresholds[column] = np.exp(cut)
    return thresholds


def _fit_classes(probabilities: np.ndarray, labels: np.ndarray, rare: np.ndarray) -> np.ndarray:
    """Returns thresholds that total 1 for labels [M], moving each `rare` class's in turn."""
    num_classes = probabilities.shape[1]
    logs = np.log(probabilities.clip(_TINY), dtype=np.float64)
    thresholds = np.ones(num_classes)
    for index in rare:
        rivals = np.delete(logs - np.log(thresholds), index, axis=1)
        cut = _find_best_threshold(logs[:, index] - rivals.max(axis=1), labels == index)
        if cut is None:
            continue
        moved = thresholds.copy()
        moved[index] = np.exp(cut)
        # Among several classes, one that cannot be learned must not take the others' examples.
        before = _compute_macro_f1(probabilities, thresholds, labels)
        if num_classes == 2 or _compute_macro_f1(probabilities, moved, labels) >= before:
            thresholds = moved
    return thresholds / thresholds.sum()


def _find_best_threshold(scores: np.ndarray, is_positive: np.ndarray) -> float | None:
    """Returns the decision threshold with the best F1, halfway between two of the `scores`.

    It returns None if no threshold leaves a positive above it.
    """
    order = np.argsort(-scores, kind="stable")
    descending = scores[order]
    num_right = np.cumsum(is_positive[order])
    f1 = 2 * num_right / (np.arange(1, len(scores) + 1) + is_positive.sum())
    f1 = np.where(np.diff(descending) < 0, f1[:-1], 0)  # no threshold separates equal scores
    if not f1.any():
        return None
    best = f1.argmax()
    return float(descending[best : best + 2].mean())


def _compute_macro_f1(
    probabilities: np.ndarray, thresholds: np.ndarray, labels: np.ndarray
) -> float:
    """Returns the mean F1 of all the classes, when these thresholds decide."""
    count = len(thresholds)
    predicted = weigh_by_thresholds(probabilities, thresholds, multi_label=False).argmax(axis=1)
    num_right = np.bincount(labels[predicted == labels], minlength=count)
    sizes = np.bincount(predicted, minlength=count) + np.bincount(labels, minlength=count)
    return float(np.mean(2 * num_right / sizes.clip(1)))
