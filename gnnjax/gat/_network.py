"""Graph attention as one layer and as the network: settings, Linen modules, weights and calls."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import jraph
from jax.nn import initializers
from jaxtyping import Bool, Shaped

from gnnjax import ops
from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_count,
    check_rate,
    masked,
)
from gnnjax._networks import layers
from gnnjax._networks.linen import Shell
from gnnjax._networks.scope import Parameter, Plan, Scope
from gnnjax.gat._equations import attention, dynamic_attention, dynamic_layer, layer
from gnnjax.graph import count_edges


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Options(layers.Precision):
    """The settings that a network hands to each of its layers."""

    dynamic: bool = False
    use_edges: bool = False
    use_bias: bool = True
    self_loops: bool = True
    negative_slope: float = 0.2
    input_dropout: Scalar = 0.0
    attention_dropout: Scalar = 0.0
    value_dropout: Scalar = 0.0
    fused: bool = True


@dataclasses.dataclass(eq=False, repr=False)
class LayerSettings(Options):
    width: int
    heads: int = 1
    concat: bool = True
    residual: bool = False


@dataclasses.dataclass(eq=False, repr=False)
class Settings(Options):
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


class GATLayer(LayerSettings, Shell):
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
        weights = layer_plan(self, *layers.widths(graph, self.use_edges))
        return self._run(attention_layer, weights, train, graph, edge_mask)


class GAT(Settings, Shell):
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
        weights = plan(self, *layers.widths(graph, self.use_edges), layer)
        return self._run(network, weights, train, graph, edge_mask, node_mask, layer)


def layer_plan(settings: LayerSettings, in_features: int, edge_features: int | None) -> Plan:
    layers.check_precision(settings)
    check_count("width", settings.width)
    check_count("heads", settings.heads)
    for name in ("input_dropout", "attention_dropout", "value_dropout"):
        check_rate(name, getattr(settings, name))
    heads, width = head = (settings.heads, settings.width)
    kernel = Parameter((in_features, *head), layers.head_kernel_init)
    vector, bias = Parameter(head, layers.head_vector_init), Parameter(head, initializers.zeros)
    plan: Plan
    if settings.dynamic:
        plan = {"kernel": kernel, "receiver_kernel": kernel, "a": vector}
        if settings.use_bias:
            plan |= {"sender_bias": bias, "receiver_bias": bias}
    else:
        plan = {"kernel": kernel, "a_sender": vector, "a_receiver": vector}
        if settings.use_bias:
            plan["score_bias"] = Parameter((heads,), initializers.zeros)
    if edge_features is not None:
        plan["edge_kernel"] = (
            Parameter((edge_features, *head), layers.head_kernel_init)
            if settings.dynamic
            else Parameter((edge_features, heads), initializers.glorot_uniform())
        )
    if settings.use_bias:
        plan["bias"] = bias
    if settings.residual:
        shape = (in_features, heads * width if settings.concat else width)
        plan["residual"] = Parameter(shape, initializers.glorot_uniform())
    return plan


def attention_layer(
    scope: Scope, settings: LayerSettings, graph: jraph.GraphsTuple, edge_mask: Tensor | None
) -> jraph.GraphsTuple:
    graph, weights = layers.cast(settings, graph), dict(scope.weights)
    layers.check_features(graph.nodes, weights["kernel"])
    bias, residual = weights.pop("bias", None), weights.pop("residual", None)
    arguments = weights | {
        "self_loops": settings.self_loops,
        "negative_slope": settings.negative_slope,
        "edge_mask": edge_mask,
        "key": scope.key(
            settings.input_dropout, settings.attention_dropout, settings.value_dropout
        ),
        "input_dropout": settings.input_dropout,
        "attention_dropout": settings.attention_dropout,
    }
    if scope.watched:
        weigh: Callable = dynamic_attention if settings.dynamic else attention
        scope.sow("attention", weigh(graph, **arguments))
    attend: Callable = dynamic_layer if settings.dynamic else layer
    arguments |= {"value_dropout": settings.value_dropout, "fused": settings.fused}
    nodes = attend(graph, **arguments).nodes

    if bias is not None:
        nodes = layers.with_bias(nodes, bias)
    num_nodes, heads, width = nodes.shape
    nodes = nodes.reshape(num_nodes, heads * width) if settings.concat else nodes.mean(axis=1)
    if residual is not None:
        nodes += ops.project(graph.nodes, residual, fused=settings.fused)
    return graph._replace(nodes=nodes)


def plan(
    settings: Settings, in_features: int, edge_features: int | None, only: int | None = None
) -> Plan:
    """The weights of all the layers, or of `only` that one, which then reads `in_features`."""
    layers.check_stack(settings)
    check_count("output_heads", settings.output_heads)
    check_rate("edge_dropout", settings.edge_dropout)
    plan: Plan = {}
    for index, each in _layers(settings, only).items():
        last = index == len(settings.hidden)
        plan[f"layer{index}"] = (
            layers.linear_plan(in_features, each.width)
            if last and settings.linear_output
            else layer_plan(each, in_features, edge_features)
        )
        in_features = each.heads * each.width
        if not last and settings.norm != "none":
            plan |= layers.norm_plan(f"norm{index}", in_features, batch=settings.norm == "batch")
    return plan


def network(
    scope: Scope,
    settings: Settings,
    graph: jraph.GraphsTuple,
    edge_mask: Tensor | None,
    node_mask: Tensor | None,
    only: int | None,
) -> jraph.GraphsTuple:
    layers.check_masks(graph, node_mask, edge_mask)
    if (key := scope.key(settings.edge_dropout)) is not None:
        ones = jnp.ones(count_edges(graph), jnp.float32)
        kept = ops.dropout(ones, key=key, rate=settings.edge_dropout) > 0
        edge_mask = kept if edge_mask is None else masked(kept, jnp.asarray(edge_mask))
    for index, each in _layers(settings, only).items():
        name, last = f"layer{index}", index == len(settings.hidden)
        if last:
            scope.sow("embedding", graph.nodes)
        if last and settings.linear_output:
            rows = layers.cast(settings, graph).nodes
            return graph._replace(nodes=scope.within(name, layers.linear, rows, 0, settings.fused))
        graph = scope.within(name, attention_layer, each, graph, edge_mask)
        if not last:
            graph = layers.between(scope, settings, f"norm{index}", graph, node_mask)
    return graph


def _layers(settings: Settings, only: int | None) -> dict[int, LayerSettings]:
    hidden, heads = settings.hidden, settings.heads
    heads = heads if isinstance(heads, Sequence) else [heads] * len(hidden)
    if len(heads) != len(hidden):
        raise ValueError(f"heads has {len(heads)} entries for {len(hidden)} hidden layers")
    options = {field.name: getattr(settings, field.name) for field in dataclasses.fields(Options)}
    every = [
        LayerSettings(width, count, residual=settings.residual, **options)
        for width, count in zip(hidden, heads, strict=True)
    ]
    every += [LayerSettings(settings.num_classes, settings.output_heads, concat=False, **options)]
    return {index: every[index] for index in layers.chosen_layers(settings, only)}
