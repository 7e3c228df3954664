"""Dropout whose mask is a function of the key and of an entry's row and column.

So sparse and dense features lose the same entries, and padding changes no draw. On a CPU the hash
is also several times cheaper than `jax.random`'s generator.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gnnjax._arrays import Scalar, Tensor, check_rate, check_rows, is_nonzero, sum_dtype


def dropout(
    array: Float[Tensor, " R *D"], *, key: jax.Array | None, rate: Scalar
) -> Float[Array, " R *D"]:
    """Zeroes each entry with probability `rate`, and divides the others by 1 - `rate`.

    An entry's draw depends on the key, its row and its column alone, so padding changes none.

    Args:
        array: Its trailing axes, flattened, count as the columns.
        key: Decides the mask. None means no dropout.
        rate: The share of entries to drop. It may be traced.

    Examples:
        >>> print(np.unique(gnnjax.ops.dropout(np.ones(99), key=jax.random.key(0), rate=0.5)))
        [0. 2.]
    """
    check_rows("array", array, rows=None)
    check_rate("rate", rate)
    rows = jnp.asarray(array)
    if key is None or not is_nonzero(rate):
        return rows
    return rows * factors(key, rate, rows.shape, sum_dtype(rows)).astype(rows.dtype)


class Draws(NamedTuple):
    """The mask of every row and column, in a form that can go to a message function."""

    seeds: jax.Array
    rate: jax.Array

    @classmethod
    def of(cls, key: jax.Array, rate: Scalar, dtype: np.dtype) -> "Draws":
        if not isinstance(key, Tensor):
            raise TypeError(f"key must be a JAX key, such as jax.random.key(0); got {key!r}")
        return cls(jax.random.bits(key, (2,), jnp.uint32), jnp.asarray(rate, dtype))

    def factors(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """0 with probability `rate`, else 1 / (1 - rate), for `rows` broadcast with `columns`."""
        return self.where_they_meet(self.bits(rows, 0), self.bits(columns, 1))

    def bits(self, places: jax.Array, axis: int) -> jax.Array:
        """The part of the draws that depends on the row alone, or with `axis` 1 on the column."""
        return _mix(places.astype(jnp.uint32) + self.seeds[axis])

    def where_they_meet(self, row_bits: jax.Array, column_bits: jax.Array) -> jax.Array:
        kept = _mix(row_bits ^ column_bits) >> 8 >= (self.rate * 2**24).astype(jnp.uint32)
        return jnp.where(kept, 1 / (1 - self.rate), 0)


def factors(key: jax.Array, rate: Scalar, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    """The factors of a whole array."""
    rows, columns = jnp.arange(shape[0]), jnp.arange(math.prod(shape[1:]))
    return Draws.of(key, rate, dtype).factors(rows[:, None], columns[None, :]).reshape(shape)


def _mix(bits: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a bijection in which each input bit affects each output bit."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
