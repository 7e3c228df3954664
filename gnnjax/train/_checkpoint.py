"""The state of an unfinished fit, in one file."""

import hashlib
import re
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax._files import PathLike, check_writable, locked, replacing
from gnnjax.train import _tensors
from gnnjax.train._steps import State

History = dict[str, np.ndarray]

_MAGIC = b"gnnjax checkpoint 2\n"
_DIGEST = hashlib.sha256().digest_size
_SECONDS_APART = 10.0


class Checkpoint:
    """The file holds `_MAGIC`, the SHA-256 of the rest, and safetensors.

    Those hold the state, the history, the job's digest and its patience.

    Args:
        identity: The digest of the job's data and settings.
        program: Cover the program too, with any code of the user's: a model, a loss, a schedule.
    """

    def __init__(self, path: PathLike, identity: bytes, program: bool = True) -> None:
        self.path, self._identity, self._program = Path(path), identity, program
        self._saved = time.monotonic()
        self._job: dict[str, np.ndarray] = {}

    def resume(
        self,
        fresh: State,
        lower: Callable[[], jax.stages.Lowered],
        epochs: int,
        patience: int | None,
    ) -> tuple[State, History]:
        """The file's state and history, or `fresh` if there is none. `lower` gives the program."""
        whole = digest((self._identity, lower().as_text() if self._program else None))
        self._job = {
            "job/digest": np.frombuffer(whole, np.uint8),
            "job/patience": np.array(patience or np.inf),
        }
        check_writable(self.path)
        if not self.path.exists():
            return fresh, {}
        content = self.path.read_bytes()
        if not content.startswith(_MAGIC):
            raise ValueError(
                f"{self.path} is not a checkpoint of this version; choose another path"
            )
        checksum, body = content[len(_MAGIC) :][:_DIGEST], content[len(_MAGIC) + _DIGEST :]
        if hashlib.sha256(body).digest() != checksum:
            raise ValueError(f"{self.path} is damaged; remove it to train from the start")
        arrays = _tensors.from_bytes(body)
        theirs, their_patience = (arrays.pop(name) for name in self._job)
        leaves, structure = jax.tree.flatten(fresh)
        stored = [arrays.pop(name) for name in sorted(arrays) if name.startswith("state/")]
        layouts = [[(x.shape, x.dtype) for x in each] for each in (stored, map(_plain, leaves))]
        if theirs.tobytes() != whole or layouts[0] != layouts[1]:
            raise ValueError(
                f"{self.path} belongs to a fit with another model, task, optimizer, seed or "
                "data, or on other hardware or JAX; remove it or choose another path"
            )
        state = jax.tree.unflatten(structure, map(_like, stored, leaves))
        if state.epoch > epochs or (patience or np.inf) < min(their_patience, state.epoch):
            raise ValueError(
                f"{self.path} has run {state.epoch} epochs, and this fit could stop before; "
                "raise epochs and patience to what they were, or choose another path"
            )
        return state, dict(sorted(arrays.items()))

    def save_if_due(self, state: State, history: History) -> None:
        if time.monotonic() - self._saved >= _SECONDS_APART:
            self.save(state, history)

    def save(self, state: State, history: History) -> None:
        if jax.process_index() == 0:
            leaves = {f"state/{i:08}": _plain(x) for i, x in enumerate(jax.tree.leaves(state))}
            body = _tensors.to_bytes(leaves | history | self._job)
            with locked(self.path.parent), replacing(self.path) as file:
                file.writelines([_MAGIC, hashlib.sha256(body).digest(), body])
        self._saved = time.monotonic()


def digest(tree: object) -> bytes:
    """A hash of arrays and other values that is the same in every process."""
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, Tensor):
            array = np.ascontiguousarray(_plain(leaf))
            hashed.update(f"{array.dtype}{array.shape}".encode())
            hashed.update(array.reshape(-1).view(np.uint8).data)
        else:
            hashed.update((leaf if isinstance(leaf, str) else without_addresses(leaf)).encode())
    return hashed.digest()


def without_addresses(value: object) -> str:
    return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))


def _is_key(leaf: Tensor) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: Tensor) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def _like(array: np.ndarray, leaf: jax.Array) -> Tensor:
    return jax.random.wrap_key_data(jax.numpy.asarray(array)) if _is_key(leaf) else array
