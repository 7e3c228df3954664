"""The state of an unfinished fit, in one file."""

import hashlib
import re
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import optax

from gnnjax._arrays import Tensor
from gnnjax._files import PathLike, check_writable, locked, replacing
from gnnjax.train import _tensors
from gnnjax.train._engine.state import State

History = dict[str, np.ndarray]

_MAGIC = b"gnnjax checkpoint 1\n"
_DIGEST = hashlib.sha256().digest_size
_SECONDS_APART = 10.0
_MOST_OUTLINED = 2**22  # numbers of one array; of a larger one, evenly spaced rows stand for it


class Checkpoint:
    """The file holds `_MAGIC`, the identity's outline, the SHA-256 of the rest, and safetensors.

    Those hold the state, the history and, except from the first release, the job's whole digest
    and its patience.

    Args:
        identity: The job's data and settings.
        more: What only the whole digest covers.
        program: Cover the program too, with any code of the user's: a model, a loss, a schedule.
    """

    def __init__(
        self, path: PathLike, identity: object, *more: object, program: bool = True
    ) -> None:
        self.path, self._outline, self._program = Path(path), outline(identity), program
        self._identity, self._saved = (identity, more), time.monotonic()
        self._job: dict[str, np.ndarray] = {}

    def resume(
        self,
        fresh: State,
        lower: Callable[[], jax.stages.Lowered],
        epochs: int,
        patience: int | None,
    ) -> tuple[State, History]:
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
        outlined, checksum = (content[len(_MAGIC) + i * _DIGEST :][:_DIGEST] for i in (0, 1))
        body = content[len(_MAGIC) + 2 * _DIGEST :]
        if hashlib.sha256(outlined + body).digest() != checksum:
            raise ValueError(f"{self.path} is damaged; remove it to train from the start")
        arrays = _tensors.from_bytes(body)
        theirs, their_patience = (arrays.pop(name, own) for name, own in self._job.items())
        leaves, structure = jax.tree.flatten(fresh)
        stored = [arrays.pop(name) for name in sorted(arrays) if name.startswith("state/")]
        layouts = [[(x.shape, x.dtype) for x in each] for each in (stored, map(_plain, leaves))]
        if (outlined, theirs.tobytes(), layouts[0]) != (self._outline, whole, layouts[1]):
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
                checksum = hashlib.sha256(self._outline + body).digest()
                file.writelines([_MAGIC, self._outline, checksum, body])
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
            hashed.update((leaf if isinstance(leaf, str) else _without_addresses(leaf)).encode())
    return hashed.digest()


def outline(tree: object) -> bytes:
    """As `digest`, but it samples large arrays. The first release's files have only this."""
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, Tensor):
            array = np.atleast_1d(_plain(leaf))
            hashed.update(array[:: 1 + array.size // _MOST_OUTLINED].tobytes())
        else:
            hashed.update(_without_addresses(leaf).encode())
    return hashed.digest()


def _without_addresses(value: object) -> str:
    return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))


def first_step(optimizer: optax.GradientTransformation) -> str | None:
    """The optimizer's step on one weight, which shows its learning rate and its decay."""
    weight, gradient = ({"weight": np.array([x], np.float32)} for x in (100, -1))
    try:
        step = optimizer.update(gradient, optimizer.init(weight), weight)[0]
    except (TypeError, ValueError, KeyError, AttributeError):  # it needs the real model
        return None
    return f"{float(step['weight'][0]):.3e}"


def _is_key(leaf: Tensor) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: Tensor) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def _like(array: np.ndarray, leaf: jax.Array) -> Tensor:
    return jax.random.wrap_key_data(jax.numpy.asarray(array)) if _is_key(leaf) else array
