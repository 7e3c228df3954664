"""How a table's columns became features, so that another table can be read the same way."""

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Column:
    """A numeric column is one feature, and a categorical one is a feature for each category."""

    name: str
    categories: tuple[str, ...] | None = None
    # The mean, which stands in for a missing value. A saved run fills flagged gaps with its own.
    fill: float = dataclasses.field(default=0.0, compare=False)
    flagged: bool = False  # whether one more feature says that the value was missing
    origins: tuple[float, ...] = ()  # subtracted from its numbers, if float32 would blur them
    day_first: bool | None = None  # None unless it holds dates, which become days since 1970
    width: int | None = None  # None unless it holds vectors

    @property
    def num_features(self) -> int:
        return self.width or 1 + self.flagged if self.categories is None else len(self.categories)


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
        earlier_rules: Read files as the releases did that saved runs in format 1 or 2.
        types: For several types of node, each one's name and its own schema.
        relations: For those, each edge table's senders' type, name and receivers' type.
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
    earlier_rules: bool = dataclasses.field(default=False, compare=False)
    types: tuple[tuple[str, "Schema"], ...] = ()
    relations: tuple[tuple[str, str, str], ...] = ()

    @property
    def all_columns(self) -> tuple[Column, ...]:
        return self.columns + self.file_columns + self.edge_columns


_OF_COLUMNS = ("columns", "file_columns", "edge_columns")


def agrees(saved: Schema, now: Schema) -> bool:
    """The first release left networkx's vectors out of a schema."""
    scalars = tuple(column for column in now.columns if column.width is None)
    return saved in (now, dataclasses.replace(now, columns=scalars))


def schema_from_json(fields: Mapping[str, Any]) -> Schema:
    def frozen(each: Mapping[str, Any]) -> dict[str, Any]:
        return {name: tuple(x) if isinstance(x, list) else x for name, x in each.items()}

    columns = {x: [Column(**frozen(each)) for each in fields.get(x, ())] for x in _OF_COLUMNS}
    typed = {
        "types": [(name, schema_from_json(each)) for name, each in fields.get("types", ())],
        "relations": [tuple(each) for each in fields.get("relations", ())],
    }
    return Schema(**frozen({"earlier_rules": True, **fields, **columns, **typed}))
