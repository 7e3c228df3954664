"""The paper's equation."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jraph
from jaxtyping import Array, Float

from gnnjax import ops
from gnnjax._arrays import Scalar, Tensor
from gnnjax.acmp._arguments import (
    checked_beta,
    like_nodes,
    per_channel,
    per_edge,
    state_of,
    without_loops,
)
from gnnjax.graph import count_edges

Coupling = Callable[[jraph.GraphsTuple], Tensor]


def field(
    graph: jraph.GraphsTuple,
    weights: Float[Tensor, " E"] | Coupling,
    *,
    alpha: Scalar,
    delta: Scalar,
    beta: Scalar = 0.0,
    trapping: bool = False,
    fused: bool = True,
) -> Float[Array, "N D"]:
    """The paper's dx/dt at the state `graph.nodes`.

    With j over the senders of node i's incoming edges, and products taken per channel::

        dx_i/dt = alpha * Σ_j (a_ij - beta_ij) (x_j - x_i) + delta * x_i (1 - x_i²)

    An edge attracts where a > beta and repels where a < beta. With beta = delta = 0 this is GRAND.

    Args:
        graph: Its nodes are x.
        weights: a: an array such as `ops.gcn_weights(graph)`, or a function from the graph to one,
            such as a `GATCoupling`.
        alpha: The interaction's strength: one number, or one a channel.
        delta: The double well's strength: one number, or one a channel.
        beta: The repulsion, at least 0: one number, or one an edge.
        trapping: Multiply the interaction by (1 - x_i²)², which holds a feature in its well.
        fused: False takes all the edges at once, with plain gathers and scatters.

    Example:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], senders=[1], receivers=[0])
        >>> print(gnnjax.acmp.field(graph, np.ones(1), alpha=1.0, delta=0.5, beta=0.25)[:, 0])
        [  1.5 -12. ]
    """
    return like_nodes(
        graph, make_field(graph, weights, alpha, delta, beta, trapping, fused)(0, graph)
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Field:
    """The equation with its checked coefficients. As a pytree it keeps a solve compiled."""

    coupling: Coupling | None
    forces: tuple[jax.Array, jax.Array]  # of a - beta; or of -beta alone, if a follows the state
    alpha: jax.Array
    delta: jax.Array
    trapping: bool = dataclasses.field(metadata={"static": True})
    fused: bool = dataclasses.field(metadata={"static": True})

    def __call__(self, t: Scalar, graph: jraph.GraphsTuple) -> jax.Array:
        x = ops.store(state_of(graph))
        w, totals = self.forces
        if self.coupling is not None:
            a = self.coupling(graph._replace(nodes=x))
            w, totals = _forces(graph, per_edge("weights(graph)", a, w.shape[0], x.dtype) + w)
        # Σ_j w_ij (x_j - x_i), with x_i taken out of the sum
        interaction = ops.propagate(graph, x, w, fused=self.fused) - totals[:, None] * x
        if self.trapping:
            interaction *= (1 - x * x) ** 2
        return ops.store(self.alpha * interaction + self.delta * double_well(x))


def _forces(graph: jraph.GraphsTuple, w: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The edges' weights, and each node's total. A loop pulls by x_i - x_i, so it is left out."""
    w = without_loops(graph, w)
    return w, ops.aggregate(graph, lambda _, __, weight: weight, edge=w)


def make_field(
    graph: jraph.GraphsTuple,
    weights: Any,
    alpha: Scalar,
    delta: Scalar,
    beta: Scalar,
    trapping: bool,
    fused: bool,
) -> Field:
    x, num_edges = state_of(graph), count_edges(graph)
    fixed = -checked_beta(beta, num_edges, x.dtype)
    if not callable(weights):
        fixed = fixed + per_edge("weights", weights, num_edges, x.dtype)
    return Field(
        coupling=weights if callable(weights) else None,
        forces=_forces(graph, fixed),
        alpha=per_channel("alpha", alpha, x),
        delta=per_channel("delta", delta, x),
        trapping=bool(trapping),
        fused=fused,
    )


def double_well(x: jax.Array) -> jax.Array:
    return x * (1 - x * x)
