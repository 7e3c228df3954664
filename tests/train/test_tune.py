"""Hyperparameter tuning."""

import dataclasses

import numpy as np
import pytest

import gnnjax
from gnnjax import train

DATA = gnnjax.data.generate(num_nodes=80, num_features=6)
OTHER = gnnjax.data.split(DATA, fractions=(0.3, 0.4, 0.3))


RECIPE = train.Recipe("gat", epochs=8, learning_rate=1e-4, settings={"heads": 1, "dropout": 0.1})
SPACE = {"learning_rate": (1e-3, 0.3, "log"), "dropout": (0.05, 0.5), "patience": [2, 8]}


def tune(datasets=(DATA, OTHER), **options):
    return train.tune(
        RECIPE, datasets, **{"space": SPACE, "trials": 11, "progress": False} | options
    )


@pytest.mark.slow
def test_the_search_resumes_improves_and_ignores_test_labels(tmp_path):
    whole = tune()
    assert {trial.state for trial in whole.trials} == {"complete", "pruned"}
    best = max(trial.val for trial in whole.trials if trial.state == "complete")
    assert best > whole.trials[0].val + 0.2

    noise = np.random.default_rng(0).integers(4, size=80)
    scrambled = [
        dataclasses.replace(d, labels=np.where(d.test_mask, noise, d.labels)) for d in (DATA, OTHER)
    ]
    assert len(tune(scrambled, trials=5, out=tmp_path).trials) == 5
    assert tune(scrambled, out=tmp_path) == whole

    assert train.Recipe.load(tmp_path / "recipe.toml") == whole.recipe
    runs = train.run_many(whole.recipe, [DATA, OTHER], seeds=[1000, 1001], progress=False)
    assert np.mean([run.val for run in runs]) == pytest.approx(best)
    with pytest.raises(ValueError, match="holds a hyperparameter search with another"):
        tune(out=tmp_path, seed=5)
    assert len(tune(trials=None, minutes=1e-9).trials) == 1


@pytest.mark.parametrize("group_size", [1, 4])
def test_a_diverged_trial_does_not_end_the_search(group_size):
    search = tune([DATA], space={"learning_rate": [0.05, 1e38]}, trials=8, group_size=group_size)
    assert {trial.state for trial in search.trials} == {"complete", "diverged"}
    assert search.recipe.learning_rate == 0.05


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"haeds": [1]}, "unknown gat setting"),
        ({"dropout": (0, 0.5, "log")}, "the space of dropout"),
    ],
)
def test_a_bad_space_is_named(space, message):
    with pytest.raises(ValueError, match=message):
        tune(space=space)
