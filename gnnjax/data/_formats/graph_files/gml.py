"""GML: keys, each with a number, a string, or more keys in brackets."""

import html
import re
from typing import Any

from gnnjax.data._file import File
from gnnjax.data._formats.graph_files.listing import (
    Attributes,
    Listing,
    get_only_graph,
    parse_number,
)

Block = dict[str, list[Any]]  # each key's values, since keys repeat; a value may be a block

# A comment matches too, but leaves the group empty.
_TOKEN = re.compile(r'#.*|("[^"]*"|[\[\]"]|[^\s\[\]"]+)')


def parse_gml(file: File, content: bytes) -> Listing:
    """Returns the graph in a GML file's UTF-8 content."""
    graph = get_only_graph(_parse_blocks(content.decode()).get("graph", []))
    listing = Listing(directed=graph.get("directed") == [1], labels_are_names=True)
    for block in graph.get("node", ()):
        attributes = _collect_attributes(block)
        listing.add_node(attributes.pop("id", None), attributes)
    for block in graph.get("edge", ()):
        attributes = _collect_attributes(block)
        source = attributes.pop("source", None)
        target = attributes.pop("target", None)
        for endpoint in (source, target):
            if str(endpoint) not in listing.nodes:
                raise ValueError(
                    f"an edge has the endpoint {endpoint}, which is not the id of any node"
                )
        # These only tell one edge from another.
        attributes.pop("id", None)
        attributes.pop("key", None)
        listing.add_edge(source, target, listing.directed, attributes)
    return listing


def _parse_blocks(text: str) -> Block:
    """Returns a GML file's text as one block, with the others nested in it and no comments.

    Rejects a key without a value, a key that does not start with a letter, and a string or a
    bracket that is never closed.
    """
    open_blocks: list[Block] = [{}]
    tokens = filter(None, _TOKEN.findall(text))
    # The loop and next() share one iterator, so each turn takes a key and then its value.
    for key in tokens:
        if key == "]" and len(open_blocks) > 1:
            open_blocks.pop()
            continue
        # The end of the file counts as "]", since either leaves the key without a value.
        # A lone quote is a token only where a string is never closed.
        token = next(tokens, "]")
        if token in ("]", '"') or not key[0].isalpha():
            raise ValueError(f"{key[:40]!r} and {token[:40]!r} are not a key and its value")
        values = open_blocks[-1].setdefault(key, [])
        if token == "[":
            block: Block = {}
            values.append(block)
            open_blocks.append(block)
        else:
            values.append(_parse_value(token))
    if len(open_blocks) > 1:
        raise ValueError("a bracket is never closed")
    return open_blocks[0]


def _parse_value(token: str) -> int | float | str:
    """Returns a quoted token's text with its HTML entities resolved, or a bare token's number.

    A bare token that is not a number stays text.
    """
    if token[0] == '"':
        return re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), token[1:-1])
    return parse_number(token)


def _collect_attributes(block: Block) -> Attributes:
    """Returns a block's value for each key, or a list of them for a key that repeats.

    Nested blocks, such as `graphics`, are left out, and so is the marker with which networkx starts
    a list.
    """
    attributes = {}
    for name, values in block.items():
        if isinstance(values[0], dict):
            continue
        if len(values) == 1:
            attributes[name] = values[0]
        else:
            attributes[name] = [value for value in values if value != "_networkx_list_start"]
    return attributes
