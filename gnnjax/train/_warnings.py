"""Saying so when a score would mislead."""

import logging
from collections.abc import Sequence

import numpy as np

from gnnjax.tasks import Classes
from gnnjax.train._engine.loop import Fit
from gnnjax.train._goal import Goal

warn = logging.getLogger("gnnjax").warning
_NUMBERS = "to predict numbers, give --regression, or task=tasks.Values()"
_MOST_NUMBERED_CLASSES = 10


def doubt_labels(goal: Goal, names: Sequence[object] | None = None) -> None:
    """`names` are the classes', if they are not just numbered."""
    if not isinstance(goal.feed.task, Classes) or goal.train.labels.ndim != 1:
        return
    classes, sizes = np.unique(goal.train.labels, return_counts=True)
    if len(classes) == 1:
        warn(f"all the training labels are one class, so no score means anything; {_NUMBERS}")
        return
    try:
        numbers = np.array(
            [str(names[c]).replace(",", ".") for c in classes] if names else classes, float
        )
    except ValueError:
        return
    thin = len(classes) > _MOST_NUMBERED_CLASSES and np.mean(sizes <= 2) >= 0.1
    if thin or (numbers % 1 > 0).any():
        warn(f"the labels look like quantities, but make {len(classes):,} classes; {_NUMBERS}")


def has_learned(goal: Goal, fit: Fit) -> bool:
    """Whether its best epoch validates better than one guess for all would, if that can be told."""
    if goal.val is None or (guess := goal.baseline(goal.val)) is None or np.isnan(guess):
        return True
    gain = (fit.history["val_score"][fit.best_epoch] - guess) * (1 if goal.higher_is_better else -1)
    # Among many epochs, one gets an example or so right by luck.
    return bool(
        gain > (1.5 / len(goal.val.rows) if goal.metric_name == "accuracy" else 1e-6 * abs(guess))
    )


def doubt_fit(goal: Goal, fit: Fit) -> None:
    if goal.val is None or has_learned(goal, fit):
        return
    guess, advice = "one guess for all", ""
    if isinstance(goal.feed.task, Classes):
        guess = "always guessing the majority"
        advice = (
            "; if a class is rare, weigh it, by --set class_weights=balanced or "
            'tasks.Classes(weights="balanced"), and score by macro_f1 or average_precision'
        )
    score = fit.history["val_score"][fit.best_epoch]
    warn(
        f"the model does no better than {guess}: its validation {goal.metric_name} is {score:.3g}, "
        f"beside {goal.baseline(goal.val):.3g}{advice}"
    )
