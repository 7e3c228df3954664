"""The `gnnjax` command."""

import argparse
import dataclasses
import json
import statistics
import sys
from collections.abc import Sequence
from typing import NoReturn

from gnnjax import data, train
from gnnjax._arrays import check_count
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
    summary = "Train a model by a recipe, and test it."
    command = commands.add_parser("train", help=summary, description=summary)
    command.set_defaults(command=_train)
    add = command.add_argument
    add("model", choices=list(MODELS))
    add("dataset", nargs="?", default="generated", help=f"{', '.join(data.NAMES)}; %(default)s")
    add("--recipe", metavar="NAME", help="by default, the model's best for the data set")
    add("--runs", metavar="N", type=int, default=1, help="how many runs (%(default)s)")
    add("--seed", metavar="S", type=int, default=0, help="run r uses seed S + r (%(default)s)")
    add("--epochs", metavar="N", type=int, help="the most epochs, in place of the recipe's")
    add("--json", action="store_true", help="print the result as one JSON object")
    return parser


def _train(arguments: argparse.Namespace) -> None:
    check_count("--runs", arguments.runs)
    check_count("--seed", arguments.seed, minimum=0)
    recipe = train.recipe(arguments.model, arguments.dataset, name=arguments.recipe)
    if arguments.epochs is not None:
        check_count("--epochs", arguments.epochs)
        recipe = dataclasses.replace(recipe, epochs=arguments.epochs)
    dataset = data.load(arguments.dataset)

    seeds = list(range(arguments.seed, arguments.seed + arguments.runs))
    val, test, epochs = [], [], []
    for seed in seeds:
        run = train.run(recipe, dataset, seed=seed, progress=sys.stderr.isatty())
        val.append(round(run.val, 6))
        test.append(round(run.test, 6))
        epochs.append(len(run.fit.history["val_loss"]))
        print(
            f"seed {seed}: {epochs[-1]} epochs, validation {run.val:.1%}, test {run.test:.1%}",
            file=sys.stderr,
        )

    if arguments.json:
        names = {"model": recipe.model, "dataset": dataset.name, "recipe": recipe.name}
        lists = {"seeds": seeds, "epochs": epochs, "val": val, "test": test}
        print(json.dumps(names | {"metric": run.metric} | lists))
    else:
        print(
            f"{recipe.model} on {dataset.name}, recipe {recipe.name}, "
            f"{len(seeds)} run{'s' * (len(seeds) > 1)}: "
            f"test {run.metric} {_percent(test)}, validation {_percent(val)}"
        )


def _percent(scores: list[float]) -> str:
    spread = f" +/- {100 * statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
    return f"{100 * statistics.mean(scores):.1f}{spread}%"
