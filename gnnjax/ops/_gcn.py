"""The symmetrically normalised adjacency of GCN."""

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Float

from gnnjax._arrays import check_array, masked, sum_dtype
from gnnjax.graph._check import count_edges
from gnnjax.ops._aggregate import aggregate
from gnnjax.ops._edges import edges_of
from gnnjax.ops._gather import gather


def gcn_weights(graph: jraph.GraphsTuple) -> Float[Array, " E"]:
    """A_ij / √(d_i d_j) for each edge, where d is 1 plus a node's incoming weight.

    A is `graph.edges`, non-negative and of shape [E] or [E, 1], or ones if that is None. A node's
    loop is counted once, as that 1: a loop in the edge list gets weight 0.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((2, 1)), [0], [1], undirected=True, weights=[3.0])
        >>> print(gnnjax.ops.gcn_weights(graph))
        [0.75 0.75]
    """
    weights, degrees = _weights_and_degrees(graph)
    return weights / jnp.sqrt(gather(graph, degrees) * gather(graph, degrees, at="receivers"))


def gcn_loop_weights(graph: jraph.GraphsTuple) -> Float[Array, " N"]:
    """1 / d_i for each node: the diagonal that goes with `gcn_weights`.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((2, 1)), [0], [1], undirected=True, weights=[3.0])
        >>> print(gnnjax.ops.gcn_loop_weights(graph))
        [0.25 0.25]
    """
    return 1 / _weights_and_degrees(graph)[1]


def _weights_and_degrees(graph: jraph.GraphsTuple) -> tuple[jax.Array, jax.Array]:
    weights = jnp.ones(count_edges(graph)) if graph.edges is None else graph.edges
    if getattr(weights, "shape", ())[1:] == (1,):
        weights = weights[:, 0]
    check_array("graph.edges, as edge weights,", weights, "floating-point", E=count_edges(graph))
    edges = edges_of(graph)
    weights = masked(edges.senders != edges.receivers, jnp.asarray(weights, sum_dtype(weights)))
    return weights, 1 + aggregate(graph, lambda _, __, weight: weight, edge=weights)
