"""The call of diffrax that solves a packed problem, and its derivatives.

`solve_piece` chooses how the piece is differentiated:

    the user's adjoint, if it has forward mode    that adjoint, for every derivative
    no adjoint, and our adaptive Dopri5           the gradient replays a tape: see `_replay`
    otherwise                                     the user's adjoint, or diffrax's checkpointing

The last two give only gradients, so `_modes` takes other derivatives from `diffrax.DirectAdjoint`.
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

from gnnjax._arrays import masked, steering
from gnnjax.acmp._modes import call_in_every_mode
from gnnjax.acmp._noise import WithNoise
from gnnjax.acmp._replay import Recorder, Tape, pull_back
from gnnjax.acmp._solvers import Dopri5, FixedSteps, RootMeanSquare
from gnnjax.acmp._times import CheckedTimes, find_direction

_REVERSE_ONLY = diffrax.RecursiveCheckpointAdjoint | diffrax.BacksolveAdjoint
_STEP_COUNTS = ("num_steps", "num_accepted_steps", "num_rejected_steps")
_CACHE_BYTES = 2**23

# The kept states [times, N, D], and then what has no derivative: diffrax's result, the step counts,
# and whether the solve reached each time.
Outcome = tuple[jax.Array, tuple[Any, dict[str, Any], jax.Array]]


class SolverSettings(eqx.Module):
    """These are the checked arguments of `integrate` that say how to step."""

    solver: diffrax.AbstractSolver
    controller: diffrax.AbstractStepSizeController | None
    adjoint: diffrax.AbstractAdjoint | None
    step_size: Any
    rtol: Any
    atol: Any
    max_steps: int


class Piece(eqx.Module):
    """A piece is the problem of solving from the state `x0` at the time `t0` to the time `t1`.

    Attributes:
        field: From `(t, graph)` to dx/dt, with the state and the rate packed as [N, D].
        noise: From `(t, graph)` to the noise's scale, packed likewise; or None.
        key: The noise's random key.
        structure: The graph without its state.
        row_mask: [N], False for padding, which stands still; or None.
        ts: The times before `t1` at which the state is kept too. There may be none.
    """

    field: Callable
    noise: Callable | None
    key: Any
    structure: jraph.GraphsTuple
    row_mask: Any
    x0: jax.Array
    t0: jax.Array
    ts: jax.Array
    t1: jax.Array
    settings: SolverSettings

    @property
    def args(self) -> tuple:
        """Returns the `args` that diffrax passes on to `_compute_rate`."""
        return self.field, self.structure, self.row_mask

    @property
    def direction(self) -> jax.Array:
        """Returns 1 or -1. diffrax multiplies all times by it, so that its own always increase."""
        return find_direction(self.t0, self.t1)

    @property
    def max_steps(self) -> int:
        """Returns the most steps of the whole solve, which is the setting for each kept time."""
        return self.settings.max_steps * (len(self.ts) + 1)


def solve_piece(piece: Piece) -> Outcome:
    """Solves a piece so that gradients are fast, and other derivatives work too."""
    adjoint = piece.settings.adjoint
    solver = piece.settings.solver
    if adjoint is not None and not isinstance(adjoint, _REVERSE_ONLY):
        return _read_outcome(piece, _run_diffrax(piece, adjoint))
    piece = _hoist_closure(piece)
    if adjoint is None and isinstance(solver, Dopri5) and solver.adaptive:
        return call_in_every_mode(_solve_with_replay, _solve_with_direct_adjoint, piece)
    return call_in_every_mode(_solve_with_reverse_adjoint, _solve_with_direct_adjoint, piece)


def solve_keeping_each_step(piece: Piece) -> tuple[jax.Array, Outcome]:
    """Tries up to `max_steps` steps, and returns the time and the state after each accepted one.

    Running out of steps is no failure. The rows that are left over repeat the last one.
    """
    solution = _run_diffrax(piece, _choose_reverse_adjoint(piece), each_step=True)
    _, (result, counts, _) = _read_outcome(piece, solution)
    out_of_steps = result == diffrax.RESULTS.max_steps_reached
    result = diffrax.RESULTS.where(out_of_steps, diffrax.RESULTS.successful, result)
    # Row 0 is the start, which is used only if no step was accepted.
    rows = jnp.minimum(jnp.arange(piece.max_steps) + 1, counts["num_accepted_steps"])
    ts = jnp.asarray(solution.ts)[rows]
    ys = jnp.asarray(solution.ys)[rows]
    reached = jnp.full(len(ts), result == diffrax.RESULTS.successful)
    return ts, (ys, (result, counts, reached))


def _hoist_closure(piece: Piece) -> Piece:
    """Traces the piece's field and noise, so that the arrays they close over become its leaves.

    A custom derivative rule reaches only its arguments, and a field may close over weights.
    """

    def hoist(function: Callable) -> Callable:
        """Returns the function as a pytree, whose leaves are all the arrays that it reads."""
        args = (function, piece.structure, piece.row_mask)
        traced = jax.make_jaxpr(lambda t, x: _compute_rate(t, x, args))(piece.t0, piece.x0)
        return jax.tree_util.Partial(_TracedField(traced.jaxpr), traced.consts)

    piece = dataclasses.replace(piece, field=hoist(piece.field))
    if piece.noise is None:
        return piece
    return dataclasses.replace(piece, noise=hoist(piece.noise))


@dataclasses.dataclass(frozen=True, eq=False)
class _TracedField:
    """A traced field is a field's jaxpr, which takes what the field closed over as an argument."""

    jaxpr: Any

    def __call__(self, constants: list, t: Any, graph: jraph.GraphsTuple) -> jax.Array:
        """Evaluates dx/dt at the time `t` and the state `graph.nodes`."""
        t = jnp.asarray(t, graph.nodes.dtype)
        (rate,) = jax.core.eval_jaxpr(self.jaxpr, constants, t, graph.nodes)
        return rate


def _solve_with_direct_adjoint(piece: Piece) -> Outcome:
    """Solves a piece with the slow adjoint that has every derivative."""
    return _read_outcome(piece, _run_diffrax(piece, diffrax.DirectAdjoint()))


def _solve_with_reverse_adjoint(piece: Piece) -> Outcome:
    """Solves a piece with one of diffrax's adjoints that have only gradients."""
    return _read_outcome(piece, _run_diffrax(piece, _choose_reverse_adjoint(piece)))


def _choose_reverse_adjoint(piece: Piece) -> diffrax.AbstractAdjoint:
    """Returns the user's adjoint, or else diffrax's checkpointing one."""
    if piece.settings.adjoint is not None:
        return piece.settings.adjoint
    return diffrax.RecursiveCheckpointAdjoint(_checkpoints(piece))


@eqx.filter_custom_vjp
def _solve_with_replay(piece: Piece) -> Outcome:
    """Solves a piece by adaptive Dopri5, with a gradient that replays the accepted steps."""
    # Nothing differentiates this loop, and `ForwardMode` makes it a plain `while_loop`.
    return _read_outcome(piece, _run_diffrax(_remove_overflow_guard(piece), diffrax.ForwardMode()))


@_solve_with_replay.def_fwd
def _record_tape(_: Any, piece: Piece) -> tuple[Outcome, Tape]:
    """Solves a piece as `_solve_with_replay` does, and also returns the tape of its steps.

    The tape holds the number and the times of the accepted steps, and the states at some of them.
    The first argument, Equinox's `perturbed`, is not used.
    """
    solution: Any = _run_diffrax(_remove_overflow_guard(piece), diffrax.ForwardMode(), record=True)
    _, tape = solution.controller_state
    return _read_outcome(piece, solution), tape


@_solve_with_replay.def_bwd
def _replay_tape(tape: Tape, cotangents: Outcome, perturbed: Any, piece: Piece) -> Piece:
    """Computes the gradient with respect to a piece, by taking its accepted steps again.

    Args:
        tape: The record of those steps' times and of some of their states, from `_record_tape`.
        cotangents: The outcome's cotangents. Only the kept states' is read, and None means zeros.
        perturbed: A `Piece` of booleans, True for each leaf that needs a gradient.
        piece: The piece that was solved.

    Returns:
        A `Piece` with the gradients of the perturbed leaves, and None for the others. `x0` and `ts`
        get their gradients whatever `perturbed` says.
    """
    # x0 and ts are no parameters of a step, so `pull_back` gives their gradients apart.
    is_parameter = dataclasses.replace(perturbed, x0=False, ts=False)
    parameters, constants = eqx.partition(piece, is_parameter)
    direction = piece.direction

    def take_step(index: jax.Array, x: jax.Array, parameters: Piece) -> tuple[jax.Array, Any]:
        """Takes the accepted step of this index again, and returns its end and interpolation."""
        piece = eqx.combine(parameters, constants)

        def read_time(index: jax.Array) -> jax.Array:
            """Reads a time off the tape. The shift is 0, but gives `piece.t0` its gradient."""
            return tape.times[index] + (direction * piece.t0 - tape.times[0])

        next_index = index + 1
        t0 = read_time(index)
        t1 = read_time(next_index)
        # The last step ends at `piece.t1`, which thereby gets its gradient.
        t1 = jnp.where(index == tape.num_steps - 1, direction * piece.t1, t1)
        solver = Dopri5()
        term = diffrax.ODETerm(_compute_rate)
        span = (direction * t0, direction * t1)
        solver_state = solver.init(term, *span, x, piece.args)
        next_x, _, dense, *_ = solver.step(term, *span, x, piece.args, solver_state, False)
        with jax.default_matmul_precision("highest"):
            return next_x, solver.interpolation_cls(t0=t0, t1=t1, **dense)

    cotangent, _ = cotangents
    if cotangent is None:  # which is how Equinox passes a zero
        cotangent = jnp.zeros((len(piece.ts) + 1, *piece.x0.shape), piece.x0.dtype)
    x0_gradient, gradients, ts_gradient = pull_back(
        take_step, tape, parameters, direction * piece.ts, cotangent
    )
    return dataclasses.replace(gradients, x0=x0_gradient, ts=direction * ts_gradient)


def _remove_overflow_guard(piece: Piece) -> Piece:
    """Gives the piece a plain Dopri5, since a replay never differentiates a rejected step."""
    return eqx.tree_at(lambda piece: piece.settings.solver, piece, Dopri5())


def _checkpoints(piece: Piece) -> int:
    """Returns how many states a gradient may keep. It computes the others again.

    That is 16, or up to 128 while they fit in a processor's cache, and at most `max_steps`.
    """
    state_bytes = piece.x0.size * piece.x0.dtype.itemsize
    if isinstance(state_bytes, int):
        num_fitting = _CACHE_BYTES // max(state_bytes, 1)
    else:  # a symbolic size, as under `jax.export`
        num_fitting = 0
    return min(int(np.clip(num_fitting, 16, 128)), piece.max_steps)


def _read_outcome(piece: Piece, solution: diffrax.Solution) -> Outcome:
    """Takes the saved states, the result and the step counts from a piece's diffrax solution."""
    counts = {name: solution.stats[name] for name in _STEP_COUNTS}
    succeeded = solution.result == diffrax.RESULTS.successful
    # A solve that fails saves its last time and state in the next row, and infinity in the rest.
    was_saved = jnp.asarray(solution.ts)[: len(piece.ts)] == piece.ts
    reached = jnp.append(was_saved | succeeded, succeeded)
    return jnp.asarray(solution.ys), (solution.result, counts, reached)


def _run_diffrax(
    piece: Piece, adjoint: diffrax.AbstractAdjoint, *, each_step: bool = False, record: bool = False
) -> diffrax.Solution:
    """Calls `diffeqsolve` on a piece, and reports a failure in the solution's `result`.

    It saves the state at `ts` and `t1`, or with `each_step` at `t0` and after every step. The steps
    follow the settings' `controller`, or else their `step_size`, or else their tolerances. In the
    last case only, `record` makes the second part of the controller's state a `Tape`.
    """
    settings = piece.settings
    first_step = None
    if settings.controller is not None:
        controller = settings.controller
        if settings.step_size is not None:
            first_step = piece.direction * settings.step_size
    elif settings.step_size is not None:
        controller = FixedSteps(settings.step_size)
    else:
        controller = _make_adaptive_controller(piece)
        if record:
            num_slots = max(2, _checkpoints(piece))  # the first state's, and one to work in
            controller = Recorder(controller, num_slots, piece.max_steps)

    if each_step:
        saveat = diffrax.SaveAt(t0=True, steps=True)
    elif len(piece.ts) == 0:
        saveat = diffrax.SaveAt(t1=True, controller_state=record)
    else:
        saveat = diffrax.SaveAt(ts=piece.ts, t1=True, controller_state=record)
        adjoint = CheckedTimes(adjoint, piece.direction * piece.ts)

    solver = settings.solver
    if piece.noise is not None:
        args = (piece.noise, piece.structure, piece.row_mask)
        solver = WithNoise(solver, jax.tree_util.Partial(_compute_rate, args=args), piece.key)
    with jax.default_matmul_precision("highest"):  # the interpolations have matrix products
        return diffrax.diffeqsolve(
            diffrax.ODETerm(_compute_rate),
            solver,
            piece.t0,
            piece.t1,
            first_step,
            piece.x0,
            piece.args,
            saveat=saveat,
            stepsize_controller=controller,
            adjoint=adjoint,
            max_steps=piece.max_steps,
            throw=False,
        )


def _make_adaptive_controller(piece: Piece) -> diffrax.AbstractStepSizeController:
    """Makes the controller that holds the error of the real nodes within `rtol` and `atol`."""
    dtype = piece.x0.dtype
    real_fraction = None
    if piece.row_mask is not None:
        real_fraction = steering(piece.row_mask.astype(dtype).mean())
    # A state that overflows shrinks the step without end; this stops it long before max_steps.
    duration = jax.lax.stop_gradient(jnp.abs(piece.t1 - piece.t0))
    smallest_step = duration * min(1e-12, float(jnp.finfo(dtype).eps))
    return diffrax.PIDController(
        piece.settings.rtol,
        piece.settings.atol,
        dtmin=smallest_step,
        force_dtmin=False,
        norm=RootMeanSquare(real_fraction, piece.structure),
    )


def _compute_rate(t: Any, x: Any, args: tuple) -> jax.Array:
    """Computes dx/dt as diffrax asks for it, with zeros for padding. `args` is `Piece.args`."""
    field, structure, row_mask = args
    with jax.default_matmul_precision("highest"):  # or the step control would chase the rounding
        rate = field(t, structure._replace(nodes=x))
    return masked(row_mask, rate)
