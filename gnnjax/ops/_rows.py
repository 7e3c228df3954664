"""Whether one step of a traced function keeps the rows of its arrays apart.

The function is traced with a prime number of rows, so an axis shows by its size that it holds
them. A step passes only if it is listed here, and if it leaves that axis alone.
"""

import math
from collections.abc import Collection, Iterable
from typing import Any

# Each entry of the result comes from the same entry of the operands, or from none.
ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    bitcast_convert_type cbrt ceil clamp clz complex conj convert_element_type copy cos cosh
    device_put digamma div eq eq_to erf erf_inv erfc exp exp2 expm1 floor ge gnnjax_store gt igamma
    igammac imag integer_pow is_finite le le_to lgamma log log1p log2 logistic lt lt_to max min mul
    mulhi name ne neg nextafter not optimization_barrier or polygamma population_count pow pvary
    real reduce_precision regularized_incomplete_beta rem round rsqrt select_n sharding_constraint
    shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt square stop_gradient
    sub tan tanh xor zeta""".split()  # noqa: SIM905
)
# These move or combine rows only by changing their number, which is seen from the shapes.
_BY_SHAPE = frozenset(
    """argmax argmin broadcast_in_dim concatenate dot_general dynamic_slice maybe_set nonbatchable
    nondifferentiable_backward reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum
    reduce_xor select_if_vmap slice split squeeze stack tile transpose unstack""".split()  # noqa: SIM905
)
# The steps inside these are judged one by one.
CALLS = frozenset("jit closed_call custom_jvp_call custom_vjp_call checkpoint remat2".split())  # noqa: SIM905
_OF_MATRICES = "cholesky eig eigh geqrf householder_product lu qr svd triangular_solve".split()  # noqa: SIM905


def row_axes(atom: Any, primes: Collection[int]) -> list[int]:
    shape = getattr(atom.aval, "shape", ())
    sized = ((axis, size) for axis, size in enumerate(shape) if isinstance(size, int) and size)
    return [axis for axis, size in sized if any(size % prime == 0 for prime in primes)]


def keeps_rows_apart(step: Any, primes: Collection[int]) -> bool:
    """Whether each row of its results comes from that row of its operands, and from no other."""
    name, params = step.primitive.name, step.params
    reads, writes = ([row_axes(x, primes) for x in xs] for xs in (step.invars, step.outvars))
    if name == "scan" and any(n and n % prime == 0 for n in [params["length"]] for prime in primes):
        return parts_of_scan(params)[1] == 0  # as `lax.map` is
    if name in CALLS or name in ("cond", "while", "scan", "custom_linear_solve") or not writes:
        return True
    if name == "iota":
        return params["dimension"] not in writes[0]
    if not any(reads):
        return not any(writes) or name == "broadcast_in_dim"
    atoms = zip([*step.invars, *step.outvars], [*reads, *writes], strict=True)
    sizes = {x.aval.shape[axis] for x, axes in atoms for axis in axes}
    if any(len(axes) != 1 for axes in writes) or (len(sizes) > 1 and name != "reshape"):
        return False
    if name == "reshape":  # the rows must stay the slowest part of their axis
        before, after = step.invars[0].aval.shape, step.outvars[0].aval.shape
        leading = math.prod(before[: reads[0][0]]), math.prod(after[: writes[0][0]])
        return params["dimensions"] is None and leading[0] == leading[1]
    if name == "conv_general_dilated":
        return reads == [[params["dimension_numbers"].lhs_spec[0]], []]
    if name == "dynamic_update_slice":
        return reads[0] == reads[1]
    if name == "gather" or name.startswith("scatter"):
        return _indexes_within_rows(name, params["dimension_numbers"], *reads[:2])
    if name == "dot_general":
        contracted = zip(params["dimension_numbers"][0], reads, strict=True)
        return not any({*summed} & {*axes} for summed, axes in contracted)
    moved = _moved_axes(name, params, len(step.invars[0].aval.shape))
    return moved is not None and not {*moved} & {axis for axes in reads for axis in axes}


def parts_of_scan(params: dict) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "ft_in" not in params:  # before JAX 0.12
        return params["num_consts"], params["num_carry"]
    constants, carried, _ = params["ft_in"].unpack()
    return len(constants), len(carried)


def _moved_axes(name: str, params: dict, rank: int) -> Iterable[int] | None:
    """The axes along which entries move or meet. None for a step that is not known."""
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
    return range(rank - 2, rank) if name in _OF_MATRICES else None


def _indexes_within_rows(name: str, numbers: Any, table: list[int], index: list[int]) -> bool:
    """A lookup in a table that has no rows, or in each row's own entries."""
    indexed = numbers.start_index_map if name == "gather" else numbers.scatter_dims_to_operand_dims
    if table and index:
        return table[0] in numbers.operand_batching_dims
    return not {*indexed} & {*table} and (name == "gather" or not index)
