"""What the rest of the suite's settings hide: XLA's optimisations, and rounded matrix products."""

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax import lax

import gnnjax
from gnnjax import acmp, ops
from tests.gat.oracle import dense_gat
from tests.ops.kernels import (
    HAS_TWO_EMITTERS,
    KERNELS,
    inner,
    reduce_by_loop,
    slope,
    softmax_by_loop,
    use_accelerators_softmax,
    use_kernel,
    with_hubs,
)
from tests.support import assert_close, random_graph, random_like

GRAPH = with_hubs(0, nodes=300, edges=5000)
SENDERS, RECEIVERS = GRAPH.senders, GRAPH.receivers
SHAPES = {"k": (300, 4, 8), "q": (300, 4, 8), "v": (300, 4, 8), "w": (5000,), "kernel": (8, 8)}


def attention_by_loop(logits, values):
    rows = softmax_by_loop(logits, RECEIVERS)[..., None] * values[SENDERS]
    return reduce_by_loop(rows, RECEIVERS, 300, "sum")


def gaps(xp, a):
    return lambda k, q, _: xp.tanh(k @ a["kernel"]) * 3 - 1.7 * q


# Each as a function of the graph and the arrays, and in NumPy.
LAYERS = {
    "weighted sum": (
        lambda graph, a: ops.propagate(graph, a["v"][:, 0], a["w"]),
        lambda a: scipy.sparse.coo_array((a["w"], (RECEIVERS, SENDERS)), (300, 300)) @ a["v"][:, 0],
    ),
    "maximum": (
        lambda graph, a: ops.aggregate(
            graph, gaps(jnp, a), sender=a["k"], receiver=a["q"], reduce="max"
        ),
        lambda a: reduce_by_loop(
            gaps(np, a)(a["k"][SENDERS], a["q"][RECEIVERS], 0), RECEIVERS, 300, "max"
        ),
    ),
    "dot product": (
        lambda graph, a: ops.attend(
            graph, lambda k, q, _: (k * q).sum(-1), a["v"], sender=a["k"], receiver=a["q"]
        ),
        lambda a: attention_by_loop((a["k"][SENDERS] * a["q"][RECEIVERS]).sum(-1), a["v"]),
    ),
    "additive": (
        lambda graph, a: ops.attend(
            graph,
            lambda k, q, _: jnp.tanh(k + q),
            a["v"],
            sender=a["k"][..., 0],
            receiver=a["q"][..., 0],
        ),
        lambda a: attention_by_loop(np.tanh(a["k"][SENDERS] + a["q"][RECEIVERS])[..., 0], a["v"]),
    ),
}


@pytest.fixture
def optimised():
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)
    jax.clear_caches()


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_equals_its_oracle_when_optimised(optimised, monkeypatch, kernel, layer):
    graph, (ours, oracle) = use_kernel(monkeypatch, kernel, block_scale=200)(GRAPH), LAYERS[layer]
    if "accelerator" in kernel:
        use_accelerators_softmax(monkeypatch, two_passes=True)
    arrays = random_like(0, SHAPES)

    def loss(a, graph):
        return jnp.sin(out := ours(graph, a)).sum(), out

    options = {"xla_cpu_use_fusion_emitters": True} if HAS_TWO_EMITTERS else None
    gradient, out = jax.jit(jax.grad(loss, has_aux=True), compiler_options=options)(arrays, graph)
    wide, gradient = jax.tree.map(lambda x: np.asarray(x, float), (arrays, gradient))
    assert_close(out, oracle(wide), 1e-4)
    for seed in (1, 2):
        direction = random_like(seed, SHAPES, float)
        expected = slope(lambda a: np.sin(oracle(a)).sum(), wide, direction, step=1e-8)
        assert abs(inner(gradient, direction) - expected) < 1e-4 * inner(gradient, gradient) ** 0.5


@pytest.fixture
def rounded_products(monkeypatch):
    """Rounds the operands of a product at the default precision to bfloat16, as a TPU does."""
    bind = lax.dot_general_p.bind

    def rounding(*operands, **params):
        if params["precision"] is None:
            operands = [lax.reduce_precision(x, 8, 7) for x in operands]
        return bind(*operands, **params)

    jax.clear_caches()
    monkeypatch.setattr(lax.dot_general_p, "bind", rounding)
    with jax.default_matmul_precision(None):
        assert jnp.full((1, 1), 1.001) @ jnp.ones((1, 1)) == 1
        yield
    jax.clear_caches()


def precise_results():
    graph, key = random_graph(0, nodes=20, edges=80, edge_features=2), jax.random.key(0)
    w = random_like(0, {"kernel": (5, 2, 3), "a": (2, 3), "edge": (2, 2, 3), "mix": (5, 5)})
    attention, tight = (w["kernel"], w["a"], -w["a"]), {"t1": 2.0, "rtol": 1e-5}
    solves = [
        acmp.solve(graph, acmp.GATCoupling(*attention), alpha=1.0, delta=0.5, **tight),
        acmp.integrate(graph, lambda t, graph: jnp.tanh(graph.nodes @ w["mix"]), **tight),
    ]
    tokens, x = graph.nodes.reshape(4, 5, 5), graph.nodes[:, None]
    return [
        [(solve.ys, solve.stats) for solve in solves],
        gnnjax.gat.layer(graph, *attention, edge_kernel=w["edge"][..., 0]).nodes,
        gnnjax.gat.layer(gnnjax.graph.sparsify(graph), *attention).nodes,
        gnnjax.gat.layer(graph, *attention, key=key, input_dropout=0.5).nodes,
        gnnjax.gat.dynamic_layer(
            graph, w["kernel"], w["kernel"], w["a"], edge_kernel=w["edge"]
        ).nodes,
        gnnjax.graph_bert.self_attention(
            tokens, np.ones((4, 5), bool), np.stack([w["kernel"]] * 3, 1)
        ),
        ops.attend(graph, lambda k, q, _: ((k @ w["mix"]) * q).sum(-1), x, sender=x, receiver=x),
    ]


def test_scores_and_fields_ignore_the_default_precision(request):
    expected = jax.jit(precise_results)()
    request.getfixturevalue("rounded_products")
    assert_close(jax.jit(precise_results)(), expected, 1e-6)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_cpus_spellings_stay_there(platform):
    graph, a = random_graph(0), np.ones((2, 3), "f")

    def loss(x):
        x = ops.store(x)
        return gnnjax.gat.layer(graph._replace(nodes=x), np.ones((5, 2, 3), "f"), a, a).nodes.sum()

    def count(platform):
        text = (
            jax.jit(jax.grad(loss))
            .trace(graph.nodes)
            .lower(lowering_platforms=(platform,))
            .as_text()
        )
        return text.count("stablehlo.while"), text.count("tensor<2x5xf32>")  # the empty scatter's

    assert count(platform) == (0, 0)
    assert min(count("cpu")) > 0


@pytest.mark.parametrize("dynamic", [False, True])
def test_one_exported_gat_serves_graphs_of_any_size(dynamic):
    layer = gnnjax.nn.GAT(3, hidden=(), output_heads=2, dynamic=dynamic, use_edges=True)
    example = random_graph(0, edge_features=2)
    variables = jax.jit(layer.init)(jax.random.key(0), example)
    sizes = example._replace(
        nodes="N, 5", edges="E, 2", senders="E", receivers="E", n_node="1", n_edge="1"
    )
    shapes = jax.export.symbolic_args_specs((example,), (sizes,))
    exported = jax.export.export(
        jax.jit(lambda g: layer.apply(variables, g)), platforms=["cpu", "cuda", "tpu"]
    )(*shapes)
    restored = jax.export.deserialize(exported.serialize())
    weights = {k: np.asarray(x) for k, x in variables["params"]["layer0"].items() if k != "bias"}
    for nodes, edges in ((2, 1), (40, 50_000)):  # the second takes several blocks
        graph = random_graph(1, nodes, edges, edge_features=2)
        assert_close(restored.call(graph).nodes, dense_gat(graph, weights)[0].mean(axis=1), 1e-4)


def test_a_prepared_graph_with_sparse_features_is_exported():
    plain = random_graph(0)
    graph = gnnjax.graph.prepare(gnnjax.graph.sparsify(plain))
    project = jax.jit(lambda graph: ops.project(graph.nodes, np.eye(5)))
    restored = jax.export.deserialize(jax.export.export(project)(graph).serialize())
    assert_close(restored.call(graph), plain.nodes)
