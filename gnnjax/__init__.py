"""Graph neural networks in JAX, as pure functions over `jraph.GraphsTuple`."""

from gnnjax import acmp, data, gat, graph, nn, ops, studies, train
from gnnjax.graph._build import make_graph

__all__ = ["acmp", "data", "gat", "graph", "make_graph", "nn", "ops", "studies", "train"]
