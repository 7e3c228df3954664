"""What the graph alone predicts, with no learning. A model is worth training if it beats these."""

import jraph
import numpy as np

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


def adamic_adar(graph: jraph.GraphsTuple, pairs: np.ndarray) -> np.ndarray:
    """[M, 1]: the sum of 1 / log(degree) over the common neighbours of each pair."""
    matrix = adjacency(graph)
    weights = 1 / np.log(np.maximum(matrix.sum(axis=1), 2))
    parts = np.array_split(pairs, 1 + len(pairs) // 10_000)  # a hub's row is copied for each pair
    return np.concatenate([(matrix[x[:, 0]] * matrix[x[:, 1]]) @ weights for x in parts])[:, None]
