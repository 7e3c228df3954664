import dataclasses

import flax.linen as nn
import pytest

import gnnjax
from gnnjax import train
from tests.support import assert_close


def test_a_data_set_changes_only_what_it_names():
    cora, pubmed = train.recipe("gat", "cora"), train.recipe("gat", "pubmed")
    assert pubmed.settings == cora.settings | {"output_heads": 8}
    assert (cora.monitor, pubmed.monitor, pubmed.patience) == ("both", "loss", 100)
    assert not train.recipe("gat", "my own graph").normalize_features


class Idle(nn.Module):
    """Its one parameter has no gradient, so only weight decay moves it."""

    num_classes: int

    @nn.compact
    def __call__(self, graph):
        idle = self.param("idle", nn.initializers.constant(2.0), ())
        return graph.nodes[:, : self.num_classes] + 0 * idle


def test_weight_decay_joins_the_gradient_before_adam():
    recipe = train.Recipe(
        Idle, learning_rate=0.1, weight_decay=5e-4, schedule="cosine", epochs=2, monitor="last"
    )
    run = train.run(recipe, gnnjax.data.generate(num_nodes=60), progress=False)
    # The steps follow the cosine; AdamW's first would be 1e-4.
    assert_close(run.fit.variables["params"]["idle"], 2 - 0.1 - 0.05, 1e-4)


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


def test_a_field_of_the_recipe_is_refused_as_a_setting():
    with pytest.raises(ValueError, match="epochs is a field of the recipe"):
        train.Recipe("gat", settings={"epochs": 5}).check()
