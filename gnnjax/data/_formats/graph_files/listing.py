"""What a graph's file lists, whatever its format."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

Attributes = dict[str, Any]


class Edge(NamedTuple):
    source: str
    target: str
    directed: bool
    about: Attributes


@dataclasses.dataclass
class Listing:
    """Nodes by their ids, and edges.

    Attributes:
        directed: What the file says of edges that do not say it themselves.
        labels_name: Whether a node's "label" is its name, where all of those differ.
        first_side: In a two-mode network, how many nodes are of the first mode.
        roles: Of the attributes that the format gives one, as in `Table`.
    """

    directed: bool = False
    labels_name: bool = False
    first_side: int = 0
    nodes: dict[str, Attributes] = dataclasses.field(default_factory=dict)
    edges: list[Edge] = dataclasses.field(default_factory=list)
    roles: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    def add_node(self, key: Any, about: Attributes) -> None:
        if key is None or str(key) in self.nodes:
            raise ValueError("a node has no id" if key is None else f"two nodes have the id {key}")
        self.nodes[str(key)] = about

    def add_edge(self, source: Any, target: Any, directed: bool, about: Attributes) -> None:
        if source is None or target is None:
            raise ValueError("an edge lacks its source or its target")
        self.edges.append(Edge(str(source), str(target), directed, about))


def only(graphs: list[Any]) -> Any:
    if len(graphs) != 1:
        raise ValueError(f"it holds {'several' if graphs else 'no'} graphs; save one in each file")
    return graphs[0]


def number(text: str) -> int | float | str:
    """The text itself if it is none."""
    for kind in (int, float) if "_" not in text else ():
        with contextlib.suppress(ValueError):
            return kind(text)
    return text
