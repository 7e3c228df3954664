"""Random programs of `lax` primitives in any dtype, as messages for one edge."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

NATIVE_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 bfloat16 float32 float64"
OTHER_DTYPES = """float16 complex64 complex128 int2 int4 uint2 uint4 float4_e2m1fn float8_e3m4
    float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
    float8_e8m0fnu"""
DTYPES = f"{NATIVE_DTYPES} {OTHER_DTYPES}".split()

# The kernels may round these differently, so no later step reads their results.
ROUNDED = """acos asinh atan cbrt cos digamma erf erf_inv exp exp2 expm1 lgamma log log1p logistic
    rsqrt sin sqrt tan tanh""".split()  # noqa: SIM905
UNARY = """abs bitwise_not ceil clz conj floor imag is_finite neg optimization_barrier
    population_count real round sign square stop_gradient""".split()  # noqa: SIM905
BINARY = """add atan2 bitwise_and bitwise_or bitwise_xor complex div eq ge gt le lt max min mul ne
    nextafter pow rem shift_left shift_right_arithmetic shift_right_logical sub""".split()  # noqa: SIM905
REDUCTIONS = [f"reduce_{name}" for name in ("and", "max", "min", "or", "prod", "sum", "xor")]
CUMULATIVE = ["cumlogsumexp", "cummax", "cumprod", "cumsum"]
INEXACT = {*ROUNDED, "div", "negative power"}


def draw_table(rng, shape, dtype):
    """Quarters and small integers, whose sums and products are exact, and a few extremes."""
    dtype = jnp.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if jnp.issubdtype(dtype, jnp.integer):
        values = rng.integers(-9, 70, shape).astype(dtype)
        extremes = np.array([jnp.iinfo(dtype).min, jnp.iinfo(dtype).max, 0], dtype)
    else:
        values = (rng.integers(-24, 25, shape) / 4).astype(dtype)
        extremes = np.array([np.nan, np.inf, -np.inf, 0]).astype(dtype)
    is_extreme = rng.random(shape) < 0.04
    values[is_extreme] = rng.choice(extremes, is_extreme.sum())
    return values


def draw_steps(rng):
    """Gives functions of two matrices of one shape and dtype, by name, with drawn parameters."""
    axis, low, high, power = (int(n) for n in rng.integers([2, 3, 3, 4]))
    axes = [(0,), (1,), (0, 1), ()][rng.integers(4)]
    wide = rng.choice(["int32", "float32", "float64", "bfloat16"])

    def zero(x):
        return jnp.zeros((), x.dtype)

    def of_first(name, *options):
        return lambda x, y: getattr(lax, name)(x, *options)

    def dot(summed, batch, **options):
        return lambda x, y: lax.dot_general(x, y, ((summed, summed), (batch, batch)), **options)

    steps = {name: of_first(name) for name in ROUNDED + UNARY}
    steps |= {name: getattr(lax, name) for name in BINARY}
    steps |= {name: of_first(name, axes) for name in REDUCTIONS}
    steps |= {name: of_first(name, axis) for name in CUMULATIVE}
    for dtype in DTYPES:
        steps[f"to {dtype}"] = lambda x, y, to=dtype: lax.convert_element_type(x, to)
    for dtype in [*NATIVE_DTYPES.split(), "float16"]:
        steps[f"bits as {dtype}"] = lambda x, y, to=dtype: lax.bitcast_convert_type(x, to)
    return steps | {
        "power": lambda x, y: lax.integer_pow(x, power),
        "negative power": lambda x, y: lax.integer_pow(x, -1 - power),
        "scalar": lambda x, y: lax.max(x, y[0, 0]),
        "constant": lambda x, y: lax.min(x, np.arange(x.size).reshape(x.shape).astype(x.dtype)),
        "iota": lambda x, y: lax.broadcasted_iota(x.dtype, x.shape, axis),
        "clamp": lambda x, y: lax.clamp(zero(x), x, y),
        "reduce_precision": lambda x, y: lax.reduce_precision(x, 5, 2),
        "select": lambda x, y: lax.select(x > y, x, lax.rev(y, (axis,))),
        "select whole": lambda x, y: lax.select(x[0, 0] > y[0, 0], x, y),
        "select of one": lambda x, y: lax.select_n(x > y, x),
        "select of three": lambda x, y: lax.select_n(jnp.int32(x > y), x, y, x),
        "product": dot((axis,), ()),
        "batched product": dot((axis,), (1 - axis,)),
        "product with no sum": dot((), (0, 1)),
        "widened product": dot((axis,), (), preferred_element_type=wide),
        "product by algorithm": dot((axis,), (), precision="BF16_BF16_F32"),
        "mixed product": lambda x, y: lax.dot_general(x > y, y, (((0,), (0,)), ((), ()))),
        "broadcast": lambda x, y: lax.broadcast_in_dim(x[0], (2, x.shape[1]), (1,)),
        "transposing broadcast": lambda x, y: lax.broadcast_in_dim(x, x.shape[::-1], (1, 0)),
        "concatenate": lambda x, y: lax.concatenate([x, y], axis),
        "concatenate nothing": lambda x, y: lax.concatenate([x[:0], y], 0),
        "sum of nothing": lambda x, y: lax.reduce_sum(x[:0], (0,)),
        "pad": lambda x, y: lax.pad(x, y[0, 0], [(low, 0, 0), (0, high, 0)]),
        "pad between": lambda x, y: lax.pad(x, zero(x), [(0, 0, 1), (0, 0, 0)]),
        "pad inwards": lambda x, y: lax.pad(x, zero(x), [(1, -1, 0), (0, 0, 0)]),
        "pad a scalar": lambda x, y: lax.pad(x[0, 0], zero(x), []),
        "reshape": lambda x, y: lax.reshape(x, x.shape[::-1], (axis, 1 - axis)),
        "rev": lambda x, y: lax.rev(x, axes),
        "slice": lambda x, y: lax.slice(x, (0, 0), x.shape, (1 + low, 1 + high)),
        "split": lambda x, y: lax.split(x, (1, x.shape[axis] - 1), axis)[0],
        "stack": lambda x, y: jnp.stack([x, y], low),
        "unstack": lambda x, y: jnp.unstack(x, axis=axis)[-1],
        "tile": lambda x, y: jnp.tile(x, (1, 2)),
        "transpose": lambda x, y: x.T,
        "copy": lambda x, y: jnp.copy(x),
        "argmax": lambda x, y: lax.argmax(x, axis, "int32"),
        "sort": lambda x, y: lax.sort(x, axis),
        "top_k": lambda x, y: lax.top_k(x, 1)[0],
        "gather": lambda x, y: x[jnp.int32(x > y)[0]],
        "scatter": lambda x, y: x.at[:, :1].set(y[:, :1]),
        "dynamic_slice": lambda x, y: lax.dynamic_index_in_dim(x, jnp.int32(x > y)[0, 0]),
        "dynamic_update": lambda x, y: lax.dynamic_update_slice(x, y[:1], (0, 0)),
        "conv": lambda x, y: lax.conv(x[None], y[None], (1,), "SAME"),
        "window": lambda x, y: lax.reduce_window(x, zero(x), lax.add, (1, 2), (1, 1), "SAME"),
        "fft": lambda x, y: jnp.fft.fft(x),
        "triangular_solve": lambda x, y: lax.linalg.triangular_solve(x.T @ x, y),
        "cond": lambda x, y: lax.cond(x[0, 0] > y[0, 0], lambda: x, lambda: y),
        "scan": lambda x, y: lax.scan(lambda a, b: (lax.max(a, b), a), y[0], x)[1],
        "while": lambda x, y: lax.while_loop(lambda a: a.min() > y.max(), lambda a: y, x),
        "jit": jax.jit(lambda x, y: lax.min(x, y)),
        "remat": jax.checkpoint(lambda x, y: lax.max(x, y)),
        "relu": lambda x, y: jax.nn.relu(x),
        "gradient": lambda x, y: jax.vjp(lambda x: x * x + x, x)[1](y)[0],
    }
