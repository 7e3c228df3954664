"""Graph-Bert's tasks that need no labels: the features, the structure, and the two together."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np

from gnnjax import graph_bert
from gnnjax._arrays import Tensor
from gnnjax.graph._sparse import dense
from gnnjax.graph_bert._losses import diffusion_loss, sampled_recovery_loss
from gnnjax.graph_bert._network import weight_init
from gnnjax.nn import Encoding
from gnnjax.tasks._task import Examples, Task


class Targets(NamedTuple):
    """Some nodes' features; and the whole matrix, or what a mini-batch needs to know of it."""

    features: Tensor | None
    matrix: jraph.GraphsTuple | None
    sampled: tuple[Tensor, Tensor, Tensor] | None
    diffused: Tensor | None


class Labels:
    """Gives `Targets` when indexed by nodes, so that only a batch's features become dense."""

    def __init__(
        self,
        features: Any,
        matrix: jraph.GraphsTuple | None,
        sampled: bool,
        diffused: np.ndarray | None,
    ) -> None:
        self.features, self.diffused = features, diffused
        self.matrix, self.sampled = matrix, sampled
        if matrix is not None:  # its edges are sorted by receiver, and no row is empty
            self.starts = np.searchsorted(matrix.receivers, np.arange(matrix.n_node.sum() + 1))
            self.running = np.concatenate([[0], np.cumsum(matrix.edges, dtype=np.float64)])
            self.totals = np.diff(self.running[self.starts])
            self.square = np.square(matrix.edges, dtype=np.float64).sum()

    def __repr__(self) -> str:
        """A checkpoint knows the tasks by this."""
        matrix = None if self.matrix is None else (self.matrix.edges.shape, self.square)
        return f"Labels({self.features is not None}, {matrix}, {self.diffused is not None})"

    def __getitem__(self, nodes: np.ndarray) -> Targets:
        features = None if self.features is None else dense(self.features[nodes])
        diffused = None if self.diffused is None else self.diffused[nodes]
        if not self.sampled:
            return Targets(features, self.matrix, None, diffused)
        sums = (self.totals[nodes], self.square, len(self.totals))
        return Targets(features, None, tuple(np.asarray(x, np.float32) for x in sums), diffused)  # type: ignore[arg-type]

    def partners(self, rng: np.random.Generator) -> np.ndarray:
        """For each node, one drawn in proportion to its row of the matrix."""
        assert self.matrix is not None
        drawn = self.running[self.starts[:-1]] + rng.random(len(self.totals)) * self.totals
        entries = np.searchsorted(self.running, drawn, "right") - 1
        return self.matrix.senders[np.minimum(entries, self.starts[1:] - 1)]


class Decoder(nn.Module):
    """Passes z on, with the features that it gives, if it has a width."""

    width: int | None
    param_dtype: Any

    @nn.compact
    def __call__(self, z: jax.Array, partners: jax.Array | None = None) -> tuple:
        if self.width is None:
            return z, partners, None
        kernel = self.param("kernel", weight_init, (z.shape[1], self.width), self.param_dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.width,), self.param_dtype)
        return z, partners, jnp.dot(z, kernel, precision="highest") + bias[None]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Pretraining(Task):
    """Its examples are all the nodes, with `Labels`, and its readout is a `Decoder`."""

    squared: bool
    readout_name: ClassVar[str] = "decoder"

    def read(self, output: Encoding) -> jax.Array:
        return output.z

    def total_loss(
        self, outputs: tuple, labels: Targets, mask: Tensor, measured: dict[str, Tensor]
    ) -> jax.Array:
        (z, partners, rebuilt), losses = outputs, []
        if labels.matrix is not None:
            losses.append(graph_bert.recovery_loss(labels.matrix, z))
        if labels.sampled is not None:
            losses.append(sampled_recovery_loss(z, partners, mask, *labels.sampled))  # type: ignore[arg-type]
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
    """For structure in mini-batches: a fresh partner for each node keeps the loss unbiased."""

    of: str = "pairs"

    def draw(
        self, graph: jraph.GraphsTuple, examples: Examples, rng: np.random.Generator
    ) -> Examples:
        pairs = np.stack([examples.rows, examples.labels.partners(rng)], axis=1, dtype=np.int32)
        return Examples(pairs, examples.labels)
