"""What an NNX module was built with, so that each seed can build it again."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx

from gnnjax._networks.calling import settings_in
from gnnjax.nnx._adapter import Constructor, Definition
from gnnjax.nnx._convert import TWINS, twins_settings
from gnnjax.nnx._state import slots_of


def settings_of(module: nnx.Module, as_linen: Callable) -> dict[str, Any]:
    """Those of our module's twin; or another's attributes, if they build its like again."""
    if type(module) in TWINS:
        return twins_settings(module, as_linen)
    kind, attributes = type(module), vars(module)
    found = {
        name: attributes[name]
        for name in settings_in(kind)
        if name in attributes and not isinstance(attributes[name], nnx.Module | nnx.Variable)
    }
    try:
        alike = _are_alike(module, Constructor(kind, tuple(found.items()))(jax.random.key(0)))
    except TypeError:
        alike = False
    if not alike:
        raise TypeError(
            f"each seed needs new weights, and this {kind.__name__} hides how it was built; "
            f"give its class, or functools.partial({kind.__name__}, ...) with all but its rngs"
        )
    return found


def _are_alike(first: nnx.Module, second: nnx.Module) -> bool:
    """Whether they have one definition, and weights of about one size, as one initializer gives."""
    definitions = Definition.of(first), Definition.of(second)
    if len({(each.settings, tuple(each.weights)) for each in definitions}) > 1:
        return False
    arrays = [slots_of(nnx.state(module)) for module in (first, second)]
    for slot in definitions[0].weights:
        sizes = sorted(np.linalg.norm(np.asarray(each[slot], np.float64)) for each in arrays)
        by_chance = 1.1 + 1000 / max(math.prod(slot.shape), 1) ** 1.5
        if sizes[1] > by_chance * sizes[0]:
            return False
    return True
