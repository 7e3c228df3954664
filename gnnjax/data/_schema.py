"""How a table's columns became features, so that another table can be read the same way."""

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Column:
    """A numeric column is one feature, and a categorical one is a feature for each category."""

    name: str
    categories: tuple[str, ...] | None = None
    fill: float = 0.0  # a numeric column's mean, which stands in for a missing value
    flagged: bool = False  # whether one more feature says that the value was missing
    origins: tuple[float, ...] = ()  # subtracted from its numbers, if float32 would blur them
    day_first: bool | None = None  # None unless it holds dates, which become days since 1970
    width: int | None = None  # None unless it holds vectors

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column) and self._effect() == other._effect()

    def __hash__(self) -> int:
        return hash(self._effect())

    def _effect(self) -> tuple:
        """Two columns with no gaps make the same features, whatever their means."""
        return dataclasses.astuple(dataclasses.replace(self, fill=self.fill * self.flagged))


@dataclasses.dataclass(frozen=True)
class Schema:
    """The meaning of a data set's features. Pass it to `data.read` to give new files the same.

    Attributes:
        columns: The node table's feature columns, in order.
        file_columns: Those of a features file with a row for each node. Its features come last.
        file_width: The number of features in any other features file.
        vocabulary: Their ids, unless those are the numbers from 0 up.
        directed: Whether the edges were read one way.
        weighted: Whether they had weights.
        chosen: The columns that were named for `node_id`, `sender`, `receiver` and `weight`.
        graph_id: The column that said which graph a node belongs to.
        edge_columns: The edge table's feature columns, in order.
        integer_types: Whether a TU file's node types stayed integers.
        file_origins: Subtracted from the `file_width` features, if float32 would blur them.
    """

    columns: tuple[Column, ...] = ()
    file_columns: tuple[Column, ...] = ()
    file_width: int = 0
    vocabulary: tuple[str, ...] = ()
    directed: bool = False
    weighted: bool = False
    chosen: tuple[str | int | None, ...] = dataclasses.field(default=(None,) * 4, compare=False)
    graph_id: str | int | None = None
    edge_columns: tuple[Column, ...] = ()
    integer_types: bool = False
    file_origins: tuple[float, ...] = ()


_SINCE_FORMAT_2 = {
    Schema: ("graph_id", "edge_columns", "integer_types", "file_origins"),
    Column: ("origins", "day_first", "width"),
}
_OF_COLUMNS = ("columns", "file_columns", "edge_columns")


def agrees(saved: Schema, now: Schema) -> bool:
    """The first release left networkx's vectors out of a schema."""
    scalars = tuple(column for column in now.columns if column.width is None)
    return saved in (now, dataclasses.replace(now, columns=scalars))


def needs_format_2(schema: Schema | None) -> bool:
    records: list[Any] = [] if schema is None else [schema, *schema.columns, *schema.file_columns]
    return any(_fields(x).keys() & _SINCE_FORMAT_2[type(x)] for x in records)


def schema_to_json(schema: Schema) -> dict[str, Any]:
    """Without the later fields that it does not use, so that earlier releases can read it."""
    fields = _fields(schema)
    return fields | {x: tuple(map(_fields, fields[x])) for x in _OF_COLUMNS if x in fields}


def schema_from_json(fields: Mapping[str, Any]) -> Schema:
    def frozen(each: Mapping[str, Any]) -> dict[str, Any]:
        return {name: tuple(x) if isinstance(x, list) else x for name, x in each.items()}

    columns = {x: [Column(**frozen(each)) for each in fields.get(x, ())] for x in _OF_COLUMNS}
    return Schema(**frozen({**fields, **columns}))


def _fields(record: Schema | Column) -> dict[str, Any]:
    later = _SINCE_FORMAT_2[type(record)]
    values = ((field, getattr(record, field.name)) for field in dataclasses.fields(record))
    return {f.name: value for f, value in values if f.name not in later or value != f.default}
