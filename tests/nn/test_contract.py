"""What every model promises. A new model joins by adding a line to MODELS."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gnnjax
from gnnjax import testing
from tests.support import assert_close, assert_finite

FEATURES = {"num_features": 5, "edge_shape": ()}
GRAPH = testing.awkward_graphs(**FEATURES)["lone nodes"]


@dataclasses.dataclass(frozen=True)
class Model:
    module: object
    tolerance: float = 1e-5
    inputs: Callable = lambda graph: {}
    skip: tuple = ()


def with_context(graph):
    return {
        "context": gnnjax.graph_bert.context(graph, size=3, normalization="symmetric", rounds=2)
    }


# The graphs of a batch share their steps, so ACMP agrees with itself only as its tolerances ask.
ODE = {"width": 4, "t1": 1.0, "beta": 0.1, "initial_delta": 0.3, "input_dropout": 0.3}
ODE |= {"rtol": 1e-6, "atol": 1e-6}
DROPOUT = {"input_dropout": 0.3, "attention_dropout": 0.3, "value_dropout": 0.3}
MODELS = {
    "gat": Model(gnnjax.nn.GAT(3, hidden=(4,), heads=2, residual=True, **DROPOUT)),
    "acmp": Model(gnnjax.nn.ACMP(3, **ODE), 1e-4),
    # LeakyReLU's kink makes a gradient depend on where the steps fall, so these are fixed.
    "acmp-gat": Model(
        gnnjax.nn.ACMP(3, coupling="gat", heads=2, solver="midpoint", step_size=0.1, **ODE)
    ),
    "graph-bert": Model(
        gnnjax.nn.GraphBert(3, width=8, depth=1, dropout=0.3, input_dropout=0.3),
        inputs=with_context,
    ),
    # As in the authors' code, no gradient goes through the source term.
    "acmp-authors": Model(
        gnnjax.nn.ACMP(3, equation="authors", shifted=True, solver="split", step_size=0.5, **ODE),
        skip=("gradient_differences",),
    ),
    "acmp-mixing": Model(
        gnnjax.nn.ACMP(
            3,
            equation="mixing",
            use_edges=True,
            mixing_dropout=0.3,
            solver="split",
            step_size=0.5,
            **ODE,
        )
    ),
    "gatv2": Model(gnnjax.nn.GAT(3, hidden=(4,), heads=2, dynamic=True, use_edges=True, **DROPOUT)),
    "gcn": Model(gnnjax.nn.GCN(3, hidden=(4,), activation="gelu", input_dropout=0.3, dropout=0.3)),
    "mlp": Model(gnnjax.nn.MLP(3, hidden=(4,), activation="gelu", input_dropout=0.3, dropout=0.3)),
    "gin": Model(gnnjax.nn.GIN(3, hidden=(4,), activation="gelu", input_dropout=0.3, dropout=0.3)),
}


class Training:
    """A model with random parameters and its dropout on, which `check_layer` leaves off."""

    def __init__(self, model):
        self.module, self.inputs, self.tolerance = model.module, model.inputs, model.tolerance
        variables = jax.jit(self.module.init)(jax.random.key(0), GRAPH, **self.inputs(GRAPH))
        rng = np.random.default_rng(0)  # so that no bias is zero
        self.variables = jax.tree.map(
            lambda x: np.asarray(x + 0.1 * rng.normal(size=x.shape), x.dtype), variables
        )
        self.compiled, self.gradient = jax.jit(self.logits), jax.jit(jax.grad(self.loss))

    def logits(self, variables, graph, inputs, seed):
        rngs = {"dropout": jax.random.key(seed)}
        out = self.module.apply(variables, graph, **inputs, train=True, rngs=rngs)
        return out.logits if hasattr(out, "logits") else out.nodes

    def loss(self, variables, graph, inputs):
        return jnp.sin(self.logits(variables, graph, inputs, 0)).sum()

    def __call__(self, graph, seed=0):
        return np.asarray(self.compiled(self.variables, graph, self.inputs(graph), seed))


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]


@pytest.fixture(scope="module")
def training(model):
    return Training(model)


def test_the_checks_for_any_layer(model):
    options = {"inputs": model.inputs, "tolerance": model.tolerance, "skip": model.skip}
    testing.check_layer(model.module, **FEATURES, **options)


def test_the_dtype_is_kept(training, x64):
    def layer(graph, **inputs):
        with jax.numpy_dtype_promotion("strict"):
            return training.module.apply(training.variables, graph, **inputs)

    options = {"inputs": training.inputs, "tolerance": training.tolerance}
    testing.check_layer(layer, **FEATURES, **options, only="dtypes", dtypes=["bfloat16", "float32"])


@given(
    graph=testing.graphs(**FEATURES, num_nodes=9, num_edges=16),  # GRAPH's size, to compile once
    scale=st.sampled_from([0.0, 1.0, 3.0]),
)
def test_gradients_are_finite_with_dropout(training, graph, scale):
    graph = graph._replace(nodes=scale * graph.nodes)
    assert_finite(training.gradient(training.variables, graph, training.inputs(graph)))


def test_forward_mode_agrees_with_the_gradient(training):
    variables, arguments = training.variables, (GRAPH, training.inputs(GRAPH))
    along = jax.jit(lambda v: jax.jvp(lambda v: training.loss(v, *arguments), (v,), (v,))[1])
    products = jax.tree.map(np.vdot, training.gradient(variables, *arguments), variables)
    assert_close(along(variables), sum(jax.tree.leaves(products)), 1e-3)


def test_sparse_features_equal_dense_ones(training):
    graph = GRAPH._replace(nodes=np.maximum(GRAPH.nodes, 0))
    assert_close(training(gnnjax.graph.sparsify(graph)), training(graph), 2 * training.tolerance)


def test_dropout_follows_the_key(training):
    first, again, other = (training(GRAPH, seed) for seed in (0, 0, 1))
    assert first.shape == (9, 3)
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 1e-2
