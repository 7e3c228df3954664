"""Choosing a run's metric, and scoring outputs and baselines by it on the host."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jraph
import numpy as np

from gnnjax._arrays import Tensor, check_choice
from gnnjax.graph import count_edges
from gnnjax.tasks import METRICS, Examples, Metric
from gnnjax.tasks._metric import RANKED
from gnnjax.train._engine import Objective, Static

Result = TypeVar("Result")
_MAX_HEURISTIC_WORK = 2e8  # edges times outputs; on a larger graph the heuristic is left out


def choose_metric(
    objective: Objective, metric: str | Metric | None, train: Examples, val: Examples | None
) -> Metric | None:
    """Resolves `fit`'s `metric` argument to a metric, or to None for the loss."""
    # The task also checks here that each split's labels fit the number of outputs.
    offered = objective.task.metrics(train, objective.width)
    if val is not None:
        offered = objective.task.metrics(val, objective.width)
    if metric is None:
        metric = offered[0] if offered else "loss"
    if isinstance(metric, str):
        check_choice("metric", metric, [*METRICS, "loss"])
        return METRICS.get(metric)
    if not isinstance(metric, Metric):
        raise TypeError(f"metric must be a name or a tasks.Metric, got {metric!r}")
    return metric


def list_metrics(objective: Objective, examples: Examples) -> list[Metric]:
    """Lists the task's metrics that can score the examples."""
    offered = list(objective.task.metrics(examples, objective.width))
    if objective.needs_ranks:
        # Once the ranks are there, the other metrics of them cost nothing.
        offered += [name for name in RANKED if name not in offered]
    return [METRICS[name] for name in offered]


def check_metric(objective: Objective, examples: Examples, mask_name: str) -> None:
    """Refuses the objective's metric if it cannot score the examples, which are `mask_name`'s."""
    offered = list(objective.task.metrics(examples, objective.width))
    chosen = objective.metric_name
    if objective.needs_ranks:
        if not objective.task.can_rank:
            raise ValueError(
                f"{chosen} is for link prediction, or a task that overrides rank; "
                f"choose from {', '.join([*offered, 'loss'])}"
            )
        if objective.width != 1:
            raise ValueError(f"{chosen} ranks by one output per pair, not by {objective.width}")
        return

    is_built_in = chosen in METRICS and METRICS[chosen] == objective.metric
    if is_built_in and offered and chosen not in offered:
        reason = ""
        if chosen in ("roc_auc", "average_precision"):
            reason = "needs two classes, with both present, so it "
        raise ValueError(
            f"{chosen} {reason}cannot score the labels in {mask_name}; "
            f"choose from {', '.join(offered)}"
        )


def score_outputs(objective: Objective, outputs: np.ndarray, test: Examples) -> dict[str, float]:
    """Scores the test examples' outputs by the chosen metric and all of the task's, by name."""
    metrics = _name_test_metrics(objective, test)
    scores = _apply_metrics(objective, outputs, test, list(metrics.values()))
    return dict(zip(metrics, scores, strict=True))


def lower_scoring(
    objective: Objective, val: Examples | None, test: Examples | None
) -> Iterator[jax.stages.Lowered]:
    """Lowers the programs of `score_outputs` and the baselines, unless a user's code is in them."""
    if objective.code_digest or objective.needs_ranks:
        return

    def lower(examples: Examples, metrics: Iterable[Metric | None]) -> jax.stages.Lowered:
        outputs = jax.ShapeDtypeStruct((len(examples.rows), objective.width), np.float32)
        arguments = (Static(tuple(metrics)), _make_scorer(objective), outputs, examples.labels)
        return _apply_metrics_on_device.lower(*arguments)

    if val is not None:
        yield lower(val, [objective.metric])
    if test is not None:
        yield lower(test, [objective.metric])
        # The outputs for a ranked metric have further columns.
        if not any(metric.ranked for metric in list_metrics(objective, test)):
            yield lower(test, _name_test_metrics(objective, test).values())


def try_baseline(score: Callable[..., Result], *arguments: Any) -> Result | None:
    """Returns `score(*arguments)`, or None with a warning if it fails.

    A baseline is scored after training, and is not worth the trained run.
    """
    try:
        return score(*arguments)
    except Exception as error:
        logging.getLogger("gnnjax").warning(
            f"a baseline is left out, since it failed with {type(error).__name__}: {error}"
        )
        return None


def score_baseline(objective: Objective, train: Examples, examples: Examples) -> float | None:
    """Scores the task's constant baseline, such as the majority class, or returns None."""
    if objective.needs_ranks:
        return None
    guess = objective.task.guess(train, objective.width)
    if guess is None:
        return None
    outputs = np.tile(np.asarray(guess, np.float32), (len(examples.rows), 1))
    return _apply_chosen_metric(objective, outputs, examples)


def score_heuristic(
    objective: Objective, graph: jraph.GraphsTuple, train: Examples, parts: dict[str, Examples]
) -> tuple[str, dict[str, float]] | None:
    """Scores the task's heuristic baseline on the splits in `parts`, which are "val" and "test".

    It returns the baseline's name and each split's score, or None if the task has no such baseline.
    """
    if not parts or objective.metric is None:
        return None
    if count_edges(graph) * objective.width > _MAX_HEURISTIC_WORK:
        return None
    if objective.needs_ranks:
        return _score_ranking_heuristic(objective, graph, train, parts)

    rows = np.concatenate([examples.rows for examples in parts.values()])
    heuristic = objective.task.heuristic(graph, train, rows, objective.width)
    if heuristic is None:
        return None
    name, outputs = heuristic
    scores = {}
    first = 0
    for part, examples in parts.items():
        last = first + len(examples.rows)
        own_outputs = np.asarray(outputs[first:last], np.float32)
        scores[part] = _apply_chosen_metric(objective, own_outputs, examples)
        first = last
    return name, scores


def _name_test_metrics(objective: Objective, test: Examples) -> dict[str, Metric | None]:
    """Returns all of the task's metrics and the chosen one, by name."""
    offered = {metric.name: metric for metric in list_metrics(objective, test)}
    return {**offered, objective.metric_name: objective.metric}


def _score_ranking_heuristic(
    objective: Objective, graph: jraph.GraphsTuple, train: Examples, parts: dict[str, Examples]
) -> tuple[str, dict[str, float]] | None:
    """Scores the task's heuristic baseline by a metric that needs ranks.

    It returns (the baseline's name, {split: score}), or None if the task has none. `parts`
    maps "val" and "test", in that order, to their examples. Each is ranked with `train` and the
    earlier splits as known links.
    """
    heuristic = objective.task.ranking_heuristic(graph)
    if heuristic is None:
        return None
    name, score = heuristic
    scores = {}
    known = [train]
    for part, examples in parts.items():
        ranks = objective.task.rank(graph, score, examples, known, part)
        # Only the ranks are scored, so zeros stand in for the model's outputs.
        outputs = np.pad(np.asarray(ranks, np.float32), [(0, 0), (1, 0)])
        scores[part] = _apply_chosen_metric(objective, outputs, examples)
        known = [*known, examples]
    return name, scores


def _apply_chosen_metric(objective: Objective, outputs: np.ndarray, examples: Examples) -> float:
    """Scores the examples' outputs by the objective's own metric."""
    return _apply_metrics(objective, outputs, examples, [objective.metric])[0]


def _apply_metrics(
    objective: Objective, outputs: np.ndarray, examples: Examples, metrics: Sequence[Metric | None]
) -> list[float]:
    """Scores the examples' outputs by each of the metrics, where None stands for the loss."""
    scorer = _make_scorer(objective)
    scores = _apply_metrics_on_device(Static(tuple(metrics)), scorer, outputs, examples.labels)
    return [float(score) for score in scores]


def _make_scorer(objective: Objective) -> Objective:
    """Returns the part of an objective that scoring needs."""
    no_model: Any = None  # so that all models share the compiled program
    return Objective(
        no_model,
        objective.task,
        width=objective.width,
        code_digest=objective.code_digest,
        measured=objective.measured,
    )


@partial(jax.jit, static_argnums=0)
def _apply_metrics_on_device(
    metrics: Static, objective: Objective, outputs: Tensor, labels: Tensor
) -> list[jax.Array]:
    """Scores outputs by each metric in the way that validation does, in one compiled program.

    `metrics` wraps a tuple of `Metric`s, in which None stands for the loss. The result has one
    scalar for each.
    """
    mask = np.ones(len(outputs), bool)
    scores = []
    for metric in metrics.value:
        with_metric = objective.replace(metric=metric)
        scalars, _ = with_metric.select_candidate(outputs[None], {}, labels, mask)
        scores.append(scalars["val_score"])
    return scores
