"""Recognising `x[jnp.arange(len(x)), index]`, in which each row's place only finds that row.

A row's place is otherwise forbidden in a message, since it changes with the block. This use gives
the same in any block. JAX writes it as below, and so does `jnp.choose`:

    places = iota(N)
    places = select_n(places < 0, places, places + N)     a negative index would wrap
    gather(x, concatenate([places[:, None], index[:, None]], axis=1))
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from gnnjax.ops._jaxprs import inner_jaxprs, without_consts
from gnnjax.ops._rows import keeps_rows_apart

_INDEX_DTYPES = (np.int32, np.int64, np.uint32)  # a narrower one would wrap around


class _Role(NamedTuple):
    """What an array that was made from the rows' places holds.

    Attributes:
        kind: "places"; "negative" for `places < 0`; "wrapped" for `places + N`; or "index".
        column: For an "index", the one entry along its last axis that holds the places.
    """

    kind: str
    column: int = 0


_PLACES = _Role("places")
_NEGATIVE = _Role("negative")
_WRAPPED = _Role("wrapped")
_LOOKED_UP = _Role("looked up")  # the result, which no longer tells the places


def find_own_row_lookups(trace: Any, count: int) -> set[int]:
    """Returns the ids of the equations and constants by which `count` rows each index themselves.

    A jaxpr that also puts its places to any other use, or hands them on, contributes none.
    """
    jaxpr = without_consts(trace)
    found: set[int] = set()
    for eqn in jaxpr.eqns:
        for inner in inner_jaxprs(eqn):
            found |= find_own_row_lookups(inner, count)

    roles: dict[int, _Role] = {}  # by the variable's id, since a literal cannot be hashed
    own: set[int] = set()
    for variable, const in zip(jaxpr.constvars, getattr(trace, "consts", ()), strict=False):
        role = _find_role_of_constant(const, count)
        if role is not None:
            roles[id(variable)] = role
            own.add(id(const))
    for eqn in jaxpr.eqns:
        operands = [roles.get(id(atom)) for atom in eqn.invars]
        if not any(operands) and not _counts_rows(eqn, count):
            continue
        role = _find_role(eqn, operands, count)
        if role is None:
            return found
        own.add(id(eqn))
        if role != _LOOKED_UP:
            roles[id(eqn.outvars[0])] = role
    if any(id(atom) in roles for atom in jaxpr.outvars):
        return found
    return found | own


def _find_role_of_constant(const: Any, count: int) -> _Role | None:
    """Returns the role of `np.arange(count)` or of its test for `< 0`, and otherwise None."""
    if isinstance(const, jax.core.Tracer):
        return None
    aval = jax.typeof(const)
    if aval.size != count or count not in aval.shape:
        return None
    if aval.dtype == bool and not np.any(const):
        return _NEGATIVE
    if aval.dtype in _INDEX_DTYPES and np.array_equal(np.ravel(const), np.arange(count)):
        return _PLACES
    return None


def _counts_rows(eqn: Any, count: int) -> bool:
    """Tells whether an equation is an `iota` along the only axis that holds the `count` rows."""
    if eqn.primitive.name != "iota":
        return False
    shape = eqn.params["shape"]
    return shape[eqn.params["dimension"]] == count and shape.count(count) == 1


def _find_role(eqn: Any, operands: list[_Role | None], count: int) -> _Role | None:
    """Returns the role of an equation's result, or None if it is no step of such a lookup.

    `operands` has each operand's role, or None for one that was not made from the places.
    """
    name = eqn.primitive.name
    result = eqn.outvars[0].aval if eqn.outvars else None
    if name == "gather" or name.startswith("scatter"):
        return _LOOKED_UP if _indexes_own_row(eqn, operands, count) else None
    if result is None or (name != "lt" and result.dtype not in _INDEX_DTYPES):
        return None
    if name == "iota":
        return _PLACES
    if not keeps_rows_apart(eqn, [count]) or count not in result.shape:
        return None

    if name in ("broadcast_in_dim", "convert_element_type", "device_put", "reshape", "squeeze"):
        return _PLACES if operands == [_PLACES] else None
    if operands == [_PLACES, None] and isinstance(eqn.invars[1], Literal):
        if name == "lt" and np.all(eqn.invars[1].val == 0):
            return _NEGATIVE
        if name == "add":
            return _WRAPPED
    if name == "select_n" and operands == [_NEGATIVE, _PLACES, _WRAPPED]:
        return _PLACES
    if name == "concatenate" and [role for role in operands if role] == [_PLACES]:
        joins_columns = eqn.params["dimension"] == result.ndim - 1
        if joins_columns and result.shape[-1] == len(operands):
            return _Role("index", operands.index(_PLACES))
    return None


def _indexes_own_row(eqn: Any, operands: list[_Role | None], count: int) -> bool:
    """Tells whether the places in a gather's or a scatter's index select its table's rows.

    They must be in no other operand, and each array must hold the `count` rows on one axis.
    """
    table, index, *updates = operands
    if table or any(updates) or index is None or index.kind not in ("places", "index"):
        return False
    for atom in [*eqn.invars, *eqn.outvars]:
        if [size for size in atom.aval.shape if size % count == 0] != [count]:
            return False

    numbers = eqn.params["dimension_numbers"]
    if eqn.primitive.name == "gather":
        indexed_axes = numbers.start_index_map
        dropped_axes = numbers.collapsed_slice_dims
    else:
        indexed_axes = numbers.scatter_dims_to_operand_dims
        dropped_axes = numbers.inserted_window_dims
    row_axis = eqn.invars[0].aval.shape.index(count)
    if index == _PLACES and len(indexed_axes) > 1:  # they would index another axis too
        return False
    return indexed_axes[index.column] == row_axis and row_axis in dropped_axes
