"""The equations of GAT and GATv2. They differ only in the score of an edge j -> i."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Float, Shaped

from gnnjax import ops
from gnnjax._arrays import Scalar, Tensor
from gnnjax.gat._arguments import Arguments, checked


class Scores(NamedTuple):
    """The values z [N, H, D] that nodes send, and `score` with the tables that it reads."""

    z: jax.Array
    score: Callable[[Any, Any, Any], jax.Array]
    sender: jax.Array
    receiver: jax.Array


def static(graph: jraph.GraphsTuple, given: Arguments) -> Scores:
    """e_ij = LeakyReLU(a_sender · z_j + a_receiver · z_i + score_bias + edge_ij @ edge_kernel)"""
    w = given.weights
    z = ops.project(graph.nodes, w["kernel"], **given.dropout("input"), fused=given.fused)
    as_sender, as_receiver = ops.dot_by_head(z, [w["a_sender"], w["a_receiver"]])
    if "score_bias" in w:
        as_receiver += w["score_bias"][None]

    def score(sender: jax.Array, receiver: jax.Array, edge: jax.Array | None) -> jax.Array:
        total = sender + receiver if edge is None else sender + receiver + edge @ w["edge_kernel"]
        return jnp.where(total > 0, total, given.negative_slope * total)

    return Scores(z, score, as_sender, as_receiver)


def dynamic(graph: jraph.GraphsTuple, given: Arguments) -> Scores:
    """e_ij = a · LeakyReLU(z_j + h_i @ receiver_kernel + receiver_bias + edge_ij @ edge_kernel)"""
    w = given.weights
    kernels = jnp.concatenate([w["kernel"], w["receiver_kernel"]], axis=-1)  # one mask for both
    projected = ops.project(graph.nodes, kernels, **given.dropout("input"), fused=given.fused)
    z, as_receiver = jnp.split(projected, 2, axis=-1)
    if "sender_bias" in w:
        z += w["sender_bias"][None]
    if "receiver_bias" in w:
        as_receiver += w["receiver_bias"][None]

    def score(sender: jax.Array, receiver: jax.Array, edge: jax.Array | None) -> jax.Array:
        total = sender + receiver
        if edge is not None:
            total += jnp.tensordot(edge, w["edge_kernel"], axes=1)
        return (w["a"][None] * jnp.where(total > 0, total, given.negative_slope * total)).sum(-1)

    return Scores(z, score, z, as_receiver)


# Inlined, so that prediction by layers can tell the nodes' steps from the edges'.
@partial(jax.jit, static_argnums=0, inline=True)
def output(kind: Callable, graph: jraph.GraphsTuple, given: Arguments) -> jax.Array:
    """out_i = Σ_j softmax_j(e_ij) z_j"""
    z, score, sender, receiver = kind(given.widened(graph), given)
    value_key, value_rate = given.dropout("value").values()
    out = ops.attend(
        graph,
        score,
        ops.dropout(z, key=value_key, rate=value_rate),
        sender=sender,
        receiver=receiver,
        **given.softmax_options(),
        fused=given.fused,
    )
    return out.astype(graph.nodes.dtype)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Attention:
    """The attention weights of a GAT layer with `H` heads.

    Without dropout, the weights of a node's incoming edges and of its self-loop sum to 1 in each
    head.

    Attributes:
        edges: The weight of each edge, `[E, H]`, in the graph's edge order. With `self_loops=True`,
            self-loops in the edge list get 0 here.
        loops: Each node's weight on itself, `[N, H]`. It is zero with `self_loops=False`.
    """

    edges: jax.Array
    loops: jax.Array


@partial(jax.jit, static_argnums=0)
def weights_of(kind: Callable, graph: jraph.GraphsTuple, given: Arguments) -> Attention:
    """softmax_j(e_ij)"""
    _, score, sender, receiver = kind(given.widened(graph), given)
    options = given.softmax_options()
    both = ops.attention_weights(graph, score, sender=sender, receiver=receiver, **options)
    return Attention(*(weights.astype(graph.nodes.dtype) for weights in both))


def layer(
    graph: jraph.GraphsTuple,
    kernel: Float[Tensor, "F H D"],
    a_sender: Float[Tensor, "H D"],
    a_receiver: Float[Tensor, "H D"],
    *,
    score_bias: Float[Tensor, " H"] | None = None,
    edge_kernel: Float[Tensor, "Fe H"] | None = None,
    self_loops: bool = True,
    negative_slope: float = 0.2,
    edge_mask: Shaped[Tensor, " E"] | None = None,
    key: jax.Array | None = None,
    input_dropout: Scalar = 0.0,
    attention_dropout: Scalar = 0.0,
    value_dropout: Scalar = 0.0,
    fused: bool = True,
) -> jraph.GraphsTuple:
    """Applies a graph attention layer (Veličković et al., ICLR 2018, arXiv 1710.10903).

    For each head, with `j` ranging over the senders of node `i`'s incoming edges and `i` itself:

    ```text
    z_i   = h_i @ kernel
    e_ij  = LeakyReLU(a_receiver · z_i + a_sender · z_j + score_bias + edge_ij @ edge_kernel)
    out_i = Σ_j softmax_j(e_ij) z_j
    ```

    Args:
        graph: A graph with node features `h` of shape `[N, F]`, dense or sparse.
        kernel: The projection `[F, H, D]` to `H` heads of width `D`.
        a_sender: The attention vectors `[H, D]` for the sender.
        a_receiver: The attention vectors `[H, D]` for the receiver.
        score_bias: An optional bias `[H]` inside the LeakyReLU, as in the authors' code.
        edge_kernel: Optional weights `[Fe, H]` that add the edge features `graph.edges` to the
            score. The features of a node's self-loop are the mean over its incoming edges.
        self_loops: Whether each node also attends to itself. It does so exactly once: self-loops in
            the edge list are then ignored.
        negative_slope: The slope of the LeakyReLU for negative inputs.
        edge_mask: Booleans `[E]`, False for the edges to leave out; or non-negative floats `[E]`
            that multiply each edge's `exp(e_ij)`. The gradient with respect to a float mask gives
            an edge attribution.
        key: The random key for all three kinds of dropout. None turns dropout off.
        input_dropout: The dropout rate on the input features, with a separate mask for each head.
        attention_dropout: The dropout rate on the attention weights, after the softmax.
        value_dropout: The dropout rate on the projected features, after the scores are computed.
        fused: If False, all edges are processed at once with plain gathers and scatters, in place
            of the fused kernel. The result is the same up to rounding, but takes more memory.

    Returns:
        The graph, with its nodes replaced by the output `[N, H, D]`. No output bias or activation
        is applied, and the heads are not combined.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0], [5.0]], [0], [1], undirected=True)
        >>> kernel, a = np.ones((1, 1, 1)), np.zeros((1, 1))
        >>> print(gnnjax.gat.layer(graph, kernel, a, a).nodes[:, 0, 0])
        [2. 2. 5.]
    """
    weights = _static_weights(kernel, a_sender, a_receiver, score_bias, edge_kernel)
    rates = (input_dropout, attention_dropout, value_dropout)
    given = checked(graph, weights, self_loops, negative_slope, edge_mask, key, rates, fused)
    return graph._replace(nodes=output(static, graph, given))


def attention(
    graph: jraph.GraphsTuple,
    kernel: Float[Tensor, "F H D"],
    a_sender: Float[Tensor, "H D"],
    a_receiver: Float[Tensor, "H D"],
    *,
    score_bias: Float[Tensor, " H"] | None = None,
    edge_kernel: Float[Tensor, "Fe H"] | None = None,
    self_loops: bool = True,
    negative_slope: float = 0.2,
    edge_mask: Shaped[Tensor, " E"] | None = None,
    key: jax.Array | None = None,
    input_dropout: Scalar = 0.0,
    attention_dropout: Scalar = 0.0,
) -> Attention:
    """Returns the attention weights that `layer` applies for the same arguments and key.

    Args:
        graph: A graph with node features `[N, F]`, dense or sparse.
        kernel: The projection `[F, H, D]` to `H` heads of width `D`.
        a_sender: The attention vectors `[H, D]` for the sender.
        a_receiver: The attention vectors `[H, D]` for the receiver.
        score_bias: An optional bias `[H]` inside the LeakyReLU.
        edge_kernel: Optional weights `[Fe, H]` that add the edge features `graph.edges` to the
            score.
        self_loops: Whether each node also attends to itself. It does so exactly once: self-loops in
            the edge list are then ignored.
        negative_slope: The slope of the LeakyReLU for negative inputs.
        edge_mask: Booleans `[E]`, False for the edges to leave out; or non-negative floats `[E]`
            that multiply each edge's term in the softmax.
        key: The random key for dropout. None turns dropout off.
        input_dropout: The dropout rate on the input features, with a separate mask for each head.
        attention_dropout: The dropout rate on the attention weights, after the softmax.

    Returns:
        The weights of the edges `[E, H]` and of the self-loops `[N, H]`.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], senders=[1], receivers=[0])
        >>> kernel, a = np.ones((1, 1, 1)), np.zeros((1, 1))
        >>> weights = gnnjax.gat.attention(graph, kernel, a, a)
        >>> print(weights.edges[:, 0], weights.loops[:, 0])
        [0.5] [0.5 1. ]
    """
    weights = _static_weights(kernel, a_sender, a_receiver, score_bias, edge_kernel)
    rates = (input_dropout, attention_dropout)
    given = checked(graph, weights, self_loops, negative_slope, edge_mask, key, rates)
    return weights_of(static, graph, given)


def _static_weights(kernel: Any, a_sender: Any, a_receiver: Any, *optional: Any) -> dict[str, Any]:
    score_bias, edge_kernel = optional
    return {
        "kernel": (kernel, "F H D"),
        "a_sender": (a_sender, "H D"),
        "a_receiver": (a_receiver, "H D"),
        "score_bias": (score_bias, "H?"),
        "edge_kernel": (edge_kernel, "Fe H?"),
    }


def dynamic_layer(
    graph: jraph.GraphsTuple,
    kernel: Float[Tensor, "F H D"],
    receiver_kernel: Float[Tensor, "F H D"],
    a: Float[Tensor, "H D"],
    *,
    sender_bias: Float[Tensor, "H D"] | None = None,
    receiver_bias: Float[Tensor, "H D"] | None = None,
    edge_kernel: Float[Tensor, "Fe H D"] | None = None,
    self_loops: bool = True,
    negative_slope: float = 0.2,
    edge_mask: Shaped[Tensor, " E"] | None = None,
    key: jax.Array | None = None,
    input_dropout: Scalar = 0.0,
    attention_dropout: Scalar = 0.0,
    value_dropout: Scalar = 0.0,
    fused: bool = True,
) -> jraph.GraphsTuple:
    """Applies a GATv2 layer (Brody et al., ICLR 2022, arXiv 2105.14491).

    For each head, with `j` ranging over the senders of node `i`'s incoming edges and `i` itself:

    ```text
    z_j   = h_j @ kernel + sender_bias
    e_ij  = a · LeakyReLU(z_j + h_i @ receiver_kernel + receiver_bias + edge_ij @ edge_kernel)
    out_i = Σ_j softmax_j(e_ij) z_j
    ```

    Args:
        graph: A graph with node features `h` of shape `[N, F]`, dense or sparse.
        kernel: The senders' projection `[F, H, D]` to `H` heads of width `D`. It gives both their
            term of the score and their messages.
        receiver_kernel: The receivers' projection `[F, H, D]`, which is used only in the score.
        a: The attention vectors `[H, D]`, applied after the LeakyReLU.
        sender_bias: An optional bias `[H, D]` on `z`, which affects both the score and the output.
        receiver_bias: An optional bias `[H, D]` on the receivers' projection.
        edge_kernel: Optional weights `[Fe, H, D]` that add the edge features `graph.edges` to the
            score. The features of a node's self-loop are the mean over its incoming edges.
        self_loops: Whether each node also attends to itself. It does so exactly once: self-loops in
            the edge list are then ignored.
        negative_slope: The slope of the LeakyReLU for negative inputs.
        edge_mask: Booleans `[E]`, False for the edges to leave out; or non-negative floats `[E]`
            that multiply each edge's term in the softmax.
        key: The random key for all three kinds of dropout. None turns dropout off.
        input_dropout: The dropout rate on the input features, with a separate mask for each head.
        attention_dropout: The dropout rate on the attention weights, after the softmax.
        value_dropout: The dropout rate on the projected features, after the scores are computed.
        fused: If False, all edges are processed at once with plain gathers and scatters, in place
            of the fused kernel. The result is the same up to rounding, but takes more memory.

    Returns:
        The graph, with its nodes replaced by the output `[N, H, D]`. No output bias or activation
        is applied, and the heads are not combined.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], senders=[1], receivers=[0])
        >>> kernel, a = np.ones((1, 1, 1)), np.zeros((1, 1))
        >>> print(gnnjax.gat.dynamic_layer(graph, kernel, kernel, a).nodes[:, 0, 0])
        [2. 3.]
    """
    weights = _dynamic_weights(kernel, receiver_kernel, a, sender_bias, receiver_bias, edge_kernel)
    rates = (input_dropout, attention_dropout, value_dropout)
    given = checked(graph, weights, self_loops, negative_slope, edge_mask, key, rates, fused)
    return graph._replace(nodes=output(dynamic, graph, given))


def dynamic_attention(
    graph: jraph.GraphsTuple,
    kernel: Float[Tensor, "F H D"],
    receiver_kernel: Float[Tensor, "F H D"],
    a: Float[Tensor, "H D"],
    *,
    sender_bias: Float[Tensor, "H D"] | None = None,
    receiver_bias: Float[Tensor, "H D"] | None = None,
    edge_kernel: Float[Tensor, "Fe H D"] | None = None,
    self_loops: bool = True,
    negative_slope: float = 0.2,
    edge_mask: Shaped[Tensor, " E"] | None = None,
    key: jax.Array | None = None,
    input_dropout: Scalar = 0.0,
    attention_dropout: Scalar = 0.0,
) -> Attention:
    """Returns the attention weights that `dynamic_layer` applies for the same arguments and key.

    Args:
        graph: A graph with node features `[N, F]`, dense or sparse.
        kernel: The senders' projection `[F, H, D]` to `H` heads of width `D`.
        receiver_kernel: The receivers' projection `[F, H, D]`.
        a: The attention vectors `[H, D]`, applied after the LeakyReLU.
        sender_bias: An optional bias `[H, D]` on the senders' projection.
        receiver_bias: An optional bias `[H, D]` on the receivers' projection.
        edge_kernel: Optional weights `[Fe, H, D]` that add the edge features `graph.edges` to the
            score.
        self_loops: Whether each node also attends to itself. It does so exactly once: self-loops in
            the edge list are then ignored.
        negative_slope: The slope of the LeakyReLU for negative inputs.
        edge_mask: Booleans `[E]`, False for the edges to leave out; or non-negative floats `[E]`
            that multiply each edge's term in the softmax.
        key: The random key for dropout. None turns dropout off.
        input_dropout: The dropout rate on the input features, with a separate mask for each head.
        attention_dropout: The dropout rate on the attention weights, after the softmax.

    Returns:
        The weights of the edges `[E, H]` and of the self-loops `[N, H]`.
    """
    weights = _dynamic_weights(kernel, receiver_kernel, a, sender_bias, receiver_bias, edge_kernel)
    rates = (input_dropout, attention_dropout)
    given = checked(graph, weights, self_loops, negative_slope, edge_mask, key, rates)
    return weights_of(dynamic, graph, given)


def _dynamic_weights(kernel: Any, receiver_kernel: Any, a: Any, *optional: Any) -> dict[str, Any]:
    sender_bias, receiver_bias, edge_kernel = optional
    return {
        "kernel": (kernel, "F H D"),
        "receiver_kernel": (receiver_kernel, "F H D"),
        "a": (a, "H D"),
        "sender_bias": (sender_bias, "H D?"),
        "receiver_bias": (receiver_bias, "H D?"),
        "edge_kernel": (edge_kernel, "Fe H D?"),
    }
