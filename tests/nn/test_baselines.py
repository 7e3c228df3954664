"""GCN and GIN against dense float64 formulas."""

import jax
import numpy as np
import pytest

import gnnjax
from gnnjax import nn
from tests.acmp.oracle import matrix
from tests.support import assert_close, random_graph

WEIGHTS = np.linspace(0.5, 2, 30)


def gcn_layer(a, x, weights):
    a = a - np.diag(np.diag(a)) + np.eye(len(a))
    scale = a.sum(axis=1) ** -0.5
    return (scale[:, None] * a * scale) @ x @ weights["kernel"] + weights["bias"]


def gin_layer(a, x, weights):
    hidden = np.maximum(
        ((1 + weights["epsilon"]) * x + a @ x) @ weights["kernel"] + weights["bias"], 0
    )
    return hidden @ weights["output"]["kernel"] + weights["output"]["bias"]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("module", "layer"), [(nn.GCN, gcn_layer), (nn.GIN, gin_layer)])
def test_two_layers_equal_the_formula(x64, module, layer, weighted):
    graph = random_graph(0, dtype=np.float64)._replace(edges=WEIGHTS if weighted else None)
    model, rng = module(3, hidden=(4,)), np.random.default_rng(0)
    shapes = jax.eval_shape(model.init, jax.random.key(0), graph)
    variables = jax.tree.map(lambda x: np.asarray(rng.normal(size=x.shape)), shapes)
    a, params = matrix(graph, WEIGHTS if weighted else 1.0), variables["params"]
    expected = layer(a, np.maximum(layer(a, graph.nodes, params["layer0"]), 0), params["layer1"])
    assert_close(jax.jit(model.apply)(variables, graph).nodes, expected, 1e-6)

    twin = gnnjax.nnx.from_linen(model, variables)
    assert_close(twin(graph).nodes, expected, 1e-6)


@pytest.mark.parametrize("model", ["gcn", "gin"])
def test_a_saved_run_has_learned(tmp_path, model):
    data = gnnjax.data.load("generated")
    recipe = gnnjax.train.recipe(model, data).replace({"epochs": 40})
    run = gnnjax.train.run(recipe, data, out=tmp_path / "run", progress=False)
    logits = gnnjax.train.Predictor.load(tmp_path / "run").predict(data.graph).probabilities
    assert gnnjax.train.accuracy(logits, data.labels, mask=data.test_mask) == pytest.approx(
        run.test
    )
    assert run.test > 0.7
