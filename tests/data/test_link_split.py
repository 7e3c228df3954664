"""`data.split_links`, against a dense adjacency matrix."""

import dataclasses

import jax
import jraph
import numpy as np
import pytest

import gnnjax
from gnnjax import convert, data
from tests.support import assert_close, random_graph

SIMPLE = data.generate(num_nodes=60, num_features=3)
GRAPHS = {
    "undirected": SIMPLE.graph,
    "directed, with loops and repeats": random_graph(0, 30, 120, edge_features=2),
    "batch": jraph.batch_np([random_graph(n, n, 2 * n, edge_features=2) for n in (12, 2, 20, 9)]),
    "prepared": gnnjax.graph.prepare(gnnjax.graph.sparsify(SIMPLE.graph)),
}


def joined(graph):
    matrix = np.zeros((graph.n_node.sum(),) * 2, bool)
    matrix[graph.senders, graph.receivers] = True
    return matrix


@pytest.mark.parametrize("name", GRAPHS)
def test_held_out_pairs_leave_the_graph_and_non_edges_are_true(name):
    links = data.split_links(graph := GRAPHS[name], fractions=(0.7, 0.1, 0.2), directed=False)
    gnnjax.graph.check(links.graph)
    pairs, positive, forward = links.pairs, links.labels == 1, joined(graph)
    either, owner = forward | forward.T, np.repeat(range(len(graph.n_node)), graph.n_node)
    assert (links.of, pairs.dtype, links.labels.dtype) == ("pairs", np.int32, np.int32)
    assert len({frozenset(pair) for pair in pairs.tolist()}) == len(pairs)
    assert (pairs[:, 0] != pairs[:, 1]).all()
    assert (owner[pairs[:, 0]] == owner[pairs[:, 1]]).all()
    assert forward[*pairs[positive].T].all()
    assert not either[*pairs[~positive].T].any()
    assert positive.sum() == (count := np.triu(either, 1).sum())
    assert positive[links.train_mask].all()
    for mask, share in ((links.val_mask, 0.1), (links.test_mask, 0.2)):
        assert positive[mask].sum() == (~positive[mask]).sum() == round(share * count)

    allowed = np.eye(len(owner), dtype=bool)
    allowed[*pairs[links.train_mask].T] = True
    kept = (allowed | allowed.T)[graph.senders, graph.receivers]
    for field in ("senders", "receivers", "edges"):
        rows = getattr(graph, field)
        assert_close(getattr(links.graph, field), None if rows is None else rows[kept], 0)


def test_seeds_change_the_split_and_not_its_shapes():
    source = dataclasses.replace(SIMPLE, metric="accuracy", node_ids=tuple(range(1, 61)))
    first, again, other = (data.split_links(source, seed=seed) for seed in (0, 0, 1))
    assert_close(first, again, 0)
    assert (first.pairs != other.pairs).any()
    assert jax.tree.map(np.shape, first) == jax.tree.map(np.shape, other)
    assert (first.name, first.node_ids, first.metric) == (source.name, source.node_ids, None)
    for label in (0, 1):  # the order of a pair's ends does not give its label away
        assert 0.3 < np.mean(np.less(*first.pairs[first.labels == label].T)) < 0.7


def test_degrees_count_only_the_training_edges():
    degrees = joined(SIMPLE.graph).sum(axis=0)
    nodes = np.stack([np.ones(60), np.log1p(degrees)], axis=1).astype(np.float32)
    graph = data.split_links(SIMPLE.graph._replace(nodes=nodes)).graph
    assert_close(np.expm1(graph.nodes[:, 1]), joined(graph).sum(axis=0))


def test_very_sparse_and_very_dense_graphs():
    ends = np.random.default_rng(0).integers(300_000, size=(2, 1000))
    links = data.split_links(gnnjax.make_graph(np.ones((300_000, 1)), *ends))
    assert 0 <= links.pairs.min() < 250_000 < links.pairs[links.labels == 0].max() < 300_000

    every = np.array(np.triu_indices(16, 1))
    graph = gnnjax.make_graph(np.eye(16), *every[:, 20:], undirected=True)
    links = data.split_links(graph, fractions=(0.8, 0.1, 0.1))
    assert sorted(np.sort(links.pairs[links.labels == 0]).tolist()) == every.T[:20].tolist()
    with pytest.raises(ValueError, match=r"30 non-edges are needed.* only 20"):
        data.split_links(graph, fractions=(0.7, 0.1, 0.2))


def test_refusals():
    with pytest.raises(ValueError, match=r"validation set would be empty.* 2 links"):
        data.split_links(gnnjax.make_graph(np.eye(9), [0, 1], [1, 2]))
    with pytest.raises(ValueError, match="fractions must be three non-negative numbers"):
        data.split_links(SIMPLE, fractions=(0.9, 0.1, 0.1))
    links = data.split_links(SIMPLE, fractions=(0.9, 0, 0.1))
    for function, cause in [
        (data.split, "call split_links"),
        (data.split_links, "already split"),
        (convert.to_pandas, "labels of this one belong to pairs"),
        (convert.to_networkx, "labels of this one belong to pairs"),
    ]:
        with pytest.raises(ValueError, match=cause):
            function(links)


def test_pairs_are_described_and_converted():
    found = data.describe(links := data.split_links(SIMPLE))
    assert (found["pairs"], found["homophily"]) == (found["train"], None)
    assert 2 * found["class_sizes"]["0"] == found["val"] + found["test"]
    assert (links.pairs == convert.to_pyg(links)["edge_label_index"].T).all()
