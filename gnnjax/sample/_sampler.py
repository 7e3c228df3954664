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
    """A small problem of its own: call `model(batch.graph, **batch.inputs)`.

    Attributes:
        graph: Its nodes are numbered from 0.
        inputs: Keyword arguments for the model.
        nodes: [B], the nodes of the whole graph that the output's first B rows belong to.
        mask: [B], true for those that were asked for.
        graphs: In a batch of whole graphs, which of them each of `graph`'s is; -1 for padding.
        node_ids: Which of the whole graph's nodes each of `graph`'s is; -1 for the padding, which
            comes last. Training cuts any array with a row for each node by these.
        edge_ids: The same for the edges.
        sampled_hops: From a `NeighborSampler`, what `ops.trim` needs: the edges within one hop of
            the targets, those within two, and so on. GAT, GCN and GIN take it by this name.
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
    """Cuts a graph into batches. Features may be memory-mapped: a batch reads only its own.

    Attributes:
        optional_inputs: The names in `Batch.inputs` that training passes only to a model that
            names them.
    """

    optional_inputs: tuple[str, ...] = ()

    def __init__(self, graph: jraph.GraphsTuple, batch_size: int) -> None:
        check_count("batch_size", batch_size)
        check(graph)
        self.graph, self.batch_size = graph, batch_size
        self._num_nodes, self._features = count_nodes(graph), Rows(graph.nodes)

    def batches(self, nodes: Any = None, *, seed: int | None = None) -> Iterator[Batch]:
        """Batches that cover `nodes`, or all, once. With a seed they are shuffled."""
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
        """The nodes of each batch of `size`, shuffled if there is a generator."""
        nodes = nodes if rng is None else rng.permutation(nodes)
        return [nodes[start : start + size] for start in range(0, len(nodes), size)]

    @abc.abstractmethod
    def cut(self, nodes: np.ndarray, size: int, rng: np.random.Generator) -> Batch:
        """The batch for a group, which may be short or empty. Its shapes depend on `size` alone."""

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
        # Loops spread over all the padding nodes, since GPUs are slow to scatter into a single row.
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
