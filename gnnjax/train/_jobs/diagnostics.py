"""Warnings for a run whose score would mislead."""

import logging
from collections.abc import Sequence

import numpy as np

from gnnjax.tasks import Classes
from gnnjax.train._engine import Fit, Job, get_val_score
from gnnjax.train._jobs.metrics import score_baseline, try_baseline

warn = logging.getLogger("gnnjax").warning
_USE_REGRESSION = "for regression, pass --regression, or task=tasks.Values()"
_MAX_NUMBERED_CLASSES = 10  # that are taken for classes however few examples they have


def warn_of_odd_labels(job: Job, class_names: Sequence[object] | None = None) -> None:
    """Warns if a classification's training labels are all one class, or look like quantities."""
    labels = job.train.labels
    if not isinstance(job.objective.task, Classes) or labels.ndim != 1:
        return
    classes, sizes = np.unique(labels, return_counts=True)
    if len(classes) == 1:
        warn(
            f"all the training labels are one class, so no score means anything; {_USE_REGRESSION}"
        )
        return
    names = [class_names[index] for index in classes] if class_names else classes
    try:
        numbers = np.array([str(name).replace(",", ".") for name in names], float)
    except ValueError:
        return  # the classes have names that are not numbers
    many_tiny_classes = len(classes) > _MAX_NUMBERED_CLASSES and np.mean(sizes <= 2) >= 0.1
    has_fractions = (numbers % 1 > 0).any()
    if many_tiny_classes or has_fractions:
        warn(
            f"the labels look like quantities, but make {len(classes):,} classes; {_USE_REGRESSION}"
        )


def describe_failure_to_learn(job: Job, fit: Fit) -> str | None:
    """Returns a warning if a fit validates no better than the constant baseline, or else None."""
    objective = job.objective
    if job.val is None:
        return None
    baseline = try_baseline(score_baseline, objective, job.train, job.val)
    if baseline is None or np.isnan(baseline):
        return None

    score = get_val_score(fit)
    gain = score - baseline if objective.higher_is_better else baseline - score
    is_accuracy = objective.metric_name == "accuracy"
    one_example = 1 / len(job.val.rows)
    # Among many epochs, one gets an example or so right by luck.
    margin = 1.5 * one_example if is_accuracy else 1e-6 * abs(baseline)
    if gain > margin:
        return None

    constant = "the constant baseline"
    advice = ""
    if isinstance(objective.task, Classes):
        constant = "always predicting the majority class"
        advice = (
            "; if a class is rare, weight it with --set class_weights=balanced or "
            'tasks.Classes(weights="balanced"), and score by macro_f1 or average_precision'
        )
    verdict = f"does no better than {constant}"
    if is_accuracy and gain > 0.5 * one_example:
        verdict = f"beats {constant} by only one validation example, which may be luck"
    return (
        f"the model {verdict}: its validation {objective.metric_name} is {score:.3g}, "
        f"against {baseline:.3g}{advice}"
    )
