import jax
import jax.numpy as jnp
import jaxtyping
import numpy as np
import pytest
import scipy.sparse
import scipy.special
import scipy.stats

import gnnjax
from gnnjax import ops
from gnnjax.ops import _dropout, _kernels
from tests.support import assert_close, assert_finite, random_graph


def star(leaves):
    return gnnjax.make_graph(np.zeros((leaves + 1, 1)), range(1, leaves + 1), [0] * leaves)


def test_edge_softmax_equals_scipys_at_each_node():
    graph, logits = random_graph(0), np.random.default_rng(0).normal(size=(30, 2))
    found = jax.jit(ops.edge_softmax)(graph, logits)
    for node in set(graph.receivers):
        here = graph.receivers == node
        assert_close(found[here], scipy.special.softmax(logits[here], axis=0))


@pytest.mark.parametrize(
    ("logits", "mask", "expected"),
    [
        ([1000, 1001], [True, True], [0.268941, 0.731059]),
        ([-1000, -999], [True, True], [0.268941, 0.731059]),
        ([1, 2], [False, False], [0, 0]),
        ([0, 1000], [True, False], [1, 0]),
        ([0, np.nan], [True, False], [1, 0]),
        ([-np.inf, -np.inf], [True, True], [0, 0]),
    ],
)
def test_edge_softmax_at_the_extremes(logits, mask, expected):
    def softmax(logits):
        return ops.edge_softmax(star(2), logits, edge_mask=np.array(mask))

    logits, expected = np.float32(logits), np.array(expected)
    assert_close(softmax(logits), expected)
    assert_close(jax.jacrev(softmax)(logits), np.diag(expected) - np.outer(expected, expected))


def test_bfloat16_sums_in_float32():
    weights = ops.edge_softmax(star(1000), jnp.zeros(1000, jnp.bfloat16))
    total = ops.propagate(star(1000), jnp.ones(1001, jnp.bfloat16), weights)
    assert weights.dtype == total.dtype == jnp.bfloat16
    assert_close(total[0], 1.0, 0.004)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("edges", [0, 30, 2 * _kernels.CPU_BLOCK // 12 + 7])
@pytest.mark.parametrize("weight_axes", [None, (), (3,)])
def test_propagate_and_its_gradients_equal_sparse_products(x64, fused, edges, weight_axes):
    graph, rng = random_graph(0, edges=edges), np.random.default_rng(0)
    values, cotangent = rng.normal(size=(2, 9, 3, 4))
    weights = None if weight_axes is None else rng.normal(size=(edges, *weight_axes))
    out, pull = jax.vjp(lambda v, w: ops.propagate(graph, v, w, fused=fused), values, weights)
    d_values, d_weights = pull(cotangent)

    by_head = np.ones((3, edges)) * (1 if weights is None else weights.T)
    for head, entries in enumerate(by_head):
        matrix = scipy.sparse.coo_array((entries, (graph.receivers, graph.senders)), shape=(9, 9))
        assert_close(out[:, head], matrix @ values[:, head], 1e-9)
        assert_close(d_values[:, head], matrix.T @ cotangent[:, head], 1e-9)
    if weights is not None:
        dots = (values[graph.senders] * cotangent[graph.receivers]).sum(-1)
        assert_close(d_weights, dots if weight_axes else dots.sum(-1), 1e-9)


def test_gcn_weights_equal_the_dense_formula():
    graph = random_graph(0)._replace(edges=np.random.default_rng(0).uniform(0, 3, 30))
    ends = (graph.receivers, graph.senders)
    adjacency = scipy.sparse.coo_array((graph.edges, ends), shape=(9, 9)).toarray()
    np.fill_diagonal(adjacency, 0)
    scale = (adjacency + np.eye(9)).sum(axis=1) ** -0.5
    found = scipy.sparse.coo_array((np.asarray(ops.gcn_weights(graph)), ends), shape=(9, 9))
    assert_close(found.toarray(), scale[:, None] * adjacency * scale)


def test_primitives_take_graphs_without_features_or_edges():
    bare = star(2)._replace(nodes=None)
    assert_close(ops.edge_softmax(bare, np.zeros(2)), np.array([0.5, 0.5]))
    lonely = bare._replace(senders=None, receivers=None, n_edge=np.array([0]))
    assert_close(ops.propagate(lonely, np.ones(3)), np.zeros(3))


@pytest.mark.parametrize("shape", [(5, 4), (5, 1, 4), (5, 3, 4)])
def test_project_dense_and_sparse(shape):
    graph, kernel = random_graph(0), np.random.default_rng(0).normal(size=shape)
    graph = graph._replace(nodes=np.where(graph.nodes > 0.8, graph.nodes, 0))
    sparse = gnnjax.graph.sparsify(graph).nodes
    assert (sparse.counts == 0).any()
    for features in (graph.nodes, sparse):
        assert_close(
            ops.project(features, kernel, dropout=0.5), np.tensordot(graph.nodes, kernel, 1)
        )
    options = {"key": jax.random.key(0), "dropout": 0.5}
    assert_close(
        ops.project(sparse, kernel, **options), ops.project(graph.nodes, kernel, **options)
    )


def test_project_with_no_stored_entries():
    empty = gnnjax.graph.sparsify(star(2)).nodes
    out, gradient = jax.value_and_grad(lambda k: ops.project(empty, k).sum())(np.ones((1, 2)))
    assert out == 0
    assert_finite(gradient)


def test_each_head_has_its_own_input_mask():
    out = ops.project(np.ones((4000, 1)), np.ones((1, 2, 1)), key=jax.random.key(0), dropout=0.6)
    assert_close(np.unique(out), np.array([0, 2.5]))
    assert abs(np.corrcoef(out[:, :, 0].T)[0, 1]) < 0.05


def test_dropout_masks_look_like_independent_draws():
    keys = jax.random.split(jax.random.key(0), 8)
    kept = (
        np.asarray(jax.vmap(lambda k: _dropout.factors(k, 0.6, (512, 256), np.float32))(keys)) > 0
    )
    # The 16 patterns of four entries: along rows, along columns, across keys and in a rectangle.
    quads = [np.moveaxis(kept, axis, -1).reshape(-1, 4) for axis in range(3)]
    quads.append(kept.reshape(8, 256, 2, 128, 2).swapaxes(2, 3).reshape(-1, 4))
    ones = np.array([pattern.bit_count() for pattern in range(16)])
    for quad in quads:
        counts = np.bincount(quad @ [1, 2, 4, 8], minlength=16)
        expected = len(quad) * 0.4**ones * 0.6 ** (4 - ones)
        assert scipy.stats.chisquare(counts, expected).pvalue > 1e-3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: ops.edge_softmax(g, np.ones(3)), ValueError, r"logits .*\[E=2\], got \[3\]"),
        (lambda g: ops.edge_softmax(g, np.ones(2, int)), TypeError, "logits .* floating-point"),
        (lambda g: ops.propagate(g, np.ones((2, 4))), ValueError, "values .*N=3"),
        (lambda g: ops.propagate(g, np.ones((3, 4)), np.ones((2, 5))), ValueError, "weights must"),
        (lambda g: ops.project(g.nodes, np.ones((2, 4))), ValueError, "kernel .*F=1"),
        (lambda g: ops.project(g.nodes, np.ones((1, 4)), dropout=-1), ValueError, "dropout must"),
    ],
)
def test_bad_input(unchecked, call, error, message):
    with pytest.raises(error, match=message):
        call(star(2))


def test_shape_annotations_are_checked_under_pytest():
    with pytest.raises(jaxtyping.TypeCheckError):
        ops.propagate(star(2), np.ones(3, int))
