"""How a table's columns became features, so that another table can be read the same way."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from gnnjax.data._layout import Layout, layout_from_json


@dataclasses.dataclass(frozen=True)
class Column:
    """How one column of a table is encoded as features. The default is one numeric feature.

    Attributes:
        name: The column's name.
        categories: For a categorical column, its values, which are one-hot encoded.
        fill: The mean, which replaces a missing number.
        flagged: Whether an extra feature flags a missing number.
        origins: The offsets that are subtracted from the values, if they would otherwise lose
            precision in float32.
        day_first: For a column of dates, whether the day comes before the month. Dates become days
            since 1970.
        width: For a column of vectors, their length.
        words: For free text, the vocabulary. Each word gets one feature.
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
    r"""A record of how table columns were encoded as features, so that new files can match.

    You do not build one yourself. Take it from `dataset.schema` or `predictor.schema`, and pass it
    as `schema` to `read`, `read_tu` or `convert.from_networkx`. The new data then has the same
    features in the same order, with the same categories, vocabulary and imputed means.

    Each feature column below is a record with the column's `name`, the `num_features` that it
    becomes, and its `categories` or `words` if it is categorical or free text.

    Attributes:
        columns: The feature columns of the node table, in order.
        file_columns: The feature columns of a `features` file that has a node id and its features
            in each row. They come after those of the node table.
        file_width: The number of features in a `features` file of any other form.
        vocabulary: The ids of those `file_width` features. It is empty if they count from 0.
        directed: Whether the edges were read as directed.
        weighted: Whether the edges had weights.
        chosen: The `node_id`, `sender`, `receiver` and `weight` that were passed to `read`.
        graph_id: The column that identified each node's graph, for graph-level data.
        edge_columns: The feature columns of the edge table, in order.
        integer_types: Whether the node labels of a TU data set were kept as integers, rather than
            one-hot encoded.
        file_origins: The offsets that are subtracted from the `file_width` features, if they would
            otherwise lose precision in float32.
        earlier_rules: Whether files are read by the rules of the releases that saved runs in format
            1 or 2.
        types: For a heterogeneous graph, a pair `(name, schema)` for each node type.
        relations: For a heterogeneous graph, the `(sender type, name, receiver type)` of each edge
            table.
        relation_columns: The feature columns of each of those edge tables.
        layout: The role of each column in the tables that were read, and the reason for it.

    Examples:
        >>> edges, nodes = tmp_path / "edges.csv", tmp_path / "nodes.csv"
        >>> _ = edges.write_text("source,target\nann,bo\n")
        >>> _ = nodes.write_text("id,town\nann,Bonn\nbo,Ulm\n")
        >>> schema = gnnjax.data.read(edges, nodes).schema
        >>> schema.columns[0].categories
        ('Bonn', 'Ulm')
        >>> _ = nodes.write_text("id,town\nann,Ulm\nbo,Ulm\n")
        >>> gnnjax.data.read(edges, nodes, schema=schema).graph.nodes.tolist()
        [[0.0, 1.0], [0.0, 1.0]]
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
        """The feature columns of the node table, the `features` file and the edge table."""
        return self.columns + self.file_columns + self.edge_columns

    def get_edge_columns(self, relation: int) -> tuple[Column, ...]:
        """Returns the feature columns of one relation's edge table.

        Args:
            relation: The relation's index in `relations`, or 0 for a homogeneous graph.
        """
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
