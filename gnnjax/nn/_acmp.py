"""The Allen-Cahn message passing network."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import diffrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jaxtyping import Bool

from gnnjax import acmp, ops
from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_choice,
    check_count,
    check_rate,
    is_traced,
    sum_dtype,
)
from gnnjax.acmp._integrate import ATOL, MAX_STEPS, RTOL, advice, check_number
from gnnjax.graph import count_nodes
from gnnjax.nn._base import Precision
from gnnjax.nn._linear import Linear, head_kernel_init, head_vector_init

_COUPLINGS = ("gcn", "gat", "frozen_gat")
_AUTHORS_HEADS = (8, 16)  # and their width


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SolveReport:
    """How a solve went: its diffrax result and its step counts."""

    result: Any
    stats: dict[str, Any]

    def advice(self) -> str | None:
        return advice(self.result)


class ACMP(Precision):
    """Dropout, a linear map, the ODE on [0, t1], ReLU, dropout, and a linear map to the classes.

    It returns the graph with logits [N, num_classes] as its nodes, which are NaN if the solve
    failed. With `mutable="intermediates"`, `apply` also returns the solve's `.result` and `.stats`
    under "solve", and x(t1) under "embedding". Call it with `node_mask` when the graph is padded.

    Attributes:
        num_classes: The number of logits.
        width: D, the width of the state.
        t1: The integration time. With 0 this is the same network without the ODE.
        beta: The repulsion: one number, or one an edge.
        equation: "paper", or "authors" for the equation and the coupling of the authors' code.
        coupling: For the paper's equation: "gcn"; "gat", which follows the state; "frozen_gat",
            taken at x(0); or `weights` as `acmp.field` takes them.
        heads: The number of heads in a "gat" coupling.
        trapping: As in `acmp.field`.
        initial_alpha: Where alpha starts. It is learned for each channel, as a sigmoid.
        initial_delta: The same for delta.
        time_factors: Multiples of `t1`, increasing. If given, `train.fit` validates at each of
            these times and keeps the best in the variable "selected"/"time", which is then used
            outside training.
        input_dropout: On the features. Dropout needs `train=True` and a "dropout" key.
        output_dropout: On the final state.
        dtype: Of the features and the logits. The solver's state is float32 or wider.
        param_dtype: Of the parameters.

    `solver`, `step_size`, `rtol`, `atol`, `max_steps` and `adjoint` are as in `acmp.integrate`.

    Example:
        >>> graph = gnnjax.make_graph(np.ones((3, 5)), [0, 1], [1, 2])
        >>> model = gnnjax.nn.ACMP(num_classes=7, width=16, t1=2.0)
        >>> model.apply(model.init(jax.random.key(0), graph), graph).nodes.shape
        (3, 7)
    """

    num_classes: int
    width: int = 64
    t1: Scalar = 4.0
    beta: Scalar = 0.0
    equation: str = "paper"
    coupling: str | Tensor | Callable[[jraph.GraphsTuple], Tensor] = "gcn"
    heads: int = 1
    trapping: bool = False
    initial_alpha: float = 0.5
    initial_delta: float = 0.01
    time_factors: Sequence[float] = ()
    input_dropout: Scalar = 0.0
    output_dropout: Scalar = 0.0
    solver: str | diffrax.AbstractSolver = "dopri5"
    step_size: Scalar | None = None
    rtol: Scalar = RTOL
    atol: Scalar = ATOL
    max_steps: int = MAX_STEPS
    adjoint: diffrax.AbstractAdjoint | None = None

    def __call__(
        self,
        graph: jraph.GraphsTuple,
        *,
        train: bool = False,
        node_mask: Bool[Tensor, " N"] | None = None,
    ) -> jraph.GraphsTuple:
        return graph._replace(nodes=self._logits(graph, train, node_mask, None)[-1])

    def candidates(
        self, graph: jraph.GraphsTuple, *, node_mask: Bool[Tensor, " N"] | None = None
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """For `train.fit`: logits [K, N, C] at K times, and the "selected" variables of each."""
        if len(self.time_factors) == 0:
            return self._logits(graph, False, node_mask, None), {}
        times = self.t1 * np.asarray(self.time_factors, np.float32)
        return self._logits(graph, False, node_mask, times), {"time": jnp.asarray(times, "float32")}

    @nn.compact
    def _logits(self, graph: jraph.GraphsTuple, train: bool, node_mask: Any, ts: Any) -> jax.Array:
        self._check(graph)
        linear = partial(Linear, param_dtype=self.param_dtype)
        encoder = linear(self.width, self.input_dropout, name="encoder")
        x = encoder(self._cast(graph).nodes, train)
        t1 = self.t1 if ts is None else ts[-1]
        if len(self.time_factors):
            selected = self.variable("selected", "time", jnp.float32, self.t1).value
            t1 = t1 if train or ts is not None else selected
        graph = graph._replace(nodes=x.astype(sum_dtype(x)))

        names = ("solver", "step_size", "rtol", "atol", "max_steps", "adjoint")
        options = {name: getattr(self, name) for name in names}
        options |= {"t1": t1, "ts": ts, "node_mask": node_mask}
        coefficients = {name: self._coefficient(name) for name in ("alpha", "delta")}
        if self.equation == "authors":
            field = self._authors_field(graph, coefficients)
            solution = acmp.integrate(graph, field, **options)
        else:
            coefficients |= {"beta": self.beta, "trapping": self.trapping}
            solution = acmp.solve(graph, self._coupling(graph), **coefficients, **options)
        self.sow("intermediates", "solve", SolveReport(solution.result, solution.stats))

        states = jnp.asarray(solution.ys)
        self.sow("intermediates", "embedding", states[-1])
        states = nn.relu(states)
        times, num_nodes, _ = states.shape
        states = states.reshape(times * num_nodes, self.width)
        logits = linear(self.num_classes, self.output_dropout, name="decoder")(states, train)
        return logits.reshape(times, num_nodes, self.num_classes).astype(x.dtype)

    def _check(self, graph: jraph.GraphsTuple) -> None:
        count_nodes(graph)  # which checks that it is a graph
        for name in ("num_classes", "width", "heads"):
            check_count(name, getattr(self, name))
        for name in ("input_dropout", "output_dropout"):
            check_rate(name, getattr(self, name))
        check_number("t1", self.t1, may_be_zero=True)
        check_choice("equation", self.equation, ("paper", "authors"))
        named = isinstance(self.coupling, str)
        if named:
            check_choice("coupling", self.coupling, _COUPLINGS)
        if self.equation == "authors" and (self.trapping or not named or self.coupling != "gcn"):
            raise ValueError("coupling and trapping do not apply when equation is 'authors'")
        if np.ndim(self.time_factors) != 1 or (np.diff(self.time_factors, prepend=0) < 0).any():
            raise ValueError(f"time_factors must increase from 0 up, got {self.time_factors}")

    def _coefficient(self, name: str) -> Any:
        initial = getattr(self, f"initial_{name}")
        if not is_traced(initial) and not 0 < initial < 1:
            raise ValueError(f"initial_{name} must lie strictly between 0 and 1, got {initial}")
        start = nn.initializers.constant(jnp.log(initial / (1 - initial)))
        logit = self.param(f"{name}_logit", start, (self.width,), self.param_dtype)
        return nn.sigmoid(logit.astype(sum_dtype(logit)))

    def _coupling(self, graph: jraph.GraphsTuple) -> Any:
        if not isinstance(self.coupling, str):
            return self.coupling
        if self.coupling == "gcn":
            return ops.gcn_weights(graph)
        head = (self.heads, max(1, self.width // self.heads))
        attention = acmp.GATCoupling(
            self.param("kernel", head_kernel_init, (self.width, *head), self.param_dtype),
            self.param("a_sender", head_vector_init, head, self.param_dtype),
            self.param("a_receiver", head_vector_init, head, self.param_dtype),
        )
        return attention if self.coupling == "gat" else attention(graph)

    def _authors_field(self, graph: jraph.GraphsTuple, coefficients: Any) -> Callable:
        x = graph.nodes
        queries, keys = (
            nn.DenseGeneral(
                _AUTHORS_HEADS,
                kernel_init=nn.initializers.constant(1e-5),
                dtype=x.dtype,
                precision="highest",
                param_dtype=self.param_dtype,
                name=name,
            )(x)
            for name in ("query", "key")
        )
        strength = self.param("source", nn.initializers.zeros, (), self.param_dtype)
        source = strength.astype(x.dtype) * jax.lax.stop_gradient(x)
        couplings = acmp.authors_coupling(graph, queries, keys)
        arguments = coefficients | {"beta": self.beta, "source": source}
        return jax.tree_util.Partial(_authors_rate, couplings, arguments)


def _authors_rate(couplings: Any, arguments: Any, t: jax.Array, graph: jraph.GraphsTuple) -> Any:
    return acmp.authors_field(graph, *couplings, **arguments)
