"""Summary statistics of a data set."""

import math
from typing import Any

import jax
import numpy as np

from gnnjax._arrays import is_float
from gnnjax.data._dataset import Dataset
from gnnjax.data._splits import find_labelled
from gnnjax.data._types import Types
from gnnjax.graph._check import check, count_nodes, ends_of
from gnnjax.graph._sparse import is_sparse


def describe(dataset: Dataset) -> dict[str, Any]:
    """Returns summary statistics of a data set, the same that `gnnjax info` prints.

    | Key | Value |
    |---|---|
    | `graphs`, `nodes` | the number of graphs, and of nodes in all of them |
    | `edges` | the number of directed edges, so an undirected edge counts twice |
    | `pairs` | the number of distinct unordered node pairs with an edge, without self-loops |
    | `repeats` | the number of duplicate edges, including those merged while reading |
    | `loops` | the number of self-loops |
    | `isolated` | the number of nodes with no edge to or from another node |
    | `features` | the number of features per node |
    | `classes` | the number of classes, or 0 for regression |
    | `unlabelled` | the number of examples (nodes, edges, graphs or pairs) with no label |
    | `train`, `val`, `test` | the number of examples in each split |
    | `directed` | whether any edge lacks its reverse |
    | `weighted` | whether `graph.edges` holds edge weights `[E]` |
    | `multi_label` | whether an example can have several classes |
    | `homophily` | the fraction of `pairs` of labelled nodes that have a class in common |
    | `class_sizes` | a dict from class name to number of examples, empty for regression |
    | `targets` | only for regression: the number of targets |
    | `edge_features` | only if the edges have features: their number per edge |
    | `types` | only for a heterogeneous graph: the size of each node type and relation |

    `homophily` is None unless the task is node classification and an edge joins two labelled nodes.

    Args:
        dataset: Any data set.

    Returns:
        A dict of plain Python values with the keys above.

    Examples:
        >>> gnnjax.data.describe(gnnjax.data.generate(homophily=1.0))["homophily"]
        1.0
    """
    graph = dataset.graph
    check(graph)
    labels = np.asarray(dataset.labels)
    has_label = find_labelled(labels, dataset.regression)
    has_classes = not dataset.regression
    is_weighted = getattr(graph.edges, "ndim", None) == 1 and is_float(graph.edges)

    # An edge is one int64 here, so that finding the distinct ones is a single sort.
    num_nodes = count_nodes(graph)
    senders, receivers = (ends.astype(np.int64) for ends in ends_of(graph))
    forward = _sort_distinct(receivers * num_nodes + senders)
    backward = _sort_distinct(senders * num_nodes + receivers)
    low, high = _find_unordered_pairs(senders, receivers, num_nodes)
    has_neighbour = np.zeros(num_nodes, bool)
    has_neighbour[low] = True
    has_neighbour[high] = True

    counts = {
        "graphs": len(graph.n_node),
        "nodes": num_nodes,
        "edges": len(senders),
        "pairs": len(low),
        "repeats": len(senders) - len(forward) + dataset.merged_edges,
        "loops": np.sum(senders == receivers),
        "isolated": np.sum(~has_neighbour),
        "features": _count_features(graph.nodes),
        "classes": dataset.num_classes if has_classes else 0,
        "unlabelled": np.sum(~has_label),
        "train": np.sum(dataset.train_mask),
        "val": np.sum(dataset.val_mask),
        "test": np.sum(dataset.test_mask),
    }
    if dataset.regression:
        counts["targets"] = dataset.num_classes
    if graph.edges is not None and not is_weighted:
        counts["edge_features"] = _count_features(graph.edges)

    summary: dict[str, Any] = {name: int(count) for name, count in counts.items()}
    if dataset.types is not None:
        summary["types"] = _count_types(dataset, dataset.types)
    summary["directed"] = not np.array_equal(forward, backward)
    summary["weighted"] = is_weighted
    summary["multi_label"] = has_classes and labels.ndim == 2
    summary["homophily"] = None
    summary["class_sizes"] = {}
    if has_classes:
        summary["class_sizes"] = _count_classes(dataset, labels[has_label])
    if has_classes and dataset.of == "nodes":
        summary["homophily"] = _measure_homophily(labels, low, high)
    return summary


def _find_unordered_pairs(
    senders: np.ndarray, receivers: np.ndarray, num_nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lower and the higher endpoint of each distinct edge, except self-loops."""
    low = np.minimum(senders, receivers)
    high = np.maximum(senders, receivers)
    keys = (low * num_nodes + high)[low != high]
    return np.divmod(_sort_distinct(keys), max(num_nodes, 1))


def _count_types(dataset: Dataset, types: Types) -> dict[str, int]:
    """Returns the number of nodes of each type and then of edges of each relation, by name.

    A relation's name is its three parts joined by spaces, such as "user buys item".
    """
    edge_counts = np.bincount(dataset.inputs["edge_types"], minlength=len(types.edges)).tolist()
    names = [*types.nodes, *map(" ".join, types.edges)]
    return dict(zip(names, [*types.counts, *edge_counts], strict=True))


def _count_features(features: Any) -> int:
    """Returns how many numbers a row has, over all the arrays of a pytree. None has 0."""
    tables = jax.tree.leaves(features, is_leaf=is_sparse)
    return sum(math.prod(table.shape[1:]) for table in tables)


def _measure_homophily(labels: np.ndarray, low: np.ndarray, high: np.ndarray) -> float | None:
    """Returns the fraction of the pairs (low, high) of labelled nodes with a class in common.

    It is None if there are no such pairs.
    """
    has_label = find_labelled(labels)
    counted = has_label[low] & has_label[high]
    if not counted.any():
        return None
    first = labels[low[counted]]
    second = labels[high[counted]]
    if labels.ndim == 1:
        return float((first == second).mean())
    return float(((first > 0) & (second > 0)).any(axis=1).mean())


def _count_classes(dataset: Dataset, labels: np.ndarray) -> dict[str, int]:
    """Returns each class's size by its name as text, or by its index if the classes have no names.

    `labels` must have only the labelled rows. A multi-label row counts for each of its classes.
    """
    if labels.ndim == 1:
        sizes = np.bincount(labels, minlength=dataset.num_classes)
    else:
        sizes = (labels > 0).sum(axis=0)
    names = dataset.class_names or range(dataset.num_classes)
    return {str(name): int(size) for name, size in zip(names, sizes, strict=False)}


def _sort_distinct(keys: np.ndarray) -> np.ndarray:
    """Sorts non-negative keys in place, and returns the distinct ones."""
    keys.sort()
    return keys[np.diff(keys, prepend=-1) != 0]
