"""The ids of nodes and of graphs, which are text."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax.data._tables._table import Table, count_digits, first_true, likeness

_SPARSEST_LOOKUP = 16  # slots in a table of whole-number ids, for each id
MOST_NODES = 2**31 - 1


class Mentions:
    """A column of ids, parsed or hashed once. Whole numbers match much faster than text."""

    def __init__(self, cells: pa.ChunkedArray) -> None:
        self.cells, self.whole = cells, as_whole_numbers(cells)
        self._encoded: tuple[pa.Array, np.ndarray] | None = None

    @classmethod
    def of_table(cls, table: Table, column: int) -> "Mentions":
        cells = table.columns[column]
        integers = pa.types.is_integer(cells.type) and not cells.null_count
        return cls(cells if integers else table.text(column))

    def encoded(self) -> tuple[pa.Array, np.ndarray]:
        """The distinct ids as they first appear, and each cell's place among them."""
        if len(self.cells) == 0:
            return pa.array([], pa.string()), np.zeros(0, np.int32)
        if self._encoded is None:  # in Python 3.11 a cached_property would lock out other threads
            chunks = pc.dictionary_encode(self.cells).chunks
            places = np.concatenate([chunk.indices for chunk in chunks])
            self._encoded = chunks[-1].dictionary.cast(pa.string()), places
        return self._encoded


class Ids:
    """Distinct ids in the order of the nodes, or graphs. `origin` says where they came from."""

    def __init__(self, texts: pa.ChunkedArray, origin: str, of: str = "node") -> None:
        self.of = of
        if len(texts) > MOST_NODES:
            raise ValueError(
                f"{origin} has more than {MOST_NODES:,} nodes, which int32 cannot index"
            )
        self.texts, self.origin, self.whole = texts, origin, as_whole_numbers(texts)

    @classmethod
    def of_table(cls, table: Table, column: int, of: str = "node") -> "Ids":
        texts = filled(table, column, of)
        ids = cls(texts, table.name, of)
        firsts = ids._find(Mentions(texts))
        if (row := first_true(firsts != np.arange(len(texts)))) is not None:
            earlier = table.place(min(row, firsts[row]))
            table.refuse(
                max(row, firsts[row]),
                f"the {of} id {table.cell(row, column)!r} repeats that of {earlier}",
            )
        return ids

    @classmethod
    def mentioned_in(cls, columns: list[Mentions], origin: str) -> "Ids":
        """Whole numbers are sorted, and other ids come as they first appear."""
        numbers = [column.whole for column in columns if column.whole is not None]
        if len(numbers) < len(columns) or not any(map(len, numbers)):
            distinct = pc.unique(pa.chunked_array(in_threads(lambda c: c.encoded()[0], columns)))
            return cls(pa.chunked_array([distinct.filter(pc.not_equal(distinct, ""))]), origin)
        largest = max(int(each.max(initial=0)) for each in numbers)
        if largest < _SPARSEST_LOOKUP * sum(map(len, numbers)):
            present = np.zeros(largest + 1, bool)
            for each in numbers:
                present[each] = True
            whole = np.flatnonzero(present)
        else:
            whole = np.sort(pc.unique(np.concatenate(numbers, dtype=np.int64)))
        return cls(pa.chunked_array([whole]).cast(pa.string()), origin)

    def __len__(self) -> int:
        return len(self.texts)

    def __contains__(self, text: str) -> bool:
        return pc.index(self.texts, text).as_py() >= 0

    def has_all(self, cells: pa.ChunkedArray) -> bool:
        return bool((self._find(Mentions(cells)) >= 0).all())

    def look_up(self, table: Table, column: int, mentions: Mentions | None = None) -> np.ndarray:
        """The node that each row names. Pass the column's `mentions` if they are at hand."""
        nodes = self._find(mentions or Mentions.of_table(table, column))
        if (row := first_true(nodes < 0)) is not None:
            filled(table, column, self.of)
            count = np.count_nonzero(nodes < 0)
            others = f", like {count - 1:,} more in that column" if count > 1 else ""
            wanted = table.cell(row, column)
            twins = (x for x in self.texts[:100_000].to_pylist() if likeness(x) == likeness(wanted))
            hint = next((f"; {wanted!a} is not the same as {twin!a}" for twin in twins), "")
            table.refuse(row, f"the {self.of} {wanted!r} is not in {self.origin}{others}{hint}")
        return nodes

    def _find(self, mentions: Mentions) -> np.ndarray:
        """-1 for an unknown id."""
        if self._lookup is not None and mentions.whole is not None:
            return self._lookup.take(mentions.whole, mode="clip")
        distinct, places = mentions.encoded()
        return np.asarray(pc.index_in(distinct, self.texts.combine_chunks()).fill_null(-1))[places]

    @functools.cached_property
    def _lookup(self) -> np.ndarray | None:
        if self.whole is None or self.whole.max(initial=0) > _SPARSEST_LOOKUP * len(self):
            return None
        lookup = np.full(self.whole.max(initial=0) + 2, -1, np.int32)
        lookup[self.whole[::-1]] = np.arange(len(self))[::-1]
        return lookup


def as_whole_numbers(cells: pa.ChunkedArray) -> np.ndarray | None:
    """Only if each is written in the one plain way, so that "007" never becomes "7"."""
    if pa.types.is_integer(cells.type):
        whole = np.asarray(cells)
        fits = whole.min(initial=0) >= 0 and whole.max(initial=0) < 2**63
        return (whole.astype(np.int64) if whole.dtype == np.uint64 else whole) if fits else None
    if not pc.all(pc.ascii_is_decimal(cells), min_count=0).as_py():
        return None
    try:
        whole = np.asarray(cells.cast(pa.int64()))
    except pa.ArrowInvalid:
        return None
    length = pc.sum(pc.binary_length(cells), min_count=0).as_py()
    return whole if length == count_digits(whole) else None


def in_threads(function: Callable, *columns: Iterable) -> list:
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, *columns))


def filled(table: Table, column: int, of: str = "node") -> pa.ChunkedArray:
    texts = table.text(column)
    if (row := pc.index(texts, "").as_py()) >= 0:
        table.refuse(row, f"column {table.names[column]!r} has no {of} id")
    return texts
