"""Diagonal Itô noise, as a solver that adds it to each step of another."""

from collections.abc import Callable
from typing import Any, ClassVar

import diffrax
import jax
import jax.numpy as jnp


class WithNoise(diffrax.AbstractSolver):
    """This solver takes a step of `solver`, and adds scale · √dt · a standard normal to each entry.

    The scale is read at the start of the step, so the limit is Itô's solution. Around Euler's
    method this is Euler-Maruyama. Its state counts the steps, which must all be accepted.

    diffrax's Brownian paths do not serve here: `VirtualBrownianTree` needs a host callback, and
    `UnsafeBrownianPath` is refused by the checkpointing adjoint and has no derivative in time.

    Attributes:
        solver: Steps the equation without its noise.
        scale: From `(t, x)` to an array like x.
        key: Each step folds its index into this.
    """

    solver: diffrax.AbstractSolver
    scale: Callable
    key: jax.Array

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar[Callable] = diffrax.LocalLinearInterpolation

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> jax.Array:
        """Returns the index of the first step."""
        return jnp.int32(0)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple:
        """Takes one step, and returns y1, no error, dense output, the next index and a result."""
        # The noise has moved the state, so nothing that the solver knew from its last step holds.
        fresh = self.solver.init(terms, t0, t1, y0, args)
        y1, _, _, _, result = self.solver.step(terms, t0, t1, y0, args, fresh, False)

        direction = jnp.sign(terms.contr(t0, t1))  # diffrax negates the times of a reverse solve
        has_length = t1 > t0  # the root of an empty step would have an infinite derivative
        deviation = has_length * jnp.sqrt(jnp.where(has_length, t1 - t0, 1))
        normal = jax.random.normal(jax.random.fold_in(self.key, solver_state), y0.shape, y0.dtype)
        y1 = y1 + self.scale(direction * t0, y0) * deviation * normal
        return y1, None, {"y0": y0, "y1": y1}, solver_state + 1, result

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        """Evaluates the field, without the noise."""
        return self.solver.func(terms, t0, y0, args)


def check_noise(noise: Any, key: Any) -> None:
    """Raises unless `noise` is a function and `key` is one random key, typed or raw."""
    if not callable(noise):
        raise TypeError(f"noise must be a function of (t, graph), got {type(noise).__name__}")
    if key is None:
        raise ValueError("noise needs a key, such as key=jax.random.key(0)")
    dtype = getattr(key, "dtype", None)
    is_typed = dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) and key.ndim == 0
    is_raw = dtype == jnp.uint32 and key.ndim == 1
    if not (is_typed or is_raw):
        raise TypeError(f"key must be one key from jax.random.key, got {key!r}")


def check_ito_method(solver: diffrax.AbstractSolver, controller: Any, adjoint: Any) -> None:
    """Raises for a solver, a controller or an adjoint that would not give Itô's solution."""
    name = type(solver).__name__
    advice = "use solver='euler', 'rk4' or 'dopri5'"
    if isinstance(solver, diffrax.AbstractStratonovichSolver):
        raise ValueError(
            f"noise is an Itô term, but solver {name} is a Stratonovich method; {advice}"
        )
    if solver.term_structure is not diffrax.AbstractTerm and not isinstance(
        solver, diffrax.AbstractERK
    ):
        raise ValueError(f"noise cannot be added to the steps of solver {name}; {advice}")
    if controller is not None:
        raise ValueError("noise needs fixed steps, so give step_size and no controller")
    if isinstance(adjoint, diffrax.BacksolveAdjoint):
        raise ValueError(
            "BacksolveAdjoint cannot reproduce the noise in its backward solve; leave adjoint out"
        )
