"""Graph neural networks in JAX: GAT, Graph-Bert and ACMP, and the tools to train them.

A graph is a `jraph.GraphsTuple`; build one with `make_graph`. The models are Flax Linen modules in
`gnnjax.nn`, Flax NNX modules in `gnnjax.nnx`, and pure functions in `gnnjax.gat`,
`gnnjax.graph_bert` and `gnnjax.acmp`. Write your own layers with `gnnjax.ops`, load data with
`gnnjax.data`, and train with `gnnjax.train` or your own loop.

In shapes, `N` is the number of nodes, `E` the number of edges, `F` the number of node features, and
`G` the number of graphs in a batch.
"""

from typing import TYPE_CHECKING

from gnnjax._lazy import import_on_use

if TYPE_CHECKING:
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
else:
    __getattr__, __dir__ = import_on_use(__name__)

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
