"""The Linen shell around a network's plan and function."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from gnnjax._arrays import is_traced
from gnnjax._networks.calling import asked, dropout_rates, in_mode, is_nnx
from gnnjax._networks.scope import Output, Parameter, Plan, Scope, Statistic


class Shell(nn.Module):
    """A subclass has the settings as its fields, `param_dtype` among them."""

    def _run(self, network: Callable[..., Output], plan: Plan, train: Any, *rest: Any) -> Output:
        """Makes the plan's weights, and calls `network(scope, settings, *rest)`."""
        settings = self
        if is_traced(train):  # as under `linen.remat`, so a rate of 0 must turn dropout off
            settings = self.clone(**{k: v * train for k, v in dropout_rates(self).items() if v})
        return network(self._scope(plan, train), settings, *rest)

    @nn.compact
    def _scope(self, plan: Plan, train: Any) -> "_Scope":
        return _Scope(self, plan, train)


class Part(Shell):
    """Holds the weights under one name. Their output passes through it, for Linen to capture."""

    param_dtype: Any

    def __call__(self, output: Output) -> Output:
        return output


class _Scope(Scope):
    def __init__(self, module: Any, plan: Plan, train: Any) -> None:
        self.module, self.updates = module, train if is_traced(train) else bool(train)
        self.drops = module.has_rng("dropout") if is_traced(train) else train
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
        must = self.updates is True or self.module.is_mutable_collection("batch_stats")
        if must and not self.module.is_initializing():
            self.module.put_variable("batch_stats", name, value)

    def sow(self, name: str, value: Any) -> None:
        self.module.sow("intermediates", name, value)

    def call(self, name: str, argument: Any, **masks: Any) -> Any:
        term = self._term(name)
        with in_mode(self.drops):
            return term(argument, **asked(term, **masks))

    def freeze(self, name: str, argument: Any, **masks: Any) -> Callable:
        if not isinstance(term := self._term(name), nn.Module):
            return term
        self.call(name, argument, **masks)
        rngs = {"dropout": self.draw()} if self.drops and term.has_rng("dropout") else {}
        module, variables = term.unbind()
        variables = {k: v for k, v in variables.items() if k not in ("intermediates", "losses")}
        fixed = (module, self.drops, variables, rngs, asked(module, **masks))
        try:
            hash(module)
        except TypeError:  # it holds an array, so each call compiles a solve of its own
            return lambda x: _apply(*fixed, x)
        return jax.tree_util.Partial(_apply, *fixed)

    def _term(self, name: str) -> Any:
        if is_nnx(term := getattr(self.module, name)):
            raise TypeError(f"{name} is an NNX module; give it to the network in gnnjax.nnx")
        return term


def _apply(module: nn.Module, train: bool, variables: dict, rngs: dict, masks: dict, x: Any) -> Any:
    """Calls a module inside a solve. What it updates meanwhile is dropped."""
    with in_mode(train):
        return module.apply(variables, x, **masks, rngs=rngs, mutable=list(variables))[0]
