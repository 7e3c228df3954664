"""How training calls a module, and what the module may give back.

docs/reference/contract.md states this contract for users. It holds for models and readouts alike.
"""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gnnjax._networks.calling import in_mode, is_nnx, mode_fields

Module: TypeAlias = Any  # a Linen or an NNX module; NNX is imported only when it is used
Variables = dict[str, Any]  # a Linen module's collections
LOSSES = "losses"  # the collection in which a module sows auxiliary losses


def as_linen(model: Module, variables: Variables | None) -> tuple[nn.Module, Variables | None]:
    """Returns the model as a Linen module, with the variables to start from.

    An NNX module brings its own variables, unless others are given.
    """
    if is_nnx(type(model)):
        from gnnjax.nnx import to_linen

        linen, own_variables = to_linen(model)
        if variables is None:
            return linen, own_variables
        return linen, variables
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an instance of a Flax module, got {type(model).__name__}")
    return model, variables


def init_module(
    module: nn.Module, key: jax.Array, arguments: tuple, options: Mapping[str, Any]
) -> tuple[Any, Variables]:
    """Initialises a module in evaluation mode, and returns its output and its variables."""
    module = _set_mode_fields(module, train=False)
    with in_mode(False):
        output, variables = module.init_with_output(key, *arguments, **options)
    return output, {name: parts for name, parts in variables.items() if name != LOSSES}


def apply_module(
    module: nn.Module,
    variables: Variables,
    arguments: tuple,
    options: Mapping[str, Any],
    key: jax.Array | None,
    mutable: Collection[str] = (),
    method: str | None = None,
) -> tuple[Any, Variables]:
    """Applies a module, and returns its output and its `mutable` collections.

    The module is in training mode if there is a `key`, and otherwise in evaluation mode.
    """
    train = key is not None
    module = _set_mode_fields(module, train)

    def call(**rngs: jax.Array) -> tuple[Any, Variables]:
        with in_mode(train):
            output, updated = module.apply(
                variables, *arguments, **options, rngs=rngs, mutable=list(mutable), method=method
            )
        return output, dict(updated)

    # Linen draws from "params" for any random stream that it was not given.
    if key is not None:
        return call(dropout=key, params=jax.random.fold_in(key, 2))
    try:
        return call()
    except flax.errors.InvalidRngError:
        # The module draws outside training, as a sampled latent does. A fixed key keeps it stable.
        return call(params=jax.random.key(0))


def sum_auxiliary_losses(sown: Mapping[str, Any]) -> jax.Array | None:
    """Adds up the losses that a module has sown, or returns None if there are none."""
    losses = []
    for path, loss in jax.tree.leaves_with_path(sown):
        if np.size(loss) != 1:
            raise ValueError(
                f"the auxiliary loss {jax.tree_util.keystr(path[:-1] or path)} must be one number, "
                f"got shape {list(loss.shape)}; take its mean over the rows that are not padding"
            )
        losses.append(jnp.reshape(loss, ()))
    if not losses:
        return None
    return jnp.sum(jnp.array(losses, float))


def has_candidates(module: nn.Module) -> bool:
    """Tells whether a model has a `candidates` method, whose outputs validation chooses among."""
    return hasattr(_get_class(module), "candidates")


def get_class_name(module: object) -> str:
    """Returns the name of a module's class, for error messages."""
    return _get_class(module).__name__


def _get_class(module: object) -> type:
    """Returns a module's class, or the NNX class that it wraps."""
    return getattr(module, "nnx_class", type(module))


def _set_mode_fields(module: nn.Module, train: bool) -> nn.Module:
    """Returns the module with any boolean field such as `deterministic` set to match `train`."""
    fields = mode_fields(module, train)
    if not fields:
        return module
    return module.clone(**fields)
