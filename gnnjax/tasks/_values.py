"""Regression."""

import dataclasses

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax

from gnnjax._arrays import Tensor, check_array, check_rows
from gnnjax.tasks._task import Examples, Task, refuse_labels

_LARGEST_TARGET = np.sqrt(np.finfo(np.float32).max) / 1e4  # about 1e15: sums of squares stay finite
_FINEST_SPREAD = 1e-5  # of the mean: below it, float32 leaves under a hundred steps a deviation


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Values(Task):
    """Regression of one or several targets, for nodes, edges, node pairs or graphs.

    The labels are `[M]` or `[M, T]`, with NaN for a missing value. Each target is standardised to
    mean 0 and variance 1 over the training examples, and the model learns the standardised values.
    Metrics and predictions are in the labels' original units. The default metric is `"rmse"`.

    Attributes:
        loss: An elementwise function of the standardised outputs and labels, such as
            `optax.huber_loss`, to use instead of the squared error.
        of: What has the targets: `"nodes"`, `"edges"`, `"pairs"` or `"graphs"`.
        readout: The module that maps the model's node outputs to predictions, as in `Task`.

    Examples:
        >>> examples = gnnjax.tasks.Examples(np.arange(2), np.array([[10.0], [30.0]]))
        >>> gnnjax.tasks.Values().measure(examples)
        {'shift': array([20.], dtype=float32), 'scale': array([10.], dtype=float32)}
    """

    def examples(
        self,
        graph: jraph.GraphsTuple,
        labels: Tensor,
        mask: Tensor,
        *,
        pairs: Tensor | None = None,
        part: str = "train",
    ) -> Examples:
        """Selects the examples in `mask`, with their labels checked and reshaped to `[M, T]`."""
        found = super().examples(graph, labels, mask, pairs=pairs, part=part)
        check_rows("labels", found.labels, "real", M=None)
        values = found.labels.reshape(len(found.rows), -1).astype(np.float64)
        missing = np.isnan(values)
        invalid = missing.all(axis=1) | (np.abs(values) > _LARGEST_TARGET).any(axis=1)
        refuse_labels(invalid, labels, mask, self.of, part, "a number of at most 1e15")
        if missing.all(axis=0).any():
            raise ValueError(f"target {missing.all(axis=0).argmax()} has no value in {part}_mask")
        return Examples(found.rows, values)

    def measure(self, examples: Examples) -> dict[str, Tensor]:
        """Returns each target's mean as `"shift"`, and its standard deviation as `"scale"`.

        Raises:
            ValueError: A target varies too little around its mean for float32 to resolve.
        """
        shift = np.nanmean(examples.labels, axis=0)
        scale = np.nanstd(examples.labels, axis=0)
        constant = np.nanmin(examples.labels, axis=0) == np.nanmax(examples.labels, axis=0)
        lost = ~constant & (scale < _FINEST_SPREAD * np.abs(shift))
        if lost.any():
            target = lost.argmax()
            raise ValueError(
                f"target {target} varies by {scale[target]:.3g} around {shift[target]:.9g}, which "
                "float32 cannot resolve; subtract a constant from it"
            )
        return {"shift": shift.astype("f"), "scale": np.where(constant, 1, scale).astype("f")}

    def losses(self, outputs: Tensor, labels: Tensor, measured: dict[str, Tensor]) -> jax.Array:
        """Returns each example's mean loss over its standardised targets that are not missing."""
        known = ~jnp.isnan(labels)
        scaled = jnp.where(known, (labels - measured["shift"][None]) / measured["scale"][None], 0)
        losses = (self.loss or optax.squared_error)(jnp.asarray(outputs), scaled)
        check_array("the loss", losses, "floating-point", M=len(labels), T=labels.shape[1])
        return losses.mean(axis=1, where=known)

    def metrics(self, examples: Examples, width: int) -> tuple[str, ...]:
        """Returns `"rmse"` and `"mae"`, and also `"r2"` if no target is constant."""
        labels = examples.labels
        if labels.shape[1] != width:
            raise ValueError(
                f"labels has {labels.shape[1]} targets for {width} outputs per {self.of[:-1]}; "
                "give the model or its readout one output per target"
            )
        varies = (np.nanmin(labels, axis=0) < np.nanmax(labels, axis=0)).all()
        return ("rmse", "mae", "r2") if varies else ("rmse", "mae")

    def guess(self, examples: Examples, width: int) -> np.ndarray:
        """Returns the standardised training mean, which is 0, as the constant baseline."""
        return np.zeros(width)  # the mean, once scaled
