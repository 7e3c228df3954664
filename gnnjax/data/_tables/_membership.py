"""Which graph each row of the node and edge tables belongs to."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gnnjax.data._tables._ids import Ids, filled
from gnnjax.data._tables._table import Table, first_true, plain


class Membership:
    """From the node table's `column` of graph ids, and the table of graphs if there is one.

    Attributes:
        table: A row for each graph: that table, or else one of the ids as they first appear.
        key: Its column of graph ids.
        owners: For each node, the row of its graph.
    """

    def __init__(self, nodes: Table, column: int, graphs: Table | None) -> None:
        self.nodes, self.column, self.name = nodes, column, nodes.names[column]
        texts = filled(nodes, column, "graph")
        if graphs is None:
            graphs = Table.of(nodes.name, {self.name: pc.unique(texts)}, nodes.notes)
        named = graphs.has_header and nodes.has_header
        self.table, self.key = graphs, graphs.find("graph_id", self.name) if named else 0
        graphs.roles[self.key] = "graph id"
        self.ids = Ids.of_table(graphs, self.key, "graph")
        self.owners = self.ids.look_up(nodes, column)
        if (row := first_true(np.bincount(self.owners, minlength=len(graphs)) == 0)) is not None:
            graphs.refuse(row, f"the graph {self._id(row)!r} has no nodes in {nodes.name}")

    def restarts(self, id_column: int) -> bool:
        """Whether one node id is used in several graphs."""
        codes = np.asarray(pc.index_in(ids := filled(self.nodes, id_column), pc.unique(ids)))
        owner_of_id = np.empty(len(codes), self.owners.dtype)
        owner_of_id[codes] = self.owners
        return bool((owner_of_id[codes] != self.owners).any())

    def check_edges(self, edges: Table, columns: tuple[int, int], ends: list[np.ndarray]) -> None:
        owners = [self.owners[end] for end in ends]
        if (row := first_true(owners[0] != owners[1])) is not None:
            first, second = (
                f"node {edges.cell(row, column)!r} of {self._id(owner[row])!r}"
                for column, owner in zip(columns, owners, strict=True)
            )
            edges.refuse(row, f"the edge joins two graphs: {first} and {second}")
        for column in edges.having("graph id"):
            stated = self.ids.look_up(edges, column)
            if (row := first_true(stated != owners[0])) is not None:
                edges.refuse(
                    row,
                    f"the edge is said to be in the graph {self._id(stated[row])!r}, and its nodes "
                    f"are in {self._id(owners[0][row])!r}",
                )

    def leave_out_copies(self) -> None:
        """Of the node table's columns, those that repeat a graph's label or split."""
        nodes, table = self.nodes, self.table
        for other in table.having("label", "split"):
            own = nodes.known_as([plain(table.names[other])])
            if own is not None and nodes.text(own).equals(table.text(other).take(self.owners)):
                nodes.roles[own] = "left out"
                nodes.note(f"{nodes.names[own]!r}: left out, as in {table.name} too")

    def _id(self, graph: Any) -> str:
        return self.table.cell(graph, self.key)


def qualified(table: Table, graph_column: int, id_columns: tuple[int, ...]) -> Table:
    """With "graph/node" for each node id, which makes ids that restart in each graph distinct."""
    columns, graphs = list(table.columns), filled(table, graph_column, "graph")
    for index in id_columns:
        columns[index] = pc.binary_join_element_wise(graphs, filled(table, index), "/")
    return dataclasses.replace(table, columns=columns)
