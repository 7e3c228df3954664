"""Narrow dtypes and large numbers lose nothing that they need not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gnnjax
from gnnjax import ops

HUB = gnnjax.make_graph(np.ones((2, 1)), np.zeros(5000, int), np.ones(5000, int))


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
