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


_SINCE_FORMAT_2 = ("graph_id", "edge_columns", "integer_types")


def needs_format_2(schema: Schema | None) -> bool:
    return schema is not None and any(name in schema_to_json(schema) for name in _SINCE_FORMAT_2)


def schema_to_json(schema: Schema) -> dict[str, Any]:
    """Without the later fields that it does not use, so that earlier releases can read it."""
    unused = [name for name in _SINCE_FORMAT_2 if getattr(schema, name) == getattr(Schema, name)]
    return {name: x for name, x in dataclasses.asdict(schema).items() if name not in unused}


def schema_from_json(fields: Mapping[str, Any]) -> Schema:
    def column(each: Mapping[str, Any]) -> Column:
        categories = None if each["categories"] is None else tuple(each["categories"])
        return Column(**{**each, "categories": categories})

    tuples: dict[str, Any] = {name: tuple(fields[name]) for name in ("vocabulary", "chosen")}
    tuples |= {name: tuple(map(column, fields[name])) for name in ("columns", "file_columns")}
    tuples["edge_columns"] = tuple(map(column, fields.get("edge_columns", ())))
    return Schema(**{**fields, **tuples})
