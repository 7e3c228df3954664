"""GATv2's layer, whose ranking of senders depends on the receiver."""

from typing import Any

import jax
import jraph
from jaxtyping import Float, Shaped

from gnnjax._arrays import Scalar, Tensor
from gnnjax.gat._arguments import checked
from gnnjax.gat._equations import Attention, dynamic, output, weights_of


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
    """A GATv2 layer: dynamic attention (Brody et al., ICLR 2022, arXiv 2105.14491).

    For each head::

        z_j   = h_j @ kernel + sender_bias
        e_ij  = a · LeakyReLU(z_j + h_i @ receiver_kernel + receiver_bias + edge_ij @ edge_kernel)
        out_i = Σ_j softmax_j(e_ij) z_j

    The other options and the result are those of `layer`.

    Args:
        graph: Its nodes are h, dense or sparse.
        kernel: Projects a sender's F features to H heads of width D, to be scored and sent.
        receiver_kernel: Projects a receiver's, for the score alone.
        a: Turns each head's D entries into a score, after the LeakyReLU.
        sender_bias: Added to z, so it enters both the score and the output.
        receiver_bias: Added to the receiver's projection.
        edge_kernel: If given, projects `graph.edges` into the score. A self-loop's features are
            the mean of the node's incoming ones.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], senders=[1], receivers=[0])
        >>> kernel, a = np.ones((1, 1, 1)), np.zeros((1, 1))
        >>> print(gnnjax.gat.dynamic_layer(graph, kernel, kernel, a).nodes[:, 0, 0])
        [2. 3.]
    """
    weights = _weights(kernel, receiver_kernel, a, sender_bias, receiver_bias, edge_kernel)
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
    """The weights that `dynamic_layer` applies when given the same arguments and key."""
    weights = _weights(kernel, receiver_kernel, a, sender_bias, receiver_bias, edge_kernel)
    rates = (input_dropout, attention_dropout)
    given = checked(graph, weights, self_loops, negative_slope, edge_mask, key, rates)
    return weights_of(dynamic, graph, given)


def _weights(kernel: Any, receiver_kernel: Any, a: Any, *optional: Any) -> dict[str, Any]:
    sender_bias, receiver_bias, edge_kernel = optional
    return {
        "kernel": (kernel, "F H D"),
        "receiver_kernel": (receiver_kernel, "F H D"),
        "a": (a, "H D"),
        "sender_bias": (sender_bias, "H D?"),
        "receiver_bias": (receiver_bias, "H D?"),
        "edge_kernel": (edge_kernel, "Fe H D?"),
    }
