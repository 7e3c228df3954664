"""The building blocks of Graph-Bert (Zhang et al., 2020, arXiv 2001.05140), as pure functions.

Graph-Bert passes no messages. Each target node gets a *context*: the `K` nodes with the highest
personalised PageRank, which the paper calls intimacy. A Transformer then encodes the target and its
context as a sequence of `T = K + 1` tokens. In shapes, `B` is the number of target nodes.

Compute the contexts once, on the host, with `context` or `context_from_lists`, and pass them to the
model `gnnjax.nn.GraphBert`. The other functions are the steps of its encoder and its pre-training
losses, for building your own variant.
"""

from typing import TYPE_CHECKING

from gnnjax._lazy import import_on_use

if TYPE_CHECKING:
    from gnnjax.graph_bert._context import Context, context
    from gnnjax.graph_bert._equations import (
        attention,
        fuse,
        position_embedding,
        residual,
        self_attention,
    )
    from gnnjax.graph_bert._lists import context_from_lists
    from gnnjax.graph_bert._losses import reconstruction_loss, recovery_loss, recovery_target
else:
    __getattr__, __dir__ = import_on_use(__name__)

__all__ = [
    "Context",
    "attention",
    "context",
    "context_from_lists",
    "fuse",
    "position_embedding",
    "reconstruction_loss",
    "recovery_loss",
    "recovery_target",
    "residual",
    "self_attention",
]
