"""The primitives and dtypes that the native kernel can compile.

A message is judged by these lists before any code is written, and whatever they leave out goes to
the portable kernel. The files that write code rely on that, and check nothing themselves.
"""

import math
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from gnnjax.ops._jaxprs import called_jaxpr, without_consts
from gnnjax.ops._kernels.native import functions
from gnnjax.ops._kernels.native.instructions import compute_dtype
from gnnjax.ops._kernels.native.vectors import IDENTITIES, MAX_VECTORS
from gnnjax.ops._rows import CALLS

_MAX_PRODUCT = 1024  # multiplications an edge; beyond them, products of whole blocks are faster

_BOOL = {np.dtype(bool)}
_INTEGERS = {np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)}
_BFLOAT16 = {np.dtype(jnp.bfloat16)}
_HELD_AS_FLOAT32 = {np.dtype(np.float32)} | _BFLOAT16
_FLOATS = _HELD_AS_FLOAT32 | {np.dtype(np.float64)}
_NUMBERS = _INTEGERS | _FLOATS
_ALL = _BOOL | _NUMBERS

# These only move entries, so they alone may take or give an empty array.
_MOVES = "broadcast_in_dim concatenate pad reshape rev slice split squeeze stack transpose unstack"

# For each primitive, the dtypes that its operands may have.
OPERAND_DTYPES = {
    name: dtypes
    for names, dtypes in [
        (_MOVES, _ALL),
        (" ".join(IDENTITIES), _ALL),
        ("convert_element_type iota select_n", _ALL),
        ("eq ne lt le gt ge max min reduce_max reduce_min", _ALL),
        ("add add_any sub mul neg square integer_pow reduce_sum dot_general", _NUMBERS),
        ("div abs sqrt floor ceil one_minus_square", _FLOATS),
        (" ".join(functions.BY_NAME), _HELD_AS_FLOAT32),
        ("and or xor not reduce_and reduce_or", _BOOL | _INTEGERS),
        ("shift_left shift_right_logical shift_right_arithmetic", _INTEGERS),
        ("bitcast_convert_type", _NUMBERS - _BFLOAT16),
    ]
    for name in names.split()
}


def can_compile(jaxpr: Any, lanes: int) -> bool:
    """Tells whether the kernel has code for all of one edge's message, an open jaxpr.

    It has none for an empty operand or result, nor for arrays that fill more than `MAX_VECTORS`
    vectors of so many `lanes`.
    """
    max_size = MAX_VECTORS * lanes
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    for atom in [*inputs, *jaxpr.outvars]:
        if not _fits(atom.aval, max_size) or atom.aval.size == 0:
            return False
    if sum(atom.aval.size for atom in inputs) > max_size:
        return False
    return all(_has_code_for(eqn, max_size) for eqn in _equations(jaxpr))


def _equations(jaxpr: Any) -> Iterator[Any]:
    """Yields a jaxpr's equations, each call followed by those of the function that it calls."""
    for eqn in jaxpr.eqns:
        yield eqn
        if eqn.primitive.name in CALLS:
            yield from _equations(without_consts(called_jaxpr(eqn)))


def _fits(aval: Any, max_size: int) -> bool:
    """Tells whether a type is an array of a listed dtype, with at most `max_size` entries."""
    return getattr(aval, "dtype", None) in _ALL and aval.size <= max_size


def _has_code_for(eqn: Any, max_size: int) -> bool:
    """Tells whether an equation's primitive is listed, for its dtypes, sizes and parameters.

    For a call it judges the operands, results and constants, and not the equations inside.
    """
    name = eqn.primitive.name
    arrays = [atom.aval for atom in [*eqn.invars, *eqn.outvars]]
    if not all(_fits(array, max_size) for array in arrays):
        return False
    if name in CALLS:
        constants = [atom.aval for atom in without_consts(called_jaxpr(eqn)).constvars]
        return all(_fits(array, max_size) and array.size > 0 for array in constants)
    if name not in OPERAND_DTYPES:
        return False
    if any(atom.aval.dtype not in OPERAND_DTYPES[name] for atom in eqn.invars):
        return False
    if name not in _MOVES.split() and any(array.size == 0 for array in arrays):
        return False
    return _has_plain_parameters(eqn)


def _has_plain_parameters(eqn: Any) -> bool:
    """Tells whether a listed primitive is used in a form that the kernel has code for."""
    name = eqn.primitive.name
    operands = [atom.aval for atom in eqn.invars]
    result = eqn.outvars[0].aval
    if name == "bitcast_convert_type":
        is_same_width = result.dtype.itemsize == operands[0].dtype.itemsize
        return is_same_width and result.dtype in OPERAND_DTYPES[name]
    if name == "broadcast_in_dim":  # it must not transpose too
        axes = list(eqn.params["broadcast_dimensions"])
        return axes == sorted(axes)
    if name == "dot_general":
        return _is_plain_product(eqn)
    if name == "mul":  # newer releases of JAX let it widen its result
        return all(operand.dtype == result.dtype for operand in operands)
    if name == "pad":
        config = eqn.params["padding_config"]
        only_adds_borders = all(min(low, high) >= 0 and not gap for low, high, gap in config)
        return result.ndim > 0 and only_adds_borders
    if name == "select_n":
        return len(operands) == 3 and operands[0].dtype in _BOOL
    return True


def _is_plain_product(eqn: Any) -> bool:
    """Tells whether a `dot_general` is small, computes in one dtype, and names no algorithm."""
    left, right = (atom.aval for atom in eqn.invars)
    result = eqn.outvars[0].aval
    if isinstance(eqn.params["precision"], lax.DotAlgorithm | lax.DotAlgorithmPreset):
        return False
    for operand in (left, right):
        if result.dtype not in (operand.dtype, compute_dtype(operand.dtype)):
            return False
    (summed_axes, _), _ = eqn.params["dimension_numbers"]
    terms_per_entry = math.prod(left.shape[axis] for axis in summed_axes)
    return result.size * terms_per_entry <= _MAX_PRODUCT
