"""Pajek's networks, and its projects, which add partitions and vectors."""

import html
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from gnnjax._memory import check_fits
from gnnjax.data._file import EarlierFile, File, option
from gnnjax.data._formats.graph_files.listing import Attributes, Listing, parse_number
from gnnjax.data._formats.table import NUMBER

# Brackets hold spans of time. They match, but fill no group.
_TOKEN = re.compile(r'"((?:\\"|[^"])*)"|\[[\d\s,*-]*\]|(\S+)')
_SHAPES = ("ellipse", "box", "diamond", "triangle", "cross", "empty", "house", "man", "woman")
_DRAWING = """x y z shape label ic bc bw lc la lr lphi fos font sh s_size x_fact y_fact phi r q
    url w c p s a ap l lp h1 h2 a1 a2 k1 k2""".split()  # noqa: SIM905
_EDGE_SECTIONS = ("arcs", "edges", "arcslist", "edgeslist", "matrix")
_VALUE_SECTIONS = ("partition", "vector", "permutation", "cluster", "hierarchy")
_ROLES = {"partition": "categorical", "vector": "numeric"}


class Section(NamedTuple):
    """A line that starts with *, and the lines below it.

    Attributes:
        kind: The word after the *, in lower case.
        title: The other tokens of that line.
        rows: The tokens of each line below.
    """

    kind: str
    title: list[str]
    rows: list[list[str]]


def parse_pajek(file: File, content: bytes) -> Listing:
    """Returns the network that `file.sheet` names, or else the first, in a Pajek file's content."""
    networks, value_sections = _split_project(content.decode())
    vertices, *edge_sections = _choose_network(file, networks)
    listing = Listing(labels_are_names=True, roles=dict.fromkeys(_DRAWING, "drawing"))
    if len(networks) > 1 and file.sheet is None:
        listing.notes.append(
            f"read the first of {len(networks)} networks; choose another with {option('sheet')}"
        )

    # "*Vertices 30 12" has 30 vertices, of which the first 12 are of another mode than the rest.
    sizes = [int(token) for token in vertices.title[:2]]
    if not sizes:
        raise ValueError("its *Vertices line does not give the number of vertices")
    first_mode = sizes[1] if len(sizes) == 2 else 0
    _add_vertices(listing, vertices, sizes[0], first_mode, isinstance(file, EarlierFile))
    if len(networks) == 1:  # with several, nothing says whose values they are
        for section in value_sections:
            _add_values(listing, section)
    for section in edge_sections:
        _add_edges(listing, section, first_mode)

    # Pajek writes a weight of 1 for every edge of an unweighted network.
    if all(edge.attributes.get("weight", 1) == 1 for edge in listing.edges):
        for edge in listing.edges:
            edge.attributes.pop("weight", None)
    return listing


def _split_project(text: str) -> tuple[dict[str, list[Section]], list[Section]]:
    """Returns each network's sections by its name, and a list of the sections of values.

    A network's *Vertices comes first, and then its edges. A network whose name is missing or taken
    is named by its number, from 1. Values are partitions, vectors and the like. Blank lines and
    comments are skipped. Rejects an unknown section, and edges before any *Vertices.
    """
    networks: dict[str, list[Section]] = {}
    value_sections = []
    last = Section("network", [], [])
    for line in map(str.strip, text.split("\n")):
        if not line or line[0] == "%":
            continue
        tokens = [_unquote(match) for match in _TOKEN.finditer(line) if match.lastindex]
        if line[0] != "*":
            last.rows.append(tokens)
            continue

        section = Section(tokens[0][1:].lower(), tokens[1:], [])
        if section.kind == "vertices" and last.kind in _VALUE_SECTIONS and not last.rows:
            continue  # it only counts the values
        if section.kind == "vertices":
            name = " ".join(last.title) if last.kind == "network" else ""
            if not name or name in networks:
                name = str(len(networks) + 1)
            networks[name] = [section]
        elif section.kind in _EDGE_SECTIONS and networks:
            latest = next(reversed(networks))
            networks[latest].append(section)
        elif section.kind in _VALUE_SECTIONS:
            value_sections.append(section)
        elif section.kind != "network":
            raise ValueError(f"it has a section {tokens[0]}, which is not supported")
        last = section
    return networks, value_sections


def _unquote(token: re.Match) -> str:
    """Returns the text of a match of `_TOKEN`, without quotes and with its escapes resolved.

    The escapes are a backslash before a quote, and numeric HTML entities. The match must not be a
    span of time, which fills no group.
    """
    # Group 2 is a bare token, and group 1 is the inside of a quoted one.
    text = token[2] or token[1].replace('\\"', '"')
    return re.sub(r"&#\d+;", lambda entity: html.unescape(entity[0]), text)


def _choose_network(file: File, networks: dict[str, list[Section]]) -> list[Section]:
    """Returns the sections of the network that `file.sheet` names, or of the first if it is unset.

    Case is ignored. Rejects a name that no network has, and a file with no network.
    """
    for name, sections in networks.items():
        if not file.sheet or name.lower() == file.sheet.lower():
            return sections
    raise ValueError(f"it has no network {file.sheet or ''}, only {list(networks)}")


def _add_vertices(
    listing: Listing, section: Section, count: int, first_mode: int, earlier_rules: bool
) -> None:
    """Sets the listing's nodes to all `count` vertices, with any attributes in the `section`.

    If the section describes that many, they keep its ids and its order. Otherwise they are numbered
    from 1. Rejects a repeated vertex, one beyond `count`, and a count too large for memory.

    If `first_mode` is above 0 and below `count`, the vertices up to that number are put first and
    it becomes the listing's `first_side`, except under the `earlier_rules` of an `EarlierFile`.
    """
    check_fits(f"its {count:,} vertices", 500 * count)
    described = Listing()
    for key, *tokens in section.rows:
        described.add_node(key, _parse_vertex(tokens, earlier_rules))
    if len(described.nodes) == count:
        keys = list(described.nodes)
    else:
        keys = [str(number) for number in range(1, count + 1)]
    if 0 < first_mode < count and not earlier_rules:
        listing.first_side = first_mode
        # The sort is stable, so each mode keeps its order.
        keys.sort(key=lambda key: int(key) > first_mode)
    listing.nodes = {key: {} for key in keys} | described.nodes
    if len(listing.nodes) != count:
        raise ValueError(f"it lists vertices beyond its *Vertices {count}")


def _parse_vertex(tokens: list[str], earlier_rules: bool) -> Attributes:
    """Returns a vertex's label, x, y, z, shape and named values, as text, where it has them.

    `tokens` are those after the vertex's number, and may be none. The token after the coordinates
    is the shape if it is a known one, or if an odd number of tokens is left. Under `earlier_rules`,
    the shape is whatever comes third after the label.
    """
    if not tokens:
        return {}
    label, *rest = tokens
    coordinates = list(itertools.takewhile(NUMBER.fullmatch, rest[:3]))
    attributes = {"label": label}
    attributes.update(zip("xyz", coordinates, strict=False))
    if earlier_rules:  # they took whatever came third for the shape
        if len(rest) > 2:
            attributes["shape"] = rest[2]
        return attributes | _parse_named_values(rest[3:])

    rest = rest[len(coordinates) :]
    if rest and (rest[0].lower() in _SHAPES or len(rest) % 2 == 1):
        attributes["shape"] = rest.pop(0)
    return attributes | _parse_named_values(rest)


def _parse_named_values(tokens: list[str]) -> Attributes:
    """Returns the values by name, as text, in tokens that alternate a name and a value.

    The names of Pajek's drawing options are put in lower case, and others keep their case. A last
    name without a value is dropped.
    """
    attributes = {}
    for name, value in zip(tokens[::2], tokens[1::2], strict=False):
        if name.lower() in _DRAWING:
            name = name.lower()
        attributes[name] = value
    return attributes


def _add_values(listing: Listing, section: Section) -> None:
    """Adds a partition or a vector to the listing's nodes as an attribute, and records its role.

    The attribute is named by the section's title, or else by its kind. A section of another kind,
    or without exactly one value for each vertex, is passed over in silence.
    """
    values = list(itertools.chain(*section.rows))
    if section.kind not in _ROLES or len(values) != len(listing.nodes):
        return
    name = " ".join(section.title) or section.kind
    listing.roles[name] = _ROLES[section.kind]
    for attributes, value in zip(listing.nodes.values(), values, strict=True):
        attributes[name] = parse_number(value)


def _add_edges(listing: Listing, section: Section, first_mode: int) -> None:
    """Adds a section's edges to the listing, and rejects one that does not join two vertices.

    A vertex may be given by number or by label. The edges are directed, except in *Edges, in
    *Edgeslist, and in the *Matrix of a two-mode network, whose `first_mode` is not 0. The last
    token of the section's title, if it has one, becomes each edge's "relation".
    """
    key_of_label = {attributes.get("label"): key for key, attributes in listing.nodes.items()}
    is_two_mode_matrix = section.kind == "matrix" and first_mode != 0
    directed = not section.kind.startswith("edges") and not is_two_mode_matrix
    shared = {}
    if section.title:
        shared["relation"] = section.title[-1]

    def find_key(token: str) -> str:
        """Returns the key of the vertex that a token names. It need not exist."""
        if token in listing.nodes:
            return token
        if token in key_of_label:
            return key_of_label[token]
        return str(parse_number(token.lstrip("-")))  # as in 007, or -7

    if section.kind == "matrix":
        edges = _parse_matrix(section, list(listing.nodes), first_mode)
    elif section.kind.endswith("list"):
        edges = (([row[0], target], {}) for row in section.rows for target in row[1:])
    else:
        edges = map(_parse_edge, section.rows)
    for endpoints, attributes in edges:
        keys = [find_key(token) for token in endpoints]
        if len(keys) != 2 or not all(key in listing.nodes for key in keys):
            raise ValueError(f"the line {' '.join(endpoints)} does not join two of its vertices")
        listing.add_edge(keys[0], keys[1], directed, shared | attributes)


def _parse_matrix(
    section: Section, keys: list[str], first_mode: int
) -> Iterator[tuple[list[str], Attributes]]:
    """Yields the two vertices and the "weight" attribute of each entry that is not 0.

    Rows and columns both stand for all the `keys`. If `first_mode` is not 0, the rows are the first
    so many and the columns are the rest. Rejects a matrix with the wrong number of entries.
    """
    sources = keys[: first_mode or None]
    targets = keys[first_mode:]
    cells = list(itertools.chain(*section.rows))
    if len(cells) != len(sources) * len(targets):
        raise ValueError(f"its matrix is not {len(sources)} x {len(targets)}")
    for endpoints, cell in zip(itertools.product(sources, targets), cells, strict=True):
        weight = _parse_weight(cell)
        if weight != 0:
            yield list(endpoints), {"weight": weight}


def _parse_edge(row: list[str]) -> tuple[list[str], Attributes]:
    """Returns a row's two vertices and its attributes: perhaps a weight, and then named values.

    The third token is the "weight" if it is a number, or if an odd number of tokens follows the
    vertices. A row that is too short gives fewer vertices, and is left to the caller to reject.
    """
    endpoints = row[:2]
    rest = row[2:]
    has_weight = bool(rest) and (len(rest) % 2 == 1 or NUMBER.fullmatch(rest[0]) is not None)
    if not has_weight:
        return endpoints, _parse_named_values(rest)
    return endpoints, _parse_named_values(rest[1:]) | {"weight": _parse_weight(rest[0])}


def _parse_weight(text: str) -> int | float | str:
    """Returns a weight as a number, or as text if it is none.

    Each comma becomes a decimal point first, since Pajek groups no thousands.
    """
    return parse_number(text.replace(",", "."))
