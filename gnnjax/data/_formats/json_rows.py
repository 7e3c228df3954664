"""JSON Lines, and JSON lists, with an object for each row."""

import io
import itertools
import json
from typing import Any

from gnnjax._memory import check_fits
from gnnjax.data._file import File, blaming, check_unpacked
from gnnjax.data._formats.table import Table


def read_json_rows(file: File, content: bytes, notes: list[str]) -> Table:
    """Returns the table in JSON Lines or a JSON list. Arrow's reader would round long ids."""
    check_fits(f"reading {file.path}", 30 * len(content))
    if content.lstrip().startswith(b"["):
        return tabulate_objects(file, _parse_json(file, content, 1), None, notes)
    rows = []
    lines = []
    for number, line in enumerate(io.BytesIO(content), 1):
        if line.strip() and number > (file.skip or 0):
            rows.append(_parse_json(file, line, number))
            lines.append(number)
    return tabulate_objects(file, rows, lines, notes)


def tabulate_objects(
    file: File, rows: list[Any], lines: list[int] | None, notes: list[str]
) -> Table:
    """Returns dicts as a table with a column for each key. `lines` has each one's, if known."""
    if not rows:
        raise ValueError(f"{file.path} has no rows")
    are_objects = all(isinstance(row, dict) for row in rows)
    if not are_objects or isinstance(rows[0].get("nodes"), list):  # a whole graph in one object
        raise ValueError(f"{file.path} must hold one object for each edge, or for each node")
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    # Rows that all have other keys would make a vast table from a small file.
    check_unpacked(file, 64 * len(rows), 8 * len(names) * len(rows))
    columns = {name: [row.get(name) for row in rows] for name in names}
    table = Table.of(str(file.path), columns, notes)
    if lines:
        table.line_of = lines.__getitem__
    return table


def _parse_json(file: File, text: bytes, line: int) -> Any:
    """Returns the JSON value in `text`, with its numbers kept as text in the file's decimal mark.

    Rejects invalid JSON. `line` is where the text starts in the file, and serves only that message.
    """
    mark = file.decimal or "."  # the one that the table's cells will be read with
    with blaming(file, f"JSON Lines file, at line {line}; each line must hold one object"):
        return json.loads(
            text,
            parse_int=str,
            parse_float=lambda digits: digits.replace(".", mark),
            parse_constant=str,
        )
