"""Reading and writing some rows of a table, and looping over a table a block at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from gnnjax._arrays import Tensor, masked


class Block(NamedTuple):
    """A run of consecutive rows.

    Attributes:
        start: Its first row, which may be traced.
        size: Its number of rows.
        is_new: [size], False for the rows that an earlier block held too; or None if all are new.
    """

    start: Any
    size: int
    is_new: jax.Array | None = None

    def read(self, table: Tensor) -> jax.Array:
        """Returns this block's rows of `table`."""
        return lax.dynamic_slice_in_dim(table, self.start, self.size, allow_negative_indices=False)

    def write(self, table: jax.Array, rows: jax.Array, valid: jax.Array | None) -> jax.Array:
        """Returns `table` with this block's rows replaced by those of `rows` that are `valid`."""
        rows = masked(valid, rows.astype(table.dtype), self.read(table))
        if rows.shape == table.shape:  # the block is the whole table
            return rows
        return lax.dynamic_update_slice_in_dim(
            table, rows, self.start, axis=0, allow_negative_indices=False
        )


def take(table: jax.Array, rows: jax.Array | Block) -> jax.Array:
    """Returns `table[rows]`. XLA clamps an index that is out of range, such as an empty slot's."""
    if isinstance(rows, Block):
        return rows.read(table)
    if table.shape[0] == 0:  # there is no row to clamp to
        return jnp.zeros(rows.shape + table.shape[1:], table.dtype)
    return table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def as_indices(rows: jax.Array | Block) -> jax.Array:
    """Returns the indices of a block's rows, or an array of indices as it is."""
    if isinstance(rows, Block):
        return rows.start + jnp.arange(rows.size, dtype=jnp.int32)
    return rows


def loop_over_blocks(
    step: Callable[[Any, Block], Any], carry: Any, num_rows: int, max_size: int | None
) -> Any:
    """Threads `step(carry, block)` through `num_rows` rows, in blocks of at most `max_size`.

    The last block overlaps the one before, so that none needs padding.
    """
    if num_rows == 0:
        return carry
    is_static = isinstance(num_rows, int)  # and not a symbol, as under jax.export
    if max_size is None or (is_static and num_rows <= max_size):
        return step(carry, Block(0, num_rows))
    if is_static:
        # The smallest size that needs no more blocks makes the overlap least.
        size = ceil_div(num_rows, ceil_div(num_rows, max_size))
    else:
        size = jax.core.min_dim(num_rows, max_size)

    def run_block(index: jax.Array, carry: Any) -> Any:
        """Applies `step` to the block that has this index."""
        first_new = index * jnp.int32(size)
        start = jnp.minimum(first_new, jnp.int32(num_rows - size))
        is_new = jnp.arange(size, dtype=jnp.int32) >= first_new - start
        return step(carry, Block(start, size, is_new))

    num_blocks = ceil_div(num_rows, size)
    return lax.fori_loop(jnp.int32(0), jnp.int32(num_blocks), run_block, carry)


def ceil_div(count: int, size: int) -> int:
    """Returns how many groups of `size` it takes to hold `count` items."""
    return (count + size - 1) // size


def intersect_masks(first: jax.Array | None, second: jax.Array | None) -> Any:
    """Returns the mask that is True where both are. None stands for a mask that is all True."""
    if first is None:
        return second
    if second is None:
        return first
    return first & second
