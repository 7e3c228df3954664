"""Classification."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax

from gnnjax._arrays import Tensor, check_array
from gnnjax.tasks._label_propagation import propagate_labels
from gnnjax.tasks._task import Examples, Task, reduce_per_example, refuse_labels


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Classes(Task):
    """Classification of nodes, edges, node pairs or graphs, single-label or multi-label.

    Labels of shape `[M]` are integer classes from 0 up, and are trained with a softmax
    cross-entropy. Labels of shape `[M, C]` are zeros and ones for multi-label classification, and
    are trained with a sigmoid cross-entropy. In those, -1 or NaN marks a missing label, which the
    loss and the metrics ignore.

    The default metric is `"accuracy"`, or `"micro_f1"` for multi-label classification.

    Attributes:
        weights: The class weights in the loss, one positive number per class. With multi-label
            data, they weight each column's positive labels. `"balanced"` computes them from the
            training labels, so that all classes, or a column's positives and negatives, contribute
            equally. None weights every example equally.
        loss: A function `loss(logits, labels)` to use instead of the cross-entropy, as in `Task`.
        of: What is classified: `"nodes"`, `"edges"`, `"pairs"` or `"graphs"`.
        readout: The module that maps the model's node outputs to logits, as in `Task`.

    Examples:
        >>> task = gnnjax.tasks.Classes(weights="balanced")
        >>> print(task.measure(gnnjax.tasks.Examples(np.arange(4), np.array([0, 0, 0, 1]))))
        {'weights': array([0.6666667, 2.       ], dtype=float32)}
    """

    weights: str | Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights is None or (isinstance(self.weights, str) and self.weights == "balanced"):
            return
        given = np.asarray(self.weights)
        if (
            given.ndim != 1
            or given.dtype.kind not in "iuf"
            or not 0 < given.min() <= given.max() < np.inf
        ):
            raise ValueError(
                f"class weights must be 'balanced', or a number above 0 for each class; "
                f"got {self.weights!r}"
            )
        object.__setattr__(self, "weights", tuple(given.tolist()))

    def examples(
        self,
        graph: jraph.GraphsTuple,
        labels: Tensor,
        mask: Tensor,
        *,
        pairs: Tensor | None = None,
        part: str = "train",
    ) -> Examples:
        """Selects the examples in `mask`, and checks that their labels are valid classes."""
        found = super().examples(graph, labels, mask, pairs=pairs, part=part)
        if found.labels.ndim == 2:
            found = Examples(found.rows, np.nan_to_num(found.labels.astype(float), nan=-1))
            invalid = ~np.isin(found.labels, (-1, 0, 1)).all(1) | (found.labels < 0).all(1)
            needed = "zeros and ones, of which some may be missing"
        elif found.labels.dtype.kind == "f":
            raise TypeError(
                f"labels must have a dtype that is integer, got {found.labels.dtype}; "
                "for regression, pass task=tasks.Values()"
            )
        else:
            check_array("labels", found.labels, "integer", M=None)
            invalid, needed = found.labels < 0, "a class index of 0 or more"
        refuse_labels(invalid, labels, mask, self.of, part, needed)
        return Examples(found.rows, found.labels.astype(np.int32))

    def measure(self, examples: Examples) -> dict[str, Tensor]:
        """Returns the class weights under the key `"weights"`, or an empty dict without any."""
        if self.weights is None:
            return {}
        labels, weights = examples.labels, np.asarray(self.weights)
        counts = (labels == 1).sum(axis=0) if labels.ndim == 2 else np.bincount(labels)
        if self.weights == "balanced":
            others = np.maximum((labels == 0).sum(axis=0), 1) if labels.ndim == 2 else 1
            weights = others / np.maximum(counts, 1)
        if labels.ndim == 1:  # so that the loss stays a mean
            weights = weights / weights[labels].mean()
        return {"weights": weights.astype(np.float32)}

    def losses(self, outputs: Tensor, labels: Tensor, measured: dict[str, Tensor]) -> jax.Array:
        """Returns each example's cross-entropy, or the task's `loss`, times its class weight."""
        weights = jnp.asarray(measured["weights"]) if "weights" in measured else None
        if labels.ndim == 2:
            return self._compute_multi_label_losses(outputs, labels, weights)
        loss: Callable = self.loss or optax.softmax_cross_entropy_with_integer_labels
        losses = reduce_per_example(loss(outputs, labels), len(outputs))
        if weights is None:
            return losses
        # A class that training never saw counts once.
        return losses * weights.at[labels].get(mode="fill", fill_value=1)

    def _compute_multi_label_losses(
        self, outputs: Tensor, labels: Tensor, weights: jax.Array | None
    ) -> jax.Array:
        """Gives each example's mean loss over those of its labels that are not missing.

        `outputs` and `labels` are [M, C], with a negative label for a missing one, and the result
        is [M]. `weights` [C], if given, multiply the losses of the labels that are 1.
        """
        loss: Callable = self.loss or optax.sigmoid_binary_cross_entropy
        is_known = labels >= 0
        targets = (labels == 1).astype(outputs.dtype)
        losses = loss(outputs, targets)
        if weights is None and np.shape(losses) != labels.shape:
            # A per-example loss sees each missing label as a 0 that was predicted with certainty.
            losses = loss(jnp.where(is_known, outputs, -1e4), targets)
            return reduce_per_example(losses, len(outputs))
        check_array("a weighted loss", losses, "floating-point", M=len(labels), C=labels.shape[1])
        if weights is not None:
            losses *= jnp.where(labels == 1, weights[None], 1)
        num_known = jnp.maximum(is_known.sum(axis=1), 1).astype(losses.dtype)
        return jnp.where(is_known, losses, 0).sum(axis=1) / num_known

    def metrics(self, examples: Examples, width: int) -> tuple[str, ...]:
        """Returns the names of the classification metrics that are defined on these labels."""
        labels, logits = examples.labels, f"{width} logits per {self.of[:-1]}"
        if isinstance(self.weights, tuple) and len(self.weights) != width:
            raise ValueError(f"there are {len(self.weights)} class weights for {logits}")
        if labels.ndim == 2:
            if labels.shape[1] != width:
                raise ValueError(f"labels has {labels.shape[1]} columns for {logits}")
            both = ((labels == 0).any(axis=0) & (labels == 1).any(axis=0)).any()
            return ("micro_f1", "macro_f1", "roc_auc", "average_precision")[: 4 if both else 2]
        if labels.max() >= width:
            raise ValueError(
                f"the label of {self.of[:-1]} {examples.rows[labels.argmax()]} is {labels.max()}, "
                f"but the model gives only {logits}; raise its num_classes"
            )
        binary = width == 2 and labels.min() < labels.max()
        return ("accuracy", "macro_f1", "roc_auc", "average_precision")[: 4 if binary else 2]

    def guess(self, examples: Examples, width: int) -> np.ndarray:
        """Returns the logits `[C]` of the training class frequencies, as the constant baseline."""
        if (labels := examples.labels).ndim == 1:
            return np.log(np.bincount(labels, minlength=width) + 0.5)
        return np.log((labels == 1).sum(axis=0) + 0.5) - np.log((labels == 0).sum(axis=0) + 0.5)

    def heuristic(
        self, graph: jraph.GraphsTuple, train: Examples, rows: np.ndarray, width: int
    ) -> tuple[str, np.ndarray] | None:
        """Returns label propagation's logits for single-label nodes of one graph, or else None."""
        if self.of != "nodes" or train.labels.ndim != 1 or len(graph.n_node) > 1:
            return None
        return "label propagation", propagate_labels(graph, train.rows, train.labels, width)[rows]
