"""A Linen or NNX model as a class and its hyperparameters, so that it can be built again."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from gnnjax._networks.calling import get_constructor_signature, is_nnx, list_setting_names


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """A model's class and its constructor's arguments.

    Recipes and `fit_many` use it to change hyperparameters, and to initialise each seed's weights.
    """

    module_class: Any
    settings: Mapping[str, Any]

    @classmethod
    def from_model(cls, model: Any) -> "Blueprint":
        """Makes the blueprint of a module, of its class, or of a `functools.partial` of that."""
        module_class: Any
        settings: Mapping[str, Any] = {}
        if isinstance(model, functools.partial):
            module_class = model.func
            constructor = get_constructor_signature(module_class)
            settings = constructor.bind_partial(*model.args, **model.keywords).arguments
        elif isinstance(model, type):
            module_class = model
        else:
            module_class = type(model)
        if isinstance(model, nn.Module):
            fields = [field.name for field in dataclasses.fields(model) if field.init]
            settings = {name: getattr(model, name) for name in fields}

        if is_nnx(module_class):
            from gnnjax.nnx import _rebuild  # here, so that only users of NNX import it

            if is_nnx(type(model)):
                settings = _rebuild.recover_settings(
                    model, lambda part: cls.from_model(part).build()
                )
            # Each module in gnnjax.nnx has a Linen twin, which needs no adapter.
            module_class = _rebuild.TWINS.get(module_class, module_class)
        elif not (isinstance(module_class, type) and issubclass(module_class, nn.Module)):
            raise TypeError(
                f"model must be a Flax module, its class or a partial of that; got {model!r}"
            )
        known = list_setting_names(module_class)
        return cls(module_class, {name: x for name, x in settings.items() if name in known})

    @property
    def setting_names(self) -> list[str]:
        """The names of all the class's hyperparameters, whether they are set or not."""
        return list_setting_names(self.module_class)

    def build(self, **changes: Any) -> nn.Module:
        """Builds a Linen module with some hyperparameters changed. Its `init` draws the weights."""
        settings = {**self.settings, **changes}
        if not is_nnx(self.module_class):
            return self.module_class(**settings, parent=None)
        from gnnjax.nnx._adapter import Adapter, Constructor

        constructor = Constructor(self.module_class, tuple(sorted(settings.items())))
        return Adapter(self.module_class, constructor, parent=None)
