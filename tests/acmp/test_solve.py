"""The solve: against SciPy and closed forms, its gradients, and how it fails."""

import re
from functools import partial

import diffrax
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import gnnjax
from gnnjax import acmp
from gnnjax.acmp import _piece
from tests.acmp.oracle import dense_field, matrix, scipy_solve
from tests.support import assert_close, assert_finite, finite_differences, random_graph, random_like

GRAPH = random_graph(0, nodes=5, edges=12, features=2, dtype=np.float64)
WEIGHTS = np.linspace(0.1, 0.6, 12)
TERMS = {"alpha": np.array([0.5, 1.0]), "delta": np.array([0.8, 0.3]), "beta": WEIGHTS[::-1] / 2}
ATTENTION = random_like(2, {"kernel": (2, 2, 3), "a_sender": (2, 3), "a_receiver": (2, 3)}, float)
TIGHT = {"rtol": 1e-11, "atol": 1e-11}
RESULTS = diffrax.RESULTS


def reference(ts, x=GRAPH.nodes, weights=WEIGHTS, **terms):
    return scipy_solve(lambda x: dense_field(GRAPH, x, weights, **TERMS | terms), x, ts)


def lone_well(x0, padding=0, **options):
    """x' = x (1 - x²) on one node."""
    nodes = jnp.zeros((1 + padding, 1)).at[0].set(x0)
    graph = gnnjax.make_graph(np.zeros((1 + padding, 1)), [], [])._replace(nodes=nodes)
    return acmp.solve(graph, np.zeros(0), **{"alpha": 1.0, "delta": 1.0, "t1": 1.0} | options)


def exact_well(x0, t=1.0):
    return x0 / np.sqrt(x0**2 + (1 - x0**2) * np.exp(-2 * t))


@pytest.mark.parametrize("kind", ["array", "trapping", "gat"])
def test_equals_scipy_at_chosen_times(x64, kind):
    ours, theirs = (acmp.GATCoupling(**ATTENTION), ATTENTION) if kind == "gat" else (WEIGHTS,) * 2
    terms = TERMS | {"trapping": kind == "trapping"}
    tolerances = {"rtol": 1e-13, "atol": 1e-13}  # a step over a kink of GAT's score loses digits
    solution = acmp.solve(GRAPH, ours, **terms, t1=2.0, ts=[0, 0.3, 1.0], **tolerances)
    assert solution.result == RESULTS.successful
    assert solution.ts.tolist() == [0, 0.3, 1, 2]
    assert_close(solution.ys, reference([0, 0.3, 1, 2], weights=theirs, **terms), 1e-8)


def test_split_steps_are_exact_for_the_well_and_converge_with_the_interaction(x64):
    for start in (0.0, 0.3, -50.0):  # Euler's steps overflow from the last
        found = lone_well(start, t1=8.0, solver="split", step_size=1.0).ys[-1, 0, 0]
        assert_close(found, exact_well(start, 8.0), 1e-12)
    assert lone_well(-50.0, t1=8.0, solver="euler", step_size=1.0).result == RESULTS.nonfinite
    errors = [
        acmp.solve(GRAPH, WEIGHTS, **TERMS, t1=1.0, solver="split", step_size=size).ys[-1]
        - reference([0, 1])[-1]
        for size in (0.02, 0.002)
    ]
    assert np.abs(errors[0]).max() / np.abs(errors[1]).max() == pytest.approx(10, rel=0.1)
    with pytest.raises(ValueError, match="takes no reaction"):
        lone_well(1.0, solver="split", step_size=1.0, reaction=jnp.sin)


@pytest.mark.parametrize("steps", [3, 200])
def test_the_state_after_every_step(x64, steps):
    solution = acmp.solve(GRAPH, WEIGHTS, **TERMS, t1=2.0, steps=steps, rtol=1e-8, atol=1e-8)
    times, rows = np.unique(solution.ts, return_inverse=True)
    assert solution.result == RESULTS.successful
    assert len(solution.ts) == steps
    assert (times[-1] == 2, len(times) > 3) == (steps == 200,) * 2
    assert_close(solution.ys, reference(times)[rows], 1e-6)


def test_grand_equals_the_matrix_exponential(x64):
    a = matrix(GRAPH, WEIGHTS)
    expected = scipy.linalg.expm(3 * 0.7 * (a - np.diag(a.sum(axis=1)))) @ GRAPH.nodes
    assert_close(
        acmp.solve(GRAPH, WEIGHTS, alpha=0.7, delta=0, t1=3, **TIGHT).ys[-1], expected, 1e-9
    )


@pytest.mark.parametrize(
    ("solver", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4), ("dopri5", 5)]
)
def test_order_of_convergence(x64, solver, order):
    errors = []
    for steps in (32, 64):
        solution = lone_well(0.1, t1=2.0, solver=solver, step_size=2 / steps)
        assert solution.stats["num_steps"] == steps
        errors.append(abs(solution.ys[-1, 0, 0] - exact_well(0.1, 2)))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.2)


def test_the_default_takes_the_steps_of_diffraxs_own_dopri5(x64):
    ours = acmp.solve(GRAPH, WEIGHTS, **TERMS, t1=8.0)
    theirs = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, x, _: acmp.field(GRAPH._replace(nodes=x), WEIGHTS, **TERMS)),
        diffrax.Dopri5(), 0.0, 8.0, None, GRAPH.nodes,
        stepsize_controller=diffrax.PIDController(1e-3, 1e-5),
    )  # fmt: skip
    assert_close((ours.ys, ours.stats), (theirs.ys, theirs.stats), 1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": diffrax.Tsit5(), "controller": diffrax.PIDController(1e-7, 1e-7, pcoeff=0.3)},
        {"solver": diffrax.Kvaerno3(), "rtol": 1e-7, "atol": 1e-7},
        {"solver": diffrax.Heun(), "controller": diffrax.ConstantStepSize(), "step_size": 1e-3},
    ],
    ids=["controller", "implicit", "constant"],
)
def test_other_diffrax_parts(x64, options):
    with jax.numpy_rank_promotion("allow"):
        solution = acmp.solve(GRAPH, WEIGHTS, **TERMS, t1=1.0, **options)
    assert_close(solution.ys, reference([1.0]), 1e-5)


@pytest.mark.parametrize("mode", ["default", "times", "backsolve", "forward"])
def test_gradients_equal_finite_differences_of_scipys_solve(x64, mode):
    arrays = TERMS | {"x": GRAPH.nodes, "weights": WEIGHTS}
    if mode != "backsolve":  # which diffrax does not differentiate in time
        arrays["t1"] = np.float64(0.7)
    adjoint = {"backsolve": diffrax.BacksolveAdjoint(), "forward": diffrax.ForwardMode()}.get(mode)
    fractions = np.array([0.4, 1] if mode == "times" else [1.0])

    def ours(x, t1=0.7, **terms):
        options = {"t1": t1, "ts": t1 * fractions, "adjoint": adjoint, **TIGHT}
        return jnp.sin(acmp.solve(GRAPH._replace(nodes=x), **terms, **options).ys).sum()

    def theirs(t1=0.7, **terms):
        return np.sin(reference(t1 * fractions, **terms)).sum()

    gradient = jax.jit((jax.jacfwd if mode == "forward" else jax.grad)(lambda a: ours(**a)))(arrays)
    assert_close(gradient, finite_differences(lambda a: theirs(**a), arrays, step=1e-4), 1e-6)


def test_gradients_through_moving_attention_equal_those_of_numpys_euler_steps(x64):
    """Fixed steps, because step control cannot see the jump in the LeakyReLU's derivative."""

    def ours(x, **attention):
        coupling, options = acmp.GATCoupling(**attention), {"solver": "euler", "step_size": 0.25}
        return jnp.sin(
            acmp.solve(GRAPH._replace(nodes=x), coupling, **TERMS, t1=1, **options).ys
        ).sum()

    def theirs(x, **attention):
        for _ in range(4):
            x = x + 0.25 * dense_field(GRAPH, x, attention, **TERMS)
        return np.sin(x).sum()

    arrays = ATTENTION | {"x": GRAPH.nodes}
    gradient = jax.jit(jax.grad(lambda a: ours(**a)))(arrays)
    assert_close(gradient, finite_differences(lambda a: theirs(**a), arrays), 1e-7)


def test_a_field_of_ones_own_may_use_time_and_closures(x64):
    def final(rate):
        solution = acmp.integrate(GRAPH, lambda t, graph: -rate * t * graph.nodes, t1=2.0, **TIGHT)
        return solution.ys[-1].sum()

    expected = GRAPH.nodes.sum() * np.exp(-2 * 0.3)
    assert_close(jax.value_and_grad(final)(0.3), (expected, -2 * expected), 1e-8)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.grad])
def test_second_derivatives_equal_the_closed_forms(x64, outer):
    def both(function):
        return jax.jit(outer(jax.grad(function)))(0.3), jax.jit(jax.jacfwd(function))(0.3)

    def exact(x0):
        return x0 / jnp.sqrt(x0**2 + (1 - x0**2) * np.exp(-2))

    found = both(lambda x0: lone_well(x0, max_steps=200, **TIGHT).ys[-1, 0, 0])
    assert_close(found, both(exact), 1e-7)


@pytest.mark.parametrize("slots", [3])
def test_a_tape_with_few_slots_gives_diffraxs_gradient(x64, monkeypatch, slots):
    monkeypatch.setattr(_piece, "_checkpoints", lambda piece: slots)
    jax.clear_caches()

    def finals(x, t1s, adjoint):
        def final(t1):
            graph, options = GRAPH._replace(nodes=x), {"rtol": 1e-7, "adjoint": adjoint}
            solution = acmp.solve(graph, WEIGHTS, **TERMS, t1=t1, **options)
            return jnp.sin(solution.ys).sum(), solution.stats

        values, stats = jax.vmap(final)(t1s)
        return values.sum(), stats

    ours, theirs = (
        jax.jit(jax.grad(partial(finals, adjoint=adjoint), (0, 1), has_aux=True))(
            5 * GRAPH.nodes, np.array([0.0, 0.1, 9.0])
        )
        for adjoint in (None, diffrax.RecursiveCheckpointAdjoint(64))
    )
    assert ours[1]["num_accepted_steps"][-1] > 3 * slots
    assert ours[1]["num_rejected_steps"][-1] > 0
    assert_close(ours, theirs, 1e-9)


class TestPitfalls:
    def test_out_of_steps(self):
        solution = jax.jit(partial(lone_well, max_steps=2))(3.0)
        assert solution.result == RESULTS.max_steps_reached
        assert np.isnan(solution.ys).all()

    def test_padding_changes_no_step(self):
        alone = lone_well(3.0)
        padded = lone_well(3.0, padding=1000, node_mask=np.arange(1001) == 0)
        assert_close((padded.ys[:, :1], padded.stats), (alone.ys, alone.stats))
        assert_close(alone.ys[-1, 0, 0], exact_well(3.0), 1e-3)

    def test_what_padding_nodes_hold_does_not_matter(self):
        padded = gnnjax.graph.pad(GRAPH)
        nodes = np.where(padded.node_mask[:, None], padded.graph.nodes, 1e30)
        solve = partial(acmp.solve, alpha=1.0, delta=1.0, t1=3.0)
        found = solve(
            padded.graph._replace(nodes=nodes),
            np.r_[WEIGHTS, np.ones(20)],
            node_mask=padded.node_mask,
        )
        expected = solve(GRAPH, WEIGHTS)
        assert_close((found.ys[:, :5], found.stats), (expected.ys, expected.stats))

    def test_each_vmapped_start_has_its_own_status(self):
        solution = jax.jit(jax.vmap(partial(lone_well, max_steps=30)))(jnp.array([0.5, 3.0, 1e5]))
        assert_close(solution.ys[:2, 0, 0, 0], np.array([0.84335, 1.06618]), 1e-3)
        assert np.isnan(solution.ys[2]).all()
        assert (solution.result == RESULTS.successful).tolist() == [True, True, False]

    @pytest.mark.parametrize("options", [{}, {"solver": "rk4", "step_size": 0.125}])
    def test_blow_up(self, options):
        graph = gnnjax.make_graph([[1.0], [-1.0]], [0, 1], [1, 0])
        solve = partial(acmp.solve, graph, -np.ones(2), alpha=1.0, t1=100.0, ts=[1, 100], **options)
        failed = solve(delta=0.0)
        assert failed.result != RESULTS.successful
        assert failed.stats["num_steps"] <= 800
        assert_close(failed.ys[0, 0, 0], np.exp(2), 1e-2)
        assert np.isnan(failed.ys[-1]).all()
        assert_close(solve(delta=1.0).ys[-1, :, 0], np.sqrt(3) * np.array([1, -1]), 2e-3)

    def test_a_trial_step_that_overflows_spoils_neither_the_solve_nor_its_gradient(self):
        # From near 0 the steps grow tenfold each, until one shoots far past the well.
        def final(delta):
            solution = lone_well(1e-15, delta=delta, t1=300.0)
            return solution.ys[-1, 0, 0], solution.stats

        (value, stats), gradient = jax.value_and_grad(final, has_aux=True)(1.0)
        assert stats["num_rejected_steps"] > 0
        assert_close(value, 1.0, 5e-3)
        assert_finite(gradient)
        assert lone_well(1e-15, t1=300.0, solver=diffrax.Tsit5()).result == RESULTS.successful


def test_a_failed_solve_has_a_nan_gradient():
    assert np.isnan(jax.grad(lambda x0: lone_well(x0, max_steps=2).ys.sum())(3.0))


def test_time_zero_and_bad_traced_times():
    solution = jax.jit(jax.vmap(lambda t1: lone_well(3.0, t1=t1)))(jnp.array([0, np.inf, np.nan]))
    assert solution.ys[0, 0, 0, 0] == 3
    assert np.isnan(solution.ys[1:]).all()
    assert (solution.result == RESULTS.successful).tolist() == [True, False, False]


@pytest.mark.parametrize("options", [{"ts": [0.5, 1.0]}, {"solver": "rk4", "step_size": 0.1}])
def test_a_gradient_lowers_for_tpu_with_no_host_callback(options):
    gradient = jax.jit(jax.grad(lambda x0, t1: lone_well(x0, t1=t1, **options).ys.sum(), (0, 1)))
    module = jax.export.export(gradient, platforms=["tpu"])(3.0, 1.0).mlir_module()
    assert "stablehlo.while" in module
    assert not re.search(r"@\w*callback|stablehlo\.send", module)


def test_a_gradients_memory_grows_with_neither_edges_nor_steps():
    def scratch(edges, max_steps):
        graph = random_graph(0, nodes=10_000, edges=edges, features=64)

        def loss(x, graph):
            weights = gnnjax.ops.gcn_weights(graph)
            options = {"alpha": 0.5, "delta": 0.1, "t1": 10.0, "max_steps": max_steps}
            return acmp.solve(graph._replace(nodes=x), weights, **options).ys.sum()

        compiled = jax.jit(jax.grad(loss)).lower(graph.nodes, graph).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch(500_000, 4096) < 1.2 * scratch(50_000, 64)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"t1": np.nan}, "t1 must be finite, got nan"),
        ({"beta": np.ones(5)}, r"beta must be one number or have shape \[E=12\], got \[5\]"),
        ({"beta": -0.1}, "beta must not be negative"),
        ({"alpha": np.ones(3)}, r"alpha must be one number or have shape \[D=2\], got \[3\]"),
        ({"weights": np.ones(3)}, r"weights must have shape \[E=12\]"),
        ({"weights": lambda graph: graph.nodes}, r"weights\(graph\) must have shape \[E=12\]"),
        ({"ts": [0.5, 0.2]}, "ts must hold increasing times"),
        ({"ts": [0.5, 2.0]}, "ts must not pass t1"),
        ({"solver": "rk45"}, "unknown solver 'rk45'"),
        ({"solver": "rk4"}, "step_size is needed"),
        ({"step_size": 0}, "step_size must be finite and above 0"),
        ({"node_mask": np.ones(2, bool)}, r"node_mask must have shape \[N=5\]"),
    ],
)
def test_bad_input(unchecked, change, message):
    with pytest.raises(ValueError, match=message):
        acmp.solve(GRAPH, **{"weights": WEIGHTS, "t1": 1.0} | TERMS | change)
