"""Searches from one target at a time, compiled by Numba. Their cost does not depend on N.

`incoming` is a CSR matrix whose row i lists the senders of node i. Scratch arrays have length N,
and those that mark nodes hold -1 between calls. `ids` arrives filled with each row's target.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

# Scores this close, relatively, are a tie: their sums may differ by the order of their terms.
_TIE = 1e-9
_NEGLIGIBLE = 1e-300


def _compiled(function: Callable) -> Any:
    function = inspect.unwrap(function)  # a run-time type checker may have wrapped it
    try:
        return numba.njit(function, nogil=True, cache=True)
    except RuntimeError:  # there is no folder that the cache may be written to
        return numba.njit(function, nogil=True)


@_compiled
def _offer(ids: np.ndarray, scores: np.ndarray, node: int, score: float) -> None:
    """Inserts a node into columns 1 and up, which are sorted by score and then by lower id."""
    place = len(ids)
    while place > 1:
        before = scores[place - 1]
        tied = abs(score - before) <= _TIE * before
        if not (node < ids[place - 1] if tied else score > before):
            break
        place -= 1
        if place + 1 < len(ids):
            ids[place + 1], scores[place + 1] = ids[place], scores[place]
    if place < len(ids):
        ids[place], scores[place] = node, score


@_compiled
def choose(rows: np.ndarray, nodes: np.ndarray, ids: np.ndarray, scores: np.ndarray) -> None:
    """Fills in each target's best from its dense row, whose columns stand for `nodes`."""
    for index in range(len(ids)):
        for column in range(len(nodes)):
            if nodes[column] == ids[index, 0]:
                scores[index, 0] = rows[index, column]
            elif rows[index, column] > 0:
                _offer(ids[index], scores[index], nodes[column], rows[index, column])


@_compiled
def push(
    incoming: tuple,
    teleport: float,
    tolerance: float,
    scratch: tuple,
    ids: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fills in each target's best by pushing residuals to senders.

    A round pushes every residual that exceeds `tolerance` times the lowest score kept. All push at
    once, so the result does not depend on the nodes' numbers.
    """
    starts, senders, weights = incoming
    slot_of, nodes, frontier, amounts, pushed, waiting = scratch
    size = ids.shape[1] - 1
    for index in range(len(ids)):
        best, best_scores = ids[index], scores[index]
        target, seen, pending, lowest = best[0], 1, 1, 0.0
        slot_of[target], nodes[0], pushed[0], waiting[0] = 0, target, 1.0, 0.0
        frontier[0], amounts[0] = target, 1.0
        while pending:
            for turn in range(pending):
                node, amount = frontier[turn], (1 - teleport) * amounts[turn]
                for edge in range(starts[node], starts[node + 1]):
                    sender = senders[edge]
                    slot = slot_of[sender]
                    if slot < 0:
                        slot_of[sender], nodes[seen] = seen, sender
                        pushed[seen], waiting[seen] = 0.0, amount * weights[edge]
                        seen += 1
                    else:
                        waiting[slot] += amount * weights[edge]

            full = best_scores[size] > 0
            best[1:], best_scores[1:] = target, 0.0
            floor = lowest * (1 - 2 * _TIE) if full else 0.0  # scores only grow
            for slot in range(1, seen):
                score = teleport * (pushed[slot] + waiting[slot])
                if score > floor:
                    _offer(best, best_scores, nodes[slot], score)
                    floor = max(floor, best_scores[size] * (1 - 2 * _TIE))
            best_scores[0] = teleport * (pushed[0] + waiting[0])
            lowest = best_scores[min(size, seen - 1)]

            pending, limit = 0, max(tolerance * lowest, _NEGLIGIBLE)
            for slot in range(seen):
                if waiting[slot] > limit:
                    frontier[pending], amounts[pending] = nodes[slot], waiting[slot]
                    pushed[slot], waiting[slot] = pushed[slot] + waiting[slot], 0.0
                    pending += 1
        for slot in range(seen):
            slot_of[nodes[slot]] = -1


@_compiled
def _expand(matrix: tuple, marks: np.ndarray, queue: np.ndarray, first: int, end: int) -> tuple:
    """Appends the next level of a breadth-first search. Gives its bounds and its edge count."""
    starts, neighbours = matrix
    last, volume = end, 0
    for node in queue[first:end]:
        for neighbour in neighbours[starts[node] : starts[node + 1]]:
            if marks[neighbour] < 0:
                marks[neighbour], queue[last] = marks[node] + 1, neighbour
                volume += starts[neighbour + 1] - starts[neighbour]
                last += 1
    return end, last, volume


@_compiled
def count_hops(
    incoming: tuple, outgoing: tuple, scratch: tuple, ids: np.ndarray, hops: np.ndarray
) -> None:
    """The fewest edges from each chosen node to its target, or -1, by searching from both ends."""
    to_target, near, from_node, far = scratch
    for index in range(len(ids)):
        target = ids[index, 0]
        to_target[target], near[0] = 0, target
        first, end, volume = _expand(incoming, to_target, near, 0, 1)
        for column in range(ids.shape[1]):
            node = ids[index, column]
            found = to_target[node]
            from_node[node], far[0] = 0, node
            far_first, far_end, far_volume = 0, 1, outgoing[0][node + 1] - outgoing[0][node]
            while found < 0 and first < end and far_first < far_end:
                if volume < far_volume:
                    first, end, volume = _expand(incoming, to_target, near, first, end)
                else:
                    far_first, far_end, far_volume = _expand(
                        outgoing, from_node, far, far_first, far_end
                    )
                for met in far[far_first:far_end]:
                    if to_target[met] >= 0:
                        found = from_node[met] + to_target[met]
                        break
            hops[index, column] = found
            for visited in far[:far_end]:
                from_node[visited] = -1
        for visited in near[:end]:
            to_target[visited] = -1
