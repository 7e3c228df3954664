"""A linear layer for dense or sparse node features."""

from typing import Any

import jax
import jax.numpy as jnp

from gnnjax._arrays import Scalar, check_array
from gnnjax._networks import layers
from gnnjax._networks.linen import Shell
from gnnjax._networks.scope import Scope


class Linear(Shell):
    """Applies dropout and then `features @ kernel + bias`, with PyTorch's kernel initialiser."""

    width: int
    dropout: Scalar = 0.0
    param_dtype: Any = jnp.float32

    def __call__(self, features: Any, train: bool = False) -> jax.Array:
        check_array("graph.nodes", features, "floating-point", N=None, F=None)
        plan = layers.plan_linear(features.shape[1], self.width)
        return self._run(_linear, plan, train, features)


def _linear(scope: Scope, settings: Linear, features: Any) -> jax.Array:
    return layers.linear(scope, features, settings.dropout)
