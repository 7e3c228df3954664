"""A text file's rows as columns, in three ways from the fastest to the most general."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnnjax.data._file import option
from gnnjax.data._tables._table import count_digits, listed
from gnnjax.data._tables._text import Record

_ROWS_A_CHUNK = 2**16


def as_integers(content: bytes, offset: int, separator: str, width: int) -> list | None:
    """Only if writing the numbers out gives the cells back, so that "007" never becomes 7."""
    # Hexadecimal is the one other spelling that can be as short as the plain one.
    if content.find(b"x", offset) >= 0 or content.find(b"X", offset) >= 0:
        return None
    columns = _by_arrow(content, offset, separator, width, pa.uint32())
    if columns is None:
        return None
    digits = sum(count_digits(np.asarray(chunk)) for column in columns for chunk in column.chunks)
    length = len(content) - offset + (not content.endswith(b"\n"))
    return columns if length == digits + width * len(columns[0]) else None


def as_plain_text(content: bytes, offset: int, separator: str, width: int) -> list | None:
    """By Arrow, unless the rows need more than splitting and trimming."""
    if content.find(b"#", offset) >= 0 and re.compile(rb"(?m)^ *#|[ \t]#[ \t]").search(
        content, offset
    ):
        return None
    if separator == " " and content.find(b"\t", offset) >= 0:
        return None
    if (columns := _by_arrow(content, offset, separator, width, pa.string())) is None:
        return None
    if not content.isascii() or any(
        content.find(c.encode(), offset) >= 0 for c in " \t" if c != separator
    ):
        columns = list(map(pc.utf8_trim_whitespace, columns))
    if content.find(b'"', offset) >= 0:
        if not all(
            pc.all(pc.match_substring_regex(c, '^("[^"]*"|[^"]*)$')).as_py() for c in columns
        ):
            return None
        columns = [pc.utf8_trim(column, '"') for column in columns]
    may_be_blank = columns if separator == " " else columns[:1]
    return None if any(pc.min(pc.binary_length(c)).as_py() == 0 for c in may_be_blank) else columns


def from_records(name: str, rows: Iterator[Record], width: int) -> list[pa.ChunkedArray]:
    chunks: list[list] = [[] for _ in range(width)]
    while batch := list(itertools.islice(rows, max(1, _ROWS_A_CHUNK // width))):
        for record in batch:
            if len(record.cells) < width or any(record.cells[width:]):
                raise ValueError(
                    f"{name}, line {record.line}: the row {listed(record.cells, 4)} has "
                    f"{len(record.cells)} cells, and the table has {width}; mend it, or check "
                    f"{option('separator')} and {option('skip')}"
                )
        for chunk, cells in zip(chunks, zip(*(r.cells for r in batch), strict=False), strict=False):
            chunk.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(chunk, pa.string()) for chunk in chunks]


def _by_arrow(
    content: bytes, offset: int, separator: str, width: int, kind: pa.DataType
) -> list | None:
    if not separator.isascii():
        return None
    names = list(map(str, range(width)))
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[offset:]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**21),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, kind), null_values=[], check_utf8=False
            ),
        ).columns
    except pa.ArrowInvalid:
        return None
