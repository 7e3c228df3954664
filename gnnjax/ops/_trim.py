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
    """Trims a sampled mini-batch to the edges and nodes that the remaining layers need.

    Call it before each layer, with the previous layer's output as the graph's nodes. On the trimmed
    graph, the primitives compute outputs only for the nodes that the next layer reads, which come
    first in the batch. Use `receiver_rows` to slice a skip connection to match. It corresponds to
    PyG's `trim_to_layer`.

    Args:
        graph: The graph of a batch from a `sample.NeighborSampler`.
        sampled_hops: That batch's `sampled_hops`, or None.
        layers_left: The number of message-passing layers still to run, including the next one.

    Returns:
        A graph with only the first of the batch's edges, whose padding edges are masked
        automatically. If `sampled_hops` is None or has fewer than `layers_left` entries, `graph` is
        returned unchanged.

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
    """Slices node data to the nodes that a trimmed graph computes outputs for.

    Use it to add a node's own features to its aggregated messages in a layer that supports `trim`.
    For a graph that is not trimmed, it returns `tables` unchanged.

    Args:
        graph: Any graph.
        tables: Dense node data `[N, ...]`: an array or a pytree of arrays. An array that already
            has one row per receiver is left as it is.

    Returns:
        The same structure, with one row for each receiver.
    """
    hop = hop_of(graph)
    if hop is None:
        return tables

    def take(table: Any) -> Any:
        """Slices one table. One that is too short is left for a primitive's checks to reject."""
        shape = getattr(table, "shape", ())
        if not shape or shape[0] <= hop.num_receivers:
            return table
        if hop.first_receiver is None:
            return table[: hop.num_receivers]
        return jax.lax.dynamic_slice_in_dim(table, hop.first_receiver, hop.num_receivers)

    return jax.tree.map(take, tables)
