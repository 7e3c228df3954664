"""Finding a data set's files: under GNNJAX_DATA, in the cache, or upstream."""

import dataclasses
import importlib.resources
import os
from collections.abc import Sequence
from pathlib import Path

_TIMEOUT_SECONDS, _RETRIES = 30, 2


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

    own = Path(root).expanduser() if (root := os.environ.get("GNNJAX_DATA")) else None
    cache = Path(os.environ.get("GNNJAX_CACHE") or pooch.os_cache("gnnjax")).expanduser()
    folders = [root / source.folder for root in (own, cache) if root is not None]
    download, paths = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS), []
    for name in names:
        known_hash, path = _known_hashes()[f"{source.folder}/{name}"], folders[0] / name
        if own is None or not path.is_file():
            path = folders[-1] / name
            try:  # this also checks a cached copy, and replaces a damaged one
                store = pooch.Pooch(
                    folders[-1], f"{source.url}/", {name: known_hash}, None, _RETRIES
                )
                store.fetch(name, downloader=download)
            except (OSError, ValueError) as error:
                had = [x for x in names if any((each / x).is_file() for each in folders)]
                missing = ", ".join(x for x in names if x == name or x not in had)
                raise OSError(
                    f"could not download {name}: {_cause(error)}. To work offline, get {missing} "
                    f"from {source.url}/ and put them, with those paths, in {folders[0]}"
                    + ("" if own else f" or in $GNNJAX_DATA/{source.folder}")
                ) from error
        elif pooch.file_hash(path) != known_hash:
            raise ValueError(
                f"{path} is not the upstream file: its SHA-256 should be {known_hash}. Replace it "
                "with an unchanged copy (mind line ends), or remove it to have it downloaded"
            )
        paths.append(path)
    return paths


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
