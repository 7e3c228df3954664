"""A trained model's outputs."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import scipy.sparse
from jax.sharding import Mesh

from gnnjax._arrays import Tensor, check_count
from gnnjax._memory import USE_A_SAMPLER, check_program_fits
from gnnjax._networks.calling import asked
from gnnjax.graph._check import ends_of
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.sample import Sampler
from gnnjax.tasks import Examples, Links, Task
from gnnjax.tasks._task import all_rows
from gnnjax.train import _contract
from gnnjax.train._batches import Batches, collect, prefetch
from gnnjax.train._checks import checked, needs_checks
from gnnjax.train._contract import Module, Variables, as_linen
from gnnjax.train._job import batches_for
from gnnjax.train._models import goes_by_layer
from gnnjax.train._objective import UNITS, Objective, apart, in_units, read_out, rows_at, together

_MOST_READ = 2**19  # examples that a readout gets at once


@on_its_own_devices
def predict(
    model: Module,
    variables: Variables | None,
    graph: jraph.GraphsTuple | Sampler,
    *,
    task: Task | None = None,
    pairs: Tensor | None = None,
    inputs: Mapping[str, object] | None = None,
    mesh: Mesh | None = None,
) -> np.ndarray:
    """What a model that `fit` trained gives, with no dropout, on the host: logits, or values.

    The result is [M, C], with a row for each node, each graph or each of `pairs`, by the `task`
    that `fit` had. Values are in the labels' units. With an NNX module, `variables` may be None.

    With a sampler it works in batches. With a `NeighborSampler`, GAT and GCN go layer by layer
    over all the edges, on one device, so nothing is sampled.
    """
    objective, batches, variables = _set_up(model, variables, graph, task, Task, inputs, mesh)
    outputs = outputs_of(objective, batches, variables, all_rows(batches.of, batches.graph, pairs))
    return np.asarray(in_units(outputs, jax.device_get(variables.get(UNITS, {}))))


@on_its_own_devices
def embed(
    model: Module,
    variables: Variables | None,
    graph: jraph.GraphsTuple | Sampler,
    *,
    inputs: Mapping[str, object] | None = None,
    mesh: Mesh | None = None,
) -> np.ndarray:
    """As `predict`, but [N, D]: Graph-Bert's z, ACMP's x(T), or the input of GAT's last layer.

    A module of your own gives it with `self.sow("intermediates", "embedding", rows)`.
    """
    return _node_rows(*_set_up(model, variables, graph, Task(), Task, inputs, mesh), embed=True)


@on_its_own_devices
def best_links(
    model: Module,
    variables: Variables | None,
    graph: jraph.GraphsTuple | Sampler,
    *,
    task: Task | None = None,
    top: int = 10,
    inputs: Mapping[str, object] | None = None,
    mesh: Mesh | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's `top` best new links: pairs [M, 2], node by node and best first, and logits [M].

    A new link joins two nodes of one graph that no edge joins, so a node may have fewer. Nodes are
    ranked in blocks: the time grows as N², and the memory as N. `task` is by default
    `tasks.Links()`, and the other arguments are as in `predict`.
    """
    check_count("top", top)
    objective, batches, variables = _set_up(model, variables, graph, task, Links, inputs, mesh)
    if batches.of != "pairs":
        raise ValueError(f"best_links needs a task of pairs, not of {batches.of}")
    rows, count = _node_rows(objective, batches, variables, embed=False), batches.num_nodes
    if not np.isfinite(rows).all():
        raise FloatingPointError("the model's outputs on this graph are not finite")
    ends, own = ends_of(graph := batches.graph), _of_readout(objective, variables)
    linked = scipy.sparse.csr_array((np.ones(len(ends[0]), bool), ends), (count, count))
    linked = linked + linked.T + scipy.sparse.eye_array(count, dtype=bool)
    owner = np.repeat(np.arange(len(graph.n_node), dtype=np.int32), graph.n_node)
    fixed = (min(top, count), objective, *jax.device_put((own, rows, owner)))
    size, found = int(np.clip(2 * _MOST_READ // count, 1, count)), []
    for first in range(0, count, size):
        block = np.minimum(np.arange(first, first + size, dtype=np.int32), count - 1)
        found.append(jax.device_get(_best(*fixed, block, linked[block].toarray())))
    logits, partners = (np.concatenate(each)[:count] for each in zip(*found, strict=True))
    nodes, ranks = np.nonzero(logits != -np.inf)
    return np.stack([nodes, partners[nodes, ranks]], axis=1, dtype=np.int32), logits[nodes, ranks]


def _set_up(
    model: Module,
    variables: Variables | None,
    source: jraph.GraphsTuple | Sampler,
    task: Task | None,
    usual: type[Task],
    inputs: Mapping[str, object] | None,
    mesh: Mesh | None,
) -> tuple[Objective, Batches, Variables]:
    model, variables = as_linen(model, variables)
    if not isinstance(variables, Mapping):
        raise TypeError(
            f"variables must be a dict, such as Fit.variables; got {type(variables).__name__}"
        )
    if task is None and Task.readout_name in variables.get("params", ()):
        raise ValueError("these variables have a readout, so this needs the task that fit had")
    task = usual() if task is None else task
    batches = batches_for(model, task, source, inputs, mesh)
    if batches.num_nodes == 0:
        raise ValueError("the graph has no nodes")
    if mesh is not None:  # they may lie on another mesh
        variables = jax.device_get(variables)
    objective = Objective(model, task, mesh=batches.mesh)
    if needs_checks(objective, batches):
        known = getattr(batches.sampler, "context", None)  # which may lack some nodes
        first = 0 if known is None or task.of == "graphs" else known.node_ids[0, 0]
        example = Examples(np.full((1, 2) if task.of == "pairs" else 1, first, np.int32), None)
        objective = checked(objective, batches, next(batches.each(example)), variables, False)
    return objective, batches, dict(variables)


def outputs_of(
    objective: Objective, batches: Batches, variables: Variables, rows: np.ndarray
) -> np.ndarray:
    """The outputs of the examples `rows`, before they are put in their units."""
    if batches.of == "graphs":
        return _in_batches(objective, batches, variables, rows, embed=False)
    nodes = _node_rows(objective, batches, variables, embed=False)
    if objective.task.readout is None:
        return nodes[rows]
    own, blocks = _of_readout(objective, variables), range(_MOST_READ, len(rows), _MOST_READ)
    return np.concatenate([_read_at(objective, own, nodes, at) for at in np.split(rows, blocks)])


def _node_rows(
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


def _of_readout(objective: Objective, variables: Variables) -> Variables:
    """The readout's variables alone, on the host."""
    return jax.device_get(together(objective.task, {}, apart(objective.task, variables)[1]))


@partial(jax.jit, static_argnums=0)
def _layer(layer: int, objective: Objective, variables: Variables, graph: Any, inputs: dict) -> Any:
    options = asked(objective.module, **inputs) | {"layer": layer}
    return _contract.apply(objective.model, variables, (graph,), options, None)[0].nodes


def _read_out(objective: Objective, variables: Variables, *ends: Tensor) -> jax.Array:
    options = asked(objective.task.readout, example_mask=jnp.ones(len(ends[0]), bool))
    return read_out(objective.task, variables, ends, options)[0]


@jax.jit
def _read_at(objective: Objective, variables: Variables, nodes: Tensor, at: Tensor) -> jax.Array:
    return _read_out(objective, variables, *rows_at(nodes, at))


@partial(jax.jit, static_argnums=0)
def _best(
    top: int,
    objective: Objective,
    variables: Variables,
    rows: jax.Array,
    owner: jax.Array,
    block: Tensor,
    linked: Tensor,
) -> tuple[jax.Array, jax.Array]:
    def score(a: jax.Array, b: jax.Array) -> jax.Array:
        return _read_out(objective, variables, a[None], b[None]).reshape(())

    logits = jax.vmap(jax.vmap(score, (None, 0)), (0, None))(rows[block], rows)
    new = ~linked & (owner[block, None] == owner[None])
    return jax.lax.top_k(jnp.where(new, logits.astype(jnp.float32), -jnp.inf), top)
