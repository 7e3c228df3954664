"""Solving any ODE on a graph.

`integrate` checks its arguments, packs the state into one array (`_packing`), and has diffrax solve
that (`_piece`). A failure on the device comes back as NaN and a result.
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
from gnnjax.acmp._noise import check_ito_method, check_noise
from gnnjax.acmp._packing import (
    GraphPacking,
    Packing,
    State,
    compute_packed_rate,
    compute_packed_scale,
)
from gnnjax.acmp._piece import Piece, SolverSettings, solve_keeping_each_step, solve_piece
from gnnjax.acmp._solvers import SOLVERS, Dopri5, estimates_error
from gnnjax.acmp._times import make_kept_times

RTOL = 1e-3
ATOL = 1e-5
MAX_STEPS = 4096

_RESULTS = diffrax.RESULTS


def integrate(
    graph: jraph.GraphsTuple,
    field: Callable[[jax.Array, jraph.GraphsTuple], State],
    *,
    t0: Scalar = 0.0,
    t1: Scalar,
    ts: Any = None,
    steps: int | None = None,
    noise: Callable[[jax.Array, jraph.GraphsTuple], Any] | None = None,
    key: Any = None,
    solver: str | diffrax.AbstractSolver = "dopri5",
    step_size: Scalar | None = None,
    rtol: Scalar = RTOL,
    atol: Scalar = ATOL,
    max_steps: int = MAX_STEPS,
    node_mask: Bool[Tensor, " N"] | None = None,
    controller: diffrax.AbstractStepSizeController | None = None,
    adjoint: diffrax.AbstractAdjoint | None = None,
) -> diffrax.Solution:
    """Solves any ODE `dx/dt = field(t, graph)` on a graph, from the initial state `graph.nodes`.

    It wraps diffrax, and works under `jax.jit`, `jax.vmap` and `jax.grad`. All graphs in a batch
    share the same steps.

    Args:
        graph: A graph whose nodes are the initial state `x(t0)`: a floating-point array `[N, ...]`
            or a pytree of them, such as positions and velocities.
        field: The vector field, a function `field(t, graph)`. It receives the graph with the
            current state as its nodes, and returns `dx/dt` with the same structure and shapes. It
            may close over parameters, and may call a Linen layer that was created outside it. To
            evolve the edges or globals too, return a `GraphsTuple` of derivatives, with None for
            those that stay fixed.
        t0: The start time.
        t1: The final time. If it is before `t0`, the solve runs backwards.
        ts: Optional times, in order from `t0` to `t1`, at which to save the state. The states are
            interpolated, so these do not change the steps. If they stop short of `t1`, then `t1` is
            appended, unless they are traced, in which case the solve ends at the last of them. If
            only `t0` or `t1` is traced, they must end at `t1`.
        steps: Instead of `ts`, save the state after every step, and stop after this many even if
            `t1` has not been reached. Rejected steps count, and unused rows repeat the last state.
        noise: An optional function that adds the Itô term `noise(t, graph) dW`, with an independent
            Brownian motion for each entry of `x`. It returns a scalar or an array that broadcasts
            to `x`, or one for each array of `x`. It requires `key` and `step_size`.
        key: The random key for the noise. It is ignored without `noise`.
        solver: `"dopri5"`, `"euler"`, `"midpoint"`, `"rk4"` or a diffrax solver.
        step_size: The largest size of a fixed step. None means adaptive steps, which `"euler"` and
            `"rk4"` do not support.
        rtol: The relative tolerance. An adaptive step is accepted if the root mean square, over all
            of `x`, of its estimated error divided by `atol + rtol * |x|` is below 1.
        atol: The absolute tolerance.
        max_steps: The solve fails if it needs more steps than this times the number of saved times.
        node_mask: Booleans `[N]`, False for padding nodes. They keep their initial state and do not
            affect the step sizes. The same holds for their edges, and for the globals of a graph
            that has only padding nodes.
        controller: A diffrax step size controller, which replaces `rtol` and `atol`. It gets
            `step_size` as its first step, and needs its own norm to ignore padding. It sees the
            state's arrays concatenated as one `[N, D]`, or as one column if `field` returns a
            graph.
        adjoint: A diffrax adjoint. By default, gradients are backpropagated through the solver's
            steps, with a number of checkpoints that does not grow with `max_steps`; forward mode
            and higher derivatives work too. `diffrax.BacksolveAdjoint` gives no gradients for the
            times.

    Returns:
        A `diffrax.Solution`. Its `.ys` is the state with a leading axis for the times `.ts`, so the
        last entry is `x(t1)`, and `.stats` counts the steps. If `field` returns a `GraphsTuple`, so
        is `.ys`, with None for everything that does not evolve. A failed solve raises no error: the
        states are NaN from the failure on, and `.result` says why.

    Raises:
        ValueError: The times are out of order, `field` returns the wrong shape, or the options
            conflict, as when a solver that cannot adapt its steps has no `step_size`.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0]], [], [])
        >>> decay = gnnjax.acmp.integrate(graph, lambda t, graph: -graph.nodes, t1=1.0)
        >>> print(f"{decay.ys[-1, 0, 0]:.3f}")
        0.368
    """
    node_packing = Packing.of(graph)
    nodes = node_packing.pack("graph.nodes", graph.nodes)
    if not callable(field):
        raise TypeError(f"field must be a function of (t, graph), got {type(field).__name__}")
    _check_diffrax_types(solver, controller, adjoint)
    if noise is not None:
        check_noise(noise, key)
        if step_size is None:
            raise ValueError("noise needs fixed steps, so give step_size")
        if ops.sum_over_devices(graph, 1) > 1:
            raise ValueError(
                "noise is not supported on a graph that is sharded across devices; use a single "
                "device"
            )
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
        check_array("node_mask", node_mask, "boolean", N=nodes.shape[0])
    if isinstance(controller, diffrax.ConstantStepSize) and step_size is not None:
        controller = None  # `FixedSteps` takes the same steps, with no host callback
    if controller is not None and ops.sum_over_devices(graph, 1) > 1:
        raise ValueError(
            "a custom controller would choose different steps on each device; use rtol and atol"
        )
    if noise is not None:
        check_ito_method(solver, controller, adjoint)

    start = graph._replace(nodes=node_packing.unpack(nodes))
    rate = _try_out(field, jnp.zeros((), nodes.dtype), start)
    packing: Packing | GraphPacking = node_packing
    x0 = nodes
    if isinstance(rate, jraph.GraphsTuple):
        packing = GraphPacking.of(graph, rate)
        x0 = packing.pack("graph", graph)

    # As arrays, these can change without a new compilation.
    if step_size is not None:
        step_size = jnp.asarray(step_size, x0.dtype)
    rtol = jnp.asarray(rtol, x0.dtype)
    atol = jnp.asarray(atol, x0.dtype)
    if steps is not None:
        max_steps = steps
    settings = SolverSettings(solver, controller, adjoint, step_size, rtol, atol, max_steps)
    times, times_are_valid = make_kept_times(t0, t1, ts, x0.dtype)
    t0 = jnp.asarray(t0, x0.dtype)

    packed_field = jax.tree_util.Partial(compute_packed_rate, field, packing)
    packed_noise = None
    if noise is None:
        key = None
    else:
        _try_out(noise, t0, start)
        packed_noise = jax.tree_util.Partial(compute_packed_scale, noise, packing)
    row_mask = None
    if node_mask is not None:
        row_mask = packing.mask_rows(graph, node_mask)
    piece = Piece(
        field=packed_field,
        noise=packed_noise,
        key=key,
        structure=graph._replace(nodes=None),
        row_mask=row_mask,
        x0=x0,
        t0=t0,
        ts=times[:-1],
        t1=times[-1],
        settings=settings,
    )
    solution = _solve(piece, times_are_valid, each_step=steps is not None)
    _explain_failure(solution.result, field, x0, times_are_valid)

    ys = jax.tree.map(
        lambda states, start: states.astype(jax.dtypes.canonicalize_dtype(start.dtype)),
        packing.unpack(jnp.asarray(solution.ys)),
        packing.read(graph),
    )
    return dataclasses.replace(solution, ys=ys)


def _try_out(function: Callable, t: jax.Array, graph: jraph.GraphsTuple) -> Any:
    """Calls a field or a noise once before the solve, and returns its output or just its shapes."""
    if any(callable(leaf) for leaf in jax.tree.leaves(function)):
        # It may run a user's code. Call it in the caller's own trace, where a Linen layer can make
        # its parameters.
        return function(t, graph)
    return eqx.filter_eval_shape(_call, function, t, graph)


@eqx.filter_jit
def _call(function: Callable, t: jax.Array, graph: jraph.GraphsTuple) -> Any:
    """Calls a function that is a pytree. It is jitted so that the next solve need not trace it."""
    return function(t, graph)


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


def _explain_failure(result: Any, field: Callable, x0: jax.Array, times_are_valid: Any) -> None:
    """Tells `ops.explain` why the solve failed, if it did, and what the user can change.

    `result` is the solve's diffrax result, and `field.causes`, if it exists, is the advice. Nothing
    is reported if `x0` was not finite to begin with.
    """
    advice = getattr(field, "causes", "lower t1, or damp the field")
    ops.explain(
        ~times_are_valid,
        "the ODE's times are invalid; ts must be in order from t0 to t1, and all must be finite",
    )
    # A start that is already NaN is not the solve's fault.
    started_well = times_are_valid & jnp.isfinite(x0).all()
    out_of_steps = result == _RESULTS.max_steps_reached
    ops.explain(
        started_well & out_of_steps,
        f"the ODE solve ran out of steps; {advice}; or raise max_steps, rtol or atol",
    )
    ops.explain(
        started_well & ~out_of_steps & (result != _RESULTS.successful),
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


@eqx.filter_jit
def _solve(piece: Piece, times_are_valid: jax.Array, *, each_step: bool) -> diffrax.Solution:
    """Solves a piece, and keeps the state at its times, or with `each_step` after every step.

    `ys` is [times, N, D], in which padding has its rows of `x0`. The states are NaN from the first
    failure on, or all NaN if not `times_are_valid`.
    """
    x0 = piece.x0
    piece = dataclasses.replace(piece, x0=masked(piece.row_mask, x0))
    if each_step:
        ts, (ys, (result, counts, reached)) = solve_keeping_each_step(piece)
    else:
        ts = jnp.append(piece.ts, piece.t1)
        ys, (result, counts, reached) = solve_piece(piece)

    is_finite = _find_finite_states(piece.structure, ys)
    # diffrax calls a solve successful even if its state has overflowed.
    blew_up = (result == _RESULTS.successful) & ~is_finite.all()
    result = _RESULTS.where(blew_up | ~times_are_valid, _RESULTS.nonfinite, result)
    is_good = jnp.cumsum(~(reached & is_finite & times_are_valid)) == 0
    if piece.row_mask is not None:
        ys = jnp.where(piece.row_mask[None, :, None], ys, x0[None])
    return diffrax.Solution(
        t0=piece.t0,
        t1=ts[-1],
        ts=ts,
        ys=_spoil_failed_states(ys, is_good),
        stats=counts | {"max_steps": piece.settings.max_steps},
        result=result,
        interpolation=None,
        solver_state=None,
        controller_state=None,
        made_jump=None,
        event_mask=None,
    )


@jax.custom_jvp
def _spoil_failed_states(ys: jax.Array, is_good: jax.Array) -> jax.Array:
    """Makes the states [times, N, D] NaN where `is_good`, whose True rows come first, is False.

    A loop writes only those rows, where a product would copy all the states.
    """
    if len(ys) == 1:
        return _multiply_failed_by_nan(ys, is_good)
    return jax.lax.fori_loop(is_good.sum(), len(ys), lambda row, ys: ys.at[row].set(jnp.nan), ys)


def _multiply_failed_by_nan(ys: jax.Array, is_good: jax.Array) -> jax.Array:
    """Multiplies rows by NaN where not `is_good`, which makes their gradient NaN as well."""
    return ys * jnp.where(is_good, 1, jnp.nan)[:, None, None]


_spoil_failed_states.defjvps(
    lambda tangent, _, ys, is_good: _multiply_failed_by_nan(tangent, is_good), None
)


def _find_finite_states(structure: jraph.GraphsTuple, ys: jax.Array) -> jax.Array:
    """Tells for each of the states [times, N, D] whether it is finite on every device."""
    is_finite = jnp.isfinite(ys[-1]).all()[None]
    if len(ys) > 1:
        # An overflow lasts, so the earlier states need reading only if the last is not finite.
        is_finite = jax.lax.cond(
            is_finite[0],
            lambda _: jnp.repeat(is_finite, len(ys)),
            lambda ys: jnp.isfinite(ys).all(axis=(1, 2)),
            jax.lax.stop_gradient(ys),
        )
    overflowed_here = steering((~is_finite).astype(jnp.int32))
    return ops.sum_over_devices(structure, overflowed_here) == 0
