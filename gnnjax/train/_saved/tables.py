"""Writing a table, in which users' text stays text."""

import csv
import gzip
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from gnnjax._arrays import check_array
from gnnjax._extras import need
from gnnjax._files import PathLike, check_writable, replacing
from gnnjax.train._saved.folder import is_part_of_a_run

Cells = Sequence[object] | np.ndarray
# Apostrophes in front count too, so that no two texts become the same.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
_SEPARATOR = re.compile("[,;\t]")
_OTHER_FORMATS = re.compile(
    r"\.(xls[bm]?|ods|jsonl?|toml|xml|html?|feather|arrow|orc|np[yz]|pkl|h5|safetensors|zip|bz2|xz|zst)"
    r"(\.gz)?$|\.(parquet|xlsx)\.gz$",
    re.IGNORECASE,
)
_MAX_SHEET_ROWS = 2**20 - 1
_MAX_SHEET_COLUMNS = 2**14


def check_table_path(path: PathLike) -> None:
    """Checks that `write_table` can write to a path, so that a long job can fail before it starts.

    Args:
        path: The file to be written.

    Raises:
        ValueError: The path is a file of a saved run, or its extension names a format that cannot
            be written, such as `.json`.
        ImportError: The path ends in `.xlsx`, and the `excel` extra is not installed.
        OSError: The path is not writable.
    """
    path = Path(path)
    if is_part_of_a_run(path):
        raise ValueError(f"{path} is part of a saved run, which a table would overwrite")
    ending = _OTHER_FORMATS.search(path.name)
    if ending:
        raise ValueError(
            f"cannot write {path} as {ending[0]}; end it in .csv, .tsv, .parquet or .xlsx"
        )
    if path.suffix.lower() == ".xlsx":
        need("openpyxl", "excel")
    check_writable(path)


def write_table(
    path: PathLike, columns: Sequence[tuple[str, Cells]], *, embeddings: np.ndarray | None = None
) -> None:
    """Writes columns to a CSV, TSV, Parquet or Excel file.

    In CSV and TSV, text that a spreadsheet would run as a formula gets a leading apostrophe.

    Args:
        path: The file, which is replaced if it exists. Its extension chooses the format: `.csv` or
            `.tsv`, either with an optional `.gz`; `.parquet`; or `.xlsx`, which needs the `excel`
            extra. An unrecognised extension gives CSV.
        columns: A `(name, cells)` pair for each column, all of one length N. A NumPy array is
            written as numbers, and any other sequence as text.
        embeddings: `[N, D]`, embeddings to append as the columns `z_0`, `z_1` and so on.

    Raises:
        ValueError: The path fails `check_table_path`, or the table does not fit an Excel sheet.

    Examples:
        >>> columns = [("id", ["a", "b"]), ("score", np.array([0.5, 2.0]))]
        >>> gnnjax.train.write_table(tmp_path / "scores.csv", columns)
        >>> (tmp_path / "scores.csv").read_text().split()
        ['id,score', 'a,0.5', 'b,2.0']
    """
    path = Path(path)
    check_table_path(path)
    if embeddings is not None:
        check_array("embeddings", embeddings, "floating-point", N=len(columns[0][1]), D=None)
        columns = [*columns, *((f"z_{i}", x) for i, x in enumerate(np.asarray(embeddings).T))]
    names = [name for name, _ in columns]
    cells = [c if isinstance(c, np.ndarray) else list(map(str, c)) for _, c in columns]
    ending = path.suffix.lower()
    uses_tabs = ".tsv" in (suffix.lower() for suffix in path.suffixes[-2:])
    rows = itertools.chain([names], zip(*cells, strict=True))
    with replacing(path) as file:
        if ending == ".parquet":
            import pyarrow.parquet  # here, since it is slow to import

            pyarrow.parquet.write_table(pyarrow.table(cells, names=names), file)
        elif ending == ".xlsx":
            if len(cells[0]) > _MAX_SHEET_ROWS or len(cells) > _MAX_SHEET_COLUMNS:
                raise ValueError(
                    f"{path}: the table is too large for a sheet; write .parquet or .csv"
                )
            _write_workbook(file, rows)
        elif ending == ".gz":
            with gzip.GzipFile("", "wb", fileobj=file) as packed:
                _write_text(packed, rows, uses_tabs)  # type: ignore[arg-type]
        else:
            _write_text(file, rows, uses_tabs)


def _write_text(file: IO[bytes], rows: Iterable[Sequence], tabs: bool) -> None:
    """Writes rows as CSV, or with `tabs` as TSV, in UTF-8. It leaves the file open."""
    text = io.TextIOWrapper(file, encoding="utf-8", newline="")
    dialect = "excel-tab" if tabs else "excel"
    plain = csv.writer(text, dialect)
    quoted = csv.writer(text, dialect, quoting=csv.QUOTE_ALL)
    for row in rows:
        # A spreadsheet that splits at another separator would start a cell there.
        risky = any(isinstance(cell, str) and _SEPARATOR.search(cell) for cell in row)
        writer = quoted if risky else plain
        writer.writerow(map(_escape_formula, row))
    text.detach()


def _write_workbook(file: IO[bytes], rows: Iterable[Sequence]) -> None:
    """Writes rows as the one sheet of an Excel workbook, in which no text becomes a formula."""
    openpyxl = need("openpyxl", "excel")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        if openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(value) or len(value) >= 2**15:
            raise ValueError(
                f"a workbook cannot hold the text {value[:50]!r}; write .parquet or .csv"
            )
        text = openpyxl.cell.WriteOnlyCell(sheet, value)
        text.data_type = "s"  # and no formula
        return text

    try:
        for row in rows:
            sheet.append([cell(value) for value in row])
    finally:
        book.save(file)


def _escape_formula(cell: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
