"""Any message, reduced at each node."""

from typing import Any

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Shaped

from gnnjax._arrays import Tensor, check_choice, check_rows, expand_to, is_float, sum_dtype
from gnnjax.ops._derivatives import divide
from gnnjax.ops._edges import PLACE_OF_END, masked_edges
from gnnjax.ops._extremes import reduce_to_extremes
from gnnjax.ops._fold import fold
from gnnjax.ops._function import RowFunction, trace_row_function
from gnnjax.ops._inputs import NO_INPUTS, Inputs, Message, gathered_shapes
from gnnjax.ops._kernels.edge_pass import MAX, MIN, Edges, Place
from gnnjax.ops._tables import check_tables, count_endpoints
from gnnjax.ops._trim import receiver_rows

REDUCTIONS = ("sum", "mean", "max", "min")
EXTREMES = {"max": MAX, "min": MIN}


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
    check_choice("at", at, PLACE_OF_END)
    num_senders, num_receivers = count_endpoints(graph, sender, receiver, num_receivers)
    receiver = receiver_rows(graph, receiver)
    check_tables("sender", sender, "N", num_senders)
    check_tables("receiver", receiver, "N", num_receivers)
    check_tables("edge", edge, "E", edges.count)
    count = num_receivers if at == "receivers" else num_senders
    if count is None:
        raise ValueError('with num_receivers, at="senders" needs a sender table to count them by')
    function = trace_row_function("message", message, sender, receiver, edge)
    for rows in jax.tree.leaves(function.result):
        check_rows("what message returns", rows, "real", rows=None)
    into = PLACE_OF_END[at]
    return reduce_messages(
        edges, function.message, function.inputs, into, count, reduce, gates=gates, fused=fused
    )


def reduce_messages(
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
    """Reduces the messages at each of `count` nodes, as `aggregate` does after its checks.

    `gates` are the numbers of a floating-point edge mask, which multiply the messages.
    """
    inputs = inputs.plus(edge={"gate": gates})

    def gated_message(rows: Inputs) -> Any:
        """Makes the messages, ready to be reduced."""
        return jax.tree.map(lambda x: _widen_and_gate(x, rows.edge["gate"], reduce), message(rows))

    if reduce in EXTREMES:
        if gates is not None:
            # An edge that is turned off must not compete with a message of 0.
            edges = edges.keep_where(gates != 0)
        reduction = EXTREMES[reduce]
        results = reduce_to_extremes(edges, gated_message, inputs, into, count, reduction, fused)
    else:
        results = fold(edges, gated_message, inputs, into, count, fused=fused)
    if reduce == "mean":
        degrees = _weighted_degrees(edges, gates, into, count, fused)
        results = jax.tree.map(lambda sums: divide(sums, degrees.astype(sums.dtype)), results)

    # Floats go back to the message's dtype. Integers stay wide, or as the floats of their mean.
    originals = jax.eval_shape(message, gathered_shapes(inputs))
    return jax.tree.map(
        lambda x, original: x.astype(original.dtype) if is_float(original) else x,
        results,
        originals,
    )


def _widen_and_gate(messages: jax.Array, gates: jax.Array | None, reduce: str) -> jax.Array:
    """Casts messages to the dtype that they are reduced in, and multiplies them by their gates.

    `gates` are the numbers of a floating-point edge mask, one for each message, or None. Integers
    without gates stay integers if `reduce` is "sum", "max" or "min"; all else becomes floats.
    """
    if gates is None and not is_float(messages):
        if reduce == "sum":
            # Narrow integers would overflow, so they are widened as `jnp.sum` widens them.
            return messages.astype(jax.eval_shape(jnp.sum, messages).dtype)
        if reduce in EXTREMES:
            return messages
    messages = messages.astype(sum_dtype(messages, gates))
    if gates is None:
        return messages
    return expand_to(gates, messages.ndim).astype(messages.dtype) * messages


def _weighted_degrees(
    edges: Edges, gates: jax.Array | None, into: Place, count: int, fused: bool
) -> jax.Array:
    """Sums the gates of each node's edges, or without gates counts those edges.

    The result is floats [count]. `into` is the endpoint to sum at, `count` is its number of nodes,
    and `gates` [E] are the numbers of a floating-point edge mask.
    """
    weights = jnp.ones(edges.count, jnp.float32) if gates is None else gates
    inputs = NO_INPUTS.plus(edge={"weight": weights.astype(sum_dtype(weights))})
    return fold(edges, lambda rows: rows.edge["weight"], inputs, into, count, fused=fused)
