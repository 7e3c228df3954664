"""Any module or class of modules, Linen or NNX, as a class and the settings to build it with."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import nnx

from gnnjax.nnx._adapter import Adapter, Constructor, Definition
from gnnjax.nnx._convert import TWINS, twins_settings
from gnnjax.nnx._state import slots_of

_NOT_SETTINGS = ("parent", "name", "rngs")


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """What recipes and many runs need of a model: to build it again, and to draw new weights."""

    kind: Any
    settings: Mapping[str, Any]

    @classmethod
    def of(cls, model: Any) -> "Blueprint":
        """From a module, its class, or a `functools.partial` of that. Ours become their twins."""
        kind, settings = model, {}
        if isinstance(model, functools.partial):
            given = _signature(kind := model.func).bind_partial(*model.args, **model.keywords)
            settings = given.arguments
        elif isinstance(model, nn.Module):
            names = (field.name for field in dataclasses.fields(model) if field.init)
            kind, settings = type(model), {name: getattr(model, name) for name in names}
        elif type(model) in TWINS:
            kind = type(model)
            settings = twins_settings(model, lambda term: cls.of(term).module())
        elif isinstance(model, nnx.Module):
            kind, settings = type(model), _arguments_of(model)
        if not (isinstance(kind, type) and issubclass(kind, nn.Module | nnx.Module)):
            raise TypeError(
                f"model must be a Flax module, its class or a partial of that; got {model!r}"
            )
        found = cls(TWINS.get(kind, kind), {})
        return cls(found.kind, {k: v for k, v in settings.items() if k in found.names})

    @property
    def names(self) -> list[str]:
        """Of all the settings that the class takes."""
        return [name for name in _signature(self.kind).parameters if name not in _NOT_SETTINGS]

    def module(self, **changes: Any) -> nn.Module:
        """A Linen module, whose `init` draws the weights."""
        settings = {**self.settings, **changes}
        if issubclass(self.kind, nn.Module):
            return self.kind(**settings, parent=None)
        constructor = Constructor(self.kind, tuple(sorted(settings.items())))
        return Adapter(self.kind, constructor, parent=None)


def _signature(kind: Any) -> inspect.Signature:
    """NNX's metaclass hides the constructor's own."""
    return inspect.signature(functools.partial(kind.__init__, None))


def _arguments_of(module: nnx.Module) -> dict[str, Any]:
    """What an NNX module was built with, from its attributes, if they build its like again."""
    kind, attributes = type(module), vars(module)
    found = {
        name: attributes[name]
        for name in Blueprint(kind, {}).names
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
