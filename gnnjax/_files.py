"""Writing a file whole or not at all, and turning a file's bytes into text."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
PARTIAL = ".gnnjax-partial-"  # begins the name of what a killed process may leave behind
UNICODE = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
)
# These encodings are read with no option, since spreadsheets save in them.
_ENCODINGS = (
    *UNICODE,
    "cp932",  # Japanese
    "cp949",  # Korean
    "cp1250",  # Central European
    "cp1251",  # Cyrillic
    "cp1252",  # Western
    "cp1253",  # Greek
    "cp1254",  # Turkish
    "cp1255",  # Hebrew
    "cp1256",  # Arabic
    "cp1257",  # Baltic
    "iso8859-1",  # Western
    "iso8859-15",  # Western
    "koi8-r",  # Cyrillic
    "euc-jp",  # Japanese
    "gb18030",  # Chinese
)


@contextlib.contextmanager
def replacing(path: Path, mode: str = "wb", **options: Any) -> Iterator[IO]:
    """Yields a file that takes the place of `path` once it is complete and on the disk.

    `mode` and `options` are those of `open`.
    """
    if path.exists() and not path.is_file():  # a pipe or a terminal cannot be replaced
        check_writable(path)
        try:
            with path.open(mode, **options) as file:
                yield file
        except OSError as error:
            raise _explain_unwritable(path, error) from error
        return
    path = path.resolve()  # through a link, and not over it
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL + secrets.token_hex(8))
    try:
        with partial.open(mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise _explain_unwritable(path, error) from error
    finally:
        partial.unlink(missing_ok=True)
    _sync_folder(path.parent)


def check_writable(path: Path) -> None:
    """Raises OSError now if `replacing` could not write there, and leaves nothing behind."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, so no file can be written there")
    if path.exists() and not path.is_file():
        return
    nearest = next(folder for folder in path.resolve().parents if folder.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"{nearest} is a file, so it cannot hold {path}")
    try:
        with tempfile.TemporaryFile(prefix=PARTIAL, dir=nearest, buffering=0) as probe:
            probe.write(bytes(4096))
    except OSError as error:
        raise _explain_unwritable(path, error) from error


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, and holds it against others who lock it, where the system can."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, OSError):  # Windows, and some network file systems
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def read_text(path: Path) -> str:
    """Returns the text of a small file as any editor may have saved it, with plain line ends."""
    text, _ = decode(path.read_bytes())
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode(
    content: bytes, encoding: str | None = None, candidates: Sequence[str] = _ENCODINGS
) -> tuple[str, str]:
    """Returns the text without a byte-order mark, and the name of its encoding.

    With no `encoding`, chardet chooses one among the `candidates`.

    Raises:
        UnicodeError: If the bytes are no text, or are not in that encoding.
    """
    if not encoding:
        import chardet  # here, since few programs read such a file

        encoding = chardet.detect(
            content,
            include_encodings=candidates,
            max_bytes=len(content) + 1,  # a table's first accent may be in its last row
        )["encoding"]
    if encoding is None:
        raise UnicodeError("is not text in any usual encoding")
    return content.decode(encoding).lstrip("\ufeff"), encoding


def _sync_folder(folder: Path) -> None:
    """Writes a folder's list of files to the disk, so that a rename outlasts a power cut."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):  # some file systems cannot sync a folder
        os.fsync(descriptor)
    os.close(descriptor)


def _explain_unwritable(path: Path, error: OSError) -> OSError:
    """Returns an error of the same kind that names `path`, and not a temporary file."""
    return OSError(error.errno, f"cannot write {path}: {error.strerror or error}")
