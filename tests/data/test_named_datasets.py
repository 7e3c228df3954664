import pickle

import chex
import numpy as np
import pytest

import gnnjax
from gnnjax import data
from gnnjax.data._named import planetoid


def distinct_pairs(graph):
    return {frozenset(p) for p in zip(graph.senders, graph.receivers, strict=True) if p[0] != p[1]}


def homophily(dataset):
    return np.mean(dataset.labels[dataset.graph.senders] == dataset.labels[dataset.graph.receivers])


def masks(dataset):
    return np.stack([dataset.train_mask, dataset.val_mask, dataset.test_mask])


@pytest.mark.parametrize(
    ("name", "shape", "pairs", "classes", "train", "unlabelled", "same_class"),
    [
        ("cora", (2708, 1433), 5278, 7, 140, 0, 0.81),
        ("citeseer", (3327, 3703), 4552, 6, 120, 15, 0.74),
    ],
)
def test_planetoid(real_data, name, shape, pairs, classes, train, unlabelled, same_class):
    real_data("planetoid")
    dataset = data.load(name)
    gnnjax.graph.check(dataset.graph)
    assert dataset.graph.nodes.shape == shape
    assert np.unique(dataset.graph.nodes).tolist() == [0, 1]
    assert len(dataset.graph.senders) == 2 * len(distinct_pairs(dataset.graph)) == 2 * pairs
    assert dataset.num_classes == classes
    assert masks(dataset).sum(axis=1).tolist() == [train, 500, 1000]
    assert masks(dataset).sum(axis=0).max() == 1
    missing = dataset.labels < 0
    assert missing.sum() == unlabelled
    assert not masks(dataset)[:, missing].any()
    assert not dataset.graph.nodes[missing].any()
    # Test rows put in the wrong order would bring this far down.
    assert homophily(dataset) == pytest.approx(same_class, abs=0.01)


def test_graph_berts_cora_is_planetoids_in_another_order(real_data):
    real_data("graph-bert")
    theirs, planetoid = data.load("cora-graph-bert"), data.load("cora")
    parts = [np.flatnonzero(mask).tolist() for mask in masks(theirs)]
    assert parts == [list(range(*ends)) for ends in ((140,), (1200, 1500), (200, 1200))]
    assert len(theirs.graph.senders) == 2 * len(distinct_pairs(theirs.graph)) == 2 * 5278
    assert homophily(theirs) == pytest.approx(homophily(planetoid))

    def words_and_degrees(graph):
        return sorted(zip(graph.nodes.sum(axis=1), np.bincount(graph.receivers), strict=True))

    assert words_and_degrees(theirs.graph) == words_and_degrees(planetoid.graph)


def test_few_labels_are_drawn_from_the_training_part():
    whole = data.generate()
    first, again, other = (data.few_labels(whole, 3, seed=seed) for seed in (0, 0, 1))
    assert np.bincount(whole.labels[first.train_mask]).tolist() == [3] * 4
    assert whole.train_mask[first.train_mask].all()
    assert (masks(first) == masks(again)).all()
    assert (masks(first) != masks(other)).any(axis=1).tolist() == [True, False, False]


def test_pubmed(real_data):
    real_data("planetoid")
    dataset = data.load("pubmed")
    assert dataset.graph.nodes.shape == (19_717, 500)
    assert len(distinct_pairs(dataset.graph)) == 44_324
    assert masks(dataset).sum(axis=1).tolist() == [60, 500, 1000]


@pytest.mark.parametrize(
    ("name", "shape", "pairs", "sizes"),
    [
        ("texas", (183, 1703), 279, [87, 59, 37]),
        ("wisconsin", (251, 1703), 450, [120, 80, 51]),
        ("cornell", (183, 1703), 277, [87, 59, 37]),
        ("cornell-2021", (183, 1703), 277, [87, 59, 37]),
        ("actor", (7600, 932), 26_659, [3648, 2432, 1520]),
    ],
)
def test_geom_gcn(real_data, name, shape, pairs, sizes):
    real_data("geom-gcn")
    first, last = data.load(name), data.load(name, split=9)
    assert (first.graph.nodes.shape, first.num_classes) == (shape, 5)
    assert len(distinct_pairs(first.graph)) == pairs
    assert masks(first).dtype == bool
    assert masks(first).sum(axis=1).tolist() == masks(last).sum(axis=1).tolist() == sizes
    assert (masks(first) != masks(last)).any()


def test_webkb_stays_directed_and_a_lines_first_node_receives(real_data):
    lines = real_data("geom-gcn/new_data/texas/out1_graph_edges.txt").read_text().splitlines()[1:]
    graph = data.load("texas").graph
    assert sorted(lines) == sorted(map("{}\t{}".format, graph.receivers, graph.senders))
    assert (len(graph.senders), (graph.senders == graph.receivers).sum()) == (325, 16)


def test_the_two_cornells(real_data):
    real_data("geom-gcn-2021")
    assert np.bincount(data.load("cornell").labels).tolist() == [38, 16, 30, 82, 17]
    assert np.bincount(data.load("cornell-2021").labels).tolist() == [33, 1, 18, 101, 30]


def test_actors_rows_go_to_their_ids(real_data):
    file = real_data("geom-gcn/new_data/film/out1_node_feature_label.txt")
    actor = data.load("actor")
    for line in file.read_text().splitlines()[1::500]:
        node, ones, label = line.split("\t")
        assert set(np.flatnonzero(actor.graph.nodes[int(node)])) == set(map(int, ones.split(",")))
        assert actor.labels[int(node)] == int(label)


@pytest.mark.parametrize(
    ("name", "largest", "nodes", "pairs", "labelled"),
    [("cora", True, 2485, 5069, 2485), ("citeseer", False, 3327, 4552, 3312)],
)
def test_random_splits(real_data, name, largest, nodes, pairs, labelled):
    real_data("planetoid")
    first, again, other = (
        data.load(name, split=seed, random_split=True, largest_component=largest)
        for seed in (3, 3, 40)
    )
    assert (len(first.labels), len(distinct_pairs(first.graph))) == (nodes, pairs)
    assert homophily(first) > 0.7
    assert set(np.bincount(first.labels[first.train_mask])) == {20}
    assert (masks(first)[:2].sum(), masks(first).sum()) == (1500, labelled)
    np.testing.assert_array_equal(masks(first).sum(axis=0), first.labels >= 0)
    assert (masks(first) == masks(again)).all()
    assert (masks(first) != masks(other)).any()


def test_the_unpickler_runs_nothing_off_its_list(tmp_path):
    marker = tmp_path / "made"

    class MakesAFile:
        def __reduce__(self):
            return open, (str(marker), "w")

    (tmp_path / "file").write_bytes(pickle.dumps(MakesAFile(), protocol=2))
    with pytest.raises(ValueError, match="open, which is not allowed"):
        planetoid.unpickle(tmp_path / "file")
    assert not marker.exists()


@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("classes", [2, 7])
def test_generated_graphs_have_the_homophily_asked_for(share, classes):
    dataset = data.generate(num_nodes=2001, num_classes=classes, homophily=share)
    gnnjax.graph.check(dataset.graph)
    assert homophily(dataset) == pytest.approx(share, abs=0.02)
    assert len(dataset.graph.senders) == 2 * len(distinct_pairs(dataset.graph))
    assert len(dataset.graph.senders) / 2001 == pytest.approx(10, rel=0.05)
    assert (masks(dataset).sum(axis=0) == 1).all()
    assert all(len(set(dataset.labels[mask])) == classes for mask in masks(dataset))


def test_generated_graphs_follow_the_seed():
    chex.assert_trees_all_equal(data.generate(seed=0), data.load("generated"))
    assert (data.generate(seed=1).labels != data.generate(seed=0).labels).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: data.load("kora"), "unknown data set 'kora'; choose from .*cora"),
        (lambda: data.load("cora", split=1), "split must be below 1, .*cora has"),
        (lambda: data.load("texas", split=10), "split must be below 10"),
        (lambda: data.generate(homophily=1.5), "homophily must lie in"),
        (lambda: data.generate(num_classes=1), "num_classes must be at least 2"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
