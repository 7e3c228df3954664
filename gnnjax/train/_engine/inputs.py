"""A module's keyword arguments: the user's inputs, and the offers, which it gets by naming them."""

from collections.abc import Collection
from typing import Any

import flax.linen as nn
import jax
import jraph
import numpy as np

from gnnjax._arrays import Tensor, are_weights, check_array
from gnnjax._networks.calling import select_named_arguments, takes_any_keyword
from gnnjax.graph._check import count_edges, count_nodes, ends_of

Inputs = dict[str, Any]  # keyword arguments of a module

# Each offer's name, and what it has a row for.
OFFERS = {
    "node_mask": "nodes",
    "edge_mask": "edges",
    "graph_mask": "graphs",
    "node_ids": "nodes",
    "degrees": "nodes",
    "weighted_degrees": "nodes",
}


def find_asked_offers(*modules: nn.Module | None) -> list[str]:
    """Lists the names in `OFFERS` that any of the modules takes as an argument."""
    present = [module for module in modules if module is not None]
    return [
        name
        for name in OFFERS
        if any(select_named_arguments(module, **{name: None}) for module in present)
    ]


def make_offers(graph: jraph.GraphsTuple, inputs: Inputs, names: Collection[str]) -> Inputs:
    """Computes the named `OFFERS` for the whole graph, following any masks in the user's `inputs`.

    An input of the user's takes the place of the offer of the same name.
    """
    node_mask, edge_mask = _read_masks(graph, inputs)
    offers = {}
    for name in names:
        if name in inputs:
            offers[name] = inputs[name]
        else:
            offers[name] = _make_offer(name, graph, node_mask, edge_mask)
    return offers


def find_required_inputs(model: nn.Module, graph: jraph.GraphsTuple, inputs: Inputs) -> list[str]:
    """Lists the user's inputs that the model is passed whether it names them or not.

    That is all of them, except for masks that only mark the padding, which a model may ignore.
    """
    if "node_mask" not in inputs or takes_any_keyword(model):
        return list(inputs)
    padding = make_offers(graph, {"node_mask": inputs["node_mask"]}, ["node_mask", "edge_mask"])
    return [
        name
        for name, value in inputs.items()
        if name not in padding or not np.array_equal(value, padding[name])
    ]


def infer_row_kind(
    name: str, value: Any, graph: jraph.GraphsTuple, may_be_graphs: bool
) -> str | None:
    """Tells from an input's length whether it has a row for the "nodes", "edges" or "graphs".

    It returns None for an input that has none of those lengths, and so is never sliced.
    """
    counts = {"nodes": count_nodes(graph), "edges": count_edges(graph)}
    if may_be_graphs:
        counts["graphs"] = len(graph.n_node)
    arrays = jax.tree.leaves(value, is_leaf=lambda x: hasattr(x, "shape"))
    lengths = {getattr(array, "shape", ())[:1] for array in arrays}
    kinds = [kind for kind, count in counts.items() if (count,) in lengths]
    if not kinds:
        return None
    if len(lengths) > 1:
        raise ValueError(f"the arrays in inputs[{name!r}] differ in length; give each its own name")

    # With as many nodes as edges, only a prefix such as "node_" can tell them apart.
    named_kinds = [kind for kind in kinds if name.startswith(kind.removesuffix("s"))]
    kinds = named_kinds or kinds
    if len(kinds) > 1:
        prefixes = " or ".join(kind.removesuffix("s") + "_" for kind in kinds)
        raise ValueError(
            f"inputs[{name!r}] could have a row for each of the {' or of the '.join(kinds)}, since "
            f"their numbers are equal; begin its name with {prefixes}"
        )
    return kinds[0]


def _read_masks(graph: jraph.GraphsTuple, inputs: Inputs) -> tuple[Any, Any]:
    """Checks and returns the user's node mask and edge mask. Either may be None.

    If `inputs` has a node mask but no edge mask, the edge mask keeps the edges between real nodes.
    """
    senders, receivers = ends_of(graph)
    node_mask = inputs.get("node_mask")
    edge_mask = inputs.get("edge_mask")
    if node_mask is not None:
        node_mask = np.asarray(node_mask)
        check_array("node_mask", node_mask, "boolean", N=count_nodes(graph))
    if edge_mask is not None:
        check_array("edge_mask", edge_mask, "boolean or floating-point", E=len(senders))
    elif node_mask is not None:
        # An edge that touches a padding node is padding too.
        edge_mask = node_mask[senders] & node_mask[receivers]
    return node_mask, edge_mask


def _make_offer(
    name: str, graph: jraph.GraphsTuple, node_mask: Any, edge_mask: Tensor | None
) -> Tensor:
    """Computes the offer called `name` for the whole graph. A mask of None means no padding.

    An offer is a keyword argument that a model gets by naming it, and `name` is a key of `OFFERS`.
    "degrees" counts each node's real incoming edges. "weighted_degrees" sums their weights, or 1
    for each if there are none, and leaves out self-loops.
    """
    num_nodes = count_nodes(graph)
    senders, receivers = ends_of(graph)
    if name == "node_ids":
        return np.arange(num_nodes, dtype=np.int32)
    if name == "node_mask":
        return np.ones(num_nodes, bool) if node_mask is None else node_mask
    if name == "edge_mask":
        return np.ones(len(senders), bool) if edge_mask is None else edge_mask
    if name == "graph_mask":
        return _find_real_graphs(graph, node_mask)
    if name == "degrees":
        return np.bincount(receivers, edge_mask, num_nodes).astype(np.float32)

    assert name == "weighted_degrees"
    weights = (senders != receivers).astype(np.float64)  # a GCN adds self-loops of its own
    if are_weights(graph.edges):
        weights = weights * np.ravel(graph.edges)
    if edge_mask is not None:
        weights = weights * np.asarray(edge_mask)
    return np.bincount(receivers, weights, num_nodes).astype(np.float32)


def _find_real_graphs(graph: jraph.GraphsTuple, node_mask: np.ndarray | None) -> np.ndarray:
    """Returns a mask [G] that is false for each graph whose nodes are all padding.

    A graph with no nodes counts as real, and so does every graph if `node_mask` is None.
    """
    num_graphs = len(graph.n_node)
    if node_mask is None:
        return np.ones(num_graphs, bool)
    graph_of_node = np.repeat(np.arange(num_graphs), graph.n_node)
    num_padding = np.bincount(graph_of_node, ~node_mask, num_graphs)
    return (num_padding == 0) | (num_padding < np.asarray(graph.n_node))
