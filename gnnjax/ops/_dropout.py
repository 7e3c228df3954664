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
    """Applies dropout: zeroes each entry with probability `rate`, and scales up the others.

    Whether an entry is dropped depends only on the key and on the entry's row and column. So
    padding a graph does not change the mask of its real nodes.

    Args:
        array: A floating-point array `[rows, ...]`. Its trailing axes, flattened, are the columns.
        key: The random key for dropout. None turns dropout off.
        rate: The probability of dropping an entry, in `[0, 1)`. It may be traced.

    Returns:
        An array of the same shape and dtype, whose remaining entries are divided by `1 - rate`.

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
    """A dropout mask for every row and column, in a form that can go to a message function.

    Attributes:
        seeds: [2], the seeds of the rows' hashes and of the columns'.
        rate: The probability that an entry is dropped.
    """

    seeds: jax.Array
    rate: jax.Array

    @classmethod
    def from_key(cls, key: jax.Array, rate: Scalar, dtype: np.dtype) -> "Draws":
        """Makes the mask that a key decides, whose factors have `dtype`."""
        if not isinstance(key, Tensor):
            raise TypeError(f"key must be a JAX key, such as jax.random.key(0); got {key!r}")
        return cls(jax.random.bits(key, (2,), jnp.uint32), jnp.asarray(rate, dtype))

    def factors(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """Returns the factors of the entries at `rows` and `columns`, which are broadcast."""
        return self.factors_from_hashes(self.hash_rows(rows), self.hash_columns(columns))

    def hash_rows(self, rows: jax.Array) -> jax.Array:
        """Returns the part of the draws that depends on the row alone."""
        return _mix(rows.astype(jnp.uint32) + self.seeds[0])

    def hash_columns(self, columns: jax.Array) -> jax.Array:
        """Returns the part of the draws that depends on the column alone."""
        return _mix(columns.astype(jnp.uint32) + self.seeds[1])

    def factors_from_hashes(self, row_hashes: jax.Array, column_hashes: jax.Array) -> jax.Array:
        """Returns for each entry 0 with probability `rate`, and otherwise 1 / (1 - rate)."""
        uniform = _mix(row_hashes ^ column_hashes) >> 8  # 24 bits, as many as a float32 rate has
        is_kept = uniform >= (self.rate * 2**24).astype(jnp.uint32)
        return jnp.where(is_kept, 1 / (1 - self.rate), 0)


def factors(key: jax.Array, rate: Scalar, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    """Returns what dropout multiplies each entry by, for a whole array of this shape."""
    rows = jnp.arange(shape[0])
    columns = jnp.arange(math.prod(shape[1:]))
    draws = Draws.from_key(key, rate, dtype)
    return draws.factors(rows[:, None], columns[None, :]).reshape(shape)


def _mix(bits: jax.Array) -> jax.Array:
    """Applies MurmurHash3's finaliser, a bijection in which each bit affects every other.

    It maps each entry of the uint32 array `bits` on its own.
    """
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
