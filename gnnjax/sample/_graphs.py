"""Mini-batches of whole graphs."""

import jraph
import numpy as np

from gnnjax.graph._check import ends_of
from gnnjax.graph._rows import extend, ranges
from gnnjax.sample._sampler import Batch, Sampler


class GraphSampler(Sampler):
    """Batches of the graphs that hold the wanted nodes. No other graph is read.

    Every batch is padded to the largest possible one, so all share one compiled program.

    Args:
        graph: Many graphs, joined by `jraph.batch_np` or `data.join`.
        batch_size: The number of graphs.

    Example:
        >>> graphs = [gnnjax.make_graph(np.ones((n, 4)), [0], [1]) for n in (2, 3, 5)]
        >>> sampler = gnnjax.sample.GraphSampler(jraph.batch_np(graphs), batch_size=2)
        >>> [(batch.graph.nodes.shape, int(batch.mask.sum())) for batch in sampler.batches()]
        [((9, 4), 5), ((9, 4), 5)]
    """

    def __init__(self, graph: jraph.GraphsTuple, *, batch_size: int) -> None:
        super().__init__(graph, batch_size)
        self._n_node, self._n_edge = np.asarray(graph.n_node), np.asarray(graph.n_edge)
        self._first_node, self._first_edge = (
            np.cumsum(n) - n for n in (self._n_node, self._n_edge)
        )
        self._graph_of = np.repeat(np.arange(len(self._n_node)), self._n_node)
        members = np.split(np.arange(self._num_nodes), self._first_node[1:])
        sizes = (self._n_node, self._n_edge, list(map(self._features.entries, members)))
        self._largest = np.cumsum(np.sort(np.array(sizes), axis=1)[:, ::-1], axis=1)

    def groups(
        self, nodes: np.ndarray, size: int, rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        graphs, owner = np.unique(self._graph_of[nodes], return_inverse=True)
        place = np.arange(len(graphs)) if rng is None else rng.permutation(len(graphs))
        batch = place[owner] // size
        return np.split(nodes[np.argsort(batch, kind="stable")], np.cumsum(np.bincount(batch)))[:-1]

    def cut(self, nodes: np.ndarray, size: int, rng: np.random.Generator) -> Batch:
        graphs = np.unique(self._graph_of[nodes])
        members = ranges(self._first_node[graphs], self._n_node[graphs]).astype(np.int32)
        edges = ranges(self._first_edge[graphs], self._n_edge[graphs])
        ends = tuple(np.searchsorted(members, end[edges]) for end in ends_of(self.graph))
        rows, num_edges, entries = map(int, self._largest[:, min(size, len(self._n_node)) - 1])
        graph = self._subgraph(members, edges, ends, rows + 1, num_edges, entries)
        inputs = {"node_mask": np.arange(rows + 1) < len(members)}
        return Batch(graph, inputs, extend(members, rows), extend(np.isin(members, nodes), rows))
