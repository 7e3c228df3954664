"""Mini-batches for Graph-Bert."""

import dataclasses
from typing import Any

import jax
import jraph
import numpy as np
import scipy.sparse

from gnnjax.graph._rows import extend
from gnnjax.graph._sparse import dense, to_matrix
from gnnjax.graph_bert import Context
from gnnjax.graph_bert._context import check_context
from gnnjax.graph_bert._structure import fingerprint, gcn_matrix
from gnnjax.sample._sampler import Batch, Sampler


class ContextSampler(Sampler):
    """Samples mini-batches for Graph-Bert: target nodes together with the nodes of their contexts.

    A batch has no edges. It gives the same outputs as the full graph, at a cost that does not
    depend on the graph's size. Its `inputs` hold the renumbered `context` and, optionally,
    `smoothed`.

    Args:
        graph: The full graph.
        context: The graph's context, from `graph_bert.context`. It needs rows only for the nodes
            that you will request.
        batch_size: The number of target nodes in each batch.
        smoothed: Whether batches include the targets' features after one GCN propagation, `Â X`.
            Graph-Bert's default `"graph_raw"` residual needs them.

    Raises:
        ValueError: The context belongs to another graph, or has two different rows for one target.

    Examples:
        >>> graph = gnnjax.data.generate(num_nodes=100).graph
        >>> context = gnnjax.graph_bert.context(graph, size=3)
        >>> batch = next(gnnjax.sample.ContextSampler(graph, context, batch_size=5).batches())
        >>> batch.graph.nodes.shape, batch.inputs["context"].node_ids.shape
        ((20, 32), (5, 4))
    """

    optional_inputs = ("smoothed",)

    def __init__(
        self, graph: jraph.GraphsTuple, context: Context, *, batch_size: int, smoothed: bool = True
    ) -> None:
        super().__init__(graph, batch_size)
        check_context(graph, context)
        self.context = jax.tree.map(np.asarray, context)
        self._rows = np.full(self._num_nodes, -1, np.int32)
        self._rows[self.context.node_ids[:, 0]] = np.arange(len(context.node_ids))
        _check_one_row_per_target(self.context, self._rows)
        self._smoothing = (gcn_matrix(graph), to_matrix(graph.nodes)) if smoothed else None

    def cut(self, nodes: np.ndarray, size: int, rng: np.random.Generator) -> Batch:
        """Builds the batch of the target `nodes` and their contexts, padded to `size` targets."""
        if (lacking := nodes[self._rows[nodes] < 0]).size:
            raise ValueError(f"node {lacking[0]} has no context: add it to the context's targets")
        context = self.context[self._rows[nodes]]
        members, local = np.unique(context.node_ids.ravel(), return_inverse=True)
        rows = min(self._num_nodes, size * context.node_ids.shape[1])
        none = np.zeros(0, np.int32)
        graph, ids = self._subgraph(members, none, (none, none), rows, 0)
        inputs: dict = {
            "context": renumber_context(context, local.reshape(context.node_ids.shape), graph, size)
        }
        if self._smoothing is not None:
            inputs["smoothed"] = extend(self._smooth(nodes, *self._smoothing), size)
        return Batch(graph, inputs, extend(nodes, size), np.arange(size) < len(nodes), **ids)

    def _smooth(self, nodes: np.ndarray, matrix: Any, features: Any) -> np.ndarray:
        weights = matrix[nodes]
        # Renumbered, since SciPy would otherwise read or convert every row of the features.
        senders, columns = np.unique(weights.indices, return_inverse=True)
        dtype = np.float64 if features.dtype == np.float64 else np.float32
        entries = (weights.data.astype(dtype), columns, weights.indptr)
        weights = scipy.sparse.csr_array(entries, shape=(len(nodes), len(senders)))
        return dense(weights @ features[senders].astype(dtype, copy=False))


def _check_one_row_per_target(context: Context, row_of_node: np.ndarray) -> None:
    """Raises if a target has two different rows in the context, as only one would be used.

    `row_of_node` [N] is the row that is used for each target.
    """
    targets = context.node_ids[:, 0]
    differs = (context.node_ids[row_of_node[targets]] != context.node_ids).any(axis=1)
    if differs.any():
        raise ValueError(
            f"context has different rows for node {targets[differs][0]}; join them into one list"
        )


def renumber_context(
    context: Context, ids: np.ndarray, graph: jraph.GraphsTuple, size: int
) -> Context:
    """Refits a context to a batch's graph, in which its nodes are `ids`, padded to `size` rows."""
    context = dataclasses.replace(
        context,
        node_ids=ids.astype(np.int32),
        fingerprint=fingerprint(graph),
        num_nodes=int(graph.n_node.sum()),
    )
    padded = jax.tree.map(lambda x: extend(x, size) if x.ndim else x, context)
    # A padding row keeps its first slot, so that a mean or a softmax over the slots is not NaN.
    is_first_slot = np.arange(ids.shape[1]) == 0
    return dataclasses.replace(padded, mask=padded.mask | is_first_slot)
