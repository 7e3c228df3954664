"""Deciding whether one equation of a jaxpr keeps the rows of its arrays apart.

The function is traced with a prime number of rows, so an axis shows by its size that it holds
them. An equation passes only if its primitive is listed here, and if it leaves that axis alone.
For example, a `cumsum` of an array [10007, 8] passes along axis 1, and fails along axis 0.
"""

import math
from collections.abc import Collection, Iterable
from typing import Any

from gnnjax.ops._jaxprs import count_scan_operands

# Each entry of the result comes from the same entry of the operands, or from none.
ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    bitcast_convert_type cbrt ceil clamp clz complex conj convert_element_type copy cos cosh
    device_put digamma div eq eq_to erf erf_inv erfc exp exp2 expm1 floor ge gnnjax_store gt igamma
    igammac imag integer_pow is_finite le le_to lgamma log log1p log2 logistic lt lt_to max min mul
    mulhi name ne neg nextafter not one_minus_square optimization_barrier or polygamma polynomial
    population_count pow pvary real reduce_precision regularized_incomplete_beta rem round rsqrt
    select_n sharding_constraint shift_left shift_right_arithmetic shift_right_logical sign sin sinh
    sqrt square stop_gradient sub tan tanh xor zeta""".split()  # noqa: SIM905
)
# These move or combine rows only by changing their number, which is seen from the shapes.
_BY_SHAPE = frozenset(
    """argmax argmin broadcast_in_dim concatenate dot_general dynamic_slice maybe_set nonbatchable
    nondifferentiable_backward reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum
    reduce_xor select_if_vmap slice split squeeze stack tile transpose unstack""".split()  # noqa: SIM905
)
# These call a jaxpr, whose equations are judged one by one.
CALLS = frozenset("jit closed_call custom_jvp_call custom_vjp_call checkpoint remat2".split())  # noqa: SIM905
_CONTROL_FLOW = ("cond", "while", "scan", "custom_linear_solve")
# These work on the last two axes.
_OF_MATRICES = "cholesky eig eigh geqrf householder_product lu qr svd triangular_solve".split()  # noqa: SIM905


def keeps_rows_apart(eqn: Any, primes: Collection[int]) -> bool:
    """Tells whether each row of an equation's results comes from that row of its operands alone.

    An axis holds rows if its size is a multiple of one of `primes`. The jaxprs inside a call, a
    branch or a loop are not looked at: the caller judges their equations.
    """
    name = eqn.primitive.name
    params = eqn.params
    operand_axes = [_row_axes(atom, primes) for atom in eqn.invars]
    result_axes = [_row_axes(atom, primes) for atom in eqn.outvars]

    if name == "scan" and _holds_rows(params["length"], primes):
        # Only a carry can take one row to the next. `lax.map` has none.
        _, num_carried = count_scan_operands(params)
        return num_carried == 0
    if name in CALLS or name in _CONTROL_FLOW or not eqn.outvars:
        return True
    if name == "iota":
        # Counting along the rows would tell each its position.
        return params["dimension"] not in result_axes[0]
    if not any(operand_axes):
        # Rows that are made from no rows must all be the same.
        return not any(result_axes) or name == "broadcast_in_dim"
    if any(len(axes) != 1 for axes in result_axes):
        # The rows were reduced away, or paired with one another.
        return False
    if name == "reshape":
        return _reshapes_within_rows(eqn, operand_axes[0][0], result_axes[0][0])
    if _changes_number_of_rows(eqn, primes):
        return False
    return _leaves_row_axes_alone(eqn, operand_axes)


def _holds_rows(size: Any, primes: Collection[int]) -> bool:
    """Tells whether an axis of this size holds rows, alone or merged with other axes.

    `primes` are the numbers of rows that were traced with, so it does if `size` is a multiple of
    one of them, other than 0.
    """
    return bool(size) and any(size % prime == 0 for prime in primes)


def _row_axes(atom: Any, primes: Collection[int]) -> list[int]:
    """Returns the axes of a jaxpr variable that hold rows. An axis of symbolic size holds none.

    Those are the axes whose size is a nonzero multiple of one of `primes`.
    """
    shape = getattr(atom.aval, "shape", ())
    return [
        axis
        for axis, size in enumerate(shape)
        if isinstance(size, int) and _holds_rows(size, primes)
    ]


def _changes_number_of_rows(eqn: Any, primes: Collection[int]) -> bool:
    """Tells whether the axes that hold rows in an equation's arrays differ in size."""
    sizes: set[int] = set()
    for atom in [*eqn.invars, *eqn.outvars]:
        sizes.update(atom.aval.shape[axis] for axis in _row_axes(atom, primes))
    return len(sizes) > 1


def _reshapes_within_rows(eqn: Any, axis_before: int, axis_after: int) -> bool:
    """Tells whether a reshape keeps the rows as the slowest part of the axis that holds them.

    `axis_before` and `axis_after` are that axis in the operand and in the result. A reshape that
    also transposes gives False.
    """
    if eqn.params["dimensions"] is not None:  # it transposes too
        return False
    leading_before = math.prod(eqn.invars[0].aval.shape[:axis_before])
    leading_after = math.prod(eqn.outvars[0].aval.shape[:axis_after])
    return leading_before == leading_after


def _leaves_row_axes_alone(eqn: Any, operand_axes: list[list[int]]) -> bool:
    """Tells whether an equation works only along other axes than its operands' axes of rows.

    `operand_axes` lists, for each operand, the axes that hold rows. An unknown primitive gives
    False.
    """
    name = eqn.primitive.name
    params = eqn.params
    if name == "conv_general_dilated":
        # The rows must be the batch of images, and the kernel must have none.
        batch_axis = params["dimension_numbers"].lhs_spec[0]
        return operand_axes == [[batch_axis], []]
    if name == "dynamic_update_slice":
        # The update must cover every row.
        return operand_axes[0] == operand_axes[1]
    if name == "gather" or name.startswith("scatter"):
        table_axes, index_axes = operand_axes[:2]
        return _indexes_within_rows(name, params["dimension_numbers"], table_axes, index_axes)
    if name == "dot_general":
        contracted, _ = params["dimension_numbers"]
        pairs = zip(contracted, operand_axes, strict=True)
        return all(set(summed).isdisjoint(row_axes) for summed, row_axes in pairs)

    moved = _moved_axes(name, params, rank=len(eqn.invars[0].aval.shape))
    if moved is None:
        return False
    return set(moved).isdisjoint(axis for axes in operand_axes for axis in axes)


def _moved_axes(name: str, params: dict, rank: int) -> Iterable[int] | None:
    """Returns the axes along which a primitive moves or combines entries, or None if unknown.

    `name` and `params` are the equation's, and `rank` is the number of its first operand's axes. An
    elementwise primitive gives no axes.
    """
    if name in ELEMENTWISE or name in _BY_SHAPE or name.startswith(("random_", "threefry")):
        return params.get("axes", ())
    if name.startswith("cum") or name in ("sort", "top_k", "lu_pivots_to_permutation"):
        return [params.get("axis", params.get("dimension", rank - 1))]
    if name == "rev":
        return params["dimensions"]
    if name == "pad":
        return [axis for axis, config in enumerate(params["padding_config"]) if any(config)]
    if name.startswith("reduce_window"):
        return [axis for axis, size in enumerate(params["window_dimensions"]) if size > 1]
    if name == "fft":
        return range(rank - len(params["fft_lengths"]), rank)
    if name in _OF_MATRICES:
        return range(rank - 2, rank)
    return None


def _indexes_within_rows(
    name: str, dimension_numbers: Any, table_axes: list[int], index_axes: list[int]
) -> bool:
    """Tells whether a gather or scatter stays within each row, or reads a table without rows.

    `table_axes` and `index_axes` are the axes of the table and of the index that hold rows.
    """
    if table_axes and index_axes:
        # Each row must index its own entries, as under `vmap`.
        return table_axes[0] in dimension_numbers.operand_batching_dims
    if name == "gather":
        return set(dimension_numbers.start_index_map).isdisjoint(table_axes)
    if index_axes:
        # All the rows write into one table.
        return False
    return set(dimension_numbers.scatter_dims_to_operand_dims).isdisjoint(table_axes)
