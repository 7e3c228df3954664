"""Simple operations, spelled in the ways that XLA compiles well."""

import jax
import jax.numpy as jnp
from jax import lax

from gnnjax._arrays import expand_to

# XLA's CPU backend reduces a last axis this short more slowly than it multiplies by a matrix.
_SHORT_AXIS = 16


def dot_by_head(rows: jax.Array, *vectors: jax.Array) -> list[jax.Array]:
    """[rows, H, D] · [H, D] to [rows, H] for each of `vectors`, as one block-diagonal product."""
    count, heads, width = rows.shape
    diagonal = jnp.eye(heads, dtype=rows.dtype)[:, None, :]
    matrix = jnp.concatenate([each[:, :, None] * diagonal for each in vectors], axis=2)
    products = rows.reshape(count, heads * width) @ matrix.reshape(heads * width, -1)
    return jnp.split(products, len(vectors), axis=1)


@jax.custom_jvp
def scale(weights: jax.Array, values: jax.Array) -> jax.Array:
    """`weights * values`, with the axes matched from the left."""
    return expand_to(weights, values.ndim) * values


@scale.defjvp
def _scale_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    (weights, values), (d_weights, d_values) = primals, tangents
    if (weights.ndim, values.ndim) == (2, 3) and values.shape[2] <= _SHORT_AXIS:
        # Broadcast by a matrix, so that the backward pass sums by its transpose.
        _, heads, width = values.shape
        spread = jnp.repeat(jnp.eye(heads, dtype=values.dtype), width, axis=1)
        d_weights = jnp.dot(d_weights, spread, precision="highest").reshape(values.shape)
    return scale(weights, values), scale(d_weights, values) + scale(weights, d_values)


@jax.custom_jvp
def exp(x: jax.Array) -> jax.Array:
    """`jnp.exp`, kept apart from the gathers before it.

    Fused with them it loses its vector instructions on a CPU in JAX 0.10. XLA drops an
    optimization barrier before it fuses, but never fuses across a branch.
    """
    if x.size == 0:
        return x
    return lax.platform_dependent(
        x, cpu=lambda x: lax.cond(x.ravel()[0] < 0, jnp.exp, jnp.exp, x), default=jnp.exp
    )


exp.defjvps(lambda tangent, result, _: tangent * result)


@jax.custom_vjp
def materialize(x: jax.Array) -> jax.Array:
    """The identity, which makes XLA store `x` and its cotangent. It has no forward-mode rule.

    XLA copies a cheap expression into each of its readers. A Runge-Kutta stage is read by all later
    ones, so that multiplies the memory traffic. A scatter, here of nothing, stops the copying.
    """
    return store(x)


def store(x: jax.Array) -> jax.Array:
    """`materialize` for `x` alone, which works in every mode."""
    return x.at[jnp.full(2, len(x))].add(0, mode="drop") if x.size else x


materialize.defvjp(lambda x: (store(x), None), lambda _, g: (store(g),))
