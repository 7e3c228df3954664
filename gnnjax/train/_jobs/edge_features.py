"""Keeping the features of labelled edges from a model that would take them for weights."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
from jax.sharding import Mesh

from gnnjax._networks.hooks import get_hooks
from gnnjax.graph import check
from gnnjax.sample import ContextSampler, Sampler
from gnnjax.tasks import Task
from gnnjax.train._engine import Batches, Source, get_class_name
from gnnjax.train._jobs.batching import make_batches


def make_task_batches(
    model: nn.Module,
    task: Task,
    source: Source,
    inputs: Mapping[str, Any] | None,
    mesh: Mesh | None = None,
    prepare: bool | None = None,
) -> Batches:
    """Calls `make_batches`, for any task.

    In an edge-level task, `graph.edges` are features, such as an amount that may be negative. If
    the model's hooks say that it takes weights, only the readout gets them.
    """
    if getattr(task, "of", None) != "edges":  # `make_batches` refuses what is no task
        return make_batches(model, task, source, inputs, mesh, prepare)
    graph = source.graph if isinstance(source, Sampler) else source
    check(graph)  # while it still has the features
    bare = hide_edge_features(model, source)
    batches = make_batches(model, task, bare, inputs, mesh, prepare)
    if bare is source:
        return batches
    return dataclasses.replace(batches, hidden_edges=graph.edges)


def hide_edge_features(model: nn.Module, source: Source) -> Source:
    """Returns the graph or the sampler without `graph.edges`, if the model takes them as weights.

    It refuses a `ContextSampler` that has already smoothed the model's features by them.
    """
    hooks = get_hooks(model)
    graph = source.graph if isinstance(source, Sampler) else source
    if graph.edges is None or not hooks.edge_weights:
        return source
    if not isinstance(source, Sampler):
        return graph._replace(edges=None)
    if isinstance(source, ContextSampler) and hooks.smoothed:
        raise ValueError(
            "a ContextSampler uses graph.edges as weights when it smooths, but with edge labels "
            f"they are features; give {get_class_name(model)} the whole graph, or a residual that "
            "needs no smoothing"
        )
    sampler = copy.copy(source)
    sampler.graph = graph._replace(edges=None)
    return sampler
