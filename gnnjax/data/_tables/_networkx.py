"""A networkx graph, or a file that networkx reads, with its attributes as tables."""

import io
import itertools
import re
from typing import Any

import numpy as np

from gnnjax._extras import need
from gnnjax._memory import check_fits
from gnnjax.data._dataset import Dataset
from gnnjax.data._file import File, blaming, report
from gnnjax.data._schema import Schema
from gnnjax.data._splits import stratified
from gnnjax.data._tables._columns import encode_columns, plan_columns, with_features
from gnnjax.data._tables._labels import read_labels
from gnnjax.data._tables._table import Table
from gnnjax.graph._build import make_graph

_FORMATS = {"graphml": "GraphML", "gexf": "GEXF", "gml": "GML", "pajek": "Pajek"}
_PAJEK_SECTIONS: tuple = ([], ["*edges"], ["*arcs"], ["*matrix"])
# What writers put where a graph has nothing to say.
_FILLERS = {"x": 0, "y": 0, "shape": "ellipse", "weight": 1}


def read_networkx(
    source: Any, features: list[str], label: str | None, weight: str | None, schema: Schema | None
) -> Dataset:
    if not hasattr(source, "is_multigraph"):
        raise TypeError(f"graph must be a networkx graph, got {type(source).__name__}")
    keys, notes = tuple(source), list[str]()
    known = {column.name: column for column in (schema or Schema()).columns}
    if schema is not None:
        # A schema of the first release lacks the vectors, so only `features` has their places.
        vectors = [x for x in features if any(map(np.ndim, _attribute(source, x)))]
        own = {str(name): name for name in features}
        kept = [name for name in features if str(name) in known or name in vectors]
        features = kept if {*map(str, vectors)} - {*known} else [own.get(x, x) for x in known]
    columns = {name: _flat(keys, name, _attribute(source, name)) for name in features}
    table = Table.of("the graph's nodes", columns, notes)
    new = plan_columns(table, [i for i, name in enumerate(table.names) if name not in known])
    known |= {column.name: column for column in new}
    plans = tuple(known[name] for name in table.names if name in known)

    index = {key: place for place, key in enumerate(keys)}
    edges = [(index[a], index[b], about.get(weight)) for a, b, about in source.edges(data=True)]
    if not source.is_directed():
        edges += [(b, a, value) for a, b, value in edges if a != b]
    senders, receivers, found = zip(*edges, strict=True) if edges else ((), (), ())
    weights = (
        [1.0 if x is None else x for x in found] if any(x is not None for x in found) else None
    )
    matrix = encode_columns(table, plans) if plans else np.zeros((len(keys), 0), np.float32)
    graph = with_features(make_graph(matrix, senders, receivers, weights=weights), notes)

    labels, names = np.full(len(keys), -1, np.int32), tuple[Any, ...]()
    if label is not None:
        given = _attribute(source, label)
        given = [sorted(x, key=str) if isinstance(x, set | frozenset) else x for x in given]
        labels, names = read_labels(Table.of(table.name, {label: given}, notes), [0], "", ())
        if labels.ndim == 1:
            examples = dict(zip(labels.tolist(), given, strict=True))
            names = tuple(np.asarray(examples[place]).item() for place in range(len(names)))
    schema = schema or (Schema(plans) if plans else None)
    fields: dict[str, Any] = {"node_ids": keys, "class_names": names, "schema": schema}
    return Dataset(graph, labels, *stratified(labels), **fields | report(notes, table.reading()))


def _attribute(source: Any, name: str) -> list[Any]:
    values = [value for _, value in source.nodes(data=name)]
    if all(value is None for value in values):
        raise ValueError(f"no node has the attribute {name!r}")
    return values


def _flat(keys: tuple, name: str, values: list[Any]) -> list[Any]:
    """Arrays of any one shape become vectors."""
    shape = next((np.shape(value) for value in values if np.ndim(value)), ())
    for key, value in zip(keys, values, strict=True):
        if np.shape(value) != shape:
            raise ValueError(
                f"node {key!r} has {name}={value!r}, and others have shape {list(shape)}"
            )
    return list(np.asarray(values, np.float64).reshape(len(keys), -1)) if shape else values


def check_xml(content: bytes) -> None:
    if re.search(b"<!(ENTITY|ATTLIST)", content.replace(b"\0", b"")):  # also in UTF-16
        raise ValueError("it declares XML entities or defaults, which could expand without limit")


def graph_tables(file: File, kind: str, content: bytes, notes: list[str]) -> Table:
    """The table of edges, which has that of the nodes."""
    networkx, name = need("networkx", "convert"), str(file.path)
    check_fits(f"reading {name}", 50 * len(content))
    with blaming(file, f"or unsupported {_FORMATS[kind]} file"):
        graph = _parse(networkx, kind, content)
    nodes = _attributes(file, kind, graph.nodes(data=True), graph.graph.get("node_default", {}))
    edges = _attributes(file, kind, graph.edges(data=True), graph.graph.get("edge_default", {}))
    ids, titles = [*map(str, graph)], [str(x) for x in nodes.get("label", ()) if x is not None]
    if titles and (titles == ids or (kind == "gml" and len({*titles}) == len(ids))):
        ids, _ = titles, nodes.pop("label")  # these are the nodes' names
    if "weight" in edges:
        edges["weight"] = [1 if weight is None else weight for weight in edges["weight"]]
    named = dict(zip(graph, ids, strict=True))
    ends = {x: [named[edge[i]] for edge in graph.edges] for i, x in enumerate(("source", "target"))}

    def table(first: dict[str, Any], rest: dict[str, Any], **more: Any) -> Table:
        rest = {f"{x} attribute" if x in first else x: values for x, values in rest.items()}
        return Table.of(name, first | rest, notes, **more)

    return table(ends, edges, nodes=table({"id": ids}, nodes), directed=graph.is_directed())


def _attributes(file: File, kind: str, items: Any, defaults: dict) -> dict[str, list[Any]]:
    """Of nodes or edges, as columns, without those that only serve a drawing or the format."""
    rows = [defaults | about for *_, about in items]
    names = {name: None for row in rows for name, x in row.items() if not isinstance(x, dict)}
    check_fits(f"the attributes in {file.path}", 32 * len(names) * len(rows))
    columns = {name: [row.get(name) for row in rows] for name in names}
    if kind == "pajek":
        columns = {k: v for k, v in columns.items() if {*v} - {None} != {_FILLERS.get(k)}}
    return {
        k: v for k, v in columns.items() if k != "networkx_key" and (k != "id" or kind == "graphml")
    }


def _parse(networkx: Any, kind: str, content: bytes) -> Any:
    if kind == "gml":  # as a multigraph, since files repeat edges without saying that they are one
        text = re.sub(r"(?m)^\s*multigraph \d+", "", content.decode())
        return networkx.parse_gml(
            re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1), label=None
        )
    if kind == "pajek":
        lines = [x for x in map(str.strip, content.decode().split("\n")) if x and x[0] != "%"]
        # networkx reads one section of edges, and would take a second for more of the first.
        starts = [i for i, line in enumerate(lines) if re.match(r"(?i)\*(?!network)", line)]
        spans = itertools.pairwise([*starts, len(lines)])
        vertices, *others = (lines[start:end] for start, end in spans)
        others = [section for section in others if len(section) > 1]
        titles, count = [x[0].split()[0].lower() for x in others], len(vertices) - 1
        if int(vertices[0].split()[1]) != count or titles not in _PAJEK_SECTIONS:
            raise ValueError("it must list each vertex, and then one of *Edges, *Arcs and *Matrix")
        if len(graph := networkx.parse_pajek([*itertools.chain(vertices, *others)])) != count:
            raise ValueError("each vertex must have a name of its own")
        return graph
    check_xml(content)
    if len(re.findall(rb"<graph[\s>]", content)) > 1:
        raise ValueError("it holds several graphs; save one in each file")
    return getattr(networkx, f"read_{kind}")(io.BytesIO(content.lstrip()))
