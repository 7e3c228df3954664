"""What all the modules share."""

import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax import ops
from gnnjax._arrays import masked, sum_dtype


class Precision(nn.Module, kw_only=True):
    """The dtypes of activations and parameters, and norms that sum in float32 or wider."""

    dtype: Any = None
    param_dtype: Any = jnp.float32

    def _cast(self, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
        """The graph with its features in `dtype`."""
        for name in ("dtype", "param_dtype"):
            if (dtype := getattr(self, name)) is not None and not _is_float(dtype):
                raise TypeError(f"{name} must be a floating-point dtype, got {dtype!r}")
        nodes = graph.nodes
        if self.dtype is None or not _is_float(getattr(nodes, "dtype", int)):
            return graph
        return graph._replace(nodes=nodes.astype(jnp.dtype(self.dtype)))

    def _layer_norm(self, name: str, rows: jax.Array, epsilon: float = 1e-5) -> jax.Array:
        flat = rows.reshape(-1, rows.shape[-1]).astype(sum_dtype(rows))
        flat -= flat.mean(axis=1, keepdims=True)
        flat *= jax.lax.rsqrt((flat**2).mean(axis=1, keepdims=True) + epsilon)
        return self._rescale(name, flat).reshape(rows.shape).astype(rows.dtype)

    def _batch_norm(
        self, name: str, graph: jraph.GraphsTuple, train: bool, node_mask: Any
    ) -> jax.Array:
        """Over the real nodes of all devices, which Flax's cannot do when their counts differ."""
        rows = graph.nodes.astype(sum_dtype(graph.nodes))
        start = np.repeat(np.array([[0], [1]], np.float32), rows.shape[1], axis=1)
        running = self.variable("batch_stats", name, jnp.asarray, start)
        mean, variance = jnp.split(running.value.astype(rows.dtype), 2)
        if train:

            def average(values: jax.Array) -> jax.Array:
                both = (values, jnp.ones_like(values[:, :1]))
                sums = [masked(node_mask, x).sum(axis=0, keepdims=True) for x in both]
                above, below = ops.sum_over_devices(graph, sums)
                return above / jnp.maximum(below, 1)

            mean = average(rows)
            variance = average((rows - mean) ** 2)
            if not self.is_initializing():
                seen = jnp.concatenate([mean, variance]).astype(running.value.dtype)
                running.value = 0.9 * running.value + 0.1 * seen
        normal = (rows - mean) * jax.lax.rsqrt(variance + 1e-5)
        return self._rescale(name, normal).astype(graph.nodes.dtype)

    def _rescale(self, name: str, rows: jax.Array) -> jax.Array:
        scale, bias = (
            self.param(f"{name}_{part}", init, rows.shape[1:], self.param_dtype).astype(rows.dtype)
            for part, init in (("scale", nn.initializers.ones), ("bias", nn.initializers.zeros))
        )
        return rows * scale[None] + bias[None]


def accepted(module: nn.Module, **options: Any) -> dict[str, Any]:
    """Those of the keyword arguments that the module takes."""
    callee = getattr(module, "nnx_class", type(module))  # the NNX bridge forwards any keyword
    names = inspect.signature(callee.__call__).parameters
    return {name: value for name, value in options.items() if name in names}


def _is_float(dtype: Any) -> bool:
    try:
        return jnp.issubdtype(jnp.dtype(dtype), jnp.floating)
    except TypeError:
        return False
