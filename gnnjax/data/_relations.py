"""A typed data set from each type's nodes and each relation's edges."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gnnjax._arrays import check_choice
from gnnjax.data._dataset import Dataset, has_no_features
from gnnjax.data._graphs import as_labels
from gnnjax.data._splits import strata, stratified
from gnnjax.data._types import Relation, Types, joined, side_by_side
from gnnjax.graph._build import make_graph, make_relation
from gnnjax.graph._pairs import matrix_of
from gnnjax.graph._sparse import as_stored, to_matrix

# What an edge has in one of these inputs, if its relation does not say.
_UNKNOWN = {"edge_time": np.nan, "edge_split": -1}


def from_relations(
    nodes: Mapping[str, Any],
    edges: Mapping[Relation, Any],
    *,
    labels: Mapping[str, Any] | None = None,
    regression: bool = False,
    node_ids: Mapping[str, Sequence[Any]] | None = None,
    weights: Mapping[Relation, Any] | None = None,
    inputs: Mapping[str, Mapping[Any, Any]] | None = None,
    directed: bool = False,
) -> Dataset:
    """A data set with several types of node and edge in one graph, laid out as `Types` says.

    Args:
        nodes: For each type, its features [N, F], dense or SciPy's; or else its number of nodes.
        edges: For each (senders' type, name, receivers' type), the senders and the receivers. Each
            counts from 0 within its type.
        labels: For one type, a row for each of its nodes. They are split 60/20/20.
        regression: The labels are numbers to predict.
        node_ids: For any type, its nodes' names. By default their indices within it.
        weights: For any relation, weights [E], which are 1 in the others; or features [E, Fe].
        inputs: By name, a row for each node of some types or, if the name begins with "edge", for
            each edge of some relations. The others get zeros. `split_links` reads "edge_time".
        directed: Add no edges. Otherwise a relation between two types also runs back, as
            "rev_NAME", unless another relation is its reverse.

    Examples:
        >>> shop = gnnjax.data.from_relations(
        ...     {"user": 2, "item": np.eye(3)}, {("user", "buys", "item"): ([0, 1], [2, 2])})
        >>> print(shop.graph.senders, shop.inputs["edge_types"], shop.inputs["node_types"])
        [0 1 4 4] [0 0 1 1] [0 0 1 1 1]
    """
    labels, node_ids = {} if labels is None else labels, {} if node_ids is None else node_ids
    weights, inputs = {} if weights is None else weights, inputs or {}
    blocks = {name: _features(name, each) for name, each in nodes.items()}
    counts = {name: block.shape[0] for name, block in blocks.items()}
    _check_names(nodes, edges, [labels, node_ids], [weights], inputs)
    types = Types((*counts,), (*counts.values(),), tuple(x.shape[1] for x in blocks.values()), ())
    pairs = {relation: _pairs(relation, ends, types) for relation, ends in edges.items()}
    origins = {relation: relation for relation in pairs}
    for relation in () if directed else _lacking_a_reverse(pairs, sum(types.counts)):
        origins[back := (relation[2], f"rev_{relation[1]}", relation[0])] = relation
        pairs[back] = pairs[relation][:, ::-1]
    lengths = [(origins[relation], len(each)) for relation, each in pairs.items()]

    ends = np.concatenate([np.zeros((0, 2), np.int32), *pairs.values()]).T
    graph = make_graph(_placed([*blocks.values()]), *ends, weights=_edge_features(weights, lengths))
    rows = {
        name: _stacked(name, each, lengths if name.startswith("edge") else [*counts.items()])
        for name, each in inputs.items()
    }
    y = np.full(graph.n_node[0], -1, np.int32)
    for name, each in labels.items():
        own = as_labels(f"labels[{name!r}]", each, counts[name], f"nodes of {name!r}", regression)
        y = _stacked("labels", {name: own}, [*counts.items()], np.nan if regression else -1)
    for name, ids in node_ids.items():
        if not len(ids) == len(set(ids)) == counts[name]:
            raise ValueError(f"node_ids[{name!r}] must list {counts[name]:,} distinct ids")
    return Dataset(
        graph,
        y,
        *stratified(strata(y, regression and bool(labels))),
        regression=regression and bool(labels),
        node_ids=tuple(x for name in counts for x in node_ids.get(name, range(counts[name]))),
        types=dataclasses.replace(types, edges=(*pairs,)),
        inputs=rows
        | _numbered(types.counts, np.repeat(range(len(pairs)), [n for _, n in lengths])),
    )


def with_split_of(dataset: Dataset, rows: range, masks: Sequence[Any]) -> Dataset:
    """From the three masks of one type's nodes."""
    around = (rows.start, len(dataset.labels) - rows.stop)
    train, val, test = (np.pad(mask, around) for mask in masks)
    return dataclasses.replace(dataset, train_mask=train, val_mask=val, test_mask=test)


def with_two_sides(dataset: Dataset, first: int) -> Dataset:
    """With that many nodes of the type "left", and the rest "right"."""
    graph, names = dataset.graph, ("left", "right")
    matrix = to_matrix(graph.nodes)[:, : 0 if has_no_features(graph) else None]
    kinds, edge_types = np.unique(
        2 * (graph.senders >= first) + (graph.receivers >= first), return_inverse=True
    )
    edges = tuple((names[kind // 2], "to", names[kind % 2]) for kind in kinds)
    types = Types(names, (first, matrix.shape[0] - first), (matrix.shape[1],) * 2, edges)
    nodes = as_stored(_placed([matrix[:first], matrix[first:]]))
    inputs = dataset.inputs | _numbered(types.counts, edge_types)
    return dataclasses.replace(
        dataset, graph=graph._replace(nodes=nodes), types=types, inputs=inputs
    )


def _check_names(
    nodes: Mapping,
    edges: Mapping,
    of_nodes: list[Mapping],
    of_edges: list[Mapping],
    inputs: Mapping,
) -> None:
    for relation in edges:
        if not (isinstance(relation, tuple) and len(relation) == 3):
            raise TypeError(
                f"a relation is (senders' type, name, receivers' type), got {relation!r}"
            )
        of_nodes = [*of_nodes, dict.fromkeys(relation[::2])]
    for name, each in inputs.items():
        (of_edges if name.startswith("edge") else of_nodes).append(each)
    for each in (*of_nodes, *of_edges):
        if not isinstance(each, Mapping):
            raise TypeError(f"a dict by type or by relation is needed, got {type(each).__name__}")
    for name in (name for each in of_nodes for name in each):
        check_choice("node type", name, [*nodes])
    for relation in (relation for each in of_edges for relation in each if relation not in edges):
        raise ValueError(f"unknown relation {relation!r}; choose from {[*edges]}")
    if len(of_nodes[0]) > 1:
        raise ValueError(f"labels are for one type, and {[*of_nodes[0]]} have them")


def _features(name: str, given: Any) -> Any:
    given = np.zeros((given, 0), "f") if isinstance(given, numbers.Integral) else given
    try:
        return to_matrix(make_graph(given, [], []).nodes)
    except (TypeError, ValueError) as error:
        raise type(error)(f"the type {name!r}: {error}") from error


def _pairs(relation: Relation, ends: Any, types: Types) -> np.ndarray:
    """[E, 2], among all the nodes."""
    first, second = map(types.rows, relation[::2])
    try:
        if len(ends) != 2:
            raise ValueError("give the senders and the receivers, as two arrays or one [2, E]")
        graph = make_relation(*ends, num_senders=len(first), num_receivers=len(second))
    except (TypeError, ValueError) as error:
        raise type(error)(f"the relation {relation!r}: {error}") from error
    return np.stack([graph.senders + first.start, graph.receivers + second.start], axis=1)


def _lacking_a_reverse(pairs: Mapping[Relation, np.ndarray], count: int) -> list[Relation]:
    def has_reverse(one: Relation) -> bool:
        back = matrix_of(pairs[one][:, ::-1], count)
        others = (each for relation, each in pairs.items() if relation[::2] == one[::-2])
        return any((back != matrix_of(each, count)).nnz == 0 for each in others)

    return [one for one in pairs if one[0] != one[2] and not has_reverse(one)]


def _placed(blocks: list[Any]) -> Any:
    return side_by_side([joined(x, np.ones((x.shape[0], 1), np.float32)) for x in blocks])


def _numbered(counts: Sequence[int], edge_types: np.ndarray) -> dict[str, np.ndarray]:
    node_types = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return {"node_types": node_types, "edge_types": edge_types.astype(np.int32)}


def _stacked(name: str, given: Mapping, lengths: list[tuple[Any, int]], fill: Any = 0) -> Any:
    """One array with the rows of each type or relation in turn."""
    given = {key: np.asarray(each) for key, each in given.items()}
    if not given:
        return None
    like, fill = next(iter(given.values())), _UNKNOWN.get(name, fill)
    blank = np.full((1, *like.shape[1:]), fill, np.result_type(like, fill))
    parts = [given[key] if key in given else blank.repeat(count, 0) for key, count in lengths]
    for part, (key, count) in zip(parts, lengths, strict=True):
        if part.shape != (wanted := (count, *like.shape[1:])):
            raise ValueError(f"{name}[{key!r}] must have shape {[*wanted]}, got {[*part.shape]}")
    return np.concatenate(parts)


def _edge_features(given: Mapping, lengths: list[tuple[Relation, int]]) -> Any:
    if all(np.ndim(each) == 1 for each in given.values()):
        return _stacked("weights", given, lengths, 1)
    tables = {key: np.reshape(each, (len(each), -1)) for key, each in given.items()}
    return np.hstack([_stacked("weights", {key: x}, lengths) for key, x in tables.items()])
