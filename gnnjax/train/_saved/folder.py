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
from gnnjax.train import _tensors

FORMAT = 3
_MANIFEST, _KEY = "run.json", "gnnjax_format"
_OURS = re.compile(rf"arrays-[0-9a-f]{{16}}\.safetensors|{re.escape(PARTIAL)}\w+")
_CHECKPOINT = re.compile(r"checkpoint-[0-9a-f]{16}")
_LITTER = (".DS_Store", "Thumbs.db", ".ipynb_checkpoints")


def checkpoint_path(folder: Path, identity: bytes) -> Path:
    return folder / f"checkpoint-{identity.hex()[:16]}"


def check_writable(folder: Path) -> None:
    """The folder must be new, empty, a run, or what an unfinished run left."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, and a run is saved as a folder")
    _files.check_writable(folder / _MANIFEST)
    if not folder.exists():
        return
    paths = list(folder.iterdir())  # once, since another save may be under way
    if folder / _MANIFEST in paths:
        _manifest(folder)
        return
    for path in paths:
        if not (
            _OURS.fullmatch(path.name) or _CHECKPOINT.fullmatch(path.name) or path.name in _LITTER
        ):
            raise FileExistsError(
                f"{folder} is not a saved run and holds other files, such as {path.name}; "
                "choose a new or empty folder"
            )


def write(folder: Path, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    if jax.process_index() != 0:
        return
    check_writable(folder)
    content = _tensors.to_bytes(arrays)
    digest = hashlib.sha256(content).hexdigest()
    manifest = json.loads(
        json.dumps({_KEY: FORMAT, **description, "arrays_sha256": digest}, default=_plain)
    )
    manifest["sha256"] = _checksum(manifest)
    with _files.locked(folder):  # or two saves would each clear the other's arrays away
        with replacing(folder / _arrays_name(digest)) as file:
            file.write(content)
        with replacing(folder / _MANIFEST, "w", encoding="utf-8") as file:
            file.write(json.dumps(manifest, indent=1) + "\n")
        for path in folder.iterdir():
            if _OURS.fullmatch(path.name) and path.name != _arrays_name(digest):
                path.unlink(missing_ok=True)


def is_part_of_a_run(path: Path) -> bool:
    path = path.resolve()
    named = path.name == _MANIFEST or _OURS.fullmatch(path.name) or _CHECKPOINT.fullmatch(path.name)
    return bool(named and path.exists())


def remove_checkpoints(folder: Path) -> None:
    for path in folder.iterdir() if jax.process_index() == 0 else ():
        if _CHECKPOINT.fullmatch(path.name):
            path.unlink(missing_ok=True)


def read(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    if not (folder / _MANIFEST).is_file():
        unfinished = folder.is_dir() and any(folder.glob("checkpoint-*"))
        raise FileNotFoundError(
            f"{folder} holds an unfinished run; repeat its command to finish it"
            if unfinished
            else f"{folder} is not a saved run: it has no {_MANIFEST}"
        )
    with _files.locked(folder):
        return _read(folder)


def _read(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    manifest = _manifest(folder)
    if manifest.pop("sha256", None) != _checksum(manifest):
        raise ValueError(f"{folder / _MANIFEST} is damaged or was edited: its checksum is wrong")
    path = folder / _arrays_name(manifest["arrays_sha256"])
    if not path.is_file():
        raise FileNotFoundError(f"{folder} is damaged: {path.name} is missing")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != manifest["arrays_sha256"]:
        raise ValueError(f"{path} is damaged: its checksum is wrong")
    return manifest, _tensors.from_bytes(content)


def _manifest(folder: Path) -> dict[str, Any]:
    path = folder / _MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        newer = manifest[_KEY] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or does not describe a gnnjax run") from error
    if newer:
        raise ValueError(
            f"{folder} has format {manifest[_KEY]}, from a newer gnnjax; "
            f"this one reads formats up to {FORMAT}, so upgrade it"
        )
    return manifest


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else str(value)


def _checksum(manifest: Mapping[str, Any]) -> str:
    """Of the content, so that other line ends or indents do not matter."""
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _arrays_name(digest: str) -> str:
    return f"arrays-{digest[:16]}.safetensors"
