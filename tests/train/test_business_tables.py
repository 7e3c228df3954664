"""A default run on a table: values beyond the training range, and rare classes."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.metrics

import gnnjax
from gnnjax import train
from gnnjax.graph._sparse import dense, to_matrix
from gnnjax.train._preprocess import Preprocessor
from gnnjax.train._recipes import make_preprocess_options
from tests.cli.commands import command
from tests.support import assert_close
from tests.train.linear import LINEAR, dataset

COUNT = 400
DAYS = 19700 + np.arange(COUNT) % 181
# A date, a constant, a count that was only ever 0 or 1, and an amount that is mostly zero.
COLUMNS = np.column_stack([DAYS, np.full(COUNT, 2024), DAYS % 2, DAYS % 7 * (DAYS % 5 == 0)])


def hold(kind, matrix):
    """A data set with that matrix as features of that kind, and a function that finds them."""
    ring = (np.arange(COUNT), np.roll(np.arange(COUNT), 1))
    if kind == "typed":
        nodes, edges = {"a": matrix, "b": COUNT}, {("a", "to", "b"): ring}
        return gnnjax.data.from_relations(nodes, edges), lambda x: x.nodes
    if kind == "edges":
        graph = gnnjax.make_graph(np.ones((COUNT, 1)), *ring, weights=matrix)
    else:
        store = scipy.sparse.csr_array if kind == "sparse" else np.asarray
        graph = gnnjax.make_graph(store(matrix), *ring)
    data = gnnjax.data.Dataset(graph, np.zeros(COUNT, int), *np.ones((3, COUNT), bool))
    return data, lambda x: x.edges if kind == "edges" else x.nodes


@pytest.mark.parametrize("kind", ["dense", "sparse", "typed", "edges"])
@pytest.mark.parametrize("later", [COLUMNS + 365, -1e6 * COLUMNS, 0 * COLUMNS])
def test_later_values_end_near_the_training_range_in_their_order(kind, later):
    recipe = train.Recipe("gat", standardize_features=True, settings={"use_edges": kind == "edges"})
    data, find = hold(kind, COLUMNS.astype(float))
    fitted, ready = Preprocessor.fit_transform(make_preprocess_options(recipe), data)
    seen = dense(to_matrix(find(ready.graph)))[:COUNT, :4]
    assert_close(seen[:, 0], (DAYS - DAYS.mean()) / DAYS.std(), 1e-4)
    found = find(fitted.transform(hold(kind, later.astype(float))[0]).graph)
    found = dense(to_matrix(found))[:COUNT, :4]
    margins = 0.0501 * np.ptp(seen, axis=0)
    assert (found >= seen.min(axis=0) - margins).all()
    assert (found <= seen.max(axis=0) + margins).all()
    assert (np.diff(found[np.argsort(later[:, 0]), 0]) >= 0).all()


@pytest.mark.parametrize("in_one_table", [False, True])
def test_next_years_rows_are_predicted_as_this_years_last(tmp_path, in_one_table):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=COUNT)
    labels = signal + (DAYS - DAYS.mean()) / 150 + rng.normal(size=COUNT) > 0
    data = dataset(np.column_stack([signal, DAYS]), labels)

    def dated(days):
        nodes = np.column_stack([signal, np.where(data.test_mask, days, DAYS)])
        return dataclasses.replace(data, graph=gnnjax.make_graph(nodes, [], []))

    later = dated(DAYS + 3650)
    train.run(LINEAR, later if in_one_table else data, out=tmp_path, progress=False)
    predictor = train.Predictor.load(tmp_path, model=LINEAR.model)
    found, last = (predictor.predict(x).probabilities for x in (later, dated(DAYS.max())))
    assert np.abs(found - last).max() < 0.05
    assert sklearn.metrics.roc_auc_score(labels[data.test_mask], found[data.test_mask, 1]) > 0.7


def with_a_rare_class(kind="binary"):
    rng = np.random.default_rng(0)
    is_rare, is_odd = np.arange(3000) % 50 == 0, np.arange(3000) % 2
    nodes = rng.normal(size=(3000, 2)) + np.column_stack([2 * is_rare, 3 * is_odd])
    labels = {
        "binary": is_rare,
        "first": ~is_rare,
        "three": np.where(is_rare, 2, is_odd),
        "several": np.column_stack([is_odd, is_rare]),
    }
    return dataset(nodes, labels[kind])


@pytest.mark.parametrize(
    ("kind", "metric", "rare"),
    [
        ("binary", "average_precision", 1),
        ("first", "average_precision", 0),
        ("three", "macro_f1", 2),
        ("several", "average_precision", 1),
    ],
)
def test_a_rare_class_gets_a_metric_and_a_threshold_that_everything_uses(
    tmp_path, kind, metric, rare
):
    data = with_a_rare_class(kind)
    run = train.run(LINEAR, data, out=tmp_path / "run", progress=False)
    assert run.metric == metric
    assert run.per_class[rare]["recall"] > 0
    found = train.Predictor.load(tmp_path / "run", model=LINEAR.model).predict(data)
    assert found.thresholds == run.predictor.thresholds

    said = found.labels
    if kind == "several":
        said = [[0 in row, 1 in row] for row in said]
    else:
        found.save(tmp_path / "out.csv")
        assert pd.read_csv(tmp_path / "out.csv").label.tolist() == said
    true, said = data.labels[data.test_mask], np.array(said, int)[data.test_mask]
    expected = sklearn.metrics.precision_recall_fscore_support(true, said)
    assert_close(
        [run.per_class[rare][x] for x in ("precision", "recall")], [*np.array(expected)[:2, rare]]
    )
    assert run.test_scores["macro_f1"] == pytest.approx(expected[2].mean(), abs=1e-5)

    if kind != "three":
        is_rare = data.labels[:, 1] if kind == "several" else data.labels == rare
        is_rare, scores = is_rare[data.val_mask], found.probabilities[data.val_mask, rare]
        precision, recall, _ = sklearn.metrics.precision_recall_curve(is_rare, scores)
        best = (2 * precision * recall / (precision + recall + 1e-12)).max()
        reached = sklearn.metrics.f1_score(is_rare, scores > found.thresholds[rare])
        assert reached == pytest.approx(best)
    if kind in ("binary", "first"):
        expected = sklearn.metrics.average_precision_score(is_rare, scores)
        assert run.val == pytest.approx(expected, abs=1e-4)


def test_the_test_labels_choose_neither_the_metric_nor_the_threshold():
    data = with_a_rare_class()
    without = dataclasses.replace(data, labels=np.where(data.test_mask, 0, data.labels))
    first, second = (train.run(LINEAR, each, progress=False) for each in (data, without))
    assert (first.metric, first.predictor.thresholds) == (
        second.metric,
        second.predictor.thresholds,
    )
    assert np.isnan(second.test)


@pytest.mark.parametrize("changes", [{"name": "cora"}, {"metric": "accuracy"}])
def test_a_named_data_set_and_a_chosen_metric_stay(changes):
    run = train.run(LINEAR, dataclasses.replace(with_a_rare_class(), **changes), progress=False)
    assert (run.metric, run.predictor.thresholds) == ("accuracy", None)


def test_a_search_keeps_the_metric_that_it_began_with(tmp_path, monkeypatch):
    data, recipe = with_a_rare_class(), LINEAR.replace({"epochs": 2})

    def search(folder, trials):
        return train.tune(recipe, [data], trials=trials, out=tmp_path / folder, progress=False)

    with monkeypatch.context() as earlier:
        earlier.setattr("gnnjax.train._runs.rare_classes._RARE_BELOW", 0)
        search("old", 1)
    search("new", 1)
    assert (search("old", 2).metric, search("new", 2).metric) == ("accuracy", "average_precision")


def test_the_command_line_shows_the_threshold(tmp_path, capsys):
    data = with_a_rare_class()
    names = np.where(data.labels, "fraud", "ok")
    nodes = pd.DataFrame({"id": range(3000), "x": data.graph.nodes[:, 0], "y": names})
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    (tmp_path / "edges.csv").write_text("source,target\n0,1\n")
    flags = ["--edges", tmp_path / "edges.csv", "--nodes", tmp_path / "nodes.csv", "--label", "y"]
    flags += ["--set", "epochs=3", "--set", "hidden=[]"]
    result = json.loads(command(capsys, "train", "gcn", *flags, "--json")[0])
    threshold = result["thresholds"][0]["fraud"]
    assert f"by class: fraud {threshold:.3g}" in command(capsys, "train", "gcn", *flags)[0]
