"""What each of a data set's tables holds, and the evidence for that."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from gnnjax.data._file import listed
from gnnjax.data._types import Relation


@dataclasses.dataclass(frozen=True)
class Role:
    """Some columns of one table that have the same job for the same reason.

    Attributes:
        name: The job, such as "node id", "sender", "label", "numeric" or "not used".
        evidence: Why they have it.
        positions: The columns, counted from 0.
        headers: Their names.
    """

    name: str
    evidence: str
    positions: tuple[int, ...]
    headers: tuple[str, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableLayout:
    """What one table holds.

    Attributes:
        kind: "edges", "nodes", "features" or "graphs".
        source: Its file, or for a frame the name of the argument.
        has_header: Whether its first row names the columns.
        roles: The job of each of its columns.
        node_type: In a heterogeneous graph, the type of the nodes that its rows describe.
        relation: In a heterogeneous graph, its edges' senders' type, name and receivers' type.
        type_evidence: For edges, why their endpoints are of one node type, or of two.
        bipartite: For edges of a graph with no types: no node is in both of their columns.
        keeps_repeats: Rows that repeat a pair are parallel edges, as the file's format says,
            or since each has a label.
        day_first: For a time column of dates, whether the day stands before the month. It is None
            for times that are numbers.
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
        """The types of an edge table's senders and receivers, which are None without types."""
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
    """How `data.read` understood some tables. Print it to see each decision and its evidence.

    It is inferred before anything is built, and is kept as `dataset.schema.layout`. A saved run
    holds it too, and new files are matched against it.

    Attributes:
        tables: The layout of each table.
    """

    tables: tuple[TableLayout, ...]

    def __str__(self) -> str:
        return "\n".join(self.list_lines())

    def list_lines(self) -> list[str]:
        """Returns a line for each table, followed by an indented one for each of its roles."""
        lines = []
        for table in self.tables:
            lines.append(f"{table.source}: {_describe_table(table)}")
            for role in table.roles:
                lines.append(f"  {role.name}: {listed(role.headers)} ({role.evidence})")
        return lines

    def find(self, kind: str, node_type: str | None = None) -> TableLayout | None:
        """Returns the first table of this kind and node type, or None if there is none."""
        for table in self.tables:
            if table.kind == kind and table.node_type == node_type:
                return table
        return None

    @property
    def edge_tables(self) -> list[TableLayout]:
        """The tables of edges, in the order of their relations."""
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
    between = "two sides" if table.bipartite else "nodes of one type"
    return f"edges between {between} ({table.type_evidence})"
