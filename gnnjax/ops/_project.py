"""The linear map of node features, dense or sparse."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gnnjax._arrays import (
    Scalar,
    Tensor,
    check_array,
    check_rate,
    check_rows,
    is_nonzero,
    sum_dtype,
)
from gnnjax.graph import SparseFeatures
from gnnjax.ops._dropout import Draws, factors
from gnnjax.ops._fold import NO_INPUTS, Inputs, fold
from gnnjax.ops._kernels.plan import Edges, Place


def project(
    features: Float[Tensor, "N F"] | SparseFeatures,
    kernel: Float[Tensor, "F *H D"],
    *,
    key: jax.Array | None = None,
    dropout: Scalar = 0.0,
    fused: bool = True,
) -> Float[Array, "N *H D"]:
    """Computes `features @ kernel`, after dropout on the features.

    With sparse features both cost in proportion to the stored entries, and the same key drops the
    same entries as it does of the dense array. The product is in full float32 on every device.

    Args:
        features: A row for each node, dense or `graph.SparseFeatures`.
        kernel: [F, D], or [F, H, D] for H heads that each draw a dropout mask of their own.
        key: Decides the dropout mask. None means no dropout.
        dropout: The share of entries to drop.
        fused: False takes all the sparse entries at once, with a plain gather and scatter.

    Examples:
        >>> graph = gnnjax.graph.sparsify(gnnjax.make_graph(np.eye(3), [0], [1]))
        >>> print(gnnjax.ops.project(graph.nodes, np.array([[1.0], [2.0], [3.0]]))[:, 0])
        [1. 2. 3.]
    """
    check_array("features", features, "floating-point", N=None, F=None)
    check_rows("kernel", kernel, F=features.shape[1])
    if kernel.ndim not in (2, 3):
        raise ValueError(f"kernel must have shape [F, D] or [F, H, D], got {list(kernel.shape)}")
    check_rate("dropout", dropout)
    key = key if is_nonzero(dropout) else None
    num_nodes, width = features.shape
    dtype = sum_dtype(features, kernel)
    heads = kernel.shape[1] if kernel.ndim == 3 else 1
    by_head = jnp.asarray(kernel, dtype).reshape(width, heads, kernel.shape[-1])
    if isinstance(features, SparseFeatures):
        draws = None if key is None else Draws.of(key, dropout, dtype)
        projected = _project_sparse(features, features._layout, by_head, draws, fused)
    elif key is None or heads == 1:
        rows = jnp.asarray(features, dtype)
        rows = rows if key is None else rows * factors(key, dropout, rows.shape, dtype)
        matrix = by_head.reshape(width, math.prod(kernel.shape[1:]))
        projected = jnp.dot(rows, matrix, precision="highest")
    else:
        rows = factors(key, dropout, (num_nodes, heads, width), dtype).swapaxes(0, 1)
        rows *= jnp.asarray(features, dtype)[None]
        projected = jnp.einsum("hnf,fhd->nhd", rows, by_head, precision="highest")
    projected = projected.reshape(num_nodes, *kernel.shape[1:])
    return projected.astype(jax.dtypes.canonicalize_dtype(features.dtype))


@partial(jax.jit, static_argnames="fused")
def _project_sparse(
    features: SparseFeatures, layout: Any, kernel: jax.Array, draws: Draws | None, fused: bool
) -> jax.Array:
    """Propagation on the bipartite graph that links each feature to the nodes that have it."""
    (num_nodes, width), heads = features.shape, kernel.shape[1]
    rows = features.rows() if layout is None else _rows_by_search(features)
    columns = jnp.asarray(features.columns, jnp.int32)
    weights = features.values.astype(kernel.dtype)[:, None]
    if draws is not None:
        slots = columns[:, None] + width * jnp.arange(heads, dtype=jnp.int32)[None]
        weights *= draws.factors(rows[:, None], slots)

    def weighted(rows: Inputs) -> jax.Array:
        return rows.edge["weight"][..., None] * rows.sender["kernel"]

    inputs = NO_INPUTS.plus(sender={"kernel": kernel}, edge={"weight": weights})
    edges = Edges(columns, rows, layout=layout)
    return fold(edges, weighted, inputs, Place.RECEIVER, num_nodes, fused=fused)


def _rows_by_search(features: SparseFeatures) -> jax.Array:
    """`features.rows()` without the scatter that is in `jnp.repeat`."""
    entries, ends = jnp.arange(features.values.shape[0]), jnp.cumsum(features.counts)
    rows = jnp.searchsorted(ends, entries, side="right", method="scan_unrolled")
    return jnp.minimum(rows, features.shape[0] - 1).astype(jnp.int32)
