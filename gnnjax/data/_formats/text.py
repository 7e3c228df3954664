"""This module turns a text file's bytes into what every reader takes: UTF-8 with plain newlines."""

import itertools
import re

from gnnjax._files import UNICODE, decode
from gnnjax.data._file import EarlierFile, File, listed, option

# All that was read when a run of format 1 or 2 was saved.
_EARLIER_ENCODINGS = (*UNICODE, "cp1252")
_ACCENTED_WORD = re.compile(r"[A-Za-z]{0,20}[^\0-\x7f][^\s,;|]{0,20}")
_DOS_END_OF_FILE = b"\x1a"


def to_utf8(file: File, content: bytes, notes: list[str]) -> bytes:
    """Returns a file's content as UTF-8, without byte-order marks and with plain newlines."""
    # ASCII is UTF-8 already, so a large file of it is not copied. Zero bytes may be UTF-16.
    if file.encoding or not content.isascii() or b"\0" in content:
        text = _decode(file, content, notes)
        content = text.replace("\n\ufeff", "\n").encode()  # joined files have a mark each
    if b"\0" in content:
        raise ValueError(
            f"{file.path} is not text: it contains NUL bytes; see {option('encoding')}"
        )
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.removesuffix(_DOS_END_OF_FILE)


def _decode(file: File, content: bytes, notes: list[str]) -> str:
    """Returns a file's text, in the encoding that the user named or else in a detected one.

    If that is a guessed code page, a note shows how some words came out. An `EarlierFile` is tried
    only in the encodings that were read when it was saved. Rejects an unknown encoding, and bytes
    that cannot be decoded.
    """
    advice = f"set its {option('encoding')}"
    try:
        if isinstance(file, EarlierFile):
            text, encoding = decode(content, file.encoding, _EARLIER_ENCODINGS)
        else:
            text, encoding = decode(content, file.encoding)
    except LookupError:
        raise ValueError(f"unknown encoding {file.encoding!r}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{file.path}, line {line}: this is not {error.encoding}; if the file is text, {advice}"
        ) from error
    except UnicodeError as error:
        raise ValueError(f"{file.path} {error}; {advice}") from None

    if not file.encoding and not encoding.lower().startswith("utf"):
        words = [match[0] for match in itertools.islice(_ACCENTED_WORD.finditer(text), 5)]
        shown = listed(list(dict.fromkeys(words)))
        notes.append(
            f"{file.path} is not UTF-8, so it was decoded as {encoding}, which gives {shown}; if "
            f"that is wrong, {advice}"
        )
    return text
