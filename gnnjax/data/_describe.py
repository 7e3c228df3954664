"""What a data set holds."""

from typing import Any

import numpy as np

from gnnjax.data._dataset import Dataset
from gnnjax.data._splits import labelled
from gnnjax.graph._check import check, count_nodes, ends_of


def describe(dataset: Dataset) -> dict[str, Any]:
    """The counts that `gnnjax info` prints.

    "edges" counts each direction. "pairs" are distinct unordered pairs, without loops. "repeats"
    are edges that repeat another, or that were merged on reading. "isolated" nodes have no edge to
    or from another. "homophily" is the share of the pairs between labelled nodes that have a class
    in common.

    Example:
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
    known = labelled(labels)
    a, b = (labels[ends[known[low] & known[high]]] for ends in (low, high))
    alike = a == b if labels.ndim == 1 else (a * b).any(axis=1)
    sizes = (
        np.bincount(labels[known], minlength=dataset.num_classes)
        if labels.ndim == 1
        else labels[known].sum(axis=0)
    )
    names = dataset.class_names or range(dataset.num_classes)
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
        "features": graph.nodes.shape[1],
        "classes": dataset.num_classes,
        "unlabelled": np.sum(~known),
    } | {part: np.sum(getattr(dataset, f"{part}_mask")) for part in ("train", "val", "test")}
    return {name: int(count) for name, count in counts.items()} | {
        "directed": not np.array_equal(forward, backward),
        "weighted": graph.edges is not None,
        "multi_label": labels.ndim == 2,
        "homophily": float(alike.mean()) if len(alike) else None,
        "class_sizes": {str(name): int(size) for name, size in zip(names, sizes, strict=False)},
    }


def _distinct(keys: np.ndarray) -> np.ndarray:
    keys.sort()
    return keys[np.diff(keys, prepend=-1) != 0]
