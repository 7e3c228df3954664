"""The baselines GCN, GIN and MLP, which are one network with three kinds of layer."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jraph
import numpy as np
from jaxtyping import Bool, Float, Shaped

from gnnjax import ops
from gnnjax._arrays import Scalar, Tensor, check_array, check_rate, is_float, sum_dtype
from gnnjax._networks import layers
from gnnjax._networks.calling import dropout_rates
from gnnjax._networks.hooks import Hooks
from gnnjax._networks.linen import Shell
from gnnjax._networks.scope import Parameter, Plan, Scope
from gnnjax.graph import Hop, count_edges, count_nodes

_glorot = jax.nn.initializers.glorot_uniform()


@dataclasses.dataclass(eq=False, repr=False)
class BaselineSettings(layers.Precision):
    """These are the fields of the Linen and the NNX baselines. `GCN` explains them."""

    num_classes: int
    hidden: Sequence[int] = (16,)
    activation: str | Callable[[jax.Array], jax.Array] = "relu"
    norm: str = "none"
    input_dropout: Scalar = 0.0
    dropout: Scalar = 0.0


class Call(NamedTuple):
    """These are the keyword arguments of one call of a baseline, other than its mode."""

    edge_mask: Tensor | None
    node_mask: Tensor | None
    weighted_degrees: Tensor | None
    only_layer: int | None
    sampled_hops: Sequence[Hop] | None


class GCN(BaselineSettings, Shell):
    """The graph convolutional network (Kipf and Welling, ICLR 2017), as a Flax Linen module.

    Each layer computes `Â X W + b`, where `Â` is the symmetrically normalised adjacency matrix with
    self-loops (see `ops.gcn_weights`). If `graph.edges` is present, it holds the edge weights.

    Call it with a graph whose node features are `[N, F]`, dense or sparse. It returns the graph
    with logits `[N, num_classes]` as its nodes. Dropout is applied only with `train=True`, and uses
    the `"dropout"` random stream.

    Attributes:
        num_classes: The number of outputs for each node.
        hidden: The width of each hidden layer. The network has `len(hidden) + 1` layers.
        activation: The activation after each hidden layer: `"elu"`, `"relu"`, `"gelu"` or a
            function.
        norm: The normalisation before each activation: `"none"`, `"layer"` or `"batch"`. Batch
            normalisation keeps its statistics in the `"batch_stats"` collection.
        input_dropout: The dropout rate on the input features.
        dropout: The dropout rate after each activation.
        dtype: The dtype of the activations and the output. The features are cast to it. None keeps
            the features' dtype.
        param_dtype: The dtype of the parameters.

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
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
        weighted_degrees: Float[Tensor, " N"] | None = None,
        layer: int | None = None,
        sampled_hops: Sequence[Hop] | None = None,
    ) -> jraph.GraphsTuple:
        """Computes the logits of every node.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse, and optional edge weights.
            train: Whether to apply dropout and update batch statistics. If any dropout rate is
                above 0, `train=True` needs the `"dropout"` random stream:
                `apply(..., train=True, rngs={"dropout": key})`. With `norm="batch"` it also needs
                `mutable=["batch_stats"]`.
            edge_mask: Booleans `[E]`, False for the edges to leave out; or floats `[E]` that
                multiply the edge weights before normalisation.
            node_mask: Booleans `[N]`, False for padding nodes, which batch normalisation then
                ignores.
            weighted_degrees: For a sampled subgraph, each node's weighted in-degree `[N]` in the
                full graph, without self-loops. `train.fit` passes it automatically.
            layer: If given, only the layer with this index (from 0) is applied, and `graph.nodes`
                must be the previous layer's output. Layer-wise inference uses this.
            sampled_hops: The `sampled_hops` of a `sample.Batch`. Each layer then computes only the
                nodes that later layers need, so the output may cover only the batch's target nodes.

        Returns:
            The graph, with its nodes replaced by the logits `[N, num_classes]`.
        """
        plan = plan_gcn(self, layers.count_features(graph), layer)
        call = Call(edge_mask, node_mask, weighted_degrees, layer, sampled_hops)
        return self._run(apply_baseline, plan, train, apply_gcn_layer, graph, call)

    def training_hooks(self) -> Hooks:
        """Returns the `Hooks` that declare support for edge weights and layer-wise inference."""
        return _make_hooks(self)


class GIN(BaselineSettings, Shell):
    """The graph isomorphism network (Xu et al., ICLR 2019), as a Flax Linen module.

    Each layer computes `MLP((1 + ε) x_i + Σ_j w_ij x_j)`, where `ε` is learned and the MLP has one
    hidden layer. The sum runs over node `i`'s incoming edges, and `w` is `graph.edges`, or 1 if
    that is None.

    Call it with a graph whose node features are `[N, F]`, dense or sparse. It returns the graph
    with logits `[N, num_classes]` as its nodes; for graph-level outputs, follow it with a
    `GraphReadout`. Dropout is applied only with `train=True`, and uses the `"dropout"` random
    stream.

    Attributes:
        num_classes: The number of outputs for each node.
        hidden: The width of each hidden layer. The network has `len(hidden) + 1` layers.
        activation: The activation after each hidden layer: `"elu"`, `"relu"`, `"gelu"` or a
            function.
        norm: The normalisation before each activation: `"none"`, `"layer"` or `"batch"`. Batch
            normalisation keeps its statistics in the `"batch_stats"` collection.
        input_dropout: The dropout rate on the input features.
        dropout: The dropout rate after each activation.
        dtype: The dtype of the activations and the output. The features are cast to it. None keeps
            the features' dtype.
        param_dtype: The dtype of the parameters.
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
            graph: A graph with node features `[N, F]`, dense or sparse, and optional edge weights.
            train: Whether to apply dropout and update batch statistics. If any dropout rate is
                above 0, `train=True` needs the `"dropout"` random stream:
                `apply(..., train=True, rngs={"dropout": key})`. With `norm="batch"` it also needs
                `mutable=["batch_stats"]`.
            edge_mask: Booleans `[E]`, False for the edges to leave out; or floats `[E]` that
                multiply the messages.
            node_mask: Booleans `[N]`, False for padding nodes, which batch normalisation then
                ignores.
            layer: If given, only the layer with this index (from 0) is applied, and `graph.nodes`
                must be the previous layer's output. Layer-wise inference uses this.
            sampled_hops: The `sampled_hops` of a `sample.Batch`. Each layer then computes only the
                nodes that later layers need, so the output may cover only the batch's target nodes.

        Returns:
            The graph, with its nodes replaced by the logits `[N, num_classes]`.
        """
        plan = plan_gin(self, layers.count_features(graph), layer)
        call = Call(edge_mask, node_mask, None, layer, sampled_hops)
        return self._run(apply_baseline, plan, train, apply_gin_layer, graph, call)

    def training_hooks(self) -> Hooks:
        """Returns the `Hooks` that declare support for edge weights and layer-wise inference."""
        return _make_hooks(self)


class MLP(BaselineSettings, Shell):
    """A multilayer perceptron that is applied to each node's features, as a Flax Linen module.

    It ignores the edges, so it is the baseline that shows how far the features alone go. With
    `hidden=()` it is a linear model. A recipe can still give it information from the graph as extra
    features, for example with `smoothing_hops`.

    Call it with a graph whose node features are `[N, F]`, dense or sparse. It returns the graph
    with logits `[N, num_classes]` as its nodes. Dropout is applied only with `train=True`, and uses
    the `"dropout"` random stream.

    Attributes:
        num_classes: The number of outputs for each node.
        hidden: The width of each hidden layer. The network has `len(hidden) + 1` layers.
        activation: The activation after each hidden layer: `"elu"`, `"relu"`, `"gelu"` or a
            function.
        norm: The normalisation before each activation: `"none"`, `"layer"` or `"batch"`. Batch
            normalisation keeps its statistics in the `"batch_stats"` collection.
        input_dropout: The dropout rate on the input features.
        dropout: The dropout rate after each activation.
        dtype: The dtype of the activations and the output. The features are cast to it. None keeps
            the features' dtype.
        param_dtype: The dtype of the parameters.
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool = False,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> jraph.GraphsTuple:
        """Computes the logits of every node.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse.
            train: Whether to apply dropout and update batch statistics. If any dropout rate is
                above 0, `train=True` needs the `"dropout"` random stream:
                `apply(..., train=True, rngs={"dropout": key})`. With `norm="batch"` it also needs
                `mutable=["batch_stats"]`.
            node_mask: Booleans `[N]`, False for padding nodes, which batch normalisation then
                ignores.

        Returns:
            The graph, with its nodes replaced by the logits `[N, num_classes]`.
        """
        plan = plan_gcn(self, layers.count_features(graph))  # the same kernels and biases
        call = Call(None, node_mask, None, None, None)
        return self._run(apply_baseline, plan, train, apply_linear_layer, graph, call)

    def training_hooks(self) -> Hooks:
        """Returns the `Hooks` that tell `gnnjax.train` that the network ignores the edges."""
        rates = tuple(dropout_rates(self))
        return Hooks(reads_edges=False, encode_features=True, traced_settings=rates)


def apply_linear_layer(
    scope: Scope, graph: jraph.GraphsTuple, dropout: Scalar, _: Call
) -> jax.Array:
    """Computes x_i W + b."""
    return layers.linear(scope, graph.nodes, dropout)


def apply_gcn_layer(
    scope: Scope, graph: jraph.GraphsTuple, dropout: Scalar, call: Call
) -> jax.Array:
    """Computes Σ_j x_j W / √(d_i d_j) + b, over the senders j and i itself."""
    edge_mask = layers.first_rows(call.edge_mask, count_edges(graph))
    weighted_degrees = layers.first_rows(call.weighted_degrees, count_nodes(graph))
    key = scope.dropout_key(dropout)
    projected = ops.project(graph.nodes, scope.weights["kernel"], key=key, dropout=dropout)
    edge_weights = ops.gcn_weights(graph, edge_mask=edge_mask, weighted_degrees=weighted_degrees)
    loop_weights = ops.gcn_loop_weights(
        graph, edge_mask=edge_mask, weighted_degrees=weighted_degrees
    )
    if edge_mask is not None and is_float(edge_mask):
        edge_mask = None  # its numbers are in the weights already
    total = _sum_neighbourhood(graph, projected, edge_weights, loop_weights[:, None], edge_mask)
    return layers.add_bias(total, scope.weights["bias"])


def apply_gin_layer(
    scope: Scope, graph: jraph.GraphsTuple, dropout: Scalar, call: Call
) -> jax.Array:
    """Computes MLP((1 + ε) x_i + Σ_j x_j), with the MLP's first map taken before the sum."""
    edge_mask = layers.first_rows(call.edge_mask, count_edges(graph))
    key = scope.dropout_key(dropout)
    projected = ops.project(graph.nodes, scope.weights["kernel"], key=key, dropout=dropout)
    edge_weights = _read_edge_weights(graph)
    loop_weight = 1 + scope.weights["epsilon"]
    total = _sum_neighbourhood(graph, projected, edge_weights, loop_weight, edge_mask)
    hidden = jax.nn.relu(layers.add_bias(total, scope.weights["bias"]))
    return scope.within("output", layers.linear, hidden)


def plan_gcn(settings: BaselineSettings, in_features: int, only_layer: int | None = None) -> Plan:
    """Plans a GCN's weights, or those of `only_layer`, whose input is then `in_features` wide."""
    plan_layer = partial(layers.plan_linear, init=_glorot)
    return _plan_baseline(settings, in_features, plan_layer, only_layer)


def plan_gin(settings: BaselineSettings, in_features: int, only_layer: int | None = None) -> Plan:
    """Plans a GIN's weights, or those of `only_layer`, as `plan_gcn` does."""

    def plan_layer(in_width: int, out_width: int) -> Plan:
        """Plans one layer's ε and the two linear maps of its MLP."""
        mlp_width = out_width
        if settings.hidden:
            # In the last layer, as few units as there are classes would be a bottleneck.
            mlp_width = max(out_width, settings.hidden[-1])
        plan = layers.plan_linear(in_width, mlp_width)
        plan["epsilon"] = Parameter((), jax.nn.initializers.zeros)
        plan["output"] = layers.plan_linear(mlp_width, out_width)
        return plan

    return _plan_baseline(settings, in_features, plan_layer, only_layer)


def apply_baseline(
    scope: Scope,
    settings: BaselineSettings,
    convolve: Callable,
    graph: jraph.GraphsTuple,
    call: Call,
) -> jraph.GraphsTuple:
    """Applies all of a baseline's layers in turn, or just `call.only_layer`.

    `convolve(scope, graph, dropout, call)` is one layer, and returns the new node features.
    """
    graph = layers.cast_features(settings, graph)
    first = call.only_layer or 0
    last = len(settings.hidden)
    layers.check_features(graph.nodes, scope.weights[f"layer{first}"]["kernel"])
    layers.check_masks(graph, call.node_mask, call.edge_mask)
    if call.weighted_degrees is not None:
        degrees = call.weighted_degrees
        check_array("weighted_degrees", degrees, "floating-point", N=count_nodes(graph))
    for index in layers.select_layers(settings, call.only_layer):
        if index == last:
            scope.sow("embedding", graph.nodes)
        if index == 0:
            dropout = settings.input_dropout
        else:
            dropout = 0.0  # `finish_hidden_layer` has dropped entries of this layer's input
        layers_left = last + 1 - index
        graph = layers.trim_for_layer(scope, settings, graph, call.sampled_hops, layers_left)
        graph = graph._replace(nodes=scope.within(f"layer{index}", convolve, graph, dropout, call))
        if index < last:
            norm_name = f"norm{index}"
            graph = layers.finish_hidden_layer(scope, settings, norm_name, graph, call.node_mask)
    return graph


def _sum_neighbourhood(
    graph: jraph.GraphsTuple,
    rows: jax.Array,
    edge_weights: Tensor | None,
    loop_weights: Tensor,
    edge_mask: Tensor | None,
) -> jax.Array:
    """Adds up each node's own row and its senders' with their weights, in float32 or wider."""
    wide = rows.astype(sum_dtype(rows))

    def weigh_sender(sender: jax.Array, _: None, weight: jax.Array | None) -> jax.Array:
        """Returns each edge's message: its sender's row, times its weight if it has one."""
        if weight is None:
            return sender
        return weight[:, None].astype(wide.dtype) * sender

    others = ops.aggregate(graph, weigh_sender, sender=wide, edge=edge_weights, edge_mask=edge_mask)
    own = loop_weights.astype(wide.dtype) * ops.receiver_rows(graph, wide)
    return (others + own).astype(rows.dtype)


def _read_edge_weights(graph: jraph.GraphsTuple) -> Tensor | None:
    """Returns `graph.edges` as weights [E], or None if the graph has none."""
    if graph.edges is None:
        return None
    count = count_edges(graph)
    if getattr(graph.edges, "shape", None) not in ((count,), (count, 1)):
        raise ValueError(f"graph.edges must be None, or weights of shape [E={count}] or [E, 1]")
    return graph.edges.reshape(count)


def _plan_baseline(
    settings: BaselineSettings,
    in_features: int,
    plan_layer: Callable[[int, int], Plan],
    only_layer: int | None,
) -> Plan:
    """Checks the settings, and plans the norms and each `plan_layer(in_width, out_width)`."""
    layers.check_stack(settings)
    check_rate("input_dropout", settings.input_dropout)
    widths = (*settings.hidden, settings.num_classes)
    plan: Plan = {}
    for index in layers.select_layers(settings, only_layer):
        width = widths[index]
        plan[f"layer{index}"] = plan_layer(in_features, width)
        if index < len(settings.hidden) and settings.norm != "none":
            plan |= layers.plan_norm(f"norm{index}", width, batch=settings.norm == "batch")
        in_features = width
    return plan


def _make_hooks(settings: BaselineSettings) -> Hooks:
    """Returns the training hooks that GCN and GIN share."""
    return Hooks(
        num_layers=np.size(settings.hidden) + 1,
        edge_weights=True,
        encode_features=True,
        traced_settings=tuple(dropout_rates(settings)),
    )
