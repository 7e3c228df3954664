"""Features from a table's columns: `infer_columns` decides how, and `encode_columns` does it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jraph
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from gnnjax._memory import check_fits
from gnnjax.data._columns.dates import holds_dates, infer_day_first, read_dates
from gnnjax.data._columns.numbers import MISSING, is_numeric, read_numbers
from gnnjax.data._columns.words import choose_vocabulary, encode_words, has_phrases
from gnnjax.data._dataset import degree_features
from gnnjax.data._file import listed, option
from gnnjax.data._formats.table import Table, factorize, find_first_true, split_words
from gnnjax.data._schema import Column
from gnnjax.graph._origins import from_origins, origins_of

_MAX_CATEGORIES = 256
_FEW_VALUES = 20  # up to so many distinct values make a category, even if none repeats
_ADVICE = f"; correct it, or list the column in {option('categorical')} or {option('ignore')}"
_CODE_NAME = re.compile(r"(?<!of )\b(id|code|zip|zipcode|postcode|phone|isbn)( no| number)?$")
_EXPONENT = re.compile(r"\d(\.\d+)?e\+1\d")
_WHOLE = re.compile(rf"[+-]?\d+(\.0)?|{_EXPONENT.pattern}")
_UNIX_TIME = re.compile(r"1\d{15}(\d{3})?")  # in microseconds or nanoseconds

_NOTE_ON_CODES = (
    "treated as codes rather than quantities; if they are quantities, list them in "
    f"{option('numeric')}"
)
_NOTE_ON_NAMES = (
    "left out, because there are too many distinct values to one-hot encode; to keep a column, "
    f"list it in {option('categorical')} or {option('text')}"
)
_NOTE_ON_CATEGORIES = "categorical, and one-hot encoded"
_NOTE_ON_DATES = "dates, converted to days since 1970"
_NOTE_ON_TEXT = "free text, encoded as a bag of words"


class Choice(NamedTuple):
    """What `infer_columns` decided for one column.

    Attributes:
        column: How it becomes features, or None if it is left out.
        evidence: Why.
        notes: What the user is told of it.
    """

    column: Column | None
    evidence: str
    notes: tuple[str, ...] = ()


def infer_columns(
    table: Table, kinds: Mapping[int, str | None], allow_text: bool = True
) -> dict[int, Choice]:
    """Decides how some columns become features, and returns the choice for each position.

    Args:
        table: The table. Its notes get what was decided.
        kinds: For each column's position, "numeric", "categorical" or "text" if the user or the
            format has said so, and otherwise None.
        allow_text: Whether free text may become words, which are sparse features.
    """
    choices = {x: _infer_column(table, x, kind, allow_text) for x, kind in kinds.items()}
    for note in (
        _NOTE_ON_CODES,
        _NOTE_ON_NAMES,
        _NOTE_ON_CATEGORIES,
        _NOTE_ON_DATES,
        _NOTE_ON_TEXT,
    ):
        positions = [position for position, choice in choices.items() if note in choice.notes]
        if positions:
            table.note(f"{table.named(positions)}: {note}")
    return choices


def encode_columns(table: Table, columns: Sequence[Column], advice: str = "") -> Any:
    """Returns the features [rows, F] of the table's columns, which are found by their names.

    They are a float32 array, or a SciPy matrix if any column is free text. `advice` is added to
    the error for features that would not fit in memory.
    """
    plain_columns = [column for column in columns if column.words is None]
    width = sum(column.num_features for column in plain_columns)
    check_fits(f"the features of {table.name}{advice}", 8 * len(table) * width)
    positions = locate_columns(table, columns)

    features = np.zeros((width, len(table)), np.float32)  # transposed, so a column is contiguous
    blocks: list[Any] = []  # in order: slices of those, and sparse matrices of words
    with_gaps = []
    start = 0
    for column, position in zip(columns, positions, strict=True):
        if column.words is not None:
            blocks.append(encode_words(table, position, column.words))
            continue
        own = features[start : start + column.num_features]
        start += column.num_features
        blocks.append(own.T)
        if column.categories is not None:
            _write_categories(own, table, position, column.categories)
        elif column.width is not None:
            own[:] = from_origins(_read_vectors(table, position, column.width), column.origins).T
        else:
            values = _read_quantities(table, position, column)
            is_missing = np.isnan(values)
            own[0] = from_origins(np.where(is_missing, column.fill, values), column.origins)
            own[1:] = is_missing  # the flag, if the column has one
            if is_missing.any():
                with_gaps.append(position)
    if with_gaps:
        table.note(f"{table.named(with_gaps)}: missing values were replaced by the column's mean")
    if len(plain_columns) == len(columns):
        return np.ascontiguousarray(features.T)
    return scipy.sparse.hstack([scipy.sparse.csr_array(block) for block in blocks], "csr")


def locate_columns(table: Table, columns: Sequence[Column]) -> list[int]:
    """Returns each feature column's position in the table, and rejects a table that lacks one."""
    exact = {name: position for position, name in enumerate(table.names)}
    if len(exact) < len(table.names):
        exact = {}  # `find` says which name repeats, if that matters
    return [exact[x.name] if x.name in exact else table.find("a feature", x.name) for x in columns]


def name_role(column: Column) -> str:
    """Returns a feature column's role: "categorical", "text", "dates" or "numeric"."""
    if column.categories is not None:
        return "categorical"
    if column.words is not None:
        return "text"
    return "numeric" if column.day_first is None else "dates"


def list_features(table: Table, columns: Sequence[Column]) -> list[str]:
    """Returns the lines of `Dataset.reading` for a table that holds nothing but features."""
    roles = {column.name: name_role(column) for column in columns}
    names_by_role: dict[str, list[str]] = {}
    for name in table.names:
        names_by_role.setdefault(roles.get(name, "not used"), []).append(name)
    return [f"{table.name}: {role}: {listed(names)}" for role, names in names_by_role.items()]


def add_degrees_if_featureless(graph: jraph.GraphsTuple, notes: list[str]) -> jraph.GraphsTuple:
    """Gives the nodes of a graph that has no features their degrees instead, with a note."""
    if graph.nodes.shape[1] > 0:
        return graph
    notes.append("there are no features, so each node got the two features [1, log(1 + degree)]")
    return graph._replace(nodes=degree_features(graph))


def _infer_column(table: Table, position: int, kind: str | None, allow_text: bool) -> Choice:
    """Decides how one column becomes features: as its stated `kind`, or else by what it holds.

    A column of lists is numbers whatever its `kind`. Any other is tried as dates, codes, numbers
    and then text, and may be left out. `allow_text` says whether free text that is not stated to be
    so may become words.
    """
    name = table.names[position]
    if _has_lists(table, position):
        vectors = _read_vectors(table, position)
        column = Column(name, origins=origins_of(vectors), width=vectors.shape[1])
        return Choice(column, "they hold lists of numbers")
    if kind == "text":
        column = Column(name, words=choose_vocabulary(table, position))
        return Choice(column, "stated", (_NOTE_ON_TEXT,))
    if kind == "categorical":
        return Choice(_plan_categories(table, position), "stated", (_NOTE_ON_CATEGORIES,))
    if kind == "numeric":
        return Choice(_plan_quantity(name, read_numbers(table, position, _ADVICE)), "stated")

    if holds_dates(table, position):
        day_first = infer_day_first(table, position)
        column = _plan_quantity(name, read_dates(table, position, day_first), day_first)
        return Choice(column, "they hold dates", (_NOTE_ON_DATES,))
    if _is_code(table, position):
        choice = _infer_text_column(table, position, allow_text=False)
        return Choice(choice.column, "they hold codes", (_NOTE_ON_CODES, *choice.notes))
    if is_numeric(table, position):
        return Choice(
            _plan_quantity(name, read_numbers(table, position, _ADVICE)), "they hold numbers"
        )
    return _infer_text_column(table, position, allow_text)


def _infer_text_column(table: Table, position: int, allow_text: bool) -> Choice:
    """Decides whether a column of text is a category, is free text, or only names its rows.

    Free text needs `allow_text`. Any other column with too many values for a category is left out,
    so that the choice's `column` is None.
    """
    cells = table.text(position)
    cells = cells.filter(pc.not_equal(cells, ""))
    count = pc.count_distinct(cells).as_py()
    is_too_varied = count > _MAX_CATEGORIES or _FEW_VALUES < count == len(table)
    seldom_repeats = count > _FEW_VALUES and 2 * count > len(cells)
    if allow_text and (is_too_varied or seldom_repeats) and has_phrases(table, position):
        vocabulary = choose_vocabulary(table, position)
        if vocabulary:
            column = Column(table.names[position], words=vocabulary)
            return Choice(column, "they hold varied phrases whose words recur", (_NOTE_ON_TEXT,))
    if is_too_varied:
        return Choice(None, "they have too many values for a category", (_NOTE_ON_NAMES,))
    column = _plan_categories(table, position)
    return Choice(column, "they hold few distinct texts", (_NOTE_ON_CATEGORIES,))


def _is_code(table: Table, position: int) -> bool:
    """Tells whether a column holds whole numbers that name things, and so are not quantities.

    The signs are leading zeros, mostly 15 digits or more, or a header such as "zip" or "user id".
    """
    texts = {text for text in table.sample(position, 1000) if text.casefold() not in MISSING}
    if not texts or not all(map(_WHOLE.fullmatch, texts)):
        return False
    digits = [text for text in texts if text.isdecimal() and not _UNIX_TIME.fullmatch(text)]
    has_leading_zeros = any(len(text) > 2 and text[0] == "0" for text in digits)
    is_mostly_long = 2 * sum(len(text) >= 15 for text in digits) > len(texts)
    if has_leading_zeros or is_mostly_long:
        return True
    # In a table of word counts, a column may be named "code" or "phone" too.
    words = split_words(table.names[position])
    is_count = max(map(len, texts)) < 3 and (len(words) == 1 or len(texts) < 3)
    return _CODE_NAME.search(" ".join(words)) is not None and not is_count


def _has_lists(table: Table, position: int) -> bool:
    """Tells whether a column's cells are lists, as Parquet, JSON and frames can hold."""
    cell_type = table.columns[position].type
    return isinstance(cell_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _plan_categories(table: Table, position: int) -> Column:
    """Returns the plan of a categorical column, whose categories are its non-empty values.

    Values that look like two spellings of one are noted.
    """
    _, values = factorize(table.words(position))
    categories = tuple(value for value in values if value)
    table.note_twins("categories", categories)
    return Column(table.names[position], categories)


def _plan_quantity(name: str, values: np.ndarray, day_first: bool | None = None) -> Column:
    """Returns the plan of a column of numbers or dates, from its `values` with NaN in the gaps.

    The plan fills a gap with the mean, or with 0 if all are missing, and has a flag feature if
    there are any gaps. `day_first` is None for numbers.
    """
    known = values[~np.isnan(values)]
    return Column(
        name,
        fill=float(known.mean()) if len(known) else 0.0,
        flagged=len(known) < len(values),
        origins=origins_of(known[:, None]),
        day_first=day_first,
    )


def _read_quantities(table: Table, position: int, column: Column) -> np.ndarray:
    """Reads a column as numbers, or as days if its plan says that it has dates. A gap is NaN.

    A cell that is not a number raises an error, while one that is not a date becomes a gap, with a
    note.
    """
    if column.day_first is None:
        return read_numbers(table, position, _ADVICE)
    return read_dates(table, position, infer_day_first(table, position, column.day_first))


def _read_vectors(table: Table, position: int, width: int | None = None) -> np.ndarray:
    """Reads a column of lists as [rows, width]. By default the width is the longest list's.

    It rejects a column that holds no lists, a list of another length, and a missing value.
    """
    cells = table.columns[position]
    name = table.names[position]
    if not _has_lists(table, position):
        raise ValueError(
            f"{table.name}: {name!r} must hold lists of {width} numbers, as the schema says"
        )
    lengths = np.asarray(pc.list_value_length(cells).fill_null(0))
    if width is None:
        width = int(lengths.max(initial=1))
    row = find_first_true(lengths != width)
    if row is not None:
        advice = f"correct it, or leave the column out with {option('ignore')}"
        table.refuse(row, f"{name!r} has {lengths[row]} values instead of {width}; {advice}")
    flat = Table(table.name, [name], [pc.list_flatten(cells)], [])
    values = read_numbers(flat, 0, f"; see {option('ignore')}").reshape(len(table), width)
    row = find_first_true(np.isnan(values).any(axis=1))
    if row is not None:
        table.refuse(row, f"a value in {name!r} is missing")
    return values


def _write_categories(
    features: np.ndarray, table: Table, position: int, categories: tuple[str, ...]
) -> None:
    """Writes a column's one-hot encoding into zeros [categories, rows], and notes new values.

    `features` is changed in place. An empty cell or a new value leaves its row's entries at 0.
    """
    if pa.types.is_floating(table.columns[position].type):
        # Older runs saved a large whole float as 1.5e+10, which now reads as its digits.
        categories = tuple(f"{float(x):.0f}" if _EXPONENT.fullmatch(x) else x for x in categories)
    cells = table.words(position)
    codes = np.asarray(pc.index_in(cells, pa.array(categories, pa.string())).fill_null(-1))
    is_known = codes >= 0
    features[codes[is_known], is_known] = 1
    new = [value for value in pc.unique(cells.filter(~is_known)).to_pylist() if value]
    if new:
        table.note(
            f"{listed(new)} in {table.names[position]!r}: not among the schema's categories, so "
            "treated as missing"
        )
