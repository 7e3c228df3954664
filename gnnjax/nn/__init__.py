"""Flax Linen modules, which own parameters and call the pure functions."""

from gnnjax.nn._acmp import ACMP
from gnnjax.nn._gat import GAT, GATLayer

__all__ = ["ACMP", "GAT", "GATLayer"]
