import jax
import jraph
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import gnnjax
from gnnjax import make_graph, ops
from gnnjax.graph import check, pad, sparsify, stack
from tests.support import assert_close, random_graph

X = np.ones((3, 2), np.float32)
pair_lists = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=20)


def pairs_of(graph):
    return list(zip(graph.senders.tolist(), graph.receivers.tolist(), strict=True))


def densify(features):
    return gnnjax.ops.project(features, np.eye(features.shape[1]))


@given(pair_lists)
def test_edges_stay_as_given_unless_undirected(pairs):
    ends = [a for a, _ in pairs], [b for _, b in pairs]
    assert pairs_of(make_graph(np.ones((6, 1)), *ends)) == pairs
    both = make_graph(np.ones((6, 1)), *ends, undirected=True, weights=np.multiply(*ends))
    assert sorted(pairs_of(both)) == sorted({*pairs, *((b, a) for a, b in pairs)})
    np.testing.assert_array_equal(both.edges, both.senders * both.receivers)
    check(both)


def test_removing_repeats_among_many_nodes_does_not_overflow():
    ends = np.int32([49_999, 49_998, 49_999]), np.int32([49_998, 49_999, 7])
    graph = make_graph(np.ones((50_000, 1)), *ends, undirected=True)
    assert pairs_of(graph) == [(49_999, 7), (49_999, 49_998), (7, 49_999), (49_998, 49_999)]


@pytest.mark.parametrize(("sender", "receiver"), [(7, 0), (-1, 0), (0, 7), (2**32, 0)])
def test_an_index_out_of_range_names_the_edge(sender, receiver):
    senders, receivers = np.array([0, sender]), np.array([1, receiver])
    message = f"edge 1 is {sender} -> {receiver}, and the graph has 3 nodes"
    with pytest.raises(ValueError, match=message):
        make_graph(X, senders, receivers)
    graph = make_graph(X, [0, 0], [1, 1])._replace(senders=senders, receivers=receivers)
    for function in (check, pad):
        with pytest.raises(ValueError, match=message):
            function(graph)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"nodes": 3}, ValueError, r"nodes must have shape \[N\], got \[\]"),
        ({"nodes": np.full((3, 1, 2), np.inf)}, ValueError, r"nodes\[0, 0, 0\] is inf"),
        ({"nodes": [[1, 2], [3]]}, ValueError, "nodes must be rectangular"),
        ({"nodes": [["a"], ["b"]]}, TypeError, "nodes must hold real numbers"),
        ({"nodes": [[0, 1], [2, np.nan]]}, ValueError, r"nodes\[1, 1\] is NaN"),
        ({"nodes": scipy.sparse.csr_array([[0, 0], [0, np.inf]])}, ValueError, r"\[1, 1\] is inf"),
        ({"senders": [0.0, 1.0]}, TypeError, "senders .* integer"),
        ({"receivers": [0]}, ValueError, r"receivers must have shape \[E=2\], got \[1\]"),
        ({"weights": [1.0]}, ValueError, "weights .*E=2"),
        ({"weights": [1.0, np.inf]}, ValueError, r"weights\[1\] is inf"),
        (
            {"weights": [1, 2], "undirected": True},
            ValueError,
            r"weights\[0\] is 1.0 .* pair \(0, 1\)",
        ),
    ],
)
def test_make_graph_refuses(change, error, message):
    with pytest.raises(error, match=message):
        make_graph(**({"nodes": X, "senders": [0, 1], "receivers": [1, 0]} | change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_node": np.array([4])}, "n_node sums to 4, but graph.nodes has 3 rows"),
        ({"n_edge": np.array([1])}, "n_edge sums to 1, but graph.senders has 2 rows"),
        ({"edges": np.ones(5)}, "graph.edges has 5 rows"),
        ({"nodes": {"x": X * np.nan}}, r"graph.nodes\[0, 0\] is NaN"),
        (
            {"n_node": np.array([2, 1]), "n_edge": np.array([2, 0])},
            "edge 1, 1 -> 2, leaves graph 0",
        ),
    ],
)
def test_check_refuses(change, message):
    with pytest.raises(ValueError, match=message):
        check(make_graph(X, [0, 1], [1, 2])._replace(**change))


def test_host_functions_refuse_tracers():
    for function in (check, sparsify, lambda g: make_graph(g.nodes, g.senders, g.receivers)):
        with pytest.raises(TypeError, match="outside jit"):
            jax.jit(function)(random_graph(0))


def test_padding_follows_jraphs_convention():
    batch = jraph.batch([random_graph(0, edge_features=2), random_graph(1, edge_features=2)])
    batch = batch._replace(globals=np.ones((2, 1)))
    padded = pad(batch)
    check(padded.graph)
    np.testing.assert_array_equal(padded.node_mask, jraph.get_node_padding_mask(padded.graph))
    np.testing.assert_array_equal(padded.edge_mask, jraph.get_edge_padding_mask(padded.graph))
    assert_close(jraph.unpad_with_graphs(padded.graph), batch)


def test_a_full_bucket_still_gets_a_padding_node():
    graph = random_graph(0, nodes=32, edges=32)
    assert (len(pad(graph).node_mask), len(pad(graph).edge_mask)) == (64, 32)
    with pytest.raises(ValueError, match="num_nodes must be at least 33, got 32"):
        pad(graph, num_nodes=32)


def test_collating_stays_on_the_host():
    with jax.transfer_guard("disallow_explicit"):
        stacked = stack([sparsify(random_graph(0, nodes)) for nodes in (10, 14, 23)])
    assert all(type(leaf) is np.ndarray for leaf in jax.tree.leaves(stacked))
    assert stacked.node_mask.sum(axis=1).tolist() == [10, 14, 23]


def test_stack_names_the_graph_that_differs():
    with pytest.raises(ValueError, match=r"graphs\[1\].nodes is float32\[32, 4\]"):
        stack([random_graph(0), random_graph(0, features=4)])


def test_sparse_features_survive_batching_and_padding():
    dense = [random_graph(seed, nodes=4 + seed) for seed in range(2)]
    dense = [graph._replace(nodes=np.maximum(graph.nodes, 0)) for graph in dense]
    for collate in (
        jraph.batch,
        lambda graphs: jraph.pad_with_graphs(jraph.batch(graphs), 16, 64, 3),
        lambda graphs: jraph.batch([pad(graph).graph for graph in graphs]),
    ):
        sparse = collate([sparsify(graph) for graph in dense])
        check(sparse)
        assert_close(densify(sparse.nodes), collate(dense).nodes)


def test_a_scipy_matrix_becomes_sparse_features():
    matrix = scipy.sparse.coo_matrix(([1, 2, 3], ([2, 0, 2], [1, 0, 1])), shape=(3, 2))
    features = make_graph(matrix, [], []).nodes
    assert features.dtype == np.float32
    assert_close(densify(features), matrix.toarray())


def test_a_relation_is_checked_and_its_swapped_ends_are_refused():
    bought = gnnjax.graph.make_relation([0, 4], [1, 0], num_senders=5, num_receivers=2)
    gnnjax.graph.check(bought)
    gnnjax.graph.check(bought, num_senders=5, num_receivers=2)

    def backwards(relation):
        return gnnjax.ops.aggregate(relation, lambda x, *_: x, sender=np.ones(2), num_receivers=5)

    for wrong in (
        lambda: gnnjax.graph.check(bought, num_senders=2, num_receivers=5),
        lambda: gnnjax.graph.make_relation([1, 0], [0, 4], num_senders=5, num_receivers=2),
        lambda: backwards(bought),
        lambda: jax.jit(backwards)(gnnjax.graph.prepare(bought, num_senders=5, num_receivers=2)),
    ):
        with pytest.raises(ValueError, match="swapped"):
            wrong()


@pytest.mark.parametrize("shape", [(3,), (3, 4, 2), (3, 2, 0), (3, 2, 1, 2)])
def test_node_features_of_any_rank(shape):
    nodes = np.arange(np.prod(shape)).reshape(shape)
    graph = make_graph(nodes, [0, 1], [2, 2])
    assert graph.nodes.dtype == np.float32
    padded = pad(graph).graph
    check(padded)
    sums = ops.propagate(padded, padded.nodes)
    assert sums.shape == (32, *shape[1:])
    np.testing.assert_array_equal(sums[2], nodes[0] + nodes[1])

    times = 1_700_000_000 + nodes  # which float32 would blur
    np.testing.assert_array_equal(make_graph(times, [], []).nodes, times)
