"""Scores of links from the graph alone. A model is worth training if it beats them."""

import jraph
import numpy as np
import scipy.sparse

from gnnjax.graph._structure import adjacency, normalized_adjacency

# How many entries the rows of one block may have. Two steps from a node may reach every other, so
# a block of a fixed number of rows would grow with the graph.
_ENTRIES_PER_BLOCK = 2**22


class PathHeuristic:
    """Scores a pair by the short paths between its nodes, as a product of three sparse matrices.

    Adamic-Adar is A W A, with W = 1 / log(degree). In a bipartite graph no two linked nodes share
    a neighbour, so there it is the three-step walk A S S, with S = D^-1/2 A D^-1/2 (Shen et al.,
    2021). All three are symmetric, so the paths can be followed from whichever endpoint has fewer
    nodes.
    """

    def __init__(self, graph: jraph.GraphsTuple, bipartite: bool) -> None:
        self.first = adjacency(graph)
        if bipartite:
            self.name = "a three-step walk"
            self.middle = normalized_adjacency(graph)
            self.last = self.middle
        else:
            self.name = "Adamic-Adar"
            degrees = self.first.sum(axis=1)
            self.middle = scipy.sparse.diags_array(1 / np.log(degrees.clip(2))).tocsr()
            self.last = self.first

    def score_pairs(self, pairs: np.ndarray) -> np.ndarray:
        """Returns the scores [M, 1] of the pairs [M, 2]."""
        starts, ends = pairs.T
        near, far = self.first, self.last
        if len(np.unique(ends)) < len(np.unique(starts)):
            starts, ends = ends, starts
            near, far = far, near

        order = np.argsort(starts, kind="stable")  # so that a block's pairs share their starts
        sizes = self._bound_two_steps()[starts] + np.diff(far.indptr)[ends]
        scores = np.zeros(len(pairs))
        for block in _split_by_size(order, sizes[order]):
            distinct, slots = np.unique(starts[block], return_inverse=True)
            two_steps = near[distinct] @ self.middle
            two_steps.sort_indices()  # once, and not in each copy of a row
            scores[block] = (two_steps[slots] * far[ends[block]]).sum(axis=1)
        return scores[:, None]

    def score_all_pairs(self, nodes: np.ndarray, partners: np.ndarray) -> np.ndarray:
        """Returns the scores [A, B] of each of the nodes with each of the partners."""
        if len(partners) < len(nodes):
            return self._follow_paths(self.last, partners, self.first, nodes).T
        return self._follow_paths(self.first, nodes, self.last, partners)

    def _follow_paths(
        self,
        near: scipy.sparse.csr_array,
        starts: np.ndarray,
        far: scipy.sparse.csr_array,
        ends: np.ndarray,
    ) -> np.ndarray:
        """Returns the rows `starts` and the columns `ends` of the product near @ middle @ far."""
        to_ends = far[ends].T.tocsr()
        scores = np.zeros((len(starts), len(ends)), self.middle.dtype)
        for block in _split_by_size(np.arange(len(starts)), self._bound_two_steps()[starts]):
            scores[block] = (near[starts[block]] @ self.middle @ to_ends).toarray()
        return scores

    def _bound_two_steps(self) -> np.ndarray:
        """Returns for each node the most entries that its row of the first two steps can have."""
        reached = self.first @ np.diff(self.middle.indptr).astype(np.float32)
        return reached.clip(max=self.first.shape[0]).astype(np.int64)


def _split_by_size(items: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    """Returns the items in consecutive blocks, whose `sizes` total about `_ENTRIES_PER_BLOCK`."""
    block_of_item = np.cumsum(sizes) // _ENTRIES_PER_BLOCK
    return np.split(items, 1 + np.flatnonzero(np.diff(block_of_item)))
