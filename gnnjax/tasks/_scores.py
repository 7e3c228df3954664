"""The metric functions. Each is NaN if its mask is empty or selects an output that is NaN."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer, Shaped

from gnnjax._arrays import Tensor, check_array, is_traced, masked, sum_dtype


def accuracy(
    logits: Float[Tensor, "N C"],
    labels: Integer[Tensor, " N"],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """Returns the fraction of the examples whose largest logit is that of their label.

    Args:
        logits: `[N, C]`, one row per example.
        labels: `[N]`, the integer classes.
        mask: `[N]`, true for the examples to score. By default all are scored.

    Returns:
        A scalar, which is NaN if the mask is empty or selects a logit that is NaN.

    Examples:
        >>> print(gnnjax.train.accuracy(np.eye(2), np.array([0, 0])))
        0.5
    """
    check_array("logits", logits, "floating-point", N=None, C=None)
    check_array("labels", labels, "integer", N=len(logits))
    correct = logits.argmax(axis=1).astype(jnp.int32) == jnp.asarray(labels, jnp.int32)
    return _ratio(correct[:, None], jnp.ones((len(logits), 1)), logits, mask)


def micro_f1(
    logits: Float[Tensor, "N C"],
    labels: Shaped[Tensor, "N C"],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """Returns the micro-averaged F1 score of a multi-label classification.

    All (example, label) pairs are pooled, and a logit above 0 predicts the label.

    Args:
        logits: `[N, C]`, one row per example.
        labels: `[N, C]`, zeros and ones. An entry of -1 or NaN is missing, and is ignored.
        mask: `[N]`, true for the examples to score. By default all are scored.

    Returns:
        A scalar, which is NaN if the mask is empty or selects a logit that is NaN.

    Examples:
        >>> print(gnnjax.train.micro_f1(np.array([[1.0, 1.0, -1.0]]), np.array([[1, 0, 1]])))
        0.5
    """
    check_array("logits", logits, "floating-point", N=None, C=None)
    if labels.shape != logits.shape:
        raise ValueError(f"labels must have shape {list(logits.shape)}, got {list(labels.shape)}")
    predicted, true = (x.astype(int) for x in _predicted_and_true(logits, labels))
    return _ratio(2 * predicted * true, predicted + true, logits, mask)


def roc_auc(
    logits: Float[Tensor, "N C"],
    labels: Shaped[Tensor, "N ..."],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """Returns the area under the ROC curve, for binary or multi-label classification.

    This is the probability that a positive example scores above a negative one. Ties count half.

    Args:
        logits: `[N, 2]`, or `[N, 1]` with the logit of class 1 alone. For multi-label data,
            `[N, C]`.
        labels: `[N]`, zeros and ones. For multi-label data, `[N, C]` with -1 or NaN for a missing
            label; the result is then the mean over the columns that have both classes.
        mask: `[N]`, true for the examples to score. By default all are scored.

    Returns:
        A scalar, which is NaN if the mask lacks either class or selects a logit that is NaN.

    Examples:
        >>> logits = np.array([[0.0, 1.0], [0.0, 2.0], [0.0, 3.0]])
        >>> print(gnnjax.train.roc_auc(logits, np.array([0, 1, 0])))
        0.5
    """
    if labels.ndim == 2:
        return _by_column(roc_auc, logits, labels, mask)
    margin, positive, negative = _ranked(logits, labels, mask)
    beaten = _count_below(margin, negative, "left") + _count_below(margin, negative, "right")
    area = (beaten / 2).mean(where=positive) / jnp.sum(negative, dtype=jnp.float32)
    return _if_ranked(area, margin, positive, negative)


def average_precision(
    logits: Float[Tensor, "N C"],
    labels: Shaped[Tensor, "N ..."],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """Returns the average precision, for binary or multi-label classification.

    This is the mean, over the positives, of the precision among the examples that score at least as
    high as that positive.

    Args:
        logits: `[N, 2]`, or `[N, 1]` with the logit of class 1 alone. For multi-label data,
            `[N, C]`.
        labels: `[N]`, zeros and ones. For multi-label data, `[N, C]` with -1 or NaN for a missing
            label; the result is then the mean over the columns that have both classes.
        mask: `[N]`, true for the examples to score. By default all are scored.

    Returns:
        A scalar, which is NaN if the mask lacks either class or selects a logit that is NaN.

    Examples:
        >>> print(gnnjax.tasks.average_precision(np.array([[2.0], [1.0]]), np.array([0, 1])))
        0.5
    """
    if labels.ndim == 2:
        return _by_column(average_precision, logits, labels, mask)
    margin, positive, negative = _ranked(logits, labels, mask)
    right, wrong = (_count_below(-margin, each, "right") for each in (positive, negative))
    return _if_ranked((right / (right + wrong)).mean(where=positive), margin, positive, negative)


def mrr(
    logits: Float[Tensor, "N C"],
    labels: Integer[Tensor, " N"],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """Returns the mean reciprocal rank of each positive among all the negatives.

    A negative that ties with a positive counts as half a place above it.

    Args:
        logits: `[N, 1]`, or `[N, 2]` with a logit for each class.
        labels: `[N]`, 1 for a positive and 0 for a negative.
        mask: `[N]`, true for the examples to score. By default all are scored.

    Returns:
        A scalar, which is NaN if the mask lacks either class or selects a logit that is NaN.

    Examples:
        >>> print(gnnjax.tasks.mrr(np.array([[3.0], [2.0], [1.0]]), np.array([1, 0, 1])))
        0.75
    """
    margin, positive, negative = _ranked(logits, labels, mask)
    above = _count_below(-margin, negative, "left") + _count_below(-margin, negative, "right")
    return _if_ranked((1 / (1 + above / 2)).mean(where=positive), margin, positive, negative)


def hits(logits: Tensor, labels: Tensor, *, k: int, mask: Tensor | None = None) -> jax.Array:
    """Returns Hits@K: the fraction of the positives that score above the k-th best negative."""
    margin, positive, negative = _ranked(logits, labels, mask)
    hit = _count_below(-margin, negative, "right") < k
    return _if_ranked(hit.astype(jnp.float32).mean(where=positive), margin, positive, negative)


def recall(ranked: Tensor, labels: Tensor, *, k: int, mask: Tensor | None = None) -> jax.Array:
    """Returns Recall@K: the fraction of a node's held-out links in its top k, on average."""
    _, ranks, counts = ranked.T
    return _by_node((ranks <= k) / jnp.maximum(counts, 1), ranked, mask)


def ndcg(ranked: Tensor, labels: Tensor, *, k: int, mask: Tensor | None = None) -> jax.Array:
    """Returns NDCG@K, in which rank r gains 1 / log2(1 + r) and the best order scores 1."""
    _, ranks, counts = ranked.T
    best = jnp.cumsum(1 / jnp.log2(2 + jnp.arange(k)))[jnp.clip(counts, 1, k).astype(int) - 1]
    return _by_node((ranks <= k) / jnp.log2(1 + ranks) / best, ranked, mask)


def _by_node(gains: Any, ranked: Tensor, mask: Tensor | None) -> jax.Array:
    """Sums the links' `gains` [M], and divides by the number of their distinct first nodes.

    `ranked` [M, 3] holds each link's score, its rank, and how many links share its first node. A
    link is left out if that count is 0 or `mask` is false. Any NaN score makes the result NaN.
    """
    check_array("the ranked links", ranked, "floating-point", M=None, C=3)
    counted = _mask_of(ranked, mask) & (ranked[:, 2] > 0)
    nodes = jnp.sum(1 / jnp.maximum(ranked[:, 2], 1), where=counted)
    return jnp.where(jnp.isnan(ranked[:, 0]).any(), jnp.nan, jnp.sum(gains, where=counted) / nodes)


def macro_f1(
    logits: Float[Tensor, "N C"],
    labels: Shaped[Tensor, "N ..."],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """Returns the macro-averaged F1 score, which is the mean of the classes' F1 scores.

    A class that is neither present in the labels nor predicted is left out of the mean.

    Args:
        logits: `[N, C]`. The largest logit is the prediction, or for multi-label data every logit
            above 0.
        labels: `[N]` integer classes, or `[N, C]` zeros and ones with -1 or NaN for a missing
            label.
        mask: `[N]`, true for the examples to score. By default all are scored.

    Returns:
        A scalar, which is NaN if the mask is empty or selects a logit that is NaN.

    Examples:
        >>> print(gnnjax.tasks.macro_f1(np.eye(3)[[0, 0, 1, 1]], np.array([0, 1, 0, 1])))
        0.5
    """
    check_array("logits", logits, "floating-point", N=None, C=None)
    rows, (count, classes) = _mask_of(logits, mask)[:, None], logits.shape
    if labels.ndim == 1:
        check_array("labels", labels, "integer", N=count)
        chosen = (logits.argmax(axis=1), labels)
        predicted, true = (jax.nn.one_hot(x, classes, dtype=bool) for x in chosen)
    else:
        check_array("labels", labels, "any", N=count, C=classes)
        predicted, true = _predicted_and_true(logits, labels)
    right, *sizes = (jnp.sum(x & rows, 0, jnp.float32) for x in (predicted & true, predicted, true))
    score = (2 * right / sum(sizes)).mean(where=sum(sizes) > 0)
    return jnp.where(jnp.any(jnp.isnan(logits), where=rows), jnp.nan, score)


def rmse(
    values: Float[Tensor, "N ..."],
    labels: Shaped[Tensor, "N ..."],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """Returns the root mean squared error, computed for each target and then averaged.

    Args:
        values: `[N]` or `[N, T]`, the predictions.
        labels: `[N]` or `[N, T]`, the true targets. An entry of NaN is missing, and is ignored.
        mask: `[N]`, true for the examples to score. By default all are scored.

    Returns:
        A scalar in the targets' units, which is NaN if the mask is empty.

    Examples:
        >>> print(gnnjax.tasks.rmse(np.array([1.0, 7.0]), np.zeros(2)))
        5.0
    """
    errors, _, known = _errors(values, labels, mask)
    return _over_targets(jnp.sqrt((errors**2).mean(axis=0, where=known)), known)


def mae(
    values: Float[Tensor, "N ..."],
    labels: Shaped[Tensor, "N ..."],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """Returns the mean absolute error, computed for each target and then averaged.

    Args:
        values: `[N]` or `[N, T]`, the predictions.
        labels: `[N]` or `[N, T]`, the true targets. An entry of NaN is missing, and is ignored.
        mask: `[N]`, true for the examples to score. By default all are scored.

    Returns:
        A scalar in the targets' units, which is NaN if the mask is empty.

    Examples:
        >>> print(gnnjax.tasks.mae(np.array([1.0, 7.0]), np.zeros(2)))
        4.0
    """
    errors, _, known = _errors(values, labels, mask)
    return _over_targets(jnp.abs(errors).mean(axis=0, where=known), known)


def r2(
    values: Float[Tensor, "N ..."],
    labels: Shaped[Tensor, "N ..."],
    *,
    mask: Bool[Tensor, " N"] | None = None,
) -> Float[Array, ""]:
    """Returns the coefficient of determination R², computed for each target and then averaged.

    R² is the fraction of a target's variance that the predictions explain.

    Args:
        values: `[N]` or `[N, T]`, the predictions.
        labels: `[N]` or `[N, T]`, the true targets. An entry of NaN is missing, and is ignored.
        mask: `[N]`, true for the examples to score. By default all are scored.

    Returns:
        A scalar of at most 1, which is NaN if the mask is empty or a target is constant.

    Examples:
        >>> print(gnnjax.tasks.r2(np.array([1.0, 3.0]), np.array([0.0, 4.0])))
        0.75
    """
    errors, offsets, known = _errors(values, labels, mask)
    variance = offsets.var(axis=0, where=known)
    unexplained = (errors**2).mean(axis=0, where=known) / variance
    return 1 - _over_targets(masked(variance > 0, unexplained, jnp.nan), known)


def _over_targets(scores: jax.Array, known: jax.Array) -> jax.Array:
    """Averages the targets' `scores` [T] over the columns of `known` [N, T] with a true entry."""
    return scores.mean(where=known.any(axis=0))


def _predicted_and_true(logits: Tensor, labels: Tensor) -> tuple[jax.Array, jax.Array]:
    """Returns two masks [N, C]: where the logit is above 0, and where the label is.

    Both are false where the label is missing, which means negative or NaN.
    """
    labels = jnp.asarray(labels, jnp.float32)
    return (jnp.asarray(logits, jnp.float32) > 0) & (labels >= 0), labels > 0


def _by_column(score: Callable, logits: Tensor, labels: Tensor, mask: Tensor | None) -> jax.Array:
    """Averages a binary `score` over the columns of `labels` [N, C] that have both a 0 and a 1.

    It calls `score(logits [N, 1], labels [N], mask=mask)` for each column, with -1 for a NaN label.
    Only the rows in `mask` count, and the result is NaN if no column has both classes.
    """
    check_array("logits", logits, "floating-point", N=len(labels), C=labels.shape[1])
    rows, classes = _mask_of(logits, mask), jnp.nan_to_num(jnp.asarray(labels, float), nan=-1)
    each = jax.vmap(lambda x, y: score(x[:, None], y.astype(int), mask=rows), 1)(logits, classes)
    has = [jnp.any(classes == value, axis=0, where=rows[:, None]) for value in (0, 1)]
    return each.mean(where=has[0] & has[1])


def _mask_of(outputs: Tensor, mask: Tensor | None) -> jax.Array:
    """Returns `mask` after checking that it is boolean [len(outputs)], or all true for None."""
    mask = jnp.ones(len(outputs), bool) if mask is None else mask
    check_array("mask", mask, "boolean", N=len(outputs))
    return jnp.asarray(mask)


def _widest(*arrays: Tensor) -> list[Any]:
    """Returns a list of the arrays, converted to one float dtype that loses no precision.

    They become NumPy float64 if any is a NumPy array and none is traced, since JAX would round
    them. Otherwise they become JAX arrays of their widest float dtype, and at least float32.
    """
    if is_traced(arrays) or not any(isinstance(x, np.ndarray) for x in arrays):
        return [jnp.asarray(x, sum_dtype(*arrays)) for x in arrays]
    return [np.asarray(x, np.float64) for x in arrays]


def _errors(values: Tensor, labels: Tensor, mask: Tensor | None) -> tuple[jax.Array, ...]:
    """Returns (values - labels, offsets, known), each [N, T], where inputs [N] count as [N, 1].

    `known` is true where the row is in `mask` and the label is not NaN. The offsets are the labels
    less their column's largest known one, so that their variance survives float32.
    """
    values, labels = (x[:, None] if x.ndim == 1 else x for x in _widest(values, labels))
    check_array("values", values, "floating-point", N=None, T=None)
    check_array("labels", labels, "floating-point", N=len(values), T=values.shape[1])
    known = _mask_of(values, mask)[:, None] & ~jnp.isnan(labels)
    xp = jnp if is_traced(known) else labels.__array_namespace__()
    first = xp.max(xp.where(known, labels, -np.inf), axis=0, keepdims=True, initial=-np.inf)
    return jnp.asarray(values - labels), jnp.asarray(labels - first), known


def _ranked(logits: Tensor, labels: Tensor, mask: Tensor | None) -> tuple[jax.Array, ...]:
    """Returns (margin, is_positive, is_negative), each [N], for a binary task's examples.

    The margin orders the examples: it is the logit for `logits` [N, 1], and class 1's less class
    0's for [N, 2]. For NumPy logits outside a trace, it is that value's rank among the distinct
    ones. The two masks mark the labels 1 and 0, and are false outside `mask`.
    """
    alone = getattr(logits, "shape", ())[1:] == (1,)
    check_array("logits", logits, "floating-point", N=None, C=1 if alone else 2)
    check_array("labels", labels, "integer", N=len(logits))
    wide, mask = _widest(logits)[0], _mask_of(logits, mask)
    margin = wide[:, 0] if alone else wide[:, 1] - wide[:, 0]
    if isinstance(margin, np.ndarray):  # ranks survive float32, where close values would tie
        margin = np.where(np.isnan(margin), np.nan, np.unique(margin, return_inverse=True)[1])
    return jnp.asarray(margin), mask & (labels == 1), mask & (labels == 0)


def _count_below(margin: jax.Array, among: jax.Array, ties: str) -> jax.Array:
    """Counts for each example those in the mask `among` with a lower `margin`, as float32 [N].

    `ties` is "left" to leave out equal margins, or "right" to count them too.
    """
    below = jnp.searchsorted(jnp.sort(jnp.where(among, margin, jnp.inf)), margin, ties)
    return jnp.minimum(below, among.sum()).astype(jnp.float32)


def _if_ranked(score: jax.Array, margin: jax.Array, *classes: jax.Array) -> jax.Array:
    """Returns `score`, or NaN if either class has no example or has one whose `margin` is NaN.

    `classes` are two masks [N], of the positive examples and of the negative ones.
    """
    defined = [each.any() & ~jnp.any(jnp.isnan(margin), where=each) for each in classes]
    return jnp.where(defined[0] & defined[1], score, jnp.nan)


def _ratio(above: jax.Array, below: jax.Array, logits: Tensor, mask: Tensor | None) -> jax.Array:
    """Returns sum(above) / max(sum(below), 1), over the rows in `mask` of two arrays [N, C].

    The result is NaN if `mask` keeps no row, or if `logits` has a NaN in a row that it keeps.
    """
    rows = _mask_of(logits, mask)[:, None]
    above, below = (jnp.sum(x.astype(jnp.float32), where=rows) for x in (above, below))
    undefined = jnp.any(jnp.isnan(logits), where=rows) | ~rows.any()
    return jnp.where(undefined, jnp.nan, above / jnp.maximum(below, 1))
