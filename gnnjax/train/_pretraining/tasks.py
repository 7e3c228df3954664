"""Pre-training as a `Task`: reproducing the features, the structure, or the diffused features."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax import graph_bert
from gnnjax._arrays import Tensor, check_array
from gnnjax.graph._sparse import dense
from gnnjax.graph_bert._losses import diffusion_loss, sampled_recovery_loss
from gnnjax.graph_bert._network import weight_init
from gnnjax.tasks import Examples, Task


class Targets(NamedTuple):
    """What one batch's embeddings should reproduce. A field is None if its task is off.

    Attributes:
        features: The nodes' features, for "attributes".
        matrix: The whole matrix to recover, for "structure" on the whole graph.
        matrix_sums: For "structure" in mini-batches: the totals of the nodes' rows of that matrix,
            the sum of its squares, and its number of rows.
        diffused: The nodes' principal components of the smoothed features, for "diffusion".
    """

    features: Tensor | None
    matrix: jraph.GraphsTuple | None
    matrix_sums: tuple[Any, Any, Any] | None
    diffused: Tensor | None


class TargetTable:
    """The labels of pre-training. `table[nodes]` gives those nodes' `Targets`.

    It stands in for an array of labels, so that only a batch's features become dense.

    Args:
        features: All the nodes' features, dense or sparse.
        matrix: The matrix to recover, as a graph whose edges are its entries.
        diffused: All the nodes' targets for "diffusion".
        has_partners: Whether the matrix is sampled, by drawing a partner for each node.
    """

    def __init__(
        self,
        features: Any,
        matrix: jraph.GraphsTuple | None,
        diffused: np.ndarray | None,
        has_partners: bool,
    ) -> None:
        self.features = features
        self.matrix = matrix
        self.diffused = diffused
        self.has_partners = has_partners
        if matrix is not None:
            # Its entries are sorted by row, which is the receiver, and no row is empty.
            self.row_starts = np.searchsorted(matrix.receivers, np.arange(matrix.n_node.sum() + 1))
            self.cumulative = np.concatenate([[0], np.cumsum(matrix.edges, dtype=np.float64)])
            self.row_totals = np.diff(self.cumulative[self.row_starts])
            self.sum_of_squares = np.square(matrix.edges, dtype=np.float64).sum()

    def __repr__(self) -> str:
        """Says which tasks are on, since a checkpoint identifies its labels by this text."""
        matrix = None if self.matrix is None else (self.matrix.edges.shape, self.sum_of_squares)
        return f"TargetTable({self.features is not None}, {matrix}, {self.diffused is not None})"

    def __getitem__(self, nodes: np.ndarray) -> Targets:
        features = None if self.features is None else dense(self.features[nodes])
        diffused = None if self.diffused is None else self.diffused[nodes]
        if not self.has_partners:
            return Targets(features, self.matrix, None, diffused)
        matrix_sums = (
            np.asarray(self.row_totals[nodes], np.float32),
            np.asarray(self.sum_of_squares, np.float32),
            np.asarray(len(self.row_totals), np.float32),
        )
        return Targets(features, None, matrix_sums, diffused)

    def draw_partners(self, rng: np.random.Generator) -> np.ndarray:
        """Draws a partner for each node, with chances in proportion to its row of the matrix."""
        assert self.matrix is not None
        offsets = rng.random(len(self.row_totals)) * self.row_totals
        drawn = self.cumulative[self.row_starts[:-1]] + offsets
        entries = np.searchsorted(self.cumulative, drawn, "right") - 1
        last_entries = self.row_starts[1:] - 1  # rounding must not carry a draw into the next row
        return self.matrix.senders[np.minimum(entries, last_entries)]


class Decoder(nn.Module):
    """The readout of pre-training. It returns z, the partners' z, and features rebuilt from z.

    With `num_features=None` it rebuilds none, and has no parameters.
    """

    num_features: int | None
    param_dtype: Any

    @nn.compact
    def __call__(self, z: jax.Array, partners: jax.Array | None = None) -> tuple:
        if self.num_features is None:
            return z, partners, None
        shape = (z.shape[1], self.num_features)
        kernel = self.param("kernel", weight_init, shape, self.param_dtype)
        bias = self.param("bias", nn.initializers.zeros, shape[1:], self.param_dtype)
        return z, partners, jnp.dot(z, kernel, precision="highest") + bias[None]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Pretraining(Task):
    """The task whose examples are all the nodes, with a `TargetTable` as their labels.

    Attributes:
        squared: As in `graph_bert.reconstruction_loss`.
        width: The width that the model's embeddings must have.
    """

    squared: bool
    width: int
    readout_name: ClassVar[str] = "decoder"
    needs_every_node: ClassVar[bool] = True

    def examples(
        self,
        graph: jraph.GraphsTuple,
        labels: Any,
        mask: Tensor,
        *,
        pairs: Tensor | None = None,
        part: str = "train",
    ) -> Examples:
        """Makes every node an example."""
        return Examples(np.arange(len(mask), dtype=np.int32), labels)

    def read(self, output: Any) -> jax.Array:
        """Finds the embeddings in the model's output: a record's `.z`, or else the usual rows."""
        z = output.z if hasattr(output, "z") else super().read(output)
        check_array("the embeddings", z, "floating-point", N=None, embedding_width=self.width)
        return z

    def total_loss(
        self, outputs: tuple, labels: Targets, mask: Tensor, measured: dict[str, Tensor]
    ) -> jax.Array:
        """Adds up the mean losses of the tasks that are on, and scales them to a batch's total."""
        z, partners, rebuilt = outputs
        losses = []
        if labels.matrix is not None:
            losses.append(graph_bert.recovery_loss(labels.matrix, z))
        if labels.matrix_sums is not None:
            losses.append(
                sampled_recovery_loss(z, partners, jnp.asarray(mask), *labels.matrix_sums)
            )
        if labels.diffused is not None:
            losses.append(diffusion_loss(labels.diffused, z, mask))
        if labels.features is not None:
            losses.append(
                graph_bert.reconstruction_loss(
                    labels.features, rebuilt, squared=self.squared, node_mask=mask
                )
            )
        return sum(losses) * jnp.sum(mask, dtype=jnp.float32)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PairedPretraining(Pretraining):
    """Pre-training for "structure" in mini-batches, whose examples are pairs of nodes."""

    of: str = "pairs"

    def draw(
        self, graph: jraph.GraphsTuple, examples: Examples, rng: np.random.Generator
    ) -> Examples:
        """Pairs each node with a fresh partner, which keeps the loss unbiased."""
        partners = examples.labels.draw_partners(rng)
        pairs = np.stack([examples.rows, partners], axis=1, dtype=np.int32)
        return Examples(pairs, examples.labels)
