"""Turning a recipe's `batch_size` and `fanout` into a sampler."""

import jraph
import numpy as np
from jax.sharding import Mesh

from gnnjax.sample import GraphSampler, NeighborSampler, NodeSampler
from gnnjax.train._engine import Inputs, Source
from gnnjax.train._jobs import make_context_sampler
from gnnjax.train._preprocess import Preprocessed
from gnnjax.train._recipes.record import Recipe

_NODES_PER_BATCH = 4000  # by default, in a batch of whole graphs


def choose_source(
    recipe: Recipe,
    data: Preprocessed,
    of: str,
    mesh: Mesh | None,
    is_training: np.ndarray | None = None,
) -> tuple[Source, Inputs]:
    """Returns the `graph` and the `inputs` to give `fit`: the whole graph, or a sampler of it.

    Args:
        recipe: Says whether to use mini-batches, and how.
        data: The preprocessed graph and inputs.
        of: What an example is, as in `Task`.
        mesh: The devices that share each batch, if there are several.
        is_training: A mask of the graphs that decide the size of a batch. By default all do.
    """
    graph = data.graph
    context = data.inputs.get("context")
    # A sampler takes the context itself, and slices it for each batch.
    others = {name: value for name, value in data.inputs.items() if name != "context"}
    batch_size = recipe.batch_size

    if recipe.fanout and batch_size is not None:
        if of == "graphs":
            raise ValueError(
                "fanout is for nodes and links; a graph-level task batches whole graphs, so "
                "set only batch_size"
            )
        if context is not None:
            raise ValueError(
                "fanout does not apply to graph-bert, or to any model that takes a context; "
                "set only batch_size"
            )
        return NeighborSampler(graph, fanout=recipe.fanout, batch_size=batch_size), others

    if of != "graphs":
        if context is not None and batch_size is not None:
            if of == "edges" and graph.edges is not None and recipe._hooks.smoothed:
                raise ValueError(
                    "mini-batches of labelled edges with features need a residual that does no "
                    "smoothing; choose another residual, or leave out batch_size"
                )
            return make_context_sampler(recipe._hooks, graph, context, batch_size), others
        # Otherwise whole graphs are batched, which suits only node labels on many graphs.
        if context is not None or of in ("edges", "pairs") or len(graph.n_node) == 1:
            if batch_size is None:
                return graph, data.inputs
            if isinstance(recipe.model, str) and recipe._hooks.reads_edges:
                raise ValueError(
                    "batch_size on one graph, or for links, needs a fanout, such as [10, 10]"
                )
            # The checks refuse a user's model here if it reads other nodes' rows.
            return NodeSampler(graph, batch_size=batch_size), others

    # Where the examples are graphs, all count, so that every split has one shape and one compile.
    if is_training is None or of == "graphs":
        is_training = np.ones(len(graph.n_node), bool)
    if not batch_size:
        num_devices = getattr(mesh, "size", 1)
        batch_size = _choose_graphs_per_device(graph, is_training) * num_devices
    sampler = GraphSampler(graph, batch_size=batch_size, context=context)
    sampler._size_batches_for(is_training)
    return sampler, others


def _choose_graphs_per_device(graph: jraph.GraphsTuple, is_training: np.ndarray) -> int:
    """Chooses how many training graphs hold about `_NODES_PER_BATCH` nodes between them.

    `is_training` is a mask of the graphs. The result is at most a quarter of those, and at least 1.
    """
    num_graphs = is_training.sum()
    num_nodes = np.asarray(graph.n_node)[is_training].sum()
    by_nodes = _NODES_PER_BATCH * num_graphs // max(1, num_nodes)
    return int(np.clip(by_nodes, 1, max(1, num_graphs // 4)))
