"""What training knows of each model. Nothing else in it asks which model it has."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import flax.linen as nn
import flax.nnx
import jax
import jraph
import numpy as np
from jax.sharding import Mesh

from gnnjax import graph_bert, sample
from gnnjax._arrays import Tensor
from gnnjax.graph import check, count_edges, count_nodes
from gnnjax.graph_bert._context import check_whole
from gnnjax.nn import ACMP, GAT, GCN, GIN, GATLayer, GraphBert
from gnnjax.nnx import to_linen
from gnnjax.tasks import Task
from gnnjax.train._engine.bound import Inputs
from gnnjax.train._engine.feed import Feed, Source
from gnnjax.train._engine.loop import prefetch
from gnnjax.train._engine.state import Static, Variables
from gnnjax.train._spreads import check_spreads

if TYPE_CHECKING:
    from gnnjax.train._recipes.record import Recipe

Module = nn.Module | flax.nnx.Module
# Rows of some nodes, with those nodes and the mask of the real ones.
Part = tuple[Tensor, Tensor, Tensor]
# Numbers in all the messages of a sum. For fewer, tiles save less than they take to compile.
_FEWEST_TO_PREPARE = 2**18
_STIFFEST_COUPLING = 5  # GCN weights are at most 1, except on a directed graph with large weights


class Entry:
    """That of any module."""

    module: ClassVar[type[nn.Module]] = nn.Module
    keeps_storage = True  # a recipe makes its features neither sparse nor, from integers, one-hot
    weighs_edges = False  # takes `graph.edges` as weights, and so has no use for edge features
    pretrains = False
    traced: tuple[str, ...] = ()  # endings of the settings that runs may vary within one compile
    inherited: tuple[str, ...] = ()  # the fields of a recipe that decide its `inputs`

    def inputs(self, recipe: "Recipe", graph: jraph.GraphsTuple, progress: bool) -> Inputs:
        """Its further arguments."""
        return {}

    def sampler(
        self, recipe: "Recipe", graph: jraph.GraphsTuple, inputs: Inputs, size: int
    ) -> sample.Sampler | None:
        """Mini-batches of `size` nodes, if the recipe says how to cut them."""
        if not recipe.fanout:
            return None
        return sample.NeighborSampler(graph, fanout=recipe.fanout, batch_size=size)

    def cutter(self, model: nn.Module, source: Source, inputs: Inputs) -> sample.Sampler | None:
        """Checks the arguments. It may give a sampler whose batches lose nothing."""
        if not isinstance(source, sample.Sampler):
            check(source)
            for value in inputs.values():
                if isinstance(value, graph_bert.Context):
                    check_whole(source, value)
        return None

    def predicts_in_batches(self, recipe: "Recipe") -> bool:
        """Whether a saved run predicts in the recipe's mini-batches of nodes."""
        return False

    def layer_by_layer(self, feed: Feed, embed: bool) -> list[Callable[..., Iterator[Part]]]:
        """If it has a way to do without sampling: passes from (variables, features) to the next."""
        return []

    def gains_from_tiles(self, model: nn.Module, source: Source) -> bool:
        """On a CPU."""
        return False


class _Ours(Entry):
    keeps_storage = False
    traced: tuple[str, ...] = ("dropout",)


class _GAT(_Ours):
    module = GAT

    def predicts_in_batches(self, recipe: "Recipe") -> bool:
        return bool(recipe.fanout)

    def layer_by_layer(self, feed: Feed, embed: bool) -> list[Callable[..., Iterator[Part]]]:
        if not isinstance(sampler := feed.sampler, sample.NeighborSampler):
            return []

        def one(layer: int, variables: Variables, features: Tensor) -> Iterator[Part]:
            for block in prefetch(sampler._blocks(features)):
                rows = _layer(Static(feed.model), layer, variables, block.graph)
                yield rows, block.nodes, block.mask

        return [partial(one, layer) for layer in range(len(feed.model.hidden) + (not embed))]


class _GraphBert(_Ours):
    module = GraphBert
    weighs_edges = pretrains = True
    inherited = ("context_size", "context_normalization", "role_rounds")

    def inputs(self, recipe: "Recipe", graph: jraph.GraphsTuple, progress: bool) -> Inputs:
        context = graph_bert.context(
            graph,
            size=recipe.context_size,
            normalization=recipe.context_normalization,
            rounds=recipe.role_rounds,
            progress=progress,
        )
        return {"context": context}

    def sampler(
        self, recipe: "Recipe", graph: jraph.GraphsTuple, inputs: Inputs, size: int
    ) -> sample.Sampler:
        if recipe.fanout:
            raise ValueError("fanout needs a model other than graph-bert")
        smoothed = recipe.module(None).residual == "graph_raw"
        return sample.ContextSampler(graph, **inputs, batch_size=size, smoothed=smoothed)

    def cutter(self, model: nn.Module, source: Source, inputs: Inputs) -> sample.Sampler | None:
        if isinstance(source, sample.Sampler):
            if getattr(source, "context", None) is None:
                raise TypeError(
                    "GraphBert needs a ContextSampler, or a GraphSampler with a context; "
                    f"got {type(source).__name__}"
                )
            return None
        if "context" not in inputs:
            raise ValueError('GraphBert needs inputs={"context": graph_bert.context(...)}')
        check_whole(source, inputs["context"])
        smoothed = model.residual == "graph_raw"
        return sample.ContextSampler(source, inputs["context"], batch_size=1, smoothed=smoothed)

    def predicts_in_batches(self, recipe: "Recipe") -> bool:
        return True


class _ACMP(_Ours):
    module = ACMP
    weighs_edges = True
    traced = ("dropout", "beta", "t1", "initial_alpha", "initial_delta")

    def cutter(self, model: nn.Module, source: Source, inputs: Inputs) -> sample.Sampler | None:
        super().cutter(model, source, inputs)
        graph = source.graph if isinstance(source, sample.Sampler) else source
        weighs = (
            model.equation == "paper"
            and isinstance(model.coupling, str)
            and model.coupling == "gcn"
        )
        if weighs and np.size(graph.edges) == count_edges(graph) > 0 and graph.edges is not None:
            check_weights(weights := np.ravel(graph.edges), "ACMP")
            degrees = 1 + np.bincount(graph.receivers, weights, count_nodes(graph))
            couplings = weights / np.sqrt(degrees[graph.senders] * degrees[graph.receivers])
            if couplings[edge := couplings.argmax()] > _STIFFEST_COUPLING:
                logging.getLogger("gnnjax").warning(
                    f"edge {edge}'s weight of {weights[edge]:.3g} makes ACMP's equation stiff, so "
                    "it may learn badly or fail; divide the weights by their median"
                )
        return None

    def gains_from_tiles(self, model: nn.Module, source: Source) -> bool:
        """A solve takes one weighted sum many times."""
        whole = not isinstance(source, sample.Sampler)
        return whole and count_edges(source) * model.width >= _FEWEST_TO_PREPARE


class _GCN(_Ours):
    module: ClassVar[type[nn.Module]] = GCN
    weighs_edges = True

    def predicts_in_batches(self, recipe: "Recipe") -> bool:
        """It learned on the degrees of a sample, and those of the whole graph are larger."""
        return bool(recipe.fanout)


class _GIN(_GCN):
    module = GIN


ENTRIES: Mapping[str, Entry] = {
    "gat": _GAT(),
    "graph-bert": _GraphBert(),
    "acmp": _ACMP(),
    "gcn": _GCN(),
    "gin": _GIN(),
}
MODELS = tuple(ENTRIES)


def entry_of(model: str | nn.Module | type[nn.Module]) -> Entry:
    """A subclass of one of ours has its entry."""
    if isinstance(model, str):
        return ENTRIES[model]
    kind = model if isinstance(model, type) else type(model)
    return next((entry for entry in ENTRIES.values() if issubclass(kind, entry.module)), Entry())


def as_linen(model: Module, variables: Variables | None) -> tuple[nn.Module, Variables | None]:
    """An NNX module brings its own variables, unless others are given."""
    if not isinstance(model, flax.nnx.Module):
        return model, variables
    linen, own = to_linen(model)
    return linen, own if variables is None else variables


def feed_of(
    model: nn.Module,
    task: Task,
    source: Source,
    inputs: Mapping[str, object] | None,
    mesh: Mesh | None,
    prepare: bool | None = None,
    variables: Variables | None = None,
) -> Feed:
    """Checks a model's arguments, once."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an instance of a Flax module, got {type(model).__name__}")
    if not isinstance(task, Task):
        raise TypeError(f"task must be a tasks.Task, such as tasks.Values(); got {task!r}")
    entry, inputs = entry_of(model), dict(inputs or {})
    cutter = entry.cutter(model, source, inputs)
    spread = mesh is not None and cutter is None and not isinstance(source, sample.Sampler)
    if spread and prepare:
        raise ValueError("prepare does not apply to a graph that is spread over a mesh")
    if prepare is None:
        prepare = jax.default_backend() != "cpu" or entry.gains_from_tiles(model, source)
    feed = Feed(model, task, source, inputs, mesh, cutter=cutter, prepare=prepare)
    if spread and not _known_to_spread(model):
        assert feed.mesh is not None
        check_spreads(model, task, feed.graph, feed.mesh, variables)
    return feed


def check_weights(weights: Tensor, model: str) -> None:
    if np.min(weights, initial=0) < 0:
        edge = np.argmin(weights)
        raise ValueError(
            f"edge {edge} has a negative weight, {np.min(weights):g}, which {model} cannot use"
        )


def _known_to_spread(model: nn.Module) -> bool:
    settings = [getattr(model, field.name) for field in dataclasses.fields(model)]
    holds_code = any(callable(value) and not isinstance(value, type) for value in settings)
    return type(model) in (ACMP, GAT, GATLayer, GCN, GIN) and not holds_code


@partial(jax.jit, static_argnums=(0, 1))
def _layer(model: Static, layer: int, variables: Variables, graph: jraph.GraphsTuple) -> jax.Array:
    return model.value.apply(variables, graph, layer=layer).nodes
