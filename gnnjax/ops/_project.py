"""The linear map of node features, dense or sparse."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gnnjax._arrays import Scalar, Tensor, check_array, check_rows, sum_dtype
from gnnjax.graph import SparseFeatures
from gnnjax.ops._dropout import check_rate, drop, factors, factors_at, is_nonzero
from gnnjax.ops._propagate import weighted_sum
from gnnjax.ops._ring import Edges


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
    same entries as it does of the dense array.

    Args:
        features: A row for each node.
        kernel: [F, D], or [F, H, D] for H heads that each draw a dropout mask of their own.
        key: None means no dropout.
        dropout: The share of entries to drop.
        fused: Work in blocks of sparse entries. Pass False for forward-mode derivatives.

    Example:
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
    projected = project_wide(features, jnp.asarray(kernel), key, dropout, fused)
    return projected.astype(jax.dtypes.canonicalize_dtype(features.dtype))


def project_wide(
    features: Tensor | SparseFeatures,
    kernel: jax.Array,
    key: jax.Array | None,
    rate: Scalar,
    fused: bool,
) -> jax.Array:
    """`project` without its checks, in the summing dtype."""
    num_nodes, width = features.shape
    dtype = sum_dtype(features, kernel)
    heads = kernel.shape[1] if kernel.ndim == 3 else 1
    by_head = kernel.astype(dtype).reshape(width, heads, kernel.shape[-1])
    if isinstance(features, SparseFeatures):
        projected = _project_sparse(features, by_head, key, rate, fused)
    elif key is None or heads == 1:
        matrix = by_head.reshape(width, math.prod(kernel.shape[1:]))
        projected = drop(key, rate, jnp.asarray(features, dtype)) @ matrix
    else:
        kept = factors(key, rate, (num_nodes, heads, width), dtype).swapaxes(0, 1)
        projected = jnp.einsum("hnf,fhd->nhd", kept * jnp.asarray(features, dtype)[None], by_head)
    return projected.reshape(num_nodes, *kernel.shape[1:])


def _project_sparse(
    features: SparseFeatures, kernel: jax.Array, key: jax.Array | None, rate: Scalar, fused: bool
) -> jax.Array:
    """Propagation on the bipartite graph that links each feature to the nodes that have it."""
    width, heads, _ = kernel.shape
    rows, columns = features.rows(), jnp.asarray(features.columns, jnp.int32)
    weights = jnp.asarray(features.values, kernel.dtype)
    if key is not None:
        slots = columns[:, None] + width * jnp.arange(heads, dtype=jnp.int32)[None]
        weights = weights[:, None] * factors_at(key, rate, rows[:, None], slots, kernel.dtype)
    return weighted_sum(kernel, weights, Edges(columns, rows), features.shape[0], fused)
