"""The Allen-Cahn message passing network: the ODE between an encoder and a decoder."""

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
)
from gnnjax._networks import layers
from gnnjax._networks.calling import dropout_rates
from gnnjax._networks.hooks import Hooks
from gnnjax._networks.linen import Shell
from gnnjax._networks.scope import Plan, Scope, Statistic
from gnnjax.acmp._coefficients import read_coefficient
from gnnjax.acmp._coupling import check_gcn_couplings
from gnnjax.acmp._layer import plan_ode, solve_ode
from gnnjax.acmp._settings import ACMPSettings, Masks, check_network_settings


class ACMP(ACMPSettings, Shell):
    """Dropout, a linear map, the ODE on [0, t1], ReLU, dropout, and a linear map to the classes.

    It returns the graph with logits [N, num_classes] as its nodes, which are NaN if the solve
    failed. With `mutable="intermediates"`, `apply` also returns the solve's `.result` and `.stats`
    under "solve", and x(t1) under "embedding".

    Each of `alpha`, `delta` and `beta` is either a value, which stays fixed, or the name of the
    range in which it is learned: "sigmoid" for (0, 1), "softplus" for above 0, or "unbounded".

    `coupling`, `beta` and `reaction` may be Flax modules, whose weights are then learned. They get
    the mode if they name it. One dropout mask serves a whole solve, and their batch statistics are
    updated once, from x(0). After its first argument, such a module or function may name `x0`, `t`,
    `node_mask` and `edge_mask`, and a reaction `graph` too.

    Attributes:
        num_classes: The number of logits.
        width: D, the width of the state.
        t1: The integration time. With 0 this is the same network without the ODE. With "softplus"
            it is learned, and stays above 0.
        initial_t1: Where a learned `t1` starts.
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
        coefficients = (
            "t1",
            "beta",
            "initial_alpha",
            "initial_delta",
            "initial_beta",
            "initial_t1",
        )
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
    check_network_settings(settings)
    width = settings.width
    plan: Plan = {
        "encoder": layers.plan_linear(in_features, width),
        "decoder": layers.plan_linear(width, settings.num_classes),
    }
    plan |= plan_ode(settings, width, edge_features)
    if len(settings.time_factors) > 0:
        start = settings.t1
        if isinstance(start, str):  # it is learned
            start = settings.initial_t1
        plan["time"] = Statistic(start, "selected")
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
    t1 = read_coefficient(scope.weights, settings, "t1")
    times = t1 * np.asarray(settings.time_factors, np.float32)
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
    x0 = scope.within("encoder", layers.linear, features, settings.input_dropout)
    return solve_ode(scope, settings, graph._replace(nodes=x0), masks, ts, steps)
