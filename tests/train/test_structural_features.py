"""Features of structure, the baselines that learn nothing, and runs that use them."""

import dataclasses

import jraph
import networkx as nx
import numpy as np
import pytest

import gnnjax
from gnnjax import convert, data, graph, tasks, train
from tests.support import assert_close


def dense_adjacency(each):
    matrix = convert.to_adjacency(each).toarray()
    matrix = np.float64(matrix + matrix.T > 0)
    np.fill_diagonal(matrix, 0)
    return matrix


@pytest.mark.parametrize("nodes", [40, 700])
def test_eigenvectors_equal_numpys(nodes):
    each = data.generate(num_nodes=nodes, homophily=0.95).graph
    scale = ((matrix := dense_adjacency(each)).sum(1) + 2) ** -0.5
    expected = np.linalg.eigh(scale[:, None] * matrix * scale)[1][:, :-5:-1]
    found = graph.eigenvectors(each, 4, regularization=2)
    assert_close(abs((found * expected).sum(0)), np.ones(4), 1e-3)


@pytest.mark.parametrize(("sizes", "tolerance"), [((12, 30, 200, 200), 1e-5), ((900,), 0.1)])
def test_return_probabilities_equal_a_matrixs_powers(sizes, tolerance):
    each = jraph.batch_np([data.generate(num_nodes=n).graph for n in sizes])
    walk = (matrix := dense_adjacency(each)) / matrix.sum(1, keepdims=True).clip(1)
    expected = np.stack([np.linalg.matrix_power(walk, k).diagonal() for k in range(2, 7)], 1)
    error = graph.return_probabilities(each, 5) - expected
    assert np.linalg.norm(error) < tolerance * np.linalg.norm(expected)


def test_the_heuristics_equal_their_formulas():
    dataset = data.generate(num_nodes=60)
    matrix, pairs = dense_adjacency(dataset.graph), np.stack(np.triu_indices(60, 1), 1)
    expected = [x for *_, x in nx.adamic_adar_index(nx.Graph(matrix), pairs.tolist())]
    assert_close(tasks.Links().heuristic(dataset.graph, None, pairs, 1)[1][:, 0], expected)

    rows, scale = np.flatnonzero(dataset.train_mask), matrix.sum(1).clip(1) ** -0.5
    known = np.eye(4)[dataset.labels] * dataset.train_mask[:, None]
    spread = np.linalg.solve(np.eye(60) - 0.8 * scale[:, None] * matrix * scale, 0.2 * known)
    examples = tasks.Examples(rows, dataset.labels[rows])
    _, logits = tasks.Classes().heuristic(dataset.graph, examples, np.arange(60), 4)
    assert_close(np.exp(logits), spread, 1e-3)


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
