"""Named arrays as safetensors bytes, for checkpoints and saved runs. No pickle is involved."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from gnnjax._arrays import Tensor

_BFLOAT16 = ":bfloat16"  # NumPy has no such type, so its bits are stored under a marked name


def encode_arrays(arrays: Mapping[str, Tensor]) -> bytes:
    """Serialises named arrays in the safetensors format."""
    stored = {}
    for name, array in arrays.items():
        contiguous = np.array(array, order="C")
        if contiguous.dtype == jnp.bfloat16:
            stored[name + _BFLOAT16] = contiguous.view(np.uint16)
        else:
            stored[name] = contiguous
    return safetensors.numpy.save(stored)


def decode_arrays(content: bytes) -> dict[str, np.ndarray]:
    """Reads back the named arrays that `encode_arrays` serialised."""
    arrays = {}
    for name, array in safetensors.numpy.load(content).items():
        if name.endswith(_BFLOAT16):
            arrays[name.removesuffix(_BFLOAT16)] = array.view(jnp.bfloat16)
        else:
            arrays[name] = array
    return arrays


def is_prng_key(array: Tensor) -> bool:
    """Tells whether an array holds JAX's typed random keys, which NumPy cannot represent."""
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def to_numpy(array: Tensor) -> np.ndarray:
    """Converts an array to NumPy. Random keys become their integer data."""
    if is_prng_key(array):
        return np.asarray(jax.random.key_data(array))
    return np.asarray(array)
