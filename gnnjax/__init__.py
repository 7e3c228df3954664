"""Graph neural networks in JAX, as pure functions over `jraph.GraphsTuple`."""

from gnnjax import data, gat, graph, nn, ops, train
from gnnjax.graph._build import make_graph

__all__ = ["data", "gat", "graph", "make_graph", "nn", "ops", "train"]
