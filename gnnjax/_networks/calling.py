"""Which arguments a module asks for, and how it is told its mode: whether it is training."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn

# The usual names of the mode, each with its value during training.
MODES = {
    "train": True,
    "training": True,
    "is_train": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
    "inference": False,
    "eval": False,
}
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def is_nnx(module: Any) -> bool:
    """Tells whether `module` is an NNX module, or a class of them.

    It never imports NNX, which some pairs of JAX and Flax cannot.
    """
    base = getattr(sys.modules.get("flax.nnx"), "Module", None)
    if base is None:  # nobody has imported NNX, so no module is one
        return False
    if isinstance(module, type):
        return issubclass(module, base)
    return issubclass(type(module), base)


def get_constructor_signature(kind: Any) -> inspect.Signature:
    """Returns the signature of a class's `__init__` without `self`, which NNX's metaclass hides."""
    return inspect.signature(functools.partial(kind.__init__, None))


def list_setting_names(kind: Any) -> list[str]:
    """Lists the names of a module class's constructor arguments, less those that are Flax's."""
    names = get_constructor_signature(kind).parameters
    return [name for name in names if name not in ("parent", "name", "rngs")]


def select_named_arguments(module: Any, **offers: Any) -> dict[str, Any]:
    """Selects those of the offered keyword arguments that the module's `__call__` names.

    If the module wraps an NNX module, the names in either one's `__call__` count.
    """
    kinds = (type(module), _get_wrapped_class(module))
    return {
        name: value
        for name, value in offers.items()
        if any(name in _list_argument_names(kind) for kind in kinds)
    }


def takes_any_keyword(module: Any) -> bool:
    """Tells whether the `__call__` of the module, or of the NNX module it wraps, has `**kwargs`."""
    parameters = inspect.signature(_get_wrapped_class(module).__call__).parameters
    return any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def mode_arguments(module: Any, train: bool) -> dict[str, Any]:
    """Returns the mode under each usual name that the module's `__call__` has for it."""
    return select_named_arguments(module, **_spell_mode(train))


def mode_fields(module: nn.Module, train: bool) -> dict[str, Any]:
    """Returns the mode under each usual name that the module keeps as a boolean field."""
    return {
        name: value
        for name, value in _spell_mode(train).items()
        if isinstance(vars(module).get(name), bool)
    }


def takes_mode(module: nn.Module) -> bool:
    """Tells whether the module has a field or an argument for the mode.

    A wrapper of an NNX module always has such an argument, so the wrapped class's are read.
    """
    names = _list_argument_names(_get_wrapped_class(module))
    return bool(mode_fields(module, True)) or any(name in names for name in MODES)


def dropout_rates(module: Any) -> dict[str, Any]:
    """Returns the dropout rates among the fields of one of our modules, by name."""
    names = module.__dataclass_fields__
    return {name: getattr(module, name) for name in names if name.endswith("dropout")}


@contextlib.contextmanager
def in_mode(train: bool) -> Iterator[None]:
    """Gives the mode to each Linen module that takes one and is called without it.

    It is to Linen what `module.train()` is to NNX, and so reaches into `Sequential` and `remat`.
    """

    def call_with_mode(call: Callable, arguments: tuple, options: dict, context: Any) -> Any:
        """Calls a module's method, and adds the mode if the method is `__call__`."""
        if context.method_name == "__call__":
            module = context.module
            given_by_position = _list_positional_names(type(module))[: len(arguments)]
            for name, value in mode_arguments(module, train).items():
                # Flax's layers refuse a mode that comes both as a field and as an argument.
                given_as_field = vars(module).get(name) is not None
                if name not in given_by_position and not given_as_field:
                    options = {name: value} | options  # the caller's own keyword wins
        return call(*arguments, **options)

    with nn.intercept_methods(call_with_mode):
        yield


def _spell_mode(train: bool) -> dict[str, Any]:
    """Returns the mode under every usual name: `{"train": True, "deterministic": False, ...}`."""
    return {name: train == in_training for name, in_training in MODES.items()}


def _get_wrapped_class(module: Any) -> Any:
    """Returns the class of the NNX module that `module` wraps, or else its own class.

    A wrapper names that class as `nnx_class`, as Flax's bridge does.
    """
    return getattr(module, "nnx_class", type(module))


def _list_call_parameters(kind: Any) -> list[inspect.Parameter]:
    """Lists the parameters of a class's `__call__`, without `self`."""
    signature = inspect.signature(inspect.unwrap(kind.__call__))
    return list(signature.parameters.values())[1:]


def _list_positional_names(kind: Any) -> list[str]:
    """Lists the parameters of a class's `__call__` that can be given by position, in order."""
    parameters = _list_call_parameters(kind)
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _list_argument_names(kind: Any) -> list[str]:
    """Lists the parameters of a class's `__call__`, less any `*args` and `**kwargs`."""
    parameters = _list_call_parameters(kind)
    return [each.name for each in parameters if each.kind not in _VARIADIC]
