"""The models that a recipe and the command line know by name.

To add one, list its Linen class here, and give it a file of recipes, `named/NAME.toml`.
"""

import flax.linen as nn

from gnnjax.nn import ACMP, GAT, GCN, GIN, GraphBert

MODEL_CLASSES: dict[str, type[nn.Module]] = {
    "gat": GAT,
    "graph-bert": GraphBert,
    "acmp": ACMP,
    "gcn": GCN,
    "gin": GIN,
}
MODELS = tuple(MODEL_CLASSES)
