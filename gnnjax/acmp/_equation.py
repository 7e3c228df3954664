"""The paper's equation, and its solution."""

import dataclasses
from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jraph
from jaxtyping import Array, Bool, Float

from gnnjax import ops
from gnnjax._arrays import Scalar, Tensor, check_array, expand_to, masked
from gnnjax.acmp._arguments import (
    add_by_edge,
    broadcast_beta,
    broadcast_to_channels,
    broadcast_to_edges,
    cast_like_nodes,
    read_state,
    zero_self_loops,
)
from gnnjax.acmp._integrate import ATOL, MAX_STEPS, RTOL, integrate
from gnnjax.acmp._solvers import Split
from gnnjax.acmp._terms import (
    Coupling,
    Reaction,
    Term,
    check_time,
    make_reaction,
    make_term,
    react,
    read_start,
)
from gnnjax.graph import count_edges


def field(
    graph: jraph.GraphsTuple,
    weights: Float[Tensor, "..."] | Coupling,
    *,
    alpha: Scalar,
    delta: Scalar,
    beta: Scalar | Coupling = 0.0,
    reaction: Reaction | None = None,
    trapping: bool = False,
    t: Scalar = 0.0,
    x0: Float[Tensor, "N D"] | None = None,
    fused: bool = True,
) -> Float[Array, "N D"]:
    """Evaluates `dx/dt`, the right-hand side of the ACMP paper's equation, at the current state.

    With `j` ranging over the senders of node `i`'s incoming edges, and products taken per channel:

    ```text
    dx_i/dt = alpha * Σ_j (a_ij - beta_ij) (x_j - x_i) + delta * x_i (1 - x_i²)
    ```

    An edge attracts where `a > beta` and repels where `a < beta`. With `beta = delta = 0` this is
    GRAND's diffusion.

    If `weights`, `beta` or `reaction` is a function, it may declare further parameters named `x0`
    and `t`, and is then given those by keyword. `reaction` may also declare `graph`, whose nodes
    are `x`.

    Args:
        graph: A graph whose nodes are the state `x`, a dense array `[N, D]`.
        weights: The coupling `a`: an array `[E]` such as `ops.gcn_weights(graph)`; an array
            `[E, D]` for a weight per channel; or a function from the graph to either, such as a
            `GATCoupling`.
        alpha: The strength of the interaction: a scalar or an array `[D]`.
        delta: The strength of the double-well term: a scalar or an array `[D]`.
        beta: The repulsion, at least 0: a scalar; an array `[E]`, `[1, D]` or `[E, D]`; or a
            function from the graph to such an array.
        reaction: A function from `x` to an array `[N, D]` that replaces the double-well term
            `x (1 - x²)`.
        trapping: Whether to multiply the interaction by `(1 - x_i²)²`, which holds each feature in
            its well. It is meant for features in `[-1, 1]`.
        t: The time, which is passed to the functions that take it.
        x0: The initial state `[N, D]`, which is passed to the functions that take it. The default
            is `graph.nodes`, so pass it explicitly when you call `field` inside your own vector
            field.
        fused: If False, all edges are processed at once with plain gathers and scatters, in place
            of the fused kernel. The result is the same up to rounding, but takes more memory.

    Returns:
        The time derivative, `[N, D]`.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], senders=[1], receivers=[0])
        >>> print(gnnjax.acmp.field(graph, np.ones(1), alpha=1.0, delta=0.5, beta=0.25)[:, 0])
        [  1.5 -12. ]
    """
    check_time(t)
    x0 = read_start(graph, x0)
    rate = make_field(graph, weights, alpha, delta, beta, reaction, trapping, x0, fused)
    return cast_like_nodes(graph, rate(t, graph))


def solve(
    graph: jraph.GraphsTuple,
    weights: Float[Tensor, "..."] | Coupling,
    *,
    alpha: Scalar,
    delta: Scalar,
    beta: Scalar | Coupling = 0.0,
    reaction: Reaction | None = None,
    trapping: bool = False,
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
    """Solves the ACMP paper's equation from the initial state `graph.nodes` to the time `t1`.

    ```text
    dx_i/dt = alpha * Σ_j (a_ij - beta_ij) (x_j - x_i) + delta * x_i (1 - x_i²)
    ```

    `field` describes the equation in full, and `integrate` the solver's options. The solution is
    differentiable with respect to the initial state, the times, the coefficients, and any
    parameters that your functions close over.

    Args:
        graph: A graph whose nodes are the initial state `x(t0)`, a dense array `[N, D]`.
        weights: The coupling `a`: an array `[E]` such as `ops.gcn_weights(graph)`; an array
            `[E, D]`; or a function from the graph to either, such as a `GATCoupling`.
        alpha: The strength of the interaction: a scalar or an array `[D]`.
        delta: The strength of the double-well term: a scalar or an array `[D]`.
        beta: The repulsion, at least 0: a scalar; an array `[E]`, `[1, D]` or `[E, D]`; or a
            function from the graph to such an array.
        reaction: A function from `x` to an array `[N, D]` that replaces the double-well term. Like
            `weights` and `beta`, it gets `x(t0)` and the time if it has parameters named `x0` and
            `t`.
        trapping: Whether to multiply the interaction by `(1 - x_i²)²`, which holds each feature in
            its well.
        t0: The start time.
        t1: The final time.
        ts: Optional times, in order from `t0` to `t1`, at which to save the state.
        steps: Instead of `ts`, save the state after every step, and stop after this many.
        noise: An optional function `noise(t, graph)` that returns the scale of Itô noise. It
            requires `key` and `step_size`.
        key: The random key for the noise.
        solver: `"dopri5"`, `"euler"`, `"midpoint"`, `"rk4"`, `"split"` or a diffrax solver.
            `"split"` takes an Euler step for the interaction and then solves the double-well term
            exactly, so unlike `"euler"` it does not blow up when `delta` or `x` is large. It cannot
            be combined with `reaction`.
        step_size: The largest size of a fixed step. None means adaptive steps, which `"euler"`,
            `"rk4"` and `"split"` do not support.
        rtol: The relative tolerance of adaptive steps.
        atol: The absolute tolerance of adaptive steps.
        max_steps: The solve fails if it needs more than this many steps for each saved time.
        node_mask: Booleans `[N]`, False for padding nodes. They keep their initial state and do not
            affect the step sizes.
        controller: A diffrax step size controller, which replaces `rtol` and `atol`.
        adjoint: A diffrax adjoint. By default, gradients are backpropagated through the solver's
            steps with checkpointing.

    Returns:
        A `diffrax.Solution`. Its `.ys` holds the states `[times, N, D]`, so `.ys[-1]` is `x(t1)`. A
        failed solve raises no error: the states are NaN from the failure on, and `.result` says
        why.

    Examples:
        Two nodes that repel settle at ±√3.

        >>> graph = gnnjax.make_graph([[1.0], [-1.0]], [0], [1], undirected=True)
        >>> solution = gnnjax.acmp.solve(graph, np.zeros(2), alpha=1, delta=1, beta=1, t1=10)
        >>> print(solution.ys[-1, :, 0].round(2))
        [ 1.73 -1.73]
    """
    solver, delta = split_off_well(graph, solver, delta, reaction)
    x0 = read_masked_start(graph, node_mask)
    return integrate(
        graph,
        make_field(graph, weights, alpha, delta, beta, reaction, trapping, x0, fused=True),
        t0=t0,
        t1=t1,
        ts=ts,
        steps=steps,
        noise=noise,
        key=key,
        solver=solver,
        step_size=step_size,
        rtol=rtol,
        atol=atol,
        max_steps=max_steps,
        node_mask=node_mask,
        controller=controller,
        adjoint=adjoint,
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Field:
    """A field is the paper's equation with its checked coefficients, as a function of (t, graph).

    It is a pytree, so that a solve with new coefficients needs no new compilation.

    Attributes:
        varying: Those of "weights" (a) and "beta" that are functions of the state, by name.
        fixed: The rest of a - beta for each edge, and its sum over each node's incoming edges.
    """

    varying: dict[str, Term]
    fixed: tuple[jax.Array, jax.Array]
    reaction: Term | None
    alpha: jax.Array
    delta: jax.Array
    trapping: bool = dataclasses.field(metadata={"static": True})
    fused: bool = dataclasses.field(metadata={"static": True})

    def __call__(self, t: Scalar, graph: jraph.GraphsTuple) -> jax.Array:
        """Computes dx/dt at the state `graph.nodes`."""
        x = ops.store(read_state(graph))
        graph = graph._replace(nodes=x)
        net_weights, totals = self.fixed  # w = a - beta
        if self.varying:
            num_edges = net_weights.shape[0]
            for name, function in self.varying.items():
                term = function(graph, t, graph)
                term = broadcast_to_edges(f"{name}(graph)", term, num_edges, x)
                if name == "beta":
                    term = -term
                net_weights = add_by_edge(net_weights, term)
            net_weights, totals = _sum_incoming_weights(graph, net_weights)

        # Σ_j w_ij (x_j - x_i), with x_i taken out of the sum
        from_senders = ops.propagate(graph, x, net_weights, fused=self.fused)
        interaction = from_senders - expand_to(totals, 2) * x
        if self.trapping:
            interaction *= (1 - x * x) ** 2
        return ops.store(self.alpha * interaction + self.delta * react(self.reaction, t, graph))

    @property
    def causes(self) -> str:
        """Names the terms that can make a solve stiff or blow it up, for `integrate` to report."""
        advice = "lower beta or t1"
        if self.trapping:
            return (
                "turn trapping off, since outside [-1, 1] it is stiff and lets repulsion blow up; "
                f"or {advice}"
            )
        return advice


def _sum_incoming_weights(
    graph: jraph.GraphsTuple, weights: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the edges' weights with 0 for self-loops, and their sum at each receiver."""
    weights = zero_self_loops(graph, weights)  # a self-loop pulls by x_i - x_i, which is nothing
    totals = ops.aggregate(graph, lambda _, __, weight: weight, edge=weights)
    return weights, totals


def make_field(
    graph: jraph.GraphsTuple,
    weights: Any,
    alpha: Scalar,
    delta: Scalar,
    beta: Scalar | Coupling,
    reaction: Reaction | None,
    trapping: bool,
    x0: jax.Array,
    fused: bool,
) -> Field:
    """Checks the arguments of `field`, and computes once what does not depend on the state.

    `x0` is for the functions that name it.
    """
    x = read_state(graph)
    num_edges = count_edges(graph)
    if callable(beta):
        fixed = -broadcast_beta(0.0, num_edges, x)
    else:
        fixed = -broadcast_beta(beta, num_edges, x)
    if not callable(weights):
        fixed = add_by_edge(fixed, broadcast_to_edges("weights", weights, num_edges, x))
    terms = {"weights": weights, "beta": beta}
    varying = {name: make_term(name, term, x0=x0) for name, term in terms.items() if callable(term)}
    return Field(
        varying=varying,
        fixed=_sum_incoming_weights(graph, fixed),
        reaction=make_reaction(reaction, x0),
        alpha=broadcast_to_channels("alpha", alpha, x),
        delta=broadcast_to_channels("delta", delta, x),
        trapping=bool(trapping),
        fused=fused,
    )


def read_masked_start(graph: jraph.GraphsTuple, node_mask: Tensor | None) -> jax.Array:
    """Returns the state as a solve starts from it, with zeros where `node_mask` is False."""
    x0 = read_state(graph)
    if node_mask is not None:
        check_array("node_mask", node_mask, "boolean", N=x0.shape[0])
    return masked(node_mask, x0)


def split_off_well(
    graph: jraph.GraphsTuple,
    solver: str | diffrax.AbstractSolver,
    delta: Scalar,
    reaction: Reaction | None,
) -> tuple[str | diffrax.AbstractSolver, Scalar]:
    """Moves the double well from the field into the solver, if that is "split".

    Returns:
        The solver, and the delta that is left to the field.
    """
    if solver != "split":
        return solver, delta
    if reaction is not None:
        raise ValueError("solver 'split' solves the double well exactly, so it takes no reaction")
    return Split(broadcast_to_channels("delta", delta, read_state(graph))), 0.0
