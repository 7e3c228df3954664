"""The views: structure, smoothed features and nearby labels, and that no label leaks."""

import dataclasses

import networkx as nx
import numpy as np
import pytest

import gnnjax
from gnnjax import train
from gnnjax.graph._structure import adjacency
from gnnjax.train._preprocess import Preprocessor, mask_trainable_nodes, structure
from gnnjax.train._recipes import make_preprocess_options
from tests.support import assert_close

DATA = gnnjax.data.generate(num_nodes=240)
DATA = gnnjax.data.split(DATA, seed=0)
LABELS_ONLY = train.Recipe("mlp", keep_features=False, label_hops=(1, 2, 5), epochs=60)
ALL_VIEWS = {"structure": True, "smoothing_hops": [0, 2], "components": 6, "label_hops": [1, 3]}
KINDS = {
    "classes": {},
    "numbers": {"labels": DATA.labels + 100.0, "regression": True, "class_names": None},
    "multi-label": {"labels": np.eye(4, dtype=int)[DATA.labels]},
}


def options_of(recipe, data):
    return make_preprocess_options(recipe, data.of, data.regression, data.class_names)


def features(recipe, data):
    return Preprocessor.fit_transform(options_of(recipe, data), data)[1].graph.nodes


def relabel(data, nodes):
    labels = np.array(data.labels)
    if labels.ndim == 2:
        labels[nodes] = 1 - labels[nodes]
    else:
        labels[nodes] = labels[nodes] + 1 if data.regression else (labels[nodes] + 1) % 4
    return dataclasses.replace(data, labels=labels)


def test_triangles_and_clustering_equal_networkx(monkeypatch):
    monkeypatch.setattr(structure, "_PATHS_PER_BLOCK", 50)
    reference = nx.powerlaw_cluster_graph(150, 4, 0.5, seed=0)
    reference.add_node(150)
    graph = gnnjax.make_graph(np.ones((151, 1)), *np.array(reference.edges).T)
    table = structure.describe_structure(graph, adjacency(graph))
    assert_close(np.expm1(table[:, 7]), np.array(list(nx.triangles(reference).values())), 1e-4)
    assert_close(table[:, 8], np.array(list(nx.clustering(reference).values())))


@pytest.mark.parametrize("sparse", [False, True])
def test_smoothed_components_equal_a_dense_formula(sparse):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(240, 3)) * [9, 5, 3]) @ rng.normal(size=(3, 30)) + 2
    graph = DATA.graph._replace(nodes=x.astype(np.float32))
    data = dataclasses.replace(DATA, graph=gnnjax.graph.sparsify(graph) if sparse else graph)
    recipe = train.Recipe("mlp", keep_features=False, smoothing_hops=(0, 2), components=3)
    found = features(recipe, data)

    left, singular, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    own = left[:, :3] * singular[:3]
    own *= np.sign((own * found[:, :3]).sum(axis=0)) / own.std()
    looped = adjacency(graph).toarray() + np.eye(240)
    smoothing = looped / np.sqrt(np.outer(looped.sum(1), looped.sum(1)))
    assert_close(found, np.hstack([own, smoothing @ smoothing @ own]), 2e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_no_held_out_label_reaches_any_node_and_no_own_label_its_node(kind):
    data = dataclasses.replace(DATA, **KINDS[kind])
    recipe = train.Recipe("mlp", standardize_features=True).replace(ALL_VIEWS)
    before = features(recipe, data)
    assert np.array_equal(features(recipe, relabel(data, ~data.train_mask)), before)
    for node in np.flatnonzero(data.train_mask)[:5]:
        after = features(recipe, relabel(data, [node]))
        assert np.array_equal(after[node], before[node])
        assert not np.array_equal(after, before)


def test_a_model_that_passes_messages_is_trained_on_labels_that_no_node_sees():
    recipe = train.Recipe("gat", label_hops=(1, 2))
    trained_on = mask_trainable_nodes(options_of(recipe, DATA), DATA)
    assert 0.3 < trained_on.sum() / DATA.train_mask.sum() < 0.7
    assert np.array_equal(features(recipe, relabel(DATA, trained_on)), features(recipe, DATA))


@pytest.mark.parametrize("model", ["mlp", "gcn"])
def test_random_labels_cannot_be_fitted_through_the_view(model):
    data = gnnjax.data.split(gnnjax.data.generate(num_nodes=2000), seed=0)
    data = dataclasses.replace(data, labels=np.random.default_rng(0).integers(4, size=2000))
    recipe = LABELS_ONLY.replace({"model": model, "monitor": "last", "learning_rate": 0.05})
    run = train.run(recipe.replace({"hidden": [] if model == "mlp" else [4]}), data, progress=False)
    assert run.fit.history["train_loss"][-1] > 0.93 * np.log(4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    names = {"node_ids": tuple(f"n{i}" for i in range(240)), "class_names": tuple("abcd")}
    data = dataclasses.replace(DATA, **names)
    run = train.run(LABELS_ONLY.replace({"learning_rate": 0.05}), data, out=folder, progress=False)
    return run, train.Predictor.load(folder), data


def unlabelled(data, **changes):
    none = np.zeros(240, bool)
    masks = {"train_mask": none, "val_mask": none, "test_mask": none}
    return dataclasses.replace(data, **(masks | {"labels": np.full(240, -1)} | changes))


def test_a_saved_run_knows_its_training_labels_and_gives_its_test_score(saved):
    run, predictor, data = saved
    probabilities = predictor.predict(data).probabilities
    assert run.test > 0.6
    assert_close((probabilities.argmax(1) == data.labels)[data.test_mask].mean(), run.test)
    assert_close(predictor.predict(unlabelled(data)).probabilities, probabilities)
    assert_close(predictor.predict(relabel(data, ~data.train_mask)).probabilities, probabilities)


def test_a_grown_graph_lends_its_new_labels_whatever_the_order_of_their_classes(saved):
    _, predictor, data = saved
    new = np.arange(240, 270)
    graph = gnnjax.make_graph(
        np.zeros((270, data.graph.nodes.shape[1])),
        np.r_[data.graph.senders, new[1:]],
        np.r_[data.graph.receivers, np.full(29, 240)],
        undirected=True,
    )
    known = np.arange(270) > 240
    none = np.zeros(270, bool)
    ids = (*data.node_ids, *map(str, new))
    for name in "bd":
        grown = gnnjax.data.Dataset(
            graph, np.where(known, 0, -1), known, none, none, node_ids=ids, class_names=(name,)
        )
        assert predictor.predict(grown).labels[240] == name


def test_another_graph_with_no_labels_is_refused(saved):
    _, predictor, data = saved
    with pytest.raises(ValueError, match="none is known in this graph"):
        predictor.predict(unlabelled(data, node_ids=tuple(f"x{i}" for i in range(240))))


def test_splits_of_one_graph_do_not_share_their_labels():
    splits = [gnnjax.data.split(DATA, seed=seed) for seed in (0, 1)]
    _, second = train.run_many(LABELS_ONLY, splits, seeds=[0, 0], progress=False)
    assert_close(second.val, train.run(LABELS_ONLY, splits[1], progress=False).val)
    assert np.array_equal(second.predictor.views["labelled"], np.flatnonzero(splits[1].train_mask))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label_hops": [2, 1]}, "rising order"),
        ({"label_hops": [0]}, "an entry of label_hops"),
        ({"keep_features": False}, "needs structure"),
    ],
)
def test_bad_views_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        train.Recipe("gat").replace(changes).check()
