"""Scores of links from the graph alone. A model is worth training if it beats them."""

import jraph
import numpy as np
import scipy.sparse

from gnnjax.graph._structure import adjacency, normalized_adjacency

_PAIRS_PER_BLOCK = 2000  # a hub's row is copied for each of its pairs


class PathHeuristic:
    """Scores a pair by the short paths between its nodes, as a product of three sparse matrices.

    Adamic-Adar is A W A, with W = 1 / log(degree). In a bipartite graph no two linked nodes share
    a neighbour, so there it is the three-step walk A S S, with S = D^-1/2 A D^-1/2 (Shen et al.,
    2021).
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
            self.middle = scipy.sparse.diags_array(1 / np.log(degrees.clip(2)))
            self.last = self.first

    def score_pairs(self, pairs: np.ndarray) -> np.ndarray:
        """Returns the scores [M, 1] of the pairs [M, 2]."""
        scores = []
        for block in np.array_split(pairs, 1 + len(pairs) // _PAIRS_PER_BLOCK):
            paths = (self.first[block[:, 0]] @ self.middle) * self.last[block[:, 1]]
            scores.append(paths.sum(axis=1))
        return np.concatenate(scores)[:, None]

    def score_all_pairs(self, nodes: np.ndarray, partners: np.ndarray) -> np.ndarray:
        """Returns the scores [A, B] of each of the nodes with each of the partners."""
        return (self.first[nodes] @ self.middle @ self.last).toarray()[:, partners]
