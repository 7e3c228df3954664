"""Functions of float32 from plain arithmetic, which a vector unit can do, to about 2 roundings."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

_LOG_2 = (0.693359375, -2.12194440e-4)  # the first has so few bits that its multiples are exact
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the lowest bits
_MANTISSA_BITS = 23
_BITS_OF_ROOT_HALF = 0x3F3504F3  # √½ as a float32


def _polynomial(x: jax.Array, coefficients: Sequence[float]) -> jax.Array:
    """Evaluates a polynomial by Horner's rule, given its coefficients from the constant one up."""
    result: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = coefficient + x * result
    return result


def _bits(x: jax.Array) -> jax.Array:
    """Returns the bits of a float32, as an int32."""
    return lax.bitcast_convert_type(x, jnp.int32)


def _small_expm1(x: jax.Array) -> jax.Array:
    """Computes exp(x) - 1 by its Taylor series, for |x| up to about (log 2) / 2."""
    return x * _polynomial(x, [1 / math.factorial(order) for order in range(1, 8)])


def exp(x: jax.Array) -> jax.Array:
    """Computes exp(x) as exp(x - n log 2), with the integer n added to its exponent."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    near_one = 1 + _small_expm1(x - n * _LOG_2[0] - n * _LOG_2[1])
    result = lax.bitcast_convert_type(
        _bits(near_one) + (_bits(rounded) << _MANTISSA_BITS), jnp.float32
    )
    # Beyond these limits the exponent would underflow or overflow. x * inf keeps a NaN.
    return jnp.where(x < -87.33, 0, jnp.where(x <= 88.72, result, x * jnp.inf))


def log(x: jax.Array) -> jax.Array:
    """Computes log(x) from x = m 2^n with m near 1, by the series of atanh((m - 1) / (m + 1))."""
    n = (_bits(x) - _BITS_OF_ROOT_HALF) >> _MANTISSA_BITS
    m = lax.bitcast_convert_type(_bits(x) - (n << _MANTISSA_BITS), jnp.float32)
    s = (m - 1) / (m + 1)
    result = s * _polynomial(s * s, [2 / order for order in range(1, 10, 2)])
    result += n.astype(jnp.float32) * math.log(2)
    is_positive = x > 0
    if_positive = jnp.where(x < jnp.inf, result, x)
    otherwise = jnp.where(x == 0, -jnp.inf, x * jnp.nan)
    return jnp.where(is_positive, if_positive, otherwise)


def expm1(x: jax.Array) -> jax.Array:
    """Computes exp(x) - 1, by a series near 0, where the subtraction would lose digits."""
    return jnp.where(abs(x) < 0.35, _small_expm1(x), exp(x) - 1)


def log1p(x: jax.Array) -> jax.Array:
    """Computes log(1 + x), times a quotient that undoes the rounding of 1 + x."""
    rounded = 1 + x
    return jnp.where((rounded == 1) | (x == jnp.inf), x, log(rounded) * (x / (rounded - 1)))


def tanh(x: jax.Array) -> jax.Array:
    """Computes tanh(x) from exp(2x) - 1. Beyond ±10 it rounds to ±1."""
    rise = expm1(2 * jnp.clip(x, -10, 10))
    return rise / (rise + 2)


def logistic(x: jax.Array) -> jax.Array:
    """Computes the sigmoid, 1 / (1 + exp(-x))."""
    return 1 / (1 + exp(-x))


def rsqrt(x: jax.Array) -> jax.Array:
    """Computes 1 / √x."""
    return 1 / jnp.sqrt(x)


def sign(x: jax.Array) -> jax.Array:
    """Returns 1 or -1 by the sign of x, and a zero or a NaN as it is."""
    return jnp.where(x > 0, 1, jnp.where(x < 0, -1, x))


def is_finite(x: jax.Array) -> jax.Array:
    """Tells whether x is neither infinite nor NaN."""
    return abs(x) < jnp.inf


# Each has the name of the primitive that it stands in for.
BY_NAME = {f.__name__: f for f in (exp, log, expm1, log1p, tanh, logistic, rsqrt, sign, is_finite)}
