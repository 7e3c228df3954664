"""GAT's attention as a coupling."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import jraph

from gnnjax._arrays import Tensor, check_array, sum_dtype
from gnnjax.ops._attention import Scores, additive_spread, attention_weights, leaky_relu
from gnnjax.ops._blocks import Inputs
from gnnjax.ops._edges import edges_of


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GATCoupling:
    """A function from a graph to [E]: its GAT attention weights, averaged over the heads.

    As the `weights` of `field` or `solve` it follows the state, on the fused kernel. To freeze it
    at x(0), call it once and pass the array. The softmax includes each node's own loop.

    Attributes:
        kernel: [D, H, W], from the state to H heads of width W.
        a_sender: [H, W].
        a_receiver: [H, W].
        negative_slope: The LeakyReLU's.

    Example:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], senders=[1], receivers=[0])
        >>> a = np.zeros((1, 1))
        >>> print(gnnjax.acmp.GATCoupling(np.ones((1, 1, 1)), a, a)(graph))
        [0.5]
    """

    kernel: Tensor
    a_sender: Tensor
    a_receiver: Tensor
    negative_slope: float = dataclasses.field(default=0.2, metadata={"static": True})

    def __call__(self, graph: jraph.GraphsTuple) -> jax.Array:
        return attention_weights(scores_of(self, graph), None)[0].mean(axis=1)


def scores_of(coupling: GATCoupling, graph: jraph.GraphsTuple) -> Scores:
    edges = edges_of(graph)
    check_array("graph.nodes", graph.nodes, "floating-point", N=None, D=None)
    check_array("kernel", coupling.kernel, "floating-point", D=graph.nodes.shape[1], H=None, W=None)
    _, heads, width = coupling.kernel.shape
    x = jnp.asarray(graph.nodes, sum_dtype(graph.nodes))

    def term(name: str) -> jax.Array:
        vector = getattr(coupling, name)
        check_array(name, vector, "floating-point", H=heads, W=width)
        # Only the scores need the projection, so it folds into the vectors.
        return x @ (jnp.asarray(coupling.kernel, x.dtype) * vector.astype(x.dtype)[None]).sum(-1)

    inputs = Inputs(term("a_sender"), term("a_receiver"))
    logits = partial(_logits, coupling.negative_slope)
    spread = additive_spread(edges, inputs.sender, coupling.negative_slope)
    return Scores(logits, inputs, edges, edges.senders != edges.receivers, logits(inputs), spread)


def _logits(negative_slope: float, rows: Inputs) -> jax.Array:
    return leaky_relu(rows.sender + rows.receiver, negative_slope)
