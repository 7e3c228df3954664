"""A user's file, its bytes, and what is said about it."""

import contextlib
import dataclasses
import io
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gnnjax._arrays import check_choice, check_count
from gnnjax._files import PathLike
from gnnjax._memory import check_fits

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
        day_first: Whether 01/02/2024 is the first of February.
        sheet: Of a workbook. By default the one named like the argument, or that has its header.
            Of a Pajek project, the network; by default the first.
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
    day_first: bool | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"separator must be one character, got {self.separator!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}")
        for name in ("header", "day_first"):
            if getattr(self, name) not in (None, True, False):
                raise TypeError(f"{name} must be True or False, got {getattr(self, name)!r}")
        check_choice("layout", self.layout or "long", ("long", "wide", "array"))
        check_count("skip", self.skip or 0, minimum=0)
        check_count("max_bytes", 1 if self.max_bytes is None else self.max_bytes)


@dataclasses.dataclass(frozen=True)
class EarlierFile(File):
    """A file for a run that was saved in format 1 or 2, which must be read as it was then."""


def as_file(name: str, source: Any) -> File:
    if not isinstance(source, File | str | os.PathLike):
        raise TypeError(f"{name} must be a path or a data.File, got {type(source).__name__}")
    return source if isinstance(source, File) else File(source)


def content_of(file: File) -> bytes:
    """Unpacked, if it is compressed."""
    from xopen import xopen  # here, since few programs read a file

    path = Path(file.path).expanduser()
    check_fits(f"reading {path}", 3 * path.stat().st_size)
    source = io.BytesIO(packed := path.read_bytes())
    chunks, size = list[bytes](), 0
    with xopen(source, "rb", threads=0) as stream:
        while stream is not source:
            with blaming(file, "or cut-off archive"):
                chunks.append(stream.read(2**24))
            if not chunks[-1]:
                return b"".join(chunks)
            check_unpacked(file, len(packed), size := size + len(chunks[-1]))
    return packed


def check_unpacked(file: File, packed: int, unpacked: int) -> None:
    limit = file.max_bytes or max(_ALWAYS_ALLOWED, _LARGEST_RATIO * packed)
    if unpacked > limit:
        raise ValueError(
            f"{file.path} unpacks to more than the limit of {limit:,} bytes; "
            f"if that is right, raise {option('max_bytes')}"
        )
    check_fits(f"unpacking {file.path}", 3 * unpacked)


def check_xml(content: bytes) -> None:
    if re.search(b"<!(ENTITY|ATTLIST)", content.replace(b"\0", b"")):  # also in UTF-16
        raise ValueError("it declares XML entities or defaults, which could expand without limit")


def option(name: str) -> str:
    """An option as Python and as the command line spell it."""
    return f"{name} (--{name.replace('_', '-')})"


def listed(names: Sequence[Any], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


@contextlib.contextmanager
def blaming(file: File, kind: str) -> Iterator[None]:
    """Around a library's reader, which may raise anything on a bad file."""
    try:
        yield
    except (ImportError, MemoryError):
        raise  # no fault of the file's
    except Exception as error:
        cause = str(error)[:200] or type(error).__name__
        raise ValueError(f"{file.path} is a damaged {kind}: {cause}") from error


@contextlib.contextmanager
def escaping_errors() -> Iterator[None]:
    """Around a public reader, whose errors quote the file."""
    try:
        yield
    except ValueError as error:
        if not str(error).isprintable():
            error.args = (_escaped(str(error)),)
        raise


def report(notes: Iterable[str], reading: Iterable[str] = ()) -> dict[str, Any]:
    """Logs the notes, and gives these two fields of a `Dataset`."""
    notes = tuple(map(_escaped, notes))
    for note in notes:
        logging.getLogger("gnnjax").warning(note)
    return {"notes": notes, "reading": tuple(map(_escaped, reading))}


def _escaped(text: str) -> str:
    """With nothing that a terminal would act on."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
