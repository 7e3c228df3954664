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
            f"{file.path}: skipped {listed(titles, 3)} above the table; to change that, set "
            f"{option('skip')}"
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
    """Returns the commonest number of cells in a row of the `sample`, which must not be empty.

    Rows that start with # or have one cell may be comments or titles, so they are left out. If that
    leaves none, the rows of one cell count, or failing those the last row.
    """
    uncommented = [record.cells for record in sample if not record.has_hash]
    split = [row for row in uncommented if len(row) > 1]
    return find_usual_width(split or uncommented or [sample[-1].cells])


def _count_leading_comments(sample: list[Record], separator: str, width: int) -> int:
    """Returns how many records at the top of the `sample` are comments.

    There, a row that starts with "# " is one even if it has the table's full `width`.
    """
    for index, record in enumerate(sample):
        is_spaced = record.has_hash and record.cells[0].startswith("# ")
        if not (is_spaced or is_comment(record, separator, width)):
            return index
    return len(sample)


def _find_expected_names(
    file: File, sample: list[Record], top: int, width: int, rule: HeaderRule
) -> int | None:
    """Returns the index in `sample` of the first row from `top` on that has the rule's names.

    Ten rows are tried, or just one if the user set `skip`. Returns None if none of them has the
    names, if a row of data comes first, or if the user said that there is no header.
    """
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
    """Tells whether a row has `width` cells and is data.

    The rule decides. If it cannot tell, a row is data if all its filled cells are numbers.
    """
    if len(cells) != width:
        return False
    is_data = rule.data(cells)
    if is_data is not None:
        return bool(is_data)
    return all(NUMBER.fullmatch(cell) for cell in cells if cell)


def _is_title(record: Record, following: Record, width: int, rule: HeaderRule) -> bool:
    """Tells whether a row is a title above the table.

    It is one if it has a single cell, if its only filled cell contains a space, or if a blank line
    follows it and it does not fill `width` cells. It never is if the table has a single column, or
    if its first filled cell is a number or something that the rule knows as data.
    """
    filled = [cell for cell in record.cells if cell]
    # The rule judges full rows, so it is asked about one that repeats the first filled cell.
    if width == 1 or NUMBER.fullmatch(filled[0]) or rule.data([filled[0]] * width):
        return False
    is_set_apart = following.line > record.line + 1 and len(filled) != width
    is_lone_phrase = len(filled) == 1 and (" " in filled[0] or len(record.cells) == 1)
    return is_set_apart or is_lone_phrase


def _is_header(file: File, row: list[str], below: list[list[str]], rule: HeaderRule) -> bool:
    """Tells whether a first `row` without expected names is a header, and raises if it is unclear.

    The row is data if the rule says so, if it holds only numbers, or if a cell recurs in its column
    `below`. It is a header if it has text above the columns of numbers, or is pandas's ",0,1,2".
    Weaker signs decide the rest, and the refusal asks the user to set `header`.
    """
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
    if len(set(is_text_above_numbers)) == 1:  # there are such columns, and they all agree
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
    """Returns the header `row` with empty names added or dropped, to fit the table's `width`.

    An empty name goes in front of R's column of row names, and at the end for columns that are
    empty in all the rows `below`. Surplus empty names at the end are dropped. A header that cannot
    be fitted so keeps another width.
    """
    if len(row) == width - 1 and separator in " \t" and _start_with_row_names(below):
        return ["", *row]  # R leaves the column of row names without a name
    if len(row) < width and not any(any(cells[len(row) :]) for cells in below):
        return row + [""] * (width - len(row))
    while len(row) > width and not row[-1]:
        row = row[:-1]
    return row


def _start_with_row_names(rows: list[list[str]]) -> bool:
    """Tells whether the rows seem to start with R's row names.

    They do if their first cells all differ and no row's last cell is empty, as it would be after a
    trailing separator. With no rows, the answer is False.
    """
    firsts = [row[0] for row in rows]
    return any(firsts) and len(set(firsts)) == len(rows) and all(row[-1] for row in rows)


def _strip_hash(cells: list[str], width: int) -> list[str]:
    """Returns a comment's cells without the leading # and the spaces after it.

    A # that is a cell of its own is dropped if there are more than `width` cells, and otherwise
    leaves an empty name.
    """
    if cells[0] == "#" and len(cells) > width:
        return cells[1:]
    return [cells[0].lstrip("# "), *cells[1:]]
