"""The Linen shell around a network's plan and function. `scope` explains the arrangement."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from gnnjax._arrays import is_traced
from gnnjax._networks.calling import dropout_rates, in_mode, is_nnx, select_named_arguments
from gnnjax._networks.scope import Output, Parameter, Plan, Scope, Statistic


class Shell(nn.Module):
    """The shell is the base class of our Linen modules, which makes the weights of a plan.

    A subclass has the network's hyperparameters as its fields, `param_dtype` among them.
    """

    def _run(self, network: Callable[..., Output], plan: Plan, train: Any, *inputs: Any) -> Output:
        """Makes the plan's weights, and calls `network(scope, settings, *inputs)`.

        It returns the network's output. `settings` is this module, or if `train` is traced, a copy
        whose dropout rates are multiplied by `train`.
        """
        settings = self
        if is_traced(train):
            # Python cannot branch on `train`, as under `linen.remat`. So dropout stays in the
            # program, and its rates become 0 outside training.
            rates = {name: rate * train for name, rate in dropout_rates(self).items() if rate}
            settings = self.clone(**rates)
        return network(self._scope(plan, train), settings, *inputs)

    @nn.compact
    def _scope(self, plan: Plan, train: Any) -> "_LinenScope":
        """Builds this module's scope in a compact method, where Linen lets variables be made.

        A scope is how a network reaches its weights, its mode and its random keys. `plan` lists the
        weights to make, and `train` is a bool, which may be traced.
        """
        return _LinenScope(self, plan, train)


class Part(Shell):
    """A part is the submodule that holds the weights of a nested plan."""

    param_dtype: Any

    def __call__(self, output: Output) -> Output:
        """Returns the part's output unchanged, so that `capture_intermediates` sees it."""
        return output


class _LinenScope(Scope):
    """This scope keeps its weights in a Linen module's variables."""

    def __init__(self, module: Any, plan: Plan, train: Any) -> None:
        """Declares each of the plan's weights in `module`, which makes it or looks it up."""
        self.module = module
        if is_traced(train):
            self.updates_statistics = train
            self.dropout_on = module.has_rng("dropout")  # `Shell._run` has scaled the rates
        else:
            self.updates_statistics = bool(train)
            self.dropout_on = train
        self.keeps_intermediates = module.is_mutable_collection("intermediates")

        self.weights = {}
        self.parts: dict[str, _LinenScope] = {}
        for name, entry in plan.items():
            if isinstance(entry, Parameter):
                self.weights[name] = module.param(name, entry.init, entry.shape, module.param_dtype)
            elif isinstance(entry, Statistic):
                variable = module.variable(
                    entry.collection, name, jnp.asarray, entry.start, jnp.float32
                )
                self.weights[name] = variable.value
            else:
                part = Part(module.param_dtype, name=name)
                self.parts[name] = part._scope(entry, train)
                self.weights[name] = self.parts[name].weights

    def draw_key(self) -> jax.Array:
        """Draws the next key from the "dropout" stream."""
        return self.module.make_rng("dropout")

    def within(self, name: str, function: Callable[..., Output], *arguments: Any) -> Output:
        """Calls `function` with a part's scope, and passes its output through that `Part`."""
        part = self.parts[name]
        output = function(part, *arguments)
        return part.module(output)

    def update_statistic(self, name: str, value: jax.Array) -> None:
        """Stores a statistic in "batch_stats", except during `init`."""
        if self.module.is_initializing():
            return
        # In training, Linen is left to raise if the collection is immutable. A traced `train` may
        # be False, so then it is no error.
        if self.updates_statistics is True or self.module.is_mutable_collection("batch_stats"):
            self.module.put_variable("batch_stats", name, value)

    def sow(self, name: str, value: Any) -> None:
        """Sows a value to "intermediates"."""
        self.module.sow("intermediates", name, value)

    def call_setting(self, name: str, argument: Any, **masks: Any) -> Any:
        """Calls the user's function or Linen module, in the mode of this call."""
        setting = self._get_callable(name)
        with in_mode(self.dropout_on):
            return setting(argument, **select_named_arguments(setting, **masks))

    def freeze_setting(self, name: str, argument: Any, **inputs: Any) -> Callable:
        """Returns the user's function as it is, or their module's `apply` with fixed variables."""
        setting = self._get_callable(name)
        if not isinstance(setting, nn.Module):
            return setting
        self.call_setting(name, argument, **inputs)

        rngs = {}
        if self.dropout_on and setting.has_rng("dropout"):
            rngs["dropout"] = self.draw_key()
        module, variables = setting.unbind()
        variables = {
            collection: values
            for collection, values in variables.items()
            if collection not in ("intermediates", "losses")  # outputs of the call above
        }
        fixed = (module, self.dropout_on, variables, rngs)
        try:
            hash(module)
        except TypeError:
            # It holds an array, so it cannot be a static argument: each call compiles a new solve.
            return lambda x, **inputs: _apply_frozen(*fixed, x, **inputs)
        return jax.tree_util.Partial(_apply_frozen, *fixed)

    def _get_callable(self, name: str) -> Any:
        """Returns the user's function or module in the field `name`; raises for an NNX one."""
        setting = getattr(self.module, name)
        if is_nnx(setting):
            raise TypeError(
                f"{name} is an NNX module, which a Linen network cannot hold; use the network of "
                "the same name in gnnjax.nnx"
            )
        return setting


def _apply_frozen(
    module: nn.Module, train: bool, variables: dict, rngs: dict, x: Any, **inputs: Any
) -> Any:
    """Applies a module inside an ODE solve, and discards the variables that it updates.

    It returns the output of `module` for `x`, in the mode `train`. `variables` and `rngs` are as in
    `module.apply`, and `inputs` are passed as keyword arguments.
    """
    with in_mode(train):
        output, _ = module.apply(variables, x, **inputs, rngs=rngs, mutable=list(variables))
    return output
