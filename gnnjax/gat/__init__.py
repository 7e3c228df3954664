"""Graph attention (GAT and GATv2) as pure functions that take their parameters as arguments.

`layer` and `attention` implement GAT. `dynamic_layer` and `dynamic_attention` implement GATv2,
whose paper calls its attention dynamic. For Flax modules that hold their own parameters, see
`gnnjax.nn.GATLayer` and `gnnjax.nn.GAT`.
"""

from gnnjax.gat._equations import Attention, attention, dynamic_attention, dynamic_layer, layer

__all__ = ["Attention", "attention", "dynamic_attention", "dynamic_layer", "layer"]
