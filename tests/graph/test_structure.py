"""Features of structure, and the baselines that learn nothing, against dense formulas."""

import jraph
import networkx as nx
import numpy as np
import pytest

from gnnjax import convert, data, graph, make_graph, tasks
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


def spider(legs):
    """Legs of two edges round one hub, so that one component repeats an eigenvalue many times."""
    knees = [(0, leg) for leg in range(1, legs + 1)]
    return nx.Graph(knees + [(leg, -leg) for _, leg in knees])


REPEATING = {
    "ring": lambda: nx.cycle_graph(600),
    "components": lambda: nx.disjoint_union_all([nx.gnm_random_graph(70, 200, seed=0)] * 10),
    "large twins": lambda: nx.disjoint_union_all([nx.gnm_random_graph(510, 2000, seed=0)] * 2),
    "mostly isolated": lambda: nx.gnm_random_graph(600, 9, seed=0),
    "torus": lambda: nx.grid_2d_graph(24, 24, periodic=True),
    "star": lambda: nx.star_graph(600),
    "spider": lambda: spider(300),
    "complete": lambda: nx.complete_graph(510),
}


@pytest.mark.parametrize(("count", "regularization"), [(2, 0), (24, 0), (24, 3)])
@pytest.mark.parametrize("name", REPEATING)
def test_repeated_eigenvalues_are_lapacks_and_their_vectors_repeat(name, count, regularization):
    matrix = nx.to_numpy_array(REPEATING[name]())
    each = make_graph(np.ones((len(matrix), 1)), *matrix.nonzero())
    scale = (matrix.sum(1) + regularization).clip(1) ** -0.5
    matrix = scale[:, None] * matrix * scale
    values = np.linalg.eigvalsh(matrix)[::-1][:count]

    found = graph.eigenvectors(each, count, regularization=regularization)
    assert abs(found.T @ found - np.eye(count)).max() < 1e-5
    assert abs(found.T @ matrix @ found - np.diag(values)).max() < 2e-5
    assert np.linalg.norm(matrix @ found - found * values, axis=0).max() < 3e-5
    assert (found == graph.eigenvectors(each, count, regularization=regularization)).all()


def test_eigenvectors_of_a_graph_too_large_for_lapack():
    # A hypercube of d dimensions has the eigenvalue 1 - 2k/d, d-choose-k times.
    senders = np.repeat(np.arange(2**14), 14)
    receivers = senders ^ np.tile(2 ** np.arange(14), 2**14)
    found = graph.eigenvectors(make_graph(np.ones((2**14, 1)), senders, receivers), 16)
    values = (found[senders] * found[receivers]).sum(0, dtype=np.float64) / 14
    assert_close(values, [1, *[12 / 14] * 14, 10 / 14], 1e-5)


def test_eigenvectors_round_a_hub_whose_sum_float32_blurs():
    leaves = 200_000
    star = make_graph(np.ones(leaves + 1), np.arange(1, leaves + 1), np.zeros(leaves, int))
    found = abs(graph.eigenvectors(star, 1)[:, 0])
    assert np.linalg.norm(found - np.sqrt([0.5, *[0.5 / leaves] * leaves])) < 2e-4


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
