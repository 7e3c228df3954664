"""One diffrax solve, from one kept time to the next, and its derivatives."""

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
from gnnjax.acmp._modes import in_every_mode
from gnnjax.acmp._replay import Recorder, Tape, pull_back
from gnnjax.acmp._solvers import Dopri5, FixedSteps, RootMeanSquare

_REVERSE_ONLY = diffrax.RecursiveCheckpointAdjoint | diffrax.BacksolveAdjoint
_AT_THE_END = diffrax.SaveAt(t1=True)
_STEP_COUNTS = ("num_steps", "num_accepted_steps", "num_rejected_steps")

Outcome = tuple[jax.Array, tuple[Any, dict[str, Any]]]  # x(t1); the result, and the step counts


class Settings(eqx.Module):
    solver: diffrax.AbstractSolver
    controller: diffrax.AbstractStepSizeController | None
    adjoint: diffrax.AbstractAdjoint | None
    step_size: Any
    rtol: Any
    atol: Any
    max_steps: int


class Piece(eqx.Module):
    field: Callable
    structure: jraph.GraphsTuple
    node_mask: Any
    x0: jax.Array
    t0: jax.Array
    t1: jax.Array
    settings: Settings

    @property
    def args(self) -> tuple:
        return self.field, self.structure, self.node_mask


def solve_piece(piece: Piece) -> Outcome:
    settings, solver = piece.settings, piece.settings.solver
    if not isinstance(settings.adjoint, _REVERSE_ONLY | None):
        return _outcome(_solve(piece, settings.adjoint))
    # What the field closes over must be an argument too.
    traced = jax.make_jaxpr(lambda t, x: _rate(t, x, piece.args))(piece.t0, piece.x0)
    piece = dataclasses.replace(
        piece, field=jax.tree_util.Partial(_Traced(traced.jaxpr), traced.consts)
    )
    replays = settings.adjoint is None and isinstance(solver, Dopri5) and solver.adaptive
    return in_every_mode(_replayed if replays else _reverse, _direct, piece)


def each_step(piece: Piece) -> tuple[jax.Array, Outcome]:
    """The time and the state after each of `max_steps` steps. Running out of them is no failure."""
    adjoint = piece.settings.adjoint or diffrax.RecursiveCheckpointAdjoint(_checkpoints(piece))
    solution = _solve(piece, adjoint, diffrax.SaveAt(t0=True, steps=True))
    _, (result, counts) = _outcome(solution)
    results = diffrax.RESULTS
    result = results.where(result == results.max_steps_reached, results.successful, result)
    rows = jnp.minimum(jnp.arange(piece.settings.max_steps) + 1, counts["num_accepted_steps"])
    return jnp.asarray(solution.ts)[rows], (jnp.asarray(solution.ys)[rows], (result, counts))


@dataclasses.dataclass(frozen=True, eq=False)
class _Traced:
    jaxpr: Any

    def __call__(self, constants: list, t: Any, graph: jraph.GraphsTuple) -> jax.Array:
        t = jnp.asarray(t, graph.nodes.dtype)
        return jax.core.eval_jaxpr(self.jaxpr, constants, t, graph.nodes)[0]


def _direct(piece: Piece) -> Outcome:
    return _outcome(_solve(piece, diffrax.DirectAdjoint()))


def _reverse(piece: Piece) -> Outcome:
    adjoint = piece.settings.adjoint or diffrax.RecursiveCheckpointAdjoint(_checkpoints(piece))
    return _outcome(_solve(piece, adjoint))


@eqx.filter_custom_vjp
def _replayed(piece: Piece) -> Outcome:
    return _outcome(_solve(_uncapped(piece), diffrax.ForwardMode()))


@_replayed.def_fwd
def _record(_: Any, piece: Piece) -> tuple[Outcome, Tape]:
    solution = _solve(
        _uncapped(piece), diffrax.ForwardMode(), diffrax.SaveAt(t1=True, controller_state=True)
    )
    state: Any = solution.controller_state
    return _outcome(solution), state[1]


@_replayed.def_bwd
def _replay(tape: Tape, cotangents: Outcome, perturbed: Any, piece: Piece) -> Piece:
    wanted = dataclasses.replace(perturbed, x0=False)
    moved, fixed = eqx.partition(piece, wanted)

    def step(index: jax.Array, x: jax.Array, moved: Piece) -> jax.Array:
        piece = eqx.combine(moved, fixed)
        # The steps move with t0, and the last one ends at t1.
        t0, t1 = (tape.times[i] + (piece.t0 - tape.times[0]) for i in (index, index + 1))
        t1 = jnp.where(index == tape.length - 1, piece.t1, t1)
        solver, term = Dopri5(), diffrax.ODETerm(_rate)
        first = solver.init(term, t0, t1, x, piece.args)
        return solver.step(term, t0, t1, x, piece.args, first, False)[0]

    cotangent = jnp.zeros_like(piece.x0) if cotangents[0] is None else cotangents[0]
    d_x0, gradient = pull_back(step, tape, moved, cotangent)
    return dataclasses.replace(gradient, x0=d_x0)


def _uncapped(piece: Piece) -> Piece:
    """A rejected step may overflow, since no gradient goes through it."""
    return eqx.tree_at(lambda piece: piece.settings.solver, piece, Dopri5())


def _checkpoints(piece: Piece) -> int:
    """Sixteen, or more while they fit in a cache. Further steps are computed again."""
    size = piece.x0.size * piece.x0.dtype.itemsize
    fitting = 2**23 // max(size, 1) if isinstance(size, int) else 0
    return min(int(np.clip(fitting, 16, 128)), piece.settings.max_steps)


def _outcome(solution: diffrax.Solution) -> Outcome:
    counts = {name: solution.stats[name] for name in _STEP_COUNTS}
    return jnp.asarray(solution.ys)[0], (solution.result, counts)


def _solve(
    piece: Piece, adjoint: diffrax.AbstractAdjoint, saveat: diffrax.SaveAt = _AT_THE_END
) -> diffrax.Solution:
    settings, dtype = piece.settings, piece.x0.dtype
    controller, first_step = settings.controller, None
    if controller is not None:
        first_step = settings.step_size
    elif settings.step_size is not None:
        controller = FixedSteps(settings.step_size)
    else:
        mask = piece.node_mask
        real_share = None if mask is None else steering(mask.astype(dtype).mean())
        # A state that overflows shrinks the step without end; this stops it long before max_steps.
        span = jax.lax.stop_gradient(piece.t1 - piece.t0)
        controller = diffrax.PIDController(
            settings.rtol,
            settings.atol,
            dtmin=span * min(1e-12, float(jnp.finfo(dtype).eps)),
            force_dtmin=False,
            norm=RootMeanSquare(real_share, piece.structure),
        )
        if saveat.controller_state:
            controller = Recorder(controller, max(2, _checkpoints(piece)), settings.max_steps)
    return diffrax.diffeqsolve(
        diffrax.ODETerm(_rate),
        settings.solver,
        piece.t0,
        piece.t1,
        first_step,
        piece.x0,
        piece.args,
        saveat=saveat,
        stepsize_controller=controller,
        adjoint=adjoint,
        max_steps=settings.max_steps,
        throw=False,
    )


def _rate(t: Any, x: Any, args: tuple) -> jax.Array:
    field, structure, node_mask = args
    with jax.default_matmul_precision("highest"):  # or the step control would chase the rounding
        rate = field(t, structure._replace(nodes=x))
    return masked(node_mask, rate)
