"""Results as JSON's types, and as text."""

import json
import math
import statistics
import sys
from typing import Any

from gnnjax import train

_NOT_SHARES = ("rmse", "mae", "r2", "loss")  # the others are shown as percentages


def say(text: str) -> None:
    print(text, file=sys.stderr)


def result(
    recipe: train.Recipe, dataset: str, seeds: list[int], runs: list[train.Run]
) -> dict[str, Any]:
    scores = [run.test_scores or {} for run in runs]
    return {
        "model": recipe.model,
        "dataset": dataset,
        "recipe": recipe.name,
        "metric": runs[0].metric,
        "seeds": seeds,
        "epochs": [len(run.fit.history["train_loss"]) for run in runs],
        "val": [_rounded(run.val) for run in runs],
        "test": [_rounded(run.test) for run in runs],
        "test_scores": {name: [_rounded(each.get(name)) for each in scores] for name in scores[0]},
    }


def summary(result: dict[str, Any]) -> str:
    count, metric = len(result["seeds"]), result["metric"]
    test, val = (_scores(metric, result[part]) for part in ("test", "val"))
    others = [
        f"{name} {_scores(name, each)}"
        for name, each in result["test_scores"].items()
        if name != metric
    ]
    line = f"{count} run{'s' * (count > 1)}: test {metric} {test}, validation {val}"
    return line + (f"; test {', '.join(others)}" if others else "")


def one_run(run: train.Run) -> str:
    parts = {"validation": _rounded(run.val), "test": run.test}
    scores = [f"{name} {_scores(run.metric, [x])}" for name, x in parts.items() if x is not None]
    return ", ".join([f"{len(run.fit.history['train_loss'])} epochs", *scores])


def trials(search: train.Search) -> str:
    """The best first."""
    sign, lines = -1 if search.higher_is_better else 1, ["trial  validation  state     changes"]
    ranked = sorted(
        enumerate(search.trials),
        key=lambda x: (x[1].state != "complete", sign * x[1].val if x[1].scores else math.inf),
    )
    for number, trial in ranked:
        changes = " ".join(f"{k}={json.dumps(v)}" for k, v in trial.changes.items())
        score = _scores(str(search.metric), [_rounded(trial.val)])
        lines.append(f"{number:>5}  {score:>10}  {trial.state:<8}  {changes or '(none)'}")
    return "\n".join(lines)


def spread(scores: list[float], unit: int, digits: int) -> str:
    deviation = f" +/- {unit * statistics.stdev(scores):.{digits}f}" if len(scores) > 1 else ""
    return f"{unit * statistics.mean(scores):.{digits}f}{deviation}"


def _scores(metric: str, scores: list[float | None]) -> str:
    known = [score for score in scores if score is not None]
    if len(known) < len(scores):
        return "none"
    if metric not in _NOT_SHARES:
        return spread(known, 100, 1) + "%"
    size = math.floor(math.log10(abs(statistics.mean(known)) or 1))
    return spread(known, 1, max(0, 2 - size))  # three digits, in any units


def _rounded(score: float | None) -> float | None:
    return None if score is None or math.isnan(score) else float(f"{score:.6g}")
