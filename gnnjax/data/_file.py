"""A user's file, and its bytes."""

import bz2
import dataclasses
import gzip
import io
import lzma
import os
import zlib
from pathlib import Path
from typing import Any

from gnnjax._arrays import check_choice, check_count, check_fits
from gnnjax._files import PathLike

_UNPACKERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ALWAYS_ALLOWED, _LARGEST_RATIO = 2**29, 100


@dataclasses.dataclass(frozen=True)
class File:
    """A path, with whatever about its format is not to be detected.

    Attributes:
        path: The file.
        separator: One character between cells. " " means any run of spaces and tabs.
        decimal: "." or ",". The other one may then group thousands.
        encoding: Python's name for it.
        header: Whether the first row names the columns.
        skip: How many lines stand above the table.
        layout: Of a table of features: "long" for (node, feature, value) rows, "wide" for a node
            and its features in each row, or "array" for the features alone.
        max_bytes: The most that a compressed file may unpack to. By default 512 MiB, or 100 times
            its size if that is more.
    """

    path: PathLike
    _: dataclasses.KW_ONLY
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip: int | None = None
    layout: str | None = None
    max_bytes: int | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"separator must be one character, got {self.separator!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}")
        if self.header not in (None, True, False):
            raise TypeError(f"header must be True or False, got {self.header!r}")
        check_choice("layout", self.layout or "long", ("long", "wide", "array"))
        check_count("skip", self.skip or 0, minimum=0)
        check_count("max_bytes", 1 if self.max_bytes is None else self.max_bytes)


def as_file(name: str, source: Any) -> File:
    if not isinstance(source, File | str | os.PathLike):
        raise TypeError(f"{name} must be a path or a data.File, got {type(source).__name__}")
    return source if isinstance(source, File) else File(source)


def content_of(file: File) -> bytes:
    """Unpacked, if its first bytes say that it is compressed."""
    path = Path(file.path).expanduser()
    check_fits(f"reading {path}", 3 * path.stat().st_size)
    packed = path.read_bytes()
    opener = next((each for magic, each in _UNPACKERS.items() if packed.startswith(magic)), None)
    if opener is None:
        return packed
    chunks, size = [], 0
    try:
        with opener(io.BytesIO(packed)) as stream:
            while chunk := stream.read(2**24):
                check_unpacked(file, len(packed), size := size + len(chunk))
                chunks.append(chunk)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"{path} is a damaged or cut-off archive: {error}") from error
    return b"".join(chunks)


def check_unpacked(file: File, packed: int, unpacked: int) -> None:
    limit = file.max_bytes or max(_ALWAYS_ALLOWED, _LARGEST_RATIO * packed)
    if unpacked > limit:
        raise ValueError(
            f"{file.path} unpacks to more than the limit of {limit:,} bytes; "
            f"if that is right, raise {option('max_bytes')}"
        )
    check_fits(f"unpacking {file.path}", 3 * unpacked)


def option(name: str) -> str:
    """An option as Python and as the command line spell it."""
    return f"{name} (--{name.replace('_', '-')})"
