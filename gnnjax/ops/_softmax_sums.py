"""A softmax's numerator and denominator in one pass, and the shortcuts that make that fast.

With term = exp(logit - shift), attention gives each node Σ term * values / Σ term. Any shift for
each node gives the same quotient, if it keeps exp in range. There are two ways to find one:

    _by_maximum    the usual one: a pass for each node's largest logit, and one for the sums
    _by_guess      on a CPU: guesses the shift, and starts again only if a total is out of range

For a score like GAT's, `_additive_sums` gives either of them a gradient with one pass fewer.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gnnjax._arrays import is_float, masked, steering
from gnnjax.ops._derivatives import with_derivative_of
from gnnjax.ops._fold import map_rows
from gnnjax.ops._inputs import Inputs
from gnnjax.ops._softmax import Softmax
from gnnjax.ops._store import store

_MAX_LOG_TOTAL = 20.0  # exp of it, even cubed in a second derivative, fits in float32

Sums = tuple[jax.Array, jax.Array]  # each node's Σ term * values [N, H, D], and Σ term [N, H]


def softmax_sums(softmax: Softmax, is_elementwise: bool) -> tuple[Sums, jax.Array]:
    """Returns the sums over each node's incoming edges, and the shift that is in their terms.

    `is_elementwise` says whether the score works entry by entry.
    """
    if not softmax.fused:
        return _by_maximum(softmax)
    on_cpu: Callable = _by_guess
    elsewhere: Callable = _by_maximum
    if is_elementwise and softmax.edges.share is None and _reads_one_number_a_head(softmax):
        on_cpu = partial(_additive_sums, True)
        if softmax.edges.layout is not None:  # without tiles, the wider sums would be scattered
            elsewhere = partial(_additive_sums, False)
    return lax.platform_dependent(softmax, cpu=on_cpu, default=elsewhere)


def apply_dropout(rows: Inputs, terms: jax.Array) -> jax.Array:
    """Applies dropout to the edges' `terms` [rows, H], if the inputs hold draws for it."""
    if "draws" not in rows.shared:
        return terms
    heads = jnp.arange(terms.shape[1])
    factors = rows.shared["draws"].factors(rows.edge["id"][:, None], heads[None])
    return terms * store(factors)


def _weigh_values(rows: Inputs, terms: jax.Array) -> jax.Array:
    """Multiplies the senders' values [rows, H, D] by the `terms` [rows, H], after dropout."""
    return _scale_heads(apply_dropout(rows, terms), rows.sender["values"])


def _sum_terms(softmax: Softmax, shift: jax.Array, min_term: float = 0.0) -> Sums:
    """Computes both sums in one pass. In the denominator, a term counts as at least `min_term`.

    It returns each node's Σ term * values [N, H, D] and Σ term [N, H] over its incoming edges. A
    term is exp(logit - shift) times any gate, with `shift` [N, H] read at the receiver. Dropout
    applies only to the first sum.
    """

    def message(rows: Inputs) -> Sums:
        """Gives each edge's part of the numerator and of the denominator."""
        terms = softmax.term(rows)
        denominator_terms = jnp.maximum(terms, min_term) if min_term else terms
        return _weigh_values(rows, terms), denominator_terms

    return softmax.fold_at_receivers(message, softmax.inputs_with_shift(shift))


def _by_maximum(softmax: Softmax, sum_terms: Callable = _sum_terms) -> tuple[Any, jax.Array]:
    """Returns the sums and the shift, with each node's largest logit as the shift.

    `sum_terms` is called as `_sum_terms` is, and its results begin with the same two.
    """
    shift = softmax.largest_logits()
    return sum_terms(softmax, shift), shift


def _by_guess(softmax: Softmax, sum_terms: Callable = _sum_terms) -> tuple[Any, jax.Array]:
    """Returns the sums and the shift, trying first a guess that saves the pass for the maximum.

    The guess is the self-loop's logit, or 0 without one. It is usually near enough. If any node's
    denominator is then out of range, all nodes get the result of `_by_maximum`, whose structure
    this one has either way.
    """
    # A while loop has no reverse derivative, so the sums get theirs at the end.
    fixed = lax.stop_gradient(softmax)
    guess = masked(fixed.self_logits != -jnp.inf, fixed.self_logits)
    # No term counts as 0, so that a total of 0 means that the node has no term, not an underflow.
    sums = sum_terms(fixed, guess, min_term=float(jnp.finfo(guess.dtype).tiny))
    edge_totals = sums[1]
    # With its own logit as the shift, a self-loop's term is 1.
    totals = edge_totals + (fixed.self_logits != -jnp.inf).astype(guess.dtype)
    must_redo = _is_any_out_of_range(totals, softmax)

    def redo_by_maximum(carry: tuple) -> tuple:
        """Replaces the sums and the shift, and ends the loop."""
        must_redo, _ = carry
        return must_redo & False, _by_maximum(fixed, sum_terms)

    shift = guess + jnp.zeros_like(totals)  # typed as the totals, for shard_map
    # This is a loop of one turn at most, since a branch would copy the sums.
    _, (sums, shift) = lax.while_loop(
        lambda carry: carry[0], redo_by_maximum, (must_redo, (sums, shift))
    )
    return with_derivative_of(sums, sum_terms(softmax, shift)), shift


def _is_any_out_of_range(totals: jax.Array, softmax: Softmax) -> jax.Array:
    """Tells whether any node's denominator, on any device, is too small or too large to trust.

    The result is one boolean array. A total is trusted if it is 0, or if its logarithm lies within
    ±`_MAX_LOG_TOTAL`. `softmax` only says whether the edges are on a mesh.
    """
    low = math.exp(-_MAX_LOG_TOTAL)
    high = math.exp(_MAX_LOG_TOTAL)
    is_safe = (totals == 0) | ((totals > low) & (totals < high))
    is_any_unsafe = steering(~is_safe.all())
    share = softmax.edges.share
    if share is None:
        return is_any_unsafe
    # A pass exchanges rows, so all the devices must make it or none.
    return lax.pmax(is_any_unsafe.astype(jnp.int32), share.axis) > 0


def _reads_one_number_a_head(softmax: Softmax) -> bool:
    """Tells whether the only floats that the score reads are a table [N, H] at each endpoint."""
    inputs = softmax.inputs
    others = jax.tree.leaves((inputs.edge, inputs.shared["given"]))
    if any(is_float(array) for array in others):
        return False
    return all(
        isinstance(table, jax.Array)
        and table.shape[1:] == softmax.self_logits.shape[1:]
        and table.dtype == softmax.self_logits.dtype
        for table in (inputs.sender["given"], inputs.receiver["given"])
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _additive_sums(on_cpu: bool, softmax: Softmax) -> tuple[Sums, jax.Array]:
    """Returns the sums and the shift for a score of one number a head from each endpoint.

    In general a gradient takes a pass for each endpoint. For such a score, as GAT's is, the
    receiver's part is summed along with the result, which leaves only the sender's pass.
    """
    find_sums = _by_guess if on_cpu else _by_maximum
    return find_sums(softmax)


@_additive_sums.defjvp
def _additive_sums_jvp(on_cpu: bool, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """Differentiates `_additive_sums`, with the receiver's tangent taken out of the sums.

    For a term t(s, r) of the sender's and the receiver's numbers, and the sender's values v:

        d Σ t v = Σ (t dv + ∂t/∂s ds v) + dr Σ ∂t/∂r v

    The last sum holds no tangent, so the forward pass gives it, and only the first is transposed.
    The denominator is the same with v = 1.
    """
    (softmax,) = primals
    (d_softmax,) = tangents
    find_sums = _by_guess if on_cpu else _by_maximum
    sums, shift = find_sums(softmax, _sum_terms_and_slopes)
    numerator, denominator, numerator_slope, denominator_slope = sums

    d_numerator, d_denominator = _sum_sender_tangents(softmax, d_softmax.inputs, shift, on_cpu)
    d_receiver = d_softmax.inputs.receiver["given"]
    d_numerator += map_rows(lambda rows, _: _scale_heads(*rows), (d_receiver, numerator_slope))
    d_denominator += d_receiver * denominator_slope
    d_shift = jnp.zeros_like(shift)  # it cancels in the quotient
    return ((numerator, denominator), shift), ((d_numerator, d_denominator), d_shift)


def _sum_terms_and_slopes(softmax: Softmax, shift: jax.Array, min_term: float = 0.0) -> tuple:
    """Computes `_sum_terms`, followed by the slopes of both its sums in the receiver's numbers."""

    def message(rows: Inputs) -> tuple:
        """Gives t v, t, ∂t/∂r v and ∂t/∂r."""
        terms, slopes = _differentiate_terms(softmax, rows, "receiver")
        denominator_terms = jnp.maximum(terms, min_term) if min_term else terms
        return _weigh_values(rows, terms), denominator_terms, _weigh_values(rows, slopes), slopes

    return softmax.fold_at_receivers(message, softmax.inputs_with_shift(shift))


def _sum_sender_tangents(
    softmax: Softmax, tangents: Inputs, shift: jax.Array, on_cpu: bool
) -> Sums:
    """Computes Σ (t dv + ∂t/∂s ds v) and Σ ∂t/∂s ds, in the notation of `_additive_sums_jvp`."""
    changes = {"dv": tangents.sender["values"], "ds": tangents.sender["given"]}
    if not on_cpu:
        # The transpose of ds v sums over a head's width, which an accelerator does best at nodes.
        changes["ds_v"] = _scale_heads(changes["ds"], softmax.inputs.sender["values"])

    def message(rows: Inputs) -> Sums:
        """Gives each edge's part of both sums."""
        terms, slopes = _differentiate_terms(softmax, rows, "sender")
        d_terms = slopes * rows.sender["ds"]
        by_values = _scale_heads(apply_dropout(rows, terms), rows.sender["dv"])
        if on_cpu:
            by_score = _weigh_values(rows, d_terms)
        else:
            by_score = _scale_heads(apply_dropout(rows, slopes), rows.sender["ds_v"])
        return by_values + by_score, d_terms

    inputs = softmax.inputs_with_shift(shift).plus(sender=changes)
    return softmax.fold_at_receivers(message, inputs)


def _differentiate_terms(softmax: Softmax, rows: Inputs, end: str) -> tuple[jax.Array, jax.Array]:
    """Returns some edges' terms, and their slopes in the numbers of the "sender" or "receiver"."""
    numbers = getattr(rows, end)["given"]

    def compute_terms(numbers: jax.Array) -> jax.Array:
        return softmax.term(rows.plus(**{end: {"given": numbers}}))

    return jax.jvp(compute_terms, (numbers,), (jnp.ones_like(numbers),))


def _scale_heads(factors: jax.Array, values: jax.Array) -> jax.Array:
    """Multiplies each head of `values` [rows, H, D] by its entry of `factors` [rows, H]."""
    return factors[..., None] * values
