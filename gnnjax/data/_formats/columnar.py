"""Parquet and Feather files, and folders of Parquet files."""

import dataclasses
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from gnnjax._memory import check_fits
from gnnjax.data._file import File, blaming, check_unpacked, read_content
from gnnjax.data._formats.table import Table, as_column

_PARQUET = b"PAR1"
_FEATHER = b"ARROW1\0"
_LZ4_AND_ZSTANDARD = (0x184D2204, 0xFD2FB528)  # the magic numbers that start their frames


def is_columnar(content: bytes) -> bool:
    """Tells whether the bytes are those of a Parquet or a Feather file."""
    return content.startswith((_PARQUET, _FEATHER))


def read_columnar(file: File, content: bytes, notes: list[str]) -> Table:
    """Returns the table in a Parquet or Feather file, with any index of pandas as first column."""
    if content.startswith(_PARQUET):
        stored = _read_parquet(file, content)
    else:
        stored = _read_feather(file, content)
    check_unpacked(file, len(content), len(stored))

    names = ["" if name.startswith("__index_level_") else name for name in stored.column_names]
    columns = [as_column(column) for column in stored.columns]
    for index in (stored.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] is not None:
            # pandas keeps an index that counts evenly in the metadata alone.
            counted = range(index["start"], index["stop"], index["step"])
            if len(counted) == len(stored):
                names.insert(0, index["name"])
                columns.insert(0, pa.chunked_array([counted]))
        elif isinstance(index, str) and index in names:
            position = names.index(index)
            names.insert(0, names.pop(position))
            columns.insert(0, columns.pop(position))
    if not columns:
        raise ValueError(f"{file.path} is empty")
    return Table(str(file.path), names, columns, notes)


def read_parquet_folder(file: File, notes: list[str]) -> Table:
    """Returns the one table in a folder as Spark writes it. Each key=value folder adds a column."""
    root = Path(file.path).expanduser()
    parts = []
    for path in sorted(root.rglob("*")):
        steps = path.relative_to(root).parts
        if not path.is_file() or any(step.startswith(("_", ".")) for step in steps):
            continue  # such as _SUCCESS, and checksums
        part_file = dataclasses.replace(file, path=path)
        content = read_content(part_file)
        if not content.startswith(_PARQUET):
            raise ValueError(f"{root} is a folder, but {path.name} in it is not a Parquet file")
        part = read_columnar(part_file, content, notes)
        for key, value in _parse_partition_keys(steps[:-1]).items():
            if key not in part.names:
                part.names.append(key)
                part.columns.append(pa.repeat(value, len(part)))
        parts.append(pa.table(part.columns, part.names))
    with blaming(file, "or empty folder of Parquet files"):
        whole = pa.concat_tables(parts, promote_options="permissive")
    return Table(str(root), whole.column_names, whole.columns, notes)


def _read_parquet(file: File, content: bytes) -> pa.Table:
    """Returns the table in a Parquet file's `content`.

    Rejects a damaged file, and one whose stated size is too large to unpack or to fit in memory.
    """
    import pyarrow.parquet  # here, since it is slow to import

    with blaming(file, "Parquet file"):
        source = pyarrow.parquet.ParquetFile(pa.BufferReader(content))
        metadata = source.metadata
        size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    check_unpacked(file, len(content), max(size, metadata.num_rows))
    check_fits(f"reading {file.path}", 16 * metadata.num_rows * metadata.num_columns)
    with blaming(file, "Parquet file"):
        table = source.read()
        table.validate(full=True)
    return table


def _read_feather(file: File, content: bytes) -> pa.Table:
    """Returns the table in a Feather file's `content`.

    Rejects a damaged file, and one whose compressed buffers are too large to unpack.
    """
    with blaming(file, "Feather file"):
        source = pa.ipc.open_file(content)
    # Arrow tells no sizes, but each buffer's stands in the word before its compressed frame.
    words = np.frombuffer(content, "<u8", len(content) // 8)
    is_before_frame = np.isin(words[1:].astype(np.uint32), _LZ4_AND_ZSTANDARD)
    sizes = words[:-1][is_before_frame]
    # A vaster word is no size: it only happens to stand before such a number.
    check_unpacked(file, len(content), int(sizes[sizes < 2**48].sum()))
    with blaming(file, "Feather file"):
        table = source.read_all()
        table.validate(full=True)
    return table


def _parse_partition_keys(folders: tuple[str, ...]) -> dict[str, str]:
    """Returns the values by key of the folders named key=value, and passes over other folders.

    Escapes such as %20 are decoded, and Hive's mark for a missing value becomes "".
    """
    values = {}
    for folder in folders:
        if "=" in folder:
            key, _, value = unquote(folder).partition("=")
            values[key] = "" if value == "__HIVE_DEFAULT_PARTITION__" else value
    return values
