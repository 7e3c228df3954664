"""The softmax over a node's incoming edges, as weights for each edge."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jraph
from jax import lax
from jaxtyping import Array, Float, Shaped

from gnnjax._arrays import Tensor, check_not_negative, check_rows, expand_to, masked, sum_dtype
from gnnjax.ops._derivatives import divide
from gnnjax.ops._edges import masked_edges
from gnnjax.ops._fold import fold
from gnnjax.ops._inputs import NO_INPUTS, Inputs, Message
from gnnjax.ops._kernels.edge_pass import MAX, SUM, Edges, Place, Reduction
from gnnjax.ops._tables import count_endpoints

_MAX_LEAD_WHEN_OFF = 30.0  # a logit's lead over the shift, on an edge whose gate is 0


def edge_softmax(
    graph: jraph.GraphsTuple,
    logits: Float[Tensor, " E *H"],
    *,
    edge_mask: Shaped[Tensor, " E"] | None = None,
    num_receivers: int | None = None,
) -> Float[Array, " E *H"]:
    """Computes a softmax of edge logits over each node's incoming edges.

    A masked edge, or one whose logit is `-inf`, gets weight 0 and gradient 0, even if all of a
    node's edges are masked.

    Args:
        graph: The graph. Only its structure is used.
        logits: An array `[E, ...]`. Further axes, such as heads, are normalised independently.
        edge_mask: Booleans `[E]`, False for the edges to leave out; or non-negative floats `[E]`
            that multiply each edge's `exp(logit)`.
        num_receivers: The number of receiver nodes of a bipartite graph, such as one from
            `graph.make_relation`. Leave it out for an ordinary graph.

    Returns:
        The weights, with the shape and dtype of `logits`.

    Examples:
        >>> graph = gnnjax.make_graph(np.zeros((3, 1)), senders=[1, 2, 0], receivers=[0, 0, 1])
        >>> print(gnnjax.ops.edge_softmax(graph, np.array([1000.0, 1000.0, -5.0])))
        [0.5 0.5 1. ]
    """
    edges, gates = masked_edges(graph, edge_mask)
    check_not_negative("edge_mask", edge_mask)
    check_rows("logits", logits, E=edges.count)
    _, count = count_endpoints(graph, None, None, num_receivers)
    return _edge_softmax(edges, jnp.asarray(logits), gates, count)


@partial(jax.jit, static_argnums=3)
def _edge_softmax(edges: Edges, logits: jax.Array, gates: Any, count: int) -> jax.Array:
    """Computes `edge_softmax` for `count` receivers, after its checks.

    The weights have the shape and dtype of `logits` [E, ...]. `gates` are the numbers [E] of a
    floating-point edge mask, or None.
    """
    wide = logits.astype(sum_dtype(logits))
    no_self_logits = jnp.full((count, *wide.shape[1:]), -jnp.inf, wide.dtype)
    weights, _ = softmax_weights(edges, wide, no_self_logits, gates)
    return weights.astype(logits.dtype)


def softmax_weights(
    edges: Edges, logits: jax.Array, self_logits: jax.Array, gates: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """Returns the weights of the edges and of the self-loops, from one softmax at each node."""
    inputs = NO_INPUTS.plus(edge={"logit": logits, "gate": gates})
    softmax = Softmax(lambda rows: rows.edge["logit"], edges, inputs, self_logits)
    shift = softmax.largest_logits()
    terms = fold(edges, softmax.term, softmax.inputs_with_shift(shift), Place.EDGE, edges.count)
    self_terms = jnp.exp(self_logits - shift)

    inputs = NO_INPUTS.plus(edge={"term": terms})
    totals = self_terms + softmax.fold_at_receivers(lambda rows: rows.edge["term"], inputs)
    inverse = divide(jnp.ones_like(totals), totals)

    def normalise(rows: Inputs) -> jax.Array:
        """Divides each edge's term by its receiver's total."""
        return rows.edge["term"] * rows.receiver["inverse"]

    inputs = inputs.plus(receiver={"inverse": inverse})
    weights = fold(edges, normalise, inputs, Place.EDGE, edges.count)
    return weights, self_terms * inverse


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Softmax:
    """A softmax over each node's incoming edges, whose terms are made only when a pass needs them.

    Attributes:
        logits: Maps rows of `inputs` to their logits.
        edges: The edges that take part.
        inputs: What `logits` reads; and the numbers of the edge mask, or None, as "gate".
        self_logits: Each node's logit for itself; -inf for none.
        fused: As in `fold`.
    """

    logits: Callable[[Inputs], jax.Array] = dataclasses.field(metadata={"static": True})
    edges: Edges
    inputs: Inputs
    self_logits: jax.Array
    fused: bool = dataclasses.field(default=True, metadata={"static": True})

    def fold_at_receivers(
        self, message: Message, inputs: Inputs, reduction: Reduction = SUM
    ) -> Any:
        """Reduces a message over each node's incoming edges."""
        into = Place.RECEIVER
        count = self.self_logits.shape[0]
        return fold(self.edges, message, inputs, into, count, reduction=reduction, fused=self.fused)

    def largest_logits(self) -> jax.Array:
        """Returns each node's largest logit, to subtract before exp. It has no derivative."""

        def gated_logits(rows: Inputs) -> jax.Array:
            """Gives log(gate * exp(logit)) for each edge."""
            logits = self.logits(rows)
            gates = rows.edge["gate"]
            if gates is None:
                return logits
            return logits + jnp.log(_match_to_logits(gates, logits))

        largest = self.fold_at_receivers(gated_logits, self.inputs, reduction=MAX)
        largest = lax.max(largest, lax.stop_gradient(self.self_logits))
        # A node with no terms gets 0, since -inf minus -inf would be NaN.
        return masked(largest != -jnp.inf, largest)

    def inputs_with_shift(self, shift: jax.Array) -> Inputs:
        """Returns the inputs that `term` reads, given what to subtract at each receiver."""
        return self.inputs.plus(receiver={"shift": shift})

    def term(self, rows: Inputs) -> jax.Array:
        """Computes gate * exp(logit - shift), from rows of `inputs_with_shift`."""
        lead = self.logits(rows) - rows.receiver["shift"]
        gates = rows.edge["gate"]
        if gates is None:
            return jnp.exp(lead)
        # A negative gate cannot raise an error under jit, so it gives NaN.
        gates = _match_to_logits(masked(gates >= 0, gates, jnp.nan), lead)
        # The shift ignores an edge whose gate is 0, so its exp could overflow, and 0 * inf is NaN.
        lead = jnp.where(gates == 0, jnp.minimum(lead, _MAX_LEAD_WHEN_OFF), lead)
        return gates * jnp.exp(lead)


def _match_to_logits(gates: jax.Array, logits: jax.Array) -> jax.Array:
    """Gives the edges' gates the rank and the dtype of their logits.

    `gates` [E] becomes [E, 1, ...], with axes of size 1 at the end.
    """
    return expand_to(gates, logits.ndim).astype(logits.dtype)
