"""The symmetrically normalised adjacency of GCN."""

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Float, Shaped

from gnnjax._arrays import Tensor, check_array, gated, masked, sum_dtype
from gnnjax.graph._check import count_edges, count_nodes
from gnnjax.graph._hops import hop_of
from gnnjax.ops._aggregate import aggregate
from gnnjax.ops._derivatives import divide
from gnnjax.ops._edges import masked_edges, without_self_loops
from gnnjax.ops._gather import gather
from gnnjax.ops._trim import receiver_rows


def gcn_weights(
    graph: jraph.GraphsTuple,
    *,
    edge_mask: Shaped[Tensor, " E"] | None = None,
    weighted_degrees: Float[Tensor, " N"] | None = None,
) -> Float[Array, " E"]:
    """Returns the edge weights of GCN's symmetrically normalised adjacency matrix.

    ```text
    weight_ij = A_ij / √(d_i d_j),    d_i = 1 + Σ_j A_ij
    ```

    The 1 stands for each node's self-loop, whose weight comes from `gcn_loop_weights`. Self-loops
    in the edge list get weight 0 and do not count in `d`. A full GCN propagation is
    `propagate(graph, x, gcn_weights(graph)) + gcn_loop_weights(graph)[:, None] * x`.

    Args:
        graph: The graph. `graph.edges` holds the non-negative weights `A`, as `[E]` or `[E, 1]`. If
            it is None, all weights are 1.
        edge_mask: Booleans `[E]`, False for the edges to leave out; or floats `[E]` that multiply
            `A`.
        weighted_degrees: For a sampled subgraph, each node's weighted in-degree `[N]` in the full
            graph, without self-loops. A node's sampled edges are then scaled up to stand for all of
            its edges. It is required for a graph from `trim`.

    Returns:
        The weights `[E]`.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((2, 1)), [0], [1], undirected=True, weights=[3.0])
        >>> print(gnnjax.ops.gcn_weights(graph))
        [0.75 0.75]
    """
    weights, sampled_degrees, degrees = _weigh_edges(graph, edge_mask, weighted_degrees)
    if weighted_degrees is not None:
        scales = divide(receiver_rows(graph, degrees), sampled_degrees)
        weights *= gather(graph, scales, at="receivers")
    # The 1 is added after the gathers, which give 0 on a trimmed graph's padding.
    at_senders = 1 + gather(graph, degrees)
    at_receivers = 1 + gather(graph, degrees, at="receivers")
    return weights / jnp.sqrt(at_senders * at_receivers)


def gcn_loop_weights(
    graph: jraph.GraphsTuple,
    *,
    edge_mask: Shaped[Tensor, " E"] | None = None,
    weighted_degrees: Float[Tensor, " N"] | None = None,
) -> Float[Array, " R"]:
    """Returns the self-loop weights `1 / d_i` of GCN's normalised adjacency matrix.

    They are the diagonal that goes with `gcn_weights`, where `d_i` is 1 plus the node's weighted
    in-degree.

    Args:
        graph: The graph, with optional edge weights `[E]` or `[E, 1]` in `graph.edges`.
        edge_mask: Booleans `[E]`, False for the edges to leave out; or floats `[E]` that multiply
            the edge weights.
        weighted_degrees: For a sampled subgraph, each node's weighted in-degree `[N]` in the full
            graph, without self-loops.

    Returns:
        The weights `[N]`. For a graph from `trim`, there is one for each receiver.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((2, 1)), [0], [1], undirected=True, weights=[3.0])
        >>> print(gnnjax.ops.gcn_loop_weights(graph))
        [0.25 0.25]
    """
    _, _, degrees = _weigh_edges(graph, edge_mask, weighted_degrees)
    return 1 / (1 + receiver_rows(graph, degrees))


def _weigh_edges(
    graph: jraph.GraphsTuple, edge_mask: Tensor | None, weighted_degrees: Tensor | None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the edges' weights, and the nodes' incoming weights here and in the whole graph.

    The weights [E] are `graph.edges`, or ones, times the mask, with 0 for self-loops. The second
    array [N] is their sum at each receiver. The third is `weighted_degrees`, or the second again if
    that is None.
    """
    weights = jnp.ones(count_edges(graph)) if graph.edges is None else graph.edges
    if getattr(weights, "shape", ())[1:] == (1,):
        weights = weights[:, 0]
    check_array("graph.edges, as edge weights,", weights, "floating-point", E=count_edges(graph))
    edges, _ = masked_edges(graph, edge_mask)
    is_counted = without_self_loops(graph, edges).with_plain_mask().mask
    weights = masked(is_counted, jnp.asarray(weights, sum_dtype(weights)))
    weights = gated(edge_mask, weights)
    degrees = aggregate(graph, lambda _, __, weight: weight, edge=weights)
    if weighted_degrees is None:  # this is the whole graph
        if hop_of(graph) is not None:
            raise ValueError(
                "a trimmed graph lacks the edges that its senders' degrees depend on, so pass "
                "weighted_degrees"
            )
        return weights, degrees, degrees
    check_array("weighted_degrees", weighted_degrees, "floating-point", N=count_nodes(graph))
    return weights, degrees, jnp.asarray(weighted_degrees, degrees.dtype)
