"""Graph attention: one layer, and the network."""

import jraph
from jaxtyping import Bool, Shaped

from gnnjax._arrays import Tensor
from gnnjax._networks import gat
from gnnjax._networks.layers import count_features
from gnnjax.gat._arguments import edge_features_of
from gnnjax.nn._base import Shell


class GATLayer(gat.LayerSettings, Shell):
    """`gat.layer` or `gat.dynamic_layer` with its parameters, a bias and a residual.

    Nodes go from [N, F], dense or sparse, to [N, heads * width], or [N, width] if not `concat`.
    There is no activation. With `mutable="intermediates"`, `apply` also returns the layer's
    `gat.Attention` under "attention".

    Attributes:
        width: D, the width of one head.
        heads: H, the number of attentions side by side, each with weights of its own.
        concat: Concatenate the heads, or else average them.
        residual: Add a linear map of the input to the output.
        dynamic: Score as GATv2 does, so that the ranking of senders can depend on the receiver.
        use_edges: Let `graph.edges` enter the score.
        use_bias: Learn a bias for the output, and for the score (GAT) or the projections (GATv2).
        self_loops: Let each node attend to itself, once.
        negative_slope: The LeakyReLU in the score multiplies what is negative by this.
        input_dropout: The share of the input's entries to drop, with a mask for each head.
        attention_dropout: The share of the attention weights to drop, after the softmax.
        value_dropout: The share of the projected entries to drop, after the scores are taken.
        fused: False takes all the edges at once, with plain gathers and scatters.
        dtype: The features are cast to it, and the output has it. By default, the features' own.
        param_dtype: The dtype in which the parameters are made and kept.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> layer = gnnjax.nn.GATLayer(width=4, heads=2)
        >>> variables = layer.init(jax.random.key(0), graph)
        >>> out, seen = layer.apply(variables, graph, mutable="intermediates")
        >>> out.nodes.shape, seen["intermediates"]["attention"][0].edges.shape
        ((3, 8), (2, 2))
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool = False,
        edge_mask: Shaped[Tensor, " E"] | None = None,
    ) -> jraph.GraphsTuple:
        """Applies the layer.

        Args:
            graph: Its nodes are the input, dense or sparse.
            train: Turns dropout on, which needs a "dropout" key.
            edge_mask: False for the edges to leave out, or a weight for each as in `gat.layer`.
        """
        scope = self._scope(gat.layer_plan(self, *_widths(self, graph)), train)
        return gat.layer(scope, self, graph, edge_mask)


class GAT(gat.Settings, Shell):
    """The graph attention network: hidden layers that concatenate, and a last one that averages.

    It returns the graph with logits [N, num_classes] as its nodes. Take their softmax for one label
    a node and their sigmoid for several; `train.fit` tells which from the labels' shape.

    Attributes:
        num_classes: The number of logits.
        hidden: The width of one head in each hidden layer, so its length sets the depth.
        heads: The number of heads in the hidden layers: one number, or one for each.
        output_heads: The number of heads that the last layer averages.
        activation: Follows each hidden layer: "elu", "relu", "gelu" or a function.
        residual: Give each hidden layer a linear residual.
        norm: Before each activation: "none", "layer", or "batch", which keeps "batch_stats".
        dropout: The share of entries to drop after each activation. One mask serves all heads, so
            it costs less than `input_dropout`.
        edge_dropout: The share of edges that a training pass leaves out of all its softmaxes.
        linear_output: Make the last layer a linear map of each node, with no attention.

    Every layer also gets `dynamic`, `use_edges`, `use_bias`, `self_loops`, `negative_slope`, the
    three dropout rates, `fused` and the dtypes: see `GATLayer`. The parameters of layer i are under
    "layer{i}". The last layer's input is sown to "intermediates" as "embedding".

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> model = gnnjax.nn.GAT(num_classes=7, hidden=(8, 8), heads=4)
        >>> model.apply(model.init(jax.random.key(0), graph), graph).nodes.shape
        (3, 7)
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool = False,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
        layer: int | None = None,
    ) -> jraph.GraphsTuple:
        """Applies the network.

        Args:
            graph: Its nodes are the features, dense or sparse.
            train: Turns dropout on, which needs a "dropout" key, and updates "batch_stats".
            edge_mask: False for the edges to leave out, or a weight for each as in `gat.layer`.
            node_mask: False for padding, which a batch norm then leaves out.
            layer: Apply only this one, counted from 0, to the output of the one before.
        """
        scope = self._scope(gat.plan(self, *_widths(self, graph), layer), train)
        return gat.network(scope, self, graph, edge_mask, node_mask, layer)


def _widths(options: gat.Options, graph: jraph.GraphsTuple) -> tuple[int, int | None]:
    return count_features(graph), edge_features_of(graph).shape[1] if options.use_edges else None
