"""Graph attention: one layer, and the network."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Bool, Shaped

from gnnjax import gat, ops
from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_array,
    check_choice,
    check_count,
    check_rate,
    is_nonzero,
    masked,
)
from gnnjax.gat._arguments import edge_features_of
from gnnjax.graph import count_edges
from gnnjax.nn._base import Precision
from gnnjax.nn._linear import Linear, head_kernel_init, head_vector_init

_ACTIVATIONS: dict[str, Callable] = {"elu": nn.elu, "relu": nn.relu, "gelu": nn.gelu}


class _Options(Precision, kw_only=True):
    """The options that a network hands to each of its layers."""

    dynamic: bool = False
    use_edges: bool = False
    use_bias: bool = True
    self_loops: bool = True
    negative_slope: float = 0.2
    input_dropout: Scalar = 0.0
    attention_dropout: Scalar = 0.0
    value_dropout: Scalar = 0.0
    fused: bool = True


class GATLayer(_Options):
    """`gat.layer` or `gat.dynamic_layer` with its parameters, a bias and a residual.

    Nodes go from [N, F], dense or sparse, to [N, heads * width], or [N, width] if not `concat`.
    There is no activation. With `mutable="intermediates"`, `apply` also returns the layer's
    `gat.Attention` under "attention".

    Attributes:
        width: D, the width of one head.
        heads: H.
        concat: Concatenate the heads, or else average them.
        residual: Add a linear map of the input to the output.
        dynamic: Score as GATv2 does.
        use_edges: Let `graph.edges` enter the score.
        use_bias: Learn a bias for the output, and for the score (GAT) or the projections (GATv2).
        self_loops: Let each node attend to itself, once.
        negative_slope: The LeakyReLU's.
        input_dropout: On the input, with a mask for each head. Dropout needs `train=True` and a
            "dropout" key.
        attention_dropout: On the attention weights.
        value_dropout: On the projected nodes, after the scores are taken.
        fused: False takes all the edges at once, with plain gathers and scatters.
        dtype: Of the features and the output. By default, that of the features.
        param_dtype: Of the parameters.

    Example:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> layer = gnnjax.nn.GATLayer(width=4, heads=2)
        >>> variables = layer.init(jax.random.key(0), graph)
        >>> out, seen = layer.apply(variables, graph, mutable="intermediates")
        >>> out.nodes.shape, seen["intermediates"]["attention"][0].edges.shape
        ((3, 8), (2, 2))
    """

    width: int
    heads: int = 1
    concat: bool = True
    residual: bool = False

    @nn.compact
    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool = False,
        edge_mask: Shaped[Tensor, " E"] | None = None,
    ) -> jraph.GraphsTuple:
        check_count("width", self.width)
        check_count("heads", self.heads)
        count_edges(graph)  # which checks that it is a graph
        check_array("graph.nodes", graph.nodes, "floating-point", N=None, F=None)
        graph = self._cast(graph)
        num_nodes, features = graph.nodes.shape
        rates = (self.input_dropout, self.attention_dropout, self.value_dropout)
        key = self.make_rng("dropout") if train and any(map(is_nonzero, rates)) else None
        arguments = self._weights(graph) | {
            "self_loops": self.self_loops,
            "negative_slope": self.negative_slope,
            "edge_mask": edge_mask,
            "key": key,
            "input_dropout": self.input_dropout,
            "attention_dropout": self.attention_dropout,
        }
        if self.is_mutable_collection("intermediates"):
            attention: Callable = gat.dynamic_attention if self.dynamic else gat.attention
            self.sow("intermediates", "attention", attention(graph, **arguments))
        layer: Callable = gat.dynamic_layer if self.dynamic else gat.layer
        nodes = layer(graph, **arguments, value_dropout=self.value_dropout, fused=self.fused).nodes

        if self.use_bias:
            bias = self.param(
                "bias", nn.initializers.zeros, (self.heads, self.width), self.param_dtype
            )
            nodes = nodes + bias.astype(nodes.dtype)[None]
        nodes = nodes.reshape(num_nodes, self.heads * self.width) if self.concat else nodes.mean(1)
        if self.residual:
            shape = (features, nodes.shape[1])
            kernel = self.param(
                "residual", nn.initializers.glorot_uniform(), shape, self.param_dtype
            )
            nodes = nodes + ops.project(graph.nodes, kernel, fused=self.fused)
        return graph._replace(nodes=nodes)

    def _weights(self, graph: jraph.GraphsTuple) -> dict[str, Any]:
        head = (self.heads, self.width)
        kernel = (head_kernel_init, (graph.nodes.shape[1], *head))
        vector, zeros = (head_vector_init, head), nn.initializers.zeros
        wanted: dict[str, Any]
        if self.dynamic:
            wanted = {"kernel": kernel, "receiver_kernel": kernel, "a": vector}
            if self.use_bias:
                wanted |= {"sender_bias": (zeros, head), "receiver_bias": (zeros, head)}
        else:
            wanted = {"kernel": kernel, "a_sender": vector, "a_receiver": vector}
            if self.use_bias:
                wanted["score_bias"] = (zeros, (self.heads,))
        if self.use_edges:
            features = edge_features_of(graph).shape[1]
            wanted["edge_kernel"] = (
                (head_kernel_init, (features, *head))
                if self.dynamic
                else (nn.initializers.glorot_uniform(), (features, self.heads))
            )
        return {
            name: self.param(name, init, shape, self.param_dtype)
            for name, (init, shape) in wanted.items()
        }


class GAT(_Options):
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
        dropout: After each activation. One mask serves all heads, so it costs less than
            `input_dropout`.
        edge_dropout: The share of edges that a training pass leaves out of all its softmaxes.
        linear_output: Make the last layer a linear map of each node, with no attention.

    Every layer also gets `dynamic`, `use_edges`, `use_bias`, `self_loops`, `negative_slope`, the
    three dropout rates, `fused` and the dtypes: see `GATLayer`. The parameters of layer i are under
    "layer{i}". The last layer's input is sown to "intermediates" as "embedding".

    Example:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> model = gnnjax.nn.GAT(num_classes=7, hidden=(8, 8), heads=4)
        >>> model.apply(model.init(jax.random.key(0), graph), graph).nodes.shape
        (3, 7)
    """

    num_classes: int
    hidden: Sequence[int] = (8,)
    heads: int | Sequence[int] = 8
    output_heads: int = 1
    activation: str | Callable[[jax.Array], jax.Array] = "elu"
    residual: bool = False
    norm: str = "none"
    dropout: Scalar = 0.0
    edge_dropout: Scalar = 0.0
    linear_output: bool = False

    @nn.compact
    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool = False,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
        layer: int | None = None,
    ) -> jraph.GraphsTuple:
        """`node_mask` keeps padding out of a batch norm. With `layer`, only that one is applied."""
        self._check(layer)
        options = {name: getattr(self, name) for name in _SHARED}
        if train and is_nonzero(self.edge_dropout):
            ones = jnp.ones(count_edges(graph), jnp.float32)
            kept = ops.dropout(ones, key=self.make_rng("dropout"), rate=self.edge_dropout) > 0
            edge_mask = kept if edge_mask is None else masked(kept, jnp.asarray(edge_mask))
        for index, (width, heads) in enumerate(self._hidden_layers()):
            if layer in (None, index):
                name = f"layer{index}"
                module = GATLayer(width, heads, residual=self.residual, name=name, **options)
                graph = module(graph, train=train, edge_mask=edge_mask)
                graph = graph._replace(nodes=self._finish(f"norm{index}", graph, train, node_mask))
        if layer not in (None, len(self.hidden)):
            return graph
        self.sow("intermediates", "embedding", graph.nodes)
        name = f"layer{len(self.hidden)}"
        if self.linear_output:
            linear = Linear(
                self.num_classes, fused=self.fused, param_dtype=self.param_dtype, name=name
            )
            return graph._replace(nodes=linear(self._cast(graph).nodes))
        last = GATLayer(self.num_classes, self.output_heads, concat=False, name=name, **options)
        return last(graph, train=train, edge_mask=edge_mask)

    def _finish(self, name: str, graph: jraph.GraphsTuple, train: bool, node_mask: Any) -> Any:
        nodes = graph.nodes
        if self.norm == "layer":
            nodes = self._layer_norm(name, nodes)
        elif self.norm == "batch":
            nodes = self._batch_norm(name, graph, train, node_mask)
        nodes = (self.activation if callable(self.activation) else _ACTIVATIONS[self.activation])(
            nodes
        )
        if train and is_nonzero(self.dropout):
            nodes = ops.dropout(nodes, key=self.make_rng("dropout"), rate=self.dropout)
        return nodes

    def _check(self, layer: int | None) -> None:
        check_count("num_classes", self.num_classes)
        check_count("output_heads", self.output_heads)
        check_choice("norm", self.norm, ("none", "layer", "batch"))
        if not callable(self.activation):
            check_choice("activation", self.activation, _ACTIVATIONS)
        for name in ("dropout", "edge_dropout"):
            check_rate(name, getattr(self, name))
        if layer not in (None, *range(len(self._hidden_layers()) + 1)):
            raise ValueError(f"layer must be from 0 to {len(self.hidden)}, got {layer}")

    def _hidden_layers(self) -> list[tuple[int, int]]:
        if not isinstance(self.hidden, Sequence):
            raise TypeError(f"hidden must list a width for each layer, got {self.hidden!r}")
        heads = self.heads if isinstance(self.heads, Sequence) else [self.heads] * len(self.hidden)
        if len(heads) != len(self.hidden):
            raise ValueError(f"heads has {len(heads)} entries for {len(self.hidden)} hidden layers")
        for index, width in enumerate(self.hidden):
            check_count(f"hidden[{index}]", width)
        return list(zip(self.hidden, heads, strict=True))


_SHARED = [f.name for f in dataclasses.fields(_Options) if f.name not in ("parent", "name")]
