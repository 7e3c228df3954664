"""The nodes most intimate with each target, and their hops: by inverse or by push, in threads."""

import dataclasses
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.csgraph
from tqdm.auto import tqdm

from gnnjax.graph_bert import _search

# The most nodes in a connected component that each method inverts.
_MOST_INVERTED = {"auto": 1_000, "exact": 10_000, "push": 0}
_PACK = 128  # small components are inverted together, about this many nodes at a time
_BLOCK = 1024  # targets that a thread takes at a time


@dataclasses.dataclass
class Search:
    """Fills `ids`, `scores` and `hops`, each [targets, K + 1]. An unfilled slot has hops of -1."""

    matrix: scipy.sparse.csr_array
    targets: np.ndarray
    size: int
    teleport: float
    tolerance: float

    def __post_init__(self) -> None:
        self.ids = np.repeat(self.targets[:, None], self.size + 1, axis=1)
        self.scores = np.zeros(self.ids.shape, np.float32)
        self.hops = np.zeros(self.ids.shape, np.int32)
        self._thread = threading.local()

    def run(self, method: str, progress: bool) -> None:
        jobs = list(self._plan(method))
        transposed = self.matrix.tocsc()
        self._outgoing = (transposed.indptr, transposed.indices)
        del transposed
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        bar = tqdm(total=len(self.targets), unit="node", disable=not progress, leave=False, delay=1)
        with bar, ThreadPoolExecutor(cores) as pool:
            for done in pool.map(lambda job: self._work(*job), jobs):
                bar.update(done)

    def _plan(self, method: str) -> Iterator[tuple[Callable, np.ndarray]]:
        """Jobs: a way to choose, and the rows it serves."""
        _, component = scipy.sparse.csgraph.connected_components(self.matrix, directed=False)
        sizes = np.bincount(component)
        inverted = sizes <= _MOST_INVERTED[method]
        by_inverse = inverted[component[self.targets]]
        if method == "exact" and not by_inverse.all():
            raise ValueError(
                f"method='exact' inverts a dense matrix, and a connected component of "
                f"{sizes[component[self.targets]].max():,} nodes is too large for that (the limit "
                f"is {_MOST_INVERTED['exact']:,}); use method='push' with a small tolerance"
            )
        pushed = np.flatnonzero(~by_inverse)
        for start in range(0, len(pushed), _BLOCK):
            yield self._push, pushed[start : start + _BLOCK]

        wanted = np.zeros(len(sizes), bool)
        wanted[component[self.targets[by_inverse]]] = True
        pack = (np.cumsum(sizes * wanted) // _PACK)[component]
        nodes, rows = np.flatnonzero(wanted[component]), np.flatnonzero(by_inverse)
        for members, served in zip(
            _groups(nodes, pack[nodes]), _groups(rows, pack[self.targets[rows]]), strict=True
        ):
            yield partial(self._invert, members), served

    def _work(self, choose: Callable, rows: np.ndarray) -> int:
        ids, hops = self.ids[rows], self.hops[rows]
        scores = np.zeros(ids.shape)
        choose(ids, scores)
        incoming = (self.matrix.indptr, self.matrix.indices)
        marks, more_marks, queue, other_queue = self._scratch()[:4]
        scratch = (marks, queue, more_marks, other_queue)
        _search.count_hops(incoming, self._outgoing, scratch, ids, hops)
        self.ids[rows], self.scores[rows] = ids, scores
        self.hops[rows] = np.where(scores > 0, hops, -1)
        return len(rows)

    def _push(self, ids: np.ndarray, scores: np.ndarray) -> None:
        incoming = (self.matrix.indptr, self.matrix.indices, self.matrix.data)
        _search.push(incoming, self.teleport, self.tolerance, self._scratch()[1:], ids, scores)

    def _invert(self, nodes: np.ndarray, ids: np.ndarray, scores: np.ndarray) -> None:
        system = (self.matrix[nodes][:, nodes] * (self.teleport - 1)).toarray()
        system[np.diag_indices_from(system)] += 1
        inverse = scipy.linalg.inv(system, overwrite_a=True, check_finite=False)
        rows = inverse[np.searchsorted(nodes, ids[:, 0])]
        _search.choose(rows, nodes.astype(np.int32), ids, scores)
        scores *= self.teleport

    def _scratch(self) -> tuple[np.ndarray, ...]:
        if not hasattr(self._thread, "arrays"):
            dtypes = [np.int32] * 4 + [np.float64] * 3
            self._thread.arrays = tuple(np.empty(self.matrix.shape[0], each) for each in dtypes)
            for marks in self._thread.arrays[:2]:
                marks[:] = -1
        return self._thread.arrays


def _groups(values: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    if len(values) == 0:
        return []
    order = np.argsort(keys, kind="stable")
    return np.split(values[order], np.flatnonzero(np.diff(keys[order])) + 1)
