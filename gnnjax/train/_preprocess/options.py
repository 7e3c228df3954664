"""The settings of preprocessing."""

import dataclasses
from typing import Any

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
        of: Whether the labels are on nodes, edges, pairs or graphs, as in `Dataset`.
        encode_features: As in `nn.Hooks`.
        reads_edges: As in `nn.Hooks`.
        regression: Whether the task is regression.
        class_names: The names of the classes or of the targets, if they have any.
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
    structure: bool
    smoothing_hops: tuple[int, ...]
    components: int
    label_hops: tuple[int, ...]
    keep_features: bool
    use_edges: bool
    edge_weights: bool
    of: str
    encode_features: bool
    reads_edges: bool
    context: ContextOptions | None
    regression: bool
    class_names: tuple[Any, ...] | None

    @property
    def labels_edges(self) -> bool:
        """Whether the labels are on edges, so that `graph.edges` are never weights."""
        return self.of == "edges"

    @property
    def has_views(self) -> bool:
        """Whether any view is added to the features."""
        return bool(self.structure or self.smoothing_hops or self.label_hops)
