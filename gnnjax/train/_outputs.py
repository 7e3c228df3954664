"""A model's rows for all the nodes, and any examples' outputs from those, batch by batch."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gnnjax._arrays import Tensor
from gnnjax._memory import USE_A_SAMPLER, check_program_fits
from gnnjax._networks.calling import asked
from gnnjax.tasks import Examples
from gnnjax.train import _contract
from gnnjax.train._batches import Batches, collect, prefetch
from gnnjax.train._contract import Variables
from gnnjax.train._models import goes_by_layer
from gnnjax.train._objective import Objective, apart, read_out, rows_at, together

_MOST_READ = 2**19  # examples that a readout gets at once


def outputs_of(
    objective: Objective, batches: Batches, variables: Variables, rows: np.ndarray
) -> np.ndarray:
    """The outputs of the examples `rows`, before they are put in their units."""
    if batches.of == "graphs":
        return _in_batches(objective, batches, variables, rows, embed=False)
    nodes = node_rows(objective, batches, variables, embed=False)
    return outputs_at(objective, variables, nodes, rows)


def outputs_at(
    objective: Objective, variables: Variables, nodes: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """The same, from all the nodes' rows."""
    if objective.task.readout is None:
        return nodes[rows]
    own, blocks = of_readout(objective, variables), range(_MOST_READ, len(rows), _MOST_READ)
    return np.concatenate([_read_at(objective, own, nodes, at) for at in np.split(rows, blocks)])


def node_rows(
    objective: Objective, batches: Batches, variables: Variables, embed: bool
) -> np.ndarray:
    if not goes_by_layer(objective.module, batches.sampler):
        every = np.arange(batches.num_nodes, dtype=np.int32)
        return _in_batches(objective, batches, variables, every, embed)
    sampler: Any = batches.sampler
    features, own = batches.graph.nodes, apart(objective.task, variables)[0]
    for layer in range(len(objective.module.hidden) + (not embed)):
        parts = (
            (_layer(layer, objective, own, x.graph, batches.inputs_of(x)), x.nodes, x.mask)
            for x in prefetch(sampler._blocks(features))
        )
        features = collect(parts, batches.num_nodes)
    return features


def _in_batches(
    objective: Objective, batches: Batches, variables: Variables, rows: np.ndarray, embed: bool
) -> np.ndarray:
    def parts() -> Iterator[tuple]:
        for index, batch in enumerate(prefetch(batches.each(Examples(rows, None)))):
            if index == 0:
                lower = partial(Objective.outputs.lower, objective, batch, variables, embed)
                check_program_fits("prediction", lower, USE_A_SAMPLER)
            yield objective.outputs(batch, variables, embed)

    return collect(parts(), len(rows))


def of_readout(objective: Objective, variables: Variables) -> Variables:
    """The readout's variables alone, on the host."""
    return jax.device_get(together(objective.task, {}, apart(objective.task, variables)[1]))


@partial(jax.jit, static_argnums=0)
def _layer(layer: int, objective: Objective, variables: Variables, graph: Any, inputs: dict) -> Any:
    options = asked(objective.module, **inputs) | {"layer": layer}
    return _contract.apply(objective.model, variables, (graph,), options, None)[0].nodes


def read_ends(objective: Objective, variables: Variables, *ends: Tensor) -> jax.Array:
    options = asked(objective.task.readout, example_mask=jnp.ones(len(ends[0]), bool))
    return read_out(objective.task, variables, ends, options)[0]


@jax.jit
def _read_at(objective: Objective, variables: Variables, nodes: Tensor, at: Tensor) -> jax.Array:
    return read_ends(objective, variables, *rows_at(nodes, at))
