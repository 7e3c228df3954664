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
    """The paper's dx/dt at the state `graph.nodes`.

    With j over the senders of node i's incoming edges, and products taken per channel::

        dx_i/dt = alpha * Σ_j (a_ij - beta_ij) (x_j - x_i) + delta * x_i (1 - x_i²)

    An edge attracts where a > beta and repels where a < beta. With beta = delta = 0 this is GRAND.

    After its first argument, a function among `weights`, `beta` and `reaction` may name `x0` and
    `t`, and a reaction `graph` too, whose nodes are x. It then gets them by keyword.

    Args:
        graph: Its nodes are x.
        weights: a: an array [E] such as `ops.gcn_weights(graph)`, or [E, D] for a weight a channel;
            or a function from the graph to either, such as a `GATCoupling`.
        alpha: The interaction's strength: one number, or one a channel.
        delta: The double well's strength: one number, or one a channel.
        beta: The repulsion, at least 0: one number, one an edge [E], one a channel [1, D], or
            [E, D]; or a function from the graph to such an array.
        reaction: A function from x to [N, D], which takes the place of the double well x (1 - x²).
        trapping: Multiply the interaction by (1 - x_i²)², which holds a feature in its well.
        t: The time, for the functions that name it.
        x0: The state at the start, for the functions that name it. By default `graph.nodes`, so
            pass it from a field of your own.
        fused: False takes all the edges at once, with plain gathers and scatters.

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
    """Solves `field` from x(t0) = `graph.nodes` to the time `t1`.

    `weights`, `alpha`, `delta`, `beta`, `reaction` and `trapping` are as in `field`. The other
    arguments and the result are as in `integrate`: `.ys[-1]` is x(t1), or NaN if the solve failed.
    A function that names `x0` gets x(t0). Gradients reach that, the times, the coefficients, and
    whatever the functions among them close over.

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
                "turn trapping off, which beyond ±1 is stiff and lets repulsion blow up; "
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
