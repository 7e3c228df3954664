"""Functions of float32 from plain arithmetic, which a vector unit can do, to about 2 roundings."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

_LOG_2 = (0.693359375, -2.12194440e-4)  # the first has so few bits that its multiples are exact
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the lowest bits


def _polynomial(x: jax.Array, coefficients: Sequence[float]) -> jax.Array:
    first, *rest = coefficients
    return first + x * (_polynomial(x, rest) if len(rest) > 1 else rest[0])


def _bits(x: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(x, jnp.int32)


def _small_expm1(x: jax.Array) -> jax.Array:
    return x * _polynomial(x, [1 / math.factorial(order) for order in range(1, 8)])


def exp(x: jax.Array) -> jax.Array:
    """exp(x - n log 2), with n added to its exponent."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    near_one = 1 + _small_expm1(x - n * _LOG_2[0] - n * _LOG_2[1])
    result = lax.bitcast_convert_type(_bits(near_one) + (_bits(rounded) << 23), jnp.float32)
    return jnp.where(x < -87.33, 0, jnp.where(x <= 88.72, result, x * jnp.inf))


def log(x: jax.Array) -> jax.Array:
    """From x = m 2^n with m near 1, and the series of atanh((m - 1) / (m + 1))."""
    n = (_bits(x) - 0x3F3504F3) >> 23
    m = lax.bitcast_convert_type(_bits(x) - (n << 23), jnp.float32)
    s = (m - 1) / (m + 1)
    result = s * _polynomial(s * s, [2 / order for order in range(1, 10, 2)])
    result += n.astype(jnp.float32) * math.log(2)
    return jnp.where(
        x > 0, jnp.where(x < jnp.inf, result, x), jnp.where(x == 0, -jnp.inf, x * jnp.nan)
    )


def expm1(x: jax.Array) -> jax.Array:
    return jnp.where(abs(x) < 0.35, _small_expm1(x), exp(x) - 1)


def log1p(x: jax.Array) -> jax.Array:
    """The quotient undoes the rounding of 1 + x."""
    rounded = 1 + x
    return jnp.where((rounded == 1) | (x == jnp.inf), x, log(rounded) * (x / (rounded - 1)))


def tanh(x: jax.Array) -> jax.Array:
    rise = expm1(2 * jnp.clip(x, -10, 10))
    return rise / (rise + 2)


def logistic(x: jax.Array) -> jax.Array:
    return 1 / (1 + exp(-x))


def rsqrt(x: jax.Array) -> jax.Array:
    return 1 / jnp.sqrt(x)


def sign(x: jax.Array) -> jax.Array:
    return jnp.where(x > 0, 1, jnp.where(x < 0, -1, x))


def is_finite(x: jax.Array) -> jax.Array:
    return abs(x) < jnp.inf


BY_NAME = {f.__name__: f for f in (exp, log, expm1, log1p, tanh, logistic, rsqrt, sign, is_finite)}
