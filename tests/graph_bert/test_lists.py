"""Contexts from a user's lists, and the checks of any context."""

import dataclasses

import jax
import jraph
import numpy as np
import optax
import pytest
import scipy.sparse.csgraph

import gnnjax
from gnnjax import graph_bert, sample, train
from tests.graph_bert import oracle
from tests.graph_bert.test_network import CONTEXT, GRAPH, random_variables
from tests.support import assert_close

RNG = np.random.default_rng(0)
LISTS = [[node, *RNG.integers(12, size=node % 5)] for node in range(12)]
MODEL = gnnjax.nn.GraphBert(3, width=4, depth=1)


def test_ragged_lists_get_the_graphs_roles_and_hops():
    context = graph_bert.context_from_lists(GRAPH, LISTS, size=5)
    adjacency = oracle.adjacency(GRAPH)
    distances = scipy.sparse.csgraph.shortest_path(adjacency, unweighted=True)
    degrees = np.count_nonzero(adjacency - np.diag(np.diag(adjacency)), axis=1)
    assert (context.hops == 99).any()
    for target, nodes in enumerate(LISTS):
        spare = 6 - len(nodes)
        assert context.node_ids[target].tolist() == nodes + [target] * spare
        assert context.mask[target].tolist() == [True] * len(nodes) + [False] * spare
        assert (
            context.hops[target].tolist() == [*distances[target, nodes].clip(0, 99)] + [0] * spare
        )
        assert context.roles[target].tolist() == [*degrees[nodes]] + [0] * spare


def test_repeated_visits_count_once_in_structure_recovery():
    walks = np.column_stack([np.arange(12), np.random.default_rng(0).integers(4, size=(12, 5))])
    shares = np.array([np.bincount(walk, minlength=12) / 6 for walk in walks])
    context = graph_bert.context_from_lists(GRAPH, jax.numpy.asarray(walks))
    z = np.random.default_rng(0).normal(size=(12, 3)).astype("f")
    loss = graph_bert.recovery_loss(graph_bert.recovery_target(GRAPH, context), z)
    assert_close(loss, oracle.recovery(shares, z))


def test_predictions_on_lists_equal_the_oracle():
    context = graph_bert.context_from_lists(GRAPH, LISTS)
    variables = random_variables(MODEL, context)
    expected = oracle.network(MODEL, variables["params"], GRAPH, context)[2]
    sampler = sample.ContextSampler(GRAPH, context, batch_size=5)
    assert_close(train.predict(MODEL, variables, sampler), expected, 2e-4)


@pytest.mark.parametrize(
    ("lists", "options", "message"),
    [
        ([[0], [1, 999]], {}, r"lists\[1\]\[1\] is 999, and the graph has 12 nodes"),
        (np.array([[0, -1]]), {}, r"lists\[0\]\[1\] is -1"),
        ([[0], []], {}, r"lists\[1\] is empty"),
        ([[0, 1.5]], {}, r"lists\[0\] must have a dtype that is integer"),
        ([0, 1], {}, r"lists\[0\] must have shape"),
        ([], {}, "lists must hold"),
        (3, {}, "lists must hold"),
        ([[0, 1, 2]], {"size": 1}, r"size is 1, but lists\[0\] has 2"),
    ],
)
def test_bad_lists_are_named(lists, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        graph_bert.context_from_lists(GRAPH, lists, **options)


def with_entry(name, value):
    table = getattr(CONTEXT, name).copy()
    table[0, int(name == "node_ids")] = value
    return dataclasses.replace(CONTEXT, **{name: table})


OPTIONS = {"optimizer": optax.sgd(0.1), "epochs": 1, "progress": False}
SPLIT = {"labels": np.arange(12) % 3, "train_mask": np.ones(12, bool), "val_mask": None}
PATHS = {
    "fit": lambda x: train.fit(MODEL, GRAPH, inputs={"context": x}, **SPLIT, **OPTIONS),
    "predict": lambda x: train.predict(MODEL, {"params": {}}, GRAPH, inputs={"context": x}),
    "pretrain": lambda x: train.pretrain(MODEL, GRAPH, x, **OPTIONS),
    "transfer": lambda x: train.transfer(MODEL, {}, GRAPH, x),
    "init": lambda x: MODEL.init(jax.random.key(0), GRAPH, x),
    "ContextSampler": lambda x: sample.ContextSampler(GRAPH, x, batch_size=2),
    "GraphSampler": lambda x: sample.GraphSampler(GRAPH, batch_size=1, context=x),
    "recovery_target": lambda x: graph_bert.recovery_target(GRAPH, x),
}


@pytest.mark.parametrize("path", PATHS)
def test_a_malformed_context_is_refused_on_every_path(path):
    for context, message in [
        (with_entry("node_ids", 999), r"node_ids\[0, 1\] is 999, and the graph has 12 nodes"),
        (with_entry("node_ids", -1), r"node_ids\[0, 1\] is -1"),
        (with_entry("hops", -1), r"hops\[0, 0\] is -1"),
        (with_entry("roles", -2), r"roles\[0, 0\] is -2"),
        (with_entry("scores", np.nan), r"scores\[0, 0\] is nan"),
        (dataclasses.replace(CONTEXT, mask=CONTEXT.mask[:, :1]), "mask must have shape"),
    ]:
        with pytest.raises(ValueError, match=f"context.{message}"):
            PATHS[path](context)


def test_samplers_refuse_lists_that_they_would_misread():
    two_walks = graph_bert.context_from_lists(GRAPH, [[3, 1], [3, 2]])
    with pytest.raises(ValueError, match="different rows for node 3"):
        sample.ContextSampler(GRAPH, two_walks, batch_size=2)

    graphs = jraph.batch_np([gnnjax.make_graph(np.ones((2, 1)), [0], [1])] * 2)
    across = graph_bert.context_from_lists(graphs, [[0], [1, 2], [2], [3]])
    with pytest.raises(ValueError, match=r"node_ids\[1, 1\] is 2, a node of another graph"):
        sample.GraphSampler(graphs, batch_size=1, context=across)

    sampler = sample.ContextSampler(GRAPH, CONTEXT, batch_size=2)
    with pytest.raises(ValueError, match=r"inputs\['walks'\]: a context holds indices"):
        train.fit(MODEL, sampler, inputs={"walks": CONTEXT}, **SPLIT, **OPTIONS)
