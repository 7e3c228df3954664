"""The ids of nodes and of graphs, which are text."""

import functools
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax.data._formats.table import Table, find_first_true, likeness

MOST_NODES = 2**31 - 1
_SPARSEST_LOOKUP = 16  # slots in a table of whole-number ids, for each id
# What fills a 64-bit word behind a text of each length. No UTF-8 holds the byte 255.
_PADDING = np.array([2**64 - 256**length for length in range(9)], np.uint64)


class Mentions:
    """A column of ids that may repeat, parsed or hashed once.

    Attributes:
        cells: The ids, as strings or integers.
        whole: The ids as integers, which match much faster than text, or None if any is not one.
    """

    def __init__(self, cells: pa.ChunkedArray) -> None:
        self.cells = cells
        self.whole = as_whole_numbers(cells)
        self._encoded: tuple[pa.Array, np.ndarray] | None = None

    @classmethod
    def from_table(cls, table: Table, column: int) -> "Mentions":
        """Returns the ids in a table's column."""
        _refuse_rounded_floats(table, column)
        cells = table.columns[column]
        if pa.types.is_integer(cells.type) and not cells.null_count:
            return cls(cells)
        return cls(table.text(column))

    def encoded(self) -> tuple[pa.Array, np.ndarray]:
        """Returns the distinct ids as they first appear, and each cell's index among them."""
        # In Python 3.11 a cached_property would lock out other threads.
        if self._encoded is None:
            self._encoded = encode(self.cells)
        return self._encoded


class Ids:
    """Distinct ids, in the order of the nodes or of the graphs.

    Attributes:
        texts: The ids.
        origin: The name of the table that they came from, for messages.
        of: "node" or "graph", for messages.
        whole: The ids as integers, or None if any is not one.
    """

    def __init__(self, texts: pa.ChunkedArray, origin: str, of: str = "node") -> None:
        if len(texts) > MOST_NODES:
            raise ValueError(
                f"{origin} has more than {MOST_NODES:,} nodes, which int32 cannot index"
            )
        self.texts = texts
        self.origin = origin
        self.of = of
        self.whole = as_whole_numbers(texts)
        # For the columns that these ids were collected from, the node of each distinct id.
        self._known: dict[Mentions, np.ndarray] = {}

    @classmethod
    def from_table(cls, table: Table, column: int, of: str = "node") -> "Ids":
        """Returns the ids in a column that has one for each row, and rejects a gap or a repeat."""
        texts = read_ids(table, column, of)
        ids = cls(texts, table.name, of)
        first_rows = ids._find(Mentions(texts))
        row = find_first_true(first_rows != np.arange(len(texts)))
        if row is not None:
            earlier = table.place(first_rows[row])
            table.refuse(row, f"the {of} id {table.cell(row, column)!r} repeats that of {earlier}")
        return ids

    @classmethod
    def from_mentions(cls, columns: list[Mentions], origin: str) -> "Ids":
        """Returns the ids in these columns: sorted if all are whole, else as they first appear."""
        integers = [column.whole for column in columns if column.whole is not None]
        has_integers = any(map(len, integers))
        if has_integers and len(integers) == len(columns):
            return cls(pa.chunked_array([_sort_distinct(integers)]).cast(pa.string()), origin)

        per_column = map_in_threads(lambda column: column.encoded()[0], columns)
        if has_integers:
            _refuse_floats_beside_integers(per_column, origin)
        distinct, codes = encode(pa.chunked_array(per_column))
        ids = cls(pa.chunked_array([distinct.filter(pc.not_equal(distinct, ""))]), origin)
        if len(ids) == len(distinct):  # the codes are the nodes, so nothing is hashed again
            ends = np.cumsum([len(each) for each in per_column])
            ids._known = dict(zip(columns, np.split(codes, ends[:-1]), strict=True))
        return ids

    def __len__(self) -> int:
        return len(self.texts)

    def __contains__(self, text: str) -> bool:
        return pc.index(self.texts, text).as_py() >= 0

    def measure_share(self, texts: Collection[str]) -> float:
        """Returns the fraction of these texts that are ids, from 0 to 1."""
        nodes = self._find(Mentions(pa.chunked_array([list(texts)], pa.string())))
        return np.count_nonzero(nodes >= 0) / max(len(texts), 1)

    def note_twins(self, table: Table) -> None:
        """Notes ids such as 2 and 2.0, which one tool's spelling may have made two nodes."""
        is_odd = pc.match_substring_regex(self.texts, r"^([+0]\d+|-?\d+[.,]0+)$")
        odd = self.texts.filter(is_odd)[:1000].to_pylist()
        if odd:
            is_twin = pc.is_in(self.texts, pa.array(map(likeness, odd), pa.string()))
            table.note_twins("ids", sorted(odd + self.texts.filter(is_twin).to_pylist()))

    def look_up(self, table: Table, column: int, mentions: Mentions | None = None) -> np.ndarray:
        """Returns the index of the node that each row names, and rejects an unknown id.

        Pass the column's `mentions` if they are at hand, to save parsing it again.
        """
        nodes = self._find(mentions or Mentions.from_table(table, column))
        row = find_first_true(nodes < 0)
        if row is None:
            return nodes

        read_ids(table, column, self.of)  # an empty cell has a message of its own
        wanted = table.cell(row, column)
        message = f"the {self.of} {wanted!r} is not in {self.origin}"
        num_others = np.count_nonzero(nodes < 0) - 1
        if num_others:
            message += f", nor are {num_others:,} more in that column"
        for text in self.texts[:100_000].to_pylist():
            if likeness(text) == likeness(wanted):
                message += f"; {wanted!a} is not the same as {text!a}"
                break
        table.refuse(row, message)

    def _find(self, mentions: Mentions) -> np.ndarray:
        """Returns each mention's index among the ids, the first if it repeats, or -1 if unknown."""
        if self._lookup is not None and mentions.whole is not None:
            return self._lookup.take(mentions.whole, mode="clip")
        distinct, indices = mentions.encoded()
        if mentions in self._known:
            return self._known[mentions].take(indices)

        # Encoded together, a mention gets the same code as its id.
        _, codes = encode(pa.chunked_array([*self.texts.chunks, distinct]))
        own_codes = codes[: len(self)]
        mentioned_codes = codes[len(self) :]
        node_of_code = np.full(len(codes), -1, np.int32)
        node_of_code[own_codes[::-1]] = np.arange(len(self))[::-1]  # backwards, so the first wins
        return node_of_code[mentioned_codes].take(indices)

    @functools.cached_property
    def _lookup(self) -> np.ndarray | None:
        """The node of each whole number, or -1; None unless the ids are whole and fairly dense.

        Its last slot is -1, for all larger numbers.
        """
        if self.whole is None:
            return None
        largest = int(self.whole.max(initial=0))
        if largest > _SPARSEST_LOOKUP * len(self):
            return None
        lookup = np.full(largest + 2, -1, np.int32)
        lookup[self.whole[::-1]] = np.arange(len(self))[::-1]  # backwards, so the first wins
        return lookup


def as_whole_numbers(cells: pa.ChunkedArray) -> np.ndarray | None:
    """Returns the cells as integers from 0 up, or None unless each is written in the plain way.

    So "007" never becomes 7.
    """
    if pa.types.is_integer(cells.type):
        whole = np.asarray(cells)
        if not (whole.min(initial=0) >= 0 and whole.max(initial=0) < 2**63):  # also with NaN
            return None
        if whole.dtype == np.uint64:
            return whole.astype(np.int64)
        return whole

    for chunk in cells.chunks:  # one at a time, so that text is found out early
        if not pc.all(pc.ascii_is_decimal(chunk), min_count=0).as_py():
            return None
    try:
        whole = np.asarray(cells.cast(pa.int64()))
    except pa.ArrowInvalid:
        return None
    starting_with_zero = cells.filter(pc.starts_with(cells, "0"))
    if not pc.all(pc.equal(starting_with_zero, "0"), min_count=0).as_py():
        return None
    return whole


def encode(cells: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Returns the distinct ids as strings in the order they appear, and each cell's index there."""
    if len(cells) == 0:
        return pa.array([], pa.string()), np.zeros(0, np.int32)
    keys = cells
    if pa.types.is_string(cells.type) and pc.max(pc.binary_length(cells)).as_py() <= 8:
        keys = pa.chunked_array([_pack_into_words(chunk) for chunk in cells.chunks if len(chunk)])
    indices = np.concatenate([chunk.indices for chunk in pc.dictionary_encode(keys).chunks])
    # Arrow numbers the keys as they appear, so an id is new wherever the highest index grows.
    highest = np.maximum.accumulate(indices)
    is_new = np.append(True, highest[1:] != highest[:-1])
    return cells.filter(is_new).cast(pa.string()).combine_chunks(), indices


def read_ids(table: Table, column: int, of: str = "node") -> pa.ChunkedArray:
    """Returns a column of ids as text, and rejects an empty cell. `of` says whose ids they are."""
    _refuse_rounded_floats(table, column)
    texts = table.text(column)
    row = pc.index(texts, "").as_py()
    if row >= 0:
        table.refuse(row, f"column {table.names[column]!r} has no {of} id")
    return texts


def map_in_threads(function: Callable, *columns: Iterable) -> list:
    """Returns `map(function, *columns)` as a list, in two threads, as Arrow and NumPy allow."""
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, *columns))


def _sort_distinct(columns: list[np.ndarray]) -> np.ndarray:
    """Returns the distinct numbers in these columns of integers from 0 up, sorted."""
    largest = max(int(column.max(initial=0)) for column in columns)
    if largest >= _SPARSEST_LOOKUP * sum(map(len, columns)):
        return np.sort(pc.unique(np.concatenate(columns, dtype=np.int64)))
    is_present = np.zeros(largest + 1, bool)  # much faster than hashing
    for column in columns:
        is_present[column] = True
    return np.flatnonzero(is_present)


def _pack_into_words(texts: pa.StringArray) -> np.ndarray:
    """Packs each text, which must have at most 8 bytes, into a uint64, which hashes much faster.

    Two texts get the same number only if they are equal.
    """
    _, offsets, letters = texts.buffers()
    starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    padded = bytes(letters or b"") + bytes(8)
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))  # one at each byte
    # Bytes past a text's end become 0xFF, which UTF-8 never uses.
    return words[starts[:-1]] | _PADDING.take(np.diff(starts))


def _refuse_floats_beside_integers(per_column: list[pa.Array], origin: str) -> None:
    """Rejects any of these columns of distinct ids whose ids are all written like 7.0.

    The caller must have found that another column's are integers. `origin` names the table.
    """
    for distinct in per_column:
        if pc.all(pc.match_substring_regex(distinct, r"^\d+\.0$")).as_py():
            raise ValueError(
                f"{origin}: one column writes its ids as floats, such as {distinct[0].as_py()!r}, "
                "and another as integers; write both in the same way"
            )


def _refuse_rounded_floats(table: Table, column: int) -> None:
    """Rejects floats so large that they skip whole numbers, since two ids may have become one."""
    cells = table.columns[column]
    if not pa.types.is_floating(cells.type):
        return
    values = np.asarray(cells)
    largest_exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
    row = find_first_true(abs(values) > largest_exact)
    if row is not None:
        table.refuse_cell(
            row,
            column,
            "is a float too large to hold an id exactly; store the ids as integers or text",
        )
