"""Taking some rows of a graph's features on the host, in a shape that does not depend on which."""

import math
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax.graph._sparse import SparseFeatures, is_sparse

_XLA_ALIGNMENT = 64  # bytes


class Rows:
    """Reads from `graph.nodes`: an array, sparse features, or a pytree of them."""

    def __init__(self, features: Any) -> None:
        tables, self._structure = jax.tree.flatten(features, is_leaf=is_sparse)
        self._tables = [_SparseRows(t) if is_sparse(t) else np.asarray(t) for t in tables]

    def take(self, nodes: np.ndarray, size: int, entries: int | None = None) -> Any:
        """Those rows and zeros after them, `size` in all.

        Sparse features get room for `entries`, or else for the fullest `size` rows.
        """
        return jax.tree.unflatten(
            self._structure,
            [
                table.take(nodes, size, entries)
                if isinstance(table, _SparseRows)
                else _take(table, nodes, size)
                for table in self._tables
            ],
        )

    def entries(self, nodes: np.ndarray) -> int:
        sparse = [table for table in self._tables if isinstance(table, _SparseRows)]
        return max((int(table.features.counts[nodes].sum()) for table in sparse), default=0)


class _SparseRows:
    def __init__(self, features: SparseFeatures) -> None:
        self.features = jax.tree.map(np.asarray, features)
        counts = self.features.counts
        self.starts = np.cumsum(counts) - counts
        self.fullest = np.concatenate([[0], np.cumsum(np.sort(counts)[::-1])])

    def take(self, nodes: np.ndarray, size: int, room: int | None) -> SparseFeatures:
        room = int(self.fullest[min(size, len(self.starts))]) if room is None else room
        counts = self.features.counts[nodes]
        entries = ranges(self.starts[nodes], counts)
        values, columns = (
            extend(table[entries], room) for table in (self.features.values, self.features.columns)
        )
        return SparseFeatures(values, columns, extend(counts, size), self.features.width)


def select_graphs(graph: jraph.GraphsTuple, chosen: np.ndarray) -> jraph.GraphsTuple:
    """The graphs of a batch that are true in `chosen` [G], without their globals."""
    nodes, edges = (np.repeat(chosen, counts) for counts in (graph.n_node, graph.n_edge))
    reader, kept, renumbered = Rows(graph.nodes), np.flatnonzero(nodes), np.cumsum(nodes) - 1
    return jraph.GraphsTuple(
        nodes=reader.take(kept, len(kept), reader.entries(kept)),
        edges=jax.tree.map(lambda table: table[edges], graph.edges),
        senders=renumbered[graph.senders[edges]].astype(np.int32),
        receivers=renumbered[graph.receivers[edges]].astype(np.int32),
        globals=None,
        n_node=graph.n_node[chosen],
        n_edge=graph.n_edge[chosen],
    )


def _take(table: np.ndarray, nodes: np.ndarray, size: int) -> np.ndarray:
    would_copy_all = not (table.flags.c_contiguous and table.flags.aligned)  # in `np.take`
    if would_copy_all or table.dtype.hasobject:
        return extend(table[nodes], size)
    rows = _allocate_aligned((size, *table.shape[1:]), table.dtype)
    rows[len(nodes) :] = 0
    np.take(table, nodes, axis=0, out=rows[: len(nodes)], mode="wrap")  # "raise" fills a buffer
    return rows


def _allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Returns an uninitialised array that JAX can use on a CPU without copying it."""
    num_bytes = math.prod(shape) * dtype.itemsize
    memory = np.empty(num_bytes + _XLA_ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _XLA_ALIGNMENT
    return memory[start : start + num_bytes].view(dtype).reshape(shape)


def extend(table: np.ndarray, rows: int) -> np.ndarray:
    """`table` with zeros after it."""
    longer = np.zeros((rows, *table.shape[1:]), table.dtype)
    longer[: len(table)] = table
    return longer


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The concatenation of arange(start, start + count) for each pair."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
