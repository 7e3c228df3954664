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
from gnnjax.data._file import listed, report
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
    elif not features:
        _note_unused_attributes(source, label, notes)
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


def _note_unused_attributes(source: Any, label: str | None, notes: list[str]) -> None:
    """Adds a note that names the node attributes, if any, that could have been features."""
    names: set[str] = set()
    for _, attributes in source.nodes(data=True):
        names.update(str(name) for name in attributes if name != label)
    if names:
        notes.append(
            f"the node attributes {listed(sorted(names))} are not used; to use any, list it in "
            "features"
        )


def _match_features(source: Any, features: list[str], schema: Schema) -> list[str]:
    """Returns the node attributes to read, so that the features are those of an earlier `schema`.

    They are the schema's columns in its order, whether or not `features` lists them. But if
    `features` has a vector that the schema lacks, they are its vectors and those of its others that
    the schema has, in the order of `features`. One of `features` that no node has raises an error.
    """
    known = [column.name for column in schema.columns]
    vectors = [name for name in features if any(map(np.ndim, _get_attribute(source, name)))]
    if any(str(name) not in known for name in vectors):
        # A schema of the first release lacks the vectors, so only `features` has their places.
        return [name for name in features if str(name) in known or name in vectors]
    # An attribute's key may be no string, and a schema has only its text.
    by_text = {str(name): name for name in features}
    return [by_text.get(name, name) for name in known]


def _plan_columns(table: Table, schema: Schema | None) -> tuple[Column, ...]:
    """Returns how the table's columns become features, in the table's order.

    Each column is treated as `schema` says if the schema has its name, and is otherwise inferred.
    One that inference finds no use for is left out. What is inferred may add to the table's notes.
    """
    by_name = {}
    if schema is not None:
        by_name = {column.name: column for column in schema.columns}
    new = [position for position, name in enumerate(table.names) if name not in by_name]
    stated_kinds = dict.fromkeys(new)  # none is stated, so each is inferred
    for choice in infer_columns(table, stated_kinds).values():
        if choice.column is not None:
            by_name[choice.column.name] = choice.column
    return tuple(by_name[name] for name in table.names if name in by_name)


def _list_edges(source: Any, weight: str | None) -> tuple[list[int], list[int], list[Any] | None]:
    """Returns a networkx graph's senders and receivers as node indices, and the edges' weights.

    An undirected edge is listed both ways, unless it is a self-loop. The weights are the attribute
    `weight`, with 1 for an edge that lacks it, or are None if all edges lack it.
    """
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
    """Returns the labels in the node attribute `label`, and the classes' names.

    A node without it gets -1, as all do if `label` is None, and an attribute that no node has
    raises an error. Sets or lists give multi-label data. With one label per node, the names are the
    attribute's own values and not their text. Any remarks are appended to `notes`.
    """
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
    """Returns each node's value of an attribute, with None for a node that lacks it.

    An attribute that no node has raises an error.
    """
    values = [value for _, value in source.nodes(data=name)]
    if all(value is None for value in values):
        raise ValueError(f"no node has the attribute {name!r}")
    return values


def _flatten(keys: tuple, name: str, values: list[Any]) -> list[Any]:
    """Returns the nodes' values of an attribute, with each array flattened to a float64 vector.

    Scalars are returned as they are. Values that differ in shape raise an error, as does a missing
    value among arrays. That error names the node by its entry in `keys`, and the attribute by
    `name`.
    """
    shape = next((np.shape(value) for value in values if np.ndim(value)), ())
    for key, value in zip(keys, values, strict=True):
        if np.shape(value) != shape:
            raise ValueError(
                f"node {key!r} has {name}={value!r}, but the values of other nodes have shape "
                f"{list(shape)}"
            )
    if not shape:
        return values
    return list(np.asarray(values, np.float64).reshape(len(keys), -1))
