"""Any message, reduced at each node."""

from typing import Any

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Shaped

from gnnjax._arrays import Tensor, check_choice, check_rows, expand_to, is_float, sum_dtype
from gnnjax.ops._derivatives import divide
from gnnjax.ops._edges import PLACE_OF_ENDPOINT, masked_edges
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
    """Computes a message on every edge, and reduces the incoming messages at each node.

    This is the general message-passing step:

    ```text
    out[i] = reduce of message(sender[j], receiver[i], edge[e]) over the edges e from j to i
    ```

    Messages are computed for a block of edges at a time and recomputed for the backward pass, so
    they are never stored for all edges at once. Call it under `jax.jit`; otherwise `message` is
    traced again on every call.

    Args:
        graph: The graph. Only its structure is used, so pass any features as `sender`, `receiver`
            or `edge`. At least one of those three is required.
        message: A function `message(sender, receiver, edge)`. It receives those arguments' rows for
            a block of edges, or None for an argument that you left out, and returns an array or a
            pytree of arrays with one row per edge. It may close over parameters, which get
            gradients. It must treat each edge independently, so it cannot apply batch normalisation
            or draw random numbers; compute such values with `gather` and pass them as `edge`.
        sender: Node data `[N, ...]` to read at each edge's sender: an array or a pytree of arrays.
        receiver: Node data `[N, ...]` to read at each edge's receiver: an array or a pytree of
            arrays.
        edge: Edge data `[E, ...]`: an array or a pytree of arrays.
        reduce: `"sum"`, `"mean"`, `"max"` or `"min"`. Messages that tie for a maximum or minimum
            share its gradient equally.
        edge_mask: Booleans `[E]`, False for the edges to leave out; or floats `[E]` that multiply
            the messages and act as their weights in a mean. The gradient with respect to a float
            mask gives an edge attribution.
        num_receivers: The number of receiver nodes of a bipartite graph, such as one from
            `graph.make_relation`. `receiver` then has this many rows, and `sender` has one for each
            sender node. Leave it out for an ordinary graph.
        at: `"receivers"` reduces each node's incoming edges, and `"senders"` its outgoing edges.
        fused: If False, all edges are processed at once with plain gathers and scatters, in place
            of the fused kernel. The result is the same up to rounding, but takes more memory.

    Returns:
        An array `[N, ...]`, or a pytree of them with the structure that `message` returns. A node
        with no messages gets 0, for every kind of reduction.

    Raises:
        ValueError: An array has the wrong number of rows, or `message` does not treat each edge
            independently.

    Examples:
        The mean difference between each node's neighbours and the node itself:

        >>> graph = gnnjax.make_graph([[1.0], [3.0], [6.0]], senders=[1, 2], receivers=[0, 0])
        >>> def message(sender, receiver, edge):
        ...     return sender - receiver
        >>> x = graph.nodes
        >>> print(gnnjax.ops.aggregate(graph, message, sender=x, receiver=x, reduce="mean")[:, 0])
        [3.5 0.  0. ]
    """
    edges, gates = masked_edges(graph, edge_mask)
    check_choice("reduce", reduce, REDUCTIONS)
    check_choice("at", at, PLACE_OF_ENDPOINT)
    num_senders, num_receivers = count_endpoints(graph, sender, receiver, num_receivers)
    receiver = receiver_rows(graph, receiver)
    check_tables("sender", sender, "N", num_senders)
    check_tables("receiver", receiver, "N", num_receivers)
    check_tables("edge", edge, "E", edges.count)
    count = num_receivers if at == "receivers" else num_senders
    if count is None:
        raise ValueError(
            "with num_receivers, at='senders' needs a sender= array, whose length gives the number "
            "of senders"
        )
    function = trace_row_function("message", message, sender, receiver, edge)
    for rows in jax.tree.leaves(function.result):
        check_rows("what message returns", rows, "real", rows=None)
    into = PLACE_OF_ENDPOINT[at]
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
