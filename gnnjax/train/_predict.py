"""A trained model's outputs."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import scipy.sparse
from jax.sharding import Mesh

from gnnjax._arrays import Tensor, check_count
from gnnjax._memory import USE_A_SAMPLER
from gnnjax.graph._check import ends_of
from gnnjax.parallel._mesh import on_its_own_devices
from gnnjax.sample import Sampler
from gnnjax.tasks import Examples, Links, Task
from gnnjax.tasks._task import all_rows
from gnnjax.train._engine import readout
from gnnjax.train._engine.bound import BoundModel
from gnnjax.train._engine.feed import Feed
from gnnjax.train._engine.loop import check_memory, prefetch
from gnnjax.train._engine.state import Static, Variables
from gnnjax.train._models import Module, Part, as_linen, entry_of, feed_of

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

    With a sampler it works in batches. `nn.GAT` with a `NeighborSampler` goes layer by layer over
    all the edges, on one device, so nothing is sampled.
    """
    feed, variables = _fed(model, variables, graph, task, Task, inputs, mesh)
    outputs = outputs_of(feed, variables, all_rows(feed.task.of, feed.graph, pairs))
    return np.asarray(readout.in_units(outputs, jax.device_get(variables.get(readout.UNITS, {}))))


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
    return _node_rows(*_fed(model, variables, graph, Task(), Task, inputs, mesh), embed=True)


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
    feed, variables = _fed(model, variables, graph, task, Links, inputs, mesh)
    if feed.task.of != "pairs":
        raise ValueError(f"best_links needs a task of pairs, not of {feed.task.of}")
    rows, count = _node_rows(feed, variables, embed=False), feed.num_nodes
    if not np.isfinite(rows).all():
        raise FloatingPointError("the model's outputs on this graph are not finite")
    ends, own = ends_of(feed.graph), jax.device_get(readout.apart(feed.task, variables)[1])
    linked = scipy.sparse.csr_array((np.ones(len(ends[0]), bool), ends), (count, count))
    linked = linked + linked.T + scipy.sparse.eye_array(count, dtype=bool)
    owner = np.repeat(np.arange(len(feed.graph.n_node), dtype=np.int32), feed.graph.n_node)
    fixed = (Static(feed.task), min(top, count), *jax.device_put((own, rows, owner)))
    size, found = int(np.clip(2 * _MOST_READ // count, 1, count)), []
    for first in range(0, count, size):
        block = np.minimum(np.arange(first, first + size, dtype=np.int32), count - 1)
        found.append(jax.device_get(_best(*fixed, block, linked[block].toarray())))
    logits, partners = (np.concatenate(each)[:count] for each in zip(*found, strict=True))
    nodes, ranks = np.nonzero(logits != -np.inf)
    return np.stack([nodes, partners[nodes, ranks]], axis=1, dtype=np.int32), logits[nodes, ranks]


def _fed(
    model: Module,
    variables: Variables | None,
    source: jraph.GraphsTuple | Sampler,
    task: Task | None,
    usual: type[Task],
    inputs: Mapping[str, object] | None,
    mesh: Mesh | None,
) -> tuple[Feed, Variables]:
    model, variables = as_linen(model, variables)
    if not isinstance(variables, Mapping):
        raise TypeError(
            f"variables must be a dict, such as Fit.variables; got {type(variables).__name__}"
        )
    if task is None and Task.readout_name in variables.get("params", ()):
        raise ValueError("these variables have a readout, so this needs the task that fit had")
    task = usual() if task is None else task
    return feed_of(model, task, source, inputs, mesh, variables=variables), variables


def outputs_of(feed: Feed, variables: Variables, rows: np.ndarray) -> np.ndarray:
    """Those of the examples `rows`, before they are put in their units."""
    task = feed.task
    if task.of == "graphs":
        return _in_batches(feed, variables, rows, embed=False)
    nodes = _node_rows(feed, variables, embed=False)
    if task.readout is None:
        return nodes[rows]
    own = jax.device_get(readout.apart(task, variables)[1])
    blocks = np.split(rows, range(_MOST_READ, len(rows), _MOST_READ))
    return np.concatenate([_read_out(Static(task), own, nodes, block) for block in blocks])


def _node_rows(feed: Feed, variables: Variables, embed: bool) -> np.ndarray:
    if feed.num_nodes == 0:
        raise ValueError("the graph has no nodes")
    if not (layers := entry_of(feed.model).layer_by_layer(feed, embed)):
        return _in_batches(feed, variables, np.arange(feed.num_nodes, dtype=np.int32), embed)
    features = feed.graph.nodes
    for layer in layers:
        features = _collect(layer(variables, features), feed.num_nodes)
    return features


def _in_batches(feed: Feed, variables: Variables, rows: np.ndarray, embed: bool) -> np.ndarray:
    if feed.mesh is not None:  # they may lie on another mesh
        variables = jax.device_get(variables)

    def parts() -> Iterator[Part]:
        for index, bound in enumerate(prefetch(feed.batches(Examples(rows, None)))):
            if index == 0:
                lower = partial(BoundModel.outputs.lower, bound, variables, embed)
                check_memory("prediction", lower, USE_A_SAMPLER)
            yield bound.outputs(variables, embed)

    return _collect(parts(), len(rows))


def _collect(parts: Iterable[Part], count: int) -> np.ndarray:
    table = None
    for rows, places, mask in map(jax.device_get, parts):
        table = np.empty((count, rows.shape[1]), rows.dtype) if table is None else table
        table[places[mask]] = rows[: len(mask)][mask]
    assert table is not None
    return table


@partial(jax.jit, static_argnums=0)
def _read_out(task: Static, variables: Variables, nodes: Tensor, at: Tensor) -> jax.Array:
    return readout.apply(task.value, variables, readout.arguments(task.value, None, nodes, at))[0]


@partial(jax.jit, static_argnums=(0, 1))
def _best(
    task: Static,
    top: int,
    variables: Variables,
    rows: jax.Array,
    owner: jax.Array,
    block: Tensor,
    linked: Tensor,
) -> tuple[jax.Array, jax.Array]:
    def score(a: jax.Array, b: jax.Array) -> jax.Array:
        return readout.apply(task.value, variables, (a[None], b[None]))[0].reshape(())

    logits = jax.vmap(jax.vmap(score, (None, 0)), (0, None))(rows[block], rows)
    new = ~linked & (owner[block, None] == owner[None])
    return jax.lax.top_k(jnp.where(new, logits.astype(jnp.float32), -jnp.inf), top)
