"""Checking, padding, stacking and preparing graphs, on the host."""

from gnnjax.graph import _export
from gnnjax.graph._build import sparsify
from gnnjax.graph._check import check, count_edges, count_nodes
from gnnjax.graph._pad import Padded, pad, stack
from gnnjax.graph._prepare import prepare
from gnnjax.graph._sparse import SparseFeatures

__all__ = [
    "Padded",
    "SparseFeatures",
    "check",
    "count_edges",
    "count_nodes",
    "pad",
    "prepare",
    "sparsify",
    "stack",
]

_export.register()
