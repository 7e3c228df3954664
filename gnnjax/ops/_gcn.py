"""The symmetrically normalised adjacency of GCN."""

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Float

from gnnjax._arrays import check_array, sum_dtype
from gnnjax.graph._check import count_nodes
from gnnjax.ops._blocks import at_senders, take
from gnnjax.ops._edges import edges_of


def gcn_weights(graph: jraph.GraphsTuple) -> Float[Array, " E"]:
    """A_ij / √(d_i d_j) for each edge, where d is 1 plus a node's incoming weight.

    A is `graph.edges`, non-negative and of shape [E] or [E, 1], or ones if that is None. A node's
    loop is counted once, as that 1: a loop in the edge list gets weight 0.

    Example:
        >>> graph = gnnjax.make_graph(np.ones((2, 1)), [0], [1], undirected=True, weights=[3.0])
        >>> print(gnnjax.ops.gcn_weights(graph))
        [0.75 0.75]
    """
    return gcn_weights_and_loops(graph)[0]


def gcn_weights_and_loops(graph: jraph.GraphsTuple) -> tuple[jax.Array, jax.Array]:
    senders, receivers = edges = edges_of(graph)
    weights = jnp.ones(len(senders)) if graph.edges is None else graph.edges
    if getattr(weights, "shape", ())[1:] == (1,):
        weights = weights[:, 0]
    check_array("graph.edges, as edge weights,", weights, "floating-point", E=len(senders))
    weights = jnp.where(senders != receivers, jnp.asarray(weights, sum_dtype(weights)), 0)
    degree = 1 + jax.ops.segment_sum(weights, receivers, count_nodes(graph))
    return weights / jnp.sqrt(at_senders(edges, degree) * take(degree, receivers)), 1 / degree
