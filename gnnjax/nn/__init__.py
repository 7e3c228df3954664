"""Flax Linen modules, which own parameters and call the pure functions."""

from typing import TYPE_CHECKING

from gnnjax._lazy import import_on_use

if TYPE_CHECKING:
    from gnnjax._networks.hooks import Hooks
    from gnnjax.acmp._layer import ACMPLayer
    from gnnjax.acmp._network import ACMP
    from gnnjax.gat._network import GAT, GATLayer
    from gnnjax.graph_bert._network import Encoding, GraphBert
    from gnnjax.nn._baselines import GCN, GIN, MLP
    from gnnjax.nn._readouts import EdgeReadout, GraphReadout, PairReadout
else:
    __getattr__, __dir__ = import_on_use(__name__)

__all__ = [
    "ACMP",
    "GAT",
    "GCN",
    "GIN",
    "MLP",
    "ACMPLayer",
    "EdgeReadout",
    "Encoding",
    "GATLayer",
    "GraphBert",
    "GraphReadout",
    "Hooks",
    "PairReadout",
]
