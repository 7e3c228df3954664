"""From a file or a frame to a table, by the library that knows its format."""

import ast
import csv
import dataclasses
import io
import itertools
import json
import operator
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from gnnjax._extras import need
from gnnjax._memory import check_fits
from gnnjax.data._file import (
    File,
    as_file,
    blaming,
    check_unpacked,
    check_xml,
    content_of,
    listed,
    option,
)
from gnnjax.data._formats.delimited import HeaderRule, parse
from gnnjax.data._formats.graph_files import graph_tables
from gnnjax.data._formats.table import Table, as_column
from gnnjax.data._formats.text import to_utf8

_UNREAD = {
    b"PK\x03\x04": "a zip archive or a spreadsheet, but not .xlsx; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an old or encrypted spreadsheet; save it as .xlsx or CSV",
    b"\x93NUMPY": "a NumPy array; save it as text with a row for each edge or node",
}
_START = 2**16  # bytes that tell the format
_BYTES_A_NODE = 300  # with its id as text
_GRAPH_XML = re.compile(rb"[^\w<]{0,9}(?=<).*?<(graphml|gexf)[\s>]", re.DOTALL)
_DECIMAL_COMMA = re.compile(r"-?[\d. ]+,(\d\d?|\d{4,})")
_DICTIONARY = re.compile(r"([^{]+?)([ \t,;])(\{('.*)?\})\s*")  # the ends, a separator, attributes


def open_table(argument: str, source: Any, rule: HeaderRule, notes: list[str]) -> Table:
    if hasattr(source, "iloc"):
        return from_frame(argument, source, notes)
    file = as_file(argument, source)
    if Path(file.path).expanduser().is_dir():
        return _folder(argument, file, rule, notes)
    return table_in(argument, file, content_of(file), rule, notes)


def _folder(argument: str, file: File, rule: HeaderRule, notes: list[str]) -> Table:
    """Parquet files that make one table, as Spark writes them, with key=value folders or not."""
    root, parts = Path(file.path).expanduser(), []
    for path in sorted(root.rglob("*")):
        inner = path.relative_to(root).parts
        if path.is_file() and not any(name.startswith(("_", ".")) for name in inner):
            part = dataclasses.replace(file, path=path)
            if not (content := content_of(part)).startswith(b"PAR1"):
                raise ValueError(f"{root} is a folder, and its {path.name} is no Parquet file")
            table = table_in(argument, part, content, rule, notes)
            keys = dict(unquote(x).partition("=")[::2] for x in inner[:-1] if "=" in x)
            keys = {k: "" if v == "__HIVE_DEFAULT_PARTITION__" else v for k, v in keys.items()}
            stated = {k: pa.repeat(v, len(table)) for k, v in keys.items() if k not in table.names}
            parts.append(pa.table([*table.columns, *stated.values()], [*table.names, *stated]))
    with blaming(file, "or empty folder of Parquet files"):
        whole = pa.concat_tables(parts, promote_options="permissive")
    return dataclasses.replace(
        table, name=str(root), names=whole.column_names, columns=whole.columns
    )


def from_frame(name: str, frame: Any, notes: list[str]) -> Table:
    if name in ("nodes", "graphs") and {*frame.index.names}.isdisjoint([None, *frame.columns]):
        frame = frame.reset_index()
    if frame.shape[1] == 0 and name != "nodes":
        raise ValueError(f"{name} has no columns")
    columns = [as_column(frame.iloc[:, index]) for index in range(frame.shape[1])]
    return Table(name, list(map(str, frame.columns)), columns, notes, frame=frame)


def table_in(
    argument: str, file: File, content: bytes, rule: HeaderRule, notes: list[str]
) -> Table:
    """The first bytes say which format it is, whatever the file's name."""
    unread = [what for magic, what in _UNREAD.items() if content.startswith(magic)]
    xml = _GRAPH_XML.match(content[:_START].replace(b"\0", b""))  # also in UTF-16
    if content.startswith((b"PAR1", b"ARROW1\0")):
        table = _columnar(file, content, notes)
    elif is_workbook(content):
        table = _workbook(argument, file, content, rule, notes)
    elif unread:
        raise ValueError(f"{file.path} is {unread[0]}")
    elif xml:
        table = graph_tables(file, xml[1].decode(), content, notes)
    else:
        table = _in_text(file, to_utf8(file, content, notes), rule, notes)
    for each in (table, table.nodes or table):
        each.decimal, each.day_first = file.decimal, file.day_first
    return table if argument in ("edges", "pairs") or table.is_matrix else table.nodes or table


def _in_text(file: File, content: bytes, rule: HeaderRule, notes: list[str]) -> Table:
    start = content[:_START].decode(errors="ignore").split("\n", file.skip or 0)[-1]
    if re.match(r"\s*%%?MatrixMarket", start, re.IGNORECASE):
        return _matrix_market(file, content, notes)
    if re.match(
        r"(\s*(%|\*(network|partition|vector)).*\n)*\s*\*vertices\s+\d", start, re.IGNORECASE
    ):
        return graph_tables(file, "pajek", content, notes)
    if re.match(r'(\s*(#.*|\w+[ \t]+("[^"]*"|[\d.]+)[ \t]*)\n)*\s*graph\s*\[', start):
        return graph_tables(file, "gml", content, notes)
    if re.match(r'(.*\n){0,3}?\s*(\[\s*)?\{\s*"[^"]|\s*\[\s*\[?"', start):
        return _json_rows(file, content, notes)
    if re.match(r"\s*<\?xml", start):
        raise ValueError(f"{file.path} is XML, but neither GraphML nor GEXF")
    if comments := re.match(r"\s*%[^,;\n]*\n(\s*%.*\n)*(?=\s*\d)", start):
        return _konect(file, content, comments[0], notes)
    lines = [line for line in start.split("\n", 20)[:20] if line.strip() and line[0] != "#"]
    for index, found in enumerate(map(_DICTIONARY.fullmatch, lines)):
        # Under a header, a cell of a table may hold a dictionary too.
        if found and (index == 0 or (found[2] == " " and not re.search("[,;|\t]", found[1]))):
            return _with_dictionaries(file, content, notes)
    return parse(file, content, rule, notes)


def _columnar(file: File, content: bytes, notes: list[str]) -> Table:
    """Parquet or Feather."""
    import pyarrow.parquet  # here, since it is slow to import

    kind = "Parquet file" if content.startswith(b"PAR1") else "Feather file"
    with blaming(file, kind):
        if content.startswith(b"PAR1"):
            source = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
            about, read = source.metadata, source.read
            size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
            size, cells = max(size, about.num_rows), about.num_rows * about.num_columns
        else:  # Arrow tells no sizes, but each stands before the magic number of LZ4 or Zstandard
            words = np.frombuffer(content, "<u8", len(content) // 8)
            sizes = words[:-1][np.isin(words[1:].astype(np.uint32), (0x184D2204, 0xFD2FB528))]
            size, cells, read = (
                int(sizes[sizes < 2**48].sum()),
                0,
                pa.ipc.open_file(content).read_all,
            )
    check_unpacked(file, len(content), size)
    check_fits(f"reading {file.path}", 16 * cells)
    with blaming(file, kind):
        table = read()
        table.validate(full=True)
    check_unpacked(file, len(content), len(table))
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    columns = list(map(as_column, table.columns))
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
    return Table(str(file.path), names, columns, notes)


def is_workbook(content: bytes) -> bool:
    return content.startswith(b"PK\x03\x04") and b"xl/workbook.xml" in content


def _workbook(
    argument: str, file: File, content: bytes, rule: HeaderRule, notes: list[str]
) -> Table:
    openpyxl = need("openpyxl", "excel")
    with blaming(file, "workbook"):
        archive = zipfile.ZipFile(io.BytesIO(content))
    check_unpacked(file, len(content), sum(member.file_size for member in archive.infolist()))
    with blaming(file, "workbook"), warnings.catch_warnings(action="ignore"):  # about styles
        for member in archive.infolist():
            check_xml(archive.read(member))
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = {sheet.title.lower(): sheet for sheet in book.worksheets}
        shown = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible"]
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # the size that a sheet states is often wrong
        tops = {x: [*itertools.islice(sheets[x].values, 10)] for x in shown}
    fitting = [x for x in shown if any(rule.names([*map(str, row)]) for row in tops[x])]
    chosen = (file.sheet or (argument if argument in sheets else [*fitting, *shown, ""][0])).lower()
    if chosen not in sheets:
        raise ValueError(f"{file.path} has no sheet {file.sheet!r}, only {listed(book.sheetnames)}")
    if len(shown) > 1:
        file = dataclasses.replace(file, path=f"{file.path}[{sheets[chosen].title}]")
    if len(shown) > 1 and file.sheet is None and chosen != argument:
        notes.append(f"{file.path}: one of {len(shown)} sheets; see {option('sheet')}")
    return parse(file, _as_csv(file, len(content), sheets[chosen].values), rule, notes)


def _as_csv(file: File, packed: int, source: Iterator[tuple]) -> bytes:
    """A sheet's rows, for the reader that finds titles and headers."""
    rows, size, floats = list[list[str]](), 0, list[tuple[list[str], int]]()
    while True:
        with blaming(file, "workbook"):
            if not (batch := [*itertools.islice(source, 256)]):
                break
        for row in batch:
            rows.append(cells := ["" if cell is None else str(cell).strip() for cell in row])
            floats += [(cells, i) for i, cell in enumerate(row) if isinstance(cell, float)]
            size += 64 + 8 * len(cells) + sum(map(len, cells))
        check_unpacked(file, packed, size)
    # A cell that holds a number has no decimal mark, so it takes that of its column's text.
    commas = {i for row in rows for i, x in enumerate(row) if _DECIMAL_COMMA.fullmatch(x)}
    for cells, column in floats:
        cells[column] = cells[column].replace(".", file.decimal or ".,"[column in commas])
    width = max(map(len, rows), default=0)
    check_unpacked(file, packed, width * len(rows))
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        row + [""] * (width - len(row)) for row in rows
    )
    return text.getvalue().replace("\r", "\n").encode()


def _json_rows(file: File, content: bytes, notes: list[str]) -> Table:
    """JSON Lines, or a list of such objects. Arrow's reader would round long ids."""
    check_fits(f"reading {file.path}", 30 * len(content))
    is_list, rows = content.lstrip().startswith(b"["), {}
    as_text = operator.methodcaller("replace", ".", file.decimal or ".")
    for number, line in enumerate([content] if is_list else io.BytesIO(content), 1):
        if line.strip() and number > (file.skip or 0):
            with blaming(
                file, f"JSON Lines file, at line {number}; each line must hold one object"
            ):
                rows[number] = json.loads(
                    line, parse_int=str, parse_float=as_text, parse_constant=str
                )
    if is_list:
        return _from_objects(file, rows[1], None, notes)
    return _from_objects(file, list(rows.values()), list(rows), notes)


def _from_objects(file: File, rows: list[Any], lines: list[int] | None, notes: list[str]) -> Table:
    if not all(isinstance(row, dict) for row in rows) or isinstance(rows[0].get("nodes"), list):
        raise ValueError(f"{file.path} must hold one object for each edge, or for each node")
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    check_unpacked(file, 64 * len(rows), 8 * len(names) * len(rows))
    columns = {name: [row.get(name) for row in rows] for name in names}
    return Table.of(str(file.path), columns, notes, line_of=lines and lines.__getitem__)


def _with_dictionaries(file: File, content: bytes, notes: list[str]) -> Table:
    """As networkx writes edges. Its own reader would reorder them, and fails on NumPy's numbers."""
    rows = {}
    for number, line in enumerate(map(bytes.decode, io.BytesIO(content)), 1):
        if line.strip() and line[0] != "#" and number > (file.skip or 0):
            with blaming(file, f"networkx edge list, at line {number}"):
                found = _DICTIONARY.fullmatch(line)
                if found is None or len(ids := found[1].split(found[2])) != 2:
                    raise ValueError(
                        f"{line[:60]!r} is not two ids and a dictionary; write ids that have "
                        f"spaces with another delimiter, or see {option('skip')}"
                    )
                about = ast.literal_eval(re.sub(r"np\.\w+\(([^()]*)\)", r"\1", found[3]))
                ends = {"source": ids[0].strip(), "target": ids[1].strip()}
                rows[number] = ends | about | ends
    if any("weight" in row for row in rows.values()):
        rows = {number: row | {"weight": row.get("weight", 1)} for number, row in rows.items()}
    return _from_objects(file, list(rows.values()), list(rows), notes)


def _konect(file: File, content: bytes, comments: str, notes: list[str]) -> Table:
    """Numbers under lines that start with %. The first may say sym, asym or bip."""
    skip = (file.skip or 0) + comments.count("\n")
    table = parse(dataclasses.replace(file, skip=skip, header=False), content, HeaderRule(), notes)
    if stated := re.match(r"\s*%\s*(sym|asym|bip)\b *(\w*)", comments):
        if stated[2] == "dynamic":
            raise ValueError(
                f"{file.path} is a dynamic KONECT network, whose rows also remove edges; "
                "save the edges that are there at one time"
            )
        table.names[:4] = ["source", "target", "weight", "time"][: len(table.names)]
        table.has_header, table.directed = True, {"sym": False, "asym": True}.get(stated[1])
    if stated and stated[1] == "bip":
        table.note("each side counts from 1, so the ids became 'left 1', 'right 1' and so on")
        table.first_side = pc.count_distinct(table.columns[0]).as_py()
        for end, side in enumerate(("left", "right")):
            table.columns[end] = pc.binary_join_element_wise(side, table.text(end), " ")
    return table


def _matrix_market(file: File, content: bytes, notes: list[str]) -> Table:
    """A row for each entry, counting from 1 as the file does."""
    matrix = read_matrix(file, content).tocoo()
    if (count := matrix.shape[0]) != matrix.shape[1]:
        raise ValueError(
            f"{file.path} is {count} x {matrix.shape[1]}; an adjacency matrix is square"
        )
    symmetric = re.match(rb"(?i)\s*.* symmetric", content) is not None
    kept = (matrix.data != 0) & ((matrix.row >= matrix.col) | (not symmetric))
    columns = {"source": matrix.row[kept] + 1, "target": matrix.col[kept] + 1}
    columns |= {} if (matrix.data[kept] == 1).all() else {"weight": matrix.data[kept]}
    nodes = Table.of(name := str(file.path), {"id": np.arange(count) + 1}, notes)
    directed = False if symmetric else None
    return Table.of(name, columns, notes, nodes=nodes, directed=directed, is_matrix=True)


def read_matrix(file: File, content: bytes) -> scipy.sparse.coo_array:
    import scipy.io  # here, since it is slow to import

    content = content.strip() + b"\n"
    with blaming(file, "Matrix Market file"):
        rows, columns, entries, _, field, _ = scipy.io.mminfo(io.BytesIO(content))
        if entries > len(content) or field == "complex":
            raise ValueError(f"it does not hold {entries:,} real entries")
    check_fits(
        f"the {max(rows, columns):,} nodes of {file.path}", _BYTES_A_NODE * max(rows, columns)
    )
    # SciPy reads as much of an entry as fits its kind, and passes over the rest in silence.
    start = re.match(rb"(\s*%.*\n)*", content).end()  # type: ignore[union-attr]
    allowed = b"0123456789+- \t\r\n" + (b"" if "integer" in field else b".eE")
    with blaming(file, "Matrix Market file"):
        if strays := content[start:].translate(None, allowed):
            line = content.count(b"\n", 0, content.index(strays[:1], start)) + 1
            raise ValueError(f"its header says {field}, and line {line} holds no such number")
        return scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content)))
