"""The NNX shell around a network's plan and function."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen
import jax
import jax.numpy as jnp
from flax import nnx

from gnnjax._arrays import Tensor, check_count, is_nonzero
from gnnjax._networks.calling import asked, dropout_rates, mode_arguments
from gnnjax._networks.scope import Output, Parameter, Plan, Scope, Statistic
from gnnjax.nnx._state import COLLECTIONS, UPDATED


class _ConstructorSignature:
    """For `help` and the reference, from which NNX's metaclass hides `__init__`."""

    def __get__(self, instance: object, owner: Any) -> inspect.Signature | None:
        constructor = functools.partial(owner.__init__, None)
        return inspect.signature(constructor) if instance is None else None


@dataclasses.dataclass(eq=False, repr=False)
class _Shell(nnx.Module):
    """A subclass has the settings as its fields. Its weights have the paths that Linen gives them.

    A weight takes the place of a flag of the same name, as `bias` does in Flax's own layers.
    """

    in_features: int
    _: dataclasses.KW_ONLY
    rngs: dataclasses.InitVar[nnx.Rngs]

    __signature__ = _ConstructorSignature()

    def __post_init__(self: Any, rngs: nnx.Rngs) -> None:
        check_count("in_features", self.in_features)
        if not isinstance(rngs, nnx.Rngs):
            raise TypeError(f"rngs must be an nnx.Rngs, such as nnx.Rngs(0); got {rngs!r}")
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        for name, value in settings.items():
            if isinstance(value, flax.linen.Module):
                raise TypeError(f"{name} is a Linen module, but must be an NNX one")
            if isinstance(value, nnx.Variable):
                raise TypeError(f"{name} is a variable, but the module makes its own: give a value")
        _make_weights(self, self._plan(), rngs, self.param_dtype)
        drops = any(map(is_nonzero, dropout_rates(self).values()))
        self.rngs = rngs["dropout"].fork() if drops else None
        self.deterministic = self.use_running_average = False  # as in Flax's own layers

    def __setattr__(self, name: str, value: Any) -> None:
        """NNX must be told which settings hold arrays, and must be able to hash the others."""
        value = tuple(value) if isinstance(value, list) else value
        holds_arrays = any(isinstance(leaf, Tensor) for leaf in jax.tree.leaves(value))
        super().__setattr__(name, nnx.data(value) if holds_arrays else value)

    def set_view(
        self, deterministic: bool | None = None, use_running_average: bool | None = None
    ) -> None:
        """For `nnx.view`."""
        if deterministic is not None:
            self.deterministic = deterministic
        if use_running_average is not None:
            self.use_running_average = use_running_average

    def _scope(self, train: bool | None, sow: bool) -> Scope:
        return _Scope(self, self, train, sow)


class Part(nnx.Module):
    """Holds the weights under one name."""


def _make_weights(module: Any, plan: Plan, rngs: nnx.Rngs, param_dtype: Any) -> None:
    module._planned = tuple(plan)  # apart from what is sown, or what a subclass adds
    for name, entry in plan.items():
        if isinstance(entry, Parameter):
            setattr(module, name, nnx.Param(entry.init(rngs.params(), entry.shape, param_dtype)))
        elif isinstance(entry, Statistic):
            start = jnp.asarray(entry.start, jnp.float32)
            setattr(module, name, COLLECTIONS[entry.collection](start))
        else:
            _make_weights(part := Part(), entry, rngs, param_dtype)
            setattr(module, name, part)


class _Scope(Scope):
    def __init__(self, root: Any, module: Any, train: bool | None, watched: bool) -> None:
        self.root, self.module, self.train, self.watched = root, module, train, watched
        self.drops = not root.deterministic if train is None else bool(train)
        self.updates = not root.use_running_average if train is None else bool(train)
        self.weights = {}
        self.parts: dict[str, _Scope] = {}
        for name in module._planned:
            if isinstance(value := getattr(module, name), Part):
                self.parts[name] = _Scope(root, value, train, watched)
                self.weights[name] = self.parts[name].weights
            else:
                self.weights[name] = value[...]

    def draw(self) -> jax.Array:
        if self.root.rngs is None:
            raise ValueError("the module was built without dropout, so it has no rngs to draw from")
        return self.root.rngs()

    def within(self, name: str, function: Callable[..., Output], *arguments: Any) -> Output:
        return function(self.parts[name], *arguments)

    def update(self, name: str, value: jax.Array) -> None:
        nnx.update(self.module, {name: value})

    def sow(self, name: str, value: Any) -> None:
        if self.watched:
            setattr(self.module, name, nnx.Intermediate((value,)))

    def call(self, name: str, argument: Any, **masks: Any) -> Any:
        if not isinstance(term := getattr(self.module, name), nnx.Module):
            return term(argument)
        output, after = _call_a_copy(*self._split(term, masks), argument)
        if self.drops or self.updates:
            nnx.update(term, nnx.state(after, UPDATED))
        return output

    def freeze(self, name: str, argument: Any, **masks: Any) -> Callable:
        if not isinstance(term := getattr(self.module, name), nnx.Module):
            return term
        self.call(name, argument, **masks)
        return jax.tree_util.Partial(_output_of_a_copy, *self._split(term, masks))

    def _split(self, term: nnx.Module, masks: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
        """A user's module in the mode of this call, as its definition, state and arguments."""
        if self.train is not None:
            term = nnx.clone(term)
            (term.train if self.train else term.eval)()
        return *nnx.split(term), asked(term, **masks) | mode_arguments(term, self.drops)


def _call_a_copy(graphdef: Any, state: Any, options: dict, argument: Any) -> tuple[Any, nnx.Module]:
    module = nnx.merge(graphdef, jax.tree.map(lambda x: x, state))  # with variables of its own
    return module(argument, **options), module


def _output_of_a_copy(*arguments: Any) -> Any:
    return _call_a_copy(*arguments)[0]
