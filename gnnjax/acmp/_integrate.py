"""Solving any ODE on a graph's nodes."""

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
from gnnjax.acmp._packing import Packing, State, packed_rate
from gnnjax.acmp._piece import Piece, Settings, each_step, solve_piece
from gnnjax.acmp._solvers import SOLVERS, Dopri5, estimates_error

RTOL, ATOL, MAX_STEPS = 1e-3, 1e-5, 4096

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
    x = packing.pack("graph.nodes", graph.nodes)
    if not callable(field):
        raise TypeError(f"field must be a function of (t, graph), got {type(field).__name__}")
    for name, value, kind, allowed in (
        ("solver", solver, diffrax.AbstractSolver, str),
        ("controller", controller, diffrax.AbstractStepSizeController, type(None)),
        ("adjoint", adjoint, diffrax.AbstractAdjoint, type(None)),
    ):
        if not isinstance(value, (kind, allowed)):
            raise TypeError(f"{name} must be an instance of diffrax.{kind.__name__}, got {value!r}")
    if isinstance(solver, str):
        check_choice("solver", solver, SOLVERS)
        guarded = solver == "dopri5" and step_size is None and controller is None
        solver = Dopri5(adaptive=True) if guarded else SOLVERS[solver]()
    if step_size is None and controller is None and not estimates_error(solver):
        raise ValueError(
            f"step_size is needed, since {type(solver).__name__} cannot adapt its steps"
        )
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
        check_array("node_mask", node_mask, "boolean", N=x.shape[0])
    if isinstance(controller, diffrax.ConstantStepSize) and step_size is not None:
        controller = None
    if controller is not None and ops.sum_over_devices(graph, 1) > 1:
        raise ValueError("a controller would step differently on each device; use rtol and atol")
    step_size = None if step_size is None else jnp.asarray(step_size, x.dtype)
    rtol, atol = jnp.asarray(rtol, x.dtype), jnp.asarray(atol, x.dtype)
    settings = Settings(solver, controller, adjoint, step_size, rtol, atol, steps or max_steps)
    times, valid = _kept_times(t1, ts, x.dtype)
    rate = jax.tree_util.Partial(packed_rate, field, packing)
    if any(map(callable, jax.tree.leaves(field))):
        # First in the caller's own trace, where a Linen layer can make its parameters.
        rate(jnp.zeros((), x.dtype), graph._replace(nodes=x))
    solve = _solve if steps is None else _solve_by_steps
    solution = solve(rate, graph._replace(nodes=None), x, node_mask, times, valid, settings)
    _explain_failure(solution.result, field, x)
    ys = jax.tree.map(
        lambda states, start: states.astype(jax.dtypes.canonicalize_dtype(start.dtype)),
        packing.unpack(jnp.asarray(solution.ys)),
        graph.nodes,
    )
    return dataclasses.replace(solution, ys=ys)


def _explain_failure(result: Any, field: Callable, x: jax.Array) -> None:
    """A start that is already NaN is no fault of the solve's."""
    causes, sound = getattr(field, "causes", "lower t1, or damp the field"), jnp.isfinite(x).all()
    out_of_steps = result == _RESULTS.max_steps_reached
    ops.explain(
        sound & out_of_steps,
        f"the ODE solve ran out of steps; {causes}; or raise max_steps, rtol or atol",
    )
    ops.explain(
        sound & ~out_of_steps & (result != _RESULTS.successful),
        f"the ODE's state blew up; {causes}; or lower step_size or the learning rate",
    )


def check_number(name: str, value: Any, *, may_be_zero: bool) -> None:
    check_numeric(name, value)
    if np.ndim(value) != 0:
        raise ValueError(f"{name} must be one number, got shape {list(np.shape(value))}")
    if not is_traced(value) and not (0 < float(value) < np.inf or (may_be_zero and value == 0)):
        bound = "at least" if may_be_zero else "above"
        raise ValueError(f"{name} must be finite and {bound} 0, got {value}")


def _kept_times(t1: Any, ts: Any, dtype: np.dtype) -> tuple[jax.Array, jax.Array]:
    """The times, which end at `t1`, and whether traced ones are in order."""
    check_number("t1", t1, may_be_zero=True)
    check_numeric("ts", ts := [t1] if ts is None else ts)
    ts = jnp.asarray(ts, dtype) if is_traced(ts) else np.asarray(ts, np.float64)
    check_array("ts", ts, "floating-point", times=None)
    if len(ts) == 0 or not (is_traced(ts) or (np.diff(ts, prepend=0) >= 0).all()):
        raise ValueError(f"ts must hold increasing times from 0 up, got {ts}")
    if not is_traced((ts, t1)) and not np.isclose(ts[-1], float(t1), rtol=1e-6, atol=0):
        if ts[-1] > float(t1):
            raise ValueError(f"ts must not pass t1={t1}, but ends at {ts[-1]}")
        ts = np.append(ts, float(t1))
    given = jnp.asarray(ts, dtype)
    times = given.at[-1].set(jnp.asarray(t1, dtype))
    increasing = (jnp.diff(given, prepend=0.0) >= 0).all() & jnp.isfinite(times[-1])
    return times, increasing & jnp.isclose(given[-1], times[-1], rtol=1e-5, atol=0)


@eqx.filter_jit
def _solve(
    field: Callable,
    structure: jraph.GraphsTuple,
    x: jax.Array,
    node_mask: Any,
    times: jax.Array,
    valid: jax.Array,
    settings: Settings,
) -> diffrax.Solution:
    """One diffrax solve for each kept time, since `SaveAt(ts=...)` needs a host callback."""

    def advance(carry: tuple, t1: jax.Array) -> tuple[tuple, tuple]:
        t0, x0, earlier = carry
        t1 = jnp.where(earlier == _RESULTS.successful, jnp.maximum(t0, t1), t0)
        x1, (outcome, counts) = solve_piece(
            Piece(field, structure, node_mask, x0, t0, t1, settings)
        )
        result = _RESULTS.where(
            earlier == _RESULTS.successful, _judged(structure, x1, outcome), earlier
        )
        return (t1, x1, result), (_kept(x1, x, node_mask, result), counts)

    result = _RESULTS.where(valid, _RESULTS.successful, _RESULTS.nonfinite_input)
    start = (jnp.zeros((), x.dtype), masked(node_mask, x), result)
    if len(times) == 1:
        (_, _, result), (ys, counts) = advance(start, times[0])
        ys = ys[None]
    else:
        (_, _, result), (ys, counts) = jax.lax.scan(jax.checkpoint(advance), start, times)
    return _solution(times, ys, result, counts, settings)


@eqx.filter_jit
def _solve_by_steps(
    field: Callable,
    structure: jraph.GraphsTuple,
    x: jax.Array,
    node_mask: Any,
    times: jax.Array,
    valid: jax.Array,
    settings: Settings,
) -> diffrax.Solution:
    start = (masked(node_mask, x), jnp.zeros((), x.dtype))
    ts, (ys, (outcome, counts)) = each_step(
        Piece(field, structure, node_mask, *start, times[0], settings)
    )
    result = _RESULTS.where(valid, _judged(structure, ys[-1], outcome), _RESULTS.nonfinite_input)
    ys = jax.vmap(lambda y: _kept(y, x, node_mask, result))(ys)
    return _solution(ts, ys, result, counts, settings)


def _judged(structure: jraph.GraphsTuple, x: jax.Array, outcome: Any) -> Any:
    """diffrax calls a solve successful even if its state has overflowed."""
    faults = steering(jnp.sum(~jnp.isfinite(x).all(), dtype=jnp.int32))
    faults = ops.sum_over_devices(structure, faults)
    blew_up = (outcome == _RESULTS.successful) & (faults > 0)
    return _RESULTS.where(blew_up, _RESULTS.nonfinite, outcome)


def _kept(x: jax.Array, start: jax.Array, node_mask: Any, result: Any) -> jax.Array:
    x = x if node_mask is None else jnp.where(node_mask[:, None], x, start)
    # A product, so that the gradient of a failed solve is NaN as well.
    return x * jnp.where(result == _RESULTS.successful, 1, jnp.nan)


def _solution(
    ts: jax.Array, ys: jax.Array, result: Any, counts: dict, settings: Settings
) -> diffrax.Solution:
    stats = jax.tree.map(jnp.sum, counts) | {"max_steps": settings.max_steps}
    unsaved = dict.fromkeys(
        ("interpolation", "solver_state", "controller_state", "made_jump", "event_mask")
    )
    return diffrax.Solution(
        t0=jnp.zeros_like(ts[0]), t1=ts[-1], ts=ts, ys=ys, stats=stats, result=result, **unsaved
    )
