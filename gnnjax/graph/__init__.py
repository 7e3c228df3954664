"""Utilities that validate, pad, stack and prepare graphs, and compute positional encodings.

A graph is a `jraph.GraphsTuple`, usually built with `gnnjax.make_graph`. These functions run on the
host with NumPy, so call them outside `jax.jit`. The exceptions are `count_nodes` and `count_edges`,
which also work on traced graphs.
"""

from gnnjax.graph._build import make_relation, sparsify
from gnnjax.graph._check import check, count_edges, count_nodes
from gnnjax.graph._export import register_for_export, register_own_types
from gnnjax.graph._hops import Hop
from gnnjax.graph._pad import Padded, pad, stack
from gnnjax.graph._prepare import prepare
from gnnjax.graph._sparse import SparseFeatures
from gnnjax.graph._structure import eigenvectors, return_probabilities

__all__ = [
    "Hop",
    "Padded",
    "SparseFeatures",
    "check",
    "count_edges",
    "count_nodes",
    "eigenvectors",
    "make_relation",
    "pad",
    "prepare",
    "register_for_export",
    "return_probabilities",
    "sparsify",
    "stack",
]

register_own_types()
del register_own_types
