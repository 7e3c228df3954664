"""Graph ODEs of one's own: start times, kept times, edge and global state, and noise."""

import re

import diffrax
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.optimize

import gnnjax
from gnnjax import acmp, ops
from gnnjax.acmp._solvers import Split
from tests.acmp.oracle import matrix
from tests.support import assert_close, finite_differences, random_graph

GRAPH = random_graph(0, nodes=4, edges=8, features=2, dtype=np.float64)
WEIGHTS = np.linspace(0.2, 0.9, 8)
ADJACENCY = matrix(GRAPH, WEIGHTS)
ONE = gnnjax.make_graph([[1.0]], [], [])
TIGHT = {"rtol": 1e-10, "atol": 1e-10}
KEY = jax.random.key(0)


def decay(t, graph):
    return -graph.nodes


def spread(t, graph):
    return ops.propagate(graph, graph.nodes, WEIGHTS.astype(graph.nodes.dtype)) - 2 * graph.nodes


@pytest.mark.parametrize(
    "options", [TIGHT, {"solver": "rk4", "step_size": 0.004}], ids=["replay", "fixed"]
)
def test_kept_states_and_their_gradients_equal_the_closed_form_both_ways_in_time(x64, options):
    def ours(x, rate, t0, t1, ts):
        graph, times = GRAPH._replace(nodes=x), {"t0": t0, "t1": t1, "ts": jnp.append(ts, t1)}
        ys = acmp.integrate(graph, lambda t, g: rate * t * spread(t, g), **times, **options).ys
        return jnp.sin(ys).sum()

    def exact(x, rate, t0, t1, ts):
        generator = rate * (ADJACENCY - 2 * np.eye(4))
        ys = [scipy.linalg.expm(generator * (t**2 - t0**2) / 2) @ x for t in [*ts, t1]]
        return np.sin(ys).sum()

    both = jax.jit(jax.value_and_grad(lambda arrays: ours(**arrays)))
    for t0, t1, ts in [(-0.5, 1.0, [-0.5, 0.3, 0.3001, 0.9]), (1.0, 0.2, [0.9, 0.5, 0.5, 0.2])]:
        arrays = {"x": GRAPH.nodes, "rate": 0.7, "t0": t0, "t1": t1, "ts": ts}
        arrays = {name: np.float64(value) for name, value in arrays.items()}
        expected = finite_differences(lambda arrays: exact(**arrays), arrays)
        assert_close(both(arrays), (exact(**arrays), expected), 1e-6)

    arrays |= {"t1": np.float64(1), "ts": np.ones(4)}  # a solve with no steps
    assert_close(both(arrays)[1]["x"], 5 * np.cos(GRAPH.nodes), 1e-9)


def test_kept_times_change_no_step():
    last = acmp.integrate(ONE, decay, t1=3.0)
    many = acmp.integrate(ONE, decay, t1=3.0, ts=np.linspace(0, 3, 150))
    assert many.stats["num_steps"] == last.stats["num_steps"] < 15
    assert_close(many.ys[-1], last.ys[-1], 1e-6)
    assert_close(many.ys.ravel(), np.exp(-many.ts), 1e-3)


def test_max_steps_counts_for_each_kept_time():
    options = {"t1": 1.0, "solver": "euler", "step_size": 0.125, "max_steps": 4}
    assert_close(acmp.integrate(ONE, decay, ts=[0.5, 1], **options).ys[-1, 0, 0], 0.875**8)
    failed = acmp.integrate(ONE, decay, ts=[0.5, 2], **options | {"t1": 2.0})
    assert failed.result == diffrax.RESULTS.max_steps_reached
    assert_close(failed.ys[0, 0, 0], 0.875**4)
    assert np.isnan(failed.ys[1]).all()


@pytest.mark.parametrize(
    ("derivative", "adjoint"), [(jax.jacfwd, None), (jax.grad, diffrax.BacksolveAdjoint())]
)
def test_other_derivatives_of_kept_states(x64, derivative, adjoint):
    ts = np.array([0.7, 0.4, 0.0])

    def total(rate):
        options = {"t0": 1.0, "t1": 0.0, "ts": ts, "adjoint": adjoint, "max_steps": 80, **TIGHT}
        return acmp.integrate(
            ONE._replace(nodes=np.ones((1, 1))), lambda t, g: rate * g.nodes, **options
        ).ys.sum()

    assert_close(jax.jit(derivative(total))(0.5), ((ts - 1) * np.exp(0.5 * (ts - 1))).sum(), 1e-7)


def test_split_steps_undo_the_well_in_reverse_time():
    options = {"t0": 1.0, "t1": 0.0, "solver": Split(jnp.ones((1, 1))), "step_size": 0.5}
    found = acmp.integrate(ONE._replace(nodes=ONE.nodes / 2), lambda t, g: 0 * g.nodes, **options)
    assert_close(found.ys[-1, 0, 0], 0.5 / np.sqrt(0.25 + 0.75 * np.exp(2)))


def test_traced_times_may_stop_short_and_invalid_ones_fail():
    ts = jnp.array([[0.2, 0.5], [0.5, 0.2], [0.5, 1.5], [-0.5, 1.0], [np.nan, 1.0]])
    found = jax.jit(jax.vmap(lambda ts: acmp.integrate(ONE, decay, t1=1.0, ts=ts)))(ts)
    assert_close((found.ts[0], found.ys[0].ravel()), (ts[0], np.exp(-ts[0])), 1e-3)
    assert np.isnan(found.ys[1:]).all()
    assert (found.result == diffrax.RESULTS.nonfinite).tolist() == [False] + [True] * 4


def test_an_ode_is_fitted_to_observed_trajectories(x64):
    ts = np.linspace(0, 2, 20)
    observed = np.stack([scipy.linalg.expm(t * (0.6 * ADJACENCY - np.eye(4))) for t in ts])
    observed = observed @ GRAPH.nodes

    def loss(rates):
        def field(t, graph):
            return rates[0] * ops.propagate(graph, graph.nodes, WEIGHTS) - rates[1] * graph.nodes

        ys = acmp.integrate(GRAPH, field, t1=2.0, ts=ts, rtol=1e-7, atol=1e-7).ys
        return jnp.sum((ys - observed) ** 2)

    fitted = scipy.optimize.minimize(jax.jit(jax.value_and_grad(loss)), [0.1, 0.1], jac=True)
    assert_close(fitted.x, np.array([0.6, 1.0]), 1e-4)


def adapt(t, graph):
    """Nodes follow their edges, edges follow their endpoints, and the globals add up the nodes."""
    x = graph.nodes
    agreement = (ops.gather(graph, x) * ops.gather(graph, x, at="receivers")).sum(axis=1)
    return graph._replace(
        nodes=ops.propagate(graph, x, graph.edges) - x,
        edges=jnp.cos(agreement) - graph.edges,
        globals={"total": 1 + ops.pool(graph, x, reduce="sum")},
    )


WHOLE = GRAPH._replace(edges=WEIGHTS, globals={"total": np.zeros((1, 2))})


def adapt_by_scipy(weights):
    def rate(t, y):
        x, w = y[:8].reshape(4, 2), y[8:16]
        agreement = (x[GRAPH.senders] * x[GRAPH.receivers]).sum(axis=1)
        return np.r_[(matrix(GRAPH, w) @ x - x).ravel(), np.cos(agreement) - w, 1 + x.sum(axis=0)]

    start = np.r_[GRAPH.nodes.ravel(), weights, 0, 0]
    y = scipy.integrate.solve_ivp(rate, (0, 1), start, t_eval=[0.4, 1], rtol=1e-12, atol=1e-12).y.T
    return y[:, :8].reshape(2, 4, 2), y[:, 8:16], y[:, None, 16:]


def test_nodes_edges_and_globals_evolve_as_in_scipy(x64):
    def total(weights):
        ys = acmp.integrate(WHOLE._replace(edges=weights), adapt, t1=1.0, ts=[0.4], **TIGHT).ys
        return ys.globals["total"].sum(), (ys.nodes, ys.edges, ys.globals["total"])

    gradient, ys = jax.jit(jax.grad(total, has_aux=True))(WEIGHTS)
    assert_close(ys, adapt_by_scipy(WEIGHTS), 1e-8)
    expected = finite_differences(
        lambda a: adapt_by_scipy(**a)[2].sum(), {"weights": WEIGHTS}, step=1e-4
    )
    assert_close(gradient, expected["weights"], 1e-6)


def test_padding_edges_and_graphs_stand_still_and_change_no_step(x64):
    padded = gnnjax.graph.pad(WHOLE)
    found = acmp.integrate(padded.graph, adapt, t1=1.0, node_mask=padded.node_mask)
    alone = acmp.integrate(WHOLE, adapt, t1=1.0)
    assert_close((found.ys.edges[:, :8], found.stats), (alone.ys.edges, alone.stats), 1e-10)
    assert not found.ys.edges[:, 8:].any()
    assert not found.ys.globals["total"][:, 1:].any()


def test_edges_that_a_field_hands_back_are_not_taken_for_their_rate():
    def layer(t, graph):
        return graph._replace(nodes=-graph.nodes)

    with pytest.raises(ValueError, match="must return edges=None"):
        acmp.integrate(GRAPH._replace(edges=WEIGHTS), layer, t1=1.0)


def test_edges_with_no_rate_stay_fixed():
    graph = gnnjax.make_graph([[1.0], [0.0]], [0], [1])._replace(edges=np.array([3]))

    def field(t, graph):
        return graph._replace(
            nodes=ops.propagate(graph, graph.nodes, 1.0 * graph.edges), edges=None
        )

    ys = acmp.integrate(graph, field, t1=2.0).ys
    assert ys.edges is None
    assert_close(ys.nodes[-1, :, 0], np.array([1.0, 6.0]))


@pytest.mark.parametrize("solver", ["euler", "dopri5"])
def test_a_graph_ornstein_uhlenbeck_process_has_its_mean_and_covariance(solver):
    scale = np.float32([[0.5], [1.0], [1.5], [0.2]])
    paths = GRAPH._replace(nodes=np.ones((4, 20_000), np.float32))  # one in each channel
    options = {"t1": 1.0, "solver": solver, "step_size": 0.01, "key": KEY}
    x = acmp.integrate(paths, spread, noise=lambda t, graph: scale, **options).ys[-1]

    drift = ADJACENCY - 2 * np.eye(4)
    flow = scipy.linalg.expm(drift)
    stationary = scipy.linalg.solve_continuous_lyapunov(drift, -np.diag(scale[:, 0] ** 2))
    np.testing.assert_allclose(x.mean(axis=1), flow.sum(axis=1), atol=0.02)
    np.testing.assert_allclose(np.cov(x), stationary - flow @ stationary @ flow.T, atol=0.03)


def test_noise_that_depends_on_the_state_is_itos_and_has_gradients():
    """For dx = s x dW, E x = 1 and E log x = -s² t / 2. Stratonovich's would be e^(s² t / 2), 0."""
    paths = ONE._replace(nodes=np.ones((1, 40_000), np.float32))

    def mean_log(scale, t1):
        options = {"t1": t1, "solver": "euler", "step_size": 0.02, "key": KEY}
        x = acmp.integrate(
            paths, lambda t, g: 0 * g.nodes, noise=lambda t, g: scale * g.nodes, **options
        ).ys
        return jnp.log(x).mean(), x.mean()

    found = jax.jit(jax.value_and_grad(mean_log, (0, 1), has_aux=True))(0.6, 0.99)
    np.testing.assert_allclose(jax.tree.leaves(found), [-0.178, 1, -0.594, -0.18], atol=0.035)


def test_noise_reads_the_time_in_reverse_and_reaches_only_the_parts_that_it_names():
    def path(key):
        return acmp.integrate(
            ONE._replace(globals=np.zeros((1, 1), np.float32)),
            lambda t, graph: graph._replace(nodes=0 * graph.nodes, globals=0 * graph.globals),
            noise=lambda t, graph: graph._replace(nodes=None, globals=jnp.exp(t)),
            **{"t0": 1.0, "t1": 0.0, "ts": [0.5], "solver": "euler", "step_size": 0.01, "key": key},
        ).ys

    ys = jax.jit(jax.vmap(path))(jax.random.split(KEY, 10_000))
    assert (ys.nodes == 1).all()
    expected = (np.exp(2) - np.exp([1, 0])) / 2
    np.testing.assert_allclose(ys.globals.var(axis=0).ravel(), expected, rtol=0.06)


@pytest.mark.parametrize(
    "options",
    [{}, {"solver": "euler", "step_size": 0.1, "noise": lambda t, graph: 0.1, "key": KEY}],
    ids=["ode", "sde"],
)
def test_a_gradient_lowers_for_accelerators_with_no_host_callback(options):
    def total(edges, t0, ts):
        graph = WHOLE._replace(edges=edges)
        return acmp.integrate(graph, adapt, t0=t0, t1=0.0, ts=ts, **options).ys.nodes.sum()

    export = jax.export.export(jax.jit(jax.grad(total, (0, 1, 2))), platforms=["tpu", "cuda"])
    module = export(np.float32(WEIGHTS), 1.0, np.float32([0.5, 0.2, 0])).mlir_module()
    assert "stablehlo.while" in module
    assert not re.search(r"@\w*callback|stablehlo\.send", module)


NOISY = {"noise": lambda t, graph: 0.1, "key": KEY, "step_size": 0.1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"t0": np.inf}, "t0 must be finite"),
        ({"t0": 2.0, "ts": [1.2, 1.5]}, "ts must hold decreasing times from t0=2 to t1=1"),
        ({"t0": 0.5, "ts": [0.2]}, "ts must hold increasing times from t0=0.5"),
        ({"t0": 2.0, "ts": [0.5]}, "ts must not pass t1"),
        ({"field": lambda t, g: g._replace(edges=WEIGHTS)}, "graph.edges must hold.*edges=None"),
        (
            {"graph": WHOLE, "field": lambda t, g: g._replace(edges=g.nodes[:, 0], globals=None)},
            r"field\(t, graph\).edges must have shape \[E=8\]",
        ),
        (NOISY | {"noise": 0.1}, "noise must be a function"),
        (NOISY | {"noise": lambda t, g: np.ones(3)}, r"noise\(t, graph\) must broadcast"),
        (NOISY | {"key": None}, "noise needs a key"),
        (NOISY | {"key": 0}, "key must be one key"),
        (NOISY | {"step_size": None}, "give step_size"),
        (NOISY | {"solver": "midpoint"}, "solver Midpoint is a Stratonovich method"),
        (NOISY | {"solver": diffrax.ItoMilstein()}, "the steps of solver ItoMilstein"),
        (NOISY | {"controller": diffrax.PIDController(0.1, 0.1)}, "no controller"),
        (NOISY | {"adjoint": diffrax.BacksolveAdjoint()}, "cannot reproduce the noise"),
    ],
)
def test_bad_input(unchecked, change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        acmp.integrate(**{"graph": GRAPH, "field": decay, "t1": 1.0} | change)
