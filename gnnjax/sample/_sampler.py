"""What every sampler does."""

import abc
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax._arrays import Tensor, check_count
from gnnjax.graph._check import as_nodes, check, count_nodes
from gnnjax.graph._hops import Hop
from gnnjax.graph._rows import Rows, extend


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """One padded mini-batch. Apply a model to it as `model(batch.graph, **batch.inputs)`.

    The first `B` rows of the model's output belong to the nodes `batch.nodes`. Compute a loss on
    those for which `batch.mask` is True.

    Attributes:
        graph: The sampled subgraph, with its nodes renumbered from 0 and padding at the end.
        inputs: Keyword arguments for the model, such as `node_mask` or `context`.
        nodes: The index in the full graph of each of the first `B` output rows, `[B]`.
        mask: Booleans `[B]`, True for the requested nodes, and False for padding and other nodes.
        graphs: From a `GraphSampler`, the index in the data set of each graph in the batch, or -1
            for padding. Otherwise None.
        node_ids: The index in the full graph of every node of `graph`, or -1 for padding. Training
            uses these to slice any other per-node array.
        edge_ids: The index in the full graph of every edge of `graph`, or -1 for padding.
        sampled_hops: From a `NeighborSampler`, the edges within one hop of the target nodes, those
            within two hops, and so on. Pass it to `ops.trim`, or as `sampled_hops=` to GAT, GCN or
            GIN, to skip the nodes that no later layer needs.
    """

    graph: jraph.GraphsTuple
    inputs: dict[str, Any]
    nodes: Tensor
    mask: Tensor
    graphs: Tensor | None = None
    node_ids: Tensor | None = None
    edge_ids: Tensor | None = None
    sampled_hops: tuple[Hop, ...] | None = None


class Sampler(abc.ABC):
    """The base class of the samplers, which divide a graph into mini-batches.

    Node features may be memory-mapped, since a batch reads only the rows that it needs. To write
    your own sampler, subclass it and implement `cut`.

    Args:
        graph: The full graph.
        batch_size: The number of target nodes in each batch.

    Attributes:
        optional_inputs: The keys of `Batch.inputs` that training passes to a model only if its
            `__call__` has a parameter of that name.
    """

    optional_inputs: tuple[str, ...] = ()

    def __init__(self, graph: jraph.GraphsTuple, batch_size: int) -> None:
        check_count("batch_size", batch_size)
        check(graph)
        self.graph, self.batch_size = graph, batch_size
        self._num_nodes, self._features = count_nodes(graph), Rows(graph.nodes)

    def batches(self, nodes: Any = None, *, seed: int | None = None) -> Iterator[Batch]:
        """Yields the mini-batches of one epoch, in which each requested node is a target once.

        Args:
            nodes: The indices of the target nodes, without duplicates. The default is all nodes.
            seed: The seed for shuffling and sampling; pass a new one for each epoch. With None, the
                nodes are not shuffled and every call samples the same batches.

        Yields:
            Each `Batch` in turn.

        Raises:
            ValueError: A node is out of range or occurs twice.
        """
        nodes = np.arange(self._num_nodes) if nodes is None else nodes
        nodes = as_nodes("nodes", nodes, self._num_nodes)
        if len(np.unique(nodes)) < len(nodes):
            raise ValueError("nodes must not repeat")
        rng = np.random.default_rng(seed or 0)
        for group in self.groups(nodes, self.batch_size, None if seed is None else rng):
            yield self.cut(group, self.batch_size, rng)

    def groups(
        self, nodes: np.ndarray, size: int, rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        """Divides the target nodes into groups, one for each batch.

        Args:
            nodes: The indices of the target nodes.
            size: The batch size.
            rng: The generator for shuffling, or None to keep the order.

        Returns:
            A list with an array of node indices for each batch.
        """
        nodes = nodes if rng is None else rng.permutation(nodes)
        return [nodes[start : start + size] for start in range(0, len(nodes), size)]

    @abc.abstractmethod
    def cut(self, nodes: np.ndarray, size: int, rng: np.random.Generator) -> Batch:
        """Builds the batch for one group of target nodes. Subclasses implement this.

        Args:
            nodes: One of the arrays from `groups`. It may be shorter than a full batch, or empty.
            size: The batch size. The shapes in the batch must depend on this alone.
            rng: The generator for any random sampling.

        Returns:
            The padded batch.
        """

    def _subgraph(
        self,
        nodes: np.ndarray,
        edges: np.ndarray,
        ends: tuple,
        num_nodes: int,
        num_edges: int,
        entries: int | None = None,
    ) -> tuple[jraph.GraphsTuple, dict[str, Any]]:
        """Those nodes and edges with their features, padded to the two counts; and their ids."""
        # Padding edges are self-loops on all padding nodes, since GPUs scatter slowly into one row.
        loops = len(nodes) + np.arange(num_edges - len(edges)) % max(1, num_nodes - len(nodes))
        senders, receivers = (np.concatenate([end, loops]).astype(np.int32) for end in ends)
        graph = jraph.GraphsTuple(
            nodes=self._features.take(nodes, num_nodes, entries),
            edges=jax.tree.map(lambda x: extend(np.asarray(x)[edges], num_edges), self.graph.edges),
            senders=senders,
            receivers=receivers,
            globals=None,
            n_node=np.array([len(nodes), num_nodes - len(nodes)], np.int32),
            n_edge=np.array([len(edges), num_edges - len(edges)], np.int32),
        )
        return graph, {"node_ids": ids(nodes, num_nodes), "edge_ids": ids(edges, num_edges)}


def ids(real: np.ndarray, size: int) -> np.ndarray:
    """The ids, followed by -1 up to `size`."""
    padded = np.full(size, -1, np.int32)
    padded[: len(real)] = real
    return padded
