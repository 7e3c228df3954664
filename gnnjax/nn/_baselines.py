"""GCN and GIN, which the others are measured against: one network, around two kinds of message."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jraph
from jaxtyping import Bool, Float, Shaped

from gnnjax import ops
from gnnjax._arrays import Scalar, Tensor, check_rate, is_float, sum_dtype
from gnnjax._networks import layers
from gnnjax._networks.linen import Shell
from gnnjax._networks.scope import Parameter, Plan, Scope
from gnnjax.graph import count_edges

_glorot = jax.nn.initializers.glorot_uniform()


@dataclasses.dataclass(eq=False, repr=False)
class Settings(layers.Precision):
    num_classes: int
    hidden: Sequence[int] = (16,)
    activation: str | Callable[[jax.Array], jax.Array] = "relu"
    norm: str = "none"
    input_dropout: Scalar = 0.0
    dropout: Scalar = 0.0


class GCN(Settings, Shell):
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
    ) -> jraph.GraphsTuple:
        """`edge_mask` and `weighted_degrees` are as in `ops.gcn_weights`, the rest as in `GAT`."""
        weights = gcn_plan(self, layers.count_features(graph), layer)
        convolve = partial(gcn_layer, edge_mask=edge_mask, weighted_degrees=weighted_degrees)
        return self._run(network, weights, train, convolve, graph, node_mask, layer)


class GIN(Settings, Shell):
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
    ) -> jraph.GraphsTuple:
        """`edge_mask` is as in `ops.aggregate`, and the rest as in `GAT`."""
        weights = gin_plan(self, layers.count_features(graph))
        convolve = partial(gin_layer, edge_mask=edge_mask)
        return self._run(network, weights, train, convolve, graph, node_mask, None)


def gcn_layer(
    scope: Scope, graph: jraph.GraphsTuple, dropout: Scalar, **given: Tensor | None
) -> jax.Array:
    """Σ_j x_j W / √(d_i d_j) + b, over the senders j and i itself."""
    z = ops.project(graph.nodes, scope.weights["kernel"], key=scope.key(dropout), dropout=dropout)
    weights, own = ops.gcn_weights(graph, **given), ops.gcn_loop_weights(graph, **given)
    mask = given["edge_mask"]  # its numbers are in the weights already
    mask = None if mask is None or is_float(mask) else mask
    total = _weighted_sum(graph, z, weights, own[:, None], mask)
    return layers.with_bias(total, scope.weights["bias"])


def gin_layer(
    scope: Scope, graph: jraph.GraphsTuple, dropout: Scalar, edge_mask: Tensor | None
) -> jax.Array:
    """MLP((1 + ε) x_i + Σ_j x_j), with the MLP's first map taken before the sum."""
    z = ops.project(graph.nodes, scope.weights["kernel"], key=scope.key(dropout), dropout=dropout)
    total = _weighted_sum(graph, z, _edge_weights(graph), 1 + scope.weights["epsilon"], edge_mask)
    hidden = jax.nn.relu(layers.with_bias(total, scope.weights["bias"]))
    return scope.within("output", layers.linear, hidden)


def gcn_plan(settings: Settings, in_features: int, only: int | None = None) -> Plan:
    return _plan(settings, in_features, partial(layers.linear_plan, init=_glorot), only)


def gin_plan(settings: Settings, in_features: int) -> Plan:
    def layer_plan(size: int, width: int) -> Plan:
        inner = max((width, *settings.hidden[-1:]))  # as few as the classes would be a bottleneck
        return layers.linear_plan(size, inner) | {
            "epsilon": Parameter((), jax.nn.initializers.zeros),
            "output": layers.linear_plan(inner, width),
        }

    return _plan(settings, in_features, layer_plan, None)


def network(
    scope: Scope,
    settings: Settings,
    layer: Callable,
    graph: jraph.GraphsTuple,
    node_mask: Tensor | None,
    only: int | None,
) -> jraph.GraphsTuple:
    graph, depth = layers.cast(settings, graph), len(settings.hidden)
    layers.check_features(graph.nodes, scope.weights[f"layer{only or 0}"]["kernel"])
    layers.check_masks(graph, node_mask, None)
    for index in layers.chosen_layers(settings, only):
        if index == depth:
            scope.sow("embedding", graph.nodes)
        dropout = 0.0 if index else settings.input_dropout
        graph = graph._replace(nodes=scope.within(f"layer{index}", layer, graph, dropout))
        if index < depth:
            graph = layers.between(scope, settings, f"norm{index}", graph, node_mask)
    return graph


def _weighted_sum(
    graph: jraph.GraphsTuple, z: jax.Array, weights: Tensor | None, own: Tensor, mask: Tensor | None
) -> jax.Array:
    """The weighted sum of each node's senders and itself, added in float32 at least."""
    wide = z.astype(sum_dtype(z))

    def message(sender: jax.Array, _: None, weight: jax.Array | None) -> jax.Array:
        return sender if weight is None else weight[:, None].astype(wide.dtype) * sender

    others = ops.aggregate(graph, message, sender=wide, edge=weights, edge_mask=mask)
    return (others + own.astype(wide.dtype) * wide).astype(z.dtype)


def _edge_weights(graph: jraph.GraphsTuple) -> Tensor | None:
    if graph.edges is None:
        return None
    if getattr(graph.edges, "shape", None) not in ((count := count_edges(graph),), (count, 1)):
        raise ValueError(f"graph.edges must be None, or weights of shape [E={count}] or [E, 1]")
    return graph.edges.reshape(count)


def _plan(
    settings: Settings, in_features: int, layer_plan: Callable[[int, int], Plan], only: int | None
) -> Plan:
    layers.check_stack(settings)
    check_rate("input_dropout", settings.input_dropout)
    plan: Plan = {}
    for index in layers.chosen_layers(settings, only):
        width = (*settings.hidden, settings.num_classes)[index]
        plan[f"layer{index}"], in_features = layer_plan(in_features, width), width
        if index < len(settings.hidden) and settings.norm != "none":
            plan |= layers.norm_plan(f"norm{index}", width, batch=settings.norm == "batch")
    return plan
