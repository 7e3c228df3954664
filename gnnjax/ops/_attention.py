"""Attention over incoming edges for any score function: softmax and weighted sum in one pass."""

import dataclasses
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from gnnjax.ops._blocks import Inputs, Message, gather, max_messages, sum_messages
from gnnjax.ops._edges import masked
from gnnjax.ops._ring import Edges, largest
from gnnjax.ops._softmax import finite_shift, nonzero, softmax_with_loops
from gnnjax.ops._tuned import exp, scale

_SAFE_SPREAD = 20  # exp of it, even cubed in a second derivative, fits in float32


class Factors(NamedTuple):
    """What multiplies the weights after the softmax: dropout's."""

    edges: jax.Array  # [E, H]
    loops: jax.Array  # [N, H]


@dataclasses.dataclass(frozen=True)
class Scores:
    """The logits of a graph's edges, as a recipe for them.

    Attributes:
        function: From rows of `inputs` to logits [rows, H].
        inputs: What it reads.
        edges: The edge list.
        edge_mask: [E], false for the edges that take no part; or None.
        loops: [N, H], each node's logit for itself; -inf for none.
        spread: A bound on how far a node's logits lie from its loop's, if one is known.
    """

    function: Message
    inputs: Inputs
    edges: Edges
    edge_mask: jax.Array | None
    loops: jax.Array
    spread: jax.Array | None = None


def attention_weights(scores: Scores, factors: Factors | None) -> tuple[jax.Array, jax.Array]:
    """The weights of the edges [E, H] and of the loops [N, H]."""
    logits = scores.function(gather(scores.inputs, scores.edges))
    logits = masked(scores.edge_mask, logits, -jnp.inf)
    edges, loops = softmax_with_loops(logits, scores.loops, scores.edges.receivers)
    return (edges, loops) if factors is None else (edges * factors.edges, loops * factors.loops)


def attend(scores: Scores, values: jax.Array, factors: Factors | None, *, fused: bool) -> jax.Array:
    """The attention-weighted sum of `values` [N, H, D] at each node.

    One pass over the edges sums the softmax's numerator and denominator, and the division happens
    at the nodes.
    """
    weigh, inputs, loops = _unnormalised(scores, fused)
    inputs = inputs._replace(
        sender=(inputs.sender, values),
        edge=(inputs.edge, None if factors is None else factors.edges),
    )
    numerator, denominator = sum_messages(
        partial(_softmax_terms, weigh), inputs, scores.edges, len(values), fused=fused
    )
    kept = loops if factors is None else loops * factors.loops
    return _divide(numerator + kept[..., None] * values, nonzero(denominator + loops))


def attend_on_average(
    scores: Scores, values: jax.Array, offsets: jax.Array, *, fused: bool
) -> jax.Array:
    """The sum of `values` [N, D] weighted by the mean attention of the heads, plus `offsets` [E].

    The denominators get a narrow pass of their own, so that the heads share one wide pass.
    """
    weigh, inputs, loops = _unnormalised(scores, fused)
    totals = loops + sum_messages(weigh, inputs, scores.edges, len(values), fused=fused)
    inverse = 1 / (nonzero(totals) * totals.shape[1])
    inputs = Inputs(
        (inputs.sender, values), (inputs.receiver, inverse), (inputs.edge, offsets), inputs.shared
    )
    mixed = sum_messages(partial(_mean_term, weigh), inputs, scores.edges, len(values), fused=fused)
    return mixed + (loops * inverse).sum(axis=1, keepdims=True) * values


def leaky_relu(x: jax.Array, negative_slope: float) -> jax.Array:
    return jnp.where(x > 0, x, negative_slope * x)


def additive_spread(edges: Edges, sender_terms: jax.Array, negative_slope: float) -> jax.Array:
    """`Scores.spread` for LeakyReLU(sender's term + receiver's term)."""
    terms = jax.lax.stop_gradient(sender_terms)
    ranges = largest(edges.ring, jnp.stack([terms, -terms]).max(axis=1, initial=-jnp.inf)).sum(0)
    return ranges.max() * max(1, abs(negative_slope))


def _unnormalised(scores: Scores, fused: bool) -> tuple[Message, Inputs, jax.Array]:
    """exp(logit - shift): for the edges as a message and its inputs, and for the loops."""
    inputs = scores.inputs._replace(edge=(scores.inputs.edge, scores.edge_mask))
    logits = partial(_masked_logits, scores.function)

    def maximum() -> jax.Array:
        return finite_shift(max_messages(logits, inputs, scores.edges, scores.loops, fused=fused))

    if scores.spread is None:
        shift = maximum()
    else:  # any shift near enough will do, and the loop's logit saves a pass over the edges
        near = scores.spread < _SAFE_SPREAD
        shift = jax.lax.cond(near, lambda: jax.lax.stop_gradient(scores.loops), maximum)
    inputs = inputs._replace(receiver=(inputs.receiver, shift))
    return partial(_shifted_exp, logits), inputs, jnp.exp(scores.loops - shift)


def _masked_logits(function: Message, rows: Inputs) -> jax.Array:
    edge_rows, edge_mask = rows.edge
    return masked(edge_mask, function(rows._replace(edge=edge_rows)), -jnp.inf)


def _shifted_exp(logits: Message, rows: Inputs) -> jax.Array:
    receiver, shift = rows.receiver
    return exp(logits(rows._replace(receiver=receiver)) - shift)


def _softmax_terms(weigh: Message, rows: Inputs) -> tuple[jax.Array, jax.Array]:
    (sender, values), (edge, factors) = rows.sender, rows.edge
    weights = weigh(rows._replace(sender=sender, edge=edge))
    return scale(weights if factors is None else weights * factors, values), weights


def _mean_term(weigh: Message, rows: Inputs) -> jax.Array:
    (sender, values), (receiver, inverse), (edge, offsets), shared = rows
    weights = (weigh(Inputs(sender, receiver, edge, shared)) * inverse).sum(axis=1)
    return scale(weights + offsets, values)


@jax.custom_jvp
def _divide(numerator: jax.Array, denominator: jax.Array) -> jax.Array:
    """Differentiated through its result, so that the numerator need not be kept."""
    return numerator * (1 / denominator)[..., None]


@_divide.defjvp
def _divide_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    result, (d_numerator, d_denominator) = _divide(*primals), tangents
    return result, (d_numerator - d_denominator[..., None] * result) * (1 / primals[1])[..., None]
