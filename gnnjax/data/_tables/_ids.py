"""Node ids, which are text."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax.data._tables._table import Table, first_true, likeness

_SPARSEST_LOOKUP = 16  # slots in a table of whole-number ids, for each id
MOST_NODES = 2**31 - 1


class Ids:
    """Distinct ids in the order of the nodes. `origin` says where they came from."""

    def __init__(self, texts: pa.ChunkedArray, origin: str) -> None:
        if len(texts) > MOST_NODES:
            raise ValueError(
                f"{origin} has more than {MOST_NODES:,} nodes, which int32 cannot index"
            )
        self.texts, self.origin, self.whole = texts, origin, as_whole_numbers(texts)

    @classmethod
    def of_table(cls, table: Table, column: int) -> "Ids":
        texts = _filled(table, column)
        ids = cls(texts, table.name)
        firsts = ids._find(texts)
        if (row := first_true(firsts != np.arange(len(texts)))) is not None:
            earlier = table.place(min(row, firsts[row]))
            table.refuse(
                max(row, firsts[row]),
                f"the node id {table.cell(row, column)!r} repeats that of {earlier}",
            )
        return ids

    @classmethod
    def mentioned_in(cls, columns: list[pa.ChunkedArray], origin: str) -> "Ids":
        """Whole numbers are sorted, and other ids come as they first appear."""
        cells = pa.chunked_array(
            [chunk for column in columns for chunk in column.chunks], pa.string()
        )
        if (whole := as_whole_numbers(cells)) is None or len(whole) == 0:
            distinct = pc.unique(cells)
            return cls(pa.chunked_array([distinct.filter(pc.not_equal(distinct, ""))]), origin)
        if whole.max() < _SPARSEST_LOOKUP * len(whole):
            present = np.zeros(whole.max() + 1, bool)
            present[whole] = True
            whole = np.flatnonzero(present)
        else:
            whole = np.sort(pc.unique(whole))
        return cls(pa.chunked_array([whole]).cast(pa.string()), origin)

    def __len__(self) -> int:
        return len(self.texts)

    def __contains__(self, text: str) -> bool:
        return pc.index(self.texts, text).as_py() >= 0

    def has_all(self, cells: pa.ChunkedArray) -> bool:
        return bool((self._find(cells) >= 0).all())

    def look_up(self, table: Table, column: int) -> np.ndarray:
        """The node that each row names."""
        nodes = self._find(table.text(column))
        if (row := first_true(nodes < 0)) is not None:
            _filled(table, column)
            count = np.count_nonzero(nodes < 0)
            others = f", like {count - 1:,} more in that column" if count > 1 else ""
            wanted = table.cell(row, column)
            twins = (x for x in self.texts[:100_000].to_pylist() if likeness(x) == likeness(wanted))
            hint = next((f"; {wanted!a} is not the same as {twin!a}" for twin in twins), "")
            table.refuse(row, f"the node {wanted!r} is not in {self.origin}{others}{hint}")
        return nodes

    def _find(self, cells: pa.ChunkedArray) -> np.ndarray:
        """-1 for an unknown id. Whole numbers are several times faster to match than text."""
        if self._lookup is not None and (whole := as_whole_numbers(cells)) is not None:
            return self._lookup.take(whole, mode="clip")
        return np.asarray(pc.index_in(cells, self.texts.combine_chunks()).fill_null(-1))

    @functools.cached_property
    def _lookup(self) -> np.ndarray | None:
        if self.whole is None or self.whole.max(initial=0) > _SPARSEST_LOOKUP * len(self):
            return None
        lookup = np.full(self.whole.max(initial=0) + 2, -1, np.int32)
        lookup[self.whole[::-1]] = np.arange(len(self))[::-1]
        return lookup


def as_whole_numbers(cells: pa.ChunkedArray) -> np.ndarray | None:
    """Only if each is written in the one plain way, so that "007" never becomes "7"."""
    if not pc.all(pc.ascii_is_decimal(cells), min_count=0).as_py():
        return None
    try:
        whole = np.asarray(cells.cast(pa.int64()))
    except pa.ArrowInvalid:
        return None
    digits = len(whole) + sum(
        np.count_nonzero(whole >= 10**n) for n in range(1, len(str(whole.max(initial=0))))
    )
    return whole if digits == pc.sum(pc.binary_length(cells), min_count=0).as_py() else None


def _filled(table: Table, column: int) -> pa.ChunkedArray:
    texts = table.text(column)
    if (row := pc.index(texts, "").as_py()) >= 0:
        table.refuse(row, f"column {table.names[column]!r} has no node id")
    return texts
