"""A networkx graph, with its attributes as a table."""

from typing import Any

import numpy as np

from gnnjax.data._columns.features import (
    add_degrees_if_featureless,
    encode_columns,
    infer_columns,
    list_features,
)
from gnnjax.data._columns.labels import read_labels
from gnnjax.data._dataset import Dataset
from gnnjax.data._file import report
from gnnjax.data._formats.table import Table
from gnnjax.data._schema import Column, Schema
from gnnjax.data._splits import make_default_masks
from gnnjax.graph._build import make_graph


def read_networkx(
    source: Any, features: list[str], label: str | None, weight: str | None, schema: Schema | None
) -> Dataset:
    """Returns the data set of a networkx graph, as `convert.from_networkx` describes."""
    if not hasattr(source, "is_multigraph"):
        raise TypeError(f"graph must be a networkx graph, got {type(source).__name__}")
    keys = tuple(source)
    notes: list[str] = []
    if schema is not None:
        features = _match_features(source, features, schema)
    cells = {name: _flatten(keys, name, _get_attribute(source, name)) for name in features}
    table = Table.of("the graph's nodes", cells, notes)
    columns = _plan_columns(table, schema)

    senders, receivers, weights = _list_edges(source, weight)
    if columns:
        matrix = encode_columns(table, columns)
    else:
        matrix = np.zeros((len(keys), 0), np.float32)
    graph = make_graph(matrix, senders, receivers, weights=weights)
    graph = add_degrees_if_featureless(graph, notes)

    labels, class_names = _read_classes(source, label, table.name, notes)
    if schema is None and columns:
        schema = Schema(columns)
    return Dataset(
        graph,
        labels,
        *make_default_masks(labels),
        node_ids=keys,
        class_names=class_names,
        schema=schema,
        **report(notes, list_features(table, columns)),
    )


def _match_features(source: Any, features: list[str], schema: Schema) -> list[str]:
    """Returns the attributes that make the features of an earlier `schema`, in their order."""
    known = [column.name for column in schema.columns]
    vectors = [name for name in features if any(map(np.ndim, _get_attribute(source, name)))]
    if any(str(name) not in known for name in vectors):
        # A schema of the first release lacks the vectors, so only `features` has their places.
        return [name for name in features if str(name) in known or name in vectors]
    # An attribute's key may be no string, and a schema has only its text.
    by_text = {str(name): name for name in features}
    return [by_text.get(name, name) for name in known]


def _plan_columns(table: Table, schema: Schema | None) -> tuple[Column, ...]:
    """Returns how the table's columns become features: as in `schema`, or else as inferred."""
    known = {}
    if schema is not None:
        known = {column.name: column for column in schema.columns}
    new = {position: None for position, name in enumerate(table.names) if name not in known}
    for choice in infer_columns(table, new).values():
        if choice.column is not None:
            known[choice.column.name] = choice.column
    return tuple(known[name] for name in table.names if name in known)


def _list_edges(source: Any, weight: str | None) -> tuple[list[int], list[int], list[Any] | None]:
    """Returns the senders, the receivers, and the weights or None if no edge has one."""
    index = {key: place for place, key in enumerate(source)}
    edges = [(index[a], index[b], about.get(weight)) for a, b, about in source.edges(data=True)]
    if not source.is_directed():
        edges += [(b, a, value) for a, b, value in edges if a != b]
    senders = [sender for sender, _, _ in edges]
    receivers = [receiver for _, receiver, _ in edges]
    if all(value is None for _, _, value in edges):
        return senders, receivers, None
    return senders, receivers, [1.0 if value is None else value for _, _, value in edges]


def _read_classes(
    source: Any, label: str | None, table_name: str, notes: list[str]
) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Returns the labels in the attribute `label` and the classes' names. None gives no labels."""
    if label is None:
        return np.full(len(source), -1, np.int32), ()
    values = _get_attribute(source, label)
    values = [sorted(x, key=str) if isinstance(x, set | frozenset) else x for x in values]
    labels, names = read_labels(Table.of(table_name, {label: values}, notes), [0], "", ())
    if labels.ndim > 1:
        return labels, names
    # The table turned the classes into text, so take each one's own value from a node that has it.
    examples = dict(zip(labels.tolist(), values, strict=True))
    return labels, tuple(np.asarray(examples[index]).item() for index in range(len(names)))


def _get_attribute(source: Any, name: str) -> list[Any]:
    """Returns each node's value of an attribute, or None where it has none. Some node must."""
    values = [value for _, value in source.nodes(data=name)]
    if all(value is None for value in values):
        raise ValueError(f"no node has the attribute {name!r}")
    return values


def _flatten(keys: tuple, name: str, values: list[Any]) -> list[Any]:
    """Returns an attribute's values, with arrays of any one shape as vectors.

    `keys` are the nodes', and `name` is the attribute's, for the error if the shapes differ.
    """
    shape = next((np.shape(value) for value in values if np.ndim(value)), ())
    for key, value in zip(keys, values, strict=True):
        if np.shape(value) != shape:
            raise ValueError(
                f"node {key!r} has {name}={value!r}, and others have shape {list(shape)}"
            )
    if not shape:
        return values
    return list(np.asarray(values, np.float64).reshape(len(keys), -1))
