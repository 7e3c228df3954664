import dataclasses

import numpy as np
import optax
import pytest

import gnnjax
from gnnjax import train
from gnnjax.train import _features
from gnnjax.train._planner import optimizer_of
from tests.support import assert_close


def test_a_data_set_changes_only_what_it_names():
    cora, pubmed = train.recipe("gat", "cora"), train.recipe("gat", "pubmed")
    assert pubmed.settings == cora.settings | {"output_heads": 8}
    assert (cora.monitor, pubmed.monitor, pubmed.patience) == ("both", "loss", 100)
    assert not train.recipe("gat", "my own graph").normalize_features


@pytest.mark.parametrize("width", [3, 100], ids=["dense", "sparse"])
def test_normalising_keeps_zero_rows(width):
    features = np.zeros((3, width), np.float32)
    features[0, :2], features[2, 2] = (1, -3), 5
    recipe = train.Recipe("gat", normalize_features=True)
    nodes = _features.preprocess(recipe, gnnjax.make_graph(features, [], []), {}).nodes
    assert isinstance(nodes, gnnjax.graph.SparseFeatures) == (width == 100)
    expected = np.array([[0.25, -0.75, 0], [0, 0, 0], [0, 0, 1]])
    assert_close(gnnjax.ops.project(nodes, np.eye(width, 3)), expected)


def test_weight_decay_joins_the_gradient_before_adam():
    optimizer = optimizer_of("adam", 2)
    params = {"kernel": np.float32(2)}
    state = optax.tree_utils.tree_set(optimizer.init(params), learning_rate=0.1, weight_decay=5e-4)
    for expected in (-0.1, -0.05, 0):  # along the cosine; AdamW would start at -1e-4
        step, state = optimizer.update(dict.fromkeys(params, np.float32(0)), state, params)
        assert_close(step, {"kernel": expected})


def test_an_unknown_setting_is_named():
    with pytest.raises(ValueError, match=r"unknown gat setting 'head'; choose from .*heads"):
        train.run(train.Recipe("gat", settings={"head": 2}), gnnjax.data.load("generated"))


def test_a_recipe_extends_another_on_each_data_set():
    base, extended = (train.recipe("acmp", "texas", name=name) for name in ("paper", "paper-gat"))
    assert extended.settings["coupling"] == "gat"
    assert extended.settings["beta"] == base.settings["beta"]


@pytest.mark.slow
def test_acmp_learns_texas(real_data):
    real_data("geom-gcn")
    run = train.run(
        train.recipe("acmp", "texas").replace({"epochs": 60}),
        gnnjax.data.load("texas"),
        progress=False,
    )
    assert run.val > 0.8


@pytest.mark.slow
def test_gat_learns_cora(real_data):
    real_data("planetoid")
    recipe = dataclasses.replace(train.recipe("gat", "cora"), epochs=200)
    run = train.run(recipe, gnnjax.data.load("cora"), progress=False)
    assert run.val > 0.78
    assert run.test > 0.80
