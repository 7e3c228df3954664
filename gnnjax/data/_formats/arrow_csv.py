"""The fast path for delimited text: Arrow reads the rows that need only splitting and trimming."""

import io
import itertools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_COMMENT = re.compile(rb"(?m)^ *#|[ \t]#[ \t]")
_WHOLLY_QUOTED_OR_NOT = '^("[^"]*"|[^"]*)$'
_SPARE_SEPARATOR = "\x01"


def read_plain_columns(
    content: bytes, skip: int, separator: str, width: int
) -> list[pa.ChunkedArray] | None:
    """Returns the `width` columns below the first `skip` lines, as uint32 or else as strings.

    Returns None for what only `read_records` reads right: comments, blank or ragged rows, and
    quotes that hold a separator, a newline or a quote.
    """
    if len(separator) > 1:  # Arrow takes one character
        if _SPARE_SEPARATOR.encode() in content:
            return None
        content = content.replace(separator.encode(), _SPARE_SEPARATOR.encode())
        separator = _SPARE_SEPARATOR
    start = sum(map(len, itertools.islice(io.BytesIO(content), skip)))

    def has(letter: str) -> bool:
        """Tells whether the rows have that letter, without copying them."""
        return content.find(letter.encode(), start) >= 0

    if has("#") and _COMMENT.search(content, start):
        return None
    if not separator.isascii() or (separator == " " and has("\t")):
        return None

    # Integers are kept only if their plain digits make up the whole text, so 007 never becomes 7.
    # Hexadecimal is the one other spelling of a number that can be as short as the plain one.
    if content[start : start + 1].isdigit() and not has("x") and not has("X"):
        columns = _split(content, start, separator, width, pa.uint32())
        length = len(content) - start
        if not content.endswith(b"\n"):
            length += 1
        if columns and length == sum(map(_count_plain_bytes, columns)):
            return columns

    columns = _split(content, start, separator, width, pa.string())
    if columns is None:
        return None
    if not content.isascii() or any(has(space) for space in " \t" if space != separator):
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    if has('"'):
        for column in columns:
            if not pc.all(pc.match_substring_regex(column, _WHOLLY_QUOTED_OR_NOT)).as_py():
                return None
        columns = [pc.utf8_trim(column, '"') for column in columns]

    # An empty first cell may be a blank row, and between spaces any empty cell is a run of them.
    suspects = columns if separator == " " else columns[:1]
    if any(pc.index(column, "").as_py() >= 0 for column in suspects):
        return None
    return columns


def _split(
    content: bytes, start: int, separator: str, width: int, cell_type: pa.DataType
) -> list[pa.ChunkedArray] | None:
    """Returns the `width` columns from byte `start` on, or None if Arrow cannot read them so.

    That happens if a row has another width, or a cell is no `cell_type`. Empty lines are skipped,
    and quotes stay in the cells like any other character.
    """
    types = {str(index): cell_type for index in range(width)}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[start:]),
            pyarrow.csv.ReadOptions(column_names=list(types), block_size=2**21),
            # Arrow would let a stray quote swallow the rows below it.
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[], check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return table.columns


def _count_plain_bytes(integers: pa.ChunkedArray) -> int:
    """Returns how many bytes these integers take in plain digits, with a separator after each.

    They must not be negative, since no sign is counted.
    """
    most_digits = len(str(pc.max(integers).as_py() or 0))
    total = 2 * len(integers)  # the first digit and the separator
    for chunk in integers.chunks:
        values = np.asarray(chunk)
        # A number has one more digit for each power of ten that it reaches.
        for exponent in range(1, most_digits):
            total += int(np.count_nonzero(values >= 10**exponent))
    return total
