"""The Allen-Cahn message passing network. `nn.ACMP` explains the settings."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jax.nn import initializers

from gnnjax import acmp, ops
from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_array,
    check_choice,
    check_count,
    check_rate,
    is_traced,
    sum_dtype,
)
from gnnjax._networks import layers
from gnnjax._networks.scope import Parameter, Plan, Scope, Statistic, Weights
from gnnjax.acmp._field import Coupling, Reaction
from gnnjax.acmp._integrate import ATOL, MAX_STEPS, RTOL, advice, check_number
from gnnjax.acmp._solve import split_off_well

_COUPLINGS = ("gcn", "gat", "frozen_gat")
_COEFFICIENTS = ("alpha", "delta", "beta")
_AUTHORS_HEADS = (8, 16)  # and their width


class _Range(NamedTuple):
    """How a coefficient is learned: as `function` of a parameter whose name ends in `suffix`."""

    suffix: str
    function: Callable
    inverse: Callable
    low: float
    high: float


_RANGES = {
    "sigmoid": _Range("logit", jax.nn.sigmoid, lambda y: jnp.log(y / (1 - y)), 0, 1),
    "softplus": _Range(
        "softplus", jax.nn.softplus, lambda y: y + jnp.log(-jnp.expm1(-y)), 0, np.inf
    ),
    "unbounded": _Range("unbounded", lambda x: x, lambda y: y, -np.inf, np.inf),
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SolveReport:
    """How a solve went: its diffrax result and its step counts."""

    result: Any
    stats: dict[str, Any]

    def advice(self) -> str | None:
        return advice(self.result)


@dataclasses.dataclass(eq=False, repr=False)
class Settings(layers.Precision):
    num_classes: int
    width: int = 64
    t1: Scalar = 4.0
    beta: Scalar | str | Coupling = 0.0
    equation: str = "paper"
    coupling: str | Tensor | Coupling = "gcn"
    heads: int = 1
    trapping: bool = False
    initial_alpha: Scalar = 0.5
    initial_delta: Scalar = 0.01
    time_factors: Sequence[float] = ()
    input_dropout: Scalar = 0.0
    output_dropout: Scalar = 0.0
    solver: str | diffrax.AbstractSolver = "dopri5"
    step_size: Scalar | None = None
    rtol: Scalar = RTOL
    atol: Scalar = ATOL
    max_steps: int = MAX_STEPS
    adjoint: diffrax.AbstractAdjoint | None = None
    alpha: Scalar | str = "sigmoid"
    delta: Scalar | str = "sigmoid"
    initial_beta: Scalar = 0.01
    reaction: Reaction | None = None
    shifted: bool = False
    tried_steps: int = 0


def plan(settings: Settings, in_features: int) -> Plan:
    _check(settings)
    width = settings.width
    plan: Plan = {
        "encoder": layers.linear_plan(in_features, width),
        "decoder": layers.linear_plan(width, settings.num_classes),
    }
    plan |= _coefficient_plan(settings, "alpha", (width,))
    plan |= _coefficient_plan(settings, "delta", (width,))
    if settings.equation == "authors":
        plan["query"] = plan["key"] = {
            "kernel": Parameter((width, *_AUTHORS_HEADS), initializers.constant(1e-5)),
            "bias": Parameter(_AUTHORS_HEADS, initializers.zeros),
        }
        plan["source"] = Parameter((), initializers.zeros)
    elif isinstance(settings.coupling, str) and settings.coupling != "gcn":
        head = (settings.heads, max(1, width // settings.heads))
        plan["kernel"] = Parameter((width, *head), layers.head_kernel_init)
        plan["a_sender"] = plan["a_receiver"] = Parameter(head, layers.head_vector_init)
    plan |= _coefficient_plan(settings, "beta", np.shape(settings.initial_beta))
    if len(settings.time_factors):
        plan["time"] = Statistic(settings.t1, "selected")
    return plan


def network(
    scope: Scope,
    settings: Settings,
    graph: jraph.GraphsTuple,
    node_mask: Tensor | None,
) -> jax.Array:
    """The logits [N, C] at the network's own time."""
    return _decode(scope, settings, graph, trajectory(scope, settings, graph, node_mask, None))[-1]


def candidates(
    scope: Scope, settings: Settings, graph: jraph.GraphsTuple, node_mask: Tensor | None
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The logits [times, N, C] at the times that validation chooses from, and those times."""
    if len(settings.time_factors) == 0:
        return network(scope, settings, graph, node_mask)[None], {}
    times = settings.t1 * np.asarray(settings.time_factors, np.float32)
    solution = trajectory(scope, settings, graph, node_mask, times, settings.tried_steps or None)
    return _decode(scope, settings, graph, solution), {"time": jnp.asarray(solution.ts, "float32")}


def _decode(
    scope: Scope, settings: Settings, graph: jraph.GraphsTuple, solution: diffrax.Solution
) -> jax.Array:
    graph, states = layers.cast(settings, graph), jnp.asarray(solution.ys)
    scope.sow("embedding", states[-1])
    times, num_nodes, width = states.shape
    rows = jax.nn.relu(states).reshape(times * num_nodes, width)
    logits = scope.within("decoder", layers.linear, rows, settings.output_dropout)
    dtype = jax.dtypes.canonicalize_dtype(graph.nodes.dtype)
    return logits.reshape(times, num_nodes, settings.num_classes).astype(dtype)


def trajectory(
    scope: Scope,
    settings: Settings,
    graph: jraph.GraphsTuple,
    node_mask: Tensor | None,
    ts: Any,
    steps: int | None = None,
) -> diffrax.Solution:
    features = layers.cast(settings, graph).nodes
    x = scope.within("encoder", layers.linear, features, settings.input_dropout)
    graph = graph._replace(nodes=x.astype(sum_dtype(x)))

    if ts is None:
        t1 = settings.t1 if scope.train else scope.weights.get("time", settings.t1)
    else:
        ts = jnp.asarray(ts) if is_traced(ts) else np.asarray(ts)
        check_array("ts", ts, "real", times=max(ts.size, 1))
        check_number("the last of ts", t1 := ts[-1], may_be_zero=True)
    names = ("solver", "step_size", "rtol", "atol", "max_steps", "adjoint")
    options = {name: getattr(settings, name) for name in names}
    options |= {"t1": t1, "ts": None if steps else ts, "steps": steps, "node_mask": node_mask}
    terms = {name: _coefficient(scope, settings, name, graph) for name in _COEFFICIENTS}
    if settings.reaction is not None:
        terms["reaction"] = scope.freeze("reaction", graph.nodes)
    if settings.equation == "authors":
        options["solver"], terms["delta"] = split_off_well(
            graph, settings.solver, terms["delta"], settings.reaction
        )
        field = _authors_field(scope.weights, graph, terms, settings.shifted)
        solution = acmp.integrate(graph, field, **options)
    else:
        coupling = _coupling(scope, settings, graph)
        solution = acmp.solve(graph, coupling, trapping=settings.trapping, **terms, **options)
    scope.sow("solve", SolveReport(solution.result, solution.stats))
    return solution


def _coefficient_plan(settings: Settings, name: str, shape: tuple[int, ...]) -> Plan:
    kind, initial = getattr(settings, name), getattr(settings, f"initial_{name}")
    if not isinstance(kind, str):
        return {}
    # A beta below 0 would attract.
    check_choice(name, kind, [k for k, each in _RANGES.items() if name != "beta" or each.low == 0])
    suffix, _, inverse, low, high = _RANGES[kind]
    if np.shape(initial) not in ((), shape):
        raise ValueError(f"initial_{name} must be one number or have shape {list(shape)}")
    initial = initial if is_traced(initial) else np.asarray(initial, np.float64)
    if not is_traced(initial) and not np.all((low < initial) & (initial < high)):
        raise ValueError(
            f"initial_{name} must lie strictly between {low} and {high}, got {initial}; "
            f"to keep {name} fixed, give it as a number"
        )
    return {f"{name}_{suffix}": Parameter(shape, initializers.constant(inverse(initial)))}


def _coefficient(scope: Scope, settings: Settings, name: str, graph: jraph.GraphsTuple) -> Any:
    setting = getattr(settings, name)
    if not isinstance(setting, str):
        return scope.freeze(name, graph) if name == "beta" and callable(setting) else setting
    raw = scope.weights[f"{name}_{_RANGES[setting].suffix}"]
    return _RANGES[setting].function(raw.astype(sum_dtype(raw)))


def _coupling(scope: Scope, settings: Settings, graph: jraph.GraphsTuple) -> Any:
    if not isinstance(coupling := settings.coupling, str):
        return scope.freeze("coupling", graph) if callable(coupling) else coupling
    if coupling == "gcn":
        return ops.gcn_weights(graph)
    attention = acmp.GATCoupling(*(scope.weights[k] for k in ("kernel", "a_sender", "a_receiver")))
    return attention if coupling == "gat" else attention(graph)


def _authors_field(
    weights: Weights, graph: jraph.GraphsTuple, terms: dict[str, Any], shifted: bool
) -> Callable:
    x = graph.nodes
    queries, keys = (
        layers.with_bias(ops.project(x, weights[name]["kernel"]), weights[name]["bias"])
        for name in ("query", "key")
    )
    source = weights["source"].astype(x.dtype) * jax.lax.stop_gradient(x)
    couplings = acmp.authors_coupling(graph, queries, keys, shifted=shifted)
    return jax.tree_util.Partial(_authors_rate, couplings, terms | {"source": source})


def _authors_rate(couplings: Any, terms: Any, t: jax.Array, graph: jraph.GraphsTuple) -> jax.Array:
    return acmp.authors_field(graph, *couplings, **terms)


def _check(settings: Settings) -> None:
    layers.check_precision(settings)
    for name in ("num_classes", "width", "heads"):
        check_count(name, getattr(settings, name))
    for name in ("input_dropout", "output_dropout"):
        check_rate(name, getattr(settings, name))
    check_number("t1", settings.t1, may_be_zero=True)
    check_choice("equation", settings.equation, ("paper", "authors"))
    coupling, factors = settings.coupling, settings.time_factors
    if named := isinstance(coupling, str):
        check_choice("coupling", coupling, _COUPLINGS)
    elif not (callable(coupling) or isinstance(coupling, Tensor)):
        raise TypeError(f"coupling must be a name, an array or a function, got {coupling!r}")
    if settings.equation == "authors" and (settings.trapping or not named or coupling != "gcn"):
        raise ValueError("coupling and trapping do not apply when equation is 'authors'")
    if settings.shifted and settings.equation != "authors":
        raise ValueError("shifted applies only when equation is 'authors'")
    check_count("tried_steps", settings.tried_steps, minimum=0)
    if np.ndim(factors) != 1 or (np.diff(factors, prepend=0) < 0).any():
        raise ValueError(f"time_factors must increase from 0 up, got {factors}")
