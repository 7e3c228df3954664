"""The labelled nodes that training may see."""

from typing import Any, NamedTuple

import numpy as np

from gnnjax._arrays import check_array, check_choice
from gnnjax.tasks._metrics import METRICS


class Targets(NamedTuple):
    nodes: Any
    labels: Any

    def labels_of(self, nodes: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """For some of the nodes. Where `mask` is false, the first node's label stands in."""
        return self.labels[np.searchsorted(self.nodes, nodes) * mask]


def select_targets(
    labels: Any, train_mask: Any, val_mask: Any, num_nodes: int
) -> tuple[Targets, Targets]:
    """The training and validation nodes with their labels. No other label is read."""
    labels = np.asarray(labels)
    if labels.ndim != 2:
        check_array("labels", labels, "integer", N=num_nodes)
    elif len(labels) != num_nodes:
        raise ValueError(f"labels must have shape [N={num_nodes}, C], got {list(labels.shape)}")
    train, val = (
        targets_in(name, mask, labels)
        for name, mask in (("train_mask", train_mask), ("val_mask", val_mask))
    )
    return train, val


def targets_in(name: str, mask: Any, labels: np.ndarray) -> Targets:
    check_array(name, mask := np.asarray(mask), "boolean", N=len(labels))
    nodes = np.flatnonzero(mask)
    if len(nodes) == 0:
        raise ValueError(f"{name} is empty: it selects no node")
    chosen = labels[nodes]
    invalid = chosen < 0 if labels.ndim == 1 else ~np.isin(chosen, (0, 1)).all(axis=1)
    if invalid.any():
        node = nodes[np.argmax(invalid)]
        wanted = "a class from 0 up" if labels.ndim == 1 else "zeros and ones"
        raise ValueError(f"labels[{node}] is {labels[node]}, but a node in {name} needs {wanted}")
    return Targets(nodes.astype(np.int32), chosen.astype(np.int32))


def choose_metric(metric: str | None, scored: Targets) -> str:
    usual = "accuracy" if scored.labels.ndim == 1 else "micro_f1"
    check_choice("metric", metric := metric or usual, METRICS)
    if metric == "roc_auc":
        if scored.labels.ndim != 1 or set(np.unique(scored.labels)) != {0, 1}:
            raise ValueError("roc_auc needs two classes, with both among the nodes that it scores")
    elif metric != usual:
        raise ValueError(f"labels of rank {scored.labels.ndim} are scored by {usual}, not {metric}")
    return metric


def check_logits(classes: int, *targets: Targets) -> None:
    for nodes, labels in targets:
        if labels.ndim == 2 and labels.shape[1] != classes:
            raise ValueError(f"labels has {labels.shape[1]} columns for {classes} logits a node")
        if labels.ndim == 1 and labels.max() >= classes:
            raise ValueError(
                f"labels[{nodes[labels.argmax()]}] is {labels.max()}, "
                f"but the model gives only {classes} logits a node"
            )
