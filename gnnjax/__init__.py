"""Graph neural networks in JAX, as pure functions over `jraph.GraphsTuple`."""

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
