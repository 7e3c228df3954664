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
from gnnjax.tasks import Examples, Task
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
    """Returns a trained model's logits or regression values, computed in evaluation mode.

    With a sampler, it works in mini-batches. With a `sample.NeighborSampler`, GAT, GCN, GIN and any
    model whose `nn.Hooks` allow it are evaluated layer by layer over all the edges, on one device,
    so that the result is exact and nothing is sampled.

    Args:
        model: The Linen or NNX module that `fit` trained.
        variables: The trained variables, such as `Fit.variables`. With None, an NNX module uses its
            own weights.
        graph: The graph to predict on, which need not be the training graph, or a sampler of it.
        task: The task that `fit` was given. It is needed if that task has a readout, or if its
            examples are not nodes.
        pairs: `[M, 2]`, the node pairs to predict for, in a task on pairs.
        inputs: Further keyword arguments for the model, as in `fit`.
        mesh: A device mesh to predict on, as in `fit`.
        check: Whether to check the module, as in `fit`.

    Returns:
        A NumPy array `[M, C]`, with a row for each node, edge or graph, or for each of `pairs`,
            depending on the task. Regression values are in the labels' original units.

    Raises:
        ValueError: The variables include a readout and no `task` is given, or the module fails the
            checks.

    Examples:
        >>> graph = gnnjax.data.generate(num_nodes=100).graph
        >>> model = gnnjax.nn.MLP(4)
        >>> variables = jax.jit(model.init)(jax.random.key(0), graph)  # or Fit.variables
        >>> gnnjax.train.predict(model, variables, graph).shape
        (100, 4)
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
    """Returns a trained model's node embeddings, computed in evaluation mode.

    The embedding is z for Graph-Bert, the final state x(T) for ACMP, and the input of the last
    layer for the other built-in models. A module of your own provides it by calling
    `self.sow("intermediates", "embedding", x)`.

    Args:
        model: The Linen or NNX module that was trained.
        variables: The trained variables. With None, an NNX module uses its own weights.
        graph: The graph, or a sampler of it, as in `predict`.
        inputs: Further keyword arguments for the model, as in `fit`.
        mesh: A device mesh to run on, as in `fit`.
        check: Whether to check the module, as in `fit`.

    Returns:
        A NumPy array `[N, D]`, with a row for each node.

    Raises:
        TypeError: The module does not sow an embedding.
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
    task: Task,
    top: int = 10,
    nodes: Tensor | None = None,
    known: Tensor | None = None,
    inputs: Mapping[str, object] | None = None,
    mesh: Mesh | None = None,
    check: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the highest-scoring new links of each node, from a link prediction model.

    A new link connects two nodes of the same graph that are not among the `known` pairs. If the
    task or the graph is bipartite, it connects the two node sets. The time grows as the number of
    `nodes` times the number of their possible partners, but the memory grows only linearly with the
    graph.

    Args:
        model: The Linen or NNX module that `fit` trained.
        variables: The trained variables. With None, an NNX module uses its own weights.
        graph: The graph, or a sampler of it, as in `predict`.
        task: The task on pairs that `fit` was given. Its readout scores the pairs, and the
            variables alone do not tell a dot product from a cosine.
        top: The number of links to return per node. A node with fewer candidates gets fewer.
        nodes: The indices of the nodes to find links for. The default is all the nodes that can be
            an endpoint.
        known: `[K, 2]`, the pairs that are already linked, and so are never suggested. The default
            is the graph's edges. If some edges belong to other relations, pass only the links.
        inputs: Further keyword arguments for the model, as in `fit`.
        mesh: A device mesh to run on, as in `fit`.
        check: Whether to check the module, as in `fit`.

    Returns:
        The pairs `[M, 2]` and their logits `[M]`, as NumPy arrays. The pairs are grouped by their
            first node, with each node's best link first.

    Raises:
        ValueError: The task is not on pairs, or its `edges_are_links` is false and `known` is not
            given.
        FloatingPointError: The model's outputs are not finite.
    """
    check_count("top", top)
    model, variables = _resolve_model(model, variables, task, mesh)
    objective, batches = _prepare_prediction(model, variables, graph, task, inputs, mesh, check)
    if task.of != "pairs":
        raise ValueError(f"best_links needs a task on pairs, such as tasks.Links, not on {task.of}")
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
    are copied to the host. Variables with a readout raise ValueError if `task` is None.
    """
    linen, variables = as_linen(model, variables)
    if not isinstance(variables, Mapping):
        raise TypeError(
            f"variables must be a dict, such as Fit.variables; got {type(variables).__name__}"
        )
    if task is None and Task.readout_name in variables.get("params", ()):
        raise ValueError("these variables have a readout, so pass the task that fit had as task=")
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

    With `check` false, the module is not checked against these batches.
    """
    batches = make_task_batches(model, task, source, inputs, mesh)
    if batches.num_nodes == 0:
        raise ValueError("the graph has no nodes")
    if task.of == "edges" and count_edges(batches.graph) == 0:
        raise ValueError("the task predicts edge labels, but the graph has no edges")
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
