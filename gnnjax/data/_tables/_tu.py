"""A data set from the text files of the TU format."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gnnjax.data._dataset import Dataset
from gnnjax.data._file import File, listed, report
from gnnjax.data._graphs import group
from gnnjax.data._schema import Column, Schema
from gnnjax.data._splits import fold, strata
from gnnjax.data._tables._columns import encode_columns, plan_columns, with_features
from gnnjax.data._tables._labels import read_labels, read_values
from gnnjax.data._tables._numbers import numbers
from gnnjax.data._tables._parse import HeaderRule, parse
from gnnjax.data._tables._table import Table, first_true
from gnnjax.data._tables._text import to_utf8
from gnnjax.graph._build import make_graph


def assemble(
    name: str,
    parts: Mapping[str, tuple[str, bytes]],
    split: int,
    one_hot: bool,
    given: Schema | None,
) -> Dataset:
    """`parts` maps "A", "node_labels" and so on to the name and the content of that file."""
    notes: list[str] = []
    tables = {part: _table(part, *each, notes) for part, each in parts.items()}
    owners, ends = _structure(tables["graph_indicator"], tables["A"])
    counts = {"node": len(owners), "edge": len(ends[0]), "graph": int(owners.max()) + 1}
    for part, table in tables.items():
        if part not in ("A", "graph_indicator") and len(table) != counts[of := part.split("_")[0]]:
            raise ValueError(f"{table.name} has {len(table):,} rows, for {counts[of]:,} {of}s")

    nodes, edges = (_side_by_side(name, tables, of, notes) for of in ("node", "edge"))
    schema = given or Schema(
        _plan(nodes),
        directed=True,
        edge_columns=_plan(edges),
        integer_types=not one_hot and nodes.names == ["node_labels 0"],
    )
    features = np.zeros((len(owners), 0), np.float32)
    if schema.columns and not schema.integer_types:
        features = _encode(nodes, schema.columns)
    rows = _encode(edges, schema.edge_columns) if schema.edge_columns else None
    graph = make_graph(features, *ends, weights=rows)
    if schema.integer_types:
        graph = graph._replace(nodes=_types(nodes, schema.columns[0]))
    else:
        graph = with_features(graph, notes)

    labels, names, regression = _labels(tables, counts["graph"])
    return Dataset(
        group(graph, owners, counts["graph"])[0],
        labels,
        *fold(strata(labels, regression), split),
        name=name,
        class_names=names,
        schema=schema,
        of="graphs",
        regression=regression,
        graph_ids=tuple(range(1, len(labels) + 1)),
        **report(notes, nodes.reading() + edges.reading()),
    )


def _table(part: str, name: str, content: bytes, notes: list[str]) -> Table:
    file = File(name, header=False, skip=0)
    # Arrow's fast reader takes only bare cells, and these files have a space after each comma.
    content = to_utf8(file, content, notes).replace(b", ", b",")
    table = dataclasses.replace(parse(file, content, HeaderRule(), notes), decimal=".")
    if part.endswith("attributes"):
        for column in range(len(table.names)):
            numbers(table, column)  # so that text is refused, and never becomes a category
    return dataclasses.replace(table, names=[f"{part} {i}" for i in range(len(table.names))])


def _whole(table: Table, column: int, what: str, least: int, most: int) -> np.ndarray:
    values = numbers(table, column)
    if (row := first_true(~((values >= least) & (values <= most) & (values % 1 == 0)))) is not None:
        table.refuse(row, f"{table.cell(row, column)!r} is not {what} from {least} to {most:,}")
    return values.astype(np.int32)


def _structure(indicator: Table, edges: Table) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each node's graph, and the edges' ends, counted from 0."""
    for table, width in ((indicator, 1), (edges, 2)):
        if len(table.names) != width:
            raise ValueError(f"{table.name} has {len(table.names)} columns, and must have {width}")
    owners = _whole(indicator, 0, "a graph's number", 1, len(indicator)) - 1
    if (empty := first_true(np.bincount(owners) == 0)) is not None:
        raise ValueError(f"{indicator.name}: graph {empty + 1} has no nodes")
    ends = [_whole(edges, end, "a node's number", 1, len(owners)) - 1 for end in (0, 1)]
    if (row := first_true(owners[ends[0]] != owners[ends[1]])) is not None:
        first, second = (f"node {end[row] + 1} of graph {owners[end[row]] + 1}" for end in ends)
        edges.refuse(row, f"the edge joins two graphs: {first} and {second}")
    return owners, ends


def _side_by_side(name: str, tables: Mapping[str, Table], of: str, notes: list[str]) -> Table:
    """The labels and then the attributes of the nodes or of the edges."""
    found = [tables[part] for part in (f"{of}_labels", f"{of}_attributes") if part in tables]
    names, columns = [x for t in found for x in t.names], [x for t in found for x in t.columns]
    roles = {i: "categorical" if "_labels" in x else "numeric" for i, x in enumerate(names)}
    line_of = found[0].line_of if found else None
    name = found[0].name if found else name
    return Table(name, names, columns, notes, line_of=line_of, decimal=".", roles=roles)


def _plan(table: Table) -> tuple[Column, ...]:
    # Without its note: that labels become one-hot is the format's rule, and no guess.
    return plan_columns(dataclasses.replace(table, notes=[]))


def _check_has(table: Table, plans: tuple[Column, ...]) -> None:
    if missing := [plan.name for plan in plans if plan.name not in table.names]:
        raise ValueError(f"the model's features need {listed(missing)}, which {table.name} lacks")


def _encode(table: Table, plans: tuple[Column, ...]) -> np.ndarray:
    _check_has(table, plans)
    return encode_columns(table, plans)


def _types(table: Table, plan: Column) -> np.ndarray:
    _check_has(table, (plan,))
    types = _whole(table, 0, "a type", 0, np.iinfo(np.int32).max)
    known = np.array(plan.categories, float)
    if (row := first_true(~np.isin(types, known))) is not None:
        table.refuse(row, f"the model has never seen the node type {types[row]}")
    return types


def _labels(
    tables: Mapping[str, Table], count: int
) -> tuple[np.ndarray, tuple[Any, ...] | None, bool]:
    """The labels, the names of their classes or targets, and whether they are for regression."""
    if (table := tables.get("graph_labels")) is not None:
        labels, names = read_labels(table, range(len(table.names)), "", ["nan"])
        return labels, tuple(int(x) if re.fullmatch(r"-?\d+", x) else x for x in names), False
    if (table := tables.get("graph_attributes")) is not None:
        return *read_values(table, range(len(table.names)), None), True
    return np.full(count, -1, np.int32), (), False
