"""The largest or smallest message at each node, and its derivative.

XLA may round a message differently in each pass, so a backward pass could not find the winners by
comparing. They are found once, and kept as a bit for each entry.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gnnjax._arrays import expand_to, is_float, masked
from gnnjax.ops._fold import Inputs, Message, fold, with_derivative_of
from gnnjax.ops._kernels.plan import MIN, Edges, Place, Reduction

_PLACES = np.arange(32, dtype=np.uint32)[None, None]


def extremes(
    edges: Edges,
    message: Message,
    inputs: Inputs,
    into: Place,
    count: int,
    reduction: Reduction,
    fused: bool,
) -> Any:
    """Differentiated as the mean of the messages that tie for it. No message gives 0."""
    end = "sender" if into is Place.SENDER else "receiver"
    id_bits = edges.count.bit_length() if isinstance(edges.count, int) else 31
    id_mask = np.uint32(2**id_bits - 1)
    at_nodes = partial(fold, edges, into=into, count=count, fused=fused)

    def each_leaf(function: Callable, *tables: tuple[str, str]) -> Message:
        def of_rows(rows: Inputs) -> Any:
            found = (getattr(rows, place)[name] for place, name in tables)
            return jax.tree.map(partial(function, rows.edge["id"]), message(rows), *found)

        return of_rows

    def rank(ids: jax.Array, x: jax.Array, best: jax.Array) -> jax.Array:
        """The leading bits of the gap to the best, and then the edge. The least is the closest."""
        gap = lax.bitcast_convert_type(abs(best - x).astype(jnp.float32), jnp.uint32) << 1
        return masked(x != best, jnp.maximum(gap, id_mask + 1)) & ~id_mask | expand_to(ids, x.ndim)

    def wins(ids: jax.Array, x: jax.Array, best: jax.Array, closest: jax.Array) -> jax.Array:
        return _pack((x == best) | (expand_to(ids, x.ndim) == closest & id_mask))

    def if_wins(_: jax.Array, x: jax.Array, bits: jax.Array) -> tuple[jax.Array, jax.Array]:
        won = _unpack(bits, x.shape)
        return masked(won, x), won.astype(x.dtype)

    def finish(best: jax.Array, closest: jax.Array, ties: tuple) -> jax.Array:
        if is_float(best):
            best = with_derivative_of(best, ties[0] / jnp.maximum(ties[1], 1))
        return masked(closest != MIN.identity(closest.dtype), best)

    inputs = inputs.plus(edge={"id": jnp.arange(edges.count, dtype=jnp.uint32)})
    best = at_nodes(message, inputs, reduction=reduction)
    fixed = lax.stop_gradient(inputs).plus(**{end: {"best": best}})
    closest = at_nodes(each_leaf(rank, (end, "best")), fixed, reduction=MIN)
    fixed = fixed.plus(**{end: {"closest": closest}})
    find = each_leaf(wins, (end, "best"), (end, "closest"))
    bits = lax.optimization_barrier(fold(edges, find, fixed, Place.EDGE, edges.count, fused=fused))
    ties = at_nodes(each_leaf(if_wins, ("edge", "bits")), inputs.plus(edge={"bits": bits}))
    return jax.tree.map(finish, best, closest, ties)


def _pack(flags: jax.Array) -> jax.Array:
    """Each row as words of 32 bits."""
    rows, width = flags.shape[0], math.prod(flags.shape[1:])
    padded = jnp.pad(flags.reshape(rows, width), ((0, 0), (0, -width % 32)))
    words = padded.reshape(rows, -(-width // 32), 32).astype(jnp.uint32)
    return (words << _PLACES).sum(axis=-1, dtype=jnp.uint32)


def _unpack(words: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    flags = (words[..., None] >> _PLACES & 1).reshape(shape[0], 32 * words.shape[1])
    return flags[:, : math.prod(shape[1:])].reshape(shape) > 0
