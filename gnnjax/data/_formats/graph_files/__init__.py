"""GraphML, GEXF, GML and Pajek files, as a table of edges that has a table of nodes.

Each format is parsed here, since igraph and networkx both misread common files without an error.
A format's parser returns a `Listing`, which this module turns into the two tables.
"""

import re
from typing import Any

from gnnjax._memory import check_fits
from gnnjax.data._file import File, blaming
from gnnjax.data._formats.graph_files.gml import parse_gml
from gnnjax.data._formats.graph_files.listing import Attributes, Edge, Listing
from gnnjax.data._formats.graph_files.pajek import parse_pajek
from gnnjax.data._formats.graph_files.xml import parse_gexf, parse_graphml
from gnnjax.data._formats.table import WEIGHTS, Table, plain

Columns = dict[str, list[Any]]

_PARSERS = {"graphml": parse_graphml, "gexf": parse_gexf, "gml": parse_gml, "pajek": parse_pajek}
_NAMES = {"graphml": "GraphML", "gexf": "GEXF", "gml": "GML", "pajek": "Pajek"}
_GEPHI_DRAWING = {"r", "g", "b", "x", "y", "z", "size"}
_COLOUR = re.compile(r"#[0-9a-f]{6}([0-9a-f]{2})?|rgba?\(.*\)", re.IGNORECASE)


def read_graph_file(file: File, kind: str, content: bytes, notes: list[str]) -> Table:
    """Returns a graph's table of edges, whose `nodes` is its table of nodes.

    `kind` is "graphml", "gexf", "gml" or "pajek".
    """
    check_fits(f"reading {file.path}", 50 * len(content))
    with blaming(file, f"or unsupported {_NAMES[kind]} file"):
        listing = _PARSERS[kind](file, content)
    notes += [f"{file.path}: {note}" for note in listing.notes]
    edges, directed = _settle_direction(listing)
    for edge in edges:
        listing.nodes.setdefault(edge.source, {})
        listing.nodes.setdefault(edge.target, {})

    node_columns = _gather_columns(file, list(listing.nodes.values()))
    ids = _choose_ids(listing, node_columns)
    id_of = dict(zip(listing.nodes, ids, strict=True))
    endpoints = {
        "source": [id_of[edge.source] for edge in edges],
        "target": [id_of[edge.target] for edge in edges],
    }
    edge_columns = _gather_columns(file, [edge.attributes for edge in edges])
    for name, values in edge_columns.items():
        if plain(name) in WEIGHTS:
            edge_columns[name] = [1 if weight in (None, "") else weight for weight in values]

    table = _make_table(file, kind, listing, endpoints, edge_columns, notes)
    table.nodes = _make_table(file, kind, listing, {"id": ids}, node_columns, notes)
    table.directed = directed
    table.first_side = listing.first_side
    return table


def _settle_direction(listing: Listing) -> tuple[list[Edge], bool]:
    """Returns a listing's edges, and whether the graph as a whole is directed.

    It is if any edge is, and then each undirected edge that is not a self-loop gains its reverse,
    at the end of the list. With no edges, the direction is what the file says. The listing is
    unchanged.
    """
    if not listing.edges:
        return [], listing.directed
    if not any(edge.directed for edge in listing.edges):
        return listing.edges, False
    mirrors = [
        edge._replace(source=edge.target, target=edge.source)
        for edge in listing.edges
        if not edge.directed and edge.source != edge.target
    ]
    return listing.edges + mirrors, True


def _choose_ids(listing: Listing, columns: Columns) -> list[str]:
    """Returns the nodes' ids: their labels if those can serve, and otherwise the file's own ids.

    Labels serve if they equal the file's ids, or if the format takes them for names and every node
    has one of its own. Then "label" is removed from `columns`, in place.
    """
    ids = list(listing.nodes)
    labels = [str(label) for label in columns.get("label", ()) if label not in (None, "")]
    are_names = listing.labels_are_names and len(set(labels)) == len(ids)
    if labels and (labels == ids or are_names):
        del columns["label"]
        return labels
    return ids


def _gather_columns(file: File, rows: list[Attributes]) -> Columns:
    """Returns a column for each attribute that has a value in some row, with None in its gaps.

    Rejects columns that would not fit in memory.
    """
    names = {name: None for row in rows for name, value in row.items() if value is not None}
    check_fits(f"the attributes in {file.path}", 32 * len(names) * len(rows))
    return {name: [row.get(name) for row in rows] for name in names}


def _make_table(
    file: File, kind: str, listing: Listing, ids: Columns, attributes: Columns, notes: list[str]
) -> Table:
    """Returns a table of the columns in `ids` and then those in `attributes`.

    An attribute that is named like a column of `ids` becomes "<name> attribute". The table's
    `stated_roles` are the listing's, and "drawing" for the columns that only serve a drawing.
    """
    renamed = {}
    for name, values in attributes.items():
        if name in ids:
            name = f"{name} attribute"
        renamed[name] = values
    roles = listing.roles | dict.fromkeys(_list_drawing_columns(renamed, kind), "drawing")
    by_position = {i: roles[name] for i, name in enumerate(renamed, len(ids)) if name in roles}
    return Table.of(str(file.path), ids | renamed, notes, stated_roles=by_position)


def _list_drawing_columns(columns: Columns, kind: str) -> list[str]:
    """Returns the names of the columns that only serve a drawing, and so may leak the labels.

    These are the columns that hold only colours, and Gephi's r, g, b, x, y, z and size. Gephi's
    count only if r, g and b are all there, or, outside Pajek, if x, y and size are.
    """
    has_colours = {"r", "g", "b"} <= set(columns)
    has_layout = {"x", "y", "size"} <= set(columns) and kind != "pajek"
    names = []
    for name, values in columns.items():
        is_gephis = (has_colours or has_layout) and name in _GEPHI_DRAWING
        if is_gephis or all(_is_colour(value) for value in values if value is not None):
            names.append(name)
    return names


def _is_colour(value: Any) -> bool:
    """Tells whether a value is a colour in the form #rrggbb, #rrggbbaa, rgb(...) or rgba(...)."""
    return isinstance(value, str) and _COLOUR.fullmatch(value) is not None
