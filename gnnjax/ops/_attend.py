"""Attention over a node's incoming edges, for any score."""

from functools import partial
from typing import Any, NamedTuple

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
from gnnjax.ops._aggregate import reduce_messages
from gnnjax.ops._derivatives import divide, invert_or_zero
from gnnjax.ops._dropout import Draws, factors
from gnnjax.ops._edges import masked_edges, without_self_loops
from gnnjax.ops._fold import fold, map_rows
from gnnjax.ops._function import RowFunction, TracedFunction, trace_row_function
from gnnjax.ops._inputs import NO_INPUTS, Inputs
from gnnjax.ops._kernels.edge_pass import Edges, Place
from gnnjax.ops._softmax import Softmax, softmax_weights
from gnnjax.ops._softmax_sums import apply_dropout, softmax_sums
from gnnjax.ops._tables import check_tables, count_endpoints
from gnnjax.ops._trim import receiver_rows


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
    """Computes multi-head attention over each node's incoming edges, with a score that you define.

    For each head, with `j` ranging over the senders of node `i`'s incoming edges:

    ```text
    logit_ij = score(sender[j], receiver[i], edge[e])     for the edge e from j to i
    out[i]   = Σ_j softmax_j(logit_ij) * values[j]
    ```

    The softmax is numerically stable for any logits. As in `aggregate`, the weighted values are
    never stored for all edges at once. To inspect the weights, use `attention_weights`.

    Args:
        graph: The graph. Only its structure is used.
        score: A function `score(sender, receiver, edge)`. It receives those arguments' rows for a
            block of edges, or None for an argument that you left out, and returns floating-point
            logits `[edges, H]`. It may close over parameters, and must treat each edge
            independently.
        values: The values `[N, H, D]` that the nodes send, for `H` heads of width `D`.
        sender: Node data `[N, ...]` to read at each edge's sender, such as keys: an array or a
            pytree of arrays.
        receiver: Node data `[N, ...]` to read at each edge's receiver, such as queries: an array or
            a pytree of arrays.
        edge: Edge data `[E, ...]`: an array or a pytree of arrays.
        edge_mask: Booleans `[E]`, False for the edges to leave out; or non-negative floats `[E]`
            that multiply each edge's `exp(logit)`. The gradient with respect to a float mask gives
            an edge attribution.
        num_receivers: The number of receiver nodes of a bipartite graph. `receiver` and the result
            then have this many rows, and `values` and `sender` have one for each sender node.
        self_loops: Whether each node also attends to itself. It does so exactly once: self-loops in
            the edge list are then ignored. The `edge` data of a node's self-loop is the mean over
            its incoming edges.
        key: The random key for dropout. None turns dropout off.
        dropout: The dropout rate on the attention weights, after the softmax.
        fused: If False, all edges are processed at once with plain gathers and scatters, in place
            of the fused kernel. The result is the same up to rounding, but takes more memory.

    Returns:
        An array `[N, H, D]` with the dtype of `values`. A node with nothing to attend to gets 0.

    Raises:
        ValueError: An array or the logits have the wrong shape, `score` does not treat each edge
            independently, or `self_loops` is combined with `num_receivers`.

    Examples:
        Dot-product attention with zero queries, so that node 0 averages its two neighbours:

        >>> graph = gnnjax.make_graph([[1.0], [3.0], [6.0]], senders=[1, 2], receivers=[0, 0])
        >>> def dot(key, query, edge):
        ...     return (key * query).sum(-1)
        >>> x = graph.nodes[:, None]  # [N, H, D]
        >>> print(gnnjax.ops.attend(graph, dot, x, sender=x, receiver=0 * x)[:, 0, 0])
        [4.5 0.  0. ]
    """
    check_array("values", values, "floating-point", N=None, H=None, D=None)
    edges, gates, traced_score, self_logits = _prepare_scores(
        graph, score, sender, receiver, edge, values, edge_mask, num_receivers, self_loops
    )
    dropout_inputs, self_factors = _draw_dropout(key, dropout, edges, self_logits)
    dtype = self_logits.dtype
    wide_values = jnp.asarray(values, dtype)
    inputs = traced_score.inputs.plus(sender={"values": wide_values}, edge={"gate": gates})
    inputs = inputs.plus(**dropout_inputs)

    def logits(rows: Inputs) -> jax.Array:
        """Scores some edges, in the dtype of the sums."""
        return traced_score.message(rows).astype(dtype)

    softmax = Softmax(logits, edges, inputs, self_logits, fused)
    (sums, totals), shift = softmax_sums(softmax, traced_score.is_elementwise)
    self_loop = None
    if self_loops:
        # The self-loop is not in the edge list, so its term is added at the node.
        self_terms = jnp.exp(self_logits - shift)
        self_loop = (self_terms * self_factors, receiver_rows(graph, wide_values))
        totals = totals + self_terms
    result = _quotient(fused, sums, totals, self_loop)
    return result.astype(jax.dtypes.canonicalize_dtype(values.dtype))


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
    """Returns the attention weights that `attend` applies for the same arguments and key.

    Args:
        graph: The graph. Only its structure is used.
        score: A function `score(sender, receiver, edge)` that returns logits `[edges, H]`, as in
            `attend`.
        sender: Node data `[N, ...]` to read at each edge's sender: an array or a pytree of arrays.
        receiver: Node data `[N, ...]` to read at each edge's receiver: an array or a pytree of
            arrays.
        edge: Edge data `[E, ...]`: an array or a pytree of arrays.
        edge_mask: Booleans `[E]`, False for the edges to leave out; or non-negative floats `[E]`
            that multiply each edge's term in the softmax.
        num_receivers: The number of receiver nodes of a bipartite graph, such as one from
            `graph.make_relation`. Leave it out for an ordinary graph.
        self_loops: Whether each node also attends to itself. It does so exactly once: self-loops in
            the edge list are then ignored.
        key: The random key for dropout. None turns dropout off.
        dropout: The dropout rate on the attention weights, after the softmax.

    Returns:
        A pair of the edges' weights `[E, H]`, in the graph's edge order, and each node's weight on
        itself `[N, H]`. Without `self_loops` the second array is zero. With it, any self-loop in
        the edge list gets 0 in the first.

    Examples:
        >>> graph = gnnjax.make_graph(np.zeros((2, 1)), senders=[1], receivers=[0])
        >>> edges, loops = gnnjax.ops.attention_weights(
        ...     graph, lambda sender, *_: sender, sender=graph.nodes, self_loops=True)
        >>> print(edges[:, 0], loops[:, 0])
        [0.5] [0.5 1. ]
    """
    edges, gates, traced_score, self_logits = _prepare_scores(
        graph, score, sender, receiver, edge, None, edge_mask, num_receivers, self_loops
    )
    dropout_inputs, self_factors = _draw_dropout(key, dropout, edges, self_logits)
    logits = fold(edges, traced_score.message, traced_score.inputs, Place.EDGE, edges.count)
    wide_logits = logits.astype(self_logits.dtype)
    weights, self_weights = softmax_weights(edges, wide_logits, self_logits, gates)
    weights = apply_dropout(NO_INPUTS.plus(**dropout_inputs), weights)
    return weights.astype(logits.dtype), (self_weights * self_factors).astype(logits.dtype)


class _Scores(NamedTuple):
    """What `attend` and `attention_weights` both start from.

    Attributes:
        edges: The edges that take part.
        gates: The numbers of a floating-point edge mask, or None.
        function: The user's score, traced.
        self_logits: [N, H], each node's logit for itself, or -inf, in the dtype of the sums.
    """

    edges: Edges
    gates: jax.Array | None
    function: TracedFunction
    self_logits: jax.Array


def _prepare_scores(
    graph: jraph.GraphsTuple,
    score: RowFunction,
    sender: Any,
    receiver: Any,
    edge: Any,
    values: Any,
    edge_mask: Any,
    num_receivers: int | None,
    self_loops: bool,
) -> _Scores:
    """Checks the arguments of attention, traces its score, and scores the self-loops.

    The self-loops are scored only if `self_loops` is set. The arguments are as in `attend`, but
    `values` may be None.
    """
    edges, gates = masked_edges(graph, edge_mask)
    check_not_negative("edge_mask", edge_mask)
    if self_loops and num_receivers is not None:
        raise ValueError(
            "self_loops does not apply with num_receivers, since a bipartite graph has no "
            "self-loops"
        )
    num_senders, num_receivers = count_endpoints(graph, (values, sender), receiver, num_receivers)
    receiver = receiver_rows(graph, receiver)
    check_tables("values", values, "N", num_senders)
    check_tables("sender", sender, "N", num_senders)
    check_tables("receiver", receiver, "N", num_receivers)
    check_tables("edge", edge, "E", edges.count)
    function = trace_row_function("score", score, sender, receiver, edge)
    _check_logits(function.result, values)
    dtype = sum_dtype(function.result, None if values is None else jnp.asarray(values))

    if self_loops:
        # Each node attends to itself once, so any self-loops in the edge list are left out.
        edges = without_self_loops(graph, edges)
        self_logits = _score_self_loops(graph, function, edges, gates, num_receivers).astype(dtype)
    else:
        num_heads = function.result.shape[1]
        self_logits = jnp.full((num_receivers, num_heads), -jnp.inf, dtype)
    return _Scores(edges, gates, function, self_logits)


def _check_logits(logits: Any, values: Any) -> None:
    """Requires that a score give floats [rows, H], with as many heads as `values` if given."""
    if not (hasattr(logits, "dtype") and is_float(logits)):
        found = getattr(logits, "dtype", type(logits).__name__)
        raise TypeError(f"score must return one array of floating-point logits, got {found}")
    if logits.ndim != 2 or (values is not None and logits.shape[1] != values.shape[1]):
        wanted = "H" if values is None else f"H={values.shape[1]}"
        found = ", ".join(["rows", *map(str, logits.shape[1:])])
        raise ValueError(f"score must return logits of shape [rows, {wanted}], got [{found}]")


def _score_self_loops(
    graph: jraph.GraphsTuple,
    score: TracedFunction,
    edges: Edges,
    gates: jax.Array | None,
    num_nodes: int,
) -> jax.Array:
    """Returns each node's logits for itself, with the mean of its incoming edges as the edge.

    The result is [num_nodes, H]. `gates`, the numbers of a floating-point edge mask or None, weigh
    that mean. An edge table that is not floating-point raises TypeError.
    """
    inputs = score.inputs
    edge_tables = jax.tree.leaves(inputs.edge)
    if not all(is_float(table) for table in edge_tables):
        raise TypeError(
            "with self_loops, edge must be floating-point, since each self-loop gets the mean over "
            "its node's incoming edges"
        )
    if edge_tables:
        means = reduce_messages(
            edges,
            lambda rows: rows.edge["given"],
            NO_INPUTS.plus(edge=inputs.edge),
            Place.RECEIVER,
            num_nodes,
            "mean",
            gates=gates,
        )
        inputs = inputs.plus(edge={"given": means})

    def score_rows(rows: tuple, shared: dict[str, Any]) -> jax.Array:
        """Scores some self-loops. Row i of each table belongs to node i's, so none is gathered."""
        sender, receiver, edge = rows
        return score.message(Inputs(sender, receiver, edge, shared))

    as_senders = receiver_rows(graph, inputs.sender)
    return map_rows(score_rows, (as_senders, inputs.receiver, inputs.edge), inputs.shared)


def _draw_dropout(
    key: jax.Array | None, rate: Scalar, edges: Edges, self_logits: jax.Array
) -> tuple[dict[str, Any], Any]:
    """Returns the inputs that `apply_dropout` reads for the edges, and the self-loops' factors.

    The inputs are `{"edge": {"id": ...}, "shared": {"draws": ...}}`, and the factors have the shape
    and dtype of `self_logits`. Without a key, or with a rate of 0, it returns `({}, 1)`.
    """
    check_rate("dropout", rate)
    if key is None or not is_nonzero(rate):
        return {}, 1
    edge_key, self_key = jax.random.split(key)
    edge_ids = jnp.arange(edges.count, dtype=jnp.int32)
    draws = Draws.from_key(edge_key, rate, self_logits.dtype)
    inputs = {"edge": {"id": edge_ids}, "shared": {"draws": draws}}
    return inputs, factors(self_key, rate, self_logits.shape, self_logits.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _quotient(fused: bool, sums: jax.Array, totals: jax.Array, self_loop: Any) -> jax.Array:
    """Computes (sums + term * values) / totals, where `self_loop` is (term, values) or None.

    `sums` and `values` are [N, H, D], and `totals` and `term` are [N, H]. The result is 0 where a
    total is 0. `fused` is as in `map_rows`.
    """

    def divide_rows(rows: tuple, _: None) -> jax.Array:
        """Computes the quotient for some nodes."""
        sums, totals, self_loop = rows
        if self_loop is not None:
            terms, values = self_loop
            sums = sums + terms[..., None] * values
        return divide(sums, totals)

    return map_rows(divide_rows, (sums, totals, self_loop), fused=fused)


@_quotient.defjvp
def _quotient_jvp(fused: bool, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    """Differentiates `_quotient` through its result, so that a backward pass keeps no sums."""
    _, totals, self_loop = primals
    d_sums, d_totals, d_self_loop = tangents
    result = _quotient(fused, *primals)
    self_change = None
    if self_loop is not None:
        terms, values = self_loop
        d_terms, d_values = d_self_loop
        d_sums = d_sums + terms[..., None] * d_values
        # The transpose of d_terms * values sums over a head's width, which `map_rows` does faster.
        self_change = (d_terms, values)

    def tangent_rows(rows: tuple, _: None) -> jax.Array:
        """Computes the quotient's tangent for some nodes."""
        result, totals, d_sums, d_totals, self_change = rows
        change = d_sums - d_totals[..., None] * result
        if self_change is not None:
            d_terms, values = self_change
            change = change + d_terms[..., None] * values
        return change * invert_or_zero(totals)[..., None]

    tables = (result, totals, d_sums, d_totals, self_change)
    return result, map_rows(tangent_rows, tables, fused=fused)
