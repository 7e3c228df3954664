"""Numbers whose differences float32 would blur, such as Unix times a second apart."""

import math
from typing import Any

import numpy as np
import scipy.sparse

_BLUR = 2**-10  # the fraction of a column's spread that may be lost to rounding
_SAMPLE = 10_000


def origins_of(matrix: Any) -> tuple[float, ...]:
    """For each column, its median if float32 would blur it, or else 0. Empty if all are 0."""
    rows = matrix[:: 1 + matrix.shape[0] // _SAMPLE]
    columns = np.arange(matrix.shape[1])
    if scipy.sparse.issparse(rows):  # a column with zeros must keep them
        columns = np.flatnonzero(np.bincount(rows.indices) == rows.shape[0])
        rows = rows[:, columns].toarray()
    origins = np.zeros(matrix.shape[1])
    for place in np.flatnonzero((rows != rows.astype(np.float32)).any(axis=0)):
        values = np.unique(rows[:, place]).astype(np.float64)
        middle = values[len(values) // 2]  # a median, so that an outlier hides nothing
        blur, spread = (np.median(abs(values - x)) for x in (values.astype(np.float32), middle))
        origins[columns[place]] = middle if blur > _BLUR * spread > 0 else 0
    return tuple(origins.tolist()) if origins.any() else ()


def from_origins(matrix: Any, origins: tuple[float, ...]) -> Any:
    """As float32, after subtracting in float64."""
    if origins and scipy.sparse.issparse(matrix):
        matrix = matrix.astype(np.float64)
        matrix.data -= np.array(origins)[matrix.indices]
    elif origins:
        matrix = matrix - np.array(origins)
    return matrix.astype(np.float32)


def as_floats(matrix: Any) -> Any:
    """For numbers with no schema to hold their origins: float32, unless that would blur them."""
    columns = matrix
    if matrix.ndim not in (0, 2):
        columns = matrix.reshape(matrix.shape[0], math.prod(matrix.shape[1:]))
    return matrix.astype(np.float64 if columns.ndim == 2 and origins_of(columns) else np.float32)
