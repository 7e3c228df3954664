"""The paper's equation, solved."""

from typing import Any

import diffrax
import jraph
from jaxtyping import Bool, Float

from gnnjax._arrays import Scalar, Tensor
from gnnjax.acmp._arguments import per_channel, state_of
from gnnjax.acmp._field import Coupling, Reaction, make_field
from gnnjax.acmp._integrate import ATOL, MAX_STEPS, RTOL, integrate
from gnnjax.acmp._solvers import Split


def solve(
    graph: jraph.GraphsTuple,
    weights: Float[Tensor, "..."] | Coupling,
    *,
    alpha: Scalar,
    delta: Scalar,
    beta: Scalar | Coupling = 0.0,
    reaction: Reaction | None = None,
    trapping: bool = False,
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
    """Solves `field` from x(0) = `graph.nodes` to the time `t1`.

    `weights`, `alpha`, `delta`, `beta`, `reaction` and `trapping` are as in `field`. The other
    arguments and the result are as in `integrate`: `.ys[-1]` is x(t1), or NaN if the solve failed.
    Gradients reach x(0), `t1`, the coefficients, and whatever the functions among them close over.

    `solver` may also be "split": each step is Euler's for the interaction, and then exact for the
    double well. Unlike "euler", it does not blow up when the wells are deep or x is large.

    Examples:
        Two nodes that repel settle at ±√3.

        >>> graph = gnnjax.make_graph([[1.0], [-1.0]], [0], [1], undirected=True)
        >>> solution = gnnjax.acmp.solve(graph, np.zeros(2), alpha=1, delta=1, beta=1, t1=10)
        >>> print(solution.ys[-1, :, 0].round(2))
        [ 1.73 -1.73]
    """
    solver, delta = split_off_well(graph, solver, delta, reaction)
    return integrate(
        graph,
        make_field(graph, weights, alpha, delta, beta, reaction, trapping, fused=True),
        t1=t1,
        ts=ts,
        steps=steps,
        solver=solver,
        step_size=step_size,
        rtol=rtol,
        atol=atol,
        max_steps=max_steps,
        node_mask=node_mask,
        controller=controller,
        adjoint=adjoint,
    )


def split_off_well(
    graph: jraph.GraphsTuple,
    solver: str | diffrax.AbstractSolver,
    delta: Scalar,
    reaction: Reaction | None,
) -> tuple[str | diffrax.AbstractSolver, Scalar]:
    """The solver, and the delta that is left to the field."""
    if solver != "split":
        return solver, delta
    if reaction is not None:
        raise ValueError("solver 'split' solves the double well exactly, so it takes no reaction")
    return Split(per_channel("delta", delta, state_of(graph))), 0.0
