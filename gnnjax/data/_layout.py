"""The role of each column in a data set's tables, and the evidence for it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from gnnjax.data._file import listed
from gnnjax.data._types import Relation


@dataclasses.dataclass(frozen=True)
class Role:
    """A group of columns in one table that have the same role for the same reason.

    Attributes:
        name: The role, such as "node id", "sender", "label", "numeric" or "not used".
        evidence: The reason for the role.
        positions: The positions of the columns, counted from 0.
        headers: The names of the columns.
    """

    name: str
    evidence: str
    positions: tuple[int, ...]
    headers: tuple[str, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableLayout:
    """The layout of one table.

    Attributes:
        kind: "edges", "nodes", "features" or "graphs".
        source: The file's name or, for a pandas frame, the name of the argument.
        has_header: Whether the first row holds the column names.
        roles: The roles of the columns.
        node_type: In a heterogeneous graph, the type of the nodes that the rows describe.
        relation: In a heterogeneous graph, an edge table's (sender type, name, receiver type).
        type_evidence: For an edge table, why its endpoints have one node type or two.
        bipartite: For an edge table without node types, whether the graph is bipartite, with one
            node set in each endpoint column.
        keeps_repeats: Whether duplicate rows are kept as parallel edges, because the file's format
            says so or because each has a label.
        day_first: For a time column of dates, whether the day comes before the month. It is None
            for numeric times.
    """

    kind: str
    source: str
    has_header: bool
    roles: tuple[Role, ...]
    node_type: str | None = None
    relation: Relation | None = None
    type_evidence: str = ""
    bipartite: bool = False
    keeps_repeats: bool = False
    day_first: bool | None = None

    def find(self, *names: str) -> list[int]:
        """Returns the positions of the columns that have any of these roles, in order."""
        return sorted(x for role in self.roles if role.name in names for x in role.positions)

    @property
    def endpoints(self) -> tuple[int, int]:
        """The positions of an edge table's senders and receivers."""
        return self.find("sender")[0], self.find("receiver")[0]

    @property
    def endpoint_types(self) -> tuple[str | None, str | None]:
        """The types of an edge table's senders and receivers, or Nones in a homogeneous graph."""
        return (None, None) if self.relation is None else (self.relation[0], self.relation[2])

    def get_header(self, position: int) -> str:
        """Returns the name of the column at a position."""
        role = next(role for role in self.roles if position in role.positions)
        return role.headers[role.positions.index(position)]

    def list_roles(self) -> list[str]:
        """Returns a line for each role, with its columns, as `Dataset.reading` has them."""
        columns: dict[str, list[tuple[int, str]]] = {}
        for role in self.roles:
            columns.setdefault(role.name, []).extend(zip(role.positions, role.headers, strict=True))
        return [
            f"{self.source}: {name}: {listed([header for _, header in sorted(found)])}"
            for name, found in columns.items()
        ]


@dataclasses.dataclass(frozen=True)
class Layout:
    r"""The role that `read` gave to each column of each table, and the reason for it.

    It is stored as `dataset.schema.layout`. Print it to check how new files were understood. A
    saved run keeps its layout, and the files given for prediction are matched against it.

    Attributes:
        tables: One record per table. Its `kind` is `"edges"`, `"nodes"`, `"features"` or
            `"graphs"`, its `source` is the file's name, and its `roles` group the columns. Each
            role has a `name` such as `"sender"` or `"label"`, the `positions` and `headers` of its
            columns, and the `evidence` for it.

    Examples:
        >>> _ = (tmp_path / "edges.csv").write_text("from,to\nann,bo\nbo,cy\n")
        >>> layout = gnnjax.data.read(tmp_path / "edges.csv").schema.layout
        >>> [(role.name, role.headers) for role in layout.find("edges").roles]
        [('sender', ('from',)), ('receiver', ('to',))]
    """

    tables: tuple[TableLayout, ...]

    def __str__(self) -> str:
        return "\n".join(self.list_lines())

    def list_lines(self) -> list[str]:
        """Returns the lines that `print` shows: one per table, then an indented one per role."""
        lines = []
        for table in self.tables:
            lines.append(f"{table.source}: {_describe_table(table)}")
            for role in table.roles:
                lines.append(f"  {role.name}: {listed(role.headers)} ({role.evidence})")
        return lines

    def find(self, kind: str, node_type: str | None = None) -> TableLayout | None:
        """Returns the record of the first matching table, or None if no table matches.

        Args:
            kind: `"edges"`, `"nodes"`, `"features"` or `"graphs"`.
            node_type: In a heterogeneous graph, the node type of the node table or the features
                table to find. Otherwise None.
        """
        for table in self.tables:
            if table.kind == kind and table.node_type == node_type:
                return table
        return None

    @property
    def edge_tables(self) -> list[TableLayout]:
        """The records of the edge tables, in the order of their relations."""
        return [table for table in self.tables if table.kind == "edges"]


def layout_from_json(fields: Mapping[str, Any]) -> Layout:
    """Rebuilds a layout from `dataclasses.asdict` of it, in which JSON has made tuples lists."""
    tables = []
    for table in fields["tables"]:
        roles = tuple(
            Role(role["name"], role["evidence"], tuple(role["positions"]), tuple(role["headers"]))
            for role in table["roles"]
        )
        relation = None if table["relation"] is None else tuple(table["relation"])
        tables.append(TableLayout(**{**table, "roles": roles, "relation": relation}))
    return Layout(tuple(tables))


def _describe_table(table: TableLayout) -> str:
    """Says what a table's rows are, and for edges why their nodes have those types."""
    if table.kind != "edges":
        return table.kind if table.node_type is None else f"{table.kind} of {table.node_type}"
    if table.relation is not None:
        first, name, second = table.relation
        return f"edges {name!r} from {first} to {second} ({table.type_evidence})"
    between = "the two node sets of a bipartite graph" if table.bipartite else "nodes of one type"
    return f"edges between {between} ({table.type_evidence})"
