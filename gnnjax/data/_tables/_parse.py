"""From a file to a table: what stands above the rows, and then the rows."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from gnnjax._arrays import check_fits
from gnnjax.data._file import File, check_unpacked, option
from gnnjax.data._tables import _rows, _text
from gnnjax.data._tables._table import Table, decoded, listed
from gnnjax.data._tables._text import NUMBER, SAMPLE, Record

_MOST_TITLE_ROWS = 10


class HeaderRule(NamedTuple):
    """What a kind of table knows about its header.

    Attributes:
        names: Whether a row holds names that are expected.
        data: Whether a row is data, by what its cells refer to; None if that cannot be told.
    """

    names: Callable[[list[str]], bool]
    data: Callable[[list[str]], bool | None] = lambda cells: None


def parse(
    file: File, content: bytes, rule: HeaderRule, notes: list[str], *, integers: bool = False
) -> Table:
    """With `integers`, a file of nothing but plain whole numbers may give columns of them."""
    if content.startswith(b"PAR1"):
        return _parquet(file, content)
    name, content = str(file.path), _text.to_utf8(file, content, notes)
    start, separator = _text.after_skipped(file, content)
    separator = separator or _text.detect_separator(name, content, start)
    sample = list(itertools.islice(_text.records(name, content, start, separator), SAMPLE))
    if not sample:
        raise ValueError(f"{name} is empty")
    header, first, width = _find_rows(file, sample, separator, rule, notes)
    offset = sample[first].offset if first < len(sample) else len(content)

    def rows() -> Iterator[Record]:
        every = _text.records(name, content, offset, separator)
        return (record for record in every if not _is_comment(record, separator, width))

    columns = None
    if integers and all(cell.isdecimal() for record in sample[first:] for cell in record.cells):
        columns = _rows.as_integers(content, offset, separator, width)
    columns = columns or _rows.as_plain_text(content, offset, separator, width)
    if columns is None:
        columns = _rows.from_records(name, rows(), width)
        _note_comments(name, content, offset, separator, columns, notes)
    names = header or [f"column {index}" for index in range(width)]
    kept = [  # spreadsheets add columns of nothing
        index
        for index, column in enumerate(columns)
        if (header and header[index])
        or len(column) == 0
        or pa.types.is_integer(column.type)
        or pc.max(pc.binary_length(column)).as_py()
    ]

    def line_of(row: int) -> int:
        return next(itertools.islice(rows(), row, None)).line

    names, columns = [names[i] for i in kept], [columns[i] for i in kept]
    return Table(name, names, columns, header is not None, line_of, file.decimal, separator)


def _is_comment(record: Record, separator: str, width: int) -> bool:
    """In a CSV file, a full row that starts with # is data: its id may be a hashtag."""
    spaced = separator == "\t" and record.cells[0].lstrip("#")[:1] in ("", " ")
    return record.hashed and (separator == " " or spaced or len(record.cells) != width)


def _note_comments(
    name: str, content: bytes, offset: int, separator: str, columns: list, notes: list[str]
) -> None:
    if (
        separator == " "
        and re.search(rb"(?m)^ *#[^\s#]", content)
        and any(pc.any(pc.starts_with(column, "#")).as_py() for column in columns)
    ):
        raise ValueError(
            f"{name} has lines and cells that start with #, which may be comments or ids; "
            "put such ids in quotes, or save it as CSV"
        )
    if separator != " " and content.find(b"\n#", offset) >= 0:
        notes.append(
            f"{name}: lines that start with # and are not full rows were taken as comments"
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
    columns = [[cell for cell in column if cell] for column in zip(*below, strict=True)]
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
    if any(row[0] in column or row[-1] in column for column in columns):
        return False
    raise ValueError(
        f"{file.path}: the first row, {listed(row, 4)}, may be a header or data; "
        "set header (--header yes or no)"
    )


def _parquet(file: File, content: bytes) -> Table:
    try:
        source = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        about = source.metadata
        groups = map(about.row_group, range(about.num_row_groups))
        check_unpacked(
            file, len(content), max(about.num_rows, sum(g.total_byte_size for g in groups))
        )
        check_fits(f"reading {file.path}", 16 * about.num_rows * about.num_columns)
        table = source.read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{file.path} is a damaged Parquet file: {error}") from error
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    columns = list(map(decoded, table.columns))
    # pandas keeps an index that counts evenly in the metadata alone.
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] is not None:
            counted = range(index["start"], index["stop"], index["step"])
            if len(counted) == len(table):
                names, columns = [index["name"], *names], [pa.chunked_array([counted]), *columns]
        elif isinstance(index, str) and index in names:
            names.insert(0, names.pop(place := names.index(index)))
            columns.insert(0, columns.pop(place))
    if not columns:
        raise ValueError(f"{file.path} is empty")
    return Table(str(file.path), names, columns)
