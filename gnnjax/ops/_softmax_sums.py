"""A softmax's numerator and denominator in one pass, and the shortcuts that make that fast."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from gnnjax._arrays import is_float, masked, steering
from gnnjax.ops._fold import Inputs, with_derivative_of
from gnnjax.ops._softmax import Softmax
from gnnjax.ops._store import store

_SAFE = 20.0  # exp of it, even cubed in a second derivative, fits in float32

Sums = tuple[jax.Array, jax.Array]  # each node's Σ term * values [N, H, D], and Σ term [N, H]


def softmax_sums(softmax: Softmax, elementwise: bool) -> tuple[Sums, jax.Array]:
    """The sums, and the shift that is in their terms. `elementwise` describes the score."""
    if not softmax.fused:
        return _by_maximum(softmax)
    if elementwise and softmax.edges.layout is not None and _reads_one_number_a_head(softmax):
        return lax.platform_dependent(softmax, cpu=_by_guess, default=_in_two_passes)
    return lax.platform_dependent(softmax, cpu=_by_guess, default=_by_maximum)


def kept(rows: Inputs, terms: jax.Array) -> jax.Array:
    """The terms [rows, H] after dropout."""
    if "draws" not in rows.shared:
        return terms
    heads = jnp.arange(terms.shape[1])
    return terms * store(rows.shared["draws"].factors(rows.edge["id"][:, None], heads[None]))


def _sums(softmax: Softmax, shift: jax.Array, least: float = 0.0) -> Sums:
    def message(rows: Inputs) -> Sums:
        terms = softmax.term(rows)
        counted = jnp.maximum(terms, least) if least else terms
        return kept(rows, terms)[..., None] * rows.sender["values"], counted

    return softmax.at_receivers(message, softmax.shifted(shift))


def _by_maximum(softmax: Softmax) -> tuple[Sums, jax.Array]:
    shift = softmax.largest()
    return _sums(softmax, shift), shift


def _by_guess(softmax: Softmax) -> tuple[Sums, jax.Array]:
    """Any shift near enough will do. The loop's logit, or 0, usually is, and saves a pass."""
    fixed = lax.stop_gradient(softmax)
    guess = masked(fixed.loops != -jnp.inf, fixed.loops)
    # No term counts as 0, so that a total of 0 means that there is none.
    sums = _sums(fixed, guess, least=float(jnp.finfo(guess.dtype).tiny))
    totals = sums[1] + (fixed.loops != -jnp.inf).astype(guess.dtype)
    safe = (totals == 0) | ((totals > math.exp(-_SAFE)) & (totals < math.exp(_SAFE)))
    unsafe = steering(~safe.all())
    if (share := softmax.edges.share) is not None:
        unsafe = lax.pmax(unsafe.astype(jnp.int32), share.axis) > 0
    # A loop of one turn at most, since a branch would copy the sums.
    _, (sums, shift) = lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (carry[0] & False, _by_maximum(fixed)),
        (unsafe, (sums, guess + jnp.zeros_like(totals))),  # typed as the totals, for shard_map
    )
    return with_derivative_of(sums, _sums(softmax, shift)), shift


def _reads_one_number_a_head(softmax: Softmax) -> bool:
    sender, receiver, edge, shared = softmax.inputs
    tables = (sender["given"], receiver["given"])
    others = jax.tree.leaves((edge, shared["given"]))
    heads = softmax.loops.shape[1:]
    return not any(map(is_float, others)) and all(
        isinstance(table, jax.Array)
        and table.shape[1:] == heads
        and table.dtype == softmax.loops.dtype
        for table in tables
    )


def _in_two_passes(softmax: Softmax) -> tuple[Sums, jax.Array]:
    shift = softmax.largest()
    return _additive_sums(softmax, shift), shift


@jax.custom_jvp
def _additive_sums(softmax: Softmax, shift: jax.Array) -> Sums:
    """`_sums` for a score of one number a head from each end, as GAT's is.

    In general a gradient takes a pass for each end. Here the receiver's part is summed along with
    the result, and no pass has to sum over a head's width.
    """
    return _sums(softmax, shift)


@_additive_sums.defjvp
def _additive_sums_jvp(primals: tuple, tangents: tuple) -> tuple[Sums, Sums]:
    (softmax, shift), (changes, _) = primals, tangents
    d_sender, d_receiver = changes.inputs.sender["given"], changes.inputs.receiver["given"]

    def terms_and_slopes(rows: Inputs, end: str) -> tuple[jax.Array, jax.Array]:
        table = getattr(rows, end)["given"]
        return jax.jvp(
            lambda x: softmax.term(rows.plus(**{end: {"given": x}})),
            (table,),
            (jnp.ones_like(table),),
        )

    def by_receiver(rows: Inputs) -> list[Sums]:
        both = terms_and_slopes(rows, "receiver")
        return [(kept(rows, x)[..., None] * rows.sender["values"], x) for x in both]

    def by_sender(rows: Inputs) -> Sums:
        terms, slopes = terms_and_slopes(rows, "sender")
        d_values, d_scores, d_scaled = rows.sender["changes"]
        wide = kept(rows, terms)[..., None] * d_values + kept(rows, slopes)[..., None] * d_scaled
        return wide, slopes * d_scores

    inputs = softmax.shifted(shift)
    sums, (wide, narrow) = softmax.at_receivers(by_receiver, inputs)
    d_scaled = d_sender[..., None] * inputs.sender["values"]
    inputs = inputs.plus(sender={"changes": (changes.inputs.sender["values"], d_sender, d_scaled)})
    d_wide, d_narrow = softmax.at_receivers(by_sender, inputs)
    return sums, (d_wide + d_receiver[..., None] * wide, d_narrow + d_receiver * narrow)
