"""A data set of nodes from one graph's `Data`."""

from typing import Any

import numpy as np

from gnnjax._arrays import check_array
from gnnjax.data._dataset import Dataset
from gnnjax.data._graphs import as_labels
from gnnjax.data._pyg.attributes import MASK_NAMES, Attributes, count_rows, take, take_node_arrays
from gnnjax.data._pyg.edges import Edges, take_edge_arrays, take_edge_masks, take_edges
from gnnjax.data._pyg.finish import finish
from gnnjax.data._pyg.links import Links, add_links, take_links
from gnnjax.data._pyg.masks import choose_masks, expand_indices, masks_to_parts
from gnnjax.graph._build import make_graph


def read_one_graph(attributes: Attributes, split: int, regression: bool) -> Dataset:
    """Returns the data set that the attributes of one `Data` make, and uses them up."""
    features = take(attributes, "x")
    y = take(attributes, "y")
    edges = take_edges(attributes)
    links = take_links(attributes)
    if edges is None and links:
        edges = Edges(np.zeros((2, 0), np.int64), {})  # as train_test_split_edges leaves it
    if features is None or edges is None:
        raise ValueError("source must have x and edge_index, as PyG's Data for one graph does")
    num_nodes = count_rows(features) or 0

    masks = [take(attributes, name) for name in MASK_NAMES]
    if _are_masks_of(masks, len(edges), num_nodes):
        edges.arrays["edge_split"] = masks_to_parts(masks, len(edges), split)
        edges.has_official_split = True
        masks = [None, None, None]
    elif len(links) == 1 and _are_masks_of(masks, links[0].ends.shape[1], num_nodes):
        links = _divide_links(links[0], masks, split)  # as to_pyg writes a data set of pairs
        masks = [None, None, None]

    notes: list[str] = []
    unused = [name for name in ("batch", "ptr") if attributes.pop(name, None) is not None]
    inputs: dict[str, Any] = take_node_arrays(attributes, num_nodes)
    take_edge_masks(edges, attributes, split)
    take_edge_arrays(edges, attributes)
    add_links(edges, links, True, notes)

    graph = make_graph(features, *edges.ends, weights=edges.take_features())
    check_array("x", graph.nodes, "floating-point", N=None, F=None)
    masks = expand_indices(masks, num_nodes)
    labels = _read_labels(y, num_nodes, regression)
    dataset = Dataset(
        graph,
        labels,
        *choose_masks(masks, labels, "nodes", regression, split),
        regression=regression,
        inputs={**inputs, **edges.arrays},
    )
    return finish(dataset, [edges], [*unused, *attributes], notes)


def _are_masks_of(masks: list[Any], count: int, num_nodes: int) -> bool:
    """Tells whether the masks are booleans with `count` rows, and so cannot be of the nodes.

    Masks that are None are skipped, and uint8 counts as boolean. It is false if all are None, or if
    `count` equals `num_nodes`.
    """
    given = [mask for mask in masks if mask is not None]
    if not given or count == num_nodes:
        return False
    return all(mask.dtype in (bool, np.uint8) and count_rows(mask) == count for mask in given)


def _divide_links(links: Links, masks: list[Any], split: int) -> list[Links]:
    """Returns the training, validation and test links, from masks with a row for each link.

    `split` picks the column of masks that have several. A link in no mask is left out, unless the
    training mask is None, in which case it trains.
    """
    parts = masks_to_parts(masks, links.ends.shape[1], split)
    divided = []
    for part in range(3):
        own = links.select(parts == part)
        divided.append(Links(own.name, own.ends, part, own.arrays))
    return divided


def _read_labels(y: np.ndarray | None, num_nodes: int, regression: bool) -> np.ndarray:
    """Returns the nodes' labels as a `Dataset` holds them. Without y, no node has one.

    Classes are int32 with -1 for NaN, and with `regression` the labels are float64. One column
    becomes a vector. It rejects a y that lacks a row for each node, and fractions as classes.
    """
    if regression:
        return as_labels("y", y, num_nodes, "nodes", True)
    if y is None:
        return np.full(num_nodes, -1, np.int32)
    labels = np.nan_to_num(y, nan=-1)
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.shape[:1] != (num_nodes,) or (labels != labels.astype(np.int32)).any():
        raise ValueError(
            f"y must hold whole-number classes for each of the {num_nodes} nodes; for regression "
            "targets set regression=True, and for graph-level labels pass a list of graphs"
        )
    return labels.astype(np.int32)
