"""Formats that are not read. The error names each, and says how to convert it."""

import re

import pyarrow as pa

from gnnjax.data._file import File
from gnnjax.data._formats.records import SAMPLE_SIZE
from gnnjax.data._formats.table import Table

_BY_FIRST_BYTES = {
    b"PK\x03\x04": "a zip archive or a spreadsheet, but not .xlsx; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an old or encrypted spreadsheet; save it as .xlsx or CSV",
    b"\x93NUMPY": "a NumPy array; save it as text with a row for each edge or node",
}
_ADJACENCY_LIST = (
    "an adjacency list, with a node and all its neighbours in each row, which is not supported; "
    "save it with a row for each edge"
)
_LIST_ITEM = re.compile(r"""[^\s,;|\[\](){}'"]+""")


def refuse_binary_format(file: File, content: bytes) -> None:
    """Rejects content whose first bytes show a binary format that is not read."""
    for first_bytes, description in _BY_FIRST_BYTES.items():
        if content.startswith(first_bytes):
            raise ValueError(f"{file.path} is {description}")


def refuse_ragged_adjacency_list(file: File, start: str, error: ValueError | None = None) -> None:
    """Rejects a file that is not a table, if its first lines have the form `0 4 5 6 7 / 1 5 6`.

    Args:
        file: The file.
        start: Its first lines.
        error: The error from reading it as a table, if there was one. It stays in the message,
            since a damaged table can look the same.
    """
    lines = start.splitlines()[:SAMPLE_SIZE]
    rows = [re.findall(r"[^\s,;:]+", line) for line in lines if not line.startswith("#")]
    rows = [row for row in rows if row]
    widths = {len(row) for row in rows}
    neighbours = [cell for row in rows for cell in row[1:]]
    if len(widths) < 2 or not _are_lists_of_nodes([row[0] for row in rows], neighbours):
        return
    if error is not None and max(widths) - min(widths) < 2:
        # One cell too many or too few is more often a slip.
        raise ValueError(f"{error}. Or it is {_ADJACENCY_LIST}") from None
    message = f"{file.path} seems to be {_ADJACENCY_LIST}"
    if error is not None:
        message += f". If it is meant to be an edge table, the problem is: {error}"
    raise ValueError(message) from None


def refuse_tabular_adjacency_list(file: File, table: Table) -> None:
    """Rejects an adjacency list that passes for a table, as `0: 4 5` and `0<tab>4,5,6` do."""
    if len(table) < 2 or not pa.types.is_string(table.columns[1].type):
        return
    nodes = [str(cell) for cell in table.columns[0][:SAMPLE_SIZE].to_pylist()]
    cells = table.columns[1][:SAMPLE_SIZE].to_pylist()
    lists = [_LIST_ITEM.findall(cell) for cell in cells]
    have_colons = all(node.endswith(":") for node in nodes)
    have_lists = (
        len(table.columns) == 2
        and 3 * sum(len(items) > 1 for items in lists) >= len(lists)
        and all(_LIST_ITEM.fullmatch(node) for node in nodes)  # or the marks are part of the ids
    )
    if not (have_colons or have_lists):
        return
    neighbours = [item for items in lists for item in items]
    if _are_lists_of_nodes([node.removesuffix(":") for node in nodes], neighbours):
        raise ValueError(f"{file.path} seems to be {_ADJACENCY_LIST}")


def _are_lists_of_nodes(nodes: list[str], neighbours: list[str]) -> bool:
    """Tells whether rows look like an adjacency list, by their first cells and all their others.

    The first cells, `nodes`, must all differ, and there must be some `neighbours`. Then either both
    hold only whole numbers, or over half of the neighbours are among the nodes.
    """
    distinct = set(nodes)
    if len(distinct) < len(nodes) or not neighbours:
        return False
    if all(cell.isdecimal() for cell in [*nodes, *neighbours]):
        return True
    return 2 * sum(cell in distinct for cell in neighbours) > len(neighbours)
