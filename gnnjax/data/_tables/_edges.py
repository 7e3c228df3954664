"""The edge table."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import jraph
import numpy as np

from gnnjax.data._file import option
from gnnjax.data._schema import Column
from gnnjax.data._tables._columns import encode_columns, plan_columns
from gnnjax.data._tables._ids import Ids, Mentions, in_threads
from gnnjax.data._tables._numbers import numbers
from gnnjax.data._tables._parse import HeaderRule
from gnnjax.data._tables._table import Key, Table, first_true, is_position, listed, plain
from gnnjax.graph._build import ConflictingWeights, make_graph

_ENDS = (
    ("source", "target"),
    ("source", "destination"),
    ("sourceid", "targetid"),
    ("sender", "receiver"),
    ("senders", "receivers"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("from", "to"),
    ("fromid", "toid"),
    ("fromnodeid", "tonodeid"),
    ("id1", "id2"),
    ("node1", "node2"),
    ("start", "end"),
)
_WEIGHTS = ("weight", "weights", "edgeweight")
_IDS = ("id", "edgeid", "index")


def header_rule(ids: Ids | None, keys: tuple[Key | None, ...]) -> HeaderRule:
    named = {plain(key) for key in keys if key not in (None, "none") and not is_position(key)}

    def names(row: list[str]) -> bool:
        cells = set(map(plain, row))
        if named:
            return named <= cells
        return any(cells >= set(pair) for pair in _ENDS) and not (
            ids and all(c in ids for c in row[:2])
        )

    return HeaderRule(names, lambda row: None if ids is None else any(c in ids for c in row[:2]))


class EdgeTable:
    """`rest` lists the named columns that are not the ends, the weight or the graph's id."""

    def __init__(
        self,
        table: Table,
        sender: Key | None,
        receiver: Key | None,
        weight: Key | None,
        notes: list[str],
        graph_column: int | None = None,
    ) -> None:
        self.table, self.notes, self.graph_column = table, notes, graph_column
        if len(table.names) < 2:
            raise ValueError(
                f"{table.name} needs two columns of node ids, and has only {listed(table.names)}; "
                f"check {option('separator')}"
            )
        self.weight = table.known_as(_WEIGHTS)
        if weight is not None:
            self.weight = None if weight == "none" else table.find("weight", weight)
        self.ends = self._choose_ends(sender, receiver)
        self.use(table)
        taken = (*self.ends, self.weight, graph_column)
        self.rest = [i for i, name in enumerate(table.names) if name and i not in taken]
        if weight is None and len(self.rest) == 1 and not table.has_header:
            self.weight = self.rest.pop()
            notes.append(
                f"{table.name}: the third column is the weight; if not, "
                f"set {option('weight')} to none"
            )

    def use(self, table: Table) -> None:
        """Takes the ends from this table, whose columns stand where the first one's did."""
        self.table, self.mentions = table, in_threads(partial(Mentions.of_table, table), self.ends)

    def plan(
        self, keys: Sequence[Key] | None, categorical: Collection[int], ignored: Collection[int]
    ) -> tuple[Column, ...]:
        """The features from the columns that `keys` names, or else from all that have no job."""
        table, no_features = self.table, (*_IDS, *_WEIGHTS, "unnamed:0")
        columns = [i for i in self.rest if plain(table.names[i]) not in no_features]
        if keys is not None:
            columns = [table.find("edge_features", key) for key in keys]
        columns = [index for index in dict.fromkeys(columns) if index not in ignored]
        plans = plan_columns(table, columns, categorical, self.notes)
        if plans and self.weight is not None:  # graph.edges holds weights or features, not both
            if self.weight not in columns:
                self._weights()
                plans = plan_columns(table, [self.weight], (), self.notes) + plans
                self.notes.append(f"{table.name}: the weight became the first edge feature")
            self.weight = None
        self.rest = [index for index in self.rest if index not in (*columns, *ignored)]
        return tuple(plans)

    def _choose_ends(self, sender: Key | None, receiver: Key | None) -> tuple[int, int]:
        table = self.table
        if (sender is None) != (receiver is None):
            raise ValueError(f"give both {option('sender')} and {option('receiver')}, or neither")
        if sender is not None and receiver is not None:
            return table.find("sender", sender), table.find("receiver", receiver)
        for pair in _ENDS:
            first, second = (table.known_as([name]) for name in pair)
            if first is not None and second is not None:
                return first, second
        free = [
            i
            for i, name in enumerate(table.names)
            if i not in (self.weight, self.graph_column) and (name or len(table.names) == 2)
        ]
        first = int(self.graph_column == 0)
        if len(free) < 2 or (len(free) > 2 and table.known_as(_IDS) == first):
            raise ValueError(
                f"{table.name}: say which of {listed(table.names)} hold the edges' ends, "
                f"with {option('sender')} and {option('receiver')}"
            )
        return free[0], free[1]

    def look_up(self, ids: Ids) -> list[np.ndarray]:
        return in_threads(partial(ids.look_up, self.table), self.ends, self.mentions)

    def _weights(self) -> np.ndarray | None:
        if self.weight is None:
            return None
        advice = f"; if this is no weight, set {option('weight')} to none"
        weights = numbers(self.table, self.weight, advice).astype(np.float32)
        if (row := first_true(np.isnan(weights))) is not None:
            self.table.refuse(row, f"the weight is missing{advice}")
        return weights

    def graph(
        self, features: Any, ends: list[np.ndarray], directed: bool, plans: Sequence[Column]
    ) -> tuple[jraph.GraphsTuple, int]:
        """The graph, and how many rows were merged with another."""
        table, used = self.table, {plain(plan.name) for plan in plans}
        weights = encode_columns(table, plans, self.notes) if plans else self._weights()
        if unused := [table.names[i] for i in self.rest if plain(table.names[i]) not in used]:
            self.notes.append(
                f"{table.name}: {listed(unused)}: not used; see {option('weight')} and "
                f"{option('edge_features')}"
            )
        try:
            graph = make_graph(features, *ends, undirected=not directed, weights=weights)
        except ConflictingWeights as clash:
            assert weights is not None
            first, second = clash.edges
            found = "other features here than"
            if not plans:
                found = f"weight {weights[second]:g} here and {weights[first]:g}"
            table.refuse(
                second,
                f"the pair {listed([table.cell(second, end) for end in self.ends])} has {found} "
                f"in {table.place(first)}; set {option('directed')} to keep every row as an edge",
            )
        if directed:
            return graph, 0
        loops = np.count_nonzero(graph.senders == graph.receivers)
        merged = len(table) - (len(graph.senders) + loops) // 2
        if merged:
            self.notes.append(
                f"{table.name}: edges go both ways, so {merged:,} of {len(table):,} rows repeat a "
                f"pair and count once; see {option('directed')}"
            )
        return graph, int(merged)
