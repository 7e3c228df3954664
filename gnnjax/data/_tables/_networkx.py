"""A networkx graph, with its attributes as a table."""

import logging
from typing import Any

import numpy as np

from gnnjax.data._dataset import Dataset, degree_features
from gnnjax.data._schema import Schema
from gnnjax.data._splits import stratified
from gnnjax.data._tables._columns import encode_columns, plan_columns
from gnnjax.data._tables._labels import read_labels
from gnnjax.data._tables._table import Table, as_column
from gnnjax.graph._build import make_graph


def read_networkx(
    source: Any, features: list[str], label: str | None, weight: str | None
) -> Dataset:
    if not hasattr(source, "is_multigraph"):
        raise TypeError(f"graph must be a networkx graph, got {type(source).__name__}")
    keys, notes = tuple(source), list[str]()
    blocks, columns = [np.zeros((len(keys), 0), np.float32)], []
    for name in features:
        values = _attribute(source, name)
        if any(np.ndim(value) for value in values):
            blocks.append(_vectors(keys, name, values))
        else:
            table = Table("the graph's nodes", [name], [as_column(values)])
            columns += (plans := plan_columns(table, [0], (), notes))
            blocks.append(encode_columns(table, plans, notes))

    index = {key: place for place, key in enumerate(keys)}
    edges = [(index[a], index[b], about.get(weight)) for a, b, about in source.edges(data=True)]
    if not source.is_directed():
        edges += [(b, a, value) for a, b, value in edges if a != b]
    senders, receivers, found = zip(*edges, strict=True) if edges else ((), (), ())
    weights = (
        [1.0 if x is None else x for x in found] if any(x is not None for x in found) else None
    )
    graph = make_graph(np.hstack(blocks), senders, receivers, weights=weights)
    if graph.nodes.shape[1] == 0:
        graph = graph._replace(nodes=degree_features(graph))
        notes.append("there are no features, so each node got 1 and log(1 + its degree)")

    labels, names = np.full(len(keys), -1, np.int32), tuple[Any, ...]()
    if label is not None:
        given = [
            sorted(x, key=str) if isinstance(x, set | frozenset) else x
            for x in _attribute(source, label)
        ]
        labels, names = read_labels(
            Table("the graph's nodes", [label], [as_column(given)]), [0], "", (), notes
        )
        if labels.ndim == 1:
            own = dict(zip(labels.tolist(), given, strict=True))
            names = tuple(np.asarray(own[place]).item() for place in range(len(names)))
    for note in notes:
        logging.getLogger("gnnjax").warning(note)
    train, val, test = stratified(labels)
    schema = Schema(tuple(columns)) if any(column.categories for column in columns) else None
    return Dataset(
        graph,
        labels,
        train,
        val,
        test,
        node_ids=keys,
        class_names=names,
        schema=schema,
        notes=tuple(notes),
    )


def _attribute(source: Any, name: str) -> list[Any]:
    values = [value for _, value in source.nodes(data=name)]
    if all(value is None for value in values):
        raise ValueError(f"no node has the attribute {name!r}")
    return values


def _vectors(keys: tuple, name: str, values: list[Any]) -> np.ndarray:
    shape = next(np.shape(value) for value in values if np.ndim(value))
    for key, value in zip(keys, values, strict=True):
        if np.shape(value) != shape:
            raise ValueError(
                f"node {key!r} has {name}={value!r}, and others have shape {list(shape)}"
            )
    return np.asarray(values, np.float32).reshape(len(keys), -1)
