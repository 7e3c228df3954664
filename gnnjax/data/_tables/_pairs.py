"""A table of pairs of a data set's nodes."""

from typing import Any

import numpy as np
import pyarrow as pa

from gnnjax.data._dataset import Dataset
from gnnjax.data._file import report
from gnnjax.data._schema import Schema
from gnnjax.data._tables._edges import EdgeTable, header_rule
from gnnjax.data._tables._formats import open_table
from gnnjax.data._tables._ids import Ids
from gnnjax.data._tables._kinds import type_in
from gnnjax.data._tables._table import Key, Table, as_column, is_position, plain
from gnnjax.graph._check import count_nodes


def pairs_in(source: Any, dataset: Dataset, ends: tuple[Key | None, Key | None]) -> np.ndarray:
    own: Any = dataset.node_ids or np.arange(count_nodes(dataset.graph))

    def ids_in(rows: range, origin: str) -> Ids:
        cells = as_column(some := own[rows.start : rows.stop])
        cells = list(map(str, some)) if pa.types.is_nested(cells.type) else cells
        return Ids.of_table(Table.of(origin, {"id": cells}, []), 0)

    # A file that states its two sides has ids that are distinct across them.
    types = dataset.types if dataset.types and len(set(map(str, own))) < len(own) else None
    ids = None if types else ids_in(range(len(own)), "the data set")
    usual, names = header_rule(ids, ends), types.nodes if types else ()
    rule = usual._replace(names=lambda row: usual.names(row) or bool(type_in(row[0], names)))
    table = open_table("pairs", source, rule, [])
    # The names of the edge table's ends count here too: they may stand in either order.
    _, *earlier, _ = (dataset.schema or Schema()).chosen
    named = [x for x in earlier if x is not None and not is_position(x)]
    if ends == (None, None) and sum(table.known_as([plain(x)]) is not None for x in named) == 2:
        ends = named[0], named[1]
    pairs = EdgeTable(table, ids, *ends, "none")
    if ids is not None:
        found = pairs.look_up(ids, pairs.mentions())
    elif types is not None:
        said = [type_in(table.names[column], names) or "" for column in pairs.ends]
        kinds = said if all(said) else types.edges[0][::2]
        found = [
            ids_in(types.rows(name), f"the type {name!r}").look_up(table, end) + types.rows(name)[0]
            for name, end in zip(kinds, pairs.ends, strict=True)
        ]
    report(table.notes)
    return np.stack(found, axis=1).astype(np.int32)
