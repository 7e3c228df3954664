"""Listing each node's best new links."""

import jraph
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.graph import count_nodes
from gnnjax.graph._check import as_nodes
from gnnjax.graph._pairs import pairs_of, sides_in
from gnnjax.tasks._links.ranking import find_best_partners
from gnnjax.tasks._links.task import Links
from gnnjax.tasks._task import PairScorer, Task, list_all_rows


def suggest_links(
    task: Task,
    graph: jraph.GraphsTuple,
    score: PairScorer,
    nodes: Tensor | None,
    top: int,
    known: Tensor | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pairs [M, 2] and the scores [M] that `train.best_links` describes."""
    # Any other task on pairs has no node sets or direction, so those are inferred from the graph.
    links = task if isinstance(task, Links) else Links()
    graph_sides = sides_in(graph) if links.sides is None else None
    possible = links.pairs_in(graph, graph_sides)
    is_on_a_side = possible.is_first | possible.is_second
    num_nodes = count_nodes(graph)
    if nodes is None:
        nodes = np.flatnonzero(is_on_a_side)
    nodes = as_nodes("nodes", nodes, num_nodes)
    if not is_on_a_side[nodes].all():
        raise ValueError(
            f"node {nodes[is_on_a_side[nodes].argmin()]} is in neither of the two node sets that "
            "links connect; leave it out of nodes"
        )

    if known is None and not links.edges_are_links:
        raise ValueError(
            "other relations connect the same node sets, so the graph does not say which links are "
            "new; pass the pairs that are already linked as known=, or use Predictor.predict"
        )
    taken = pairs_of(graph) if known is None else list_all_rows("pairs", graph, known)
    top = min(top, num_nodes)
    partners, scores = find_best_partners(graph, possible, score, taken, nodes, top)
    slots, ranks = np.nonzero(scores != -np.inf)
    pairs = np.stack([nodes[slots], partners[slots, ranks]], axis=1, dtype=np.int32)
    return pairs, scores[slots, ranks]
