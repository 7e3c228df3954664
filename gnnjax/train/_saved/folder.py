"""A saved run's folder.

`run.json` names the file of arrays and holds its SHA-256. A save writes the arrays under a new
name and then replaces `run.json`, which is the one step that changes what the folder means.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gnnjax import _files
from gnnjax._files import PARTIAL, replacing
from gnnjax.train._engine import decode_arrays, encode_arrays

FORMAT = 5
_MANIFEST = "run.json"
_FORMAT_KEY = "gnnjax_format"
# For each entry of the manifest that an older format lacks, the value that it meant there.
_ADDED_SINCE_FORMAT_1 = {
    "of": "nodes",
    "regression": False,
    "types": None,
    "subjects": (),
    "directed": False,
    "relation": None,
    "thresholds": None,
    "earlier_rules": True,
}
_ARRAYS_OR_PARTIAL = re.compile(rf"arrays-[0-9a-f]{{16}}\.safetensors|{re.escape(PARTIAL)}\w+")
_CHECKPOINT = re.compile(r"checkpoint-[0-9a-f]{16}")
_LITTER = (".DS_Store", "Thumbs.db", ".ipynb_checkpoints")  # what other programs leave in folders


def get_checkpoint_path(folder: Path, identity: bytes) -> Path:
    """Returns the file in a run's folder for the checkpoint of the job with this digest."""
    return folder / f"checkpoint-{identity.hex()[:16]}"


def check_run_folder(folder: Path) -> None:
    """Refuses a folder to save in, unless it is new, empty, a run, or an unfinished run."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, and a run is saved as a folder")
    _files.check_writable(folder / _MANIFEST)
    if not folder.exists():
        return
    paths = list(folder.iterdir())  # once, since another save may be under way
    if folder / _MANIFEST in paths:
        _read_manifest(folder)  # which refuses another program's file of that name
        return
    for path in paths:
        if not (_is_written_by_runs(path.name) or path.name in _LITTER):
            raise FileExistsError(
                f"{folder} is not a saved run and holds other files, such as {path.name}; "
                "choose a new or empty folder"
            )


def write_run(
    folder: Path, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Saves a run's description and arrays in the folder. Of several processes, the first does."""
    if jax.process_index() != 0:
        return
    check_run_folder(folder)
    content = encode_arrays(arrays)
    arrays_sha256 = hashlib.sha256(content).hexdigest()
    arrays_name = _name_arrays_file(arrays_sha256)
    manifest = {_FORMAT_KEY: FORMAT, **description, "arrays_sha256": arrays_sha256}
    # The checksum must be of the manifest as it will be read back.
    manifest = json.loads(json.dumps(manifest, default=_convert_for_json))
    manifest["sha256"] = _hash_manifest(manifest)

    with _files.locked(folder):  # or two saves would each clear the other's arrays away
        with replacing(folder / arrays_name) as file:
            file.write(content)
        with replacing(folder / _MANIFEST, "w", encoding="utf-8") as file:
            file.write(json.dumps(manifest, indent=1) + "\n")
        for path in folder.iterdir():
            if _ARRAYS_OR_PARTIAL.fullmatch(path.name) and path.name != arrays_name:
                path.unlink(missing_ok=True)


def read_run(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns a saved run's description, upgraded to the current format, and its arrays."""
    if not (folder / _MANIFEST).is_file():
        if folder.is_dir() and any(folder.glob("checkpoint-*")):
            raise FileNotFoundError(
                f"{folder} holds an unfinished run; repeat its command to finish it"
            )
        raise FileNotFoundError(f"{folder} is not a saved run: it has no {_MANIFEST}")

    with _files.locked(folder):
        manifest = _read_manifest(folder)
        if manifest.pop("sha256", None) != _hash_manifest(manifest):
            raise ValueError(
                f"{folder / _MANIFEST} is damaged or was edited: its checksum is wrong"
            )
        path = folder / _name_arrays_file(manifest["arrays_sha256"])
        if not path.is_file():
            raise FileNotFoundError(f"{folder} is damaged: {path.name} is missing")
        content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != manifest["arrays_sha256"]:
        raise ValueError(f"{path} is damaged: its checksum is wrong")
    return _ADDED_SINCE_FORMAT_1 | manifest, decode_arrays(content)


def is_part_of_a_run(path: Path) -> bool:
    """Tells whether a path is an existing file of a saved or an unfinished run."""
    path = path.resolve()
    return path.exists() and (path.name == _MANIFEST or _is_written_by_runs(path.name))


def remove_checkpoints(folder: Path) -> None:
    """Deletes the checkpoints in a run's folder. Of several processes, the first does."""
    if jax.process_index() != 0:
        return
    for path in folder.iterdir():
        if _CHECKPOINT.fullmatch(path.name):
            path.unlink(missing_ok=True)


def _is_written_by_runs(name: str) -> bool:
    """Tells whether a file's name is that of a run's arrays, checkpoint or half-written file."""
    return bool(_ARRAYS_OR_PARTIAL.fullmatch(name) or _CHECKPOINT.fullmatch(name))


def _read_manifest(folder: Path) -> dict[str, Any]:
    """Parses a folder's `run.json`, and refuses one that is not ours or has a newer format."""
    path = folder / _MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        is_newer = manifest[_FORMAT_KEY] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or does not describe a gnnjax run") from error
    if is_newer:
        raise ValueError(
            f"{folder} has format {manifest[_FORMAT_KEY]}, from a newer gnnjax; "
            f"this one reads formats up to {FORMAT}, so upgrade it"
        )
    return manifest


def _convert_for_json(value: Any) -> Any:
    """Converts a value that JSON lacks: a NumPy scalar to Python's, and anything else to text."""
    return value.item() if isinstance(value, np.generic) else str(value)


def _hash_manifest(manifest: Mapping[str, Any]) -> str:
    """Hashes a manifest's content, so that other line ends or indents do not change the hash."""
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _name_arrays_file(sha256: str) -> str:
    """Returns the name of the file for the arrays that have this hash."""
    return f"arrays-{sha256[:16]}.safetensors"
