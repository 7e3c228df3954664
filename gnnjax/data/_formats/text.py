"""From a text file's bytes to its rows: the separator, quotes and comments."""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnnjax._files import Undetected, decode, is_unicode
from gnnjax.data._file import EarlierFile, File, listed, option
from gnnjax.data._formats.table import NUMBER

SAMPLE = 200  # records that detection looks at
_SEPARATORS = ("\t", ";", ",", "|", " ")  # the first wins a tie


class Record(NamedTuple):
    line: int
    cells: list[str]
    hashed: bool  # it starts with an unquoted #, so it may be a comment


def to_utf8(file: File, content: bytes, notes: list[str]) -> bytes:
    """Without byte-order marks, and with plain newlines."""
    if file.encoding or not content.isascii() or b"\0" in content:  # Arrow takes ASCII as it is
        try:
            text, encoding = decode(content, file.encoding or _earlier_guess(file, content))
        except LookupError:
            raise ValueError(f"unknown encoding {file.encoding!r}") from None
        except Undetected as error:
            raise ValueError(f"{file.path} {error}; name its {option('encoding')}") from None
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise ValueError(
                f"{file.path}, line {line}: this is not {error.encoding}; if the file is text, "
                f"name its {option('encoding')}"
            ) from error
        if not file.encoding and not encoding.lower().startswith("utf"):
            odd = re.finditer(r"[A-Za-z]{0,20}[^\0-\x7f][^\s,;|]{0,20}", text)
            shown = listed([*dict.fromkeys(x[0] for x in itertools.islice(odd, 5))])
            notes.append(
                f"{file.path} is not UTF-8, and read as {encoding} it has {shown}; "
                f"if that is wrong, name its {option('encoding')}"
            )
        content = text.replace("\n\ufeff", "\n").encode()  # joined files have a mark each
    if b"\0" in content:
        raise ValueError(f"{file.path} is not text: it has zero bytes; see {option('encoding')}")
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.removesuffix(b"\x1a")


def _earlier_guess(file: File, content: bytes) -> str | None:
    return "cp1252" if isinstance(file, EarlierFile) and not is_unicode(content) else None


def records(name: str, content: bytes, skip: int, separator: str) -> Iterator[Record]:
    """All but blank rows. Spaces around a cell are dropped, unless they are inside its quotes."""
    lines = enumerate(
        map(bytes.decode, itertools.islice(io.BytesIO(content), skip, None)), skip + 1
    )
    for number, line in lines:
        hashed, cells = line.lstrip(" ").startswith("#"), None
        if '"' in line:
            rest = () if hashed else (text for _, text in lines)
            try:
                cells = _quoted(itertools.chain([line], rest), separator)
            except csv.Error:
                if not hashed:
                    raise ValueError(
                        f"{name}, line {number}: a quote is never closed: {line.strip()[:60]!r}"
                    ) from None
        if cells is None and separator == " ":
            cells = re.split("[ \t]+", re.sub(r"[ \t]#[ \t].*", "", line).strip())
        elif cells is None:
            cells = [cell.strip() for cell in line.split(separator)]
        if any(cells):
            yield Record(number, cells, hashed)


def _quoted(lines: Iterator[str], separator: str) -> list[str] | None:
    """One record. None if its quotes are part of a cell, as in: "Weird Al" Yankovic."""
    raw, lines = itertools.tee(x.expandtabs(1) if separator == " " else x for x in lines)
    padding = " +$" if separator == " " else f'(?<=") +(?={re.escape(separator)}|$)'
    tight = (re.sub(padding, "", line) for line in lines)
    reader = csv.reader(tight, delimiter=separator, skipinitialspace=True, strict=True)
    limit = csv.field_size_limit(2**31 - 1)  # a cell may hold a whole document
    try:
        cells = next(reader)
    except csv.Error as error:
        if reader.line_num == 1 and "expected after" in str(error):
            return None
        raise
    finally:
        csv.field_size_limit(limit)
    text = "".join(itertools.islice(raw, reader.line_num))
    return [x if '"' + x.replace('"', '""') + '"' in text else x.strip() for x in cells]


def detect_separator(name: str, content: bytes, skip: int) -> str:
    """The one that gives the most rows one width; or, if several do, that gives only numbers."""
    ranks = {}
    for separator in _SEPARATORS:
        sample: list[Record] = []
        with contextlib.suppress(ValueError):  # a wrong separator may leave a quote open
            sample.extend(itertools.islice(records(name, content, skip, separator), SAMPLE))
        rows = [r.cells for r in sample if not r.hashed] or [r.cells for r in sample]
        width = usual_width([row for row in rows if len(row) > 1])
        alike = [row for row in rows if len(row) == width]
        if alike and (2 * len(alike) >= len(rows) or len(rows[-1]) > 1):
            numeric = all(NUMBER.fullmatch(cell) for row in alike[1:] or alike for cell in row[:9])
            # Titles and names have spaces too.
            ranks[separator] = len(alike) + (0.5 if numeric else -1.25 if separator == " " else 0)
    return max(ranks, key=ranks.__getitem__, default=",")


def usual_width(rows: list[list[str]]) -> int:
    """The commonest; in a tie, the first."""
    return max((counts := collections.Counter(map(len, rows))), key=counts.__getitem__, default=0)


def by_arrow(content: bytes, skip: int, separator: str, width: int) -> list | None:
    """The columns, if the rows need no more than splitting and trimming."""
    start = sum(map(len, itertools.islice(io.BytesIO(content), skip)))

    def has(letter: str) -> bool:
        return content.find(letter.encode(), start) >= 0

    if has("#") and re.compile(rb"(?m)^ *#|[ \t]#[ \t]").search(content, start):
        return None
    if not separator.isascii() or (separator == " " and has("\t")):
        return None
    # Hexadecimal is the one other spelling of a number that can be as short as the plain one.
    if content[start : start + 1].isdigit() and not has("x") and not has("X"):
        columns = _split(content, start, separator, width, pa.uint32())
        length = len(content) - start + (not content.endswith(b"\n"))
        if columns and length == sum(map(_plain_length, columns)):  # so 007 never becomes 7
            return columns
    if (columns := _split(content, start, separator, width, pa.string())) is None:
        return None
    if not content.isascii() or any(has(space) for space in " \t" if space != separator):
        columns = list(map(pc.utf8_trim_whitespace, columns))
    if has('"'):
        if not all(
            pc.all(pc.match_substring_regex(c, '^("[^"]*"|[^"]*)$')).as_py() for c in columns
        ):
            return None
        columns = [pc.utf8_trim(column, '"') for column in columns]
    may_be_blank = columns if separator == " " else columns[:1]
    return None if any(pc.index(c, "").as_py() >= 0 for c in may_be_blank) else columns


def _split(content: bytes, start: int, separator: str, width: int, kind: Any) -> list | None:
    types = dict.fromkeys(map(str, range(width)), kind)
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[start:]),
            pyarrow.csv.ReadOptions(column_names=list(types), block_size=2**21),
            # Arrow would let a stray quote swallow the rows below it.
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[], check_utf8=False),
        ).columns
    except pa.ArrowInvalid:
        return None


def _plain_length(whole: pa.ChunkedArray) -> int:
    """Of these numbers in digits, with a separator after each."""
    powers = [10**n for n in range(1, len(str(pc.max(whole).as_py() or 0)))]
    chunks = map(np.asarray, whole.chunks)
    return 2 * len(whole) + sum(int(np.count_nonzero(x >= n)) for x in chunks for n in powers)


def by_records(name: str, rows: Iterator[Record], width: int) -> list[pa.ChunkedArray]:
    chunks: list[list] = [[] for _ in range(width)]
    while batch := list(itertools.islice(rows, max(1, 2**16 // width))):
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
