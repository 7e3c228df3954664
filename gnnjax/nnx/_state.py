"""Any NNX module's state as Linen's collections."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from flax.traverse_util import unflatten_dict

Variables = dict[str, Any]


class Selected(nnx.Variable):
    """What validation chose, such as ACMP's time."""


class Loss(nnx.Variable):
    """A further loss, which training adds to the task's: `self.penalty = Loss(value)` in a call."""


COLLECTIONS: Mapping[str, type[nnx.Variable]] = {
    "params": nnx.Param,
    "batch_stats": nnx.BatchStat,
    "selected": Selected,
    "losses": Loss,
    "rngs": nnx.RngState,
    "intermediates": nnx.Intermediate,
}
CONSTANTS = "constants"  # arrays that are in no variable
TRANSIENT = ("rngs", "intermediates", "losses")  # the collections that are not weights
UPDATED = nnx.All(nnx.Variable, nnx.Not(nnx.Param), nnx.Not(nnx.Intermediate))


class Slot(NamedTuple):
    """Where Linen keeps one array of an NNX state. The path starts with the collection."""

    path: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: Any


def slots_of(state: Any) -> dict[Slot, Any]:
    """Each array of the state under its slot, in the order of the state's leaves."""
    found = {}
    for path, variable in variables_of(state):
        for inner, leaf in jax.tree.flatten_with_path(variable)[0]:
            whole = (*path, *_names(inner[1:]))  # the first is the variable's own "value"
            found[Slot(whole, np.shape(leaf), jax.typeof(leaf).dtype)] = leaf
    return found


def variables_of(state: Any) -> list[tuple[tuple[str, ...], Any]]:
    """Pairs of a Linen path and the variable, or the bare array, that belongs there."""
    pairs = jax.tree.flatten_with_path(state, is_leaf=lambda x: isinstance(x, nnx.Variable))[0]
    return [((_collection(variable), *_names(path)), variable) for path, variable in pairs]


def as_variables(slots: Mapping[Slot, Any]) -> Variables:
    return unflatten_dict({s.path: x for s, x in slots.items() if s.path[0] not in TRANSIENT})


def fitted(slots: Iterable[Slot], given: Mapping[tuple[str, ...], Any]) -> dict[Slot, Any]:
    """For each slot, the given array at its path, checked and in the slot's dtype."""
    found = {}
    for slot in slots:
        name = "/".join(slot.path)
        if slot.path not in given:
            raise ValueError(f"variables lacks {name}, of shape {list(slot.shape)}")
        if (shape := np.shape(given[slot.path])) != slot.shape:
            raise ValueError(
                f"{name} has shape {list(shape)} in variables, but {list(slot.shape)} in the module"
            )
        found[slot] = jax.numpy.asarray(given[slot.path], slot.dtype)
    return found


def is_loss(_path: Any, variable: Any) -> bool:
    """An NNX filter."""
    return _collection(variable) == "losses"


def _collection(variable: Any) -> str:
    if not isinstance(variable, nnx.Variable):
        return CONSTANTS
    known = (name for name, kind in COLLECTIONS.items() if isinstance(variable, kind))
    name = next(known, type(variable).__name__)
    return "losses" if name == "Loss" else name  # Flax's guides have users define such a class


def _names(path: tuple) -> list[str]:
    return [jax.tree_util.keystr((key,), simple=True) for key in path]
