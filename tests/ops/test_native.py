"""The CPU's own kernel, beside the portable one, with XLA's optimisations on."""

import os
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.linalg import solve_triangular

import gnnjax
from gnnjax import ops
from gnnjax.ops import _kernels
from gnnjax.ops._kernels import native
from gnnjax.ops._kernels.native import functions, runtime
from tests.ops.kernels import needs_native, use_kernel
from tests.support import assert_close, random_graph

pytestmark = needs_native
OPTIMISED = {"xla_backend_optimization_level": 3, "xla_llvm_disable_expensive_passes": False}

# Each takes a sender's and a receiver's rows [E, H, D], and weights [D, D].
STEPS = [
    lambda x, y, w: jnp.tanh(x) * y,
    lambda x, y, w: jax.nn.sigmoid(x - y) + jax.nn.softplus(y),
    lambda x, y, w: jax.nn.softmax(x * y) * x.shape[-1],
    lambda x, y, w: jax.nn.gelu(x @ w),
    lambda x, y, w: jnp.einsum("ehd,egd,egf->ehf", x, y, jnp.tanh(x)) / y[0].size,
    lambda x, y, w: (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(1 + x.var(-1, keepdims=True)),
    lambda x, y, w: jnp.concatenate([x[..., 1:], y[..., :1]], -1)[:, ::-1],
    lambda x, y, w: jax.nn.elu(x.mT.reshape(x.shape)) + w[None, None, 0],
    lambda x, y, w: (
        jnp.log(1 + x**2) - jnp.sqrt(1 + y * y) + jnp.tanh(y).sum((1, 2), keepdims=True)
    ),
]


def on_both_kernels(monkeypatch, function, *arguments):
    """Its results on the native kernel, which must run every pass, and on the portable one."""
    refusals, run = [], native.run
    monkeypatch.setattr(native, "run", lambda *x: run(*x) or refusals.append(x))
    for enabled in "10":
        use_kernel(monkeypatch, "native" if enabled == "1" else "blocks", block_scale=1000)
        program = jax.jit(function).lower(*arguments)
        assert ("gnnjax_" in program.as_text(), refusals) == (enabled == "1", [])
        yield program.compile(OPTIMISED)(*arguments)


def test_the_kernel_is_on():
    assert _kernels.has_native()


@pytest.mark.parametrize("seed", range(9))
def test_drawn_messages_and_their_gradients(monkeypatch, seed):
    # LLVM splits a vector that is wider than the processor's, so both widths run anywhere.
    monkeypatch.setattr(native, "count_lanes", lambda: [8, 16][seed % 2])
    jax.clear_caches()
    rng = np.random.default_rng(seed)
    heads, width, count = rng.integers(1, 5), rng.integers(2, 12), rng.integers(2000, 6000)
    graph = random_graph(seed, nodes=rng.integers(300, 900), edges=count)
    graph = graph._replace(receivers=np.sort(graph.receivers)) if seed % 3 == 1 else graph
    graph = gnnjax.graph.prepare(graph) if seed % 3 == 2 else graph
    program = [STEPS[seed], STEPS[rng.integers(len(STEPS))]]
    shapes = [(len(graph.nodes), heads, width), (width, width), (count,)]
    options = {"reduce": ["sum", "mean", "max"][seed // 3], "edge_mask": rng.random(count) < 0.8}

    def total(x, w, scale, graph):
        def message(sender, receiver, scale):
            for step in program:
                sender = step(sender, receiver, w / 3)
            return sender * scale[:, None, None]

        out = ops.aggregate(graph, message, sender=x, receiver=x, edge=scale, **options)
        return jnp.sin(out).sum(), out

    arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    both = on_both_kernels(monkeypatch, jax.grad(total, (0, 1, 2), has_aux=True), *arrays, graph)
    for ours, portable in zip(*map(jax.tree.leaves, both), strict=True):
        assert np.linalg.norm(ours - portable) <= 2e-4 * np.linalg.norm(portable)


@pytest.mark.parametrize("sparse", [False, True])
def test_gat_with_dropout_under_vmap(monkeypatch, sparse):
    graph = random_graph(0, nodes=200, edges=2000, features=21)
    graph = gnnjax.graph.sparsify(graph._replace(nodes=graph.nodes.clip(0))) if sparse else graph
    kernels = np.random.default_rng(0).normal(size=(2, 21, 3, 5)).astype(np.float32) / 4
    rates = {f"{name}_dropout": 0.4 for name in ("input", "attention", "value")}

    def loss(kernel, key):
        return jnp.sin(gnnjax.gat.layer(graph, kernel, *kernel[:2], key=key, **rates).nodes).sum()

    nested = jax.vmap(jax.vmap(jax.value_and_grad(loss), (None, 0)), (0, None))
    keys = jax.random.split(jax.random.key(0), 3)
    assert_close(*on_both_kernels(monkeypatch, nested, kernels, keys), 1e-3)


@pytest.mark.parametrize("name", functions.BY_NAME)
def test_each_function_equals_xlas_in_float64(name):
    sizes = np.geomspace(1e-30, 1e30, 2001)
    x = np.float32([*sizes, *-sizes, *np.linspace(-87, 88, 2001), 0, -1, np.inf, -np.inf, np.nan])
    function, graph = (
        getattr(jax.lax, name),
        gnnjax.make_graph(np.zeros((len(x), 1)), *[range(len(x))] * 2),
    )
    program = jax.jit(lambda x: ops.aggregate(graph, lambda x, *_: 1.0 * function(x), sender=x))
    assert "gnnjax_" in program.lower(x).as_text()
    with jax.enable_x64(True) if hasattr(jax, "enable_x64") else jax.experimental.enable_x64():
        expected = np.asarray(function(np.float64(x)).astype(np.float32))
    np.testing.assert_allclose(program(x), expected, rtol=6e-7, atol=2e-38)


@pytest.mark.parametrize("part", ["ends", "layout"])
def test_a_bad_index_stays_inside_the_buffers(part):
    """An index of ±2³¹ rows would lead far outside the process's memory."""
    rng, graph = np.random.default_rng(0), random_graph(0, nodes=50, edges=400, features=64)

    def spoiled(x):
        wild = rng.choice([-(2**31), -1, 50, 401, 2**31 - 1], x.shape).astype(x.dtype)
        return np.where(rng.random(x.shape) < 0.3, wild, x)

    if part == "ends":
        graph = graph._replace(senders=spoiled(graph.senders), receivers=spoiled(graph.receivers))
    else:
        graph = gnnjax.graph.prepare(graph)
        runs = {
            k: jax.tree.map(spoiled, v) for k, v in graph.layout._asdict().items() if "runs" in k
        }
        graph.layout = graph.layout._replace(**runs)

    def sums(x, weights, graph):
        out = ops.propagate(graph, x, weights)
        return out.sum() + ops.gather(graph, x).sum(), out

    (d_nodes, _), out = jax.jit(jax.grad(sums, (0, 1), has_aux=True))(
        graph.nodes, np.ones(400), graph
    )
    assert np.isfinite(d_nodes).all()
    if part == "ends":  # as in XLA, a read is clamped and a write is dropped
        rows = graph.nodes[graph.senders.clip(0, 49)]
        assert_close(out, jax.ops.segment_sum(rows, graph.receivers, 50))


def test_what_it_cannot_compile_and_an_export_are_portable():
    graph = random_graph(0)
    waves = jax.jit(lambda x: ops.aggregate(graph, lambda x, *_: jnp.sin(x), sender=x))
    assert "gnnjax_" not in waves.lower(graph.nodes).as_text()
    sums = jax.jit(lambda x: ops.propagate(graph, x))
    assert "gnnjax_" in sums.lower(graph.nodes).as_text()
    exported = jax.export.export(sums)(graph.nodes)
    assert "custom_call" not in exported.mlir_module()
    assert_close(exported.call(graph.nodes), sums(graph.nodes))


MODELS = {
    "gat": gnnjax.nn.GAT(3, input_dropout=0.3, attention_dropout=0.3, value_dropout=0.3),
    "gatv2": gnnjax.nn.GAT(3, dynamic=True, attention_dropout=0.3),
    "gcn": gnnjax.nn.GCN(3),
    "acmp": gnnjax.nn.ACMP(3),
    "acmp-gat": gnnjax.nn.ACMP(3, coupling="gat", heads=2),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_pass_of_our_models_and_their_gradients_is_native(monkeypatch, name):
    model, graph, key = MODELS[name], random_graph(0), jax.random.key(0)
    variables = jax.eval_shape(model.init, key, graph)
    results, run = [], native.run
    monkeypatch.setattr(native, "run", lambda *x: results.append(run(*x)) or results[-1])

    def loss(variables):
        return model.apply(variables, graph, train=True, rngs={"dropout": key}).nodes.sum()

    jax.jit(jax.value_and_grad(loss)).lower(variables)
    assert len(results) >= 2
    assert all(result is not None for result in results)


WEIGHTS = np.float32(np.tril(np.arange(1, 37).reshape(6, 6)) / 36 + np.eye(6))
KERNEL = {"params": {"kernel": WEIGHTS[:, :4].reshape(3, 2, 4), "bias": WEIGHTS[5, :4]}}
UNLISTED = {
    "conv": lambda s: nn.Conv(4, (3,)).apply(KERNEL, s.reshape(-1, 3, 2)),
    "mixed product": lambda s: (s > 0) @ WEIGHTS[:, :4],
    "set": lambda s: s.at[:, :3].set(0),
    "cond": lambda s: jax.lax.cond(
        jnp.sum(WEIGHTS) > 0, lambda: s @ WEIGHTS[:, :4], lambda: s[:, :4]
    ),
    "polyval": lambda s: jnp.polyval(WEIGHTS[2, :3], s),
    "solve": lambda s: solve_triangular(s[..., None] ** 2 + WEIGHTS[None], jnp.stack([s, -s], 2)),
    "max_pool": lambda s: nn.max_pool(s[..., None], (2,), (2,))[..., 0],
}


@pytest.mark.parametrize("name", UNLISTED)
def test_an_ordinary_message_and_its_gradient_equal_plain_jax(name):
    graph, message = random_graph(0, features=6), UNLISTED[name]

    def ours(x):
        return ops.aggregate(graph, lambda s, *_: message(s), sender=x)

    def plain(x):
        return jax.ops.segment_sum(message(x[graph.senders]), graph.receivers, len(x))

    def with_gradient(function):
        return jax.jit(jax.value_and_grad(lambda x: jnp.sin(function(x)).sum()))(graph.nodes)

    assert_close(with_gradient(ours), with_gradient(plain), 1e-4)


def test_a_product_of_booleans_is_true_if_any_pair_is():
    graph, x = gnnjax.make_graph(np.zeros((1, 1)), [0], [0]), np.ones((1, 2), bool)

    def message(sender, receiver, _):
        return jnp.einsum("et,et->e", sender, receiver).astype(np.float32)

    assert ops.aggregate(graph, message, sender=x, receiver=x).tolist() == [1]


@pytest.mark.parametrize(
    "message", [lambda s, table: table[s], lambda s, table: (s[:, None] > 9) * table[:1]]
)
def test_no_code_is_written_for_a_message_with_a_large_table(monkeypatch, message):
    monkeypatch.setattr(runtime, "register", lambda *_: pytest.fail("it began to write code"))
    graph, ids = random_graph(0), np.arange(9) * 5000
    table = np.random.default_rng(0).normal(size=(50_000, 64)).astype(np.float32)
    found = ops.aggregate(graph, lambda s, *_: message(s, jnp.asarray(table)), sender=ids)
    rows = message(ids[graph.senders], table)
    assert_close(found, jax.ops.segment_sum(rows, graph.receivers, 9))


def test_a_message_of_too_many_steps_is_portable():
    graph = random_graph(0, features=2000)
    program = jax.jit(lambda x: ops.aggregate(graph, lambda s, *_: jnp.tanh(s), sender=x))
    assert "gnnjax_" not in program.lower(graph.nodes).as_text()


@pytest.mark.parametrize("self_loops", [False, True])
def test_an_endpoint_out_of_range_counts_in_each_gradient_as_when_portable(monkeypatch, self_loops):
    graph = random_graph(0, edges=40, features=4)
    senders, receivers = np.array(graph.senders), np.array(graph.receivers)
    senders[:7] = [9, 50, -1, -7, 12, 3, 9]
    receivers[:7] = [2, 8, 0, 4, 12, 11, 9]
    graph = graph._replace(senders=senders, receivers=receivers)

    def total(x, w, scale):
        def score(sender, receiver, scale):
            return jnp.tanh(sender * w[None] + receiver).sum(-1) * scale

        tables = {"sender": x[:, None], "receiver": x[:, None], "edge": scale}
        out = ops.attend(graph, score, x[:, None], self_loops=self_loops, **tables)
        return jnp.sin(out).sum()

    def weigh(x, w, scale):
        def message(sender, _, scale):
            return sender * w * scale

        return jnp.sin(ops.aggregate(graph, message, sender=x, edge=scale)).sum()

    arguments = graph.nodes, graph.nodes[:1], np.linspace(1, 2, 40, dtype=np.float32)[:, None]
    gradient = jax.value_and_grad(total if self_loops else weigh, (0, 1, 2))
    assert_close(*on_both_kernels(monkeypatch, gradient, *arguments), 1e-4)


def test_bfloat16_is_rounded_at_each_step_as_numpy_rounds_it():
    ties = 1 + np.arange(8) / 256
    x = np.float32([*np.random.default_rng(0).normal(size=99), *ties, 3.4e38, np.inf, np.nan])
    graph = gnnjax.make_graph(np.zeros((len(x), 1)), *[range(len(x))] * 2)

    def message(x, *_):
        short = x.astype(jnp.bfloat16)
        return short.astype(np.float32), (short * short + short).astype(np.float32)

    program = jax.jit(lambda x: ops.aggregate(graph, message, sender=x))
    assert "gnnjax_" in program.lower(x).as_text()
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(program(x), message(x))


def test_an_infinity_stays_in_its_own_head_on_both_kernels(monkeypatch):
    graph = gnnjax.make_graph(np.zeros((1, 1)), [0], [0])
    x = np.float32([[[1, -np.inf], [2, 3]]])

    def sums(x):
        return ops.aggregate(graph, lambda s, *_: s.sum(-1), sender=x)

    for found in on_both_kernels(monkeypatch, sums, x):
        assert found.tolist() == [[-np.inf, 5]]


def test_an_eager_call_follows_its_arrays_and_not_the_default_backend(monkeypatch):
    graph, device = random_graph(0), jax.devices("cpu")[1]
    calls, run = [], native.run
    monkeypatch.setattr(native, "run", lambda *x: calls.append(x) or run(*x))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    found = ops.gather(graph, jax.device_put(graph.nodes, device))
    assert (len(calls), found.devices()) == (1, {device})
    assert_close(found, graph.nodes[graph.senders])


PROGRAM = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, numpy as np, gnnjax
jax.config.update("jax_compilation_cache_dir", "cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda name, **_: "cache_hits" in name and print("hit"))
rng = np.random.default_rng(0)
ends = rng.integers(3000, size=(2, 50_000))
graph = gnnjax.make_graph(rng.normal(size=(3000, 64)).astype("f"), *ends)
def sums(x, w):
    return gnnjax.ops.aggregate(graph, lambda x, *_: jax.numpy.tanh(x * w), sender=x)
found = jax.jit(lambda x, w: jax.vjp(sums, x, w)[1](x))(graph.nodes, graph.nodes[0])
print(hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in found)).hexdigest())
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_a_new_process_with_other_cores_uses_the_cache_and_gives_the_same_bits(tmp_path):
    first, second = (
        subprocess.check_output([sys.executable, "-c", PROGRAM, cores], cwd=tmp_path).split()
        for cores in ("1", "8")
    )
    assert second == [b"hit", *first]
