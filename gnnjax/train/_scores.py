"""Scoring outputs on the host, beside a baseline, and saying so when a score would mislead."""

import logging
from collections.abc import Sequence
from functools import partial

import jax
import jraph
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.graph import count_edges
from gnnjax.graph._pairs import are_two
from gnnjax.tasks import METRICS, Classes, Examples, Links, Metric
from gnnjax.tasks._heuristics import Walk
from gnnjax.tasks._metric import RANKED
from gnnjax.train._objective import Objective, Static
from gnnjax.train._ranking import ranked

warn = logging.getLogger("gnnjax").warning
_NUMBERS = "to predict numbers, give --regression, or task=tasks.Values()"
_MOST_NUMBERED_CLASSES = 10
_MOST_SPREAD = 2e8  # edges times classes


def metrics_for(objective: Objective, examples: Examples, name: str) -> list[Metric]:
    """The task's metrics that can score the examples. It refuses if the chosen one cannot."""
    offered, chosen = objective.task.metrics(examples, objective.width), objective.metric_name
    if objective.ranks:
        if not isinstance(objective.task, Links):
            raise ValueError(f"{chosen} is for links; choose from {', '.join(offered)}")
        offered = tuple(dict.fromkeys([*offered, *RANKED]))
    if offered and chosen not in offered and METRICS.get(chosen, 0) == objective.metric:
        ranks = chosen in ("roc_auc", "average_precision")
        raise ValueError(
            f"{chosen} {'needs two classes, with both present, so it ' * ranks}cannot score "
            f"the labels in {name}; choose from {', '.join(offered)}"
        )
    return [METRICS[each] for each in offered]


def scores(objective: Objective, outputs: np.ndarray, examples: Examples) -> dict[str, float]:
    """The test scores by the chosen metric, and by all of the task's."""
    others = {each.name: each for each in metrics_for(objective, examples, "test_mask")}
    metrics = others | {objective.metric_name: objective.metric}
    return dict(zip(metrics, _score(objective, outputs, examples, *metrics.values()), strict=True))


def baseline(objective: Objective, train: Examples, examples: Examples) -> float | None:
    """The score of the task's one guess for all, if it has one."""
    if objective.ranks or (guess := objective.task.guess(train, objective.width)) is None:
        return None
    outputs = np.tile(np.asarray(guess, np.float32), (len(examples.rows), 1))
    return _score(objective, outputs, examples, objective.metric)[0]


def heuristic(
    objective: Objective, graph: jraph.GraphsTuple, train: Examples, *parts: Examples
) -> tuple[str, list[float]] | None:
    """The task's method with no learning, and its score on each part; None on a huge graph."""
    if objective.metric is None or count_edges(graph) * objective.width > _MOST_SPREAD:
        return None
    if objective.ranks and isinstance(task := objective.task, Links):
        walk, found = Walk(graph, are_two(task.sides)), []
        for index, part in enumerate(parts):
            on = (
                task,
                graph,
                [train, *parts[: index + 1]],
                "val" if index < len(parts) - 1 else "test",
            )
            ranks = ranked(lambda partners: partial(walk.from_nodes, partners=partners), *on)
            found += _score(objective, np.pad(ranks, [(0, 0), (1, 0)]), part, objective.metric)
        return walk.name, found
    rows = np.concatenate([part.rows for part in parts])
    if (own := objective.task.heuristic(graph, train, rows, objective.width)) is None:
        return None
    outputs = np.split(np.asarray(own[1], np.float32), [len(parts[0].rows)])
    pairs = zip(outputs, parts, strict=False)
    return own[0], [_score(objective, x, part, objective.metric)[0] for x, part in pairs]


def _score(
    objective: Objective, outputs: np.ndarray, examples: Examples, *metrics: Metric | None
) -> list[float]:
    # Without the model, so that all models share the compile.
    judge = Objective(None, objective.task, version=objective.version, measured=objective.measured)  # type: ignore[arg-type]
    return list(map(float, _compiled_scores(Static(metrics), judge, outputs, examples.labels)))


@partial(jax.jit, static_argnums=0)
def _compiled_scores(metrics: Static, judge: Objective, outputs: Tensor, labels: Tensor) -> list:
    def score(judge: Objective) -> jax.Array:
        own = outputs[:, :1] if isinstance(judge.task, Links) and not judge.ranks else outputs
        return judge.select(own[None], {}, labels, np.ones(len(own), bool))[0]["val_score"]

    return [score(judge.replace(metric=each)) for each in metrics.value]


def doubt_labels(
    objective: Objective, train: Examples, names: Sequence[object] | None = None
) -> None:
    """Warns of labels that are no classes. `names` are the classes', if they have any."""
    if not isinstance(objective.task, Classes) or train.labels.ndim != 1:
        return
    classes, sizes = np.unique(train.labels, return_counts=True)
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


def failure_to_learn(
    objective: Objective, train: Examples, val: Examples | None, score: float
) -> str | None:
    """Words for a validation score that one guess for all would match, if that can be told."""
    if val is None or (guess := baseline(objective, train, val)) is None or np.isnan(guess):
        return None
    gain, metric = (score - guess) * (1 if objective.rises else -1), objective.metric_name
    # Among many epochs, one gets an example or so right by luck.
    if gain > (1.5 / len(val.rows) if metric == "accuracy" else 1e-6 * abs(guess)):
        return None
    rival, advice = "one guess for all", ""
    if isinstance(objective.task, Classes):
        rival = "always guessing the majority"
        advice = (
            "; if a class is rare, weigh it, by --set class_weights=balanced or "
            'tasks.Classes(weights="balanced"), and score by macro_f1 or average_precision'
        )
    verdict = f"does no better than {rival}"
    if metric == "accuracy" and gain > 0.5 / len(val.rows):
        verdict = f"beats {rival} by only one validation example, which may be luck"
    return (
        f"the model {verdict}: its validation {metric} is {score:.3g}, beside {guess:.3g}{advice}"
    )
