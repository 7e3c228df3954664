"""Finding a data set's files: under GNNJAX_DATA, in the cache, or upstream."""

import dataclasses
import hashlib
import importlib.resources
import os
from collections.abc import Sequence
from pathlib import Path

_TIMEOUT_SECONDS = 30


@dataclasses.dataclass(frozen=True)
class Source:
    """An upstream repository at one commit, and the name of its folder here."""

    folder: str
    url: str

    @classmethod
    def on_github(cls, folder: str, repository: str, commit: str) -> "Source":
        return cls(folder, f"https://raw.githubusercontent.com/{repository}/{commit}")


def fetch(source: Source, names: Sequence[str]) -> list[Path]:
    """The path of each file, whose SHA-256 has been checked."""
    import pooch  # here, since its logger and HTTP stack serve few callers

    hashes = {name: _known_hashes()[f"{source.folder}/{name}"] for name in names}
    own = Path(root).expanduser() if (root := os.environ.get("GNNJAX_DATA")) else None
    cache = Path(os.environ.get("GNNJAX_CACHE") or pooch.os_cache("gnnjax")).expanduser()
    paths = {name: _find(Path(source.folder, name), hashes[name], own, cache) for name in names}
    for name in [name for name in names if paths[name] is None]:
        target = cache / source.folder / name
        try:
            pooch.retrieve(
                f"{source.url}/{name}",
                f"sha256:{hashes[name]}",
                fname=target.name,
                path=target.parent,
                downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS),
            )
        except (OSError, ValueError) as error:
            missing = ", ".join(name for name in names if paths[name] is None)
            raise OSError(
                f"could not download {name}: {_cause(error)}. To work offline, get {missing} from "
                f"{source.url}/ and put them, with those paths, in {(own or cache) / source.folder}"
                + ("" if own else f" or in $GNNJAX_DATA/{source.folder}")
            ) from error
        paths[name] = target
    return [path for path in paths.values() if path is not None]


def _find(relative: Path, known_hash: str, own: Path | None, cache: Path) -> Path | None:
    if own is not None and (path := own / relative).is_file():
        if not _has_hash(path, known_hash):
            raise ValueError(
                f"{path} is not the upstream file: its SHA-256 should be {known_hash}. Replace it "
                "with an unchanged copy (mind line ends), or remove it to have it downloaded"
            )
        return path
    path = cache / relative
    return path if path.is_file() and _has_hash(path, known_hash) else None


def _has_hash(path: Path, known_hash: str) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == known_hash


def _known_hashes() -> dict[str, str]:
    lines = importlib.resources.files(__package__).joinpath("SHA256SUMS").read_text().splitlines()
    return {path: digest for digest, path in map(str.split, lines)}


def _cause(error: Exception) -> str:
    if "SHA256" in str(error):
        return "the reply is corrupt (its SHA-256 is wrong)"
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"the connection failed or was cut off ({type(error).__name__})"
