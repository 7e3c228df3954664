"""The equation that the authors' code solves, which is not the paper's."""

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jaxtyping import Array, Float, Shaped

from gnnjax import ops
from gnnjax._arrays import Scalar, Tensor, check_array, gated, masked, sum_dtype
from gnnjax.acmp._arguments import (
    broadcast_beta,
    broadcast_to_channels,
    cast_like_nodes,
    read_state,
    zero_self_loops,
)
from gnnjax.acmp._terms import Reaction, check_time, make_reaction, react, read_start
from gnnjax.graph import count_edges, count_nodes


def authors_field(
    graph: jraph.GraphsTuple,
    weights: Float[Tensor, " E"],
    loop_weights: Float[Tensor, " N"],
    *,
    alpha: Scalar,
    delta: Scalar,
    beta: Scalar = 0.0,
    reaction: Reaction | None = None,
    source: Float[Tensor, "N D"] | None = None,
    edge_mask: Shaped[Tensor, " E"] | None = None,
    t: Scalar = 0.0,
    x0: Float[Tensor, "N D"] | None = None,
    fused: bool = True,
) -> Float[Array, "N D"]:
    """Evaluates `dx/dt` as the ACMP authors' code defines it, which differs from the paper.

    With `j` ranging over the senders of node `i`'s incoming edges and, once, `i` itself:

    ```text
    dx_i/dt = alpha * (Σ_j (a_ij - beta) x_j - x_i) + delta * x_i (1 - x_i²) + source_i
    ```

    Even without the source term, it equals `field` only if each row of `a - beta` sums to 1. Get
    the weights from `authors_coupling`, and solve the equation with `integrate`.

    Args:
        graph: A graph whose nodes are the state `x`, a dense array `[N, D]`.
        weights: The coupling `a_ij` of each edge, `[E]`. Self-loops in the edge list are ignored.
        loop_weights: The coupling `a_ii` of each node with itself, `[N]`.
        alpha: The strength of the interaction: a scalar or an array `[D]`.
        delta: The strength of the double-well term: a scalar or an array `[D]`.
        beta: The repulsion, a non-negative scalar that is subtracted from every `a_ij` and `a_ii`.
        reaction: A function from `x` to an array `[N, D]` that replaces the double-well term
            `x (1 - x²)`. It may also take `graph`, `x0` and `t`, as in `field`.
        source: An optional source term `[N, D]`. The authors use a learned multiple of `x(0)`.
        edge_mask: Booleans or floats `[E]` that multiply each edge's `beta`. Pass the same mask to
            `authors_coupling`.
        t: The time, which is passed to a `reaction` that takes it.
        x0: The initial state `[N, D]`, which is passed to a `reaction` that takes it. The default
            is `graph.nodes`.
        fused: If False, all edges are processed at once with plain gathers and scatters, in place
            of the fused kernel. The result is the same up to rounding, but takes more memory.

    Returns:
        The time derivative, `[N, D]`.
    """
    x = read_state(graph)
    check_time(t)
    reaction = make_reaction(reaction, read_start(graph, x0))
    check_array("loop_weights", loop_weights, "floating-point", N=x.shape[0])
    if callable(beta) or np.ndim(beta) != 0:
        raise ValueError(
            "beta must be one number in the authors' equation, since it also applies to self-loops"
        )
    check_array("weights", weights, "floating-point", E=count_edges(graph))
    beta = broadcast_beta(beta, 1, x)
    net_weights = jnp.asarray(weights, x.dtype) - gated(edge_mask, beta.repeat(count_edges(graph)))
    own_weights = jnp.asarray(loop_weights, x.dtype) - beta - 1  # the 1 is the equation's - x_i
    from_senders = ops.propagate(graph, x, zero_self_loops(graph, net_weights), fused=fused)
    interaction = from_senders + own_weights[:, None] * x
    rate = broadcast_to_channels("alpha", alpha, x) * interaction
    reaction_rate = react(reaction, t, graph._replace(nodes=x))
    rate = rate + broadcast_to_channels("delta", delta, x) * reaction_rate
    if source is not None:
        check_array("source", source, "floating-point", N=x.shape[0], D=x.shape[1])
        rate = rate + jnp.asarray(source, x.dtype)
    return cast_like_nodes(graph, rate)


def authors_coupling(
    graph: jraph.GraphsTuple,
    queries: Float[Tensor, "N H W"],
    keys: Float[Tensor, "N H W"],
    *,
    shifted: bool = False,
    edge_mask: Shaped[Tensor, " E"] | None = None,
) -> tuple[Float[Array, " E"], Float[Array, " N"]]:
    """Computes the attention weights that the ACMP authors' code uses, for `authors_field`.

    An edge's score is the dot product of its receiver's query and its sender's key, divided by
    `√W`. The scores are made positive by squareplus, normalised over each *sender's* outgoing edges
    and self-loop, and averaged over the heads.

    Args:
        graph: The graph. Only its structure is used.
        queries: The nodes' queries `[N, H, W]`, for `H` heads of width `W`.
        keys: The nodes' keys `[N, H, W]`.
        shifted: Whether to subtract each graph's largest score first, as the authors do. Unlike
            with a softmax, this changes the result.
        edge_mask: Booleans `[E]`, False for the edges to leave out; or floats `[E]` that multiply
            the scores after squareplus.

    Returns:
        A pair of the edges' weights `[E]` and the self-loops' weights `[N]`.
    """
    check_array("queries", queries, "floating-point", N=count_nodes(graph), H=None, W=None)
    num_nodes, heads, width = queries.shape
    check_array("keys", keys, "floating-point", N=num_nodes, H=heads, W=width)
    dtype = sum_dtype(queries, keys)
    queries = jnp.asarray(queries, dtype)
    keys = jnp.asarray(keys, dtype)

    def score(query: Tensor, key: Tensor) -> jax.Array:
        """Returns the scaled dot product of each row and head."""
        return (query * key).sum(axis=-1) / width**0.5

    edge_scores = score(ops.gather(graph, queries, at="receivers"), ops.gather(graph, keys))
    loop_scores = score(queries, keys)
    if shifted:
        highest = _find_highest_score(graph, edge_scores, loop_scores, edge_mask)[:, None]
        edge_scores = edge_scores - ops.gather(graph, highest, at="receivers")
        loop_scores = loop_scores - highest
    # Each node has one self-loop, in `loop_scores`, so any in the edge list is left out.
    edge_scores = gated(edge_mask, zero_self_loops(graph, _squareplus(edge_scores)))
    loop_scores = _squareplus(loop_scores)

    outgoing = ops.aggregate(graph, lambda _, __, score: score, edge=edge_scores, at="senders")
    totals = loop_scores + outgoing
    weights = (edge_scores / ops.gather(graph, totals)).mean(axis=1)
    loop_weights = (loop_scores / totals).mean(axis=1)
    return weights, loop_weights


def _squareplus(z: jax.Array) -> jax.Array:
    """Computes (z + √(z² + 4)) / 2, in a form that does not cancel to 0 for negative z."""
    return jnp.exp(jnp.arcsinh(z / 2))


def _find_highest_score(
    graph: jraph.GraphsTuple,
    edge_scores: jax.Array,
    loop_scores: jax.Array,
    edge_mask: Tensor | None,
) -> jax.Array:
    """Returns for each node the largest score of any edge, self-loop and head in its graph.

    `edge_scores` [E, H] and `loop_scores` [N, H] give [N]. Edges whose mask is 0 are left out.
    """
    loop_highest = loop_scores.max(axis=1)
    # A maximum over no edges is 0, which could pass for a score. As an excess over the receiver's
    # self-loop, 0 changes nothing.
    excess = edge_scores.max(axis=1) - ops.gather(graph, loop_highest, at="receivers")
    if edge_mask is not None:
        excess = masked(edge_mask.astype(bool), excess)
    node_excess = ops.aggregate(graph, lambda _, __, excess: excess, edge=excess, reduce="max")
    node_highest = loop_highest + jnp.maximum(node_excess, 0)

    graph_ends = jnp.cumsum(graph.n_node)
    node_ids = jnp.arange(len(node_highest), dtype=graph_ends.dtype)
    graph_ids = jnp.searchsorted(graph_ends, node_ids, side="right")
    graph_highest = ops.pool(graph, node_highest, reduce="max")
    return graph_highest[jnp.minimum(graph_ids, len(graph.n_node) - 1)]
