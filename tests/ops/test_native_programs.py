"""Whatever the native kernel accepts, it computes as the portable kernel does."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gnnjax import ops
from gnnjax.ops import _kernels
from gnnjax.ops._kernels import native
from gnnjax.ops._kernels.edge_pass import EdgePass, Edges, Output, Place
from gnnjax.ops._kernels.native.support import can_compile
from tests.ops.kernels import needs_native
from tests.ops.programs import DTYPES, INEXACT, NATIVE_DTYPES, draw_steps, draw_table
from tests.support import random_graph

pytestmark = [
    needs_native,
    pytest.mark.usefixtures("x64"),
    pytest.mark.filterwarnings("ignore:Casting complex values"),
]
ROUNDS = int(os.environ.get("GNNJAX_PROGRAM_ROUNDS", "1"))  # each draws a program in every dtype
TOLERANCES = {"bfloat16": 2**-6, "float32": 2e-6, "float64": 1e-14}
PLACES = (Place.SENDER, Place.RECEIVER, Place.EDGE)


def draw_program(rng, row):
    """Chains, in a drawn order, each step that JAX allows and that the kernel accepts.

    A step reads two earlier values of one type. Gives (name, step, operands) and the values' types.
    """
    program, types, readable = [], [row] * len(PLACES), list(range(len(PLACES)))
    steps = draw_steps(rng)
    for name in rng.permutation(list(steps)):
        # Most steps keep to the first dtype, so that each primitive meets each dtype.
        strays = rng.random() < 0.15
        first = rng.choice([i for i in readable if strays or types[i].dtype == row.dtype])
        second = rng.choice([i for i in readable if types[i] == types[first]])
        try:
            traced, result = jax.make_jaxpr(steps[name], return_shape=True)(*[types[first]] * 2)
        except (TypeError, ValueError, NotImplementedError):
            continue
        if not can_compile(traced.jaxpr, lanes=8):
            continue
        # The bits of a NaN, and the sign of a zero, are each kernel's own choice.
        reads_bits = name.startswith("bits") or name in INEXACT
        if reads_bits and types[first].dtype == row.dtype:
            first, second = rng.integers(len(PLACES), size=2)
            result = jax.eval_shape(steps[name], row, row)
        elif reads_bits:
            continue
        is_exact = name not in INEXACT and not (reads_bits and result.dtype.kind == "f")
        if is_exact and result.ndim == 2 and result.size <= 24:
            readable.append(len(types))
        program.append((name, steps[name], (first, second)))
        types.append(jax.ShapeDtypeStruct(result.shape, result.dtype))
    return program, types[len(PLACES) :]


@pytest.mark.parametrize("dtype", NATIVE_DTYPES.split())
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_drawn_programs_agree(monkeypatch, seed, dtype):
    rng = np.random.default_rng([seed, DTYPES.index(dtype)])
    lanes = int(rng.choice([8, 16]))
    monkeypatch.setattr(native, "count_lanes", lambda: lanes)
    row = jax.ShapeDtypeStruct((int(rng.integers(1, 4)), int(rng.integers(2, 7))), dtype)
    program, types = draw_program(rng, row)
    assert len(program) > 35

    def one_edge(*rows):
        values = list(rows)
        for _, step, operands in program:
            values.append(step(*(values[i] for i in operands)))
        return values[len(rows) :]

    count = 40
    writes = tuple(Output(Place.EDGE, (count, *x.shape), x.dtype) for x in types)
    edge_pass = EdgePass(lambda rows, _: jax.vmap(one_edge)(*rows), PLACES, writes)
    edges = Edges(*rng.integers(count, size=(2, count), dtype=np.int32))
    tables = [draw_table(rng, (count, *row.shape), dtype) for _ in PLACES]

    ours = jax.jit(lambda *x: native.run(edge_pass, *x))(edges, tables)
    portable = jax.jit(
        lambda *x: _kernels.run(edge_pass, *x, platform="cpu", portable=True),
        compiler_options={"xla_allow_excess_precision": False},  # or XLA may skip a rounding
    )
    for (name, *_), found, expected in zip(program, ours, portable(edges, tables), strict=True):
        if expected.dtype.name in TOLERANCES:
            tolerance = TOLERANCES[expected.dtype.name]
            found, expected = np.asarray(found, float), np.asarray(expected, float)
            np.testing.assert_allclose(found, expected, tolerance, atol=1e-37, err_msg=name)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=name)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_gather_keeps_the_values_of_every_dtype(dtype):
    graph = random_graph(0)
    table = draw_table(np.random.default_rng(0), (9, 11), dtype)
    program = jax.jit(lambda x: ops.gather(graph, x)).lower(table)
    assert ("gnnjax_" in program.as_text()) == (dtype in NATIVE_DTYPES.split())
    found = np.asarray(program.compile()(table))
    np.testing.assert_array_equal(found.astype(complex), table[graph.senders].astype(complex))


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name not in NATIVE_DTYPES.split()])
def test_another_dtype_inside_a_message_is_left_to_the_portable_kernel(dtype):
    traced = jax.make_jaxpr(lambda x: x.astype(dtype).real.astype(x.dtype))(jnp.ones(3, "float32"))
    assert not can_compile(traced.jaxpr, lanes=8)
