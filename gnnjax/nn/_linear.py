"""A linear layer for dense or sparse node features."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from gnnjax._arrays import Scalar, check_array
from gnnjax._networks import layers
from gnnjax.nn._base import Shell


class Linear(Shell):
    """Dropout, then `features @ kernel + bias`. By default it starts as PyTorch's does."""

    width: int
    dropout: Scalar = 0.0
    fused: bool = True
    kernel_init: Callable = layers.torch_init
    param_dtype: Any = jnp.float32

    def __call__(self, features: Any, train: bool = False) -> jax.Array:
        check_array("graph.nodes", features, "floating-point", N=None, F=None)
        plan = layers.linear_plan(features.shape[1], self.width, self.kernel_init)
        return layers.linear(self._scope(plan, train), features, self.dropout, self.fused)
