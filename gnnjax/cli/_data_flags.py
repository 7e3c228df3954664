"""The flags that say which data to use."""

import argparse
from typing import Any

from gnnjax._names import DATASETS, METRICS

FILES = ("edges", "nodes", "features", "graphs")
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
    add = parser.add_argument_group("data").add_argument
    add("dataset", nargs="?", help=f"{', '.join(DATASETS)}; an .npz file; a TU zip or folder")
    tasks = ("nodes", "edges", "links", "graphs")
    add("--task", choices=tasks, help="what to predict; by default what the labels are of")
    add("--regression", action="store_true", help="the labels are numbers, and not classes")
    add("--random-splits", action="store_true", help="draw each run's split")
    add("--fractions", nargs=3, type=float, metavar="F", help="split anew into these shares")
    add("--labels-per-class", type=int, metavar="K", help="train on only that many, drawn each run")
    add("--metric", choices=METRICS, help="score by this, and not as the data set is")
    add("--largest-component", action="store_true", help="keep only that of a citation graph")

    add = parser.add_argument_group("your own files").add_argument
    add("--edges", metavar="[NAME=]FILE", action="append", help="repeat it for several relations")
    for name in ("nodes", "features"):
        add(f"--{name}", metavar="[TYPE=]FILE", action="append", help="repeat it for each type")
    add("--graphs", metavar="FILE")
    add("--types", metavar="A,B", action="append", help="of the two ends, for each of --edges")
    for name, about in _COLUMNS.items():
        several = name in _REPEATABLE
        add(spell_flag(name), metavar="COLUMN", action="append" if several else "store", help=about)
    add("--label-separator", metavar="TEXT", help="between several labels in one cell")
    add("--unlabelled", metavar="LABEL", action="append", help="a label that means none")
    add("--directed", action="store_true", default=None, help="keep each row as one edge")
    both_ways = "let each edge go both ways, whatever the file says"
    add("--undirected", dest="directed", action="store_false", default=None, help=both_ways)

    about = "Detected unless given. Write edges=VALUE, nodes=VALUE and so on for one file."
    add = parser.add_argument_group("their format", about).add_argument
    for name, (shown, _) in FORMAT.items():
        add(spell_flag(name), metavar=shown, action="append", default=[])


def spell_flag(name: str) -> str:
    """Returns the flag whose value argparse stores under this name."""
    return "--" + name.replace("_", "-")
