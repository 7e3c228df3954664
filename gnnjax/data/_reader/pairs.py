"""A table of pairs of a data set's nodes."""

from typing import Any

import numpy as np
import pyarrow as pa

from gnnjax.data._columns.ids import Ids
from gnnjax.data._dataset import Dataset
from gnnjax.data._file import report
from gnnjax.data._formats.table import Key, Table, as_column, is_position
from gnnjax.data._reader.edges import EdgeDraft, assign_edge_roles, open_edge_table
from gnnjax.data._reader.node_types import find_header_type
from gnnjax.data._reader.options import Options
from gnnjax.data._types import Types
from gnnjax.graph._check import count_nodes


def read_pair_table(
    source: Any, dataset: Dataset, sender: Key | None, receiver: Key | None
) -> np.ndarray:
    """Reads a table of pairs as node indices [M, 2], finding its columns as in an edge table."""
    node_ids: Any = dataset.node_ids or np.arange(count_nodes(dataset.graph))
    # If no id is in two types, as in a file that declares a bipartite graph, the types do not
    # matter.
    types = dataset.types
    if types is not None and len(set(map(str, node_ids))) == len(node_ids):
        types = None
    ids = _index_ids(node_ids, "the data set") if types is None else None
    type_names = dataset.types.nodes if dataset.types else ()

    notes: list[str] = []
    options = Options(sender=sender, receiver=receiver, weight="none", saved=dataset.schema)
    draft = open_edge_table("pairs", source, options, notes, ids, type_names)
    if sender is None and receiver is None and dataset.schema is not None:
        # The names that were given for the edge table's endpoints count here too.
        _, first, second, _ = dataset.schema.chosen
        if all(draft.has_column(key) and not is_position(key) for key in (first, second)):
            options = Options(sender=first, receiver=second, weight="none")
    assign_edge_roles(draft, options, ids, type_names)

    if types is not None:
        columns = _look_up_by_type(draft, node_ids, types, options)
    else:
        assert ids is not None
        columns = [ids.look_up(draft.table, column) for column in draft.endpoints]
    report(notes)
    return np.stack(columns, axis=1).astype(np.int32)


def _look_up_by_type(
    draft: EdgeDraft, node_ids: Any, types: Types, options: Options
) -> list[np.ndarray]:
    """Returns the nodes in each column, of the headers' types or else the first relation's."""
    names = [find_header_type(header, types.nodes, {}, options) for header in draft.headers]
    if None in names:
        names = [types.edges[0][0], types.edges[0][2]]
    sides = list(zip(draft.endpoints, names, strict=True))
    if names[0] != names[1] and options.sender is None:
        sides.sort()  # a pair of two types is reported in the table's own order
    columns = []
    for column, name in sides:
        rows = types.rows(str(name))
        ids = _index_ids(node_ids[rows.start : rows.stop], f"the type {name!r}")
        columns.append(rows.start + ids.look_up(draft.table, column))
    return columns


def _index_ids(node_ids: Any, origin: str) -> Ids:
    """Indexes a data set's ids by their text. `origin` is what an error calls them."""
    cells = as_column(node_ids)
    if pa.types.is_nested(cells.type):  # such as networkx's tuples
        cells = list(map(str, node_ids))
    return Ids.from_table(Table.of(origin, {"id": cells}, []), 0)
