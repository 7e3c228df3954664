"""Graph attention as one layer and as the network: hyperparameters, weights and modules."""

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
    """The hyperparameters that a `GAT` passes to each of its layers. `GATLayer` explains them."""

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
    """One graph attention layer, GAT or GATv2, as a Flax Linen module.

    Call it with a graph whose node features are `[N, F]`, dense or sparse. It returns the graph
    with nodes `[N, heads * width]`, or `[N, width]` if `concat=False`. It computes `gat.layer` (or
    `gat.dynamic_layer` for GATv2), adds a bias, combines the heads and adds the optional residual.
    It applies no activation. It corresponds to PyG's `GATConv` and `GATv2Conv`.

    Dropout is applied only with `train=True`, and uses the `"dropout"` random stream. To get the
    attention weights, pass `mutable="intermediates"` to `apply`: the layer sows a `gat.Attention`
    as `"attention"`.

    Attributes:
        width: The output width of each head.
        heads: The number of attention heads.
        concat: Whether to concatenate the heads. If False, they are averaged.
        residual: Whether to add a learned linear projection of the input to the output.
        dynamic: Whether to use GATv2's attention, in which the ranking of the neighbours can depend
            on the receiving node.
        use_edges: Whether the edge features `graph.edges`, `[E]` or `[E, Fe]`, enter the attention
            score.
        use_bias: Whether to learn a bias for the output, and one for the score (GAT) or the
            projections (GATv2).
        self_loops: Whether each node also attends to itself. It does so exactly once: self-loops in
            the edge list are then ignored.
        negative_slope: The slope of the LeakyReLU for negative inputs.
        input_dropout: The dropout rate on the input features, with a separate mask for each head.
        attention_dropout: The dropout rate on the attention weights, after the softmax.
        value_dropout: The dropout rate on the projected features, after the scores are computed.
        fused: If False, all edges are processed at once with plain gathers and scatters, in place
            of the fused kernel. The result is the same up to rounding, but takes more memory.
        dtype: The dtype of the activations and the output. The features are cast to it. None keeps
            the features' dtype.
        param_dtype: The dtype of the parameters.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> layer = gnnjax.nn.GATLayer(width=4, heads=2)
        >>> variables = layer.init(jax.random.key(0), graph)
        >>> out, state = layer.apply(variables, graph, mutable="intermediates")
        >>> out.nodes.shape
        (3, 8)
        >>> (attention,) = state["intermediates"]["attention"]
        >>> attention.edges.shape  # [E, heads]
        (2, 2)
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool = False,
        edge_mask: Shaped[Tensor, " E"] | None = None,
    ) -> jraph.GraphsTuple:
        """Applies the layer to a graph.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse.
            train: Whether to apply dropout. If any dropout rate is above 0, `train=True` needs the
                `"dropout"` random stream: `apply(..., train=True, rngs={"dropout": key})`.
            edge_mask: Booleans `[E]`, False for the edges to leave out; or non-negative floats
                `[E]` that multiply each edge's term in the softmax.

        Returns:
            The graph, with its nodes replaced by the output `[N, heads * width]`, or `[N, width]`
            if `concat=False`.
        """
        in_features = layers.count_features(graph)
        edge_features = layers.count_edge_features(graph, self.use_edges)
        plan = plan_gat_layer(self, in_features, edge_features)
        return self._run(apply_gat_layer, plan, train, graph, edge_mask)


class GAT(GATSettings, Shell):
    """The graph attention network (Veličković et al., ICLR 2018), as a Flax Linen module.

    It is a stack of `GATLayer`s. The hidden layers concatenate their heads, and the output layer
    averages them. The default architecture is the paper's for Cora, but every dropout rate defaults
    to 0. Set `dynamic=True` for GATv2.

    Call it with a graph whose node features are `[N, F]`, dense or sparse. It returns the graph
    with logits `[N, num_classes]` as its nodes. Apply a softmax for multi-class classification or a
    sigmoid for multi-label classification; `train.fit` chooses from the shape of the labels.
    Dropout is applied only with `train=True`, and uses the `"dropout"` random stream.

    The parameters of layer `i` are under `"layer{i}"`. With `mutable="intermediates"`, `apply` also
    returns each attention layer's `gat.Attention` as `"attention"` under the layer's name, and the
    input of the output layer as `"embedding"`.

    Attributes:
        num_classes: The number of outputs for each node.
        hidden: The width of each head in each hidden layer. The network has `len(hidden) + 1`
            layers.
        heads: The number of heads in the hidden layers: one number for all, or one for each layer.
        output_heads: The number of heads that the output layer averages.
        activation: The activation after each hidden layer: `"elu"`, `"relu"`, `"gelu"` or a
            function.
        norm: The normalisation before each activation: `"none"`, `"layer"` or `"batch"`. Batch
            normalisation keeps its statistics in the `"batch_stats"` collection.
        residual: Whether each hidden layer adds a learned linear projection of its input.
        linear_output: Whether the output layer is a plain linear layer, without attention.
        dynamic: Whether to use GATv2's attention.
        use_edges: Whether the edge features `graph.edges`, `[E]` or `[E, Fe]`, enter the attention
            scores.
        use_bias: Whether the attention layers learn biases.
        self_loops: Whether each node also attends to itself. It does so exactly once: self-loops in
            the edge list are then ignored.
        negative_slope: The slope of the LeakyReLU for negative inputs.
        dropout: The dropout rate after each activation. All heads share one mask, so it is cheaper
            than `input_dropout`.
        input_dropout: The dropout rate on each attention layer's input, with a separate mask for
            each head, as in the paper.
        attention_dropout: The dropout rate on the attention weights, after the softmax.
        value_dropout: The dropout rate on the projected features, after the scores are computed.
        edge_dropout: The fraction of edges to drop in each training step (DropEdge). All layers
            drop the same edges.
        fused: If False, all edges are processed at once with plain gathers and scatters, in place
            of the fused kernel. The result is the same up to rounding, but takes more memory.
        dtype: The dtype of the activations and the output. The features are cast to it. None keeps
            the features' dtype.
        param_dtype: The dtype of the parameters.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> model = gnnjax.nn.GAT(num_classes=7, hidden=(8,), heads=4, dropout=0.5)
        >>> variables = model.init(jax.random.key(0), graph)
        >>> model.apply(variables, graph).nodes.shape
        (3, 7)

        In training, pass `train=True` and a key for dropout:

        >>> rngs = {"dropout": jax.random.key(1)}
        >>> logits = model.apply(variables, graph, train=True, rngs=rngs).nodes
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
        """Computes the logits of every node.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse.
            train: Whether to apply dropout and update batch statistics. If any dropout rate is
                above 0, `train=True` needs the `"dropout"` random stream:
                `apply(..., train=True, rngs={"dropout": key})`. With `norm="batch"` it also needs
                `mutable=["batch_stats"]`.
            edge_mask: Booleans `[E]`, False for the edges to leave out; or non-negative floats
                `[E]` that multiply each edge's term in the softmax.
            node_mask: Booleans `[N]`, False for padding nodes, which batch normalisation then
                ignores.
            layer: If given, only the layer with this index (from 0) is applied, and `graph.nodes`
                must be the previous layer's output. Layer-wise inference uses this.
            sampled_hops: The `sampled_hops` of a `sample.Batch`. Each layer then computes only the
                nodes that later layers need, so the output may cover only the batch's target nodes.

        Returns:
            The graph, with its nodes replaced by the logits `[N, num_classes]`.
        """
        in_features = layers.count_features(graph)
        edge_features = layers.count_edge_features(graph, self.use_edges)
        plan = plan_gat(self, in_features, edge_features, layer)
        return self._run(apply_gat, plan, train, graph, edge_mask, node_mask, layer, sampled_hops)

    def training_hooks(self) -> Hooks:
        """Returns the `Hooks` that tell `gnnjax.train` that it can run inference layer by layer."""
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
