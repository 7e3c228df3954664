"""GAT's layer, whose ranking of senders is the same for every receiver."""

from typing import Any

import jax
import jraph
from jaxtyping import Float, Shaped

from gnnjax._arrays import Scalar, Tensor
from gnnjax.gat._arguments import checked
from gnnjax.gat._equations import Attention, output, static, weights_of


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
    """A graph attention layer (Veličković et al., ICLR 2018, arXiv 1710.10903).

    For each head, with j over the senders of node i's incoming edges and i itself::

        z_i   = h_i @ kernel
        e_ij  = LeakyReLU(a_receiver · z_i + a_sender · z_j + score_bias + edge_ij @ edge_kernel)
        out_i = Σ_j softmax_j(e_ij) z_j

    Args:
        graph: Its nodes are h, dense or sparse.
        kernel: Projects F features to H heads of width D.
        a_sender: Scores a node as a sender.
        a_receiver: Scores a node as a receiver.
        score_bias: Added inside the LeakyReLU, as in the authors' code.
        edge_kernel: If given, `graph.edges` enters the score. A self-loop's features are the mean
            of the node's incoming ones.
        self_loops: Let each node attend to itself once, whatever loops the edge list has.
        negative_slope: The LeakyReLU multiplies what is negative by this.
        edge_mask: False or 0 for the edges to leave out. Any other number, which must be positive,
            multiplies the edge's exp(e_ij), so its gradient says how much the edge mattered.
        key: Decides all three dropout masks. None means no dropout.
        input_dropout: The share of h's entries to drop, with a mask for each head.
        attention_dropout: The share of the weights to drop, after the softmax.
        value_dropout: The share of z's entries to drop, after the scores are taken.
        fused: False takes all the edges at once, with plain gathers and scatters.

    Returns:
        The graph with nodes [N, H, D], before any bias or activation.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0], [5.0]], [0], [1], undirected=True)
        >>> kernel, a = np.ones((1, 1, 1)), np.zeros((1, 1))
        >>> print(gnnjax.gat.layer(graph, kernel, a, a).nodes[:, 0, 0])
        [2. 2. 5.]
    """
    weights = _weights(kernel, a_sender, a_receiver, score_bias, edge_kernel)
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
    """The weights that `layer` applies when given the same arguments and key.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], senders=[1], receivers=[0])
        >>> kernel, a = np.ones((1, 1, 1)), np.zeros((1, 1))
        >>> weights = gnnjax.gat.attention(graph, kernel, a, a)
        >>> print(weights.edges[:, 0], weights.loops[:, 0])
        [0.5] [0.5 1. ]
    """
    weights = _weights(kernel, a_sender, a_receiver, score_bias, edge_kernel)
    rates = (input_dropout, attention_dropout)
    given = checked(graph, weights, self_loops, negative_slope, edge_mask, key, rates)
    return weights_of(static, graph, given)


def _weights(kernel: Any, a_sender: Any, a_receiver: Any, *optional: Any) -> dict[str, Any]:
    score_bias, edge_kernel = optional
    return {
        "kernel": (kernel, "F H D"),
        "a_sender": (a_sender, "H D"),
        "a_receiver": (a_receiver, "H D"),
        "score_bias": (score_bias, "H?"),
        "edge_kernel": (edge_kernel, "Fe H?"),
    }
