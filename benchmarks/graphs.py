"""The graphs that the benchmarks run on."""

import jraph
import numpy as np

import gnnjax
from gnnjax.data import _download, _planetoid

LARGE_NODES, LARGE_PAIRS = 169_343, 1_166_243  # as in ogbn-arxiv


def named(name: str, features: int = 64) -> jraph.GraphsTuple:
    """The structure of "cora", "pubmed" or "large", with random features."""
    if name == "large":
        return power_law(LARGE_NODES, LARGE_PAIRS, features)
    (path,) = _download.fetch(_planetoid.SOURCE, [f"data/ind.{name}.graph"])
    neighbours = _planetoid.unpickle(path)
    return _with_features(len(neighbours), *_planetoid.citations(neighbours), features)


def power_law(num_nodes: int, num_pairs: int, features: int = 64) -> jraph.GraphsTuple:
    """Draws both ends of each pair with probability proportional to (rank + 10)^-0.6."""
    rng = np.random.default_rng(0)
    odds = (np.arange(num_nodes) + 10.0) ** -0.6
    a, b = rng.permutation(num_nodes)[rng.choice(num_nodes, (2, num_pairs), p=odds / odds.sum())]
    return _with_features(num_nodes, a[a != b], b[a != b], features)


def describe(name: str, graph: jraph.GraphsTuple) -> str:
    return f"{name} ({graph.n_node[0]:,} nodes, {graph.n_edge[0]:,} edges)"


def _with_features(num_nodes: int, a: np.ndarray, b: np.ndarray, width: int) -> jraph.GraphsTuple:
    nodes = np.random.default_rng(1).standard_normal((num_nodes, width), np.float32)
    return gnnjax.make_graph(nodes, a, b, undirected=True)
