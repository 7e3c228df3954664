"""GML: keys, each with a number, a string, or more keys in brackets."""

import html
import re
from typing import Any

from gnnjax.data._file import File
from gnnjax.data._formats.graph_files.listing import Attributes, Listing, number, only

_TOKEN = re.compile(r'#.*|("[^"]*"|[\[\]"]|[^\s\[\]"]+)')


def gml(file: File, content: bytes) -> Listing:
    graph = only(_tree(content.decode()).get("graph", []))
    listing = Listing(directed=graph.get("directed") == [1], labels_name=True)
    for node in map(_attributes, graph.get("node", ())):
        listing.add_node(node.pop("id", None), node)
    for edge in map(_attributes, graph.get("edge", ())):
        ends = edge.pop("source", None), edge.pop("target", None)
        if strays := [end for end in ends if str(end) not in listing.nodes]:
            raise ValueError(f"an edge ends at {strays[0]}, which is no node's id")
        about = {name: value for name, value in edge.items() if name not in ("id", "key")}
        listing.add_edge(*ends, listing.directed, about)
    return listing


def _tree(text: str) -> dict[str, list]:
    """Each key has a list, since keys repeat."""
    levels: list[dict[str, list]] = [{}]
    tokens = filter(None, _TOKEN.findall(text))
    for key in tokens:
        if key == "]" and len(levels) > 1:
            levels.pop()
            continue
        if (value := next(tokens, "]")) in ']"' or not key[0].isalpha():
            raise ValueError(f"{key[:40]!r} and {value[:40]!r} are not a key and its value")
        levels[-1].setdefault(key, []).append(found := _value(value))
        levels += [found] * (value == "[")
    if len(levels) > 1:
        raise ValueError("a bracket is never closed")
    return levels[0]


def _value(token: str) -> Any:
    if token[0] == '"':
        return re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), token[1:-1])
    return {} if token == "[" else number(token)


def _attributes(keys: dict[str, list]) -> Attributes:
    """A key that repeats holds a list. Keys in brackets, such as `graphics`, are left out."""
    return {
        name: values[0] if len(values) == 1 else [x for x in values if x != "_networkx_list_start"]
        for name, values in keys.items()
        if not isinstance(values[0], dict)
    }
