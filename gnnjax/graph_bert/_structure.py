"""What the host reads from a graph's edges: its matrices, its roles and its fingerprint."""

import jraph
import numpy as np
import scipy.sparse

from gnnjax._arrays import check_array
from gnnjax.graph._check import count_nodes, ends_of

NORMALIZATIONS = ("column", "symmetric")
_BLOCK = 2**16  # edges to hash at a time, so that they stay in the cache


def adjacency(graph: jraph.GraphsTuple) -> scipy.sparse.csr_array:
    """A[receiver, sender]. Repeated edges add up, and an edge of weight 0 is no edge."""
    (senders, receivers), num_nodes = ends_of(graph), count_nodes(graph)
    weights = np.ones(len(senders)) if graph.edges is None else graph.edges
    if getattr(weights, "shape", ())[1:] == (1,):
        weights = weights[:, 0]
    check_array("graph.edges, as edge weights,", weights, "floating-point", E=len(senders))
    weights = np.asarray(weights, np.float64)
    if (weights < 0).any():
        edge = np.argmax(weights < 0)
        raise ValueError(f"graph.edges[{edge}] is {weights[edge]}; weights must not be negative")
    matrix = scipy.sparse.csr_array((weights, (receivers, senders)), shape=(num_nodes, num_nodes))
    matrix.eliminate_zeros()
    return matrix


def normalized(matrix: scipy.sparse.csr_array, normalization: str) -> scipy.sparse.csr_array:
    """A D⁻¹, or D^-½ A D^-½ with the incoming weights on the left and the outgoing on the right."""
    divisors = matrix.sum(axis=0)[matrix.indices]
    if normalization == "symmetric":
        divisors = np.sqrt(divisors * np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr)))
    entries = (matrix.data / divisors, matrix.indices, matrix.indptr)
    return scipy.sparse.csr_array(entries, shape=matrix.shape)


def gcn_matrix(graph: jraph.GraphsTuple) -> scipy.sparse.csr_array:
    """Â, with the entries of `ops.gcn_weights` and its self-loops."""
    matrix = adjacency(graph)
    matrix = matrix + scipy.sparse.diags_array(1 - matrix.diagonal())
    scale = matrix.sum(axis=1) ** -0.5
    matrix.data *= np.repeat(scale, np.diff(matrix.indptr))
    matrix.data *= scale[matrix.indices]
    return matrix


def roles(matrix: scipy.sparse.csr_array, rounds: int) -> np.ndarray:
    """Weisfeiler-Lehman colours. A hash and not a rank, so a role means the same in any graph."""
    has_loop = matrix.diagonal() != 0
    degrees = np.diff(matrix.indptr) - has_loop
    if rounds == 1:
        return degrees.astype(np.int32)
    colours = degrees.astype(np.uint64)
    totals = np.zeros(matrix.nnz + 1, np.uint64)  # sums wrap around, and differences undo that
    for _ in range(rounds - 1):
        hashed = mix(colours)
        np.cumsum(hashed[matrix.indices], out=totals[1:])
        neighbours = np.diff(totals[matrix.indptr]) - hashed * has_loop
        colours = mix(mix(hashed) + neighbours)
    return (colours >> np.uint64(33)).astype(np.int32)


def fingerprint(graph: jraph.GraphsTuple) -> np.ndarray:
    """A hash of the edges' endpoints, whatever their order."""
    ends, total = ends_of(graph), np.zeros(1, np.uint64)
    for start in range(0, len(ends[0]), _BLOCK):
        senders, receivers = (each[start : start + _BLOCK].astype(np.uint64) for each in ends)
        total += mix(senders << np.uint64(32) | receivers).sum(keepdims=True)
    return (total >> np.uint64(32)).astype(np.uint32).reshape(())


def mix(bits: np.ndarray) -> np.ndarray:
    """SplitMix64. Saved models depend on it through their roles, so it must never change."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
