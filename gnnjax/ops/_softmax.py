"""The softmax over a node's incoming edges."""

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Bool, Float

from gnnjax._arrays import Tensor, check_array, check_rows, sum_dtype
from gnnjax.graph._check import count_nodes
from gnnjax.ops._blocks import take
from gnnjax.ops._edges import edges_of, masked


def edge_softmax(
    graph: jraph.GraphsTuple,
    logits: Float[Tensor, " E *H"],
    *,
    edge_mask: Bool[Tensor, " E"] | None = None,
) -> Float[Array, " E *H"]:
    """Normalises `logits` over the incoming edges of each receiver.

    A masked edge, or one with logit -inf, gets weight 0 and gradient 0, even when all of a node's
    edges are masked.

    Args:
        graph: Gives the receivers and the number of nodes.
        logits: A row for each edge. Further axes, such as heads, are independent.
        edge_mask: False for the edges to leave out.

    Example:
        >>> graph = gnnjax.make_graph(np.zeros((3, 1)), senders=[1, 2, 0], receivers=[0, 0, 1])
        >>> print(gnnjax.ops.edge_softmax(graph, np.array([1000.0, 1000.0, -5.0])))
        [0.5 0.5 1. ]
    """
    receivers = edges_of(graph).receivers
    check_rows("logits", logits, E=len(receivers))
    if edge_mask is not None:
        check_array("edge_mask", edge_mask, "boolean", E=len(receivers))
    narrow = jnp.asarray(logits)
    wide = masked(edge_mask, narrow.astype(sum_dtype(narrow)), -jnp.inf)
    absent = jnp.full((count_nodes(graph), *wide.shape[1:]), -jnp.inf, wide.dtype)
    return softmax_with_loops(wide, absent, receivers)[0].astype(narrow.dtype)


def softmax_with_loops(
    logits: jax.Array, loop_logits: jax.Array, receivers: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The weights of the edges, and of one more term at each node."""
    largest = jax.lax.stop_gradient(loop_logits).at[receivers].max(jax.lax.stop_gradient(logits))
    shift = finite_shift(largest)
    edges, loops = jnp.exp(logits - take(shift, receivers)), jnp.exp(loop_logits - shift)
    total = nonzero(loops.at[receivers].add(edges))
    return edges / take(total, receivers), loops / total


def finite_shift(largest: jax.Array) -> jax.Array:
    """What to subtract before exp, such that a node with no terms gets 0 and not NaN."""
    return jnp.where(largest == -jnp.inf, 0, largest)


def nonzero(total: jax.Array) -> jax.Array:
    return jnp.where(total == 0, 1, total)
