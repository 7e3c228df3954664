"""The paper's equation."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Float

from gnnjax._arrays import Scalar, Tensor
from gnnjax.acmp._arguments import checked_beta, like_nodes, per_channel, per_edge, state_of
from gnnjax.acmp._coupling import GATCoupling, scores_of
from gnnjax.ops._attention import attend_on_average
from gnnjax.ops._edges import edges_of, masked
from gnnjax.ops._propagate import weighted_sum
from gnnjax.ops._tiles import Tiles, tile, tiled_sum, worth_tiling
from gnnjax.ops._tuned import materialize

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
        fused: Work in blocks of edges. Pass False for forward-mode derivatives.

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
class _Fixed:
    """Edge weights a - beta with each node's total, worked out once and not at each stage."""

    weights: jax.Array
    totals: jax.Array
    tiles: tuple[Tiles, Tiles] | None = None

    @classmethod
    def of(cls, graph: jraph.GraphsTuple, weights: jax.Array) -> "_Fixed":
        senders, receivers = edges_of(graph)
        weights = masked(senders != receivers, weights)  # a loop pulls by x_i - x_i
        return cls(weights, jax.ops.segment_sum(weights, receivers, len(graph.nodes)))

    def interaction(self, graph: jraph.GraphsTuple, x: jax.Array, fused: bool) -> jax.Array:
        if self.tiles is None:
            neighbours = weighted_sum(x, self.weights, edges_of(graph), len(x), fused)
        else:
            neighbours = tiled_sum(x, self.tiles)
        return neighbours - self.totals[:, None] * x


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Field:
    """The equation with its checked coefficients. As a pytree it suits every diffrax adjoint."""

    coupling: Coupling | None  # None if it is an array, and so part of `fixed`
    fixed: _Fixed
    alpha: jax.Array
    delta: jax.Array
    trapping: bool = dataclasses.field(metadata={"static": True})
    fused: bool = dataclasses.field(metadata={"static": True})

    def __call__(self, t: Scalar, graph: jraph.GraphsTuple) -> jax.Array:
        store = materialize if self.fused else jnp.asarray
        x = store(state_of(graph))
        # The interaction is linear in its values. With alpha inside, only x is kept for gradients.
        interaction = self._interaction(graph._replace(nodes=x), self.alpha * x)
        if self.trapping:
            interaction = interaction * (1 - x * x) ** 2
        return store(interaction + self.delta * double_well(x))

    def for_many_calls(self, graph: jraph.GraphsTuple) -> "Field":
        edges, (num_nodes, width) = edges_of(graph), graph.nodes.shape
        if self.coupling is not None or not self.fused or not worth_tiling(edges, width):
            return self
        fixed = dataclasses.replace(self.fixed, tiles=tile(edges, self.fixed.weights, num_nodes))
        return dataclasses.replace(self, fixed=fixed)

    def _interaction(self, graph: jraph.GraphsTuple, values: jax.Array) -> jax.Array:
        if self.coupling is None:
            return self.fixed.interaction(graph, values, self.fused)
        if isinstance(self.coupling, GATCoupling):
            scores = scores_of(self.coupling, graph)
            mixed = attend_on_average(scores, values, self.fixed.weights, fused=self.fused)
            return mixed - (1 + self.fixed.totals[:, None]) * values  # attention totals 1
        num_edges = len(self.fixed.weights)
        weights = per_edge("weights(graph)", self.coupling(graph), num_edges, values.dtype)
        return _Fixed.of(graph, weights + self.fixed.weights).interaction(graph, values, self.fused)


def make_field(
    graph: jraph.GraphsTuple,
    weights: Any,
    alpha: Scalar,
    delta: Scalar,
    beta: Scalar,
    trapping: bool,
    fused: bool,
) -> Field:
    x, num_edges = state_of(graph), len(edges_of(graph).senders)
    fixed = -checked_beta(beta, num_edges, x.dtype)
    if not callable(weights):
        fixed = fixed + per_edge("weights", weights, num_edges, x.dtype)
    return Field(
        coupling=weights if callable(weights) else None,
        fixed=_Fixed.of(graph, fixed),
        alpha=per_channel("alpha", alpha, x),
        delta=per_channel("delta", delta, x),
        trapping=bool(trapping),
        fused=fused,
    )


def double_well(x: jax.Array) -> jax.Array:
    return x * (1 - x * x)
