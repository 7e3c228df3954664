"""Results as JSON's types, and as text."""

import json
import math
import statistics
import sys
from typing import Any

from gnnjax import train

_NOT_SHARES = ("rmse", "mae", "r2", "loss")  # the others are shown as percentages


def say(text: str) -> None:
    print(escaped(text), file=sys.stderr)


def escaped(text: object) -> str:
    """So that users' text cannot move the cursor, recolour the terminal or start a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def result(
    model: Any, recipe: str, dataset: str, by_seed: dict[int, train.Run], per_class: bool = False
) -> dict[str, Any]:
    runs = list(by_seed.values())
    scores = [run.test_scores or {} for run in runs]
    found: dict[str, Any] = {
        "model": model,
        "dataset": dataset,
        "recipe": recipe,
        "metric": runs[0].metric,
        "seeds": list(by_seed),
        "epochs": [len(run.fit.history["train_loss"]) for run in runs],
        "val": [_rounded(run.val) for run in runs],
        "test": [_rounded(run.test) for run in runs],
        "baseline": [_rounded(run.baseline) for run in runs],
        "guess": "majority"
        if runs[0].per_class
        else "mean"
        if runs[0].predictor.regression
        else "chance",
        "test_scores": {name: [_rounded(each.get(name)) for each in scores] for name in scores[0]},
        "failures": [run.failure for run in runs],
    }
    if known := [run.heuristic for run in runs if run.heuristic]:
        found["heuristic"] = {"name": known[0][0], "test": [_rounded(x) for _, x in known]}
    if any(run.predictor.thresholds for run in runs):
        found["thresholds"] = [_name_thresholds(run.predictor) for run in runs]
    if runs[0].candidates:
        del found["epochs"]  # each member has its own
        found["candidates"] = [list(map(_describe_candidate, run.candidates)) for run in runs]
    if per_class:
        tables = [run.per_class for run in runs if run.per_class]
        found["per_class"] = {
            str(name): {key: [table[name][key] for table in tables] for key in figures}
            for name, figures in (tables[0] if tables else {}).items()
        }
    return found


def summary(result: dict[str, Any]) -> str:
    count, metric = len(result["seeds"]), result["metric"]
    test, val, baseline = (_scores(metric, result[part]) for part in ("test", "val", "baseline"))
    line = f"{count} run{'s' * (count > 1)}: test {metric} {test}, validation {val}"
    if None not in result["baseline"]:
        line += f"; on the test set, {result['guess']} {baseline}"
    if heuristic := result.get("heuristic"):
        line += f", {heuristic['name']} {_scores(metric, heuristic['test'])}"
    for name, each in result["test_scores"].items():
        line += f", {name} {_scores(name, each)}" * (name != metric)
    lines = [line]
    for seed, thresholds in zip(result["seeds"], result.get("thresholds", ()), strict=False):
        if thresholds:
            shown = ", ".join(f"{escaped(name)} {x:.3g}" for name, x in thresholds.items())
            lines.append(f"seed {seed}: decision thresholds from validation, by class: {shown}")
    if "per_class" in result:
        lines.append("precision  recall    count  class")
    for name, figures in result.get("per_class", {}).items():
        precision, recall, size = map(statistics.mean, figures.values())
        lines.append(f"{precision:>9.1%} {recall:>7.1%} {size:>8,.0f}  {escaped(name)}")
    return "\n".join(lines)


def one_run(run: train.Run) -> str:
    parts = {"validation": _rounded(run.val), "test": _rounded(run.test)}
    scores = [f"{name} {_scores(run.metric, [x])}" for name, x in parts.items() if x is not None]
    if run.candidates:
        return ", ".join([f"an ensemble of {len(run.predictor.members)}", *scores])
    return ", ".join([f"{len(run.fit.history['train_loss'])} epochs", *scores])


def candidates(result: dict[str, Any]) -> str:
    """Returns a table of `auto`'s candidates, with their means over the runs."""
    by_name: dict[str, list[dict[str, Any]]] = {}
    for of_one_run in result["candidates"]:
        for candidate in of_one_run:
            by_name.setdefault(candidate["name"], []).append(candidate)
    width = max(map(len, by_name))
    lines = [f"{'candidate':<{width}}  validation  weight  seconds"]
    for name, tries in by_name.items():
        scores = [each["val"] for each in tries if each["val"] is not None]
        score = _scores(result["metric"], [statistics.mean(scores)]) if scores else "-"
        weight = statistics.mean(each["weight"] for each in tries)
        seconds = statistics.mean(each["seconds"] for each in tries)
        notes = ", ".join(sorted({each["state"] for each in tries} - {"complete"}))
        lines.append(
            f"{name:<{width}}  {score:>10}  {weight:>6.0%}  {seconds:>7.1f}  {notes}".rstrip()
        )
    return "\n".join(lines)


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


def _describe_candidate(candidate: train.Candidate) -> dict[str, Any]:
    """Returns a candidate's fields as JSON's types."""
    return vars(candidate) | {
        "val": _rounded(candidate.val),
        "seconds": round(candidate.seconds, 1),
    }


def _name_thresholds(predictor: train.Predictor) -> dict[str, float | None] | None:
    """Returns a run's decision thresholds by their classes' names, or None if it has none."""
    if predictor.thresholds is None:
        return None
    pairs = zip(predictor.class_names or (), predictor.thresholds, strict=False)
    return {str(name): _rounded(threshold) for name, threshold in pairs}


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
