"""Graph neural networks and layers as Flax Linen modules.

This is `gnnjax.nn`, not `flax.linen`, but its modules are ordinary Linen modules: use `init` and
`apply`, or call them inside your own module. `gnnjax.nnx` has the networks and layers for Flax NNX.

- Networks: `GAT`, `GraphBert` and `ACMP`, and the baselines `GCN`, `GIN` and `MLP`.
- Layers for your own network: `GATLayer` and `ACMPLayer`.
- Prediction heads: `GraphReadout` for graphs, `PairReadout` for link prediction, and `EdgeReadout`
  for edge classification and regression.

A network or layer takes a `jraph.GraphsTuple` and returns it with new `nodes`, except that
`GraphBert` also takes a context and returns an `Encoding`. Dropout is off unless you pass
`train=True` and `rngs={"dropout": key}` to `apply`.
"""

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
