"""What a module may tell training about itself. See docs/reference/contract.md."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jraph


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hooks:
    """Optional facts about a module that enable special handling in `gnnjax.train`.

    To use them, give your module a method `training_hooks()` that returns a `Hooks`. Training never
    looks at a model's class: everything that it does specially for GAT, Graph-Bert or ACMP is
    switched on by one of these fields, and works for your module too. The manual's page on the
    module contract (`docs/reference/contract.md`) has an example.

    Attributes:
        num_layers: The number of message-passing layers. It enables layer-wise inference if
            `__call__` also has an argument `layer` and then applies only that layer. Prediction
            with a `sample.NeighborSampler` then runs one layer at a time over all edges, without
            sampling. If `__call__` also has `sampled_hops`, each layer gets the edges in blocks, as
            trimmed graphs.
        context_only: Whether a node's output depends only on the nodes in its row of the `context`
            argument, and the module returns one output for each such row. Training then computes
            only the labelled nodes, and a recipe's `batch_size` needs no `fanout`.
        smoothed: With `context_only`, whether the module also needs the target nodes' rows of
            `Â X`, the features after one GCN propagation. A mini-batch of contexts has no edges, so
            it passes those rows as the argument `smoothed`.
        encoder_parts: The keys of `variables["params"]` that make up the encoder, except those that
            read the input features. Setting it enables pre-training. The module must then take a
            `context`, and with `num_classes=None` return embeddings, as an array or as an attribute
            `.z`.
        feature_parts: The keys of the encoder's parameters that read the input features. They are
            transferred only to a graph with the same features.
        embedding_width: The width of the embeddings. It is required with `encoder_parts`.
        edge_weights: Whether the module reads `graph.edges` as edge weights. A recipe then raises
            an error for negative weights, rescales extreme ones, and drops edge features.
        encode_features: Whether a recipe may re-encode the features. It then one-hot encodes
            integer columns and edge types, and stores node features as sparse if under a fifth are
            non-zero.
        reads_edges: Set it to False if a node's output depends only on its own features. A recipe
            then passes no edges, and with `label_hops` trains on all the training nodes.
        traced_settings: The names of numeric hyperparameters that may be traced values. Runs of a
            recipe that differ only in these share one compiled program.
        check_graph: A function that is called on the host with the full graph before training or
            prediction. It can raise an error or log a warning if the module cannot use the graph.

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
