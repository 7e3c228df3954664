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
from gnnjax.graph import Hop, count_edges, count_nodes

# Glorot's fans are those of one head, as in GAT's code: (F, D), and (D, 1) for a vector.
head_kernel_init = initializers.glorot_uniform(in_axis=0, out_axis=2, batch_axis=(1,))
head_vector_init = initializers.glorot_uniform(in_axis=1, out_axis=(), batch_axis=(0,))
# As PyTorch's linear layers start.
torch_init = initializers.variance_scaling(1 / 3, "fan_in", "uniform")
_ACTIVATIONS: dict[str, Callable] = {"elu": jax.nn.elu, "relu": jax.nn.relu, "gelu": jax.nn.gelu}


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Precision:
    """The dtypes of activations and parameters, which are fields of every network."""

    dtype: Any = None
    param_dtype: Any = jnp.float32


@runtime_checkable
class StackSettings(Protocol):
    """The hyperparameters of hidden layers, each followed by a norm, an activation and dropout."""

    num_classes: int
    hidden: Sequence[int]
    norm: str
    activation: str | Callable[[jax.Array], jax.Array]
    dropout: Scalar
    dtype: Any
    param_dtype: Any


def check_stack(settings: StackSettings) -> None:
    """Raises if a hyperparameter of the hidden layers is invalid."""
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


def finish_hidden_layer(
    scope: Scope,
    settings: StackSettings,
    norm_name: str,
    graph: jraph.GraphsTuple,
    node_mask: Tensor | None,
) -> jraph.GraphsTuple:
    """Applies the norm, the activation and the dropout that follow a hidden layer."""
    nodes = graph.nodes
    if settings.norm == "layer":
        nodes = layer_norm(scope.weights, norm_name, nodes)
    elif settings.norm == "batch":
        nodes = batch_norm(scope, norm_name, graph, node_mask)

    if callable(settings.activation):
        nodes = settings.activation(nodes)
    else:
        nodes = _ACTIVATIONS[settings.activation](nodes)

    nodes = ops.dropout(nodes, key=scope.dropout_key(settings.dropout), rate=settings.dropout)
    return graph._replace(nodes=nodes)


def check_masks(
    graph: jraph.GraphsTuple, node_mask: Tensor | None, edge_mask: Tensor | None
) -> None:
    """Raises if a mask that is given has the wrong dtype, or does not fit the graph."""
    if node_mask is not None:
        check_array("node_mask", node_mask, "boolean", N=count_nodes(graph))
    if edge_mask is not None:
        check_array("edge_mask", edge_mask, "boolean or floating-point", E=count_edges(graph))


def trim_for_layer(
    scope: Scope,
    settings: StackSettings,
    graph: jraph.GraphsTuple,
    sampled_hops: Sequence[Hop] | None,
    layers_left: int,
) -> jraph.GraphsTuple:
    """Applies `ops.trim`, unless a batch norm is taking its statistics from all the rows."""
    if settings.norm == "batch" and scope.updates_statistics is not False:
        return graph
    return ops.trim(graph, sampled_hops, layers_left=layers_left)


def first_rows(table: Tensor | None, count: int) -> Tensor | None:
    """Returns the first rows of an optional table, which are those that a trimmed graph keeps."""
    if table is None or table.shape[0] == count:
        return table
    return table[:count]


def select_layers(settings: StackSettings, only_layer: int | None) -> Sequence[int]:
    """Returns the indices of all the layers, the output layer among them, or just `only_layer`."""
    indices = range(len(settings.hidden) + 1)
    if only_layer is None:
        return indices
    if only_layer not in indices:
        raise ValueError(f"layer must be from 0 to {len(settings.hidden)}, got {only_layer}")
    return [only_layer]


def check_precision(settings: Precision | StackSettings) -> None:
    """Raises unless `dtype` and `param_dtype` are each None or a floating-point dtype."""
    for name in ("dtype", "param_dtype"):
        dtype = getattr(settings, name)
        if dtype is not None and not _is_float_dtype(dtype):
            raise TypeError(f"{name} must be a floating-point dtype, got {dtype!r}")


def cast_features(settings: Precision, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
    """Casts the graph's node features to `settings.dtype`, if that is set."""
    count_nodes(graph)  # which checks that it is a graph
    if settings.dtype is None:
        return graph
    if not _is_float_dtype(getattr(graph.nodes, "dtype", int)):
        # Other nodes, such as integer types, are for an embedder to read or a check to reject.
        return graph
    return graph._replace(nodes=graph.nodes.astype(jnp.dtype(settings.dtype)))


def count_features(graph: jraph.GraphsTuple) -> int:
    """Returns F, after checking that `graph.nodes` is a floating-point array [N, F]."""
    count_nodes(graph)  # which checks that it is a graph
    check_array("graph.nodes", graph.nodes, "floating-point", N=None, F=None)
    return graph.nodes.shape[1]


def read_edge_features(graph: jraph.GraphsTuple) -> Tensor:
    """Returns `graph.edges` as [E, Fe]. Edge weights [E] count as one feature."""
    features = graph.edges
    if features is None:
        raise ValueError(
            "graph.edges is None, but the layer is set to use edge features; add them with "
            "make_graph(..., weights=...), or turn off use_edges (or edge_kernel)"
        )
    if getattr(features, "ndim", 0) == 1:
        features = features[:, None]
    check_array("graph.edges", features, "floating-point", E=count_edges(graph), Fe=None)
    return features


def count_edge_features(graph: jraph.GraphsTuple, use_edges: bool) -> int | None:
    """Returns the width of the edges' features, or None if the network does not use them."""
    if not use_edges:
        return None
    return read_edge_features(graph).shape[1]


def check_features(features: Any, kernel: Tensor) -> None:
    """Raises unless the node features are floating-point and as wide as the kernel's input."""
    check_array("graph.nodes", features, "floating-point", N=None, in_features=kernel.shape[0])


def plan_linear(in_features: int, width: int, init: Callable = torch_init) -> Plan:
    """Plans the kernel and the bias of `linear`."""
    return {
        "kernel": Parameter((in_features, width), init),
        "bias": Parameter((width,), initializers.zeros),
    }


def linear(scope: Scope, features: Any, dropout: Scalar = 0.0, fused: bool = True) -> jax.Array:
    """Applies dropout to dense or sparse features, and then `features @ kernel + bias`."""
    kernel = scope.weights["kernel"]
    check_features(features, kernel)
    key = scope.dropout_key(dropout)
    projected = ops.project(features, kernel, key=key, dropout=dropout, fused=fused)
    return add_bias(projected, scope.weights["bias"])


def add_bias(rows: jax.Array, bias: jax.Array) -> jax.Array:
    """Adds the bias to each row, in the rows' dtype."""
    return rows + bias.astype(rows.dtype)[None]


def plan_norm(name: str, width: int, *, batch: bool = False) -> Plan:
    """Plans the scale and the bias of `layer_norm`, or with `batch` all that `batch_norm` needs."""
    plan: Plan = {
        f"{name}_scale": Parameter((width,), initializers.ones),
        f"{name}_bias": Parameter((width,), initializers.zeros),
    }
    if batch:
        # Row 0 is the running mean, and row 1 the running variance.
        plan[name] = Statistic(np.repeat([[0.0], [1.0]], width, axis=1), "batch_stats")
    return plan


def layer_norm(weights: Weights, name: str, rows: jax.Array, epsilon: float = 1e-5) -> jax.Array:
    """Normalises the last axis in float32 or wider, with the weights of the norm `name`."""
    flat = rows.reshape(-1, rows.shape[-1]).astype(sum_dtype(rows))
    centred = flat - _average_each_row(flat)
    variance = _average_each_row(centred**2)
    normalised = centred * jax.lax.rsqrt(variance + epsilon)
    return _scale_and_shift(weights, name, normalised).reshape(rows.shape).astype(rows.dtype)


def _average_each_row(rows: jax.Array) -> jax.Array:
    """Returns the mean of each row, as [N, 1]."""
    # Without the barrier XLA makes a Triton kernel of the norm, which is slow to compile.
    return jax.lax.optimization_barrier(rows.mean(axis=1, keepdims=True))


def batch_norm(
    scope: Scope, name: str, graph: jraph.GraphsTuple, node_mask: Tensor | None
) -> jax.Array:
    """Normalises each feature over the real nodes of all devices.

    Flax's batch norm cannot, where the devices have different numbers of real nodes.
    """
    rows = graph.nodes.astype(sum_dtype(graph.nodes))
    running = scope.weights[name]
    mean, variance = jnp.split(running.astype(rows.dtype), 2)
    if scope.updates_statistics is not False:  # it is True, or traced
        batch_mean = _average_real_nodes(graph, rows, node_mask)
        batch_variance = _average_real_nodes(graph, (rows - batch_mean) ** 2, node_mask)
        moments = jnp.concatenate([batch_mean, batch_variance])
        if scope.updates_statistics is not True:  # it is traced, so the device chooses
            moments = jnp.where(scope.updates_statistics, moments, running)
        mean, variance = jnp.split(moments, 2)
        scope.update_statistic(name, 0.9 * running + 0.1 * moments.astype(running.dtype))
    normalised = (rows - mean) * jax.lax.rsqrt(variance + 1e-5)
    return _scale_and_shift(scope.weights, name, normalised).astype(graph.nodes.dtype)


def _average_real_nodes(
    graph: jraph.GraphsTuple, rows: jax.Array, node_mask: Tensor | None
) -> jax.Array:
    """Returns the mean [1, D] of the rows that are not padding, over all devices."""
    ones = jnp.ones_like(rows[:, :1])
    total = masked(node_mask, rows).sum(axis=0, keepdims=True)
    count = masked(node_mask, ones).sum(axis=0, keepdims=True)
    total, count = ops.sum_over_devices(graph, [total, count])
    return total / jnp.maximum(count, 1)


def _scale_and_shift(weights: Weights, name: str, rows: jax.Array) -> jax.Array:
    """Applies the learned scale and bias of the norm `name` to normalised rows.

    They are `weights[f"{name}_scale"]` and `weights[f"{name}_bias"]`, each [D] for `rows` [N, D].
    """
    scale = weights[f"{name}_scale"].astype(rows.dtype)
    return add_bias(rows * scale[None], weights[f"{name}_bias"])


def _is_float_dtype(dtype: Any) -> bool:
    """Tells whether `dtype` is a floating-point dtype. It may be no dtype at all."""
    try:
        return jnp.issubdtype(jnp.dtype(dtype), jnp.floating)
    except TypeError:
        return False
