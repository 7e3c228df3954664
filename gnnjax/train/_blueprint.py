"""Any module or class of modules, Linen or NNX, as a class and the settings to build it with."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from gnnjax._networks.calling import constructor_of, is_nnx, settings_in


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """What recipes and many runs need of a model: to build it again, and to draw new weights."""

    kind: Any
    settings: Mapping[str, Any]

    @classmethod
    def of(cls, model: Any) -> "Blueprint":
        """From a module, its class, or a `functools.partial` of that. Ours become their twins."""
        kind: Any
        kind, settings = model if isinstance(model, type) else type(model), {}
        if isinstance(model, functools.partial):
            given = constructor_of(kind := model.func).bind_partial(*model.args, **model.keywords)
            settings = given.arguments
        elif isinstance(model, nn.Module):
            settings = {f.name: getattr(model, f.name) for f in dataclasses.fields(model) if f.init}
        if is_nnx(kind):
            from gnnjax.nnx import _rebuild  # here, so that only users of NNX load it

            if is_nnx(type(model)):
                settings = _rebuild.settings_of(model, lambda term: cls.of(term).module())
            kind = _rebuild.TWINS.get(kind, kind)
        elif not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise TypeError(
                f"model must be a Flax module, its class or a partial of that; got {model!r}"
            )
        return cls(kind, {k: v for k, v in settings.items() if k in settings_in(kind)})

    @property
    def names(self) -> list[str]:
        """Of all the settings that the class takes."""
        return settings_in(self.kind)

    def module(self, **changes: Any) -> nn.Module:
        """A Linen module, whose `init` draws the weights."""
        settings = {**self.settings, **changes}
        if not is_nnx(self.kind):
            return self.kind(**settings, parent=None)
        from gnnjax.nnx._adapter import Adapter, Constructor

        constructor = Constructor(self.kind, tuple(sorted(settings.items())))
        return Adapter(self.kind, constructor, parent=None)
