"""What a data set holds."""

import math
from typing import Any

import jax
import numpy as np

from gnnjax._arrays import is_float
from gnnjax.data._dataset import Dataset
from gnnjax.data._splits import labelled
from gnnjax.data._types import Types
from gnnjax.graph._check import check, count_nodes, ends_of
from gnnjax.graph._sparse import is_sparse


def describe(dataset: Dataset) -> dict[str, Any]:
    """The counts that `gnnjax info` prints.

    "edges" counts each direction. "pairs" are distinct unordered pairs, without loops. "repeats"
    are edges that repeat another, or that were merged on reading. "isolated" nodes have no edge to
    or from another. "homophily" is the share of the pairs between labelled nodes that have a class
    in common. "unlabelled" and the parts count what the labels are of: nodes, graphs or pairs.
    Regression has no classes, and adds "targets". Edges with features add "edge_features".
    A typed graph adds "types", with the number of nodes or edges of each.

    Examples:
        >>> gnnjax.data.describe(gnnjax.data.generate(homophily=1.0))["homophily"]
        1.0
    """
    check(graph := dataset.graph)
    labels, num_nodes = np.asarray(dataset.labels), count_nodes(graph)
    senders, receivers = (ends.astype(np.int64) for ends in ends_of(graph))
    forward, backward = (
        _distinct(receivers * num_nodes + senders),
        _distinct(senders * num_nodes + receivers),
    )
    low, high = np.minimum(senders, receivers), np.maximum(senders, receivers)
    low, high = np.divmod(_distinct((low * num_nodes + high)[low != high]), max(num_nodes, 1))
    known, classes = labelled(labels, dataset.regression), not dataset.regression
    touched = np.zeros(num_nodes, bool)
    touched[low] = touched[high] = True
    counts = {
        "graphs": len(graph.n_node),
        "nodes": num_nodes,
        "edges": len(senders),
        "pairs": len(low),
        "repeats": len(senders) - len(forward) + dataset.merged_edges,
        "loops": np.sum(senders == receivers),
        "isolated": np.sum(~touched),
        "features": _width(graph.nodes),
        "classes": dataset.num_classes if classes else 0,
        "unlabelled": np.sum(~known),
    } | {part: np.sum(getattr(dataset, f"{part}_mask")) for part in ("train", "val", "test")}
    if dataset.regression:
        counts["targets"] = dataset.num_classes
    edges = graph.edges
    weights = getattr(edges, "ndim", None) == 1 and is_float(edges)
    if edges is not None and not weights:
        counts["edge_features"] = _width(edges)
    typed = {} if dataset.types is None else {"types": _type_sizes(dataset, dataset.types)}
    return (
        {name: int(count) for name, count in counts.items()}
        | typed
        | {
            "directed": not np.array_equal(forward, backward),
            "weighted": weights,
            "multi_label": classes and labels.ndim == 2,
            "homophily": _homophily(labels, low, high)
            if classes and dataset.of == "nodes"
            else None,
            "class_sizes": _class_sizes(dataset, labels[known]) if classes else {},
        }
    )


def _type_sizes(dataset: Dataset, types: Types) -> dict[str, int]:
    edges = np.bincount(dataset.inputs["edge_types"], minlength=len(types.edges)).tolist()
    names = [*types.nodes, *map(" ".join, types.edges)]
    return dict(zip(names, [*types.counts, *edges], strict=True))


def _width(features: Any) -> int:
    tables = jax.tree.leaves(features, is_leaf=is_sparse)
    return sum(math.prod(table.shape[1:]) for table in tables)


def _homophily(labels: np.ndarray, low: np.ndarray, high: np.ndarray) -> float | None:
    known = labelled(labels)
    a, b = (labels[ends[known[low] & known[high]]] for ends in (low, high))
    alike = a == b if labels.ndim == 1 else ((a > 0) & (b > 0)).any(axis=1)
    return float(alike.mean()) if len(alike) else None


def _class_sizes(dataset: Dataset, labels: np.ndarray) -> dict[str, int]:
    count = dataset.num_classes
    sizes = np.bincount(labels, minlength=count) if labels.ndim == 1 else (labels > 0).sum(0)
    names = dataset.class_names or range(count)
    return {str(name): int(size) for name, size in zip(names, sizes, strict=False)}


def _distinct(keys: np.ndarray) -> np.ndarray:
    keys.sort()
    return keys[np.diff(keys, prepend=-1) != 0]
