"""The paper's propositions as properties, each beside a case outside its hypothesis.

Every case is one channel on the complete graph of N nodes, with w = a - beta given as a matrix, so
that they all share one compiled solve.
"""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gnnjax
from gnnjax import acmp

N, SLACK = 10, 1e-6
RECEIVERS, SENDERS = np.nonzero(~np.eye(N, dtype=bool))
GRAPH = gnnjax.make_graph(np.zeros((N, 1)), SENDERS, RECEIVERS)
TIMES = np.linspace(0, 1, 41) ** 2
SIDE = np.repeat([1.0, -1.0], N // 2)

rngs = st.integers(0, 2**32).map(np.random.default_rng)
strengths = st.floats(0.3, 2)
pytestmark = pytest.mark.usefixtures("x64")


def on_edges(w):
    return np.float64(w)[RECEIVERS, SENDERS]


def flow(x0, w, alpha=1.0, delta=1.0, t1=40.0, trapping=False):
    """The states [times, N]."""
    graph, w = GRAPH._replace(nodes=np.float64(x0)[:, None]), on_edges(w)
    terms = {"alpha": alpha, "delta": delta, "beta": np.maximum(-w, 0), "trapping": trapping}
    solution = acmp.solve(
        graph, np.maximum(w, 0), **terms, t1=t1, ts=t1 * TIMES, rtol=1e-9, atol=1e-11
    )
    assert np.isfinite(solution.ys).all()
    return np.asarray(solution.ys[:, :, 0])


def along(states, energy):
    return np.asarray(jax.vmap(lambda x: energy(GRAPH._replace(nodes=x[:, None]))[0])(states))


def dirichlet(states, a):
    return along(states, lambda graph: acmp.dirichlet_energy(graph, on_edges(a)))


def random_w(rng, low, symmetric=False):
    w = rng.uniform(low, 0.3, (N, N)) * ~np.eye(N, dtype=bool)
    return (w + w.T) / 2 if symmetric else w


def two_groups(within, across):
    return np.where(SIDE[:, None] == SIDE, within, across)


@given(rngs, strengths, strengths)
def test_1_features_and_energy_stay_bounded(rng, alpha, delta):
    x0, w = rng.normal(size=N), random_w(rng, -0.6)
    bound = max(np.abs(x0).max(), np.sqrt(1 + 2 * alpha * np.maximum(-w, 0).sum(1).max() / delta))
    states = flow(x0, w, alpha, delta)
    assert np.abs(states).max() <= bound + SLACK
    assert dirichlet(states, np.ones((N, N))).max() <= (N - 1) * (2 * bound) ** 2


def test_1_fails_without_the_double_well():
    assert np.abs(flow(SIDE, two_groups(0.1, -0.1), delta=0.0, t1=10.0)).max() > 1e4


@given(rngs, strengths, strengths, st.floats(0.01, 0.1))
def test_2_and_3_two_clusters_form_and_keep_the_energy_up(rng, alpha, delta, repulsion):
    states = flow(SIDE + rng.uniform(-0.2, 0.2, N), two_groups(0.5, -repulsion), alpha, delta)
    level = np.sqrt(1 + 2 * alpha * repulsion * (N // 2) / delta)
    np.testing.assert_allclose(states[-1], level * SIDE, atol=SLACK)
    energy = dirichlet(states, two_groups(0.7, 0.2))
    assert energy.min() >= 0.2 * (N // 2) * 1.6**2  # the groups never come closer than at the start
    assert energy[-1] == pytest.approx(0.2 * (N // 2) * (2 * level) ** 2)


def test_2_fails_when_the_groups_attract():
    assert np.ptp(flow(SIDE + 0.1, two_groups(0.5, 0.5))[-1]) < SLACK


def test_3_fails_from_a_constant_state():
    states = flow(np.full(N, 0.5), two_groups(0.5, -0.05), t1=5.0)
    assert dirichlet(states, two_groups(0.7, 0.2)).max() < 1e-20


@given(rngs, strengths, st.floats(0.3, 0.9))
def test_4_a_trapped_feature_never_leaves_its_well(rng, alpha, theta):
    w = random_w(rng, -0.3)
    delta = alpha * 2 * np.abs(w).sum(axis=1).max() * (1 - theta**2) / theta
    x0 = rng.uniform(-1, 1, N)
    x0[0] = theta
    trapped = np.abs(x0) >= theta
    held = (flow(x0, w, alpha, delta, 10.0, trapping=True) * np.sign(x0))[:, trapped]
    assert theta - SLACK <= held.min() <= held.max() <= 1 + SLACK


def test_4_fails_with_a_weak_well_or_without_trapping():
    x0, w = np.r_[0.9, -np.ones(N - 1)], np.full((N, N), 0.3)
    enough = 2 * 0.3 * (N - 1) * (1 - 0.9**2) / 0.9
    assert flow(x0, w, delta=enough, trapping=True)[:, 0].min() >= 0.9
    assert flow(x0, w, delta=0.01, trapping=True)[-1, 0] < 0
    assert flow(x0, w, delta=enough)[-1, 0] < 0


@given(rngs, strengths)
def test_5_and_6_diffusion_loses_energy_exponentially(rng, alpha):
    a = random_w(rng, 0, symmetric=True)
    gap = np.linalg.eigvalsh(np.diag(a.sum(axis=1)) - a)[1]
    energy = dirichlet(flow(rng.normal(size=N), a, alpha, delta=0.0, t1=3.0), a)
    assert (energy <= energy[0] * np.exp(-2 * alpha * gap * 3 * TIMES) * (1 + SLACK)).all()


def test_5_and_6_fail_with_the_double_well():
    a = two_groups(0.5, 0.01)
    energy = dirichlet(flow(0.1 * SIDE, a), a)
    assert energy[-1] > 50 * energy[0]


@given(rngs, strengths, strengths)
def test_7_equilibria_lie_in_the_unit_interval(rng, alpha, delta):
    w = random_w(rng, 0) * rng.choice([0.05, 1])
    states = flow(3 * rng.normal(size=N), w, alpha, delta, t1=200.0)
    assert np.abs(states[-1] - states[-2]).max() < 1e-3
    assert np.abs(states[-1]).max() <= 1 + SLACK


def test_7_fails_with_repulsion():
    w = np.zeros((N, N))
    w[0, -1] = w[-1, 0] = -1
    np.testing.assert_allclose(flow(SIDE, w)[-1, [0, -1]], [3**0.5, -(3**0.5)], atol=SLACK)


@given(rngs, strengths, strengths, st.sampled_from([1, -1]))
def test_8_the_sign_is_kept(rng, alpha, delta, sign):
    assert (sign * flow(sign * rng.uniform(1e-3, 3, N), random_w(rng, 0), alpha, delta)).min() > 0


def test_8_fails_with_repulsion_or_mixed_signs():
    x0 = np.r_[0.1, np.ones(N - 1)]
    assert flow(x0, np.full((N, N), -0.1))[-1, 0] < 0
    assert flow(x0 * np.r_[1, -np.ones(N - 1)], np.full((N, N), 0.1))[-1, 0] < 0


def free(graph, w, alpha=1.0, delta=1.0):
    return acmp.free_energy(graph, on_edges(w) + 1, alpha=alpha, delta=delta, beta=1.0)


@given(rngs, strengths, strengths)
def test_the_flow_descends_the_free_energy(rng, alpha, delta):
    x0, w = rng.normal(size=(N, 1)), random_w(rng, -0.3, symmetric=True)
    energy = along(flow(x0[:, 0], w, alpha, delta), lambda graph: free(graph, w, alpha, delta))
    assert np.diff(energy).max() <= SLACK
    slope = jax.grad(lambda x: free(GRAPH._replace(nodes=x), w, alpha, delta)[0])(x0)
    rate = acmp.field(GRAPH._replace(nodes=x0), on_edges(w), alpha=alpha, delta=delta)
    np.testing.assert_allclose(rate, -slope, atol=1e-10)


def test_the_free_energy_can_rise_when_w_is_not_symmetric():
    w = np.zeros((N, N))
    w[0, 1], w[1, 0] = 1, -1  # node 0 chases node 1, which flees
    energy = along(flow(np.r_[-1, np.ones(N - 1)], w), lambda graph: free(graph, w))
    assert np.diff(energy).max() > 0.01


def test_the_energy_experiment():
    curves = gnnjax.studies.energy()
    assert all(len(curve) == 101 and curve[0] > 100 for curve in curves.values())
    assert max(curves[name][-1] for name in ("GCN", "GAT", "GRAND")) < 1e-6
    assert min(curves[name][1:].min() for name in ("ACMP", "ACMP, beta=0.1")) > 1
