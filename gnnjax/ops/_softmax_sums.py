"""A softmax's numerator and denominator in one pass, and the shortcuts that make that fast.

With term = exp(logit - shift), attention gives each node Σ term * values / Σ term. Any shift for
each node gives the same quotient, if it keeps exp in range. There are three ways to the sums:

    _by_maximum       the usual one: a pass for each node's largest logit, and one for the sums
    _by_guess         on a CPU: guesses the shift, and starts again only if a total is out of range
    _in_two_passes    on an accelerator, for a score like GAT's: the maximum, and a cheaper gradient
"""

import math

import jax
import jax.numpy as jnp
from jax import lax

from gnnjax._arrays import is_float, masked, steering
from gnnjax.ops._derivatives import with_derivative_of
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
    is_prepared = softmax.edges.layout is not None
    if is_elementwise and is_prepared and _reads_one_number_a_head(softmax):
        return lax.platform_dependent(softmax, cpu=_by_guess, default=_in_two_passes)
    return lax.platform_dependent(softmax, cpu=_by_guess, default=_by_maximum)


def apply_dropout(rows: Inputs, terms: jax.Array) -> jax.Array:
    """Applies dropout to the edges' `terms` [rows, H], if the inputs hold draws for it."""
    if "draws" not in rows.shared:
        return terms
    heads = jnp.arange(terms.shape[1])
    factors = rows.shared["draws"].factors(rows.edge["id"][:, None], heads[None])
    return terms * store(factors)


def _weigh_values(rows: Inputs, terms: jax.Array) -> jax.Array:
    """Multiplies the senders' values [rows, H, D] by the `terms` [rows, H], after dropout."""
    return apply_dropout(rows, terms)[..., None] * rows.sender["values"]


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


def _by_maximum(softmax: Softmax) -> tuple[Sums, jax.Array]:
    """Returns the sums and the shift, with each node's largest logit as the shift.

    The result is `((numerator, denominator), shift)`, as `_sum_terms` gives and takes them.
    """
    shift = softmax.largest_logits()
    return _sum_terms(softmax, shift), shift


def _by_guess(softmax: Softmax) -> tuple[Sums, jax.Array]:
    """Returns the sums and the shift, trying first a guess that saves the pass for the maximum.

    The guess is the self-loop's logit, or 0 without one. It is usually near enough. If any node's
    denominator is then out of range, all nodes get the result of `_by_maximum`, whose structure
    this one has either way.
    """
    # A while loop has no reverse derivative, so the sums get theirs at the end.
    fixed = lax.stop_gradient(softmax)
    guess = masked(fixed.self_logits != -jnp.inf, fixed.self_logits)
    # No term counts as 0, so that a total of 0 means that the node has no term, not an underflow.
    sums = _sum_terms(fixed, guess, min_term=float(jnp.finfo(guess.dtype).tiny))
    _, edge_totals = sums
    # With its own logit as the shift, a self-loop's term is 1.
    totals = edge_totals + (fixed.self_logits != -jnp.inf).astype(guess.dtype)
    must_redo = _is_any_out_of_range(totals, softmax)

    def redo_by_maximum(carry: tuple) -> tuple:
        """Replaces the sums and the shift, and ends the loop."""
        must_redo, _ = carry
        return must_redo & False, _by_maximum(fixed)

    shift = guess + jnp.zeros_like(totals)  # typed as the totals, for shard_map
    # This is a loop of one turn at most, since a branch would copy the sums.
    _, (sums, shift) = lax.while_loop(
        lambda carry: carry[0], redo_by_maximum, (must_redo, (sums, shift))
    )
    return with_derivative_of(sums, _sum_terms(softmax, shift)), shift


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


def _in_two_passes(softmax: Softmax) -> tuple[Sums, jax.Array]:
    """Returns what `_by_maximum` does, with a gradient that needs two wide passes and not three."""
    shift = softmax.largest_logits()
    return _additive_sums(softmax, shift), shift


@jax.custom_jvp
def _additive_sums(softmax: Softmax, shift: jax.Array) -> Sums:
    """Computes `_sum_terms` for a score of one number a head from each endpoint, as GAT's is.

    In general a gradient takes a pass for each endpoint. Here the receiver's part is summed along
    with the result, and no pass has to sum over a head's width.
    """
    return _sum_terms(softmax, shift)


@_additive_sums.defjvp
def _additive_sums_jvp(primals: tuple, tangents: tuple) -> tuple[Sums, Sums]:
    """Differentiates `_additive_sums`, with the receiver's tangent taken out of the sums.

    For a term t(s, r) of the sender's and the receiver's numbers, and the sender's values v:

        d Σ t v = Σ (t dv + ∂t/∂s ds v) + dr Σ ∂t/∂r v

    The last sum holds no tangent, so the forward pass gives it, and only the first is transposed.
    The denominator is the same with v = 1.
    """
    softmax, shift = primals
    d_softmax, _ = tangents  # the shift cancels in the quotient
    d_sender = d_softmax.inputs.sender["given"]
    d_receiver = d_softmax.inputs.receiver["given"]
    d_values = d_softmax.inputs.sender["values"]

    def terms_and_slopes(rows: Inputs, end: str) -> tuple[jax.Array, jax.Array]:
        """Returns the terms, and their slopes in the numbers of the "sender" or the "receiver"."""
        numbers = getattr(rows, end)["given"]
        return jax.jvp(
            lambda x: softmax.term(rows.plus(**{end: {"given": x}})),
            (numbers,),
            (jnp.ones_like(numbers),),
        )

    def forward_message(rows: Inputs) -> list[Sums]:
        """Gives (t v, t) and (∂t/∂r v, ∂t/∂r)."""
        terms, slopes = terms_and_slopes(rows, "receiver")
        return [(_weigh_values(rows, terms), terms), (_weigh_values(rows, slopes), slopes)]

    def tangent_message(rows: Inputs) -> Sums:
        """Gives t dv + ∂t/∂s ds v, and ∂t/∂s ds."""
        terms, slopes = terms_and_slopes(rows, "sender")
        dv, ds, ds_v = rows.sender["changes"]
        by_values = apply_dropout(rows, terms)[..., None] * dv
        by_score = apply_dropout(rows, slopes)[..., None] * ds_v
        return by_values + by_score, slopes * ds

    inputs = softmax.inputs_with_shift(shift)
    sums, (numerator_slope, denominator_slope) = softmax.fold_at_receivers(forward_message, inputs)
    # ds v is formed at the nodes, so that its transpose sums over a head's width there.
    d_sender_values = d_sender[..., None] * inputs.sender["values"]
    inputs = inputs.plus(sender={"changes": (d_values, d_sender, d_sender_values)})
    d_numerator, d_denominator = softmax.fold_at_receivers(tangent_message, inputs)
    d_numerator = d_numerator + d_receiver[..., None] * numerator_slope
    d_denominator = d_denominator + d_receiver * denominator_slope
    return sums, (d_numerator, d_denominator)
