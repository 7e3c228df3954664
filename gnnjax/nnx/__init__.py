"""The networks and layers of `gnnjax.nn` as Flax NNX modules, and conversion between the two.

Each module takes `in_features` as its first argument and `rngs` as a keyword, and otherwise has the
hyperparameters of the Linen module of the same name. Both keep their parameters under the same
paths, and give the same outputs for the same parameters. Like Flax's own NNX layers, a new module
is in training mode until you call `eval()`.

`to_linen`, `from_linen` and `load` move parameters between NNX and Linen.
"""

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
