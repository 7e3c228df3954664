"""Computing only the rows that later layers read."""

from collections.abc import Sequence
from typing import Any

import jax
import jraph

from gnnjax._arrays import check_count
from gnnjax.graph._hops import Hop, hop_of, with_hop


def trim(
    graph: jraph.GraphsTuple, sampled_hops: Sequence[Hop] | None, *, layers_left: int
) -> jraph.GraphsTuple:
    """Trims a sampled batch to the edges and the receivers that its targets still depend on.

    On the result, every primitive gives a row only for the nodes that the next layer reads, which
    are the first. It has the first of the batch's edges, and leaves out the padding by itself.
    Call it before each layer, with the previous layer's output as the graph's nodes.

    Args:
        graph: A batch from a `sample.NeighborSampler`.
        sampled_hops: That batch's `sampled_hops`. With None, the graph is returned as it is.
        layers_left: The number of passes over the edges that are still to come, with the next.

    Examples:
        >>> whole = gnnjax.data.generate().graph
        >>> sampler = gnnjax.sample.NeighborSampler(whole, fanout=(3, 2), batch_size=10)
        >>> batch = next(sampler.batches())
        >>> graph = batch.graph
        >>> for layers_left in (2, 1):
        ...     graph = gnnjax.ops.trim(graph, batch.sampled_hops, layers_left=layers_left)
        ...     total = gnnjax.ops.propagate(graph, graph.nodes)
        ...     print(len(graph.nodes), "->", len(total))
        ...     graph = graph._replace(nodes=total + gnnjax.ops.receiver_rows(graph, graph.nodes))
        101 -> 40
        40 -> 10
    """
    check_count("layers_left", layers_left)
    if sampled_hops is None or layers_left > len(sampled_hops):
        return graph
    hop = sampled_hops[layers_left - 1]
    num_edges = hop.senders.shape[0]
    edges = jax.tree.map(lambda table: table[:num_edges], graph.edges)
    return with_hop(graph._replace(edges=edges), hop)


def receiver_rows(graph: jraph.GraphsTuple, tables: Any) -> Any:
    """Takes the rows of the nodes that receive messages, to add a node's own term to its sum.

    Those are all the nodes, unless the graph comes from `trim`.

    Args:
        graph: Says which nodes receive.
        tables: A dense array with a row for each node, or a pytree of them. One that has a row for
            each receiver already is returned as it is.
    """
    hop = hop_of(graph)
    if hop is None:
        return tables

    def take(table: Any) -> Any:
        """Slices one table. One that is too short is left for a primitive's checks to refuse."""
        shape = getattr(table, "shape", ())
        if not shape or shape[0] <= hop.num_receivers:
            return table
        if hop.first_receiver is None:
            return table[: hop.num_receivers]
        return jax.lax.dynamic_slice_in_dim(table, hop.first_receiver, hop.num_receivers)

    return jax.tree.map(take, tables)
