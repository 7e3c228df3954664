"""The view of a graph's structure: each node's degrees and triangles."""

import jraph
import numpy as np
import scipy.sparse

from gnnjax.graph._check import ends_of

_PATHS_PER_BLOCK = 2**23  # bounds the memory of counting triangles


def describe_structure(graph: jraph.GraphsTuple, adjacency: scipy.sparse.csr_array) -> np.ndarray:
    """Returns a table [N, 9] of what the edges say about each node, mostly as logarithms.

    The columns are the degree, its square root, the excess of incoming over outgoing edges, the
    mean degree one and two hops away, the spread and the total of the neighbours' degrees, the
    number of triangles, and the clustering coefficient.
    """
    num_nodes = adjacency.shape[0]
    degrees = adjacency.sum(axis=1).astype(np.float64)
    log_degrees = np.log1p(degrees)
    senders, receivers = ends_of(graph)
    incoming = np.bincount(receivers, minlength=num_nodes)
    outgoing = np.bincount(senders, minlength=num_nodes)

    def average_neighbours(values: np.ndarray) -> np.ndarray:
        return adjacency @ values / degrees.clip(1)

    one_hop = average_neighbours(log_degrees)
    variance = average_neighbours(log_degrees**2) - one_hop**2
    triangles = count_triangles(adjacency)
    columns = [
        log_degrees,
        np.sqrt(degrees),
        np.log1p(incoming) - np.log1p(outgoing),
        one_hop,
        average_neighbours(one_hop),
        np.sqrt(variance.round(10).clip(0)),  # rounded, or a regular graph would show its noise
        np.log1p(adjacency @ degrees),
        np.log1p(triangles),
        2 * triangles / (degrees * (degrees - 1)).clip(1),
    ]
    return np.stack(columns, axis=1).astype(np.float32)


def count_triangles(adjacency: scipy.sparse.csr_array) -> np.ndarray:
    """Counts the triangles at each node, given a symmetric matrix of ones with no diagonal.

    Each edge is turned towards its endpoint of higher degree. A hub then has few outgoing edges,
    so the pairs of its neighbours are never listed.
    """
    order = np.argsort(adjacency.sum(axis=1), kind="stable")
    upward = scipy.sparse.triu(adjacency[order][:, order], k=1, format="csr")
    downward = upward.T.tocsr()
    # A triangle a < b < c is counted on the edge (a, c), and again on the edge (b, c).
    at_lowest, at_highest = _count_closed_paths(upward, upward)
    at_middle, _ = _count_closed_paths(downward, upward)
    counts = np.empty(len(order))
    counts[order] = at_lowest + at_middle + at_highest
    return counts


def _count_closed_paths(
    first: scipy.sparse.csr_array, upward: scipy.sparse.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Counts the paths along `first` and then `upward` whose two ends `upward` joins too.

    It returns their numbers by the node at which they start, and by the node at which they end.
    """
    num_nodes = first.shape[0]
    paths_so_far = np.cumsum(first @ upward.sum(axis=1), dtype=np.float64)
    block_of_row = paths_so_far // _PATHS_PER_BLOCK
    by_start = np.zeros(num_nodes)
    by_end = np.zeros(num_nodes)
    for rows in np.split(np.arange(num_nodes), np.flatnonzero(np.diff(block_of_row)) + 1):
        closed = (first[rows] @ upward).multiply(upward[rows]).astype(np.float64)
        by_start[rows] = closed.sum(axis=1)
        by_end += closed.sum(axis=0)
    return by_start, by_end
