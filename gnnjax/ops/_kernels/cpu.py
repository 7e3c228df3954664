"""Rewrites of a message that XLA's CPU backend compiles better. Measure before you change one."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from gnnjax.ops._kernels.edge_pass import EdgePass

_SHORT_AXIS = 16  # the longest axis whose sum is faster as a matrix product


def rewrite_message(edge_pass: EdgePass) -> EdgePass:
    """Returns the same pass with these rewrites applied to its message, whoever wrote that."""

    def message(rows: Sequence[Any], counted: jax.Array | None) -> list[jax.Array]:
        """Traces the pass's message, and evaluates its jaxpr one equation at a time."""
        traced = jax.make_jaxpr(lambda: edge_pass.message(rows, counted))()
        values = dict(zip(traced.jaxpr.constvars, traced.consts, strict=True))

        def read(atom: Any) -> Any:
            """Returns the value of a variable or a literal."""
            return atom.val if isinstance(atom, core.Literal) else values[atom]

        for eqn in traced.jaxpr.eqns:
            results = _evaluate_equation(traced.jaxpr, eqn, read)
            values.update(zip(eqn.outvars, results, strict=True))
        return [jnp.asarray(read(atom)) for atom in traced.jaxpr.outvars]

    return dataclasses.replace(edge_pass, message=message)


def store(x: jax.Array) -> jax.Array:
    """Returns `x` in a way that makes XLA keep it in memory.

    XLA copies a cheap expression into each of its readers. A scatter, of nothing, stops that.
    """
    if x.ndim == 0 or x.size == 0:
        return x
    out_of_range = jnp.full(2, x.shape[0])
    return x.at[out_of_range].add(0, mode="drop")


def _evaluate_equation(jaxpr: core.Jaxpr, eqn: core.JaxprEqn, read: Callable) -> list[jax.Array]:
    """Evaluates one equation of `jaxpr`, in its faster form if it has one.

    `read` maps a variable or a literal to its value. The result has an array for each output.
    """
    if eqn.primitive is lax.exp_p:
        x = read(eqn.invars[0])
        if jnp.ndim(x) and x.size != 0:
            return [_unfused_exp(x)]
    if eqn.primitive is lax.reduce_sum_p:
        x = read(eqn.invars[0])
        if _is_short_sum(x, eqn.params["axes"]):
            return [_sum_by_product(x)]
    # Any other equation runs unchanged, as a jaxpr of its own.
    variables = list(dict.fromkeys(x for x in eqn.invars if not isinstance(x, core.Literal)))
    alone = jaxpr.replace(constvars=[], invars=variables, outvars=eqn.outvars, eqns=[eqn])
    return jax.core.eval_jaxpr(alone, [], *map(read, variables))


def _unfused_exp(x: jax.Array) -> jax.Array:
    """Computes exp(x) apart from the gather before it, which would cost it its vector code."""
    # XLA drops an optimization barrier before it fuses, but never fuses across a branch.
    return lax.cond(x.ravel()[0] == 0, jnp.exp, jnp.exp, x)


def _is_short_sum(x: Any, axes: tuple[int, ...]) -> bool:
    """Tells whether a sum is over the short last axis of a float32 array [rows, heads, width].

    `x` is the array and `axes` are the summed axes. Short means 2 to `_SHORT_AXIS` entries. More
    than three axes pass too, but an empty or symbolic axis does not.
    """
    if jnp.ndim(x) < 3 or not all(isinstance(size, int) and size for size in x.shape):
        return False
    is_last_axis = tuple(axes) == (x.ndim - 1,)
    return is_last_axis and 1 < x.shape[-1] <= _SHORT_AXIS and x.dtype == jnp.float32


def _sum_by_product(x: jax.Array) -> jax.Array:
    """Sums over the last axis, as a product with a matrix that has a block of ones a head."""
    width = x.shape[-1]
    heads = x.size // (x.shape[0] * width)
    ones = jnp.repeat(jnp.eye(heads, dtype=x.dtype), width, axis=0)
    sums = jnp.dot(x.reshape(-1, heads * width), ones, precision="highest")
    sums = sums.reshape(x.shape[:-1])
    # An infinity or a NaN, times the matrix's zeros, gives the other heads a NaN too.
    return lax.cond(jnp.isnan(sums).any(), lambda: x.sum(-1), lambda: sums)
