"""A data set from the text files of the TU format."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import jraph
import numpy as np

from gnnjax.data._columns.features import (
    add_degrees_if_featureless,
    encode_columns,
    infer_columns,
    list_features,
)
from gnnjax.data._columns.labels import find_fraction, read_labels, read_values
from gnnjax.data._columns.numbers import read_numbers
from gnnjax.data._dataset import Dataset
from gnnjax.data._file import File, listed, report
from gnnjax.data._formats.delimited import HeaderRule, read_delimited
from gnnjax.data._formats.table import Table, find_first_true
from gnnjax.data._formats.text import to_utf8
from gnnjax.data._graphs import split_into_graphs
from gnnjax.data._schema import Column, Schema
from gnnjax.data._splits import assign_strata, make_fold_masks
from gnnjax.graph._build import make_graph


def build_tu_dataset(
    name: str,
    parts: Mapping[str, tuple[str, bytes]],
    split: int,
    one_hot: bool,
    regression: bool,
    schema: Schema | None,
) -> Dataset:
    """Returns the graph-level data set that the files of the TU format describe.

    `parts` maps "A", "node_labels" and so on to the name and the content of that file. `name` is
    the zip's or the folder's, and the other arguments are those of `read_tu`.
    """
    notes: list[str] = []
    tables = {part: _parse_part(part, *file, notes) for part, file in parts.items()}
    num_labelled = max(len(tables.get(part, ())) for part in ("graph_labels", "graph_attributes"))
    owners, ends = _read_structure(tables["graph_indicator"], tables["A"], num_labelled)
    num_graphs = int(owners.max()) + 1
    if num_labelled > num_graphs:
        notes.append(f"{name}: the graphs from number {num_graphs + 1} on have labels but no nodes")
        num_graphs = num_labelled
    _check_lengths(tables, {"node": len(owners), "edge": len(ends[0]), "graph": num_graphs})

    nodes = _join_feature_tables(name, tables, "node", notes)
    edges = _join_feature_tables(name, tables, "edge", notes)
    if schema is None:
        schema = Schema(
            _plan_columns(nodes),
            directed=True,
            edge_columns=_plan_columns(edges),
            integer_types=not one_hot and nodes.names == ["node_labels 0"],
        )
    graph = _build_graph(nodes, edges, len(owners), ends, schema)
    num_merged = len(ends[0]) - len(graph.senders)
    if num_merged:
        notes.append(f"{name}: {num_merged:,} duplicate edges were merged")
    if schema.integer_types:
        graph = graph._replace(nodes=_read_node_types(nodes, schema.columns[0]))
    else:
        graph = add_degrees_if_featureless(graph, notes)
    graph, _ = split_into_graphs(graph, owners, num_graphs)

    labels, class_names, regression = _read_targets(tables, num_graphs, regression)
    reading = list_features(nodes, schema.columns) + list_features(edges, schema.edge_columns)
    return Dataset(
        graph,
        labels,
        *make_fold_masks(assign_strata(labels, regression), split),
        name=name,
        class_names=class_names,
        schema=schema,
        merged_edges=num_merged,
        of="graphs",
        regression=regression,
        graph_ids=tuple(range(1, len(labels) + 1)),
        **report(notes, reading),
    )


def _parse_part(part: str, file_name: str, content: bytes, notes: list[str]) -> Table:
    """Returns the table in one TU file's bytes, with columns named "PART 0", "PART 1" and so on.

    If the part is one of attributes, a cell of text raises an error. `file_name` is only for
    messages, and remarks on how the bytes were read are appended to `notes`.
    """
    file = File(file_name, header=False, skip=0)
    # Arrow's fast reader takes only bare cells, and these files have a space after each comma.
    content = to_utf8(file, content, notes).replace(b", ", b",")
    table = dataclasses.replace(read_delimited(file, content, HeaderRule(), notes), decimal=".")
    if part.endswith("attributes"):
        for column in range(len(table.names)):
            read_numbers(table, column)  # so that text is rejected, and never becomes a category
    return dataclasses.replace(table, names=[f"{part} {i}" for i in range(len(table.names))])


def _read_integers(table: Table, column: int, what: str, least: int, most: int) -> np.ndarray:
    """Returns a column as int32, and rejects a cell that is not a whole number in [least, most].

    `what` says in the error what the cell should be, such as "a node's number".
    """
    values = read_numbers(table, column)
    is_valid = (values >= least) & (values <= most) & (values % 1 == 0)
    row = find_first_true(~is_valid)
    if row is not None:
        table.refuse(row, f"{table.cell(row, column)!r} is not {what} from {least} to {most:,}")
    return values.astype(np.int32)


def _read_structure(
    indicator: Table, edges: Table, num_labelled: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Returns each node's graph, and the list of the senders and the receivers, counted from 0.

    It rejects a table with the wrong number of columns, a number out of range, and an edge between
    two graphs. `num_labelled` is the number of graphs that have labels. Some may have no nodes, so
    a graph's number may reach that, or the number of nodes.
    """
    for table, width in ((indicator, 1), (edges, 2)):
        if len(table.names) != width:
            raise ValueError(f"{table.name} has {len(table.names)} columns, but must have {width}")
    most_graphs = max(num_labelled, len(indicator))
    owners = _read_integers(indicator, 0, "a graph's number", 1, most_graphs) - 1
    ends = [_read_integers(edges, end, "a node's number", 1, len(owners)) - 1 for end in (0, 1)]
    row = find_first_true(owners[ends[0]] != owners[ends[1]])
    if row is not None:
        first, second = (f"node {end[row] + 1} of graph {owners[end[row]] + 1}" for end in ends)
        edges.refuse(row, f"the edge joins two graphs: {first} and {second}")
    return owners, ends


def _check_lengths(tables: Mapping[str, Table], counts: Mapping[str, int]) -> None:
    """Rejects labels or attributes whose rows are not the `counts` of "node", "edge" or "graph"."""
    for part, table in tables.items():
        if part in ("A", "graph_indicator"):
            continue
        of = part.split("_")[0]
        if len(table) != counts[of]:
            raise ValueError(
                f"{table.name} has {len(table):,} rows, but there are {counts[of]:,} {of}s"
            )


def _join_feature_tables(
    name: str, tables: Mapping[str, Table], of: str, notes: list[str]
) -> Table:
    """Returns one table with the labels and then the attributes `of` "node" or "edge".

    The labels are marked as categorical and the attributes as numeric, and the table keeps its
    notes in `notes`. It is named after the first of those files. If there are neither, it has no
    columns, and is called `name`.
    """
    found = [tables[part] for part in (f"{of}_labels", f"{of}_attributes") if part in tables]
    names = [header for table in found for header in table.names]
    columns = [column for table in found for column in table.columns]
    roles = {i: "categorical" if "_labels" in x else "numeric" for i, x in enumerate(names)}
    line_of = None
    if found:
        name = found[0].name
        line_of = found[0].line_of
    return Table(name, names, columns, notes, line_of=line_of, decimal=".", stated_roles=roles)


def _plan_columns(table: Table) -> tuple[Column, ...]:
    """Returns how each column of a table of labels and attributes becomes features.

    Each keeps the role that the table states for it. A column that gives no feature is left out,
    and nothing is added to the table's notes.
    """
    # Without its note: that labels become one-hot is the format's rule, and no guess.
    choices = infer_columns(dataclasses.replace(table, notes=[]), table.stated_roles)
    return tuple(choice.column for choice in choices.values() if choice.column is not None)


def _build_graph(
    nodes: Table, edges: Table, num_nodes: int, ends: list[np.ndarray], schema: Schema
) -> jraph.GraphsTuple:
    """Returns all the graphs as one, with the features that `schema` makes of the two tables.

    Edges with equal endpoints and features are merged, unless the schema has `earlier_rules`. If it
    has `integer_types` or no node columns, the nodes have no features yet. A table that lacks one
    of the columns to encode raises an error.
    """
    node_features = np.zeros((num_nodes, 0), np.float32)
    if schema.columns and not schema.integer_types:
        node_features = _encode_features(nodes, schema.columns)
    edge_features = None
    if schema.edge_columns:
        edge_features = _encode_features(edges, schema.edge_columns)
    if not schema.earlier_rules:  # runs that were saved under those were trained on the repeats
        kept = _find_distinct_edges(ends, edge_features)
        ends = [end[kept] for end in ends]
        if edge_features is not None:
            edge_features = edge_features[kept]
    return make_graph(node_features, *ends, weights=edge_features)


def _find_distinct_edges(ends: list[np.ndarray], features: np.ndarray | None) -> np.ndarray:
    """Returns the sorted index of the first edge of each set with equal endpoints and features."""
    keys = ends[0].astype(np.int64) << 32 | ends[1]
    _, kept = np.unique(keys, return_index=True)
    # Comparing whole rows is slow, so it is done only if some endpoints repeat.
    if len(kept) < len(keys) and features is not None:
        _, kept = np.unique(np.column_stack([*ends, features]), axis=0, return_index=True)
    return np.sort(kept)


def _check_has_columns(table: Table, columns: tuple[Column, ...]) -> None:
    """Rejects a table that lacks one of a schema's columns."""
    missing = [column.name for column in columns if column.name not in table.names]
    if missing:
        raise ValueError(f"the model's features need {listed(missing)}, which {table.name} lacks")


def _encode_features(table: Table, columns: tuple[Column, ...]) -> np.ndarray:
    """Returns the features [rows, F] that a schema's columns make of a table.

    It rejects a table that lacks one of those columns, and features too large for the memory.
    """
    _check_has_columns(table, columns)
    return encode_columns(table, columns, " (read_tu's one_hot=False keeps labels as integers)")


def _read_node_types(table: Table, column: Column) -> np.ndarray:
    """Returns the nodes' labels, which are the table's first column, as int32 [N].

    It rejects a table that lacks `column`, and a label that is not a whole number from 0 up or is
    not among that column's categories.
    """
    _check_has_columns(table, (column,))
    types = _read_integers(table, 0, "a type", 0, np.iinfo(np.int32).max)
    known = np.array(column.categories, float)
    row = find_first_true(~np.isin(types, known))
    if row is not None:
        table.refuse(row, f"the model has never seen the node type {types[row]}")
    return types


def _read_targets(
    tables: Mapping[str, Table], num_graphs: int, regression: bool
) -> tuple[np.ndarray, tuple[Any, ...] | None, bool]:
    """Returns the graphs' labels, their classes' or targets' names, and the regression flag.

    Without `regression`, "graph_labels" are classes, unless they have fractions and so are
    regression targets. With `regression`, or without that table, the targets are
    "graph_attributes", or failing those "graph_labels". With neither table, every label is -1. A
    class's name is an int if it looks so.
    """
    table = tables.get("graph_labels")
    if table is None or regression:
        table = tables.get("graph_attributes", table)
    else:
        labels, names = read_labels(table, range(len(table.names)), "", ["nan"])
        if not find_fraction(names):
            return labels, tuple(int(x) if re.fullmatch(r"-?\d+", x) else x for x in names), False
    if table is None:
        return np.full(num_graphs, -1, np.int32), (), False
    values, target_names = read_values(table, range(len(table.names)), None)
    return values, target_names, True
