"""What is kept of a run whose loss stops being finite."""

import chex
import flax.linen as nn
import jax.numpy as jnp
import optax
import pytest

import gnnjax
from gnnjax import train
from tests.train.linear import LINEAR, Linear

DATA = gnnjax.data.generate(num_nodes=60, num_features=4)
MASKS = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask, "progress": False}


class Fragile(nn.Module):
    """Its logits turn NaN once it has counted `lasts` updates, or at once for some seeds."""

    num_classes: int
    lasts: int = 20
    unlucky: float = 0.0

    @nn.compact
    def __call__(self, graph, train):
        doomed = self.param("luck", nn.initializers.uniform(1.0), ()) < self.unlucky
        steps = self.variable("count", "steps", jnp.zeros, ())
        if train:
            steps.value += 1
        return Linear(self.num_classes)(graph) * jnp.where(
            doomed | (steps.value > self.lasts), jnp.nan, 1
        )


def test_a_late_failure_keeps_the_best_epoch_and_an_early_one_the_other_runs(tmp_path, caplog):
    recipe = LINEAR.replace({"model": Fragile})
    run, sound = (train.run(recipe.replace({"epochs": n}), DATA, progress=False) for n in (99, 20))
    assert "train_loss became NaN in epoch 20" in run.failure
    assert run.failure in caplog.text
    chex.assert_trees_all_equal(run.fit, sound.fit)
    with pytest.raises(FloatingPointError) as caught:
        train.fit(Fragile(4), DATA.graph, DATA.labels, **MASKS, optimizer=optax.sgd(0.1))
    assert len(caught.value.fit.history["val_loss"]) == 20

    ended, recipe = {}, recipe.replace({"unlucky": 0.5, "epochs": 9})
    with pytest.raises(FloatingPointError, match=r"seed \d: train_loss became NaN in epoch 0"):
        train.run_many(
            recipe,
            [DATA] * 4,
            seeds=range(4),
            out=tmp_path,
            finished=ended.__setitem__,
            progress=False,
        )
    assert 0 < len(ended) < 4
    best = max(sorted(ended.items()), key=lambda item: item[1].val)[1]
    chex.assert_trees_all_equal(
        train.Predictor.load(tmp_path, model=Fragile).variables, best.fit.variables
    )
