"""GCN and GIN: one network, around two kinds of message. `nn.GCN` explains the settings."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jraph

from gnnjax import ops
from gnnjax._arrays import Scalar, Tensor, check_rate, sum_dtype
from gnnjax._networks import layers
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


def gcn_layer(scope: Scope, graph: jraph.GraphsTuple, dropout: Scalar) -> jax.Array:
    """Σ_j x_j W / √(d_i d_j) + b, over the senders j and i itself."""
    z = ops.project(graph.nodes, scope.weights["kernel"], key=scope.key(dropout), dropout=dropout)
    total = _weighted_sum(graph, z, ops.gcn_weights(graph), ops.gcn_loop_weights(graph)[:, None])
    return layers.with_bias(total, scope.weights["bias"])


def gin_layer(scope: Scope, graph: jraph.GraphsTuple, dropout: Scalar) -> jax.Array:
    """MLP((1 + ε) x_i + Σ_j x_j), with the MLP's first map taken before the sum."""
    z = ops.project(graph.nodes, scope.weights["kernel"], key=scope.key(dropout), dropout=dropout)
    total = _weighted_sum(graph, z, _edge_weights(graph), 1 + scope.weights["epsilon"])
    hidden = jax.nn.relu(layers.with_bias(total, scope.weights["bias"]))
    return scope.within("output", layers.linear, hidden)


def gcn_plan(settings: Settings, in_features: int) -> Plan:
    return _plan(
        settings, in_features, lambda size, width: layers.linear_plan(size, width, _glorot)
    )


def gin_plan(settings: Settings, in_features: int) -> Plan:
    def layer_plan(size: int, width: int) -> Plan:
        inner = max((width, *settings.hidden[-1:]))  # as few as the classes would be a bottleneck
        return layers.linear_plan(size, inner) | {
            "epsilon": Parameter((), jax.nn.initializers.zeros),
            "output": layers.linear_plan(inner, width),
        }

    return _plan(settings, in_features, layer_plan)


def network(
    scope: Scope,
    settings: Settings,
    layer: Callable,
    graph: jraph.GraphsTuple,
    node_mask: Tensor | None,
) -> jraph.GraphsTuple:
    graph, depth = layers.cast(settings, graph), len(settings.hidden)
    layers.check_features(graph.nodes, scope.weights["layer0"]["kernel"])
    layers.check_node_mask(graph, node_mask)
    for index in range(depth + 1):
        if index == depth:
            scope.sow("embedding", graph.nodes)
        dropout = 0.0 if index else settings.input_dropout
        graph = graph._replace(nodes=scope.within(f"layer{index}", layer, graph, dropout))
        if index < depth:
            graph = layers.between(scope, settings, f"norm{index}", graph, node_mask)
    return graph


def _weighted_sum(
    graph: jraph.GraphsTuple, z: jax.Array, weights: Tensor | None, own: Tensor
) -> jax.Array:
    """Of each node's senders and itself, added in float32 at least."""
    wide = z.astype(sum_dtype(z))

    def message(sender: jax.Array, _: None, weight: jax.Array | None) -> jax.Array:
        return sender if weight is None else weight[:, None].astype(wide.dtype) * sender

    others = ops.aggregate(graph, message, sender=wide, edge=weights)
    return (others + own.astype(wide.dtype) * wide).astype(z.dtype)


def _edge_weights(graph: jraph.GraphsTuple) -> Tensor | None:
    if graph.edges is None:
        return None
    if getattr(graph.edges, "shape", None) not in ((count := count_edges(graph),), (count, 1)):
        raise ValueError(f"graph.edges must be None, or weights of shape [E={count}] or [E, 1]")
    return graph.edges.reshape(count)


def _plan(settings: Settings, in_features: int, layer_plan: Callable[[int, int], Plan]) -> Plan:
    layers.check_stack(settings)
    check_rate("input_dropout", settings.input_dropout)
    plan: Plan = {}
    for index, width in enumerate((*settings.hidden, settings.num_classes)):
        plan[f"layer{index}"], in_features = layer_plan(in_features, width), width
        if index < len(settings.hidden) and settings.norm != "none":
            plan |= layers.norm_plan(f"norm{index}", width, batch=settings.norm == "batch")
    return plan
