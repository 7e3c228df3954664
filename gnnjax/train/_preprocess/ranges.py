"""Keeping later values of each column near the range that training saw.

A model's weight for a column is known only within that range. Next year's dates lie many deviations
beyond it, where even a weight that is mere noise would outvote all the other columns.
"""

from typing import TypeAlias

import numpy as np
import scipy.sparse

from gnnjax.graph._sparse import dense

Matrix: TypeAlias = np.ndarray | scipy.sparse.csr_array
_MARGIN = 0.05  # how far beyond its range a value may end up, as a fraction of that range
# Of rows like n others, about 2 in n lie beyond those others' range. Many more show a shift.
_SHIFTED_ROWS_IN_N = 20


def measure_ranges(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Returns the least and the greatest value of each column of a matrix that has rows."""
    least = dense(matrix.min(axis=0)).astype(np.float64).ravel()
    greatest = dense(matrix.max(axis=0)).astype(np.float64).ravel()
    return least, greatest


def limit_to_ranges(matrix: Matrix, least: np.ndarray, greatest: np.ndarray) -> Matrix:
    """Returns the matrix with values beyond their column's range clipped softly, in order.

    Values within it stay as they are, and so does a matrix that has no others.
    """
    if matrix.shape[0] == 0:
        return matrix
    own_least, own_greatest = measure_ranges(matrix)
    columns = np.flatnonzero((own_least < least) | (own_greatest > greatest))
    if len(columns) == 0:
        return matrix
    if isinstance(matrix, np.ndarray):
        limited = matrix.astype(np.float64)
        limited[:, columns] = _soft_clip(limited[:, columns], least[columns], greatest[columns])
        return limited

    # A zero that is not stored is a value too, and lies beyond a range such as that of years.
    zeros = _soft_clip(np.zeros(len(least)), least, greatest)
    limited = matrix.astype(np.float64)
    of_values = limited.indices
    limited.data = (
        _soft_clip(limited.data, least[of_values], greatest[of_values]) - zeros[of_values]
    )
    ones = scipy.sparse.csr_array(np.ones((matrix.shape[0], 1)))
    return limited + ones @ scipy.sparse.csr_array(zeros[None])


def is_shifted(training: Matrix, others: Matrix) -> bool:
    """Tells whether more `others` lie beyond a column's `training` range than chance explains."""
    if training.shape[0] <= _SHIFTED_ROWS_IN_N or others.shape[0] == 0:
        return False
    least, greatest = measure_ranges(training)
    margins = _MARGIN * (greatest - least)
    low = least - margins
    high = greatest + margins
    if isinstance(others, np.ndarray):
        counts = ((others < low) | (others > high)).sum(axis=0)
    else:
        is_beyond = (others.data < low[others.indices]) | (others.data > high[others.indices])
        counts = np.bincount(others.indices[is_beyond], minlength=len(low))
    return bool(counts.max(initial=0) > _SHIFTED_ROWS_IN_N * others.shape[0] / training.shape[0])


def _soft_clip(values: np.ndarray, least: np.ndarray, greatest: np.ndarray) -> np.ndarray:
    """Returns the values with those beyond a range clipped into its margin, keeping their order."""
    inside = np.clip(values, least, greatest)
    beyond = values - inside
    margin = _MARGIN * (greatest - least)
    return inside + beyond * (margin / np.maximum(margin + np.abs(beyond), np.finfo(float).tiny))
