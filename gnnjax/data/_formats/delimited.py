"""From delimited text to a table: what stands above the rows, and then the rows."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax.data._file import File, listed, option
from gnnjax.data._formats import text as _text
from gnnjax.data._formats.table import NUMBER, Table, plain
from gnnjax.data._formats.text import SAMPLE, Record

_MOST_TITLE_ROWS = 10


class HeaderRule(NamedTuple):
    """What a kind of table knows about its header.

    Attributes:
        names: Whether a row holds names that are expected.
        data: Whether a row is data, by what its cells refer to; None if that cannot be told.
    """

    names: Callable[[list[str]], bool] = lambda cells: False
    data: Callable[[list[str]], bool | None] = lambda cells: None


def parse(file: File, content: bytes, rule: HeaderRule, notes: list[str]) -> Table:
    """`content` is as `to_utf8` gives it."""
    name, declared = str(file.path), re.match(rb'"?sep=(.)"?\n', content)
    skip = file.skip or int(declared is not None)
    separator = file.separator or (declared and declared[1].decode())
    separator = separator or _text.detect_separator(name, content, skip)
    sample = list(itertools.islice(_text.records(name, content, skip, separator), SAMPLE))
    if not sample:
        raise ValueError(f"{name} is empty")
    header, first, width = _find_rows(file, sample, separator, rule, notes)
    skip = sample[first].line - 1 if first < len(sample) else content.count(b"\n") + 1

    def rows() -> Iterator[Record]:
        every = _text.records(name, content, skip, separator)
        return (record for record in every if not _is_comment(record, separator, width))

    def line_of(row: int) -> int:
        return next(itertools.islice(rows(), row, None)).line

    names = header or [f"column {index}" for index in range(width)]
    columns = _text.by_arrow(content, skip, separator, width)
    table = Table(name, [], [], notes, header is not None, line_of, separator)
    if columns is None:
        columns = _text.by_records(name, rows(), width)
        _note_comments(table, content, skip, columns)
    for title, column in zip(names, columns, strict=True):  # spreadsheets add columns of nothing
        if (header and title) or pc.max(column).as_py() != "":
            table.names.append(title)
            table.columns.append(column)
    is_text = pa.types.is_string(columns[0].type)
    if header and is_text and not rule.data(header) and not all(map(NUMBER.fullmatch, header)):
        _drop_headers(table, rule.names(header), line_of)
    return table


def _drop_headers(table: Table, expected: bool, line_of: Callable[[int], int]) -> None:
    """Joined exports have one each. Names that are not `expected` may also be those of nodes."""
    cases = (str, str.lower, str.upper, str.title)
    spellings = pa.array({case(name) for name in table.names for case in cases}, pa.string())
    rows = alike = np.flatnonzero(pc.is_in(table.columns[0], spellings))
    for column in table.columns[1:] if len(rows) else ():
        rows = rows[np.asarray(pc.is_in(column.take(rows), spellings))]
    names, repeats = list(map(plain, table.names)), []
    for row in rows if expected or len(rows) == len(alike) else ():
        if (cells := [plain(column[row].as_py()) for column in table.columns]) == names:
            repeats.append(row)
        elif expected and sorted(cells) == sorted(names):
            table.refuse(row, "the header comes again in another order; give the parts one order")
    if repeats:
        table.note(f"{table.place(repeats[0])} repeats the header; skipped {len(repeats)} such")
        kept = np.delete(np.arange(len(table)), repeats)
        table.columns = [column.take(kept) for column in table.columns]
        table.line_of = lambda row: line_of(kept[row])


def _is_comment(record: Record, separator: str, width: int) -> bool:
    """In a CSV file, a full row that starts with # is data: its id may be a hashtag."""
    spaced = separator == "\t" and record.cells[0].lstrip("#")[:1] in ("", " ")
    return record.hashed and (separator == " " or spaced or len(record.cells) != width)


def _note_comments(table: Table, content: bytes, skip: int, columns: list) -> None:
    if table.separator != " ":
        if b"\n#" in content.split(b"\n", skip)[-1]:
            table.note("lines that start with # and are not full rows were taken as comments")
    elif re.search(rb"(?m)^ *#[^\s#]", content) and any(
        pc.any(pc.starts_with(column, "#")).as_py() for column in columns
    ):
        raise ValueError(
            f"{table.name} has lines and cells that start with #, which may be comments or ids; "
            "put such ids in quotes, or save it as CSV"
        )


def _find_rows(
    file: File, sample: list[Record], separator: str, rule: HeaderRule, notes: list[str]
) -> tuple[list[str] | None, int, int]:
    """The header if there is one, the index of the first row of data, and the number of columns."""
    bare = [record.cells for record in sample if not record.hashed]
    width = _text.usual_width([row for row in bare if len(row) > 1] or bare or [sample[-1].cells])
    top = 0
    while top < len(sample) and sample[top].hashed:
        if not (
            _is_comment(sample[top], separator, width) or sample[top].cells[0].startswith("# ")
        ):
            break
        top += 1
    comments, found = sample[:top], None
    if file.header is not False:
        for index, record in enumerate(
            sample[top : top + (_MOST_TITLE_ROWS if file.skip is None else 1)], top
        ):
            if len(record.cells) >= min(width, 2) and rule.names(record.cells):
                found = index
            if found is not None or _looks_like_data(record.cells, width, rule):
                break
    first = top if found is None else found
    while found is None and file.skip is None and first + 1 < len(sample):
        if not _is_title(sample[first], sample[first + 1], width, rule):
            break
        first += 1
    if titles := [separator.join(r.cells).strip(separator)[:60] for r in sample[top:first]]:
        notes.append(
            f"{file.path}: passed over {listed(titles, 3)} above the table; see {option('skip')}"
        )
    if first == len(sample):
        return None, first, max(width, 2)

    row, below = (
        sample[first].cells,
        [r.cells for r in sample[first + 1 :] if len(r.cells) == width],
    )
    if (
        found is not None
        or file.header
        or (file.header is None and _is_header(file, row, below, rule))
    ):
        if (
            len(row) == width - 1
            and below
            and all(cells[-1] for cells in below)
            and len({c[0] for c in below}) == len(below)
            and any(c[0] for c in below)
            and separator in " \t"
        ):
            row = ["", *row]  # R leaves the column of row names without a name
        elif len(row) < width and not any(any(cells[len(row) :]) for cells in below):
            row = row + [""] * (width - len(row))
        while len(row) > width and not row[-1]:
            row = row[:-1]
        return row, first + 1, len(row)
    if comments and file.header is None:  # as NumPy writes a header
        row = comments[-1].cells
        row = row[1:] if row[0] == "#" and len(row) > width else [row[0].lstrip("# "), *row[1:]]
        if len(row) == width and rule.names(row):
            return row, first, width
    return None, first, width


def _looks_like_data(cells: list[str], width: int, rule: HeaderRule) -> bool:
    known = rule.data(cells) if len(cells) == width else False
    return bool(known) or (known is None and all(map(NUMBER.fullmatch, filter(None, cells))))


def _is_title(record: Record, following: Record, width: int, rule: HeaderRule) -> bool:
    filled = [cell for cell in record.cells if cell]
    if width == 1 or NUMBER.fullmatch(filled[0]) or rule.data([filled[0]] * width):
        return False
    set_apart = following.line > record.line + 1 and len(filled) != width
    return set_apart or (len(filled) == 1 and (" " in filled[0] or len(record.cells) == 1))


def _is_header(file: File, row: list[str], below: list[list[str]], rule: HeaderRule) -> bool:
    numeric = [bool(NUMBER.fullmatch(cell)) for cell in row]
    if row[0] == "" and row[1:] == [str(i) for i in range(len(row) - 1)]:
        return True  # as pandas writes a frame with no names
    known = rule.data(row)
    if known or all(is_number or not cell for is_number, cell in zip(numeric, row, strict=True)):
        return False
    others = [cells for cells in below if cells != row]  # a header comes again in joined exports
    columns = [[cell for cell in column if cell] for column in zip(*others, strict=True)]
    if any(cell in column for cell, column in zip(row, columns, strict=False)):
        return False
    contrasts = [
        not is_number
        for is_number, cell, column in zip(numeric, row, columns, strict=False)
        if cell and column and all(map(NUMBER.fullmatch, column))
    ]
    if contrasts and len(set(contrasts)) == 1:
        return contrasts[0]
    if known is False and not any(numeric):
        return True
    if (any(numeric) and not all(numeric[1:])) or (contrasts and not any(contrasts[1:])):
        return False
    if row in below or any(row[0] in column or row[-1] in column for column in columns):
        return False
    raise ValueError(
        f"{file.path}: the first row, {listed(row, 4)}, may be a header or data; "
        "set header (--header yes or no)"
    )
