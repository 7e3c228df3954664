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
    """Makes a context of your own lists of nodes, such as random walks. It runs on the host.

    Roles and hops are measured in the graph as `context` measures them, and a node that cannot
    reach its target gets 99 hops. A node's score is its share of the list's entries, and stands
    in the first slot that holds it. For other values, use `dataclasses.replace` on the result.

    Args:
        graph: Any graph, also batched or padded. `graph.edges`, if any, are weights of 0 or more.
        lists: For each target, that node and then those that it attends to, which may repeat: an
            integer array, or lists of any lengths. `fit` needs list i to be that of node i, and
            a `sample.ContextSampler` takes any targets.
        size: K, the number of slots besides the target's; by default what the longest list needs.
            The slots that a list leaves over are masked.
        rounds: Of Weisfeiler-Lehman colouring, as in `context`.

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

    from gnnjax.graph_bert._intimacy import count_hops  # here, since Numba is slow to import

    hops = count_hops(matrix, node_ids)
    hops[hops < 0] = _UNREACHABLE_HOPS
    return Context(
        node_ids=node_ids,
        roles=_structure.roles(matrix, rounds)[node_ids] * mask,
        hops=hops,
        mask=mask,
        scores=_share_visits(node_ids, mask, num_nodes),
        fingerprint=_structure.fingerprint(graph),
        num_nodes=num_nodes,
    )


def _read_lists(lists: Any, num_nodes: int) -> list[np.ndarray]:
    """Converts the lists to arrays, and refuses no lists, an empty one, or an unknown node."""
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

    With `size=None` the longest list fills its row. A list that does not fit is refused.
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


def _share_visits(node_ids: np.ndarray, mask: np.ndarray, num_nodes: int) -> np.ndarray:
    """Computes each node's share of its row's real slots, in its first slot there and 0 in others.

    Structure recovery takes the scores as a matrix's entries, so a pair must count only once.
    """
    rows, slots = np.nonzero(mask)
    pairs = rows * num_nodes + node_ids[mask]
    _, firsts, visits = np.unique(pairs, return_index=True, return_counts=True)
    scores = np.zeros(mask.shape, np.float32)
    scores[rows[firsts], slots[firsts]] = visits / mask.sum(axis=1)[rows[firsts]]
    return scores
