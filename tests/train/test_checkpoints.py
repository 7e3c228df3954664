"""Interrupted training goes on from its checkpoint, and only from its own."""

import chex
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gnnjax
from gnnjax import ops, tasks, train
from gnnjax.train._engine import Checkpoint, loop

DATA = gnnjax.data.generate(num_nodes=60, num_features=4)
MASKS = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask, "progress": False}


def network(slope):
    class Network(nn.Module):
        @nn.compact
        def __call__(self, graph):
            rows = nn.Dense(4)(graph.nodes)
            return ops.aggregate(graph, lambda x, *_: jnp.maximum(x, slope * x), sender=rows)

    return Network()


def test_a_checkpoint_resumes_only_the_job_that_wrote_it(tmp_path):
    def fit(slope=0.1, peak=1e-4, nodes=DATA.graph.nodes, scale=1, **options):
        table = np.linspace(0, 1e-4, 5000, dtype=np.float32)
        table[3000] = peak
        loss = optax.softmax_cross_entropy_with_integer_labels
        options = {
            "epochs": 4,
            "patience": 3,
            "task": tasks.Classes(loss=lambda *x: scale * loss(*x)),
        } | options
        optimizer = optax.sgd(lambda step: jnp.asarray(table)[step])
        given = (network(slope), DATA.graph._replace(nodes=nodes), DATA.labels)
        return train.fit(
            *given, **MASKS, optimizer=optimizer, checkpoint=tmp_path / "state", **options
        )

    first = fit()
    chex.assert_trees_all_equal(fit(), first)
    odd_rows = DATA.graph.nodes + np.float32(np.arange(60) % 2)[:, None]
    for change in ({"slope": 0.2}, {"peak": 0.1}, {"nodes": odd_rows}, {"scale": 2}):
        with pytest.raises(ValueError, match="belongs to a fit with another"):
            fit(**change)
    for change in ({"epochs": 3}, {"patience": 1}):
        with pytest.raises(ValueError, match="has run 4 epochs"):
            fit(**change)
    assert len(fit(epochs=6).history["val_loss"]) == 6


def test_interrupted_pretraining_goes_on(tmp_path, monkeypatch):
    recipe = train.recipe("graph-bert").replace(
        {"depth": 1, "pretrain_epochs": 4, "pretrain": ["attributes"] * 2}
    )
    whole, ends = train.run_pretraining(recipe, DATA, progress=False), []

    def interrupt(self, state, history):
        ends.append(int(state.epoch))
        if len(ends) == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_SECONDS_PER_CALL", 0)
    monkeypatch.setattr(Checkpoint, "save_if_due", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train.run_pretraining(recipe, DATA, out=tmp_path, progress=False)
    train.run_pretraining(recipe, DATA, out=tmp_path, progress=False)
    assert ends == [1, 2, 3, 4] * 2
    chex.assert_trees_all_equal(train.Predictor.load(tmp_path).variables, whole.variables)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("batches", [False, True])
def test_an_interrupted_fit_ends_where_an_uninterrupted_one_does(tmp_path, monkeypatch, batches):
    model, adam = gnnjax.nn.GAT(4, heads=1, dropout=0.5), optax.adam(0.02)
    sampler = gnnjax.sample.NeighborSampler(DATA.graph, fanout=(2, 2), batch_size=5)
    masks = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask, "progress": False}

    def fit(optimizer=adam, **options):
        graph = sampler if batches else DATA.graph
        return train.fit(
            model, graph, DATA.labels, **masks, optimizer=optimizer, epochs=12, **options
        )

    def interrupt(self, state, history):
        ends.append(int(state.epoch))
        if len(ends) == 5:
            raise KeyboardInterrupt

    whole, ends, path = fit(), [], tmp_path / "state"
    monkeypatch.setattr(loop, "_SECONDS_PER_CALL", 0)
    monkeypatch.setattr(Checkpoint, "save_if_due", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=path)
    chex.assert_trees_all_equal(fit(checkpoint=path), whole)
    assert ends == list(range(1, 13))  # no epoch ran twice
    for other in ({"seed": 1}, {"optimizer": optax.adam(0.03)}):
        with pytest.raises(ValueError, match="belongs to a fit with another"):
            fit(checkpoint=path, **other)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ValueError, match="state is damaged"):
        fit(checkpoint=path)


def test_a_run_is_not_resumed_with_another_loss(tmp_path):
    factor = [1.0]

    def stop(_):
        raise KeyboardInterrupt

    def loss(logits, labels):
        return factor[0] * optax.softmax_cross_entropy_with_integer_labels(logits, labels)

    recipe = train.Recipe("gcn", task=tasks.Classes(loss=loss), epochs=3)
    with pytest.raises(KeyboardInterrupt):
        train.run(recipe, DATA, out=tmp_path, callback=stop, progress=False)
    factor[0] = 2.0
    with pytest.raises(ValueError, match="belongs to a fit with another"):
        train.run(recipe, DATA, out=tmp_path, progress=False)


def test_settings_that_show_only_in_the_first_state_must_match(tmp_path):
    def fit(rate=0.01, spread=0.1, epochs=2):
        class Linear(nn.Module):
            @nn.compact
            def __call__(self, graph):
                return nn.Dense(4, kernel_init=nn.initializers.normal(spread))(graph.nodes)

        options = {"train_mask": DATA.train_mask, "val_mask": None, "progress": False}
        options["optimizer"] = optax.inject_hyperparams(optax.adam)(rate)
        options["checkpoint"] = tmp_path / "state"
        return train.fit(Linear(), DATA.graph, DATA.labels, epochs=epochs, **options)

    fit()
    for change in ({"rate": 0.1}, {"spread": 1.0}):
        with pytest.raises(ValueError, match="belongs to a fit with another"):
            fit(**change)
    assert len(fit(epochs=3).history["train_loss"]) == 3
