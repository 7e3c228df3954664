"""Cells as numbers, however they were written."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax.data._file import option
from gnnjax.data._formats.table import Table, find_first_true

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "?", "-", "\\n")
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_GROUPING = "[ \u00a0\u202f\u2009'\u2019]"  # spaces and apostrophes, which may group thousands
_TYPESET_MINUS = "\u2212"
# Meant as a number, though not readable as one: 12%, $5, (3), 1.2.3.
_DECORATED = re.compile(r"[^\w]{0,3}\d[\d.,\s]*[^\w]{0,3}|[+-]?inf(inity)?", re.IGNORECASE)


def _compile_number(decimal: str, thousands: str) -> re.Pattern[str]:
    """Returns the pattern of a number with that decimal mark and perhaps that thousands mark.

    Spaces and apostrophes may group thousands too, and a sign and an exponent are allowed.
    """
    point = re.escape(decimal)
    grouped = rf"[1-9]\d{{0,2}}(({re.escape(thousands)}|{_GROUPING})\d{{3}})+"
    return re.compile(rf"[+-]?((\d+|{grouped})({point}\d*)?|{point}\d+)([eE][+-]?\d+)?", re.ASCII)


_NUMBER_WITH_MARK = {".": _compile_number(".", ","), ",": _compile_number(",", ".")}


def read_numbers(table: Table, column: int, advice: str = "") -> np.ndarray:
    """Returns a column as float64, with NaN for a missing value.

    Any other cell that is not a number raises an error, with `advice` at the end of the message.
    """
    values = _cast_to_floats(table, column)
    if values is None:
        values = _parse_column(table, column, advice)
    row = find_first_true(np.abs(values) > np.finfo(np.float32).max)
    if row is not None:
        table.refuse_cell(row, column, "is too large for a float32")
    return values


def is_numeric(table: Table, column: int) -> bool:
    """Tells whether most of a column's values are meant as numbers, so the others are mistakes."""
    if _cast_to_floats(table, column) is not None:
        return True
    distinct = pc.unique(table.text(column)).to_pylist()
    texts = [text for text in distinct if text.casefold() not in MISSING]
    if all(text.casefold() in TRUTHS for text in texts):
        return True
    num_meant = sum(bool(_DECORATED.fullmatch(text) or _find_fitting_marks(text)) for text in texts)
    return 2 * num_meant >= len(texts)


def _cast_to_floats(table: Table, column: int) -> np.ndarray | None:
    """Returns a column as Arrow casts it to float64, or None if that fails or could be wrong.

    It could be wrong for dates and times, and for text in which a point may group thousands.
    """
    cells = table.columns[column]
    if pa.types.is_temporal(cells.type):
        return None
    if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
        # Semicolons are the separator where the comma is decimal, and there 1.234 may be 1234.
        points_may_group = table.decimal == "," or (not table.decimal and table.separator == ";")
        if points_may_group and pc.any(pc.match_substring(cells, ".")).as_py():
            return None
    try:
        return np.asarray(cells.cast(pa.float64(), safe=False))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _parse_column(table: Table, column: int, advice: str) -> np.ndarray:
    """Returns a column of text as float64 with NaN in the gaps, parsing each distinct text once.

    It infers the decimal mark, and rejects a cell that is not a number, with `advice` after the
    error.
    """
    cells = table.text(column)
    distinct = pc.unique(cells)
    texts = distinct.to_pylist()
    mark = _choose_decimal_mark(table, column, texts)
    parsed = [_parse_number(text, mark) for text in texts]
    codes = np.asarray(pc.index_in(cells, distinct))
    if None in parsed:
        row = np.argmax(codes == parsed.index(None))
        table.refuse_cell(row, column, f"is not a number{advice}")
    return np.array(parsed, np.float64)[codes]


def _choose_decimal_mark(table: Table, column: int, texts: list[str]) -> str:
    """Returns the decimal mark, "." or ",", of a column with these distinct texts.

    The option decides, or else a cell that only one mark fits. Failing those it is "." unless a
    cell is unclear, as 1,234 is, or 1.234 between semicolons. Then the table's other columns of
    numbers decide, or it raises an error.
    """
    if table.decimal is not None:
        return table.decimal
    needed = _find_needed_marks(texts)
    if "." in needed:
        return "."  # any cell that needs a comma is then reported with its line
    if "," in needed:
        return ","

    marked = (text for text in texts if re.search("[.,]", text) and _find_fitting_marks(text))
    unclear = next(marked, None)
    if unclear is None or ("." in unclear and table.separator != ";"):
        return "."
    needed = _find_needed_marks(_sample_numbers(table))
    if len(needed) == 1:
        return needed.pop()
    row = pc.index(table.text(column), unclear).as_py()
    fault = f"may have a decimal mark or a thousands separator; set {option('decimal')}"
    table.refuse_cell(row, column, fault)


def _sample_numbers(table: Table) -> list[str]:
    """Returns one list of the non-empty cells in the first 1,000 rows of the text columns.

    A column counts only if all those cells are numbers, or words such as "NA" for a missing one.
    """
    sample = []
    for column in table.columns:
        if pa.types.is_string(column.type):
            cells = [cell for cell in column[:1000].to_pylist() if cell]
            if all(_find_fitting_marks(cell) or cell.casefold() in MISSING for cell in cells):
                sample += cells
    return sample


def _find_fitting_marks(text: str) -> set[str]:
    """Returns the decimal marks with which a text is a number: none, one or both."""
    text = text.replace(_TYPESET_MINUS, "-")
    return {mark for mark, pattern in _NUMBER_WITH_MARK.items() if pattern.fullmatch(text)}


def _find_needed_marks(texts: list[str]) -> set[str]:
    """Returns the decimal marks that some of these texts cannot do without."""
    needed = set()
    for text in texts:
        marks = _find_fitting_marks(text)
        if len(marks) == 1:
            needed |= marks
    return needed


def _parse_number(text: str, mark: str) -> float | None:
    """Returns a text's value with that decimal mark: NaN if missing, and None if no number.

    True and yes are 1, and false and no are 0. Marks that group thousands are skipped.
    """
    text = text.strip()
    word = text.casefold()
    if word in MISSING:
        return np.nan
    if word in TRUTHS:
        return TRUTHS[word]
    text = text.replace(_TYPESET_MINUS, "-")
    if not _NUMBER_WITH_MARK[mark].fullmatch(text):
        return None
    ungrouped = re.sub(rf"[^\d{mark}eE+-]", "", text)
    return float(ungrouped.replace(",", "."))
