"""Narrow dtypes and large numbers lose nothing that they need not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import gnnjax
from gnnjax import ops, tasks

HUB = gnnjax.make_graph(np.ones((2, 1)), np.zeros(5000, int), np.ones(5000, int))
TIMES = [1700000001, 1700000050]


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_a_hubs_gradient_is_summed_in_float32(dtype, fused):
    def total(x, scale):
        sums = ops.aggregate(HUB, lambda j, i, _: scale * j + i, sender=x, receiver=x, fused=fused)
        return (sums + ops.propagate(HUB, x, fused=fused)).astype(float).sum()

    by_node, shared = jax.jit(jax.grad(total, (0, 1)))(jnp.ones((2, 1), dtype), dtype(1))
    np.testing.assert_allclose(np.float64([*by_node[:, 0], shared]), [1e4, 5e3, 5e3], rtol=0.01)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_narrow_integers_are_summed_as_jnp_sums_them(dtype):
    graph = gnnjax.make_graph(np.zeros((300, 1)), np.arange(300), np.zeros(300, int))
    x = np.full(300, 120, dtype)
    for sums in (ops.pool(graph, x, reduce="sum"), ops.aggregate(graph, lambda j, *_: j, sender=x)):
        assert (sums[0], sums.dtype) == (36_000, jnp.sum(x).dtype)


@pytest.mark.parametrize("spread", [100, 10**7])
@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_errors_of_large_values(dtype, spread):
    labels = (1.7e9 + spread * np.arange(4)).astype(dtype)
    assert tasks.rmse(labels + 5.0, labels) == tasks.mae(labels + 5.0, labels) == 5
    assert tasks.r2(labels + 5.0, labels) == pytest.approx(1 - 25 / labels.var())
    assert tasks.average_precision(1.7e9 + np.arange(2.0)[:, None], np.arange(2)) == 1


@pytest.mark.parametrize("score", [tasks.r2, jax.jit(tasks.r2)])
def test_a_constant_target_has_no_r2(score):
    for count in (3, 7, 100):
        assert np.isnan(score(np.zeros(count), np.full(count, 0.1)))


def test_numbers_that_float32_would_merge_stay_apart():
    graph = gnnjax.make_graph(np.c_[TIMES], [0, 1], [1, 0], weights=TIMES)
    assert graph.edges.tolist() == graph.nodes[:, 0].tolist() == TIMES
    assert (
        gnnjax.make_graph(scipy.sparse.coo_array(np.c_[TIMES]), [], []).nodes.values.tolist()
        == TIMES
    )
    assert gnnjax.convert.from_adjacency(np.eye(2), np.diag(TIMES)).edges.tolist() == TIMES
    assert gnnjax.make_graph([[0.1], [2]], [0], [1], weights=[3]).edges.dtype == np.float32
