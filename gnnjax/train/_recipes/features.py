"""What a recipe does to a graph before the model sees it."""

import dataclasses
import logging

import jax
import jraph
import numpy as np

from gnnjax import sample
from gnnjax._arrays import Tensor, check_array, check_fits
from gnnjax.graph import SparseFeatures, check, sparsify
from gnnjax.graph._sparse import dense, to_matrix
from gnnjax.train._engine.bound import Inputs
from gnnjax.train._engine.feed import Source
from gnnjax.train._models import entry_of
from gnnjax.train._recipes.record import Recipe, name_of

# "scale" and perhaps "shift", each [F]; and the types in each integer column, as "nodes_type_0".
Scaling = dict[str, np.ndarray]

_SPARSE_BELOW = 0.1  # the share of non-zero features under which sparse storage is faster
_MOSTLY_ZERO = 0.5
_NODES_A_BATCH = 4000
_log = logging.getLogger("gnnjax")


def measure_scaling(recipe: Recipe, graph: jraph.GraphsTuple, seen: np.ndarray) -> Scaling:
    """From the nodes `seen`."""
    types = {} if entry_of(recipe.model).takes_types else _types_in("nodes", graph.nodes)
    if recipe.settings.get("use_edges"):
        types |= _types_in("edges", graph.edges)
    if not recipe.standardize_features or _is_integer(graph.nodes):
        return types
    features = to_matrix(graph.nodes)[seen]
    if (features != 0).sum() < _MOSTLY_ZERO * features.shape[0] * features.shape[1]:
        largest = dense(abs(features).max(axis=0)).ravel().astype(np.float64)
        return types | {"scale": np.where(largest == 0, 1, largest)}
    features = dense(features)
    shift, spread = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
    return types | {"shift": shift, "scale": np.where(np.ptp(features, axis=0) == 0, 1, spread)}


def preprocess(recipe: Recipe, graph: jraph.GraphsTuple, scaling: Scaling) -> jraph.GraphsTuple:
    graph = _with_usable_edges(recipe, graph, scaling)
    graph = graph._replace(nodes=_one_hot("nodes", graph.nodes, scaling))
    if _is_integer(nodes := graph.nodes):
        return graph
    if "shift" in scaling:
        nodes = dense(to_matrix(nodes)) - scaling["shift"]
        nodes = (nodes / scaling["scale"]).astype(graph.nodes.dtype)
    elif (
        not isinstance(nodes, SparseFeatures)
        and np.count_nonzero(nodes) < _SPARSE_BELOW * nodes.size
    ):
        nodes = sparsify(graph).nodes
    if "scale" in scaling and "shift" not in scaling:
        nodes = _divide_columns(nodes, scaling["scale"])
    return graph._replace(nodes=_normalize(nodes) if recipe.normalize_features else nodes)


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
    recipe: Recipe, graph: jraph.GraphsTuple, scaling: Scaling
) -> jraph.GraphsTuple:
    edges: Tensor | None = _one_hot("edges", graph.edges, scaling)
    if entry_of(recipe.model).weighs_edges and edges is not None:
        if _is_integer(edges) or np.shape(edges)[1:] > (1,):
            _log.warning(
                f"{name_of(recipe.model)} takes edge weights, and ignores these edge features"
            )
            edges = None
        elif np.min(edges, initial=0) < 0:
            raise ValueError(
                f"edge {np.argmin(edges)} has a negative weight, "
                f"which {name_of(recipe.model)} cannot use"
            )
    if recipe.keep_edges:
        return graph._replace(edges=edges)
    none = np.zeros(0, np.int32)
    edges = jax.tree.map(lambda table: table[:0], edges)
    return graph._replace(edges=edges, senders=none, receivers=none, n_edge=0 * graph.n_edge)


def _is_integer(table: object) -> bool:
    return isinstance(table, Tensor) and np.issubdtype(table.dtype, np.integer)


def _columns(table: Tensor) -> np.ndarray:
    return np.atleast_2d(np.asarray(table).T)


def _types_in(name: str, table: Tensor) -> Scaling:
    columns = list(_columns(table)) if _is_integer(table) else []
    return {f"{name}_type_{index}": np.unique(column) for index, column in enumerate(columns)}


def _one_hot(name: str, table: Tensor, scaling: Scaling) -> Tensor:
    """A feature for each type in each column, if training's were integers."""
    count = sum(key.startswith(f"{name}_type_") for key in scaling)
    if count == 0:
        return table
    if not _is_integer(table) or len(_columns(table)) != count:
        raise ValueError(
            f"graph.{name} must hold integer types in {count} column(s), as in training"
        )
    blocks = []
    for index, column in enumerate(_columns(table)):
        known = scaling[f"{name}_type_{index}"]
        check_fits(f"one feature for each type in graph.{name}", 5 * len(column) * len(known))
        blocks.append(column[:, None] == known)
        if len(new := np.setdiff1d(column, known)):
            _log.warning(f"graph.{name}: the types {new} are new, so they are taken as missing")
    return np.hstack(blocks, dtype=np.float32)


def _divide_columns(
    features: Tensor | SparseFeatures, divisors: np.ndarray
) -> Tensor | SparseFeatures:
    if not isinstance(features, SparseFeatures):
        return (np.asarray(features) / divisors).astype(features.dtype)
    values = np.asarray(features.values) / divisors[features.columns]
    return dataclasses.replace(features, values=values.astype(features.dtype))


def _normalize(features: Tensor | SparseFeatures) -> Tensor | SparseFeatures:
    if isinstance(features, SparseFeatures):
        rows = np.repeat(np.arange(features.shape[0]), features.counts)
        values = np.array(features.values, np.float64)
        totals = np.bincount(rows, np.abs(values[: len(rows)]))[rows]
        values[: len(rows)] /= np.where(totals == 0, 1, totals)
        return dataclasses.replace(features, values=values.astype(features.dtype))
    totals = np.abs(features).sum(axis=1, keepdims=True)
    return features / np.where(totals == 0, 1, totals)
