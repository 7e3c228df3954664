"""Graph neural networks in JAX, as pure functions over `jraph.GraphsTuple`."""

from gnnjax import (
    acmp,
    convert,
    data,
    gat,
    graph,
    graph_bert,
    nn,
    nnx,
    ops,
    parallel,
    plot,
    sample,
    studies,
    tasks,
    testing,
    train,
)
from gnnjax.graph._build import make_graph

__all__ = [
    "acmp",
    "convert",
    "data",
    "gat",
    "graph",
    "graph_bert",
    "make_graph",
    "nn",
    "nnx",
    "ops",
    "parallel",
    "plot",
    "sample",
    "studies",
    "tasks",
    "testing",
    "train",
]
