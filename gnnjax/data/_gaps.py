"""Imputing missing feature values in a graph-level data set."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jraph
import numpy as np

from gnnjax.data._dataset import Dataset
from gnnjax.data._schema import Column, Schema
from gnnjax.graph._sparse import as_stored, dense, is_sparse, to_matrix


def fill_gaps_from_training(dataset: Dataset) -> Dataset:
    """Returns the data set with missing values replaced by the means of the training graphs.

    This keeps held-out graphs from leaking into them. A data set that is not graph-level is
    returned unchanged.
    """
    graph = dataset.graph
    schema = dataset.schema
    if dataset.of != "graphs" or schema is None or not any(x.flagged for x in schema.all_columns):
        return dataset
    node_columns = _refit_columns(
        graph.nodes,
        schema.columns + schema.file_columns,
        np.repeat(dataset.train_mask, graph.n_node),
    )
    edge_columns = _refit_columns(
        graph.edges, schema.edge_columns, np.repeat(dataset.train_mask, graph.n_edge)
    )
    schema = dataclasses.replace(
        schema,
        columns=node_columns[: len(schema.columns)],
        file_columns=node_columns[len(schema.columns) :],
        edge_columns=edge_columns,
    )
    return dataclasses.replace(dataset, graph=fill_gaps(graph, schema), schema=schema)


def fill_gaps(graph: jraph.GraphsTuple, schema: Schema) -> jraph.GraphsTuple:
    """Imputes this schema's means in a graph that was read with an equal schema."""
    nodes = _fill_table(graph.nodes, schema.columns + schema.file_columns)
    edges = _fill_table(graph.edges, schema.edge_columns)
    return graph._replace(nodes=nodes, edges=edges)


def _refit_columns(
    table: Any, columns: Sequence[Column], is_training: np.ndarray
) -> tuple[Column, ...]:
    """Returns the columns, with a new `fill` for each that has gaps: its training rows' mean.

    The mean is of the known values in `table`, in the rows of the mask `is_training`. If there are
    none, the `fill` is the column's origin, or 0. Other columns are returned as they are.
    """
    refitted = list(columns)
    for index, place in _find_flagged(columns):
        values, is_missing = dense(to_matrix(table)[:, [place, place + 1]]).T
        known = values[is_training & (is_missing == 0)].astype(np.float64)
        mean = float(known.mean()) if len(known) else 0.0
        # The features are stored less their origin, and `fill` is not.
        fill = sum(columns[index].origins) + mean
        refitted[index] = dataclasses.replace(columns[index], fill=fill)
    return tuple(refitted)


def _fill_table(table: Any, columns: Sequence[Column]) -> Any:
    """Returns a copy of the features, dense or sparse, with each column's `fill` in its gaps.

    A gap is a row in which the column's flag is set. If no column has a flag, the result is `table`
    itself.
    """
    flagged = _find_flagged(columns)
    if not flagged:
        return table
    if is_sparse(table):
        matrix = to_matrix(table).tolil()  # the format in which new entries are cheap
    else:
        matrix = np.array(table)
    for index, place in flagged:
        gaps = np.flatnonzero(dense(matrix[:, [place + 1]]))
        matrix[gaps, place] = columns[index].fill - sum(columns[index].origins)
    return as_stored(matrix)


def _find_flagged(columns: Sequence[Column]) -> list[tuple[int, int]]:
    """Returns, for each column that flags its gaps, its index and its place among the features.

    The flag is the feature just after that place.
    """
    flagged = []
    place = 0
    for index, column in enumerate(columns):
        if column.flagged:
            flagged.append((index, place))
        place += column.num_features
    return flagged
