"""How a table's columns became features, so that another table can be read the same way."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from gnnjax.data._layout import Layout, layout_from_json


@dataclasses.dataclass(frozen=True)
class Column:
    """How one column of a table becomes features. By default it is one number.

    Attributes:
        name: The column's header.
        categories: If it is categorical, its values. Each gets a feature.
        fill: The mean, which stands in for a missing number.
        flagged: Whether one more feature says that the number was missing.
        origins: What is subtracted from its numbers, if float32 would blur them.
        day_first: If it holds dates, which become days since 1970, whether the day comes first.
        width: If it holds vectors, their length.
        words: If it holds free text, its vocabulary. Each word gets a feature.
    """

    name: str
    categories: tuple[str, ...] | None = None
    fill: float = dataclasses.field(default=0.0, compare=False)  # a saved run uses its own
    flagged: bool = False
    origins: tuple[float, ...] = ()
    day_first: bool | None = None
    width: int | None = None
    words: tuple[str, ...] | None = dataclasses.field(default=None, repr=False)

    @property
    def num_features(self) -> int:
        """The number of features that the column becomes."""
        if self.categories is not None:
            return len(self.categories)
        if self.words is not None:
            return len(self.words)
        return self.width or 1 + self.flagged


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
        relation_columns: For each of those relations, its table's feature columns.
        layout: Each column's role in the tables that were read, with the evidence.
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
    relation_columns: tuple[tuple[Column, ...], ...] = ()
    layout: Layout | None = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def all_columns(self) -> tuple[Column, ...]:
        """The feature columns of the node table, the features file and the edge table."""
        return self.columns + self.file_columns + self.edge_columns

    def get_edge_columns(self, relation: int) -> tuple[Column, ...]:
        """Returns the feature columns of the edge table of the relation with this index."""
        return self.relation_columns[relation] if self.relation_columns else self.edge_columns


def agrees(saved: Schema, now: Schema) -> bool:
    """Tells whether data with the schema `now` has the features of a run with the `saved` one."""
    # The first release left networkx's vectors out of a schema.
    scalars = tuple(column for column in now.columns if column.width is None)
    return saved in (now, dataclasses.replace(now, columns=scalars))


def schema_from_json(saved: Mapping[str, Any]) -> Schema:
    """Rebuilds a schema from `dataclasses.asdict` of it, as any release has saved that in JSON."""
    fields = _lists_to_tuples(saved)
    fields.setdefault("earlier_rules", True)  # formats 1 and 2 lack the flag
    for name in ("columns", "file_columns", "edge_columns"):
        fields[name] = _columns_from_json(saved.get(name, ()))
    fields["relation_columns"] = tuple(map(_columns_from_json, saved.get("relation_columns", ())))
    fields["types"] = tuple((name, schema_from_json(x)) for name, x in saved.get("types", ()))
    fields["relations"] = tuple(map(tuple, saved.get("relations", ())))
    if saved.get("layout") is not None:
        fields["layout"] = layout_from_json(saved["layout"])
    return Schema(**fields)


def _columns_from_json(saved: Any) -> tuple[Column, ...]:
    """Rebuilds a table's feature columns from a list of their fields."""
    return tuple(Column(**_lists_to_tuples(fields)) for fields in saved)


def _lists_to_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields with each list among them, as JSON has, turned into a tuple."""
    return {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
