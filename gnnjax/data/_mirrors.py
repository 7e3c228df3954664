"""Finding the two edges that stand for one labelled edge of an undirected graph."""

import jax
import jraph
import numpy as np

from gnnjax.graph._check import ends_of


def find_originals(graph: jraph.GraphsTuple, has_label: np.ndarray) -> np.ndarray:
    """Returns for each edge the index of the first edge that is the same example.

    That is its own index, unless every edge in `has_label` has a labelled reverse with the same
    features. An edge and its reverse then share the lower of their two. Of parallel edges, the
    k-th goes with the k-th reverse.
    """
    senders, receivers = ends_of(graph)
    originals = np.arange(len(senders))
    if has_label.shape != originals.shape:
        return originals  # the task reports labels of another length
    labelled = np.flatnonzero(has_label)
    forward = labelled[np.lexsort((receivers[labelled], senders[labelled]))]
    backward = labelled[np.lexsort((senders[labelled], receivers[labelled]))]

    pairs = [(senders[forward], receivers[backward]), (receivers[forward], senders[backward])]
    for table in map(np.asarray, jax.tree.leaves(graph.edges)):
        pairs.append((table[forward], table[backward]))
    if all(np.array_equal(first, second) for first, second in pairs):
        originals[forward] = np.minimum(forward, backward)
    return originals
