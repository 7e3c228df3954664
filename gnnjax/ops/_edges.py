"""A graph's edge list and mask, checked, as the kernels take them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax._arrays import check_array, is_float
from gnnjax.graph._check import check_structure
from gnnjax.graph._hops import hop_of
from gnnjax.graph._share import RemoteSenders
from gnnjax.ops._kernels.edge_pass import Edges, Place

PLACE_OF_ENDPOINT = {"senders": Place.SENDER, "receivers": Place.RECEIVER}


def edges_of(graph: jraph.GraphsTuple) -> Edges:
    """Checks a graph's structure, and returns its edge list with any layout, padding or shard."""
    check_structure(graph)
    senders = graph.senders
    receivers = graph.receivers
    offers = None
    share = None
    if senders is None:  # jraph's way to say that there are no edges
        senders = receivers = np.zeros(0, np.int32)
    elif isinstance(senders, RemoteSenders):
        offers = senders._offers
        share = senders.share
        senders = senders._indices
    senders = jnp.asarray(senders, jnp.int32)
    receivers = jnp.asarray(receivers, jnp.int32)
    edges = Edges(senders, receivers, offers=offers, share=share)
    hop = hop_of(graph)
    if hop is not None:
        return edges.keep_where(jnp.asarray(hop.mask)).with_layout(hop.layout)
    return edges.with_layout(getattr(graph, "layout", None))


def without_self_loops(graph: jraph.GraphsTuple, edges: Edges) -> Edges:
    """Returns a graph's `edges`, with those from a node to itself left out."""
    hop = hop_of(graph)
    if hop is None or hop.first_receiver is None:
        return dataclasses.replace(edges, self_loops=False)
    return edges.keep_where(edges.senders != edges.receivers + hop.first_receiver)


def masked_edges(graph: jraph.GraphsTuple, edge_mask: Any) -> tuple[Edges, jax.Array | None]:
    """Returns a graph's edges and their gates, given a user's edge mask.

    A boolean mask leaves edges out, and gives no gates. A floating-point mask keeps every edge, and
    its numbers are the gates, which multiply the edges' messages.
    """
    edges = edges_of(graph)
    if edge_mask is None:
        return edges, None
    check_array("edge_mask", edge_mask, "boolean or floating-point", E=edges.count)
    if is_float(edge_mask):
        return edges, jnp.asarray(edge_mask)
    return edges.keep_where(jnp.asarray(edge_mask)), None
