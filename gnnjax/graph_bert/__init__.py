"""Graph-Bert (Zhang et al., 2020): contexts on the host; the encoder and losses on the device."""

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
