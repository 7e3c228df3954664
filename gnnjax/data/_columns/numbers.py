"""Cells as numbers, however they were written."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax.data._file import option
from gnnjax.data._formats.table import Table

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "?", "-", "\\n")
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_SPACES = "[ \u00a0\u202f\u2009'\u2019]"
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}(({re.escape(group)}|{_SPACES})\d{{3}})+)({re.escape(mark)}\d*)?"
        rf"|{re.escape(mark)}\d+)([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
# Meant as a number, though not readable as one: 12%, $5, (3), 1.2.3.
_DECORATED = re.compile(r"[^\w]{0,3}\d[\d.,\s]*[^\w]{0,3}|[+-]?inf(inity)?", re.IGNORECASE)


def numbers(table: Table, column: int, advice: str = "") -> np.ndarray:
    """float64, with NaN for a missing value. Any other cell that is no number is refused."""
    values = _already_numbers(table, column)
    if values is None:
        cells = table.text(column)
        distinct = pc.unique(cells)
        texts = distinct.to_pylist()
        mark = _decimal_mark(table, column, texts)
        parsed = [_parse(text, mark) for text in texts]
        which = np.asarray(pc.index_in(cells, distinct))
        if None in parsed:
            row = np.argmax(which == parsed.index(None))
            table.refuse_cell(row, column, f"is not a number{advice}")
        values = np.array(parsed, np.float64)[which]
    if (huge := np.abs(values) > np.finfo(np.float32).max).any():
        table.refuse_cell(np.argmax(huge), column, "is too large for a float32")
    return values


def is_numeric(table: Table, column: int) -> bool:
    """Whether most of its values are meant as numbers, so that the others are mistakes."""
    if _already_numbers(table, column) is not None:
        return True
    texts = [x for x in pc.unique(table.text(column)).to_pylist() if x.casefold() not in MISSING]
    if all(text.casefold() in TRUTHS for text in texts):
        return True
    meant = sum(bool(_DECORATED.fullmatch(text) or _marks_that_fit(text)) for text in texts)
    return 2 * meant >= len(texts)


def _already_numbers(table: Table, column: int) -> np.ndarray | None:
    cells = table.columns[column]
    if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
        grouped = table.decimal == "," or (table.decimal is None and table.separator == ";")
        if grouped and pc.any(pc.match_substring(cells, ".")).as_py():
            return None
    elif pa.types.is_temporal(cells.type):
        return None
    try:
        return np.asarray(cells.cast(pa.float64(), safe=False))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _marks_that_fit(text: str) -> set[str]:
    return {mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(_minus(text))}


def _evidence(texts: list[str]) -> set[str]:
    """The decimal marks that some of these cells cannot do without."""
    return {mark for text in texts if len(fit := _marks_that_fit(text)) == 1 for mark in fit}


def _decimal_mark(table: Table, column: int, texts: list[str]) -> str:
    if table.decimal is not None:
        return table.decimal
    if evidence := _evidence(texts):
        return max(evidence)  # with both, the commas are then refused by line
    unclear = next(
        (text for text in texts if re.search("[.,]", text) and _marks_that_fit(text)), None
    )
    if unclear is None or ("." in unclear and table.separator != ";"):
        return "."
    others = (c[:1000].to_pylist() for c in table.columns if pa.types.is_string(c.type))
    wholly = [
        c for c in others if all(_marks_that_fit(x) or x.casefold() in MISSING for x in c if x)
    ]
    if len(evidence := _evidence([cell for cells in wholly for cell in cells if cell])) == 1:
        return evidence.pop()
    row = pc.index(table.text(column), unclear).as_py()
    fault = f"may have a decimal mark or a thousands separator; set {option('decimal')}"
    table.refuse_cell(row, column, fault)


def _parse(text: str, mark: str) -> float | None:
    if (word := (text := text.strip()).casefold()) in MISSING or word in TRUTHS:
        return TRUTHS.get(word, np.nan)
    if not _PATTERNS[mark].fullmatch(text := _minus(text)):
        return None
    return float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(",", "."))


def _minus(text: str) -> str:
    return text.replace("\u2212", "-")
