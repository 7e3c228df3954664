"""The edge table."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jraph
import numpy as np

from gnnjax.data._file import listed, option
from gnnjax.data._schema import Column
from gnnjax.data._tables import _roles
from gnnjax.data._tables._columns import FREE, encode_columns, plan_columns
from gnnjax.data._tables._dates import dates, is_dates, is_day_first
from gnnjax.data._tables._ids import Ids, Mentions, in_threads
from gnnjax.data._tables._numbers import numbers
from gnnjax.data._tables._parse import HeaderRule
from gnnjax.data._tables._split import find_split, names_a_part, read_parts
from gnnjax.data._tables._table import WEIGHTS, Key, Table, first_true, is_position, plain
from gnnjax.graph._build import ConflictingWeights, make_graph
from gnnjax.graph._origins import as_floats

_SHOWN = 3


def header_rule(ids: Ids | None, keys: tuple[Key | None, ...]) -> HeaderRule:
    named = {plain(key) for key in keys if key not in (None, "none") and not is_position(key)}

    def names(row: list[str]) -> bool:
        if named:
            return named <= set(map(plain, row))
        # Not n1 and n2, or a and b, which may well be nodes.
        says_ends = any(x.is_certain or len(x.mark) > 1 for x in _roles.named_pairs(row[:256]))
        return says_ends and not (ids and all(cell in ids for cell in row[:2]))

    return HeaderRule(names, lambda row: None if ids is None else any(c in ids for c in row[:2]))


class EdgeTable:
    """Gives the columns of the ends, the weight, the split and the time their roles."""

    def __init__(
        self,
        table: Table,
        ids: Ids | None,
        sender: Key | None,
        receiver: Key | None,
        weight: Any,
        time: Key | None = None,
        split_column: Key | None = None,
    ) -> None:
        self.table = table
        if len(table.names) < 2:
            raise ValueError(
                f"{table.name} needs two columns of node ids, and has only {listed(table.names)}; "
                f"check {option('separator')}"
            )
        if (sender is None) != (receiver is None):
            raise ValueError(f"give both {option('sender')} and {option('receiver')}, or neither")
        if weight != "none":
            found = table.known_as(WEIGHTS) if weight is None else table.find("weight", weight)
            table.roles |= {} if found is None else {found: "weight"}
        if sender is None or receiver is None:
            self.ends = _roles.end_columns(table, ids)
        else:
            self.ends = table.find("sender", sender), table.find("receiver", receiver)
        table.roles |= dict(zip(self.ends, ("sender", "receiver"), strict=True))
        self._mark_split(time, split_column)
        if weight is None and not table.has_header and len(rest := table.having(None)) == 1:
            table.roles[rest[0]] = "weight"
            table.note(f"the third column is the weight; if not, set {option('weight')} to none")

    def _mark_split(self, time: Key | None, split_column: Key | None) -> None:
        """Finds the columns by which links are split."""
        table = self.table
        if not table.having("graph id"):
            find_split(table, labelled=True)
        for column in table.having("split"):
            if not names_a_part(table, column):
                del table.roles[column]
        if split_column is not None:
            table.roles |= dict.fromkeys(table.having("split", "split mask"), "left out")
            table.roles[table.find("split_column", split_column)] = "split"
        if time is not None:
            table.roles[table.find("time", time)] = "time"

    def inputs(
        self, graph: jraph.GraphsTuple, ends: list[np.ndarray], directed: bool
    ) -> dict[str, Any]:
        """Each edge's "edge_split" and "edge_time". Rows that were merged give their earliest."""
        table, found = self.table, {}
        if table.having("split", "split mask"):
            found["edge_split"] = read_parts(table, np.ones(len(table), bool)).astype(np.int8)
        for column in table.having("time"):
            if is_dates(table, column):
                found["edge_time"] = dates(table, column, is_day_first(table, column))
            else:
                found["edge_time"] = numbers(table, column, "; a time is a number or a date")
            if (row := first_true(np.isnan(found["edge_time"]))) is not None:
                table.refuse_cell(row, column, "is no time")
        if not found or (directed and table.directed is not False):
            return found
        rows, edges = (
            np.minimum(a, b).astype(np.int64) << 32 | np.maximum(a, b)
            for a, b in (ends, (graph.senders, graph.receivers))
        )
        for name, values in found.items():
            order = np.lexsort((values, (values == -1) & (name == "edge_split"), rows))
            found[name] = values[order[np.searchsorted(rows, edges, sorter=order)]]
        return found

    def mentions(self) -> list[Mentions]:
        return in_threads(partial(Mentions.of_table, self.table), self.ends)

    def look_up(self, ids: Ids, mentions: list[Mentions]) -> list[np.ndarray]:
        return in_threads(partial(ids.look_up, self.table), self.ends, mentions)

    def plan(self, keys: Sequence[Key] | None) -> tuple[Column, ...]:
        """The features from the columns that `keys` names, or else from all that have no job."""
        table, no_features = self.table, ("", "id", "edgeid", "index", "unnamed:0", *WEIGHTS)
        columns = [i for i in table.having(*FREE) if plain(table.names[i]) not in no_features]
        if keys is not None:
            columns = [table.find("edge_features", key) for key in keys]
        columns = [i for i in dict.fromkeys(columns) if table.roles.get(i) != "ignored"]
        plans = plan_columns(table, columns)
        # graph.edges holds weights or features, not both.
        for weight in table.having("weight") if plans else ():
            if weight not in columns:
                self._weights()
                plans = plan_columns(table, [weight]) + plans
                table.note("the weight became the first edge feature")
            table.roles[weight] = "numeric"
        return plans

    def _weights(self) -> np.ndarray | None:
        for column in self.table.having("weight"):
            advice = f"; if this is no weight, set {option('weight')} to none"
            weights = numbers(self.table, column, advice)
            if (row := first_true(np.isnan(weights))) is not None:
                self.table.refuse(row, f"the weight is missing{advice}")
            return as_floats(weights)
        return None

    def graph(
        self, features: Any, ends: list[np.ndarray], directed: bool, plans: Sequence[Column]
    ) -> tuple[jraph.GraphsTuple, int]:
        """The graph, and how many rows were merged with another."""
        table = self.table
        table.roles = {i: role for i, role in table.roles.items() if role not in FREE}
        weights = encode_columns(table, plans) if plans else self._weights()
        if unused := [column for column in table.having(None) if table.names[column]]:
            advice = f"see {option('weight')} and {option('edge_features')}"
            table.note(f"{table.named(unused)}: not used; {advice}")
        if directed and table.directed is False:  # the file lists each edge one way for both
            rows = np.append(np.arange(len(table)), np.flatnonzero(ends[0] != ends[1]))
            ends = [np.append(a, b[rows[len(a) :]]) for a, b in (ends, ends[::-1])]
            weights = None if weights is None else weights[rows]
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
        if merged := int(len(table) - (len(graph.senders) + loops) // 2):
            table.note(
                f"edges go both ways, so {merged:,} of {len(table):,} rows repeat a pair and "
                f"count once; see {option('directed')}"
            )
        return graph, merged

    def reading(self, directed: bool) -> list[str]:
        table, shown = self.table, []
        arrow = "->" if directed and table.directed is not False else "<->"
        for row in range(min(len(table), _SHOWN)):
            cells = (table.columns[i][row].as_py() for i in (*self.ends, *table.having("weight")))
            sender, receiver, *weight = map(str, cells)
            shown.append(f"{sender!r} {arrow} {receiver!r}" + "".join(f" ({x})" for x in weight))
        return [*table.reading(), f"{table.name}: first edges: {', '.join(shown) or 'none'}"]
