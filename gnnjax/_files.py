"""Writing a file whole or not at all, and reading a small one."""

import contextlib
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
PARTIAL = ".gnnjax-partial-"  # begins the name of what a killed process may leave behind
# A table has too few words to decide alone, so each guess counts by how usual its encoding is.
_ODDS = {
    "windows-1252": 1.2,
    "windows-1257": 0.7,
    "windows|utf|iso-8859-1$|koi8-[ru]|cp9[34]|gb|big5|euc|shift": 1.0,
}
_RIVAL = 0.9  # of the best guess's confidence


class Undetected(ValueError):
    """No one encoding fits the text best."""


@contextlib.contextmanager
def replacing(path: Path, mode: str = "wb", **options: Any) -> Iterator[IO]:
    """A file that takes the place of `path` once it is complete and on the disk."""
    if path.exists() and not path.is_file():  # a pipe or a terminal cannot be replaced
        check_writable(path)
        try:
            with path.open(mode, **options) as file:
                yield file
        except OSError as error:
            raise _unwritable(path, error) from error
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
        raise _unwritable(path, error) from error
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        with contextlib.suppress(OSError):  # some file systems cannot sync a folder
            os.fsync(folder)
        os.close(folder)


def check_writable(path: Path) -> None:
    """Finds out now whether `replacing` could write there, and leaves nothing behind."""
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
        raise _unwritable(path, error) from error


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder, and holds it against others who lock it, where the system can."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, OSError):  # Windows, and some network file systems
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _unwritable(path: Path, error: OSError) -> OSError:
    return OSError(error.errno, f"cannot write {path}: {error.strerror or error}")


def read_text(path: Path) -> str:
    """A small text file as any editor may have saved it, with plain line ends."""
    return decode(path.read_bytes())[0].replace("\r\n", "\n").replace("\r", "\n")


def decode(content: bytes, encoding: str | None = None) -> tuple[str, str]:
    """The text without a byte-order mark, and the name of its encoding."""
    encoding = encoding or ("utf-8" if _is_utf8(content) else _detect(content))
    return content.decode(encoding).lstrip("\ufeff"), encoding


def is_unicode(content: bytes) -> bool:
    return b"\0" in content or _is_utf8(content)


def _is_utf8(content: bytes) -> bool:
    return b"\0" not in content and content.decode(errors="replace").encode() == content


def _detect(content: bytes) -> str:
    import chardet  # here, since few programs read such a file

    # Detectors read only the start of what they get, so begin near the first odd byte.
    start = max(0, re.search(rb"[\0\x80-\xff]", content).start() // 4 * 4 - 256)  # type: ignore[union-attr]
    guesses = chardet.detect_all(sample := content[start : start + 2**16], ignore_threshold=True)
    readings: dict[str, tuple[float, str]] = {}
    for guess in (guess for guess in guesses if guess["encoding"] not in (None, "EUC-TW")):
        name = str(guess["encoding"])
        odds = next((x for pattern, x in _ODDS.items() if re.match(pattern, name.lower())), 0.4)
        text = sample.decode(name, "replace")
        readings[text] = max(readings.get(text, (0.0, "")), (odds * guess["confidence"], name))
    close = [x for score, x in readings.values() if score >= _RIVAL * max(readings.values())[0]]
    if len(close) != 1:
        raise Undetected(f"is not UTF-8, and may be {' or '.join(close) or 'no text'}")
    return close[0]
