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
    """The ODE of `ACMP` with its parameters, as a layer: the nodes go from x(0) to x(t1).

    They keep their shape [N, D], and are NaN if the solve failed. There is no linear map and no
    activation. With `mutable="intermediates"`, `apply` also returns the solve's `.result` and
    `.stats` under "solve".

    Each setting is that of `ACMP`, with the same default, and each parameter has the same name.
    `dtype` is that of the output, and by default the input's.

    Examples:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> layer = gnnjax.nn.ACMPLayer(t1="softplus", initial_t1=2.0)
        >>> out, variables = layer.init_with_output(jax.random.key(0), graph)
        >>> out.nodes.shape, sorted(variables["params"])
        ((3, 5), ['alpha_logit', 'delta_logit', 't1_softplus'])
    """

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool = False,
        edge_mask: Shaped[Tensor, " E"] | None = None,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> jraph.GraphsTuple:
        """Applies the layer.

        Args:
            graph: Its nodes are x(0), a dense array [N, D].
            train: Turns dropout on, which needs a "dropout" key.
            edge_mask: False for the edges to leave out. A number multiplies the edge's weight in a
                named coupling, or else the coupling itself, and its beta.
            node_mask: False for padding, which then stands still and does not affect the steps.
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
        """The ODE's solution, whose `.ys` [len(ts), N, D] are the states at the times `ts`.

        They increase from 0 up, and may pass `t1`. The other arguments are those of a call. Reach
        it by `model.apply(variables, graph, ts, method="trajectory")`.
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
