"""The flags that say which data to use."""

import argparse
import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

from gnnjax import data
from gnnjax.tasks import METRICS

_FILES = ("edges", "nodes", "features", "graphs")
_TARGETS = (*_FILES, "pairs")  # of the format flags; only predict has --pairs
_COLUMNS = {
    "label": "the classes or numbers; repeat it for several 0/1 columns or targets",
    "edge_label": "as --label, but of --edges, to predict it for each edge",
    "categorical": "treat as categories",
    "numeric": "treat as quantities, though they look like codes",
    "text": "treat as free text, whose words are the features",
    "ignore": "leave out of the features",
    "node_id": "by default the one named like id, or the one that the edges refer to",
    "sender": "by default the one named like source, or the first",
    "receiver": "by default its counterpart, or the second",
    "weight": "by default the one named weight; or none",
    "split_column": "holds train, val or test; by default the one that does",
    "time": "of --edges: split the links in its order; repeat it if the tables' names differ",
    "graph_id": "says which graph, in --nodes and in --graphs",
    "edge_features": "of --edges; by default none, or with --graph-id or --edge-label the rest",
}
_REPEATABLE = (
    "label",
    "edge_label",
    "categorical",
    "numeric",
    "text",
    "ignore",
    "edge_features",
    "time",
)
_YES_OR_NO = ("yes|no", {"yes": True, "no": False}.__getitem__)
_FORMAT: dict[str, tuple[str, Any]] = {
    "separator": ("CHAR", lambda text: {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)),
    "decimal": ("CHAR", str),
    "encoding": ("NAME", str),
    "header": _YES_OR_NO,
    "skip": ("LINES", int),
    "layout": ("long|wide|array", str),
    "max_bytes": ("N", int),
    "day_first": _YES_OR_NO,
    "sheet": ("NAME", str),
}
_OF_TABLES = (*_COLUMNS, "label_separator", "unlabelled", "types")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("data").add_argument
    add("dataset", nargs="?", help=f"{', '.join(data.NAMES)}; an .npz file; a TU zip or folder")
    tasks = ("nodes", "edges", "links", "graphs")
    add("--task", choices=tasks, help="what to predict; by default what the labels are of")
    add("--regression", action="store_true", help="the labels are numbers, and not classes")
    add("--random-splits", action="store_true", help="draw each run's split")
    add("--fractions", nargs=3, type=float, metavar="F", help="split anew into these shares")
    add("--labels-per-class", type=int, metavar="K", help="train on only that many, drawn each run")
    add("--metric", choices=list(METRICS), help="score by this, and not as the data set is")
    add("--largest-component", action="store_true", help="keep only that of a citation graph")

    add = parser.add_argument_group("your own files").add_argument
    add("--edges", metavar="[NAME=]FILE", action="append", help="repeat it for several relations")
    for name in ("nodes", "features"):
        add(_flag(name), metavar="[TYPE=]FILE", action="append", help="repeat it for each type")
    add("--graphs", metavar="FILE")
    add("--types", metavar="A,B", action="append", help="of the two ends, for each of --edges")
    for name, about in _COLUMNS.items():
        several = name in _REPEATABLE
        add(_flag(name), metavar="COLUMN", action="append" if several else "store", help=about)
    add("--label-separator", metavar="TEXT", help="between several labels in one cell")
    add("--unlabelled", metavar="LABEL", action="append", help="a label that means none")
    add("--directed", action="store_true", default=None, help="keep each row as one edge")
    both_ways = "let each edge go both ways, whatever the file says"
    add("--undirected", dest="directed", action="store_false", default=None, help=both_ways)

    about = "Detected unless given. Write edges=VALUE, nodes=VALUE and so on for one file."
    add = parser.add_argument_group("their format", about).add_argument
    for name, (shown, _) in _FORMAT.items():
        add(_flag(name), metavar=shown, action="append", default=[])


def name_of(arguments: argparse.Namespace) -> str:
    return arguments.dataset or (arguments.edges or ["generated"])[0]


def load(
    arguments: argparse.Namespace, runs: int = 1, schema: data.Schema | None = None
) -> list[data.Dataset]:
    """A data set for each run."""
    kind, links = _kind(arguments), arguments.task == "links"
    _check_flags(arguments, kind)
    read = functools.cache(functools.partial(_read, arguments, kind, schema))
    first = read(0)
    _check_task(arguments, first)
    shares: dict[str, Any] = {"fractions": arguments.fractions} if arguments.fractions else {}
    if links:
        if arguments.random_splits:
            first = dataclasses.replace(
                first, inputs={k: v for k, v in first.inputs.items() if k != "edge_split"}
            )
        datasets = [data.split_links(first, seed=run, **shares) for run in range(runs)]
    elif arguments.random_splits and not shares and kind == "name" and first.of == "nodes":
        options = {"random_split": True, "largest_component": arguments.largest_component}
        datasets = [data.load(name_of(arguments), split=run, **options) for run in range(runs)]
    elif arguments.random_splits or shares:
        shares = shares or ({"fractions": (0.8, 0.1, 0.1)} if first.of == "graphs" else {})
        seeds = [run * arguments.random_splits for run in range(runs)]
        datasets = [data.split(first, seed=seed, **shares) for seed in seeds]
    else:
        source = name_of(arguments) if kind == "name" else _file(arguments, "dataset")
        count = 1 if kind == "tables" or runs == 1 else data.count_splits(source)
        datasets = [read(run % count) for run in range(runs)]
        if not any(column.flagged for column in (first.schema or data.Schema()).all_columns):
            datasets = [dataclasses.replace(each, graph=first.graph) for each in datasets]
    if (most := arguments.labels_per_class) is not None:
        datasets = [data.few_labels(d, most, seed=run) for run, d in enumerate(datasets)]
    return [dataclasses.replace(d, metric=arguments.metric or d.metric) for d in datasets]


def pairs(arguments: argparse.Namespace, dataset: data.Dataset) -> np.ndarray:
    """The node indices [M, 2] of the pairs that --pairs lists."""
    return data.read_pairs(_file(arguments, "pairs"), dataset)


def nodes(ids: list[str], dataset: data.Dataset, subjects: tuple[str, ...]) -> np.ndarray:
    """The indices of the nodes that --for names: as ID, or with types as TYPE=ID too."""
    own, types = dataset.node_ids or range(dataset.graph.n_node.sum()), dataset.types
    places = {str(own[i]): i for i in (types.rows(subjects[0]) if types else range(len(own)))}
    for name in subjects if types else ():
        places = {f"{name}={own[i]}": i for i in types.rows(name)} | places  # type: ignore[union-attr]
    if unknown := [text for text in ids if text not in places]:
        raise ValueError(f"--for: there is no {subjects[0] if types else 'node'} {unknown[0]!r}")
    return np.array([places[text] for text in ids])


def check_output(arguments: argparse.Namespace) -> None:
    out = Path(arguments.out)
    inputs = [Path(path) for name in (*_TARGETS, "dataset") for _, path in _paths(arguments, name)]
    if _kind(arguments) == "tu":
        inputs += [x for depth in ("", "*/") for x in Path(arguments.dataset).glob(f"{depth}*.txt")]
    for path in inputs:
        if out.exists() and path.exists() and out.samefile(path):
            raise ValueError(f"--out would overwrite {path}, which is an input")


def _kind(arguments: argparse.Namespace) -> str:
    name = name_of(arguments)
    if arguments.edges is not None:
        return "tables"
    if name in data.NAMES:
        return "name"
    if name.lower().endswith(".npz"):
        return "npz"
    return "tu" if name.lower().endswith(".zip") or Path(name).expanduser().is_dir() else "name"


def _read(
    arguments: argparse.Namespace, kind: str, schema: data.Schema | None, split: int
) -> data.Dataset:
    if kind == "tables":
        options = {name: getattr(arguments, name) for name in (*_OF_TABLES, "directed")}
        options |= {name: _file(arguments, name) for name in _FILES}
        options["types"] = [[x.strip() for x in each.split(",")] for each in arguments.types or ()]
        return data.read(**options, regression=arguments.regression, schema=schema)
    if kind == "npz":
        file = _file(arguments, "dataset")
        return data.read_npz(file, split=split, directed=bool(arguments.directed))
    if kind == "tu":
        file = _file(arguments, "dataset")
        return data.read_tu(file, split=split, schema=schema, regression=arguments.regression)
    name = name_of(arguments)
    dataset = data.load(name, split=split, largest_component=arguments.largest_component)
    if dataset.of == "graphs" and schema not in (None, dataset.schema):
        return data.load(name, split=split, schema=schema)
    return dataset


def _check_flags(arguments: argparse.Namespace, kind: str) -> None:
    if arguments.edges is not None and arguments.dataset is not None:
        raise ValueError(f"give either the data set {arguments.dataset} or --edges, not both")
    if arguments.largest_component and kind != "name":
        raise ValueError("--largest-component is for the citation graphs")
    if arguments.time is not None and arguments.task != "links":
        raise ValueError("--time splits links, so it needs --task links")
    if arguments.edge_label and arguments.task == "links":
        raise ValueError("--task links predicts whether an edge is there, so drop --edge-label")
    if arguments.regression and arguments.task == "links":
        raise ValueError("--task links predicts whether an edge is there, so drop --regression")
    if kind != "tables":
        allowed = {"name": (), "npz": ("directed", "max_bytes"), "tu": ("max_bytes",)}[kind]
        allowed += tuple(_FORMAT) if getattr(arguments, "pairs", None) else ()
        for name in (*_FILES, *_OF_TABLES, *_FORMAT, "directed"):
            if name not in allowed and getattr(arguments, name) not in (None, []):
                raise ValueError(f"{_flag(name)} is for your own tables, so it needs --edges")


def _check_task(arguments: argparse.Namespace, dataset: data.Dataset) -> None:
    name = name_of(arguments)
    if arguments.regression and not dataset.regression:
        raise ValueError(f"--regression needs numbers to predict, and {name} has classes")
    if arguments.task not in (None, "links", dataset.of):
        by_task = {"graphs": "; see --graphs and --graph-id", "edges": "; see --edge-label"}
        advice = by_task.get(arguments.task, "")
        raise ValueError(
            f"--task {arguments.task} does not fit {name}, whose labels are of {dataset.of}{advice}"
        )


def _file(arguments: argparse.Namespace, which: str) -> Any:
    options = {}
    for name, (shown, parse) in _FORMAT.items():
        for text in getattr(arguments, name):
            target, _, value = text.partition("=")
            if target not in _TARGETS or target == which:
                try:
                    options[name] = parse(value if target == which else text)
                except (KeyError, ValueError):
                    raise ValueError(f"{_flag(name)} takes {shown}, got {text!r}") from None
    files = [(name, data.File(path, **options)) for name, path in _paths(arguments, which)]
    if not files:
        return None
    if which == "edges":
        return [file if name is None else {name: file} for name, file in files]
    if len(dict(files)) < len(files) or (len(files) > 1 and None in dict(files)):
        raise ValueError(f"give {_flag(which)} once, or once for each type as TYPE=FILE")
    return files[0][1] if files[0][0] is None else dict(files)


def _paths(arguments: argparse.Namespace, which: str) -> list[tuple[str | None, str]]:
    """Each file of that flag, with the name that TYPE=FILE or NAME=FILE gives it."""
    given, found = getattr(arguments, which, None) or [], list[tuple[str | None, str]]()
    for text in [given] if isinstance(given, str) else given:
        typed = which in ("edges", "nodes", "features") and re.fullmatch(r"([\w -]+)=(.+)", text)
        found.append((typed[1], typed[2]) if typed and not Path(text).exists() else (None, text))
    return found


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
