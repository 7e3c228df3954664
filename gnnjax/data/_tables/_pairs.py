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
from gnnjax.data._tables._table import Key, Table, as_column, is_position, plain
from gnnjax.graph._check import count_nodes


def pairs_in(source: Any, dataset: Dataset, ends: tuple[Key | None, Key | None]) -> np.ndarray:
    own: Any = dataset.node_ids or np.arange(count_nodes(dataset.graph))
    cells = as_column(own)
    cells = list(map(str, own)) if pa.types.is_nested(cells.type) else cells
    ids = Ids.of_table(Table.of("the data set", {"id": cells}, []), 0)
    table = open_table("pairs", source, header_rule(ids, ends), [])
    # The names of the edge table's ends count here too: they may stand in either order.
    _, *earlier, _ = (dataset.schema or Schema()).chosen
    named = [x for x in earlier if x is not None and not is_position(x)]
    if ends == (None, None) and sum(table.known_as([plain(x)]) is not None for x in named) == 2:
        ends = named[0], named[1]
    pairs = EdgeTable(table, ids, *ends, "none")
    found = pairs.look_up(ids, pairs.mentions())
    report(table.notes)
    return np.stack(found, axis=1).astype(np.int32)
