"""Trimmed batches and streamed layers give what the untrimmed model gives."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import gnnjax
from gnnjax import ops, sample, train
from gnnjax.graph._hops import prepare_hop
from gnnjax.train._engine import layerwise
from gnnjax.train._engine.hoisting import hoist
from tests.support import assert_close, random_graph

_PLAIN = random_graph(0, nodes=300, edges=1200)
GRAPH = _PLAIN._replace(edges=np.random.default_rng(0).uniform(0.5, 2, 1200).astype(np.float32))
LABELS = GRAPH.nodes[:, :3].argmax(axis=1)
_LOOPS = GRAPH.senders == GRAPH.receivers
DEGREES = np.bincount(GRAPH.receivers, GRAPH.edges * ~_LOOPS, 300).astype(np.float32)
_DROPOUT = {"input_dropout": 0.2, "dropout": 0.2}
_GAT_DROPOUT = _DROPOUT | {"attention_dropout": 0.2, "value_dropout": 0.2, "edge_dropout": 0.2}
MODELS = {
    "gat": gnnjax.nn.GAT(3, hidden=(4,), heads=2, residual=True, use_edges=True, **_GAT_DROPOUT),
    "gatv2": gnnjax.nn.GAT(3, hidden=(4, 4), heads=2, dynamic=True, linear_output=True),
    "gcn": gnnjax.nn.GCN(3, norm="layer", **_DROPOUT),
    "gin": gnnjax.nn.GIN(3, **_DROPOUT),
    "batch norm": gnnjax.nn.GIN(3, norm="batch"),
}


def cut(graph=GRAPH, fanout=(3, 2)):
    """A short batch, so that nodes of later hops lie among the rows that a trimmed layer keeps."""
    sampler = sample.NeighborSampler(graph, fanout=fanout, batch_size=8)
    return sampler.cut(np.array([GRAPH.senders[0], 7, 299, 100, 41]), 8, np.random.default_rng(0))


def compare_trimmed(model, batch, hops):
    options = {"train": True, "rngs": {"dropout": jax.random.key(1)}, "mutable": "batch_stats"}
    options |= batch.inputs | {"edge_mask": batch.edge_ids >= 0}
    if isinstance(model, gnnjax.nn.GCN):
        options["weighted_degrees"] = DEGREES[batch.node_ids]
    variables = jax.jit(model.init)(jax.random.key(0), batch.graph)

    @jax.jit
    def passes(graph, hops):
        def loss(params):
            output, _ = model.apply(variables | params, graph, **options, sampled_hops=hops)
            return (output.nodes[:5] ** 2).sum(), output.nodes

        return jax.grad(loss, has_aux=True)({"params": variables["params"]})

    expected_gradient, every_row = passes(batch.graph, None)
    gradient, rows = passes(batch.graph, hops)
    assert_close((gradient, rows[:5]), (expected_gradient, every_row[:5]), 1e-4)
    return len(rows)


@pytest.mark.parametrize("name", MODELS)
def test_trimming_changes_neither_the_targets_nor_the_gradient(name):
    batch = cut()
    num_rows = compare_trimmed(MODELS[name], batch, batch.sampled_hops)
    assert num_rows == (len(batch.graph.nodes) if name == "batch norm" else 8)


@pytest.mark.parametrize("fanout", [(3,), (3, 2, 2)])
def test_trimming_sparse_features_under_a_fanout_of_another_depth(fanout):
    batch = cut(gnnjax.graph.sparsify(GRAPH), fanout)
    assert compare_trimmed(MODELS["gat"], batch, batch.sampled_hops) == 8


def test_an_accelerators_kernels_trim_too(monkeypatch):
    monkeypatch.setenv("GNNJAX_ACCELERATOR_BLOCKS", "1")
    batch = cut()
    hops = tuple(prepare_hop(hop, tiles=True) for hop in batch.sampled_hops)
    assert compare_trimmed(MODELS["gat"], batch, hops) == 8


class Sage(nn.Module):
    layers_left: tuple = (2, 1)

    @nn.compact
    def __call__(self, graph, sampled_hops=None):
        for layers_left in self.layers_left:
            graph = ops.trim(graph, sampled_hops, layers_left=layers_left)
            x = graph.nodes
            gaps = ops.aggregate(graph, lambda s, r, _: s - r, sender=x, receiver=x, reduce="max")
            joined = jnp.hstack([gaps, ops.receiver_rows(graph, x)])
            graph = graph._replace(nodes=nn.tanh(nn.Dense(3)(joined)))
        return graph


class UntrimmedSage(Sage):
    def __call__(self, graph):
        return super().__call__(graph)


def fit(model, **options):
    sampler = sample.NeighborSampler(GRAPH, fanout=(3, 2), batch_size=16)
    masks = {"train_mask": np.arange(300) < 40, "val_mask": np.arange(300) >= 280}
    return train.fit(model, sampler, LABELS, optimizer=optax.sgd(0.1), epochs=2, **masks, **options)


def test_a_users_model_trims_in_one_line_and_learns_the_same():
    expected = fit(UntrimmedSage()).variables
    assert_close(fit(Sage()).variables, expected)
    assert_close(fit(Sage(), prepare=True).variables, expected)


def test_a_model_that_trims_too_early_is_refused():
    with pytest.raises(ValueError, match="layers_left counting down to 1"):
        fit(Sage(layers_left=(1, 1)))


def test_a_trimmed_gcn_needs_the_whole_graphs_degrees():
    batch = cut()
    with pytest.raises(ValueError, match="pass weighted_degrees"):
        gnnjax.nn.GCN(3).init(jax.random.key(0), batch.graph, sampled_hops=batch.sampled_hops)


def test_nnx_twins_trim():
    batch = cut()
    model = gnnjax.nnx.GAT(5, 3, rngs=nnx.Rngs(0))
    trimmed = model(batch.graph, sampled_hops=batch.sampled_hops).nodes
    assert len(trimmed) == 8
    assert_close(trimmed[:5], model(batch.graph).nodes[:5])


@pytest.mark.parametrize("name", MODELS)
def test_streamed_layers_equal_the_whole_graph(name, monkeypatch):
    monkeypatch.setattr(layerwise, "_EDGES_PER_BLOCK", 100)
    model = MODELS[name]
    graph = gnnjax.graph.sparsify(GRAPH) if name == "gat" else GRAPH
    variables = jax.jit(model.init)(jax.random.key(0), graph)
    edge_mask = np.arange(1200) % 7 > 0
    sampler = sample.NeighborSampler(graph, fanout=(1, 1), batch_size=4)
    found = train.predict(model, variables, sampler, inputs={"edge_mask": edge_mask})
    assert_close(found, model.apply(variables, graph, edge_mask=edge_mask).nodes, 1e-4)


def test_streaming_a_graph_with_no_edges_or_with_one_hub(monkeypatch):
    monkeypatch.setattr(layerwise, "_EDGES_PER_BLOCK", 4)
    model = gnnjax.nn.GAT(3, hidden=())
    for senders in (np.arange(0), np.arange(30)):
        graph = gnnjax.make_graph(GRAPH.nodes[:30], senders, np.full_like(senders, 11))
        variables = model.init(jax.random.key(0), graph)
        sampler = sample.NeighborSampler(graph, fanout=[1], batch_size=4)
        assert_close(train.predict(model, variables, sampler), model.apply(variables, graph).nodes)


def test_each_node_is_projected_once_and_no_block_holds_all_the_edges(monkeypatch):
    monkeypatch.setattr(layerwise, "_EDGES_PER_BLOCK", 100)
    calls = []
    finish_block = layerwise._finish_block

    def record(*arguments):
        calls.append(finish_block.trace(*arguments).jaxpr)
        return finish_block(*arguments)

    monkeypatch.setattr(layerwise, "_finish_block", record)
    model = gnnjax.nn.GAT(3, hidden=())
    variables = model.init(jax.random.key(0), GRAPH)
    train.predict(model, variables, sample.NeighborSampler(GRAPH, fanout=[1], batch_size=4))
    assert len(calls) >= 12
    assert "dot_general" not in str(calls[0])
    assert "1200" not in str(calls[0])


def test_hoisting_hands_over_what_does_not_depend_on_the_argument():
    table = np.arange(6.0, dtype=np.float32)
    hoisted = hoist(lambda scale: jnp.sin(table) * scale, np.float32(1))
    assert_close(hoisted.start(), [np.sin(table)])
    assert_close(hoisted.finish([table], np.float32(2)), 2 * table)


def test_tables_that_outgrow_an_accelerator_go_to_the_cpu_or_are_refused(monkeypatch):
    model = gnnjax.nn.GAT(3, hidden=())
    variables = model.init(jax.random.key(0), GRAPH)
    sampler = sample.NeighborSampler(GRAPH, fanout=[1], batch_size=4)
    monkeypatch.setattr(layerwise, "device_limit", lambda: 1000)
    assert_close(train.predict(model, variables, sampler), model.apply(variables, GRAPH).nodes)
    monkeypatch.setattr(gnnjax._memory, "memory_limit", lambda: 1000)
    with pytest.raises(ValueError, match="one layer's rows for all the nodes would take"):
        train.predict(model, variables, sampler)
