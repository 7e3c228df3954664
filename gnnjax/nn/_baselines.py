"""The two networks that the others are measured against."""

import jraph
from jaxtyping import Bool

from gnnjax._arrays import Tensor
from gnnjax._networks import baselines
from gnnjax._networks.layers import count_features
from gnnjax.nn._base import Shell


class GCN(baselines.Settings, Shell):
    """Kipf and Welling's graph convolutional network (ICLR 2017). Each layer is Â X W + b.

    It returns the graph with logits [N, num_classes] as its nodes. Â is that of `ops.gcn_weights`
    with its loops, so `graph.edges`, if any, are weights.

    Attributes:
        num_classes: The number of logits.
        hidden: The width of each hidden layer, so its length sets the depth.
        activation: Follows each hidden layer: "elu", "relu", "gelu" or a function.
        norm: Before each activation: "none", "layer", or "batch", which keeps "batch_stats".
        input_dropout: The share of the features to drop.
        dropout: The share of entries to drop after each activation.
        dtype: The features are cast to it, and the output has it. By default, the features' own.
        param_dtype: The dtype in which the parameters are made and kept.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> model = gnnjax.nn.GCN(num_classes=7)
        >>> model.apply(model.init(jax.random.key(0), graph), graph).nodes.shape
        (3, 7)
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool = False,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> jraph.GraphsTuple:
        """Applies the network. The arguments are as in `GAT`."""
        scope = self._scope(baselines.gcn_plan(self, count_features(graph)), train)
        return baselines.network(scope, self, baselines.gcn_layer, graph, node_mask)


class GIN(baselines.Settings, Shell):
    """Xu et al.'s graph isomorphism network (ICLR 2019), with the settings of `GCN`.

    Each layer is MLP((1 + ε) x_i + Σ_j w_ij x_j), with a learned ε and one hidden layer in the MLP.
    The sum is over all of node i's incoming edges, and w is `graph.edges`, or 1 if that is None.
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool = False,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> jraph.GraphsTuple:
        """Applies the network. The arguments are as in `GAT`."""
        scope = self._scope(baselines.gin_plan(self, count_features(graph)), train)
        return baselines.network(scope, self, baselines.gin_layer, graph, node_mask)
