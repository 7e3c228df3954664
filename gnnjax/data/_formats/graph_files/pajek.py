"""Pajek's networks, and its projects, which add partitions and vectors."""

import html
import itertools
import re
from typing import NamedTuple

from gnnjax._memory import check_fits
from gnnjax.data._file import EarlierFile, File, option
from gnnjax.data._formats.graph_files.listing import Attributes, Listing, number
from gnnjax.data._formats.table import NUMBER

_TOKEN = re.compile(r'"((?:\\"|[^"])*)"|\[[\d\s,*-]*\]|(\S+)')  # brackets hold spans of time
_SHAPES = ("ellipse", "box", "diamond", "triangle", "cross", "empty", "house", "man", "woman")
_OF_A_DRAWING = """x y z shape label ic bc bw lc la lr lphi fos font sh s_size x_fact y_fact phi r q
    url w c p s a ap l lp h1 h2 a1 a2 k1 k2""".split()  # noqa: SIM905
_OF_LINES = ("arcs", "edges", "arcslist", "edgeslist", "matrix")
_OF_VALUES = ("partition", "vector", "permutation", "cluster", "hierarchy")


class Section(NamedTuple):
    kind: str
    title: list[str]
    rows: list[list[str]]


def pajek(file: File, content: bytes) -> Listing:
    networks, columns = _networks_and_columns(content.decode())
    names = [*map(str.lower, networks)]
    if not names or (file.sheet or names[0]).lower() not in names:
        raise ValueError(f"it has no network {file.sheet or ''}, only {[*networks]}")
    vertices, *sections = [*networks.values()][names.index((file.sheet or names[0]).lower())]
    listing = Listing(labels_name=True, roles=dict.fromkeys(_OF_A_DRAWING, "drawing"))
    if len(networks) > 1 and file.sheet is None:
        listing.notes.append(f"the first of {len(networks)} networks; see {option('sheet')}")
    count, first_mode = (*map(int, vertices.title[:2]), 0)[:2]
    check_fits(f"its {count:,} vertices", 500 * count)
    listed = Listing()
    for key, *rest in vertices.rows:
        listed.add_node(key, _vertex(rest, isinstance(file, EarlierFile)))
    keys = [*listed.nodes] if len(listed.nodes) == count else [*map(str, range(1, count + 1))]
    if 0 < first_mode < count and not isinstance(file, EarlierFile):
        listing.first_side, keys = first_mode, sorted(keys, key=lambda key: int(key) > first_mode)
    listing.nodes = {key: {} for key in keys} | listed.nodes
    if len(listing.nodes) != count:
        raise ValueError(f"it lists vertices beyond its *Vertices {count}")
    for column in (column for column in columns if len(networks) == 1):
        values = [*itertools.chain(*column.rows)]
        if len(values) == count and column.kind in ("partition", "vector"):
            name = " ".join(column.title) or column.kind
            listing.roles[name] = "categorical" if column.kind == "partition" else "numeric"
            for about, value in zip(listing.nodes.values(), values, strict=True):
                about[name] = number(value)
    for section in sections:
        _add_lines(listing, section, first_mode)
    if all(edge.about.get("weight", 1) == 1 for edge in listing.edges):
        for edge in listing.edges:
            edge.about.pop("weight", None)
    return listing


def _networks_and_columns(text: str) -> tuple[dict[str, list[Section]], list[Section]]:
    """Each network's sections, of which *Vertices is the first; and the lists of values."""
    networks, columns = dict[str, list[Section]](), list[Section]()
    last = Section("network", [], [])
    for line in map(str.strip, text.split("\n")):
        if not line or line[0] == "%":
            continue
        tokens = [_text(x) for x in _TOKEN.finditer(line) if x.lastindex]
        if line[0] != "*":
            last.rows.append(tokens)
            continue
        section = Section(tokens[0][1:].lower(), tokens[1:], [])
        if section.kind == "vertices" and last.kind in _OF_VALUES and not last.rows:
            continue  # it only counts the values
        if section.kind == "vertices":
            name = " ".join(last.title) if last.kind == "network" else ""
            networks[name if name and name not in networks else str(len(networks) + 1)] = [section]
        elif section.kind in _OF_LINES and networks:
            networks[next(reversed(networks))].append(section)
        elif section.kind in _OF_VALUES:
            columns.append(section)
        elif section.kind != "network":
            raise ValueError(f"it has a section {tokens[0]}, which is not known here")
        last = section
    return networks, columns


def _text(token: re.Match) -> str:
    text = token[2] or token[1].replace('\\"', '"')
    return re.sub(r"&#\d+;", lambda entity: html.unescape(entity[0]), text)


def _vertex(tokens: list[str], earlier_rules: bool) -> Attributes:
    """From its label, up to three coordinates, its shape, and then names with their values."""
    about, rest = dict(zip(["label"], tokens, strict=False)), tokens[1:]
    places = [*itertools.takewhile(NUMBER.fullmatch, rest[:3])]
    about |= zip("xyz", places, strict=False)
    if earlier_rules:  # they took whatever came third for the shape
        return about | dict(zip(["shape"], rest[2:], strict=False)) | _pairs(rest[3:])
    rest = rest[len(places) :]
    if rest and (rest[0].lower() in _SHAPES or len(rest) % 2):
        about["shape"] = rest.pop(0)
    return about | _pairs(rest)


def _pairs(tokens: list[str]) -> Attributes:
    names = (x.lower() if x.lower() in _OF_A_DRAWING else x for x in tokens[::2])
    return dict(zip(names, tokens[1::2], strict=False))


def _add_lines(listing: Listing, section: Section, first_mode: int) -> None:
    by_label = {about.get("label"): key for key, about in listing.nodes.items()}
    directed = not section.kind.startswith("edges") and not (
        section.kind == "matrix" and first_mode
    )
    relation = {"relation": section.title[-1]} if section.title else {}

    def add(ends: list[str], about: Attributes) -> None:
        keys = [
            x if x in listing.nodes else by_label.get(x, str(number(x.lstrip("-")))) for x in ends
        ]
        if len(keys) != 2 or not all(key in listing.nodes for key in keys):
            raise ValueError(f"the line {' '.join(ends)} does not join two of its vertices")
        listing.add_edge(keys[0], keys[1], directed, relation | about)

    if section.kind == "matrix":
        keys, cells = [*listing.nodes], [*itertools.chain(*section.rows)]
        sources, targets = keys[: first_mode or None], keys[first_mode:]
        if len(cells) != len(sources) * len(targets):
            raise ValueError(f"its matrix is not {len(sources)} x {len(targets)}")
        for ends, cell in zip(itertools.product(sources, targets), cells, strict=True):
            if (weight := _weight(cell)) != 0:
                add(list(ends), {"weight": weight})
    elif section.kind.endswith("list"):
        for source, *targets in section.rows:
            for target in targets:
                add([source, target], {})
    else:
        for row in section.rows:
            weighted = len(row) > 2 and (len(row) % 2 == 1 or bool(NUMBER.fullmatch(row[2])))
            add(
                row[:2],
                _pairs(row[2 + weighted :]) | ({"weight": _weight(row[2])} if weighted else {}),
            )


def _weight(text: str) -> int | float | str:
    """Pajek groups no thousands, so a comma is a decimal one."""
    return number(text.replace(",", "."))
