"""The field that mixes channels."""

import jax
import numpy as np
import pytest
import scipy.integrate
from flax import nnx

import gnnjax
from tests.support import assert_close, random_graph

GRAPH = random_graph(0, edge_features=2)
SETTINGS = {"width": 3, "equation": "mixing", "use_edges": True, "alpha": 0.7, "delta": 0.4}


def rate(p, x):
    """In float64, from the manual's formula."""
    z = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    z, j, i = z * p["norm_scale"] + p["norm_bias"], GRAPH.senders, GRAPH.receivers
    degrees, pull = 1 + np.bincount(i[i != j], minlength=9), np.zeros_like(x)
    np.add.at(pull, i, 0.7 * (z[j] - z[i]) / np.sqrt(degrees[i] * degrees[j])[:, None])
    np.add.at(pull, i, GRAPH.edges @ p["edge_kernel"] * z[j] / np.bincount(i)[i, None])
    u = np.hstack([z, pull]) @ p["hidden"]["kernel"] + p["hidden"]["bias"]
    hidden = u / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3)))
    return hidden @ p["output"]["kernel"] + p["output"]["bias"] + 0.4 * x * (1 - x * x)


@pytest.mark.parametrize(
    ("solver", "options", "tolerance"),
    [
        ("dopri5", {"rtol": 1e-6}, 1e-4),
        ("rk4", {"step_size": 0.02}, 1e-4),
        ("split", {"step_size": 1e-3}, 1e-2),
    ],
)
def test_it_equals_scipys_solve_in_both_shells(solver, options, tolerance):
    settings = SETTINGS | options | {"solver": solver}
    module = gnnjax.nnx.ACMP(5, 2, **settings, edge_features=2, rngs=nnx.Rngs(0))
    model, variables = gnnjax.nnx.to_linen(module)
    assert model == gnnjax.nn.ACMP(2, **settings)
    assert gnnjax.nnx.from_linen(model, variables).edge_features == 2
    p = jax.tree.map(np.float64, variables["params"])
    start = (GRAPH.nodes @ p["encoder"]["kernel"]).ravel()
    exact = scipy.integrate.solve_ivp(
        lambda t, x: rate(p["mixing"], x.reshape(9, 3)).ravel(), (0, 0.5), start, rtol=1e-8
    )
    found = model.apply(variables, GRAPH, [0.5], method="trajectory").ys[-1]
    assert_close(found, exact.y[:, -1].reshape(9, 3), tolerance)
    assert_close(module.trajectory(GRAPH, [0.5]).ys[-1], found)
