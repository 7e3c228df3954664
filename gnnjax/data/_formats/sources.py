"""This module opens a file or a frame as a table. A file's first bytes say its format."""

import re
from pathlib import Path
from typing import Any

from gnnjax.data._file import File, FileBeforeLayouts, as_file, read_content
from gnnjax.data._formats import unsupported
from gnnjax.data._formats.columnar import is_columnar, read_columnar, read_parquet_folder
from gnnjax.data._formats.delimited import read_delimited
from gnnjax.data._formats.graph_files import read_graph_file
from gnnjax.data._formats.header import HeaderRule
from gnnjax.data._formats.json_rows import read_json_rows
from gnnjax.data._formats.konect import find_konect_comments, read_konect
from gnnjax.data._formats.matrix_market import read_matrix, read_matrix_edges
from gnnjax.data._formats.networkx_edges import is_networkx_edge_list, read_networkx_edge_list
from gnnjax.data._formats.ogb import refuse_ogb_folder
from gnnjax.data._formats.table import Table, as_column
from gnnjax.data._formats.text import to_utf8
from gnnjax.data._formats.workbook import is_workbook, read_workbook

__all__ = ["from_frame", "is_workbook", "open_table", "read_matrix", "read_table"]

_START_BYTES = 2**16  # so many tell the format
_EDGE_ARGUMENTS = ("edges", "pairs")

_GRAPH_XML = re.compile(rb"[^\w<]{0,9}(?=<).*?<(graphml|gexf)[\s>]", re.DOTALL)
_OTHER_XML = re.compile(r"\s*<\?xml")
_MATRIX_MARKET = re.compile(r"\s*%%?MatrixMarket", re.IGNORECASE)
_PAJEK = re.compile(r"(\s*(%|\*(network|partition|vector)).*\n)*\s*\*vertices\s+\d", re.IGNORECASE)
_GML = re.compile(r'(\s*(#.*|\w+[ \t]+("[^"]*"|[\d.]+)[ \t]*)\n)*\s*graph\s*\[')
_JSON = re.compile(r'(.*\n){0,3}?\s*(\[\s*)?\{\s*"[^"]|\s*\[\s*\[?"')


def open_table(argument: str, source: Any, rule: HeaderRule, notes: list[str]) -> Table:
    """Returns the table in a file, a folder of Parquet files or a pandas frame.

    Args:
        argument: Which of `data.read`'s arguments it is, such as "edges" or "nodes". That chooses
            among a workbook's sheets, and between the two tables of a graph's own file.
        source: A path, a `File` or a frame.
        rule: What is known about the table's header.
        notes: The list that the table adds its notes to.
    """
    if hasattr(source, "iloc"):
        return from_frame(argument, source, notes)
    file = as_file(argument, source)
    path = Path(file.path).expanduser()
    if not path.is_dir():
        return read_table(argument, file, read_content(file), rule, notes)
    refuse_ogb_folder(path)
    table = read_parquet_folder(file, notes)
    _copy_settings(file, table)
    return table


def from_frame(name: str, frame: Any, notes: list[str]) -> Table:
    """Returns a pandas frame as a table. For "nodes" and "graphs", a named index is a column."""
    has_own_index = set(frame.index.names).isdisjoint([None, *frame.columns])
    if name in ("nodes", "graphs") and has_own_index:
        frame = frame.reset_index()
    if frame.shape[1] == 0 and name != "nodes":
        raise ValueError(f"{name} has no columns")
    columns = [as_column(frame.iloc[:, index]) for index in range(frame.shape[1])]
    return Table(name, list(map(str, frame.columns)), columns, notes, frame=frame)


def read_table(
    argument: str, file: File, content: bytes, rule: HeaderRule, notes: list[str]
) -> Table:
    """Returns the table in a file's unpacked `content`. The other arguments are `open_table`'s."""
    if is_columnar(content):
        table = read_columnar(file, content, notes)
    elif is_workbook(content):
        table = read_workbook(argument, file, content, rule, notes)
    else:
        unsupported.refuse_binary_format(file, content)
        # XML names its own encoding. Without its zero bytes, UTF-16 matches too.
        xml = _GRAPH_XML.match(content[:_START_BYTES].replace(b"\0", b""))
        if xml:
            table = read_graph_file(file, xml[1].decode(), content, notes)
        else:
            table = _read_text(argument, file, to_utf8(file, content, notes), rule, notes)

    _copy_settings(file, table)
    if table.nodes is not None:
        _copy_settings(file, table.nodes)
    if argument in _EDGE_ARGUMENTS or table.is_matrix:
        return table
    return table.nodes or table


def _read_text(
    argument: str, file: File, content: bytes, rule: HeaderRule, notes: list[str]
) -> Table:
    """Returns the table in UTF-8 text, read in the format that its first lines show.

    Text that shows no other format is read as delimited. XML raises an error, since the caller has
    handled GraphML and GEXF. So is an adjacency list, if `argument` is "edges" or "pairs" and the
    file is no `FileBeforeLayouts`.
    """
    start = content[:_START_BYTES].decode(errors="ignore")
    start = start.split("\n", file.skip or 0)[-1]
    if _MATRIX_MARKET.match(start):
        return read_matrix_edges(file, content, notes)
    if _PAJEK.match(start):
        return read_graph_file(file, "pajek", content, notes)
    if _GML.match(start):
        return read_graph_file(file, "gml", content, notes)
    if _JSON.match(start):
        return read_json_rows(file, content, notes)
    if _OTHER_XML.match(start):
        raise ValueError(f"{file.path} is XML, but neither GraphML nor GEXF")
    comments = find_konect_comments(start)
    if comments is not None:
        return read_konect(file, content, comments, notes, lists_nodes=argument == "edges")
    if is_networkx_edge_list(start):
        return read_networkx_edge_list(file, content, notes)
    if argument not in _EDGE_ARGUMENTS or isinstance(file, FileBeforeLayouts):
        return read_delimited(file, content, rule, notes)

    # Only what is not a table is tested for ragged rows, since empty cells can look like them.
    try:
        table = read_delimited(file, content, rule, notes)
    except ValueError as error:
        unsupported.refuse_ragged_adjacency_list(file, start, error)
        raise
    if len(table.columns) < 2:
        unsupported.refuse_ragged_adjacency_list(file, start)
    else:
        unsupported.refuse_tabular_adjacency_list(file, table)
    return table


def _copy_settings(file: File, table: Table) -> None:
    """Sets the table's `decimal`, `day_first` and `predates_layouts` from the file, in place."""
    table.decimal = file.decimal
    table.day_first = file.day_first
    table.predates_layouts = isinstance(file, FileBeforeLayouts)
