"""Clustering embeddings, and scoring the clusters."""

import numpy as np

from gnnjax._arrays import Tensor, check_array, check_count
from gnnjax._extras import need
from gnnjax.graph._check import check_finite


def cluster(embeddings: Tensor, num_clusters: int, *, seed: int = 0) -> np.ndarray:
    """Clusters embeddings with k-means, and keeps the best of ten initialisations.

    It needs the `cluster` extra, which installs scikit-learn.

    Args:
        embeddings: `[N, D]`, such as the result of `embed`.
        num_clusters: The number of clusters, which is at most N.
        seed: The seed of the initialisations.

    Returns:
        A NumPy array `[N]` with the index of each row's cluster.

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
    """Scores a clustering against the true classes. It needs the `cluster` extra.

    Args:
        clusters: `[N]`, each node's cluster, such as the result of `cluster`.
        labels: `[N]`, each node's class. Nodes with the label -1 are ignored.

    Returns:
        A dict with the keys `"adjusted_rand"`, `"adjusted_mutual_info"`, `"homogeneity"` and
            `"completeness"`, as scikit-learn defines those scores.

    Raises:
        ValueError: No node has a label.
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
