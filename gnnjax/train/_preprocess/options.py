"""The settings of preprocessing."""

import dataclasses

import flax.linen as nn


@dataclasses.dataclass(frozen=True)
class ContextOptions:
    """The arguments of `graph_bert.context`, for a model that takes a context."""

    size: int
    normalization: str
    rounds: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class PreprocessOptions:
    """All that preprocessing knows of a recipe. Equal options treat equal data in the same way.

    The fields that are not listed here are as in `Recipe`.

    Attributes:
        model_name: What messages call the model.
        module: The model. Only the names of its arguments are read, to choose its inputs.
        use_edges: The model or the readout reads `graph.edges` as features.
        edge_weights: As in `nn.Hooks`.
        labels_edges: The labels are of edges, so `graph.edges` are never weights.
        encode_features: As in `nn.Hooks`.
        context: How to make the model's context, or None if it takes none.
    """

    model_name: str
    module: nn.Module = dataclasses.field(compare=False)
    normalize_features: bool
    standardize_features: bool
    keep_edges: bool
    eigenvectors: int
    walk_steps: int
    identities: bool
    use_edges: bool
    edge_weights: bool
    labels_edges: bool
    encode_features: bool
    context: ContextOptions | None
