"""A recipe's features of structure, and how a saved run carries its eigenvectors to a graph."""

from collections.abc import Mapping
from typing import Any

import jraph
import numpy as np
import scipy.sparse

from gnnjax._arrays import is_float
from gnnjax.data._types import joined
from gnnjax.graph import count_nodes, eigenvectors, return_probabilities
from gnnjax.graph._pairs import pairs_of
from gnnjax.graph._sparse import as_stored, to_matrix
from gnnjax.graph._structure import adjacency
from gnnjax.train._leaks import hashes_of
from gnnjax.train._recipe import Recipe

# The training graph's eigenvectors as "rows", hashes of its nodes' "ids", and some of its "edges".
Positions = Mapping[str, np.ndarray]
_MOST_EDGES = 4096
_HOPS = 8  # from a known node, that a new one may lie and still be placed


def positions_in(recipe: Recipe, graph: jraph.GraphsTuple, ids: tuple | None) -> Positions:
    # With nearly all the eigenvectors, neighbours would have no more in common than other nodes.
    count = count_nodes(graph)
    width = min(recipe.eigenvectors * recipe.keep_edges, max(count // 8, 2))
    if not (width or recipe.identities):
        return {}
    if width and len(graph.n_node) > 1:
        raise ValueError("eigenvectors belong to one graph; for many graphs, set walk_steps")
    edges, rows = pairs_of(graph), np.zeros((count, 0), np.float32)
    if width:
        rows = _of_unit_length(eigenvectors(graph, width, regularization=len(edges) / count))
    sample = np.random.default_rng(0).permutation(edges[edges[:, 0] != edges[:, 1]])[:_MOST_EDGES]
    return {"rows": rows, "ids": hashes_of(ids, count), "edges": sample}


def with_structure(
    recipe: Recipe, graph: jraph.GraphsTuple, ids: tuple | None, positions: Positions
) -> jraph.GraphsTuple:
    """The graph with those features after its own."""
    more = _carried(positions, graph, ids)[: 1 + recipe.identities] if positions else []
    if recipe.walk_steps and recipe.keep_edges:
        more.append(return_probabilities(graph, recipe.walk_steps))
    if not more:
        return graph
    if not is_float(graph.nodes):
        raise ValueError(
            "eigenvectors, walk_steps and identities go beside floating-point features"
        )
    nodes = as_stored(joined(to_matrix(graph.nodes), *more))
    return graph._replace(nodes=nodes.astype(graph.nodes.dtype))


def _carried(positions: Positions, graph: jraph.GraphsTuple, ids: tuple | None) -> list[Any]:
    """The eigenvectors and the identities, by node id. A new node gets its neighbours' mean."""
    count, matrix = count_nodes(graph), adjacency(graph)
    _, here, there = np.intersect1d(hashes_of(ids, count), positions["ids"], return_indices=True)
    places = np.full(len(positions["ids"]), -1)
    places[there] = here
    ends = places[positions["edges"]]
    ends = ends[(ends >= 0).all(axis=1)]
    kept = matrix[ends[:, 0], ends[:, 1]].sum() if len(ends) else 0
    if 2 * len(here) < len(places) or kept < 0.8 * len(ends):
        raise ValueError(
            f"the model knows its nodes by their place in the graph that it was trained on, and "
            f"this is another: it has {len(here):,} of those {len(places):,} node ids, and "
            f"{kept / max(len(ends), 1):.0%} of the edges between them. Give the nodes their ids, "
            "or train a model for other graphs with eigenvectors=0 and identities=false"
        )
    rows, is_new = np.zeros((count, positions["rows"].shape[1]), np.float32), np.ones(count, bool)
    rows[here], is_new[here] = positions["rows"][there], False
    around = matrix[is_new]
    for _ in range(_HOPS):
        rows[is_new] = _of_unit_length(around @ rows)
    own = scipy.sparse.csr_array((np.ones(len(here), "f"), (here, there)), (count, len(places)))
    shares = scipy.sparse.diags_array(is_new / matrix.sum(axis=1).clip(1))
    return [rows, own + shares @ matrix @ own]


def _of_unit_length(rows: np.ndarray) -> np.ndarray:
    """A row that is only rounding, as in a component that no vector reaches, becomes zero."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 1e-4 * lengths.sum() / max(len(rows), 1), lengths, np.inf)
