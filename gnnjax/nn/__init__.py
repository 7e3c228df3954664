"""Flax Linen modules, which own parameters and call the pure functions."""

from gnnjax.nn._acmp import ACMP
from gnnjax.nn._gat import GAT, GATLayer
from gnnjax.nn._graph_bert import Encoding, GraphBert

__all__ = ["ACMP", "GAT", "Encoding", "GATLayer", "GraphBert"]
