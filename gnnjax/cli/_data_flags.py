"""The flags that say which data to use."""

import argparse
from collections.abc import Callable
from typing import Any

from gnnjax._names import DATASETS, METRICS

FILES = ("edges", "nodes", "features", "graphs")
_COLUMNS = {
    "label": "the classes or regression targets; repeat it for several 0/1 columns or targets",
    "edge_label": "a column of --edges to predict for each edge",
    "categorical": "encode this column one-hot",
    "numeric": "treat this column as a quantity, though it looks like codes",
    "text": "treat this column as free text, and use its words as features",
    "ignore": "leave this column out of the features",
    "node_id": "the node ids; by default the column named like id, or that the edges refer to",
    "sender": "each edge's source; by default the column named like source, or the first",
    "receiver": "each edge's target; by default the column named like target, or the second",
    "weight": "the edge weights, or none; by default the column named weight",
    "split_column": "the column that holds train, val or test; detected by default",
    "time": "split the links in the order of this column; repeat it if the tables' names differ",
    "graph_id": "the column of --nodes and --graphs that says which graph a row belongs to",
    "edge_features": "a feature of the edges; by default none, or with --graph-id or "
    "--edge-label all the other columns",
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
FORMAT: dict[str, tuple[str, Any]] = {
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
OF_TABLES = (*_COLUMNS, "label_separator", "unlabelled", "types")


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that every command has."""
    _add_dataset_flags(parser.add_argument_group("data").add_argument)
    _add_file_flags(parser.add_argument_group("your own files").add_argument)

    about = "Detected unless given. Write edges=VALUE, nodes=VALUE and so on for one file."
    add = parser.add_argument_group("the files' format", about).add_argument
    for name, (shown, _) in FORMAT.items():
        add(spell_flag(name), metavar=shown, action="append", default=[])


def _add_dataset_flags(add: Callable) -> None:
    """Adds the flags that choose a data set, its task and its split."""
    names = ", ".join(DATASETS)
    add("dataset", nargs="?", help=f"{names}; an .npz file; or a TU zip or folder (demo)")
    tasks = ("nodes", "edges", "links", "graphs")
    add("--task", choices=tasks, help="what to predict; by default whatever has the labels")
    add("--regression", action="store_true", help="the labels are regression targets")
    add("--random-splits", action="store_true", help="draw a new split for each run")
    add(
        "--fractions",
        nargs=3,
        type=float,
        metavar=("TRAIN", "VAL", "TEST"),
        help="draw a split with these fractions",
    )
    add("--labels-per-class", type=int, metavar="K", help="train on K random labels per class")
    add(
        "--metric",
        choices=METRICS,
        metavar="NAME",
        help=f"the metric that chooses the epoch and is reported: {', '.join(METRICS)}",
    )
    add(
        "--largest-component",
        action="store_true",
        help="keep only a citation graph's largest connected component",
    )


def _add_file_flags(add: Callable) -> None:
    """Adds the flags that name the user's files, and the roles of their columns."""
    add("--edges", metavar="[NAME=]FILE", action="append", help="an edge table for each relation")
    add("--nodes", metavar="[TYPE=]FILE", action="append", help="a node table for each node type")
    add("--features", metavar="[TYPE=]FILE", action="append", help="further node features")
    add("--graphs", metavar="FILE", help="a table with a row and a label for each graph")
    add("--types", metavar="A,B", action="append", help="the endpoints' types, for each --edges")
    for name, about in _COLUMNS.items():
        action = "append" if name in _REPEATABLE else "store"
        add(spell_flag(name), metavar="COLUMN", action=action, help=about)
    add("--label-separator", metavar="TEXT", help="what separates the labels in a multi-label cell")
    add("--unlabelled", metavar="LABEL", action="append", help="a label that means 'unknown'")
    add("--directed", action="store_true", default=None, help="keep each row as one directed edge")
    add(
        "--undirected",
        dest="directed",
        action="store_false",
        default=None,
        help="let each edge go both ways, whatever the file says",
    )


def spell_flag(name: str) -> str:
    """Returns the flag whose value argparse stores under this name."""
    return "--" + name.replace("_", "-")
