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
from gnnjax.data._schema import Schema
from gnnjax.data._splits import stratified
from gnnjax.graph._build import make_graph


def read_networkx(
    source: Any, features: list[str], label: str | None, weight: str | None, schema: Schema | None
) -> Dataset:
    if not hasattr(source, "is_multigraph"):
        raise TypeError(f"graph must be a networkx graph, got {type(source).__name__}")
    keys, notes = tuple(source), list[str]()
    known = {column.name: column for column in (schema or Schema()).columns}
    if schema is not None:
        # A schema of the first release lacks the vectors, so only `features` has their places.
        vectors = [x for x in features if any(map(np.ndim, _attribute(source, x)))]
        own = {str(name): name for name in features}
        kept = [name for name in features if str(name) in known or name in vectors]
        features = kept if {*map(str, vectors)} - {*known} else [own.get(x, x) for x in known]
    columns = {name: _flat(keys, name, _attribute(source, name)) for name in features}
    table = Table.of("the graph's nodes", columns, notes)
    new = infer_columns(table, {i: None for i, name in enumerate(table.names) if name not in known})
    known |= {x.column.name: x.column for x in new.values() if x.column is not None}
    plans = tuple(known[name] for name in table.names if name in known)

    index = {key: place for place, key in enumerate(keys)}
    edges = [(index[a], index[b], about.get(weight)) for a, b, about in source.edges(data=True)]
    if not source.is_directed():
        edges += [(b, a, value) for a, b, value in edges if a != b]
    senders, receivers, found = zip(*edges, strict=True) if edges else ((), (), ())
    weights = (
        [1.0 if x is None else x for x in found] if any(x is not None for x in found) else None
    )
    matrix = encode_columns(table, plans) if plans else np.zeros((len(keys), 0), np.float32)
    graph = add_degrees_if_featureless(
        make_graph(matrix, senders, receivers, weights=weights), notes
    )

    labels, names = np.full(len(keys), -1, np.int32), tuple[Any, ...]()
    if label is not None:
        given = _attribute(source, label)
        given = [sorted(x, key=str) if isinstance(x, set | frozenset) else x for x in given]
        labels, names = read_labels(Table.of(table.name, {label: given}, notes), [0], "", ())
        if labels.ndim == 1:
            examples = dict(zip(labels.tolist(), given, strict=True))
            names = tuple(np.asarray(examples[place]).item() for place in range(len(names)))
    schema = schema or (Schema(plans) if plans else None)
    fields: dict[str, Any] = {"node_ids": keys, "class_names": names, "schema": schema}
    return Dataset(
        graph, labels, *stratified(labels), **fields | report(notes, list_features(table, plans))
    )


def _attribute(source: Any, name: str) -> list[Any]:
    values = [value for _, value in source.nodes(data=name)]
    if all(value is None for value in values):
        raise ValueError(f"no node has the attribute {name!r}")
    return values


def _flat(keys: tuple, name: str, values: list[Any]) -> list[Any]:
    """Arrays of any one shape become vectors."""
    shape = next((np.shape(value) for value in values if np.ndim(value)), ())
    for key, value in zip(keys, values, strict=True):
        if np.shape(value) != shape:
            raise ValueError(
                f"node {key!r} has {name}={value!r}, and others have shape {list(shape)}"
            )
    return list(np.asarray(values, np.float64).reshape(len(keys), -1)) if shape else values
