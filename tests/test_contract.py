"""What every model promises. A new model joins by adding a line to MODELS."""

import dataclasses
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gnnjax
from tests.support import assert_close, assert_finite, random_graph


@dataclasses.dataclass(frozen=True)
class Model:
    module: object
    # Host work: from a graph and its node mask, to the module's further keyword arguments.
    prepare: Callable = lambda graph, node_mask: {}
    tolerance: float = 2e-5


def masked(graph, node_mask):
    return {"node_mask": np.ones(graph.nodes.shape[0], bool) if node_mask is None else node_mask}


def with_context(graph, node_mask):
    return {
        "context": gnnjax.graph_bert.context(graph, size=3, normalization="symmetric", rounds=2)
    }


# The graphs of a batch share their steps, so ACMP agrees with itself only as its tolerances ask.
ODE = {"width": 4, "t1": 1.0, "beta": 0.1, "initial_delta": 0.3, "input_dropout": 0.3}
ODE |= {"rtol": 1e-6, "atol": 1e-6}
DROPOUT = {"input_dropout": 0.3, "attention_dropout": 0.3, "value_dropout": 0.3}
MODELS = {
    "gat": Model(gnnjax.nn.GAT(3, hidden=(4,), heads=2, residual=True, **DROPOUT)),
    "acmp": Model(gnnjax.nn.ACMP(3, **ODE), masked, 2e-4),
    # LeakyReLU's kink makes a gradient depend on where the steps fall, so these are fixed.
    "acmp-gat": Model(
        gnnjax.nn.ACMP(3, coupling="gat", heads=2, solver="midpoint", step_size=0.1, **ODE), masked
    ),
    "graph-bert": Model(
        gnnjax.nn.GraphBert(3, width=8, depth=1, dropout=0.3, input_dropout=0.3), with_context
    ),
    "acmp-authors": Model(gnnjax.nn.ACMP(3, equation="authors", **ODE), masked, 2e-4),
    "gatv2": Model(gnnjax.nn.GAT(3, hidden=(4,), heads=2, dynamic=True, use_edges=True, **DROPOUT)),
}


def weighted_graph(seed, nodes=9, edges=30):
    graph = random_graph(seed, nodes, edges)
    return graph._replace(edges=np.random.default_rng(seed).uniform(0.5, 2, edges).astype("f"))


@st.composite
def graphs(draw, nodes=9, edges=30):
    """Any edge list, at one size so that all examples share a compiled program."""
    ends = st.lists(st.integers(0, nodes - 1), min_size=edges, max_size=edges).map(np.int32)
    graph = weighted_graph(draw(st.integers(0, 2**16)), nodes, edges)
    return graph._replace(senders=draw(ends), receivers=draw(ends))


class Subject:
    """A model with random parameters, as functions from a graph to logits."""

    def __init__(self, model):
        self.module, self.tolerance, self._prepare = model.module, model.tolerance, model.prepare
        graph = weighted_graph(0)
        variables = jax.jit(self.module.init)(jax.random.key(0), graph, **self.prepare(graph))
        rng = np.random.default_rng(0)  # so that no bias is zero
        self.variables = jax.tree.map(
            lambda x: np.asarray(x + 0.1 * rng.normal(size=x.shape), x.dtype), variables
        )
        self.compiled = jax.jit(self.apply)
        self.gradient = jax.jit(jax.grad(self._loss))

    def prepare(self, graph, node_mask=None):
        return self._prepare(graph, node_mask)

    def apply(self, graph, extras, key=None, variables=None):
        rngs = {} if key is None else {"dropout": key}
        variables = variables or self.variables
        out = self.module.apply(variables, graph, **extras, train=key is not None, rngs=rngs)
        return out.logits if hasattr(out, "logits") else out.nodes

    def _loss(self, variables, graph, extras, node_mask, key=None):
        return jnp.sum(jnp.sin(self.apply(graph, extras, key, variables)), where=node_mask[:, None])

    def __call__(self, graph, node_mask=None, key=None):
        return np.asarray(self.compiled(graph, self.prepare(graph, node_mask), key))

    def assert_close(self, found, expected):
        assert_close(found, expected, self.tolerance)


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return Subject(MODELS[request.param])


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_jit_and_placement_change_nothing(self):
        graph = weighted_graph(1)
        for name, model in self.subjects.items():
            with self.subTest(name):
                model.assert_close(
                    self.variant(model.apply)(graph, model.prepare(graph)), model(graph)
                )

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.subjects = {name: Subject(model) for name, model in MODELS.items()}


@given(graph=graphs(), order=st.permutations(range(9)).map(np.int32))
def test_renumbering_the_nodes_permutes_the_output(model, graph, order):
    new_id = np.argsort(order).astype(np.int32)
    renumbered = graph._replace(
        nodes=graph.nodes[order], senders=new_id[graph.senders], receivers=new_id[graph.receivers]
    )
    model.assert_close(model(renumbered), model(graph)[order])


@given(first=graphs(), second=graphs())
def test_batched_equals_separate(model, first, second):
    batch = jraph.batch_np([first, second])
    model.assert_close(model(batch), np.concatenate([model(first), model(second)]))


@given(graph=graphs())
def test_padding_changes_no_output_and_no_gradient(model, graph):
    padded = gnnjax.graph.pad(graph, num_edges=64)
    model.assert_close(model(padded.graph, padded.node_mask)[:9], model(graph))
    with_padding, without = (
        model.gradient(model.variables, g, model.prepare(g, mask), mask)
        for g, mask in ((padded.graph, padded.node_mask), (graph, np.ones(9, bool)))
    )
    assert_close(with_padding, without, 10 * model.tolerance)


def test_a_loop_a_batch_jraphs_padding_and_vmap_agree(model):
    parts = [weighted_graph(0, nodes=2, edges=2), weighted_graph(1, nodes=3, edges=4)]
    expected = np.concatenate([model(part) for part in parts])
    padded = jraph.pad_with_graphs(jraph.batch(parts), n_node=9, n_edge=30, n_graph=3)
    model.assert_close(model(padded, np.arange(9) < 5)[:5], expected)

    stack = gnnjax.graph.stack(parts)
    extras = [model.prepare(p.graph, p.node_mask) for p in map(gnnjax.graph.pad, parts)]
    extras = jax.tree.map(lambda *arrays: np.stack(arrays), *extras)
    model.assert_close(
        jax.jit(jax.vmap(model.apply))(stack.graph, extras)[stack.node_mask], expected
    )


@given(graph=graphs(), scale=st.sampled_from([0.0, 1.0, 3.0]))
def test_gradients_are_finite(model, graph, scale):
    graph = graph._replace(nodes=scale * graph.nodes)
    arguments = (graph, model.prepare(graph), np.ones(9, bool), jax.random.key(0))
    assert_finite(model.gradient(model.variables, *arguments))


def test_forward_mode_agrees_with_the_gradient(model):
    graph = weighted_graph(0)
    arguments = (graph, model.prepare(graph), np.ones(9, bool), jax.random.key(0))
    along = jax.jit(lambda v: jax.jvp(lambda v: model._loss(v, *arguments), (v,), (v,))[1])
    products = jax.tree.map(np.vdot, model.gradient(model.variables, *arguments), model.variables)
    assert_close(along(model.variables), sum(jax.tree.leaves(products)), 1e-3)


def test_a_graph_without_edges(model):
    graph = weighted_graph(0, edges=0)
    assert_finite(model.gradient(model.variables, graph, model.prepare(graph), np.ones(9, bool)))


def test_sparse_features_equal_dense_ones(model):
    graph = weighted_graph(0)
    graph = graph._replace(nodes=np.maximum(graph.nodes, 0))
    key = jax.random.key(0)
    model.assert_close(model(gnnjax.graph.sparsify(graph), key=key), model(graph, key=key))


def test_dropout_follows_the_key(model):
    graph = weighted_graph(0)
    first, again, other = (model(graph, key=jax.random.key(seed)) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 1e-2


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32, jnp.float64])
def test_the_dtype_is_kept(x64, model, dtype):
    graph = weighted_graph(0)
    with jax.numpy_dtype_promotion("strict"):
        out = model(graph._replace(nodes=graph.nodes.astype(dtype)))
    assert out.dtype == dtype
    assert_close(out, model(graph), 0.1 if dtype == jnp.bfloat16 else model.tolerance)


def test_one_trace_for_a_bucket(model):
    chex.clear_trace_counter()
    apply = jax.jit(chex.assert_max_traces(lambda *arguments: model.apply(*arguments), n=1))
    for nodes in (10, 14, 23):
        padded = gnnjax.graph.pad(weighted_graph(0, nodes, edges=nodes))
        assert apply(padded.graph, model.prepare(padded.graph, padded.node_mask)).shape == (32, 3)
