"""A data set from the text files of the TU format."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gnnjax.data._columns.features import (
    add_degrees_if_featureless,
    encode_columns,
    infer_columns,
    list_features,
)
from gnnjax.data._columns.labels import fractional, read_labels, read_values
from gnnjax.data._columns.numbers import numbers
from gnnjax.data._dataset import Dataset
from gnnjax.data._file import File, listed, report
from gnnjax.data._formats.delimited import HeaderRule, parse
from gnnjax.data._formats.table import Table, first_true
from gnnjax.data._formats.text import to_utf8
from gnnjax.data._graphs import group
from gnnjax.data._schema import Column, Schema
from gnnjax.data._splits import fold, strata
from gnnjax.graph._build import make_graph


def assemble(
    name: str,
    parts: Mapping[str, tuple[str, bytes]],
    split: int,
    one_hot: bool,
    regression: bool,
    given: Schema | None,
) -> Dataset:
    """`parts` maps "A", "node_labels" and so on to the name and the content of that file."""
    notes: list[str] = []
    tables = {part: _table(part, *each, notes) for part, each in parts.items()}
    stated = max(len(tables.get(part, ())) for part in ("graph_labels", "graph_attributes"))
    owners, ends = _structure(tables["graph_indicator"], tables["A"], stated)
    counts = {"node": len(owners), "edge": len(ends[0]), "graph": int(owners.max()) + 1}
    if stated > counts["graph"]:
        notes.append(f"{name}: graphs from {counts['graph'] + 1} on have labels and no nodes")
        counts["graph"] = stated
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
    kept = np.arange(len(ends[0])) if schema.earlier_rules else _distinct(ends, rows)
    if merged := len(ends[0]) - len(kept):
        notes.append(f"{name}: {merged:,} edges repeat another, and count once")
    ends, rows = [end[kept] for end in ends], None if rows is None else rows[kept]
    graph = make_graph(features, *ends, weights=rows)
    if schema.integer_types:
        graph = graph._replace(nodes=_types(nodes, schema.columns[0]))
    else:
        graph = add_degrees_if_featureless(graph, notes)

    labels, names, regression = _labels(tables, counts["graph"], regression)
    return Dataset(
        group(graph, owners, counts["graph"])[0],
        labels,
        *fold(strata(labels, regression), split),
        name=name,
        class_names=names,
        schema=schema,
        merged_edges=merged,
        of="graphs",
        regression=regression,
        graph_ids=tuple(range(1, len(labels) + 1)),
        **report(
            notes, list_features(nodes, schema.columns) + list_features(edges, schema.edge_columns)
        ),
    )


def _distinct(ends: list[np.ndarray], features: np.ndarray | None) -> np.ndarray:
    """The first of each set of edges that have the same ends and features."""
    keys = ends[0].astype(np.int64) << 32 | ends[1]
    kept = np.unique(keys, return_index=True)[1]
    if len(kept) < len(keys) and features is not None:
        kept = np.unique(np.column_stack([*ends, features]), axis=0, return_index=True)[1]
    return np.sort(kept)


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


def _structure(indicator: Table, edges: Table, graphs: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each node's graph, and the edges' ends, counted from 0."""
    for table, width in ((indicator, 1), (edges, 2)):
        if len(table.names) != width:
            raise ValueError(f"{table.name} has {len(table.names)} columns, and must have {width}")
    owners = _whole(indicator, 0, "a graph's number", 1, max(graphs, len(indicator))) - 1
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
    return Table(name, names, columns, notes, line_of=line_of, decimal=".", stated_roles=roles)


def _plan(table: Table) -> tuple[Column, ...]:
    # Without its note: that labels become one-hot is the format's rule, and no guess.
    choices = infer_columns(dataclasses.replace(table, notes=[]), table.stated_roles)
    return tuple(choice.column for choice in choices.values() if choice.column is not None)


def _check_has(table: Table, plans: tuple[Column, ...]) -> None:
    if missing := [plan.name for plan in plans if plan.name not in table.names]:
        raise ValueError(f"the model's features need {listed(missing)}, which {table.name} lacks")


def _encode(table: Table, plans: tuple[Column, ...]) -> np.ndarray:
    _check_has(table, plans)
    return encode_columns(table, plans, " (read_tu's one_hot=False keeps labels as integers)")


def _types(table: Table, plan: Column) -> np.ndarray:
    _check_has(table, (plan,))
    types = _whole(table, 0, "a type", 0, np.iinfo(np.int32).max)
    known = np.array(plan.categories, float)
    if (row := first_true(~np.isin(types, known))) is not None:
        table.refuse(row, f"the model has never seen the node type {types[row]}")
    return types


def _labels(
    tables: Mapping[str, Table], count: int, regression: bool
) -> tuple[np.ndarray, tuple[Any, ...] | None, bool]:
    """The labels, the names of their classes or targets, and whether they are for regression."""
    table = tables.get("graph_labels")
    if table is None or regression:
        table = tables.get("graph_attributes", table)
    elif (found := read_labels(table, range(len(table.names)), "", ["nan"])) and not fractional(
        found[1]
    ):
        return found[0], tuple(int(x) if re.fullmatch(r"-?\d+", x) else x for x in found[1]), False
    if table is not None:
        return *read_values(table, range(len(table.names)), None), True
    return np.full(count, -1, np.int32), (), False
