"""Hashes that identify a compiled program within a process, or a run across processes."""

import hashlib
import re
from typing import Any

import jax
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.train._engine.tensors import to_numpy


class Static:
    """A wrapper that lets any value be a static argument of `jax.jit`.

    A hashable value is compared by equality, and any other by identity.
    """

    def __init__(self, value: Any) -> None:
        self.value = value
        try:
            self._hash = hash(value)
            self._is_hashable = True
        except TypeError:
            self._hash = id(value)
            self._is_hashable = False

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static) or self._hash != other._hash:
            return False
        return self.value is other.value or (self._is_hashable and self.value == other.value)


def digest(tree: object) -> bytes:
    """Hashes a pytree of arrays and other values, with the same result in every process."""
    hashed = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, Tensor):
            array = np.ascontiguousarray(to_numpy(leaf))
            hashed.update(f"{array.dtype}{array.shape}".encode())
            hashed.update(array.reshape(-1).view(np.uint8).data)
        elif isinstance(leaf, str):
            hashed.update(leaf.encode())
        else:
            hashed.update(repr_without_addresses(leaf).encode())
    return hashed.digest()


def repr_without_addresses(value: object) -> str:
    """Returns `repr(value)` less any memory addresses, which differ between processes."""
    return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))
