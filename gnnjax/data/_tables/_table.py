"""Named columns that know where each row came from."""

import dataclasses
import numbers
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax.data._file import option

Key = str | int  # a column's name, or its position from 0 or from the end


@dataclasses.dataclass
class Table:
    """Columns from a text file are strings or integers; Parquet and pandas keep their types."""

    name: str
    names: list[str]
    columns: list[pa.ChunkedArray]
    has_header: bool = True
    line_of: Callable[[int], int] | None = None
    decimal: str | None = None  # as the user gave it
    separator: str | None = None

    def __len__(self) -> int:
        return len(self.columns[0])

    def place(self, row: Any) -> str:
        return f"row {row}" if self.line_of is None else f"line {self.line_of(int(row))}"

    def refuse(self, row: Any, message: str) -> NoReturn:
        raise ValueError(f"{self.name}, {self.place(row)}: {message}")

    def text(self, column: int) -> pa.ChunkedArray:
        """With "" for a missing value."""
        cells = self.columns[column]
        try:
            if pa.types.is_floating(cells.type):
                cells = pc.if_else(pc.is_nan(cells), None, cells)
            cells = cells.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise ValueError(
                f"{self.name}: column {self.names[column]!r} holds {cells.type}, which is neither "
                f"text nor numbers; convert it, or leave it out with {option('ignore')}"
            ) from None
        return cells.fill_null("") if cells.null_count else cells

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
    return re.sub(r"[\s_\-#.]", "", unicodedata.normalize("NFC", str(name))).casefold()


def likeness(text: str) -> str:
    """Equal for texts that a reader could take for each other."""
    return unicodedata.normalize("NFKC", text).casefold().strip(" .")


def is_position(key: Any) -> bool:
    return isinstance(key, numbers.Integral) or bool(re.fullmatch(r"-?\d+", str(key)))


def listed(names: Sequence[Any], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def first_true(flags: Any) -> int | None:
    flags = np.asarray(flags)
    return int(np.argmax(flags)) if flags.any() else None


def count_digits(whole: np.ndarray) -> int:
    """Of all these numbers, none negative, written in the plain way."""
    powers = range(1, len(str(whole.max(initial=0))))
    return len(whole) + sum(int(np.count_nonzero(whole >= 10**n)) for n in powers)


def factorize(cells: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Each cell's index among the distinct values. Those are sorted, as numbers if they all are."""
    values = pc.unique(cells).to_pylist()
    numeric = all(re.fullmatch(r"(-?\d+(\.\d+)?)?", value) for value in values)
    values.sort(key=lambda value: (float(value or 0) if numeric else 0, value))
    return np.asarray(pc.index_in(cells, pa.array(values, pa.string()))), values


def from_frame(name: str, frame: Any) -> Table:
    if frame.shape[1] == 0:
        raise ValueError(f"{name} has no columns")
    columns = [as_column(frame.iloc[:, index]) for index in range(frame.shape[1])]
    return Table(name, list(map(str, frame.columns)), columns)


def as_column(values: Any) -> pa.ChunkedArray:
    """From a list or a pandas series, in which None and NaN are missing."""
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of several types
        cells = (
            x if x is None or x != x else str(x) for x in values
        )  # only NaN differs from itself
        array = pa.array(list(cells), pa.string(), from_pandas=True)
    return decoded(array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array]))


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
