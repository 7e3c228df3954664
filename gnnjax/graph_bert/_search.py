"""Searches from one target at a time, compiled by Numba. Their cost does not depend on N.

`incoming` is a CSR matrix whose row i lists the senders of node i. Scratch arrays have length N,
and those that mark nodes hold -1 between calls. `ids` arrives filled with each row's target.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

# Scores this close, relatively, are a tie: their sums may differ by the order of their terms.
_TIE = 1e-9
_NEGLIGIBLE = 1e-300
_MOST_SCANNED = 2048  # entries of a hub's tail, for a target that is near several hubs


class Hubs(NamedTuple):
    """The rows of S of the nodes with many senders, so that no other target goes through those.

    A residual r that reaches hub h would add r S(h, ·) in the end (Jeh and Widom, 2003).

    Attributes:
        place: [N], a node's place among the H hubs, or -1.
        ids: [H, L], each hub and then the head of its row, as in a context.
        scores: [H, L].
        hops: [H, L].
        starts: [H + 1], where the tail of each row begins among those below.
        tail_ids: Increasing within a row.
        tail_scores: None is above the last in the head.
    """

    place: np.ndarray
    ids: np.ndarray
    scores: np.ndarray
    hops: np.ndarray
    starts: np.ndarray
    tail_ids: np.ndarray
    tail_scores: np.ndarray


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
    hubs: Hubs,
    teleport: float,
    tolerance: float,
    scratch: tuple,
    ids: np.ndarray,
    scores: np.ndarray,
) -> int:
    """Fills in each target's best by pushing residuals to senders.

    A round pushes every residual that exceeds `tolerance` times the lowest score kept. All push at
    once, so the result does not depend on the nodes' numbers. It gives the number of nodes that
    the last target saw; the scratch still holds them, and their scores as `settled`.
    """
    starts, senders, weights = incoming
    slot_of, nodes, frontier, amounts, settled, waiting = scratch
    absorbed, reached = np.zeros(len(hubs.ids)), np.empty(len(hubs.ids), np.int32)
    size, seen = ids.shape[1] - 1, 0
    for index in range(len(ids)):
        best, best_scores = ids[index], scores[index]
        target, seen, count, lowest = best[0], 1, 0, 0.0
        slot_of[target], nodes[0], settled[0], waiting[0] = 0, target, 0.0, 1.0
        while True:
            pending, limit = 0, max(tolerance * lowest, _NEGLIGIBLE)
            for slot in range(seen):
                if waiting[slot] > limit:
                    frontier[pending], amounts[pending] = slot, waiting[slot]
                    waiting[slot], pending = 0.0, pending + 1
            if pending == 0:
                break
            for turn in range(pending):
                node, amount = nodes[frontier[turn]], amounts[turn]
                hub = hubs.place[node]
                if hub >= 0:
                    if absorbed[hub] == 0:
                        reached[count], count = hub, count + 1
                    absorbed[hub] += amount
                    seen = _add(scratch, seen, settled, hubs.ids[hub], hubs.scores[hub], amount)
                    continue
                settled[frontier[turn]] += teleport * amount
                edges, rest = slice(starts[node], starts[node + 1]), (1 - teleport) * amount
                seen = _add(scratch, seen, waiting, senders[edges], weights[edges], rest)

            floor = lowest * (1 - 2 * _TIE) if best_scores[size] > 0 else 0.0  # scores only grow
            best[1:], best_scores[1:] = target, 0.0
            for slot in range(1, seen):
                score = settled[slot] + teleport * waiting[slot]
                if score > floor:
                    _offer(best, best_scores, nodes[slot], score)
                    floor = max(floor, best_scores[size] * (1 - 2 * _TIE))
            best_scores[0] = settled[0] + teleport * waiting[0]
            lowest = best_scores[min(size, seen - 1)]

        settled[:seen] += teleport * waiting[:seen]
        if count:
            near = np.sort(reached[:count])
            seen = _add_tails(hubs, near, absorbed[near], scratch, seen, best, best_scores)
            absorbed[near] = 0
        for slot in range(seen):
            slot_of[nodes[slot]] = -1
    return seen


@_compiled
def _add(
    scratch: tuple, seen: int, totals: np.ndarray, ids: np.ndarray, values: np.ndarray, by: float
) -> int:
    """Adds `by * values` to the `totals` of the nodes `ids`. Gives the new count of nodes seen."""
    slot_of, nodes, _, _, settled, waiting = scratch
    for entry in range(len(ids)):
        slot = slot_of[ids[entry]]
        if slot < 0:
            slot_of[ids[entry]], nodes[seen], settled[seen], waiting[seen] = seen, ids[entry], 0, 0
            slot, seen = seen, seen + 1
        totals[slot] += by * values[entry]
    return seen


@_compiled
def _add_tails(
    hubs: Hubs,
    near: np.ndarray,
    amounts: np.ndarray,
    scratch: tuple,
    seen: int,
    best: np.ndarray,
    best_scores: np.ndarray,
) -> int:
    """Chooses again with the hubs' tails, where a node that is near several can still win."""
    slot_of, nodes, _, _, settled, _ = scratch
    bounds = amounts * hubs.scores[near, -1]
    most, floor = bounds.sum(), best_scores[-1] * (1 - 2 * _TIE)
    best_scores[0] = settled[0] + _in_tails(hubs, near, amounts, best[0])
    best[1:], best_scores[1:] = best[0], 0.0
    for slot in range(1, seen):
        if settled[slot] + most > floor and settled[slot] > 0:
            score = settled[slot] + _in_tails(hubs, near, amounts, nodes[slot])
            _offer(best, best_scores, nodes[slot], score)
    for turn in np.argsort(-bounds, kind="mergesort"):
        first, others = hubs.starts[near[turn]], most - bounds[turn]
        for entry in range(first, min(hubs.starts[near[turn] + 1], first + _MOST_SCANNED)):
            node, needed = hubs.tail_ids[entry], best_scores[-1] * (1 + 2 * _TIE)
            if most <= needed:
                return seen
            if slot_of[node] < 0 and amounts[turn] * hubs.tail_scores[entry] + others > needed:
                slot_of[node], nodes[seen], seen = seen, node, seen + 1
                _offer(best, best_scores, node, _in_tails(hubs, near, amounts, node))
        most = others
    return seen


@_compiled
def _in_tails(hubs: Hubs, near: np.ndarray, amounts: np.ndarray, node: int) -> float:
    total = 0.0
    for turn in range(len(near)):
        first, end = hubs.starts[near[turn]], hubs.starts[near[turn] + 1]
        entry = first + np.searchsorted(hubs.tail_ids[first:end], node)
        if entry < end and hubs.tail_ids[entry] == node:
            total += amounts[turn] * hubs.tail_scores[entry]
    return total


@_compiled
def count_hops(
    incoming: tuple, outgoing: tuple, hubs: Hubs, scratch: tuple, ids: np.ndarray, hops: np.ndarray
) -> None:
    """The fewest edges from each chosen node to its target, or -1, by searching from both ends.

    The target's side does not go past a hub that knows its distance from the node.
    """
    marks, queues, unknown = scratch[:2], scratch[2:], len(hubs.place)
    first, end, volume, depth = np.zeros((4, 2), np.int64)
    for index in range(len(ids)):
        for column in range(1, ids.shape[1]):
            target, node = ids[index, 0], ids[index, column]
            found = 0 if node == target else unknown
            for side, start in enumerate((target, node)):
                starts = (outgoing if side else incoming)[0]
                marks[side][start], queues[side][0] = 0, start
                first[side], end[side], depth[side] = 0, 1, 0
                volume[side] = starts[start + 1] - starts[start]
            found = min(found, _hops_to_hub(hubs, target, node))
            while found > depth.sum() + 1 and first[0] < end[0] and first[1] < end[1]:
                side = int(volume[1] < volume[0])
                (starts, neighbours), own = outgoing if side else incoming, marks[side]
                level = queues[side][first[side] : end[side]]
                first[side], volume[side], depth[side] = end[side], 0, depth[side] + 1
                for each in level:
                    if side == 0 and _hops_to_hub(hubs, each, node) < unknown:
                        continue
                    for new in neighbours[starts[each] : starts[each + 1]]:
                        if own[new] >= 0:
                            continue
                        own[new], queues[side][end[side]] = depth[side], new
                        end[side] += 1
                        if marks[1 - side][new] >= 0:
                            found = min(found, depth[side] + marks[1 - side][new])
                        rest = unknown if side else _hops_to_hub(hubs, new, node)
                        if rest < unknown:
                            found = min(found, depth[side] + rest)
                        else:
                            volume[side] += starts[new + 1] - starts[new]
            hops[index, column] = found if found < unknown else -1
            for side in range(2):
                marks[side][queues[side][: end[side]]] = -1


@_compiled
def _hops_to_hub(hubs: Hubs, hub: int, node: int) -> int:
    """N, unless that is a hub whose head has the node."""
    row = hubs.place[hub]
    if row >= 0:
        for column in range(hubs.ids.shape[1]):
            if hubs.ids[row, column] == node:
                return hubs.hops[row, column]
    return len(hubs.place)
