"""A trained model's outputs."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jraph
import numpy as np
from jax.sharding import Mesh

from gnnjax._arrays import Tensor, check_count
from gnnjax.graph import count_edges
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.sample import Sampler
from gnnjax.tasks import Examples, Links, Task
from gnnjax.tasks._links import suggest_links
from gnnjax.tasks._task import list_all_rows
from gnnjax.train._checks import needs_tracing
from gnnjax.train._engine import (
    UNITS,
    Batches,
    DeviceBatch,
    Module,
    Objective,
    Source,
    Variables,
    as_linen,
    compute_node_rows,
    compute_outputs,
    make_pair_scorer,
    restore_units,
)
from gnnjax.train._jobs import inspect_objective, make_task_batches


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
    check: bool = True,
) -> np.ndarray:
    """What a model that `fit` trained gives, with no dropout, on the host: logits, or values.

    The result is [M, C], with a row for each node, edge or graph, or each of `pairs`, by the `task`
    that `fit` had. Values are in the labels' units. With an NNX module, `variables` may be None.

    With a sampler it works in batches. With a `NeighborSampler`, GAT, GCN, GIN and any model whose
    `nn.Hooks` allow it go layer by layer over all the edges, on one device, so nothing is sampled.
    `check=False` skips the checks of the module, as in `fit`.
    """
    model, variables = _resolve_model(model, variables, task, mesh)
    if task is None:
        task = Task()
    objective, batches = _prepare_prediction(model, variables, graph, task, inputs, mesh, check)
    rows = list_all_rows(task.of, batches.graph, pairs)
    outputs = compute_outputs(objective, batches, variables, rows)
    return np.asarray(restore_units(outputs, jax.device_get(variables.get(UNITS, {}))))


@on_its_own_devices
def embed(
    model: Module,
    variables: Variables | None,
    graph: jraph.GraphsTuple | Sampler,
    *,
    inputs: Mapping[str, object] | None = None,
    mesh: Mesh | None = None,
    check: bool = True,
) -> np.ndarray:
    """As `predict`, but [N, D]: Graph-Bert's z, ACMP's x(T), or the input of GAT's last layer.

    A module of your own gives it with `self.sow("intermediates", "embedding", rows)`.
    """
    task = Task()
    model, variables = _resolve_model(model, variables, task, mesh)
    objective, batches = _prepare_prediction(model, variables, graph, task, inputs, mesh, check)
    return compute_node_rows(objective, batches, variables, embed=True)


@on_its_own_devices
def best_links(
    model: Module,
    variables: Variables | None,
    graph: jraph.GraphsTuple | Sampler,
    *,
    task: Task | None = None,
    top: int = 10,
    nodes: Tensor | None = None,
    known: Tensor | None = None,
    inputs: Mapping[str, object] | None = None,
    mesh: Mesh | None = None,
    check: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's `top` best new links: pairs [M, 2], node by node and best first, and logits [M].

    A new link joins two nodes of one graph that are not among the `known` pairs [K, 2], so a node
    may have fewer. Those are by default the graph's edges; where some of these are of other
    relations, give the links alone. Where the task or the graph has two sides, it joins those.

    The time grows as the number of `nodes`, by
    default all, times that of their possible partners, and the memory only as N. `task` is by
    default `tasks.Links()`, and the other arguments are as in `predict`.
    """
    check_count("top", top)
    model, variables = _resolve_model(model, variables, task, mesh)
    if task is None:
        task = Links()
    objective, batches = _prepare_prediction(model, variables, graph, task, inputs, mesh, check)
    if task.of != "pairs":
        raise ValueError(f"best_links needs a task of pairs, not of {task.of}")
    node_rows = compute_node_rows(objective, batches, variables)
    if not np.isfinite(node_rows).all():
        raise FloatingPointError("the model's outputs on this graph are not finite")
    score = make_pair_scorer(objective, variables, node_rows)
    return suggest_links(task, batches.graph, score, nodes, top, known)


def _resolve_model(
    model: Module, variables: Variables | None, task: Task | None, mesh: Mesh | None
) -> tuple[nn.Module, Variables]:
    """Returns the model as a Linen module, with variables that have been checked to suit it.

    `variables` may be None only for an NNX model, which holds its own. If there is a `mesh`, they
    are copied to the host. Variables that include a readout are refused if `task` is None.
    """
    linen, variables = as_linen(model, variables)
    if not isinstance(variables, Mapping):
        raise TypeError(
            f"variables must be a dict, such as Fit.variables; got {type(variables).__name__}"
        )
    if task is None and Task.readout_name in variables.get("params", ()):
        raise ValueError("these variables have a readout, so this needs the task that fit had")
    if mesh is not None:
        return linen, dict(jax.device_get(variables))  # they may lie on another mesh
    return linen, dict(variables)


def _prepare_prediction(
    model: nn.Module,
    variables: Variables,
    source: Source,
    task: Task,
    inputs: Mapping[str, object] | None,
    mesh: Mesh | None,
    check: bool,
) -> tuple[Objective, Batches]:
    """Returns the objective and the batches to predict with, after any checks of the module.

    With `check` false, a module that would be wrong on these batches is not refused.
    """
    batches = make_task_batches(model, task, source, inputs, mesh)
    if batches.num_nodes == 0:
        raise ValueError("the graph has no nodes")
    if task.of == "edges" and count_edges(batches.graph) == 0:
        raise ValueError("the task is of edges, and the graph has none")
    objective = Objective(model, task, mesh=batches.mesh)
    if needs_tracing(objective, batches):
        batch = _make_sample_batch(batches)
        objective = inspect_objective(
            objective, batches, batch, variables, training=False, check=check
        )
    return objective, batches


def _make_sample_batch(batches: Batches) -> DeviceBatch:
    """Makes a batch of one arbitrary example, to trace the module on."""
    first = 0
    context = getattr(batches.sampler, "context", None)
    if context is not None and batches.of not in ("edges", "graphs"):
        first = context.node_ids[0, 0]  # a sampler may have the contexts of only some nodes
    shape = (1, 2) if batches.of == "pairs" else (1,)
    return next(batches.iterate(Examples(np.full(shape, first, np.int32), None)))
