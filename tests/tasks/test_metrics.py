"""Each metric against scikit-learn or its definition, with ties and a mask."""

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.stats
import sklearn.metrics as reference

from gnnjax import tasks
from tests.support import assert_close

RNG = np.random.default_rng(0)
MASK = RNG.random(300) < 0.7
MARGINS, BINARY = np.float32(RNG.integers(12, size=(300, 1))), RNG.integers(2, size=300)
LOGITS, CLASSES = np.float32(RNG.normal(size=(300, 5))), RNG.integers(4, size=300)
SEVERAL, VALUES = RNG.integers(2, size=(300, 5)), np.float32(RNG.normal(3, 2, size=(300, 5)))


def mrr(labels, margins):
    negatives = margins[labels == 0, 0]
    ranks = [scipy.stats.rankdata(-np.append(x, negatives))[0] for x in margins[labels == 1, 0]]
    return np.mean(1 / np.array(ranks))


def hits_at_20(labels, margins):
    return np.mean(margins[labels == 1, 0] > np.sort(margins[labels == 0, 0])[-20])


@pytest.mark.parametrize(
    ("name", "outputs", "labels", "expected"),
    [
        ("roc_auc", MARGINS, BINARY, reference.roc_auc_score),
        ("average_precision", MARGINS, BINARY, reference.average_precision_score),
        ("mrr", MARGINS, BINARY, mrr),
        ("hits@20", MARGINS, BINARY, hits_at_20),
        (
            "macro_f1",
            LOGITS,
            CLASSES,
            lambda y, x: reference.f1_score(y, x.argmax(1), average="macro"),
        ),
        ("macro_f1", LOGITS, SEVERAL, lambda y, x: reference.f1_score(y, x > 0, average="macro")),
        ("rmse", LOGITS, VALUES, reference.root_mean_squared_error),
        ("mae", LOGITS, VALUES, reference.mean_absolute_error),
        ("r2", LOGITS, VALUES, reference.r2_score),
    ],
)
def test_a_metric_is_right_and_hides_no_nan(name, outputs, labels, expected):
    metric = jax.jit(tasks.METRICS[name])
    hidden = np.where(MASK[:, None], outputs, np.nan)
    assert_close(metric(hidden, labels, MASK), expected(labels[MASK], outputs[MASK]))
    assert np.isnan(metric(hidden, labels, np.ones(300, bool)))
    assert np.isnan(metric(outputs, labels, np.zeros(300, bool)))


def test_a_missing_value_is_left_out():
    gaps = np.where(MASK[:, None] | (np.arange(5) > 0), VALUES, np.nan)
    each = np.abs(LOGITS - VALUES).mean(axis=0)
    each[0] = np.abs(LOGITS - VALUES)[MASK, 0].mean()
    assert_close(tasks.mae(LOGITS, gaps), each.mean())


@pytest.mark.parametrize("spread", [100, 10**7])
@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_errors_of_large_values(dtype, spread):
    labels = (1.7e9 + spread * np.arange(4)).astype(dtype)
    assert tasks.rmse(labels + 5.0, labels) == tasks.mae(labels + 5.0, labels) == 5
    assert tasks.r2(labels + 5.0, labels) == pytest.approx(1 - 25 / labels.var())
    assert tasks.average_precision(1.7e9 + np.arange(2.0)[:, None], np.arange(2)) == 1


@pytest.mark.parametrize("score", [tasks.r2, jax.jit(tasks.r2)])
def test_a_constant_target_has_no_r2(score):
    for count in (3, 7, 100):
        assert np.isnan(score(np.zeros(count), np.full(count, 0.1)))
