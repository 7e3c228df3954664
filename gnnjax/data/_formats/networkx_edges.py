"""Edge lists as networkx writes them: `0 1 {'weight': 2.5}`.

Its own reader would reorder the edges, and fails on NumPy's numbers.
"""

import ast
import io
import re
from typing import Any

from gnnjax.data._file import File, blaming, option
from gnnjax.data._formats.json_rows import tabulate_objects
from gnnjax.data._formats.table import Table

_EDGE = re.compile(r"(?P<ids>[^{]+?)(?P<separator>[ \t,;])(?P<attributes>\{('.*)?\})\s*")
_NUMPY_NUMBER = re.compile(r"np\.\w+\(([^()]*)\)")


def is_networkx_edge_list(start: str) -> bool:
    """Tells from the start of a file whether its lines end in dictionaries of attributes."""
    lines = [line for line in start.split("\n", 20)[:20] if line.strip() and line[0] != "#"]
    for index, line in enumerate(lines):
        match = _EDGE.fullmatch(line)
        if match is None:
            continue
        # Under a header, a cell of a table may hold a dictionary too.
        is_spaced = match["separator"] == " " and not re.search("[,;|\t]", match["ids"])
        if index == 0 or is_spaced:
            return True
    return False


def read_networkx_edge_list(file: File, content: bytes, notes: list[str]) -> Table:
    """Returns a table with the columns "source" and "target", and one for each attribute."""
    rows = []
    lines = []
    for number, line in enumerate(map(bytes.decode, io.BytesIO(content)), 1):
        if line.strip() and line[0] != "#" and number > (file.skip or 0):
            with blaming(file, f"networkx edge list, at line {number}"):
                rows.append(_parse_edge(line))
            lines.append(number)
    if any("weight" in row for row in rows):
        for row in rows:
            row.setdefault("weight", 1)  # as networkx takes it
    return tabulate_objects(file, rows, lines, notes)


def _parse_edge(line: str) -> dict[str, Any]:
    """Returns one line's "source", "target" and attributes, with NumPy's numbers as plain ones.

    Rejects a line that is not two ids and a dictionary. An attribute that is itself named "source"
    or "target" is lost.
    """
    match = _EDGE.fullmatch(line)
    ids = match["ids"].split(match["separator"]) if match else []
    if match is None or len(ids) != 2:
        raise ValueError(
            f"{line[:60]!r} is not two ids and a dictionary; write ids that have "
            f"spaces with another delimiter, or see {option('skip')}"
        )
    attributes = ast.literal_eval(_NUMPY_NUMBER.sub(r"\1", match["attributes"]))
    endpoints = {"source": ids[0].strip(), "target": ids[1].strip()}
    # The endpoints come first, and also win over attributes of the same names.
    return endpoints | attributes | endpoints
