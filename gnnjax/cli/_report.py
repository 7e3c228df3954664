"""Results as text for a terminal."""

import json
import math
import statistics
import sys
from typing import Any

from gnnjax import train
from gnnjax.cli._results import round_score

_NOT_FRACTIONS = ("rmse", "mae", "r2", "loss")  # the other metrics are shown as percentages
_SHOWN_CUTOFF = "20"  # of hits@K and its like, the text shows one K; --json has them all
_CONSTANT_BASELINES = {"majority": "majority class", "mean": "training mean", "chance": "chance"}
# How `gnnjax info` spells those keys of `data.describe` that do not explain themselves.
_STATISTICS = {
    "edges": "directed edges",
    "pairs": "linked pairs",
    "repeats": "duplicate edges",
    "loops": "self-loops",
    "isolated": "isolated nodes",
    "train": "training set",
    "val": "validation set",
    "test": "test set",
    "multi_label": "multi-label",
    "edge_features": "edge features",
}
_MOST_CLASSES_SHOWN = 30


def say(text: str) -> None:
    """Prints a line of progress to standard error."""
    print(escaped(text), file=sys.stderr)


def escaped(text: object) -> str:
    """Escapes users' text, so that it cannot move the cursor, change colours or start a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def format_report(result: dict[str, Any]) -> str:
    """Returns the report of `gnnjax train`: a headline, the baselines, and then the details."""
    title = escaped(f"{result['model']} on {result['dataset']}, recipe {result['recipe']}")
    paragraphs = [
        [f"{title}, {format_headline(result)}"],
        _compare_with_baselines(result),
        _list_other_metrics(result),
        _list_thresholds(result),
        _list_class_metrics(result),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def format_headline(result: dict[str, Any]) -> str:
    """Returns the number of runs and their test score, or their validation score if untested."""
    num_runs = len(result["seeds"])
    runs = "1 run" if num_runs == 1 else f"{num_runs} runs"
    metric = result["metric"]
    if None in result["test"]:
        return f"{runs}: validation {metric} {_format_scores(metric, result['val'])}"
    return f"{runs}: test {metric} {_format_scores(metric, result['test'])}"


def format_progress(run: train.Run) -> str:
    """Returns the line of progress for a run that has finished."""
    if run.candidates:
        phrases = [f"an ensemble of {len(run.predictor.members)}"]
    else:
        phrases = [f"{len(run.fit.history['train_loss'])} epochs"]
    for split, score in [("validation", round_score(run.val)), ("test", round_score(run.test))]:
        if score is not None:
            phrases.append(f"{split} {_format_scores(run.metric, [score])}")
    return ", ".join(phrases)


def format_candidates(result: dict[str, Any]) -> str:
    """Returns a table of `auto`'s candidates, with their means over the runs."""
    by_name: dict[str, list[dict[str, Any]]] = {}
    for of_one_run in result["candidates"]:
        for candidate in of_one_run:
            by_name.setdefault(candidate["name"], []).append(candidate)

    rows = [["candidate", "validation", "weight", "seconds"]]
    notes = [""]
    for name, tries in by_name.items():
        scores = [each["val"] for each in tries if each["val"] is not None]
        mean_score = statistics.mean(scores) if scores else None
        weight = statistics.mean(each["weight"] for each in tries)
        seconds = statistics.mean(each["seconds"] for each in tries)
        validation = _format_scores(result["metric"], [mean_score])
        rows.append([name, validation, f"{weight:.0%}", f"{seconds:.1f}"])
        unusual_states = {each["state"] for each in tries} - {"complete"}
        notes.append(", ".join(sorted(unusual_states)))

    # The notes follow the table, since `_align` would push them to the right.
    lines = [f"{line}  {note}".rstrip() for line, note in zip(_align(rows), notes, strict=True)]
    return "\n".join(lines)


def format_trials(search: train.Search) -> str:
    """Returns a table of a hyperparameter search's trials, with the best first."""
    sign = -1 if search.higher_is_better else 1

    def rank(number: int) -> tuple[bool, float]:
        """Sorts complete trials before the others, and those with no score last."""
        trial = search.trials[number]
        is_incomplete = trial.state != "complete"
        if not trial.scores:
            return is_incomplete, math.inf
        return is_incomplete, sign * trial.val

    lines = ["trial  validation  state     changes"]
    for number in sorted(range(len(search.trials)), key=rank):
        trial = search.trials[number]
        changes = " ".join(f"{name}={json.dumps(value)}" for name, value in trial.changes.items())
        score = _format_scores(str(search.metric), [round_score(trial.val)])
        lines.append(f"{number:>5}  {score:>10}  {trial.state:<8}  {changes or '(none)'}")
    return "\n".join(lines)


def format_statistics(described: dict[str, Any]) -> str:
    """Returns the result of `data.describe` as the table of `gnnjax info`."""
    rows = []
    for key, value in described.items():
        if not isinstance(value, dict):
            rows.append([_STATISTICS.get(key, key), _format_statistic(value)])
    for name, size in list(described["class_sizes"].items())[:_MOST_CLASSES_SHOWN]:
        rows.append([f"size of class {escaped(name)}", _format_statistic(size)])
    for name, size in described.get("types", {}).items():
        rows.append([escaped(name), _format_statistic(size)])
    return "\n".join(_align(rows))


def format_spread(scores: list[float], unit: int, digits: int) -> str:
    """Returns the mean of the scores times `unit`, and for several their standard deviation."""
    mean = f"{unit * statistics.mean(scores):.{digits}f}"
    if len(scores) == 1:
        return mean
    return f"{mean} +/- {unit * statistics.stdev(scores):.{digits}f}"


def _compare_with_baselines(result: dict[str, Any]) -> list[str]:
    """Returns a table of the model's scores above those of the baselines that learn nothing."""
    metric = result["metric"]
    test = _format_scores(metric, result["test"])
    validation = _format_scores(metric, result["val"])
    rows = [[metric, "test", "validation"], [escaped(result["model"]), test, validation]]
    if "heuristic" in result:
        heuristic = result["heuristic"]
        rows.append([heuristic["name"], _format_scores(metric, heuristic["test"]), ""])
    if None not in result["baseline"]:
        name = _CONSTANT_BASELINES[result["guess"]]
        rows.append([name, _format_scores(metric, result["baseline"]), ""])
    return _align(rows)


def _list_other_metrics(result: dict[str, Any]) -> list[str]:
    """Returns a table of the model's test scores by the metrics that did not choose its epoch."""
    rows = []
    for name, scores in result["test_scores"].items():
        cutoff = name.partition("@")[2]
        if name != result["metric"] and cutoff in ("", _SHOWN_CUTOFF):
            rows.append([name, _format_scores(name, scores)])
    if not rows:
        return []
    return _align([["other metrics", "test"], *rows])


def _list_thresholds(result: dict[str, Any]) -> list[str]:
    """Returns a line for each run that has decision thresholds."""
    lines = []
    for seed, thresholds in zip(result["seeds"], result.get("thresholds", ()), strict=False):
        if thresholds:
            shown = ", ".join(f"{escaped(name)} {x:.3g}" for name, x in thresholds.items())
            lines.append(f"seed {seed}: decision thresholds from validation, by class: {shown}")
    return lines


def _list_class_metrics(result: dict[str, Any]) -> list[str]:
    """Returns the table of `--per-class`, with its means over the runs."""
    if "per_class" not in result:
        return []
    lines = ["precision  recall    count  class"]
    for name, metrics in result["per_class"].items():
        precision, recall, count = map(statistics.mean, metrics.values())
        lines.append(f"{precision:>9.1%} {recall:>7.1%} {count:>8,.0f}  {escaped(name)}")
    return lines


def _align(rows: list[list[str]]) -> list[str]:
    """Pads a table's cells, with its first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for name, *values in rows:
        cells = [name.ljust(widths[0]), *map(str.rjust, values, widths[1:])]
        lines.append("  ".join(cells).rstrip())
    return lines


def _format_statistic(value: bool | int | float | None) -> str:
    """Returns one value of `data.describe` as text."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}"
    return f"{value:,}"


def _format_scores(metric: str, scores: list[float | None]) -> str:
    """Returns the mean and spread of the runs' scores, or a dash if any run has none."""
    known = [score for score in scores if score is not None]
    if len(known) < len(scores):
        return "-"
    if metric not in _NOT_FRACTIONS:
        return format_spread(known, 100, 1) + "%"
    magnitude = math.floor(math.log10(abs(statistics.mean(known)) or 1))
    return format_spread(known, 1, max(0, 2 - magnitude))  # three digits, in any units
