"""Finding a data set's files: under GNNJAX_DATA, in the cache, or upstream."""

import dataclasses
import importlib.resources
import os
from collections.abc import Sequence
from pathlib import Path

_TIMEOUT_SECONDS = 30
_RETRIES = 2


@dataclasses.dataclass(frozen=True)
class Source:
    """An upstream repository at one commit, and the name of its folder here."""

    folder: str
    url: str

    @classmethod
    def on_github(cls, folder: str, repository: str, commit: str) -> "Source":
        """Returns the source for the files of a GitHub repository, "owner/name", at a commit."""
        return cls(folder, f"https://raw.githubusercontent.com/{repository}/{commit}")


def fetch(source: Source, names: Sequence[str]) -> list[Path]:
    """Returns the path of each of a source's files, whose SHA-256 has been checked.

    A file under GNNJAX_DATA is used and never changed. Any other is downloaded to the cache.
    """
    import pooch  # here, since its logger and HTTP stack serve few callers

    cache_root = os.environ.get("GNNJAX_CACHE") or pooch.os_cache("gnnjax")
    cache = Path(cache_root).expanduser() / source.folder
    own = None
    if os.environ.get("GNNJAX_DATA"):
        own = Path(os.environ["GNNJAX_DATA"]).expanduser() / source.folder
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
    hashes = _read_known_hashes()

    paths = []
    for name in names:
        known_hash = hashes[f"{source.folder}/{name}"]
        if own is not None and (own / name).is_file():
            if pooch.file_hash(own / name) != known_hash:
                raise ValueError(
                    f"{own / name} is not the upstream file: its SHA-256 should be {known_hash}. "
                    "Replace it with an unchanged copy (mind line ends), or remove it to have it "
                    "downloaded"
                )
            paths.append(own / name)
            continue
        try:
            # This also checks a cached copy, and replaces a damaged one.
            store = pooch.Pooch(cache, f"{source.url}/", {name: known_hash}, None, _RETRIES)
            store.fetch(name, downloader=downloader)
        except (OSError, ValueError) as error:
            advice = _advise_working_offline(source, names, name, own, cache)
            raise OSError(
                f"could not download {name}: {_explain_failure(error)}. {advice}"
            ) from error
        paths.append(cache / name)
    return paths


def _advise_working_offline(
    source: Source, names: Sequence[str], failed: str, own: Path | None, cache: Path
) -> str:
    """Returns a sentence that says which files to get by other means, and where to put them.

    It lists `failed`, whose download failed, and those of `names` that are in neither folder. `own`
    is the source's folder under GNNJAX_DATA, or None if that is not set, and `cache` is its folder
    in the cache.
    """
    if own is None:
        folders = [cache]
        place = f"{cache} or in $GNNJAX_DATA/{source.folder}"
    else:
        folders = [own, cache]
        place = str(own)
    present = [name for name in names if any((folder / name).is_file() for folder in folders)]
    missing = ", ".join(name for name in names if name == failed or name not in present)
    return (
        f"To work offline, get {missing} from {source.url}/ and put them, with those paths, "
        f"in {place}"
    )


def _read_known_hashes() -> dict[str, str]:
    """Returns the SHA-256 of every upstream file by "folder/name", from the packaged SHA256SUMS."""
    lines = importlib.resources.files(__package__).joinpath("SHA256SUMS").read_text().splitlines()
    return {path: digest for digest, path in map(str.split, lines)}


def _explain_failure(error: Exception) -> str:
    """Returns a few words on why a download failed.

    They name a wrong SHA-256, the server's status or a local file's error. Anything else is put
    down to the connection.
    """
    if "SHA256" in str(error):
        return "the reply is corrupt (its SHA-256 is wrong)"
    response = getattr(error, "response", None)
    if response is not None:
        return f"the server answered {response.status_code}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"the connection failed or was cut off ({type(error).__name__})"
