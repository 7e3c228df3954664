"""The record that every source of data returns."""

import dataclasses

import jax
import jraph
import numpy as np

from gnnjax._arrays import Tensor


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Dataset:
    """A graph whose nodes are to be classified, and a split of them.

    Attributes:
        graph: Its nodes are the features as stored: dense, and not normalised.
        labels: [N] classes, with -1 for a node that has none; or [N, C] zeros and ones, for several
            labels a node.
        train_mask: [N], true for the training nodes.
        val_mask: [N], true for the validation nodes.
        test_mask: [N], true for the test nodes.
        name: What `load` calls it.
    """

    graph: jraph.GraphsTuple
    labels: Tensor
    train_mask: Tensor
    val_mask: Tensor
    test_mask: Tensor
    name: str = dataclasses.field(default="unnamed", metadata={"static": True})

    @property
    def num_classes(self) -> int:
        return int(self.labels.shape[1] if self.labels.ndim == 2 else self.labels.max() + 1)


def mask_of(nodes: np.ndarray, num_nodes: int) -> np.ndarray:
    mask = np.zeros(num_nodes, bool)
    mask[nodes] = True
    return mask
