"""What the networks share: dtypes, linear maps of dense or sparse rows, and norms."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jax.nn import initializers

from gnnjax import ops
from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_array,
    check_choice,
    check_count,
    check_rate,
    masked,
    sum_dtype,
)
from gnnjax._networks.scope import Parameter, Plan, Scope, Statistic, Weights
from gnnjax.graph import count_edges, count_nodes

# Glorot's fans are those of one head, as in GAT's code: (F, D), and (D, 1) for a vector.
head_kernel_init = initializers.glorot_uniform(in_axis=0, out_axis=2, batch_axis=(1,))
head_vector_init = initializers.glorot_uniform(in_axis=1, out_axis=(), batch_axis=(0,))
torch_init = initializers.variance_scaling(1 / 3, "fan_in", "uniform")
_ACTIVATIONS: dict[str, Callable] = {"elu": jax.nn.elu, "relu": jax.nn.relu, "gelu": jax.nn.gelu}


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Precision:
    """The dtypes of activations and parameters."""

    dtype: Any = None
    param_dtype: Any = jnp.float32


@runtime_checkable
class Stack(Protocol):
    """The settings of hidden layers, each followed by a norm, an activation and dropout."""

    num_classes: int
    hidden: Sequence[int]
    norm: str
    activation: str | Callable[[jax.Array], jax.Array]
    dropout: Scalar
    dtype: Any
    param_dtype: Any


def check_stack(settings: Stack) -> None:
    check_precision(settings)
    check_count("num_classes", settings.num_classes)
    check_choice("norm", settings.norm, ("none", "layer", "batch"))
    if not callable(settings.activation):
        check_choice("activation", settings.activation, _ACTIVATIONS)
    check_rate("dropout", settings.dropout)
    if not isinstance(settings.hidden, Sequence):
        raise TypeError(f"hidden must list a width for each layer, got {settings.hidden!r}")
    for index, width in enumerate(settings.hidden):
        check_count(f"hidden[{index}]", width)


def between(
    scope: Scope, settings: Stack, name: str, graph: jraph.GraphsTuple, node_mask: Tensor | None
) -> jraph.GraphsTuple:
    """The norm, the activation and the dropout after a hidden layer. `name` is the norm's."""
    nodes, activation = graph.nodes, settings.activation
    if settings.norm == "layer":
        nodes = layer_norm(scope.weights, name, nodes)
    elif settings.norm == "batch":
        nodes = batch_norm(scope, name, graph, node_mask)
    nodes = (activation if callable(activation) else _ACTIVATIONS[activation])(nodes)
    rate = settings.dropout
    return graph._replace(nodes=ops.dropout(nodes, key=scope.key(rate), rate=rate))


def check_masks(
    graph: jraph.GraphsTuple, node_mask: Tensor | None, edge_mask: Tensor | None
) -> None:
    if node_mask is not None:
        check_array("node_mask", node_mask, "boolean", N=count_nodes(graph))
    if edge_mask is not None:
        check_array("edge_mask", edge_mask, "boolean or floating-point", E=count_edges(graph))


def chosen_layers(settings: Stack, only: int | None) -> Sequence[int]:
    """The indices of all the layers, the output layer among them, or `only` that one."""
    if only not in (None, *(every := range(len(settings.hidden) + 1))):
        raise ValueError(f"layer must be from 0 to {len(settings.hidden)}, got {only}")
    return every if only is None else [only]


def check_precision(settings: Precision | Stack) -> None:
    for name in ("dtype", "param_dtype"):
        if (dtype := getattr(settings, name)) is not None and not _is_float(dtype):
            raise TypeError(f"{name} must be a floating-point dtype, got {dtype!r}")


def cast(settings: Precision, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
    """The graph with its features in `dtype`."""
    count_nodes(graph)  # which checks that it is a graph
    if settings.dtype is None or not _is_float(getattr(graph.nodes, "dtype", int)):
        return graph
    return graph._replace(nodes=graph.nodes.astype(jnp.dtype(settings.dtype)))


def count_features(graph: jraph.GraphsTuple) -> int:
    count_nodes(graph)  # which checks that it is a graph
    check_array("graph.nodes", graph.nodes, "floating-point", N=None, F=None)
    return graph.nodes.shape[1]


def edge_features(graph: jraph.GraphsTuple) -> Tensor:
    """`graph.edges` as [E, Fe]. Edge weights [E] count as one feature."""
    if graph.edges is None:
        raise ValueError("graph.edges is None, but the score is to use edge features")
    features = graph.edges[:, None] if getattr(graph.edges, "ndim", 0) == 1 else graph.edges
    check_array("graph.edges", features, "floating-point", E=count_edges(graph), Fe=None)
    return features


def widths(graph: jraph.GraphsTuple, use_edges: bool) -> tuple[int, int | None]:
    """Of the nodes' features, and of the edges' if they are used."""
    return count_features(graph), edge_features(graph).shape[1] if use_edges else None


def check_features(features: Any, kernel: Tensor) -> None:
    check_array("graph.nodes", features, "floating-point", N=None, in_features=kernel.shape[0])


def linear_plan(in_features: int, width: int, init: Callable = torch_init) -> Plan:
    return {
        "kernel": Parameter((in_features, width), init),
        "bias": Parameter((width,), initializers.zeros),
    }


def linear(scope: Scope, features: Any, dropout: Scalar = 0.0, fused: bool = True) -> jax.Array:
    """Dropout, then `features @ kernel + bias`."""
    kernel, bias = scope.weights["kernel"], scope.weights["bias"]
    check_features(features, kernel)
    out = ops.project(features, kernel, key=scope.key(dropout), dropout=dropout, fused=fused)
    return with_bias(out, bias)


def with_bias(rows: jax.Array, bias: jax.Array) -> jax.Array:
    return rows + bias.astype(rows.dtype)[None]


def norm_plan(name: str, width: int, *, batch: bool = False) -> Plan:
    plan: Plan = {
        f"{name}_scale": Parameter((width,), initializers.ones),
        f"{name}_bias": Parameter((width,), initializers.zeros),
    }
    if batch:  # the running mean and variance
        plan[name] = Statistic(np.repeat([[0.0], [1.0]], width, axis=1), "batch_stats")
    return plan


def layer_norm(weights: Weights, name: str, rows: jax.Array, epsilon: float = 1e-5) -> jax.Array:
    flat = rows.reshape(-1, rows.shape[-1]).astype(sum_dtype(rows))
    flat -= _mean(flat)
    flat *= jax.lax.rsqrt(_mean(flat**2) + epsilon)
    return _rescale(weights, name, flat).reshape(rows.shape).astype(rows.dtype)


def _mean(rows: jax.Array) -> jax.Array:
    """Without the barrier XLA makes a Triton kernel of the norm, which is slow to compile."""
    return jax.lax.optimization_barrier(rows.mean(axis=1, keepdims=True))


def batch_norm(
    scope: Scope, name: str, graph: jraph.GraphsTuple, node_mask: Tensor | None
) -> jax.Array:
    """Normalises over the real nodes of all devices. Flax's cannot where their counts differ."""
    rows, running = graph.nodes.astype(sum_dtype(graph.nodes)), scope.weights[name]
    mean, variance = jnp.split(running.astype(rows.dtype), 2)
    if scope.updates is not False:

        def average(values: jax.Array) -> jax.Array:
            both = (values, jnp.ones_like(values[:, :1]))
            sums = [masked(node_mask, x).sum(axis=0, keepdims=True) for x in both]
            above, below = ops.sum_over_devices(graph, sums)
            return above / jnp.maximum(below, 1)

        own = jnp.concatenate([centre := average(rows), average((rows - centre) ** 2)])
        seen = own if scope.updates is True else jnp.where(scope.updates, own, running)
        mean, variance = jnp.split(seen, 2)
        scope.update(name, 0.9 * running + 0.1 * seen.astype(running.dtype))
    normal = (rows - mean) * jax.lax.rsqrt(variance + 1e-5)
    return _rescale(scope.weights, name, normal).astype(graph.nodes.dtype)


def _rescale(weights: Weights, name: str, rows: jax.Array) -> jax.Array:
    scale = weights[f"{name}_scale"].astype(rows.dtype)
    return with_bias(rows * scale[None], weights[f"{name}_bias"])


def _is_float(dtype: Any) -> bool:
    try:
        return jnp.issubdtype(jnp.dtype(dtype), jnp.floating)
    except TypeError:
        return False
