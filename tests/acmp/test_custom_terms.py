"""Changing ACMP's equation: reactions, learned couplings, and the coefficients."""

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from flax import nnx

import gnnjax
from gnnjax import acmp, nn, ops
from tests.acmp.oracle import dense_field, matrix, scipy_solve
from tests.support import assert_close, random_graph

KEY = jax.random.key(0)
GRAPH = random_graph(0, nodes=6, edges=12, features=2)
GCN = np.asarray(ops.gcn_weights(GRAPH))
SETTINGS = {"num_classes": 3, "width": 2, "t1": 1.0, "rtol": 1e-6, "atol": 1e-6}
EULER = SETTINGS | {"solver": "euler", "step_size": 0.25}


def generator(weights):
    """L such that (L x)_i = Σ_j w_ij (x_j - x_i)."""
    dense = matrix(GRAPH, weights)
    return dense - np.diag(dense.sum(axis=1))


@pytest.mark.parametrize(
    ("a_shape", "beta_shape"), [((12,), (12, 2)), ((12, 2), ()), ((12, 1), (1, 2))]
)
def test_weights_and_beta_may_differ_by_channel(a_shape, beta_shape):
    rng, terms = np.random.default_rng(0), {"alpha": 0.7, "delta": 0.2}
    a, beta = (np.float32(rng.uniform(size=shape)) for shape in (a_shape, beta_shape))
    net = np.broadcast_to(a.reshape(12, -1) - beta, (12, 2))
    expected = np.hstack(
        [dense_field(GRAPH, GRAPH.nodes[:, [d]], net[:, d], **terms) for d in (0, 1)]
    )
    gaps = GRAPH.nodes[GRAPH.senders] - GRAPH.nodes[GRAPH.receivers]
    energy = (0.7 * (net * gaps**2).sum() + 0.2 * ((1 - GRAPH.nodes**2) ** 2).sum()) / 4

    @jax.jit
    def found():
        varying = {"beta": lambda _: beta if beta_shape else np.full(12, beta)}
        return (
            acmp.field(GRAPH, a, beta=beta, **terms),
            acmp.field(GRAPH, lambda _: a, **varying, **terms),
            acmp.free_energy(GRAPH, a, beta=beta, **terms)[0],
        )

    assert_close(found(), (expected, expected, energy))


def test_the_authors_equation_takes_a_reaction():
    terms = {"alpha": 0, "delta": 2, "reaction": jnp.sin}
    assert_close(acmp.authors_field(GRAPH, GCN, np.ones(6), **terms), 2 * np.sin(GRAPH.nodes))


def test_fixed_and_unbounded_coefficients_and_a_beta_for_each_edge_and_channel():
    beta, alpha = np.random.default_rng(0).uniform(0.1, 0.4, (12, 2)), np.array([-0.5, 1.5])
    terms = {"alpha": "unbounded", "initial_alpha": alpha, "beta": "softplus", "initial_beta": beta}
    model = nn.ACMP(**SETTINGS, **terms, delta=0)
    variables = jax.jit(model.init)(KEY, GRAPH)
    assert set(variables["params"]) == {"encoder", "decoder", "alpha_unbounded", "beta_softplus"}
    x0 = GRAPH.nodes @ variables["params"]["encoder"]["kernel"]

    def exact(t, beta):
        flows = [scipy.linalg.expm(t * alpha[d] * generator(GCN - beta[:, d])) for d in (0, 1)]
        return np.stack([flows[d] @ np.float64(x0[:, d]) for d in (0, 1)], axis=1)

    def total(variables):
        ys = model.apply(variables, GRAPH, [0, 0.5, 2], method="trajectory").ys
        return ys[-1].sum(), ys

    gradient, ys = jax.jit(jax.grad(total, has_aux=True))(variables)
    assert_close(ys, np.stack([exact(t, beta) for t in (0, 0.5, 2)]), 1e-4)
    nudges = 1e-6 * np.eye(24).reshape(24, 12, 2)
    slopes = [(exact(2, beta + h) - exact(2, beta - h)).sum() / 2e-6 for h in nudges]
    expected = np.reshape(slopes, (12, 2)) * -np.expm1(-beta)  # softplus's slope
    assert_close(gradient["params"]["beta_softplus"], expected, 1e-3)


class LinenGate(linen.Module):
    @linen.compact
    def __call__(self, graph):
        return jax.nn.sigmoid(ops.gather(graph, linen.Dense(1, name="score")(graph.nodes)))


class Gate(nnx.Module):
    """Its dropout is off, but its keys go through the solve and its gradient."""

    def __init__(self, rngs):
        self.dropout, self.score = nnx.Dropout(0.5, rngs=rngs), nnx.Linear(2, 1, rngs=rngs)

    def __call__(self, graph):
        return jax.nn.sigmoid(ops.gather(graph, self.score(self.dropout(graph.nodes))))


def test_modules_as_coupling_and_reaction_equal_scipy_in_both_shells_and_are_learned():
    rngs, fixed = nnx.Rngs(0), {"alpha": 0.8, "delta": 0.5, "beta": 0.1}
    terms = {"coupling": Gate(rngs), "reaction": nnx.Linear(2, 2, rngs=rngs)}
    module = gnnjax.nnx.ACMP(2, **SETTINGS, **fixed, **terms, rngs=rngs)
    module.eval()
    model = nn.ACMP(**SETTINGS, **fixed, coupling=LinenGate(), reaction=linen.Dense(2))
    adapted, variables = gnnjax.nnx.to_linen(module)
    shapes = jax.eval_shape(model.init, KEY, GRAPH)
    assert jax.tree.map(np.shape, shapes) == jax.tree.map(np.shape, variables)

    def exact(p):
        def rate(x):
            a = scipy.special.expit(x @ p["coupling"]["score"]["kernel"])[GRAPH.senders, 0]
            return dense_field(GRAPH, x, a, 0.8, 0, 0.1) + 0.5 * x @ p["reaction"]["kernel"]

        return scipy_solve(rate, GRAPH.nodes @ p["encoder"]["kernel"], [1.0]).sum()

    p, rng = jax.tree.map(np.float64, variables["params"]), np.random.default_rng(0)
    way = jax.tree.map(lambda x: rng.normal(size=x.shape) * (x.ndim == 2), p)
    up, down = (exact(jax.tree.map(lambda x, d, h=h: x + h * d, p, way)) for h in (1e-5, -1e-5))

    def check(value, gradient):
        pairs = zip(jax.tree.leaves(gradient), jax.tree.leaves(way), strict=True)
        slope = sum(np.vdot(*pair) for pair in pairs)
        assert_close((value, slope), (exact(p), (up - down) / 2e-5), 1e-3)

    def total(variables, model=model):
        return model.apply(variables, GRAPH, [1.0], method="trajectory").ys.sum()

    check(*jax.jit(jax.value_and_grad(total))(variables))
    check(*nnx.jit(nnx.value_and_grad(lambda m: m.trajectory(GRAPH, [1.0]).ys.sum()))(module))
    assert_close(jax.jit(total, static_argnums=1)(variables, adapted), exact(p), 1e-4)
    assert gnnjax.nnx.to_linen(gnnjax.nnx.from_linen(adapted, variables))[0] == adapted


@pytest.mark.parametrize("shell", ["linen", "nnx"])
def test_a_module_in_the_field_has_one_mask_and_takes_its_statistics_from_the_start(shell):
    """With alpha 0, x' = dropout(batch norm's bias) = 0 or 2, so x grows by just that."""
    settings = EULER | {"alpha": 0, "delta": 1}
    norm = {"momentum": 0.0, "scale_init": jax.nn.initializers.zeros}
    norm["bias_init"] = jax.nn.initializers.ones

    class Reaction(linen.Module):
        @linen.compact
        def __call__(self, x, train):
            x = linen.BatchNorm(not train, **norm, name="norm")(x)
            return linen.Dropout(0.5, deterministic=not train)(x)

    if shell == "linen":
        model = nn.ACMP(**settings, reaction=Reaction())
        options = {"method": "trajectory", "rngs": {"dropout": KEY}, "mutable": "batch_stats"}
        solution, updated = jax.jit(
            lambda: model.apply(model.init(KEY, GRAPH), GRAPH, [0, 1], train=True, **options)
        )()
        mean = updated["batch_stats"]["reaction"]["norm"]["mean"]
    else:
        rngs = nnx.Rngs(0)
        reaction = nnx.Sequential(nnx.BatchNorm(2, **norm, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
        module = gnnjax.nnx.ACMP(2, **settings, reaction=reaction, rngs=rngs)
        solve = nnx.jit(lambda module: module.trajectory(GRAPH, [0, 1], train=True))
        solution, mean = solve(module), reaction.layers[0].mean[...]
        assert not np.allclose(solve(module).ys, solution.ys)
    start, end = np.asarray(solution.ys)
    assert set(np.round(end - start, 3).ravel()) == {0, 2}
    assert_close(mean, start.mean(axis=0))


def test_a_module_as_beta_that_holds_an_array():
    class Scaled(linen.Module):
        values: np.ndarray

        @linen.compact
        def __call__(self, graph):
            return self.param("gain", jax.nn.initializers.constant(0.5), ()) * self.values

    values = np.linspace(0, 1, 12, dtype="f")
    own, plain = (
        jax.jit(nn.ACMP(**EULER, beta=beta).init_with_output)(KEY, GRAPH)[0].nodes
        for beta in (Scaled(values), values / 2)
    )
    assert_close(own, plain)


@pytest.mark.parametrize(
    ("settings", "ts", "message"),
    [
        ({"beta": "unbounded"}, [1], "unknown beta 'unbounded'; choose from sigmoid, softplus"),
        ({"beta": "softplus", "initial_beta": 0}, [1], "initial_beta must lie strictly between"),
        ({"beta": np.ones((12, 3))}, [1], r"beta must .* got \[12, 3\]"),
        ({"initial_alpha": np.ones(3) / 2}, [1], "initial_alpha must be one number or have shape"),
        ({"delta": None}, [1], "delta must be a number"),
        ({"t1": "long"}, [1], "t1 must be a number"),
        ({"adjoint": "backsolve"}, [1], "adjoint must be an instance of diffrax.AbstractAdjoint"),
        ({"coupling": None}, [1], "coupling must be a name"),
        ({"reaction": "tanh"}, [1], "reaction must be a function"),
        ({"reaction": lambda x: x[:, :1]}, [1], r"reaction\(x\) must have shape"),
        ({"coupling": Gate(nnx.Rngs(0))}, [1], "coupling is an NNX module"),
        ({}, 1.0, "ts must"),
        ({}, [], "ts must"),
    ],
)
def test_bad_settings(unchecked, settings, ts, message):
    model = nn.ACMP(**EULER | settings)
    with pytest.raises((TypeError, ValueError), match=message):
        jax.eval_shape(lambda: model.init(KEY, GRAPH, ts, method="trajectory"))
