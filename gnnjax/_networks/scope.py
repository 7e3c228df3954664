"""The interface through which one network serves both Flax Linen and Flax NNX.

The two frameworks differ in how they make weights, draw dropout keys and keep state. So that no
network is written twice, each comes in three pieces that know neither framework:

- its *settings*, a dataclass of hyperparameters;
- a function from the settings to a `Plan`, which lists the weights' shapes and initializers;
- a function that applies the network. It gets its weights and its keys from a `Scope`.

A *shell* is the base class that turns these into a module: it makes the weights that the plan
lists, and wraps them in its framework's kind of `Scope`. Linen's is in `_networks/linen.py`, and
NNX's in `nnx/_base.py`. Both give a weight the same path, so weights can move between the two.

    @dataclasses.dataclass(eq=False, repr=False)
    class DenseSettings(layers.Precision):
        width: int
        dropout: float = 0.0

    def plan_dense(settings, in_features):
        return {"kernel": Parameter((in_features, settings.width), glorot_uniform())}

    def apply_dense(scope, settings, x):
        x = ops.dropout(x, key=scope.dropout_key(settings.dropout), rate=settings.dropout)
        return x @ scope.weights["kernel"]

    class Dense(DenseSettings, Shell):  # the Linen module, which is its own settings
        def __call__(self, x, train=False):
            return self._run(apply_dense, plan_dense(self, x.shape[1]), train, x)

A plan may hold further plans. Each of those is a *part*: a submodule with a scope of its own, in
which `Scope.within` runs a function.
"""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax

from gnnjax._arrays import Scalar, is_nonzero

Output = TypeVar("Output")
Weights = dict[str, Any]  # arrays by name, and a dict for each part


class Parameter(NamedTuple):
    """A parameter is a learned weight, which starts as `init(key, shape, param_dtype)`."""

    shape: tuple[int, ...]
    init: Callable


class Statistic(NamedTuple):
    """A statistic is a float32 weight that no gradient changes, kept in a Linen `collection`."""

    start: Scalar
    collection: str


# Linen numbers the keys of a part's parameters, so their order decides what a seed gives.
Plan: TypeAlias = dict[str, "Parameter | Statistic | Plan"]


class Scope(abc.ABC):
    """A scope is all that a network, or one part of it, sees of its module during one call.

    Attributes:
        weights: The arrays that the plan lists, nested as the plan is.
        dropout_on: Whether dropout is on.
        updates_statistics: True if statistics are computed from this call's rows and kept, False
            if the kept ones are used. It is a traced boolean where the caller's `train` is one.
        keeps_intermediates: Whether what is passed to `sow` will be kept.
    """

    weights: Weights
    dropout_on: bool
    updates_statistics: bool | jax.Array
    keeps_intermediates: bool

    def dropout_key(self, *rates: Scalar) -> jax.Array | None:
        """Returns a new key, or None if dropout is off or all the rates are known to be 0."""
        if self.dropout_on and any(is_nonzero(rate) for rate in rates):
            return self.draw_key()
        return None

    @abc.abstractmethod
    def draw_key(self) -> jax.Array:
        """Draws the next key from the module's dropout stream."""

    @abc.abstractmethod
    def within(self, name: str, function: Callable[..., Output], *arguments: Any) -> Output:
        """Calls `function(part_scope, *arguments)` with the scope of the part `name`."""

    @abc.abstractmethod
    def update_statistic(self, name: str, value: jax.Array) -> None:
        """Stores the next value of the statistic `name` in the module."""

    @abc.abstractmethod
    def sow(self, name: str, value: Any) -> None:
        """Keeps an intermediate value for the caller, if `keeps_intermediates`."""

    @abc.abstractmethod
    def call_setting(self, name: str, argument: Any, **masks: Any) -> Any:
        """Calls the user's function or module in the setting `name`, with the masks it names."""

    @abc.abstractmethod
    def freeze_setting(self, name: str, argument: Any, **inputs: Any) -> Callable:
        """Returns the user's function or module in the setting `name` as a pure function.

        An ODE solver may call that any number of times, and each call has the same dropout mask.
        A module is first called on `argument` and the keywords `inputs`, which makes its weights
        and updates its statistics. Each later call passes its own argument and keywords.
        """
