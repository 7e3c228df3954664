"""Excel's .xlsx workbooks. A sheet becomes CSV, whose reader finds its titles and its header."""

import csv
import dataclasses
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from gnnjax._extras import need
from gnnjax.data._file import File, blaming, check_unpacked, check_xml, listed, option
from gnnjax.data._formats.delimited import read_delimited
from gnnjax.data._formats.header import HeaderRule
from gnnjax.data._formats.table import Table

_DECIMAL_COMMA = re.compile(r"-?[\d. ]+,(\d\d?|\d{4,})")
_ROWS_WITH_HEADER = 10  # a sheet's header is looked for in so many
_ROWS_PER_BATCH = 256


def is_workbook(content: bytes) -> bool:
    """Tells whether the bytes are those of an .xlsx file."""
    return content.startswith(b"PK\x03\x04") and b"xl/workbook.xml" in content


def read_workbook(
    argument: str, file: File, content: bytes, rule: HeaderRule, notes: list[str]
) -> Table:
    """Returns the table in one sheet of a workbook.

    That is the sheet that `file` names, or else the one named like the `argument`, or else the
    first whose header the `rule` expects, or else the first.
    """
    book = _open_workbook(file, content)
    sheets = {sheet.title.lower(): sheet for sheet in book.worksheets}
    visible = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible"]
    fitting = [name for name in visible if _has_expected_header(file, sheets[name], rule)]
    if file.sheet:
        chosen = file.sheet.lower()
    elif argument in sheets:
        chosen = argument
    else:
        chosen = next(iter(fitting + visible), "")
    if chosen not in sheets:
        raise ValueError(f"{file.path} has no sheet {file.sheet!r}, only {listed(book.sheetnames)}")

    sheet = sheets[chosen]
    if len(visible) > 1:
        file = dataclasses.replace(file, path=f"{file.path}[{sheet.title}]")
        if file.sheet is None and chosen != argument:
            notes.append(
                f"{file.path}: read this one of {len(visible)} sheets; choose another with "
                f"{option('sheet')}"
            )
    return read_delimited(file, _write_csv(file, len(content), sheet.values), rule, notes)


def _open_workbook(file: File, content: bytes) -> Any:
    """Returns openpyxl's read-only workbook, in which a formula's cell holds its saved value.

    Rejects a file that is damaged, is too large to unpack or has unsafe XML. It needs the extra
    "excel".
    """
    openpyxl = need("openpyxl", "excel")
    with blaming(file, "workbook"):
        archive = zipfile.ZipFile(io.BytesIO(content))
    check_unpacked(file, len(content), sum(member.file_size for member in archive.infolist()))
    with blaming(file, "workbook"), warnings.catch_warnings(action="ignore"):  # about styles
        for member in archive.infolist():
            check_xml(archive.read(member))
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # the size that a sheet states is often wrong
    return book


def _has_expected_header(file: File, sheet: Any, rule: HeaderRule) -> bool:
    """Tells whether one of a sheet's first ten rows has the names that the rule expects.

    Rejects the file if those rows cannot be read.
    """
    with blaming(file, "workbook"), warnings.catch_warnings(action="ignore"):
        rows = list(itertools.islice(sheet.values, _ROWS_WITH_HEADER))
    return any(rule.names([str(cell) for cell in row]) for row in rows)


def _write_csv(file: File, packed: int, values: Iterator[tuple]) -> bytes:
    """Returns a sheet's rows of `values` as CSV in UTF-8, with short rows padded to the widest.

    Floats get the user's decimal mark, or else a comma in each column whose text has decimal
    commas. Rejects a sheet that is too large to unpack from a workbook of `packed` bytes.
    """
    rows, float_cells = _read_cells(file, packed, values)

    # A cell that holds a number has no decimal mark, so it takes that of its column's text.
    comma_columns = {
        column for row in rows for column, cell in enumerate(row) if _DECIMAL_COMMA.fullmatch(cell)
    }
    for row, column in float_cells:
        mark = "," if column in comma_columns else "."
        rows[row][column] = rows[row][column].replace(".", file.decimal or mark)

    width = max(map(len, rows), default=0)
    check_unpacked(file, packed, width * len(rows))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(cells + [""] * (width - len(cells)) for cells in rows)
    return text.getvalue().replace("\r", "\n").encode()


def _read_cells(
    file: File, packed: int, values: Iterator[tuple]
) -> tuple[list[list[str]], list[tuple[int, int]]]:
    """Returns a sheet's rows as trimmed text, and the (row, column) of each cell with a float.

    An empty cell becomes "". Rejects a sheet that is damaged, or that grows too large to unpack
    from a workbook of `packed` bytes.
    """
    rows: list[list[str]] = []
    float_cells: list[tuple[int, int]] = []
    size = 0
    while True:
        # In batches, so that a vast sheet is rejected before it has filled the memory.
        with blaming(file, "workbook"):
            batch = list(itertools.islice(values, _ROWS_PER_BATCH))
        if not batch:
            return rows, float_cells
        for row in batch:
            float_cells += [(len(rows), i) for i, cell in enumerate(row) if isinstance(cell, float)]
            cells = ["" if cell is None else str(cell).strip() for cell in row]
            rows.append(cells)
            size += 64 + 8 * len(cells) + sum(map(len, cells))
        check_unpacked(file, packed, size)
