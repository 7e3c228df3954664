"""Flax Linen modules, which own parameters and call the pure functions."""

from gnnjax._networks.graph_bert import Encoding
from gnnjax.nn._acmp import ACMP
from gnnjax.nn._baselines import GCN, GIN
from gnnjax.nn._gat import GAT, GATLayer
from gnnjax.nn._graph_bert import GraphBert
from gnnjax.nn._readouts import GraphReadout, PairReadout

__all__ = [
    "ACMP",
    "GAT",
    "GCN",
    "GIN",
    "Encoding",
    "GATLayer",
    "GraphBert",
    "GraphReadout",
    "PairReadout",
]
