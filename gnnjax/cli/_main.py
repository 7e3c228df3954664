"""The commands' flags, and their errors as one line.

Nothing here imports JAX or NumPy until the flags are parsed, so help and mistakes come at once.
"""

import argparse
import gc
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from gnnjax._names import MODELS, STUDIES
from gnnjax.cli._data_flags import add_data_flags

_OBJECTS_PER_COLLECTION = 100_000


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line and returns its exit status.

    Args:
        argv: By default the process's own arguments. Only then does it keep compiled programs.
    """
    arguments = parse(sys.argv[1:] if argv is None else argv)
    if argv is None:
        _set_up_process()

    from gnnjax.cli import _commands
    from gnnjax.cli._report import escaped

    try:
        getattr(_commands, arguments.command)(arguments)
    except (ValueError, TypeError, OSError, FloatingPointError, ImportError, MemoryError) as error:
        print(f"gnnjax: error: {escaped(' '.join(str(error).splitlines()))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("gnnjax: interrupted", file=sys.stderr)
        return 130
    return 0


def _set_up_process() -> None:
    """Imports the library, and sets Python and JAX up for a process that runs one command."""
    # Importing and tracing make many objects that last, which each collection would go through.
    gc.disable()
    importlib.import_module("gnnjax.cli._commands")
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    gc.enable()

    from gnnjax.cli._jax import configure_jax

    configure_jax()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    main_parser, commands = parsers()
    if argv and argv[0] in commands:  # so that DATASET may also follow the flags
        return commands[argv[0]].parse_intermixed_args(argv[1:])
    return main_parser.parse_args(argv)


def parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = _Parser(prog="gnnjax", description="Graph neural networks in JAX.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, about: str) -> Callable:
        each = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        each.set_defaults(command=name)  # its function in `_commands`
        return each.add_argument

    add = command("train", "Train a model, and report its test score beside baselines.")
    add("model", choices=("auto", *MODELS), help="auto trains several, and tests their ensemble")
    _add_training(add)
    add("--minutes", metavar="M", type=float, help="for auto: the time budget of each run (5)")
    add("--pretrained", metavar="DIR", help="start from this saved Graph-Bert's encoder")
    add("--out", metavar="DIR", help="save the run that validates best; resume an unfinished one")
    add("--per-class", action="store_true", help="also print each class's precision and recall")
    add("--curves", action="store_true", help="also draw DIR/curves.png")
    add(
        "--prepare",
        action=argparse.BooleanOptionalAction,
        help="sort the edges once before training; on by default wherever that is faster",
    )

    add = command("predict", "Write what a saved run predicts for each node, edge, graph or pair.")
    add("run", metavar="DIR", help="a saved run")
    add("--out", metavar="FILE", required=True, help="a .csv, .tsv, .parquet or .xlsx file")
    add("--embeddings", action="store_true", help="add each node's embedding, or a graph's mean")
    add("--pairs", metavar="FILE", help="for links: score the pairs of nodes in this table")
    add(
        "--top",
        metavar="K",
        type=int,
        help="for links: list each node's K likeliest new links (10)",
    )
    add(
        "--for",
        dest="chosen",
        metavar="ID",
        action="append",
        help="for links: only this node; can be repeated",
    )

    add = command("info", "Show what a data set or your files hold.")
    add("--json", action="store_true", help="print one JSON object")

    add = command("pretrain", "Pre-train Graph-Bert's encoder without labels, and save it.")
    _add_recipe(add)
    add("--seed", metavar="S", type=int, default=0, help="the random seed (0)")
    add("--out", metavar="DIR", required=True, help="where to save the encoder")
    add("--curves", action="store_true", help="also draw the losses in DIR/curves.png")

    add = command("cluster", "Pre-train Graph-Bert and cluster its embeddings by k-means.")
    _add_training(add)
    add("--pretrained", metavar="DIR", help="embed with this saved run, and do not pre-train")
    add("--clusters", metavar="K", type=int, help="by default, as many as there are classes")
    add("--out", metavar="FILE", help="write the first run's clusters")

    add = command("tune", "Tune a recipe's hyperparameters on validation data.")
    add("model", choices=MODELS)
    _add_training(add, runs=2, seed=1000)
    add("--trials", metavar="N", type=int, help="stop after N trials (30 without --minutes)")
    add("--minutes", metavar="M", type=float, help="start no trial after this long")
    add("--vary", metavar="NAME=SPACE", action="append", help="LOW:HIGH, LOW:HIGH:log or [CHOICES]")
    add(
        "--out", metavar="DIR", required=True, help="where to write recipe.toml, or resume a search"
    )

    add = command("study", "Repeat one of the papers' experiments.")
    add("study", choices=STUDIES)
    _add_training(add)
    add("--out", metavar="FILE", help="also draw it, in a .png, .svg or .pdf file")

    for each in commands.choices.values():
        add_data_flags(each)
    return parser, dict(commands.choices)


def _add_recipe(add: Callable) -> None:
    add("--recipe", metavar="NAME", help="a name or a .toml file; by default the data set's own")
    add(
        "--set",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="change a hyperparameter; can be repeated",
    )


def _add_training(add: Callable, runs: int = 1, seed: int = 0) -> None:
    _add_recipe(add)
    add("--runs", metavar="N", type=int, default=runs, help="how many runs (%(default)s)")
    add("--seed", metavar="S", type=int, default=seed, help="run r uses seed S + r, and split r")
    add("--json", action="store_true", help="print the result as one JSON object")
