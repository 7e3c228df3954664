"""Graph neural networks in JAX, as pure functions over `jraph.GraphsTuple`."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from gnnjax.graph._build import make_graph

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


def __getattr__(name: str) -> ModuleType:
    """Each part loads when it is first used."""
    if name not in __all__:
        raise AttributeError(f"module 'gnnjax' has no attribute {name!r}")
    return importlib.import_module(f"gnnjax.{name}")


def __dir__() -> list[str]:
    return __all__
