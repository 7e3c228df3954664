"""Graph-Bert: an encoder of each target's context, and a classifier on it."""

import jraph

from gnnjax._arrays import Tensor
from gnnjax._networks import graph_bert
from gnnjax._networks.graph_bert import Encoding
from gnnjax._networks.layers import count_features
from gnnjax.graph_bert import Context
from gnnjax.nn._base import Shell


class GraphBert(graph_bert.Settings, Shell):
    """Embeds each target's context, applies self-attention, and averages the tokens.

    Call it as `model(graph, context)`; it returns an `Encoding`. The defaults are the authors'
    architecture. The paper's has `layer="paper"`, `positions="sinusoid"` and
    `logit_residual=False`. For mini-batches see `sample.ContextSampler`.

    Attributes:
        num_classes: The number of logits. With None there is no classifier.
        residual: What each layer adds to a target's tokens: see `graph_bert.residual`.
        logit_residual: Add a residual of the same kind to the logits.
        embedder: Your own module from `graph.nodes` to [N, width], in place of a linear map.
        input_dropout: The share of the features to drop before that linear map.
        width: D, the width of a token and of z.
        depth: The number of layers.
        heads: The number of attention heads, each of width `width / heads`.
        feed_forward: The hidden width of a "bert" layer.
        layer: "bert" is a post-norm BERT layer, after a LayerNorm of the input. "paper" is
            self-attention alone.
        positions: How roles, slots and hops are embedded: "sinusoid", or "learned" tables of 100
            rows, beyond which a position gets its sinusoid times a learned gain.
        embeddings: Which of "features", "role", "slot" and "hop" are added up.
        dropout: The share of entries to drop, of the input tokens and within "bert" layers.
        attention_dropout: The share of the attention weights to drop, after the softmax.
        dtype: The features are cast to it, and the activations have it. By default, their own.
        param_dtype: The dtype in which the parameters are made and kept.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> context = gnnjax.graph_bert.context(graph, size=2)
        >>> model = gnnjax.nn.GraphBert(num_classes=7)
        >>> out = model.apply(model.init(jax.random.key(0), graph, context), graph, context)
        >>> out.z.shape, out.tokens.shape, out.logits.shape
        ((3, 32), (3, 3, 32), (3, 7))
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        context: Context,
        *,
        train: bool = False,
        smoothed: Tensor | None = None,
    ) -> Encoding:
        """Encodes the context's targets.

        Args:
            graph: Its nodes are the features, dense or sparse.
            context: From `graph_bert.context` of this graph, or some of its rows.
            train: Turns dropout on, which needs a "dropout" key.
            smoothed: [B, F], the targets' rows of Â X, so that the graph's edges are not needed.
                `sample.ContextSampler` passes it.
        """
        # An embedder alone may read any nodes, such as integer types.
        maps_features = self.residual != "none" or (
            self.embedder is None and "features" in self.embeddings
        )
        plan = graph_bert.plan(self, count_features(graph) if maps_features else 0)
        return graph_bert.network(self._scope(plan, train), self, graph, context, smoothed)
