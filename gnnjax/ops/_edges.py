"""A graph's edge list and mask, checked, as the kernels take them."""

from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax._arrays import check_array, is_float
from gnnjax.graph._check import check_structure
from gnnjax.graph._share import RemoteSenders
from gnnjax.ops._kernels.plan import Edges, Place

ENDS = {"senders": Place.SENDER, "receivers": Place.RECEIVER}


def edges_of(graph: jraph.GraphsTuple) -> Edges:
    check_structure(graph)
    senders, receivers, offers, share = graph.senders, graph.receivers, None, None
    if senders is None:
        senders = receivers = np.zeros(0, np.int32)
    elif isinstance(senders, RemoteSenders):
        senders, offers, share = senders._indices, senders._offers, senders.share
    senders, receivers = (jnp.asarray(ends, jnp.int32) for ends in (senders, receivers))
    return Edges(senders, receivers, offers=offers, share=share).with_layout(
        getattr(graph, "layout", None)
    )


def masked_edges(graph: jraph.GraphsTuple, edge_mask: Any) -> tuple[Edges, jax.Array | None]:
    """The edges less those that are False in the mask; and its numbers, if it has those."""
    edges = edges_of(graph)
    if edge_mask is None:
        return edges, None
    check_array("edge_mask", edge_mask, "boolean or floating-point", E=edges.count)
    if is_float(edge_mask):
        return edges, jnp.asarray(edge_mask)
    return edges.where(jnp.asarray(edge_mask)), None
