"""A score for each head of each node."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gnnjax._arrays import Tensor, check_array, sum_dtype
from gnnjax.ops._fold import map_rows


def dot_by_head(
    rows: Float[Tensor, "N H D"], vectors: Sequence[Float[Tensor, "H D"]]
) -> list[Float[Array, "N H"]]:
    """Computes the dot product of each node's heads with one vector per head, as GAT's scores do.

    It equals `[(rows * vector).sum(-1) for vector in vectors]`, but reads `rows` only once and is
    faster on a CPU.

    Args:
        rows: Node features `[N, H, D]`, for `H` heads of width `D`.
        vectors: A sequence of arrays `[H, D]`.

    Returns:
        A list with an array `[N, H]` for each of `vectors`.

    Examples:
        >>> print(gnnjax.ops.dot_by_head(np.ones((1, 2, 3)), [np.arange(6.0).reshape(2, 3)])[0])
        [[ 3. 12.]]
    """
    check_array("rows", rows, "floating-point", N=None, H=None, D=None)
    for index, vector in enumerate(vectors):
        check_array(f"vectors[{index}]", vector, "floating-point", H=rows.shape[1], D=rows.shape[2])
    dtype = sum_dtype(rows, *vectors)
    products = _dot_by_head(jnp.asarray(rows, dtype), jnp.asarray(vectors, dtype))
    return [product.astype(jax.dtypes.canonicalize_dtype(rows.dtype)) for product in products]


@jax.custom_jvp
def _dot_by_head(rows: jax.Array, vectors: jax.Array) -> list[jax.Array]:
    """Computes `dot_by_head` for stacked vectors, in one pass over the rows."""
    return map_rows(_multiply_and_sum, rows, vectors)


@_dot_by_head.defjvp
def _dot_by_head_jvp(primals: tuple, tangents: tuple) -> tuple[list, list]:
    """Differentiates `_dot_by_head`, so that the gradient of the rows is never stored alone."""
    rows, vectors = primals
    d_rows, d_vectors = tangents
    # This term's transpose is a plain product, which XLA fuses into the rows' other gradients.
    by_rows = _multiply_and_sum(d_rows, vectors)
    by_vectors = map_rows(_multiply_and_sum, rows, d_vectors)
    return _dot_by_head(rows, vectors), jax.tree.map(jnp.add, by_rows, by_vectors)


def _multiply_and_sum(rows: jax.Array, vectors: jax.Array) -> list[jax.Array]:
    """Computes the products of some rows with each of the stacked vectors."""
    return [(rows * vector[None]).sum(-1) for vector in vectors]
