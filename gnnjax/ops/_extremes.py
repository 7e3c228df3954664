"""The largest or smallest message at each node, and its derivative.

XLA may round a message differently in each pass, so a backward pass could not find the winners by
comparing. They are found once, and kept as a bit for each entry. That takes four passes:

1. `best`: the extreme at each node. Without a derivative, XLA drops the last two passes.
2. `closest`: the edge whose message is nearest to it, in case rounding now makes none equal.
3. `bits`: for each edge, the entries in which it equals the best or is the closest.
4. `ties`: the sum and the number of the winning messages, whose quotient gives the derivative.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gnnjax._arrays import expand_to, is_float, masked
from gnnjax.ops._derivatives import with_derivative_of
from gnnjax.ops._fold import fold
from gnnjax.ops._inputs import Inputs, Message
from gnnjax.ops._kernels.edge_pass import MIN, Edges, Place, Reduction

_BIT_POSITIONS = np.arange(32, dtype=np.uint32)[None, None]


def reduce_to_extremes(
    edges: Edges,
    message: Message,
    inputs: Inputs,
    into: Place,
    count: int,
    reduction: Reduction,
    fused: bool,
) -> Any:
    """Gives each node the largest or smallest of its messages, or 0 if it has none.

    The result is differentiated as the mean of the messages that tie for it.
    """
    end = "sender" if into is Place.SENDER else "receiver"
    id_bits = edges.count.bit_length() if isinstance(edges.count, int) else 31
    id_mask = np.uint32(2**id_bits - 1)
    fold_at_nodes = partial(fold, edges, into=into, count=count, fused=fused)

    def rank_message(rows: Inputs) -> Any:
        """Ranks each entry of the messages by its distance from the best."""
        rank = partial(_rank_by_gap, id_mask, rows.edge["id"])
        return jax.tree.map(rank, message(rows), getattr(rows, end)["best"])

    def winner_message(rows: Inputs) -> Any:
        """Marks the entries of the messages that win."""
        node = getattr(rows, end)
        mark = partial(_mark_winners, id_mask, rows.edge["id"])
        return jax.tree.map(mark, message(rows), node["best"], node["closest"])

    def tie_message(rows: Inputs) -> Any:
        """Keeps and counts the entries of the messages that won."""
        return jax.tree.map(_keep_winners, message(rows), rows.edge["bits"])

    inputs = inputs.plus(edge={"id": jnp.arange(edges.count, dtype=jnp.uint32)})
    best = fold_at_nodes(message, inputs, reduction=reduction)
    fixed = lax.stop_gradient(inputs).plus(**{end: {"best": best}})
    closest = fold_at_nodes(rank_message, fixed, reduction=MIN)
    fixed = fixed.plus(**{end: {"closest": closest}})
    bits = fold(edges, winner_message, fixed, Place.EDGE, edges.count, fused=fused)
    bits = lax.optimization_barrier(bits)  # or XLA might compute them again for each reader
    ties = fold_at_nodes(tie_message, inputs.plus(edge={"bits": bits}))
    return jax.tree.map(_attach_derivative, best, closest, ties)


def _rank_by_gap(id_mask: np.uint32, ids: jax.Array, x: jax.Array, best: jax.Array) -> jax.Array:
    """Returns words whose high bits hold each entry's gap to the best, and low bits its edge's id.

    So the least word at a node names the closest edge. The words are uint32 in the shape of the
    messages `x`. `ids` holds each row's edge id, `best` the extreme at that edge's node, and
    `id_mask` has ones in the low bits that the ids take.
    """
    # The bits of floats that are not negative sort as those do. The shift drops the sign bit.
    gap = lax.bitcast_convert_type(abs(best - x).astype(jnp.float32), jnp.uint32) << 1
    # Even the smallest gap must reach the high bits, to rank after an exact match.
    gap = masked(x != best, jnp.maximum(gap, id_mask + 1))
    return (gap & ~id_mask) | expand_to(ids, x.ndim)


def _mark_winners(
    id_mask: np.uint32, ids: jax.Array, x: jax.Array, best: jax.Array, closest: jax.Array
) -> jax.Array:
    """Returns a bit for each entry of `x`, set if it equals the best or its edge is the closest.

    `closest` holds the least word of `_rank_by_gap` at each row's node, and the other arguments are
    as there. The bits are packed by `_pack_bits`, as uint32 [rows, words].
    """
    is_best = x == best
    is_closest = expand_to(ids, x.ndim) == (closest & id_mask)
    return _pack_bits(is_best | is_closest)


def _keep_winners(x: jax.Array, bits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns `x` with 0 in the entries that lost, and an array with 1 in those that won.

    `bits` is what `_mark_winners` returned for `x`. Both results have the shape and dtype of `x`.
    """
    won = _unpack_bits(bits, x.shape)
    return masked(won, x), won.astype(x.dtype)


def _attach_derivative(best: jax.Array, closest: jax.Array, ties: tuple) -> jax.Array:
    """Gives the extremes the derivative of their winners' mean, and a node without messages 0.

    Args:
        best: Each node's largest or smallest message, entry by entry. Its values are returned.
        closest: For each entry, the least word of `_rank_by_gap` at the node. The largest uint32
            means that the node has no message.
        ties: The sum and the number of the messages that won each entry. They are not read unless
            `best` is floating-point.
    """
    if is_float(best):
        winners_sum, num_winners = ties
        best = with_derivative_of(best, winners_sum / jnp.maximum(num_winners, 1))
    has_message = closest != MIN.identity(closest.dtype)
    return masked(has_message, best)


def _pack_bits(flags: jax.Array) -> jax.Array:
    """Packs each row of booleans into words of 32 bits.

    `flags` [rows, ...] gives uint32 [rows, words]. Entry i of a flattened row is bit i % 32 of word
    i // 32, counted from the lowest, and the spare bits are 0.
    """
    num_rows = flags.shape[0]
    width = math.prod(flags.shape[1:])
    num_words = -(-width // 32)  # rounded up
    padded = jnp.pad(flags.reshape(num_rows, width), ((0, 0), (0, -width % 32)))
    bits = padded.reshape(num_rows, num_words, 32).astype(jnp.uint32)
    return (bits << _BIT_POSITIONS).sum(axis=-1, dtype=jnp.uint32)


def _unpack_bits(words: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Undoes `_pack_bits`, for booleans of this shape."""
    bits = (words[..., None] >> _BIT_POSITIONS) & 1
    padded = bits.reshape(shape[0], 32 * words.shape[1])
    return padded[:, : math.prod(shape[1:])].reshape(shape) > 0
