"""Named arrays as safetensors bytes. No pickle is involved."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
import safetensors.numpy

_BFLOAT16 = ":bfloat16"  # NumPy has no such type, so its bits are stored under a marked name


def to_bytes(arrays: Mapping[str, np.ndarray]) -> bytes:
    stored = {}
    for name, array in arrays.items():
        array = np.array(array, order="C")
        narrow = array.dtype == jnp.bfloat16
        stored[name + _BFLOAT16 * narrow] = array.view(np.uint16) if narrow else array
    return safetensors.numpy.save(stored)


def from_bytes(content: bytes) -> dict[str, np.ndarray]:
    return {
        name.removesuffix(_BFLOAT16): array.view(jnp.bfloat16)
        if name.endswith(_BFLOAT16)
        else array
        for name, array in safetensors.numpy.load(content).items()
    }
