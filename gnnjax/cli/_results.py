"""The results of runs as JSON's types, which `--json` prints and `_report.py` formats."""

import math
from typing import Any

from gnnjax import train


def describe_runs(
    model: Any, recipe: str, dataset: str, by_seed: dict[int, train.Run], per_class: bool = False
) -> dict[str, Any]:
    """Returns the result of a command, in which each list has an entry for each run."""
    runs = list(by_seed.values())
    scores = [run.test_scores or {} for run in runs]
    result: dict[str, Any] = {
        "model": model,
        "dataset": dataset,
        "recipe": recipe,
        "metric": runs[0].metric,
        "seeds": list(by_seed),
        "epochs": [len(run.fit.history["train_loss"]) for run in runs],
        "val": [round_score(run.val) for run in runs],
        "test": [round_score(run.test) for run in runs],
        "baseline": [round_score(run.baseline) for run in runs],
        "guess": _name_constant_baseline(runs[0]),
        "test_scores": {
            name: [round_score(each.get(name)) for each in scores] for name in scores[0]
        },
        "failures": [run.failure for run in runs],
    }
    heuristics = [run.heuristic for run in runs if run.heuristic]
    if heuristics:
        result["heuristic"] = {
            "name": heuristics[0][0],
            "test": [round_score(score) for _, score in heuristics],
        }
    if any(run.predictor.thresholds for run in runs):
        result["thresholds"] = [_name_thresholds(run.predictor) for run in runs]
    if runs[0].candidates:
        del result["epochs"]  # each member has its own
        result["candidates"] = [list(map(_describe_candidate, run.candidates)) for run in runs]
    if per_class:
        result["per_class"] = _collect_class_metrics(runs)
    return result


def round_score(score: float | None) -> float | None:
    """Rounds a score to six digits. NaN becomes None, since JSON has no NaN."""
    if score is None or math.isnan(score):
        return None
    return float(f"{score:.6g}")


def _name_constant_baseline(run: train.Run) -> str:
    """Says what the constant baseline of a run's task predicts."""
    if run.per_class:
        return "majority"
    if run.predictor.regression:
        return "mean"
    return "chance"


def _collect_class_metrics(runs: list[train.Run]) -> dict[str, dict[str, list[float]]]:
    """Returns each class's precision, recall and count, with a value for each run."""
    tables = [run.per_class for run in runs if run.per_class]
    if not tables:
        return {}
    return {
        str(name): {key: [table[name][key] for table in tables] for key in metrics}
        for name, metrics in tables[0].items()
    }


def _describe_candidate(candidate: train.Candidate) -> dict[str, Any]:
    """Returns a candidate's fields as JSON's types."""
    return vars(candidate) | {
        "val": round_score(candidate.val),
        "seconds": round(candidate.seconds, 1),
    }


def _name_thresholds(predictor: train.Predictor) -> dict[str, float | None] | None:
    """Returns a run's decision thresholds by their classes' names, or None if it has none."""
    if predictor.thresholds is None:
        return None
    pairs = zip(predictor.class_names or (), predictor.thresholds, strict=False)
    return {str(name): round_score(threshold) for name, threshold in pairs}
