"""This module splits delimited text into rows of cells, by its separator, quotes and comments."""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from gnnjax.data._file import listed, option
from gnnjax.data._formats.table import NUMBER

SAMPLE_SIZE = 200  # records that detection looks at
_SEPARATORS = ("\t", ";", ",", "|", " ", "::")  # the first wins a tie
_CELLS_PER_BATCH = 2**16


class Record(NamedTuple):
    """One row of a text file.

    Attributes:
        line: The line on which it starts, counting from 1.
        cells: Its cells, without their quotes.
        has_hash: Whether it starts with an unquoted #, so that it may be a comment.
    """

    line: int
    cells: list[str]
    has_hash: bool


def read_records(name: str, content: bytes, skip: int, separator: str) -> Iterator[Record]:
    """Yields all rows but blank ones, after the first `skip` lines. `name` is for errors.

    Spaces around a cell are dropped, unless they are inside its quotes.
    """
    texts = map(bytes.decode, itertools.islice(io.BytesIO(content), skip, None))
    lines = enumerate(texts, skip + 1)
    for number, line in lines:
        has_hash = line.lstrip(" ").startswith("#")
        cells = None
        if '"' in line and has_hash:
            # It may be a comment, whose open quote must not swallow the lines below.
            with contextlib.suppress(csv.Error):
                cells = _split_quoted(iter([line]), separator)
        elif '"' in line:
            # This shares the loop's iterator, so the lines that a cell spans are not read again.
            following = (text for _, text in lines)
            try:
                cells = _split_quoted(itertools.chain([line], following), separator)
            except csv.Error:
                raise ValueError(
                    f"{name}, line {number}: a quote is never closed: {line.strip()[:60]!r}"
                ) from None

        if cells is None and separator == " ":
            uncommented = re.sub(r"[ \t]#[ \t].*", "", line)
            cells = re.split("[ \t]+", uncommented.strip())
        elif cells is None:
            cells = [cell.strip() for cell in line.split(separator)]
        if any(cells):
            yield Record(number, cells, has_hash)


def is_comment(record: Record, separator: str, width: int) -> bool:
    """Tells whether a record is a comment, in a table of `width` columns.

    In a CSV file, a full row that starts with # is data, since its id may be a hashtag.
    """
    if not record.has_hash:
        return False
    if separator == " " or len(record.cells) != width:
        return True
    after_hashes = record.cells[0].lstrip("#")[:1]
    return separator == "\t" and after_hashes in ("", " ")


def detect_separator(name: str, content: bytes, skip: int) -> str:
    """Returns the separator that gives the most rows one width, or a comma if none splits them."""
    scores = {}
    for separator in _SEPARATORS:
        sample: list[Record] = []
        with contextlib.suppress(ValueError):  # a wrong separator may leave a quote open
            records = read_records(name, content, skip, separator)
            sample.extend(itertools.islice(records, SAMPLE_SIZE))
        score = _score_separator(separator, sample)
        if score is not None:
            scores[separator] = score
    return max(scores, key=scores.__getitem__, default=",")


def find_usual_width(rows: list[list[str]]) -> int:
    """Returns the commonest number of cells, the first such in a tie, or 0 if there are no rows."""
    counts = collections.Counter(map(len, rows))
    return max(counts, key=counts.__getitem__, default=0)


def collect_columns(name: str, records: Iterator[Record], width: int) -> list[pa.ChunkedArray]:
    """Returns the records as `width` columns of strings, and rejects a row of another width."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    batch_size = max(1, _CELLS_PER_BATCH // width)  # Python's strings take far more room
    while True:
        batch = list(itertools.islice(records, batch_size))
        if not batch:
            return [pa.chunked_array(column, pa.string()) for column in chunks]
        for record in batch:
            if len(record.cells) < width or any(record.cells[width:]):
                raise ValueError(
                    f"{name}, line {record.line}: the row {listed(record.cells, 4)} has "
                    f"{len(record.cells)} cells, but the table has {width}; correct it, or check "
                    f"{option('separator')} and {option('skip')}"
                )
        transposed = zip(*(record.cells for record in batch), strict=False)
        for column, cells in zip(chunks, transposed, strict=False):
            column.append(pa.array(cells, pa.string()))


def _score_separator(separator: str, sample: list[Record]) -> float | None:
    """Returns a score for the `separator` that split the `sample`, or None if it is unfit.

    The score is the number of rows that have the usual width, a little more if they hold only
    numbers, and otherwise a little less for a space. Rows that start with # count only if all do.

    A separator is unfit if it splits no row, or if under half of the rows have that width and the
    last is not split. So is "::", unless the rows start with whole numbers.
    """
    rows = [record.cells for record in sample if not record.has_hash]
    if not rows:
        rows = [record.cells for record in sample]
    width = find_usual_width([row for row in rows if len(row) > 1])
    alike = [row for row in rows if len(row) == width]
    if not alike or (2 * len(alike) < len(rows) and len(rows[-1]) <= 1):
        return None

    body = alike[1:] or alike  # the first may be a header
    if separator == "::" and not all(row[0].isdecimal() for row in body):
        return None  # it is part of names such as Gene::2157, unless a number stands before it
    if all(NUMBER.fullmatch(cell) for row in body for cell in row[:9]):
        return len(alike) + 0.5  # giving only numbers breaks a tie
    if separator == " ":
        return len(alike) - 1.25  # titles and names have spaces too
    return len(alike)


def _split_quoted(lines: Iterator[str], separator: str) -> list[str] | None:
    """Returns the cells of one record, and takes from `lines` only those that it spans.

    The cells lose their quotes, and any spaces outside them. Returns None if the first line's
    quotes are part of a cell, as in: "Weird Al" Yankovic. Raises csv.Error if a quote is never
    closed, or is closed in the middle of a cell on a later line.
    """
    if len(separator) > 1:
        # The csv module takes one character, and a zero byte is in no text.
        cells = _split_quoted((line.replace(separator, "\0") for line in lines), "\0")
        if cells is None:
            return None
        return [cell.replace("\0", separator) for cell in cells]

    # The csv module allows no spaces between a closing quote and the separator.
    if separator == " ":
        lines = (line.expandtabs(1) for line in lines)
        padding = " +$"
    else:
        padding = f'(?<=") +(?={re.escape(separator)}|$)'
    originals, lines = itertools.tee(lines)
    unpadded = (re.sub(padding, "", line) for line in lines)
    reader = csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True)
    limit = csv.field_size_limit(2**31 - 1)  # a cell may hold a whole document
    try:
        cells = next(reader)
    except csv.Error as error:
        if reader.line_num == 1 and "expected after" in str(error):
            return None
        raise
    finally:
        csv.field_size_limit(limit)

    # The csv module does not tell which cells were quoted, and only the others may be trimmed.
    text = "".join(itertools.islice(originals, reader.line_num))
    for index, cell in enumerate(cells):
        quoted = '"' + cell.replace('"', '""') + '"'
        if quoted not in text:
            cells[index] = cell.strip()
    return cells
