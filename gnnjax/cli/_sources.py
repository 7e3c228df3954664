"""Loading the data that the flags name."""

import argparse
import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

from gnnjax import data
from gnnjax._names import CITATIONS
from gnnjax.cli._data_flags import FILES, FORMAT, OF_TABLES, spell_flag

_TARGETS = (*FILES, "pairs")  # of the format flags; only predict has --pairs


def name_of(arguments: argparse.Namespace) -> str:
    """Returns the data set's name or path, the first edge table's, or else the default's name."""
    if arguments.dataset:
        return arguments.dataset
    if arguments.edges:
        return arguments.edges[0]
    return "demo"


def load(
    arguments: argparse.Namespace, runs: int = 1, schema: data.Schema | None = None
) -> list[data.Dataset]:
    """Loads a data set for each run."""
    kind = _kind(arguments)
    _check_flags(arguments, kind)
    read = functools.cache(functools.partial(_read, arguments, kind, schema))
    first = read(0)
    _check_task(arguments, first)

    if arguments.task == "links":
        datasets = _split_links(arguments, first, runs)
    elif arguments.random_splits or arguments.fractions:
        datasets = _draw_splits(arguments, first, runs)
    else:
        source = name_of(arguments) if kind == "name" else _file(arguments, "dataset")
        count = 1 if kind == "tables" or runs == 1 else data.count_splits(source)
        datasets = [read(run % count) for run in range(runs)]
        if not any(column.flagged for column in (first.schema or data.Schema()).all_columns):
            datasets = [dataclasses.replace(each, graph=first.graph) for each in datasets]
    if (most := arguments.labels_per_class) is not None:
        datasets = [data.few_labels(d, most, seed=run) for run, d in enumerate(datasets)]
    return [dataclasses.replace(d, metric=arguments.metric or d.metric) for d in datasets]


def _split_links(
    arguments: argparse.Namespace, dataset: data.Dataset, runs: int
) -> list[data.Dataset]:
    """Holds out links for each run."""
    if arguments.random_splits:  # `split_links` would otherwise follow the table's own split
        inputs = {name: x for name, x in dataset.inputs.items() if name != "edge_split"}
        dataset = dataclasses.replace(dataset, inputs=inputs)
    options: dict[str, Any] = {}
    if arguments.fractions:
        options["fractions"] = arguments.fractions
    return [data.split_links(dataset, seed=run, **options) for run in range(runs)]


def _draw_splits(
    arguments: argparse.Namespace, dataset: data.Dataset, runs: int
) -> list[data.Dataset]:
    """Draws the splits that `--random-splits` or `--fractions` asks for."""
    if arguments.dataset in CITATIONS and not arguments.fractions:
        # These have a protocol of their own, with 20 training labels per class.
        options = {"random_split": True, "largest_component": arguments.largest_component}
        return [data.load(arguments.dataset, split=run, **options) for run in range(runs)]

    options = {}
    if arguments.fractions:
        options["fractions"] = arguments.fractions
    elif dataset.of == "graphs":
        options["fractions"] = (0.8, 0.1, 0.1)
    # With `--fractions` alone, all the runs share one split.
    seeds = range(runs) if arguments.random_splits else [0] * runs
    return [data.split(dataset, seed=seed, **options) for seed in seeds]


def show_known_labels(dataset: data.Dataset) -> data.Dataset:
    """Makes training labels of all that tables with no split hold, for a run that reads labels.

    Their split was drawn at random, and nothing is held out from a prediction.
    """
    layout = dataset.schema.layout if dataset.schema else None
    if layout is None or any(table.find("split", "split mask") for table in layout.tables):
        return dataset
    labelled = dataset.train_mask | dataset.val_mask | dataset.test_mask
    none = np.zeros_like(labelled)
    return dataclasses.replace(dataset, train_mask=labelled, val_mask=none, test_mask=none)


def pairs(arguments: argparse.Namespace, dataset: data.Dataset) -> np.ndarray:
    """Reads the node indices [M, 2] of the pairs that --pairs lists."""
    return data.read_pairs(_file(arguments, "pairs"), dataset)


def nodes(ids: list[str], dataset: data.Dataset, subjects: tuple[str, ...]) -> np.ndarray:
    """Returns the indices of the nodes that --for names: as ID, or with types as TYPE=ID too."""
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
        options = {name: getattr(arguments, name) for name in (*OF_TABLES, "directed")}
        options |= {name: _file(arguments, name) for name in FILES}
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
        allowed += tuple(FORMAT) if getattr(arguments, "pairs", None) else ()
        for name in (*FILES, *OF_TABLES, *FORMAT, "directed"):
            if name not in allowed and getattr(arguments, name) not in (None, []):
                raise ValueError(f"{spell_flag(name)} is for your own tables, so it needs --edges")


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
    for name, (shown, parse) in FORMAT.items():
        for text in getattr(arguments, name):
            target, _, value = text.partition("=")
            if target not in _TARGETS or target == which:
                try:
                    options[name] = parse(value if target == which else text)
                except (KeyError, ValueError):
                    raise ValueError(f"{spell_flag(name)} takes {shown}, got {text!r}") from None
    files = [(name, data.File(path, **options)) for name, path in _paths(arguments, which)]
    if not files:
        return None
    if which == "edges":
        return [file if name is None else {name: file} for name, file in files]
    if len(dict(files)) < len(files) or (len(files) > 1 and None in dict(files)):
        raise ValueError(f"give {spell_flag(which)} once, or once for each type as TYPE=FILE")
    return files[0][1] if files[0][0] is None else dict(files)


def _paths(arguments: argparse.Namespace, which: str) -> list[tuple[str | None, str]]:
    """Lists each file of a flag, with the name that TYPE=FILE or NAME=FILE gives it."""
    given, found = getattr(arguments, which, None) or [], list[tuple[str | None, str]]()
    for text in [given] if isinstance(given, str) else given:
        typed = which in ("edges", "nodes", "features") and re.fullmatch(r"([\w -]+)=(.+)", text)
        found.append((typed[1], typed[2]) if typed and not Path(text).exists() else (None, text))
    return found
