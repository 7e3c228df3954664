"""Recognising the training graph's nodes in a later graph, which may have grown."""

from collections.abc import Mapping
from typing import Any

import jraph
import numpy as np

from gnnjax.data._dataset import hash_ids
from gnnjax.graph import count_nodes
from gnnjax.graph._pairs import pairs_of

_MAX_SAVED_EDGES = 4096


class OtherGraphError(ValueError):
    """The error for a graph that lacks the nodes or the labels that a transductive model needs.

    Attributes:
        reason: The message without any `recipe_advice`. An ensemble reports only this, since the
            user does not choose its members' recipes.
    """

    def __init__(self, reason: str, recipe_advice: str = "") -> None:
        super().__init__(f"{reason}. {recipe_advice}" if recipe_advice else reason)
        self.reason = reason


def make_fingerprint(graph: jraph.GraphsTuple, ids: tuple | None) -> dict[str, np.ndarray]:
    """Returns the hashes of a graph's node "ids", and a sample of its "edges"."""
    edges = pairs_of(graph)
    not_loops = edges[edges[:, 0] != edges[:, 1]]
    sample = np.random.default_rng(0).permutation(not_loops)[:_MAX_SAVED_EDGES]
    return {"ids": hash_ids(ids, count_nodes(graph)), "edges": sample}


def match_nodes(
    fingerprint: Mapping[str, np.ndarray], matrix: Any, ids: tuple | None
) -> tuple[np.ndarray, np.ndarray]:
    """Finds the nodes that a graph shares with the training graph, by their `ids`.

    It returns their indices in this graph, whose adjacency is `matrix`, and in the training graph.
    It raises an error if the graph has under half of the training graph's nodes, or under 80%
    of the saved edges between those that it has.
    """
    hashes = hash_ids(ids, matrix.shape[0])
    _, known, saved = np.intersect1d(hashes, fingerprint["ids"], return_indices=True)
    num_saved = len(fingerprint["ids"])
    index_now = np.full(num_saved, -1)
    index_now[saved] = known

    # Ids such as 0, 1, 2 are in every graph, so the edges between them must be there too.
    edges = index_now[fingerprint["edges"]]
    edges = edges[(edges >= 0).all(axis=1)]
    num_kept = matrix[edges[:, 0], edges[:, 1]].sum() if len(edges) else 0
    if len(known) < 0.5 * num_saved or num_kept < 0.8 * len(edges):
        raise OtherGraphError(
            "the model is transductive, so it needs its training graph, and this is another: it "
            f"has {len(known):,} of the {num_saved:,} training node ids, and "
            f"{num_kept / max(len(edges), 1):.0%} of the edges between them. If it is the same "
            "graph, give its nodes the ids that they had in training",
            "For other graphs, train an inductive model with eigenvectors=0 and identities=false",
        )
    return known, saved
