"""Solving any ODE on a graph's nodes.

`integrate` checks its arguments, packs the state into one array (`_packing`), and solves one piece
(`_piece`) from each kept time to the next. A failure on the device comes back as NaN and a result.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jaxtyping import Bool

from gnnjax import ops
from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_array,
    check_choice,
    check_count,
    is_traced,
    masked,
    steering,
)
from gnnjax.acmp._arguments import check_numeric
from gnnjax.acmp._packing import Packing, State, compute_packed_rate
from gnnjax.acmp._piece import Piece, SolverSettings, solve_keeping_each_step, solve_piece
from gnnjax.acmp._solvers import SOLVERS, Dopri5, estimates_error

RTOL = 1e-3
ATOL = 1e-5
MAX_STEPS = 4096

_RESULTS = diffrax.RESULTS


def integrate(
    graph: jraph.GraphsTuple,
    field: Callable[[jax.Array, jraph.GraphsTuple], State],
    *,
    t1: Scalar,
    ts: Any = None,
    steps: int | None = None,
    solver: str | diffrax.AbstractSolver = "dopri5",
    step_size: Scalar | None = None,
    rtol: Scalar = RTOL,
    atol: Scalar = ATOL,
    max_steps: int = MAX_STEPS,
    node_mask: Bool[Tensor, " N"] | None = None,
    controller: diffrax.AbstractStepSizeController | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
) -> diffrax.Solution:
    """Solves dx/dt = field(t, graph with nodes x) from x(0) = `graph.nodes`.

    Args:
        graph: Its nodes are x(0): any pytree of floating-point arrays with a row for each node,
            such as [N, H, D] or positions and velocities. The graphs of a batch share their steps.
        field: Returns dx/dt, with the structure and the shapes of x. It may close over weights,
            and call a Linen layer that was made outside it.
        t1: The final time, at least 0.
        ts: Increasing times in [0, t1] at which to keep the state; the solver steps onto each.
            `t1` is added if they stop short of it. If either is traced they must end at `t1`.
        steps: In place of `ts`, keep the state after every step, and stop after this many even
            short of `t1`. Rejected steps count. The rows that are left over repeat the last one.
        solver: "dopri5", "euler", "midpoint", "rk4", or any diffrax solver.
        step_size: Take fixed steps of at most this size. None means adaptive steps.
        rtol: An adaptive step is kept if the root mean square, over all of x, of its estimated
            error divided by `atol + rtol * |x|` is below 1.
        atol: The error that is allowed where x is near 0.
        max_steps: The most steps between one kept time and the next. A solve that needs more fails.
        node_mask: False for padding nodes, which then stand still and do not affect the steps.
        controller: Any diffrax controller, in place of `rtol` and `atol`. It gets `step_size` as
            its first step, and needs a norm of its own to ignore padding. It sees the state's
            arrays side by side, as one [N, D].
        adjoint: Any diffrax adjoint. By default gradients go back through the solver's steps, from
            a number of checkpoints that does not depend on `max_steps`; forward mode and higher
            derivatives work too. `BacksolveAdjoint` gives no gradient to `t1`.

    Returns:
        `.ys` is the state with the times `.ts` as the first axis of each array, so the last row is
        x(t1), and `.stats` counts the steps. Nothing is raised on the device: from the point of a
        failure on all of `.ys` is NaN, and `.result` says why.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0]], [], [])
        >>> decay = gnnjax.acmp.integrate(graph, lambda t, graph: -graph.nodes, t1=1.0)
        >>> print(f"{decay.ys[-1, 0, 0]:.3f}")
        0.368
    """
    packing = Packing.of(graph)
    x0 = packing.pack("graph.nodes", graph.nodes)
    if not callable(field):
        raise TypeError(f"field must be a function of (t, graph), got {type(field).__name__}")
    _check_diffrax_types(solver, controller, adjoint)
    solver = _choose_solver(solver, uses_tolerances=step_size is None and controller is None)
    if step_size is not None:
        check_number("step_size", step_size, may_be_zero=False)
    check_number("atol", atol, may_be_zero=False)
    check_number("rtol", rtol, may_be_zero=True)
    check_count("max_steps", max_steps)
    if steps is not None:
        check_count("steps", steps)
        if ts is not None:
            raise ValueError("give either ts or steps, not both")
    if node_mask is not None:
        check_array("node_mask", node_mask, "boolean", N=x0.shape[0])
    if isinstance(controller, diffrax.ConstantStepSize) and step_size is not None:
        controller = None  # `FixedSteps` takes the same steps, with no host callback
    if controller is not None and ops.sum_over_devices(graph, 1) > 1:
        raise ValueError("a controller would step differently on each device; use rtol and atol")

    # As arrays, these can change without a new compilation.
    if step_size is not None:
        step_size = jnp.asarray(step_size, x0.dtype)
    rtol = jnp.asarray(rtol, x0.dtype)
    atol = jnp.asarray(atol, x0.dtype)
    if steps is not None:
        max_steps = steps
    settings = SolverSettings(solver, controller, adjoint, step_size, rtol, atol, max_steps)
    times, times_are_valid = _make_kept_times(t1, ts, x0.dtype)

    packed_field = jax.tree_util.Partial(compute_packed_rate, field, packing)
    if any(callable(leaf) for leaf in jax.tree.leaves(field)):
        # It may run a user's code. Call it first in the caller's own trace, where a Linen layer
        # can make its parameters.
        packed_field(jnp.zeros((), x0.dtype), graph._replace(nodes=x0))
    structure = graph._replace(nodes=None)
    if steps is None:
        solve = _solve_to_times
    else:
        solve = _solve_by_steps
    solution = solve(packed_field, structure, x0, node_mask, times, times_are_valid, settings)
    _explain_failure(solution.result, field, x0)

    ys = jax.tree.map(
        lambda states, start: states.astype(jax.dtypes.canonicalize_dtype(start.dtype)),
        packing.unpack(jnp.asarray(solution.ys)),
        graph.nodes,
    )
    return dataclasses.replace(solution, ys=ys)


def _check_diffrax_types(solver: Any, controller: Any, adjoint: Any) -> None:
    """Raises unless each argument is diffrax's kind of object, a solver's name, or left out."""
    for name, value, diffrax_type, other_type in (
        ("solver", solver, diffrax.AbstractSolver, str),
        ("controller", controller, diffrax.AbstractStepSizeController, type(None)),
        ("adjoint", adjoint, diffrax.AbstractAdjoint, type(None)),
    ):
        if not isinstance(value, (diffrax_type, other_type)):
            raise TypeError(
                f"{name} must be an instance of diffrax.{diffrax_type.__name__}, got {value!r}"
            )


def _choose_solver(
    solver: str | diffrax.AbstractSolver, *, uses_tolerances: bool
) -> diffrax.AbstractSolver:
    """Looks a solver up by name, and checks that it can adapt if the tolerances set the steps.

    An instance is returned as it is. With `uses_tolerances`, "dopri5" gives its adaptive form, and
    a solver that estimates no error raises ValueError.
    """
    if isinstance(solver, str):
        check_choice("solver", solver, SOLVERS)
        if solver == "dopri5" and uses_tolerances:
            solver = Dopri5(adaptive=True)
        else:
            solver = SOLVERS[solver]()
    if uses_tolerances and not estimates_error(solver):
        raise ValueError(
            f"step_size is needed, since {type(solver).__name__} cannot adapt its steps"
        )
    return solver


def _explain_failure(result: Any, field: Callable, x0: jax.Array) -> None:
    """Tells `ops.explain` why the solve failed, if it did, and what the user can change.

    `result` is the solve's diffrax result, and `field.causes`, if it exists, is the advice. Nothing
    is reported if `x0` was not finite to begin with.
    """
    advice = getattr(field, "causes", "lower t1, or damp the field")
    started_finite = jnp.isfinite(x0).all()  # a start that is already NaN is not the solve's fault
    out_of_steps = result == _RESULTS.max_steps_reached
    ops.explain(
        started_finite & out_of_steps,
        f"the ODE solve ran out of steps; {advice}; or raise max_steps, rtol or atol",
    )
    ops.explain(
        started_finite & ~out_of_steps & (result != _RESULTS.successful),
        f"the ODE's state blew up; {advice}; or lower step_size or the learning rate",
    )


def check_number(name: str, value: Any, *, may_be_zero: bool) -> None:
    """Raises unless the value is one finite number above 0, or with `may_be_zero` at least 0."""
    check_numeric(name, value)
    if np.ndim(value) != 0:
        raise ValueError(f"{name} must be one number, got shape {list(np.shape(value))}")
    if is_traced(value) or 0 < float(value) < np.inf:
        return
    if not may_be_zero:
        raise ValueError(f"{name} must be finite and above 0, got {value}")
    if value != 0:
        raise ValueError(f"{name} must be finite and at least 0, got {value}")


def _make_kept_times(t1: Any, ts: Any, dtype: np.dtype) -> tuple[jax.Array, jax.Array]:
    """Returns the times at which to keep the state, which end at `t1`, and whether they are valid.

    Concrete times that are invalid raise. Traced ones can only be checked on the device, which is
    what the second array is for. `ts` of None gives `[t1]`. If both are concrete, `t1` is appended
    to a `ts` that stops short of it; otherwise `ts` must end at `t1` already.
    """
    check_number("t1", t1, may_be_zero=True)
    if ts is None:
        ts = [t1]
    check_numeric("ts", ts)
    if is_traced(ts):
        ts = jnp.asarray(ts, dtype)
    else:
        ts = np.asarray(ts, np.float64)
    check_array("ts", ts, "floating-point", times=None)
    if len(ts) == 0 or not (is_traced(ts) or (np.diff(ts, prepend=0) >= 0).all()):
        raise ValueError(f"ts must hold increasing times from 0 up, got {ts}")
    if not is_traced((ts, t1)) and not np.isclose(ts[-1], float(t1), rtol=1e-6, atol=0):
        if ts[-1] > float(t1):
            raise ValueError(f"ts must not pass t1={t1}, but ends at {ts[-1]}")
        ts = np.append(ts, float(t1))

    given = jnp.asarray(ts, dtype)
    times = given.at[-1].set(jnp.asarray(t1, dtype))  # so that a gradient reaches `t1`
    are_increasing = (jnp.diff(given, prepend=0.0) >= 0).all() & jnp.isfinite(times[-1])
    end_at_t1 = jnp.isclose(given[-1], times[-1], rtol=1e-5, atol=0)
    return times, are_increasing & end_at_t1


@eqx.filter_jit
def _solve_to_times(
    field: Callable,
    structure: jraph.GraphsTuple,
    x0: jax.Array,
    node_mask: Any,
    times: jax.Array,
    times_are_valid: jax.Array,
    settings: SolverSettings,
) -> diffrax.Solution:
    """Solves from `x0`, and keeps the state at each of the times.

    Each time gets a diffrax solve of its own, since `SaveAt(ts=...)` needs a host callback. The
    solve starts at time 0, and `ys` is [len(times), N, D]. `structure` and `node_mask` are as in
    `Piece`. The states are NaN from the first failure on, or all NaN if not `times_are_valid`.
    """

    def advance(carry: tuple, t1: jax.Array) -> tuple[tuple, tuple]:
        """Solves on to the next kept time, and passes on the first failure so far."""
        t0, x, earlier_result = carry
        # After a failure the remaining pieces have length 0, so they take no steps.
        t1 = jnp.where(earlier_result == _RESULTS.successful, jnp.maximum(t0, t1), t0)
        piece = Piece(field, structure, node_mask, x, t0, t1, settings)
        x, (piece_result, counts) = solve_piece(piece)
        succeeded_so_far = earlier_result == _RESULTS.successful
        piece_result = _detect_overflow(structure, x, piece_result)
        result = _RESULTS.where(succeeded_so_far, piece_result, earlier_result)
        return (t1, x, result), (_finish_state(x, x0, node_mask, result), counts)

    result = _RESULTS.where(times_are_valid, _RESULTS.successful, _RESULTS.nonfinite_input)
    start = (jnp.zeros((), x0.dtype), masked(node_mask, x0), result)
    if len(times) == 1:  # the usual case, which is spared the checkpoint's second forward solve
        (_, _, result), (ys, counts) = advance(start, times[0])
        ys = ys[None]
    else:
        (_, _, result), (ys, counts) = jax.lax.scan(jax.checkpoint(advance), start, times)
    return _make_solution(times, ys, result, counts, settings)


@eqx.filter_jit
def _solve_by_steps(
    field: Callable,
    structure: jraph.GraphsTuple,
    x0: jax.Array,
    node_mask: Any,
    times: jax.Array,
    times_are_valid: jax.Array,
    settings: SolverSettings,
) -> diffrax.Solution:
    """Solves from `x0` towards the one time in `times`, and keeps the state after each step.

    The arguments are as in `_solve_to_times`. If the solve fails, or `times_are_valid` is False,
    every state is NaN.
    """
    x = masked(node_mask, x0)
    t0 = jnp.zeros((), x0.dtype)
    piece = Piece(field, structure, node_mask, x, t0, times[0], settings)
    ts, (ys, (result, counts)) = solve_keeping_each_step(piece)
    result = _detect_overflow(structure, ys[-1], result)
    result = _RESULTS.where(times_are_valid, result, _RESULTS.nonfinite_input)
    ys = jax.vmap(lambda y: _finish_state(y, x0, node_mask, result))(ys)
    return _make_solution(ts, ys, result, counts, settings)


def _detect_overflow(structure: jraph.GraphsTuple, x: jax.Array, result: Any) -> Any:
    """Turns a successful result into `nonfinite` if the state `x` is not finite on every device.

    diffrax calls a solve successful even if its state has overflowed.
    """
    overflowed_here = steering(jnp.sum(~jnp.isfinite(x).all(), dtype=jnp.int32))
    num_overflowed = ops.sum_over_devices(structure, overflowed_here)
    blew_up = (result == _RESULTS.successful) & (num_overflowed > 0)
    return _RESULTS.where(blew_up, _RESULTS.nonfinite, result)


def _finish_state(x: jax.Array, x0: jax.Array, node_mask: Any, result: Any) -> jax.Array:
    """Gives padding, which was solved as zeros, its rows of `x0` back; a failure makes all NaN.

    `node_mask` [N] is False for padding, or is None. `result` is the solve's diffrax result.
    """
    if node_mask is not None:
        x = jnp.where(node_mask[:, None], x, x0)
    # A product, so that the gradient of a failed solve is NaN as well.
    return x * jnp.where(result == _RESULTS.successful, 1, jnp.nan)


def _make_solution(
    ts: jax.Array, ys: jax.Array, result: Any, counts: dict, settings: SolverSettings
) -> diffrax.Solution:
    """Builds one diffrax solution for all the pieces, with their step counts added up.

    A piece is the solve up to one kept time. `counts` maps the name of each of diffrax's step
    counts to an array of the pieces' counts, and `stats` gets their sums and "max_steps".
    """
    stats = jax.tree.map(jnp.sum, counts) | {"max_steps": settings.max_steps}
    return diffrax.Solution(
        t0=jnp.zeros_like(ts[0]),
        t1=ts[-1],
        ts=ts,
        ys=ys,
        stats=stats,
        result=result,
        interpolation=None,
        solver_state=None,
        controller_state=None,
        made_jump=None,
        event_mask=None,
    )
