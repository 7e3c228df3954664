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
    """Computes each graph's Dirichlet energy, which falls to 0 as the node features over-smooth.

    ```text
    energy = (1 / N) Σ_ij a_ij ‖x_i - x_j‖²
    ```

    The sum runs over directed edges, so an undirected edge counts twice.

    Args:
        graph: A graph or a batch of `G` graphs, whose nodes are `x`, a dense array `[N, D]`.
        weights: The non-negative edge weights `a`: `[E]`, or `[E, D]` for a weight per channel.
            None means all ones.
        fused: If False, all edges are processed at once with plain gathers and scatters, in place
            of the fused kernel. The result is the same up to rounding, but takes more memory.

    Returns:
        An array `[G]`.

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
    """Computes each graph's free energy, of which the ACMP equation is the gradient flow.

    Summed over all channels:

    ```text
    energy = (alpha / 4) Σ_ij (a_ij - beta_ij) (x_i - x_j)² + (delta / 4) Σ_i (1 - x_i²)²
    ```

    If `a - beta` is symmetric, `field` is the negative gradient of this energy, so the energy never
    increases along a solution.

    Args:
        graph: A graph or a batch of `G` graphs, whose nodes are `x`, a dense array `[N, D]`.
        weights: The coupling `a`: `[E]`, or `[E, D]` for a weight per channel.
        alpha: The strength of the interaction: a scalar or an array `[D]`.
        delta: The strength of the double-well term: a scalar or an array `[D]`.
        beta: The repulsion, at least 0: a scalar, or an array `[E]`, `[1, D]` or `[E, D]`.
        fused: If False, all edges are processed at once with plain gathers and scatters, in place
            of the fused kernel. The result is the same up to rounding, but takes more memory.

    Returns:
        An array `[G]`.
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
