import pickle

import chex
import numpy as np
import pytest

import gnnjax
from gnnjax import data
from gnnjax.data import _planetoid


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


def test_pubmed_with_a_stand_in_for_its_largest_file(real_data, monkeypatch, tmp_path):
    folder = real_data("planetoid")
    fetch, unpickle = _planetoid.fetch, _planetoid.unpickle
    test_rows = unpickle(folder / "data/ind.pubmed.tx")
    stand_in = test_rows[np.arange(18_717) % 1000]
    monkeypatch.setattr(
        _planetoid, "fetch", lambda source, names: [None, *fetch(source, names[1:])]
    )
    monkeypatch.setattr(_planetoid, "unpickle", lambda path: unpickle(path) if path else stand_in)
    dataset = data.load("pubmed")
    assert dataset.graph.nodes.shape == (19_717, 500)
    assert len(distinct_pairs(dataset.graph)) == 44_324
    assert masks(dataset).sum(axis=1).tolist() == [60, 500, 1000]


def test_the_unpickler_runs_nothing_off_its_list(tmp_path):
    marker = tmp_path / "made"

    class MakesAFile:
        def __reduce__(self):
            return open, (str(marker), "w")

    (tmp_path / "file").write_bytes(pickle.dumps(MakesAFile(), protocol=2))
    with pytest.raises(ValueError, match="open, which is not allowed"):
        _planetoid.unpickle(tmp_path / "file")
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
        (lambda: data.load("cora", split=1), "split must be .*cora has"),
        (lambda: data.generate(homophily=1.5), "homophily must lie in"),
        (lambda: data.generate(num_classes=1), "num_classes must be at least 2"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
