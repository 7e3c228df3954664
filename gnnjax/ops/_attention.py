"""Attention over incoming edges for any score function: softmax and weighted sum in one pass."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from gnnjax.ops._blocks import Edges, Inputs, gather, max_messages, sum_messages
from gnnjax.ops._edges import masked
from gnnjax.ops._softmax import finite_shift, nonzero, softmax_with_loops
from gnnjax.ops._tuned import exp, scale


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
    """

    function: Callable[[Inputs], jax.Array]
    inputs: Inputs
    edges: Edges
    edge_mask: jax.Array | None
    loops: jax.Array


def attention_weights(scores: Scores, factors: Factors | None) -> tuple[jax.Array, jax.Array]:
    """The weights of the edges [E, H] and of the loops [N, H]."""
    logits = scores.function(gather(scores.inputs, scores.edges))
    logits = masked(scores.edge_mask, logits, -jnp.inf)
    edges, loops = softmax_with_loops(logits, scores.loops, scores.edges.receivers)
    return (edges, loops) if factors is None else (edges * factors.edges, loops * factors.loops)


def attend(scores: Scores, values: jax.Array, factors: Factors | None, *, fused: bool) -> jax.Array:
    """The attention-weighted sum of `values` [N, H, D] at each node.

    One pass over the edges finds each node's largest logit, and a second sums the softmax's
    numerator and denominator. The division happens at the nodes.
    """
    logit_inputs = scores.inputs._replace(edge=(scores.inputs.edge, scores.edge_mask))
    logits = partial(_masked_logits, scores.function)
    shift = finite_shift(
        max_messages(logits, logit_inputs, scores.edges, scores.loops, fused=fused)
    )
    inputs = Inputs(
        sender=(logit_inputs.sender, values),
        receiver=(logit_inputs.receiver, shift),
        edge=(logit_inputs.edge, None if factors is None else factors.edges),
        shared=logit_inputs.shared,
    )
    numerator, denominator = sum_messages(
        partial(_softmax_terms, logits), inputs, scores.edges, len(values), fused=fused
    )
    loops = jnp.exp(scores.loops - shift)
    inverse = 1 / nonzero(denominator + loops)
    if factors is not None:
        loops = loops * factors.loops
    return scale(inverse, numerator + scale(loops, values))


def leaky_relu(x: jax.Array, negative_slope: float) -> jax.Array:
    return jnp.where(x > 0, x, negative_slope * x)


def _masked_logits(function: Callable[[Inputs], jax.Array], rows: Inputs) -> jax.Array:
    edge_rows, edge_mask = rows.edge
    return masked(edge_mask, function(rows._replace(edge=edge_rows)), -jnp.inf)


def _softmax_terms(
    logits: Callable[[Inputs], jax.Array], rows: Inputs
) -> tuple[jax.Array, jax.Array]:
    (sender, values), (receiver, shift), (edge, factors), shared = rows
    weights = exp(logits(Inputs(sender, receiver, edge, shared)) - shift)
    kept = weights if factors is None else weights * factors
    return scale(kept, values), weights
