"""Contexts from lists of nodes that the user chose."""

from collections.abc import Iterable
from typing import Any

import jraph
import numpy as np

from gnnjax._arrays import check_count
from gnnjax._memory import check_fits
from gnnjax.graph._check import as_nodes, check, count_nodes
from gnnjax.graph_bert import _structure
from gnnjax.graph_bert._context import Context

_UNREACHABLE_HOPS = 99  # the last row of the learned table of hops


def context_from_lists(
    graph: jraph.GraphsTuple, lists: Any, *, size: int | None = None, rounds: int = 1
) -> Context:
    """Builds a Graph-Bert context from your own lists of nodes, such as random walks.

    Roles and hop distances are measured in the graph, as in `context`. A node with no path to its
    target gets 99 hops. A node's score is the fraction of the list's entries that are this node,
    and is stored in the first slot that holds it. To set other values, use `dataclasses.replace` on
    the result. Call it outside `jax.jit`.

    Args:
        graph: A single graph, a batch or a padded graph. `graph.edges`, if present, holds
            non-negative edge weights.
        lists: One list of node indices for each target: the target itself, followed by the nodes
            that it attends to, which may repeat. It may be an integer array or lists of different
            lengths. `train.fit` needs list `i` to belong to node `i`, unless you use a
            `sample.ContextSampler`.
        size: `K`, the number of slots after the target's. The default fits the longest list. Unused
            slots are masked.
        rounds: The number of rounds of Weisfeiler-Lehman colouring, as in `context`.

    Returns:
        A `Context` of NumPy arrays `[B, size + 1]`, with one row for each list.

    Raises:
        ValueError: A list is empty, does not fit in `size`, or holds a node that is out of range.

    Examples:
        >>> path = gnnjax.make_graph(np.ones((3, 1)), [0, 1], [1, 2], undirected=True)
        >>> made = gnnjax.graph_bert.context_from_lists(path, [[0, 1, 2], [1, 0], [2]])
        >>> print(made.node_ids[1], made.hops[1], made.mask[1])
        [1 0 1] [0 1 0] [ True  True False]
    """
    check(graph)
    check_count("rounds", rounds)
    num_nodes = count_nodes(graph)
    node_ids, mask = _pad_lists(_read_lists(lists, num_nodes), size)
    matrix = _structure.adjacency(graph)

    from gnnjax.graph_bert._pagerank import count_hops  # here, since Numba is slow to import

    hops = count_hops(matrix, node_ids)
    hops[hops < 0] = _UNREACHABLE_HOPS
    return Context(
        node_ids=node_ids,
        roles=_structure.roles(matrix, rounds)[node_ids] * mask,
        hops=hops,
        mask=mask,
        scores=_compute_visit_fractions(node_ids, mask, num_nodes),
        fingerprint=_structure.fingerprint(graph),
        num_nodes=num_nodes,
    )


def _read_lists(lists: Any, num_nodes: int) -> list[np.ndarray]:
    """Converts the lists to arrays, and raises for no lists, an empty one, or an unknown node."""
    if hasattr(lists, "__array__"):
        lists = np.asarray(lists)  # at once, since a device's array is slow to take apart
    if not isinstance(lists, Iterable) or getattr(lists, "ndim", 1) == 0:
        raise TypeError(f"lists must hold a list of nodes for each target, got {lists!r}")
    rows = [as_nodes(f"lists[{index}]", row, num_nodes) for index, row in enumerate(lists)]
    if not rows:
        raise ValueError("lists must hold a list of nodes for at least one target")
    for index, row in enumerate(rows):
        if len(row) == 0:
            raise ValueError(f"lists[{index}] is empty, but must begin with its target")
    return rows


def _pad_lists(rows: list[np.ndarray], size: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lists as node ids [B, size + 1], padded with their targets, and their mask.

    With `size=None` the longest list fills its row. A list that does not fit raises ValueError.
    """
    lengths = np.array([len(row) for row in rows])
    needed = int(lengths.max()) - 1
    if size is None:
        size = needed
    check_count("size", size, minimum=0)
    if size < needed:
        raise ValueError(
            f"size is {size}, but lists[{lengths.argmax()}] has {needed} nodes after its target"
        )
    check_fits(f"contexts of size {size}", 30 * len(rows) * (size + 1))
    mask = np.arange(size + 1) < lengths[:, None]
    targets = np.array([row[0] for row in rows])
    node_ids = np.repeat(targets[:, None], size + 1, axis=1)
    node_ids[mask] = np.concatenate(rows)
    return node_ids, mask


def _compute_visit_fractions(node_ids: np.ndarray, mask: np.ndarray, num_nodes: int) -> np.ndarray:
    """Computes the fraction of a row's real slots that each node fills, stored in its first slot.

    Structure recovery takes the scores as a matrix's entries, so a pair must count only once.
    """
    rows, slots = np.nonzero(mask)
    pairs = rows * num_nodes + node_ids[mask]
    _, firsts, visits = np.unique(pairs, return_index=True, return_counts=True)
    scores = np.zeros(mask.shape, np.float32)
    scores[rows[firsts], slots[firsts]] = visits / mask.sum(axis=1)[rows[firsts]]
    return scores
