"""Array aliases, and the checks of what is known at trace time."""

import numbers
from collections.abc import Collection
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

Tensor: TypeAlias = jax.Array | np.ndarray
Scalar: TypeAlias = int | float | np.number | Tensor

STEERING = "gnnjax_steering"
_KINDS: dict[str, list[type]] = {
    "floating-point": [jnp.floating],
    "integer": [jnp.integer],
    "boolean": [jnp.bool_],
    "boolean or floating-point": [jnp.bool_, jnp.floating],
    "real": [jnp.integer, jnp.floating],
    "any": [jnp.generic],
}


def check_array(name: str, array: Any, kind: str, **axes: int | None) -> None:
    """Requires a dtype of `kind` and the named `axes`, of which None leaves the size free."""
    if not (hasattr(array, "shape") and hasattr(array, "dtype")):
        raise TypeError(f"{name} must be a NumPy or JAX array, got {type(array).__name__}")
    if not any(jnp.issubdtype(array.dtype, each) for each in _KINDS[kind]):
        raise TypeError(f"{name} must have a dtype that is {kind}, got {array.dtype}")
    if len(array.shape) != len(axes) or any(
        size not in (None, found) for size, found in zip(axes.values(), array.shape, strict=True)
    ):
        wanted = ", ".join(axis if n is None else f"{axis}={n}" for axis, n in axes.items())
        raise ValueError(f"{name} must have shape [{wanted}], got {list(array.shape)}")


def check_rows(name: str, array: Any, kind: str = "floating-point", **axis: int | None) -> None:
    """Requires a dtype of `kind`, the one named `axis` first, and any axes after it."""
    trailing = {f"D{i}": None for i in range(1, len(getattr(array, "shape", ())))}
    check_array(name, array, kind, **axis, **trailing)


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}")


def check_rate(name: str, rate: Scalar) -> None:
    if not isinstance(rate, numbers.Real | Tensor | np.generic):
        raise TypeError(f"{name} must be a number in [0, 1), got {rate!r}")
    if np.ndim(rate) != 0 or not (is_traced(rate) or 0 <= float(rate) < 1):
        raise ValueError(f"{name} must be a number in [0, 1), got {rate}")


def check_not_negative(name: str, array: Any) -> None:
    """Of a vector whose values can be seen, and so not under `jit`."""
    if array is not None and not is_traced(array) and not (np.asarray(array) >= 0).all():
        index = np.argmin(np.asarray(array) >= 0)
        raise ValueError(f"{name}[{index}] is {np.asarray(array)[index]}, but must be at least 0")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_nonzero(rate: Scalar) -> bool:
    """False only if the rate is known to be 0, so that dropout can be left out of the program."""
    return is_traced(rate) or bool(np.any(np.asarray(rate) != 0))


def is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def are_weights(edges: object) -> bool:
    """Tells whether a graph's `edges` hold one floating-point number for each edge."""
    return isinstance(edges, Tensor) and is_float(edges) and edges.shape[1:] in ((), (1,))


def check_weights(weights: Tensor, model: str) -> None:
    """Refuses negative edge weights, in the name of the `model` that cannot use them."""
    if np.min(weights, initial=0) < 0:
        edge = np.argmin(weights)
        raise ValueError(
            f"edge {edge} has a negative weight, {np.min(weights):g}, which {model} cannot use"
        )


def sum_dtype(*arrays: Any) -> np.dtype:
    """The dtype to accumulate in: the widest of the arrays' floats, and float32 at the least."""
    wide = any(array is not None and array.dtype == np.float64 for array in arrays)
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def expand_to(array: Any, rank: int) -> jax.Array:
    """Appends axes of size 1, so that `array` broadcasts from the left."""
    return array.reshape(array.shape + (1,) * (rank - array.ndim))


def steering(value: Any) -> Any:
    """Marks a figure of all the rows that only steers a method, as a solver's error does.

    It moves no result beyond the tolerances, so the check that rows stay apart lets it through.
    """
    return checkpoint_name(value, STEERING)


def gated(edge_mask: Tensor | None, rows: jax.Array) -> jax.Array:
    """`rows` with those of the edges that the mask turns off zeroed, or times its numbers."""
    if edge_mask is None or not is_float(edge_mask):
        return masked(edge_mask, rows)
    return rows * expand_to(edge_mask, rows.ndim).astype(rows.dtype)


def masked(mask: Tensor | None, rows: jax.Array, fill: Any = 0) -> jax.Array:
    """`rows` where `mask`, which covers their leading axes, is true or absent; else `fill`."""
    if mask is None:
        return rows
    return jnp.where(expand_to(mask, rows.ndim), rows, jnp.asarray(fill, rows.dtype))
