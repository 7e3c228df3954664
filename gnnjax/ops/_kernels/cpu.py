"""Spellings that XLA's CPU backend compiles better. Measure before you change one."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from gnnjax.ops._kernels.plan import Plan

_SHORT_AXIS = 16


def respelled(plan: Plan) -> Plan:
    """The same pass, with these spellings in its message, whoever wrote that."""

    def message(rows: Sequence[Any], counted: jax.Array | None) -> list[jax.Array]:
        traced = jax.make_jaxpr(lambda: plan.message(rows, counted))()
        values = dict(zip(traced.jaxpr.constvars, traced.consts, strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, core.Literal) else values[atom]

        for step in traced.jaxpr.eqns:
            values.update(zip(step.outvars, _apply(traced.jaxpr, step, read), strict=True))
        return [jnp.asarray(read(atom)) for atom in traced.jaxpr.outvars]

    return dataclasses.replace(plan, message=message)


def store(x: jax.Array) -> jax.Array:
    """XLA copies a cheap expression into each of its readers. A scatter, of nothing, stops that."""
    return x.at[jnp.full(2, x.shape[0])].add(0, mode="drop") if x.ndim and x.size != 0 else x


def _apply(jaxpr: core.Jaxpr, step: core.JaxprEqn, read: Callable) -> list[jax.Array]:
    arguments = [*map(read, step.invars)]
    if step.primitive is lax.exp_p and jnp.ndim(x := arguments[0]) and x.size != 0:
        # Fused with a gather it loses its vector instructions. XLA drops an optimization barrier
        # before it fuses, but never fuses across a branch.
        return [lax.cond(x.ravel()[0] == 0, jnp.exp, jnp.exp, x)]
    if step.primitive is lax.reduce_sum_p and _is_short_sum(x := arguments[0], step.params["axes"]):
        # A product with a matrix of ones is faster than a sum over a short last axis.
        heads, width = x.size // (x.shape[0] * x.shape[-1]), x.shape[-1]
        ones = jnp.repeat(jnp.eye(heads, dtype=x.dtype), width, axis=0)
        sums = jnp.dot(x.reshape(-1, heads * width), ones, precision="highest")
        return [sums.reshape(x.shape[:-1])]
    inputs = list(dict.fromkeys(x for x in step.invars if not isinstance(x, core.Literal)))
    alone = jaxpr.replace(constvars=[], invars=inputs, outvars=step.outvars, eqns=[step])
    return jax.core.eval_jaxpr(alone, [], *map(read, inputs))


def _is_short_sum(x: Any, axes: tuple[int, ...]) -> bool:
    if jnp.ndim(x) < 3 or not all(isinstance(size, int) and size for size in x.shape):
        return False
    return (
        tuple(axes) == (x.ndim - 1,) and 1 < x.shape[-1] <= _SHORT_AXIS and x.dtype == jnp.float32
    )
