"""Losses and scores of logits."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Integer, Shaped

from gnnjax._arrays import Tensor, check_array, sum_dtype


def accuracy(
    logits: Float[Tensor, "N C"],
    labels: Integer[Tensor, " N"],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """The share of the nodes in `mask` whose largest logit is their label's.

    It is NaN if the mask is empty or one of those logits is NaN.

    Example:
        >>> print(gnnjax.train.accuracy(np.eye(2), np.array([0, 0])))
        0.5
    """
    check_array("logits", logits, "floating-point", N=None, C=None)
    check_array("labels", labels, "integer", N=len(logits))
    correct = jnp.argmax(logits, axis=1).astype(jnp.int32) == jnp.asarray(labels, jnp.int32)
    return _ratio(correct[:, None], jnp.ones((len(logits), 1)), logits, mask)


def micro_f1(
    logits: Float[Tensor, "N C"],
    labels: Shaped[Tensor, "N C"],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """F1 over all (node, label) pairs in `mask`, where a positive logit predicts the label.

    Example:
        >>> print(gnnjax.train.micro_f1(np.array([[1.0, 1.0, -1.0]]), np.array([[1, 0, 1]])))
        0.5
    """
    check_array("logits", logits, "floating-point", N=None, C=None)
    if labels.shape != logits.shape:
        raise ValueError(f"labels must have shape {list(logits.shape)}, got {list(labels.shape)}")
    predicted, true = ((jnp.asarray(x, jnp.float32) > 0).astype(int) for x in (logits, labels))
    return _ratio(2 * predicted * true, predicted + true, logits, mask)


def roc_auc(
    logits: Float[Tensor, "N C"],
    labels: Integer[Tensor, " N"],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """For two classes: how often a node of class 1 outranks one of class 0. Ties count half.

    It is NaN unless `mask` holds both classes.

    Example:
        >>> logits = np.array([[0.0, 1.0], [0.0, 2.0], [0.0, 3.0]])
        >>> print(gnnjax.train.roc_auc(logits, np.array([0, 1, 0])))
        0.5
    """
    check_array("logits", logits, "floating-point", N=None, C=2)
    check_array("labels", labels, "integer", N=len(logits))
    mask = jnp.ones(len(logits), bool) if mask is None else mask
    check_array("mask", mask, "boolean", N=len(logits))
    wide = jnp.asarray(logits, sum_dtype(logits))
    margin, negative, positive = wide[:, 1] - wide[:, 0], mask & (labels == 0), mask & (labels == 1)
    negatives = jnp.sort(jnp.where(negative, margin, jnp.inf))
    below, up_to = (jnp.searchsorted(negatives, margin, side) for side in ("left", "right"))
    beaten = (below.astype(jnp.float32) + up_to.astype(jnp.float32)) / 2
    area = beaten.mean(where=positive) / jnp.sum(negative, dtype=jnp.float32)
    return jnp.where(jnp.any(jnp.isnan(margin), where=mask), jnp.nan, area)


METRICS: dict[str, Callable] = {"accuracy": accuracy, "micro_f1": micro_f1, "roc_auc": roc_auc}


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Each node's loss: by softmax for labels [N], and by sigmoid for labels [N, C]."""
    logits = logits.astype(sum_dtype(logits))
    if labels.ndim == 1:
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return optax.sigmoid_binary_cross_entropy(logits, labels.astype(logits.dtype)).mean(axis=1)


def _ratio(above: jax.Array, below: jax.Array, logits: Tensor, mask: Tensor | None) -> jax.Array:
    if mask is None:
        mask = jnp.ones(len(logits), bool)
    check_array("mask", mask, "boolean", N=len(logits))
    rows = jnp.asarray(mask)[:, None]
    above, below = (jnp.sum(x.astype(jnp.float32), where=rows) for x in (above, below))
    undefined = jnp.any(jnp.isnan(logits), where=rows) | ~rows.any()
    return jnp.where(undefined, jnp.nan, above / jnp.maximum(below, 1))
