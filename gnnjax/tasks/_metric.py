"""A metric with its name and its direction, and the built-in metrics."""

import dataclasses
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gnnjax import _names
from gnnjax._arrays import Tensor, check_count
from gnnjax.tasks import _scores


@dataclasses.dataclass(frozen=True)
class Metric:
    """A named metric, which chooses the best epoch and the best recipe on validation data.

    Pass one to `train.fit` as `metric=`. The built-in ones are in `METRICS`.

    Attributes:
        name: The name under which results report it.
        function: Computes the metric as `function(outputs, labels, mask=mask)`, from the outputs
            `[M, C]` and the labels of all the scored examples. `mask` `[M]` is false for padding.
            It must return a scalar, and is traced by JAX unless `on_host` is set.
        higher_is_better: Whether a higher value is better. Set it to False for an error.
        on_host: Whether to call `function(outputs, labels)` with NumPy arrays and no padding, so
            that it need not be written in JAX. The device waits for each call.
        ranked: Whether this is a ranking metric, such as Recall@K, which needs a task that
            implements `Task.rank`. Its outputs are then `[M, 3]`: each example's score, followed by
            the two columns that `rank` returns.

    Examples:
        >>> worst = gnnjax.tasks.Metric(
        ...     "worst", lambda x, y: abs(x - y).max(), higher_is_better=False, on_host=True)
        >>> print(worst(np.array([[1.0], [9.0]]), np.zeros((2, 1)), np.array([True, False])))
        1.0
    """

    name: str
    function: Callable[..., Any]
    _: dataclasses.KW_ONLY
    higher_is_better: bool = True
    on_host: bool = False
    ranked: bool = False

    def __call__(self, outputs: Tensor, labels: Tensor, mask: Tensor | None = None) -> jax.Array:
        """Computes the metric, as a float32 scalar. It also works under `jit` and `vmap`.

        Args:
            outputs: `[M, C]`, the examples' logits or predicted values.
            labels: `[M, ...]`, their labels.
            mask: `[M]`, true for the examples to score. By default all are scored.
        """
        mask = np.ones(len(outputs), bool) if mask is None else mask
        if self.on_host:
            result, arrays = jax.ShapeDtypeStruct((), np.float32), (outputs, labels, mask)
            return jax.pure_callback(self._on_host, result, *arrays, vmap_method="sequential")
        score = jnp.asarray(self.function(outputs, labels, mask=mask), jnp.float32)
        if score.shape:
            raise ValueError(
                f"the metric {self.name} must give one number, got {list(score.shape)}"
            )
        return score

    def _on_host(self, *arrays: Tensor) -> np.float32:
        """Applies `function` in NumPy to the rows of (outputs, labels, mask) that the mask keeps.

        The score is NaN if an output in those rows is not finite.
        """
        outputs, labels, mask = map(np.asarray, arrays)
        if not np.isfinite(outputs[mask]).all():  # training reports that better than it would
            return np.float32(np.nan)
        return np.float32(self.function(outputs[mask], labels[mask]))


@functools.cache  # the same object again, so that runs share one compiled program
def hits_at(k: int) -> Metric:
    """Returns the metric Hits@K, as the Open Graph Benchmark defines it.

    Hits@K is the fraction of the positives that score above the K-th best negative.

    Args:
        k: K, which must be at least 1.

    Returns:
        A `Metric` named `"hits@K"`, which takes logits `[M, 1]` and labels `[M]` of 0 and 1.

    Examples:
        >>> logits, labels = np.array([[4.0], [3.0], [2.0], [1.0]]), np.array([1, 0, 1, 0])
        >>> print(gnnjax.tasks.hits_at(1)(logits, labels), gnnjax.tasks.hits_at(2)(logits, labels))
        0.5 1.0
    """
    check_count("k", k)
    return Metric(f"hits@{k}", functools.partial(_scores.hits, k=k))


def _make_metric(name: str) -> Metric:
    """Makes one of the library's metrics from its name, such as "mae" or "recall@10"."""
    score_name, _, k = name.partition("@")
    function = getattr(_scores, score_name)
    if score_name == "hits":
        return hits_at(int(k))
    if k:
        return Metric(name, functools.partial(function, k=int(k)), ranked=True)
    return Metric(name, function, higher_is_better=name not in ("rmse", "mae"))


METRICS: Mapping[str, Metric] = types.MappingProxyType(
    {name: _make_metric(name) for name in _names.METRICS}
)
"""The built-in metrics, by name. `train.fit` takes any of these names as `metric=`.

- Classification: `accuracy`, `micro_f1`, `macro_f1`, `roc_auc` and `average_precision`.
- Regression: `rmse`, `mae` and `r2`.
- Link prediction: `roc_auc`, `average_precision`, `mrr`, and `hits@K` for K of 1, 3, 10, 20, 50 or
  100. `recall@K` and `ndcg@K`, for K of 10, 20 or 50, rank all of a node's candidate partners.
"""
RANKED = {name: metric for name, metric in METRICS.items() if metric.ranked}
