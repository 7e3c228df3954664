"""Flax NNX modules, the twins of those in `gnnjax.nn`, and ways to move weights between the two."""

from gnnjax.nnx._convert import from_linen, load, to_linen
from gnnjax.nnx._modules import ACMP, GAT, GCN, GIN, MLP, ACMPLayer, GATLayer, GraphBert
from gnnjax.nnx._state import Loss, Selected

__all__ = [
    "ACMP",
    "GAT",
    "GCN",
    "GIN",
    "MLP",
    "ACMPLayer",
    "GATLayer",
    "GraphBert",
    "Loss",
    "Selected",
    "from_linen",
    "load",
    "to_linen",
]
