"""Energies of a state, for each graph of a batch."""

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Float

from gnnjax._arrays import Scalar, Tensor
from gnnjax.acmp._arguments import checked_beta, like_nodes, per_channel, per_edge, state_of
from gnnjax.ops._blocks import Inputs, sum_messages
from gnnjax.ops._edges import edges_of


def dirichlet_energy(
    graph: jraph.GraphsTuple, weights: Float[Tensor, " E"] | None = None, *, fused: bool = True
) -> Float[Array, " graphs"]:
    """(1 / N) Σ_ij a_ij ‖x_i - x_j‖² over each graph's edges, which falls to 0 as x over-smooths.

    Args:
        graph: Its nodes are x. An undirected pair is two edges, and so counts twice.
        weights: a, not negative. None means ones.
        fused: Work in blocks of edges. Pass False for forward-mode derivatives.

    Example:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], [0], [1], undirected=True)
        >>> print(gnnjax.acmp.dirichlet_energy(graph))
        [4.]
    """
    x, num_edges = state_of(graph), len(edges_of(graph).senders)
    weights = jnp.ones(num_edges) if weights is None else weights
    tension = _tension(graph, x, per_edge("weights", weights, num_edges, x.dtype), fused)
    sizes = jnp.maximum(jnp.asarray(graph.n_node, x.dtype), 1)
    return like_nodes(graph, _sum_by_graph(graph, tension) / sizes)


def free_energy(
    graph: jraph.GraphsTuple,
    weights: Float[Tensor, " E"],
    *,
    alpha: Scalar,
    delta: Scalar,
    beta: Scalar = 0.0,
    fused: bool = True,
) -> Float[Array, " graphs"]:
    """(alpha / 4) Σ_ij (a_ij - beta_ij) (x_i - x_j)² + (delta / 4) Σ_i (1 - x_i²)², all channels.

    Where a - beta is symmetric, `field` is minus its gradient, so it never rises along a solve.
    The arguments are those of `field`.
    """
    x, num_edges = state_of(graph), len(edges_of(graph).senders)
    net = per_edge("weights", weights, num_edges, x.dtype) - checked_beta(beta, num_edges, x.dtype)
    energy = per_channel("alpha", alpha, x) * _tension(graph, x, net, fused)
    energy = energy + per_channel("delta", delta, x) * (1 - x * x) ** 2
    return like_nodes(graph, _sum_by_graph(graph, energy) / 4)


def _tension(graph: jraph.GraphsTuple, x: jax.Array, weights: jax.Array, fused: bool) -> jax.Array:
    return sum_messages(_squared_gap, Inputs(x, x, weights), edges_of(graph), len(x), fused=fused)


def _squared_gap(rows: Inputs) -> jax.Array:
    return rows.edge[:, None] * (rows.sender - rows.receiver) ** 2


def _sum_by_graph(graph: jraph.GraphsTuple, values: jax.Array) -> jax.Array:
    num_graphs = len(graph.n_node)
    owner = jnp.repeat(jnp.arange(num_graphs), graph.n_node, total_repeat_length=len(values))
    return jax.ops.segment_sum(values.sum(axis=1), owner, num_graphs)
