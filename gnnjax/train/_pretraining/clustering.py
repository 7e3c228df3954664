"""Clustering embeddings, and scoring the clusters."""

import numpy as np

from gnnjax._arrays import Tensor, check_array, check_count
from gnnjax._extras import need
from gnnjax.graph._check import check_finite


def cluster(embeddings: Tensor, num_clusters: int, *, seed: int = 0) -> np.ndarray:
    """Each row's cluster [N]: the best of ten runs of k-means. It needs the `cluster` extra.

    Examples:
        >>> found = gnnjax.train.cluster(np.array([[0.0], [0.1], [5.0], [5.1]]), 2)
        >>> gnnjax.train.cluster_scores(found, np.array([1, 1, 0, 0]))["adjusted_rand"]
        1.0
    """
    check_array("embeddings", embeddings, "floating-point", N=None, D=None)
    check_finite("embeddings", embeddings)
    check_count("num_clusters", num_clusters)
    if num_clusters > len(embeddings):
        raise ValueError(f"num_clusters is {num_clusters}, for only {len(embeddings)} rows")
    means = need("sklearn.cluster", "cluster").KMeans(num_clusters, n_init=10, random_state=seed)
    return means.fit_predict(np.asarray(embeddings, np.float32))


def cluster_scores(clusters: Tensor, labels: Tensor) -> dict[str, float]:
    """The adjusted Rand index, adjusted mutual information, homogeneity and completeness.

    Nodes with label -1 are left out.
    """
    check_array("clusters", clusters, "integer", N=None)
    check_array("labels", labels, "integer", N=len(clusters))
    known = np.asarray(labels) >= 0
    if not known.any():
        raise ValueError("no node has a label to score the clusters by")
    metrics = need("sklearn.metrics", "cluster")
    pair = (np.asarray(labels)[known], np.asarray(clusters)[known])
    names = ("adjusted_rand", "adjusted_mutual_info", "homogeneity", "completeness")
    return {name: float(getattr(metrics, f"{name}_score")(*pair)) for name in names}
