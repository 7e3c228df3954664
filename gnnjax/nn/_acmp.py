"""The Allen-Cahn message passing network."""

from collections.abc import Sequence

import diffrax
import jax
import jraph
from jaxtyping import Bool

from gnnjax._arrays import Scalar, Tensor
from gnnjax._networks import acmp
from gnnjax._networks.layers import count_features
from gnnjax.nn._base import Shell


class ACMP(acmp.Settings, Shell):
    """Dropout, a linear map, the ODE on [0, t1], ReLU, dropout, and a linear map to the classes.

    It returns the graph with logits [N, num_classes] as its nodes, which are NaN if the solve
    failed. With `mutable="intermediates"`, `apply` also returns the solve's `.result` and `.stats`
    under "solve", and x(t1) under "embedding".

    Each of `alpha`, `delta` and `beta` is either a value, which stays fixed, or the name of the
    range in which it is learned: "sigmoid" for (0, 1), "softplus" for above 0, or "unbounded".

    `coupling`, `beta` and `reaction` may be Flax modules, whose weights are then learned. They get
    `train` if they take it. One dropout mask serves a whole solve, and their batch statistics are
    updated once, from x(0).

    Attributes:
        num_classes: The number of logits.
        width: D, the width of the state.
        t1: The integration time. With 0 this is the same network without the ODE.
        beta: The repulsion, at least 0: one number, one an edge [E], one a channel [1, D], or
            [E, D]; a function from the graph at x(t) to such an array; "sigmoid" or "softplus".
        equation: "paper", or "authors" for the equation and the coupling of the authors' code.
        coupling: For the paper's equation: "gcn"; "gat", which follows the state; "frozen_gat",
            taken at x(0); an array [E] or [E, D]; or a function from the graph at x(t) to one.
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
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> jraph.GraphsTuple:
        """Applies the network.

        Args:
            graph: Its nodes are the features, dense or sparse.
            train: Turns dropout on, which needs a "dropout" key.
            node_mask: False for padding, which then does not affect the solver's steps.
        """
        scope = self._scope(acmp.plan(self, count_features(graph)), train)
        return graph._replace(nodes=acmp.network(scope, self, graph, node_mask))

    def trajectory(
        self,
        graph: jraph.GraphsTuple,
        ts: Sequence[Scalar] | Tensor,
        *,
        train: bool = False,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> diffrax.Solution:
        """The ODE's solution, whose `.ys` [len(ts), N, D] are the states at the times `ts`.

        They increase from 0 up, and may pass `t1`. The other arguments are those of a call. Reach
        it by `model.apply(variables, graph, ts, method="trajectory")`.
        """
        scope = self._scope(acmp.plan(self, count_features(graph)), train)
        return acmp.trajectory(scope, self, graph, node_mask, ts)

    def candidates(
        self, graph: jraph.GraphsTuple, *, node_mask: Bool[Tensor, " N"] | None = None
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """For `train.fit`: logits [K, N, C] at K times, and the "selected" variables of each."""
        scope = self._scope(acmp.plan(self, count_features(graph)), False)
        return acmp.candidates(scope, self, graph, node_mask)
