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
    """Computes Graph-Bert's sinusoidal embedding of integer positions.

    Entry `l` of the embedding of `p` is `sin(p / 10000^(l / width))` for even `l`, and the cosine
    of the same expression for odd `l`. It is accurate for all positions from 0 to 2³¹, which
    matters for hashed roles.

    Args:
        positions: Non-negative integers of any shape, such as roles, slot indices or hop distances.
        width: The width of the embedding.

    Returns:
        A float32 array `[*positions.shape, width]`.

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


def attention(
    tokens: Float[Tensor, "B T F"],
    mask: Bool[Tensor, "B T"],
    kernel: Float[Tensor, "F 3 H D"],
    *,
    bias: Float[Tensor, "3 H D"] | None = None,
    score_bias: Float[Tensor, "#B #H #T #T"] | None = None,
    key: jax.Array | None = None,
    dropout: Scalar = 0.0,
) -> Float[Array, "B H T T"]:
    """Returns the attention weights that `self_attention` applies for the same arguments and key.

    Args:
        tokens: `B` sequences of `T` tokens, `[B, T, F]`.
        mask: Booleans `[B, T]`, False for padding slots.
        kernel: The projection `[F, 3, H, D]` to queries, keys and values, in that order, for `H`
            heads of width `D`.
        bias: An optional bias `[3, H, D]` for the queries, keys and values.
        score_bias: An optional bias `[B, H, T, T]` on the scores, as in `self_attention`.
        key: The random key for dropout. None turns dropout off.
        dropout: The dropout rate on the attention weights, after the softmax.

    Returns:
        An array `[B, H, T, T]`, whose entry `[b, h, i, j]` is the weight of slot `i` on slot `j`.
        Without dropout each row sums to 1, except that the rows and columns of masked slots are
        zero.

    Examples:
        >>> tokens, mask = np.ones((1, 3, 1)), np.array([[True, True, False]])
        >>> print(gnnjax.graph_bert.attention(tokens, mask, np.ones((1, 3, 1, 1)))[0, 0, 0])
        [0.5 0.5 0. ]
    """
    check_rate("dropout", dropout)
    queries, keys, _ = _project_heads(tokens, mask, kernel, bias)
    weights = ops.dropout(_softmax_scores(queries, keys, mask, score_bias), key=key, rate=dropout)
    return jnp.where(_mask_pairs(mask), weights, 0).astype(jnp.asarray(tokens).dtype)


def self_attention(
    tokens: Float[Tensor, "B T F"],
    mask: Bool[Tensor, "B T"],
    kernel: Float[Tensor, "F 3 H D"],
    *,
    bias: Float[Tensor, "3 H D"] | None = None,
    score_bias: Float[Tensor, "#B #H #T #T"] | None = None,
    key: jax.Array | None = None,
    dropout: Scalar = 0.0,
) -> Float[Array, "B T H D"]:
    """Applies multi-head self-attention within each context.

    Each head computes `softmax(Q Kᵀ / √D + score_bias) V`.

    Args:
        tokens: `B` sequences of `T` tokens, `[B, T, F]`. A token attends only within its own
            sequence.
        mask: Booleans `[B, T]`, False for padding slots, which are ignored.
        kernel: The projection `[F, 3, H, D]` to queries, keys and values, in that order, for `H`
            heads of width `D`.
        bias: An optional bias `[3, H, D]` for the queries, keys and values.
        score_bias: An optional bias `[B, H, T, T]`, in which any axis may have size 1. Entry
            `[b, h, i, j]` is added to the score of slot `i` for slot `j`. A value of `-inf` forbids
            that pair, and a slot whose pairs are all forbidden gets 0.
        key: The random key for dropout. None turns dropout off.
        dropout: The dropout rate on the attention weights, after the softmax.

    Returns:
        An array `[B, T, H, D]`, with zeros in the masked slots. There is no output projection.

    Examples:
        >>> tokens, mask = np.array([[[1.0], [3.0], [9.0]]]), np.array([[True, True, False]])
        >>> only_values = np.array([0.0, 0.0, 1.0]).reshape(1, 3, 1, 1)
        >>> print(gnnjax.graph_bert.self_attention(tokens, mask, only_values).ravel())
        [2. 2. 0.]
    """
    check_rate("dropout", dropout)
    queries, keys, values = _project_heads(tokens, mask, kernel, bias)
    weights = ops.dropout(_softmax_scores(queries, keys, mask, score_bias), key=key, rate=dropout)
    mixed = jnp.einsum("bhqk,bkhd->bqhd", weights, values, precision="highest")
    return masked(mask, mixed).astype(jnp.asarray(tokens).dtype)


def residual(
    graph: jraph.GraphsTuple, kernel: Float[Tensor, "F D"], *, kind: str = "graph_raw"
) -> Float[Array, "N D"]:
    """Computes the graph residual term that Graph-Bert adds after each layer, for every node.

    Args:
        graph: A graph with node features `X` of shape `[N, F]`, dense or sparse. `graph.edges`, if
            present, holds edge weights.
        kernel: The projection `W`, of shape `[F, D]`.
        kind: `"graph_raw"` for `Â X W`, where `Â` is GCN's normalised adjacency matrix with
            self-loops (see `ops.gcn_weights`); `"raw"` for `X W`; or `"none"` for zeros.

    Returns:
        An array `[N, D]`.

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
    """Averages the tokens of each context into one embedding for its target node.

    Args:
        tokens: `B` sequences of `T` tokens, `[B, T, D]`.
        mask: Booleans `[B, T]`, False for padding slots, which are ignored.

    Returns:
        The embeddings `[B, D]`. A sequence that is all padding gets zeros.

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


def _project_heads(tokens: Tensor, mask: Tensor, kernel: Tensor, bias: Tensor | None) -> jax.Array:
    """Maps tokens to their queries, keys and values, [3, B, T, H, D], in float32 or wider.

    It raises for arguments whose shapes do not fit. A masked token counts as zero.
    """
    _check_tokens(tokens, mask)
    count, slots, features = tokens.shape
    check_array("kernel", kernel, "floating-point", F=features, qkv=3, H=None, D=None)
    heads, width = kernel.shape[2:]
    tokens = masked(mask, jnp.asarray(tokens))
    wide = sum_dtype(tokens)
    rows = tokens.reshape(count * slots, features)
    matrix = jnp.asarray(kernel, tokens.dtype).reshape(features, 3 * heads * width)
    projected = jnp.dot(rows, matrix, precision="highest", preferred_element_type=wide)
    if bias is not None:
        check_array("bias", bias, "floating-point", qkv=3, H=heads, D=width)
        projected += jnp.asarray(bias, wide).reshape(1, -1)
    return jnp.moveaxis(projected.reshape(count, slots, 3, heads, width), 2, 0)


def _softmax_scores(
    queries: jax.Array, keys: jax.Array, mask: Tensor, score_bias: Tensor | None
) -> jax.Array:
    """Computes the attention weights [B, H, T, T]. The caller must discard masked slots' rows.

    It raises for a `score_bias` that does not broadcast to that shape, axis by axis.
    """
    width = queries.shape[-1]
    scores = jnp.einsum("bqhd,bkhd->bhqk", queries, keys, precision="highest") / math.sqrt(width)
    # A finite floor, so that a subgraph that is all padding gives no NaN.
    floor = jnp.finfo(scores.dtype).min
    if score_bias is None:
        return jax.nn.softmax(jnp.where(mask[:, None, None, :], scores, floor))

    check_array("score_bias", score_bias, "floating-point", B=None, H=None, query=None, key=None)
    if any(
        size not in (1, full) for size, full in zip(score_bias.shape, scores.shape, strict=True)
    ):
        raise ValueError(
            f"score_bias must have shape [B, H, T, T] = {list(scores.shape)}, of which any axis "
            f"may be 1; got {list(score_bias.shape)}"
        )
    scores += jnp.asarray(score_bias, scores.dtype)
    # Masked rows are floored too, so that a NaN in their bias cannot reach a gradient.
    allowed = _mask_pairs(mask) & ~jnp.isneginf(scores)
    weights = jax.nn.softmax(jnp.where(allowed, scores, floor))
    return jnp.where(allowed, weights, 0)


def _mask_pairs(mask: Tensor) -> Tensor:
    """Returns the mask [B, 1, T, T] of the pairs of slots of which neither is padding."""
    return mask[:, None, :, None] & mask[:, None, None, :]


def _check_tokens(tokens: Tensor, mask: Tensor) -> None:
    """Raises unless the tokens are floats [B, T, D] and the mask is booleans [B, T]."""
    check_array("tokens", tokens, "floating-point", B=None, T=None, D=None)
    check_array("mask", mask, "boolean", B=tokens.shape[0], T=tokens.shape[1])
