"""Plain batches of nodes, with NAGphormer's hop tokens as the user's model."""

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
