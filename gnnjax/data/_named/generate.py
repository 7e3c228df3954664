"""Random graphs with classes."""

import numpy as np

from gnnjax._arrays import check_count
from gnnjax._memory import check_fits
from gnnjax.data._dataset import Dataset, mask_of
from gnnjax.graph._build import make_graph


def generate(
    *,
    num_nodes: int = 1000,
    num_classes: int = 4,
    num_features: int = 32,
    degree: float = 10.0,
    homophily: float = 0.8,
    signal: float = 1.5,
    seed: int = 0,
) -> Dataset:
    """Draws an undirected graph with classes of equal size, split 20/20/60 within each class.

    Args:
        num_nodes: The number of nodes.
        num_classes: The number of classes, at least two.
        num_features: The number of features per node.
        degree: The mean degree, before repeated pairs are merged.
        homophily: The probability that an edge joins two nodes of one class.
        signal: A node's features are unit Gaussian noise around its class's mean, which is this far
            from the origin in a random direction.
        seed: The same seed gives the same data set.

    Returns:
        A `Dataset` for node classification.

    Examples:
        >>> dataset = gnnjax.data.generate(num_nodes=100, homophily=1.0)
        >>> graph, labels = dataset.graph, dataset.labels
        >>> print((labels[graph.senders] == labels[graph.receivers]).all())
        True
    """
    check_count("num_classes", num_classes, minimum=2)
    check_count("num_nodes", num_nodes, minimum=3 * num_classes)
    check_count("num_features", num_features)
    check_count("seed", seed, minimum=0)
    if not 0 <= homophily <= 1:
        raise ValueError(f"homophily must lie in [0, 1], got {homophily}")
    if not 0 <= degree < num_nodes:
        raise ValueError(f"degree must lie in [0, num_nodes), got {degree}")
    if not 0 <= signal < np.inf:
        raise ValueError(f"signal must be finite and not negative, got {signal}")
    # Bytes at the peak: two copies of the features, and several int64 arrays of the pairs.
    check_fits(
        f"generating {num_nodes:,} nodes", float(num_nodes) * (60 + 8 * num_features + 35 * degree)
    )
    rng = np.random.default_rng(seed)

    # Until the shuffle below, node i is member number i // C of class i % C.
    member, labels = np.divmod(np.arange(num_nodes), num_classes)
    sizes = np.bincount(labels)
    senders = rng.integers(num_nodes, size=round(num_nodes * degree / 2))
    is_within_class = rng.random(len(senders)) < homophily
    class_step = np.where(is_within_class, 0, rng.integers(1, num_classes, len(senders)))
    receiver_class = (labels[senders] + class_step) % num_classes
    # Within a class the step is at least 1, so that there are no self-loops.
    member_step = rng.integers(is_within_class, sizes[receiver_class])
    receiver_member = (member[senders] + member_step) % sizes[receiver_class]
    receivers = receiver_member * num_classes + receiver_class

    means = rng.normal(size=(num_classes, num_features)).astype(np.float32)
    means *= signal / np.linalg.norm(means, axis=1, keepdims=True)
    features = means[labels] + rng.standard_normal((num_nodes, num_features), np.float32)
    # A class's first fifth trains, its second validates, and the rest tests.
    part = np.minimum(member // np.maximum(1, sizes[labels] // 5), 2)

    new_id = rng.permutation(num_nodes)
    old_id = np.argsort(new_id)
    graph = make_graph(features[old_id], new_id[senders], new_id[receivers], undirected=True)
    train, val, test = (mask_of(new_id[part == index], num_nodes) for index in range(3))
    return Dataset(graph, labels[old_id].astype(np.int32), train, val, test, name="generated")
