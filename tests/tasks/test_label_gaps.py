"""Several labels an example, of which some are missing."""

from types import SimpleNamespace

import numpy as np
import optax
import pandas as pd
import pytest
import sklearn.metrics

import gnnjax
from gnnjax import convert, data, tasks, train
from tests.support import assert_close

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=(60, 3)).astype(np.float32)
KNOWN = RNG.random((60, 3)) < 0.6
FULL = (LOGITS + 0.5 * RNG.normal(size=(60, 3)) > 0).astype(int)
LABELS, FLOATS = np.where(KNOWN, FULL, -1), np.where(KNOWN, FULL, np.nan)
GRAPHS = [gnnjax.make_graph(row[None], [], []) for row in LOGITS]


@pytest.mark.parametrize("labels", [LABELS, FLOATS])
def test_the_scores_equal_scikit_learns_on_the_known_cells(labels):
    columns = [(FULL[known, c], LOGITS[known, c]) for c, known in enumerate(KNOWN.T)]
    expected = {
        "micro_f1": sklearn.metrics.f1_score(FULL[KNOWN], LOGITS[KNOWN] > 0),
        "macro_f1": np.mean([sklearn.metrics.f1_score(y, x > 0) for y, x in columns]),
        "roc_auc": np.mean([sklearn.metrics.roc_auc_score(*x) for x in columns]),
        "average_precision": np.mean(
            [sklearn.metrics.average_precision_score(*x) for x in columns]
        ),
    }
    assert_close({name: tasks.METRICS[name](LOGITS, labels) for name in expected}, expected)


def test_the_loss_and_the_weights_leave_the_gaps_out():
    each = np.where(KNOWN, optax.sigmoid_binary_cross_entropy(LOGITS, FULL), 0)
    assert_close(tasks.Classes().losses(LOGITS, LABELS, {}), each.sum(1) / KNOWN.sum(1).clip(1))
    weights = tasks.Classes(weights="balanced").measure(tasks.Examples(np.arange(60), LABELS))
    assert_close(weights["weights"], (FLOATS == 0).sum(0) / (FLOATS == 1).sum(0))


def test_every_source_keeps_them():
    nodes = pd.DataFrame(FLOATS, columns=[*"abc"]).assign(id=range(60), x=LOGITS[:, 0])
    table = data.read(pd.DataFrame({"source": [0], "target": [1]}), nodes, label=[*"abc"])
    listed = data.from_graphs(GRAPHS, FLOATS)
    again = [convert.from_pyg(SimpleNamespace(**convert.to_pyg(x))) for x in (table, listed)]
    frames = data.read(*convert.to_pandas(table), label=[f"label_{i}" for i in range(3)])
    for found in (table, listed, frames, *again):
        assert (found.labels == LABELS).all()
        assert ((found.train_mask | found.val_mask | found.test_mask) == KNOWN.any(1)).all()
        assert [*data.describe(found)["class_sizes"].values()] == (LABELS == 1).sum(0).tolist()


def test_a_recipe_learns_from_them():
    dataset = data.split(data.from_graphs(GRAPHS, FLOATS), fractions=(0.5, 0.2, 0.3))
    run = train.run(train.recipe("gcn", dataset).replace({"epochs": 30}), dataset, progress=False)
    assert run.test_scores["roc_auc"] > 0.75
