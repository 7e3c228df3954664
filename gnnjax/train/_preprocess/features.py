"""Encoding and scaling a graph's node and edge features."""

import logging
import math
from typing import Any

import jax
import jraph
import numpy as np

from gnnjax._arrays import Tensor, are_weights, check_array, check_rows, check_weights
from gnnjax._memory import check_fits
from gnnjax.data._types import Types, stack_columns, stack_diagonally
from gnnjax.graph import check, count_edges
from gnnjax.graph._sparse import as_stored, to_matrix
from gnnjax.train._preprocess.options import PreprocessOptions
from gnnjax.train._preprocess.scaling import (
    STATISTICS,
    ColumnStatistics,
    Features,
    measure_columns,
    measure_weights,
    normalize_rows,
    scale_columns,
)

# All that is measured, under the names that a saved run has for it:
#   "scale", "shift", ...           the `ColumnStatistics` of the nodes' features
#   "edges_scale", ...              those of the edges' features or weights
#   "block0_scale", ...             those of each node type's features, in a heterogeneous graph
#   "nodes_type_0", "edges_type_0"  the values that each column of integers had
Scaling = dict[str, np.ndarray]

_TABLE_OPTIONS = (
    "encode_features",
    "normalize_features",
    "standardize_features",
    "eigenvectors",
    "walk_steps",
    "identities",
    "structure",
    "smoothing_hops",
    "label_hops",
)
_logger = logging.getLogger("gnnjax")


def count_features(graph: jraph.GraphsTuple) -> int:
    """Checks a graph, and returns the width of its nodes' features: the size of their last axis."""
    check(graph)
    if _is_integer(graph.nodes) and graph.nodes.ndim == 1:
        return 1
    if len(getattr(graph.nodes, "shape", ())) > 2:
        check_rows("graph.nodes", graph.nodes, "real", N=None)
    else:
        check_array("graph.nodes", graph.nodes, "real", N=None, F=None)
    return graph.nodes.shape[-1]


def check_table_if_needed(options: PreprocessOptions, graph: jraph.GraphsTuple) -> None:
    """Refuses node features of more than two axes if an option works on a table's columns."""
    shape = list(graph.nodes.shape)
    if len(shape) <= 2:
        return
    for name in _TABLE_OPTIONS:
        if getattr(options, name):
            raise ValueError(f"graph.nodes must have shape [N, F] for {name}, got {shape}")


def fit_scaling(
    options: PreprocessOptions,
    graph: jraph.GraphsTuple,
    node_mask: np.ndarray,
    edge_mask: np.ndarray,
    types: Types | None,
) -> Scaling:
    """Measures the features of the nodes and the edges in the two masks, and of no others."""
    of_nodes = _measure_nodes(options, graph.nodes, node_mask, types)
    of_edges = _measure_edges(options, graph.edges, edge_mask)
    return of_nodes | of_edges


def apply_scaling(
    options: PreprocessOptions,
    graph: jraph.GraphsTuple,
    scaling: Scaling,
    types: Types | None,
    edge_types: Tensor | None,
) -> jraph.GraphsTuple:
    """Returns the graph with its features encoded and scaled, as the model is to see them."""
    graph = graph._replace(edges=_scale_edges(options, graph.edges, scaling))
    if not options.keep_edges:
        graph = remove_edges(graph)
    if types is not None and options.use_edges and options.encode_features:
        one_hot = np.eye(len(types.edges), dtype=np.float32)[edge_types]
        columns = [] if graph.edges is None else [graph.edges]
        columns.append(one_hot[: count_edges(graph)])
        graph = graph._replace(edges=np.column_stack(columns))
    return graph._replace(nodes=_scale_nodes(options, graph.nodes, scaling, types))


def _measure_nodes(
    options: PreprocessOptions, nodes: Features, is_training: np.ndarray, types: Types | None
) -> Scaling:
    """Measures the nodes' features in the rows `is_training`.

    It returns integer features' categories if `options.encode_features`, other features' column
    statistics if `options.standardize_features`, and otherwise {}. With `types`, each node type is
    measured on its own rows, under keys such as "block0_scale".
    """
    if _is_integer(nodes):
        return _list_categories("nodes", nodes, is_training) if options.encode_features else {}
    if not options.standardize_features:
        return {}
    if types is None:
        return measure_columns(nodes, is_training)
    scaling: Scaling = {}
    masks = [is_training[types.rows(name)] for name in types.nodes]
    masks.append(np.ones(len(is_training), bool))  # for the encodings, which all the types have
    for index, block in enumerate(_split_by_type(nodes, types)):
        statistics = measure_columns(block, masks[index])
        scaling |= _add_prefix(f"block{index}_", statistics)
    return scaling


def _measure_edges(options: PreprocessOptions, edges: Tensor, is_training: np.ndarray) -> Scaling:
    """Measures the edges' weights or features in the training rows, if the model reads them.

    It returns the statistics of weights or floats under keys such as "edges_scale", the categories
    of integers under keys such as "edges_type_0", or {} if nothing is to be changed.
    """
    if options.edge_weights and are_weights(edges):
        statistics = measure_weights(np.asarray(edges)[is_training])
        if statistics:
            median = statistics["scale"][0]
            _logger.warning(f"the edge weights were divided by their median, {median:.3g}")
        return _add_prefix("edges_", statistics)
    if not options.use_edges:
        return {}
    if _is_integer(edges):
        return _list_categories("edges", edges, is_training)
    if options.standardize_features and np.size(edges) > 1:
        return _add_prefix(
            "edges_", measure_columns(np.reshape(edges, (len(edges), -1)), is_training)
        )
    return {}


def _scale_nodes(
    options: PreprocessOptions, nodes: Features, scaling: Scaling, types: Types | None
) -> Features:
    """Applies the measured scaling to the nodes' features.

    Integers become one-hot if `scaling` lists their categories, and are otherwise returned as they
    are. With `options.normalize_features`, the rows are normalized last.
    """
    nodes = _encode_categories("nodes", nodes, scaling)
    if types is not None:
        blocks = []
        for index, block in enumerate(_split_by_type(nodes, types)):
            statistics = _get_statistics(scaling, f"block{index}_")
            blocks.append(to_matrix(scale_columns(block, statistics, keep_storage=True)))
        *of_types, encodings = blocks
        nodes = as_stored(stack_columns(stack_diagonally(of_types), encodings))
    if _is_integer(nodes):
        return nodes  # for a model that embeds them itself
    # A heterogeneous graph has no such statistics, so for it this only chooses the storage.
    statistics = _get_statistics(scaling, "")
    nodes = scale_columns(nodes, statistics, keep_storage=not options.encode_features)
    if options.normalize_features:
        nodes = normalize_rows(nodes)
    return nodes


def _scale_edges(
    options: PreprocessOptions, edges: Tensor | None, scaling: Scaling
) -> Tensor | None:
    """Scales the edges' features, or drops them if the model cannot use them.

    It returns None if `edges` is None, or, with a warning, if the model takes weights and these are
    not weights. Integers become one-hot if `scaling` lists their categories.
    """
    edges = _encode_categories("edges", edges, scaling)
    if edges is None:
        return None
    if options.edge_weights:
        if not are_weights(edges):
            _logger.warning(
                f"{options.model_name} takes edge weights, and ignores these edge features"
            )
            return None
        check_weights(edges, options.model_name)
    statistics = _get_statistics(scaling, "edges_")
    if not statistics:
        return edges
    table = np.reshape(np.asarray(edges), (len(edges), math.prod(edges.shape[1:])))
    scaled = scale_columns(table, statistics, keep_storage=True)
    return np.reshape(np.asarray(scaled), edges.shape)


def remove_edges(graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
    """Returns the graph with its nodes alone."""
    no_nodes = np.zeros(0, np.int32)
    edges = jax.tree.map(lambda table: table[:0], graph.edges)
    return graph._replace(
        edges=edges, senders=no_nodes, receivers=no_nodes, n_edge=0 * graph.n_edge
    )


def _split_by_type(nodes: Features, types: Types) -> list[Features]:
    """Splits a heterogeneous graph's features into a block for each node type, and one more.

    A type's block is its own columns in its own rows. The last block is any columns after those.
    """
    matrix = to_matrix(nodes)
    blocks = []
    end = 0
    for name in types.nodes:
        rows = types.rows(name)
        columns = types.columns(name)
        end = columns.stop + 1  # with the column of ones that follows the type's features
        blocks.append(as_stored(matrix[rows.start : rows.stop, columns.start : end]))
    return [*blocks, as_stored(matrix[:, end:])]


def _add_prefix(prefix: str, statistics: ColumnStatistics) -> Scaling:
    """Renames one table's statistics, to keep them apart from other tables' in a `Scaling`."""
    return {prefix + name: values for name, values in statistics.items()}


def _get_statistics(scaling: Scaling, prefix: str) -> ColumnStatistics:
    """Returns the statistics of the table that has this prefix. It undoes `_add_prefix`."""
    return {name: scaling[prefix + name] for name in STATISTICS if prefix + name in scaling}


def _is_integer(table: object) -> bool:
    """Tells whether features are an array of integers, which stand for categories."""
    return isinstance(table, Tensor) and np.issubdtype(table.dtype, np.integer)


def _list_categories(name: str, table: Any, is_training: np.ndarray) -> Scaling:
    """Returns each integer column's distinct values in the training rows, as "NAME_type_INDEX".

    `name` is "nodes" or "edges", so a key is such as "nodes_type_0". Each value is a sorted array.
    """
    columns = np.atleast_2d(np.asarray(table).T)
    return {
        f"{name}_type_{index}": np.unique(column[is_training])
        for index, column in enumerate(columns)
    }


def _encode_categories(name: str, table: Any, scaling: Scaling) -> Any:
    """Makes the "nodes" or "edges" one-hot, if training listed their categories.

    `name` says which of the two `table` holds. The result is float32, with the columns' encodings
    side by side and zeros for an unseen value. With no categories, `table` is returned as it is.
    """
    num_columns = sum(key.startswith(f"{name}_type_") for key in scaling)
    if num_columns == 0:
        return table
    columns = np.atleast_2d(np.asarray(table).T) if _is_integer(table) else ()
    if len(columns) != num_columns:
        raise ValueError(
            f"graph.{name} must hold integer categories in {num_columns} column(s), as in training"
        )
    blocks = []
    for index, column in enumerate(columns):
        known = scaling[f"{name}_type_{index}"]
        check_fits(f"a one-hot encoding of graph.{name}", 5 * len(column) * len(known))
        blocks.append(column[:, None] == known)
        new = np.setdiff1d(column, known)
        if len(new):
            _logger.warning(f"graph.{name}: the categories {new} are new, so they count as missing")
    return np.hstack(blocks, dtype=np.float32)
