"""GCN, GIN and an MLP, which the others are measured against: one network, with three layers."""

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
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
        weighted_degrees: Float[Tensor, " N"] | None = None,
        layer: int | None = None,
        sampled_hops: Sequence[Hop] | None = None,
    ) -> jraph.GraphsTuple:
        """`edge_mask` and `weighted_degrees` are as in `ops.gcn_weights`, the rest as in `GAT`."""
        plan = plan_gcn(self, layers.count_features(graph), layer)
        call = Call(edge_mask, node_mask, weighted_degrees, layer, sampled_hops)
        return self._run(apply_baseline, plan, train, apply_gcn_layer, graph, call)

    def training_hooks(self) -> Hooks:
        """Tells training that the network takes edge weights, and can predict layer by layer."""
        return _make_hooks(self)


class GIN(BaselineSettings, Shell):
    """Xu et al.'s graph isomorphism network (ICLR 2019), with the settings of `GCN`.

    Each layer is MLP((1 + ε) x_i + Σ_j w_ij x_j), with a learned ε and one hidden layer in the MLP.
    The sum is over all of node i's incoming edges, and w is `graph.edges`, or 1 if that is None.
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
        """`edge_mask` is as in `ops.aggregate`, and the rest as in `GAT`."""
        plan = plan_gin(self, layers.count_features(graph), layer)
        call = Call(edge_mask, node_mask, None, layer, sampled_hops)
        return self._run(apply_baseline, plan, train, apply_gin_layer, graph, call)

    def training_hooks(self) -> Hooks:
        """Tells training that the network takes edge weights, and can predict layer by layer."""
        return _make_hooks(self)


class MLP(BaselineSettings, Shell):
    """A multilayer perceptron on each node's own features, with the settings of `GCN`.

    It reads no edge, so it shows what the features alone are worth. With `hidden=()` it is a linear
    model. A recipe's views, such as `smoothing_hops`, give it the graph as further features.
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool = False,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> jraph.GraphsTuple:
        """The arguments are as in `GAT`."""
        plan = plan_gcn(self, layers.count_features(graph))  # the same kernels and biases
        call = Call(None, node_mask, None, None, None)
        return self._run(apply_baseline, plan, train, apply_linear_layer, graph, call)

    def training_hooks(self) -> Hooks:
        """Tells training that the network reads no edges."""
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
