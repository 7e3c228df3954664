"""One edge's message, from its jaxpr to vector instructions.

An array is held as the place of each of its entries among the vectors made so far. So reshaping,
slicing and broadcasting cost nothing, and entries are shuffled only when arithmetic needs them.
What cannot be compiled raises `NotImplementedError`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from llvmlite import ir

from gnnjax.ops._kernels.native import functions
from gnnjax.ops._kernels.native.code import I1, Code, Constant, Word, features
from gnnjax.ops._rows import CALLS

_MOST_VECTORS = 3000  # beyond them, compiling takes longer than XLA's does
_LARGEST_PRODUCT = 1024  # multiplications an edge; beyond them, products of whole blocks are faster
_SAME = ("copy", "gnnjax_store", "name", "optimization_barrier", "pvary", "stop_gradient")
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OF_FLOATS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_OF_INTEGERS = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor"}
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"}


def _broadcast(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    new = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new), shape)


def _pad(x: np.ndarray, fill: np.ndarray, padding_config: Any) -> np.ndarray:
    if any(min(low, high) < 0 or inner for low, high, inner in padding_config):
        raise NotImplementedError("such padding")
    return np.pad(x, [config[:2] for config in padding_config], constant_values=fill)


# Each gives the list of its results.
_MOVES: dict[str, Callable[..., list[np.ndarray]]] = {
    "broadcast_in_dim": lambda x, **p: [_broadcast(x, **p)],
    "concatenate": lambda *xs, **p: [np.concatenate(xs, p["dimension"])],
    "pad": lambda *xs, **p: [_pad(*xs, **p)],
    "reshape": lambda x, **p: [
        x.transpose(p["dimensions"] or range(x.ndim)).reshape(p["new_sizes"])
    ],
    "rev": lambda x, **p: [np.flip(x, p["dimensions"])],
    "slice": lambda x, **p: [
        x[*map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * x.ndim)]
    ],
    "split": lambda x, **p: np.split(x, np.cumsum(p["sizes"])[:-1], p["axis"]),
    "squeeze": lambda x, **p: [x.squeeze(tuple(p["dimensions"]))],
    "stack": lambda *xs, **p: [np.stack(xs, p["axis"])],
    "transpose": lambda x, **p: [x.transpose(p["permutation"])],
    "unstack": lambda x, **p: list(np.moveaxis(x, p["axis"], 0)),
}


class Array(NamedTuple):
    """For each entry, its vector's number times the lanes, plus its lane."""

    places: np.ndarray
    dtype: np.dtype


def held_as(dtype: Any) -> np.dtype:
    """bfloat16 is computed in float32, as XLA may do too."""
    dtype = np.dtype(np.float32) if dtype == jnp.bfloat16 else dtype
    if getattr(dtype, "kind", "") not in [*"biuf"] or dtype == np.float16:
        raise NotImplementedError(str(dtype))
    return dtype


def _scalar(dtype: np.dtype) -> ir.Type:
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return I1 if dtype.kind == "b" else ir.IntType(8 * dtype.itemsize)


@functools.cache
def _jaxpr_of(name: str) -> Any:
    return jax.make_jaxpr(functions.BY_NAME[name])(jax.ShapeDtypeStruct((), np.float32))


class Vectors:
    """The vectors of one kernel, and the arithmetic that makes more."""

    def __init__(self, code: Code) -> None:
        self.code, self.lanes = code, 16 if features().get("avx512f") else 8
        self._made: list[ir.Value] = []

    def type_of(self, dtype: np.dtype) -> ir.VectorType:
        return ir.VectorType(_scalar(dtype), self.lanes)

    def array(self, vectors: Sequence[ir.Value], shape: Sequence[int], dtype: np.dtype) -> Array:
        first = len(self._made) * self.lanes
        self._made += vectors
        if len(self._made) > _MOST_VECTORS or not vectors:
            raise NotImplementedError("a message that is so large, or empty")
        return Array(first + np.arange(math.prod(shape)).reshape(shape), dtype)

    def split(self, array: Array) -> list[ir.Value]:
        """Its entries in order, as whole vectors."""
        return [self._gathered(run) for run in self._runs(array.places.ravel())]

    def constant(self, values: Any, dtype: Any) -> Array:
        values = np.asarray(values, dtype).astype(dtype := held_as(dtype))
        runs = (np.resize(run, self.lanes).tolist() for run in self._runs(values.ravel()))
        return self.array([Constant(_scalar(dtype), run) for run in runs], values.shape, dtype)

    def load(self, address: Word, shape: Sequence[int], dtype: Any) -> Array:
        code, vectors, held = self.code, [], held_as(dtype)
        for pointer, count in self._pointers(address, math.prod(shape), dtype):
            vector = self._shuffled(code.load(pointer, align=1), range(count))
            if dtype == jnp.bfloat16:
                wide = code.zext(vector, self.type_of(np.dtype(np.int32)))
                vector = code.shl(wide, self._filled(16, wide))
            narrow = code.trunc if held.kind == "b" else code.bitcast
            vectors.append(narrow(vector, self.type_of(held)))
        return self.array(vectors, shape, held)

    def store(self, array: Array, address: Word) -> None:
        pointers = self._pointers(address, array.places.size, array.dtype)
        for (pointer, count), vector in zip(pointers, self.split(array), strict=True):
            run = self.code.shuffle(vector, vector, range(count))
            widen = self.code.zext if array.dtype.kind == "b" else self.code.bitcast
            self.code.store(widen(run, self._in_memory(array.dtype, count)), pointer, align=1)

    def evaluate(
        self, jaxpr: Any, consts: Sequence[Any], arguments: Sequence[Array]
    ) -> list[Array]:
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        for atom, value in zip(jaxpr.constvars, consts, strict=True):
            known[atom] = self.constant(value, atom.aval.dtype)

        def read(atom: Any) -> Array:
            return self.constant(atom.val, atom.aval.dtype) if hasattr(atom, "val") else known[atom]

        for step in jaxpr.eqns:
            known.update(
                zip(step.outvars, self._step(step, [*map(read, step.invars)]), strict=True)
            )
        return [*map(read, jaxpr.outvars)]

    def apply(self, name: str, *arrays: Array, dtype: np.dtype | None = None) -> Array:
        """An elementwise step, whose result has `dtype` or else that of the last operand."""
        places = [*np.broadcast_arrays(*(array.places for array in arrays))]
        shape, dtype = places[0].shape, arrays[-1].dtype if dtype is None else dtype
        for axis in range(len(shape)):  # what is only repeated is computed once
            if all((x == x.take([0], axis)).all() for x in places):
                places = [x.take([0], axis) for x in places]
        runs = zip(*(self.split(Array(x, dtype)) for x in places), strict=True)
        vectors = [self._instruction(name, arrays[-1].dtype, dtype, *run) for run in runs]
        return Array(
            np.broadcast_to(self.array(vectors, places[0].shape, dtype).places, shape), dtype
        )

    def _step(self, step: Any, xs: list[Array]) -> list[Array]:
        name, params = step.primitive.name, step.params
        if name in CALLS:
            inner = params.get("jaxpr") or params["call_jaxpr"]
            return self.evaluate(getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), xs)
        if name in _SAME:
            return xs
        if name in _MOVES:
            return [
                Array(np.asarray(x), xs[0].dtype)
                for x in _MOVES[name](*(x.places for x in xs), **params)
            ]
        if name in functions.BY_NAME and xs[0].dtype == np.float32:
            return self.evaluate(_jaxpr_of(name).jaxpr, _jaxpr_of(name).consts, xs)
        if len(step.outvars) != 1:
            raise NotImplementedError(name)
        return [self._computed(name, params, xs, step.outvars[0].aval)]

    def _computed(self, name: str, params: dict, xs: list[Array], result: Any) -> Array:
        dtype = held_as(result.dtype)
        if name == "iota":
            return self.constant(np.indices(result.shape)[params["dimension"]], dtype)
        if name in ("reduce_sum", "reduce_max", "reduce_min", "reduce_and", "reduce_or"):
            return self._reduced({"sum": "add"}.get(name[7:], name[7:]), xs[0], params["axes"])
        if name == "dot_general" and xs[0].dtype == xs[1].dtype == dtype:
            return self._product(*xs, *params["dimension_numbers"])
        if name in ("integer_pow", "square"):
            power, one = params.get("y", 2), self.constant(np.ones(result.shape), dtype)
            product = functools.reduce(
                functools.partial(self.apply, "mul"), xs * abs(power) or [one]
            )
            return self.apply("div", one, product) if power < 0 else product
        if name == "bitcast_convert_type" and result.dtype.itemsize != xs[0].dtype.itemsize:
            raise NotImplementedError(name)
        if name == "select_n" and xs[0].dtype.kind != "b":
            raise NotImplementedError(name)
        return self.apply({"add_any": "add"}.get(name, name), *xs, dtype=dtype)

    def _reduced(self, name: str, array: Array, axes: Sequence[int]) -> Array:
        """Each axis is folded in half until one entry is left."""
        for axis in sorted(axes):
            while (size := array.places.shape[axis]) > 1:
                *halves, odd = np.split(array.places, [size // 2, size // 2 * 2], axis)
                folded = self.apply(name, *(array._replace(places=x) for x in halves))
                array = folded._replace(places=np.concatenate([folded.places, odd], axis))
        return array._replace(places=np.asarray(array.places.squeeze(tuple(axes))))

    def _product(self, left: Array, right: Array, summed: tuple, batch: tuple) -> Array:
        """All the products, in the order in which the larger operand lies, and then their sums."""
        names = [
            [(side, axis) for axis in range(x.places.ndim)] for side, x in enumerate((left, right))
        ]
        for first, second in zip([*summed[0], *batch[0]], [*summed[1], *batch[1]], strict=True):
            names[1][second] = names[0][first]
        larger = int(right.places.size > left.places.size)
        order = [*dict.fromkeys(names[larger] + names[1 - larger])]

        def spread(array: Array, own: list) -> Array:
            places = array.places.transpose([own.index(x) for x in order if x in own])
            return array._replace(
                places=np.expand_dims(places, [i for i, x in enumerate(order) if x not in own])
            )

        factors = spread(left, names[0]), spread(right, names[1])
        if np.broadcast(*(x.places for x in factors)).size > _LARGEST_PRODUCT:
            raise NotImplementedError("so large a product")
        gone = [names[0][axis] for axis in summed[0]]
        sums = self._reduced("add", self.apply("mul", *factors), [*map(order.index, gone)])
        wanted = dict.fromkeys([*(names[0][axis] for axis in batch[0]), *names[0], *names[1]])
        kept = [x for x in order if x not in gone]
        return sums._replace(
            places=sums.places.transpose([kept.index(x) for x in wanted if x in kept])
        )

    def _instruction(self, name: str, given: np.dtype, dtype: np.dtype, *xs: ir.Value) -> ir.Value:
        code, real, signed = self.code, given.kind == "f", given.kind == "i"
        if name in _COMPARISONS:
            of_floats = code.fcmp_unordered if name == "ne" else code.fcmp_ordered
            compare = of_floats if real else code.icmp_signed if signed else code.icmp_unsigned
            return compare(_COMPARISONS[name], *xs)
        if name in ("max", "min"):  # a NaN wins, as in XLA
            wins = self._instruction("gt" if name == "max" else "lt", given, dtype, *xs)
            return code.select(
                code.or_(wins, code.fcmp_unordered("uno", xs[0], xs[0])) if real else wins, *xs
            )
        if name == "select_n" and len(xs) == 3:
            return code.select(xs[0], xs[2], xs[1])
        if name == "bitcast_convert_type":
            return code.bitcast(xs[0], self.type_of(dtype))
        if name == "convert_element_type":
            return self._converted(xs[0], given, dtype)
        if real and name in _OF_FLOATS:
            return getattr(code, _OF_FLOATS[name])(*xs, flags=["contract"])
        if real and name in ("abs", "sqrt", "floor", "ceil"):
            return self._intrinsic({"abs": "fabs"}.get(name, name), dtype, xs[0])
        if name == "neg":
            return code.fneg(xs[0]) if real else code.sub(self._filled(0, xs[0]), xs[0])
        if name == "not":
            return code.xor(xs[0], self._filled(-1, xs[0]))
        if not real and name in _OF_INTEGERS:
            return getattr(code, _OF_INTEGERS[name])(*xs)
        if name in _SHIFTS:  # in two steps, since XLA lets a shift pass the last bit
            last = self._filled(8 * given.itemsize - 1, xs[0])
            shift, beyond = getattr(code, _SHIFTS[name]), code.icmp_unsigned(">", xs[1], last)
            return shift(
                shift(xs[0], code.select(beyond, last, xs[1])), code.zext(beyond, last.type)
            )
        raise NotImplementedError(f"{name} of {given}")

    def _converted(self, x: ir.Value, given: np.dtype, dtype: np.dtype) -> ir.Value:
        code, kind, grows = self.code, self.type_of(dtype), dtype.itemsize > given.itemsize
        if x.type == kind:
            return x
        if dtype.kind == "b":
            return self._instruction("ne", given, dtype, x, ir.Constant(x.type, None))
        if given.kind == "f" and dtype.kind == "f":
            return (code.fpext if grows else code.fptrunc)(x, kind)
        if given.kind == "f":
            return self._intrinsic(f"fpto{'s' if dtype.kind == 'i' else 'u'}i.sat", dtype, x)
        if dtype.kind == "f":
            return (code.sitofp if given.kind == "i" else code.uitofp)(x, kind)
        widen = code.sext if given.kind == "i" else code.zext
        return (widen if grows or given.kind == "b" else code.trunc)(x, kind)

    def _intrinsic(self, name: str, dtype: np.dtype, x: ir.Value) -> ir.Value:
        kinds = dict.fromkeys(each.element.intrinsic_name for each in (self.type_of(dtype), x.type))
        name = ".".join(["llvm", name, *(f"v{self.lanes}{kind}" for kind in kinds)])
        return self.code.call(
            self.code.declared(name, ir.FunctionType(self.type_of(dtype), [x.type])), [x]
        )

    def _filled(self, value: int, like: ir.Value) -> ir.Value:
        return Constant(like.type.element, [value] * self.lanes)

    def _runs(self, flat: np.ndarray) -> list[np.ndarray]:
        return [flat[start : start + self.lanes] for start in range(0, len(flat), self.lanes)]

    def _in_memory(self, dtype: Any, count: int) -> ir.VectorType:
        held = _scalar(dtype) if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
        return ir.VectorType(held, count)

    def _pointers(self, address: Word, size: int, dtype: Any) -> list[tuple[ir.Value, int]]:
        """To each run of a row, with its length. The last is no longer than the row."""
        runs = [(int(run[0]), len(run)) for run in self._runs(np.arange(size))]
        return [
            ((address + first * dtype.itemsize).pointer(self._in_memory(dtype, n)), n)
            for first, n in runs
        ]

    def _shuffled(
        self, first: ir.Value, lanes: Sequence[int], second: ir.Value | None = None
    ) -> ir.Value:
        """A whole vector of these lanes of the two. What lies beyond them does not matter."""
        if first.type.count == self.lanes and [*lanes] == [*range(len(lanes))]:
            return first
        open_lanes = [None] * (self.lanes - len(lanes))
        return self.code.shuffle(first, second or first, [*lanes, *open_lanes])

    def _gathered(self, places: np.ndarray) -> ir.Value:
        sources, lanes = np.divmod(places, self.lanes)
        first, *others = dict.fromkeys(sources.tolist())
        vector = self._made[first]
        for other in others:
            mask = np.where(sources == other, lanes + self.lanes, lanes)
            vector = self._shuffled(vector, mask.tolist(), self._made[other])
            lanes = np.where((sources == other) | (sources == first), np.arange(len(places)), lanes)
            sources = np.where(sources == other, first, sources)
        return self._shuffled(vector, lanes.tolist())
