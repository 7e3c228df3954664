"""Label propagation (Zhou et al., 2004), the heuristic baseline for node classification."""

import jraph
import numpy as np

from gnnjax.graph._structure import normalized_adjacency

_ROUNDS = 30
_SPREAD = 0.8  # the fraction of a node's score that comes from its neighbours


def propagate_labels(
    graph: jraph.GraphsTuple, nodes: np.ndarray, labels: np.ndarray, width: int
) -> np.ndarray:
    """Spreads the classes of some `nodes` over the graph, and returns logits [N, width]."""
    matrix = normalized_adjacency(graph)
    known = np.zeros((matrix.shape[0], width), np.float32)
    known[nodes, labels] = 1
    scores = known
    for _ in range(_ROUNDS):
        scores = _SPREAD * (matrix @ scores) + (1 - _SPREAD) * known
    # A node that no label reaches gets the majority class.
    return np.log(scores + 1e-20 * (1 + known.sum(axis=0)))
