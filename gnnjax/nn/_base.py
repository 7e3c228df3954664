"""The Linen shell around a network's plan and function."""

import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import flax.nnx
import jax
import jax.numpy as jnp

from gnnjax._networks.scope import Output, Parameter, Plan, Scope, Statistic


class Shell(nn.Module):
    """A subclass has the settings as its fields, `param_dtype` among them."""

    @nn.compact
    def _scope(self, plan: Plan, train: bool) -> "_Scope":
        return _Scope(self, plan, train)


class Part(Shell):
    """Holds the weights under one name. Their output passes through it, for Linen to capture."""

    param_dtype: Any

    def __call__(self, output: Output) -> Output:
        return output


class _Scope(Scope):
    def __init__(self, module: Any, plan: Plan, train: bool) -> None:
        self.module, self.train = module, train
        self.watched = module.is_mutable_collection("intermediates")
        self.weights = {}
        self.parts: dict[str, _Scope] = {}
        for name, entry in plan.items():
            if isinstance(entry, Parameter):
                self.weights[name] = module.param(name, entry.init, entry.shape, module.param_dtype)
            elif isinstance(entry, Statistic):
                start = (jnp.asarray, entry.start, jnp.float32)
                self.weights[name] = module.variable(entry.collection, name, *start).value
            else:
                self.parts[name] = Part(module.param_dtype, name=name)._scope(entry, train)
                self.weights[name] = self.parts[name].weights

    def draw(self) -> jax.Array:
        return self.module.make_rng("dropout")

    def within(self, name: str, function: Callable[..., Output], *arguments: Any) -> Output:
        part = self.parts[name]
        return part.module(function(part, *arguments))

    def update(self, name: str, value: jax.Array) -> None:
        if not self.module.is_initializing():
            self.module.put_variable("batch_stats", name, value)

    def sow(self, name: str, value: Any) -> None:
        self.module.sow("intermediates", name, value)

    def call(self, name: str, argument: Any) -> Any:
        term = self._term(name)
        options = accepted(term, train=self.train) if isinstance(term, nn.Module) else {}
        return term(argument, **options)

    def freeze(self, name: str, argument: Any) -> Callable:
        if not isinstance(term := self._term(name), nn.Module):
            return term
        self.call(name, argument)
        rngs = {"dropout": self.draw()} if self.train and term.has_rng("dropout") else {}
        module, variables = term.unbind()
        variables = {k: v for k, v in variables.items() if k != "intermediates"}
        try:
            hash(module)
        except TypeError:  # it holds an array, so each call compiles a solve of its own
            return lambda x: _apply(module, self.train, variables, rngs, x)
        return jax.tree_util.Partial(_apply, module, self.train, variables, rngs)

    def _term(self, name: str) -> Any:
        if isinstance(term := getattr(self.module, name), flax.nnx.Module):
            raise TypeError(f"{name} is an NNX module; give it to the network in gnnjax.nnx")
        return term


def _apply(module: nn.Module, train: bool, variables: dict, rngs: dict, argument: Any) -> Any:
    """What the module updates meanwhile is dropped."""
    options = accepted(module, train=train)
    return module.apply(variables, argument, **options, rngs=rngs, mutable=list(variables))[0]


def accepted(module: Any, **options: Any) -> dict[str, Any]:
    """Those of the keyword arguments that the module takes.

    A wrapper that forwards any keyword names the class that it wraps as `nnx_class`, as Flax's
    bridge does, and takes what either of them names.
    """
    callees: list[Any] = [type(module), getattr(module, "nnx_class", type(module))]
    names = {name for callee in callees for name in inspect.signature(callee.__call__).parameters}
    return {name: value for name, value in options.items() if name in names}
