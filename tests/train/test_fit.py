import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
import scipy.special
import sklearn.metrics
from flax import nnx

import gnnjax
from gnnjax import train
from gnnjax.train._engine import loop
from tests.support import assert_close

DATA = gnnjax.data.generate(num_nodes=120, num_classes=3, num_features=8, signal=2.5)
ADAM = optax.adam(0.05)


class Linear(nn.Module):
    """Takes no `train`, and returns an array."""

    classes: int = 3

    @nn.compact
    def __call__(self, graph):
        return nn.Dense(self.classes, name="dense")(graph.nodes)


class Noisy(nn.Module):
    @nn.compact
    def __call__(self, graph, *, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(graph.nodes)
        return graph._replace(nodes=nn.Dense(3)(nn.Dropout(0.3, deterministic=not train)(x)))


def fit(model, **changes):
    arguments = {"graph": DATA.graph, "labels": DATA.labels, "optimizer": ADAM, "epochs": 40}
    masks = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask}
    return train.fit(model, **(arguments | masks | {"progress": False} | changes))


def test_gradient_descent_equals_numpys():
    kernel, bias = np.zeros((8, 3)), np.zeros(3)
    start = {"params": {"dense": {"kernel": np.float32(kernel), "bias": np.float32(bias)}}}
    result = fit(Linear(), optimizer=optax.sgd(0.1), epochs=10, variables=start, monitor="loss")

    def evaluate(mask):
        x, y = DATA.graph.nodes[mask], np.eye(3)[DATA.labels[mask]]
        p = scipy.special.softmax(x @ kernel + bias, axis=1)
        return -np.log((p * y).sum(1)).mean(), np.mean(p.argmax(1) == y.argmax(1)), x, p - y

    expected = {"train_loss": [], "val_loss": [], "val_score": []}
    for _ in range(10):
        loss, _, x, error = evaluate(DATA.train_mask)
        kernel, bias = kernel - 0.1 * x.T @ error / len(x), bias - 0.1 * error.mean(0)
        for values, value in zip(expected.values(), (loss, *evaluate(DATA.val_mask)), strict=False):
            values.append(value)
    assert_close(result.history, {name: np.array(values) for name, values in expected.items()})
    assert_close(result.variables, {"params": {"dense": {"kernel": kernel, "bias": bias}}})


@pytest.mark.parametrize("monitor", ["score", "loss", "both"])
def test_early_stopping_returns_the_best_epochs_variables(monitor):
    result = fit(Noisy(), epochs=2000, patience=15, monitor=monitor)
    loss, score = result.history["val_loss"], result.history["val_score"]
    if monitor == "both":
        records = np.stack(
            [loss == np.minimum.accumulate(loss), score == np.maximum.accumulate(score)]
        )
        best, last_gain = (np.flatnonzero(r)[-1] for r in (records.all(0), records.any(0)))
    else:
        best = last_gain = loss.argmin() if monitor == "loss" else np.lexsort((loss, -score))[0]
    assert (result.best_epoch, len(loss)) == (best, last_gain + 16)

    logits = train.predict(Noisy(), result.variables, DATA.graph)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, DATA.labels)
    assert_close(losses[DATA.val_mask].mean(), loss[best])
    assert np.abs(result.variables["batch_stats"]["BatchNorm_0"]["mean"]).max() > 0.01


def test_the_seed_alone_decides_the_result(monkeypatch):
    first = fit(Noisy(), seed=3)
    monkeypatch.setattr(loop, "_SECONDS_PER_CALL", 0)  # a slow machine: one epoch a call
    chex.assert_trees_all_equal(fit(Noisy(), seed=3), first)
    assert fit(Noisy(), seed=4).history["train_loss"][0] != first.history["train_loss"][0]


def test_other_labels_are_never_read():
    scrambled = np.where(DATA.test_mask, -999, DATA.labels)
    chex.assert_trees_all_equal(fit(Noisy(), labels=scrambled), fit(Noisy()))


def test_later_runs_are_not_compiled_again(caplog):
    def compiles(**changes):
        caplog.clear()
        with jax.log_compiles():
            fit(Linear(4), **changes)
        return caplog.text.count("Compiling")

    assert compiles(epochs=1) > 0
    assert compiles(seed=1, epochs=600, patience=None) == 0


def test_several_labels_a_node():
    labels = DATA.graph.nodes[:, :3] > 0
    model = gnnjax.nn.GAT(3, heads=2, residual=True)
    graph = gnnjax.make_graph(DATA.graph.nodes, [], [])
    result = fit(model, graph=graph, labels=labels, train_mask=~DATA.val_mask, monitor="loss")
    logits = np.asarray(train.predict(model, result.variables, graph))[DATA.val_mask]
    truth = labels[DATA.val_mask]
    f1 = 2 * ((logits > 0) & truth).sum() / ((logits > 0).sum() + truth.sum())
    loss = np.logaddexp(0, np.where(truth, -logits, logits)).mean()
    best = {name: values[result.best_epoch] for name, values in result.history.items()}
    assert_close((best["val_score"], best["val_loss"]), (f1, loss))
    assert f1 > 0.85


def test_an_optimizer_with_a_line_search():
    losses = fit(Linear(), optimizer=optax.lbfgs(), epochs=8).history["train_loss"]
    assert losses[-1] < losses[0] / 10


def test_an_unhashable_module():
    class Scaled(nn.Module):
        factors: np.ndarray

        @nn.compact
        def __call__(self, graph):
            return nn.Dense(3)(graph.nodes * self.factors)

    assert fit(Scaled(np.ones((1, 8), np.float32))).history["val_score"].max() > 0.8


def test_an_nnx_module():
    class Network(nnx.Module):
        def __init__(self, rngs):
            self.dense = nnx.Linear(8, 3, rngs=rngs)

        def __call__(self, graph):
            return self.dense(graph.nodes)

    assert fit(nnx.bridge.to_linen(Network)).history["val_score"].max() > 0.8


def test_a_nan_loss_stops_the_run():
    with pytest.raises(FloatingPointError, match=r"loss became .* in epoch \d: lower the learning"):
        fit(Linear(), optimizer=optax.sgd(3e38), epochs=10**6, patience=None)


def test_progress_goes_to_standard_error(capsys):
    fit(Linear(), progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "/40" in err


def test_roc_auc_equals_scikit_learns_with_ties_and_a_mask():
    rng = np.random.default_rng(0)
    logits, labels, mask = (
        np.float32(rng.integers(4, size=(200, 2))),
        rng.integers(2, size=200),
        rng.random(200) < 0.5,
    )
    expected = sklearn.metrics.roc_auc_score(labels[mask], np.diff(logits)[mask, 0])
    assert_close(train.roc_auc(logits, labels, mask=mask), expected)
    assert np.isnan(train.roc_auc(logits, labels, mask=labels == 1))
    result = fit(Linear(2), labels=np.int32(DATA.labels == 1), metric="roc_auc")
    margins = np.diff(train.predict(Linear(2), result.variables, DATA.graph))[DATA.val_mask, 0]
    expected = sklearn.metrics.roc_auc_score(DATA.labels[DATA.val_mask] == 1, margins)
    assert_close(result.history["val_score"][result.best_epoch], expected)


def test_metrics_do_not_hide_nan_or_an_empty_mask():
    logits, labels = np.array([[1.0, 0.0], [np.nan, 0.0]]), np.array([0, 0])
    assert train.accuracy(logits, labels, mask=np.array([True, False])) == 1
    assert np.isnan(train.accuracy(logits, labels))
    assert np.isnan(train.accuracy(logits, labels, mask=np.zeros(2, bool)))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"train_mask": np.zeros(120, bool)}, ValueError, "train_mask is empty"),
        ({"val_mask": np.arange(120)}, TypeError, "val_mask .* boolean"),
        ({"val_mask": np.ones(7, bool)}, ValueError, "val_mask .*N=120"),
        ({"labels": DATA.labels / 1}, TypeError, "labels .* integer"),
        ({"labels": DATA.labels + 1}, ValueError, "is 3, but the model gives only 3 logits"),
        ({"labels": DATA.labels - 1}, ValueError, "is -1, but a node in train_mask needs a class"),
        ({"labels": np.ones((120, 2))}, ValueError, "labels has 2 columns for 3 logits"),
        ({"labels": np.full((120, 3), 2)}, ValueError, "needs zeros and ones"),
        ({"graph": DATA.graph._replace(nodes=DATA.graph.nodes * np.nan)}, ValueError, "is NaN"),
        (
            {"graph": DATA.graph._replace(senders=DATA.graph.senders + 1)},
            ValueError,
            "out of range",
        ),
        ({"monitor": "acc"}, ValueError, "unknown monitor 'acc'"),
        ({"epochs": 0}, ValueError, "epochs must be at least 1"),
        ({"optimizer": optax.adam}, TypeError, "optimizer must be an optax optimizer"),
        ({"model": Linear}, TypeError, "model must be an instance"),
    ],
)
def test_bad_input(unchecked, change, error, message):
    with pytest.raises(error, match=message):
        fit(**{"model": Linear()} | change)


def test_an_nnx_module_is_taken_as_it_is_also_on_a_mesh():
    class Network(nnx.Module):
        def __init__(self, rngs):
            self.layer = gnnjax.nnx.GATLayer(8, 3, rngs=rngs)

        def __call__(self, graph):
            return self.layer(graph)

    network, mesh = Network(nnx.Rngs(0)), jax.make_mesh((2,), ("devices",))
    before = network(DATA.graph).nodes
    alone, spread = (fit(network, epochs=5, optimizer=optax.sgd(0.5), mesh=m) for m in (None, mesh))
    assert_close(spread, alone, 1e-4)
    assert_close(train.predict(network, None, DATA.graph), before)
    gnnjax.nnx.load(network, alone.variables)
    assert_close(train.predict(network, alone.variables, DATA.graph), network(DATA.graph).nodes)
    assert alone.history["train_loss"][-1] < alone.history["train_loss"][0]
