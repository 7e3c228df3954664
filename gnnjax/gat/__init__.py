"""Graph attention as pure functions: GAT, and GATv2 under the name of its dynamic attention."""

from gnnjax.gat._equations import Attention, attention, dynamic_attention, dynamic_layer, layer

__all__ = ["Attention", "attention", "dynamic_attention", "dynamic_layer", "layer"]
