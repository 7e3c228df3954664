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
from gnnjax._networks.calling import dropout_rates
from gnnjax._networks.hooks import Hooks
from gnnjax._networks.linen import Shell
from gnnjax._networks.scope import Parameter, Plan, Scope, Statistic, Weights
from gnnjax.acmp._arguments import broadcast_beta, broadcast_to_channels, broadcast_to_edges
from gnnjax.acmp._authors import authors_coupling, authors_field
from gnnjax.acmp._coupling import GATCoupling, check_gcn_couplings
from gnnjax.acmp._equation import Coupling, Reaction, make_field, split_off_well
from gnnjax.acmp._integrate import ATOL, MAX_STEPS, RTOL, check_number, integrate
from gnnjax.acmp._mixing import MixingField, plan_mixing
from gnnjax.graph import count_edges

_COUPLINGS = ("gcn", "gat", "frozen_gat")
_COEFFICIENTS = ("alpha", "delta", "beta")
_AUTHORS_HEAD_SHAPE = (8, 16)  # the number of heads in the authors' coupling, and their width


class _Range(NamedTuple):
    """A range keeps a learned coefficient between `low` and `high`.

    The coefficient is `function` of an unconstrained parameter, whose name ends in `suffix`.
    """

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
    """A report tells how a solve went: its diffrax result and its step counts."""

    result: Any
    stats: dict[str, Any]


class Masks(NamedTuple):
    """These are the masks of one call, named as a user's module may ask for them."""

    node_mask: Tensor | None
    edge_mask: Tensor | None


@dataclasses.dataclass(eq=False, repr=False)
class ACMPSettings(layers.Precision):
    """These are the fields of the Linen and the NNX `ACMP`. The former explains them."""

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


class ACMP(ACMPSettings, Shell):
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
        plan = _plan_for_graph(self, graph)
        masks = Masks(node_mask, edge_mask)
        return self._run(apply_acmp, plan, train, graph, masks)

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
        plan = _plan_for_graph(self, graph)
        masks = Masks(node_mask, edge_mask)
        return self._run(solve_trajectory, plan, train, graph, masks, ts)

    def candidates(
        self,
        graph: jraph.GraphsTuple,
        *,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """For `train.fit`: logits [K, N, C] at K times, and the "selected" variables of each."""
        plan = _plan_for_graph(self, graph)
        masks = Masks(node_mask, edge_mask)
        return self._run(compute_candidates, plan, False, graph, masks)

    def training_hooks(self) -> Hooks:
        """Tells training what the edges are to the network, and which settings may be traced."""
        is_gcn = isinstance(self.coupling, str) and self.coupling == "gcn"
        coefficients = ("t1", "beta", "initial_alpha", "initial_delta", "initial_beta")
        return Hooks(
            edge_weights=not self.use_edges,
            encode_features=True,
            traced_settings=(*coefficients, *dropout_rates(self)),
            check_graph=check_gcn_couplings if is_gcn and self.equation == "paper" else None,
        )


def _plan_for_graph(settings: ACMPSettings, graph: jraph.GraphsTuple) -> Plan:
    """Plans ACMP's weights for the widths of this graph's features."""
    in_features = layers.count_features(graph)
    edge_features = layers.count_edge_features(graph, settings.use_edges)
    return plan_acmp(settings, in_features, edge_features)


def plan_acmp(settings: ACMPSettings, in_features: int, edge_features: int | None = None) -> Plan:
    """Checks ACMP's settings, and plans its weights."""
    _check_settings(settings)
    width = settings.width
    plan: Plan = {
        "encoder": layers.plan_linear(in_features, width),
        "decoder": layers.plan_linear(width, settings.num_classes),
    }
    plan |= _plan_coefficient(settings, "alpha", (width,))
    plan |= _plan_coefficient(settings, "delta", (width,))
    if settings.equation == "authors":
        for name in ("query", "key"):
            plan[name] = {
                "kernel": Parameter((width, *_AUTHORS_HEAD_SHAPE), initializers.constant(1e-5)),
                "bias": Parameter(_AUTHORS_HEAD_SHAPE, initializers.zeros),
            }
        plan["source"] = Parameter((), initializers.zeros)
    elif isinstance(settings.coupling, str) and settings.coupling != "gcn":  # GAT's attention
        head_shape = (settings.heads, max(1, width // settings.heads))
        plan["kernel"] = Parameter((width, *head_shape), layers.head_kernel_init)
        plan["a_sender"] = Parameter(head_shape, layers.head_vector_init)
        plan["a_receiver"] = Parameter(head_shape, layers.head_vector_init)
    plan |= _plan_coefficient(settings, "beta", np.shape(settings.initial_beta))
    if settings.equation == "mixing":
        plan["mixing"] = plan_mixing(width, edge_features)
    if len(settings.time_factors) > 0:
        plan["time"] = Statistic(settings.t1, "selected")
    return plan


def apply_acmp(
    scope: Scope, settings: ACMPSettings, graph: jraph.GraphsTuple, masks: Masks
) -> jraph.GraphsTuple:
    """Solves to the network's final time, and returns the graph with logits [N, C] as its nodes."""
    solution = solve_trajectory(scope, settings, graph, masks, None)
    logits = _decode(scope, settings, graph, solution)
    return graph._replace(nodes=logits[-1])


def compute_candidates(
    scope: Scope, settings: ACMPSettings, graph: jraph.GraphsTuple, masks: Masks
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """Returns the logits [times, N, C] at the times that validation chooses from, and the times."""
    if len(settings.time_factors) == 0:  # there is one candidate, and nothing to select
        return apply_acmp(scope, settings, graph, masks).nodes[None], {}
    times = settings.t1 * np.asarray(settings.time_factors, np.float32)
    solution = solve_trajectory(scope, settings, graph, masks, times, settings.tried_steps or None)
    logits = _decode(scope, settings, graph, solution)
    return logits, {"time": jnp.asarray(solution.ts, "float32")}


def _decode(
    scope: Scope, settings: ACMPSettings, graph: jraph.GraphsTuple, solution: diffrax.Solution
) -> jax.Array:
    """Maps a solution's states [times, N, D] to logits [times, N, C] in the features' dtype.

    It applies a ReLU and then the linear layer "decoder", with `output_dropout`. It also sows the
    last state as "embedding".
    """
    features = layers.cast_features(settings, graph).nodes
    states = jnp.asarray(solution.ys)
    scope.sow("embedding", states[-1])
    num_times, num_nodes, width = states.shape
    rows = jax.nn.relu(states).reshape(num_times * num_nodes, width)
    logits = scope.within("decoder", layers.linear, rows, settings.output_dropout)
    dtype = jax.dtypes.canonicalize_dtype(features.dtype)
    return logits.reshape(num_times, num_nodes, settings.num_classes).astype(dtype)


def solve_trajectory(
    scope: Scope,
    settings: ACMPSettings,
    graph: jraph.GraphsTuple,
    masks: Masks,
    ts: Any,
    steps: int | None = None,
) -> diffrax.Solution:
    """Encodes the features as x(0), and solves the network's ODE from there.

    The solution has the states at the times `ts`, or at the network's final time if that is None.
    With `steps` it has the state after each of that many steps towards the last of `ts`.
    """
    features = layers.cast_features(settings, graph).nodes
    layers.check_masks(graph, masks.node_mask, masks.edge_mask)
    x0 = scope.within("encoder", layers.linear, features, settings.input_dropout)
    graph = graph._replace(nodes=x0.astype(sum_dtype(x0)))

    if ts is None:
        t1 = _choose_final_time(scope, settings)
    else:
        if is_traced(ts):
            ts = jnp.asarray(ts)
        else:
            ts = np.asarray(ts)  # which stays concrete under `jit`, so its values can be checked
        check_array("ts", ts, "real", times=max(ts.size, 1))
        t1 = ts[-1]
        check_number("the last of ts", t1, may_be_zero=True)
    if steps:
        ts = None  # `integrate` keeps the state at given times or after each step, not both

    terms = {name: _get_coefficient(scope, settings, name, graph, masks) for name in _COEFFICIENTS}
    if settings.reaction is not None:
        terms["reaction"] = scope.freeze_setting("reaction", graph.nodes, node_mask=masks.node_mask)
    solver, terms["delta"] = split_off_well(
        graph, settings.solver, terms["delta"], settings.reaction
    )
    if settings.equation == "authors":
        field = _make_authors_field(scope.weights, graph, terms, settings.shifted, masks.edge_mask)
    else:
        field = _make_paper_or_mixing_field(scope, settings, graph, masks, terms)

    solution = integrate(
        graph,
        field,
        t1=t1,
        ts=ts,
        steps=steps,
        solver=solver,
        step_size=settings.step_size,
        rtol=settings.rtol,
        atol=settings.atol,
        max_steps=settings.max_steps,
        node_mask=masks.node_mask,
        adjoint=settings.adjoint,
    )
    scope.sow("solve", SolveReport(solution.result, solution.stats))
    return solution


def _choose_final_time(scope: Scope, settings: ACMPSettings) -> Scalar:
    """Returns `t1` in training, and otherwise the time that validation selected, if any.

    Training means `scope.updates_statistics`. The selected time is `scope.weights["time"]`, and
    without that entry the result is always `settings.t1`.
    """
    if "time" not in scope.weights or scope.updates_statistics is True:
        return settings.t1
    # The mode is False, or traced.
    return jnp.where(scope.updates_statistics, settings.t1, scope.weights["time"])


def _make_paper_or_mixing_field(
    scope: Scope,
    settings: ACMPSettings,
    graph: jraph.GraphsTuple,
    masks: Masks,
    terms: dict[str, Any],
) -> Callable:
    """Builds the paper's field, or the one that mixes the paper's interaction with the state.

    `terms` holds "alpha", "delta" and "beta", and "reaction" if the user gave one.
    `settings.equation` chooses between them. The field maps `(t, graph)` to dx/dt.
    """
    edge_features = None
    if settings.use_edges:
        edge_features = layers.read_edge_features(graph).astype(graph.nodes.dtype)
        graph = graph._replace(edges=None)  # or the coupling would read them as weights
    coupling = _make_coupling(scope, settings, graph, masks)
    beta = _mask_edge_term("beta", terms["beta"], masks.edge_mask, graph)
    reaction = terms.get("reaction")
    make_paper_field = functools.partial(
        make_field,
        graph,
        coupling,
        terms["alpha"],
        beta=beta,
        trapping=settings.trapping,
        fused=True,
    )
    if settings.equation == "paper":
        return make_paper_field(delta=terms["delta"], reaction=reaction)

    # One dropout mask serves the whole solve, since a solver needs the same field at every step.
    dropout_factors = None
    key = scope.dropout_key(settings.mixing_dropout)
    if key is not None:
        ones = jnp.tile(jnp.ones_like(graph.nodes), (1, 2))  # the MLP's hidden layer is [N, 2 D]
        dropout_factors = ops.dropout(ones, key=key, rate=settings.mixing_dropout)
    delta = broadcast_to_channels("delta", terms["delta"], graph.nodes)
    interaction = make_paper_field(delta=0.0, reaction=None)
    return MixingField(
        scope.weights["mixing"],
        interaction,
        delta,
        reaction,
        dropout_factors,
        edge_features,
        masks.edge_mask,
    )


def _plan_coefficient(settings: ACMPSettings, name: str, shape: tuple[int, ...]) -> Plan:
    """Plans the parameter behind "alpha", "delta" or "beta", if that coefficient is learned.

    It is learned if its setting names a range, such as "sigmoid". The plan then has one parameter
    of `shape`, named after both, as "alpha_logit" is. Otherwise the plan is empty.
    """
    range_name = getattr(settings, name)
    if not isinstance(range_name, str):  # it is a fixed value, or a function
        return {}
    choices = list(_RANGES)
    if name == "beta":
        choices.remove("unbounded")  # a beta below 0 would attract
    check_choice(name, range_name, choices)
    suffix, _, inverse, low, high = _RANGES[range_name]

    initial = getattr(settings, f"initial_{name}")
    if np.shape(initial) not in ((), shape):
        raise ValueError(f"initial_{name} must be one number or have shape {list(shape)}")
    if not is_traced(initial):
        initial = np.asarray(initial, np.float64)
        if not np.all((low < initial) & (initial < high)):
            raise ValueError(
                f"initial_{name} must lie strictly between {low} and {high}, got {initial}; "
                f"to keep {name} fixed, give it as a number"
            )
    return {f"{name}_{suffix}": Parameter(shape, initializers.constant(inverse(initial)))}


def _get_coefficient(
    scope: Scope, settings: ACMPSettings, name: str, graph: jraph.GraphsTuple, masks: Masks
) -> Any:
    """Returns "alpha", "delta" or "beta": a learned or fixed value, or a function of the graph.

    A learned value is its parameter mapped into the range that the setting names. A module for
    "beta" is bound to the `masks`, and any other setting is returned as it is.
    """
    setting = getattr(settings, name)
    if isinstance(setting, str):
        value_range = _RANGES[setting]
        parameter = scope.weights[f"{name}_{value_range.suffix}"]
        return value_range.function(parameter.astype(sum_dtype(parameter)))
    if name == "beta" and callable(setting):  # only beta may follow the state
        return scope.freeze_setting(name, graph, **masks._asdict())
    return setting


def _make_coupling(
    scope: Scope, settings: ACMPSettings, graph: jraph.GraphsTuple, masks: Masks
) -> Any:
    """Returns the masked coupling: an array, or a function of the graph if it follows the state.

    The coupling is the edges' weights. `settings.coupling` gives an array if it is "gcn",
    "frozen_gat" or an array, and a function if it is "gat" or a function.
    """
    coupling = settings.coupling
    if not isinstance(coupling, str):
        if callable(coupling):
            coupling = scope.freeze_setting("coupling", graph, **masks._asdict())
        return _mask_edge_term("weights", coupling, masks.edge_mask, graph)
    if coupling == "gcn":
        return ops.gcn_weights(graph, edge_mask=masks.edge_mask)

    weights = scope.weights
    gat = GATCoupling(weights["kernel"], weights["a_sender"], weights["a_receiver"])
    # A pytree, unlike a closure, lets the next call use the same compiled solve.
    attention = jax.tree_util.Partial(GATCoupling.__call__, gat, edge_mask=masks.edge_mask)
    if coupling == "frozen_gat":
        return attention(graph)
    return attention


def _mask_edge_term(
    name: str, term: Any, edge_mask: Tensor | None, graph: jraph.GraphsTuple
) -> Any:
    """Multiplies a coupling or a beta by the edge mask. A function of the graph stays one.

    `name` is "beta" for a beta and "weights" for a coupling. Without a mask `term` is returned as
    it is; with one, its values are first broadcast to a row for each edge.
    """
    if edge_mask is None:
        return term
    if callable(term):
        return jax.tree_util.Partial(_call_and_mask, name, term, edge_mask)
    if name == "beta":
        values = broadcast_beta(term, count_edges(graph), graph.nodes)
    else:
        values = broadcast_to_edges(name, term, count_edges(graph), graph.nodes)
    return gated(edge_mask, values)


def _call_and_mask(
    name: str, term: Coupling, edge_mask: Tensor, graph: jraph.GraphsTuple
) -> jax.Array:
    """Calls a coupling or a beta on the graph, and multiplies the result by the edge mask.

    The result has a row for each edge. `name` is what errors call `term`.
    """
    values = broadcast_to_edges(f"{name}(graph)", term(graph), len(edge_mask), graph.nodes)
    return gated(edge_mask, values)


def _make_authors_field(
    weights: Weights,
    graph: jraph.GraphsTuple,
    terms: dict[str, Any],
    shifted: bool,
    edge_mask: Tensor | None,
) -> Callable:
    """Builds the field of the authors' code, whose coupling and source are taken at x(0).

    `shifted` is as in `authors_coupling`. x(0) is `graph.nodes`, and the field maps `(t, graph)` to
    dx/dt. `weights` holds "query", "key" and "source", and `terms` holds "alpha", "delta" and
    "beta", and "reaction" if there is one.
    """
    x0 = graph.nodes
    queries = layers.add_bias(ops.project(x0, weights["query"]["kernel"]), weights["query"]["bias"])
    keys = layers.add_bias(ops.project(x0, weights["key"]["kernel"]), weights["key"]["bias"])
    source = weights["source"].astype(x0.dtype) * jax.lax.stop_gradient(x0)
    couplings = authors_coupling(graph, queries, keys, shifted=shifted, edge_mask=edge_mask)
    options = terms | {"source": source, "edge_mask": edge_mask}
    return jax.tree_util.Partial(_evaluate_authors_field, couplings, options)


def _evaluate_authors_field(
    couplings: Any, options: dict[str, Any], t: jax.Array, graph: jraph.GraphsTuple
) -> jax.Array:
    """Calls `authors_field` with the `(t, graph)` that `integrate` passes to a field.

    `couplings` is what `authors_coupling` returned, and `options` holds the keyword arguments. `t`
    is not used.
    """
    return authors_field(graph, *couplings, **options)


def _check_settings(settings: ACMPSettings) -> None:
    """Raises if one of ACMP's settings is invalid, or does not apply to the chosen equation."""
    layers.check_precision(settings)
    for name in ("num_classes", "width", "heads"):
        check_count(name, getattr(settings, name))
    for name in ("input_dropout", "output_dropout", "mixing_dropout"):
        check_rate(name, getattr(settings, name))
    check_number("t1", settings.t1, may_be_zero=True)
    check_choice("equation", settings.equation, ("paper", "authors", "mixing"))
    if settings.use_edges and settings.equation != "mixing":
        raise ValueError("use_edges applies only when equation is 'mixing'")

    coupling = settings.coupling
    if isinstance(coupling, str):
        check_choice("coupling", coupling, _COUPLINGS)
    elif not (callable(coupling) or isinstance(coupling, Tensor)):
        raise TypeError(f"coupling must be a name, an array or a function, got {coupling!r}")
    has_default_coupling = isinstance(coupling, str) and coupling == "gcn"
    if settings.equation == "authors" and (settings.trapping or not has_default_coupling):
        raise ValueError("coupling and trapping do not apply when equation is 'authors'")
    if settings.shifted and settings.equation != "authors":
        raise ValueError("shifted applies only when equation is 'authors'")

    check_count("tried_steps", settings.tried_steps, minimum=0)
    factors = settings.time_factors
    if np.ndim(factors) != 1 or (np.diff(factors, prepend=0) < 0).any():
        raise ValueError(f"time_factors must increase from 0 up, got {factors}")
