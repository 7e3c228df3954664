"""Building one relation's edges from its table, as its layout says."""

import dataclasses
from collections.abc import Sequence

import jraph
import numpy as np

from gnnjax.data._columns.features import encode_columns
from gnnjax.data._columns.ids import Ids, map_in_threads
from gnnjax.data._file import listed, option
from gnnjax.data._formats.table import Table
from gnnjax.data._layout import TableLayout
from gnnjax.data._reader.edges import read_times, read_weights
from gnnjax.data._reader.sources import EdgeSource
from gnnjax.data._reader.split_columns import read_parts
from gnnjax.data._schema import Column
from gnnjax.graph._build import ConflictingWeights, make_graph
from gnnjax.graph._origins import as_floats

_EDGES_SHOWN = 3


@dataclasses.dataclass(frozen=True)
class Edges:
    """One relation's edges.

    Attributes:
        senders: [E], each counted within its node type.
        receivers: [E], likewise.
        values: The weights [E] or the features [E, Fe], if there are any.
        inputs: Each edge's "edge_split" and "edge_time", if the table has those.
        num_merged: How many rows repeated another's pair, and count once.
    """

    senders: np.ndarray
    receivers: np.ndarray
    values: np.ndarray | None
    inputs: dict[str, np.ndarray]
    num_merged: int


def look_up_endpoints(
    source: EdgeSource, layout: TableLayout, ids: Sequence[Ids]
) -> list[np.ndarray]:
    """Returns each row's sender and receiver as an index among the `ids` of their two types."""
    table = source.table

    def look_up(side: int) -> np.ndarray:
        return ids[side].look_up(table, layout.endpoints[side], source.mentions[side])

    try:
        return map_in_threads(look_up, (0, 1))
    except ValueError as error:
        if ids[0] is not ids[1]:
            samples = [table.sample(column) for column in layout.endpoints]
            for own, other in ((0, 1), (1, 0)):
                if (
                    ids[own].measure_share(samples[own])
                    < ids[own].measure_share(samples[other])
                    == 1
                ):
                    raise ValueError(
                        f"{error}; the table's sender and receiver columns may be swapped"
                    ) from None
        raise


def build_edges(
    table: Table,
    layout: TableLayout,
    nodes: Sequence[np.ndarray],
    ids: Sequence[Ids],
    features: Sequence[Column],
    directed: bool,
) -> Edges:
    """Builds a relation's edges. Within one node type they go both ways, unless `directed`.

    Args:
        table: The edge table.
        layout: Its layout.
        nodes: Each row's sender and receiver, from `look_up_endpoints`.
        ids: The ids of the senders' type and of the receivers'.
        features: The columns that become edge features.
        directed: Whether each row is one edge. Otherwise rows that repeat a pair count once.
    """
    values = _read_values(table, layout, features)
    inputs = _read_splits_and_times(table, layout)
    _note_unused_columns(table, layout)
    senders, receivers = nodes
    is_one_type = ids[0] is ids[1]

    if directed or layout.keeps_repeats:
        # A file may say that it lists each edge one way for both.
        goes_both_ways = is_one_type and (not directed or table.directed is False)
        if not goes_both_ways:
            return Edges(senders, receivers, values, inputs, num_merged=0)
        mirrored = np.flatnonzero(senders != receivers)
        rows = np.append(np.arange(len(table)), mirrored)
        return Edges(
            senders=np.append(senders, receivers[mirrored]),
            receivers=np.append(receivers, senders[mirrored]),
            values=None if values is None else values[rows],
            inputs={name: each[rows] for name, each in inputs.items()},
            num_merged=0,
        )

    # The receivers' type is numbered after the senders', so that rows merge as in any graph.
    offset = 0 if is_one_type else len(ids[0])
    if offset:
        receivers = receivers + offset
    graph = _merge_repeats(table, layout, senders, receivers, values, offset + len(ids[1]))
    inputs = _take_earliest(inputs, senders, receivers, graph)
    num_loops = np.count_nonzero(graph.senders == graph.receivers)
    num_merged = int(len(table) - (len(graph.senders) + num_loops) // 2)
    if num_merged:
        table.note(
            f"the graph is undirected, so {num_merged:,} of {len(table):,} rows repeat a pair and "
            f"were merged; to keep every row, set {option('directed')}"
        )
    if is_one_type:
        return Edges(graph.senders, graph.receivers, graph.edges, inputs, num_merged)
    is_forward = graph.receivers >= offset  # `from_relations` adds the reverse as its own relation
    return Edges(
        senders=graph.senders[is_forward],
        receivers=graph.receivers[is_forward] - offset,
        values=None if graph.edges is None else graph.edges[is_forward],
        inputs={name: each[is_forward] for name, each in inputs.items()},
        num_merged=num_merged,
    )


def show_first_edges(table: Table, layout: TableLayout, directed: bool) -> str:
    """Returns the line of `Dataset.reading` that shows the first few edges as they were read."""
    arrow = "->" if directed and table.directed is not False else "<->"
    columns = (*layout.endpoints, *layout.find("weight"))
    shown = []
    for row in range(min(len(table), _EDGES_SHOWN)):
        sender, receiver, *weights = (str(table.columns[x][row].as_py()) for x in columns)
        shown.append(f"{sender!r} {arrow} {receiver!r}" + "".join(f" ({x})" for x in weights))
    return f"{table.name}: first edges: {', '.join(shown) or 'none'}"


def _read_values(
    table: Table, layout: TableLayout, features: Sequence[Column]
) -> np.ndarray | None:
    """Returns each edge row's features [rows, F], or else its weight [rows], or else None.

    It rejects a weight that is missing or is not a number.
    """
    if features:
        return encode_columns(table, features)
    for column in layout.find("weight"):
        return as_floats(read_weights(table, column))
    return None


def _read_splits_and_times(table: Table, layout: TableLayout) -> dict[str, np.ndarray]:
    """Returns each row's "edge_split" and "edge_time", for those that the table has.

    A split is 0, 1 or 2 for training, validation or test, and -1 for none. It raises an error for a
    missing time or an unknown split.
    """
    inputs = {}
    parts = read_parts(table, layout, labelled=np.ones(len(table), bool))
    if parts is not None:
        inputs["edge_split"] = parts.astype(np.int8)
    for column in layout.find("time"):
        inputs["edge_time"] = read_times(table, column, layout.day_first)
    return inputs


def _note_unused_columns(table: Table, layout: TableLayout) -> None:
    """Notes the named columns that have no role, with the options that would give them one."""
    unused = [column for column in layout.find("not used") if table.names[column]]
    if unused:
        advice = f"see {option('weight')}, {option('edge_features')} and {option('time')}"
        table.note(f"{table.named(unused)}: not used; {advice}")


def _merge_repeats(
    table: Table,
    layout: TableLayout,
    senders: np.ndarray,
    receivers: np.ndarray,
    values: np.ndarray | None,
    num_nodes: int,
) -> jraph.GraphsTuple:
    """Returns a graph with no node features that has each distinct pair of nodes once each way.

    `values` are the rows' weights or features, and become the graph's `edges`. Two rows of one pair
    whose values differ raise an error.
    """
    no_features = np.zeros((num_nodes, 0), np.float32)
    try:
        # `weights` takes rows of features too, and raises the same error if they differ.
        return make_graph(no_features, senders, receivers, undirected=True, weights=values)
    except ConflictingWeights as clash:
        assert values is not None
        first, second = clash.edges
        earlier = table.place(first)
        if layout.find("weight"):
            difference = f"weight {values[second]:g} here and {values[first]:g} in {earlier}"
        else:
            difference = f"different features here than in {earlier}"
        pair = listed([table.cell(second, column) for column in layout.endpoints])
        advice = f"set {option('directed')} to keep every row as an edge"
        table.refuse(second, f"the pair {pair} has {difference}; {advice}")


def _take_earliest(
    inputs: dict[str, np.ndarray],
    senders: np.ndarray,
    receivers: np.ndarray,
    graph: jraph.GraphsTuple,
) -> dict[str, np.ndarray]:
    """Returns the rows' `inputs` for a merged graph's edges, each the least among its pair's rows.

    So an edge gets the earliest time, and training before validation before test. It has no split,
    which is -1, only if none of its rows has one.
    """
    if not inputs:
        return {}
    pair_of_row = _number_pairs(senders, receivers)
    pair_of_edge = _number_pairs(graph.senders, graph.receivers)
    earliest = {}
    for name, values in inputs.items():
        has_no_part = (values == -1) & (name == "edge_split")
        order = np.lexsort((values, has_no_part, pair_of_row))
        earliest[name] = values[order[np.searchsorted(pair_of_row, pair_of_edge, sorter=order)]]
    return earliest


def _number_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns an int64 for each pair of nodes that is the same whichever of the two comes first."""
    return np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)
