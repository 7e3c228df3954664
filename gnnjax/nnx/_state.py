"""Any NNX module's state as Linen's collections, and its mode as Linen's `train`."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from flax.traverse_util import unflatten_dict

from gnnjax.nn._base import accepted

Variables = dict[str, Any]


class Selected(nnx.Variable):
    """What validation chose, such as ACMP's time."""


COLLECTIONS: Mapping[str, type[nnx.Variable]] = {
    "params": nnx.Param,
    "batch_stats": nnx.BatchStat,
    "selected": Selected,
    "rngs": nnx.RngState,
    "intermediates": nnx.Intermediate,
}
CONSTANTS = "constants"  # arrays that are in no variable
TRANSIENT = ("rngs", "intermediates")  # the collections that are not weights
UPDATED = nnx.All(nnx.Variable, nnx.Not(nnx.Param), nnx.Not(nnx.Intermediate))


class Slot(NamedTuple):
    """Where Linen keeps one array of an NNX state. The path starts with the collection."""

    path: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: Any


def slots_of(state: Any) -> dict[Slot, Any]:
    """The state's leaves, in their order."""
    found = {}
    for path, variable in variables_of(state):
        for inner, leaf in jax.tree.flatten_with_path(variable)[0]:
            whole = (*path, *_names(inner[1:]))  # the first is the variable's own "value"
            found[Slot(whole, np.shape(leaf), jax.typeof(leaf).dtype)] = leaf
    return found


def variables_of(state: Any) -> list[tuple[tuple[str, ...], Any]]:
    """Each variable or bare array, after its path."""
    pairs = jax.tree.flatten_with_path(state, is_leaf=lambda x: isinstance(x, nnx.Variable))[0]
    return [((_collection(variable), *_names(path)), variable) for path, variable in pairs]


def as_variables(slots: Mapping[Slot, Any]) -> Variables:
    return unflatten_dict({s.path: x for s, x in slots.items() if s.path[0] not in TRANSIENT})


def fitted(slots: Iterable[Slot], given: Mapping[tuple[str, ...], Any]) -> dict[Slot, Any]:
    """For each slot the array at its path, in its dtype."""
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


def call_in_mode(module: Any, train: bool, *arguments: Any, **options: Any) -> Any:
    """It changes the module's mode, which `nnx.Dropout` and `nnx.BatchNorm` follow."""
    (module.train if train else module.eval)()
    return module(*arguments, **options, **accepted(module, train=train))


def _collection(variable: Any) -> str:
    if not isinstance(variable, nnx.Variable):
        return CONSTANTS
    known = (name for name, kind in COLLECTIONS.items() if isinstance(variable, kind))
    return next(known, type(variable).__name__)


def _names(path: tuple) -> list[str]:
    return [jax.tree_util.keystr((key,), simple=True) for key in path]
