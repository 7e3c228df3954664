"""The trained variables that belong to a task: its readout's, and the units of its targets.

One dict of variables holds the model's and the task's. In each collection, the readout's lie under
`task.readout_name`, beside the model's top-level names.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import jax

from gnnjax._arrays import Tensor, sum_dtype
from gnnjax._networks.calling import select_named_arguments
from gnnjax.tasks import Task
from gnnjax.train._engine.contract import LOSSES, Variables, apply_module
from gnnjax.train._engine.inputs import Inputs

UNITS = "task_units"  # the collection that keeps the scale and the shift of a task's targets


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EdgeRows:
    """Examples that are edges, as a readout needs them.

    They bring their own features, since a sample or a shard of the graph may lack these edges.

    Attributes:
        ends: [M, 2], each edge's sender and receiver.
        features: Their rows of `graph.edges`, which may be None or a tree.
        end_features: [M, 2, F], the endpoints' rows of `graph.nodes`, or None.
    """

    ends: Tensor
    features: Any
    end_features: Tensor | None


def split_variables(task: Task, variables: Variables) -> tuple[Variables, Variables]:
    """Separates the variables into the model's and the readout's."""
    model = {}
    readout = {}
    for collection, parts in variables.items():
        if isinstance(parts, Mapping) and task.readout_name in parts:
            readout[collection] = parts[task.readout_name]
            parts = {name: part for name, part in parts.items() if name != task.readout_name}
        if collection != UNITS:
            model[collection] = parts
    return model, readout


def join_variables(task: Task, model: Variables, readout: Variables) -> Variables:
    """Puts the readout's variables among the model's. It undoes `split_variables`."""
    joined = dict(model)
    for collection, parts in readout.items():
        joined[collection] = {**model.get(collection, {}), task.readout_name: parts}
    return joined


def apply_readout(
    task: Task,
    variables: Variables,
    arguments: tuple,
    options: Inputs,
    key: jax.Array | None = None,
    mutable: Collection[str] = (),
) -> tuple[jax.Array, Variables]:
    """Applies the task's readout, and returns its outputs [M, C] and its updated collections."""
    assert task.readout is not None
    _, own = split_variables(task, variables)
    if key is not None:
        key = jax.random.fold_in(key, 1)  # or it would repeat the model's dropout
    mutable = [name for name in mutable if name in own or name == LOSSES]
    outputs, updated = apply_module(task.readout, own, arguments, options, key, mutable)
    if getattr(outputs, "ndim", None) == 1:
        outputs = outputs[:, None]
    return outputs, updated


def gather_example_rows(node_rows: Tensor, nodes: Tensor | EdgeRows) -> tuple:
    """Takes the model's rows at the examples' `nodes`: one array for [M], and two for [M, 2].

    For edges, their features follow the two arrays.
    """
    if isinstance(nodes, EdgeRows):
        return (*gather_example_rows(node_rows, nodes.ends), nodes.features)
    if nodes.ndim == 1:
        return (node_rows[nodes],)
    return tuple(node_rows[column] for column in nodes.T)


def select_readout_options(task: Task, rows: Tensor | EdgeRows | None, mask: Tensor) -> Inputs:
    """Returns those that the readout names of `example_mask` and, for edges, `end_features`."""
    offers: Inputs = {"example_mask": mask}
    if isinstance(rows, EdgeRows):
        offers["end_features"] = rows.end_features
    return select_named_arguments(task.readout, **offers)


def restore_units(outputs: Tensor, units: Mapping[str, Tensor]) -> Tensor:
    """Converts outputs to the labels' own units, if the task has standardised its targets."""
    if "scale" not in units or "shift" not in units:
        return outputs
    scale = units["scale"].reshape(1, -1)
    shift = units["shift"].reshape(1, -1)
    return outputs.astype(sum_dtype(outputs)) * scale + shift
