"""The pure GAT functions, against a dense oracle and against each other."""

from functools import partial

import chex
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import gnnjax
from gnnjax import gat
from gnnjax.ops import _kernels
from tests.gat.oracle import dense_gat
from tests.support import (
    assert_close,
    assert_finite,
    finite_differences,
    largest_array,
    random_graph,
    random_like,
)

KINDS = {
    "static": (gat.layer, gat.attention),
    "dynamic": (gat.dynamic_layer, gat.dynamic_attention),
}
DROPOUT = {"input_dropout": 0.3, "attention_dropout": 0.4, "value_dropout": 0.2}
PLAIN = {"kernel": np.ones((1, 1, 1)), "a_sender": np.zeros((1, 1)), "a_receiver": np.zeros((1, 1))}

each_kind = pytest.mark.parametrize("kind", KINDS)
each_path = pytest.mark.parametrize("fused", [True, False])


def weights_for(kind, *, extras=True, heads=2, width=3, dtype=np.float32):
    head, kernel = (heads, width), (5, heads, width)
    if kind == "static":
        shapes = {"kernel": kernel, "a_sender": head, "a_receiver": head}
        more = {"score_bias": (heads,), "edge_kernel": (2, heads)}
    else:
        shapes = {"kernel": kernel, "receiver_kernel": kernel, "a": head}
        more = {"sender_bias": head, "receiver_bias": head, "edge_kernel": (2, *head)}
    return random_like(1, shapes | more if extras else shapes, dtype)


def split(graph, arrays):
    """Takes nodes and edges out of one dict of everything that has a gradient."""
    weights = {name: array for name, array in arrays.items() if name not in ("nodes", "edges")}
    return graph._replace(nodes=arrays["nodes"], edges=arrays["edges"]), weights


def value_and_gradient(layer, graph, weights, **options):
    def loss(arrays):
        new_graph, new_weights = split(graph, arrays)
        out = layer(new_graph, **new_weights, **options).nodes
        return jnp.sin(out).sum(), out

    arrays = weights | {"nodes": graph.nodes, "edges": graph.edges}
    gradient, out = jax.jit(jax.grad(loss, has_aux=True))(arrays)
    return out, gradient


@each_kind
@each_path
@pytest.mark.parametrize(("self_loops", "extras"), [(True, False), (True, True), (False, True)])
def test_equals_the_dense_oracle(x64, kind, fused, self_loops, extras):
    layer, attention = KINDS[kind]
    graph = random_graph(0, edge_features=2, dtype=np.float64)
    weights = weights_for(kind, extras=extras, dtype=np.float64)
    options = {"self_loops": self_loops}
    if extras:
        options |= {"edge_mask": np.arange(30) % 4 != 3, "negative_slope": 0.1}

    out, gradient = value_and_gradient(layer, graph, weights, fused=fused, **options)
    found = attention(graph, **weights, **options)
    assert_close((out, found.edges, found.loops), dense_gat(graph, weights, **options), 1e-12)
    expected = finite_differences(
        lambda arrays: np.sin(dense_gat(*split(graph, arrays), **options)[0]).sum(),
        weights | {"nodes": graph.nodes, "edges": graph.edges},
    )
    assert_close(gradient, expected, 1e-7)


@each_kind
def test_many_uneven_blocks_equal_the_plain_path_with_dropout(x64, kind):
    edges = 3 * _kernels.CPU_BLOCK // 64 + 5
    graph = random_graph(2, nodes=300, edges=edges, edge_features=2, dtype=np.float64)
    weights = weights_for(kind, heads=8, width=8, dtype=np.float64)
    options = DROPOUT | {"key": jax.random.key(0), "edge_mask": np.arange(edges) % 7 > 0}
    fused, plain = (
        value_and_gradient(KINDS[kind][0], graph, weights, fused=fused, **options)
        for fused in (True, False)
    )
    assert_close(fused, plain, 1e-9)


@each_kind
def test_no_array_has_a_row_of_values_for_each_edge(kind):
    edges, heads, width = 100_003, 8, 8
    graph = random_graph(0, nodes=100, edges=edges, edge_features=2)
    weights = weights_for(kind, heads=heads, width=width)

    def largest(fused):
        def loss(weights, graph, key):
            return KINDS[kind][0](graph, **weights, key=key, fused=fused, **DROPOUT).nodes.sum()

        return largest_array(jax.grad(loss), weights, graph, jax.random.key(0))

    assert largest(fused=True) <= edges * heads
    assert largest(fused=False) >= edges * heads * width


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_an_accelerator_gets_large_blocks(platform):
    graph, weights = random_graph(0, edges=100_000), weights_for("static", extras=False, width=32)
    step = jax.jit(jax.grad(lambda weights, graph: gat.layer(graph, **weights).nodes.sum()))
    loops = {
        name: jax.export.export(step, platforms=[name])(weights, graph).mlir_module().count("while")
        for name in ("cpu", platform)
    }
    assert loops["cpu"] > 0
    assert (loops[platform] > 0) == (platform == "tpu")  # which pads each row to 8 x 128


@each_kind
def test_forward_mode_and_second_derivatives(x64, kind):
    graph = random_graph(3, nodes=4, edges=9, edge_features=2, dtype=np.float64)
    weights = weights_for(kind, dtype=np.float64)

    def loss(nodes, fused):
        return jnp.sin(
            KINDS[kind][0](graph._replace(nodes=nodes), **weights, fused=fused).nodes
        ).sum()

    fused, plain = partial(loss, fused=True), partial(loss, fused=False)
    gradient = jax.jit(jax.grad(fused))
    assert_close(jax.jit(jax.jacfwd(plain))(graph.nodes), gradient(graph.nodes), 1e-10)

    direction = np.random.default_rng(0).normal(size=graph.nodes.shape)
    up, down = (gradient(graph.nodes + step * direction) for step in (1e-6, -1e-6))
    for hessian in (jax.hessian(plain), jax.hessian(fused), jax.jacrev(jax.grad(fused))):
        product = np.tensordot(jax.jit(hessian)(graph.nodes), direction, 2)
        assert_close(product, (up - down) / 2e-6, 1e-6)


def test_vmap_over_weights_keys_and_rates():
    graph, weights = random_graph(0), weights_for("static", extras=False)

    def gradient(factor, key, rate):
        def loss(weights):
            return (gat.layer(graph, **weights, key=key, attention_dropout=rate).nodes ** 2).sum()

        return jax.grad(loss)(jax.tree.map(lambda w: factor * w, weights))

    arguments = (jnp.array([1.0, -2.0]), jax.random.split(jax.random.key(0)), jnp.array([0, 0.5]))
    apart = [jax.jit(gradient)(*(argument[i] for argument in arguments)) for i in range(2)]
    together = jax.jit(jax.vmap(gradient))(*arguments)
    assert_close(together, jax.tree.map(lambda *x: np.stack(x), *apart), 1e-4)


@each_kind
def test_sparse_features_equal_dense_ones_with_dropout(kind):
    graph = random_graph(0, edge_features=2)
    graph = graph._replace(nodes=np.where(graph.nodes > 0.5, graph.nodes, 0))

    @jax.jit
    @jax.value_and_grad
    def loss(weights, graph):
        return jnp.sin(
            KINDS[kind][0](graph, **weights, key=jax.random.key(1), **DROPOUT).nodes
        ).sum()

    weights = weights_for(kind)
    assert_close(loss(weights, gnnjax.graph.sparsify(graph)), loss(weights, graph))


@each_kind
def test_attention_gives_the_weights_that_the_layer_applies(kind):
    layer, attention = KINDS[kind]
    graph, weights = random_graph(0), weights_for(kind, extras=False)
    options = {"key": jax.random.key(5), "attention_dropout": 0.5}
    found = attention(graph, **weights, **options)
    values = np.tensordot(graph.nodes, weights["kernel"], 1)
    expected = np.asarray(found.loops)[..., None] * values
    np.add.at(expected, graph.receivers, np.asarray(found.edges)[..., None] * values[graph.senders])
    assert_close(layer(graph, **weights, **options).nodes, expected)


def test_value_dropout_has_one_mask_a_node_and_leaves_the_scores_alone():
    # Nodes 1 and 2 both hear node 0 alone.
    graph = gnnjax.make_graph([[1.0], [2.0], [3.0]], [0, 0], [1, 2])
    weights = {"kernel": np.ones((1, 1, 200)), "a_sender": np.ones((1, 200)) / 200}
    weights["a_receiver"] = weights["a_sender"]
    options = {"key": jax.random.key(0), "value_dropout": 0.5}
    out = np.asarray(gat.layer(graph, **weights, **options, self_loops=False).nodes)
    assert set(out[1, 0]) == {0, 2}
    assert_close(out[1], out[2])

    edge, loop = (
        w[0] for w in (lambda a: (a.edges[0], a.loops[1]))(gat.attention(graph, **weights))
    )
    out = gat.layer(graph, **weights, **options).nodes[1, 0]
    possible = np.array([0, 2 * edge, 4 * loop, 2 * edge + 4 * loop])
    assert np.abs(np.asarray(out)[:, None] - possible).min(axis=1).max() < 1e-5


@each_path
class TestPitfalls:
    """Plain GAT takes the mean over incoming neighbours."""

    @pytest.mark.parametrize(
        ("x", "senders", "receivers", "self_loops", "expected"),
        [
            pytest.param([1, 3, 5], [0, 1], [1, 0], True, [2, 2, 5], id="isolated"),
            pytest.param([1, 3, 5], [0, 1], [1, 0], False, [3, 1, 0], id="isolated, no loops"),
            pytest.param([1, 2, 3, 4], [], [], True, [1, 2, 3, 4], id="no edges"),
            pytest.param([1, 2, 3, 4], [], [], False, [0, 0, 0, 0], id="no edges, no loops"),
            pytest.param([1, 3], [0, 1], [0, 0], True, [2, 3], id="a loop counts once"),
            pytest.param([1, 3], [0, 1], [0, 0], False, [2, 0], id="a listed loop counts"),
            pytest.param([1, 3], [1], [0], True, [2, 3], id="direction"),
            pytest.param([], [], [], True, [], id="no nodes"),
        ],
    )
    def test_means(self, fused, x, senders, receivers, self_loops, expected):
        graph = gnnjax.make_graph(np.reshape(x, (-1, 1)), senders, receivers)
        out, gradient = value_and_gradient(
            gat.layer, graph, PLAIN, self_loops=self_loops, fused=fused
        )
        assert_close(out[:, 0, 0], np.array(expected))
        assert_finite(gradient)

    @pytest.mark.parametrize("logits", [(1000, 1001), (-1000, -999)])
    def test_large_logits(self, fused, logits):
        # Feature 0 is the logit and feature 1 marks the second sender.
        graph = gnnjax.make_graph([[0, 0], [logits[0], 0], [logits[1], 1]], [1, 2], [0, 0])
        weights = {"kernel": np.eye(2)[:, None], "a_sender": np.eye(2)[:1]}
        weights["a_receiver"] = np.zeros((1, 2))
        options = {"self_loops": False, "negative_slope": 1.0, "fused": fused}
        out, gradient = value_and_gradient(gat.layer, graph, weights, **options)
        assert_close(out[0, 0, 1], 1 / (1 + np.exp(-1)))
        assert_finite(gradient)

    @pytest.mark.parametrize(("mask", "expected"), [([True, False], 1), ([False, False], 0)])
    def test_a_masked_edge_with_a_huge_logit(self, fused, mask, expected):
        graph = gnnjax.make_graph([[0], [1], [1000]], [1, 2], [0, 0])
        options = {"self_loops": False, "edge_mask": np.array(mask), "fused": fused}
        weights = PLAIN | {"a_sender": np.ones((1, 1))}
        out, gradient = value_and_gradient(gat.layer, graph, weights, **options)
        assert out[0, 0, 0] == expected
        assert_finite(gradient)
        assert gradient["nodes"][2, 0] == 0

    def test_attention_dropout(self, fused):
        graph = gnnjax.make_graph(np.ones((5, 1)), [1, 2, 3, 4], [0, 0, 0, 0])
        masks = set()
        for seed in range(4):
            options = {"key": jax.random.key(seed), "attention_dropout": 0.5, "self_loops": False}
            weights = gat.attention(graph, **PLAIN, **options).edges[:, 0]
            assert set(weights.tolist()) <= {0, 0.5}
            masks.add(tuple(weights.tolist()))

            def first_output(nodes, options=options):
                new_graph = graph._replace(nodes=nodes)
                return gat.layer(new_graph, **PLAIN, **options, fused=fused).nodes[0, 0, 0]

            out, gradient = jax.value_and_grad(first_output)(graph.nodes)
            assert_close((out, gradient[1:, 0]), (weights.sum(), weights))
        assert len(masks) > 1

    def test_bfloat16_sums(self, fused):
        graph = gnnjax.make_graph(np.ones((1001, 1), jnp.bfloat16), range(1, 1001), [0] * 1000)
        weights = jax.tree.map(lambda w: w.astype(jnp.bfloat16), PLAIN)
        out = gat.layer(graph, **weights, self_loops=False, fused=fused).nodes
        assert out.dtype == jnp.bfloat16
        assert out[0, 0, 0] == 1
        found = gat.attention(graph, **weights, self_loops=False).edges
        assert_close(np.asarray(found, np.float64).sum(), 1.0, 0.004)


@each_kind
def test_shuffling_the_edges_shuffles_the_weights(kind):
    graph, weights = random_graph(0, edge_features=2), weights_for(kind)
    order = np.random.default_rng(0).permutation(30)
    shuffled = graph._replace(
        senders=graph.senders[order], receivers=graph.receivers[order], edges=graph.edges[order]
    )
    attention = KINDS[kind][1]
    assert_close(attention(shuffled, **weights).edges, attention(graph, **weights).edges[order])


@pytest.mark.parametrize("index_dtype", [np.int64, np.uint8])
def test_only_the_nodes_are_replaced(index_dtype):
    graph, weights = random_graph(0, edge_features=2), weights_for("static")
    other = graph._replace(
        senders=graph.senders.astype(index_dtype), receivers=graph.receivers.astype(index_dtype)
    )
    out = gat.layer(other, **weights)
    chex.assert_trees_all_equal(out._replace(nodes=None), other._replace(nodes=None))
    assert_close(out.nodes, dense_gat(graph, weights)[0])


def test_the_authors_weights_classify_844_of_coras_test_nodes(real_data):
    real_data("planetoid")
    stored, cora = np.load(real_data("gat-authors/cora.npz")), gnnjax.data.load("cora")

    def apply(graph, layer):
        names = ("kernel", "a_sender", "a_receiver", "score_bias")
        out = gat.layer(graph, **{name: stored[f"{layer}/{name}"] for name in names})
        return out.nodes + stored[f"{layer}/bias"][None]

    graph = cora.graph._replace(nodes=cora.graph.nodes / cora.graph.nodes.sum(1, keepdims=True))
    hidden = jax.nn.elu(apply(graph, "layer0")).reshape(2708, 64)
    logits = apply(graph._replace(nodes=hidden), "layer1").mean(axis=1)
    assert (logits.argmax(axis=1) == cora.labels)[cora.test_mask].sum() == 844


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"kernel": np.ones((4, 2, 3))}, ValueError, r"kernel .*\[F=5, H, D\], got \[4, 2, 3\]"),
        ({"kernel": np.ones((5, 6))}, ValueError, "kernel must have shape"),
        ({"a_sender": np.ones((3, 2))}, ValueError, r"a_sender .*\[H=2, D=3\]"),
        ({"a_receiver": None}, TypeError, "a_receiver must be a NumPy or JAX array"),
        ({"score_bias": np.ones(2, int)}, TypeError, "score_bias .* floating-point"),
        ({"edge_kernel": np.ones((1, 2))}, ValueError, "graph.edges is None"),
        ({"edge_mask": np.ones(30, int)}, TypeError, "edge_mask .* boolean"),
        ({"edge_mask": -np.ones(30)}, ValueError, r"edge_mask\[0\] is -1.0"),
        ({"edge_mask": np.ones(3, bool)}, ValueError, "edge_mask .*E=30"),
        ({"attention_dropout": 1.0}, ValueError, r"attention_dropout .* \[0, 1\)"),
        ({"graph": np.ones((9, 5))}, TypeError, "graph must be a jraph.GraphsTuple"),
        ({"graph": random_graph(0)._replace(nodes=np.ones((9, 5), int))}, TypeError, "graph.nodes"),
    ],
)
def test_bad_input(unchecked, change, error, message):
    with pytest.raises(error, match=message):
        gat.layer(**({"graph": random_graph(0)} | weights_for("static", extras=False) | change))
