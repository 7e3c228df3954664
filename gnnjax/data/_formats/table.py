"""Named columns that know where each row came from."""

import collections
import dataclasses
import numbers
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax.data._file import listed, option

Key = str | int  # a column's name, or its position from 0 or from the end
WEIGHTS = ("weight", "weights", "edgeweight")
NUMBER = re.compile(r"[+-]?(\d+([.,]\d+)*\.?|\.\d+)([eE][+-]?\d+)?")
# What graph databases put around a name: :START_ID(Person), weight:float, ~from.
_MARKUP = re.compile(r"^[:~]|(?<=id)\(.*\)$|:(int|long|short|byte|float|double|boolean|string)$")


@dataclasses.dataclass
class Table:
    """Columns from a text file are strings or integers. Others keep their types."""

    name: str
    names: list[str]
    columns: list[pa.ChunkedArray]
    notes: list[str]  # one list for all the tables of a data set
    has_header: bool = True
    line_of: Callable[[int], int] | None = None
    separator: str | None = None
    decimal: str | None = None  # this and the next as the user gave them
    day_first: bool | None = None
    frame: Any = None  # if it came from pandas
    nodes: "Table | None" = None  # this and the next three if a file of edges says them
    directed: bool | None = None
    is_matrix: bool = False
    first_side: int = 0  # so many nodes come first, and are of another kind than the rest
    has_parallel_edges: bool = False  # the format says that a repeated pair is another edge
    # What the format says of some columns: "categorical", "numeric", or why one is no feature.
    stated_roles: Mapping[int, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, name: str, columns: Mapping[str, Any], notes: list[str], **more: Any) -> "Table":
        return cls(
            name, list(map(str, columns)), [*map(as_column, columns.values())], notes, **more
        )

    def __len__(self) -> int:
        return len(self.columns[0])

    def place(self, row: Any) -> str:
        return f"row {row}" if self.line_of is None else f"line {self.line_of(int(row))}"

    def refuse(self, row: Any, message: str) -> NoReturn:
        raise ValueError(f"{self.name}, {self.place(row)}: {message}")

    def refuse_cell(self, row: Any, column: int, fault: str) -> NoReturn:
        self.refuse(row, f"{self.cell(row, column)!r} in column {self.names[column]!r} {fault}")

    def note(self, text: str) -> None:
        self.notes.append(f"{self.name}: {text}")

    def note_twins(self, what: str, names: Collection[str]) -> None:
        counts = collections.Counter(map(likeness, names))
        if twins := [name for name in names if counts[likeness(name)] > 1]:
            self.note(f"the {what} {listed(twins)} look alike, and were kept apart")

    def named(self, columns: Collection[int]) -> str:
        return listed([self.names[column] for column in columns])

    def text(self, column: int, rows: Any = None) -> pa.ChunkedArray:
        """With "" for a missing value."""
        cells = self.columns[column] if rows is None else self.columns[column].take(rows)
        try:
            if pa.types.is_floating(cells.type):  # a whole one is spelled as an integer is
                whole = pc.and_(pc.equal(cells, pc.floor(cells)), pc.less(pc.abs(cells), 2.0**63))
                digits = pc.if_else(whole, cells, None).cast(pa.int64(), safe=False)
                others = pc.if_else(pc.is_nan(cells), None, cells).cast(pa.string())
                cells = pc.coalesce(digits.cast(pa.string()), others)
            cells = cells.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise ValueError(
                f"{self.name}: column {self.names[column]!r} holds {cells.type}, which is neither "
                f"text nor numbers; convert it, or leave it out with {option('ignore')}"
            ) from None
        return cells.fill_null("") if cells.null_count else cells

    def sample(self, column: int, most: int = 20_000) -> set[str]:
        """The values in rows spread over the table. A column of lists has none."""
        if pa.types.is_nested(self.columns[column].type):
            return set()
        rows = np.arange(0, len(self), 1 + len(self) // most)
        return set(pc.unique(self.text(column, rows)).to_pylist()) - {""}

    def words(self, column: int) -> pa.ChunkedArray:
        """As `text`, with each accent spelled one way. Not for ids, which must never merge."""
        cells = self.text(column)
        if pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
            return cells
        distinct = pc.unique(cells)
        composed = pa.array(unicodedata.normalize("NFC", x) for x in distinct.to_pylist())
        return pc.take(composed, pc.index_in(cells, distinct))

    def cell(self, row: Any, column: int) -> str:
        return self.text(column)[int(row)].as_py()

    def find(self, argument: str, key: Key) -> int:
        """A name wins over a position. Case, spaces and punctuation count only to break a tie."""
        for same in (str, plain):
            found = [i for i, name in enumerate(self.names) if same(name) == same(key)]
            if len(found) > 1:
                raise ValueError(f"{self.name} has {len(found)} columns named {key!r}; rename them")
            if found and not (is_position(key) and (same is plain or not isinstance(key, str))):
                return found[0]
        if is_position(key) and -len(self.names) <= int(key) < len(self.names):
            return int(key) % len(self.names)
        has = f"{len(self.names)} columns and no header, so count from 0, or give -1 for the last"
        raise ValueError(
            f"{self.name} has no column {key!r} for {argument}; "
            f"it has {listed(self.names) if self.has_header else has}"
        )

    def known_as(self, names: Collection[str]) -> int | None:
        """The first column with one of these plain names."""
        return next((i for i, name in enumerate(self.names) if plain(name) in names), None)


def plain(name: Any) -> str:
    bare = re.sub(r"[\s_\-#.]", "", unicodedata.normalize("NFC", str(name))).casefold()
    return _MARKUP.sub("", bare)


def words_in(name: str) -> list[str]:
    """Of paperID or paper_id: paper and id."""
    return re.findall(r"[^\W_]+", _MARKUP.sub("", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def likeness(text: str) -> str:
    """Equal for texts that a reader could take for each other, such as 7, 07 and 7.0."""
    folded = unicodedata.normalize("NFKC", text).casefold().strip(" .")
    return re.sub(r"^\+?(-?)0*(\d+?)([.,]0+)?$", r"\1\2", folded)


def is_position(key: Any) -> bool:
    return isinstance(key, numbers.Integral) or bool(re.fullmatch(r"-?\d+", str(key)))


def first_true(flags: Any) -> int | None:
    flags = np.asarray(flags)
    return int(np.argmax(flags)) if flags.any() else None


def factorize(cells: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Each cell's index among the distinct values. Those are sorted, as numbers if they all are."""
    values = pc.unique(cells).to_pylist()
    numeric = all(re.fullmatch(r"(-?\d+(\.\d+)?)?", value) for value in values)
    values.sort(key=lambda value: (float(value or 0) if numeric else 0, value))
    return np.asarray(pc.index_in(cells, pa.array(values, pa.string()))), values


def as_column(values: Any) -> pa.ChunkedArray:
    """From Arrow, a list or a pandas series, in which None and NaN are missing."""
    try:
        array = (
            values if isinstance(values, pa.ChunkedArray) else pa.array(values, from_pandas=True)
        )
    except (pa.ArrowException, OverflowError):  # objects of several types; only NaN is not itself
        array = pa.array([None if x is None or x != x else str(x) for x in values], pa.string())
    array = pa.chunked_array([array]) if isinstance(array, pa.Array) else array
    array = array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array
    return array.cast(pa.string()) if pa.types.is_string_view(array.type) else array
