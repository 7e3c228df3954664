"""Views: further columns of features that describe a node's place in the graph.

They are added after the nodes' own features have been scaled, so that no statistic of a label
reaches a node by way of the scaling.
"""

import jraph
import numpy as np

from gnnjax._arrays import is_float
from gnnjax.data import Dataset
from gnnjax.data._types import stack_columns
from gnnjax.graph._sparse import as_stored, to_matrix
from gnnjax.graph._structure import adjacency
from gnnjax.train._preprocess.labels import describe_nearby_labels, fit_labels
from gnnjax.train._preprocess.options import PreprocessOptions
from gnnjax.train._preprocess.smoothing import fit_components, smooth_components
from gnnjax.train._preprocess.structure import describe_structure

# What `fit_components` and `fit_labels` return, and the structure's "structure_shift" and
# "structure_scale".
Views = dict[str, np.ndarray]


def fit_views(
    options: PreprocessOptions, graph: jraph.GraphsTuple, dataset: Dataset, is_measured: np.ndarray
) -> tuple[Views, jraph.GraphsTuple]:
    """Measures what the views need, and returns that with the graph that has them.

    `graph` is the data set's with its features scaled. Only its nodes `is_measured` are measured.
    """
    views: Views = {}
    if not options.has_views:
        return views, graph
    _check_features(graph)
    structure = None
    if options.structure:
        structure = describe_structure(graph, adjacency(graph))
        deviations = structure[is_measured].std(axis=0, dtype=np.float64)
        views["structure_shift"] = structure[is_measured].mean(axis=0, dtype=np.float64)
        views["structure_scale"] = np.where(deviations > 1e-6, deviations, 1)
    if options.smoothing_hops:
        views |= fit_components(to_matrix(graph.nodes)[is_measured], options.components)
    if options.label_hops:
        views |= fit_labels(options, dataset)
    return views, add_views(options, graph, dataset, views, structure)


def add_views(
    options: PreprocessOptions,
    graph: jraph.GraphsTuple,
    data: Dataset | jraph.GraphsTuple,
    views: Views,
    structure: np.ndarray | None = None,
) -> jraph.GraphsTuple:
    """Returns the graph with the views after its scaled features, or in their place.

    `data` supplies the ids and the labels. `structure` is the graph's, if that is at hand.
    """
    if not options.has_views:
        return graph
    _check_features(graph)
    matrix = adjacency(graph)
    features = to_matrix(graph.nodes)
    columns = [features] if options.keep_features else []
    if options.structure:
        if structure is None:
            structure = describe_structure(graph, matrix)
        columns.append((structure - views["structure_shift"]) / views["structure_scale"])
    if options.smoothing_hops:
        columns += smooth_components(features, matrix, views, options.smoothing_hops)
    if options.label_hops:
        columns.append(describe_nearby_labels(options, data, matrix, views))
    table = stack_columns(*(block.astype(features.dtype, copy=False) for block in columns))
    nodes = as_stored(table).astype(graph.nodes.dtype)
    return graph._replace(nodes=nodes)


def _check_features(graph: jraph.GraphsTuple) -> None:
    """Refuses features that are not floating-point, which no view can stand beside."""
    if not is_float(graph.nodes):
        raise ValueError(
            "structure, smoothing_hops and label_hops need floating-point node features"
        )
