"""Graph attention as one layer and as the network: settings, Linen modules, weights and calls."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np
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
from gnnjax._networks.calling import dropout_rates
from gnnjax._networks.hooks import Hooks
from gnnjax._networks.linen import Shell
from gnnjax._networks.scope import Parameter, Plan, Scope
from gnnjax.gat._equations import attention, dynamic_attention, dynamic_layer, layer
from gnnjax.graph import Hop, SparseFeatures, count_edges


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class SharedGATSettings(layers.Precision):
    """These are the settings that a `GAT` hands to each of its layers. `GATLayer` explains them."""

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
class GATLayerSettings(SharedGATSettings):
    """These are the fields of the Linen and the NNX `GATLayer`. The former explains them."""

    width: int
    heads: int = 1
    concat: bool = True
    residual: bool = False


@dataclasses.dataclass(eq=False, repr=False)
class GATSettings(SharedGATSettings):
    """These are the fields of the Linen and the NNX `GAT`. The former explains them."""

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


class GATLayer(GATLayerSettings, Shell):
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
        in_features = layers.count_features(graph)
        edge_features = layers.count_edge_features(graph, self.use_edges)
        plan = plan_gat_layer(self, in_features, edge_features)
        return self._run(apply_gat_layer, plan, train, graph, edge_mask)


class GAT(GATSettings, Shell):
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
        sampled_hops: Sequence[Hop] | None = None,
    ) -> jraph.GraphsTuple:
        """Applies the network.

        Args:
            graph: Its nodes are the features, dense or sparse.
            train: Turns dropout on, which needs a "dropout" key, and updates "batch_stats".
            edge_mask: False for the edges to leave out, or a weight for each as in `gat.layer`.
            node_mask: False for padding, which a batch norm then leaves out.
            layer: Apply only this one, counted from 0, to the output of the one before.
            sampled_hops: Those of a `sample.Batch`. Each layer then computes only the rows that
                later layers read, and the output may have rows for the batch's targets alone.
        """
        in_features = layers.count_features(graph)
        edge_features = layers.count_edge_features(graph, self.use_edges)
        plan = plan_gat(self, in_features, edge_features, layer)
        return self._run(apply_gat, plan, train, graph, edge_mask, node_mask, layer, sampled_hops)

    def training_hooks(self) -> Hooks:
        """Tells training that the network can predict layer by layer."""
        return Hooks(
            num_layers=np.size(self.hidden) + 1,
            encode_features=True,
            traced_settings=tuple(dropout_rates(self)),
        )


def plan_gat_layer(settings: GATLayerSettings, in_features: int, edge_features: int | None) -> Plan:
    """Checks one attention layer's settings, and plans its weights.

    Apart from "bias" and "residual", they are named as the arguments of `gat.layer` or
    `gat.dynamic_layer` that they become.
    """
    layers.check_precision(settings)
    check_count("width", settings.width)
    check_count("heads", settings.heads)
    for name in ("input_dropout", "attention_dropout", "value_dropout"):
        check_rate(name, getattr(settings, name))

    heads = settings.heads
    width = settings.width
    kernel = Parameter((in_features, heads, width), layers.head_kernel_init)
    vector = Parameter((heads, width), layers.head_vector_init)
    bias = Parameter((heads, width), initializers.zeros)
    plan: Plan
    if settings.dynamic:
        plan = {"kernel": kernel, "receiver_kernel": kernel, "a": vector}
        if settings.use_bias:
            plan["sender_bias"] = bias
            plan["receiver_bias"] = bias
        if edge_features is not None:
            plan["edge_kernel"] = Parameter((edge_features, heads, width), layers.head_kernel_init)
    else:
        plan = {"kernel": kernel, "a_sender": vector, "a_receiver": vector}
        if settings.use_bias:
            plan["score_bias"] = Parameter((heads,), initializers.zeros)
        if edge_features is not None:
            plan["edge_kernel"] = Parameter((edge_features, heads), initializers.glorot_uniform())

    if settings.use_bias:
        plan["bias"] = bias
    if settings.residual:
        if settings.concat:
            out_features = heads * width
        else:
            out_features = width
        plan["residual"] = Parameter((in_features, out_features), initializers.glorot_uniform())
    return plan


def apply_gat_layer(
    scope: Scope, settings: GATLayerSettings, graph: jraph.GraphsTuple, edge_mask: Tensor | None
) -> jraph.GraphsTuple:
    """Applies one attention layer, then adds the bias, joins the heads and adds the residual."""
    graph = layers.cast_features(settings, graph)
    weights = dict(scope.weights)
    layers.check_features(graph.nodes, weights["kernel"])
    bias = weights.pop("bias", None)
    residual = weights.pop("residual", None)

    compute_attention: Callable
    attend: Callable
    if settings.dynamic:
        compute_attention = dynamic_attention
        attend = dynamic_layer
    else:
        compute_attention = attention
        attend = layer

    # Both get the same key, so the attention that is sown is the one that the layer used.
    key = scope.dropout_key(
        settings.input_dropout, settings.attention_dropout, settings.value_dropout
    )
    arguments: dict[str, Any] = weights | {
        "self_loops": settings.self_loops,
        "negative_slope": settings.negative_slope,
        "edge_mask": edge_mask,
        "key": key,
        "input_dropout": settings.input_dropout,
        "attention_dropout": settings.attention_dropout,
    }
    if scope.keeps_intermediates:  # the layer does not return its attention, so this costs a pass
        scope.sow("attention", compute_attention(graph, **arguments))
    output = attend(graph, **arguments, value_dropout=settings.value_dropout, fused=settings.fused)

    nodes = output.nodes
    if bias is not None:
        nodes = layers.add_bias(nodes, bias)
    if settings.concat:
        num_nodes, heads, width = nodes.shape
        nodes = nodes.reshape(num_nodes, heads * width)
    else:
        nodes = nodes.mean(axis=1)
    if residual is not None:
        nodes += _project_receivers(graph, residual, settings.fused)
    return graph._replace(nodes=nodes)


def _project_receivers(graph: jraph.GraphsTuple, kernel: jax.Array, fused: bool) -> jax.Array:
    """Projects the features of the nodes that receive messages."""
    if isinstance(graph.nodes, SparseFeatures):  # these have no rows to slice
        return ops.receiver_rows(graph, ops.project(graph.nodes, kernel, fused=fused))
    return ops.project(ops.receiver_rows(graph, graph.nodes), kernel, fused=fused)


def plan_gat(
    settings: GATSettings,
    in_features: int,
    edge_features: int | None,
    only_layer: int | None = None,
) -> Plan:
    """Checks a GAT's settings, and plans the weights of its layers and norms.

    With `only_layer` it plans that layer alone, and `in_features` is the width of its input.
    """
    layers.check_stack(settings)
    check_count("output_heads", settings.output_heads)
    check_rate("edge_dropout", settings.edge_dropout)
    plan: Plan = {}
    for index, layer_settings in _make_layer_settings(settings, only_layer).items():
        is_last = index == len(settings.hidden)
        if is_last and settings.linear_output:
            plan[f"layer{index}"] = layers.plan_linear(in_features, layer_settings.width)
        else:
            plan[f"layer{index}"] = plan_gat_layer(layer_settings, in_features, edge_features)
        in_features = layer_settings.heads * layer_settings.width  # of the next layer
        if not is_last and settings.norm != "none":
            plan |= layers.plan_norm(f"norm{index}", in_features, batch=settings.norm == "batch")
    return plan


def apply_gat(
    scope: Scope,
    settings: GATSettings,
    graph: jraph.GraphsTuple,
    edge_mask: Tensor | None,
    node_mask: Tensor | None,
    only_layer: int | None,
    sampled_hops: Sequence[Hop] | None,
) -> jraph.GraphsTuple:
    """Applies all of a GAT's layers in turn, or just `only_layer`."""
    layers.check_masks(graph, node_mask, edge_mask)
    edge_mask = _drop_edges(scope, graph, edge_mask, settings.edge_dropout)
    num_attention_layers = len(settings.hidden) + (not settings.linear_output)
    for index, layer_settings in _make_layer_settings(settings, only_layer).items():
        name = f"layer{index}"
        is_last = index == len(settings.hidden)
        if is_last:
            scope.sow("embedding", graph.nodes)
        if is_last and settings.linear_output:
            rows = layers.cast_features(settings, graph).nodes
            no_dropout = 0
            logits = scope.within(name, layers.linear, rows, no_dropout, settings.fused)
            return graph._replace(nodes=logits)
        layers_left = num_attention_layers - index
        graph = layers.trim_for_layer(scope, settings, graph, sampled_hops, layers_left)
        edge_mask = layers.first_rows(edge_mask, count_edges(graph))
        graph = scope.within(name, apply_gat_layer, layer_settings, graph, edge_mask)
        if not is_last:
            graph = layers.finish_hidden_layer(scope, settings, f"norm{index}", graph, node_mask)
    return graph


def _drop_edges(
    scope: Scope, graph: jraph.GraphsTuple, edge_mask: Tensor | None, rate: Scalar
) -> Tensor | None:
    """Returns the edge mask with a random fraction `rate` of the edges off, if dropout is on."""
    key = scope.dropout_key(rate)
    if key is None:
        return edge_mask
    ones = jnp.ones(count_edges(graph), jnp.float32)
    kept = ops.dropout(ones, key=key, rate=rate) > 0
    if edge_mask is None:
        return kept
    return masked(kept, jnp.asarray(edge_mask))


def _make_layer_settings(
    settings: GATSettings, only_layer: int | None
) -> dict[int, GATLayerSettings]:
    """Derives the settings of each layer, or just of `only_layer`, by the layer's index."""
    hidden = settings.hidden
    heads = settings.heads
    if not isinstance(heads, Sequence):
        heads = [heads] * len(hidden)
    if len(heads) != len(hidden):
        raise ValueError(f"heads has {len(heads)} entries for {len(hidden)} hidden layers")

    fields = dataclasses.fields(SharedGATSettings)
    shared = {field.name: getattr(settings, field.name) for field in fields}
    stack = [
        GATLayerSettings(width, num_heads, residual=settings.residual, **shared)
        for width, num_heads in zip(hidden, heads, strict=True)
    ]
    output = GATLayerSettings(settings.num_classes, settings.output_heads, concat=False, **shared)
    stack.append(output)
    return {index: stack[index] for index in layers.select_layers(settings, only_layer)}
