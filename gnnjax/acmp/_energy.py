"""Energies of a state, for each graph of a batch."""

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Float

from gnnjax import ops
from gnnjax._arrays import Scalar, Tensor, expand_to
from gnnjax.acmp._arguments import (
    add_by_edge,
    broadcast_beta,
    broadcast_to_channels,
    broadcast_to_edges,
    cast_like_nodes,
    read_state,
)
from gnnjax.graph import count_edges


def dirichlet_energy(
    graph: jraph.GraphsTuple, weights: Float[Tensor, "..."] | None = None, *, fused: bool = True
) -> Float[Array, " graphs"]:
    """(1 / N) Σ_ij a_ij ‖x_i - x_j‖² over each graph's edges, which falls to 0 as x over-smooths.

    Args:
        graph: Its nodes are x. An undirected pair is two edges, and so counts twice.
        weights: a, not negative: [E], or [E, D] for a weight a channel. None means ones.
        fused: False takes all the edges at once, with plain gathers and scatters.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], [0], [1], undirected=True)
        >>> print(gnnjax.acmp.dirichlet_energy(graph))
        [4.]
    """
    x = read_state(graph)
    num_edges = count_edges(graph)
    if weights is None:
        weights = jnp.ones(num_edges)
    weights = broadcast_to_edges("weights", weights, num_edges, x)
    energy = _sum_squared_differences(graph, x, weights, fused)
    return cast_like_nodes(graph, ops.pool(graph, energy.sum(axis=1), reduce="mean"))


def free_energy(
    graph: jraph.GraphsTuple,
    weights: Float[Tensor, "..."],
    *,
    alpha: Scalar,
    delta: Scalar,
    beta: Scalar = 0.0,
    fused: bool = True,
) -> Float[Array, " graphs"]:
    """(alpha / 4) Σ_ij (a_ij - beta_ij) (x_i - x_j)² + (delta / 4) Σ_i (1 - x_i²)², all channels.

    Where a - beta is symmetric, `field` is minus its gradient, so it never rises along a solve.

    Args:
        graph: Its nodes are x.
        weights: a: [E], or [E, D] for a weight a channel.
        alpha: Multiplies the edges' part: one number, or one a channel.
        delta: Multiplies the double well's part: one number, or one a channel.
        beta: Is taken from a: one number, [E], [1, D] or [E, D].
        fused: False takes all the edges at once, with plain gathers and scatters.
    """
    x = read_state(graph)
    num_edges = count_edges(graph)
    weights = broadcast_to_edges("weights", weights, num_edges, x)
    net_weights = add_by_edge(weights, -broadcast_beta(beta, num_edges, x))
    alpha = broadcast_to_channels("alpha", alpha, x)
    edge_energy = alpha * _sum_squared_differences(graph, x, net_weights, fused)
    well_energy = broadcast_to_channels("delta", delta, x) * (1 - x * x) ** 2
    energy = edge_energy + well_energy
    return cast_like_nodes(graph, ops.pool(graph, energy.sum(axis=1), reduce="sum") / 4)


def _sum_squared_differences(
    graph: jraph.GraphsTuple, x: jax.Array, weights: jax.Array, fused: bool
) -> jax.Array:
    """Computes Σ_j w_ij (x_j - x_i)² over each node's incoming edges, for each channel."""

    def square_difference(sender: jax.Array, receiver: jax.Array, weight: jax.Array) -> jax.Array:
        """Returns each edge's weight times the squared difference of its endpoints."""
        return expand_to(weight, 2) * (sender - receiver) ** 2

    return ops.aggregate(graph, square_difference, sender=x, receiver=x, edge=weights, fused=fused)
