"""GAT's attention as a coupling."""

import dataclasses
import logging

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax import ops
from gnnjax._arrays import Tensor, are_weights, check_array, check_weights
from gnnjax.acmp._arguments import read_state
from gnnjax.graph import count_edges, count_nodes

_STIFFEST_COUPLING = 5  # GCN weights are at most 1, except on a directed graph with large weights


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GATCoupling:
    """GAT attention as the edge weights of ACMP: a function from a graph to weights `[E]`.

    Pass it as the `weights` of `field` or `solve` to recompute the attention from the current state
    at every step. To freeze the attention at `x(0)`, call it once and pass the resulting array. The
    softmax includes each node's self-loop, and the heads are averaged. It is a pytree, so you can
    differentiate with respect to it.

    Attributes:
        kernel: The projection `[D, H, W]` from the state to `H` heads of width `W`.
        a_sender: The attention vectors `[H, W]` for the sender.
        a_receiver: The attention vectors `[H, W]` for the receiver.
        negative_slope: The slope of the LeakyReLU for negative inputs.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0]], senders=[1], receivers=[0])
        >>> a = np.zeros((1, 1))
        >>> print(gnnjax.acmp.GATCoupling(np.ones((1, 1, 1)), a, a)(graph))
        [0.5]
    """

    kernel: Tensor
    a_sender: Tensor
    a_receiver: Tensor
    negative_slope: float = dataclasses.field(default=0.2, metadata={"static": True})

    def __call__(self, graph: jraph.GraphsTuple, *, edge_mask: Tensor | None = None) -> jax.Array:
        """Computes the attention weights for the current state.

        Args:
            graph: A graph whose nodes are the state, a dense array `[N, D]`.
            edge_mask: Booleans `[E]`, False for the edges to leave out; or non-negative floats
                `[E]` that multiply each edge's term in the softmax.

        Returns:
            The weights `[E]`, averaged over the heads.
        """
        x = read_state(graph)
        check_array("kernel", self.kernel, "floating-point", D=x.shape[1], H=None, W=None)
        _, heads, width = self.kernel.shape

        def score_nodes(name: str) -> jax.Array:
            """Computes each node's term of the score [N, H], by "a_sender" or "a_receiver"."""
            vector = getattr(self, name)
            check_array(name, vector, "floating-point", H=heads, W=width)
            # Only the scores need the projection, so it folds into the vectors.
            kernel = (jnp.asarray(self.kernel, x.dtype) * vector.astype(x.dtype)[None]).sum(-1)
            return ops.project(x, kernel)

        def score_edges(sender: jax.Array, receiver: jax.Array, _: None) -> jax.Array:
            """Applies the LeakyReLU to the sum of the two endpoints' terms."""
            total = sender + receiver
            return jnp.where(total > 0, total, self.negative_slope * total)

        weights, _ = ops.attention_weights(
            graph,
            score_edges,
            sender=score_nodes("a_sender"),
            receiver=score_nodes("a_receiver"),
            edge_mask=edge_mask,
            self_loops=True,
        )
        return weights.mean(axis=1)


def check_gcn_couplings(graph: jraph.GraphsTuple) -> None:
    """Raises for negative edge weights, and warns of those that make the equation stiff."""
    if not are_weights(graph.edges) or count_edges(graph) == 0:
        return
    weights = np.ravel(graph.edges)
    check_weights(weights, "ACMP")
    degrees = 1 + np.bincount(graph.receivers, weights, count_nodes(graph))
    couplings = weights / np.sqrt(degrees[graph.senders] * degrees[graph.receivers])
    edge = couplings.argmax()
    if couplings[edge] > _STIFFEST_COUPLING:
        logging.getLogger("gnnjax").warning(
            f"edge {edge}'s weight of {weights[edge]:.3g} makes ACMP's equation stiff, so training "
            "may be poor or fail; divide the edge weights by their median"
        )
