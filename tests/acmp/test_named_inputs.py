"""Reactions and couplings that name the graph, x(0) and t, and the papers that need them."""

import functools
import warnings

import equinox as eqx
import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from flax import nnx

import gnnjax
from gnnjax import acmp, nn, ops
from tests.acmp.oracle import dense_field, matrix, scipy_solve
from tests.support import assert_close, random_graph

KEY = jax.random.key(0)
GRAPH = random_graph(0, nodes=6, edges=12, features=2)
GRAPH = GRAPH._replace(nodes=np.float32(np.random.default_rng(0).uniform(size=(6, 2))))
X0 = np.float64(GRAPH.nodes)
GCN = np.asarray(ops.gcn_weights(GRAPH))
A = matrix(GRAPH, GCN)
TIGHT = {"t1": 1.0, "rtol": 1e-6, "atol": 1e-6}
FIXED = {"alpha": 0.8, "delta": 0.5}


def blurring_sharpening(x, graph):
    blurred = ops.propagate(graph, x, GCN)
    return blurred - ops.propagate(graph, blurred, GCN)


@pytest.mark.parametrize(
    ("reaction", "dense"),
    [
        (lambda x: x * (1 - x), lambda x: x * (1 - x)),
        (lambda x: x * (x - x**2), lambda x: x * (x - x**2)),
        (blurring_sharpening, lambda x: (A - A @ A) @ x),
        (lambda x, x0: x0, lambda x: X0),
        (lambda x, graph: x - ops.propagate(graph, x, GCN), lambda x: x - A @ x),
    ],
    ids=["Fisher", "Zeldovich", "blurring-sharpening", "source", "filter bank"],
)
def test_greads_reactions_equal_scipys(reaction, dense):
    solution = acmp.solve(GRAPH, GCN, **FIXED, reaction=reaction, **TIGHT)
    expected = scipy_solve(lambda x: dense_field(GRAPH, x, GCN, 0.8, 0) + 0.5 * dense(x), X0, [1])
    assert_close(solution.ys, expected, 1e-4)


def test_graphcon_equals_scipys():
    kernel = np.float32([[0.5, -1.0], [1.0, 0.3]])

    def graphcon(t, graph):
        x, velocity = graph.nodes
        force = jnp.tanh(ops.propagate(graph, x @ kernel, GCN))
        return velocity, force - 2.0 * x - 0.3 * velocity

    def dense(state):
        x, velocity = state
        return np.stack([velocity, np.tanh(A @ x @ kernel) - 2.0 * x - 0.3 * velocity])

    at_rest = GRAPH._replace(nodes=(GRAPH.nodes, np.zeros_like(GRAPH.nodes)))
    positions, velocities = acmp.integrate(at_rest, graphcon, **TIGHT).ys
    expected = scipy_solve(dense, np.stack([X0, 0 * X0]), [1.0])
    assert_close((positions, velocities), (expected[:, 0], expected[:, 1]), 1e-4)


def reaction(x, t, *, graph, x0):
    return t * x0 - ops.propagate(graph, graph.nodes, GCN)


def coupling(graph, x0, t):
    return jnp.exp(-t) * ops.gather(graph, x0 * graph.nodes)[:, 0]


def beta(graph, t):
    return jnp.full(12, 0.2 * t)


def dense_rate(t, x, x0, edge_mask=1.0):
    net = np.exp(-t) * (x0 * x)[GRAPH.senders, 0] - 0.2 * t
    return dense_field(GRAPH, x, edge_mask * net, 0.8, 0) + 0.5 * (t * x0 - A @ x)


def exact(x0, edge_mask=1.0):
    def flat(t, y):
        return dense_rate(t, y.reshape(6, 2), x0, edge_mask).ravel()

    solution = scipy.integrate.solve_ivp(flat, (0, 1), x0.ravel(), rtol=1e-11, atol=1e-11)
    return solution.y[:, -1].reshape(6, 2)


class LinenReaction(linen.Module):
    @linen.compact
    def __call__(self, x, t, graph, x0):
        return self.param("gain", jax.nn.initializers.ones, ()) * reaction(x, t, graph=graph, x0=x0)


class LinenCoupling(linen.Module):
    def __call__(self, graph, t, x0):
        return coupling(graph, x0, t)


class Reaction(nnx.Module):
    def __init__(self):
        self.gain = nnx.Param(jnp.ones(()))

    def __call__(self, x, t, graph, x0):
        return self.gain[...] * reaction(x, t, graph=graph, x0=x0)


class Coupling(nnx.Module):
    def __call__(self, graph, t, x0):
        return coupling(graph, x0, t)


def test_the_field_takes_the_time_and_the_start():
    terms = FIXED | {"beta": beta, "reaction": reaction}
    found = acmp.field(GRAPH, coupling, **terms, t=0.7, x0=2 * GRAPH.nodes)
    assert_close(found, dense_rate(0.7, X0, 2 * X0))
    assert_close(acmp.field(GRAPH, coupling, **terms), dense_rate(0, X0, X0))
    terms = {"alpha": 0, "delta": 1, "reaction": reaction, "t": 0.7, "x0": 2 * GRAPH.nodes}
    assert_close(acmp.authors_field(GRAPH, GCN, np.ones(6), **terms), 1.4 * X0 - A @ X0)


def test_the_gradient_of_a_solve_reaches_the_start_through_the_terms_too():
    def total(x0):
        graph = GRAPH._replace(nodes=x0)
        return acmp.solve(graph, coupling, **FIXED, beta=beta, reaction=reaction, **TIGHT).ys.sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(GRAPH.nodes)
    nudges = 1e-4 * np.eye(12).reshape(12, 6, 2)
    slopes = [(exact(X0 + h) - exact(X0 - h)).sum() / 2e-4 for h in nudges]
    assert_close((value, gradient), (exact(X0).sum(), np.reshape(slopes, (6, 2))), 1e-3)


@pytest.mark.parametrize("kind", ["linen", "nnx"])
def test_a_solve_takes_modules(kind):
    if kind == "linen":
        weights = LinenCoupling().bind({})
        module = LinenReaction().bind({"params": {"gain": jnp.ones(())}})
    else:
        weights, module = Coupling(), Reaction()
    solution = acmp.solve(GRAPH, weights, **FIXED, beta=beta, reaction=module, **TIGHT)
    assert_close(solution.ys[-1], exact(X0), 1e-4)


@pytest.mark.parametrize("kind", ["functions", "linen", "nnx", "nnx in linen"])
def test_a_layer_takes_functions_and_modules_and_masks_their_edges(kind):
    settings = FIXED | TIGHT | {"beta": beta}
    mask = np.arange(12) % 3 > 0
    if "nnx" in kind:
        terms = {"coupling": Coupling(), "reaction": Reaction()}
        module = gnnjax.nnx.ACMPLayer(2, **settings, **terms, rngs=nnx.Rngs(0))
    if kind == "nnx":
        out = module(GRAPH, edge_mask=mask)
    elif kind == "nnx in linen":
        layer, variables = gnnjax.nnx.to_linen(module)
        out = layer.apply(variables, GRAPH, edge_mask=mask)
    else:
        terms = {"coupling": coupling, "reaction": reaction}
        if kind == "linen":
            terms = {"coupling": LinenCoupling(), "reaction": LinenReaction()}
        out, _ = nn.ACMPLayer(**settings, **terms).init_with_output(KEY, GRAPH, edge_mask=mask)
    assert_close(out.nodes, exact(X0, mask), 1e-4)


@pytest.mark.parametrize("equation", ["paper", "authors", "mixing"])
def test_each_equation_of_the_network_hands_on_the_inputs(equation):
    """With no other term, x' = 2 t x(0) on the real nodes, and so x(1) = 2 x(0)."""
    mask = np.arange(6) < 5

    def source(x, t, x0, node_mask):
        return 2 * t * x0 * node_mask[:, None]

    settings = {"t1": 1.0, "solver": "midpoint", "step_size": 0.5, "alpha": 0, "delta": 1}
    model = nn.ACMP(3, 2, equation=equation, reaction=source, **settings)
    shapes = jax.eval_shape(lambda: model.init(KEY, GRAPH, node_mask=mask))
    variables = jax.tree.map(lambda x: np.zeros(x.shape, "f"), shapes)
    variables["params"]["encoder"]["kernel"] = 3 * np.eye(2, dtype="f")
    solution = model.apply(variables, GRAPH, [1.0], node_mask=mask, method="trajectory")
    assert_close(solution.ys[-1], 3 * X0 * (1 + mask[:, None]))


def test_a_solve_runs_in_reverse_from_its_start_time():
    terms = {"alpha": 0, "delta": 1, "reaction": lambda x, t, x0: t * x0}
    assert_close(acmp.solve(GRAPH, GCN, **terms, t0=2.0, t1=1.0).ys[-1], (1 - 1.5) * X0, 1e-4)


@pytest.mark.parametrize("solver", ["euler", "split"])
def test_a_solve_with_noise_has_the_variance_of_brownian_motion(solver):
    graph = GRAPH._replace(nodes=np.zeros((6, 1000), "f"))
    options = {"noise": lambda t, graph: 0.5, "key": KEY, "solver": solver, "step_size": 0.5}
    x1 = acmp.solve(graph, GCN, alpha=0, delta=0, t0=1.0, t1=3.0, **options).ys[-1]
    assert abs(x1.var() - 0.5**2 * 2) < 0.04  # four standard errors


def test_a_first_argument_and_a_bound_keyword_keep_their_meaning():
    def rate(reaction):
        return acmp.field(GRAPH, GCN, alpha=0, delta=1, reaction=reaction, t=5.0)

    assert_close(rate(lambda t: t), X0)
    assert_close(rate(functools.partial(lambda x, t: t * x, t=2.0)), 2 * X0)


def test_a_vmapped_equinox_layer_gets_its_gradient_and_no_warning():
    def total(layer):
        terms = {"alpha": 0, "delta": 1, "reaction": jax.vmap(layer)}
        return acmp.solve(GRAPH, GCN, **terms, **TIGHT).ys.sum()

    layer = eqx.nn.Linear(2, 2, use_bias=False, key=KEY)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        gradient = jax.jit(jax.grad(total))(layer)
    cotangent = np.outer(np.ones(2), X0.sum(axis=0))
    _, expected = scipy.linalg.expm_frechet(np.float64(layer.weight).T, cotangent)
    assert_close(gradient.weight, expected, 1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"reaction": lambda x, time: x},
            "reaction requires 'time', .* only be given t, graph, x0",
        ),
        ({"beta": lambda g, graph: GCN}, "beta requires 'graph', .* only be given t, x0"),
        ({"x0": GRAPH.nodes[:1]}, "x0 must have shape"),
        ({"t": np.ones(2)}, "t must be one number"),
    ],
)
def test_bad_inputs(unchecked, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        acmp.field(GRAPH, GCN, **FIXED, **arguments)
