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
from gnnjax.ops._fold import fold
from gnnjax.ops._inputs import NO_INPUTS, Inputs
from gnnjax.ops._kernels import has_native
from gnnjax.ops._kernels.edge_pass import Edges, Place
from gnnjax.ops._store import store


def project(
    features: Float[Tensor, "N F"] | SparseFeatures,
    kernel: Float[Tensor, "F *H D"],
    *,
    key: jax.Array | None = None,
    dropout: Scalar = 0.0,
    fused: bool = True,
) -> Float[Array, "N *H D"]:
    """Applies dropout to dense or sparse node features, and then computes `features @ kernel`.

    With sparse features the cost is proportional to the number of stored entries, and a given key
    drops the same entries as it would in the dense array. The product uses full float32 precision
    on every device.

    Args:
        features: Node features `[N, F]`, as an array or as `graph.SparseFeatures`.
        kernel: The weights `[F, D]`; or `[F, H, D]` for `H` heads, each with its own dropout mask.
        key: The random key for dropout. None turns dropout off.
        dropout: The dropout rate on the features.
        fused: If False, all sparse entries are processed at once with a plain gather and scatter,
            in place of the fused kernel.

    Returns:
        A dense array `[N, D]` or `[N, H, D]`, with the dtype of `features`.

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
    if not is_nonzero(dropout):
        key = None
    num_nodes, width = features.shape
    dtype = sum_dtype(features, kernel)
    heads = kernel.shape[1] if kernel.ndim == 3 else 1
    by_head = jnp.asarray(kernel, dtype).reshape(width, heads, kernel.shape[-1])
    draws = None if key is None else Draws.from_key(key, dropout, dtype)
    if isinstance(features, SparseFeatures):
        projected = _project_sparse(features, features._layout, by_head, draws, fused)
    elif draws is None or heads == 1:
        # There is at most one mask, so one matrix product serves all the heads.
        rows = jnp.asarray(features, dtype)
        if key is not None:
            rows = rows * factors(key, dropout, rows.shape, dtype)
        matrix = by_head.reshape(width, math.prod(kernel.shape[1:]))
        projected = jnp.dot(rows, matrix, precision="highest")
    else:
        projected = _project_by_head(jnp.asarray(features, dtype), by_head, draws, fused)
    projected = projected.reshape(num_nodes, *kernel.shape[1:])
    return projected.astype(jax.dtypes.canonicalize_dtype(features.dtype))


# The flow analysis knows the next two functions by their names.
@partial(jax.jit, static_argnames="fused")
def _project_sparse(
    features: SparseFeatures, layout: Any, kernel: jax.Array, draws: Draws | None, fused: bool
) -> jax.Array:
    """Projects sparse features, by propagating from each feature to the nodes that have it.

    Features [N, F] and a `kernel` [F, H, D] give [N, H, D]. `layout` holds the features' entries
    sorted as edges, or is None. `draws` gives each head a dropout mask, or is None for no dropout.
    """
    if layout is None:
        rows = features.rows()
        is_fresh = None
    else:
        rows = _find_rows_by_search(features)
        is_fresh = features._checksum(jnp) == layout.checksum
    columns = jnp.asarray(features.columns, jnp.int32)
    edges = Edges(columns, rows, layout=layout, is_layout_fresh=is_fresh)
    return _sum_over_entries(edges, features.values, features.shape[0], kernel, draws, fused)


@partial(jax.jit, static_argnames="fused")
def _project_by_head(
    features: jax.Array, kernel: jax.Array, draws: Draws, fused: bool
) -> jax.Array:
    """Projects dense features with a dropout mask for each head.

    `features` [N, F] and `kernel` [F, H, D] give [N, H, D]. `fused` allows the native CPU kernel.
    """
    num_nodes, width = features.shape
    heads = kernel.shape[1]

    def by_product(features: jax.Array, kernel: jax.Array) -> jax.Array:
        """Masks a copy of the features for each head, and multiplies matrices."""
        columns = jnp.arange(heads * width).reshape(heads, 1, width)
        rows = draws.factors(jnp.arange(num_nodes)[None, :, None], columns) * features[None]
        return jnp.einsum("hnf,fhd->nhd", rows, kernel, precision="highest")

    def by_entry(features: jax.Array, kernel: jax.Array) -> jax.Array:
        """Takes each entry as an edge, so the native kernel draws the masks and stores none."""
        rows, columns = jnp.indices(features.shape, jnp.int32).reshape(2, -1)
        edges = Edges(columns, rows, complete=(width, num_nodes))
        return _sum_over_entries(edges, features.ravel(), num_nodes, kernel, draws, fused)

    fits_int32 = isinstance(features.size, int) and 0 < features.size < 2**31
    if fused and fits_int32 and jax.default_backend() == "cpu" and has_native():
        return jax.lax.platform_dependent(features, kernel, cpu=by_entry, default=by_product)
    return by_product(features, kernel)


def _sum_over_entries(
    edges: Edges,
    values: Tensor,
    num_nodes: int,
    kernel: jax.Array,
    draws: Draws | None,
    fused: bool,
) -> jax.Array:
    """Multiplies a matrix by `kernel`, given its entries as edges from columns to rows.

    The matrix is [num_nodes, F], with an entry of `values` for each edge. With `kernel` [F, H, D]
    the result is [num_nodes, H, D]. `draws` gives each head a dropout mask, or is None for none.
    """
    width, heads, _ = kernel.shape
    inputs = NO_INPUTS.plus(sender={"kernel": kernel}, edge={"value": values.astype(kernel.dtype)})
    if draws is not None:
        # Each head has columns of its own in the mask. Rows and columns are hashed once each.
        columns = jnp.arange(heads * width).reshape(heads, width).T
        inputs = inputs.plus(
            sender={"hash": draws.hash_columns(columns)},
            receiver={"hash": draws.hash_rows(jnp.arange(num_nodes))},
            shared={"draws": draws},
        )

    def weigh(rows: Inputs) -> jax.Array:
        """Multiplies each entry, after dropout, by its column's row of the kernel."""
        weights = rows.edge["value"][:, None]
        if "draws" in rows.shared:
            hashes = (rows.receiver["hash"][:, None], rows.sender["hash"])
            weights *= store(rows.shared["draws"].factors_from_hashes(*hashes))
        return weights[..., None] * rows.sender["kernel"]

    return fold(edges, weigh, inputs, Place.RECEIVER, num_nodes, fused=fused)


def _find_rows_by_search(features: SparseFeatures) -> jax.Array:
    """Computes `features.rows()` without the scatter that is in `jnp.repeat`.

    That is each stored entry's row, as int32. Entries beyond the rows' counts get the last row.
    """
    entries = jnp.arange(features.values.shape[0])
    row_ends = jnp.cumsum(features.counts)
    rows = jnp.searchsorted(row_ends, entries, side="right", method="scan_unrolled")
    return jnp.minimum(rows, features.shape[0] - 1).astype(jnp.int32)
