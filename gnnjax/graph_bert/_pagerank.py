"""Each target's top nodes by personalised PageRank, and their hop distances.

The scores come from a matrix inverse or from local push, and are computed in threads.
"""

import dataclasses
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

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
_SHORTEST_HEAD = 32
_SMALLEST_HUB = 256  # senders; a node with fewer is cheap enough to push through
_HUB_OVER_MEAN = 16  # and a hub has this many times the mean number
_TAIL_OVER_DEGREE = 2  # or over an even share of all the edges, so that memory stays linear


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
        self._head = max(_SHORTEST_HEAD, 2 * self.size + 2)
        self._hubs = self._hubs_of([], [])

    def run(self, method: str, progress: bool) -> None:
        _, component = scipy.sparse.csgraph.connected_components(self.matrix, directed=False)
        jobs = list(self._plan(method, component))
        pushed = np.bincount(component) > _MOST_INVERTED[method]
        pushed &= np.isin(np.arange(len(pushed)), component[self.targets])
        self._outgoing = _list_receivers(self.matrix)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        bar = tqdm(total=len(self.targets), unit="node", disable=not progress, leave=False, delay=1)
        with bar, ThreadPoolExecutor(cores) as pool:
            mean = self.matrix.nnz / max(len(component), 1)
            fewest = max(_SMALLEST_HUB, 2 * self._head, _HUB_OVER_MEAN * mean)
            hubs = np.flatnonzero((np.diff(self.matrix.indptr) > fewest) & pushed[component])
            row_of = partial(self._row_of_hub, share=self.matrix.nnz // max(len(hubs), 1))
            self._hubs = self._hubs_of(hubs, list(pool.map(row_of, hubs)))
            for done in pool.map(lambda job: self._work(*job), jobs):
                bar.update(done)

    def _plan(self, method: str, component: np.ndarray) -> Iterator[tuple[Callable, np.ndarray]]:
        """Jobs: a way to choose, and the rows it serves."""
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
        ids = self.ids[rows]
        scores = np.zeros(ids.shape)
        choose(ids, scores)
        self.ids[rows], self.scores[rows] = ids, scores
        self.hops[rows] = np.where(scores > 0, self._count_hops(ids), -1)
        return len(rows)

    def _count_hops(self, ids: np.ndarray) -> np.ndarray:
        incoming, hops = (self.matrix.indptr, self.matrix.indices), np.zeros(ids.shape, np.int32)
        _search.count_hops(incoming, self._outgoing, self._hubs, self._scratch()[:4], ids, hops)
        return hops

    def _push(self, ids: np.ndarray, scores: np.ndarray) -> int:
        incoming = (self.matrix.indptr, self.matrix.indices, self.matrix.data)
        settings = (self._hubs, self.teleport, self.tolerance)
        return _search.push(incoming, *settings, self._scratch()[1:], ids, scores)

    def _row_of_hub(self, hub: int, share: int) -> tuple[np.ndarray, ...]:
        """The ids, scores and hops of its head, and the ids and scores of its tail."""
        best = np.full((1, self.size + 1), hub, np.int32)
        seen = self._push(best, np.zeros(best.shape))
        nodes, found = self._scratch()[2][:seen], self._scratch()[5][:seen]
        ids, scores = np.full((1, self._head), hub, np.int32), np.zeros((1, self._head))
        _search.choose(found[None], nodes, ids, scores)
        rest = ~np.isin(nodes, ids)
        room = _TAIL_OVER_DEGREE * max(self.matrix.indptr[hub + 1] - self.matrix.indptr[hub], share)
        if seen > room:
            rest &= found >= np.partition(found, -room)[-room]
        nodes, found = nodes[rest], found[rest]
        order = np.argsort(nodes)[: 2 * room]  # which only ties exceed
        return ids, scores, self._count_hops(ids), nodes[order], found[order]

    def _hubs_of(self, hubs: Any, rows: list[tuple[np.ndarray, ...]]) -> _search.Hubs:
        index = np.full(self.matrix.shape[0], -1, np.int32)
        index[hubs] = np.arange(len(hubs))
        heads = [np.zeros((0, self._head), each) for each in (np.int32, np.float64, np.int32)]
        none = (*heads, np.zeros(0, np.int32), np.zeros(0))
        *heads, tail_ids, tail_scores = map(np.concatenate, zip(none, *rows, strict=True))
        starts = np.cumsum([0, *(len(row[-1]) for row in rows)])
        return _search.Hubs(index, *heads, starts, tail_ids, tail_scores)  # type: ignore[call-arg]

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


def count_hops(matrix: scipy.sparse.csr_array, ids: np.ndarray) -> np.ndarray:
    """Counts the fewest edges from each of `ids` [B, T] to the first of its row, or gives -1."""
    # Only its scratch arrays and its empty set of hubs are used, so the settings do not matter.
    search = Search(matrix, ids[:0, 0], size=0, teleport=1.0, tolerance=1.0)
    search._outgoing = _list_receivers(matrix)
    return search._count_hops(ids)


def _list_receivers(matrix: scipy.sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Lists each node's receivers, as the row starts and the indices of a CSR matrix."""
    pattern = (np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr)
    transposed = scipy.sparse.csr_array(pattern, shape=matrix.shape).tocsc()
    return transposed.indptr, transposed.indices


def _groups(values: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    if len(values) == 0:
        return []
    order = np.argsort(keys, kind="stable")
    return np.split(values[order], np.flatnonzero(np.diff(keys[order])) + 1)
