"""Any message, reduced at each node."""

from typing import Any

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Shaped

from gnnjax._arrays import Tensor, check_choice, check_rows, expand_to, is_float, masked, sum_dtype
from gnnjax.ops._edges import ENDS, masked_edges
from gnnjax.ops._extremes import extremes
from gnnjax.ops._fold import NO_INPUTS, Inputs, Message, fold, one_row
from gnnjax.ops._function import RowFunction, check_tables, sizes, trace
from gnnjax.ops._kernels.plan import MAX, MIN, Edges, Place

REDUCTIONS = ("sum", "mean", "max", "min")


def aggregate(
    graph: jraph.GraphsTuple,
    message: RowFunction,
    *,
    sender: Any = None,
    receiver: Any = None,
    edge: Any = None,
    reduce: str = "sum",
    edge_mask: Shaped[Tensor, " E"] | None = None,
    num_receivers: int | None = None,
    at: str = "receivers",
    fused: bool = True,
) -> Any:
    """Gives each node the sum, mean, maximum or minimum of the messages on its incoming edges.

    The messages are made a block of edges at a time, and made again for derivatives, so no array
    has a row of values for each edge. A node with no message gets 0.

    Args:
        graph: Gives the edges.
        message: `message(sender_rows, receiver_rows, edge_rows)` gives a pytree of arrays with a
            row for each of some edges. It gets None for a table that was not passed, must treat
            its rows independently, and may close over weights.
        sender: A pytree of tables with a row for each node, read at each edge's sender.
        receiver: The same, read at its receiver.
        edge: A pytree of tables with a row for each edge.
        reduce: "sum", "mean", "max" or "min". Messages that tie for an extreme share its gradient.
        edge_mask: False or 0 for the edges to leave out. Any other number multiplies the edge's
            message, and is its weight in a mean, so its gradient says how much the edge mattered.
        num_receivers: Makes the graph bipartite: senders index the `sender` tables, and receivers
            count up to this.
        at: With "senders", each node reduces the messages on its outgoing edges instead.
        fused: False makes all the messages at once, with plain gathers and scatters.

    Returns:
        The message's pytree, with a row for each node.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0], [6.0]], senders=[1, 2], receivers=[0, 0])
        >>> def gap(sender, receiver, _):
        ...     return sender - receiver
        >>> x = graph.nodes
        >>> print(gnnjax.ops.aggregate(graph, gap, sender=x, receiver=x, reduce="mean")[:, 0])
        [3.5 0.  0. ]
    """
    edges, gates = masked_edges(graph, edge_mask)
    check_choice("reduce", reduce, REDUCTIONS)
    check_choice("at", at, ENDS)
    num_senders, num_receivers = sizes(graph, sender, receiver, num_receivers)
    check_tables("sender", sender, "N", num_senders)
    check_tables("receiver", receiver, "N", num_receivers)
    check_tables("edge", edge, "E", edges.count)
    count = num_receivers if at == "receivers" else num_senders
    if count is None:
        raise ValueError('with num_receivers, at="senders" needs a sender table to count them by')
    function = trace("message", message, sender, receiver, edge)
    for rows in jax.tree.leaves(function.result):
        check_rows("what message returns", rows, "real", rows=None)
    options: dict[str, Any] = {"gates": gates, "fused": fused}
    return reduced(edges, function.message, function.inputs, ENDS[at], count, reduce, **options)


def reduced(
    edges: Edges,
    message: Message,
    inputs: Inputs,
    into: Place,
    count: int,
    reduce: str,
    *,
    gates: jax.Array | None = None,
    fused: bool = True,
) -> Any:
    """`aggregate`, with its arguments checked."""
    inputs = inputs.plus(edge={"gate": gates})
    if gates is not None and reduce in ("max", "min"):
        edges = edges.where(gates != 0)

    def over_edges(message: Message, inputs: Inputs) -> Any:
        return fold(edges, message, inputs, into, count, fused=fused)

    def gated(rows: Inputs) -> Any:
        def widen(x: jax.Array) -> jax.Array:
            if gates is None and reduce != "mean" and not is_float(x):
                return x.astype(jax.eval_shape(jnp.sum, x).dtype) if reduce == "sum" else x
            x = x.astype(sum_dtype(x, gates))
            return x if gates is None else expand_to(rows.edge["gate"], x.ndim).astype(x.dtype) * x

        return jax.tree.map(widen, message(rows))

    if reduce in ("max", "min"):
        reduction = MAX if reduce == "max" else MIN
        results = extremes(edges, gated, inputs, into, count, reduction, fused)
    else:
        results = over_edges(gated, inputs)
    if reduce == "mean":
        weights = jnp.ones(edges.count, jnp.float32) if gates is None else gates
        each = NO_INPUTS.plus(edge={"weight": weights.astype(sum_dtype(weights))})
        totals = over_edges(lambda rows: rows.edge["weight"], each)
        results = jax.tree.map(lambda x: divide(x, totals.astype(x.dtype)), results)
    given = jax.eval_shape(message, one_row(inputs))
    return jax.tree.map(
        lambda x, like: x.astype(like.dtype) if is_float(like) else x, results, given
    )


@jax.custom_jvp
def divide(sums: jax.Array, totals: jax.Array) -> jax.Array:
    """0 where the total is. It is differentiated through its result, so `sums` is not kept."""
    return sums * expand_to(inverse(totals), sums.ndim)


@divide.defjvp
def _divide_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    result, (d_sums, d_totals) = divide(*primals), tangents
    d_totals, factor = (expand_to(x, result.ndim) for x in (d_totals, inverse(primals[1])))
    return result, (d_sums - d_totals * result) * factor


def inverse(totals: jax.Array) -> jax.Array:
    return masked(totals != 0, 1 / masked(totals != 0, totals, 1))
