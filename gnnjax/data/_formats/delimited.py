"""This module reads CSV, TSV and other delimited text as a table."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax.data._file import File
from gnnjax.data._formats.arrow_csv import read_plain_columns
from gnnjax.data._formats.header import HeaderRule, find_table_start
from gnnjax.data._formats.records import (
    SAMPLE_SIZE,
    Record,
    collect_columns,
    detect_separator,
    is_comment,
    read_records,
)
from gnnjax.data._formats.table import NUMBER, Table, plain

__all__ = ["HeaderRule", "read_delimited"]


def read_delimited(file: File, content: bytes, rule: HeaderRule, notes: list[str]) -> Table:
    """Returns the table in delimited text, whose `content` is as `to_utf8` gives it."""
    name = str(file.path)
    separator, lines_above = _choose_separator(file, content)
    records = read_records(name, content, lines_above, separator)
    sample = list(itertools.islice(records, SAMPLE_SIZE))
    if not sample:
        raise ValueError(f"{name} is empty")
    header, first_row, width = find_table_start(file, sample, separator, rule, notes)
    if first_row < len(sample):
        skip = sample[first_row].line - 1
    else:
        skip = content.count(b"\n") + 1

    def read_rows() -> Iterator[Record]:
        """Yields the rows of data."""
        for record in read_records(name, content, skip, separator):
            if not is_comment(record, separator, width):
                yield record

    def find_line(row: int) -> int:
        """Returns a row's line by reading the file again, since only messages need it."""
        return next(itertools.islice(read_rows(), row, None)).line

    table = Table(name, [], [], notes, header is not None, find_line, separator)
    columns = read_plain_columns(content, skip, separator, width)
    if columns is None:
        columns = collect_columns(name, read_rows(), width)
        _check_comments(table, content, skip, columns)

    names = header or [f"column {index}" for index in range(width)]
    for title, column in zip(names, columns, strict=True):
        # Spreadsheets add columns that have neither a name nor a value.
        if (header and title) or pc.max(column).as_py() != "":
            table.names.append(title)
            table.columns.append(column)

    is_text = pa.types.is_string(columns[0].type)
    if header and is_text and not rule.data(header) and not all(map(NUMBER.fullmatch, header)):
        _drop_repeated_headers(table, is_expected=rule.names(header))
    return table


def _choose_separator(file: File, content: bytes) -> tuple[str, int]:
    """Returns the separator, and how many lines to pass over before looking for the table.

    The file's own settings win. Otherwise a first line such as Excel's "sep=;" gives the separator
    and is passed over, and without one the separator is detected.
    """
    declared = re.match(rb'"?sep=(.)"?\n', content)  # Excel's first line
    if declared:
        return file.separator or declared[1].decode(), file.skip or 1
    skip = file.skip or 0
    return file.separator or detect_separator(str(file.path), content, skip), skip


def _check_comments(
    table: Table, content: bytes, skip: int, columns: list[pa.ChunkedArray]
) -> None:
    """Notes or rejects the lines that start with #, which were skipped as comments.

    In a table that spaces separate, nothing is noted, but it raises an error if a line starts like
    "#tag" and a cell of `columns` starts with # too, since those may be ids. With any other
    separator, such lines below the first `skip` get one note, and no error is raised.
    """
    if table.separator != " ":
        if b"\n#" in content.split(b"\n", skip)[-1]:
            table.note("lines that start with # and are not full rows were taken as comments")
        return
    if not re.search(rb"(?m)^ *#[^\s#]", content):
        return
    if any(pc.any(pc.starts_with(column, "#")).as_py() for column in columns):
        raise ValueError(
            f"{table.name} has lines and cells that start with #, which may be comments or ids; "
            "put such ids in quotes, or save it as CSV"
        )


def _drop_repeated_headers(table: Table, is_expected: bool) -> None:
    """Drops the rows that repeat the header from the table, in place, and notes how many.

    Joined exports have such rows. The table's `line_of` is adjusted to the rows that remain.

    `is_expected` says whether the header has names that this kind of table is known to have. If so,
    a repeat in another order raises an error. If not, nothing is dropped when one of the names also
    starts an ordinary row, since it may be a node's.
    """
    cases = (str, str.lower, str.upper, str.title)
    spellings = pa.array({case(name) for name in table.names for case in cases}, pa.string())
    rows = np.flatnonzero(pc.is_in(table.columns[0], spellings))
    num_starting_alike = len(rows)
    if num_starting_alike == 0:
        return
    for column in table.columns[1:]:
        rows = rows[np.asarray(pc.is_in(column.take(rows), spellings))]
    if not is_expected and len(rows) < num_starting_alike:
        return  # the names occur in other rows too, so they may be those of nodes

    names = [plain(name) for name in table.names]
    repeats = []
    for row in rows:
        cells = [plain(column[row].as_py()) for column in table.columns]
        if cells == names:
            repeats.append(row)
        elif is_expected and sorted(cells) == sorted(names):
            table.refuse(
                row,
                "the header is repeated with its columns in another order; use one column order "
                "throughout the file",
            )
    if not repeats:
        return

    table.note(f"{table.place(repeats[0])} repeats the header; skipped {len(repeats)} such row(s)")
    kept = np.delete(np.arange(len(table)), repeats)
    table.columns = [column.take(kept) for column in table.columns]
    find_line = table.line_of
    assert find_line is not None
    table.line_of = lambda row: find_line(kept[row])  # find_line counts the dropped rows too
