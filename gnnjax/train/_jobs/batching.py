"""Checking a model's arguments, and choosing how they are handed to it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jraph
import numpy as np
from jax.sharding import Mesh

from gnnjax._networks.calling import select_named_arguments
from gnnjax._networks.hooks import Hooks, get_hooks
from gnnjax.graph import check
from gnnjax.graph_bert._context import Context, check_whole
from gnnjax.sample import ContextSampler, Sampler
from gnnjax.tasks import Examples, Task
from gnnjax.train._checks import has_user_code
from gnnjax.train._engine import (
    Batches,
    Inputs,
    Objective,
    Source,
    find_asked_offers,
    find_required_inputs,
    get_class_name,
)
from gnnjax.train._jobs.inspection import inspect_objective


def make_batches(
    model: nn.Module,
    task: Task,
    source: Source,
    inputs: Mapping[str, Any] | None,
    mesh: Mesh | None = None,
    prepare: bool | None = None,
) -> Batches:
    """Makes the batches of a graph or a sampler for a model. The arguments are as in `fit`."""
    if not isinstance(task, Task):
        raise TypeError(f"task must be a tasks.Task, such as tasks.Values(); got {task!r}")
    inputs = dict(inputs or {})
    hooks = get_hooks(model)
    is_whole = not isinstance(source, Sampler)
    graph = source if is_whole else source.graph
    if is_whole:
        check(graph)  # a sampler has checked its own
    if hooks.check_graph is not None:
        hooks.check_graph(graph)
    _check_context(model, hooks, source, inputs, mesh)

    cuts_contexts = is_whole and hooks.context_only
    is_sharded = is_whole and mesh is not None and not cuts_contexts
    if prepare is None:
        # A CPU sorts a mini-batch's edges as it goes, and a shard has a layout of its own.
        prepare = not is_sharded and (is_whole or jax.default_backend() != "cpu")
    has_padding = not is_whole or mesh is not None or "node_mask" in inputs
    batches = Batches(
        source=source,
        of=task.of,
        user_inputs=inputs,
        required=find_required_inputs(model, graph, inputs),
        offers=list_offers(model, task, has_padding),
        uncut=("context",),
        mesh=mesh,
        cutter=make_context_sampler(hooks, graph, inputs["context"], 1) if cuts_contexts else None,
        prepare=bool(prepare),
        trims=bool(select_named_arguments(model, sampled_hops=None)),
    )
    if cuts_contexts and mesh is None and not _is_right_when_cut(model, task, batches):
        return dataclasses.replace(batches, cutter=None)
    return batches


def list_offers(model: nn.Module, task: Task, has_padding: bool) -> list[str]:
    """Lists the contract's offers, such as `node_mask`, to give the model and the readout."""
    if has_padding or has_user_code(model) or has_user_code(task.readout):
        return find_asked_offers(model, task.readout)
    # The library's modules need no mask where no row is left out, and run faster without one.
    return []


def make_context_sampler(
    hooks: Hooks, graph: jraph.GraphsTuple, context: Context, batch_size: int
) -> ContextSampler:
    """Makes the sampler that gives a model its targets' contexts, and what else its hooks ask."""
    return ContextSampler(graph, context, batch_size=batch_size, smoothed=hooks.smoothed)


def _check_context(
    model: nn.Module, hooks: Hooks, source: Source, inputs: Inputs, mesh: Mesh | None
) -> None:
    """Refuses a context that is missing, is invalid for the graph, or would have to be sliced.

    A context is a `graph_bert.Context`, the table of the nodes that each node attends to. Only a
    model whose `hooks` say `context_only` must have one, in `inputs` or in its sampler.
    """
    is_whole = not isinstance(source, Sampler)
    for name, value in inputs.items():
        if isinstance(value, Context) and is_whole:
            check_whole(source, value)
        if name == "context":
            is_sliced = not is_whole or (mesh is not None and not hooks.context_only)
        else:
            # Only the input of that name is renumbered for the nodes that a cutter keeps.
            is_divided = not is_whole or mesh is not None or hooks.context_only
            is_sliced = isinstance(value, Context) and is_divided
        if is_sliced:
            raise ValueError(
                f"inputs[{name!r}]: a context holds indices of nodes, so it cannot be sliced like "
                "other inputs; give it to a sample.ContextSampler or a GraphSampler"
            )

    has_context = "context" in inputs or getattr(source, "context", None) is not None
    if hooks.context_only and not has_context:
        error = ValueError if is_whole else TypeError
        raise error(
            f'{get_class_name(model)} needs inputs={{"context": graph_bert.context(...)}}, a '
            f"ContextSampler, or a GraphSampler with a context; got {type(source).__name__}"
        )


def _is_right_when_cut(model: nn.Module, task: Task, batches: Batches) -> bool:
    """Tells whether a `context_only` model gives the same outputs on just its targets' contexts.

    It may not if a user's part of it, such as an embedder with a batch norm, reads all the nodes.
    """
    if task.of != "nodes" or not (has_user_code(model) or has_user_code(task.readout)):
        return True
    batch = batches.make_full_batch(Examples(np.zeros(1, np.int32), None))
    try:
        inspect_objective(Objective(model, task), batches, batch, None, training=True, check=True)
    except ValueError:
        return False
    return True
