import flax.linen as nn
import jax
import jraph
import numpy as np
import optax
import pytest

import gnnjax
from gnnjax import sample, train
from gnnjax.train._engine import layerwise
from tests.support import assert_close, random_graph

GRAPH = random_graph(0, nodes=40, edges=160, edge_features=2)
GAT = gnnjax.nn.GAT(3, hidden=(4,), heads=2, use_edges=True, residual=True, norm="layer")


@pytest.fixture(scope="module")
def whole():
    variables = jax.jit(GAT.init)(jax.random.key(0), GRAPH)
    return variables, train.predict(GAT, variables, GRAPH)


def test_a_fanout_above_the_largest_degree_equals_the_whole_graph(whole):
    variables, expected = whole
    apply, seen = jax.jit(GAT.apply), []
    for batch in sample.NeighborSampler(GRAPH, fanout=(99, 99), batch_size=3).batches(seed=0):
        logits = apply(variables, batch.graph).nodes[:3]
        assert_close(logits[batch.mask], expected[batch.nodes[batch.mask]])
        gnnjax.graph.check(batch.graph)
        seen += batch.nodes[batch.mask].tolist()
    assert seen != sorted(seen) == list(range(40))


def test_prediction_goes_layer_by_layer_over_all_edges_from_memory_maps(
    whole, monkeypatch, tmp_path
):
    monkeypatch.setattr(layerwise, "_EDGES_PER_BLOCK", 25)
    np.save(tmp_path / "x.npy", GRAPH.nodes)
    graph = GRAPH._replace(nodes=np.load(tmp_path / "x.npy", mmap_mode="r"))
    sampler = sample.NeighborSampler(graph, fanout=(1, 1), batch_size=4)
    assert_close(train.predict(GAT, whole[0], sampler), whole[1])
    assert_close(train.embed(GAT, whole[0], sampler), train.embed(GAT, whole[0], GRAPH))


def test_neighbours_are_drawn_evenly_and_without_replacement():
    star = gnnjax.make_graph(np.arange(6.0)[:, None], [1, 2, 3, 4, 5], [0] * 5)
    sampler, counts = sample.NeighborSampler(star, fanout=[2], batch_size=1), {}
    for seed in range(1000):
        (batch,) = sampler.batches([0], seed=seed)
        pair = frozenset(batch.graph.nodes[batch.graph.senders, 0])
        counts[pair] = counts.get(pair, 0) + 1
    assert {len(pair) for pair in counts} == {2}
    assert len(counts) == 10
    assert all(65 < count < 135 for count in counts.values())


@pytest.mark.parametrize("sparse", [False, True])
def test_batches_of_graphs_equal_the_whole(whole, sparse):
    graphs = [random_graph(n, nodes=n, edges=3 * n, edge_features=2) for n in (3, 9, 5, 14, 2)]
    graph = jraph.batch_np([gnnjax.graph.sparsify(g) if sparse else g for g in graphs])
    sampler = sample.GraphSampler(graph, batch_size=2)
    assert len({str(jax.tree.map(np.shape, batch)) for batch in sampler.batches(seed=0)}) == 1
    assert_close(train.predict(GAT, whole[0], sampler), train.predict(GAT, whole[0], graph))


def test_an_epoch_of_mini_batches_is_one_trace_and_learns():
    data, traces = gnnjax.data.generate(num_nodes=300), []

    class Counting(nn.Module):
        @nn.compact
        def __call__(self, graph, train):
            traces.append(train)
            return gnnjax.nn.GAT(4, heads=2)(graph, train=train)

    sampler = sample.NeighborSampler(data.graph, fanout=(5, 5), batch_size=16)
    options = {"train_mask": data.train_mask, "val_mask": data.val_mask, "progress": False}
    options |= {"optimizer": optax.adam(0.02), "epochs": 15}
    first, again = (train.fit(Counting(), sampler, data.labels, **options) for _ in range(2))
    assert traces.count(True) == 5  # at two sizes for the checks of each fit, and once for the step
    assert first.history["val_score"].max() > 0.75
    assert (first.history["train_loss"] == again.history["train_loss"]).all()


@pytest.mark.parametrize("model", ["gat", "graph-bert"])
def test_inductive_multi_label_training_is_tested_on_unseen_graphs(model):
    def pair(count):
        graph = gnnjax.data.generate(num_nodes=count, num_features=3, degree=1, seed=count).graph
        return graph, (graph.nodes > 0).astype(int)

    pairs = [pair(count) for count in range(20, 42, 2)]
    data = gnnjax.data.join(train=pairs[:8], val=pairs[8:9], test=pairs[9:])
    recipe = train.recipe(model).replace({"epochs": 25, "learning_rate": 0.03})
    recipe = recipe.replace(
        {
            "gat": {"dropout": 0.0, "attention_dropout": 0.0},
            "acmp": {"t1": 0.3, "time_factors": []},
            "graph-bert": {"depth": 1, "residual": "raw", "epochs": 60},
        }.get(model, {})
    )
    run = train.run(recipe, data, progress=False)
    assert run.metric == "micro_f1"
    assert run.test > 0.85
    if model == "gat":
        changed = [(graph._replace(nodes=9 * graph.nodes), labels) for graph, labels in pairs[9:]]
        other = gnnjax.data.join(train=pairs[:8], val=pairs[8:9], test=changed)
        assert_close(train.run(recipe, other, progress=False).fit.variables, run.fit.variables, 0)
        assert run.predictor.predict(pair(50)[0]).probabilities.shape == (50, 3)


def test_contexts_of_only_the_labelled_nodes_train_as_all_do():
    graph, nodes = GRAPH._replace(edges=None), np.arange(40)
    options = {"train_mask": nodes % 4 == 1, "val_mask": nodes % 4 == 3, "progress": False}
    options |= {"optimizer": optax.sgd(0.1), "epochs": 2}
    model, fits = gnnjax.nn.GraphBert(3, width=4, depth=1), []
    for targets in (None, nodes[::-2]):
        context = gnnjax.graph_bert.context(graph, size=2, targets=targets)
        sampler = sample.ContextSampler(graph, context, batch_size=4)
        fits.append(train.fit(model, sampler, nodes % 3, **options))
    assert_close(*fits, 0)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"fanout\[1\] must be at least 1"):
        sample.NeighborSampler(GRAPH, fanout=(2, 0), batch_size=2)
    with pytest.raises(ValueError, match="batch_size must be at least 1"):
        sample.GraphSampler(GRAPH, batch_size=0)
    plain = GRAPH._replace(edges=None)
    some = gnnjax.graph_bert.context(plain, size=1, targets=[1])
    with pytest.raises(ValueError, match="node 0 has no context"):
        next(sample.ContextSampler(plain, some, batch_size=2).batches())
    with pytest.raises(ValueError, match="a row for every node"):
        train.predict(gnnjax.nn.GraphBert(2), {}, plain, inputs={"context": some})
    with pytest.raises(ValueError, match=r"val\[0\] differs from the first .* edge features"):
        gnnjax.data.join(train=[(plain, np.zeros(40, int))], val=[(GRAPH, np.zeros(40, int))])
