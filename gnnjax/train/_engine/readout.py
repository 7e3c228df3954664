"""A task's share of the variables: its readout's, and the units of its targets."""

from collections.abc import Collection, Mapping

import jax
import jraph

from gnnjax._arrays import Tensor, sum_dtype
from gnnjax.nn._base import accepted
from gnnjax.tasks._task import Measured, Task
from gnnjax.train._engine.state import Key, Variables

UNITS = "task_units"


def apart(task: Task, variables: Variables) -> tuple[Variables, Variables]:
    """The model's variables, and the readout's."""
    model, readout, name = {}, {}, task.readout_name
    for collection, parts in variables.items():
        if isinstance(parts, Mapping) and name in parts:
            readout[collection] = parts[name]
            parts = {key: value for key, value in parts.items() if key != name}
        if collection != UNITS:
            model[collection] = parts
    return model, readout


def together(task: Task, model: Variables, readout: Variables) -> Variables:
    name = task.readout_name
    return model | {c: {**model.get(c, {}), name: parts} for c, parts in readout.items()}


def with_units(variables: Variables, measured: Measured) -> Variables:
    units = {name: measured[name] for name in ("scale", "shift") if name in measured}
    rest = {name: parts for name, parts in variables.items() if name != UNITS}
    return rest | {UNITS: units} if len(units) == 2 else rest


def in_units(outputs: Tensor, units: Measured) -> Tensor:
    if "scale" not in units or "shift" not in units:
        return outputs
    scale, shift = (units[name].reshape(1, -1) for name in ("scale", "shift"))
    return outputs.astype(sum_dtype(outputs)) * scale + shift


def arguments(task: Task, graph: jraph.GraphsTuple | None, rows: Tensor, at: Tensor) -> tuple:
    """What the readout is called with, for the examples `at` among the model's `rows`."""
    if task.of == "graphs":
        assert graph is not None
        return (graph._replace(nodes=rows),)
    return (rows[at],) if at.ndim == 1 else tuple(rows[end] for end in at.T)


def init(task: Task, key: Key, given: tuple) -> Variables:
    assert task.readout is not None
    return dict(task.readout.init(key, *given, **accepted(task.readout, train=False)))


def apply(
    task: Task,
    variables: Variables,
    given: tuple,
    key: Key | None = None,
    mutable: Collection[str] = (),
) -> tuple[jax.Array, Variables]:
    """With a key, the readout is training."""
    assert task.readout is not None
    outputs, updated = task.readout.apply(
        variables,
        *given,
        **accepted(task.readout, train=key is not None),
        rngs=None if key is None else {"dropout": jax.random.fold_in(key, 1)},
        mutable=[name for name in mutable if name in variables],
    )
    return outputs[:, None] if getattr(outputs, "ndim", None) == 1 else outputs, dict(updated)
