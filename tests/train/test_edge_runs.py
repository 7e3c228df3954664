"""Data sets with a label for each edge: from tables, through a recipe, to saved predictions."""

import dataclasses

import chex
import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model

import gnnjax
from gnnjax import convert, data, train
from tests.cli.commands import command
from tests.support import assert_close


def make_transactions(count):
    """The flag follows mostly the amount and the channel, and partly the payer's risk."""
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": [f"a{i}" for i in range(40)], "risk": rng.normal(size=40)})
    senders, receivers = rng.integers(40, size=(2, count))
    senders[1], receivers[1] = senders[0], receivers[0]
    amounts, is_online = rng.normal(size=count), rng.random(count) < 0.5
    columns = np.column_stack([amounts, is_online, nodes["risk"].to_numpy()[senders]])
    edges = {
        "source": nodes["id"].to_numpy()[senders],
        "target": nodes["id"].to_numpy()[receivers],
        "amount": 5000 + 1000 * amounts,
        "fraud": np.where(columns @ [3, 2, 1] > 1, "yes", "no"),
        "channel": np.where(is_online, "web", "shop"),
    }
    return pd.DataFrame(edges), nodes, columns


EDGES, NODES, COLUMNS = make_transactions(1000)
FEW = EDGES[:60]


def parts_of(dataset):
    return np.select([dataset.train_mask, dataset.val_mask, dataset.test_mask], [0, 1, 2], -1)


def test_each_row_is_an_edge_and_the_label_is_no_feature():
    dataset = data.read(FEW, NODES, edge_label="fraud")
    ids = np.array(dataset.node_ids)
    assert dataset.of == "edges"
    assert ids[dataset.graph.senders].tolist() == FEW["source"].tolist()
    assert ids[dataset.graph.receivers].tolist() == FEW["target"].tolist()
    assert np.array(dataset.class_names)[dataset.labels].tolist() == FEW["fraud"].tolist()
    assert [column.name for column in dataset.schema.edge_columns] == ["amount", "channel"]
    assert_close(np.bincount(parts_of(dataset)), [36, 12, 12], 0.1)
    assert data.describe(dataset)["class_sizes"] == FEW["fraud"].value_counts().to_dict()
    assert convert.to_pyg(dataset)["edge_label"].tolist() == dataset.labels.tolist()


def test_a_column_named_weight_may_be_the_target_and_another_the_split():
    table = FEW[["source", "target"]].assign(weight=np.arange(60.0), fold=["train", "test"] * 30)
    dataset = data.read(table, NODES, edge_label="weight", regression=True, split_column="fold")
    assert dataset.graph.edges is None
    assert dataset.labels.ravel().tolist() == list(range(60))
    assert parts_of(dataset).tolist() == [0, 2] * 30


def test_an_undirected_tables_reverses_are_no_examples():
    dataset = data.read(FEW, edge_label="fraud", directed=False)
    num_reverses = (FEW["source"] != FEW["target"]).sum()
    assert dataset.labels[60:].tolist() == [-1] * num_reverses
    for each in (dataset, data.split(dataset, seed=1)):
        assert (parts_of(each) >= 0).tolist() == [True] * 60 + [False] * num_reverses
    again = data.read(FEW.drop(columns="fraud"), schema=dataset.schema)
    chex.assert_trees_all_equal(again.graph, dataset.graph)


def test_an_edge_and_its_labelled_reverse_stay_in_one_part():
    one_way = FEW[FEW["source"] < FEW["target"]]
    reverses = one_way.rename(columns={"source": "target", "target": "source"})
    dataset = data.read(pd.concat([one_way, reverses]), NODES, edge_label="fraud")
    for each in (dataset, data.split(dataset, seed=1)):
        first, second = parts_of(each).reshape(2, -1)
        assert first.tolist() == second.tolist()
        assert set(first) == {0, 1, 2}
    is_first = np.arange(len(dataset.labels)) < len(one_way)
    masks = {"train_mask": is_first, "val_mask": ~is_first, "test_mask": is_first & False}
    with pytest.raises(ValueError, match="or their reverses are"):
        train.run(train.Recipe("gcn"), dataclasses.replace(dataset, **masks))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_features": ["amount", "fraud"]}, "cannot be an edge feature too"),
        ({"edge_label": "amount", "weight": "amount"}, "cannot be both"),
        ({"sender": "fraud", "receiver": "target"}, "cannot be both"),
        ({"label": "risk"}, "cannot be combined with label"),
        ({"time": "amount"}, "cannot be combined with time"),
        ({"types": ("payer", "payee")}, "no node types"),
        ({"edge_label": "flag"}, "edge_label"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        data.read(FEW, NODES, **{"edge_label": "fraud"} | options)


def test_recipes_that_do_not_fit_are_refused():
    dataset = data.read(FEW, NODES, edge_label="fraud")
    with pytest.raises(ValueError, match="keep_edges"):
        train.run(train.Recipe("gcn", keep_edges=False), dataset)
    with pytest.raises(ValueError, match="edge labels"):
        train.run_pretraining(train.Recipe("graph-bert"), dataset)
    with pytest.raises(ValueError, match="cannot be an edge feature too"):
        data.read(FEW, NODES, edge_label="channel", schema=dataset.schema)


def test_the_command_line_matches_logistic_regression_and_labels_new_rows(capsys, tmp_path):
    edges, nodes, run, out = (tmp_path / x for x in ("edges.csv", "nodes.csv", "run", "out.csv"))
    EDGES.to_csv(edges, index=False)
    NODES.to_csv(nodes, index=False)
    files = ["--edges", edges, "--nodes", nodes]
    settings = ["--set", "epochs=100"]
    command(capsys, "train", "gcn", *files, "--edge-label", "fraud", *settings, "--out", run)
    EDGES.drop(columns="fraud")[::-1].to_csv(edges, index=False)
    command(capsys, "predict", run, *files, "--out", out)

    found = pd.read_csv(out)[::-1]
    assert found.columns.tolist() == ["source", "target", "label", "p_no", "p_yes"]
    assert found[["source", "target"]].to_numpy().tolist() == EDGES.to_numpy()[:, :2].tolist()
    dataset = data.read(EDGES, NODES, edge_label="fraud")
    flags, test = EDGES["fraud"].to_numpy(), dataset.test_mask
    peer = sklearn.linear_model.LogisticRegression()
    peer.fit(COLUMNS[dataset.train_mask], flags[dataset.train_mask])
    accuracy = (found["label"].to_numpy() == flags)[test].mean()
    assert accuracy > peer.score(COLUMNS[test], flags[test]) - 0.03


@pytest.mark.parametrize(
    ("model", "changes"),
    [("gcn", {"batch_size": 16, "fanout": [2, 2]}), ("graph-bert", {"depth": 1})],
)
def test_a_saved_run_predicts_the_numbers_that_it_was_scored_on(model, changes, tmp_path):
    table = FEW.drop(columns="fraud")
    dataset = data.read(table, NODES, edge_label="amount", regression=True)
    recipe = train.recipe(model, dataset).replace({"epochs": 2, **changes})
    run = train.run(recipe, dataset, out=tmp_path / "run", progress=False)
    predictor = train.Predictor.load(tmp_path / "run")
    found = predictor.predict(dataset)
    assert list(found.partners) == FEW["target"].tolist()
    errors = found.values[:, 0] - FEW["amount"].to_numpy()
    assert_close(run.test, np.sqrt(np.mean(errors[dataset.test_mask] ** 2)), 1e-4)
    assert len(predictor.embed(dataset)) == gnnjax.graph.count_nodes(dataset.graph)
