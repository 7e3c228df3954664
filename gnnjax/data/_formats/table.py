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
BYTES_PER_NODE = 300  # of memory, with its id as text
NUMBER = re.compile(r"[+-]?(\d+([.,]\d+)*\.?|\.\d+)([eE][+-]?\d+)?")
# What graph databases put around a name: :START_ID(Person), weight:float, ~from.
_MARKUP = re.compile(r"^[:~]|(?<=id)\(.*\)$|:(int|long|short|byte|float|double|boolean|string)$")


@dataclasses.dataclass
class Table:
    """A file's or a frame's columns, with what its format says about them.

    Attributes:
        name: What messages call the table.
        names: The columns' names, which are "column 0" and so on if there is no header.
        columns: Strings or integers if they come from delimited text. Others keep their types.
        notes: What the user is told. All the tables of a data set share one list.
        has_header: Whether the names come from the file.
        line_of: Gives a row's line in the file, or is None if the format has no lines.
        separator: What stood between the cells, in delimited text.
        decimal: The decimal mark, if the user gave it.
        day_first: Whether dates have the day first, if the user said so.
        frame: The pandas frame that the table came from, if any.
        nodes: The table of nodes, if a file of edges lists or counts them.
        directed: Whether the edges are directed, if the file says so.
        is_matrix: Whether the endpoints are a matrix's row and column numbers, from 1.
        first_side: How many nodes come first and are of another type than the rest.
        has_parallel_edges: Whether the format says that a repeated pair is another edge.
        stated_roles: By position, what the format says of some columns: "categorical", "numeric",
            or why one is no feature.
        predates_layouts: Whether the table is for a run that was saved with no layout, so that its
            dates must be read as they were then.
    """

    name: str
    names: list[str]
    columns: list[pa.ChunkedArray]
    notes: list[str]
    has_header: bool = True
    line_of: Callable[[int], int] | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    frame: Any = None
    nodes: "Table | None" = None
    directed: bool | None = None
    is_matrix: bool = False
    first_side: int = 0
    has_parallel_edges: bool = False
    stated_roles: Mapping[int, str] = dataclasses.field(default_factory=dict)
    predates_layouts: bool = False

    @classmethod
    def of(cls, name: str, columns: Mapping[str, Any], notes: list[str], **more: Any) -> "Table":
        """Returns a table of lists or arrays that are given by name. `more` sets other fields."""
        names = [str(key) for key in columns]
        arrays = [as_column(values) for values in columns.values()]
        return cls(name, names, arrays, notes, **more)

    def __len__(self) -> int:
        return len(self.columns[0])

    def place(self, row: Any) -> str:
        """Returns where a row is, for a message: "line 7", or "row 5" if there are no lines."""
        if self.line_of is None:
            return f"row {row}"
        return f"line {self.line_of(int(row))}"

    def refuse(self, row: Any, message: str) -> NoReturn:
        """Raises a ValueError that names the table and the row before the message."""
        raise ValueError(f"{self.name}, {self.place(row)}: {message}")

    def refuse_cell(self, row: Any, column: int, fault: str) -> NoReturn:
        """Raises a ValueError that quotes a cell. `fault` goes on from it: "is not a number"."""
        self.refuse(row, f"{self.cell(row, column)!r} in column {self.names[column]!r} {fault}")

    def note(self, text: str) -> None:
        """Adds a note for the user, under the table's name."""
        self.notes.append(f"{self.name}: {text}")

    def note_twins(self, what: str, names: Collection[str]) -> None:
        """Notes the `names` that look alike, such as 7 and 7.0. `what` they are is a plural."""
        counts = collections.Counter(map(likeness, names))
        twins = [name for name in names if counts[likeness(name)] > 1]
        if twins:
            self.note(f"the {what} {listed(twins)} look alike, but were treated as distinct")

    def named(self, columns: Collection[int]) -> str:
        """Returns these columns' names as a list for a message."""
        return listed([self.names[column] for column in columns])

    def text(self, column: int, rows: Any = None) -> pa.ChunkedArray:
        """Returns a column, or these `rows` of it, as strings, with "" for a missing value."""
        cells = self.columns[column]
        if rows is not None:
            cells = cells.take(rows)
        try:
            if pa.types.is_floating(cells.type):
                cells = _spell_floats(cells)
            cells = cells.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise ValueError(
                f"{self.name}: column {self.names[column]!r} holds {cells.type}, which is neither "
                f"text nor numbers; convert it, or leave it out with {option('ignore')}"
            ) from None
        if cells.null_count:
            cells = cells.fill_null("")
        return cells

    def sample(self, column: int, most: int = 20_000) -> set[str]:
        """Returns the non-empty texts in up to `most` evenly spread rows. Lists give none."""
        if pa.types.is_nested(self.columns[column].type):
            return set()
        rows = np.arange(0, len(self), 1 + len(self) // most)
        return set(pc.unique(self.text(column, rows)).to_pylist()) - {""}

    def words(self, column: int) -> pa.ChunkedArray:
        """Returns `text` with each accent spelled one way. It is not for ids, which never merge."""
        cells = self.text(column)
        if pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
            return cells
        distinct = pc.unique(cells)
        composed = pa.array(unicodedata.normalize("NFC", x) for x in distinct.to_pylist())
        return pc.take(composed, pc.index_in(cells, distinct))

    def cell(self, row: Any, column: int) -> str:
        """Returns one cell's text."""
        return self.text(column)[int(row)].as_py()

    def find(self, argument: str, key: Key) -> int:
        """Returns the position of the column that `key` names or counts, or rejects the `argument`.

        A name wins over a position. Case, spaces and punctuation count only to break a tie.
        """
        exact = self._find_only(key, str)
        if exact is not None and isinstance(key, str):
            return exact
        loose = self._find_only(key, plain)
        if is_position(key):
            if -len(self.names) <= int(key) < len(self.names):
                return int(key) % len(self.names)
        elif loose is not None:
            return loose

        if self.has_header:
            has = listed(self.names)
        else:
            has = (
                f"{len(self.names)} columns and no header, so count from 0, or give -1 for the last"
            )
        raise ValueError(f"{self.name} has no column {key!r} for {argument}; it has {has}")

    def find_named(self, names: Collection[str]) -> int | None:
        """Returns the position of the first column with one of these `plain` names, or None."""
        return next((i for i, name in enumerate(self.names) if plain(name) in names), None)

    def _find_only(self, key: Key, spell: Callable[[Any], str]) -> int | None:
        """Returns the position of the column whose name equals `key`, once `spell` is put to both.

        Returns None if no column matches, and rejects the table if several do.
        """
        found = [i for i, name in enumerate(self.names) if spell(name) == spell(key)]
        if len(found) > 1:
            raise ValueError(f"{self.name} has {len(found)} columns named {key!r}; rename them")
        return found[0] if found else None


def plain(name: Any) -> str:
    """Returns a column's name without case, spaces, punctuation or a database's markup."""
    composed = unicodedata.normalize("NFC", str(name))
    bare = re.sub(r"[\s_\-#.]", "", composed).casefold()
    return _MARKUP.sub("", bare)


def split_words(name: str) -> list[str]:
    """Returns a name's words in lower case: ["paper", "id"] for paperID or paper_id."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W_]+", _MARKUP.sub("", spaced))


def likeness(text: str) -> str:
    """Returns a key that is equal for texts that a reader could confuse, such as 7, 07 and 7.0."""
    folded = unicodedata.normalize("NFKC", text).casefold().strip(" .")
    return re.sub(r"^\+?(-?)0*(\d+?)([.,]0+)?$", r"\1\2", folded)


def is_position(key: Any) -> bool:
    """Tells whether a key is a whole number, or the text of one."""
    return isinstance(key, numbers.Integral) or bool(re.fullmatch(r"-?\d+", str(key)))


def find_first_true(flags: Any) -> int | None:
    """Returns the index of the first true flag, or None if there is none."""
    flags = np.asarray(flags)
    if not flags.any():
        return None
    return int(np.argmax(flags))


def factorize(cells: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Returns each cell's index among the distinct texts, and those texts.

    They are sorted, and by their value if all of them are numbers.
    """
    values = sorted(pc.unique(cells).to_pylist())
    if all(re.fullmatch(r"(-?\d+(\.\d+)?)?", value) for value in values):
        values.sort(key=lambda value: float(value or 0))
    codes = pc.index_in(cells, pa.array(values, pa.string()))
    return np.asarray(codes), values


def as_column(values: Any) -> pa.ChunkedArray:
    """Returns an Arrow array, a list or a pandas series as a column. None and NaN are missing."""
    if isinstance(values, pa.ChunkedArray):
        array = values
    else:
        try:
            array = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            # The objects have several types. Only NaN differs from itself.
            array = pa.array([None if x is None or x != x else str(x) for x in values], pa.string())
    if isinstance(array, pa.Array):
        array = pa.chunked_array([array])
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.string())
    return array


def _spell_floats(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns floats as strings, with null for NaN and for a missing value.

    A whole one that fits in int64 is spelled as an integer, so that 7.0 becomes "7".
    """
    is_whole = pc.and_(pc.equal(cells, pc.floor(cells)), pc.less(pc.abs(cells), 2.0**63))
    integers = pc.if_else(is_whole, cells, None).cast(pa.int64(), safe=False)
    others = pc.if_else(pc.is_nan(cells), None, cells)
    return pc.coalesce(integers.cast(pa.string()), others.cast(pa.string()))
