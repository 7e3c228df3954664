"""A pass over the edges in their own order, a block at a time, which scatters to the nodes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gnnjax._arrays import masked
from gnnjax.ops._kernels.plan import Block, Edges, Output, Place, Plan


def run(
    plan: Plan,
    edges: Edges,
    tables: Sequence[jax.Array],
    totals: Sequence[jax.Array],
    most: int | None,
) -> list[jax.Array]:
    """Adds the messages to `totals`, `most` edges at a time or all at once."""

    def step(totals: list, block: Block) -> list[jax.Array]:
        at: dict[Place, Any] = {Place.EDGE: block}
        at |= {Place.SENDER: block.of(edges.senders), Place.RECEIVER: block.of(edges.receivers)}
        valid = both(block.is_new, None if edges.mask is None else block.of(edges.mask))

        def add(output: Output, total: jax.Array, rows: jax.Array) -> jax.Array:
            if output.place is Place.SHARED:
                return total + rows.astype(total.dtype)
            if output.place is Place.EDGE:
                return block.write(total, rows, valid)
            return plan.reduction.into(total, masked(valid, at[output.place], total.shape[0]), rows)

        return list(map(add, plan.writes, totals, plan.messages(tables, at, valid)))

    return in_blocks(step, list(totals), edges.count, most)


def in_blocks(step: Callable[[Any, Block], Any], carry: Any, count: int, most: int | None) -> Any:
    """Threads `step(carry, block)` through so many rows.

    The last block overlaps the one before, so that none needs padding.
    """
    if count == 0:
        return carry
    known = isinstance(count, int)  # and not a symbol, as under jax.export
    if most is None or (known and count <= most):
        return step(carry, Block(0, count))
    size = -(-count // -(-count // most)) if known else jax.core.min_dim(count, most)

    def advance(index: jax.Array, carry: Any) -> Any:
        wanted = index * jnp.int32(size)
        first = jnp.minimum(wanted, jnp.int32(count - size))
        return step(carry, Block(first, size, jnp.arange(size, dtype=jnp.int32) >= wanted - first))

    blocks = (count + size - 1) // size
    return lax.fori_loop(jnp.int32(0), jnp.int32(blocks), advance, carry)


def both(first: jax.Array | None, second: jax.Array | None) -> Any:
    return second if first is None else first if second is None else first & second
