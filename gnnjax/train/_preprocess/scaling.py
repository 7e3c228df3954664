"""Bringing each column of a table of features to scale, by its own kind."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gnnjax._arrays import Tensor
from gnnjax.graph import SparseFeatures
from gnnjax.graph._sparse import dense, from_matrix, to_matrix
from gnnjax.train._preprocess.ranges import Matrix, limit_to_ranges, measure_ranges

Features = Tensor | SparseFeatures
# Each [F]: "scale"; "shift" if any column is centred; and if any has outliers, the `_Fences`.
# "min" and "max" are the range that training saw, which runs of formats 1 to 3 lack.
ColumnStatistics = dict[str, np.ndarray]
STATISTICS = ("scale", "shift", "low", "high", "width", "min", "max")

# Distances beyond the quartiles, in interquartile ranges. If a column has a value that is far out,
# which is over 7 deviations of a normal column, then all its values that are outside are clipped.
_FAR_OUT = 5
_OUTSIDE = 1
_SPARSE_BELOW = 0.2  # the fraction of non-zero features under which sparse storage is faster


class _Fences(NamedTuple):
    """The limits beyond which values are clipped softly, and the `width` of that soft margin."""

    low: float | np.ndarray
    high: float | np.ndarray
    width: float | np.ndarray


def measure_columns(features: Features, is_training: np.ndarray) -> ColumnStatistics:
    """Measures each column in the rows `is_training`, for `scale_columns`.

    Zeros and ones stay as they are. A column that is mostly zero keeps its zeros, and gets a
    largest magnitude of 1. Any other gets mean 0 and variance 1. Outliers are clipped first.
    """
    matrix = to_matrix(features)
    if not is_training.all():
        matrix = matrix[is_training]
    num_rows, num_columns = matrix.shape
    scale = np.ones(num_columns)
    shift = np.zeros(num_columns)
    low = np.full(num_columns, -np.inf)
    high = np.full(num_columns, np.inf)
    width = np.ones(num_columns)

    for index, values in _iterate_numeric_columns(matrix):
        is_mostly_zero = 2 * len(values) < num_rows
        if not is_mostly_zero:
            values = np.pad(values, (0, num_rows - len(values)))  # its zeros are values too
        values = np.sort(values)
        far = _compute_fences(values, _FAR_OUT, include_zero=is_mostly_zero)
        if values[0] < far.low or values[-1] > far.high:
            fences = _compute_fences(values, _OUTSIDE, include_zero=is_mostly_zero)
            low[index], high[index], width[index] = fences
            values = _clip_softly(values, fences)
        if is_mostly_zero:
            scale[index] = np.abs(values).max()
        else:
            shift[index] = values.mean()
            if values[0] < values[-1]:
                scale[index] = values.std()

    statistics = {"scale": scale}
    if num_rows and num_columns:
        statistics["min"], statistics["max"] = measure_ranges(matrix)
    if shift.any():
        statistics["shift"] = shift
    if np.isfinite(low).any():
        statistics |= {"low": low, "high": high, "width": width}
    return statistics


def measure_weights(weights: np.ndarray) -> ColumnStatistics:
    """Measures edge weights, to make their median 1 and clip outliers. Usual ones need nothing."""
    values = np.sort(weights[weights > 0].astype(np.float64))
    if len(values) == 0:
        return {}
    median = values[len(values) // 2]
    if 0.1 <= median <= 10 and values[-1] <= 100 * median:
        return {}
    fences = _compute_fences(values, _FAR_OUT, include_zero=True)
    statistics = {"scale": median, "low": 0, "high": fences.high, "width": fences.width}
    return {name: np.array([value], np.float64) for name, value in statistics.items()}


def scale_columns(features: Features, statistics: ColumnStatistics, keep_storage: bool) -> Features:
    """Limits, clips, shifts and scales each column by its statistics, computing in float64.

    With `keep_storage`, dense features stay dense and sparse ones sparse. Without it, the result
    is stored in whichever way is faster.
    """
    is_sparse = isinstance(features, SparseFeatures)
    # A shift fills in the zeros, so only then might sparse features be better dense.
    stays_sparse = is_sparse and (keep_storage or "shift" not in statistics)
    if not statistics and (is_sparse or keep_storage or not _is_mostly_zero(np.asarray(features))):
        return features

    matrix = to_matrix(features)
    if "min" in statistics:
        matrix = limit_to_ranges(matrix, statistics["min"], statistics["max"])
    if is_sparse:
        matrix = _scale_sparse(matrix, statistics)
    elif statistics:
        clipped = _clip_columns(matrix, statistics, slice(None))
        shifted = clipped - statistics.get("shift", np.zeros(1))
        matrix = (shifted / statistics["scale"]).astype(features.dtype)
    if stays_sparse or (not keep_storage and _is_mostly_zero(matrix)):
        return from_matrix(matrix).astype(features.dtype)
    return dense(matrix).astype(features.dtype, copy=False)


def normalize_rows(features: Features) -> Features:
    """Divides each row by the sum of its magnitudes."""
    if isinstance(features, SparseFeatures):
        rows = np.repeat(np.arange(features.shape[0]), features.counts)
        values = np.array(features.values, np.float64)
        stored = values[: len(rows)]  # a view, less any padding
        totals = np.bincount(rows, np.abs(stored))[rows]
        stored /= np.where(totals == 0, 1, totals)
        return dataclasses.replace(features, values=values.astype(features.dtype))
    wide = np.asarray(features, np.float32 if features.itemsize < 4 else None)
    totals = np.abs(wide).sum(axis=1, keepdims=True)
    return (wide / np.where(totals == 0, 1, totals)).astype(features.dtype, copy=False)


def _scale_sparse(matrix: scipy.sparse.csr_array, statistics: ColumnStatistics) -> Matrix:
    """Clips, shifts and scales a sparse matrix's columns, filling in only the shifted ones."""
    matrix = matrix.astype(np.float64)
    matrix.data = _clip_columns(matrix.data, statistics, matrix.indices)
    shift = statistics.get("shift", np.zeros(0))
    if shift.any():
        ones = scipy.sparse.csr_array(np.ones((matrix.shape[0], 1)))
        matrix = matrix - ones @ scipy.sparse.csr_array(shift[None])
    matrix.data /= statistics["scale"][matrix.indices]
    return matrix


def _iterate_numeric_columns(matrix: Matrix) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the index and the non-zero values of each column that is not just zeros and ones."""
    if scipy.sparse.issparse(matrix):
        by_column = scipy.sparse.csc_array(matrix)
        columns = iter(np.split(by_column.data, by_column.indptr[1:-1]))
    else:
        columns = iter(matrix.T)
    for index, column in enumerate(columns):
        values = column[column != 0]
        if (values != 1).any():
            yield index, values.astype(np.float64)


def _compute_fences(values: np.ndarray, reach: float, include_zero: bool) -> _Fences:
    """Computes the fences that lie `reach` interquartile ranges beyond sorted values' quartiles.

    With `include_zero` they are widened to hold 0, so that zeros are never clipped. The fences are
    the (low, high, width) of soft clipping, where the width is half that range.
    """
    first, median, third = values[[(len(values) - 1) * k // 4 for k in (1, 2, 3)]]
    spread = third - first
    if spread == 0:
        # Most values are equal, so the others' distance from them, or else their size, stands in.
        distances = np.abs(values[values != median] - median)
        spread = abs(median) if include_zero or len(distances) == 0 else np.median(distances)
    low = first - reach * spread
    high = third + reach * spread
    if include_zero:
        return _Fences(min(low, 0), max(high, 0), spread / 2)
    return _Fences(low, high, spread / 2)


def _clip_softly(values: np.ndarray, fences: _Fences) -> np.ndarray:
    """Compresses values beyond the fences, keeping their order. Even 1e30 ends near them."""
    inside = np.clip(values, fences.low, fences.high)
    beyond = values - inside
    compressed = np.log1p(np.log1p(np.abs(beyond) / fences.width))
    return inside + np.sign(beyond) * fences.width * compressed


def _clip_columns(
    values: np.ndarray, statistics: ColumnStatistics, columns: np.ndarray | slice
) -> np.ndarray:
    """Clips values softly by the fences of their `columns`, if the statistics have any.

    `columns` indexes the statistics: a slice for a dense matrix, or each value's column for the
    stored values of a sparse one.
    """
    if "low" not in statistics:
        return values
    fences = _Fences(*(statistics[name][columns] for name in _Fences._fields))
    return _clip_softly(values, fences)


def _is_mostly_zero(matrix: Matrix) -> bool:
    """Tells whether a matrix has so few non-zero entries that sparse storage is faster."""
    num_stored = np.count_nonzero(matrix) if isinstance(matrix, np.ndarray) else matrix.nnz
    return bool(num_stored < _SPARSE_BELOW * matrix.shape[0] * matrix.shape[1])
