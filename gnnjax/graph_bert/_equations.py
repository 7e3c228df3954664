"""The encoder's steps. B is the number of targets, and T = K + 1 the slots of each."""

import math

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from gnnjax import ops
from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_array,
    check_choice,
    check_count,
    check_rate,
    masked,
    sum_dtype,
)
from gnnjax.graph import count_nodes

RESIDUALS = ("none", "raw", "graph_raw")


def position_embedding(positions: Integer[Tensor, " *B"], width: int) -> Float[Array, "*B D"]:
    """sin(p / 10000^(l / D)) at each even entry l, and cos of the same at each odd one.

    It is accurate for every position from 0 to 2³¹, which a float32 product would not be.

    Args:
        positions: p: roles, slots or hops, in any shape.
        width: D, the length of the axis that is added.

    Examples:
        >>> print(gnnjax.graph_bert.position_embedding(np.array([0]), 4))
        [[0. 1. 0. 1.]]
    """
    check_count("width", width)
    free = {f"B{i}": None for i in range(np.ndim(positions))}
    check_array("positions", positions, "integer", **free)
    entries = np.arange(width).reshape((1,) * positions.ndim + (width,))
    # Angles in 2^-32 of a turn: whole ones in integers, which wrap around, and the rest in floats.
    rest, whole = np.modf(10000.0 ** (-entries / width) / (2 * np.pi) * 2**32)
    column = jnp.asarray(positions, jnp.uint32)[..., None]
    quarter_turns = (entries % 2 << 30).astype(np.uint32)  # which make a sine a cosine
    wrapped = column * whole.astype(np.uint32) + quarter_turns
    angle = wrapped.astype(jnp.float32) + column.astype(jnp.float32) * rest.astype(np.float32)
    return ops.store(jnp.sin(angle * (2 * math.pi / 2**32)))


def self_attention(
    tokens: Float[Tensor, "B T F"],
    mask: Bool[Tensor, "B T"],
    kernel: Float[Tensor, "F 3 H D"],
    *,
    bias: Float[Tensor, "3 H D"] | None = None,
    key: jax.Array | None = None,
    dropout: Scalar = 0.0,
) -> Float[Array, "B T H D"]:
    """softmax(Q Kᵀ / √D) V within each subgraph, for each head.

    Args:
        tokens: The T tokens of each of B subgraphs. A token attends only within its own.
        mask: False for the slots that are padding. They are never read, and come back as zeros.
        kernel: Maps a token to its query, its key and its value, in that order.
        bias: Added to the queries, the keys and the values.
        key: Decides the dropout mask. None means no dropout.
        dropout: The share of the attention weights to drop, after the softmax.

    Examples:
        >>> tokens, mask = np.array([[[1.0], [3.0], [9.0]]]), np.array([[True, True, False]])
        >>> only_values = np.array([0.0, 0.0, 1.0]).reshape(1, 3, 1, 1)
        >>> print(gnnjax.graph_bert.self_attention(tokens, mask, only_values).ravel())
        [2. 2. 0.]
    """
    _check_tokens(tokens, mask)
    count, slots, features = tokens.shape
    check_array("kernel", kernel, "floating-point", F=features, qkv=3, H=None, D=None)
    heads, width = kernel.shape[2:]
    check_rate("dropout", dropout)
    tokens = masked(mask, jnp.asarray(tokens))
    dtype, wide = tokens.dtype, sum_dtype(tokens)
    rows = tokens.reshape(count * slots, features)
    matrix = jnp.asarray(kernel, dtype).reshape(features, 3 * heads * width)
    projected = jnp.dot(rows, matrix, precision="highest", preferred_element_type=wide)
    if bias is not None:
        check_array("bias", bias, "floating-point", qkv=3, H=heads, D=width)
        projected += jnp.asarray(bias, wide).reshape(1, -1)
    queries, keys, values = jnp.moveaxis(projected.reshape(count, slots, 3, heads, width), 2, 0)
    logits = jnp.einsum("bqhd,bkhd->bhqk", queries, keys, precision="highest") / math.sqrt(width)
    # A finite floor, so that a subgraph that is all padding gives no NaN.
    weights = jax.nn.softmax(jnp.where(mask[:, None, None, :], logits, jnp.finfo(wide).min))
    mixed = jnp.einsum(
        "bhqk,bkhd->bqhd", ops.dropout(weights, key=key, rate=dropout), values, precision="highest"
    )
    return masked(mask, mixed).astype(dtype)


def residual(
    graph: jraph.GraphsTuple, kernel: Float[Tensor, "F D"], *, kind: str = "graph_raw"
) -> Float[Array, "N D"]:
    """Each node's graph residual: zeros ("none"), X W ("raw") or Â X W ("graph_raw").

    Â = D̃^-½ (A + I) D̃^-½, as in `ops.gcn_weights`.

    Args:
        graph: Its nodes are X, dense or sparse. `graph.edges`, if any, are the weights in A.
        kernel: W, which maps the features to the tokens' width.
        kind: "none", "raw" or "graph_raw".

    Examples:
        >>> graph = gnnjax.make_graph([[2.0], [4.0]], [0], [1], undirected=True)
        >>> print(gnnjax.graph_bert.residual(graph, np.ones((1, 1))).ravel())
        [3. 3.]
    """
    count_nodes(graph)  # which checks that it is a graph
    check_choice("kind", kind, RESIDUALS)
    projected = ops.project(graph.nodes, kernel)
    if kind != "graph_raw":
        return projected if kind == "raw" else jnp.zeros_like(projected)
    own = ops.gcn_loop_weights(graph)[:, None].astype(projected.dtype) * projected
    return ops.propagate(graph, projected, ops.gcn_weights(graph)) + own


def fuse(tokens: Float[Tensor, "B T D"], mask: Bool[Tensor, "B T"]) -> Float[Array, "B D"]:
    """z: the mean of the tokens in `mask`, or zeros if there are none.

    Args:
        tokens: The T tokens of each of B subgraphs.
        mask: False for the slots that are padding, which do not count.

    Examples:
        >>> tokens, mask = np.array([[[1.0], [3.0], [9.0]]]), np.array([[True, True, False]])
        >>> print(gnnjax.graph_bert.fuse(tokens, mask))
        [[2.]]
    """
    _check_tokens(tokens, mask)
    tokens, wide = jnp.asarray(tokens), sum_dtype(tokens)
    counts = jnp.sum(mask, axis=1, keepdims=True, dtype=wide)
    total = masked(mask, tokens).sum(axis=1, dtype=wide)
    return (total / jnp.maximum(counts, 1)).astype(tokens.dtype)


def _check_tokens(tokens: Tensor, mask: Tensor) -> None:
    check_array("tokens", tokens, "floating-point", B=None, T=None, D=None)
    check_array("mask", mask, "boolean", B=tokens.shape[0], T=tokens.shape[1])
