import subprocess
import sys

import jraph
import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.csgraph
from hypothesis import given
from hypothesis import strategies as st

import gnnjax
from gnnjax.data._named import planetoid
from gnnjax.graph_bert import context
from tests.graph_bert import oracle
from tests.support import assert_close, random_graph

NORMALIZATIONS = pytest.mark.parametrize("normalization", ["column", "symmetric"])


def undirected(count, senders, receivers, weights=None):
    nodes = np.ones((count, 1))
    return gnnjax.make_graph(nodes, senders, receivers, undirected=True, weights=weights)


def weighted(seed, nodes, edges):
    weights = np.random.default_rng(seed).uniform(0.1, 3, edges).astype(np.float32)
    return random_graph(seed, nodes, edges)._replace(edges=weights)


@NORMALIZATIONS
@pytest.mark.parametrize("method", ["exact", "push"])
@given(seed=st.integers(0, 999), edges=st.integers(0, 80), teleport=st.sampled_from([0.15, 0.6]))
def test_contexts_equal_the_dense_formula(normalization, method, seed, edges, teleport):
    graph = weighted(seed, 25, edges)
    options = {"method": method, "tolerance": 1e-9, "teleport": teleport}
    found = context(graph, size=5, normalization=normalization, **options)
    exact = oracle.intimacy(graph, normalization, teleport)
    hops = scipy.sparse.csgraph.shortest_path(oracle.adjacency(graph), unweighted=True)
    for node, (ids, mask) in enumerate(zip(found.node_ids, found.mask, strict=True)):
        others = np.isfinite(hops[node]) & (np.arange(25) != node)
        expected = [exact[node, node], *np.sort(exact[node, others])[::-1][:5]]
        assert ids[0] == node
        assert len(set(ids[mask])) == mask.sum()
        assert_close(exact[node, ids[mask]], np.array(expected), 1e-7)
        assert_close(found.scores[node, mask], np.array(expected), 1e-6)
        assert found.hops[node, mask].tolist() == hops[node, ids[mask]].tolist()


def test_a_ring_too_large_to_invert():
    nodes = np.arange(200_000)
    ring = undirected(len(nodes), nodes, np.roll(nodes, 1))
    found = context(ring, size=4)
    offsets = (found.node_ids - nodes[:, None] + 2) % len(nodes) - 2
    assert (np.sort(offsets[:, 1:3]) == [-1, 1]).all()
    assert (np.sort(offsets[:, 3:]) == [-2, 2]).all()
    assert (found.hops == [0, 1, 1, 2, 2]).all()
    assert (found.node_ids[:, 1] < found.node_ids[:, 2]).all()  # a tie goes to the lower node
    with pytest.raises(ValueError, match="200,000 nodes is too large"):
        context(ring, size=4, method="exact")


@pytest.mark.parametrize("method", ["exact", "push"])
def test_small_components_direction_and_weights(method):
    found = context(undirected(4, [0, 1], [1, 2]), size=3, method=method)
    assert found.node_ids[0, found.mask[0]].tolist() == [0, 1, 2]
    assert found.node_ids[3, found.mask[3]].tolist() == [3]

    one_way = context(gnnjax.make_graph(np.ones((2, 1)), [1], [0]), size=1, method=method)
    assert one_way.mask.tolist() == [[True, True], [True, False]]

    for weights, chosen in (([9, 1], 1), ([1, 9], 2), ([0, 1e-3], 2)):
        star = undirected(3, [0, 0], [1, 2], weights)
        assert (
            context(star, size=1, normalization="symmetric", method=method).node_ids[0, 1] == chosen
        )

    assert not context(undirected(2, [0], [1]), size=1, teleport=1, method=method).mask[:, 1].any()


def test_a_long_path_fills_every_slot():
    found = context(undirected(2000, np.arange(1999), np.arange(1, 2000)), size=60, targets=[0])
    assert found.hops.tolist() == found.node_ids.tolist() == [list(range(61))]


@pytest.mark.parametrize("method", ["auto", "push"])
def test_targets_and_batches_give_the_same_rows(method):
    graphs = [weighted(seed, nodes, 3 * nodes) for seed, nodes in enumerate((100, 7, 1200, 150))]
    options = {"size": 4, "method": method, "rounds": 2}
    whole, first = context(jraph.batch_np(graphs), **options), 0
    for graph in graphs:
        alone = context(graph, **options)
        rows = whole[first + np.arange(len(alone.mask))]
        assert (rows.node_ids == alone.node_ids + first).all()
        assert_close([rows.roles, rows.hops, rows.scores], [alone.roles, alone.hops, alone.scores])
        first += len(alone.mask)
    targets = [1400, 3, 103, 3, 500]
    some = context(jraph.batch_np(graphs), targets=targets, **options)
    assert (some.node_ids == whole.node_ids[targets]).all()


@pytest.mark.slow
@NORMALIZATIONS
@pytest.mark.parametrize("name", ["cora", "citeseer", "pubmed", "tolokers"])
def test_recall_of_the_default_method(real_data, name, normalization):
    if name == "tolokers":
        real_data("heterophilous-graphs")
        graph = gnnjax.data.load(name).graph
    else:
        neighbours = planetoid.unpickle(real_data(f"planetoid/data/ind.{name}.graph"))
        graph = undirected(len(neighbours), *planetoid.list_citations(neighbours))
    count = len(graph.nodes)
    targets = np.random.default_rng(1).choice(count, 256, replace=False)
    found = context(graph, size=7, normalization=normalization, targets=targets)

    a = scipy.sparse.csr_array(
        (np.ones(len(graph.senders)), (graph.senders, graph.receivers)), (count,) * 2
    )
    power = 1 if normalization == "column" else 0.5
    left, right = (
        scipy.sparse.diags_array(np.maximum(a.sum(0), 1) ** -p) for p in (power, 1 - power)
    )
    step = (0.85 * left @ a @ right).astype(np.float32)
    exact = term = np.float32(np.arange(count)[:, None] == targets)
    for _ in range(45):
        exact = exact + (term := step @ term)
    exact[targets, np.arange(256)] = 0
    seventh = np.partition(exact, -7, axis=0)[-7]
    reached = np.take_along_axis(exact.T, found.node_ids, 1) >= seventh[:, None] * (1 - 1e-5)
    assert reached[:, 1:][found.mask[:, 1:]].mean() >= 0.99


@pytest.mark.parametrize("rounds", [1, 2, 3])
def test_roles_are_networkxs_partition(rounds):
    source = nx.gnm_random_graph(300, 330, seed=0)
    nx.set_node_attributes(source, "same", "start")
    hashes = nx.weisfeiler_lehman_subgraph_hashes(source, node_attr="start", iterations=rounds)
    roles = context(undirected(300, *np.array(source.edges).T), size=1, rounds=rounds).roles[:, 0]
    pairs = {(role, hashes[node][-1]) for node, role in enumerate(roles)}
    assert len(pairs) == len(set(roles)) == len({each[-1] for each in hashes.values()})


def test_coras_roles(real_data):
    real_data("planetoid")
    graph = gnnjax.data.load("cora").graph
    roles = [context(graph, size=1, rounds=rounds).roles[:, 0] for rounds in (1, 2, 3)]
    assert [len(set(each)) for each in roles] == [37, 1589, 2301]


def test_roles_survive_renumbering_loops_and_another_process():
    def roles(senders, receivers):
        return context(undirected(4, senders, receivers), size=1, rounds=3).roles[:, 0]

    path = roles([0, 1, 2], [1, 2, 3])
    assert (roles([2, 0, 3, 1], [0, 3, 1, 1])[[2, 0, 3, 1]] == path).all()
    program = """
import gnnjax
path = gnnjax.make_graph([[1.0]] * 4, [0, 1, 2], [1, 2, 3], undirected=True)
print(*gnnjax.graph_bert.context(path, size=1, rounds=3).roles[:, 0])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == list(
        map(str, path)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be at least 1"),
        ({"size": 10**13}, "contexts of size .* GB"),
        ({"teleport": 0}, r"teleport must be a number in \(0, 1\]"),
        ({"teleport": 1.5}, "teleport must be"),
        ({"tolerance": float("nan")}, "tolerance must be"),
        ({"normalization": "row"}, "unknown normalization"),
        ({"targets": [2]}, r"targets\[0\] is 2"),
        ({"weights": [-1.0]}, r"graph.edges\[0\] is -1.0"),
    ],
)
def test_bad_input_is_named(options, message):
    options = {"size": 1} | options
    with pytest.raises(ValueError, match=message):
        context(undirected(2, [0], [1], options.pop("weights", None)), **options)


def around_hubs(kind, count, hubs=6):
    """Leaves on one hub each; on one of a chain of hubs, with a few links; or on two hubs each."""
    rng, leaves = np.random.default_rng(0), np.arange(hubs, count)
    pairs = [np.c_[leaves, 0 * leaves if kind == "star" else rng.integers(hubs, size=len(leaves))]]
    if kind == "joined":
        pairs += [np.c_[:5, 1:6], rng.integers(6, count, (count // 10, 2))]
    if kind == "shared":
        pairs += [np.c_[leaves, rng.integers(hubs, size=len(leaves))]]
    return undirected(count, *rng.permutation(count)[np.concatenate(pairs)].T)


@NORMALIZATIONS
@pytest.mark.parametrize("kind", ["star", "joined", "shared"])
def test_hubs_keep_the_recall_the_scores_and_the_hops(kind, normalization):
    graph = around_hubs(kind, 1800)
    found = context(graph, size=7, normalization=normalization)
    exact = oracle.intimacy(graph, normalization, 0.15)
    chosen = np.take_along_axis(exact, found.node_ids, 1)
    np.fill_diagonal(exact, 0)
    seventh = np.partition(exact, -7, axis=1)[:, -7:-6]
    assert (chosen >= seventh * (1 - 1e-5))[:, 1:][found.mask[:, 1:]].mean() >= 0.99
    assert (found.scores <= chosen * (1 + 1e-5)).all()
    assert np.median((found.scores / chosen)[found.mask]) > 0.9
    hops = scipy.sparse.csgraph.shortest_path(oracle.adjacency(graph), unweighted=True)
    assert (found.hops == np.take_along_axis(hops, found.node_ids, 1)).all()
    some = context(graph, size=7, normalization=normalization, targets=[9, 1234])
    assert (some.node_ids == found.node_ids[[9, 1234]]).all()


def test_with_too_many_hubs_to_keep_whole_rows_only_near_ties_change_places():
    graph = around_hubs("shared", 2400, hubs=15)
    exact = oracle.intimacy(graph, "column", 0.15)
    chosen = np.take_along_axis(exact, context(graph, size=7).node_ids[:, 1:], 1)
    np.fill_diagonal(exact, 0)
    assert (chosen >= 0.95 * np.partition(exact, -7, axis=1)[:, -7:-6]).all()


@given(seed=st.integers(0, 999))
def test_hops_past_the_hubs_of_a_directed_graph(seed):
    rng = np.random.default_rng(seed)
    senders = rng.integers(900, size=2600)
    receivers = np.r_[rng.integers(900, size=1300), rng.integers(3, size=1300)]
    graph = gnnjax.make_graph(np.ones((900, 1)), senders, receivers)
    found = context(graph, size=9, method="push")
    hops = scipy.sparse.csgraph.shortest_path(oracle.adjacency(graph), unweighted=True)
    assert (found.hops == np.take_along_axis(hops, found.node_ids, 1)).all()
