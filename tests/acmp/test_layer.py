"""The ODE as a layer, and a final time that is learned."""

import dataclasses

import diffrax
import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.linalg
import scipy.special
from flax import nnx

import gnnjax
from gnnjax import nn, ops, train
from tests.acmp.oracle import dense_field, matrix, scipy_solve
from tests.support import assert_close, random_graph

KEY = jax.random.key(0)
GRAPH = random_graph(0, nodes=6, edges=12, features=2)
GCN = np.asarray(ops.gcn_weights(GRAPH))
TIGHT = {"rtol": 1e-6, "atol": 1e-6}
EULER = {"solver": "euler", "step_size": 0.5}
DATA = gnnjax.data.generate(num_nodes=60, num_classes=3, num_features=5, homophily=0.95)


def fit(model):
    masks = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask}
    options = {"optimizer": optax.adam(0.05), "epochs": 15, "progress": False}
    return train.fit(model, DATA.graph, DATA.labels, **masks, **options)


def test_the_layer_equals_scipys_under_vmap_and_ignores_padding():
    layer = nn.ACMPLayer(1.5, beta=0.1, initial_delta=0.3, **TIGHT)
    padded = gnnjax.graph.pad(GRAPH, num_nodes=9)
    mask = padded.node_mask

    def call(nodes):
        graph = padded.graph._replace(nodes=nodes)
        out, _ = layer.init_with_output(KEY, graph, node_mask=mask)
        assert out.senders is graph.senders
        return out.nodes

    starts = np.stack([np.where(mask[:, None], sign * padded.graph.nodes, 7) for sign in (1, -2)])
    for start, end in zip(starts, jax.jit(jax.vmap(call))(starts), strict=True):
        expected = scipy_solve(
            lambda x: dense_field(GRAPH, x, GCN, 0.5, 0.3, 0.1), start[:6], [1.5]
        )
        assert_close(end[:6], expected[0], 1e-4)
        assert (end[6:] == 7).all()


def test_the_layer_has_the_networks_defaults_and_keeps_the_dtype():
    defaults = {field.name: field.default for field in dataclasses.fields(nn.ACMP)}
    assert all(defaults[each.name] == each.default for each in dataclasses.fields(nn.ACMPLayer))
    graph = GRAPH._replace(nodes=jnp.asarray(GRAPH.nodes, "bfloat16"))
    out, _ = jax.eval_shape(nn.ACMPLayer(**EULER).init_with_output, KEY, graph)
    assert out.nodes.dtype == "bfloat16"


@pytest.mark.parametrize("solver", [TIGHT, {"solver": "rk4", "step_size": 0.07}])
def test_a_learned_final_time_has_the_closed_forms_gradient(solver):
    layer = nn.ACMPLayer("softplus", initial_t1=1.5, alpha=1, delta=0, **solver)

    def loss(variables):
        return (layer.apply(variables, GRAPH).nodes ** 2).sum() / 2

    value, gradient = jax.jit(lambda: jax.value_and_grad(loss)(layer.init(KEY, GRAPH)))()
    generator = matrix(GRAPH, GCN) - np.diag(matrix(GRAPH, GCN).sum(axis=1))
    x1 = scipy.linalg.expm(1.5 * generator) @ GRAPH.nodes
    slope = np.vdot(x1, generator @ x1) * -np.expm1(-1.5)  # times softplus's slope
    assert_close((value, gradient["params"]["t1_softplus"]), ((x1**2).sum() / 2, slope), 1e-3)


def test_fit_learns_the_networks_time_and_validates_at_its_multiples():
    model = nn.ACMP(3, 4, t1="softplus", initial_t1=1.0, time_factors=(2,), **EULER)
    variables = fit(model).variables
    t1 = jax.nn.softplus(variables["params"]["t1_softplus"])
    assert abs(t1 - 1) > 0.02
    assert_close(variables["selected"]["time"], 2 * t1)


def test_fit_trains_a_users_network_around_the_layer():
    class Network(linen.Module):
        @linen.compact
        def __call__(self, graph, node_mask=None):
            graph = graph._replace(nodes=linen.Dense(4)(graph.nodes))
            graph = nn.ACMPLayer(1.0, name="ode")(graph, node_mask=node_mask)
            return linen.Dense(3)(graph.nodes)

    result = fit(Network())
    assert result.history["train_loss"][-1] < 0.7 * result.history["train_loss"][0]
    assert abs(result.variables["params"]["ode"]["alpha_logit"]).min() > 0


@pytest.mark.parametrize(
    "settings",
    [{"t1": "softplus"}, {"alpha": 1.0, "delta": 0.5}, {"alpha": 1.0, "equation": "mixing"}],
)
def test_the_twins_agree(settings):
    layer = nn.ACMPLayer(**settings, **EULER)
    out, variables = jax.jit(layer.init_with_output)(KEY, GRAPH)
    module = gnnjax.nnx.from_linen(layer, variables)
    assert_close(nnx.jit(lambda module: module(GRAPH).nodes)(module), out.nodes)
    assert gnnjax.nnx.to_linen(module)[0] == layer


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_gradient_lowers_with_no_callback(platform):
    layer = nn.ACMPLayer("softplus", reaction=lambda x, t, x0: t * x0 - x)
    gradient = jax.jit(jax.grad(lambda variables: layer.apply(variables, GRAPH).nodes.sum()))
    traced = gradient.trace(jax.eval_shape(layer.init, KEY, GRAPH))
    assert "callback" not in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"t1": "unbounded"}, "t1 must be a number, or 'softplus'"),
        ({"t1": "softplus", "initial_t1": 0}, "initial_t1 must lie strictly between"),
        ({"t1": "softplus", "initial_t1": [1, 2]}, "initial_t1 must be one number"),
        ({"t1": "softplus", "adjoint": diffrax.BacksolveAdjoint()}, "t1 cannot be learned"),
    ],
)
def test_bad_settings(unchecked, settings, message):
    with pytest.raises(ValueError, match=message):
        nn.ACMPLayer(**settings).init(KEY, GRAPH)


def test_bad_nodes(unchecked):
    with pytest.raises(ValueError, match=r"graph\.nodes .* in_features=3"):
        gnnjax.nnx.ACMPLayer(3, rngs=nnx.Rngs(0))(GRAPH)
    with pytest.raises(TypeError, match=r"graph\.nodes .* must be dense"):
        nn.ACMPLayer().init(KEY, gnnjax.graph.sparsify(GRAPH))
