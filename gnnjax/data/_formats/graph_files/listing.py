"""What a graph's file lists, whatever its format."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

Attributes = dict[str, Any]


class Edge(NamedTuple):
    """One edge, between two keys of `Listing.nodes`."""

    source: str
    target: str
    directed: bool
    attributes: Attributes


@dataclasses.dataclass
class Listing:
    """A graph's nodes and edges, in the order of its file.

    Attributes:
        directed: What the file says of edges that do not say it themselves.
        labels_are_names: Whether a node's "label" is its name, where all of those differ.
        first_side: In a two-mode network, how many nodes are of the first mode.
        nodes: Each node's attributes, by its id.
        edges: The edges.
        roles: By name, the attributes that the format gives a role, as in `Table.stated_roles`.
        notes: What the user is told.
    """

    directed: bool = False
    labels_are_names: bool = False
    first_side: int = 0
    nodes: dict[str, Attributes] = dataclasses.field(default_factory=dict)
    edges: list[Edge] = dataclasses.field(default_factory=list)
    roles: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    def add_node(self, key: Any, attributes: Attributes) -> None:
        """Adds a node under the text of its id, and rejects an id that is None or is taken."""
        if key is None:
            raise ValueError("a node has no id")
        if str(key) in self.nodes:
            raise ValueError(f"two nodes have the id {key}")
        self.nodes[str(key)] = attributes

    def add_edge(self, source: Any, target: Any, directed: bool, attributes: Attributes) -> None:
        """Adds an edge between two ids, and rejects one that is None."""
        if source is None or target is None:
            raise ValueError("an edge lacks its source or its target")
        self.edges.append(Edge(str(source), str(target), directed, attributes))


def get_only_graph(graphs: list[Any]) -> Any:
    """Returns a file's one graph, and rejects a file that has none or several."""
    if len(graphs) != 1:
        raise ValueError(f"it holds {'several' if graphs else 'no'} graphs; save one in each file")
    return graphs[0]


def parse_number(text: str) -> int | float | str:
    """Returns the text as an int, or else as a float, or else as it is."""
    if "_" in text:
        return text  # Python would read 1_000 as a number
    with contextlib.suppress(ValueError):
        return int(text)
    with contextlib.suppress(ValueError):
        return float(text)
    return text
