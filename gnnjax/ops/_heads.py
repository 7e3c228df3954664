"""A score for each head of each node."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from gnnjax._arrays import Tensor, check_array, sum_dtype


def dot_by_head(
    rows: Float[Tensor, "N H D"], vectors: Sequence[Float[Tensor, "H D"]]
) -> list[Float[Array, "N H"]]:
    """`(rows * vector).sum(-1)` for each of `vectors`, in the way that suits the device.

    Args:
        rows: H heads of width D for each node.
        vectors: Each has a vector for each head. They share one pass over `rows`.

    Examples:
        >>> print(gnnjax.ops.dot_by_head(np.ones((1, 2, 3)), [np.arange(6.0).reshape(2, 3)])[0])
        [[ 3. 12.]]
    """
    check_array("rows", rows, "floating-point", N=None, H=None, D=None)
    for index, vector in enumerate(vectors):
        check_array(f"vectors[{index}]", vector, "floating-point", H=rows.shape[1], D=rows.shape[2])
    wide = (jnp.asarray(x, sum_dtype(rows, *vectors)) for x in (rows, vectors))
    products = lax.platform_dependent(*wide, cpu=_as_one_product, default=_as_sums)
    return [each.astype(jax.dtypes.canonicalize_dtype(rows.dtype)) for each in products]


def _as_sums(rows: jax.Array, vectors: jax.Array) -> list[jax.Array]:
    return [(rows * vector[None]).sum(-1) for vector in vectors]


def _as_one_product(rows: jax.Array, vectors: jax.Array) -> list[jax.Array]:
    """With a block-diagonal matrix, since XLA's CPU backend is slow to sum a short last axis."""
    count, heads, width = vectors.shape
    matrix = jnp.einsum(
        "khd,hg->hdkg", vectors, jnp.eye(heads, dtype=rows.dtype), precision="highest"
    )
    flat = rows.reshape(rows.shape[0], heads * width)
    products = jnp.dot(flat, matrix.reshape(heads * width, count * heads), precision="highest")
    return list(jnp.split(products, count, axis=1))
