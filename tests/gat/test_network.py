import flax.nnx
import jax
import numpy as np
import pytest

import gnnjax
from gnnjax import nn
from tests.gat.oracle import dense_gat
from tests.support import assert_close, random_graph

KEY = jax.random.key(0)


def test_a_deep_network_equals_the_oracle_layer_by_layer():
    graph, edge_mask = random_graph(0), np.arange(30) % 3 > 0
    model = nn.GAT(3, hidden=(4, 2), heads=(2, 3), output_heads=2, residual=True)
    rng = np.random.default_rng(0)
    variables = jax.eval_shape(model.init, KEY, graph)
    variables = jax.tree.map(lambda x: np.float32(0.5 * rng.normal(size=x.shape)), variables)

    x = graph.nodes
    for name, weights in variables["params"].items():
        out = dense_gat(graph._replace(nodes=x), weights, edge_mask=edge_mask)[0] + weights["bias"]
        if name != "layer2":
            out = out.reshape(9, -1) + x @ weights["residual"]
            x = np.where(out > 0, out, np.expm1(out))
    assert_close(model.apply(variables, graph, edge_mask=edge_mask).nodes, out.mean(axis=1), 1e-4)


@pytest.mark.parametrize(("norm", "axis"), [("layer", 1), ("batch", 0)])
def test_norms_equal_their_formulas_and_ignore_padding(norm, axis):
    graph, padded = random_graph(0), gnnjax.graph.pad(random_graph(0))
    model = nn.GAT(3, hidden=(4,), heads=2, norm=norm, activation="relu")
    variables = jax.jit(model.init)(KEY, graph)
    x = dense_gat(graph, variables["params"]["layer0"])[0].reshape(9, -1)
    options = {"train": True, "layer": 0, "node_mask": padded.node_mask, "mutable": "batch_stats"}
    out, updated = model.apply(variables, padded.graph, **options)
    normal = (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)
    assert_close(out.nodes[:9], np.maximum(normal, 0), 1e-4)
    if norm == "batch":
        assert_close(
            updated["batch_stats"]["norm0"], np.stack([0.1 * x.mean(0), 0.9 + 0.1 * x.var(0)])
        )


def test_initial_weights_have_the_fans_of_one_head():
    params = jax.jit(nn.GATLayer(8, heads=64).init)(KEY, random_graph(0, features=40))["params"]
    for name, fans in (("kernel", 40 + 8), ("a_sender", 8 + 1), ("a_receiver", 8 + 1)):
        assert 0.97 < np.abs(params[name]).max() / np.sqrt(6 / fans) <= 1


def test_parameter_paths():
    def shapes(model):
        params = jax.eval_shape(model.init, KEY, random_graph(0))["params"]
        return jax.tree.map(lambda x: x.shape, params)

    assert shapes(nn.GAT(3, hidden=(), use_bias=False)) == {
        "layer0": {"kernel": (5, 1, 3), "a_sender": (1, 3), "a_receiver": (1, 3)}
    }
    assert set(shapes(nn.GATLayer(3, dynamic=True, use_bias=False))) == {
        "kernel",
        "receiver_kernel",
        "a",
    }


def test_the_network_reports_each_layers_attention():
    graph, model = random_graph(0), nn.GAT(3, heads=2)
    _, seen = model.apply(jax.jit(model.init)(KEY, graph), graph, mutable="intermediates")
    for name, heads in (("layer0", 2), ("layer1", 1)):
        (attention,) = seen["intermediates"][name]["attention"]
        assert_close(attention.loops.at[graph.receivers].add(attention.edges), np.ones((9, heads)))


def test_forward_mode_through_the_network():
    graph, model = random_graph(0), nn.GAT(3, heads=2)
    variables = jax.jit(model.init)(KEY, graph)

    def total(model):
        return lambda nodes: model.apply(variables, graph._replace(nodes=nodes)).nodes.sum()

    forward = jax.jit(jax.jacfwd(total(model.clone(fused=False))))(graph.nodes)
    assert_close(forward, jax.jit(jax.grad(total(model)))(graph.nodes))


def test_nnx_reaches_the_modules_through_its_bridge():
    graph, layer = random_graph(0), nn.GATLayer(3, use_bias=False)
    bridged = flax.nnx.bridge.ToNNX(layer, rngs=flax.nnx.Rngs(0)).lazy_init(graph)
    weights = {name: getattr(bridged, name)[...] for name in ("kernel", "a_sender", "a_receiver")}
    assert_close(bridged(graph).nodes, dense_gat(graph, weights)[0][:, 0])


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"num_classes": 0}, ValueError, "num_classes must be at least 1"),
        ({"hidden": 8}, TypeError, "hidden must list a width"),
        ({"hidden": (8, 0)}, ValueError, r"hidden\[1\] must be at least 1"),
        ({"heads": (8, 8)}, ValueError, "heads has 2 entries for 1 hidden"),
        ({"use_edges": True}, ValueError, "graph.edges is None"),
        ({"input_dropout": 60}, ValueError, "input_dropout must be"),
    ],
)
def test_bad_settings(unchecked, settings, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(nn.GAT(**{"num_classes": 3} | settings).init, KEY, random_graph(0))
