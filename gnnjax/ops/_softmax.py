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
from gnnjax.ops._aggregate import divide
from gnnjax.ops._edges import masked_edges
from gnnjax.ops._fold import NO_INPUTS, Inputs, Message, fold
from gnnjax.ops._function import sizes
from gnnjax.ops._kernels.plan import MAX, Edges, Place

_MOST_WHEN_OFF = 30.0  # a logit's lead over the others, on an edge whose weight in the mask is 0


def edge_softmax(
    graph: jraph.GraphsTuple,
    logits: Float[Tensor, " E *H"],
    *,
    edge_mask: Shaped[Tensor, " E"] | None = None,
    num_receivers: int | None = None,
) -> Float[Array, " E *H"]:
    """Normalises `logits` over the incoming edges of each receiver.

    A masked edge, or one with logit -inf, gets weight 0 and gradient 0, even when all of a node's
    edges are masked.

    Args:
        graph: Gives the receivers and the number of nodes.
        logits: A row for each edge. Further axes, such as heads, are independent.
        edge_mask: False or 0 for the edges to leave out. Any other number, which must be positive,
            multiplies the edge's exp(logit).
        num_receivers: Makes the graph bipartite, as in `aggregate`.

    Examples:
        >>> graph = gnnjax.make_graph(np.zeros((3, 1)), senders=[1, 2, 0], receivers=[0, 0, 1])
        >>> print(gnnjax.ops.edge_softmax(graph, np.array([1000.0, 1000.0, -5.0])))
        [0.5 0.5 1. ]
    """
    edges, gates = masked_edges(graph, edge_mask)
    check_not_negative("edge_mask", edge_mask)
    check_rows("logits", logits, E=edges.count)
    _, count = sizes(graph, None, None, num_receivers)
    return _edge_softmax(edges, jnp.asarray(logits), gates, count)


@partial(jax.jit, static_argnums=3)
def _edge_softmax(edges: Edges, logits: jax.Array, gates: Any, count: int) -> jax.Array:
    wide = logits.astype(sum_dtype(logits))
    absent = jnp.full((count, *wide.shape[1:]), -jnp.inf, wide.dtype)
    return weights_of(edges, wide, absent, gates)[0].astype(logits.dtype)


def weights_of(
    edges: Edges, logits: jax.Array, loops: jax.Array, gates: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """The weights of the edges, and of one more term at each node, whose logits are `loops`."""
    inputs = NO_INPUTS.plus(edge={"logit": logits, "gate": gates})
    softmax = Softmax(lambda rows: rows.edge["logit"], edges, inputs, loops)
    shift = softmax.largest()
    terms = fold(edges, softmax.term, softmax.shifted(shift), Place.EDGE, edges.count)
    own = jnp.exp(loops - shift)
    inputs = NO_INPUTS.plus(edge={"term": terms})
    totals = own + softmax.at_receivers(lambda rows: rows.edge["term"], inputs)
    inverse = divide(jnp.ones_like(totals), totals)

    def weight(rows: Inputs) -> jax.Array:
        return rows.edge["term"] * rows.receiver["inverse"]

    inputs = inputs.plus(receiver={"inverse": inverse})
    return fold(edges, weight, inputs, Place.EDGE, edges.count), own * inverse


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Softmax:
    """A softmax's terms, as a recipe for them.

    Attributes:
        logits: From rows of `inputs` to their logits.
        edges: The edges that take part.
        inputs: What `logits` reads; and the numbers of the edge mask, or None, as "gate".
        loops: Each node's logit for itself; -inf for none.
        fused: As in `fold`.
    """

    logits: Callable[[Inputs], jax.Array] = dataclasses.field(metadata={"static": True})
    edges: Edges
    inputs: Inputs
    loops: jax.Array
    fused: bool = dataclasses.field(default=True, metadata={"static": True})

    def at_receivers(self, message: Message, inputs: Inputs, **options: Any) -> Any:
        count = self.loops.shape[0]
        return fold(self.edges, message, inputs, Place.RECEIVER, count, fused=self.fused, **options)

    def largest(self) -> jax.Array:
        """What to subtract before exp. A node with no terms gets 0, so that they are not NaN."""

        def log_term(rows: Inputs) -> jax.Array:
            logits, gate = self.logits(rows), rows.edge["gate"]
            return logits if gate is None else logits + jnp.log(_like(logits, gate))

        largest = self.at_receivers(log_term, self.inputs, reduction=MAX)
        largest = lax.max(largest, lax.stop_gradient(self.loops))
        return masked(largest != -jnp.inf, largest)

    def shifted(self, shift: jax.Array) -> Inputs:
        return self.inputs.plus(receiver={"shift": shift})

    def term(self, rows: Inputs) -> jax.Array:
        """gate * exp(logit - shift), from rows of the `shifted` inputs."""
        lead, gate = self.logits(rows) - rows.receiver["shift"], rows.edge["gate"]
        if gate is None:
            return jnp.exp(lead)
        gate = _like(lead, masked(gate >= 0, gate, jnp.nan))
        return gate * jnp.exp(jnp.where(gate == 0, jnp.minimum(lead, _MOST_WHEN_OFF), lead))


def _like(logits: jax.Array, gate: jax.Array) -> jax.Array:
    return expand_to(gate, logits.ndim).astype(logits.dtype)
