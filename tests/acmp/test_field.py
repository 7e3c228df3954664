"""The fields, the couplings and the energies, against dense formulas."""

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest

import gnnjax
from gnnjax import acmp
from gnnjax.ops import _kernels
from tests.acmp.oracle import dense_field, matrix
from tests.gat.oracle import dense_gat
from tests.support import assert_close, assert_finite, finite_differences, random_graph, random_like

GRAPH = random_graph(0, features=3, dtype=np.float64)
ARRAYS = random_like(1, {"alpha": (3,), "delta": (3,), "weights": (30,)}, np.float64)
ARRAYS |= {"beta": np.linspace(0.1, 0.5, 30), "x": GRAPH.nodes}
ATTENTION = random_like(2, {"kernel": (3, 2, 4), "a_sender": (2, 4), "a_receiver": (2, 4)}, float)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("kind", "trapping"), [("array", False), ("array", True), ("gat", False), ("function", False)]
)
def test_the_field_and_its_gradients(x64, kind, trapping, fused):
    def gaps(x):
        return ((x[GRAPH.senders] - x[GRAPH.receivers]) ** 2).sum(axis=1)

    def ours(a):
        weights = {
            "array": a["weights"],
            "gat": acmp.GATCoupling(**{name: a[name] for name in ATTENTION}),
            "function": lambda graph: a["weights"] / (1 + gaps(graph.nodes)),
        }[kind]
        options = {name: a[name] for name in ("alpha", "delta", "beta")}
        graph = GRAPH._replace(nodes=a["x"])
        return acmp.field(graph, weights, **options, trapping=trapping, fused=fused)

    def dense(a):
        weights = {
            "array": a["weights"],
            "gat": {name: a[name] for name in ATTENTION},
            "function": a["weights"] / (1 + gaps(a["x"])),
        }[kind]
        return dense_field(GRAPH, a["x"], weights, a["alpha"], a["delta"], a["beta"], trapping)

    arrays = ARRAYS | ATTENTION
    assert_close(jax.jit(ours)(arrays), dense(arrays), 1e-12)
    gradient = jax.jit(jax.grad(lambda a: jnp.sin(ours(a)).sum()))(arrays)
    assert_close(gradient, finite_differences(lambda a: np.sin(dense(a)).sum(), arrays), 1e-6)


def test_the_fused_coupling_over_many_blocks_and_with_huge_logits(x64):
    graph = random_graph(0, nodes=200, edges=_kernels.CPU_BLOCK // 16 + 3, features=32, dtype=float)
    weights = random_like(
        0, {"kernel": (32, 2, 4), "a_sender": (2, 4), "a_receiver": (2, 4)}, float
    )
    coupling = acmp.GATCoupling(**jax.tree.map(lambda w: 30 * w, weights))
    options = {"alpha": 1.0, "delta": 0.0, "beta": 0.1}
    frozen = acmp.field(graph, coupling(graph), **options)
    assert_close(acmp.field(graph, coupling, **options), frozen, 1e-9)


def test_the_coupling_is_gats_attention_averaged_over_heads(x64):
    expected = dense_gat(GRAPH, ATTENTION)[1].mean(axis=1)
    assert_close(acmp.GATCoupling(**ATTENTION)(GRAPH), expected, 1e-12)


@pytest.mark.parametrize("shifted", [False, True])
def test_the_authors_coupling_and_equation(x64, shifted):
    rng, x = np.random.default_rng(0), GRAPH.nodes
    (queries, keys), source = rng.normal(size=(2, 9, 2, 4)), rng.normal(size=x.shape)
    links = matrix(GRAPH, np.ones(30))
    np.fill_diagonal(links, 1)
    z = np.einsum("ihw,jhw->hij", queries, keys) / 2
    z -= shifted * z[:, links > 0].max()
    positive = links * (z + np.sqrt(z**2 + 4)) / 2
    a = (positive / positive.sum(axis=1, keepdims=True)).mean(axis=0)

    edges, loops = acmp.authors_coupling(GRAPH, queries, keys, shifted=shifted)
    assert_close(matrix(GRAPH, edges) + np.diag(loops), a, 1e-12)
    found = acmp.authors_field(GRAPH, edges, loops, alpha=0.7, delta=0.2, beta=0.3, source=source)
    assert_close(found, 0.7 * ((a - 0.3 * links) @ x - x) + 0.2 * x * (1 - x**2) + source, 1e-12)


def test_the_two_equations_agree_only_where_rows_total_one(x64):
    _, edges, loops = (array.mean(axis=1) for array in dense_gat(GRAPH, ATTENTION))

    def gap(beta):
        options = {"alpha": 0.7, "delta": 0.2, "beta": beta}
        theirs = acmp.authors_field(GRAPH, edges, loops, **options)
        return np.abs(theirs - acmp.field(GRAPH, edges, **options)).max()

    assert gap(0.0) < 1e-12
    assert gap(0.5) > 0.1


def test_energies_are_for_each_graph_of_a_batch():
    parts = [random_graph(0), random_graph(1, nodes=4, edges=7)]
    batch = gnnjax.graph.pad(jraph.batch_np(parts)).graph
    weights = np.random.default_rng(0).uniform(size=64).astype(np.float32)
    options = {"alpha": 0.5, "delta": 2.0, "beta": 0.1}
    found = jax.jit(
        lambda g: (acmp.dirichlet_energy(g, weights), acmp.free_energy(g, weights, **options))
    )(batch)
    for index, (part, w) in enumerate(zip(parts, np.split(weights, [30, 37]), strict=False)):
        x = np.float64(part.nodes)
        squares = ((x[:, None] - x[None]) ** 2).sum(-1)
        assert_close(found[0][index], (matrix(part, w) * squares).sum() / len(x))
        free = 0.5 * (matrix(part, w - 0.1) * squares).sum() + 2 * ((1 - x**2) ** 2).sum()
        assert_close(found[1][index], free / 4)


def test_the_energy_of_equal_features_and_of_an_empty_graph():
    graph = jraph.pad_with_graphs(random_graph(0), n_node=10, n_edge=30, n_graph=3)
    energy = acmp.dirichlet_energy(graph._replace(nodes=np.ones((10, 5))))
    assert energy.tolist() == [0, 0, 0]
    total = jax.grad(lambda x: acmp.dirichlet_energy(graph._replace(nodes=x)).sum())
    assert_finite(total(np.ones((10, 5))))


def test_bfloat16_sums_in_float32():
    nodes = np.r_[0, np.ones(1000)].astype(jnp.bfloat16)[:, None]
    graph = gnnjax.make_graph(nodes, range(1, 1001), [0] * 1000)
    rate = acmp.field(graph, np.ones(1000, jnp.bfloat16), alpha=1.0, delta=0.0)
    assert (rate.dtype, rate[0, 0]) == (jnp.bfloat16, 1000)
