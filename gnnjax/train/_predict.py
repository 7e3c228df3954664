"""A trained model's outputs for every node."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jraph
import numpy as np
from jax.sharding import Mesh

from gnnjax.nn import GAT
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.sample import NeighborSampler, Sampler
from gnnjax.train._engine.feed import Feed, nothing
from gnnjax.train._engine.loop import prefetch
from gnnjax.train._engine.state import Static, Variables


@on_its_own_devices
def predict(
    model: nn.Module,
    variables: Variables,
    graph: jraph.GraphsTuple | Sampler,
    *,
    inputs: Mapping[str, Any] | None = None,
    mesh: Mesh | None = None,
) -> np.ndarray:
    """The logits [N, C] of a model that `fit` takes, with no dropout, on the host.

    With a sampler it works in batches. `nn.GAT` with a `NeighborSampler` goes layer by layer over
    all the edges, on one device, so nothing is sampled.
    """
    return all_outputs(Feed(model, graph, inputs, mesh), variables, embed=False)


@on_its_own_devices
def embed(
    model: nn.Module,
    variables: Variables,
    graph: jraph.GraphsTuple | Sampler,
    *,
    inputs: Mapping[str, Any] | None = None,
    mesh: Mesh | None = None,
) -> np.ndarray:
    """As `predict`, but [N, D]: Graph-Bert's z, ACMP's x(T), or the input of GAT's last layer.

    A module of your own gives it with `self.sow("intermediates", "embedding", rows)`.
    """
    return all_outputs(Feed(model, graph, inputs, mesh), variables, embed=True)


def all_outputs(feed: Feed, variables: Variables, embed: bool) -> np.ndarray:
    if feed.num_nodes == 0:
        raise ValueError("the graph has no nodes")
    if isinstance(feed.sampler, NeighborSampler) and isinstance(feed.model, GAT):
        features = feed.graph.nodes
        for layer in range(len(feed.model.hidden) + (not embed)):
            apply = partial(_layer, Static(feed.model), layer, variables)
            blocks = prefetch(feed.sampler._blocks(features))
            features = _collect(((apply(b.graph), b.nodes, b.mask) for b in blocks), feed.num_nodes)
        return features
    if feed.mesh is not None:  # they may lie on another mesh
        variables = jax.device_get(variables)
    bounds = prefetch(feed.batches(np.arange(feed.num_nodes, dtype=np.int32), nothing))
    return _collect((bound.outputs(variables, embed) for bound in bounds), feed.num_nodes)


@partial(jax.jit, static_argnums=(0, 1))
def _layer(model: Static, layer: int, variables: Variables, graph: jraph.GraphsTuple) -> jax.Array:
    return model.value.apply(variables, graph, layer=layer).nodes


def _collect(parts: Iterator[tuple], num_nodes: int) -> np.ndarray:
    table = None
    for rows, nodes, mask in map(jax.device_get, parts):
        table = np.empty((num_nodes, rows.shape[1]), rows.dtype) if table is None else table
        table[nodes[mask]] = rows[: len(mask)][mask]
    assert table is not None
    return table
