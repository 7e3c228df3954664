"""Ranking all of a node's possible partners: for suggestions, and for Recall@K and NDCG@K."""

from functools import partial

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.graph._pairs import Pairs, matrix_of
from gnnjax.tasks._task import Examples, PairScorer

_MAX_SCORES_PER_BLOCK = 2**22
_DEEPEST_RANK = 50  # the largest K of a metric
# How many scores a measurement may take. Beyond them it ranks for a fixed sample of the nodes, so
# that validation grows with the graph and not with its square.
_SCORE_BUDGETS = {"val": 2**24, "test": 2**32}
_MIN_RANKED_NODES = 1000


def rank_links(
    graph: jraph.GraphsTuple,
    possible: Pairs,
    score: PairScorer,
    examples: Examples,
    known: np.ndarray,
    part: str,
) -> np.ndarray:
    """Ranks each held-out link among its first node's new partners, as `Task.rank` describes.

    `known` [K, 2] are the links that are not new. One below the deepest rank gets infinity.
    """
    is_link = examples.labels == 1
    first, second = examples.rows.T
    max_nodes = max(_SCORE_BUDGETS[part] // len(possible.partners), _MIN_RANKED_NODES)
    nodes = np.random.default_rng(0).permutation(np.unique(first[is_link]))
    nodes = np.sort(nodes[:max_nodes])
    partners, scores = find_best_partners(graph, possible, score, known, nodes, _DEEPEST_RANK)

    slots = np.searchsorted(nodes, first).clip(max=len(nodes) - 1)
    is_counted = is_link & (nodes[slots] == first)
    hits = (partners[slots] == second[:, None]) & (scores[slots] > -np.inf)
    ranks = np.where(hits.any(axis=1), 1 + hits.argmax(axis=1), np.inf)
    links_per_node = np.bincount(slots, is_counted)
    return np.column_stack([ranks, is_counted * links_per_node[slots]]).astype(np.float32)


def find_best_partners(
    graph: jraph.GraphsTuple,
    possible: Pairs,
    score: PairScorer,
    known: np.ndarray,
    nodes: np.ndarray,
    top: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each node's `top` best new partners, best first, and their scores: both [M, top].

    A partner is new if none of the `known` pairs joins it to the node. Where a node has fewer than
    `top`, the score is minus infinity.
    """
    num_nodes = len(possible.is_first)
    graph_of_node = np.repeat(np.arange(len(graph.n_node)), graph.n_node)
    self_loops = np.tile(np.arange(num_nodes), (2, 1)).T
    taken = np.vstack([known, self_loops])
    is_taken = matrix_of(taken, num_nodes, both_ways=not possible.directed)

    best = np.zeros((len(nodes), top), np.int32)
    best_scores = np.full((len(nodes), top), -np.inf, np.float32)
    on_first_side = possible.is_first[nodes]
    # In a bipartite graph, each node's partners are in the other node set.
    for is_chosen, is_partner in (
        (on_first_side, possible.is_second),
        (~on_first_side, possible.is_first),
    ):
        slots = np.flatnonzero(is_chosen)
        if len(slots) == 0:
            continue
        partners = np.flatnonzero(is_partner)
        is_taken_partner = is_taken[:, partners]
        depth = min(top, len(partners))
        block_size = int(np.clip(_MAX_SCORES_PER_BLOCK // len(partners), 1, len(slots)))
        for start in range(0, len(slots), block_size):
            # The last block repeats its last node, so that all blocks have one shape.
            block = slots.take(range(start, start + block_size), mode="clip")
            excluded = is_taken_partner[nodes[block]].toarray()
            if len(graph.n_node) > 1:
                excluded |= graph_of_node[nodes[block], None] != graph_of_node[partners]
            found = _take_top(score(nodes[block], partners), excluded, depth)
            scores, columns = jax.device_get(found)
            best_scores[block, :depth] = scores
            best[block, :depth] = partners[columns]
    return best, best_scores


@partial(jax.jit, static_argnums=2)
def _take_top(scores: Tensor, excluded: Tensor, top: int) -> tuple[jax.Array, jax.Array]:
    """Returns the `top` scores in each row that are not `excluded`, and their columns.

    Both results are [rows, top], with the highest score first. A row with too few entries left is
    filled up with excluded columns, whose scores are -inf.
    """
    return jax.lax.top_k(jnp.where(excluded, -jnp.inf, scores.astype(jnp.float32)), top)
