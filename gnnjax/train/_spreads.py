"""Finding out whether a model gives the same result when its graph is spread over a mesh.

A device sees only its own nodes, so plain JAX that combines nodes, such as a mean over them, would
be silently wrong. A small graph with some of the real features shows that.
"""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jraph
import numpy as np
from jax.sharding import Mesh

from gnnjax._arrays import Tensor
from gnnjax.graph._check import count_edges, count_nodes
from gnnjax.graph._rows import Rows
from gnnjax.nn._base import accepted
from gnnjax.parallel._mesh import everywhere
from gnnjax.parallel._partition import Partition, Placement
from gnnjax.tasks import Task
from gnnjax.train._engine import readout
from gnnjax.train._engine.state import Static, Variables

Parts = tuple[Static, Static]  # the model and the task
_NODES_A_DEVICE, _EDGES_A_NODE = 6, 3
_TOLERANCE = 0.02  # of the outputs' norm: above bfloat16's rounding and a solver's tolerance


def check_spreads(
    model: nn.Module, task: Task, graph: jraph.GraphsTuple, mesh: Mesh, given: Variables | None
) -> None:
    rng = np.random.default_rng(0)
    probe = _probe(graph, _NODES_A_DEVICE * mesh.size, rng)
    variables = jax.device_get(readout.apart(task, given or _init(Static(model), probe))[0])
    variables["params"] = jax.tree.map(  # weights that start at zero would hide what they multiply
        lambda x: x + rng.normal(0, 0.1, x.shape).astype(x.dtype), variables.get("params", {})
    )
    outputs = partial(_alone_and_spread, (Static(model), Static(task)), variables, mesh)
    alone, spread = outputs(probe, train=False)
    differs = np.linalg.norm(alone - spread) > _TOLERANCE * np.linalg.norm(alone)
    if not differs and accepted(model, train=True):
        # Each device draws its own dropout masks. So ask instead whether, with no edge between
        # them, the first device's nodes hear the others on one device but not on the mesh.
        apart = probe._replace(senders=probe.receivers)
        first = Placement(apart, mesh).device == 0
        copies = np.where(first, np.arange(len(first)), np.argmax(first))
        changed = apart._replace(nodes=_rows(apart, copies))
        before, after = (np.stack(outputs(each, train=True))[:, first] for each in (apart, changed))
        alone, spread = np.linalg.norm(before - after, axis=(1, 2))
        differs = spread == 0 and alone > 1e-3 * np.linalg.norm(before[0])
    if differs:
        raise ValueError(
            f"{type(model).__name__} gives another result on a mesh, where a device holds only "
            "some of the nodes; combine nodes through ops.gather, ops.aggregate, ops.attend, "
            "ops.pool or ops.sum_over_devices, or leave out mesh"
        )


def _probe(graph: jraph.GraphsTuple, size: int, rng: np.random.Generator) -> jraph.GraphsTuple:
    """Random edges among `size` of the nodes, as two graphs if it is a batch."""
    num_graphs, num_edges = (
        min(len(graph.n_node), 2),
        _EDGES_A_NODE * size * bool(count_edges(graph)),
    )
    each, edges_each = size // num_graphs, num_edges // num_graphs
    offsets = np.repeat(np.arange(num_graphs) * each, edges_each)
    senders, receivers = (rng.integers(each, size=(2, num_edges)) + offsets).astype(np.int32)
    edges = rng.integers(max(count_edges(graph), 1), size=num_edges)
    return jraph.GraphsTuple(
        nodes=_rows(graph, np.resize(rng.permutation(count_nodes(graph)), size)),
        edges=jax.tree.map(lambda table: np.asarray(table)[edges], graph.edges),
        senders=senders,
        receivers=receivers,
        globals=jax.tree.map(lambda x: x[:num_graphs] if np.ndim(x) else x, graph.globals),
        n_node=np.full(num_graphs, each, np.int32),
        n_edge=np.full(num_graphs, edges_each, np.int32),
    )


def _rows(graph: jraph.GraphsTuple, nodes: np.ndarray) -> Any:
    features = Rows(graph.nodes)
    return features.take(nodes, len(nodes), features.entries(nodes))


def _alone_and_spread(
    parts: Parts, variables: Variables, mesh: Mesh, graph: jraph.GraphsTuple, train: bool
) -> list[np.ndarray]:
    placement = Placement(graph, mesh)
    alone = _apply(parts, train, variables, graph, *_masks(graph))
    spread = np.asarray(_apply_to_shares(parts, train, variables, placement.place(None, None)))
    return [np.asarray(x, np.float64) for x in (alone, spread[placement.device, placement.row])]


def _masks(graph: jraph.GraphsTuple) -> tuple[np.ndarray, np.ndarray]:
    return np.ones(count_nodes(graph), bool), np.ones(count_edges(graph), bool)


def _options(model: Static, train: bool, node_mask: Tensor, edge_mask: Tensor) -> dict[str, Any]:
    return accepted(model.value, train=train, node_mask=node_mask, edge_mask=edge_mask)


@partial(jax.jit, static_argnums=0)
def _init(model: Static, graph: jraph.GraphsTuple) -> Variables:
    return model.value.init(jax.random.key(0), graph, **_options(model, False, *_masks(graph)))


@partial(jax.jit, static_argnums=(0, 1))
def _apply(
    parts: Parts, train: bool, variables: Variables, graph: jraph.GraphsTuple, *masks: Tensor
) -> jax.Array:
    model, task = parts
    options = _options(model, train, *masks) | {"rngs": {"dropout": jax.random.key(0)}}
    with jax.default_matmul_precision("highest"):
        return task.value.read(
            model.value.apply(variables, graph, **options, mutable=list(variables))[0]
        )


@partial(jax.jit, static_argnums=(0, 1))
def _apply_to_shares(
    parts: Parts, train: bool, variables: Variables, shares: Partition
) -> jax.Array:
    def local(share: Partition, variables: Variables) -> jax.Array:
        return _apply(parts, train, variables, share.graph, share.node_mask, share.edge_mask)

    return jax.lax.with_sharding_constraint(shares.map(local, variables), everywhere(shares.mesh))
