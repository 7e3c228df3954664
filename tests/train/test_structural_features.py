"""Runs that add eigenvectors to the features."""

import dataclasses

import networkx as nx
import numpy as np
import pytest

import gnnjax
from gnnjax import convert, data, graph, train
from tests.support import assert_close


def featureless(edges, labels=None):
    source = nx.Graph(edges)
    nx.set_node_attributes(source, labels or {}, "kind")
    return convert.from_networkx(source, label=labels and "kind")


def test_a_run_with_no_features_learns_and_serves_only_its_own_graph(tmp_path, caplog):
    drawn = data.generate(num_nodes=300, homophily=0.9)
    edges = [
        (f"n{a}", f"n{b}") for a, b in zip(drawn.graph.senders, drawn.graph.receivers, strict=True)
    ]
    dataset = featureless(edges, {f"n{i}": int(x) for i, x in enumerate(drawn.labels)})
    run = train.run(train.recipe("gcn", dataset), dataset, out=tmp_path, progress=False)
    assert run.heuristic[0] == "label propagation"
    assert min(run.test, run.heuristic[1]) > 0.85
    predictor = train.Predictor.load(tmp_path)

    def by_id(each):
        found = predictor.predict(each)
        return dict(zip(found.node_ids, found.probabilities, strict=True))

    assert_close(by_id(featureless(edges[::-1])), by_id(dataset), 1e-4)
    friends = np.flatnonzero(drawn.labels == 2)[:5]
    assert by_id(featureless(edges + [("new", f"n{i}") for i in friends]))["new"].argmax() == 2
    renumbered = dataclasses.replace(featureless(edges[::-1]), node_ids=dataset.node_ids)
    for other in (renumbered, featureless([("a", "b")]), dataset.graph):
        with pytest.raises(ValueError, match=r"this is another.*eigenvectors=0"):
            predictor.predict(other)

    # The user of an ensemble chooses no recipe, so its messages do not advise changing one.
    ensemble = dataclasses.replace(predictor, members=(train.Member(predictor, 1.0, 1.0),))
    with pytest.raises(ValueError, match=r"no member of the ensemble.*this is another") as raised:
        ensemble.predict(renumbered)
    assert "is left out: the model is transductive" in caplog.text
    assert "eigenvectors=0" not in caplog.text + str(raised.value)

    train.run(train.recipe("gcn", dataset).replace({"epochs": 1}), dataset, progress=False)
    assert "does not beat label propagation" in caplog.text


def test_for_links_the_eigenvectors_are_the_training_graphs():
    links = data.split_links(data.generate(num_nodes=100).graph._replace(nodes=None))
    recipe = train.recipe("gcn", links).replace({"epochs": 1, "eigenvectors": 4})
    run = train.run(recipe, links, progress=False)
    mean_degree = gnnjax.graph.count_edges(links.graph) / 100
    vectors = graph.eigenvectors(links.graph, 4, regularization=mean_degree)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    assert_close(run.predictor.positions["rows"] * lengths, vectors, 1e-4)
    assert run.heuristic[0] == "Adamic-Adar"
