"""The arrays that a message function reads, grouped by what they have a row for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Inputs(NamedTuple):
    """The tables that messages are made from: for each `Place`, pytrees of arrays by name.

    A message function gets an `Inputs` too. There `shared` is whole, and the other tables have
    been gathered, so that each has one row for each edge.
    """

    sender: dict[str, Any]
    receiver: dict[str, Any]
    edge: dict[str, Any]
    shared: dict[str, Any]

    def plus(self, **more: dict[str, Any]) -> "Inputs":
        """Returns these inputs with tables added or replaced, as in `plus(edge={"w": w})`."""
        parts = [tables | more.get(place, {}) for place, tables in self._asdict().items()]
        return Inputs(*parts)


NO_INPUTS = Inputs({}, {}, {}, {})

# Maps gathered rows to a pytree with a row for each edge. It must take every traced value from its
# argument and none from its closure, since a kernel calls it after the caller's trace has ended.
Message = Callable[[Inputs], Any]


def gathered_shapes(inputs: Inputs, num_edges: int = 1) -> Inputs:
    """Returns the shapes and dtypes of what a message function gets for `num_edges` edges."""
    rows = jax.tree.map(lambda x: jax.ShapeDtypeStruct((num_edges, *x.shape[1:]), x.dtype), inputs)
    shared = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), inputs.shared)
    return rows._replace(shared=shared)
