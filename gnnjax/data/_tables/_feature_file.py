"""Features in a file of their own."""

import dataclasses
import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from gnnjax.data._file import File, content_of, listed, option
from gnnjax.data._npz import check_width, features_in, load_arrays
from gnnjax.data._schema import Schema
from gnnjax.data._tables._columns import encode_columns, plan_columns
from gnnjax.data._tables._formats import is_workbook, read_matrix, table_in
from gnnjax.data._tables._ids import Ids, as_whole_numbers
from gnnjax.data._tables._numbers import numbers
from gnnjax.data._tables._parse import HeaderRule
from gnnjax.data._tables._roles import ID_NAMES, id_column, is_row_name, likely_id
from gnnjax.data._tables._table import Table, factorize, first_true, plain
from gnnjax.data._tables._text import to_utf8
from gnnjax.graph._check import check_finite
from gnnjax.graph._origins import from_origins, origins_of

_FEATURE_NAMES = ("feature", "featureid", "feat", "featid", "word", "token", "attribute", "tag")


class FeatureFile:
    """Either `array`, with a row for each node; or `table`, laid out "long" or "wide"."""

    def __init__(self, file: File, ids: Ids, open_ended: bool, notes: list[str]) -> None:
        """`open_ended` says that there may be more nodes than `ids`, which the edges gave."""
        self.name, self.notes, self.layout = str(file.path), notes, "array"
        self.array: Any = None
        self.table: Any = None
        self.keys: Table | None = None  # a JSON file's nodes, also those with no features
        content = content_of(file)
        start = content[:4096].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
        if content.startswith((b"\x93NUMPY", b"PK\x03")) and not is_workbook(content):
            self.array = features_in(self.name, load_arrays(file, content))
        elif start.startswith(b"%%MatrixMarket"):
            self.array = read_matrix(file, to_utf8(file, content, notes)).tocsr()
        elif start.startswith((b"{", b"[")) and not re.search(rb"\}\s*\n\s*\{", content):
            self._read_json(to_utf8(file, content, notes))
        else:
            rule = HeaderRule(
                lambda row: any(plain(cell) in ID_NAMES for cell in row) and row[0] not in ids,
                lambda row: row[0] in ids or None,
            )
            self.table = table = _in_order(table_in("features", file, content, rule, notes), ids)
            self.layout = file.layout or _detect_layout(table, ids, open_ended)
            roles = {"long": ("node id", "feature id", "value"), "wide": ("node id",)}
            table.roles = dict(enumerate(roles.get(self.layout, ())))
            if self.layout == "array":
                self.array = np.stack([_complete(table, i) for i in table.having(None)], axis=1)
        if (array := self.array) is not None:
            check_finite(
                self.name, (array.data if scipy.sparse.issparse(array) else array).astype("f")
            )

    def nodes(self) -> pa.ChunkedArray:
        return (self.keys or self.table).text(0)

    def reading(self) -> list[str]:
        if self.array is None:
            return self.table.reading()
        return [f"{self.name}: numeric: {self.array.shape[1]:,} columns, in the nodes' order"]

    def encode(self, ids: Ids, schema: Schema, fitting: bool) -> tuple[Any, Schema]:
        """The features [N, F], and the schema with what they added to it if `fitting`."""
        if self.layout == "wide":
            return self._wide(ids, schema, fitting)
        if self.layout == "long":
            matrix, vocabulary = self._long(ids, schema, fitting)
        else:
            matrix, vocabulary = self._by_row(ids), ()
        if fitting:
            schema = dataclasses.replace(
                schema,
                file_width=matrix.shape[1],
                vocabulary=vocabulary,
                file_origins=origins_of(matrix),
            )
        if (vocabulary, matrix.shape[1]) != (schema.vocabulary, schema.file_width):
            raise ValueError(f"{self.name} has {matrix.shape[1]} features, unlike the model's file")
        return from_origins(matrix, schema.file_origins), schema

    def _by_row(self, ids: Ids) -> Any:
        if (rows := self.array.shape[0]) != len(ids):
            raise ValueError(
                f"{self.name} has {rows:,} rows, for the {len(ids):,} nodes of {ids.origin}"
            )
        if (
            ids.whole is not None
            and ids.whole.max(initial=0) < rows
            and (np.diff(ids.whole) < 0).any()
        ):
            raise ValueError(
                f"a row of {self.name} may belong to the node with that id or to that row of "
                f"{ids.origin}; sort that table by id"
            )
        return self.array

    def _wide(self, ids: Ids, schema: Schema, fitting: bool) -> tuple[Any, Schema]:
        table = self.table
        Ids.of_table(table, 0)
        rows = np.full(len(ids), -1)
        rows[ids.look_up(table, 0)] = np.arange(len(table))
        if (node := first_true(rows < 0)) is not None:
            raise ValueError(f"{self.name} has no row for the node {ids.texts[node].as_py()!r}")
        if fitting:
            schema = dataclasses.replace(schema, file_columns=plan_columns(table))
        return encode_columns(table, schema.file_columns)[rows], schema

    def _long(self, ids: Ids, schema: Schema, fitting: bool) -> tuple[Any, tuple[str, ...]]:
        table = self.table
        if len(table.names) not in (2, 3):
            raise ValueError(f"{self.name} must have the columns node, feature and perhaps value")
        ids.look_up(self.keys or table, 0)
        nodes = ids.look_up(table, 0)
        values = _complete(table, 2) if len(table.names) == 3 else np.ones(len(table))
        codes, names = factorize(table.text(1))
        if "" in names:
            table.refuse(np.argmax(codes == names.index("")), "the feature id is missing")
        numbered = [name for name in names if re.fullmatch("0|[1-9][0-9]*", name)]
        vocabulary, width = schema.vocabulary, schema.file_width
        if fitting:
            vocabulary = () if numbered == names else tuple(names)
            width = len(vocabulary) or 1 + max(map(int, names), default=-1)
            if names and not vocabulary:
                row = np.argmax(codes == len(names) - 1)
                check_width(f"{self.name}, {table.place(row)}: the feature id {names[-1]}", width)
        index = {name: place for place, name in enumerate(vocabulary)}
        if not vocabulary:
            index = {name: int(name) for name in numbered if int(name) < width}
        if unseen := [name for name in names if name not in index]:
            table.note(f"the features {listed(unseen)} are new, and were left out")
        columns = np.array([index.get(name, -1) for name in names], np.int64)[codes]
        rows = self._distinct(nodes.astype(np.int64) * len(names) + codes, values)
        rows = rows[columns[rows] >= 0]
        entries = (values[rows], (nodes[rows], columns[rows]))
        return scipy.sparse.csr_array(entries, shape=(len(ids), width)), vocabulary

    def _distinct(self, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        if (row := first_true(values != values[firsts[which]])) is not None:
            earlier, cells = firsts[which[row]], [self.table.cell(row, i) for i in (0, 1)]
            self.table.refuse(
                row,
                f"node {cells[0]!r} has feature {cells[1]!r} as {values[row]:g} here and as "
                f"{values[earlier]:g} in {self.table.place(earlier)}",
            )
        if repeats := len(keys) - len(firsts):
            self.table.note(f"{repeats:,} entries repeat an earlier one, and count once")
        return firsts

    def _read_json(self, content: bytes) -> None:
        """{node: [feature ids]} or {node: {feature id: value}}. Numbers keep their spelling."""
        try:
            found = json.loads(
                content, object_pairs_hook=tuple, parse_int=str, parse_float=_Fraction
            )
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{self.name} is not valid JSON: {error}") from error
        if not isinstance(found, tuple):
            raise ValueError(f"{self.name} must map each node to a list of feature ids")
        rows = []
        for node, features in found:
            pairs = [(x, "1") for x in features] if isinstance(features, list) else features
            if not isinstance(pairs, tuple | list) or not all(
                type(feature) is str and isinstance(value, str) for feature, value in pairs
            ):
                raise ValueError(
                    f"{self.name}: node {node!r} must have a list of feature ids, or a map from "
                    "them to numbers; save vectors of values as an array or as a table"
                )
            rows += [(node, feature, str(value)) for feature, value in pairs]
        columns = [pa.chunked_array([[row[i] for row in rows]], pa.string()) for i in range(3)]
        self.table = Table(
            self.name, ["node", "feature", "value"], columns, self.notes, decimal="."
        )
        self.table.roles = {0: "node id", 1: "feature id", 2: "value"}
        self.keys = Table.of(self.name, {"node": [node for node, _ in found]}, self.notes)
        self.layout = "long"
        Ids.of_table(self.keys, 0)
        counts = [len(features) for _, features in found]
        if len(set(counts)) == 1 and counts[0] > 2 and len(pc.unique(columns[1])) < counts[0]:
            raise ValueError(
                f"{self.name} seems to hold vectors of values, not lists of feature ids; "
                "save them as an array or as a table"
            )


class _Fraction(str):
    """A JSON number with a decimal point, which is no feature id."""


def _in_order(table: Table, ids: Ids) -> Table:
    """With the node first, and then the feature and the value if the header names them."""
    node = likely_id(table)
    if table.has_header and plain(table.names[node]) not in ID_NAMES and is_row_name(table, node):
        node = id_column(table, ids.texts[:1000].to_pylist(), "name their column id") or node
    feature, value = map(table.known_as, (_FEATURE_NAMES, ["value"]))
    is_long = plain(table.names[node]) in ID_NAMES and feature is not None and value is not None
    first: list[Any] = [node, feature, value] if is_long else [node]
    rest = [index for index in range(len(table.names)) if index not in first]
    if is_long and rest:
        table.note(f"{table.named(rest)}: not used")
    elif feature is not None and len(rest) == 2:  # the row names would pass for the features
        first += [index for index in rest if not is_row_name(table, index)]
    else:
        first += rest
    names, columns = ([each[i] for i in first] for each in (table.names, table.columns))
    return dataclasses.replace(table, names=names, columns=columns)


def _complete(table: Table, column: int) -> np.ndarray:
    values = numbers(table, column)
    if (row := first_true(np.isnan(values))) is not None:
        table.refuse(row, f"the value in column {table.names[column]!r} is missing")
    return values


def _detect_layout(table: Table, ids: Ids, open_ended: bool) -> str:
    first, narrow = table.text(0), len(table.names) in (2, 3)
    distinct = pc.unique(first).to_pylist()
    repeats, share = len(distinct) < len(table), ids.share_of(distinct)
    by_node = "long" if narrow else "wide"
    if table.has_header and narrow and plain(table.names[1]) in _FEATURE_NAMES:
        return "long"
    if table.has_header and plain(table.names[0]) in ID_NAMES:
        return by_node if repeats else "wide"
    if len(table) == len(ids):
        if share < 1 or (repeats and not narrow):
            return "array"
        if not narrow:
            return "wide"
    elif not open_ended or ids.whole is None or len(table) <= ids.whole.max(initial=0):
        return by_node
    # There are rows enough for an array whose last nodes have no edge.
    elif (whole := as_whole_numbers(first)) is None or share == 0 or (repeats and not narrow):
        return "array"
    elif 2 * share * len(distinct) > len(ids):  # the first column has most of the nodes
        grouped = repeats and np.count_nonzero(np.diff(whole)) < len(distinct)
        if not narrow or grouped or len(table) > 2 * len(ids):
            return by_node
    raise ValueError(
        f"{table.name} may hold (node, feature, value) rows, a row for each node, or an array; "
        f"set {option('layout')} to long, wide or array"
    )
