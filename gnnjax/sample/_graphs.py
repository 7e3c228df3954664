"""Mini-batches of many small graphs."""

import dataclasses

import jax
import jraph
import numpy as np

from gnnjax.graph._check import ends_of
from gnnjax.graph._rows import extend, ranges
from gnnjax.graph_bert import Context
from gnnjax.graph_bert._context import check_whole
from gnnjax.sample._contexts import renumber_context
from gnnjax.sample._sampler import Batch, Sampler, ids

_SPARE_DEVIATIONS = 1.5  # of a random batch's size, so that about one in ten closes early


class GraphSampler(Sampler):
    """Samples mini-batches of entire graphs from a data set of many graphs.

    Use it for graph-level tasks, or for inductive node-level tasks such as PPI. `batches(nodes)`
    reads only the graphs that contain those nodes.

    A batch keeps its graphs' boundaries and globals. As in jraph, they are followed by one padding
    graph and then by empty graphs. All batches are padded to one size, a little above the average,
    so a batch of unusually large graphs holds fewer than `batch_size`.

    Args:
        graph: All the graphs as one `GraphsTuple`, from `jraph.batch_np`, `data.from_graphs` or
            `data.join`.
        batch_size: The maximum number of graphs in a batch.
        context: For Graph-Bert, the context of all the nodes. Each batch includes its own rows of
            it.

    Examples:
        >>> graphs = [gnnjax.make_graph(np.ones((n, 4)), [0], [1]) for n in (2, 3, 5)]
        >>> sampler = gnnjax.sample.GraphSampler(jraph.batch_np(graphs), batch_size=2)
        >>> for batch in sampler.batches():
        ...     print(batch.graphs, batch.graph.n_node)
        [ 0  1 -1] [2 3 4]
        [ 2 -1 -1] [5 4 0]
    """

    def __init__(
        self, graph: jraph.GraphsTuple, *, batch_size: int, context: Context | None = None
    ) -> None:
        super().__init__(graph, batch_size)
        if context is not None:
            check_whole(graph, context)
        self.context = jax.tree.map(np.asarray, context)
        self._ends, counts = ends_of(graph), np.array([graph.n_node, graph.n_edge], np.int64)
        self._starts = np.cumsum(counts, axis=1) - counts
        self._graph_of = np.repeat(np.arange(counts.shape[1]), counts[0])
        if context is not None:
            _check_within_graphs(self.context.node_ids, self._graph_of)
        members = np.split(np.arange(self._num_nodes), self._starts[0, 1:])
        # Each graph's nodes, edges and stored features.
        self._sizes = np.vstack([counts, list(map(self._features.entries, members))])
        self._largest = self._sizes.max(axis=1)
        self._size_batches_for(np.ones(counts.shape[1], bool))

    def _size_batches_for(self, graphs: np.ndarray) -> None:
        """Only the graphs in this mask then decide when a batch is full."""
        sizes = self._sizes[:, graphs]
        self._totals = np.cumsum(np.sort(sizes, axis=1)[:, ::-1], axis=1)
        self._mean, self._deviation = sizes.mean(axis=1), sizes.std(axis=1)

    def groups(
        self, nodes: np.ndarray, size: int, rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        """Divides `nodes` into one group for each batch, keeping the nodes of a graph together."""
        graphs, owner = np.unique(self._graph_of[nodes], return_inverse=True)
        batch = np.zeros(len(graphs), int)
        for index, places in enumerate(self.pack(graphs, size, rng)):
            batch[places] = index
        order = np.argsort(batch[owner], kind="stable")
        return np.split(nodes[order], np.cumsum(np.bincount(batch[owner])))[:-1]

    def cut(self, nodes: np.ndarray, size: int, rng: np.random.Generator) -> Batch:
        """Builds the batch of the graphs that contain `nodes`. Its `mask` marks those nodes."""
        batch = self.take(np.unique(self._graph_of[nodes]), size)
        return dataclasses.replace(batch, mask=batch.mask & np.isin(batch.nodes, nodes))

    def pack(
        self, graphs: np.ndarray, size: int, rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        """Divides graphs into groups that each fit in one batch.

        Args:
            graphs: The indices of the graphs.
            size: The maximum number of graphs in a batch.
            rng: The generator for shuffling, or None to keep the order.

        Returns:
            A list with an array for each batch, which holds positions in `graphs`.
        """
        order = np.arange(len(graphs)) if rng is None else rng.permutation(len(graphs))
        totals = np.pad(np.cumsum(self._sizes[:, graphs[order]], axis=1), ((0, 0), (1, 0)))
        room, first, packed = self._room(size)[:, None], 0, []
        while first < len(order):
            fits = totals[:, first + 1 : first + size + 1] - totals[:, first, None] <= room
            packed.append(order[first : (first := first + max(1, fits.all(axis=0).sum()))])
        return packed

    def take(self, graphs: np.ndarray, size: int) -> Batch:
        """Builds the batch of the given graphs, in the given order.

        Args:
            graphs: The indices of at most `size` graphs. If they do not fit the usual shapes, which
                those from `pack` always do, the batch gets larger shapes.
            size: The maximum number of graphs in a batch.

        Returns:
            The padded batch.
        """
        if len(graphs) > size:
            raise ValueError(f"a batch of {size} cannot hold {len(graphs)} graphs")
        sizes, room = self._sizes[:, graphs], np.maximum(self._room(size), self._largest)
        if (sizes.sum(axis=1) > room).any():  # a group that `pack` did not make
            room = np.max([room, self._most(size), sizes.sum(axis=1)], axis=0)
        rows, num_edges, entries = map(int, room)
        members, edges = (ranges(self._starts[i, graphs], sizes[i]) for i in (0, 1))
        moved = np.cumsum(sizes[0]) - sizes[0] - self._starts[0, graphs]
        ends = tuple(end[edges] + np.repeat(moved, sizes[1]) for end in self._ends)
        graph, members_ids = self._subgraph(members, edges, ends, rows + 1, num_edges, entries)

        slots = size + 1
        n_node, n_edge = (
            extend(np.append(real, counts[-1]).astype(np.int32), slots)
            for real, counts in zip(sizes, (graph.n_node, graph.n_edge), strict=False)
        )
        own = jax.tree.map(lambda table: self._rows_of(table, graphs, slots), self.graph.globals)
        graph = graph._replace(n_node=n_node, n_edge=n_edge, globals=own)
        inputs: dict = {"node_mask": np.arange(rows + 1) < len(members)}
        if self.context is not None:
            context = self.context[members]
            local = context.node_ids + np.repeat(moved, sizes[0])[:, None]
            inputs["context"] = renumber_context(context, local, graph, rows + 1)
        nodes = extend(members.astype(np.int32), rows)
        return Batch(
            graph, inputs, nodes, inputs["node_mask"][:-1], ids(graphs, slots), **members_ids
        )

    def _most(self, size: int) -> np.ndarray:
        """The nodes, edges and stored features of the `size` largest graphs."""
        return self._totals[:, min(size, self._totals.shape[1]) - 1]

    def _room(self, size: int) -> np.ndarray:
        usual = np.ceil(size * self._mean + _SPARE_DEVIATIONS * size**0.5 * self._deviation)
        return np.clip(usual.astype(np.int64), self._most(1), self._most(size))

    def _rows_of(self, table: np.ndarray, graphs: np.ndarray, slots: int) -> np.ndarray:
        """What has no row for each graph belongs to all of them."""
        by_graph = np.shape(table)[:1] == self._sizes.shape[1:]
        return extend(np.asarray(table)[graphs], slots) if by_graph else table


def _check_within_graphs(node_ids: np.ndarray, graph_of_node: np.ndarray) -> None:
    """Raises if a context lists a node outside its target's graph, which a batch may not hold.

    `node_ids` has a row for every node, in order.
    """
    strays = np.argwhere(graph_of_node[node_ids] != graph_of_node[:, None])
    if len(strays):
        row, slot = strays[0]
        raise ValueError(
            f"context.node_ids[{row}, {slot}] is {node_ids[row, slot]}, a node of another graph "
            "than its target's; a GraphSampler needs each context to stay within its graph"
        )
