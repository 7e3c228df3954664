"""GATv2's layer, whose ranking of senders depends on the receiver."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Bool, Float

from gnnjax._arrays import Scalar, Tensor
from gnnjax.gat._core import Attention, Scoring, Weight, output, pose, weights_of
from gnnjax.ops._attention import leaky_relu
from gnnjax.ops._blocks import Inputs
from gnnjax.ops._tuned import dot_by_head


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
    edge_mask: Bool[Tensor, " E"] | None = None,
    key: jax.Array | None = None,
    input_dropout: Scalar = 0.0,
    attention_dropout: Scalar = 0.0,
    value_dropout: Scalar = 0.0,
    fused: bool = True,
) -> jraph.GraphsTuple:
    """A GATv2 layer: dynamic attention (Brody et al., ICLR 2022, arXiv 2105.14491).

    For each head::

        z_j   = h_j @ kernel + sender_bias
        e_ij  = a · LeakyReLU(z_j + h_i @ receiver_kernel + receiver_bias + edge_ij @ edge_kernel)
        out_i = Σ_j softmax_j(e_ij) z_j

    The options and the result are those of `layer`.

    Example:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], senders=[1], receivers=[0])
        >>> kernel, a = np.ones((1, 1, 1)), np.zeros((1, 1))
        >>> print(gnnjax.gat.dynamic_layer(graph, kernel, kernel, a).nodes[:, 0, 0])
        [2. 3.]
    """
    weights = _weights(kernel, receiver_kernel, a, sender_bias, receiver_bias, edge_kernel)
    rates = (input_dropout, attention_dropout, value_dropout)
    problem = pose(DYNAMIC, graph, weights, self_loops, negative_slope, edge_mask, key, rates)
    return graph._replace(nodes=output(problem, fused=fused))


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
    edge_mask: Bool[Tensor, " E"] | None = None,
    key: jax.Array | None = None,
    input_dropout: Scalar = 0.0,
    attention_dropout: Scalar = 0.0,
) -> Attention:
    """The weights that `dynamic_layer` applies when given the same arguments and key."""
    weights = _weights(kernel, receiver_kernel, a, sender_bias, receiver_bias, edge_kernel)
    rates = (input_dropout, attention_dropout, 0.0)
    return weights_of(
        pose(DYNAMIC, graph, weights, self_loops, negative_slope, edge_mask, key, rates)
    )


def _weights(kernel: Any, receiver_kernel: Any, a: Any, *optional: Any) -> list[Weight]:
    sender_bias, receiver_bias, edge_kernel = optional
    return [
        Weight("kernel", kernel, "F H D"),
        Weight("receiver_kernel", receiver_kernel, "F H D"),
        Weight("a", a, "H D"),
        Weight("sender_bias", sender_bias, "H D", optional=True),
        Weight("receiver_bias", receiver_bias, "H D", optional=True),
        Weight("edge_kernel", edge_kernel, "Fe H D", optional=True),
    ]


def _prepare(
    weights: dict[str, Any], project: Callable[[jax.Array], jax.Array]
) -> tuple[jax.Array, Inputs]:
    both = project(jnp.concatenate([weights["kernel"], weights["receiver_kernel"]], axis=-1))
    sender, receiver = jnp.split(both, 2, axis=-1)
    if weights["sender_bias"] is not None:
        sender = sender + weights["sender_bias"][None]
    if weights["receiver_bias"] is not None:
        receiver = receiver + weights["receiver_bias"][None]
    return sender, Inputs(sender, receiver, shared=(weights["a"], weights["edge_kernel"]))


def _logits(rows: Inputs, negative_slope: float) -> jax.Array:
    a, edge_kernel = rows.shared
    total = rows.sender + rows.receiver
    if rows.edge is not None:
        total = total + jnp.tensordot(rows.edge, edge_kernel, axes=1)
    return dot_by_head(leaky_relu(total, negative_slope), a)[0]


DYNAMIC = Scoring(_prepare, _logits, additive=False)
