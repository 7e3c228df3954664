"""Solving for a state of several arrays."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.special

import gnnjax
from gnnjax import acmp, ops
from tests.acmp.oracle import matrix
from tests.support import assert_close, random_graph

GRAPH = random_graph(0, nodes=6, edges=12, features=2)


def generator(weights):
    """L such that (L x)_i = Σ_j w_ij (x_j - x_i)."""
    dense = matrix(GRAPH, weights)
    return dense - np.diag(dense.sum(axis=1))


def springs(graph, stiffness, node_mask=None, **options):
    """x'' = stiffness L x + 1, from x = the nodes as [N, 1, 2], at rest; and a clock a node."""

    def field(t, graph):
        x, (v, clock) = graph.nodes["x"], graph.nodes["rest"]
        pull = ops.aggregate(graph, lambda s, r, _: s - r, sender=x, receiver=x)
        return {"x": v, "rest": (stiffness * pull + 1, jnp.ones_like(clock))}

    x = graph.nodes[:, None]
    state = {"x": x, "rest": (jnp.zeros_like(x), jnp.zeros(len(x), jnp.bfloat16))}
    options = {"t1": 1.0, "rtol": 1e-6, "atol": 1e-6, "node_mask": node_mask} | options
    return acmp.integrate(graph._replace(nodes=state), field, **options)


def exact_springs(stiffness, t=1.0):
    system = np.zeros((13, 13))
    system[:6, 6:12], system[6:12, 12] = np.eye(6), 1
    system[6:12, :6] = stiffness * generator(np.ones(12))
    end = scipy.linalg.expm(t * system) @ np.r_[GRAPH.nodes, np.zeros((6, 2)), np.ones((1, 2))]
    return end[:6, None], end[6:12, None]


def test_a_pytree_state_equals_the_closed_form_and_its_padding_stands_still():
    padded = gnnjax.graph.pad(GRAPH)
    ys = springs(padded.graph, 2.0, padded.node_mask, ts=[0.5, 1.0]).ys
    x, (v, clock) = ys["x"], ys["rest"]
    for index, t in enumerate((0.5, 1.0)):
        assert_close((x[index, :6], v[index, :6]), exact_springs(2.0, t), 1e-4)
        assert_close(clock[index], t * padded.node_mask)
    assert clock.dtype == jnp.bfloat16
    assert not v[:, 6:].any()


def test_a_pytree_state_and_its_gradient_on_a_mesh():
    parts = gnnjax.parallel.partition(
        GRAPH, jax.make_mesh((4,), ("x",), devices=jax.devices("cpu"))
    )

    def total(stiffness, parts):
        def own(share, stiffness):
            x = springs(share.graph, stiffness, share.node_mask).ys["x"][-1]
            return jnp.where(share.node_mask[:, None, None], x**2, 0).sum()

        return parts.map(own, stiffness).sum()

    at, up, down = ((exact_springs(2 + h)[0] ** 2).sum() for h in (0, 1e-5, -1e-5))
    assert_close(jax.jit(jax.value_and_grad(total))(2.0, parts), (at, (up - down) / 2e-5), 1e-3)


def test_one_array_that_blows_up_fails_the_whole_state():
    graph = GRAPH._replace(nodes=(np.ones(6, "f"), np.ones((6, 3), "f")))
    solution = acmp.integrate(graph, lambda t, g: (g.nodes[0] ** 2, -g.nodes[1]), t1=2.0)
    assert solution.result != diffrax.RESULTS.successful
    assert all(np.isnan(y).all() for y in solution.ys)


@pytest.mark.parametrize(
    ("nodes", "field", "message"),
    [
        ({"v": np.ones(6, int)}, None, r"graph.nodes\['v'\] must have a dtype that is floating"),
        ((np.ones(6), np.ones(5)), None, r"graph.nodes\[1\] must have shape \[N=6\]"),
        (None, None, "graph.nodes must hold the ODE's state"),
        (
            (np.ones(6), np.ones(6)),
            lambda t, g: g.nodes[0],
            "must have the structure of graph.nodes",
        ),
        (
            [np.ones((6, 2, 3))],
            lambda t, g: [g.nodes[0].mT],
            r"field\(t, graph\)\[0\] must have shape",
        ),
    ],
)
def test_a_bad_state_or_rate_is_named(unchecked, nodes, field, message):
    with pytest.raises((TypeError, ValueError), match=message):
        acmp.integrate(GRAPH._replace(nodes=nodes), field, t1=1.0)
