"""The ODE as a layer, which a user's network and `ACMP` both build on."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jaxtyping import Bool, Shaped

from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_array,
    is_traced,
)
from gnnjax._networks import layers
from gnnjax._networks.linen import Shell
from gnnjax._networks.scope import Plan, Scope
from gnnjax.acmp._arguments import (
    cast_like_nodes,
    read_state,
)
from gnnjax.acmp._coefficients import plan_coefficient, read_coefficient
from gnnjax.acmp._integrate import check_number, integrate
from gnnjax.acmp._module_field import build_field, plan_field
from gnnjax.acmp._settings import (
    ACMPLayerSettings,
    Masks,
    ODESettings,
    check_ode_settings,
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SolveReport:
    """A report tells how a solve went: its diffrax result and its step counts."""

    result: Any
    stats: dict[str, Any]


class ACMPLayer(ACMPLayerSettings, Shell):
    """The ACMP equation as a layer for your own network, as a Flax Linen module.

    Call it with a graph whose nodes are a dense array `[N, D]`. It solves this ODE from that
    initial state, and returns the graph with the final state `x(t1)`, also `[N, D]`, as its nodes:

    ```text
    dx_i/dt = alpha * Σ_j (a_ij - beta_ij) (x_j - x_i) + delta * x_i (1 - x_i²)
    ```

    Neighbours attract where `a > beta` and repel where `a < beta`, and the double-well term
    prevents over-smoothing. The layer has no input or output projection and no activation, so put
    it between layers of your own. `ACMP` is the complete network, and uses the same names for its
    parameters.

    Each of `alpha`, `delta` and `beta` is either a fixed value or the name of a range in which it
    is learned: `"sigmoid"` for `(0, 1)`, `"softplus"` for positive values, or `"unbounded"` (not
    for `beta`). `coupling`, `beta` and `reaction` may also be Flax modules, whose parameters are
    then learned; `ACMP` describes how they are called. Dropout is applied only with `train=True`,
    and uses the `"dropout"` random stream.

    If the solve fails, the output is NaN. With `mutable="intermediates"`, `apply` also returns the
    solver's `.result` and `.stats` as `"solve"`.

    Attributes:
        t1: The integration time, at least 0; or `"softplus"` to learn it.
        alpha: The strength of the interaction: a scalar or an array `[D]` to fix it, or the name of
            a range to learn it for each channel.
        delta: The strength of the reaction, given in the same way as `alpha`. With `delta=0` and
            `beta=0` the ODE is GRAND's diffusion.
        beta: The repulsion, at least 0: a scalar, an array `[E]`, `[1, D]` or `[E, D]`, or a
            function from the graph at `x(t)` to such an array; or `"sigmoid"` or `"softplus"` to
            learn it.
        initial_t1: The initial value of a learned `t1`.
        initial_alpha: The initial value of a learned `alpha`: a scalar or an array `[D]`.
        initial_delta: The initial value of a learned `delta`: a scalar or an array `[D]`.
        initial_beta: The initial value of a learned `beta`, which gets the same shape. An array
            `[E, D]` learns a value for each edge and channel, which ties the module to one graph.
        coupling: The edge weights `a_ij`. `"gcn"` is GCN's normalised adjacency, with `graph.edges`
            as weights if present. `"gat"` is GAT attention on the current state, and `"frozen_gat"`
            is GAT attention computed once from `x(0)`. It may also be an array `[E]` or `[E, D]`,
            or a function from the graph at `x(t)` to such an array.
        heads: The number of attention heads that a GAT coupling averages.
        reaction: A function from `x(t)` to an array `[N, D]` that replaces the double-well term
            `x (1 - x²)`.
        trapping: Whether to multiply the interaction by `(1 - x²)²`, which holds each feature in
            its well. It is meant for features in `[-1, 1]`.
        equation: `"paper"` for the paper's equation; `"authors"` for the different equation of the
            authors' code (`acmp.authors_field`), to which `coupling` and `trapping` do not apply;
            or `"mixing"`, in which an MLP combines the layer-normalised state with the paper's
            interaction.
        shifted: With `equation="authors"`, whether to subtract the largest attention score first,
            as in `acmp.authors_coupling`.
        mixing_dropout: With `equation="mixing"`, the dropout rate on the MLP's hidden layer. One
            mask is used for the whole solve.
        use_edges: With `equation="mixing"`, whether to use `graph.edges` as edge features instead
            of edge weights.
        solver: `"dopri5"`, `"euler"`, `"midpoint"`, `"rk4"`, `"split"` (see `acmp.solve`) or a
            diffrax solver.
        step_size: The largest size of a fixed step. None means adaptive steps, which `"euler"`,
            `"rk4"` and `"split"` do not support.
        rtol: The relative tolerance of adaptive steps.
        atol: The absolute tolerance of adaptive steps.
        max_steps: The number of steps after which a solve fails.
        adjoint: A diffrax adjoint. By default, gradients are backpropagated through the solver's
            steps with checkpointing.
        dtype: The dtype of the output. None keeps the input's dtype. The ODE itself is solved in
            float32 or wider.
        param_dtype: The dtype of the parameters.

    Examples:
        A layer that learns its integration time, between two dense layers:

        >>> import flax.linen as linen
        >>> class Network(linen.Module):
        ...     @linen.compact
        ...     def __call__(self, graph):
        ...         graph = graph._replace(nodes=linen.Dense(8)(graph.nodes))
        ...         graph = gnnjax.nn.ACMPLayer(t1="softplus", initial_t1=2.0, name="ode")(graph)
        ...         return linen.Dense(2)(graph.nodes)
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> logits, variables = Network().init_with_output(jax.random.key(0), graph)
        >>> logits.shape, sorted(variables["params"]["ode"])
        ((3, 2), ['alpha_logit', 'delta_logit', 't1_softplus'])
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool = False,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> jraph.GraphsTuple:
        """Solves the ODE from time 0 to `t1`.

        Args:
            graph: A graph whose nodes are the initial state, a dense array `[N, D]`.
            train: Whether to apply dropout. If any dropout rate is above 0, `train=True` needs the
                `"dropout"` random stream: `apply(..., train=True, rngs={"dropout": key})`.
            edge_mask: Booleans `[E]`, False for the edges to leave out; or floats `[E]`. A float
                multiplies the edge's `beta`, and also its weight before normalisation in a built-in
                coupling, or the value of your own coupling.
            node_mask: Booleans `[N]`, False for padding nodes. They keep their initial state and do
                not affect the solver's step sizes.

        Returns:
            The graph, with its nodes replaced by the final state `[N, D]`, or by NaN if the solve
            failed.
        """
        plan = _plan_layer_for_graph(self, graph)
        masks = Masks(node_mask, edge_mask)
        return self._run(apply_acmp_layer, plan, train, graph, masks)

    def trajectory(
        self,
        graph: jraph.GraphsTuple,
        ts: Sequence[Scalar] | Tensor,
        *,
        train: bool = False,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> diffrax.Solution:
        """Solves the ODE and returns the states at the times `ts`.

        Call it as `layer.apply(variables, graph, ts, method="trajectory")`.

        Args:
            graph: A graph whose nodes are the initial state, a dense array `[N, D]`.
            ts: The times at which to return the state, non-negative and increasing. They may go
                beyond `t1`.
            train: Whether to apply dropout, which needs the `"dropout"` random stream.
            edge_mask: An optional mask `[E]`, as in `__call__`.
            node_mask: Booleans `[N]`, False for padding nodes.

        Returns:
            A `diffrax.Solution` whose `.ys` holds the states `[len(ts), N, D]`.
        """
        plan = _plan_layer_for_graph(self, graph)
        masks = Masks(node_mask, edge_mask)
        return self._run(solve_layer, plan, train, graph, masks, ts)


def _plan_layer_for_graph(settings: ACMPLayerSettings, graph: jraph.GraphsTuple) -> Plan:
    """Plans the layer's weights for the widths of this graph's features."""
    width = layers.count_features(graph)
    edge_features = layers.count_edge_features(graph, settings.use_edges)
    return plan_ode(settings, width, edge_features)


def plan_ode(settings: ODESettings, width: int, edge_features: int | None) -> Plan:
    """Checks the ODE's settings, and plans its weights for a state [N, width]."""
    check_ode_settings(settings)
    return plan_field(settings, width, edge_features) | plan_coefficient(settings, "t1", ())


def apply_acmp_layer(
    scope: Scope, settings: ACMPLayerSettings, graph: jraph.GraphsTuple, masks: Masks
) -> jraph.GraphsTuple:
    """Solves to the final time, and returns the graph with x(t1) as its nodes."""
    solution = solve_layer(scope, settings, graph, masks, None)
    return graph._replace(nodes=jnp.asarray(solution.ys)[-1])


def solve_layer(
    scope: Scope, settings: ACMPLayerSettings, graph: jraph.GraphsTuple, masks: Masks, ts: Any
) -> diffrax.Solution:
    """Solves as `solve_ode` does, and gives the states the layer's dtype."""
    graph = layers.cast_features(settings, graph)
    solution = solve_ode(scope, settings, graph, masks, ts)
    return dataclasses.replace(solution, ys=cast_like_nodes(graph, jnp.asarray(solution.ys)))


def solve_ode(
    scope: Scope,
    settings: ODESettings,
    graph: jraph.GraphsTuple,
    masks: Masks,
    ts: Any,
    steps: int | None = None,
) -> diffrax.Solution:
    """Solves a module's ODE from x(0) = `graph.nodes`, in float32 or wider.

    The solution has the states at the times `ts`, or at the module's final time if that is None.
    With `steps` it has the state after each of that many steps towards the last of `ts`.
    """
    graph = graph._replace(nodes=read_state(graph))
    layers.check_masks(graph, masks.node_mask, masks.edge_mask)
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

    field, solver = build_field(scope, settings, graph, masks)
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


def _choose_final_time(scope: Scope, settings: ODESettings) -> Scalar:
    """Returns `t1` in training, and otherwise the time that validation selected, if any.

    Training means `scope.updates_statistics`. The selected time is `scope.weights["time"]`, and
    without that entry the result is always `t1`, fixed or learned.
    """
    t1 = read_coefficient(scope.weights, settings, "t1")
    if "time" not in scope.weights or scope.updates_statistics is True:
        return t1
    # The mode is False, or traced.
    return jnp.where(scope.updates_statistics, t1, scope.weights["time"])
