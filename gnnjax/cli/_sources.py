"""The flags that say which data to use."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from gnnjax import data
from gnnjax._arrays import check_choice
from gnnjax.data._load import count_splits
from gnnjax.data._npz import read_with_count
from gnnjax.tasks._metrics import METRICS

_FILES = ("edges", "nodes", "features")
_COLUMNS = {
    "label": "the classes; repeat it for several 0/1 columns",
    "categorical": "treat as categories",
    "ignore": "leave out of the features",
    "node_id": "by default the one named like id, or the first",
    "sender": "by default the one named like source, or the first",
    "receiver": "by default its counterpart, or the second",
    "weight": "by default the one named weight; or none",
    "split_column": "holds train, val or test; by default the one named split",
}
_FORMAT: dict[str, tuple[str, Any]] = {
    "separator": ("CHAR", lambda text: {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)),
    "decimal": ("CHAR", str),
    "encoding": ("NAME", str),
    "header": ("yes|no", {"yes": True, "no": False}.__getitem__),
    "skip": ("LINES", int),
    "layout": ("long|wide|array", str),
    "max_bytes": ("N", int),
}
_OF_TABLES = (*_COLUMNS, "label_separator", "unlabelled")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("data").add_argument
    add("dataset", nargs="?", help=f"{', '.join(data.NAMES)}, or an .npz file")
    add("--random-splits", action="store_true", help="draw each run's split")
    add("--fractions", nargs=3, type=float, metavar="F", help="split anew into these shares")
    add("--metric", choices=list(METRICS), help="score by this, and not as the data set is")
    add("--largest-component", action="store_true", help="keep only that of a citation graph")

    add = parser.add_argument_group("your own files").add_argument
    for name in _FILES:
        add(_flag(name), metavar="FILE")
    for name, about in _COLUMNS.items():
        several = name in ("label", "categorical", "ignore")
        add(_flag(name), metavar="COLUMN", action="append" if several else "store", help=about)
    add("--label-separator", metavar="TEXT", help="between several labels in one cell")
    add("--unlabelled", metavar="LABEL", action="append", help="a label that means none")
    add("--directed", action="store_true", default=None, help="keep each row as one edge")

    about = "Detected unless given. Write edges=VALUE, nodes=VALUE or features=VALUE for one file."
    add = parser.add_argument_group("their format", about).add_argument
    for name, (shown, _) in _FORMAT.items():
        add(_flag(name), metavar=shown, action="append", default=[])


def name_of(arguments: argparse.Namespace) -> str:
    return arguments.dataset or arguments.edges or "generated"


def load(
    arguments: argparse.Namespace, runs: int = 1, schema: data.Schema | None = None
) -> list[data.Dataset]:
    """A data set for each run."""
    name = name_of(arguments)
    named = arguments.edges is None and (name in data.NAMES or not name.lower().endswith(".npz"))
    _check_flags(arguments, named)
    if named:
        check_choice("data set", name, data.NAMES)
        drawn = arguments.random_splits and arguments.fractions is None
        splits = [run if drawn else run % count_splits(name) for run in range(runs)]
        options = {"random_split": drawn, "largest_component": arguments.largest_component}
        loaded = {split: data.load(name, split=split, **options) for split in set(splits)}
        datasets = [loaded[split] for split in splits]
    elif arguments.edges is None:
        file, directed = _file(arguments, "dataset"), bool(arguments.directed)
        first, count = read_with_count(file, 0, directed)
        datasets = [
            read_with_count(file, split, directed)[0] if (split := run % (count or 1)) else first
            for run in range(runs)
        ]
    else:
        options = {name: getattr(arguments, name) for name in (*_OF_TABLES, "directed")}
        edges, nodes, features = (_file(arguments, name) for name in _FILES)
        datasets = [data.read(edges, nodes, features=features, schema=schema, **options)] * runs
    if arguments.fractions or (arguments.random_splits and not named):
        shares: dict[str, Any] = {"fractions": arguments.fractions} if arguments.fractions else {}
        seeds = [run * arguments.random_splits for run in range(runs)]
        datasets = [data.split(d, seed=s, **shares) for d, s in zip(datasets, seeds, strict=True)]
    return [dataclasses.replace(d, metric=arguments.metric or d.metric) for d in datasets]


def check_output(arguments: argparse.Namespace) -> None:
    out = Path(arguments.out)
    for name in (*_FILES, "dataset"):
        path = getattr(arguments, name)
        if path and out.exists() and Path(path).exists() and out.samefile(path):
            raise ValueError(f"--out would overwrite {path}, which is an input")


def _check_flags(arguments: argparse.Namespace, named: bool) -> None:
    if arguments.edges is not None and arguments.dataset is not None:
        raise ValueError(f"give either the data set {arguments.dataset} or --edges, not both")
    if arguments.largest_component and not named:
        raise ValueError("--largest-component is for the citation graphs")
    if arguments.edges is None:
        allowed = () if named else ("directed", "max_bytes")
        for name in (*_FILES, *_OF_TABLES, *_FORMAT, "directed"):
            if name not in allowed and getattr(arguments, name) not in (None, []):
                raise ValueError(f"{_flag(name)} is for your own tables, so it needs --edges")


def _file(arguments: argparse.Namespace, which: str) -> Any:
    options = {}
    for name, (shown, parse) in _FORMAT.items():
        for text in getattr(arguments, name):
            target, _, value = text.partition("=")
            if target not in _FILES or target == which:
                try:
                    options[name] = parse(value if target == which else text)
                except (KeyError, ValueError):
                    raise ValueError(f"{_flag(name)} takes {shown}, got {text!r}") from None
    path = getattr(arguments, which)
    return None if path is None else data.File(path, **options)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
