"""Ranking all of a node's possible partners: for suggestions, and for Recall@K and NDCG@K."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.graph._pairs import Pairs, matrix_of, pairs_of
from gnnjax.nn import PairReadout
from gnnjax.tasks import Examples, Links
from gnnjax.tasks._links import every_pair
from gnnjax.train._batches import Batches
from gnnjax.train._contract import Variables
from gnnjax.train._objective import Objective
from gnnjax.train._outputs import node_rows, of_readout, outputs_at, read_ends

# From some partners, to a function that gives a block of nodes their scores [nodes, partners].
Scorer = Callable[[np.ndarray], Callable[[np.ndarray], Tensor]]
_MOST_SCORES = 2**22  # in a block
_DEEPEST = 50  # the largest K of a metric
# How many scores a measurement may take. Beyond them it ranks for a fixed sample of the nodes, so
# that validation grows with the graph and not with its square.
_BUDGETS, _FEWEST_NODES = {"val": 2**24, "test": 2**32}, 1000


def scorer_of(objective: Objective, variables: Variables, rows: np.ndarray) -> Scorer:
    """From the model's rows of all the nodes."""
    own = jax.device_put(of_readout(objective, variables))

    def against(partners: np.ndarray) -> Callable[[np.ndarray], Tensor]:
        theirs = jax.device_put(rows[partners])
        return lambda nodes: _scores(objective, own, rows[nodes], theirs)

    return against


def best(
    scorer: Scorer,
    graph: jraph.GraphsTuple,
    possible: Pairs,
    known: np.ndarray,
    nodes: np.ndarray,
    top: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes' best partners that are no edge and not `known`, and their scores: both [M, top].

    Where a node has fewer, the score is minus infinity.
    """
    count, owners = len(possible.is_first), np.repeat(np.arange(len(graph.n_node)), graph.n_node)
    loops = np.tile(np.arange(count), (2, 1)).T
    linked = matrix_of(np.vstack([pairs_of(graph), known, loops]), count, not possible.directed)
    found, scores = np.zeros((len(nodes), top), np.int32), np.full((len(nodes), top), -np.inf, "f")
    is_first = possible.is_first[nodes]
    for chosen, side in ((is_first, possible.is_second), (~is_first, possible.is_first)):
        if not len(places := np.flatnonzero(chosen)):
            continue
        partners = np.flatnonzero(side)
        score, closed, most = scorer(partners), linked[:, partners], min(top, len(partners))
        size = int(np.clip(_MOST_SCORES // len(partners), 1, len(places)))
        for first in range(0, len(places), size):
            at = places.take(range(first, first + size), mode="clip")  # one shape for all
            shut = closed[nodes[at]].toarray()
            if len(graph.n_node) > 1:
                shut |= owners[nodes[at], None] != owners[partners]
            scores[at, :most], columns = jax.device_get(_top(score(nodes[at]), shut, most))
            found[at, :most] = partners[columns]
    return found, scores


def ranked(
    scorer: Scorer, task: Links, graph: jraph.GraphsTuple, parts: list[Examples], part: str
) -> np.ndarray:
    """[M, 2] for the last of `parts`: each link's rank, and how many links its first node has.

    The links of the parts before it are no candidates. A pair that is not ranked has a count of 0.
    """
    *known, links = (each.rows[each.labels == 1] for each in parts)
    possible, nodes = task.pairs_in(graph), np.unique(links[:, 0])
    most = max(_BUDGETS[part] // len(possible.partners), _FEWEST_NODES)
    nodes = np.sort(np.random.default_rng(0).permutation(nodes)[:most])
    found, scores = best(scorer, graph, possible, np.vstack(known), nodes, _DEEPEST)
    first, second = parts[-1].rows.T
    places = np.searchsorted(nodes, first).clip(max=len(nodes) - 1)
    counted = (parts[-1].labels == 1) & (nodes[places] == first)
    hits = (found[places] == second[:, None]) & (scores[places] > -np.inf)
    ranks = np.where(hits.any(axis=1), 1 + hits.argmax(axis=1), np.inf)
    return np.c_[ranks, counted * np.bincount(places, counted)[places]].astype(np.float32)


def ranked_outputs(
    objective: Objective, batches: Batches, variables: Variables, parts: list[Examples], part: str
) -> np.ndarray:
    """[M, 3], as the metrics in `RANKED` take them."""
    assert isinstance(objective.task, Links)
    rows = node_rows(objective, batches, variables, embed=False)
    ranks = ranked(
        scorer_of(objective, variables, rows), objective.task, batches.graph, parts, part
    )
    return np.hstack([outputs_at(objective, variables, rows, parts[-1].rows), ranks], dtype="f")


@jax.jit
def _scores(objective: Objective, variables: Variables, own: Tensor, theirs: Tensor) -> jax.Array:
    score = partial(every_pair, partial(read_ends, objective, variables), second=theirs)
    if isinstance(readout := objective.task.readout, PairReadout) and readout.kind != "mlp":
        return score(own)
    # A network keeps a hidden row for each pair, so it takes a few nodes at a time.
    return jax.lax.map(lambda row: score(row[None])[0], own, batch_size=1 + 2**16 // len(theirs))


@partial(jax.jit, static_argnums=2)
def _top(scores: Tensor, shut: Tensor, top: int) -> tuple[jax.Array, jax.Array]:
    return jax.lax.top_k(jnp.where(shut, -jnp.inf, scores.astype(jnp.float32)), top)
