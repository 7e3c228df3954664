"""The part of a graph that one layer needs, when only some nodes' outputs will be read."""

import dataclasses
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.graph._layout import Layout, lay_out
from gnnjax.graph._sparse import is_sparse


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Hop:
    """The edges that one layer needs in a sampled mini-batch, padded to a fixed length.

    `sample.NeighborSampler` makes one for each layer, as `Batch.sampled_hops`, and `ops.trim`
    applies them. The receivers of these edges are a range of consecutive nodes. It is similar to a
    block in DGL.

    Attributes:
        senders: The index of each edge's sender among the batch's nodes, `[E]`.
        receivers: The index of each edge's receiver, counted from `first_receiver`, `[E]`.
        mask: Booleans `[E]`, False for padding edges.
        num_senders: The number of nodes that the layer reads.
        num_receivers: The number of nodes that the layer computes outputs for.
        first_receiver: The first node in the range of receivers. None means 0.
        layout: The edges sorted by endpoint, as by `prepare`, or None.
    """

    senders: Tensor
    receivers: Tensor
    mask: Tensor
    num_senders: int = dataclasses.field(metadata={"static": True})
    num_receivers: int = dataclasses.field(metadata={"static": True})
    first_receiver: Tensor | None = None
    layout: Layout | None = None


def make_hop(
    senders: np.ndarray,
    receivers: np.ndarray,
    *,
    num_senders: int,
    num_receivers: int,
    num_edges: int,
) -> Hop:
    """Makes the hop of some edges, which it pads to `num_edges`."""

    def pad(endpoints: np.ndarray, filler: int) -> np.ndarray:
        padded = np.full(num_edges, filler, np.int32)
        padded[: len(endpoints)] = endpoints
        return padded

    # The padding goes to the last receiver, so that edges in the order of their receivers stay so.
    padded_receivers = pad(receivers, num_receivers - 1)
    mask = np.arange(num_edges) < len(senders)
    return Hop(pad(senders, 0), padded_receivers, mask, num_senders, num_receivers)


def prepare_hop(hop: Hop, *, tiles: bool) -> Hop:
    """Gives a hop a layout, as `prepare` does a graph. Only an accelerator needs the `tiles`."""
    senders = np.asarray(hop.senders)
    receivers = np.asarray(hop.receivers)
    layout = lay_out(senders, receivers, hop.num_senders, hop.num_receivers, tiles)
    return dataclasses.replace(hop, layout=layout)


class Trimmed(jraph.GraphsTuple):
    """A `GraphsTuple` whose edges are those of a hop, so that only the hop's receivers get rows."""

    hop: Hop

    def _replace(self, **changes: Any) -> jraph.GraphsTuple:
        graph = jraph.GraphsTuple(*self)._replace(**changes)
        if graph.senders is not self.senders or graph.receivers is not self.receivers:
            raise ValueError("a trimmed graph's endpoints cannot be replaced; use an edge_mask")
        return with_hop(graph, self.hop)


def with_hop(graph: jraph.GraphsTuple, hop: Hop) -> Trimmed:
    """Returns the graph with a hop's edges in place of its own. `graph.edges` must fit those."""
    fields = graph._asdict() | {"senders": hop.senders, "receivers": hop.receivers}
    trimmed = Trimmed(**fields)
    trimmed.hop = hop
    return trimmed


def hop_of(graph: jraph.GraphsTuple) -> Hop | None:
    """Returns the hop that a graph was trimmed to, or None if it is not trimmed."""
    return graph.hop if isinstance(graph, Trimmed) else None


def _flatten(graph: Trimmed) -> tuple[tuple, None]:
    """Lists a trimmed graph's children for JAX. The hop holds the endpoints."""
    without_endpoints = jraph.GraphsTuple(*graph)._replace(senders=None, receivers=None)
    sparse_layout = graph.nodes._layout if is_sparse(graph.nodes) else None
    return (without_endpoints, graph.hop, sparse_layout), None


def _unflatten(_: None, children: Any) -> Trimmed:
    """Rebuilds the graph that `_flatten` took apart."""
    graph, hop, sparse_layout = children
    if is_sparse(graph.nodes):
        graph = graph._replace(nodes=graph.nodes._with_layout(sparse_layout))
    return with_hop(graph, hop)


jax.tree_util.register_pytree_node(Trimmed, _flatten, _unflatten)
