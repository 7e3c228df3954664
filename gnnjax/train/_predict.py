"""A trained model's outputs."""

from collections.abc import Mapping

import jax
import jraph
import numpy as np
from jax.sharding import Mesh

from gnnjax._arrays import Tensor, check_count
from gnnjax.graph._check import as_nodes
from gnnjax.graph._pairs import sides_in
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.sample import Sampler
from gnnjax.tasks import Examples, Links, Task
from gnnjax.tasks._task import all_rows
from gnnjax.train import _ranking
from gnnjax.train._batches import Batches
from gnnjax.train._checks import checked, needs_checks
from gnnjax.train._contract import Module, Variables, as_linen
from gnnjax.train._job import batches_for
from gnnjax.train._objective import UNITS, Objective, in_units
from gnnjax.train._outputs import node_rows, outputs_of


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
    return node_rows(*_set_up(model, variables, graph, Task(), Task, inputs, mesh), embed=True)


@on_its_own_devices
def best_links(
    model: Module,
    variables: Variables | None,
    graph: jraph.GraphsTuple | Sampler,
    *,
    task: Task | None = None,
    top: int = 10,
    nodes: Tensor | None = None,
    inputs: Mapping[str, object] | None = None,
    mesh: Mesh | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's `top` best new links: pairs [M, 2], node by node and best first, and logits [M].

    A new link joins two nodes of one graph that no edge joins, so a node may have fewer. Where the
    task or the graph has two sides, it joins those. The time grows as the number of `nodes`, by
    default all, times that of their possible partners, and the memory only as N. `task` is by
    default `tasks.Links()`, and the other arguments are as in `predict`.
    """
    check_count("top", top)
    objective, batches, variables = _set_up(model, variables, graph, task, Links, inputs, mesh)
    if batches.of != "pairs":
        raise ValueError(f"best_links needs a task of pairs, not of {batches.of}")
    rows, count = node_rows(objective, batches, variables, embed=False), batches.num_nodes
    if not np.isfinite(rows).all():
        raise FloatingPointError("the model's outputs on this graph are not finite")
    whole, links = batches.graph, objective.task if isinstance(objective.task, Links) else Links()
    possible = links.pairs_in(whole, sides_in(whole) if links.sides is None else None)
    is_on_a_side = possible.is_first | possible.is_second
    nodes = np.flatnonzero(is_on_a_side) if nodes is None else as_nodes("nodes", nodes, count)
    if not is_on_a_side[nodes].all():
        raise ValueError(f"node {nodes[is_on_a_side[nodes].argmin()]} is on neither side of a link")
    scorer, none = _ranking.scorer_of(objective, variables, rows), np.zeros((0, 2), np.int32)
    partners, logits = _ranking.best(scorer, whole, possible, none, nodes, min(top, count))
    at, ranks = np.nonzero(logits != -np.inf)
    return np.stack([nodes[at], partners[at, ranks]], axis=1, dtype=np.int32), logits[at, ranks]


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
