"""One edge's message, from its jaxpr to operations on vectors.

An array is held as the slot of each of its entries among the vectors made so far. With 8 lanes,
the slots [[16, 17], [16, 17]] are the first two lanes of the third vector, broadcast to two rows.
So reshaping, slicing and broadcasting cost nothing, and entries are shuffled only when arithmetic
needs them. `support` lists the primitives and dtypes that may come here.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from llvmlite import ir

from gnnjax.ops._jaxprs import called_jaxpr, without_consts
from gnnjax.ops._kernels.native import functions
from gnnjax.ops._kernels.native.code import Code, VectorConstant, Word
from gnnjax.ops._kernels.native.instructions import Instructions, compute_dtype, scalar_type
from gnnjax.ops._rows import CALLS

MAX_VECTORS = 3000  # beyond them, compiling takes longer than XLA's does
IDENTITIES = ("copy", "gnnjax_store", "name", "optimization_barrier", "pvary", "stop_gradient")
# Given bfloat16, these give one exactly, so that their results need no rounding.
_EXACT = ("abs", "ceil", "floor", "max", "min", "neg", "reduce_max", "reduce_min", "select_n")
# From each reduction to the elementwise primitive that it repeats.
_REDUCTIONS = {
    "reduce_sum": "add",
    "reduce_max": "max",
    "reduce_min": "min",
    "reduce_and": "and",
    "reduce_or": "or",
}


class TooManyVectorsError(Exception):
    """A message's steps come to more than `MAX_VECTORS`, which shows only as they are written."""


class LaneArray(NamedTuple):
    """An array whose entries lie in the lanes of a kernel's vectors.

    Attributes:
        slots: For each entry, its vector's number times the lanes, plus its lane.
        dtype: The dtype of the entries.
    """

    slots: np.ndarray
    dtype: np.dtype

    def with_slots(self, slots: np.ndarray) -> "LaneArray":
        """Returns an array of the same dtype, made of the entries in these slots."""
        return LaneArray(slots, self.dtype)


class Vectors:
    """The vectors of one kernel, and the arithmetic that makes more."""

    def __init__(self, code: Code, lanes: int) -> None:
        """Takes the function to write into, and the number of lanes in a vector."""
        self.code = code
        self.lanes = lanes
        self._instructions = Instructions(code, self.lanes)
        self._made: list[ir.Value] = []
        self._max_vectors = MAX_VECTORS

    def variables(self, size: int, dtype: np.dtype) -> list[ir.Value]:
        """Makes as many vector variables as it takes to hold `size` entries."""
        vector_type = self._instructions.vector_type(dtype)
        return [self.code.variable(vector_type) for _ in range(0, size, self.lanes)]

    def from_vectors(
        self, vectors: Sequence[ir.Value], shape: Sequence[int], dtype: np.dtype
    ) -> LaneArray:
        """Records new vectors, and returns the array whose entries they hold in order."""
        first_slot = len(self._made) * self.lanes
        self._made += vectors
        if len(self._made) > self._max_vectors:
            raise TooManyVectorsError
        return LaneArray(first_slot + np.arange(math.prod(shape)).reshape(shape), dtype)

    def to_vectors(self, array: LaneArray) -> list[ir.Value]:
        """Returns an array's entries in order, as whole vectors."""
        return [self._gather(slots) for slots in self._split_by_vector(array.slots.ravel())]

    def constant(self, values: Any, dtype: Any) -> LaneArray:
        """Returns an array of constants, rounded to `dtype`."""
        rounded = np.asarray(values, dtype)
        dtype = compute_dtype(dtype)
        vectors = []
        for entries in self._split_by_vector(rounded.astype(dtype).ravel()):
            lanes = np.resize(entries, self.lanes).tolist()  # spare lanes repeat the others
            vectors.append(VectorConstant(scalar_type(dtype), lanes))
        return self.from_vectors(vectors, rounded.shape, dtype)

    def load(self, address: Word, shape: Sequence[int], dtype: Any) -> LaneArray:
        """Loads an array that lies at `address`."""
        code = self.code
        held_dtype = compute_dtype(dtype)
        held_type = self._instructions.vector_type(held_dtype)
        vectors = []
        for pointer, count in self._vector_pointers(address, math.prod(shape), dtype):
            vector = self._shuffle(code.load(pointer, align=1), range(count))
            if dtype == jnp.bfloat16:  # it is the high half of a float32
                wide = code.zext(vector, self._instructions.vector_type(np.dtype(np.int32)))
                vector = code.shl(wide, self._instructions.full_like(16, wide))
            if held_dtype.kind == "b":  # it is a byte in memory, and a bit in a register
                vectors.append(code.trunc(vector, held_type))
            else:
                vectors.append(code.bitcast(vector, held_type))
        return self.from_vectors(vectors, shape, held_dtype)

    def store(self, array: LaneArray, address: Word) -> None:
        """Stores an array at `address`."""
        pointers = self._vector_pointers(address, array.slots.size, array.dtype)
        to_memory = self.code.zext if array.dtype.kind == "b" else self.code.bitcast
        for (pointer, count), vector in zip(pointers, self.to_vectors(array), strict=True):
            entries = self.code.shuffle(vector, vector, range(count))
            self.code.store(to_memory(entries, _memory_type(array.dtype, count)), pointer, align=1)

    def evaluate(
        self, jaxpr: Any, consts: Sequence[Any], arguments: Sequence[LaneArray]
    ) -> list[LaneArray]:
        """Writes the code for a jaxpr, and returns its results."""
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        for atom, value in zip(jaxpr.constvars, consts, strict=True):
            known[atom] = self.constant(value, atom.aval.dtype)

        def read(atom: Any) -> LaneArray:
            """Returns the array of a variable or a literal."""
            if hasattr(atom, "val"):
                return self.constant(atom.val, atom.aval.dtype)
            return known[atom]

        for eqn in jaxpr.eqns:
            results = self._evaluate_equation(eqn, [read(atom) for atom in eqn.invars])
            known.update(zip(eqn.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def apply(self, name: str, *arrays: LaneArray, dtype: np.dtype | None = None) -> LaneArray:
        """Applies an elementwise primitive, whose result has `dtype` or else the last operand's."""
        operand_dtype = arrays[-1].dtype
        if dtype is None:
            dtype = operand_dtype
        slots = list(np.broadcast_arrays(*(array.slots for array in arrays)))
        shape = slots[0].shape
        # Along an axis on which every operand only repeats, the result is computed once.
        for axis in range(len(shape)):
            if all((x == x.take([0], axis)).all() for x in slots):
                slots = [x.take([0], axis) for x in slots]
        operands = [self.to_vectors(LaneArray(x, dtype)) for x in slots]
        vectors = [
            self._instructions.apply(name, operand_dtype, dtype, *xs)
            for xs in zip(*operands, strict=True)
        ]
        result = self.from_vectors(vectors, slots[0].shape, dtype)
        return result.with_slots(np.broadcast_to(result.slots, shape))

    def choose(self, condition: Word, if_true: LaneArray, if_false: LaneArray) -> LaneArray:
        """Selects one of two whole arrays of the same type, by a word of one bit."""
        pairs = zip(self.to_vectors(if_true), self.to_vectors(if_false), strict=True)
        vectors = [self.code.select(condition.value, *pair) for pair in pairs]
        self._max_vectors += len(vectors)  # they are no part of the message
        return self.from_vectors(vectors, if_true.slots.shape, if_true.dtype)

    def _evaluate_equation(self, eqn: Any, xs: list[LaneArray]) -> list[LaneArray]:
        """Writes the code for one equation, given its operands.

        It returns an array for each output. A bfloat16 is computed as a float32, and then rounded.
        """
        name = eqn.primitive.name
        if name in CALLS:
            inner = called_jaxpr(eqn)
            return self.evaluate(without_consts(inner), getattr(inner, "consts", ()), xs)
        if name in IDENTITIES:
            return xs
        moved = _move_slots(name, eqn.params, [x.slots for x in xs])
        if moved is not None:
            return [xs[0].with_slots(np.asarray(slots)) for slots in moved]
        result_type = eqn.outvars[0].aval
        result = self._compute(name, eqn.params, xs, result_type)
        if result_type.dtype == jnp.bfloat16 and name not in _EXACT:
            result = self._round_to_bfloat16(result)
        return [result]

    def _round_to_bfloat16(self, array: LaneArray) -> LaneArray:
        """Rounds an array of float32 to the values that a bfloat16 can have, in the same lanes."""
        sources, lanes = np.divmod(array.slots, self.lanes)
        distinct, positions = np.unique(sources, return_inverse=True)
        first_number = len(self._made)
        # These vectors replace others, so they take nothing from the message's allowance.
        self._made += [self._instructions.round_to_bfloat16(self._made[i]) for i in distinct]
        self._max_vectors += len(distinct)
        numbers = first_number + positions.reshape(array.slots.shape)
        return array.with_slots(np.asarray(numbers * self.lanes + lanes))

    def _compute(self, name: str, params: dict, xs: list[LaneArray], result: Any) -> LaneArray:
        """Writes the arithmetic of a primitive with one result, of the type `result`.

        It handles elementwise primitives, iota, reductions and dot products.
        """
        dtype = compute_dtype(result.dtype)
        if name in functions.BY_NAME:
            function = _trace_function(name)
            return self.evaluate(function.jaxpr, function.consts, xs)[0]
        if name == "iota":
            return self.constant(np.indices(result.shape)[params["dimension"]], dtype)
        if name in _REDUCTIONS:
            return self._reduce(_REDUCTIONS[name], xs[0], params["axes"])
        if name == "dot_general":
            summed, batch = params["dimension_numbers"]
            return self._dot(xs[0], xs[1], summed, batch)
        if name == "integer_pow":
            return self._power(xs[0], params["y"], dtype)
        if name == "square":
            return self._power(xs[0], 2, dtype)
        if name == "one_minus_square":  # the derivative of tanh, in newer releases of JAX
            ones = self.constant(np.ones(xs[0].slots.shape), dtype)
            return self.apply("mul", self.apply("add", ones, xs[0]), self.apply("sub", ones, xs[0]))
        if name == "add_any":
            name = "add"
        return self.apply(name, *xs, dtype=dtype)

    def _power(self, base: LaneArray, exponent: int, dtype: np.dtype) -> LaneArray:
        """Raises an array to an integer power, by multiplying."""
        ones = self.constant(np.ones(base.slots.shape), dtype)
        if exponent == 0:
            return ones
        product = base
        for _ in range(abs(exponent) - 1):
            product = self.apply("mul", product, base)
        if exponent < 0:
            return self.apply("div", ones, product)
        return product

    def _reduce(self, name: str, array: LaneArray, axes: Sequence[int]) -> LaneArray:
        """Reduces `axes` by the primitive `name`, folding each in half until one entry is left.

        `name` is an elementwise primitive of two operands, such as "add". The result lacks `axes`.
        """
        for axis in sorted(axes):
            while array.slots.shape[axis] > 1:
                half = array.slots.shape[axis] // 2
                first, second, odd = np.split(array.slots, [half, 2 * half], axis)
                folded = self.apply(name, array.with_slots(first), array.with_slots(second))
                array = folded.with_slots(np.concatenate([folded.slots, odd], axis))
        return array.with_slots(np.asarray(array.slots.squeeze(tuple(axes))))

    def _dot(self, left: LaneArray, right: LaneArray, summed: tuple, batch: tuple) -> LaneArray:
        """Computes a `dot_general`, as all the products and then their sums.

        `summed` and `batch` are each `(left_axes, right_axes)`, as in its `dimension_numbers`.
        """
        # Each axis gets a label, as in an einsum. Paired axes share the left one's.
        left_labels = [("left", axis) for axis in range(left.slots.ndim)]
        right_labels = [("right", axis) for axis in range(right.slots.ndim)]
        for left_axes, right_axes in (summed, batch):
            for left_axis, right_axis in zip(left_axes, right_axes, strict=True):
                right_labels[right_axis] = left_labels[left_axis]
        summed_labels = [left_labels[axis] for axis in summed[0]]
        batch_labels = [left_labels[axis] for axis in batch[0]]

        # The products lie in the order of the larger operand, which then needs no shuffle.
        if right.slots.size > left.slots.size:
            labels = list(dict.fromkeys(right_labels + left_labels))
        else:
            labels = list(dict.fromkeys(left_labels + right_labels))
        left = _align_axes(left, left_labels, labels)
        right = _align_axes(right, right_labels, labels)
        products = self.apply("mul", left, right)
        sums = self._reduce("add", products, [labels.index(label) for label in summed_labels])

        # The result has the batch axes, then the left operand's, and then the right one's.
        remaining = [label for label in labels if label not in summed_labels]
        result_labels = dict.fromkeys(batch_labels + left_labels + right_labels)
        order = [remaining.index(label) for label in result_labels if label in remaining]
        return sums.with_slots(sums.slots.transpose(order))

    def _split_by_vector(self, flat: np.ndarray) -> list[np.ndarray]:
        """Cuts a flat array into pieces of one vector each. The last may be shorter."""
        return [flat[start : start + self.lanes] for start in range(0, len(flat), self.lanes)]

    def _vector_pointers(self, address: Word, size: int, dtype: Any) -> list[tuple[ir.Value, int]]:
        """Returns a pointer to each vector of `size` entries in memory, with its number of lanes.

        The last one is only as long as what is left, so that nothing beyond is touched.
        """
        pointers = []
        for start in range(0, size, self.lanes):
            count = min(self.lanes, size - start)
            pointer = (address + start * dtype.itemsize).pointer(_memory_type(dtype, count))
            pointers.append((pointer, count))
        return pointers

    def _shuffle(
        self, first: ir.Value, lanes: Sequence[int], second: ir.Value | None = None
    ) -> ir.Value:
        """Returns a whole vector that begins with these lanes of `first` followed by `second`.

        `lanes` are indices into the two vectors laid end to end, and `second` defaults to `first`.
        The result's later lanes are undefined.
        """
        if first.type.count == self.lanes and list(lanes) == list(range(len(lanes))):
            return first
        open_lanes = [None] * (self.lanes - len(lanes))
        return self.code.shuffle(first, second or first, [*lanes, *open_lanes])

    def _gather(self, slots: np.ndarray) -> ir.Value:
        """Returns a whole vector that begins with the entries in these slots.

        A slot is a vector's number times the lanes, plus a lane. `slots` is flat, and holds at
        least one of them and at most a vector's worth.
        """
        sources, lanes = np.divmod(slots, self.lanes)
        first, *others = dict.fromkeys(sources.tolist())
        vector = self._made[first]
        # A shuffle takes two vectors, so the others are merged into the first one at a time.
        for other in others:
            picks = np.where(sources == other, lanes + self.lanes, lanes)
            vector = self._shuffle(vector, picks.tolist(), self._made[other])
            # The entries of those two now lie in their final lanes of `vector`.
            is_merged = (sources == other) | (sources == first)
            lanes = np.where(is_merged, np.arange(len(slots)), lanes)
            sources = np.where(is_merged, first, sources)
        return self._shuffle(vector, lanes.tolist())


def _move_slots(name: str, params: dict, slots: list[np.ndarray]) -> list[np.ndarray] | None:
    """Applies a primitive that only moves entries to its operands' slots, or else returns None.

    `slots` holds each operand's `LaneArray.slots`, and the result holds each output's.
    """
    if not slots:
        return None
    x = slots[0]
    if name == "broadcast_in_dim":
        shape = params["shape"]
        new_axes = [i for i in range(len(shape)) if i not in params["broadcast_dimensions"]]
        return [np.broadcast_to(np.expand_dims(x, new_axes), shape)]
    if name == "concatenate":
        return [np.concatenate(slots, params["dimension"])]
    if name == "pad":
        config = params["padding_config"]
        return [np.pad(x, [(low, high) for low, high, _ in config], constant_values=slots[1])]
    if name == "reshape":
        return [x.transpose(params["dimensions"] or range(x.ndim)).reshape(params["new_sizes"])]
    if name == "rev":
        return [np.flip(x, params["dimensions"])]
    if name == "slice":
        strides = params["strides"] or [1] * x.ndim
        return [x[tuple(map(slice, params["start_indices"], params["limit_indices"], strides))]]
    if name == "split":
        return np.split(x, np.cumsum(params["sizes"])[:-1], params["axis"])
    if name == "squeeze":
        return [x.squeeze(tuple(params["dimensions"]))]
    if name == "stack":
        return [np.stack(slots, params["axis"])]
    if name == "transpose":
        return [x.transpose(params["permutation"])]
    if name == "unstack":
        return list(np.moveaxis(x, params["axis"], 0))
    return None


def _align_axes(array: LaneArray, own_labels: list, labels: list) -> LaneArray:
    """Puts an array's axes in the order of `labels`, with an axis of size 1 for each it lacks.

    `own_labels` names the array's present axes, as in an einsum. Each must be among `labels`.
    """
    order = [own_labels.index(label) for label in labels if label in own_labels]
    missing = [axis for axis, label in enumerate(labels) if label not in own_labels]
    return array.with_slots(np.expand_dims(array.slots.transpose(order), missing))


def _memory_type(dtype: Any, count: int) -> ir.VectorType:
    """Returns LLVM's type for `count` entries in memory, where a bool or a bfloat16 is an int."""
    if dtype.kind == "f":
        return ir.VectorType(scalar_type(dtype), count)
    return ir.VectorType(ir.IntType(8 * dtype.itemsize), count)


@functools.cache
def _trace_function(name: str) -> Any:
    """Returns the closed jaxpr of one of `functions`, for a float32 scalar.

    `name` is a key of `functions.BY_NAME`, such as "exp".
    """
    return jax.make_jaxpr(functions.BY_NAME[name])(jax.ShapeDtypeStruct((), np.float32))
