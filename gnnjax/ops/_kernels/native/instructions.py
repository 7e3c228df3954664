"""JAX's elementwise primitives as LLVM's instructions on whole vectors."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from llvmlite import ir

from gnnjax.ops._kernels.native.code import I1, Code, VectorConstant

# From the names of JAX's primitives to LLVM's, or to the methods of llvmlite's builder.
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OF_FLOATS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil"}
_OF_INTEGERS = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor"}
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"}


def compute_dtype(dtype: Any) -> np.dtype:
    """Returns the dtype that a kernel computes in. For bfloat16 it is float32."""
    if dtype == jnp.bfloat16:
        return np.dtype(np.float32)
    return dtype


def scalar_type(dtype: np.dtype) -> ir.Type:
    """Returns LLVM's type for one lane of this dtype, in a register."""
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    if dtype.kind == "b":
        return I1
    return ir.IntType(8 * dtype.itemsize)


class Instructions:
    """The writer of elementwise instructions, for vectors with a fixed number of lanes."""

    def __init__(self, code: Code, lanes: int) -> None:
        """Takes the function to write into, and the number of lanes in a vector."""
        self.code = code
        self.lanes = lanes

    def vector_type(self, dtype: np.dtype) -> ir.VectorType:
        """Returns LLVM's type for a whole vector of this dtype."""
        return ir.VectorType(scalar_type(dtype), self.lanes)

    def full_like(self, value: int, like: ir.Value) -> ir.Value:
        """Returns a constant vector of the type of `like`, with `value` in every lane."""
        return VectorConstant(like.type.element, [value] * self.lanes)

    def apply(self, name: str, dtype: np.dtype, out_dtype: np.dtype, *xs: ir.Value) -> ir.Value:
        """Applies the primitive `name` to vectors of `dtype`, for a vector of `out_dtype`."""
        code = self.code
        is_float = dtype.kind == "f"
        if name in _COMPARISONS:
            return self._compare(name, dtype, *xs)
        if name in ("max", "min"):
            first_wins = self._compare("gt" if name == "max" else "lt", dtype, *xs)
            if is_float:  # a NaN wins, as in XLA
                first_wins = code.or_(first_wins, code.fcmp_unordered("uno", xs[0], xs[0]))
            return code.select(first_wins, *xs)
        if name == "select_n":
            condition, if_false, if_true = xs
            return code.select(condition, if_true, if_false)
        if name == "bitcast_convert_type":
            return code.bitcast(xs[0], self.vector_type(out_dtype))
        if name == "convert_element_type":
            return self._convert(xs[0], dtype, out_dtype)
        if is_float and name in _OF_FLOATS:
            # The flag lets LLVM fuse a product with a sum.
            return getattr(code, _OF_FLOATS[name])(*xs, flags=["contract"])
        if is_float and name in _INTRINSICS:
            return self._call_intrinsic(_INTRINSICS[name], out_dtype, xs[0])
        if is_float and name == "neg":
            return code.fneg(xs[0])
        if name == "neg":
            return code.sub(self.full_like(0, xs[0]), xs[0])
        if name == "not":
            return code.xor(xs[0], self.full_like(-1, xs[0]))
        if not is_float and name in _OF_INTEGERS:
            return getattr(code, _OF_INTEGERS[name])(*xs)
        return self._shift(name, dtype, *xs)

    def round_to_bfloat16(self, x: ir.Value) -> ir.Value:
        """Rounds a vector of float32 to the nearest bfloat16, ties to even, and keeps a NaN."""
        code = self.code
        bits = code.bitcast(x, self.vector_type(np.dtype(np.int32)))
        # A bfloat16 is the high half. The low half carries into it if it is over half full.
        is_odd = code.and_(code.lshr(bits, self.full_like(16, bits)), self.full_like(1, bits))
        carried = code.add(bits, code.add(is_odd, self.full_like(0x7FFF, bits)))
        high_half = code.and_(carried, self.full_like(-0x10000, bits))
        is_nan = code.fcmp_unordered("uno", x, x)
        return code.select(is_nan, x, code.bitcast(high_half, x.type))

    def _compare(self, name: str, dtype: np.dtype, left: ir.Value, right: ir.Value) -> ir.Value:
        """Compares two vectors. With a NaN, only "ne" holds.

        `name` is "eq", "ne", "lt", "le", "gt" or "ge", and `dtype` is that of the operands. The
        result is a vector of booleans.
        """
        if dtype.kind == "f" and name == "ne":
            compare = self.code.fcmp_unordered
        elif dtype.kind == "f":
            compare = self.code.fcmp_ordered
        elif dtype.kind == "i":
            compare = self.code.icmp_signed
        else:
            compare = self.code.icmp_unsigned
        return compare(_COMPARISONS[name], left, right)

    def _shift(self, name: str, dtype: np.dtype, x: ir.Value, amount: ir.Value) -> ir.Value:
        """Shifts in two steps, since XLA lets a shift pass the last bit and LLVM does not.

        `name` is "shift_left", "shift_right_logical" or "shift_right_arithmetic". An `amount` of
        the width of `dtype` or more shifts every bit of `x` out.
        """
        shift = getattr(self.code, _SHIFTS[name])
        last_bit = self.full_like(8 * dtype.itemsize - 1, x)
        is_beyond = self.code.icmp_unsigned(">", amount, last_bit)
        shifted = shift(x, self.code.select(is_beyond, last_bit, amount))
        return shift(shifted, self.code.zext(is_beyond, last_bit.type))

    def _convert(self, x: ir.Value, dtype: np.dtype, out_dtype: np.dtype) -> ir.Value:
        """Converts a vector from `dtype` to `out_dtype`, as `astype` does."""
        code = self.code
        out_type = self.vector_type(out_dtype)
        is_signed = dtype.kind == "i"
        grows = out_dtype.itemsize > dtype.itemsize
        if x.type == out_type:
            return x
        if out_dtype.kind == "b":
            return self._compare("ne", dtype, x, ir.Constant(x.type, None))  # None is all zeros
        if dtype.kind == "f" and out_dtype.kind == "f":
            return code.fpext(x, out_type) if grows else code.fptrunc(x, out_type)
        if dtype.kind == "f":
            # These saturate, as XLA's conversions do.
            intrinsic = "fptosi.sat" if out_dtype.kind == "i" else "fptoui.sat"
            return self._call_intrinsic(intrinsic, out_dtype, x)
        if out_dtype.kind == "f":
            return code.sitofp(x, out_type) if is_signed else code.uitofp(x, out_type)
        if grows or dtype.kind == "b":
            return code.sext(x, out_type) if is_signed else code.zext(x, out_type)
        return code.trunc(x, out_type)

    def _call_intrinsic(self, name: str, out_dtype: np.dtype, x: ir.Value) -> ir.Value:
        """Calls one of LLVM's own functions of a vector, such as `llvm.sqrt.v8f32`.

        `name` has neither the prefix nor the types, so for that example it is "sqrt".
        """
        out_type = self.vector_type(out_dtype)
        # The name ends with the result's type, and then the argument's if that differs.
        elements = dict.fromkeys([out_type.element.intrinsic_name, x.type.element.intrinsic_name])
        full_name = ".".join(["llvm", name, *(f"v{self.lanes}{element}" for element in elements)])
        function = self.code.declare(full_name, ir.FunctionType(out_type, [x.type]))
        return self.code.call(function, [x])
