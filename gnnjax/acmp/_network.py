"""The Allen-Cahn message passing network."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jax.nn import initializers
from jaxtyping import Bool, Shaped

from gnnjax import ops
from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_array,
    check_choice,
    check_count,
    check_rate,
    gated,
    is_traced,
    sum_dtype,
)
from gnnjax._networks import layers
from gnnjax._networks.linen import Shell
from gnnjax._networks.scope import Parameter, Plan, Scope, Statistic, Weights
from gnnjax.acmp._arguments import checked_beta, per_channel, per_edge
from gnnjax.acmp._authors import authors_coupling, authors_field
from gnnjax.acmp._coupling import GATCoupling
from gnnjax.acmp._equation import Coupling, Reaction, make_field, split_off_well
from gnnjax.acmp._integrate import ATOL, MAX_STEPS, RTOL, check_number, integrate
from gnnjax.acmp._mixing import Mixing, mixing_plan
from gnnjax.graph import count_edges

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


class Masks(NamedTuple):
    node_mask: Tensor | None
    edge_mask: Tensor | None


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
    _: dataclasses.KW_ONLY
    mixing_dropout: Scalar = 0.0
    use_edges: bool = False


class ACMP(Settings, Shell):
    """Dropout, a linear map, the ODE on [0, t1], ReLU, dropout, and a linear map to the classes.

    It returns the graph with logits [N, num_classes] as its nodes, which are NaN if the solve
    failed. With `mutable="intermediates"`, `apply` also returns the solve's `.result` and `.stats`
    under "solve", and x(t1) under "embedding".

    Each of `alpha`, `delta` and `beta` is either a value, which stays fixed, or the name of the
    range in which it is learned: "sigmoid" for (0, 1), "softplus" for above 0, or "unbounded".

    `coupling`, `beta` and `reaction` may be Flax modules, whose weights are then learned. They get
    the mode and the masks that they name. One dropout mask serves a whole solve, and their batch
    statistics are updated once, from x(0).

    Attributes:
        num_classes: The number of logits.
        width: D, the width of the state.
        t1: The integration time. With 0 this is the same network without the ODE.
        beta: The repulsion, at least 0: one number, one an edge [E], one a channel [1, D], or
            [E, D]; a function from the graph at x(t) to such an array; "sigmoid" or "softplus".
        equation: "paper"; "authors" for the equation and the coupling of the authors' code; or
            "mixing", in which an MLP mixes the normalised state with the paper's interaction.
        mixing_dropout: The share of that MLP's hidden entries to drop, for the whole solve.
        use_edges: Let `graph.edges` enter that interaction as features, and not as weights.
        coupling: Unless the equation is the authors': "gcn"; "gat", which follows the state;
            "frozen_gat", taken at x(0); an array [E] or [E, D]; or a function from the graph at
            x(t) to one.
        heads: The number of heads that a "gat" coupling averages.
        trapping: Multiply the interaction by (1 - x²)², which holds a feature in its well.
        initial_alpha: Where a learned alpha starts: one number, or one a channel.
        initial_delta: The same for delta.
        time_factors: Multiples of `t1`, increasing. If given, `train.fit` validates at each of
            these times and keeps the best in the variable "selected"/"time", which is then used
            outside training.
        tried_steps: Validate after each of the solver's steps, up to the last of `time_factors`,
            and not only at those times. This is the most steps to take, rejected ones included.
        shifted: For the authors' equation, as in `acmp.authors_coupling`.
        input_dropout: The share of the features to drop.
        output_dropout: The share of the final state's entries to drop.
        alpha: The interaction's strength: one number, one a channel, or a range in which it is
            learned for each channel.
        delta: The same for the reaction. With 0, and beta 0, the ODE is GRAND's diffusion.
        initial_beta: Where a learned beta starts. One beta is learned for each of its entries, so
            an array [E, D] learns one for each edge and channel of one graph.
        reaction: A function from x(t) to [N, D], in place of the double well x (1 - x²).
        dtype: The features are cast to it, and the logits have it. The state is float32 or wider.
        param_dtype: The dtype in which the parameters are made and kept.

    `solver`, `step_size`, `rtol`, `atol`, `max_steps` and `adjoint` are as in `acmp.solve`.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> model = gnnjax.nn.ACMP(num_classes=7, width=16, t1=2.0)
        >>> model.apply(model.init(jax.random.key(0), graph), graph).nodes.shape
        (3, 7)
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool = False,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> jraph.GraphsTuple:
        """Applies the network.

        Args:
            graph: Its nodes are the features, dense or sparse.
            train: Turns dropout on, which needs a "dropout" key.
            edge_mask: False for the edges to leave out. A number multiplies the edge's weight in a
                named coupling, or else the coupling itself, and its beta.
            node_mask: False for padding, which then does not affect the solver's steps.
        """
        weights, masks = (
            plan(self, *layers.widths(graph, self.use_edges)),
            Masks(node_mask, edge_mask),
        )
        return self._run(network, weights, train, graph, masks)

    def trajectory(
        self,
        graph: jraph.GraphsTuple,
        ts: Sequence[Scalar] | Tensor,
        *,
        train: bool = False,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> diffrax.Solution:
        """The ODE's solution, whose `.ys` [len(ts), N, D] are the states at the times `ts`.

        They increase from 0 up, and may pass `t1`. The other arguments are those of a call. Reach
        it by `model.apply(variables, graph, ts, method="trajectory")`.
        """
        weights, masks = (
            plan(self, *layers.widths(graph, self.use_edges)),
            Masks(node_mask, edge_mask),
        )
        return self._run(trajectory, weights, train, graph, masks, ts)

    def candidates(
        self,
        graph: jraph.GraphsTuple,
        *,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """For `train.fit`: logits [K, N, C] at K times, and the "selected" variables of each."""
        weights, masks = (
            plan(self, *layers.widths(graph, self.use_edges)),
            Masks(node_mask, edge_mask),
        )
        return self._run(candidates, weights, False, graph, masks)


def plan(settings: Settings, in_features: int, edge_features: int | None = None) -> Plan:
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
    if settings.equation == "mixing":
        plan["mixing"] = mixing_plan(width, edge_features)
    if len(settings.time_factors):
        plan["time"] = Statistic(settings.t1, "selected")
    return plan


def network(
    scope: Scope,
    settings: Settings,
    graph: jraph.GraphsTuple,
    masks: Masks,
) -> jraph.GraphsTuple:
    """The graph with the logits [N, C] at the network's own time as its nodes."""
    solution = trajectory(scope, settings, graph, masks, None)
    return graph._replace(nodes=_decode(scope, settings, graph, solution)[-1])


def candidates(
    scope: Scope, settings: Settings, graph: jraph.GraphsTuple, masks: Masks
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The logits [times, N, C] at the times that validation chooses from, and those times."""
    if len(settings.time_factors) == 0:
        return network(scope, settings, graph, masks).nodes[None], {}
    times = settings.t1 * np.asarray(settings.time_factors, np.float32)
    solution = trajectory(scope, settings, graph, masks, times, settings.tried_steps or None)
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
    masks: Masks,
    ts: Any,
    steps: int | None = None,
) -> diffrax.Solution:
    features = layers.cast(settings, graph).nodes
    layers.check_masks(graph, *masks)
    x = scope.within("encoder", layers.linear, features, settings.input_dropout)
    graph = graph._replace(nodes=x.astype(sum_dtype(x)))

    if ts is None:
        t1 = settings.t1
        if "time" in scope.weights and scope.updates is not True:  # the one that validation chose
            t1 = jnp.where(scope.updates, t1, scope.weights["time"])
    else:
        ts = jnp.asarray(ts) if is_traced(ts) else np.asarray(ts)
        check_array("ts", ts, "real", times=max(ts.size, 1))
        check_number("the last of ts", t1 := ts[-1], may_be_zero=True)
    names = ("solver", "step_size", "rtol", "atol", "max_steps", "adjoint")
    options = {name: getattr(settings, name) for name in names}
    options |= {"t1": t1, "ts": None if steps else ts, "steps": steps, "node_mask": masks.node_mask}
    terms = {name: _coefficient(scope, settings, name, graph, masks) for name in _COEFFICIENTS}
    if settings.reaction is not None:
        terms["reaction"] = scope.freeze("reaction", graph.nodes, node_mask=masks.node_mask)
    options["solver"], terms["delta"] = split_off_well(
        graph, settings.solver, terms["delta"], settings.reaction
    )
    if settings.equation == "authors":
        field = _authors_field(scope.weights, graph, terms, settings.shifted, masks.edge_mask)
    else:
        field = _field(scope, settings, graph, masks, terms)
    solution = integrate(graph, field, **options)
    scope.sow("solve", SolveReport(solution.result, solution.stats))
    return solution


def _field(
    scope: Scope, settings: Settings, graph: jraph.GraphsTuple, masks: Masks, terms: dict[str, Any]
) -> Callable:
    """The paper's, or the one that mixes its interaction with the state."""
    edges = layers.edge_features(graph).astype(graph.nodes.dtype) if settings.use_edges else None
    graph = graph._replace(edges=None) if settings.use_edges else graph
    coupling, reaction = _coupling(scope, settings, graph, masks), terms.get("reaction")
    beta = _on_kept_edges("beta", terms["beta"], masks.edge_mask, graph)
    paper = functools.partial(
        make_field,
        graph,
        coupling,
        terms["alpha"],
        beta=beta,
        trapping=settings.trapping,
        fused=True,
    )
    if settings.equation == "paper":
        return paper(delta=terms["delta"], reaction=reaction)
    kept, rate = None, settings.mixing_dropout
    if (key := scope.key(rate)) is not None:
        kept = ops.dropout(jnp.tile(jnp.ones_like(graph.nodes), (1, 2)), key=key, rate=rate)
    weights, delta = scope.weights["mixing"], per_channel("delta", terms["delta"], graph.nodes)
    interaction = paper(delta=0.0, reaction=None)
    return Mixing(weights, interaction, delta, reaction, kept, edges, masks.edge_mask)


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


def _coefficient(
    scope: Scope, settings: Settings, name: str, graph: jraph.GraphsTuple, masks: Masks
) -> Any:
    setting = getattr(settings, name)
    if not isinstance(setting, str):
        follows_state = name == "beta" and callable(setting)
        return scope.freeze(name, graph, **masks._asdict()) if follows_state else setting
    raw = scope.weights[f"{name}_{_RANGES[setting].suffix}"]
    return _RANGES[setting].function(raw.astype(sum_dtype(raw)))


def _coupling(scope: Scope, settings: Settings, graph: jraph.GraphsTuple, masks: Masks) -> Any:
    if not isinstance(coupling := settings.coupling, str):
        if callable(coupling):
            coupling = scope.freeze("coupling", graph, **masks._asdict())
        return _on_kept_edges("weights", coupling, masks.edge_mask, graph)
    if coupling == "gcn":
        return ops.gcn_weights(graph, edge_mask=masks.edge_mask)
    weights = GATCoupling(*(scope.weights[k] for k in ("kernel", "a_sender", "a_receiver")))
    attention = jax.tree_util.Partial(GATCoupling.__call__, weights, edge_mask=masks.edge_mask)
    return attention if coupling == "gat" else attention(graph)


def _on_kept_edges(name: str, term: Any, edge_mask: Tensor | None, graph: jraph.GraphsTuple) -> Any:
    """A coupling or a beta times the edge mask. A function of the graph stays one."""
    if edge_mask is None:
        return term
    if callable(term):
        return jax.tree_util.Partial(_called_on_kept_edges, name, term, edge_mask)
    check = checked_beta if name == "beta" else functools.partial(per_edge, name)
    return gated(edge_mask, check(term, count_edges(graph), graph.nodes))


def _called_on_kept_edges(
    name: str, term: Coupling, edge_mask: Tensor, graph: jraph.GraphsTuple
) -> jax.Array:
    return gated(edge_mask, per_edge(f"{name}(graph)", term(graph), len(edge_mask), graph.nodes))


def _authors_field(
    weights: Weights,
    graph: jraph.GraphsTuple,
    terms: dict[str, Any],
    shifted: bool,
    edge_mask: Tensor | None,
) -> Callable:
    x = graph.nodes
    queries, keys = (
        layers.with_bias(ops.project(x, weights[name]["kernel"]), weights[name]["bias"])
        for name in ("query", "key")
    )
    source = weights["source"].astype(x.dtype) * jax.lax.stop_gradient(x)
    couplings = authors_coupling(graph, queries, keys, shifted=shifted, edge_mask=edge_mask)
    return jax.tree_util.Partial(
        _authors_rate, couplings, terms | {"source": source, "edge_mask": edge_mask}
    )


def _authors_rate(couplings: Any, terms: Any, t: jax.Array, graph: jraph.GraphsTuple) -> jax.Array:
    return authors_field(graph, *couplings, **terms)


def _check(settings: Settings) -> None:
    layers.check_precision(settings)
    for name in ("num_classes", "width", "heads"):
        check_count(name, getattr(settings, name))
    for name in ("input_dropout", "output_dropout", "mixing_dropout"):
        check_rate(name, getattr(settings, name))
    check_number("t1", settings.t1, may_be_zero=True)
    check_choice("equation", settings.equation, ("paper", "authors", "mixing"))
    if settings.use_edges and settings.equation != "mixing":
        raise ValueError("use_edges applies only when equation is 'mixing'")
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
