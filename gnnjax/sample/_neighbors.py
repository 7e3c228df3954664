"""Mini-batches of sampled neighbourhoods, for a graph too large for the device."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import jraph
import numpy as np

from gnnjax._arrays import check_count
from gnnjax.graph._check import ends_of
from gnnjax.graph._rows import Rows, extend, ranges
from gnnjax.sample._sampler import Batch, Sampler

_EDGES_A_BLOCK = 2**17


class NeighborSampler(Sampler):
    """Batches of targets, with some of their senders, some of those nodes' senders, and so on.

    With a fan-out of at least the largest degree for each layer, a model gives the targets the
    same outputs as on the whole graph. Edges sorted by receiver are used in place, also from a
    memory map; others need an index of 8 bytes an edge.

    Args:
        graph: The whole graph.
        fanout: For each hop from the targets, the most incoming edges of a node to draw, without
            replacement. Give one for each layer of the model. For none, see `NodeSampler`.
        batch_size: The number of targets.

    Examples:
        >>> graph = gnnjax.data.generate().graph
        >>> sampler = gnnjax.sample.NeighborSampler(graph, fanout=(3, 2), batch_size=10)
        >>> next(sampler.batches()).graph.senders.shape
        (90,)
    """

    def __init__(self, graph: jraph.GraphsTuple, *, fanout: Sequence[int], batch_size: int) -> None:
        if not isinstance(fanout, Sequence):
            raise TypeError(f"fanout must list a number for each layer, got {fanout!r}")
        for index, count in enumerate(fanout):
            check_count(f"fanout[{index}]", count)
        super().__init__(graph, batch_size)
        self._senders, receivers = ends_of(graph)
        in_order = (receivers[1:] >= receivers[:-1]).all()
        self._order = None if in_order else np.argsort(receivers, kind="stable")
        wanted = np.arange(self._num_nodes + 1, dtype=receivers.dtype)
        self._starts = np.searchsorted(receivers, wanted, sorter=self._order)
        self._degrees = np.diff(self._starts)
        self._most = int(self._degrees.max(initial=0))
        self.fanout = tuple(fanout)

    def cut(self, nodes: np.ndarray, size: int, rng: np.random.Generator) -> Batch:
        level, num_edges = size, 0
        for count in self.fanout:
            level = min(level, self._num_nodes) * min(count, self._most)
            num_edges = min(num_edges + level, len(self._senders))
        return self._explore(nodes, self.fanout, size, num_edges, rng)

    def _blocks(self, features: Any) -> Iterator[Batch]:
        """Runs of nodes with all their incoming edges, for applying one layer to `features`."""
        budget = max(self._most, min(_EDGES_A_BLOCK, len(self._senders)))
        size = min(self._num_nodes, 1 + budget * self._num_nodes // max(1, len(self._senders)))
        reader, first = copy.copy(self), 0
        reader._features = Rows(features)
        while first < self._num_nodes:
            end = np.searchsorted(self._starts, self._starts[first] + budget, "right") - 1
            nodes = np.arange(first, min(end, first + size), dtype=np.int32)
            yield reader._explore(nodes, [self._most], size, budget, np.random.default_rng(0))
            first += len(nodes)

    def _explore(
        self,
        targets: np.ndarray,
        fanout: Sequence[int],
        size: int,
        num_edges: int,
        rng: np.random.Generator,
    ) -> Batch:
        members, first = targets, 0
        none = np.zeros(0, np.int32)  # all that is left to join if there are no hops
        edges, senders, receivers = [none], [none], [none]
        row = np.empty(self._num_nodes, np.int32)  # read only where it has just been written
        for count in fanout:
            drawn, counts = self._draw(members[first:], count, rng)
            found, turns = self._senders[drawn], np.arange(len(drawn), dtype=np.int32)
            row[found], row[members] = turns, -1  # one turn of each new node is left standing
            receivers.append(np.repeat(np.arange(first, len(members), dtype=np.int32), counts))
            first = len(members)
            members = np.concatenate([members, np.sort(found[row[found] == turns])])
            row[members] = np.arange(len(members))
            edges.append(drawn)
            senders.append(row[found])
        rows = min(size + num_edges, max(size, self._num_nodes)) + 1
        ends = (np.concatenate(senders), np.concatenate(receivers))
        graph, ids = self._subgraph(members, np.concatenate(edges), ends, rows, num_edges)
        inputs = {"node_mask": np.arange(rows) < len(members)}
        return Batch(graph, inputs, extend(targets, size), np.arange(size) < len(targets), **ids)

    def _draw(self, nodes: np.ndarray, count: int, rng: np.random.Generator) -> tuple:
        """Up to `count` incoming edges of each node, and how many each got."""
        degrees = self._degrees[nodes]
        counts = np.minimum(degrees, count)
        places = ranges(self._starts[nodes], counts)
        if (crowded := degrees > count).any():
            picks = np.empty((count, crowded.sum()), np.int64)
            for turn in range(count):  # Floyd's way to draw without replacement
                last = degrees[crowded] - count + turn
                pick = rng.integers(last + 1)
                picks[turn] = np.where((picks[:turn] == pick).any(axis=0), last, pick)
            places[np.repeat(crowded, counts)] = (self._starts[nodes[crowded]] + picks).T.ravel()
        return places if self._order is None else self._order[places], counts
