"""Small functions with derivative rules of their own, which save memory or a pass."""

from typing import Any

import jax

from gnnjax._arrays import expand_to, masked


@jax.custom_jvp
def with_derivative_of(value: Any, equal: Any) -> Any:
    """Returns `value`, with the derivative of `equal`, which is the same quantity found otherwise.

    Under `jit`, `equal` itself is never computed.
    """
    return value


with_derivative_of.defjvp(lambda primals, tangents: (with_derivative_of(*primals), tangents[1]))


@jax.custom_jvp
def divide(sums: jax.Array, totals: jax.Array) -> jax.Array:
    """Divides `sums` by `totals`, matching axes from the left, and gives 0 where a total is 0."""
    return sums * expand_to(invert_or_zero(totals), sums.ndim)


@divide.defjvp
def _divide_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """Differentiates `divide` through its result, so that a backward pass need not keep `sums`."""
    sums, totals = primals
    d_sums, d_totals = tangents
    result = divide(sums, totals)
    inverse = invert_or_zero(totals)
    d_totals = expand_to(d_totals, result.ndim)
    inverse = expand_to(inverse, result.ndim)
    return result, (d_sums - d_totals * result) * inverse


def invert_or_zero(totals: jax.Array) -> jax.Array:
    """Returns 1 / totals, and 0 where a total is 0."""
    # The inner mask keeps a division by 0 out of the gradient.
    return masked(totals != 0, 1 / masked(totals != 0, totals, 1))
