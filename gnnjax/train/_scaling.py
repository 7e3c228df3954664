"""Bringing each column of features to scale, by its own kind."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from gnnjax._arrays import Tensor
from gnnjax.graph import SparseFeatures
from gnnjax.graph._sparse import dense, from_matrix, to_matrix

Features = Tensor | SparseFeatures
# Each [F]: "scale"; "shift" if a column is centred; "low", "high" and "width" if one has outliers.
Columns = dict[str, np.ndarray]
Limit = float | np.ndarray
NAMES = ("scale", "shift", "low", "high", "width")

# In interquartile ranges beyond the quartiles. A column with a value far out, which is over 7
# deviations of a normal one, has all that lie outside drawn in.
_FAR_OUT, _OUTSIDE = 5, 1
_SPARSE_BELOW = 0.2  # the share of non-zero features under which sparse storage is faster


def measure(features: Features, seen: np.ndarray) -> Columns:
    """Measures each column in the rows `seen`.

    Zeros and ones stay as they are. A column that is mostly zero keeps its zeros, and gets a
    largest magnitude of 1. Any other gets mean 0 and variance 1. Outliers are drawn in first.
    """
    matrix = to_matrix(features)
    matrix = matrix if seen.all() else matrix[seen]
    count, width = matrix.shape
    found = np.repeat([[1], [0], [-np.inf], [np.inf], [1]], width, axis=1)
    for index, values in _numeric_columns(matrix):
        centred = 2 * len(values) >= count
        values = np.sort(np.pad(values, (0, (count - len(values)) * centred)))
        low, high, _ = _fences(values, _FAR_OUT, with_zero=not centred)
        if values[0] < low or values[-1] > high:
            found[2:, index] = limits = _fences(values, _OUTSIDE, with_zero=not centred)
            values = _drawn_in(values, *limits)
        if not centred:
            found[0, index] = np.abs(values).max()
        else:
            found[:2, index] = values.std() if values[0] < values[-1] else 1, values.mean()
    used = {"scale": True, "shift": found[1].any()}
    outliers = np.isfinite(found[2]).any()
    return {name: row for name, row in zip(NAMES, found, strict=True) if used.get(name, outliers)}


def apply(features: Features, columns: Columns, keep_storage: bool) -> Features:
    """Scales in float64. Without `keep_storage`, the result is sparse where that is faster."""
    stays_sparse = isinstance(features, SparseFeatures) and (keep_storage or "shift" not in columns)
    if not columns and (stays_sparse or keep_storage or not _mostly_zero(np.asarray(features))):
        return features
    matrix = to_matrix(features)
    if scipy.sparse.issparse(matrix):
        at, shift = matrix.indices, columns.get("shift", np.zeros(0))
        matrix = matrix.astype(np.float64)
        matrix.data = _drawn_in_where_needed(matrix.data, columns, at)
        if shift.any():
            ones = scipy.sparse.csr_array(np.ones((matrix.shape[0], 1)))
            matrix = matrix - ones @ scipy.sparse.csr_array(shift[None])
        matrix.data /= columns["scale"][matrix.indices]
    elif columns:
        matrix = _drawn_in_where_needed(matrix, columns, slice(None)) - columns.get(
            "shift", np.zeros(1)
        )
        matrix = (matrix / columns["scale"]).astype(features.dtype)
    if stays_sparse or (not keep_storage and _mostly_zero(matrix)):
        return from_matrix(matrix).astype(features.dtype)
    return dense(matrix).astype(features.dtype, copy=False)


def measure_weights(weights: np.ndarray) -> Columns:
    """The scaling that makes the weights' median 1 and draws outliers in, if they need any."""
    values = np.sort(weights[weights > 0].astype(np.float64))
    if len(values) == 0:
        return {}
    median = values[len(values) // 2]
    if 0.1 <= median <= 10 and values[-1] <= 100 * median:
        return {}
    _, high, spread = _fences(values, _FAR_OUT, with_zero=True)
    found = {"scale": median, "low": 0, "high": high, "width": spread}
    return {name: np.array([value], np.float64) for name, value in found.items()}


def normalize(features: Features) -> Features:
    """Divides each row by the sum of its magnitudes."""
    if isinstance(features, SparseFeatures):
        rows = np.repeat(np.arange(features.shape[0]), features.counts)
        values = np.array(features.values, np.float64)
        totals = np.bincount(rows, np.abs(values[: len(rows)]))[rows]
        values[: len(rows)] /= np.where(totals == 0, 1, totals)
        return dataclasses.replace(features, values=values.astype(features.dtype))
    wide = np.asarray(features, np.float32 if features.itemsize < 4 else None)
    totals = np.abs(wide).sum(axis=1, keepdims=True)
    return (wide / np.where(totals == 0, 1, totals)).astype(features.dtype, copy=False)


def _numeric_columns(
    matrix: np.ndarray | scipy.sparse.csr_array,
) -> Iterator[tuple[int, np.ndarray]]:
    """The non-zero values of each column that has others than 1."""
    if scipy.sparse.issparse(matrix):
        stored = scipy.sparse.csc_array(matrix)
        columns = iter(np.split(stored.data, stored.indptr[1:-1]))
    else:
        columns = iter(matrix.T)
    for index, column in enumerate(columns):
        if ((values := column[column != 0]) != 1).any():
            yield index, values.astype(np.float64)


def _fences(values: np.ndarray, reach: float, with_zero: bool) -> tuple[float, float, float]:
    """The limits `reach` interquartile ranges beyond sorted values' quartiles, and half a range."""
    first, median, third = values[[(len(values) - 1) * k // 4 for k in (1, 2, 3)]]
    if (spread := third - first) == 0:
        distances = np.abs(values[values != median] - median)
        spread = abs(median) if with_zero or len(distances) == 0 else np.median(distances)
    low, high = first - reach * spread, third + reach * spread
    return (min(low, 0), max(high, 0), spread / 2) if with_zero else (low, high, spread / 2)


def _drawn_in(values: np.ndarray, low: Limit, high: Limit, spread: Limit) -> np.ndarray:
    """Beyond a fence values keep their order, but even 1e30 ends within five spreads of it."""
    beyond = values - (inside := np.clip(values, low, high))
    return inside + np.sign(beyond) * spread * np.log1p(np.log1p(np.abs(beyond) / spread))


def _drawn_in_where_needed(
    values: np.ndarray, columns: Columns, at: np.ndarray | slice
) -> np.ndarray:
    if "low" not in columns:
        return values
    low, high, spread = (columns[name][at] for name in ("low", "high", "width"))
    return _drawn_in(values, low, high, spread)


def _mostly_zero(matrix: np.ndarray | scipy.sparse.csr_array) -> bool:
    stored = np.count_nonzero(matrix) if isinstance(matrix, np.ndarray) else matrix.nnz
    return bool(stored < _SPARSE_BELOW * matrix.shape[0] * matrix.shape[1])
