"""Masking edges equals deleting them, in every primitive that reads the edges."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gnnjax
from gnnjax import ops
from tests.ops.kernels import use_kernel, with_hubs
from tests.support import assert_close

RNG = np.random.default_rng(0)
GRAPH = with_hubs(0, nodes=8, edges=24)
X = RNG.normal(size=(8, 2, 3)).astype(np.float32)
WEIGHTS = RNG.uniform(0.5, 2, 24).astype(np.float32)
KEEP = (RNG.random(24) < 0.7) & (GRAPH.receivers != GRAPH.receivers.max())


def score(sender, _, edge):
    return sender.sum(-1) * edge[:, None]


# Each takes a graph, a table of nodes, a weight for each edge, and the mask by its name.
AT_NODES = {
    "aggregate": lambda g, x, w, **mask: ops.aggregate(
        g, score, sender=x, edge=w, reduce="mean", **mask
    ),
    "attend": lambda g, x, w, **mask: ops.attend(g, score, x, sender=x, edge=w, **mask),
    "gcn_loop_weights": lambda g, x, w, **mask: ops.gcn_loop_weights(g._replace(edges=w), **mask),
    "propagate": lambda g, x, w, **mask: ops.propagate(g, x, w, **mask),
}
AT_EDGES = {
    "attention_weights": lambda g, x, w, **mask: jax.tree.leaves(
        ops.attention_weights(g, score, sender=x, edge=w, **mask)
    )[0],
    "edge_softmax": lambda g, x, w, **mask: ops.edge_softmax(g, w, **mask),
    "gather": lambda g, x, w, **mask: ops.gather(g, x, **mask),
    "gcn_weights": lambda g, x, w, **mask: ops.gcn_weights(g._replace(edges=w), **mask),
}
PRIMITIVES = AT_NODES | AT_EDGES
READ_NO_EDGES = {
    "receiver_rows",
    "trim",
    "dot_by_head",
    "dropout",
    "explain",
    "from_dense",
    "pool",
    "project",
    "spread",
}
READ_NO_EDGES |= {"store", "sum_over_devices", "to_dense"}


def test_every_primitive_that_reads_edges_takes_a_mask():
    masked = {
        x for x in ops.__all__ if "edge_mask" in inspect.signature(getattr(ops, x)).parameters
    }
    assert masked == set(ops.__all__) - READ_NO_EDGES == set(PRIMITIVES)


def with_gradients(name, graph, weights, **mask):
    def loss(x, weights):
        result = PRIMITIVES[name](graph, x, weights, **mask)
        return jnp.sin(result).sum(), result

    return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(X, weights)


def with_zeros_for_deleted(rows):
    filled = np.zeros((len(KEEP), *rows.shape[1:]))
    filled[KEEP] = rows
    return filled


def check_against_deleting(name, graph):
    smaller = gnnjax.make_graph(GRAPH.nodes, GRAPH.senders[KEEP], GRAPH.receivers[KEEP])
    (x_gradient, weight_gradient), result = with_gradients(name, smaller, WEIGHTS[KEEP])
    if name in AT_EDGES:
        result = with_zeros_for_deleted(result)
    expected = [x_gradient, with_zeros_for_deleted(weight_gradient), result]
    for mask, weights in [(KEEP, np.where(KEEP, WEIGHTS, np.nan)), (np.float32(KEEP), WEIGHTS)]:
        found = jax.tree.leaves(with_gradients(name, graph, weights, edge_mask=mask))
        for array, wanted in zip(found, expected, strict=True):
            assert_close(array, wanted)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_masking_equals_deleting(name):
    check_against_deleting(name, GRAPH)


@pytest.mark.parametrize("kernel", ["blocks", "accelerator's tiles"])
def test_masking_equals_deleting_in_the_other_kernels(monkeypatch, kernel):
    graph = use_kernel(monkeypatch, kernel)(GRAPH)
    check_against_deleting("gather", graph)
    check_against_deleting("propagate", graph)


def test_numbers_multiply_what_is_gathered_or_propagated():
    counts = np.arange(8)
    found = ops.gather(GRAPH, counts, at="receivers", edge_mask=WEIGHTS)
    assert_close(found, WEIGHTS * GRAPH.receivers)
    found = ops.gather(GRAPH, counts, edge_mask=KEEP)
    assert found.dtype == np.int32
    assert (found == KEEP * GRAPH.senders).all()

    def total(edge_mask):
        return ops.propagate(GRAPH, X, WEIGHTS, edge_mask=edge_mask).sum()

    slopes = WEIGHTS * X[GRAPH.senders].sum((1, 2))
    masks = np.stack([WEIGHTS, 0 * WEIGHTS])
    totals, gradients = jax.jit(jax.vmap(jax.value_and_grad(total)))(masks)
    assert_close(totals, masks @ slopes)
    assert_close(gradients, np.stack([slopes, slopes]))


@pytest.mark.parametrize("name", PRIMITIVES)
def test_a_mask_of_the_wrong_length_is_refused(name):
    with pytest.raises((ValueError, TypeError), match="edge_mask"):
        PRIMITIVES[name](GRAPH, X, WEIGHTS, edge_mask=KEEP[1:])
