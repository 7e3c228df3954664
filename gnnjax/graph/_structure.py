"""Features that say where a node lies, made on the host for a graph that has few or none."""

import jraph
import numpy as np
import scipy.sparse

from gnnjax._arrays import check_count
from gnnjax.graph._check import check, count_nodes, ends_of
from gnnjax.graph._spectrum import leading_eigenvectors

_MOST_PROBES = 256


def eigenvectors(
    graph: jraph.GraphsTuple, count: int, *, regularization: float = 0.0
) -> np.ndarray:
    """The leading eigenvectors [N, count] of D^-1/2 A D^-1/2, the largest eigenvalue's first.

    A is 1 where an edge runs either way, and has no loops. Each vector has length 1, and its sign
    is arbitrary, so they belong to this graph alone. Beyond the N that there are come zeros.
    A repeated eigenvalue gets a vector for each copy, and every call gives the same vectors.

    Args:
        graph: Its edges' weights are not used.
        count: How many.
        regularization: Added to each degree. The mean degree keeps small components and dangling
            chains from taking all the vectors (Qin and Rohe, 2013).

    Examples:
        >>> path = gnnjax.make_graph(np.ones((3, 1)), [0, 1], [1, 2])
        >>> print(abs(gnnjax.graph.eigenvectors(path, 1)[:, 0]).round(2))
        [0.5  0.71 0.5 ]
    """
    check_count("count", count)
    return leading_eigenvectors(normalized_adjacency(graph, regularization), count)


def return_probabilities(graph: jraph.GraphsTuple, steps: int) -> np.ndarray:
    """[N, steps]: the chance that a random walk is back where it began after 2, 3, ... steps.

    They carry over between graphs, and tell rings of each size apart. The walk takes any edge
    either way, and no loop. They are exact in a component of up to 256 nodes, and in a larger one
    are estimated from 256 random probes, to about a tenth.

    Args:
        graph: One graph or a batch. Its edges' weights are not used.
        steps: How many lengths of walk.

    Examples:
        >>> triangle = gnnjax.make_graph(np.ones((3, 1)), [0, 1, 2], [1, 2, 0])
        >>> print(gnnjax.graph.return_probabilities(triangle, 2)[0].round(2))
        [0.5  0.25]
    """
    import scipy.sparse.csgraph

    check_count("steps", steps)
    matrix = normalized_adjacency(graph)
    count, parts = matrix.shape[0], scipy.sparse.csgraph.connected_components(matrix)[1]
    # Nodes share a probe only across components, unless there are too few probes.
    rng = np.random.default_rng(0)
    order = np.lexsort((rng.random(count), parts))
    probes, signs = np.empty(count, int), rng.choice(np.array([-1, 1], "f"), count)
    probes[order] = (np.arange(count) - np.searchsorted(parts[order], parts[order])) % _MOST_PROBES
    found = np.zeros((count, steps + 1), np.float32)
    for first in range(0, probes.max(initial=0) + 1, 64):
        walked = matrix @ (signs[:, None] * (probes[:, None] == first + np.arange(64)))
        for column in range(0, steps, 2):  # the diagonal of S^(a + b) is that of S^a times S^b
            before, walked = walked, matrix @ walked
            found[:, column] += np.einsum("np,np->n", before, before)
            found[:, column + 1] += np.einsum("np,np->n", before, walked)
    return found[:, :steps].clip(0, 1)


def adjacency(graph: jraph.GraphsTuple) -> scipy.sparse.csr_array:
    """1 where an edge joins two different nodes, in either direction."""
    check(graph)
    (senders, receivers), count = ends_of(graph), count_nodes(graph)
    one_way = scipy.sparse.csr_array((senders != receivers, (senders, receivers)), (count, count))
    return (one_way + one_way.T).astype(np.float32)


def normalized_adjacency(
    graph: jraph.GraphsTuple, regularization: float = 0.0
) -> scipy.sparse.csr_array:
    matrix = adjacency(graph)
    degrees = np.maximum(matrix.sum(axis=1) + regularization, 1e-6)
    scale = scipy.sparse.diags_array(degrees.astype(np.float32) ** -0.5)
    return (scale @ matrix @ scale).tocsr()
