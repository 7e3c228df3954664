"""The paper's equation."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Float

from gnnjax import ops
from gnnjax._arrays import Scalar, Tensor, check_array, expand_to
from gnnjax.acmp._arguments import (
    add_by_edge,
    checked_beta,
    like_nodes,
    per_channel,
    per_edge,
    state_of,
    without_loops,
)
from gnnjax.graph import count_edges

Coupling = Callable[[jraph.GraphsTuple], Tensor]
Reaction = Callable[[jax.Array], Tensor]


def field(
    graph: jraph.GraphsTuple,
    weights: Float[Tensor, "..."] | Coupling,
    *,
    alpha: Scalar,
    delta: Scalar,
    beta: Scalar | Coupling = 0.0,
    reaction: Reaction | None = None,
    trapping: bool = False,
    fused: bool = True,
) -> Float[Array, "N D"]:
    """The paper's dx/dt at the state `graph.nodes`.

    With j over the senders of node i's incoming edges, and products taken per channel::

        dx_i/dt = alpha * Σ_j (a_ij - beta_ij) (x_j - x_i) + delta * x_i (1 - x_i²)

    An edge attracts where a > beta and repels where a < beta. With beta = delta = 0 this is GRAND.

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
        fused: False takes all the edges at once, with plain gathers and scatters.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], senders=[1], receivers=[0])
        >>> print(gnnjax.acmp.field(graph, np.ones(1), alpha=1.0, delta=0.5, beta=0.25)[:, 0])
        [  1.5 -12. ]
    """
    rate = make_field(graph, weights, alpha, delta, beta, reaction, trapping, fused)
    return like_nodes(graph, rate(0, graph))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Field:
    """The equation with its checked coefficients. As a pytree it keeps a solve compiled."""

    varying: dict[str, Coupling]  # those of a and beta that follow the state
    forces: tuple[jax.Array, jax.Array]  # of the rest of a - beta
    reaction: Reaction | None
    alpha: jax.Array
    delta: jax.Array
    trapping: bool = dataclasses.field(metadata={"static": True})
    fused: bool = dataclasses.field(metadata={"static": True})

    def __call__(self, t: Scalar, graph: jraph.GraphsTuple) -> jax.Array:
        x = ops.store(state_of(graph))
        w, totals = self.forces
        if self.varying:
            for name, function in self.varying.items():
                term = per_edge(f"{name}(graph)", function(graph._replace(nodes=x)), w.shape[0], x)
                w = add_by_edge(w, -term if name == "beta" else term)
            w, totals = _forces(graph, w)
        # Σ_j w_ij (x_j - x_i), with x_i taken out of the sum
        interaction = ops.propagate(graph, x, w, fused=self.fused) - expand_to(totals, 2) * x
        if self.trapping:
            interaction *= (1 - x * x) ** 2
        return ops.store(self.alpha * interaction + self.delta * react(self.reaction, x))


def _forces(graph: jraph.GraphsTuple, w: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The edges' weights, and each node's total. A loop pulls by x_i - x_i, so it is left out."""
    w = without_loops(graph, w)
    return w, ops.aggregate(graph, lambda _, __, weight: weight, edge=w)


def make_field(
    graph: jraph.GraphsTuple,
    weights: Any,
    alpha: Scalar,
    delta: Scalar,
    beta: Scalar | Coupling,
    reaction: Reaction | None,
    trapping: bool,
    fused: bool,
) -> Field:
    x, num_edges = state_of(graph), count_edges(graph)
    fixed = -checked_beta(0.0 if callable(beta) else beta, num_edges, x)
    if not callable(weights):
        fixed = add_by_edge(fixed, per_edge("weights", weights, num_edges, x))
    terms = {"weights": weights, "beta": beta}
    return Field(
        varying={name: term for name, term in terms.items() if callable(term)},
        forces=_forces(graph, fixed),
        reaction=reaction,
        alpha=per_channel("alpha", alpha, x),
        delta=per_channel("delta", delta, x),
        trapping=bool(trapping),
        fused=fused,
    )


def react(reaction: Reaction | None, x: jax.Array) -> jax.Array:
    """By default, the double well."""
    if reaction is None:
        return x * (1 - x * x)
    if not callable(reaction):
        raise TypeError(f"reaction must be a function of the state, got {reaction!r}")
    rate = reaction(x)
    check_array("reaction(x)", rate, "floating-point", N=x.shape[0], D=x.shape[1])
    return jnp.asarray(rate, x.dtype)
