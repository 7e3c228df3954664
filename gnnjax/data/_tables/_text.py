"""From a text file's bytes to its records: the encoding, the separator, quotes and comments."""

import codecs
import collections
import contextlib
import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from gnnjax.data._file import File, option

SAMPLE = 200  # records that detection looks at
_SEPARATORS = ("\t", ";", ",", "|", " ")  # the first wins a tie
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {b"PK\x03\x04": "a zip archive or a spreadsheet", b"\xd0\xcf\x11\xe0": "a spreadsheet"}
_DECLARED = re.compile(rb'"?sep=(.)"?\n')
NUMBER = re.compile(r"[+-]?(\d+([.,]\d+)*\.?|\.\d+)([eE][+-]?\d+)?")


class Record(NamedTuple):
    line: int
    offset: int  # of its first byte
    cells: list[str]
    hashed: bool  # it starts with an unquoted #, so it may be a comment


def to_utf8(file: File, content: bytes, notes: list[str]) -> bytes:
    """Without a byte-order mark, and with plain newlines."""
    for magic, kind in _NOT_TEXT.items():
        if content.startswith(magic):
            raise ValueError(f"{file.path} is {kind}; unpack it, or save it as CSV")
    encoding = file.encoding or _wide_encoding(content)
    if encoding is not None or not content.isascii():
        try:
            text = content.decode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r}") from None
        except UnicodeError as error:
            text = _as_windows_text(file, content, encoding, error)
            notes.append(
                f"{file.path} is not UTF-8, so it was read as Windows-1252; "
                f"see {option('encoding')}"
            )
        content = text.lstrip("\ufeff").encode()
    if b"\0" in content:
        raise ValueError(
            f"{file.path} is not text: it has zero bytes. Check its {option('encoding')}"
        )
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.removesuffix(b"\x1a")


def _wide_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    even, odd = content[:4096:2].count(0), content[1:4096:2].count(0)
    if max(even, odd) > min(len(content), 4096) / 8 + 2 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _as_windows_text(file: File, content: bytes, encoding: str | None, error: UnicodeError) -> str:
    """Western text has accents among plain letters. Runs of them mean another script."""
    mixed = re.search(rb"\xef\xbb\xbf|[\xc3\xc4\xc5][\x80-\xbf]", content)
    if (
        encoding is None
        and not mixed
        and not re.search(rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d]", content)
    ):
        return content.decode("cp1252")
    line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
    raise ValueError(
        f"{file.path}, line {line}: this is not {encoding or 'UTF-8'}; "
        f"name its {option('encoding')}"
    ) from error


def after_skipped(file: File, content: bytes) -> tuple[int, str | None]:
    """Where the lines that count begin, and the separator if the file or the user gives one."""
    declared = _DECLARED.match(content)
    start = declared.end() if declared else 0
    if file.skip:
        start = sum(map(len, itertools.islice(io.BytesIO(content), file.skip)))
    return start, file.separator or (declared[1].decode() if declared else None)


def records(name: str, content: bytes, start: int, separator: str) -> Iterator[Record]:
    """All but blank rows. Spaces around a cell are dropped, unless they are inside its quotes."""
    stream, number = io.BytesIO(content), content.count(b"\n", 0, start)
    stream.seek(offset := start)
    for raw in stream:
        first, number, text = number + 1, number + 1, raw.decode()
        hashed = text.lstrip(" ").startswith("#")
        cells = _split(text, separator)
        while cells is None and not hashed:  # a quoted cell goes on in the next line
            more = _until_quote(stream)
            if not more:
                raise ValueError(f"{name}, line {first}: a quote is never closed: {_shown(text)}")
            number, text = number + more.count(b"\n"), text + more.decode()
            cells = _split(text, separator)
        if cells and any(cells):
            yield Record(first, offset, cells, hashed)
        offset = stream.tell()


def _until_quote(stream: io.BytesIO) -> bytes:
    lines = []
    for line in stream:
        lines.append(line)
        if b'"' in line.replace(b'""', b""):
            return b"".join(lines)
    return b""


def _split(text: str, separator: str) -> list[str] | None:
    """None if a quote is still open at the end."""
    spaces = separator == " "
    if '"' not in text:
        if spaces:
            return re.split("[ \t]+", re.sub(r"[ \t]#[ \t].*", "", text).strip())
        return [cell.strip() for cell in text.split(separator)]
    text = text.strip() if spaces else text.removesuffix("\n")
    end = "[ \t]+" if spaces else re.escape(separator)
    pad = "" if spaces else " *" if separator == "\t" else "[ \t]*"
    quoted = re.compile(f'{pad}"((?:[^"]|"")*+)("?){pad}({end}|\\Z)')
    bare, cells, place = re.compile(f"()(.*?)({end}|\\Z)", re.DOTALL), [], 0
    while True:
        if (match := quoted.match(text, place)) is not None:
            if not match[2]:
                return None
            cells.append(match[1].replace('""', '"'))
        elif (match := bare.match(text, place)) is not None:
            if "\n" in match[2].strip():
                return None  # it was opened by mistake, and this quote belongs to another row
            cells.append(match[2].strip())
        if match is None or not match[3]:
            return cells
        place = match.end()


def detect_separator(name: str, content: bytes, start: int) -> str:
    """The one that gives the most rows one width; or, if several do, that gives only numbers."""
    ranks = {}
    for separator in _SEPARATORS:
        sample: list[Record] = []
        with contextlib.suppress(ValueError):  # a wrong separator may leave a quote open
            sample.extend(itertools.islice(records(name, content, start, separator), SAMPLE))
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


def _shown(text: str) -> str:
    return repr(text.split("\n")[0][:60])
