"""Scores of outputs. Each is NaN if its mask is empty or an output in it is NaN."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Integer, Shaped

from gnnjax._arrays import Tensor, check_array, masked, sum_dtype


def accuracy(
    logits: Float[Tensor, "N C"],
    labels: Integer[Tensor, " N"],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """The share of the nodes in `mask` whose largest logit is their label's.

    It is NaN if the mask is empty or one of those logits is NaN.

    Examples:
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

    Examples:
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

    It takes two logits a node, or that of class 1 alone. It is NaN unless `mask` has both classes.

    Examples:
        >>> logits = np.array([[0.0, 1.0], [0.0, 2.0], [0.0, 3.0]])
        >>> print(gnnjax.train.roc_auc(logits, np.array([0, 1, 0])))
        0.5
    """
    margin, positive, negative = _ranked(logits, labels, mask)
    beaten = _count_below(margin, negative, "left") + _count_below(margin, negative, "right")
    area = (beaten / 2).mean(where=positive) / jnp.sum(negative, dtype=jnp.float32)
    return _if_ranked(area, margin, positive, negative)


def average_precision(
    logits: Float[Tensor, "N C"],
    labels: Integer[Tensor, " N"],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """The mean, over the positives, of the precision among all that rank at least as high.

    Like `train.roc_auc` it takes two logits an example, or that of class 1 alone.

    Examples:
        >>> print(gnnjax.tasks.average_precision(np.array([[2.0], [1.0]]), np.array([0, 1])))
        0.5
    """
    margin, positive, negative = _ranked(logits, labels, mask)
    right, wrong = (_count_below(-margin, each, "right") for each in (positive, negative))
    return _if_ranked((right / (right + wrong)).mean(where=positive), margin, positive, negative)


def mrr(
    logits: Float[Tensor, "N C"],
    labels: Integer[Tensor, " N"],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """The mean reciprocal rank of each positive among all the negatives. Ties count half.

    Examples:
        >>> print(gnnjax.tasks.mrr(np.array([[3.0], [2.0], [1.0]]), np.array([1, 0, 1])))
        0.75
    """
    margin, positive, negative = _ranked(logits, labels, mask)
    above = _count_below(-margin, negative, "left") + _count_below(-margin, negative, "right")
    return _if_ranked((1 / (1 + above / 2)).mean(where=positive), margin, positive, negative)


def hits(logits: Tensor, labels: Tensor, *, k: int, mask: Tensor | None = None) -> jax.Array:
    margin, positive, negative = _ranked(logits, labels, mask)
    hit = _count_below(-margin, negative, "right") < k
    return _if_ranked(hit.astype(jnp.float32).mean(where=positive), margin, positive, negative)


def macro_f1(
    logits: Float[Tensor, "N C"],
    labels: Shaped[Tensor, "N ..."],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """The mean F1 of the classes that are true or predicted, for labels [N] or [N, C].

    Examples:
        >>> print(gnnjax.tasks.macro_f1(np.eye(3)[[0, 0, 1, 1]], np.array([0, 1, 0, 1])))
        0.5
    """
    check_array("logits", logits, "floating-point", N=None, C=None)
    rows, (count, classes) = _mask_of(logits, mask)[:, None], logits.shape
    if labels.ndim == 1:
        check_array("labels", labels, "integer", N=count)
        chosen = (jnp.argmax(logits, axis=1), labels)
        predicted, true = (jax.nn.one_hot(x, classes, dtype=bool) for x in chosen)
    else:
        check_array("labels", labels, "any", N=count, C=classes)
        predicted, true = (jnp.asarray(x, jnp.float32) > 0 for x in (logits, labels))
    right, *sizes = (jnp.sum(x & rows, 0, jnp.float32) for x in (predicted & true, predicted, true))
    score = (2 * right / sum(sizes)).mean(where=sum(sizes) > 0)
    return jnp.where(jnp.any(jnp.isnan(logits), where=rows), jnp.nan, score)


def rmse(
    values: Float[Tensor, "N ..."],
    labels: Shaped[Tensor, "N ..."],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """The root mean squared error of each target, averaged. A NaN label is left out.

    Examples:
        >>> print(gnnjax.tasks.rmse(np.array([1.0, 7.0]), np.zeros(2)))
        5.0
    """
    values, labels, known = _columns(values, labels, mask)
    return jnp.sqrt(((values - labels) ** 2).mean(axis=0, where=known)).mean()


def mae(
    values: Float[Tensor, "N ..."],
    labels: Shaped[Tensor, "N ..."],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """As `rmse`, for the mean absolute error."""
    values, labels, known = _columns(values, labels, mask)
    return jnp.abs(values - labels).mean(axis=0, where=known).mean()


def r2(
    values: Float[Tensor, "N ..."],
    labels: Shaped[Tensor, "N ..."],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """As `rmse`, for R²: the share of the labels' variance that is explained, NaN without any."""
    values, labels, known = _columns(values, labels, mask)
    variance = labels.var(axis=0, where=known)
    unexplained = ((values - labels) ** 2).mean(axis=0, where=known) / variance
    return 1 - masked(variance > 0, unexplained, jnp.nan).mean()


def _mask_of(outputs: Tensor, mask: Tensor | None) -> jax.Array:
    mask = jnp.ones(len(outputs), bool) if mask is None else mask
    check_array("mask", mask, "boolean", N=len(outputs))
    return jnp.asarray(mask)


def _columns(values: Tensor, labels: Tensor, mask: Tensor | None) -> tuple[jax.Array, ...]:
    """Both as [N, T], and which of those count."""
    dtype = sum_dtype(values, labels)
    values, labels = (
        jnp.asarray(x[:, None] if x.ndim == 1 else x, dtype) for x in (values, labels)
    )
    check_array("values", values, "floating-point", N=None, T=None)
    check_array("labels", labels, "floating-point", N=len(values), T=values.shape[1])
    return values, labels, _mask_of(values, mask)[:, None] & ~jnp.isnan(labels)


def _ranked(logits: Tensor, labels: Tensor, mask: Tensor | None) -> tuple[jax.Array, ...]:
    """What ranks the examples, and which are of class 1 and of class 0."""
    alone = getattr(logits, "shape", ())[1:] == (1,)
    check_array("logits", logits, "floating-point", N=None, C=1 if alone else 2)
    check_array("labels", labels, "integer", N=len(logits))
    wide, mask = jnp.asarray(logits, sum_dtype(logits)), _mask_of(logits, mask)
    margin = wide[:, 0] if alone else wide[:, 1] - wide[:, 0]
    return margin, mask & (labels == 1), mask & (labels == 0)


def _count_below(margin: jax.Array, among: jax.Array, ties: str) -> jax.Array:
    """For each example, how many of `among` are lower; with `ties` "right", or equal."""
    below = jnp.searchsorted(jnp.sort(jnp.where(among, margin, jnp.inf)), margin, ties)
    return jnp.minimum(below, among.sum()).astype(jnp.float32)


def _if_ranked(score: jax.Array, margin: jax.Array, *classes: jax.Array) -> jax.Array:
    defined = [each.any() & ~jnp.any(jnp.isnan(margin), where=each) for each in classes]
    return jnp.where(defined[0] & defined[1], score, jnp.nan)


def _ratio(above: jax.Array, below: jax.Array, logits: Tensor, mask: Tensor | None) -> jax.Array:
    rows = _mask_of(logits, mask)[:, None]
    above, below = (jnp.sum(x.astype(jnp.float32), where=rows) for x in (above, below))
    undefined = jnp.any(jnp.isnan(logits), where=rows) | ~rows.any()
    return jnp.where(undefined, jnp.nan, above / jnp.maximum(below, 1))
