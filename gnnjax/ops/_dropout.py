"""Dropout whose mask is a function of the key and of an entry's row and column.

So sparse and dense features lose the same entries, and padding changes no draw. On a CPU the hash
is also several times cheaper than `jax.random`'s generator.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from gnnjax._arrays import Scalar, is_traced, sum_dtype


def check_rate(name: str, rate: Scalar) -> None:
    if np.ndim(rate) != 0 or not (is_traced(rate) or 0 <= float(rate) < 1):
        raise ValueError(f"{name} must be a number in [0, 1), got {rate}")


def is_nonzero(rate: Scalar) -> bool:
    """False only if the rate is known to be 0, so that dropout can be left out of the program."""
    return is_traced(rate) or bool(np.any(np.asarray(rate) != 0))


def factors_at(
    key: jax.Array, rate: Scalar, rows: jax.Array, columns: jax.Array, dtype: np.dtype
) -> jax.Array:
    """0 with probability `rate`, else 1 / (1 - rate), for `rows` broadcast against `columns`."""
    row_seed, column_seed = jax.random.bits(key, (2,), jnp.uint32)
    bits = _mix(
        _mix(rows.astype(jnp.uint32) + row_seed) ^ _mix(columns.astype(jnp.uint32) + column_seed)
    )
    rate = jnp.asarray(rate, dtype)
    kept = bits >> 8 >= (rate * 2**24).astype(jnp.uint32)
    return jnp.where(kept, 1 / (1 - rate), 0)


def factors(key: jax.Array, rate: Scalar, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    """The factors of a whole array. Its trailing axes, flattened, count as the columns."""
    rows, columns = jnp.arange(shape[0]), jnp.arange(math.prod(shape[1:]))
    return factors_at(key, rate, rows[:, None], columns[None, :], dtype).reshape(shape)


def drop(key: jax.Array | None, rate: Scalar, array: jax.Array) -> jax.Array:
    if key is None or not is_nonzero(rate):
        return array
    return array * factors(key, rate, array.shape, sum_dtype(array)).astype(array.dtype)


def _mix(bits: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a bijection in which each input bit affects each output bit."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
