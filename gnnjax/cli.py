"""The `gnnjax` command."""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from gnnjax import data, studies, train
from gnnjax._arrays import check_count
from gnnjax.data._load import count_splits
from gnnjax.train._recipes import MODELS

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line and returns its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        arguments.command(arguments)
    except (ValueError, TypeError, OSError, FloatingPointError) as error:
        print(f"gnnjax: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("gnnjax: interrupted", file=sys.stderr)
        return 130
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="gnnjax", description="Graph neural networks in JAX.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, function: Callable, first: str, choices: Sequence[str]) -> Callable:
        command = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        command.set_defaults(command=function)
        add = command.add_argument
        add(first, choices=choices)
        add(
            "dataset", nargs="?", default="generated", help=f"{', '.join(data.NAMES)} (%(default)s)"
        )
        add("--runs", metavar="N", type=int, default=1, help="how many runs (%(default)s)")
        add("--seed", metavar="S", type=int, default=0, help="run r uses seed S + r, and split r")
        add("--set", metavar="NAME=VALUE", action="append", default=[], help="change a setting")
        add(
            "--random-splits", action="store_true", help="draw each run's split of a citation graph"
        )
        add("--largest-component", action="store_true", help="keep only that of a citation graph")
        add("--json", action="store_true", help="print the result as one JSON object")
        return add

    add = add_command("train", _train, "model", list(MODELS))
    add("--recipe", metavar="NAME", help="by default, the model's best for the data set")
    add_command("study", _study, "study", studies.NAMES)
    return parser


def _train(arguments: argparse.Namespace) -> None:
    """Train a model by a recipe, and test it."""
    recipe = train.recipe(arguments.model, arguments.dataset, name=arguments.recipe)
    result = _repeat(recipe, arguments)
    title = f"{recipe.model} on {arguments.dataset}, recipe {recipe.name}"
    print(json.dumps(result) if arguments.json else f"{title}, {_summary(result)}")


def _study(arguments: argparse.Namespace) -> None:
    """Repeat one of the papers' experiments."""
    results: dict[str, Any] = {}
    if arguments.study == "energy":
        if arguments.dataset != "generated" or arguments.set or arguments.runs != 1:
            raise ValueError(
                "the energy study draws its own graph, and takes only --seed and --json"
            )
        results = {k: v.tolist() for k, v in studies.energy(seed=arguments.seed).items()}
        lines = [
            f"{name}: " + ", ".join(f"E({t}) = {curve[t]:.3g}" for t in (0, 1, 10, 50, 100))
            for name, curve in results.items()
        ]
    else:
        for label, recipe in studies.recipes(arguments.study, arguments.dataset).items():
            print(label, file=sys.stderr)
            results[label] = _repeat(recipe, arguments)
        lines = [f"{label}, {_summary(result)}" for label, result in results.items()]
    print(json.dumps(results) if arguments.json else "\n".join(lines))


def _repeat(recipe: train.Recipe, arguments: argparse.Namespace) -> dict[str, Any]:
    check_count("--runs", arguments.runs)
    check_count("--seed", arguments.seed, minimum=0)
    recipe = recipe.replace(dict(map(_setting, arguments.set)))
    seeds = list(range(arguments.seed, arguments.seed + arguments.runs))
    val, test, epochs = [], [], []
    for index, seed in enumerate(seeds):
        dataset = data.load(
            arguments.dataset,
            split=index if arguments.random_splits else index % count_splits(arguments.dataset),
            random_split=arguments.random_splits,
            largest_component=arguments.largest_component,
        )
        run = train.run(recipe, dataset, seed=seed, progress=sys.stderr.isatty())
        val.append(round(run.val, 6))
        test.append(round(run.test, 6))
        epochs.append(len(run.fit.history["val_loss"]))
        print(
            f"seed {seed}: {epochs[-1]} epochs, validation {run.val:.1%}, test {run.test:.1%}",
            file=sys.stderr,
        )
    names = {"model": recipe.model, "dataset": dataset.name, "recipe": recipe.name}
    return names | {
        "metric": run.metric,
        "seeds": seeds,
        "epochs": epochs,
        "val": val,
        "test": test,
    }


def _setting(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where a value that is not JSON is taken as text."""
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--set takes NAME=VALUE, got {text!r}")
    try:
        # Python's spellings too: as text, "False" would be true.
        return name, json.loads(
            {"True": "true", "False": "false", "None": "null"}.get(value, value)
        )
    except json.JSONDecodeError:
        return name, value


def _summary(result: dict[str, Any]) -> str:
    runs = len(result["seeds"])
    test, val = (_percent(result[part]) for part in ("test", "val"))
    return f"{runs} run{'s' * (runs > 1)}: test {result['metric']} {test}, validation {val}"


def _percent(scores: list[float]) -> str:
    spread = f" +/- {100 * statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
    return f"{100 * statistics.mean(scores):.1f}{spread}%"
