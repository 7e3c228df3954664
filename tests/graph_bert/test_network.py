import dataclasses
import itertools

import flax.linen as nn
import jax
import numpy as np
import pytest

import gnnjax
from gnnjax import graph_bert
from gnnjax.graph_bert._losses import sampled_recovery_loss
from gnnjax.nn import GraphBert
from tests.graph_bert import oracle
from tests.support import assert_close, assert_finite, random_graph

GRAPH = random_graph(0, nodes=12, edges=20)._replace(edges=np.linspace(0.5, 2, 20, dtype="f"))
CONTEXT = graph_bert.context(GRAPH, size=4)
PAPER = {"layer": "paper", "positions": "sinusoid", "heads": 1, "logit_residual": False}


def random_variables(model, context=CONTEXT):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(model.init, jax.random.key(0), GRAPH, context)
    return jax.tree.map(lambda x: np.float32(0.5 * rng.normal(size=x.shape)), shapes)


@pytest.mark.parametrize(
    ("settings", "rounds"),
    [
        ({}, 1),
        ({"residual": "raw", "depth": 3}, 3),  # roles far beyond the table
        ({"residual": "none", "embeddings": ("role", "hop")}, 1),
        (PAPER, 3),
        (PAPER | {"embeddings": ("features", "slot"), "heads": 2}, 1),
    ],
)
def test_the_network_equals_the_dense_oracle(settings, rounds):
    context = graph_bert.context(GRAPH, size=4, rounds=rounds)
    assert not context.mask.all()
    model = GraphBert(3, width=6, feed_forward=5, **settings)
    variables = random_variables(model, context)
    out = jax.jit(model.apply)(variables, GRAPH, context)
    expected = oracle.network(model, variables["params"], GRAPH, context)
    assert_close((out.tokens, out.z, out.logits), expected, 2e-4)


def test_the_sinusoid_is_exact_at_any_position():
    positions = np.array([0, 1, 99, 2301, 2**24 + 1, 2**31 - 1], np.int32)
    expected = np.array([oracle.sinusoid(position, 8) for position in positions])
    assert_close(graph_bert.position_embedding(positions, 8), expected, 3e-6)


def test_masked_slots_change_nothing():
    model = GraphBert(3, width=6)
    variables, apply = random_variables(model), jax.jit(model.apply)
    junk = {
        k: np.where(CONTEXT.mask, getattr(CONTEXT, k), 7) for k in ("node_ids", "roles", "hops")
    }
    assert_close(
        apply(variables, GRAPH, dataclasses.replace(CONTEXT, **junk)),
        apply(variables, GRAPH, CONTEXT),
    )

    tokens, mask = (
        np.float32([[[1], [np.nan]], [[np.inf], [1]]]),
        np.array([[True, False], [False, False]]),
    )

    def z(tokens):
        return graph_bert.fuse(
            graph_bert.self_attention(tokens, mask, np.ones((1, 3, 1, 1)))[:, :, 0], mask
        )

    assert_close(z(tokens), np.array([[1], [0]]))
    assert_finite(jax.grad(lambda tokens: z(tokens).sum())(tokens))


def test_your_own_embedder():
    class Doubling(nn.Module):
        @nn.compact
        def __call__(self, features, train):
            return 2 * nn.Dense(6)(features)

    plain, own = GraphBert(3, width=6), GraphBert(3, width=6, embedder=Doubling())
    variables = random_variables(plain)
    params = dict(variables["params"])
    params["embedder"] = {"Dense_0": jax.tree.map(lambda x: x / 2, params.pop("features"))}
    assert_close(
        jax.jit(own.apply)({"params": params}, GRAPH, CONTEXT),
        jax.jit(plain.apply)(variables, GRAPH, CONTEXT),
    )


def test_both_losses_equal_dense_oracles():
    rng = np.random.default_rng(0)
    x, rebuilt, z = (rng.normal(size=(12, 5)).astype("f") for _ in range(3))
    mask = np.arange(12) % 3 > 0
    assert_close(
        graph_bert.reconstruction_loss(x, rebuilt), np.linalg.norm(x - rebuilt, axis=1).mean()
    )
    assert_close(
        graph_bert.reconstruction_loss(x, rebuilt, squared=True, node_mask=mask),
        ((x - rebuilt)[mask] ** 2).mean(),
    )

    everything = graph_bert.context(GRAPH, size=11)
    for context, matrix in (
        (None, oracle.a_hat(GRAPH)),
        (everything, oracle.intimacy(GRAPH, "column")),
    ):
        target = graph_bert.recovery_target(GRAPH, context)
        assert_close(graph_bert.recovery_loss(target, z), oracle.recovery(matrix, z))
        assert_close(
            graph_bert.recovery_loss(target, z, node_mask=mask),
            oracle.recovery(matrix[mask][:, mask], z[mask]),
        )


def test_the_sampled_recovery_loss_is_unbiased():
    matrix = oracle.a_hat(random_graph(1, nodes=4, edges=6))
    z, totals = np.random.default_rng(0).normal(size=(4, 3)).astype("f"), matrix.sum(1)
    loss, mask, mean = jax.jit(sampled_recovery_loss), np.array([True, True, False]), 0
    for i, j in itertools.combinations(range(4), 2):
        for a, b in itertools.product(range(4), repeat=2):
            chance = matrix[i, a] / totals[i] * matrix[j, b] / totals[j] / 6
            constants = (totals[[i, j, 0]], (matrix**2).sum(), 4.0)
            mean += chance * loss(z[[i, j, 0]], z[[a, b, 0]], mask, *constants)
    assert_close(mean, oracle.recovery(matrix, z))


def test_norms_at_zero():
    zeros, target = np.zeros((12, 5), "f"), graph_bert.recovery_target(GRAPH)
    perfect = jax.value_and_grad(lambda x: graph_bert.reconstruction_loss(zeros, x))(zeros)
    assert_close(perfect, (0, zeros))
    value, gradient = jax.value_and_grad(lambda z: graph_bert.recovery_loss(target, z))(zeros)
    assert_close(value, (oracle.a_hat(GRAPH) ** 2).mean())
    assert_finite(gradient)


@pytest.mark.parametrize(
    ("settings", "graph", "message"),
    [
        ({}, random_graph(0, nodes=9), "made for another graph: that one had 12 nodes"),
        ({}, random_graph(1, nodes=12, edges=20), "made for another graph: their edges differ"),
        ({"heads": 5}, GRAPH, "heads must divide width"),
        ({"embeddings": ("wl",)}, GRAPH, "unknown embedding 'wl'"),
        ({"residual": "naive"}, GRAPH, "unknown residual"),
        ({"embedder": nn.Dense(3)}, GRAPH, r"the embedder's output must have shape .*width=32"),
    ],
)
def test_bad_input_is_named(settings, graph, message):
    with pytest.raises(ValueError, match=message):
        GraphBert(3, **settings).init(jax.random.key(0), graph, CONTEXT)


@pytest.mark.parametrize("sparse", [False, True])
def test_mini_batches_give_the_whole_graphs_outputs(sparse, monkeypatch):
    monkeypatch.setattr("gnnjax.train._engine.batches._MAX_CUT_EXAMPLES", 7)
    graph = (
        gnnjax.graph.sparsify(GRAPH._replace(nodes=np.maximum(GRAPH.nodes, 0))) if sparse else GRAPH
    )
    model = GraphBert(3, width=6)
    variables = random_variables(model)
    whole = jax.jit(model.apply)(variables, graph, CONTEXT)
    sampler = gnnjax.sample.ContextSampler(graph, CONTEXT, batch_size=5)
    assert_close(gnnjax.train.predict(model, variables, sampler), whole.logits)
    assert_close(gnnjax.train.embed(model, variables, graph, inputs={"context": CONTEXT}), whole.z)


def test_a_batchs_shapes_do_not_depend_on_the_graphs_size():
    def shapes(count):
        graph = gnnjax.data.generate(num_nodes=count).graph
        sampler = gnnjax.sample.ContextSampler(
            graph, graph_bert.context(graph, size=3), batch_size=8
        )
        return {str(jax.tree.map(np.shape, batch)) for batch in sampler.batches(seed=0)}

    assert len(shapes(50) | shapes(500)) == 1
