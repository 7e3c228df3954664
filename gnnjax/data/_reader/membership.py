"""Which graph each row of the node and edge tables belongs to, in a graph-level data set."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gnnjax.data._columns.ids import Ids, read_ids
from gnnjax.data._formats.table import Table, find_first_true
from gnnjax.data._layout import TableLayout


class Membership:
    """The graph of each node, from the node table's column of graph ids.

    Args:
        nodes: The node table.
        column: Its column of graph ids.
        graphs: The table with a row for each graph.
        key: That table's column of graph ids.

    Attributes:
        owners: For each node, the row of its graph in `graphs`.
    """

    def __init__(self, nodes: Table, column: int, graphs: Table, key: int) -> None:
        read_ids(nodes, column, "graph")  # which rejects an empty cell
        self.nodes = nodes
        self.graphs = graphs
        self.key = key
        self.ids = Ids.from_table(graphs, key, "graph")
        self.owners = self.ids.look_up(nodes, column)
        row = find_first_true(np.bincount(self.owners, minlength=len(graphs)) == 0)
        if row is not None:
            graphs.refuse(row, f"the graph {self._get_id(row)!r} has no nodes in {nodes.name}")

    def do_ids_restart(self, id_column: int) -> bool:
        """Tells whether any id in that column of the node table is used in several graphs."""
        ids = read_ids(self.nodes, id_column)
        codes = np.asarray(pc.index_in(ids, pc.unique(ids)))
        owner_of_id = np.empty(len(codes), self.owners.dtype)
        owner_of_id[codes] = self.owners
        return bool((owner_of_id[codes] != self.owners).any())

    def is_copied_to_nodes(self, graph_column: int, node_column: int) -> bool:
        """Tells whether a column of the node table repeats one of the table of graphs."""
        of_graphs = self.graphs.text(graph_column).take(self.owners)
        return self.nodes.text(node_column).equals(of_graphs)

    def check_edges(self, edges: Table, layout: TableLayout, nodes: list[np.ndarray]) -> None:
        """Rejects an edge whose two `nodes` lie in two graphs, or in another than its row says."""
        owners = [self.owners[each] for each in nodes]
        row = find_first_true(owners[0] != owners[1])
        if row is not None:
            first, second = (
                f"node {edges.cell(row, column)!r} of {self._get_id(owner[row])!r}"
                for column, owner in zip(layout.endpoints, owners, strict=True)
            )
            edges.refuse(row, f"the edge joins two graphs: {first} and {second}")
        for column in layout.find("graph id"):
            stated = self.ids.look_up(edges, column)
            row = find_first_true(stated != owners[0])
            if row is not None:
                edges.refuse(
                    row,
                    f"the edge is said to be in the graph {self._get_id(stated[row])!r}, but its "
                    f"nodes are in {self._get_id(owners[0][row])!r}",
                )

    def _get_id(self, graph: Any) -> str:
        """Returns the id of the graph in that row of the table of graphs."""
        return self.graphs.cell(graph, self.key)


def prefix_graph_ids(table: Table, graph_column: int, id_columns: tuple[int, ...]) -> Table:
    """Returns the table with "graph/node" for each node id, which makes restarting ids distinct."""
    columns = list(table.columns)
    graphs = read_ids(table, graph_column, "graph")
    for index in id_columns:
        columns[index] = pc.binary_join_element_wise(graphs, read_ids(table, index), "/")
    return dataclasses.replace(table, columns=columns)
