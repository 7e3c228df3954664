"""The tiled sum that large solves use, against dense matrices."""

import diffrax
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import gnnjax
from gnnjax import acmp
from gnnjax.ops import _blocks, _tiles
from gnnjax.ops._edges import edges_of
from tests.acmp_oracle import dense_field, scipy_solve
from tests.support import assert_close, finite_differences, random_graph, random_like

GRAPHS = {
    "random": random_graph(0, nodes=7, edges=45),
    "no spare tile": random_graph(1, nodes=4, edges=3),
    "every degree": gnnjax.make_graph(np.ones((11, 5)), *np.tril_indices(11, -1)),
    "hub": gnnjax.make_graph(np.ones((30, 5)), range(1, 30), [0] * 29),
}


@pytest.fixture(autouse=True)
def _small_graphs_in_small_blocks(monkeypatch):
    monkeypatch.setattr(_tiles, "SMALLEST", 1)
    monkeypatch.setattr(_blocks, "CPU_BLOCK", 16)


def tiled(graph, values, weights):
    return _tiles.tiled_sum(values, _tiles.tile(edges_of(graph), weights, len(values)))


def dense(graph, values, weights):
    matrix = jnp.zeros((len(values),) * 2).at[graph.receivers, graph.senders].add(weights)
    return matrix @ values


@pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)
def test_values_and_two_derivatives_equal_a_dense_product(x64, graph):
    arrays = random_like(0, {"values": graph.nodes.shape, "weights": graph.senders.shape}, float)

    def derivatives(product):
        first = jax.grad(lambda a: jnp.sin(product(graph, **a)).sum())
        second = jax.grad(lambda a: sum(jnp.sin(g).sum() for g in first(a).values()))
        return jax.jit(lambda a: (product(graph, **a), first(a), second(a)))(arrays)

    assert_close(derivatives(tiled), derivatives(dense), 1e-10)


@pytest.mark.parametrize("bad", [0, 5])
def test_a_nan_in_a_lone_node_stays_there(bad):
    graph = gnnjax.make_graph(np.ones((6, 1)), [1, 2, 3, 4, 1], [2, 2, 2, 2, 2])
    values = np.where(np.arange(6)[:, None] == bad, np.nan, graph.nodes)
    found = tiled(graph, values, jnp.ones(5))
    assert_close(np.delete(found, bad), np.delete([0, 0, 5, 0, 0, 0], bad))


@pytest.mark.parametrize("adjoint", [None, diffrax.BacksolveAdjoint()], ids=["default", "back"])
def test_a_tiled_solve_has_the_gradient_of_scipys(x64, adjoint):
    graph = random_graph(0, nodes=3, edges=13, features=2, dtype=np.float64)
    arrays = {"x": graph.nodes, "weights": np.linspace(0.1, 0.6, 13), "beta": np.float64(0.2)}
    terms = {"alpha": 0.7, "delta": 0.4}

    def ours(a):
        options = {"t1": 0.7, "rtol": 1e-11, "atol": 1e-11, "adjoint": adjoint, "beta": a["beta"]}
        return acmp.solve(graph._replace(nodes=a["x"]), a["weights"], **terms, **options).ys.sum()

    def theirs(a):
        def rate(x):
            return dense_field(graph, x, a["weights"], beta=a["beta"], **terms)

        return scipy_solve(rate, a["x"], [0.7]).sum()

    traced = jax.jit(jax.value_and_grad(ours)).trace(arrays)
    assert " sort[" in str(traced.jaxpr)
    expected = theirs(arrays), finite_differences(theirs, arrays, step=1e-4)
    assert_close(traced.lower().compile()(arrays), expected, 1e-6)


def test_tiled_solves_vmap_and_lower_for_accelerators():
    jax.clear_caches()  # JAX keeps the float64 constants that an earlier test traced
    graphs = [random_graph(seed) for seed in (0, 1)]

    @jax.jit
    def gradient(graph):
        def final(weights):
            return acmp.solve(graph, weights, alpha=1.0, delta=1.0, t1=0.5).ys.sum()

        return jax.grad(final)(jnp.ones(30))

    together = jax.vmap(gradient)(jax.tree.map(lambda *x: np.stack(x), *graphs))
    assert_close(together, np.stack([gradient(graph) for graph in graphs]), 1e-4)
    text = jax.export.export(gradient, platforms=["tpu", "cuda"])(graphs[0]).mlir_module()
    assert "callback" not in text
    assert "f64" not in text
