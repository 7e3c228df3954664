"""Which of a text file's first rows are comments, titles, the header and data."""

from collections.abc import Callable
from typing import NamedTuple

from gnnjax.data._file import File, listed, option
from gnnjax.data._formats.records import Record, find_usual_width, is_comment
from gnnjax.data._formats.table import NUMBER

_MOST_TITLE_ROWS = 10


class HeaderRule(NamedTuple):
    """What a kind of table knows about its header.

    Attributes:
        names: Whether a row holds names that are expected.
        data: Whether a row is data, by what its cells refer to; None if that cannot be told.
    """

    names: Callable[[list[str]], bool] = lambda cells: False
    data: Callable[[list[str]], bool | None] = lambda cells: None


class TableStart(NamedTuple):
    """Where a table begins.

    Attributes:
        header: The columns' names, or None if it has no header.
        first_row: The index in the sample of the first row of data, or its length if it has none.
        width: The number of columns.
    """

    header: list[str] | None
    first_row: int
    width: int


def find_table_start(
    file: File, sample: list[Record], separator: str, rule: HeaderRule, notes: list[str]
) -> TableStart:
    """Returns where the table begins among a file's first records, and notes the titles above."""
    width = _find_width(sample)
    top = _count_leading_comments(sample, separator, width)
    first = _find_expected_names(file, sample, top, width, rule)
    has_expected_names = first is not None
    if first is None:
        first = top
        while file.skip is None and first + 1 < len(sample):
            if not _is_title(sample[first], sample[first + 1], width, rule):
                break
            first += 1

    titles = [separator.join(record.cells).strip(separator)[:60] for record in sample[top:first]]
    if titles:
        notes.append(
            f"{file.path}: passed over {listed(titles, 3)} above the table; see {option('skip')}"
        )
    if first == len(sample):
        return TableStart(None, first, max(width, 2))

    row = sample[first].cells
    below = [record.cells for record in sample[first + 1 :] if len(record.cells) == width]
    has_header = has_expected_names or file.header
    if has_header is None:
        has_header = _is_header(file, row, below, rule)
    if has_header:
        header = _fit_header(row, below, separator, width)
        return TableStart(header, first + 1, len(header))

    if top > 0 and file.header is None:
        # NumPy writes its header as a comment.
        header = _strip_hash(sample[top - 1].cells, width)
        if len(header) == width and rule.names(header):
            return TableStart(header, first, width)
    return TableStart(None, first, width)


def _find_width(sample: list[Record]) -> int:
    """Returns the usual number of cells, going by the rows that can be no comments or titles."""
    uncommented = [record.cells for record in sample if not record.has_hash]
    split = [row for row in uncommented if len(row) > 1]
    return find_usual_width(split or uncommented or [sample[-1].cells])


def _count_leading_comments(sample: list[Record], separator: str, width: int) -> int:
    """Returns how many records at the top are comments. There, "# " starts one at any width."""
    for index, record in enumerate(sample):
        is_spaced = record.has_hash and record.cells[0].startswith("# ")
        if not (is_spaced or is_comment(record, separator, width)):
            return index
    return len(sample)


def _find_expected_names(
    file: File, sample: list[Record], top: int, width: int, rule: HeaderRule
) -> int | None:
    """Returns the first row from `top` on with the rule's names, or None if data comes first."""
    if file.header is False:
        return None
    num_rows = _MOST_TITLE_ROWS if file.skip is None else 1
    for index, record in enumerate(sample[top : top + num_rows], top):
        if len(record.cells) >= min(width, 2) and rule.names(record.cells):
            return index
        if _looks_like_data(record.cells, width, rule):
            return None
    return None


def _looks_like_data(cells: list[str], width: int, rule: HeaderRule) -> bool:
    """Tells whether a row is a full one that the rule knows as data, or else holds only numbers."""
    if len(cells) != width:
        return False
    is_data = rule.data(cells)
    if is_data is not None:
        return bool(is_data)
    return all(NUMBER.fullmatch(cell) for cell in cells if cell)


def _is_title(record: Record, following: Record, width: int, rule: HeaderRule) -> bool:
    """Tells whether a row is a title: a lone phrase, or a short row above a blank line."""
    filled = [cell for cell in record.cells if cell]
    if width == 1 or NUMBER.fullmatch(filled[0]) or rule.data([filled[0]] * width):
        return False
    is_set_apart = following.line > record.line + 1 and len(filled) != width
    is_lone_phrase = len(filled) == 1 and (" " in filled[0] or len(record.cells) == 1)
    return is_set_apart or is_lone_phrase


def _is_header(file: File, row: list[str], below: list[list[str]], rule: HeaderRule) -> bool:
    """Tells from the rows `below` whether a row of unknown names is a header, or else refuses."""
    if row[0] == "" and row[1:] == [str(i) for i in range(len(row) - 1)]:
        return True  # as pandas writes a frame with no names
    is_data = rule.data(row)
    if is_data or all(NUMBER.fullmatch(cell) for cell in row if cell):
        return False

    others = [cells for cells in below if cells != row]  # a header comes again in joined exports
    columns = [[cell for cell in column if cell] for column in zip(*others, strict=True)]
    if any(cell in column for cell, column in zip(row, columns, strict=False)):
        return False  # a name does not recur among its own values

    # Above a column of numbers, a header has text and a row of data has a number.
    is_number = [bool(NUMBER.fullmatch(cell)) for cell in row]
    is_text_above_numbers = []
    for index, (cell, column) in enumerate(zip(row, columns, strict=False)):
        if cell and column and all(map(NUMBER.fullmatch, column)):
            is_text_above_numbers.append(not is_number[index])
    if len(set(is_text_above_numbers)) == 1:
        return is_text_above_numbers[0]
    if is_data is False and not any(is_number):
        return True

    # A header may have numbers for names, but then all are, apart from that of the ids.
    if any(is_number) and not all(is_number[1:]):
        return False
    if is_text_above_numbers and not any(is_text_above_numbers[1:]):
        return False
    if row in below or any(row[0] in column or row[-1] in column for column in columns):
        return False
    raise ValueError(
        f"{file.path}: the first row, {listed(row, 4)}, may be a header or data; "
        "set header (--header yes or no)"
    )


def _fit_header(row: list[str], below: list[list[str]], separator: str, width: int) -> list[str]:
    """Returns the header with empty names added or dropped, to fit the rows `below` if it can."""
    if len(row) == width - 1 and separator in " \t" and _start_with_row_names(below):
        return ["", *row]  # R leaves the column of row names without a name
    if len(row) < width and not any(any(cells[len(row) :]) for cells in below):
        return row + [""] * (width - len(row))
    while len(row) > width and not row[-1]:
        row = row[:-1]
    return row


def _start_with_row_names(rows: list[list[str]]) -> bool:
    """Tells whether the rows' first cells all differ, and no row merely ends with a separator."""
    firsts = [row[0] for row in rows]
    return any(firsts) and len(set(firsts)) == len(rows) and all(row[-1] for row in rows)


def _strip_hash(cells: list[str], width: int) -> list[str]:
    """Returns a comment's cells without the #, which may be a cell of its own."""
    if cells[0] == "#" and len(cells) > width:
        return cells[1:]
    return [cells[0].lstrip("# "), *cells[1:]]
