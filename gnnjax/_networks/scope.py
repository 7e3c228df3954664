"""What a network asks of the module that holds its weights."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax

from gnnjax._arrays import Scalar, is_nonzero

Output = TypeVar("Output")
Weights = dict[str, Any]  # arrays by name, and a dict for each part


class Parameter(NamedTuple):
    """A weight that starts as `init(key, shape, param_dtype)`."""

    shape: tuple[int, ...]
    init: Callable


class Statistic(NamedTuple):
    """A float32 weight that no gradient changes, and the Linen collection that it is kept in."""

    start: Scalar
    collection: str


# Linen numbers the keys of a part's parameters, so their order decides what a seed gives.
Plan: TypeAlias = dict[str, "Parameter | Statistic | Plan"]


class Scope(abc.ABC):
    """One part of a network during one call. A network reaches its module through this alone.

    Attributes:
        weights: The arrays that its plan lists.
        drops: Whether dropout is on.
        updates: Whether statistics are taken from this call's rows, or else the kept ones are used.
        watched: Whether anything that is sown will be kept.
    """

    weights: Weights
    drops: bool
    updates: bool | jax.Array
    watched: bool

    def key(self, *rates: Scalar) -> jax.Array | None:
        """A new key if dropout at any of these rates is on."""
        return self.draw() if self.drops and any(map(is_nonzero, rates)) else None

    @abc.abstractmethod
    def draw(self) -> jax.Array:
        """The next dropout key."""

    @abc.abstractmethod
    def within(self, name: str, function: Callable[..., Output], *arguments: Any) -> Output:
        """`function(scope of that part, *arguments)`."""

    @abc.abstractmethod
    def update(self, name: str, value: jax.Array) -> None:
        """Gives a statistic its next value."""

    @abc.abstractmethod
    def sow(self, name: str, value: Any) -> None:
        """Keeps a value for the caller, if it is `watched`."""

    @abc.abstractmethod
    def call(self, name: str, argument: Any, **masks: Any) -> Any:
        """Calls the user's function or module in the setting `name`, with the masks it names."""

    @abc.abstractmethod
    def freeze(self, name: str, argument: Any, **masks: Any) -> Callable:
        """That setting as a pure function, with one dropout mask, that a solver may call.

        A module is first called on `argument`, which makes its weights and updates its statistics.
        """
