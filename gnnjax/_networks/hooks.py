"""What a module may tell training about itself. docs/modules.md explains it for users."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jraph


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hooks:
    """What a module's optional method `training_hooks()` returns.

    Training knows no model by its class. All that it does specially for GAT, Graph-Bert or ACMP,
    it does because of a field here, and so it does the same for any module that sets that field.

    Attributes:
        num_layers: The number of message-passing layers. If `__call__` also names `layer`, and
            applies only that one to the output of the one before, then prediction with a
            `NeighborSampler` goes layer by layer over all the edges, and samples nothing.
            If it names `sampled_hops` too, each layer gets the edges in blocks, as trimmed graphs.
        context_only: A node's output depends only on the nodes in its row of the `context`, and
            the module returns a row for each row of that. Training then computes only the
            labelled nodes, and a recipe's `batch_size` needs no `fanout`.
        smoothed: With `context_only`, the module also needs its targets' rows of Â X. A batch of
            contexts has no edges, so it passes those rows as `smoothed`.
        encoder_parts: The names in `variables["params"]` that make up the encoder, less those
            that read the features. With any, the module can be pre-trained. It must then take a
            `context`, and with `num_classes=None` return embeddings, as an array or as `.z`.
        feature_parts: The names of the encoder's parameters that read the features. They are
            carried over only to a graph with the same features.
        embedding_width: The width of those embeddings.
        edge_weights: The module takes `graph.edges` as weights. A recipe then refuses negative
            ones, rescales extreme ones, and drops edge features.
        encode_features: A recipe may re-encode the features: it makes integer columns and edge
            types one-hot, and stores node features as sparse if under a fifth are non-zero.
        reads_edges: False promises that a node's output depends on its own row alone. A recipe
            then hands it no edges, and with `label_hops` trains it on all the training nodes.
        traced_settings: Numeric fields that may be traced values. The runs of a recipe that
            differ only in these share one compiled program.
        check_graph: A function that gets the whole graph on the host before training or
            prediction, to raise an error or log a warning if the module cannot use it.

    Examples:
        >>> gnnjax.nn.GAT(7, hidden=(8, 8)).training_hooks().num_layers
        3
    """

    num_layers: int | None = None
    context_only: bool = False
    smoothed: bool = False
    encoder_parts: tuple[str, ...] = ()
    feature_parts: tuple[str, ...] = ()
    embedding_width: int | None = None
    edge_weights: bool = False
    encode_features: bool = False
    reads_edges: bool = True
    traced_settings: tuple[str, ...] = ()
    check_graph: Callable[[jraph.GraphsTuple], None] | None = None

    def __post_init__(self) -> None:
        for name in ("encoder_parts", "feature_parts", "traced_settings"):
            names = getattr(self, name)
            if isinstance(names, str):
                raise TypeError(f"{name} must be a list of names, got {names!r}")
            object.__setattr__(self, name, tuple(names))
        if self.encoder_parts and self.embedding_width is None:
            raise ValueError("encoder_parts needs embedding_width, the width of the embeddings")


def get_hooks(module: Any) -> Hooks:
    """Returns a Linen or NNX module's hooks, or the defaults if it has no `training_hooks`."""
    if not hasattr(module, "training_hooks"):
        return Hooks()
    hooks = module.training_hooks()
    if not isinstance(hooks, Hooks):
        raise TypeError(f"training_hooks must return a gnnjax.nn.Hooks, got {hooks!r}")
    return hooks
