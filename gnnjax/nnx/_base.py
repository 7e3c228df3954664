"""The NNX shell around a network's plan and function. `_networks.scope` explains the idea."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen
import jax
import jax.numpy as jnp
from flax import nnx

from gnnjax._arrays import Tensor, check_count, is_nonzero
from gnnjax._networks.calling import (
    dropout_rates,
    get_constructor_signature,
    mode_arguments,
    select_named_arguments,
)
from gnnjax._networks.scope import Output, Parameter, Plan, Scope, Statistic
from gnnjax.nnx._state import COLLECTIONS, UPDATED


class _ConstructorSignature:
    """This descriptor shows `__init__`'s signature to `help`, as NNX's metaclass hides it."""

    def __get__(self, instance: object, owner: Any) -> inspect.Signature | None:
        """Returns the constructor's signature for the class, and None for an instance."""
        if instance is not None:
            return None  # so that `inspect` goes on to `__call__`
        return get_constructor_signature(owner)


@dataclasses.dataclass(eq=False, repr=False)
class _Shell(nnx.Module):
    """The shell is the base class of our NNX modules, which makes the weights of a plan.

    A subclass has the network's hyperparameters as its fields, and a method `_plan`. Its weights
    have the paths that Linen gives them.

    A weight takes the place of a flag of the same name, as `bias` does in Flax's own layers.
    """

    in_features: int
    _: dataclasses.KW_ONLY
    rngs: dataclasses.InitVar[nnx.Rngs]

    __signature__ = _ConstructorSignature()

    def __post_init__(self: Any, rngs: nnx.Rngs) -> None:
        """Checks the settings, makes the weights, and starts in training mode."""
        check_count("in_features", self.in_features)
        if not isinstance(rngs, nnx.Rngs):
            raise TypeError(f"rngs must be an nnx.Rngs, such as nnx.Rngs(0); got {rngs!r}")
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        for name, value in settings.items():
            if isinstance(value, flax.linen.Module):
                raise TypeError(f"{name} is a Linen module, but must be an NNX one")
            if isinstance(value, nnx.Variable):
                raise TypeError(
                    f"{name} is a variable, but the module creates its own variables; pass a plain "
                    "value"
                )
        _make_weights(self, self._plan(), rngs, self.param_dtype)
        if any(is_nonzero(rate) for rate in dropout_rates(self).values()):
            self.rngs = rngs["dropout"].fork()
        else:
            self.rngs = None
        # `train()` and `eval()` set the attributes of these names, as in Flax's own layers.
        self.deterministic = False
        self.use_running_average = False

    def __setattr__(self, name: str, value: Any) -> None:
        """Sets an attribute as NNX needs it: as data if it holds arrays, or else hashable."""
        if isinstance(value, list):
            value = tuple(value)
        if any(isinstance(leaf, Tensor) for leaf in jax.tree.leaves(value)):
            value = nnx.data(value)
        super().__setattr__(name, value)

    def set_view(
        self, deterministic: bool | None = None, use_running_average: bool | None = None
    ) -> None:
        """Sets those of the mode's flags that are given. `nnx.view` calls this."""
        if deterministic is not None:
            self.deterministic = deterministic
        if use_running_average is not None:
            self.use_running_average = use_running_average

    def _scope(self, train: bool | None, sow: bool) -> Scope:
        """Builds the scope of one call. If `train` is None, the module's own mode holds.

        A scope is how a network reaches its weights, its mode and its random keys. `sow` says
        whether the call keeps the intermediate values that the network sows.
        """
        return _NNXScope(self, self, train, sow)


class Part(nnx.Module):
    """A part is the submodule that holds the weights of a nested plan."""


def _make_weights(module: Any, plan: Plan, rngs: nnx.Rngs, param_dtype: Any) -> None:
    """Makes each of the plan's weights and parts, as an attribute of `module`.

    A `Parameter` becomes an `nnx.Param` of `param_dtype`, a `Statistic` a float32 variable of its
    collection, and a nested plan a `Part`. The names are recorded in `module._planned`.
    """
    module._planned = tuple(plan)  # to tell them from what is sown, or what a subclass adds
    for name, entry in plan.items():
        if isinstance(entry, Parameter):
            start = entry.init(rngs.params(), entry.shape, param_dtype)
            setattr(module, name, nnx.Param(start))
        elif isinstance(entry, Statistic):
            start = jnp.asarray(entry.start, jnp.float32)
            setattr(module, name, COLLECTIONS[entry.collection](start))
        else:
            part = Part()
            _make_weights(part, entry, rngs, param_dtype)
            setattr(module, name, part)


class _NNXScope(Scope):
    """This scope keeps its weights in the attributes of an NNX module."""

    def __init__(self, root: Any, module: Any, train: bool | None, sow: bool) -> None:
        """Reads the weights of `module`, which is the shell `root` or one of its parts."""
        self.root = root
        self.module = module
        self.train = train
        self.keeps_intermediates = sow
        if train is None:
            self.dropout_on = not root.deterministic
            self.updates_statistics = not root.use_running_average
        else:
            self.dropout_on = bool(train)
            self.updates_statistics = bool(train)

        self.weights = {}
        self.parts: dict[str, _NNXScope] = {}
        for name in module._planned:
            value = getattr(module, name)
            if isinstance(value, Part):
                self.parts[name] = _NNXScope(root, value, train, sow)
                self.weights[name] = self.parts[name].weights
            else:
                self.weights[name] = value[...]

    def draw_key(self) -> jax.Array:
        """Draws the next key from the shell's stream, which all its parts share."""
        if self.root.rngs is None:
            raise ValueError(
                "the module was built without dropout, so it has no rngs to draw from; build it "
                "with a dropout rate above 0"
            )
        return self.root.rngs()

    def within(self, name: str, function: Callable[..., Output], *arguments: Any) -> Output:
        """Calls `function` with a part's scope."""
        return function(self.parts[name], *arguments)

    def update_statistic(self, name: str, value: jax.Array) -> None:
        """Writes a statistic into its variable, in place."""
        nnx.update(self.module, {name: value})

    def sow(self, name: str, value: Any) -> None:
        """Keeps a value in an `nnx.Intermediate`, within a tuple as Linen does."""
        if self.keeps_intermediates:
            setattr(self.module, name, nnx.Intermediate((value,)))

    def call_setting(self, name: str, argument: Any, **masks: Any) -> Any:
        """Calls the user's function, or a copy of their NNX module in the mode of this call."""
        setting = getattr(self.module, name)
        if not isinstance(setting, nnx.Module):
            return setting(argument)
        graphdef, state, options = self._split_in_mode(setting, masks)
        copy = _merge_copy(graphdef, state)
        output = copy(argument, **options)
        if self.dropout_on or self.updates_statistics:
            nnx.update(setting, nnx.state(copy, UPDATED))
        return output

    def freeze_setting(self, name: str, argument: Any, **inputs: Any) -> Callable:
        """Returns the user's function as it is, or a function that calls a copy of their module."""
        setting = getattr(self.module, name)
        if not isinstance(setting, nnx.Module):
            return setting
        self.call_setting(name, argument, **inputs)
        graphdef, state, options = self._split_in_mode(setting, {})
        return jax.tree_util.Partial(_call_frozen, graphdef, state, options)

    def _split_in_mode(
        self, module: nnx.Module, masks: dict[str, Any]
    ) -> tuple[Any, Any, dict[str, Any]]:
        """Returns a user's module's graphdef, state and keyword arguments, in this call's mode.

        The mode is training or evaluation, and `module` itself is left unchanged. The keyword
        arguments are those of `masks`, and those for the mode, that its `__call__` takes.
        """
        if self.train is not None:
            module = nnx.clone(module)  # the mode of one call must not stay on the user's module
            set_mode(module, self.train)
        graphdef, state = nnx.split(module)
        options = select_named_arguments(module, **masks) | mode_arguments(module, self.dropout_on)
        return graphdef, state, options


def set_mode(module: nnx.Module, train: bool) -> None:
    """Puts an NNX module and its submodules in training or evaluation mode."""
    if train:
        module.train()
    else:
        module.eval()


def _merge_copy(graphdef: Any, state: Any) -> Any:
    """Builds a module with variables of its own, so that a call to it leaves `state` as it is."""
    return nnx.merge(graphdef, jax.tree.map(lambda x: x, state))


def _call_frozen(graphdef: Any, state: Any, options: dict, argument: Any, **inputs: Any) -> Any:
    """Calls a copy of a module inside an ODE solve, and discards the variables that it updates.

    The copy is merged from `graphdef` and `state`, and gets `options` and `inputs` as keywords.
    """
    return _merge_copy(graphdef, state)(argument, **options, **inputs)
