"""Any NNX module's state as Linen's collections.

NNX tells variables apart by their class, and Linen by the collection at the start of their path.
A `Slot` gives one array of an NNX state its Linen path, and arrays move between the two by slot.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from flax.traverse_util import unflatten_dict

Variables = dict[str, Any]


class Selected(nnx.Variable):
    """An NNX variable whose value is chosen on the validation set, such as an integration time.

    If a module has a method `candidates`, `train.fit` evaluates each candidate after every epoch
    and stores the best one's values in the module's `Selected` variables. They correspond to
    Linen's `"selected"` collection. See the module contract in the manual
    (`docs/reference/contract.md`).
    """


class Loss(nnx.Variable):
    """An NNX variable that holds an auxiliary loss, which `train.fit` adds to the task's loss.

    Assign it a scalar inside `__call__`, as in `self.penalty = gnnjax.nnx.Loss(value)`. It
    corresponds to Linen's `self.sow("losses", "penalty", value)`.
    """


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
# An NNX filter for what a call may change for good, such as statistics and random streams.
UPDATED = nnx.All(nnx.Variable, nnx.Not(nnx.Param), nnx.Not(nnx.Intermediate))


class Slot(NamedTuple):
    """A slot is where Linen keeps one array of an NNX state."""

    path: tuple[str, ...]  # it starts with the collection
    shape: tuple[int, ...]
    dtype: Any

    @property
    def collection(self) -> str:
        """Returns the name of the slot's Linen collection."""
        return self.path[0]


def flatten_to_slots(state: Any) -> dict[Slot, Any]:
    """Returns each array of an NNX state under its slot, in the order of the state's leaves."""
    arrays = {}
    for variable_path, variable in list_variables(state):
        # A variable's value may be a pytree of several arrays.
        leaves, _ = jax.tree.flatten_with_path(variable)
        for keys, leaf in leaves:
            path = (*variable_path, *_name_keys(keys[1:]))  # key 0 is the variable's own "value"
            arrays[Slot(path, np.shape(leaf), jax.typeof(leaf).dtype)] = leaf
    return arrays


def list_variables(state: Any) -> list[tuple[tuple[str, ...], Any]]:
    """Lists each variable or bare array of an NNX state, as a pair of its Linen path and itself."""
    pairs, _ = jax.tree.flatten_with_path(state, is_leaf=lambda x: isinstance(x, nnx.Variable))
    return [((_find_collection(variable), *_name_keys(keys)), variable) for keys, variable in pairs]


def nest_weights(arrays: Mapping[Slot, Any]) -> Variables:
    """Nests arrays by their slots' paths as Linen variables, without the transient collections."""
    weights = {
        slot.path: array for slot, array in arrays.items() if slot.collection not in TRANSIENT
    }
    return unflatten_dict(weights)


def fill_slots(slots: Iterable[Slot], given: Mapping[tuple[str, ...], Any]) -> dict[Slot, Any]:
    """Finds each slot's array in flattened Linen variables, checks its shape, and casts it."""
    arrays = {}
    for slot in slots:
        name = "/".join(slot.path)
        if slot.path not in given:
            raise ValueError(f"variables lacks {name}, of shape {list(slot.shape)}")
        shape = np.shape(given[slot.path])
        if shape != slot.shape:
            raise ValueError(
                f"{name} has shape {list(shape)} in variables, but {list(slot.shape)} in the module"
            )
        arrays[slot] = jax.numpy.asarray(given[slot.path], slot.dtype)
    return arrays


def is_loss(_path: Any, variable: Any) -> bool:
    """Tells whether a variable holds an auxiliary loss. It has the signature of an NNX filter."""
    return _find_collection(variable) == "losses"


def _find_collection(variable: Any) -> str:
    """Returns the name of the Linen collection in which a variable or a bare array belongs.

    A bare array gives "constants". A variable of no class in `COLLECTIONS` gives its own class's
    name, except that a class named `Loss` gives "losses".
    """
    if not isinstance(variable, nnx.Variable):
        return CONSTANTS
    for name, kind in COLLECTIONS.items():
        if isinstance(variable, kind):
            return name
    class_name = type(variable).__name__
    if class_name == "Loss":  # Flax's guides have users define such a class
        return "losses"
    return class_name


def _name_keys(keys: tuple) -> list[str]:
    """Turns the keys of a pytree path into plain strings."""
    return [jax.tree_util.keystr((key,), simple=True) for key in keys]
