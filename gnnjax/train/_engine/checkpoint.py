"""The state of an unfinished fit, in one file."""

import hashlib
import re
import time
from pathlib import Path

import jax
import numpy as np
import optax

from gnnjax._arrays import Tensor
from gnnjax._files import PathLike, replacing
from gnnjax.train import _tensors
from gnnjax.train._engine.state import State

History = dict[str, np.ndarray]

_MAGIC = b"gnnjax checkpoint 1\n"
_DIGEST = hashlib.sha256().digest_size
_SECONDS_APART = 10.0
_MOST_HASHED = 2**22  # numbers of one array; of a larger one, evenly spaced rows stand for it


class Checkpoint:
    """The file holds `_MAGIC`, the fit's identity, the SHA-256 of the rest, and safetensors."""

    def __init__(self, path: PathLike, identity: object) -> None:
        self.path, self._identity = Path(path), digest(identity)
        self._saved = time.monotonic()

    def resume(self, fresh: State) -> tuple[State, History]:
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            return fresh, {}
        content = self.path.read_bytes()
        if not content.startswith(_MAGIC):
            raise ValueError(
                f"{self.path} is not a checkpoint of this version; choose another path"
            )
        identity, checksum = (content[len(_MAGIC) + i * _DIGEST :][:_DIGEST] for i in (0, 1))
        body = content[len(_MAGIC) + 2 * _DIGEST :]
        if hashlib.sha256(identity + body).digest() != checksum:
            raise ValueError(f"{self.path} is damaged; remove it to train from the start")
        arrays = _tensors.from_bytes(body)
        leaves, structure = jax.tree.flatten(fresh)
        stored = [arrays.pop(name) for name in sorted(arrays) if name.startswith("state/")]
        layouts = [[(x.shape, x.dtype) for x in each] for each in (stored, map(_plain, leaves))]
        if identity != self._identity or layouts[0] != layouts[1]:
            raise ValueError(
                f"{self.path} belongs to a fit with another model, optimizer, seed or data; "
                "remove it or choose another path"
            )
        return jax.tree.unflatten(structure, map(_like, stored, leaves)), dict(
            sorted(arrays.items())
        )

    def save_if_due(self, state: State, history: History) -> None:
        if time.monotonic() - self._saved >= _SECONDS_APART:
            self.save(state, history)

    def save(self, state: State, history: History) -> None:
        if jax.process_index() == 0:
            leaves = {f"state/{i:08}": _plain(x) for i, x in enumerate(jax.tree.leaves(state))}
            body = _tensors.to_bytes(leaves | history)
            with replacing(self.path) as file:
                checksum = hashlib.sha256(self._identity + body).digest()
                file.writelines([_MAGIC, self._identity, checksum, body])
        self._saved = time.monotonic()


def digest(tree: object) -> bytes:
    """A hash of arrays and other values that is the same in every process."""
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, np.ndarray | jax.Array):
            array = np.atleast_1d(_plain(leaf))
            hashed.update(array[:: 1 + array.size // _MOST_HASHED].tobytes())
        else:
            hashed.update(re.sub(r"0x[0-9a-fA-F]+", "", repr(leaf)).encode())
    return hashed.digest()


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
