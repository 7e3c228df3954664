"""Graph attention as pure functions: GAT, and GATv2 under the name of its dynamic attention."""

from gnnjax.gat._dynamic import dynamic_attention, dynamic_layer
from gnnjax.gat._equations import Attention
from gnnjax.gat._static import attention, layer

__all__ = ["Attention", "attention", "dynamic_attention", "dynamic_layer", "layer"]
