"""The record that every source of data returns."""

import dataclasses
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax.data._schema import Schema


def _static(default: Any) -> Any:
    return dataclasses.field(default=default, repr=False, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Dataset:
    """A graph whose nodes are to be classified, and a split of them.

    Attributes:
        graph: Its nodes are the features as stored, not normalised.
        labels: [N] classes, with -1 for a node that has none; or [N, C] zeros and ones, for several
            labels a node.
        train_mask: [N], true for the training nodes.
        val_mask: [N], true for the validation nodes.
        test_mask: [N], true for the test nodes.
        name: What `load` calls it.
        metric: How it is scored, if not by `fit`'s default for its labels.
        node_ids: The nodes' names, if they have any but their indices.
        class_names: The same for the classes.
        schema: How its features were made from a table's columns, if they were.
        notes: What reading it merged, filled in or left out.
        merged_edges: How many of the edges read repeated a pair, and were merged.
    """

    graph: jraph.GraphsTuple
    labels: Tensor
    train_mask: Tensor
    val_mask: Tensor
    test_mask: Tensor
    _: dataclasses.KW_ONLY
    name: str = _static("unnamed")
    metric: str | None = _static(None)
    node_ids: tuple[Any, ...] | None = _static(None)
    class_names: tuple[Any, ...] | None = _static(None)
    schema: Schema | None = _static(None)  # noqa: RUF009
    notes: tuple[str, ...] = _static(())
    merged_edges: int = _static(0)

    @property
    def num_classes(self) -> int:
        if self.class_names is not None:
            return len(self.class_names)
        return int(
            self.labels.shape[1] if self.labels.ndim == 2 else self.labels.max(initial=-1) + 1
        )


def mask_of(nodes: np.ndarray, num_nodes: int) -> np.ndarray:
    mask = np.zeros(num_nodes, bool)
    mask[nodes] = True
    return mask


def degree_features(graph: jraph.GraphsTuple) -> np.ndarray:
    """For a graph that has none: 1 and log(1 + the number of incoming edges)."""
    degrees = np.bincount(graph.receivers, minlength=int(graph.n_node.sum()))
    return np.stack([np.ones(len(degrees)), np.log1p(degrees)], axis=1).astype(np.float32)
