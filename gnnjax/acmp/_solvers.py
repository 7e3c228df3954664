"""The solvers that have names, and their step sizes."""

from collections.abc import Callable
from typing import Any, ClassVar

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax import ops
from gnnjax._arrays import steering


class Dopri5(diffrax.Dopri5):
    """diffrax's Dopri5 with its stages written out.

    diffrax loops over a buffer of stages and checkpoints that loop. On a large state, moving the
    buffer costs more than the field does. The tableau and the steps are the same.

    Attributes:
        adaptive: Stop a trial step from overflowing, and have it rejected. Otherwise its infinities
            would turn the gradient NaN, even though the step is thrown away.
    """

    adaptive: bool = eqx.field(default=False, static=True)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple:
        control, rates = terms.contr(t0, t1), [solver_state]
        if made_jump is not False:
            rates = [terms.vf(t0, y0, args)]

        def increment(coefficients: np.ndarray) -> Any:
            def combine(*leaves: jax.Array) -> Any:
                return sum(float(c) * k for c, k in zip(coefficients, leaves, strict=True) if c)

            return terms.prod(jax.tree.map(combine, *rates), control)

        limits = jax.tree.map(_growth_limit, y0)
        for coefficients, fraction in zip(self.tableau.a_lower, self.tableau.c, strict=True):
            y1 = jax.tree.map(jnp.add, y0, increment(coefficients))
            if self.adaptive:
                y1 = jax.tree.map(_cap, y1, limits)
            rates.append(terms.vf(t0 + float(fraction) * (t1 - t0), y1, args))
        error = increment(self.tableau.b_error)
        if self.adaptive:  # a stage that was capped and came back shows in the error by itself
            error = jax.tree.map(_reject_if_capped, error, y1, limits)
        stages = jax.tree.map(lambda *k: jnp.stack(k), *(terms.prod(f, control) for f in rates))
        dense = {"y0": y0, "y1": y1, "k": stages}
        return y1, error, dense, rates[-1], diffrax.RESULTS.successful


def _growth_limit(y: jax.Array) -> jax.Array:
    return steering(1e3 * (1 + jnp.abs(jax.lax.stop_gradient(y)).max(initial=0)))


def _reject_if_capped(error: jax.Array, y: jax.Array, limit: jax.Array) -> jax.Array:
    return jnp.where(jnp.abs(y) >= limit, jnp.inf, error)


@jax.custom_jvp
def _cap(y: jax.Array, limit: jax.Array) -> jax.Array:
    """Differentiated as the identity, which it is in every step that is kept."""
    return jnp.clip(y, -limit, limit)


_cap.defjvps(lambda tangent, *_: tangent, None)


class RK4(diffrax.AbstractERK):
    """The classical Runge-Kutta method. It has no error estimate."""

    tableau: ClassVar[diffrax.ButcherTableau] = diffrax.ButcherTableau(
        a_lower=(np.array([1 / 2]), np.array([0, 1 / 2]), np.array([0, 0, 1.0])),
        b_sol=np.array([1, 2, 2, 1]) / 6,
        b_error=np.zeros(4),
        c=np.array([1 / 2, 1 / 2, 1]),
    )
    interpolation_cls: ClassVar[Callable] = diffrax.ThirdOrderHermitePolynomialInterpolation.from_k

    def order(self, terms: Any) -> int:
        return 4


class Split(diffrax.Euler):
    """An Euler step of the field, and then the exact flow of the double well delta x (1 - x²).

    However long the step, that flow draws x towards a well and never past it.
    """

    delta: jax.Array

    def step(self, terms: Any, t0: Any, t1: Any, y0: Any, *rest: Any) -> tuple:
        y, error, dense, state, result = super().step(terms, t0, t1, y0, *rest)
        exponent = -2 * self.delta * (t1 - t0)
        # The floor keeps 0 / 0 from a state at the hilltop, such as padding.
        y1 = y * jax.lax.rsqrt(jnp.exp(jnp.maximum(exponent, -30)) - y * y * jnp.expm1(exponent))
        return y1, error, dense | {"y1": y1}, state, result


SOLVERS: dict[str, Callable[[], diffrax.AbstractSolver]] = {
    "dopri5": Dopri5,
    "euler": diffrax.Euler,
    "midpoint": diffrax.Midpoint,
    "rk4": RK4,
}


def estimates_error(solver: diffrax.AbstractSolver) -> bool:
    return isinstance(solver, diffrax.AbstractAdaptiveSolver) and not isinstance(solver, RK4)


class FixedSteps(diffrax.ConstantStepSize):
    """Carries its own step, since diffrax checks a `dt0` through a host callback."""

    step_size: jax.Array

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, dt0: Any, *rest: Any) -> Any:
        return super().init(terms, t0, t1, y0, self.step_size, *rest)


class RootMeanSquare(eqx.Module):
    """The error norm of a state whose padding is zero, and only `real_share` of which counts.

    It is the same on every device of a mesh, so that they all take the same steps.
    """

    real_share: jax.Array | None  # None if no mask was given
    graph: jraph.GraphsTuple

    def __call__(self, error: Any) -> jax.Array:
        leaves = jax.lax.stop_gradient(jax.tree.leaves(error))
        squares, size = sum(jnp.sum(leaf * leaf) for leaf in leaves), sum(x.size for x in leaves)
        sums = jnp.stack([squares, size * (1.0 if self.real_share is None else self.real_share)])
        sums = sums if self.real_share is None else steering(sums)  # or padding may be counted
        squares, real = ops.sum_over_devices(self.graph, sums)
        norm = jnp.sqrt(squares / jnp.maximum(real, 1))
        # An overflow gives inf / inf. As NaN it would become the step size, and stall the solve.
        return jnp.where(jnp.isnan(norm), jnp.inf, norm)
