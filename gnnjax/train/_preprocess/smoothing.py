"""The view of the features around a node: their principal components, smoothed over some hops."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from gnnjax.graph._sparse import dense
from gnnjax.train._preprocess.ranges import Matrix

_SPARE_COMPONENTS = 16
_POWER_ITERATIONS = 3


def fit_components(features: Matrix, count: int) -> dict[str, np.ndarray]:
    """Finds the map from features [N, F] to at most `count` centred columns of mean variance 1.

    It returns the "feature_means" [F] to subtract, and the "components" [F, count] to multiply by.
    Features that are no wider than `count` keep their own columns.
    """
    means = np.asarray(features.mean(axis=0, dtype=np.float64), np.float32)
    if features.shape[1] <= count:
        components = np.eye(features.shape[1], dtype=np.float32)
    else:
        components = _find_principal_axes(features, means, count)
    spread = _project(features, means, components).std()
    return {"feature_means": means, "components": components / (spread or np.float32(1))}


def smooth_components(
    features: Matrix,
    adjacency: scipy.sparse.csr_array,
    fitted: dict[str, np.ndarray],
    hops: Sequence[int],
) -> list[np.ndarray]:
    """Returns the components times Â^k for each k of `hops`, with GCN's Â of unweighted edges."""
    rows = _project(features, fitted["feature_means"], fitted["components"])
    scales = (adjacency.sum(axis=1)[:, None] + 1) ** -0.5
    by_hop = {0: rows}
    for hop in range(1, max(hops) + 1):
        scaled = scales * rows
        rows = scales * (adjacency @ scaled + scaled)
        if hop in hops:
            by_hop[hop] = rows
    return [by_hop[hop] for hop in hops]


def _project(features: Matrix, means: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Computes `(features - means) @ axes`, without making sparse features dense."""
    return (dense(features @ axes) - means @ axes).astype(np.float32)


def _find_principal_axes(features: Matrix, means: np.ndarray, count: int) -> np.ndarray:
    """Returns the leading principal axes [F, count], by Halko et al.'s randomised method (2011)."""
    shape = (features.shape[1], count + _SPARE_COMPONENTS)
    axes = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(_POWER_ITERATIONS):
        # The projected rows sum to 0, so the features need no centring on the way back.
        axes, _ = np.linalg.qr(features.T @ _project(features, means, axes))
    projected = _project(features, means, axes)
    _, rotation = np.linalg.eigh(projected.T @ projected)
    return (axes @ rotation[:, ::-1][:, :count]).astype(np.float32)
