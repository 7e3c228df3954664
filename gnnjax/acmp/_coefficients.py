"""The coefficients that are either fixed or learned within a range: alpha, delta, beta and t1."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import initializers

from gnnjax._arrays import (
    check_choice,
    is_traced,
    sum_dtype,
)
from gnnjax._networks.scope import Parameter, Plan, Weights
from gnnjax.acmp._settings import ODESettings


class _Range(NamedTuple):
    """A range keeps a learned coefficient between `low` and `high`.

    The coefficient is `function` of an unconstrained parameter, whose name ends in `suffix`.
    """

    suffix: str
    function: Callable
    inverse: Callable
    low: float
    high: float


_RANGES = {
    "sigmoid": _Range("logit", jax.nn.sigmoid, lambda y: jnp.log(y / (1 - y)), 0, 1),
    "softplus": _Range(
        "softplus", jax.nn.softplus, lambda y: y + jnp.log(-jnp.expm1(-y)), 0, np.inf
    ),
    "unbounded": _Range("unbounded", lambda x: x, lambda y: y, -np.inf, np.inf),
}


def plan_coefficient(settings: ODESettings, name: str, shape: tuple[int, ...]) -> Plan:
    """Plans the parameter behind "alpha", "delta", "beta" or "t1", if that is learned.

    It is learned if its setting names a range, such as "sigmoid". The plan then has one parameter
    of `shape`, named after both, as "alpha_logit" is. Otherwise the plan is empty.
    """
    range_name = getattr(settings, name)
    if not isinstance(range_name, str):  # it is a fixed value, or a function
        return {}
    choices = list(_RANGES)
    if name == "beta":
        choices.remove("unbounded")  # a beta below 0 would attract
    check_choice(name, range_name, choices)
    suffix, _, inverse, low, high = _RANGES[range_name]

    initial = getattr(settings, f"initial_{name}")
    if np.shape(initial) not in ((), shape):
        expected = "one number"
        if shape:
            expected += f" or have shape {list(shape)}"
        raise ValueError(f"initial_{name} must be {expected}")
    if not is_traced(initial):
        initial = np.asarray(initial, np.float64)
        if not np.all((low < initial) & (initial < high)):
            raise ValueError(
                f"initial_{name} must lie strictly between {low} and {high}, got {initial}; "
                f"to keep {name} fixed, give it as a number"
            )
    return {f"{name}_{suffix}": Parameter(shape, initializers.constant(inverse(initial)))}


def read_coefficient(weights: Weights, settings: ODESettings, name: str) -> Any:
    """Returns "alpha", "delta", "beta" or "t1".

    A learned value is its parameter mapped into the range that the setting names. Any other setting
    is returned as it is.
    """
    setting = getattr(settings, name)
    if not isinstance(setting, str):
        return setting
    value_range = _RANGES[setting]
    parameter = weights[f"{name}_{value_range.suffix}"]
    return value_range.function(parameter.astype(sum_dtype(parameter)))
