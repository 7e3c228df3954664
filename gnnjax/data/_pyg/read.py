"""Telling PyG's containers apart."""

from typing import Any

import numpy as np

from gnnjax.data._dataset import Dataset
from gnnjax.data._pyg.attributes import as_numpy, get_attributes
from gnnjax.data._pyg.links import has_link_labels, merge_parts
from gnnjax.data._pyg.many_graphs import read_batch, read_list
from gnnjax.data._pyg.one_graph import read_one_graph
from gnnjax.data._pyg.typed import get_relations, read_typed


def read_pyg(source: Any, split: int, regression: bool) -> Dataset:
    """Returns the data set of any of PyG's containers, as `convert.from_pyg` describes."""
    if _is_typed(source):
        return read_typed(source, get_relations(source), split, regression)
    # Asked of the type, since a Dataset passes on the attributes of its graphs.
    if hasattr(type(source), "__getitem__") and not hasattr(type(source), "keys"):
        return _read_sequence(source, split, regression)
    owners = _find_owners(source)
    if owners is not None:
        return read_batch(source, owners, split, regression)
    return read_one_graph(get_attributes(source), split, regression)


def _read_sequence(source: Any, split: int, regression: bool) -> Dataset:
    """Returns the data set of a list, a tuple or one of PyG's `Dataset`s.

    The three views that `RandomLinkSplit` gives are merged into one graph. A single `HeteroData` is
    read as one graph, and among other items raises an error. So that Planetoid's are data sets of
    nodes, a `Dataset` of one graph with x and no label for the whole graph is read as that graph.
    Anything else is read as many graphs.
    """
    items = [source[index] for index in range(len(source))]
    if _is_link_split(items):
        return _read_link_split(items, split, regression)
    if any(map(_is_typed, items)):
        if len(items) > 1:
            raise ValueError(
                "a heterogeneous data set holds one graph, so pass a single HeteroData"
            )
        return read_pyg(items[0], split, regression)
    is_lone_graph = len(items) == 1 and not isinstance(source, list | tuple)
    if is_lone_graph and _has_node_labels(items[0]):
        return read_pyg(items[0], split, regression)  # as Planetoid's data sets are
    return read_list(items, split, regression)


def _is_link_split(items: list[Any]) -> bool:
    """Tells whether the items are the three views of one graph that `RandomLinkSplit` gives.

    They are if each has pairs to score, and all have the same x or, for `HeteroData`, the same node
    types with the same counts.
    """
    if len(items) != 3:
        return False
    if all(map(_is_typed, items)):
        has_links = [any(map(has_link_labels, get_relations(x).values())) for x in items]
        nodes = [[(name, store.num_nodes) for name, store in x.node_items()] for x in items]
        return all(has_links) and nodes[0] == nodes[1] == nodes[2]
    if any(map(_is_typed, items)) or not all(has_link_labels(get_attributes(x)) for x in items):
        return False
    first, *others = (_get_array(item, "x") for item in items)
    return first is not None and all(np.array_equal(first, other) for other in others)


def _read_link_split(items: list[Any], split: int, regression: bool) -> Dataset:
    """Returns one data set from the training, validation and test views of one graph.

    The edges and nodes are those of the validation view, and each view adds its links to its own
    split.
    """
    if not _is_typed(items[0]):
        return read_one_graph(merge_parts(*map(get_attributes, items)), split, regression)
    train, val, test = map(get_relations, items)
    relations = {key: merge_parts(train.get(key, {}), val[key], test.get(key, {})) for key in val}
    return read_typed(items[1], relations, split, regression)


def _is_typed(source: Any) -> bool:
    """Tells whether the source is a `HeteroData`."""
    return hasattr(type(source), "node_items")


def _has_node_labels(source: Any) -> bool:
    """Tells whether the source has x, and either no y or one with a row for each node."""
    features = _get_array(source, "x")
    y = _get_array(source, "y")
    return features is not None and (y is None or y.shape[:1] == features.shape[:1])


def _find_owners(source: Any) -> np.ndarray | None:
    """Returns the index [N] of each node's graph, or None if the source is not a batch.

    It comes from ptr, or else from batch. But batch is ignored in a source that has no num_graphs
    and looks like one graph, with x and either no y or a y for each node.
    """
    starts = _get_array(source, "ptr")
    if starts is not None:
        return np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    # One graph may have a "batch" of another meaning, such as each cell's experiment.
    if hasattr(source, "num_graphs") or not _has_node_labels(source):
        return _get_array(source, "batch")
    return None


def _get_array(source: Any, name: str) -> Any:
    """Returns an attribute as a NumPy array, or None if the source lacks it."""
    return as_numpy(getattr(source, name, None))
