"""The ids of nodes and of graphs, which are text."""

import functools
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax.data._formats.table import Table, first_true, likeness

_SPARSEST_LOOKUP = 16  # slots in a table of whole-number ids, for each id
MOST_NODES = 2**31 - 1
# What fills a 64-bit word behind a text of each length. No UTF-8 holds the byte 255.
_PADDING = np.array([2**64 - 256**length for length in range(9)], np.uint64)


class Mentions:
    """A column of ids, parsed or hashed once. Whole numbers match much faster than text."""

    def __init__(self, cells: pa.ChunkedArray) -> None:
        self.cells, self.whole = cells, as_whole_numbers(cells)
        self._encoded: tuple[pa.Array, np.ndarray] | None = None

    @classmethod
    def of_table(cls, table: Table, column: int) -> "Mentions":
        cells = table.columns[column]
        _check_exact(table, column)
        integers = pa.types.is_integer(cells.type) and not cells.null_count
        return cls(cells if integers else table.text(column))

    def encoded(self) -> tuple[pa.Array, np.ndarray]:
        # In Python 3.11 a cached_property would lock out other threads.
        self._encoded = self._encoded or encode(self.cells)
        return self._encoded


class Ids:
    """Distinct ids in the order of the nodes, or graphs. `origin` says where they came from."""

    def __init__(self, texts: pa.ChunkedArray, origin: str, of: str = "node") -> None:
        self.of, self._known = of, dict[Mentions, np.ndarray]()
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
            own = in_threads(lambda column: column.encoded()[0], columns)
            for each in own if any(map(len, numbers)) else ():
                if pc.all(pc.match_substring_regex(each, r"^\d+\.0$")).as_py():
                    raise ValueError(
                        f"{origin}: one column writes its ids as floats, such as "
                        f"{each[0].as_py()!r}, and another as integers; write them one way"
                    )
            distinct, codes = encode(pa.chunked_array(own))
            ids = cls(pa.chunked_array([distinct.filter(pc.not_equal(distinct, ""))]), origin)
            if len(ids) == len(distinct):  # so there is no need to hash them again
                parts = np.split(codes, np.cumsum([*map(len, own)]))
                ids._known = dict(zip(columns, parts, strict=False))
            return ids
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

    def share_of(self, texts: Collection[str]) -> float:
        """How many of these are ids, from 0 to 1."""
        cells = pa.chunked_array([list(texts)], pa.string())
        return np.count_nonzero(self._find(Mentions(cells)) >= 0) / max(len(texts), 1)

    def note_twins(self, table: Table) -> None:
        """A tool that writes 2 as 2.0 in one column makes two nodes of one."""
        odd = self.texts.filter(pc.match_substring_regex(self.texts, r"^([+0]\d+|-?\d+[.,]0+)$"))
        if spelled := odd[:1000].to_pylist():
            plain = pc.is_in(self.texts, pa.array(map(likeness, spelled), pa.string()))
            table.note_twins("ids", sorted(spelled + self.texts.filter(plain).to_pylist()))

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
        if mentions in self._known:
            return self._known[mentions].take(places)
        _, codes = encode(pa.chunked_array([*self.texts.chunks, distinct]))
        nodes = np.full(len(codes), -1, np.int32)
        nodes[codes[: len(self)][::-1]] = np.arange(len(self))[::-1]
        return nodes[codes[len(self) :]].take(places)

    @functools.cached_property
    def _lookup(self) -> np.ndarray | None:
        if self.whole is None or self.whole.max(initial=0) > _SPARSEST_LOOKUP * len(self):
            return None
        lookup = np.full(int(self.whole.max(initial=0)) + 2, -1, np.int32)
        lookup[self.whole[::-1]] = np.arange(len(self))[::-1]
        return lookup


def as_whole_numbers(cells: pa.ChunkedArray) -> np.ndarray | None:
    """Only if each is written in the one plain way, so that "007" never becomes "7"."""
    if pa.types.is_integer(cells.type):
        whole = np.asarray(cells)
        fits = whole.min(initial=0) >= 0 and whole.max(initial=0) < 2**63
        return (whole.astype(np.int64) if whole.dtype == np.uint64 else whole) if fits else None
    if not all(pc.all(pc.ascii_is_decimal(x), min_count=0).as_py() for x in cells.chunks):
        return None
    try:
        whole = np.asarray(cells.cast(pa.int64()))
    except pa.ArrowInvalid:
        return None
    zeros = cells.filter(pc.starts_with(cells, "0"))
    return whole if pc.all(pc.equal(zeros, "0"), min_count=0).as_py() else None


def encode(cells: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct ids as they first appear, and each cell's place among them."""
    if len(cells) == 0:
        return pa.array([], pa.string()), np.zeros(0, np.int32)
    keys = cells
    if pa.types.is_string(cells.type) and pc.max(pc.binary_length(cells)).as_py() <= 8:
        keys = pa.chunked_array([_as_words(chunk) for chunk in cells.chunks if len(chunk)])
    places = np.concatenate([chunk.indices for chunk in pc.dictionary_encode(keys).chunks])
    highest = np.maximum.accumulate(places)
    firsts = np.append(True, highest[1:] != highest[:-1])
    return cells.filter(firsts).cast(pa.string()).combine_chunks(), places


def _as_words(texts: pa.StringArray) -> np.ndarray:
    """Short texts as 64-bit numbers, which hash three times as fast."""
    _, offsets, letters = texts.buffers()
    starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    padded = bytes(letters or b"") + bytes(8)
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))  # one at each byte
    return words[starts[:-1]] | _PADDING.take(np.diff(starts))


def in_threads(function: Callable, *columns: Iterable) -> list:
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, *columns))


def _check_exact(table: Table, column: int) -> None:
    """Floats skip whole numbers beyond their digits, so two ids may have become one."""
    if pa.types.is_floating((cells := table.columns[column]).type):
        values = np.asarray(cells)
        if (row := first_true(abs(values) > 2.0 ** (np.finfo(values.dtype).nmant + 1))) is not None:
            table.refuse_cell(row, column, "is a rounded float; store the ids as integers or text")


def filled(table: Table, column: int, of: str = "node") -> pa.ChunkedArray:
    _check_exact(table, column)
    texts = table.text(column)
    if (row := pc.index(texts, "").as_py()) >= 0:
        table.refuse(row, f"column {table.names[column]!r} has no {of} id")
    return texts
