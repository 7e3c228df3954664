"""Positional and structural encodings, computed on the host."""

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
    """Computes Laplacian positional encodings: the top eigenvectors of the normalised adjacency.

    The matrix is `D^-1/2 A D^-1/2`, where `A` is 1 for two different nodes with an edge in either
    direction. Its leading eigenvectors are those of the normalised Laplacian with the smallest
    eigenvalues, including the trivial first one. Their signs are arbitrary, so they cannot be
    compared between graphs. A repeated eigenvalue gets as many vectors as its multiplicity, and
    every call returns the same vectors.

    Args:
        graph: The graph. Edge weights, edge directions and self-loops are ignored.
        count: The number of eigenvectors.
        regularization: A number added to every degree. Setting it to the mean degree stops small
            components and dangling chains from taking up all the vectors (Qin and Rohe, 2013).

    Returns:
        A float32 array `[N, count]` of unit-length columns, in order of decreasing eigenvalue. If
        `count` exceeds `N`, the extra columns are zero.

    Raises:
        RuntimeError: The iterative solver, which is used for large components, did not converge.

    Examples:
        >>> path = gnnjax.make_graph(np.ones((3, 1)), [0, 1], [1, 2])
        >>> print(abs(gnnjax.graph.eigenvectors(path, 1)[:, 0]).round(2))
        [0.5  0.71 0.5 ]
    """
    check_count("count", count)
    return leading_eigenvectors(normalized_adjacency(graph, regularization), count)


def return_probabilities(graph: jraph.GraphsTuple, steps: int) -> np.ndarray:
    """Computes random-walk structural encodings: the chance that a walk is back at its start node.

    Unlike eigenvectors, these can be compared between graphs, and they distinguish cycles of
    different lengths. They are exact in connected components of up to 256 nodes. In larger ones
    they are estimated from 256 random probe vectors, with a relative error of about 10%.

    Args:
        graph: A single graph or a batch. Edge weights, edge directions and self-loops are ignored.
        steps: The number of walk lengths.

    Returns:
        A float32 array `[N, steps]`, whose columns are for walks of 2, 3, ..., `steps + 1` steps.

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
