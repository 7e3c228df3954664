"""Features of structure, and the baselines that learn nothing, against dense formulas."""

import jraph
import networkx as nx
import numpy as np
import pytest

from gnnjax import convert, data, graph, tasks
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
