"""What a recipe does to a graph before the model sees it."""

import dataclasses
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax import graph_bert, sample
from gnnjax._arrays import Tensor, check_array
from gnnjax._memory import check_fits
from gnnjax._networks.calling import asked
from gnnjax.data._types import Types, joined, side_by_side
from gnnjax.graph import check, count_edges
from gnnjax.graph._sparse import as_stored, to_matrix
from gnnjax.train import _scaling as scaling
from gnnjax.train._batches import Source
from gnnjax.train._contract import OFFERS, Inputs, are_weights
from gnnjax.train._models import OWN, Traits, check_weights, traits_of
from gnnjax.train._recipe import Recipe, name_of
from gnnjax.train._scores import warn

# The nodes' `scaling.Columns`; the edges', as "edges_scale" and so on; those of each of a typed
# graph's `_blocks`, as "block0_scale"; and the types in each integer column, as "nodes_type_0".
Scaling = dict[str, np.ndarray]

_NODES_A_BATCH = 4000


def measure_scaling(
    recipe: Recipe, graph: jraph.GraphsTuple, seen: np.ndarray, types: Types | None = None
) -> Scaling:
    """Measures the features of the graphs in the mask `seen`, and of no others."""
    traits, edges = _traits(recipe), graph.edges
    seen_nodes, seen_edges = np.repeat(seen, graph.n_node), np.repeat(seen, graph.n_edge)
    found = {} if traits is OWN else _types_in("nodes", graph.nodes, seen_nodes)
    if recipe.standardize_features and types is not None:
        for index, block in enumerate(_blocks(graph.nodes, types)):
            own = scaling.measure(block, np.ones(block.shape[0], bool))
            found |= {f"block{index}_{name}": values for name, values in own.items()}
    elif recipe.standardize_features and not _is_integer(graph.nodes):
        found |= scaling.measure(graph.nodes, seen_nodes)
    of_edges = {}
    if traits.weighs_edges and are_weights(edges):
        if of_edges := scaling.measure_weights(np.asarray(edges)[seen_edges]):
            warn(f"the edge weights were divided by their median, {of_edges['scale'][0]:.3g}")
    elif recipe.settings.get("use_edges") and _is_integer(edges):
        found |= _types_in("edges", edges, seen_edges)
    elif recipe.settings.get("use_edges") and recipe.standardize_features and np.size(edges) > 1:
        of_edges = scaling.measure(np.reshape(edges, (len(edges), -1)), seen_edges)
    return found | {f"edges_{name}": values for name, values in of_edges.items()}


def preprocess(
    recipe: Recipe, graph: jraph.GraphsTuple, measured: Scaling, dataset: Any = None
) -> jraph.GraphsTuple:
    """The graph as the model sees it. A user's module gets features stored as they were given."""
    graph, types = _with_usable_edges(recipe, graph, measured), getattr(dataset, "types", None)
    nodes: scaling.Features = _one_hot("nodes", graph.nodes, measured)
    if types is not None:
        *own, rest = (
            to_matrix(scaling.apply(block, _columns_in(measured, f"block{index}_"), True))
            for index, block in enumerate(_blocks(nodes, types))
        )
        nodes = as_stored(joined(side_by_side(own), rest))
    if types is not None and recipe.settings.get("use_edges") and _traits(recipe) is not OWN:
        kinds = np.eye(len(types.edges), dtype=np.float32)[dataset.inputs["edge_types"]]
        own = [] if graph.edges is None else [graph.edges]
        graph = graph._replace(edges=np.column_stack([*own, kinds[: count_edges(graph)]]))
    if not _is_integer(nodes):
        nodes = scaling.apply(nodes, _columns_in(measured, ""), keep_storage=_traits(recipe) is OWN)
        nodes = scaling.normalize(nodes) if recipe.normalize_features else nodes
    return graph._replace(nodes=nodes)


def inputs_for(recipe: Recipe, graph: jraph.GraphsTuple, progress: bool) -> Inputs:
    """The contexts, if the model names them."""
    if not asked(recipe.module(None), context=None):
        return {}
    context = graph_bert.context(
        graph,
        size=recipe.context_size,
        normalization=recipe.context_normalization,
        rounds=recipe.role_rounds,
        progress=progress,
    )
    return {"context": context}


def own_inputs(recipe: Recipe, offered: Inputs) -> Inputs:
    """Those of a data set's inputs that the model names."""
    wanted = asked(recipe.module(None), **{k: v for k, v in offered.items() if k not in OFFERS})
    hidden = () if recipe.keep_edges else [name for name in wanted if name.startswith("edge")]
    return wanted | {name: wanted[name][:0] for name in hidden}


def source_of(
    recipe: Recipe,
    graph: jraph.GraphsTuple,
    of: str,
    inputs: Inputs,
    devices: int,
    seen: np.ndarray | None = None,
) -> tuple[Source, Inputs]:
    """The `graph` and the `inputs` of `fit`. Only the graphs `seen` decide the batches' size."""
    size, graphs = recipe.batch_size, len(graph.n_node)
    if recipe.fanout and of == "graphs":
        raise ValueError("fanout is for nodes and links; a batch of whole graphs is not sampled")
    if recipe.fanout and inputs:
        raise ValueError("fanout needs a model other than graph-bert, or any that takes a context")
    if of != "graphs" and size is not None:
        if recipe.fanout:
            return sample.NeighborSampler(graph, fanout=recipe.fanout, batch_size=size), {}
        if inputs:
            smoothed = getattr(recipe.module(None), "residual", None) == "graph_raw"
            return sample.ContextSampler(graph, **inputs, batch_size=size, smoothed=smoothed), {}
        if graphs == 1 or of == "pairs":
            raise ValueError(
                "batch_size on one graph, or for links, needs a fanout, such as [10, 10]"
            )
    if of != "graphs" and (graphs == 1 or of == "pairs" or inputs):
        return graph, inputs
    # Where the examples are graphs, all count, so that every split has one shape and one compile.
    seen = np.ones(graphs, bool) if seen is None or of == "graphs" else seen
    each = _NODES_A_BATCH * seen.sum() // max(1, np.asarray(graph.n_node)[seen].sum())
    size = size or int(np.clip(each, 1, max(1, seen.sum() // 4))) * devices
    sampler = sample.GraphSampler(graph, batch_size=size, **inputs)
    sampler._size_batches_for(seen)
    return sampler, {}


def count_features(graph: jraph.GraphsTuple) -> int:
    """Checks the graph, and gives the width of its features."""
    check(graph)
    if _is_integer(graph.nodes) and graph.nodes.ndim == 1:
        return 1
    check_array("graph.nodes", graph.nodes, "real", N=None, F=None)
    return graph.nodes.shape[1]


def _with_usable_edges(
    recipe: Recipe, graph: jraph.GraphsTuple, measured: Scaling
) -> jraph.GraphsTuple:
    edges: Tensor | None = _one_hot("edges", graph.edges, measured)
    if _traits(recipe).weighs_edges and edges is not None:
        if are_weights(edges):
            check_weights(edges, name_of(recipe.model))
        else:
            warn(f"{name_of(recipe.model)} takes edge weights, and ignores these edge features")
            edges = None
    if edges is not None and (columns := _columns_in(measured, "edges_")):
        rows = np.asarray(edges[:, None] if edges.ndim == 1 else edges)
        edges = np.reshape(np.asarray(scaling.apply(rows, columns, keep_storage=True)), edges.shape)
    if recipe.keep_edges:
        return graph._replace(edges=edges)
    none = np.zeros(0, np.int32)
    edges = jax.tree.map(lambda table: table[:0], edges)
    return graph._replace(edges=edges, senders=none, receivers=none, n_edge=0 * graph.n_edge)


def _blocks(nodes: scaling.Features, types: Types) -> list[scaling.Features]:
    """Each type's own columns in its own rows, to be scaled apart; and the columns after those."""
    matrix, spans = to_matrix(nodes), [(types.rows(x), types.columns(x)) for x in types.nodes]
    own = [matrix[rows.start : rows.stop, at.start : at.stop + 1] for rows, at in spans]
    return [*map(as_stored, own), as_stored(matrix[:, spans[-1][1].stop + 1 :])]


def _columns_in(measured: Scaling, prefix: str) -> scaling.Columns:
    return {name: measured[prefix + name] for name in scaling.NAMES if prefix + name in measured}


def _traits(recipe: Recipe) -> Traits:
    traits = traits_of(recipe._blueprint.kind)
    reads_features = traits is not OWN and recipe.settings.get("use_edges")
    return dataclasses.replace(traits, weighs_edges=False) if reads_features else traits


def _is_integer(table: object) -> bool:
    return isinstance(table, Tensor) and np.issubdtype(table.dtype, np.integer)


def _columns(table: Tensor) -> np.ndarray:
    return np.atleast_2d(np.asarray(table).T)


def _types_in(name: str, table: Tensor, seen: np.ndarray) -> Scaling:
    columns = list(_columns(table)) if _is_integer(table) else []
    return {f"{name}_type_{index}": np.unique(column[seen]) for index, column in enumerate(columns)}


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
            warn(f"graph.{name}: the types {new} are new, so they are taken as missing")
    return np.hstack(blocks, dtype=np.float32)
