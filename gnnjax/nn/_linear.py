"""A linear layer for dense or sparse node features, and the initialisers that models share."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from gnnjax import ops
from gnnjax._arrays import Scalar, check_array, is_nonzero

# Glorot's fans are those of one head, as in GAT's code: (F, D), and (D, 1) for a vector.
head_kernel_init = nn.initializers.glorot_uniform(in_axis=0, out_axis=2, batch_axis=(1,))
head_vector_init = nn.initializers.glorot_uniform(in_axis=1, out_axis=(), batch_axis=(0,))


class Linear(nn.Module):
    """Dropout, then `features @ kernel + bias`. By default it starts as PyTorch's does."""

    width: int
    dropout: Scalar = 0.0
    fused: bool = True
    kernel_init: Callable = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
    param_dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, features: Any, train: bool = False) -> jax.Array:
        check_array("graph.nodes", features, "floating-point", N=None, F=None)
        kernel = self.param(
            "kernel", self.kernel_init, (features.shape[1], self.width), self.param_dtype
        )
        bias = self.param("bias", nn.initializers.zeros, (self.width,), self.param_dtype)
        key = self.make_rng("dropout") if train and is_nonzero(self.dropout) else None
        out = ops.project(features, kernel, key=key, dropout=self.dropout, fused=self.fused)
        return out + bias.astype(out.dtype)[None]
