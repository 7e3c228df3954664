"""Prepared graphs: the layout, where it goes, and when it is dropped."""

import copy
import dataclasses
import pickle
import re

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gnnjax
from gnnjax import ops
from gnnjax.graph import _layout, prepare
from gnnjax.train._engine import batches as engine_batches
from gnnjax.train._jobs import make_batches
from tests.ops.kernels import reduce_by_loop, use_kernel
from tests.support import assert_close, random_graph

GRAPH = random_graph(0)


def sums_by_layout(tiles, rows):
    """Adds up a number for each edge as the kernel does, in NumPy."""

    def add(table, slots):
        return np.append(table, 0)[slots].sum(axis=0)

    first, *later = np.split(add(rows, tiles.edges), [tiles.last.shape[1]])
    for level in tiles.levels:
        later.append(add(later[-1], level))
    return first + add(np.concatenate(later), tiles.last)


# Just past each count that needs one more row, where the fixed shapes have the least to spare.
TIGHT = [0, 1, 4, 5, 8, 9, 21, 37, 41, 73, 133, 261, 265, 521, 1029, 2057, 4105, 20_000]


@given(
    st.lists(st.tuples(st.sampled_from(TIGHT), st.integers(1, 9)), min_size=1, max_size=3),
    st.booleans(),
)
def test_the_layout_holds_each_edge_once_whatever_the_degrees(groups, mostly_lone):
    degrees = np.repeat(*np.transpose(groups))
    count, rng = len(degrees) + mostly_lone * degrees.sum(), np.random.default_rng(0)
    receivers = rng.permutation(np.repeat(np.arange(len(degrees)), degrees))
    senders, rows = (
        rng.integers(count, size=len(receivers)),
        rng.integers(2**40, size=len(receivers)),
    )
    layout = _layout.lay_out(senders, receivers, count, count)
    for tiles, ends, others in (layout[0], senders, receivers), (layout[1], receivers, senders):
        expected, used = np.zeros(count, int), tiles.edges >= 0
        np.add.at(expected, ends, rows)
        np.testing.assert_array_equal(sums_by_layout(tiles, rows), expected)
        np.testing.assert_array_equal(tiles.others[used], others[tiles.edges[used]])
        np.testing.assert_array_equal(tiles.owners[np.nonzero(used)[1]], ends[tiles.edges[used]])
    chex.assert_trees_all_equal_shapes(layout.by_sender, layout.by_receiver)


def inflow(graph):
    return ops.propagate(graph, graph.nodes)


def by_loop(graph):
    rows = np.asarray(graph.nodes)[graph.senders]
    return reduce_by_loop(rows, np.asarray(graph.receivers), len(graph.nodes), "sum")


def test_it_is_the_same_graph():
    graph = prepare(GRAPH)
    assert isinstance(graph, jraph.GraphsTuple)
    chex.assert_trees_all_equal(jraph.GraphsTuple(*graph), GRAPH)
    gnnjax.graph.check(graph)
    through = [pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph), jax.jit(lambda g: g)(graph)]
    for same in [*through, graph._replace(nodes=2 * graph.nodes), prepare(graph)]:
        chex.assert_trees_all_equal(same.layout, graph.layout)
        assert_close(inflow(same), by_loop(same))


@pytest.mark.parametrize(
    "change",
    [
        lambda g: g._replace(senders=g.receivers, receivers=g.senders),
        lambda g: g._replace(receivers=g.receivers[::-1]),
        lambda g: g._replace(senders=g.senders[:7], receivers=g.receivers[:7]),
        lambda g: g._replace(nodes=jnp.concatenate([g.nodes, g.nodes])),
        lambda g: type(g)(*g._replace(senders=g.receivers)),
        lambda g: jraph.batch([g, g]),
    ],
)
def test_changed_edges_never_meet_the_old_layout(change):
    expected = by_loop(change(GRAPH))
    assert_close(inflow(change(prepare(GRAPH))), expected)
    assert_close(jax.jit(lambda graph: inflow(change(graph)))(prepare(GRAPH)), expected)


def test_a_change_that_goes_round_replace_is_refused_or_nan():
    original = GRAPH._replace(senders=GRAPH.senders.copy())
    graph = prepare(original)
    original.senders[:] = 0
    assert_close(inflow(graph), by_loop(GRAPH))
    with pytest.raises(ValueError, match="read-only"):
        graph.senders[0] = 3
    stale = eqx.tree_at(lambda g: g.senders, graph, graph.senders[::-1])
    assert np.isnan(inflow(stale)).all()
    with pytest.raises(ValueError, match="prepare it again"):
        gnnjax.graph.check(stale)
    assert_close(inflow(prepare(stale)), by_loop(stale))


def test_changed_sizes_and_features_never_meet_their_old_layouts():
    batch = jraph.batch_np([random_graph(0, nodes=4, edges=0), random_graph(1, nodes=5, edges=0)])
    resized = prepare(batch)._replace(n_node=np.array([1, 8]))
    assert_close(ops.pool(resized, batch.nodes)[0], batch.nodes[0])
    graph = prepare(gnnjax.graph.sparsify(GRAPH))
    flipped = graph._replace(
        nodes=dataclasses.replace(graph.nodes, columns=4 - graph.nodes.columns)
    )
    found = jax.jit(lambda graph: ops.project(graph.nodes, np.eye(5)))(flipped)
    assert_close(found, GRAPH.nodes[:, ::-1])
    others = prepare(gnnjax.graph.sparsify(random_graph(1, nodes=4)))
    assert_close(ops.project(jraph.batch([graph, others]).nodes, np.eye(5))[:9], GRAPH.nodes)


def test_one_trace_for_a_bucket():
    chex.clear_trace_counter()
    apply = jax.jit(chex.assert_max_traces(lambda graph: inflow(graph), n=1))
    star = gnnjax.make_graph(np.ones((30, 5), "f"), range(30), [0] * 30)
    for graph in (GRAPH, random_graph(1, nodes=23, edges=5), star):
        for padded in (
            prepare(gnnjax.graph.pad(graph).graph),
            gnnjax.graph.pad(prepare(graph)).graph,
        ):
            assert_close(apply(padded)[: len(graph.nodes)], by_loop(graph))


ODE = {"width": 4, "t1": 1.0, "beta": 0.05, "input_dropout": 0.3}
DROPOUT = {"input_dropout": 0.3, "attention_dropout": 0.3, "value_dropout": 0.3}
MODELS = {
    "gat": gnnjax.nn.GAT(3, hidden=(4,), heads=2, edge_dropout=0.2, **DROPOUT),
    "gatv2": gnnjax.nn.GAT(3, hidden=(), dynamic=True, use_edges=True, **DROPOUT),
    "acmp-gat": gnnjax.nn.ACMP(3, coupling="gat", solver="euler", step_size=0.5, **ODE),
    "acmp-authors": gnnjax.nn.ACMP(3, equation="authors", **ODE),
}


@pytest.mark.parametrize("name", MODELS)
def test_an_accelerators_kernels_give_the_same_gradient_with_no_scatter(monkeypatch, name):
    use_kernel(monkeypatch, "accelerator's tiles")
    model, key = MODELS[name], jax.random.key(0)
    graph = gnnjax.graph.sparsify(random_graph(0, nodes=5, edges=300))
    graph = graph._replace(edges=np.linspace(0.5, 2, 300, dtype="f"))
    variables = jax.jit(model.init)(key, graph)

    @jax.jit
    @jax.value_and_grad
    def loss(variables, graph):
        out = model.apply(variables, graph, train=True, rngs={"dropout": key})
        return ops.pool(out, jnp.sin(out.nodes)).sum()

    def scatters(graph):
        """Less those that write one entry of a buffer, which XLA compiles as updates."""
        text = loss.trace(variables, graph).lower(lowering_platforms=("cuda",)).as_text()
        found = re.findall(r'(?s)"stablehlo\.scatter"(.*?)\}\) : .*?-> tensor<(.*?)>', text)
        return [shape for body, shape in found if "unique_indices = true" not in body]

    assert scatters(graph)
    assert scatters(prepare(graph)) == []
    assert_close(loss(variables, prepare(graph)), loss(variables, graph), 1e-3)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_training_prepares_a_whole_graph_and_tiles_it_for_an_accelerator(monkeypatch, backend):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    batches = make_batches(gnnjax.nn.GAT(2), gnnjax.tasks.Task(), random_graph(0), None, None)
    layout = batches.make_full_batch(gnnjax.tasks.Examples(np.arange(3), None)).graph.layout
    assert (layout.by_receiver is None) == (backend == "cpu")


@pytest.mark.parametrize(
    ("model", "changes"),
    [("gat", {"batch_size": 8, "fanout": [3, 3]}), ("graph-bert", {"depth": 1})],
)
def test_training_gives_the_same_result_prepared_and_not(monkeypatch, model, changes):
    data, calls = gnnjax.data.generate(num_nodes=60), []
    data = dataclasses.replace(data, graph=gnnjax.graph.sparsify(data.graph))
    recipe = gnnjax.train.recipe(model).replace(
        {"epochs": 2, "standardize_features": False} | changes
    )
    lay_out = engine_batches.laid_out
    monkeypatch.setattr(
        engine_batches, "laid_out", lambda *x, **k: calls.append(1) or lay_out(*x, **k)
    )
    plain = gnnjax.train.run(recipe, data, prepare=False, progress=False).fit
    assert not calls
    assert_close(
        gnnjax.train.run(recipe, data, prepare=True, progress=False).fit.history,
        plain.history,
        1e-4,
    )
    assert calls


def test_bad_input():
    with pytest.raises(ValueError, match=r"receivers\[0\] is out of range.* 2 receivers"):
        prepare(GRAPH._replace(receivers=np.full(30, 2)), num_receivers=2)
    with pytest.raises(ValueError, match=r"senders\[0\] is out of range.* 9 nodes"):
        prepare(GRAPH._replace(senders=np.full(30, -1)))
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(prepare)(GRAPH)
    with pytest.raises(TypeError, match=r"graph must be a jraph\.GraphsTuple, got Padded"):
        prepare(gnnjax.graph.pad(GRAPH))
