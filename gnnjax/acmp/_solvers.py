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
    """This solver is diffrax's Dopri5 with its stages written out.

    diffrax loops over a buffer of stages and checkpoints that loop. On a large state, moving the
    buffer costs more than the field does. The tableau and the steps are the same.

    Attributes:
        adaptive: Stop a trial step from overflowing, and have it rejected. Otherwise its infinities
            would turn the gradient NaN, even though the step is thrown away.
    """

    adaptive: bool = eqx.field(default=False, static=True)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> Any:
        """Returns the solver's state, which is the rate at the start of the next step."""
        return terms.vf(t0, y0, args)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple:
        """Takes one step, and returns y1, its error, dense output, the next state and a result."""
        control = terms.contr(t0, t1)  # for an ODE, the step's length
        if made_jump is False:
            rates = [solver_state]  # a step's last stage is the next step's first
        else:  # the field may have jumped since that stage; `made_jump` may also be traced
            rates = [terms.vf(t0, y0, args)]

        def compute_increment(coefficients: np.ndarray) -> Any:
            """Multiplies a weighted sum of the stages' rates so far by the step's length."""

            def combine(*leaves: jax.Array) -> Any:
                """Adds up one array of each stage, and skips those whose coefficient is 0."""
                pairs = zip(coefficients, leaves, strict=True)
                return sum(float(weight) * rate for weight, rate in pairs if weight != 0)

            return terms.prod(jax.tree.map(combine, *rates), control)

        limits = jax.tree.map(_compute_growth_limit, y0)
        # Dopri5 takes its last stage at the solution, so the loop leaves that in y1.
        for coefficients, fraction in zip(self.tableau.a_lower, self.tableau.c, strict=True):
            y1 = jax.tree.map(jnp.add, y0, compute_increment(coefficients))
            if self.adaptive:
                y1 = jax.tree.map(_cap, y1, limits)
            rates.append(terms.vf(t0 + float(fraction) * (t1 - t0), y1, args))
        error = compute_increment(self.tableau.b_error)
        if self.adaptive:  # a stage that was capped and came back shows in the error by itself
            error = jax.tree.map(_reject_if_capped, error, y1, limits)

        increments = [terms.prod(rate, control) for rate in rates]
        stages = jax.tree.map(lambda *leaves: jnp.stack(leaves), *increments)
        dense_info = {"y0": y0, "y1": y1, "k": stages}
        return y1, error, dense_info, rates[-1], diffrax.RESULTS.successful


def _compute_growth_limit(y: jax.Array) -> jax.Array:
    """Returns the magnitude at which a step from `y` counts as overflowing.

    That is the scalar 1000 * (1 + max |y|), which has no derivative.
    """
    largest = jnp.abs(jax.lax.stop_gradient(y)).max(initial=0)
    return steering(1e3 * (1 + largest))


def _reject_if_capped(error: jax.Array, y: jax.Array, limit: jax.Array) -> jax.Array:
    """Makes the error infinite where `y` reached the limit, so that the step is rejected."""
    return jnp.where(jnp.abs(y) >= limit, jnp.inf, error)


@jax.custom_jvp
def _cap(y: jax.Array, limit: jax.Array) -> jax.Array:
    """Clips `y` to ±limit. It is differentiated as the identity, which it is in accepted steps."""
    return jnp.clip(y, -limit, limit)


_cap.defjvps(lambda tangent, *_: tangent, None)


class RK4(diffrax.AbstractERK):
    """This solver is the classical Runge-Kutta method. It has no error estimate."""

    tableau: ClassVar[diffrax.ButcherTableau] = diffrax.ButcherTableau(
        a_lower=(np.array([1 / 2]), np.array([0, 1 / 2]), np.array([0, 0, 1.0])),
        b_sol=np.array([1, 2, 2, 1]) / 6,
        b_error=np.zeros(4),
        c=np.array([1 / 2, 1 / 2, 1]),
    )
    interpolation_cls: ClassVar[Callable] = diffrax.ThirdOrderHermitePolynomialInterpolation.from_k

    def order(self, terms: Any) -> int:
        """Returns the method's order of convergence."""
        return 4


class Split(diffrax.Euler):
    """This solver takes an Euler step, and then the exact flow of the well delta x (1 - x²).

    However long the step, that flow draws x towards a well and never past it.
    """

    delta: jax.Array

    def step(self, terms: Any, t0: Any, t1: Any, y0: Any, *rest: Any) -> tuple:
        """Takes one step, whose second half is y / √(e + y² (1 - e)) with e = exp(-2 delta dt)."""
        y, error, dense_info, state, result = super().step(terms, t0, t1, y0, *rest)
        exponent = -2 * self.delta * terms.contr(t0, t1)  # dt, which is negative in reverse time
        # The floor keeps 0 / 0 from a state at the hilltop, such as padding.
        decay = jnp.exp(jnp.maximum(exponent, -30))
        y1 = y * jax.lax.rsqrt(decay - y * y * jnp.expm1(exponent))
        return y1, error, dense_info | {"y1": y1}, state, result


SOLVERS: dict[str, Callable[[], diffrax.AbstractSolver]] = {
    "dopri5": Dopri5,
    "euler": diffrax.Euler,
    "midpoint": diffrax.Midpoint,
    "rk4": RK4,
}


def estimates_error(solver: diffrax.AbstractSolver) -> bool:
    """Tells whether a solver estimates its error. `RK4` does not, whatever its base class says."""
    return isinstance(solver, diffrax.AbstractAdaptiveSolver) and not isinstance(solver, RK4)


class FixedSteps(diffrax.ConstantStepSize):
    """This controller carries its step size, since diffrax checks a `dt0` by a host callback."""

    step_size: jax.Array

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, dt0: Any, *rest: Any) -> Any:
        """Starts as diffrax's controller does, with `step_size` in the place of `dt0`."""
        return super().init(terms, t0, t1, y0, self.step_size, *rest)


class RootMeanSquare(eqx.Module):
    """This error norm averages over the real nodes of a state whose padding is zero.

    It is the same on every device of a mesh, so that they all take the same steps.
    """

    real_fraction: jax.Array | None  # of this device's nodes; None if no mask was given
    graph: jraph.GraphsTuple

    def __call__(self, error: Any) -> jax.Array:
        """Returns the root mean square of the error's real entries."""
        leaves = jax.lax.stop_gradient(jax.tree.leaves(error))
        sum_of_squares = sum(jnp.sum(leaf * leaf) for leaf in leaves)
        size = sum(leaf.size for leaf in leaves)
        if self.real_fraction is None:
            # Padding may be counted here, so the sums are not marked as harmless `steering`.
            sums = jnp.stack([sum_of_squares, size * 1.0])
        else:
            sums = steering(jnp.stack([sum_of_squares, size * self.real_fraction]))
        sum_of_squares, num_real = ops.sum_over_devices(self.graph, sums)
        norm = jnp.sqrt(sum_of_squares / jnp.maximum(num_real, 1))
        # An overflow gives inf / inf. As NaN it would become the step size, and stall the solve.
        return jnp.where(jnp.isnan(norm), jnp.inf, norm)
