"""Recipes, searches and saved runs with a module and a task of the user's own."""

import dataclasses

import flax.linen as nn
import numpy as np
import pytest

import gnnjax
from gnnjax import tasks, train
from tests.support import assert_close


class Mine(nn.Module):
    num_classes: int
    width: int = 4
    dropout: float = 0.1

    @nn.compact
    def __call__(self, graph, train):
        hidden = nn.Dropout(self.dropout, deterministic=not train)(
            nn.Dense(self.width)(graph.nodes)
        )
        return nn.Dense(self.num_classes)(hidden)


DATA = gnnjax.data.generate(num_nodes=80, num_features=4)
NUMBERS = dataclasses.replace(DATA, labels=500 * DATA.graph.nodes[:, 0], regression=True)


def test_an_own_module_and_task_are_searched_saved_and_loaded(tmp_path):
    task = tasks.Values(loss=lambda x, y: abs(x - y))
    changes = {"model": Mine(1, width=6), "task": task, "epochs": 30, "learning_rate": 1e-4}
    recipe = train.recipe("gat", NUMBERS).replace(changes)
    search = train.tune(recipe, [NUMBERS] * 2, trials=7, out=tmp_path / "search", progress=False)
    complete = [trial.val for trial in search.trials if trial.state == "complete"]
    assert all(t.scores[0] > min(complete) for t in search.trials if t.state == "pruned")
    found = train.Recipe.load(tmp_path / "search/recipe.toml", model=Mine, task=task)
    runs = train.run_many(
        found, [NUMBERS] * 2, seeds=[1000, 1001], out=tmp_path / "run", progress=False
    )
    assert np.mean([run.val for run in runs]) == pytest.approx(min(complete), rel=1e-3)
    assert min(complete) < complete[0] / 2

    loaded = train.Predictor.load(tmp_path / "run", model=Mine, task=task)
    kept = min(runs, key=lambda run: run.val).predictor
    assert_close(loaded.predict(NUMBERS).values, kept.predict(NUMBERS).values, 0)
    with pytest.raises(ValueError, match="a model of your own, Mine; load it from Python"):
        train.Predictor.load(tmp_path / "run")
    with pytest.raises(ValueError, match="made with Mine, and not with Dense"):
        train.Predictor.load(tmp_path / "run", model=nn.Dense, task=task)


def test_an_own_module_gets_features_stored_as_they_were():
    mostly_zero = DATA.graph._replace(nodes=np.eye(80, dtype=np.float32))
    recipe = train.recipe("gat").replace({"model": Mine, "epochs": 2, "structure": False})
    run = train.run(recipe, dataclasses.replace(DATA, graph=mostly_zero), progress=False)
    assert run.fit.variables["params"]["Dense_0"]["kernel"].shape == (80, 4)
