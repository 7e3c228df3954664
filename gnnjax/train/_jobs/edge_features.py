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

    In a task of edges, `graph.edges` are features, such as an amount that may be negative. If the
    model's hooks say that it takes weights, only the readout gets them.
    """
    hooks = get_hooks(model)
    graph = source.graph if isinstance(source, Sampler) else source
    features = getattr(graph, "edges", None)  # `make_batches` refuses what is no graph or task
    if getattr(task, "of", None) != "edges" or features is None or not hooks.edge_weights:
        return make_batches(model, task, source, inputs, mesh, prepare)

    if isinstance(source, ContextSampler) and hooks.smoothed:
        raise ValueError(
            f"a ContextSampler takes graph.edges for weights when it smooths, and in a task of "
            f"edges they are features; give {get_class_name(model)} the whole graph, or a "
            "residual that needs no smoothing"
        )
    if isinstance(source, Sampler):
        source = copy.copy(source)
        source.graph = graph._replace(edges=None)
    else:
        check(graph)  # while it still has the features
        source = graph._replace(edges=None)
    batches = make_batches(model, task, source, inputs, mesh, prepare)
    return dataclasses.replace(batches, hidden_edges=features)
