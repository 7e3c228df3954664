"""A table of pairs of a data set's nodes."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa

from gnnjax.data._dataset import Dataset
from gnnjax.data._file import as_file, content_of
from gnnjax.data._schema import Schema
from gnnjax.data._tables._edges import EdgeTable, header_rule
from gnnjax.data._tables._ids import Ids
from gnnjax.data._tables._parse import parse
from gnnjax.data._tables._table import Key, Table, as_column, from_frame, is_position, plain
from gnnjax.graph._check import count_nodes


def pairs_in(source: Any, dataset: Dataset, ends: tuple[Key | None, Key | None]) -> np.ndarray:
    own: Any = dataset.node_ids or np.arange(count_nodes(dataset.graph))
    cells = as_column(own)
    cells = as_column(list(map(str, own))) if pa.types.is_nested(cells.type) else cells
    ids, notes = Ids.of_table(Table("the data set", ["id"], [cells]), 0), list[str]()
    if hasattr(source, "iloc"):
        table = from_frame("pairs", source)
    else:
        file = as_file("pairs", source)
        table = parse(file, content_of(file), header_rule(ids, ends), notes, integers=True)
    # The names of the edge table's ends count here too: they may stand in either order.
    _, *earlier, _ = (dataset.schema or Schema()).chosen
    named = [x for x in earlier if x is not None and not is_position(x)]
    if ends == (None, None) and sum(table.known_as([plain(x)]) is not None for x in named) == 2:
        ends = named[0], named[1]
    found = EdgeTable(table, *ends, "none", notes).look_up(ids)
    for note in notes:
        logging.getLogger("gnnjax").warning(note)
    return np.stack(found, axis=1).astype(np.int32)
