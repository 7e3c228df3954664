"""Plain batches of nodes, with NAGphormer's hop tokens as the user's model."""

import dataclasses

import flax.linen as nn
import numpy as np
import optax
import pytest

import gnnjax
from benchmarks.nagphormer import NAGphormer, hop_tokens
from gnnjax import sample, train
from tests.graph_bert import oracle
from tests.support import assert_close

DATA = gnnjax.data.generate(num_nodes=200)
OPTIONS = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask, "progress": False}


@pytest.fixture(scope="module")
def tokens():
    return hop_tokens(DATA.graph, hops=3)


def test_hop_tokens_are_powers_of_the_normalised_adjacency(tokens):
    powers = [np.linalg.matrix_power(oracle.a_hat(DATA.graph), hop) for hop in range(4)]
    assert_close(tokens.nodes, np.stack([power @ DATA.graph.nodes for power in powers], axis=1))


def test_batches_have_one_shape_and_hold_each_nodes_own_rows(tokens):
    seen = []
    for batch in sample.NodeSampler(tokens, batch_size=64).batches(seed=0):
        assert (batch.graph.nodes.shape, batch.graph.senders.shape) == ((65, 4, 32), (0,))
        gnnjax.graph.check(batch.graph)
        nodes = batch.nodes[batch.mask]
        assert_close(batch.graph.nodes[: len(nodes)], tokens.nodes[nodes])
        seen += nodes.tolist()
    assert seen != sorted(seen) == list(range(200))


def test_nagphormer_learns_in_batches_that_equal_the_whole_graph(tokens):
    model = NAGphormer(DATA.num_classes, width=16, heads=2)
    sampler = sample.NodeSampler(tokens, batch_size=16)
    fit = train.fit(model, sampler, DATA.labels, optimizer=optax.adam(0.01), epochs=15, **OPTIONS)
    logits = train.predict(model, fit.variables, sampler)
    assert_close(logits, train.predict(model, fit.variables, tokens), 2e-4)
    assert train.accuracy(logits, DATA.labels, mask=DATA.test_mask) > 0.7


@pytest.mark.parametrize("model", [gnnjax.nn.GCN(4), gnnjax.nn.GAT(4)])
def test_a_model_that_passes_messages_is_refused(model):
    sampler = sample.NodeSampler(DATA.graph, batch_size=16)
    with pytest.raises(ValueError, match="reads 2 hops around a node, and the sampler draws 0"):
        train.fit(model, sampler, DATA.labels, optimizer=optax.adam(0.01), **OPTIONS)


def test_a_recipes_batch_size_needs_no_fanout(tokens, monkeypatch):
    sizes, cut = set(), sample.NodeSampler.cut

    def recording_cut(sampler, nodes, size, rng):
        sizes.add(size)
        return cut(sampler, nodes, size, rng)

    monkeypatch.setattr(sample.NodeSampler, "cut", recording_cut)
    data = dataclasses.replace(DATA, graph=tokens)
    recipe = train.Recipe(NAGphormer(4, width=16, heads=2), batch_size=16, epochs=15)
    run = train.run(recipe, data, progress=False)
    assert sizes == {16}
    logits = train.predict(run.predictor.model, run.fit.variables, tokens)
    assert train.accuracy(logits, DATA.labels, mask=DATA.test_mask) > 0.7
    assert run.predictor.predict(data).labels == logits.argmax(axis=1).tolist()
    with pytest.raises(ValueError, match=r"must have shape \[N, F\] for standardize_features"):
        train.run(recipe.replace({"standardize_features": True}), data, progress=False)


def test_a_recipe_refuses_plain_batches_for_a_users_message_passing():
    class OneHop(nn.Module):
        num_classes: int

        @nn.compact
        def __call__(self, graph):
            return gnnjax.ops.propagate(graph, nn.Dense(self.num_classes)(graph.nodes))

    with pytest.raises(ValueError, match="the sampler draws 0"):
        train.run(train.Recipe(OneHop, batch_size=16), DATA, progress=False)
