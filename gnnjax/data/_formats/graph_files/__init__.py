"""GraphML, GEXF, GML and Pajek files, as a table of edges that has a table of nodes.

Each format is parsed here, since igraph and networkx both misread common files without an error.
"""

import re
from typing import Any

from gnnjax._memory import check_fits
from gnnjax.data._file import File, blaming
from gnnjax.data._formats.graph_files.gml import gml
from gnnjax.data._formats.graph_files.listing import Attributes
from gnnjax.data._formats.graph_files.pajek import pajek
from gnnjax.data._formats.graph_files.xml import gexf, graphml
from gnnjax.data._formats.table import WEIGHTS, Table, plain

_FORMATS = {"graphml": graphml, "gexf": gexf, "gml": gml, "pajek": pajek}
_NAMES = {"graphml": "GraphML", "gexf": "GEXF", "gml": "GML", "pajek": "Pajek"}
_OF_GEPHI = {"r", "g", "b", "x", "y", "z", "size"}
_COLOUR = re.compile(r"#[0-9a-f]{6}([0-9a-f]{2})?|rgba?\(.*\)", re.IGNORECASE)


def graph_tables(file: File, kind: str, content: bytes, notes: list[str]) -> Table:
    check_fits(f"reading {file.path}", 50 * len(content))
    with blaming(file, f"or unsupported {_NAMES[kind]} file"):
        listing = _FORMATS[kind](file, content)
    notes += [f"{file.path}: {note}" for note in listing.notes]
    edges = listing.edges
    directed = any(edge.directed for edge in edges) if edges else listing.directed
    if directed:
        both_ways = (edge for edge in edges if not edge.directed and edge.source != edge.target)
        edges = edges + [x._replace(source=x.target, target=x.source) for x in both_ways]
    for end in (end for edge in edges for end in edge[:2]):
        listing.nodes.setdefault(end, {})

    ids, of_nodes = [*listing.nodes], _columns(file, [*listing.nodes.values()])
    labels = [str(x) for x in of_nodes.get("label", ()) if x not in (None, "")]
    if labels and (labels == ids or (listing.labels_name and len({*labels}) == len(ids))):
        ids, _ = labels, of_nodes.pop("label")
    named = dict(zip(listing.nodes, ids, strict=True))
    ends = {end: [named[getattr(edge, end)] for edge in edges] for end in ("source", "target")}
    of_edges = _columns(file, [edge.about for edge in edges])
    for name in [name for name in of_edges if plain(name) in WEIGHTS]:
        of_edges[name] = [1 if weight in (None, "") else weight for weight in of_edges[name]]

    def table(first: dict[str, list], rest: dict[str, list], **more: Any) -> Table:
        rest = {f"{x} attribute" if x in first else x: values for x, values in rest.items()}
        roles = listing.roles | dict.fromkeys(_drawn(rest, kind), "drawing")
        by_place = {len(first) + i: roles[x] for i, x in enumerate(rest) if x in roles}
        return Table.of(str(file.path), first | rest, notes, stated_roles=by_place, **more)

    nodes = table({"id": ids}, of_nodes)
    return table(ends, of_edges, nodes=nodes, directed=directed, first_side=listing.first_side)


def _columns(file: File, rows: list[Attributes]) -> dict[str, list[Any]]:
    names = {name: None for row in rows for name, x in row.items() if x is not None}
    check_fits(f"the attributes in {file.path}", 32 * len(names) * len(rows))
    return {name: [row.get(name) for row in rows] for name in names}


def _drawn(columns: dict[str, list[Any]], kind: str) -> list[str]:
    """The columns that only serve a drawing. People colour by class, so they leak the labels."""
    of_gephi = {"r", "g", "b"} <= {*columns} or (
        {"x", "y", "size"} <= {*columns} and kind != "pajek"
    )
    return [
        name
        for name, values in columns.items()
        if (of_gephi and name in _OF_GEPHI)
        or all(x is None or (isinstance(x, str) and _COLOUR.fullmatch(x)) for x in values)
    ]
