"""Mini-batches of sampled neighbourhoods, for a graph too large for the device."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jraph
import numpy as np

from gnnjax._arrays import check_count
from gnnjax.graph._check import ends_of
from gnnjax.graph._hops import Hop, make_hop
from gnnjax.graph._rows import extend, ranges
from gnnjax.sample._sampler import Batch, Sampler


class _Neighbourhood(NamedTuple):
    """The nodes and edges that were drawn around some targets, each in the order of their hops.

    Attributes:
        nodes: The nodes' indices in the whole graph, with the targets first.
        edges: The edges' indices in the whole graph.
        senders: Each edge's sender, as an index into `nodes`.
        receivers: The same for its receiver.
        edges_within: For each hop, the number of edges up to and including it.
    """

    nodes: np.ndarray
    edges: np.ndarray
    senders: np.ndarray
    receivers: np.ndarray
    edges_within: list[int]


class NeighborSampler(Sampler):
    """Samples a neighbourhood around each batch of target nodes, as in GraphSAGE.

    It samples some incoming edges of each target, then some incoming edges of the nodes that it
    reached, and so on. The targets are the first nodes of the batch. If every fan-out is at least
    the largest in-degree, a model gives the targets the same outputs as on the full graph. It
    corresponds to PyG's `NeighborLoader`.

    Edges that are sorted by receiver are used in place, even from a memory map. Otherwise the
    sampler builds an index of 8 bytes per edge.

    Args:
        graph: The full graph.
        fanout: For each hop away from the targets, the maximum number of incoming edges to sample
            for each node, without replacement. Give one number for each layer of the model.
        batch_size: The number of target nodes in each batch.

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
        is_sorted = (receivers[1:] >= receivers[:-1]).all()
        self._order = None if is_sorted else np.argsort(receivers, kind="stable")
        every_node = np.arange(self._num_nodes + 1, dtype=receivers.dtype)
        self._starts = np.searchsorted(receivers, every_node, sorter=self._order)
        self._degrees = np.diff(self._starts)
        self._max_degree = int(self._degrees.max(initial=0))
        self.fanout = tuple(fanout)

    def cut(self, nodes: np.ndarray, size: int, rng: np.random.Generator) -> Batch:
        """Samples the neighbourhood of the target `nodes`, padded for a batch of `size` targets."""
        drawn = self._draw_neighbourhood(nodes, rng)
        max_nodes, max_edges = self._bound_sizes(size)
        max_nodes[-1] += 1  # jraph's padding needs a node of its own
        endpoints = (drawn.senders, drawn.receivers)
        graph, ids = self._subgraph(
            drawn.nodes, drawn.edges, endpoints, max_nodes[-1], max_edges[-1]
        )
        hops = [
            make_hop(
                drawn.senders[:count],
                drawn.receivers[:count],
                num_senders=max_nodes[hop + 1],
                num_receivers=max_nodes[hop],
                num_edges=max_edges[hop + 1],
            )
            for hop, count in enumerate(drawn.edges_within)
        ]
        inputs = {"node_mask": np.arange(max_nodes[-1]) < len(drawn.nodes)}
        is_target = np.arange(size) < len(nodes)
        return Batch(graph, inputs, extend(nodes, size), is_target, **ids, sampled_hops=tuple(hops))

    def _stream_edges(self, max_edges: int) -> Iterator[tuple[Hop, np.ndarray, slice]]:
        """Yields all the edges as hops of one shape, each into a run of consecutive nodes.

        With each hop come its edges' indices, and the nodes whose edges it holds in full. A hop has
        room for `max_edges`, or for the largest degree if that is more.
        """
        num_nodes = self._num_nodes
        total_edges = max(1, len(self._senders))
        num_edges = max(self._max_degree, min(max_edges, total_edges))
        num_receivers = min(num_nodes, max_edges, 1 + num_edges * num_nodes // total_edges)
        start = 0
        while start < num_nodes:
            last_edge = self._starts[start] + num_edges
            stop = int(np.searchsorted(self._starts, last_edge, side="right")) - 1
            stop = min(stop, start + num_receivers)
            first = min(start, num_nodes - num_receivers)  # the last run must not overhang
            edges = self._find_edges(np.arange(self._starts[start], self._starts[stop]))
            rows = np.arange(start - first, stop - first, dtype=np.int32)
            hop = make_hop(
                self._senders[edges],
                np.repeat(rows, self._degrees[start:stop]),
                num_senders=num_nodes,
                num_receivers=num_receivers,
                num_edges=num_edges,
            )
            hop = dataclasses.replace(hop, first_receiver=np.asarray(first, np.int32))
            yield hop, edges, slice(start, stop)
            start = stop

    def _bound_sizes(self, size: int) -> tuple[list[int], list[int]]:
        """Returns the most nodes and the most edges within 0, 1, 2, ... hops of `size` targets."""
        max_nodes = [size]
        max_edges = [0]
        frontier = size
        for count in self.fanout:
            frontier = min(frontier, self._num_nodes) * min(count, self._max_degree)
            max_edges.append(min(max_edges[-1] + frontier, len(self._senders)))
            max_nodes.append(min(size + max_edges[-1], max(size, self._num_nodes)))
        return max_nodes, max_edges

    def _draw_neighbourhood(self, targets: np.ndarray, rng: np.random.Generator) -> _Neighbourhood:
        """Draws incoming edges of the targets, then of the nodes that those reach, and so on."""
        nodes = targets
        frontier_start = 0
        no_edges = np.zeros(0, np.int32)  # all that is left to join if there are no hops
        edges = [no_edges]
        senders = [no_edges]
        receivers = [no_edges]
        row_of = np.empty(self._num_nodes, np.int32)  # read only where it has just been written
        for count in self.fanout:
            frontier = np.arange(frontier_start, len(nodes), dtype=np.int32)
            drawn, counts = self._draw_edges(nodes[frontier_start:], count, rng)
            reached = self._senders[drawn]

            # Of a node's appearances in `reached`, one position survives, unless it is not new.
            positions = np.arange(len(drawn), dtype=np.int32)
            row_of[reached] = positions
            row_of[nodes] = -1
            new_nodes = np.sort(reached[row_of[reached] == positions])

            frontier_start = len(nodes)
            nodes = np.concatenate([nodes, new_nodes])
            row_of[nodes] = np.arange(len(nodes))
            edges.append(drawn)
            senders.append(row_of[reached])
            receivers.append(np.repeat(frontier, counts))
        edges_within = np.cumsum([len(drawn) for drawn in edges[1:]]).tolist()
        joined = [np.concatenate(parts) for parts in (edges, senders, receivers)]
        return _Neighbourhood(nodes, joined[0], joined[1], joined[2], edges_within)

    def _draw_edges(
        self, nodes: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws up to `count` incoming edges of each node, and says how many each node got."""
        degrees = self._degrees[nodes]
        counts = np.minimum(degrees, count)
        starts = self._starts[nodes]
        positions = ranges(starts, counts)
        has_more = degrees > count
        if has_more.any():
            picks = _draw_without_replacement(degrees[has_more], count, rng)
            positions[np.repeat(has_more, counts)] = (starts[has_more] + picks).T.ravel()
        return self._find_edges(positions), counts

    def _find_edges(self, positions: np.ndarray) -> np.ndarray:
        """Converts positions among the edges sorted by receiver to the graph's edge indices."""
        if self._order is None:
            return positions
        return self._order[positions]


def _draw_without_replacement(
    sizes: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Returns [count, len(sizes)] distinct indices below each size, by Floyd's algorithm."""
    picks = np.empty((count, len(sizes)), np.int64)
    for turn in range(count):
        last = sizes - count + turn
        pick = rng.integers(last + 1)
        is_taken = (picks[:turn] == pick).any(axis=0)
        picks[turn] = np.where(is_taken, last, pick)
    return picks
