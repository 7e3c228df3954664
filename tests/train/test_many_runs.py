import re
from unittest import mock

import jax
import numpy as np
import optax
import pytest

import gnnjax
from gnnjax import train
from gnnjax.train._engine import loop
from gnnjax.train._runs.planner import Planner
from tests.support import assert_close

DATA = gnnjax.data.generate(num_nodes=80, num_features=6)
OTHER = gnnjax.data.split(DATA, fractions=(0.3, 0.4, 0.3))
SPLITS = [DATA, OTHER, DATA]


def sgd(learning_rate, weight_decay):
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(learning_rate, 0.9))


TUNABLE = optax.inject_hyperparams(sgd)(0.0, 0.0)


def fit_many(model, settings, **options):
    masks = {
        f"{p}_mask": np.stack([getattr(d, f"{p}_mask") for d in SPLITS]) for p in ("train", "val")
    }
    options = {
        "seeds": [0, 1, 2],
        "optimizer": TUNABLE,
        "group_size": 3,
        "progress": False,
    } | options
    return train.fit_many(model, DATA.graph, DATA.labels, **masks, settings=settings, **options)


@pytest.mark.parametrize(
    ("model", "own"),
    [
        (gnnjax.nn.GAT(4, heads=2), {"attention_dropout": [0.0, 0.3, 0.6]}),
        (gnnjax.nn.ACMP(4, width=4), {"beta": [0, 0.02, 0.05], "t1": [1.0, 0.5, 2.0]}),
        (gnnjax.nn.GraphBert(4, width=4, depth=1), {"dropout": [0.0, 0.3, 0.6]}),
    ],
    ids=["gat", "acmp", "graph-bert"],
)
def test_a_vmapped_run_equals_the_same_run_alone(model, own):
    rates = {"learning_rate": [0.0, 0.1, 0.05], "weight_decay": [0, 0.01, 0]}
    options = {"epochs": 12, "patience": 3, "monitor": "loss", "progress": False}
    if isinstance(model, gnnjax.nn.GraphBert):
        options["inputs"] = {"context": gnnjax.graph_bert.context(DATA.graph, size=2)}
    fits = fit_many(model, own | rates, **options)
    assert [len(each.history["val_loss"]) for each in fits] == [4, 12, 12]
    alone = train.fit(
        model.clone(**{name: values[1] for name, values in own.items()}),
        DATA.graph,
        DATA.labels,
        train_mask=OTHER.train_mask,
        val_mask=OTHER.val_mask,
        optimizer=sgd(0.1, 0.01),
        seed=1,
        **options,
    )
    assert_close(fits[1], alone, 1e-4)


def test_a_failed_run_and_bad_settings_are_named():
    model = gnnjax.nn.GAT(4, heads=1)
    with pytest.raises(FloatingPointError, match=r"run 1: .* became"):
        fit_many(model, {"learning_rate": [0.1, 1e30, 0.1]}, epochs=5)
    for settings, message in [
        ({"dropout": [0, 0.5, 1.5]}, r"dropout must be a number in \[0, 1\), got 1.5"),
        ({"dropout": [0.1]}, "must list 3 numbers"),
        ({"momentum": [0, 0, 0]}, "momentum is neither a field"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_many(model, settings)


def planned(count, **settings):
    planner, recipe = Planner(progress=False), train.Recipe("gat").replace({"heads": 1} | settings)
    return [planner.plan(recipe, DATA, seed, [DATA])[0] for seed in range(count)]


def test_groups_are_sized_by_the_devices_memory():
    jobs = planned(8)
    assert loop.count_runs_that_fit(jobs, 1) == 1
    alone = loop.count_runs_that_fit(jobs[:1], 10**9)
    assert loop.count_runs_that_fit(jobs[:1], 2 * 10**9) == pytest.approx(2 * alone, rel=0.01)
    assert loop.count_runs_that_fit(jobs, 10**9) == pytest.approx(alone, rel=0.5)


@pytest.mark.parametrize(("most", "expected"), [(8, 4), (2, 2), (0, 1)])
def test_a_group_that_the_compiler_refuses_is_halved(monkeypatch, most, expected):
    def lower_as_a_tpu(group, _):
        lowered = mock.Mock()
        usage = lowered.compile.return_value.memory_analysis.return_value
        usage.temp_size_in_bytes = usage.output_size_in_bytes = usage.argument_size_in_bytes = 1
        if group.runs_per_device > most:
            lowered.compile.side_effect = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: hbm")
        return lowered

    monkeypatch.setattr(loop, "_lower_group", lower_as_a_tpu)
    jobs = planned(1) * 9 * jax.local_device_count()
    assert loop.count_runs_that_fit(jobs, 10**12) == expected


@pytest.mark.parametrize("settings", [{}, {"batch_size": 16, "fanout": [2, 2]}])
def test_small_runs_are_sized_and_trained_by_one_compile(settings, caplog):
    jobs = planned(3, epochs=2, **settings)
    with jax.log_compiles():
        assert loop.count_runs_that_fit(jobs, 10**9) > 3
        assert len(list(loop.train_jobs(jobs, 3, False))) == 3
    steps = re.findall(r"XLA compilation of jit\(map_over_runs", caplog.text)
    assert len(steps) == 1


def test_consistency_adds_its_formula_to_the_loss():
    model = gnnjax.nn.GAT(4, heads=1)
    masks = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask, "progress": False}
    plain, both = (
        train.fit(
            model, DATA.graph, DATA.labels, **masks, optimizer=optax.sgd(0), epochs=1, consistency=c
        )
        for c in (None, train.Consistency(3.0, 0.25))
    )
    logits = train.predict(model, plain.variables, DATA.graph)
    expected = 3 * ((jax.nn.softmax(logits) - jax.nn.softmax(4 * logits)) ** 2).sum(1).mean()
    assert_close(both.history["train_loss"][0] - plain.history["train_loss"][0], expected)
