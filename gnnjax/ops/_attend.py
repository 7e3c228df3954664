"""Attention over a node's incoming edges, for any score."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Float, Shaped

from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_array,
    check_not_negative,
    check_rate,
    is_float,
    is_nonzero,
    sum_dtype,
)
from gnnjax.ops._aggregate import divide, inverse, reduced
from gnnjax.ops._dropout import Draws, factors
from gnnjax.ops._edges import masked_edges
from gnnjax.ops._fold import NO_INPUTS, Inputs, by_row, fold
from gnnjax.ops._function import Function, RowFunction, check_tables, sizes, trace
from gnnjax.ops._kernels.plan import Edges, Place
from gnnjax.ops._softmax import Softmax, weights_of
from gnnjax.ops._softmax_sums import kept, softmax_sums


def attend(
    graph: jraph.GraphsTuple,
    score: RowFunction,
    values: Float[Tensor, "S H D"],
    *,
    sender: Any = None,
    receiver: Any = None,
    edge: Any = None,
    edge_mask: Shaped[Tensor, " E"] | None = None,
    num_receivers: int | None = None,
    self_loops: bool = False,
    key: jax.Array | None = None,
    dropout: Scalar = 0.0,
    fused: bool = True,
) -> Float[Array, "N H D"]:
    """Gives each node i, for each head, Σ_j softmax_j(score_ij) values_j over its senders j.

    As in `aggregate`, no array has a row of values for each edge. The softmax is stable for any
    logits, and a node with nothing to attend to gets 0.

    Args:
        graph: Gives the edges.
        score: Called as `aggregate` calls its message. It gives logits [rows, H].
        values: A row for each sender: H heads of width D.
        sender: A pytree of tables with a row for each node, read at each edge's sender.
        receiver: The same, read at its receiver.
        edge: A pytree of tables with a row for each edge.
        edge_mask: False or 0 for the edges to leave out. Any other number, which must be positive,
            multiplies the edge's exp(logit), so its gradient says how much the edge mattered.
        num_receivers: Makes the graph bipartite, as in `aggregate`.
        self_loops: Let each node attend to itself once, whatever loops the edge list has. That
            loop's row of `edge` is the mean of the node's incoming ones.
        key: Decides the dropout mask. None means no dropout.
        dropout: The share of the weights to drop, after the softmax.
        fused: False scores all the edges at once, with plain gathers and scatters.

    Examples:
        >>> graph = gnnjax.make_graph([[1.0], [3.0], [6.0]], senders=[1, 2], receivers=[0, 0])
        >>> def dot(key, query, _):
        ...     return (key * query).sum(-1)
        >>> x = graph.nodes[:, None]
        >>> print(gnnjax.ops.attend(graph, dot, x, sender=x, receiver=0 * x)[:, 0, 0])
        [4.5 0.  0. ]
    """
    check_array("values", values, "floating-point", N=None, H=None, D=None)
    tables = {"sender": sender, "receiver": receiver, "edge": edge, "values": values}
    edges, gates, function, loops = _pose(
        graph, score, tables, edge_mask, num_receivers, self_loops
    )
    on_edges, on_loops = _dropouts(key, dropout, edges, loops)
    inputs = function.inputs.plus(
        sender={"values": jnp.asarray(values, loops.dtype)}, edge={"gate": gates}
    ).plus(**on_edges)

    def logits(rows: Inputs) -> jax.Array:
        return function.message(rows).astype(dtype)

    dtype = loops.dtype
    softmax = Softmax(logits, edges, inputs, loops, fused)
    (sums, totals), shift = softmax_sums(softmax, function.elementwise)
    loop = None
    if self_loops:
        own = jnp.exp(loops - shift)
        loop, totals = (own * on_loops, inputs.sender["values"]), totals + own
    return _quotient(fused, sums, totals, loop).astype(jax.dtypes.canonicalize_dtype(values.dtype))


def attention_weights(
    graph: jraph.GraphsTuple,
    score: RowFunction,
    *,
    sender: Any = None,
    receiver: Any = None,
    edge: Any = None,
    edge_mask: Shaped[Tensor, " E"] | None = None,
    num_receivers: int | None = None,
    self_loops: bool = False,
    key: jax.Array | None = None,
    dropout: Scalar = 0.0,
) -> tuple[Float[Array, "E H"], Float[Array, "N H"]]:
    """The weights that `attend` applies when given the same arguments and key.

    Returns:
        Those of the edges, in the graph's order, and those of the nodes' own loops, which are 0
        without `self_loops`. With it, a loop in the edge list gets 0.

    Examples:
        >>> graph = gnnjax.make_graph(np.zeros((2, 1)), senders=[1], receivers=[0])
        >>> edges, loops = gnnjax.ops.attention_weights(
        ...     graph, lambda sender, *_: sender, sender=graph.nodes, self_loops=True)
        >>> print(edges[:, 0], loops[:, 0])
        [0.5] [0.5 1. ]
    """
    tables = {"sender": sender, "receiver": receiver, "edge": edge, "values": None}
    edges, gates, function, loops = _pose(
        graph, score, tables, edge_mask, num_receivers, self_loops
    )
    on_edges, on_loops = _dropouts(key, dropout, edges, loops)
    logits = fold(edges, function.message, function.inputs, Place.EDGE, edges.count)
    weights, own = weights_of(edges, logits.astype(loops.dtype), loops, gates)
    weights = kept(NO_INPUTS.plus(**on_edges), weights)
    return weights.astype(logits.dtype), (own * on_loops).astype(logits.dtype)


def _pose(
    graph: jraph.GraphsTuple,
    score: RowFunction,
    tables: dict[str, Any],
    edge_mask: Any,
    num_receivers: int | None,
    self_loops: bool,
) -> tuple[Edges, jax.Array | None, Function, jax.Array]:
    """The edges that take part, the mask's numbers, the score, and the logits of the loops."""
    edges, gates = masked_edges(graph, edge_mask)
    check_not_negative("edge_mask", edge_mask)
    if self_loops and num_receivers is not None:
        raise ValueError("self_loops does not apply with num_receivers: no sender is a receiver")
    sender, receiver, edge, values = tables.values()
    num_senders, count = sizes(graph, (values, sender), receiver, num_receivers)
    check_tables("values", values, "N", num_senders)
    check_tables("sender", sender, "N", num_senders)
    check_tables("receiver", receiver, "N", count)
    check_tables("edge", edge, "E", edges.count)
    function = trace("score", score, sender, receiver, edge)
    heads = _heads(function.result, values)
    dtype = sum_dtype(function.result, None if values is None else jnp.asarray(values))
    if not self_loops:
        return edges, gates, function, jnp.full((count, heads), -jnp.inf, dtype)
    edges = dataclasses.replace(edges, loops=False)
    if not all(map(is_float, jax.tree.leaves(edge))):
        raise TypeError("with self_loops, edge must be floating-point, since a loop gets its mean")
    inputs = function.inputs
    if jax.tree.leaves(edge):
        incoming = NO_INPUTS.plus(edge=inputs.edge)
        options = (Place.RECEIVER, count, "mean")
        mean = reduced(edges, lambda rows: rows.edge["given"], incoming, *options, gates=gates)
        inputs = inputs.plus(edge={"given": mean})
    logits = by_row(
        lambda rows, shared: function.message(Inputs._make((*rows, shared))),
        inputs[:3],
        inputs.shared,
    )
    return edges, gates, function, logits.astype(dtype)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _quotient(fused: bool, sums: jax.Array, totals: jax.Array, loop: Any) -> jax.Array:
    """(sums + weight * values) / totals, where `loop` is the weight and the values, or None."""

    def of_rows(rows: tuple, _: None) -> jax.Array:
        sums, totals, loop = rows
        return divide(sums if loop is None else sums + loop[0][..., None] * loop[1], totals)

    return by_row(of_rows, (sums, totals, loop), fused=fused)


@_quotient.defjvp
def _quotient_jvp(fused: bool, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """Through the result, so that the sums are not kept."""
    (_, totals, loop), (d_sums, d_totals, d_loop) = primals, tangents
    result, moved = _quotient(fused, *primals), None
    if loop is not None:
        d_sums, moved = d_sums + loop[0][..., None] * d_loop[1], (d_loop[0], loop[1])

    def of_rows(rows: tuple, _: None) -> jax.Array:
        result, totals, d_sums, d_totals, moved = rows
        change = d_sums - d_totals[..., None] * result
        change = change if moved is None else change + moved[0][..., None] * moved[1]
        return change * inverse(totals)[..., None]

    return result, by_row(of_rows, (result, totals, d_sums, d_totals, moved), fused=fused)


def _heads(logits: Any, values: Any) -> int:
    if not (hasattr(logits, "dtype") and is_float(logits)):
        found = getattr(logits, "dtype", type(logits).__name__)
        raise TypeError(f"score must return one array of floating-point logits, got {found}")
    if logits.ndim != 2 or (values is not None and logits.shape[1] != values.shape[1]):
        wanted = "H" if values is None else f"H={values.shape[1]}"
        found = ", ".join(["rows", *map(str, logits.shape[1:])])
        raise ValueError(f"score must return logits of shape [rows, {wanted}], got [{found}]")
    return logits.shape[1]


def _dropouts(
    key: jax.Array | None, rate: Scalar, edges: Edges, loops: jax.Array
) -> tuple[dict[str, Any], Any]:
    """The inputs that `kept` reads for the edges, and the factors of the loops."""
    check_rate("dropout", rate)
    if key is None or not is_nonzero(rate):
        return {}, 1
    edge_key, loop_key = jax.random.split(key)
    ids, draws = jnp.arange(edges.count, dtype=jnp.int32), Draws.of(edge_key, rate, loops.dtype)
    inputs = {"edge": {"id": ids}, "shared": {"draws": draws}}
    return inputs, factors(loop_key, rate, loops.shape, loops.dtype)
