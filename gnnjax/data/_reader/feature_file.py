"""Node features in a file of their own: opening it, inferring its form, and encoding it."""

import dataclasses
import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from gnnjax.data._columns.features import encode_columns
from gnnjax.data._columns.ids import Ids, Mentions, as_whole_numbers
from gnnjax.data._columns.numbers import read_numbers
from gnnjax.data._file import File, listed, option, read_content
from gnnjax.data._formats.delimited import HeaderRule
from gnnjax.data._formats.sources import is_workbook, read_matrix, read_table
from gnnjax.data._formats.table import Table, factorize, find_first_true, plain
from gnnjax.data._formats.text import to_utf8
from gnnjax.data._npz import check_width, load_arrays, read_feature_matrix
from gnnjax.data._reader.draft import Draft
from gnnjax.data._reader.headers import ID_NAMES
from gnnjax.data._reader.nodes import (
    find_id_column,
    guess_id_column,
    infer_node_features,
    is_row_name,
)
from gnnjax.data._schema import Schema
from gnnjax.graph._check import check_finite
from gnnjax.graph._origins import from_origins, origins_of

_FEATURE_NAMES = ("feature", "featureid", "feat", "featid", "word", "token", "attribute", "tag")
_LONG_ROLES = ("node id", "feature id", "value")


@dataclasses.dataclass(frozen=True)
class FeatureFile:
    """An opened file of features.

    Attributes:
        name: Its path.
        form: "array" for a matrix in the nodes' order, "wide" for a table with a row for each
            node, or "long" for a table of (node, feature, value) rows.
        array: The matrix, dense or sparse, of an "array".
        draft: The table of the other two forms, with the node ids as its first column.
        listed_nodes: The table whose first column has all the nodes that the file names.
    """

    name: str
    form: str
    array: Any = None
    draft: Draft | None = None
    listed_nodes: Table | None = None


def open_feature_file(file: File, ids: Ids, may_add_nodes: bool, notes: list[str]) -> FeatureFile:
    """Opens a file of features for the nodes `ids`, and infers its form.

    `may_add_nodes` says that there is no node table, so the file may name nodes that `ids` lacks.
    """
    name = str(file.path)
    content = read_content(file)
    start = content[:4096].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if content.startswith((b"\x93NUMPY", b"PK\x03")) and not is_workbook(content):
        return _from_array(name, read_feature_matrix(name, load_arrays(file, content)))
    if start.startswith(b"%%MatrixMarket"):
        return _from_array(name, read_matrix(file, to_utf8(file, content, notes)).tocsr())
    is_json_lines = re.search(rb"\}\s*\n\s*\{", content) if start.startswith(b"{") else None
    if start.startswith((b"{", b"[")) and not is_json_lines:
        return _from_json(name, to_utf8(file, content, notes), notes)

    rule = HeaderRule(
        lambda row: any(plain(cell) in ID_NAMES for cell in row) and row[0] not in ids,
        lambda row: row[0] in ids or None,
    )
    table = _put_node_column_first(read_table("features", file, content, rule, notes), ids)
    form = file.layout or _infer_form(table, ids, may_add_nodes)
    if form == "array":
        columns = [_read_complete(table, column) for column in range(len(table.names))]
        return _from_array(name, np.stack(columns, axis=1))
    if form == "long" and len(table.names) not in (2, 3):
        raise ValueError(f"{name} must have the columns node, feature and optionally value")
    draft = Draft(table)
    roles = _LONG_ROLES[: len(table.names) if form == "long" else 1]
    for column, role in enumerate(roles):
        draft.assign(column, role, f"the table is {form}; see {option('layout')}")
    return FeatureFile(name, form, draft=draft, listed_nodes=table)


def add_listed_nodes(file: FeatureFile, ids: Ids) -> Ids:
    """Returns the edges' `ids` with those that only the file names, for want of a node table."""
    if file.listed_nodes is not None:
        mentions = [Mentions(ids.texts), Mentions(file.listed_nodes.text(0))]
        return Ids.from_mentions(mentions, ids.origin)
    if ids.whole is None:
        raise ValueError(f"the rows of {file.name} need a node table, or ids that count from 0")
    row_numbers = pa.chunked_array([np.arange(file.array.shape[0])]).cast(pa.string())
    return Ids(row_numbers, f"{file.name}, whose rows are the nodes from 0 up")


def infer_file_features(file: FeatureFile, ids: Ids, schema: Schema) -> Schema:
    """Returns a node type's schema with the fields that describe its file of features filled in."""
    if file.draft is None:
        width = file.array.shape[1]
        return dataclasses.replace(schema, file_width=width, file_origins=origins_of(file.array))
    if file.form == "wide":
        return dataclasses.replace(schema, file_columns=infer_node_features(file.draft))

    table = file.draft.table
    codes, names = _list_feature_ids(table)
    if not all(map(_is_index, names)):
        schema = dataclasses.replace(schema, vocabulary=tuple(names), file_width=len(names))
    elif names:
        width = 1 + max(map(int, names))
        row = np.argmax(codes == len(names) - 1)
        check_width(f"{file.name}, {table.place(row)}: the feature id {names[-1]}", width)
        schema = dataclasses.replace(schema, file_width=width)
    if len(table.names) == 2:
        return schema  # the values are all 1, and so need no origins
    return dataclasses.replace(
        schema, file_origins=origins_of(_encode_long_table(table, ids, schema))
    )


def encode_feature_file(file: FeatureFile, ids: Ids, schema: Schema) -> Any:
    """Returns the file's features [N, F], dense or sparse, in the order of the nodes `ids`."""
    if file.draft is None:
        _check_array_rows(file, ids)
        if schema.vocabulary or file.array.shape[1] != schema.file_width:
            width = file.array.shape[1]
            raise ValueError(
                f"{file.name} has {width} features, which do not match the features file that the "
                "model was trained with"
            )
        return from_origins(file.array, schema.file_origins)
    table = file.draft.table
    if (file.form == "wide") != bool(schema.file_columns) and schema.file_width + len(
        schema.file_columns
    ):
        raise ValueError(
            f"{file.name} is a {file.form} table, unlike the features file that the model was "
            "trained with"
        )
    if file.form == "wide":
        return encode_columns(table, schema.file_columns)[_find_row_of_each_node(table, ids)]
    ids.look_up(file.listed_nodes or table, 0)  # which rejects an unknown node with no features too
    return from_origins(_encode_long_table(table, ids, schema), schema.file_origins)


def _from_array(name: str, array: Any) -> FeatureFile:
    """Wraps a dense or sparse matrix as a `FeatureFile`, and rejects values that are not finite."""
    values = array.data if scipy.sparse.issparse(array) else array
    check_finite(name, values.astype(np.float32))
    return FeatureFile(name, "array", array=array)


class _Fraction(str):
    """A JSON number with a decimal point, which is no feature id."""


def _from_json(name: str, content: bytes, notes: list[str]) -> FeatureFile:
    """Reads {node: [feature ids]} or {node: {feature id: value}} as a long table.

    A listed feature has the value 1. It rejects any other JSON, a node that is listed twice, and
    lists that seem to be vectors of values.
    """
    try:
        # Objects become tuples of pairs, which keep repeats, and numbers keep their spelling.
        found = json.loads(content, object_pairs_hook=tuple, parse_int=str, parse_float=_Fraction)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not valid JSON: {error}") from error
    if not isinstance(found, tuple):
        raise ValueError(f"{name} must map each node to a list of feature ids")

    rows = []
    for node, features in found:
        pairs = [(x, "1") for x in features] if isinstance(features, list) else features
        is_valid = isinstance(pairs, tuple | list) and all(
            type(feature) is str and isinstance(value, str) for feature, value in pairs
        )
        if not is_valid:
            raise ValueError(
                f"{name}: node {node!r} must have a list of feature ids, or a map from "
                "them to numbers; save vectors of values as an array or as a table"
            )
        rows += [(node, feature, str(value)) for feature, value in pairs]
    columns = [pa.chunked_array([[row[i] for row in rows]], pa.string()) for i in range(3)]
    listed_nodes = Table.of(name, {"node": [node for node, _ in found]}, notes)
    Ids.from_table(listed_nodes, 0)  # which rejects a node that is listed twice

    lengths = {len(features) for _, features in found}
    if len(lengths) == 1 and max(2, len(pc.unique(columns[1]))) < min(lengths):
        raise ValueError(
            f"{name} seems to hold vectors of values, not lists of feature ids; "
            "save them as an array or as a table"
        )
    draft = Draft(Table(name, ["node", "feature", "value"], columns, notes, decimal="."))
    for column, role in enumerate(_LONG_ROLES):
        draft.assign(column, role, "the file's format says so")
    return FeatureFile(name, "long", draft=draft, listed_nodes=listed_nodes)


def _put_node_column_first(table: Table, ids: Ids) -> Table:
    """Returns a copy of a feature table whose column 0 holds the node ids.

    Later code reads a long table by position. So named node, feature and value columns are put in
    that order and any others are dropped with a note, and a row index beside a node and a feature
    is dropped too.
    """
    draft = Draft(table)
    node = guess_id_column(draft)
    if table.has_header and plain(table.names[node]) not in ID_NAMES and is_row_name(draft, node):
        node = (
            find_id_column(draft, ids.texts[:1000].to_pylist(), "name the column of node ids 'id'")
            or node
        )
    feature = table.find_named(_FEATURE_NAMES)
    value = table.find_named(["value"])
    others = [column for column in range(len(table.names)) if column != node]
    if plain(table.names[node]) in ID_NAMES and feature is not None and value is not None:
        # The long form: one (node, feature, value) triple a row, in any order of columns.
        kept = [node, feature, value]
        unused = [column for column in others if column not in kept]
        if unused:
            table.note(f"{table.named(unused)}: not used")
    elif feature is not None and len(others) == 2:
        # Perhaps (row index, node, feature). Left in, the index would be read as the feature id.
        kept = [node] + [column for column in others if not is_row_name(draft, column)]
    else:
        kept = [node, *others]

    names = [table.names[column] for column in kept]
    columns = [table.columns[column] for column in kept]
    return dataclasses.replace(table, names=names, columns=columns, stated_roles={})


def _infer_form(table: Table, ids: Ids, may_add_nodes: bool) -> str:
    """Returns a feature table's form, "long", "wide" or "array", and raises if that is unclear.

    A header that names a feature or an id column comes first. Otherwise it is an array if it has a
    row for each node and column 0 does not look like the `ids`. A table with ids is long if it has
    two or three columns, and else wide. `may_add_nodes` says that there is no node table, so the
    table may have nodes that `ids` lacks.
    """
    first = table.text(0)
    distinct = pc.unique(first).to_pylist()
    has_repeats = len(distinct) < len(table)
    fraction_of_ids = ids.measure_share(distinct)
    is_narrow = len(table.names) in (2, 3)
    form_with_ids = "long" if is_narrow else "wide"
    if table.has_header and is_narrow and plain(table.names[1]) in _FEATURE_NAMES:
        return "long"
    if table.has_header and plain(table.names[0]) in ID_NAMES:
        return form_with_ids if has_repeats else "wide"

    # With no telling header, the question is whether the first column holds ids or a feature.
    cannot_be_ids = has_repeats and not is_narrow
    if len(table) == len(ids):
        if fraction_of_ids < 1 or cannot_be_ids:
            return "array"
        if not is_narrow:
            return "wide"
    elif not may_add_nodes or ids.whole is None or len(table) <= ids.whole.max(initial=0):
        return form_with_ids  # an array would have a row for each node
    else:
        # There are rows enough for an array whose last nodes have no edge.
        whole = as_whole_numbers(first)
        if whole is None or fraction_of_ids == 0 or cannot_be_ids:
            return "array"
        has_most_nodes = 2 * fraction_of_ids * len(distinct) > len(ids)
        is_grouped = has_repeats and np.count_nonzero(np.diff(whole)) < len(distinct)
        if has_most_nodes and (not is_narrow or is_grouped or len(table) > 2 * len(ids)):
            return form_with_ids
    raise ValueError(
        f"{table.name} may hold (node, feature, value) rows, a row for each node, or an array; "
        f"set {option('layout')} to long, wide or array"
    )


def _check_array_rows(file: FeatureFile, ids: Ids) -> None:
    """Rejects an array that does not have exactly one row for each node, or whose order is unclear.

    It is unclear if the ids could be row numbers, but are not sorted.
    """
    num_rows = file.array.shape[0]
    if num_rows != len(ids):
        raise ValueError(
            f"{file.name} has {num_rows:,} rows, but needs one for each of the {len(ids):,} nodes "
            f"of {ids.origin}"
        )
    if ids.whole is None or ids.whole.max(initial=0) >= num_rows:
        return  # the ids cannot be row numbers
    if (np.diff(ids.whole) < 0).any():
        raise ValueError(
            f"row i of {file.name} may belong to the node with id i, or to the node in row i of "
            f"{ids.origin}; sort that table by id"
        )


def _find_row_of_each_node(table: Table, ids: Ids) -> np.ndarray:
    """Returns each node's row in a wide table, and rejects a node that has none or two.

    It also rejects a row whose node is not among the `ids`.
    """
    Ids.from_table(table, 0)  # which rejects a node that has two rows
    rows = np.full(len(ids), -1)
    rows[ids.look_up(table, 0)] = np.arange(len(table))
    node = find_first_true(rows < 0)
    if node is not None:
        raise ValueError(f"{table.name} has no row for the node {ids.texts[node].as_py()!r}")
    return rows


def _encode_long_table(table: Table, ids: Ids, schema: Schema) -> scipy.sparse.csr_array:
    """Returns the sparse features [N, F] of a table of (node, feature, value) rows.

    With no third column the values are 1. Features that the schema lacks are left out and repeats
    count once, each with a note. It rejects an unknown node, an empty cell, and a repeat with
    another value.
    """
    nodes = ids.look_up(table, 0)
    values = _read_complete(table, 2) if len(table.names) == 3 else np.ones(len(table))
    codes, names = _list_feature_ids(table)
    if schema.vocabulary:
        column_of = {name: column for column, name in enumerate(schema.vocabulary)}
    else:
        column_of = {x: int(x) for x in names if _is_index(x) and int(x) < schema.file_width}
    new = [name for name in names if name not in column_of]
    if new:
        table.note(f"the features {listed(new)} are not in the schema, and were left out")

    columns = np.array([column_of.get(name, -1) for name in names], np.int64)[codes]
    rows = _find_distinct_entries(table, nodes.astype(np.int64) * len(names) + codes, values)
    rows = rows[columns[rows] >= 0]
    entries = (values[rows], (nodes[rows], columns[rows]))
    return scipy.sparse.csr_array(entries, shape=(len(ids), schema.file_width))


def _list_feature_ids(table: Table) -> tuple[np.ndarray, list[str]]:
    """Returns each row's index among a long table's distinct feature ids, and those ids, sorted.

    The ids are in column 1, and an empty one raises an error.
    """
    codes, names = factorize(table.text(1))
    if "" in names:
        table.refuse(np.argmax(codes == names.index("")), "the feature id is missing")
    return codes, names


def _find_distinct_entries(table: Table, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns the first row of each (node, feature) key, and rejects one that has two values.

    Repeats that agree are noted.
    """
    _, firsts, key_of_row = np.unique(keys, return_index=True, return_inverse=True)
    row = find_first_true(values != values[firsts[key_of_row]])
    if row is not None:
        earlier = firsts[key_of_row[row]]
        table.refuse(
            row,
            f"node {table.cell(row, 0)!r} has feature {table.cell(row, 1)!r} as {values[row]:g} "
            f"here and as {values[earlier]:g} in {table.place(earlier)}",
        )
    if len(firsts) < len(keys):
        table.note(f"{len(keys) - len(firsts):,} duplicate entries were merged")
    return firsts


def _is_index(feature_id: str) -> bool:
    """Tells whether a feature id is a plain whole number, and so can be its own column's index."""
    return re.fullmatch("0|[1-9][0-9]*", feature_id) is not None


def _read_complete(table: Table, column: int) -> np.ndarray:
    """Reads a column of numbers, and rejects a missing one."""
    values = read_numbers(table, column)
    row = find_first_true(np.isnan(values))
    if row is not None:
        table.refuse(row, f"the value in column {table.names[column]!r} is missing")
    return values
