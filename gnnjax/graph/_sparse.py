"""Node features stored by their non-zero entries."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from gnnjax._arrays import Tensor
from gnnjax.graph._layout import checksum


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseFeatures:
    """A sparse matrix of node features `[N, F]`, which stores only the non-zero entries.

    `sparsify` makes one, and so does `make_graph` from a SciPy sparse matrix. The models and
    `ops.project` accept it in place of a dense array.

    The format is CSR with row lengths instead of row offsets, so `jraph.batch` and
    `jraph.pad_with_graphs` work on it. `jraph.unbatch` does not.

    Attributes:
        values: The stored entries, row after row. Zeros may follow the last row as padding.
        columns: The column index of each stored entry.
        counts: The number of stored entries in each row, `[N]`.
        width: The number of columns, `F`.
    """

    values: Tensor
    columns: Tensor
    counts: Tensor
    width: int = dataclasses.field(metadata={"static": True})

    # A prepared graph sets this and carries it. It is no field, so changed features have none.
    _layout = None

    @property
    def shape(self) -> tuple[int, int]:
        """The shape `(N, F)` of the equivalent dense array."""
        return self.counts.shape[-1], self.width

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the values."""
        return self.values.dtype

    def astype(self, dtype: Any) -> "SparseFeatures":
        """Returns the same features with their values cast to `dtype`."""
        return dataclasses.replace(self, values=self.values.astype(dtype))._with_layout(
            self._layout
        )

    def rows(self) -> jax.Array:
        """Returns the row index of each stored entry."""
        nodes = jnp.arange(self.shape[0], dtype=jnp.int32)
        return jnp.repeat(nodes, self.counts, total_repeat_length=len(self.values))

    def _checksum(self, xp: Any) -> Any:
        return checksum(self.columns, self.columns, xp) ^ checksum(self.counts, self.counts, xp)

    def _with_layout(self, layout: Any) -> "SparseFeatures":
        features = dataclasses.replace(self)
        object.__setattr__(features, "_layout", layout)
        return features


def is_sparse(table: Any) -> bool:
    return isinstance(table, SparseFeatures)


def to_matrix(features: Any) -> Any:
    """A SciPy CSR array if the features are sparse, and else a NumPy array."""
    if not isinstance(features, SparseFeatures):
        return np.asarray(features)
    starts = np.concatenate([[0], np.cumsum(features.counts)])
    values, columns = (np.asarray(x)[: starts[-1]] for x in (features.values, features.columns))
    values = values.astype(np.float32 if values.itemsize < 4 else values.dtype, copy=False)
    return scipy.sparse.csr_array((values, columns, starts), shape=features.shape)


def as_stored(matrix: Any) -> Any:
    """The inverse of `to_matrix`."""
    return from_matrix(matrix) if scipy.sparse.issparse(matrix) else matrix


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else np.asarray(matrix)


def from_matrix(matrix: Any) -> SparseFeatures:
    """From a dense array or any SciPy sparse matrix."""
    if scipy.sparse.issparse(matrix):
        csr = scipy.sparse.csr_array(matrix, copy=True)
        csr.sum_duplicates()
        values, columns, counts = csr.data, csr.indices, np.diff(csr.indptr)
    else:  # not through SciPy, which has no half-precision types
        rows, columns = np.nonzero(matrix)
        values, counts = matrix[rows, columns], np.bincount(rows, minlength=len(matrix))
    return SparseFeatures(
        values, columns.astype(np.int32), counts.astype(np.int32), int(matrix.shape[1])
    )
