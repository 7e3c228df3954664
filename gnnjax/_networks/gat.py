"""Graph attention: one layer, and the network. `nn.GATLayer` and `nn.GAT` explain the settings."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import jraph
from jax.nn import initializers

from gnnjax import gat, ops
from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_array,
    check_count,
    check_rate,
    masked,
)
from gnnjax._networks import layers
from gnnjax._networks.scope import Parameter, Plan, Scope
from gnnjax.graph import count_edges


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Options(layers.Precision):
    """Those that a network hands to each of its layers."""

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


def layer(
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
        attention: Callable = gat.dynamic_attention if settings.dynamic else gat.attention
        scope.sow("attention", attention(graph, **arguments))
    attend: Callable = gat.dynamic_layer if settings.dynamic else gat.layer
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
    """With `only`, that of the one layer, which then gets `in_features`."""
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
    if edge_mask is not None:
        check_array("edge_mask", edge_mask, "boolean or floating-point", E=count_edges(graph))
    layers.check_node_mask(graph, node_mask)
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
        graph = scope.within(name, layer, each, graph, edge_mask)
        if not last:
            graph = layers.between(scope, settings, f"norm{index}", graph, node_mask)
    return graph


def _layers(settings: Settings, only: int | None) -> dict[int, LayerSettings]:
    hidden, heads = settings.hidden, settings.heads
    heads = heads if isinstance(heads, Sequence) else [heads] * len(hidden)
    if len(heads) != len(hidden):
        raise ValueError(f"heads has {len(heads)} entries for {len(hidden)} hidden layers")
    if only not in (None, *range(len(hidden) + 1)):
        raise ValueError(f"layer must be from 0 to {len(hidden)}, got {only}")
    options = {field.name: getattr(settings, field.name) for field in dataclasses.fields(Options)}
    every = [
        LayerSettings(width, count, residual=settings.residual, **options)
        for width, count in zip(hidden, heads, strict=True)
    ]
    every += [LayerSettings(settings.num_classes, settings.output_heads, concat=False, **options)]
    return {index: each for index, each in enumerate(every) if only in (None, index)}
