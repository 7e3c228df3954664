"""Edges grouped by endpoint, so that a sum over them is gathers and dense adds.

A CPU reads each node's edges as one run. For an accelerator they are cut into tiles of a few
slots: adding the slots gives a row for each tile, and a tree of fixed shape adds up the rows of a
node that has several. Every shape depends on the numbers of nodes and edges alone, so graphs of
one size share a compiled program.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from jax import lax

from gnnjax._arrays import Tensor

_FAN_IN = 8  # rows that a level of the tree adds into one
_LAST = 4  # rows that a node gathers at the end; one with more goes up another level


class Tiles(NamedTuple):
    """Tile i < N is node i's first. Later tiles follow by node, and then spare ones.

    Attributes:
        edges: [slots, T], the edge in each slot, or -1.
        others: [slots, T], that edge's other endpoint.
        owners: [T], each tile's node; N for a spare one.
        levels: For each level of the tree [8, rows]: which rows of the level below each
            adds, or -1. Below the first are the later tiles.
        last: [4, N], what each node adds to its first tile, or -1. It counts through the later
            tiles and then through each level.
    """

    edges: Tensor
    others: Tensor
    owners: Tensor
    levels: tuple[Tensor, ...]
    last: Tensor


class Runs(NamedTuple):
    """The edges sorted by one endpoint, for a CPU.

    Attributes:
        starts: [N + 1], where each node's run of edges begins.
        pairs: [E, 2], each edge and its other endpoint.
    """

    starts: Tensor
    pairs: Tensor


class Layout(NamedTuple):
    """Both directions of an edge list, and the `checksum` of the list that they were made from."""

    by_sender: Tiles | None
    by_receiver: Tiles | None
    runs_by_sender: Runs | None
    runs_by_receiver: Runs
    checksum: Tensor


def lay_out(
    senders: np.ndarray,
    receivers: np.ndarray,
    num_senders: int | None,
    num_receivers: int,
    tiles: bool = True,
) -> Layout:
    """Sorts the edges by each endpoint, or without `num_senders` only by receiver."""
    by_sender = None if num_senders is None else _sorted(senders, receivers, num_senders)
    both = by_sender, _sorted(receivers, senders, num_receivers)
    first, second = (_tile(runs) if runs and tiles else None for runs in both)
    return Layout(first, second, *both, np.asarray(checksum(senders, receivers, np)))


def checksum(senders: Any, receivers: Any, xp: Any) -> Any:
    """The same number from NumPy or `jax.numpy`, whichever `xp` is."""
    bits = xp.arange(senders.shape[0], dtype=np.uint32)
    for ends, odd in ((senders, 0x85EBCA6B), (receivers, 0xC2B2AE35)):
        bits = (bits * np.uint32(0x9E3779B1) + ends.astype(np.uint32)) * np.uint32(odd)
        bits ^= bits >> 15
    if xp is np:
        return bits.sum(dtype=np.uint32) ^ np.bitwise_xor.reduce(bits)
    # XLA's CPU backend stores what it sums, unless it sums two things at once.
    zero = np.uint32(0)
    both = lax.reduce((bits, bits), (zero, zero), lambda a, b: (a[0] + b[0], a[1] ^ b[1]), (0,))
    return both[0] ^ both[1]


def _sorted(ends: np.ndarray, other_ends: np.ndarray, count: int) -> Runs:
    """By SciPy's counting sort, which is stable."""
    ids = np.arange(len(ends), dtype=np.int32)
    grouped = scipy.sparse.csr_array((other_ends, (ends, ids)), shape=(count, len(ends)))
    pairs = np.stack([grouped.indices, grouped.data], axis=1, dtype=np.int32)
    return Runs(grouped.indptr.astype(np.int32), pairs)


def _tile(runs: Runs) -> Tiles:
    starts, stops = np.asarray(runs.starts[:-1]), np.asarray(runs.starts[1:])
    count, num_edges = len(starts), len(runs.pairs)
    slots = 8 if num_edges > 8 * count else 4  # few edges a node would leave wide tiles empty
    later = np.maximum(stops - starts - 1, 0) // slots
    room = num_edges // slots
    first = _runs(starts, stops, slots)
    places = np.hstack([first, _cut(starts + slots, stops, later, slots, room)])
    edges, others = (
        np.append(x, np.int32(empty)).astype(np.int32, copy=False)[places]
        for x, empty in ((runs.pairs[:, 0], -1), (runs.pairs[:, 1], 0))
    )
    nodes = np.arange(count + 1, dtype=np.int32)
    owners = np.concatenate([nodes[:-1], np.repeat(nodes, np.append(later, room - later.sum()))])
    return Tiles(edges, others, owners, *_tree(later, room))


def _tree(rows: np.ndarray, room: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The levels and the last step for nodes with so many `rows`, which total `room` at most."""
    levels: list[np.ndarray] = []
    last = np.full((_LAST, len(rows)), -1, np.int32)
    offset, below = 0, room  # where the level below starts among all, and its size
    span = 1  # the later tiles that one of its rows can stand for
    while True:
        stops, done = np.cumsum(rows), (rows > 0) & (rows <= _LAST)
        starts = stops - rows
        last[:, done] = _runs(offset + starts[done], offset + stops[done], _LAST)
        if room <= _LAST * span:
            return tuple(levels), last
        size = room // (_LAST * span)
        rows = np.where(done, 0, -(-rows // _FAN_IN))
        levels.append(_cut(starts, stops, rows, _FAN_IN, size))
        offset, below, span = offset + below, size, span * _FAN_IN


def _cut(starts: Any, stops: Any, pieces: np.ndarray, width: int, room: int) -> np.ndarray:
    """[width, room]: each range cut into its number of `pieces`, and then -1."""
    firsts = np.repeat(starts - width * (np.cumsum(pieces) - pieces), pieces)
    runs = _runs(firsts + width * np.arange(len(firsts)), np.repeat(stops, pieces), width)
    return np.pad(runs, ((0, 0), (0, room - len(firsts))), constant_values=-1)


def _runs(starts: np.ndarray, stops: np.ndarray, width: int) -> np.ndarray:
    places = starts.astype(np.int32) + np.arange(width, dtype=np.int32)[:, None]
    places[places >= stops.astype(np.int32)] = -1
    return places
