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
    """The Allen-Cahn message passing network (Wang et al., ICLR 2023), as a Flax Linen module.

    A linear encoder maps the features to an initial state `x(0)` of shape `[N, D]`. The state
    evolves by the ODE below until the time `t1`, and a ReLU and a linear decoder turn it into
    logits. To use only the ODE in your own network, see `ACMPLayer`.

    ```text
    dx_i/dt = alpha * Σ_j (a_ij - beta_ij) (x_j - x_i) + delta * x_i (1 - x_i²)
    ```

    Call it with a graph whose node features are `[N, F]`, dense or sparse. It returns the graph
    with logits `[N, num_classes]` as its nodes, which are NaN if the solve failed. Dropout is
    applied only with `train=True`, and uses the `"dropout"` random stream. With
    `mutable="intermediates"`, `apply` also returns the solver's `.result` and `.stats` as
    `"solve"`, and `x(t1)` as `"embedding"`.

    Each of `alpha`, `delta` and `beta` is either a fixed value or the name of a range in which it
    is learned: `"sigmoid"` for `(0, 1)`, `"softplus"` for positive values, or `"unbounded"` (not
    for `beta`). With `t1=0` the network skips the ODE.

    `coupling`, `beta` and `reaction` may be functions, or Flax modules whose parameters are then
    learned. After the first argument, they may declare parameters named `x0`, `t`, `node_mask` and
    `edge_mask`, and `reaction` also `graph`; those are passed by keyword. A module also gets
    `train` if it takes it. It uses one dropout mask for the whole solve, and its batch statistics
    are updated once, from `x(0)`.

    Attributes:
        num_classes: The number of outputs for each node.
        width: `D`, the width of the state.
        input_dropout: The dropout rate on the input features.
        output_dropout: The dropout rate before the decoder.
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
        time_factors: Increasing multiples of `t1`. If given, `train.fit` evaluates the validation
            set at each of these times, and stores the best in `variables["selected"]["time"]`. That
            time is then used whenever `train=False`.
        tried_steps: If above 0, validation considers the state after every solver step up to the
            last of `time_factors`, and not only those times. It is the maximum number of steps,
            including rejected ones.
        solver: `"dopri5"`, `"euler"`, `"midpoint"`, `"rk4"`, `"split"` (see `acmp.solve`) or a
            diffrax solver.
        step_size: The largest size of a fixed step. None means adaptive steps, which `"euler"`,
            `"rk4"` and `"split"` do not support.
        rtol: The relative tolerance of adaptive steps.
        atol: The absolute tolerance of adaptive steps.
        max_steps: The number of steps after which a solve fails.
        adjoint: A diffrax adjoint. By default, gradients are backpropagated through the solver's
            steps with checkpointing.
        dtype: The dtype of the logits. The features are cast to it, and None keeps their dtype. The
            ODE itself is solved in float32 or wider.
        param_dtype: The dtype of the parameters.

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
        """Computes the logits of every node.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse.
            train: Whether to apply dropout. If any dropout rate is above 0, `train=True` needs the
                `"dropout"` random stream: `apply(..., train=True, rngs={"dropout": key})`.
            edge_mask: Booleans `[E]`, False for the edges to leave out; or floats `[E]`. A float
                multiplies the edge's `beta`, and also its weight before normalisation in a built-in
                coupling, or the value of your own coupling.
            node_mask: Booleans `[N]`, False for padding nodes. They keep their initial state and do
                not affect the solver's step sizes.

        Returns:
            The graph, with its nodes replaced by the logits `[N, num_classes]`, or by NaN if the
            solve failed.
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
        """Encodes the features, solves the ODE and returns the states at the times `ts`.

        Call it as `model.apply(variables, graph, ts, method="trajectory")`.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse.
            ts: The times at which to return the state, non-negative and increasing. They may go
                beyond `t1`.
            train: Whether to apply dropout, which needs the `"dropout"` random stream.
            edge_mask: An optional mask `[E]`, as in `__call__`.
            node_mask: Booleans `[N]`, False for padding nodes.

        Returns:
            A `diffrax.Solution` whose `.ys` holds the states `[len(ts), N, width]`.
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
        """Computes the logits at each integration time that `train.fit` chooses from in validation.

        Args:
            graph: A graph with node features `[N, F]`, dense or sparse.
            edge_mask: An optional mask `[E]`, as in `__call__`.
            node_mask: Booleans `[N]`, False for padding nodes.

        Returns:
            A pair of the logits `[K, N, num_classes]` at `K` times, and a dict whose entry `"time"`
            holds those times `[K]`. Without `time_factors`, `K` is 1 and the dict is empty.
        """
        plan = _plan_for_graph(self, graph)
        masks = Masks(node_mask, edge_mask)
        return self._run(compute_candidates, plan, False, graph, masks)

    def training_hooks(self) -> Hooks:
        """Returns the `Hooks` that declare the use of edges and the traceable hyperparameters."""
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
