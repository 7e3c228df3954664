"""Checking, padding and stacking graphs, on the host."""

from gnnjax.graph._build import sparsify
from gnnjax.graph._check import check
from gnnjax.graph._pad import Padded, pad, stack
from gnnjax.graph._sparse import SparseFeatures

__all__ = ["Padded", "SparseFeatures", "check", "pad", "sparsify", "stack"]
