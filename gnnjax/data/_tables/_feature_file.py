"""Features in a file of their own."""

import dataclasses
import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from gnnjax.data._file import File, content_of, option
from gnnjax.data._npz import check_width, features_in, load_arrays
from gnnjax.data._schema import Schema
from gnnjax.data._tables._columns import encode_columns, plan_columns
from gnnjax.data._tables._ids import Ids
from gnnjax.data._tables._numbers import numbers
from gnnjax.data._tables._parse import HeaderRule, parse
from gnnjax.data._tables._table import Table, factorize, first_true, listed, plain
from gnnjax.data._tables._text import to_utf8
from gnnjax.graph._check import check_finite

ID_NAMES = ("id", "node", "nodeid", "vertex", "vertexid")
_FEATURE_NAMES = ("feature", "featureid", "feat", "featid", "word", "token", "attribute", "tag")


class FeatureFile:
    """Either `array`, with a row for each node; or `table`, laid out "long" or "wide"."""

    def __init__(self, file: File, ids: Ids, notes: list[str]) -> None:
        self.name, self.notes = str(file.path), notes
        self.array: Any = None
        self.keys: Table | None = None  # a JSON file's nodes, also those with no features
        content = content_of(file)
        if content.startswith((b"\x93NUMPY", b"PK")) and not self.name.lower().endswith(".xlsx"):
            self.array = features_in(self.name, load_arrays(file, content))
            check_finite(
                self.name, self.array.data if scipy.sparse.issparse(self.array) else self.array
            )
        elif content[:64].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith((b"{", b"[")):
            self._read_json(to_utf8(file, content, notes))
        else:
            rule = HeaderRule(
                lambda row: any(plain(cell) in ID_NAMES for cell in row) and row[0] not in ids,
                lambda row: row[0] in ids or None,
            )
            self.table = _in_order(parse(file, content, rule, notes), notes)
            self.layout = file.layout or _detect_layout(self.table, ids)
            if self.layout == "array":
                columns = [_complete(self.table, index) for index in range(len(self.table.names))]
                self.array = np.stack(columns, axis=1)

    def mentions(self) -> list[pa.ChunkedArray]:
        return [] if self.array is not None else [(self.keys or self.table).text(0)]

    def encode(self, ids: Ids, schema: Schema, fitting: bool) -> tuple[Any, Schema]:
        """The features [N, F], and the schema with what they added to it if `fitting`."""
        if self.array is not None:
            matrix, changes = self._by_row(ids), {"file_width": self.array.shape[1]}
            if not fitting and (schema.vocabulary or matrix.shape[1] != schema.file_width):
                raise ValueError(
                    f"{self.name} has {matrix.shape[1]} features, unlike the model's file"
                )
        elif self.layout == "wide":
            matrix, changes = self._wide(ids, schema, fitting)
        else:
            matrix, changes = self._long(ids, schema, fitting)
        return matrix, dataclasses.replace(schema, **changes) if fitting else schema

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

    def _wide(self, ids: Ids, schema: Schema, fitting: bool) -> tuple[Any, dict[str, Any]]:
        table = self.table
        Ids.of_table(table, 0)
        rows = np.full(len(ids), -1)
        rows[ids.look_up(table, 0)] = np.arange(len(table))
        if (node := first_true(rows < 0)) is not None:
            raise ValueError(f"{self.name} has no row for the node {ids.texts[node].as_py()!r}")
        plans = schema.file_columns
        if fitting:
            plans = tuple(plan_columns(table, range(1, len(table.names)), (), self.notes))
        return encode_columns(table, plans, self.notes)[rows], {"file_columns": plans}

    def _long(self, ids: Ids, schema: Schema, fitting: bool) -> tuple[Any, dict[str, Any]]:
        table = self.table
        if len(table.names) not in (2, 3):
            raise ValueError(f"{self.name} must have the columns node, feature and perhaps value")
        ids.look_up(self.keys or table, 0)
        nodes = ids.look_up(table, 0)
        values = _complete(table, 2) if len(table.names) == 3 else np.ones(len(table))
        codes, names = factorize(table.text(1))
        if "" in names:
            table.refuse(np.argmax(codes == names.index("")), "the feature id is missing")
        numbered = [bool(re.fullmatch("0|[1-9][0-9]*", name)) for name in names]
        vocabulary, width = schema.vocabulary, schema.file_width
        if fitting:
            vocabulary = () if all(numbered) else tuple(names)
            width = len(vocabulary) or 1 + max(map(int, names), default=-1)
            if names and not vocabulary:
                row = np.argmax(codes == len(names) - 1)
                check_width(f"{self.name}, {table.place(row)}: the feature id {names[-1]}", width)
        index = {name: place for place, name in enumerate(vocabulary)}
        if not vocabulary:
            index = {
                n: int(n)
                for n, whole in zip(names, numbered, strict=True)
                if whole and int(n) < width
            }
        if unseen := [name for name in names if name not in index]:
            self.notes.append(
                f"{self.name}: the features {listed(unseen)} are new, and were left out"
            )
        columns = np.array([index.get(name, -1) for name in names], np.int64)[codes]
        rows = self._distinct(nodes.astype(np.int64) * len(names) + codes, values)
        rows = rows[columns[rows] >= 0]
        entries = (values[rows].astype(np.float32), (nodes[rows], columns[rows]))
        matrix = scipy.sparse.csr_array(entries, shape=(len(ids), width))
        return matrix, {"vocabulary": vocabulary, "file_width": width}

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
            self.notes.append(
                f"{self.name}: {repeats:,} entries repeat an earlier one, and count once"
            )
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
        self.table = Table(self.name, ["node", "feature", "value"], columns, decimal=".")
        self.keys = Table(
            self.name, ["node"], [pa.chunked_array([[x for x, _ in found]], pa.string())]
        )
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


def _in_order(table: Table, notes: list[str]) -> Table:
    """With the node first, and then the feature and the value if the header names them."""
    node, feature, value = map(table.known_as, (ID_NAMES, _FEATURE_NAMES, ["value"]))
    named = [node, feature, value] if None not in (node, feature, value) else [node]
    first = [index for index in named if index is not None]
    rest = [index for index in range(len(table.names)) if index not in first]
    if len(first) == 3 and rest:
        notes.append(f"{table.name}: {listed([table.names[i] for i in rest])}: not used")
        rest = []
    names, columns = ([each[i] for i in first + rest] for each in (table.names, table.columns))
    return dataclasses.replace(table, names=names, columns=columns)


def _complete(table: Table, column: int) -> np.ndarray:
    values = numbers(table, column)
    if (row := first_true(np.isnan(values))) is not None:
        table.refuse(row, f"the value in column {table.names[column]!r} is missing")
    return values


def _detect_layout(table: Table, ids: Ids) -> str:
    first, narrow = table.text(0), len(table.names) in (2, 3)
    repeats = len(pc.unique(first)) < len(table)
    if table.has_header and narrow and plain(table.names[1]) in _FEATURE_NAMES:
        return "long"
    if table.has_header and plain(table.names[0]) in ID_NAMES:
        return "long" if narrow and repeats else "wide"
    if len(table) != len(ids):
        return "long" if narrow else "wide"
    if not ids.has_all(first) or (repeats and not narrow):
        return "array"
    if not narrow:
        return "wide"
    raise ValueError(
        f"{table.name} may hold (node, feature, value) rows, a row for each node, or an array; "
        f"set {option('layout')} to long, wide or array"
    )
