"""Mini-batches of nodes alone, for a model that reads no edges."""

import jraph

from gnnjax.sample._neighbors import NeighborSampler


class NodeSampler(NeighborSampler):
    """Batches of targets with no edges: a `NeighborSampler` that draws no hops.

    It is for a model that reads only each node's own rows, such as tokens that were computed
    beforehand. Training refuses one that passes messages.

    Args:
        graph: The whole graph. Its nodes' features may have any rank.
        batch_size: The number of targets. One row of padding follows them.

    Examples:
        >>> graph = gnnjax.data.generate().graph
        >>> batch = next(gnnjax.sample.NodeSampler(graph, batch_size=10).batches())
        >>> batch.graph.nodes.shape, batch.graph.senders.shape
        ((11, 32), (0,))
    """

    def __init__(self, graph: jraph.GraphsTuple, *, batch_size: int) -> None:
        super().__init__(graph, fanout=(), batch_size=batch_size)
