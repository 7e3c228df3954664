"""What stands in for a missing feature in a data set of whole graphs."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jraph
import numpy as np
import scipy.sparse

from gnnjax.data._dataset import Dataset
from gnnjax.data._schema import Column, Schema
from gnnjax.graph._sparse import dense, from_matrix, is_sparse, to_matrix


def filled_from_training(dataset: Dataset) -> Dataset:
    """Fills the gaps with the means of the training graphs, so that no other graph informs them."""
    graph, schema = dataset.graph, dataset.schema
    if dataset.of != "graphs" or schema is None or not any(x.flagged for x in schema.all_columns):
        return dataset
    fills = {}
    for (table, columns), counts in zip(_tables(graph, schema), graph[-2:], strict=True):
        seen = np.repeat(dataset.train_mask, counts)
        for column, place in _flagged(columns):
            values, missing = dense(to_matrix(table)[:, [place, place + 1]]).T
            known = values[seen & (missing == 0)].astype(np.float64)
            fills[id(column)] = sum(column.origins) + (float(known.mean()) if len(known) else 0.0)
    changes: dict[str, Any] = {
        name: tuple(
            dataclasses.replace(x, fill=fills.get(id(x), x.fill)) for x in getattr(schema, name)
        )
        for name in ("columns", "file_columns", "edge_columns")
    }
    schema = dataclasses.replace(schema, **changes)
    return dataclasses.replace(dataset, graph=filled(graph, schema), schema=schema)


def filled(graph: jraph.GraphsTuple, schema: Schema) -> jraph.GraphsTuple:
    """The graph, which was read by an equal schema, with this one's stand-ins in its gaps."""

    def of_table(table: Any, columns: Sequence[Column]) -> Any:
        for column, place in _flagged(columns):
            matrix = to_matrix(table)
            matrix = matrix.tolil() if scipy.sparse.issparse(matrix) else np.array(matrix)
            gaps = np.flatnonzero(dense(matrix[:, [place + 1]]))
            matrix[gaps, place] = column.fill - sum(column.origins)
            table = from_matrix(matrix) if is_sparse(table) else matrix
        return table

    nodes, edges = (of_table(*each) for each in _tables(graph, schema))
    return graph._replace(nodes=nodes, edges=edges)


def _tables(graph: jraph.GraphsTuple, schema: Schema) -> list[tuple[Any, Sequence[Column]]]:
    return [(graph.nodes, schema.columns + schema.file_columns), (graph.edges, schema.edge_columns)]


def _flagged(columns: Sequence[Column]) -> Iterator[tuple[Column, int]]:
    """Those that have gaps, each with the place of its feature. Its flag comes next."""
    places = np.cumsum([0, *(column.num_features for column in columns)])
    return ((x, int(place)) for x, place in zip(columns, places, strict=False) if x.flagged)
