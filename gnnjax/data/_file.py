"""Reading a user's file, and reporting notes and errors about it."""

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

_ALWAYS_ALLOWED = 2**29  # bytes that any compressed file may unpack to
_LARGEST_RATIO = 100  # of unpacked to packed size, beyond that
_CHUNK_BYTES = 2**24
_SEPARATOR = re.compile(r'[^"\r\n]|[^"\w\s]+')


@dataclasses.dataclass(frozen=True)
class File:
    r"""A file path with options that override the automatic detection of its format.

    Pass it in place of a path to `read`, `read_pairs`, `read_npz` or `read_tu`. An option that is
    left as None is detected or takes its default.

    Attributes:
        path: The path of the file, which may be compressed with gzip, bzip2, xz or Zstandard.
        separator: The delimiter between cells: one character, or several punctuation marks such as
            `"::"`. A space, `" "`, means any run of spaces and tabs.
        decimal: The decimal mark, `"."` or `","`. The other one may then separate thousands.
        encoding: The text encoding, by its name in Python, such as `"latin-1"`.
        header: Whether the first row holds the column names.
        skip: The number of lines to skip above the table.
        layout: The form of a `features` table: `"long"` for `(node, feature, value)` rows, `"wide"`
            for a node id and its features in each row, or `"array"` for features without ids.
        max_bytes: The largest size to which a compressed file may unpack. The default is 512 MiB or
            100 times the file's size, whichever is larger.
        day_first: Whether dates have the day before the month, so that `01/02/2024` is 1 February.
            With False it is 2 January, and `20-01-02` is 2 January 2020.
        sheet: The sheet to read from an Excel workbook. By default it is the sheet named after the
            argument of `read`, such as `edges`, or else the first with a suitable header, or else
            the first. For a Pajek project it names the network, by default the first.

    Examples:
        >>> _ = (tmp_path / "edges.txt").write_text("My export\nann|bo\nbo|cy\n")
        >>> file = gnnjax.data.File(tmp_path / "edges.txt", separator="|", header=False, skip=1)
        >>> gnnjax.data.read(file).node_ids
        ('ann', 'bo', 'cy')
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
        if self.separator is not None and not _SEPARATOR.fullmatch(self.separator):
            raise ValueError(
                "separator must be one character, or several punctuation marks such as '::', got "
                f"{self.separator!r}"
            )
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}")
        for name in ("header", "day_first"):
            if getattr(self, name) not in (None, True, False):
                raise TypeError(f"{name} must be True or False, got {getattr(self, name)!r}")
        check_choice("layout", self.layout or "long", ("long", "wide", "array"))
        check_count("skip", self.skip or 0, minimum=0)
        if self.max_bytes is not None:
            check_count("max_bytes", self.max_bytes)


@dataclasses.dataclass(frozen=True)
class FileBeforeLayouts(File):
    """A file for a run that was saved with no layout, which must be read as it was then."""


@dataclasses.dataclass(frozen=True)
class EarlierFile(FileBeforeLayouts):
    """A file for a still older run, saved in format 1 or 2, which must be read as it was then."""


def as_file(name: str, source: Any) -> File:
    """Returns a path or a `File` as a `File`. `name` is the argument that an error blames."""
    if isinstance(source, File):
        return source
    if isinstance(source, str | os.PathLike):
        return File(source)
    raise TypeError(f"{name} must be a path or a data.File, got {type(source).__name__}")


def read_content(file: File) -> bytes:
    """Returns a file's bytes, unpacked if it is compressed."""
    from xopen import xopen  # here, since few programs read a file

    path = Path(file.path).expanduser()
    check_fits(f"reading {path}", 3 * path.stat().st_size)
    packed = path.read_bytes()
    source = io.BytesIO(packed)
    with xopen(source, "rb", threads=0) as stream:
        if stream is source:  # xopen found no compression
            return packed
        # In chunks, so that an archive is rejected before it has filled the memory.
        chunks: list[bytes] = []
        size = 0
        while True:
            with blaming(file, "or cut-off archive"):
                chunk = stream.read(_CHUNK_BYTES)
            if not chunk:
                return b"".join(chunks)
            chunks.append(chunk)
            size += len(chunk)
            check_unpacked(file, len(packed), size)


def check_unpacked(file: File, packed: int, unpacked: int) -> None:
    """Rejects a file of `packed` bytes if its `unpacked` bytes pass the limit or the memory."""
    limit = file.max_bytes or max(_ALWAYS_ALLOWED, _LARGEST_RATIO * packed)
    if unpacked > limit:
        raise ValueError(
            f"{file.path} unpacks to more than the limit of {limit:,} bytes; if you trust the "
            f"file, increase {option('max_bytes')}"
        )
    check_fits(f"unpacking {file.path}", 3 * unpacked)


def check_xml(content: bytes) -> None:
    """Rejects XML whose declarations could make it grow while it is parsed."""
    if re.search(b"<!(ENTITY|ATTLIST)", content.replace(b"\0", b"")):  # also in UTF-16
        raise ValueError("it declares XML entities or defaults, which could expand without limit")


def option(name: str) -> str:
    """Returns an option as Python and the command line spell it: "day_first (--day-first)"."""
    return f"{name} (--{name.replace('_', '-')})"


def listed(names: Sequence[Any], most: int = 8) -> str:
    """Returns the first `most` names, quoted, for a message, and says how many more there are."""
    text = ", ".join(map(repr, names[:most]))
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text


@contextlib.contextmanager
def blaming(file: File, kind: str) -> Iterator[None]:
    """Turns whatever a library's reader raises into a ValueError: "FILE is a damaged `kind`"."""
    try:
        yield
    except (ImportError, MemoryError):
        raise  # no fault of the file's
    except Exception as error:
        cause = str(error)[:200] or type(error).__name__
        raise ValueError(f"{file.path} is a damaged {kind}: {cause}") from error


@contextlib.contextmanager
def escaping_errors() -> Iterator[None]:
    """Escapes the control characters in a ValueError, since a reader's errors quote the file."""
    try:
        yield
    except ValueError as error:
        if not str(error).isprintable():
            error.args = (_escape(str(error)),)
        raise


def report(notes: Iterable[str], reading: Iterable[str] = ()) -> dict[str, Any]:
    """Logs the notes, and returns a `Dataset`'s fields "notes" and "reading", fit to print."""
    notes = tuple(map(_escape, notes))
    for note in notes:
        logging.getLogger("gnnjax").warning(note)
    return {"notes": notes, "reading": tuple(map(_escape, reading))}


def _escape(text: str) -> str:
    """Returns the text with a backslash escape for each character that a terminal would act on."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
