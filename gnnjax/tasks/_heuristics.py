"""What the graph alone predicts, with no learning. A model is worth training if it beats these."""

import jraph
import numpy as np
import scipy.sparse

from gnnjax.graph._structure import adjacency, normalized_adjacency

_ROUNDS, _SPREAD = 30, 0.8


def label_propagation(
    graph: jraph.GraphsTuple, nodes: np.ndarray, labels: np.ndarray, width: int
) -> np.ndarray:
    """Logits [N, width] from those nodes' classes (Zhou et al., 2004). Ties go to the majority."""
    matrix = normalized_adjacency(graph)
    known = np.zeros((matrix.shape[0], width), np.float32)
    known[nodes, labels] = 1
    scores = known
    for _ in range(_ROUNDS):
        scores = _SPREAD * (matrix @ scores) + (1 - _SPREAD) * known
    return np.log(scores + 1e-20 * (1 + known.sum(axis=0)))


class Walk:
    """Scores links by short paths: by Adamic-Adar, or between two sides by a walk of three steps.

    The first is A W A, with W = 1 / log(degree). The second is A S S, with S = D^-1/2 A D^-1/2
    (Shen et al., 2021).
    """

    def __init__(self, graph: jraph.GraphsTuple, two_sided: bool) -> None:
        self.name = "a three-step walk" if two_sided else "Adamic-Adar"
        self.first = self.last = adjacency(graph)
        self.middle = scipy.sparse.diags_array(1 / np.log(self.first.sum(axis=1).clip(2)))
        if two_sided:
            self.middle = self.last = normalized_adjacency(graph)

    def of_pairs(self, pairs: np.ndarray) -> np.ndarray:
        """[M, 1]."""
        parts = np.array_split(pairs, 1 + len(pairs) // 2000)  # a hub's row is copied for each pair
        paths = ((self.first[x[:, 0]] @ self.middle) * self.last[x[:, 1]] for x in parts)
        return np.concatenate([each.sum(axis=1) for each in paths])[:, None]

    def from_nodes(self, nodes: np.ndarray, partners: np.ndarray) -> np.ndarray:
        """[A, B], for each of the nodes with each of the partners."""
        return (self.first[nodes] @ self.middle @ self.last).toarray()[:, partners]
