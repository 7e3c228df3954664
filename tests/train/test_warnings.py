"""Scores and labels that would mislead are flagged."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics

import gnnjax
from gnnjax import train
from tests.support import assert_close
from tests.train.linear import LINEAR, dataset

RNG = np.random.default_rng(0)


def test_a_rare_class_is_flagged_and_can_be_weighed(caplog):
    fraud = np.arange(1000) % 25 == 0
    data = dataset(RNG.normal(size=(1000, 1)) + fraud[:, None], fraud)
    run = train.run(LINEAR, dataclasses.replace(data, metric="accuracy"), progress=False)
    assert run.baseline == pytest.approx(0.96)
    assert "no better than always predicting the majority class" in caplog.text

    caplog.clear()
    data = dataclasses.replace(data, metric="average_precision")
    run = train.run(
        LINEAR.replace({"class_weights": "balanced", "monitor": "loss"}), data, progress=False
    )
    assert not caplog.text
    said = np.array(run.predictor.predict(data).labels)[data.test_mask]
    expected = sklearn.metrics.precision_recall_fscore_support(data.labels[data.test_mask], said)
    assert_close(
        np.array([list(x.values()) for x in run.per_class.values()]).T,
        np.array(expected)[[0, 1, 3]],
    )
    assert run.per_class[1]["recall"] >= 0.5


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 200, "are one class"),
        (RNG.integers(2, 9, 200) / 2, "--regression"),
        (RNG.geometric(0.1, 200), "--regression"),
        (RNG.integers(12, size=200), None),
    ],
)
def test_labels_that_are_no_classes_are_flagged(caplog, labels, message):
    nodes = pd.DataFrame({"id": range(200), "x": RNG.normal(size=200), "y": labels})
    data = gnnjax.data.read(pd.DataFrame({"source": [0], "target": [1]}), nodes, label="y")
    caplog.clear()
    with pytest.raises(FloatingPointError):  # the warning comes before training does
        train.run(LINEAR.replace({"learning_rate": np.inf}), data, progress=False)
    assert message in caplog.text if message else not caplog.text
