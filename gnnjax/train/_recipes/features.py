"""What a recipe does to a graph before the model sees it."""

import logging

import jax
import jraph
import numpy as np

from gnnjax import sample
from gnnjax._arrays import Tensor, check_array, is_float
from gnnjax._memory import check_fits
from gnnjax.graph import check
from gnnjax.train._engine.bound import Inputs
from gnnjax.train._engine.feed import Source
from gnnjax.train._models import check_weights, entry_of
from gnnjax.train._recipes import scaling
from gnnjax.train._recipes.record import Recipe, name_of

# The nodes' `scaling.Columns`; the edges', as "edges_scale" and so on; and the types in each
# integer column, as "nodes_type_0".
Scaling = dict[str, np.ndarray]

_NODES_A_BATCH = 4000
_log = logging.getLogger("gnnjax")


def measure_scaling(recipe: Recipe, graph: jraph.GraphsTuple, seen: np.ndarray) -> Scaling:
    """From the graphs `seen`."""
    entry, edges, seen_edges = entry_of(recipe.model), graph.edges, np.repeat(seen, graph.n_edge)
    found = {} if entry.keeps_storage else _types_in("nodes", graph.nodes)
    if recipe.standardize_features and not _is_integer(graph.nodes):
        found |= scaling.measure(graph.nodes, np.repeat(seen, graph.n_node))
    of_edges = {}
    if entry.weighs_edges and _are_weights(edges):
        if of_edges := scaling.measure_weights(np.asarray(edges)[seen_edges]):
            _log.warning(
                f"the edge weights were divided by their median, {of_edges['scale'][0]:.3g}"
            )
    elif recipe.settings.get("use_edges") and _is_integer(edges):
        found |= _types_in("edges", edges)
    elif recipe.settings.get("use_edges") and recipe.standardize_features and np.size(edges) > 1:
        of_edges = scaling.measure(np.reshape(edges, (len(edges), -1)), seen_edges)
    return found | {f"edges_{name}": values for name, values in of_edges.items()}


def preprocess(recipe: Recipe, graph: jraph.GraphsTuple, measured: Scaling) -> jraph.GraphsTuple:
    graph = _with_usable_edges(recipe, graph, measured)
    nodes: scaling.Features = _one_hot("nodes", graph.nodes, measured)
    if not _is_integer(nodes):
        nodes = scaling.apply(
            nodes, _columns_in(measured, ""), entry_of(recipe.model).keeps_storage
        )
        nodes = scaling.normalize(nodes) if recipe.normalize_features else nodes
    return graph._replace(nodes=nodes)


def source_of(
    recipe: Recipe, graph: jraph.GraphsTuple, of: str, inputs: Inputs, devices: int
) -> tuple[Source, Inputs]:
    """The `graph` and the `inputs` of `fit`."""
    size, graphs = recipe.batch_size, len(graph.n_node)
    if of == "graphs" and recipe.fanout:
        raise ValueError("fanout is for nodes and links; a batch of whole graphs is not sampled")
    if of != "graphs":
        if size is not None and (
            sampler := entry_of(recipe.model).sampler(recipe, graph, inputs, size)
        ):
            return sampler, {}
        if size is not None and (graphs == 1 or of == "pairs"):
            raise ValueError(
                "batch_size on one graph, or for links, needs a fanout, such as [10, 10]"
            )
        if graphs == 1 or of == "pairs" or inputs:
            return graph, inputs
    each = np.clip(_NODES_A_BATCH * graphs // max(1, graph.nodes.shape[0]), 1, max(1, graphs // 4))
    size = int(each) * devices if size is None else size
    return sample.GraphSampler(graph, batch_size=size, **inputs), {}


def count_features(graph: jraph.GraphsTuple) -> int:
    """It checks the graph too."""
    check(graph)
    if _is_integer(graph.nodes) and graph.nodes.ndim == 1:
        return 1
    check_array("graph.nodes", graph.nodes, "real", N=None, F=None)
    return graph.nodes.shape[1]


def _with_usable_edges(
    recipe: Recipe, graph: jraph.GraphsTuple, measured: Scaling
) -> jraph.GraphsTuple:
    edges: Tensor | None = _one_hot("edges", graph.edges, measured)
    if entry_of(recipe.model).weighs_edges and edges is not None:
        if _are_weights(edges):
            check_weights(edges, name_of(recipe.model))
        else:
            _log.warning(
                f"{name_of(recipe.model)} takes edge weights, and ignores these edge features"
            )
            edges = None
    if edges is not None and (columns := _columns_in(measured, "edges_")):
        rows = np.asarray(edges[:, None] if edges.ndim == 1 else edges)
        edges = np.reshape(np.asarray(scaling.apply(rows, columns, keep_storage=True)), edges.shape)
    if recipe.keep_edges:
        return graph._replace(edges=edges)
    none = np.zeros(0, np.int32)
    edges = jax.tree.map(lambda table: table[:0], edges)
    return graph._replace(edges=edges, senders=none, receivers=none, n_edge=0 * graph.n_edge)


def _columns_in(measured: Scaling, prefix: str) -> scaling.Columns:
    return {name: measured[prefix + name] for name in scaling.NAMES if prefix + name in measured}


def _are_weights(edges: object) -> bool:
    return isinstance(edges, Tensor) and is_float(edges) and edges.shape[1:] in ((), (1,))


def _is_integer(table: object) -> bool:
    return isinstance(table, Tensor) and np.issubdtype(table.dtype, np.integer)


def _columns(table: Tensor) -> np.ndarray:
    return np.atleast_2d(np.asarray(table).T)


def _types_in(name: str, table: Tensor) -> Scaling:
    columns = list(_columns(table)) if _is_integer(table) else []
    return {f"{name}_type_{index}": np.unique(column) for index, column in enumerate(columns)}


def _one_hot(name: str, table: Tensor, measured: Scaling) -> Tensor:
    """A feature for each type in each column, if training's were integers."""
    count = sum(key.startswith(f"{name}_type_") for key in measured)
    if count == 0:
        return table
    if not _is_integer(table) or len(_columns(table)) != count:
        raise ValueError(
            f"graph.{name} must hold integer types in {count} column(s), as in training"
        )
    blocks = []
    for index, column in enumerate(_columns(table)):
        known = measured[f"{name}_type_{index}"]
        check_fits(f"one feature for each type in graph.{name}", 5 * len(column) * len(known))
        blocks.append(column[:, None] == known)
        if len(new := np.setdiff1d(column, known)):
            _log.warning(f"graph.{name}: the types {new} are new, so they are taken as missing")
    return np.hstack(blocks, dtype=np.float32)
