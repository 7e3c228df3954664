"""The graphs that the benchmarks run on."""

import os
import pickle
from pathlib import Path

import jraph
import numpy as np

import gnnjax

LARGE_NODES, LARGE_PAIRS = 169_343, 1_166_243  # as in ogbn-arxiv
MILLION = (1_000_000, 10_000_000)  # nodes and pairs


def named(name: str, features: int = 64) -> jraph.GraphsTuple:
    """The structure of "cora", "pubmed" or "large", with random features."""
    if name == "large":
        return power_law(LARGE_NODES, LARGE_PAIRS, features)
    local = Path(os.environ.get("GNNJAX_DATA", ""), f"planetoid/data/ind.{name}.graph")
    if not local.exists():
        graph = gnnjax.data.load(name).graph
        return _with_features(len(graph.nodes), graph.senders, graph.receivers, features)
    neighbours = pickle.loads(local.read_bytes())  # alone, so that the features need not be there
    a, b = np.array([(i, j) for i, others in neighbours.items() for j in others if i != j]).T
    return _with_features(len(neighbours), a, b, features)


def power_law(num_nodes: int, num_pairs: int, features: int = 64) -> jraph.GraphsTuple:
    return _with_features(num_nodes, *power_law_pairs(num_nodes, num_pairs), features)


def power_law_pairs(num_nodes: int, num_pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """Draws both ends of each pair with probability proportional to (rank + 10)^-0.6."""
    rng = np.random.default_rng(0)
    odds = (np.arange(num_nodes) + 10.0) ** -0.6
    a, b = rng.permutation(num_nodes)[rng.choice(num_nodes, (2, num_pairs), p=odds / odds.sum())]
    return a[a != b], b[a != b]


def describe(name: str, graph: jraph.GraphsTuple) -> str:
    return f"{name} ({graph.n_node[0]:,} nodes, {graph.n_edge[0]:,} edges)"


def _with_features(num_nodes: int, a: np.ndarray, b: np.ndarray, width: int) -> jraph.GraphsTuple:
    nodes = np.random.default_rng(1).standard_normal((num_nodes, width), np.float32)
    return gnnjax.make_graph(nodes, a, b, undirected=True)
