"""What training knows of our own models, beyond the contract that any module has."""

import dataclasses
import logging
from typing import Any

import flax.linen as nn
import jraph
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax._networks.calling import asked
from gnnjax.graph import count_edges, count_nodes
from gnnjax.nn import ACMP, GAT, GCN, GIN, GraphBert
from gnnjax.sample import NeighborSampler
from gnnjax.train._contract import are_weights

_STIFFEST_COUPLING = 5  # GCN weights are at most 1, except on a directed graph with large weights


@dataclasses.dataclass(frozen=True)
class Traits:
    """One row of `TRAITS`.

    Attributes:
        module: The model's class.
        weighs_edges: It takes `graph.edges` as weights, and so has no use for edge features.
        by_layer: It takes `layer`, so it can predict one layer at a time over all the edges.
        traced: The endings of the settings that a recipe's runs may vary within one compile.
    """

    module: type[nn.Module]
    weighs_edges: bool = False
    by_layer: bool = False
    traced: tuple[str, ...] = ("dropout",)


_ODE_SETTINGS = ("dropout", "beta", "t1", "initial_alpha", "initial_delta")
TRAITS = {
    "gat": Traits(GAT, by_layer=True),
    "graph-bert": Traits(GraphBert, weighs_edges=True),
    "acmp": Traits(ACMP, weighs_edges=True, traced=_ODE_SETTINGS),
    "gcn": Traits(GCN, weighs_edges=True, by_layer=True),
    "gin": Traits(GIN, weighs_edges=True),
}
MODELS = tuple(TRAITS)
OWN = Traits(nn.Module, traced=())


def traits_of(kind: type) -> Traits:
    """A subclass of one of ours has its traits, and any other class has `OWN`."""
    return next((each for each in TRAITS.values() if issubclass(kind, each.module)), OWN)


def goes_by_layer(model: nn.Module, sampler: object) -> bool:
    """Whether prediction can do without sampling, by applying each layer to all the nodes."""
    has_layers = traits_of(type(model)).by_layer and asked(model, layer=None)
    return isinstance(sampler, NeighborSampler) and bool(has_layers)


def is_foreign(part: Any) -> bool:
    return not type(part).__module__.startswith("gnnjax.")


def holds_code(part: Any) -> bool:
    """Whether a module or a task is a user's, or has a user's function or module as a setting."""
    if is_foreign(part) or hasattr(part, "nnx_class"):
        return part is not None
    return any(
        holds_code(x) for x in vars(part).values() if callable(x) and not isinstance(x, type)
    )


def check_couplings(model: nn.Module, graph: jraph.GraphsTuple) -> None:
    """Refuses negative weights as ACMP's couplings, and warns of those that make it stiff."""
    if not (isinstance(model, ACMP) and are_weights(graph.edges) and count_edges(graph)):
        return
    if model.equation == "paper" and isinstance(model.coupling, str) and model.coupling == "gcn":
        check_weights(weights := np.ravel(graph.edges), "ACMP")
        degrees = 1 + np.bincount(graph.receivers, weights, count_nodes(graph))
        couplings = weights / np.sqrt(degrees[graph.senders] * degrees[graph.receivers])
        if couplings[edge := couplings.argmax()] > _STIFFEST_COUPLING:
            logging.getLogger("gnnjax").warning(
                f"edge {edge}'s weight of {weights[edge]:.3g} makes ACMP's equation stiff, so "
                "it may learn badly or fail; divide the weights by their median"
            )


def check_weights(weights: Tensor, model: str) -> None:
    if np.min(weights, initial=0) < 0:
        edge = np.argmin(weights)
        raise ValueError(
            f"edge {edge} has a negative weight, {np.min(weights):g}, which {model} cannot use"
        )
