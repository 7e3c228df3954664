import diffrax
import jax
import numpy as np
import optax
import pytest
import scipy.special

import gnnjax
from gnnjax import nn, train
from tests.acmp.oracle import dense_field, scipy_solve
from tests.gat.oracle import dense_gat
from tests.support import assert_close, random_graph

KEY = jax.random.key(0)
GRAPH = random_graph(0)
SMALL = {"num_classes": 3, "width": 4, "t1": 1.5, "initial_delta": 0.3, "rtol": 1e-6, "atol": 1e-6}
DATA = gnnjax.data.generate(num_nodes=120, num_classes=3, num_features=8, homophily=0.95)


def fit(model, **changes):
    masks = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask}
    arguments = {"graph": DATA.graph, "labels": DATA.labels, "optimizer": optax.adam(0.05), **masks}
    return train.fit(model, **arguments | {"epochs": 15, "progress": False} | changes)


@pytest.mark.parametrize("coupling", ["gcn", "gat", "frozen_gat", "own"])
def test_the_network_equals_scipys(coupling):
    own = np.linspace(0, 1, 30, dtype=np.float32)
    model = nn.ACMP(**SMALL, beta=0.1, coupling=own if coupling == "own" else coupling, heads=2)
    shapes, rng = jax.eval_shape(lambda: model.init(KEY, GRAPH)), np.random.default_rng(0)
    p = jax.tree.map(lambda x: np.float32(0.5 * rng.normal(size=x.shape)), shapes)["params"]

    x0 = GRAPH.nodes @ p["encoder"]["kernel"] + p["encoder"]["bias"]
    weights = own if coupling == "own" else np.asarray(gnnjax.ops.gcn_weights(GRAPH))
    if "gat" in coupling:
        weights = {name: p[name] for name in ("kernel", "a_sender", "a_receiver")}
    if coupling == "frozen_gat":
        weights = dense_gat(GRAPH._replace(nodes=x0), weights)[1].mean(axis=1)
    alpha, delta = scipy.special.expit([p["alpha_logit"], p["delta_logit"]])
    (x1,) = scipy_solve(lambda x: dense_field(GRAPH, x, weights, alpha, delta, 0.1), x0, [1.5])
    expected = np.maximum(x1, 0) @ p["decoder"]["kernel"] + p["decoder"]["bias"]
    assert_close(model.apply({"params": p}, GRAPH).nodes, expected, 2e-4)


def test_one_dropout_mask_serves_the_whole_solve():
    """With a mask for each evaluation, two solvers would not reach the same state."""
    model = nn.ACMP(**SMALL, input_dropout=0.5, output_dropout=0.5)
    variables = jax.jit(model.init)(KEY, GRAPH)
    adaptive, fixed = (
        each.apply(variables, GRAPH, train=True, rngs={"dropout": KEY}).nodes
        for each in (model, model.clone(solver="rk4", step_size=0.05))
    )
    assert_close(adaptive, fixed, 1e-4)


def test_forward_mode_through_the_authors_network():
    model = nn.ACMP(**SMALL, equation="authors")
    variables, graph = jax.jit(model.init)(KEY, GRAPH), gnnjax.graph.sparsify(GRAPH)

    def total(model):
        return lambda variables: model.apply(variables, graph).nodes.sum()

    forward = jax.jit(jax.jacfwd(total(model.clone(adjoint=diffrax.ForwardMode()))))(variables)
    assert_close(forward, jax.jit(jax.grad(total(model)))(variables), 1e-4)


def test_fit_chooses_the_time_on_validation_and_predict_uses_it():
    model = nn.ACMP(3, 8, t1=2.0, time_factors=(0, 1.5, 100), initial_delta=1e-4)
    result = fit(model)
    logits, choices = model.apply(result.variables, DATA.graph, method="candidates")
    scores = [train.accuracy(each, DATA.labels, mask=DATA.val_mask) for each in logits]
    assert scores[1] > max(scores[0], scores[2])  # no smoothing is worse, and so is over-smoothing
    assert choices["time"].tolist() == [0, 3, 200]
    assert result.variables["selected"]["time"] == result.history["time"][result.best_epoch] == 3
    assert_close(result.history["val_score"][result.best_epoch], scores[1])
    assert_close(train.predict(model, result.variables, DATA.graph), logits[1], 1e-2)


def test_fit_on_a_padded_graph():
    model, padded = nn.ACMP(3, 8, input_dropout=0.3), gnnjax.graph.pad(DATA.graph, num_nodes=1000)
    rows = {
        name: np.pad(getattr(DATA, name), (0, 880)) for name in ("labels", "train_mask", "val_mask")
    }
    result = fit(model, graph=padded.graph, inputs={"node_mask": padded.node_mask}, **rows)
    assert_close(result.history, fit(model).history, 1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_steps": 2}, "train_loss became NaN in epoch 0: .* raise max_steps"),
        (
            {"beta": 9.0, "t1": 0.1, "time_factors": (1, 90), "solver": "euler", "step_size": 0.1},
            "val_loss became NaN .* blew up; lower beta",
        ),
    ],
)
def test_fit_stops_on_a_failed_solve_and_says_what_to_change(settings, message):
    with pytest.raises(FloatingPointError, match=message):
        fit(nn.ACMP(3, 8, **settings))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"t1": -1}, "t1 must be finite and at least 0"),
        ({"t1": -1, "time_factors": (1, 2)}, "t1 must be finite and at least 0"),
        ({"beta": np.ones(3)}, "beta must be one number or have shape"),
        ({"coupling": "gin"}, "unknown coupling 'gin'"),
        ({"equation": "authors", "trapping": True}, "do not apply"),
        ({"initial_delta": 0}, "initial_delta must lie strictly between"),
        ({"time_factors": (2, 1)}, "time_factors must be non-negative and increasing"),
    ],
)
def test_bad_settings(unchecked, settings, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: nn.ACMP(3, **settings).init(KEY, GRAPH))
