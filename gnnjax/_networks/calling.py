"""Which arguments a module asks for, and how it is told whether it is training."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn

# The usual names of the mode, each with its value during training.
MODES = dict.fromkeys(("train", "training", "is_train", "is_training"), True)
MODES |= dict.fromkeys(("deterministic", "use_running_average", "inference", "eval"), False)


def is_nnx(module: Any) -> bool:
    """Of a module or a class. It never imports NNX, which some pairs of JAX and Flax cannot."""
    base = getattr(sys.modules.get("flax.nnx"), "Module", ())
    return issubclass(module if isinstance(module, type) else type(module), base)


def constructor_of(kind: Any) -> inspect.Signature:
    """A class's signature, which NNX's metaclass hides."""
    return inspect.signature(functools.partial(kind.__init__, None))


def settings_in(kind: Any) -> list[str]:
    return [x for x in constructor_of(kind).parameters if x not in ("parent", "name", "rngs")]


def asked(module: Any, **offers: Any) -> dict[str, Any]:
    """Those of the keyword arguments that the module's `__call__` names.

    A wrapper of an NNX module names that module's class as `nnx_class`, as Flax's bridge does.
    """
    kinds = (type(module), getattr(module, "nnx_class", type(module)))
    return {k: v for k, v in offers.items() if any(k in _names(kind)[1] for kind in kinds)}


def takes_any_keyword(module: Any) -> bool:
    parameters = inspect.signature(getattr(module, "nnx_class", type(module)).__call__).parameters
    return any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def mode_arguments(module: Any, train: bool) -> dict[str, Any]:
    """The mode, under each usual name that the module's `__call__` has for it."""
    return asked(module, **_modes(train))


def mode_fields(module: nn.Module, train: bool) -> dict[str, Any]:
    """The mode, under each usual name that the module keeps as a boolean field."""
    return {k: v for k, v in _modes(train).items() if isinstance(vars(module).get(k), bool)}


def takes_mode(module: nn.Module) -> bool:
    """Whether the module itself has a name for it. A wrapper of an NNX module always does."""
    names = _names(getattr(module, "nnx_class", type(module)))[1]
    return bool(mode_fields(module, True)) or any(name in names for name in MODES)


def dropout_rates(module: Any) -> dict[str, Any]:
    """The dropout rates among the fields of one of our modules, by name."""
    names = module.__dataclass_fields__
    return {name: getattr(module, name) for name in names if name.endswith("dropout")}


@contextlib.contextmanager
def in_mode(train: bool) -> Iterator[None]:
    """Gives the mode to each Linen module that takes one and is called without it.

    It is to Linen what `module.train()` is to NNX, and so reaches into `Sequential` and `remat`.
    """

    def fill_in(call: Callable, arguments: tuple, options: dict, context: Any) -> Any:
        if context.method_name == "__call__":
            module = context.module
            by_position = _names(type(module))[0][: len(arguments)]
            for name, value in mode_arguments(module, train).items():
                if name not in by_position and vars(module).get(name) is None:
                    options = {name: value} | options
        return call(*arguments, **options)

    with nn.intercept_methods(fill_in):
        yield


def _modes(train: bool) -> dict[str, Any]:
    return {name: train == in_training for name, in_training in MODES.items()}


def _names(kind: Any) -> tuple[list[str], tuple[Any, ...]]:
    """The positional parameters of its `__call__`, and all the names that it reads.

    With `**kwargs`, those include the strings in its code, as in `kwargs.get("train")`.
    """
    call = inspect.unwrap(kind.__call__)
    parameters = list(inspect.signature(call).parameters.values())[1:]
    names = tuple(each.name for each in parameters)
    if any(each.kind is each.VAR_KEYWORD for each in parameters) and hasattr(call, "__code__"):
        names += call.__code__.co_consts
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD], names
