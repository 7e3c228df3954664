"""Mini-batches of nodes alone, for a model that reads no edges."""

import jraph

from gnnjax.sample._neighbors import NeighborSampler


class NodeSampler(NeighborSampler):
    """Samples mini-batches of nodes without any edges.

    Use it for a model that reads only each node's own features, such as an MLP or a Transformer on
    precomputed tokens. Training raises an error if the model passes messages.

    Args:
        graph: The full graph. Its node features may have any rank.
        batch_size: The number of nodes in each batch. One padding node follows them.

    Examples:
        >>> graph = gnnjax.data.generate().graph
        >>> batch = next(gnnjax.sample.NodeSampler(graph, batch_size=10).batches())
        >>> batch.graph.nodes.shape, batch.graph.senders.shape
        ((11, 32), (0,))
    """

    def __init__(self, graph: jraph.GraphsTuple, *, batch_size: int) -> None:
        super().__init__(graph, fanout=(), batch_size=batch_size)
