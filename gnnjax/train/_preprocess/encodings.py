"""Positional and structural encodings, and how a saved run carries them over to a grown graph.

Return probabilities can be computed on any graph. Eigenvectors and one-hot node ids belong to the
training graph, so they are saved, and are looked up by node id in any later graph.
"""

from typing import Any

import jraph
import numpy as np
import scipy.sparse

from gnnjax._arrays import is_float
from gnnjax.data._types import stack_columns
from gnnjax.graph import count_edges, count_nodes, eigenvectors, return_probabilities
from gnnjax.graph._sparse import as_stored, to_matrix
from gnnjax.graph._structure import adjacency
from gnnjax.train._preprocess.matching import make_fingerprint, match_nodes
from gnnjax.train._preprocess.options import PreprocessOptions

# The training graph's eigenvectors as "rows", hashes of its nodes' "ids", and some of its "edges".
Positions = dict[str, np.ndarray]
_MAX_HOPS = 8  # from a known node, that a new one may lie and still be given a position


def fit_positions(
    options: PreprocessOptions, graph: jraph.GraphsTuple, ids: tuple | None
) -> Positions:
    """Computes the training graph's `Positions`, which are empty if the options need none."""
    num_nodes = count_nodes(graph)
    width = 0
    if options.keep_edges:
        # With nearly all the eigenvectors, neighbours would have no more in common than others.
        width = min(options.eigenvectors, max(num_nodes // 8, 2))
    if not (width or options.identities):
        return {}
    if width and len(graph.n_node) > 1:
        raise ValueError("eigenvectors apply to a single graph; for many graphs, set walk_steps")

    rows = np.zeros((num_nodes, 0), np.float32)
    if width:
        mean_degree = count_edges(graph) / num_nodes
        rows = _normalize_rows(eigenvectors(graph, width, regularization=mean_degree))
    return {"rows": rows} | make_fingerprint(graph, ids)


def add_encodings(
    options: PreprocessOptions, graph: jraph.GraphsTuple, ids: tuple | None, positions: Positions
) -> jraph.GraphsTuple:
    """Appends eigenvectors, one-hot node ids and return probabilities to the nodes' features."""
    encodings = []
    if positions:
        matrix = adjacency(graph)
        known, saved = match_nodes(positions, matrix, ids)
        encodings.append(_look_up_eigenvectors(positions, matrix, known, saved))
        if options.identities:
            encodings.append(_look_up_identities(positions, matrix, known, saved))
    if options.walk_steps and options.keep_edges:
        encodings.append(return_probabilities(graph, options.walk_steps))
    if not encodings:
        return graph
    if not is_float(graph.nodes):
        raise ValueError(
            "eigenvectors, walk_steps and identities need floating-point node features"
        )
    nodes = as_stored(stack_columns(to_matrix(graph.nodes), *encodings))
    return graph._replace(nodes=nodes.astype(graph.nodes.dtype))


def _look_up_eigenvectors(
    positions: Positions, matrix: Any, known: np.ndarray, saved: np.ndarray
) -> np.ndarray:
    """Gives each `known` node its `saved` eigenvector row, and a new one its neighbours' mean.

    `known` and `saved` are what `match_nodes` returns, and `matrix` is the adjacency. The result
    has a row for each node. A new node's row is scaled to length 1, and is zero if no known node
    lies within `_MAX_HOPS`.
    """
    num_nodes = matrix.shape[0]
    rows = np.zeros((num_nodes, positions["rows"].shape[1]), np.float32)
    rows[known] = positions["rows"][saved]
    is_new = ~np.isin(np.arange(num_nodes), known)
    neighbors_of_new = matrix[is_new]
    for _ in range(_MAX_HOPS):
        rows[is_new] = _normalize_rows(neighbors_of_new @ rows)
    return rows


def _look_up_identities(
    positions: Positions, matrix: Any, known: np.ndarray, saved: np.ndarray
) -> Any:
    """Gives each `known` node its `saved` one-hot row, and each new one its neighbours' mean.

    `known` and `saved` are what `match_nodes` returns, and `matrix` is the adjacency. The result
    is a sparse matrix [nodes, training nodes], in whose means a new neighbour counts as zeros.
    """
    num_nodes = matrix.shape[0]
    ones = np.ones(len(known), np.float32)
    one_hot = scipy.sparse.csr_array((ones, (known, saved)), (num_nodes, len(positions["ids"])))
    is_new = ~np.isin(np.arange(num_nodes), known)
    averaging = scipy.sparse.diags_array(is_new / matrix.sum(axis=1).clip(1))
    return one_hot + averaging @ matrix @ one_hot


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scales each row to length 1, except that a row of mere rounding errors becomes zero."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    # Such rows belong to components that none of the eigenvectors reaches.
    is_signal = lengths > 1e-4 * lengths.sum() / max(len(rows), 1)
    return rows / np.where(is_signal, lengths, np.inf)
