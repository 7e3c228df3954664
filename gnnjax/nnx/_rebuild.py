"""What an NNX module was built with, so that each seed can build it again."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx

from gnnjax._networks.calling import list_setting_names
from gnnjax.nnx._adapter import Constructor, Definition
from gnnjax.nnx._convert import TWINS, convert_settings
from gnnjax.nnx._state import flatten_to_slots


def recover_settings(module: nnx.Module, as_linen: Callable) -> dict[str, Any]:
    """Recovers the settings from which a module like this one can be built again.

    For one of ours these are its Linen twin's, in which `as_linen` converts any module. For a
    user's module they are its attributes that are named as its constructor's arguments.

    Raises:
        TypeError: Those attributes do not build a module like this one.
    """
    kind = type(module)
    if kind in TWINS:
        return convert_settings(module, as_linen)
    attributes = vars(module)
    settings = {
        name: attributes[name]
        for name in list_setting_names(kind)
        if name in attributes and not isinstance(attributes[name], nnx.Module | nnx.Variable)
    }
    # The attributes are only a guess at the arguments, so try them.
    try:
        constructor = Constructor(kind, tuple(settings.items()))
        alike = _are_alike(module, constructor(jax.random.key(0)))
    except TypeError:
        alike = False
    if not alike:
        raise TypeError(
            f"each seed needs new weights, but this {kind.__name__} cannot be rebuilt from its "
            f"attributes; pass its class, or functools.partial({kind.__name__}, ...) with every "
            "argument except rngs"
        )
    return settings


def _are_alike(first: nnx.Module, second: nnx.Module) -> bool:
    """Tells whether two modules differ only as two draws from the same initializers would.

    Their settings and their weights' paths, shapes and dtypes must be equal, and each weight's two
    norms must be close, within a ratio that is wider for a small array.
    """
    first_definition = Definition.of(first)
    second_definition = Definition.of(second)
    if first_definition.settings != second_definition.settings:
        return False
    if first_definition.weight_slots != second_definition.weight_slots:
        return False

    # An initializer that the module did not keep shows only in the size of what it drew.
    first_arrays = flatten_to_slots(nnx.state(first))
    second_arrays = flatten_to_slots(nnx.state(second))
    for slot in first_definition.weight_slots:
        first_norm = np.linalg.norm(np.asarray(first_arrays[slot], np.float64))
        second_norm = np.linalg.norm(np.asarray(second_arrays[slot], np.float64))
        smaller, larger = sorted([first_norm, second_norm])
        # The fewer its entries, the more an array's norm varies by chance.
        allowed_ratio = 1.1 + 1000 / max(math.prod(slot.shape), 1) ** 1.5
        if larger > allowed_ratio * smaller:
            return False
    return True
