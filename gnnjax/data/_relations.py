"""Building a heterogeneous graph from each type's nodes and each relation's edges."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gnnjax._arrays import check_array, check_choice
from gnnjax.data._dataset import Dataset, has_no_features
from gnnjax.data._graphs import as_labels, naming_errors
from gnnjax.data._splits import make_default_masks, replace_masks
from gnnjax.data._types import Relation, Types, stack_columns, stack_diagonally
from gnnjax.graph._build import make_graph, make_relation
from gnnjax.graph._pairs import matrix_of
from gnnjax.graph._sparse import as_stored, to_matrix

# What an edge has in one of these inputs, if its relation does not say.
_UNKNOWN = {"edge_time": np.nan, "edge_split": -1, "edge_label": np.nan}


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
    """Builds a data set for a heterogeneous graph from its node types and relations.

    A relation is a triple `(sender type, name, receiver type)`, like an edge type in PyG. Below,
    `N` is the number of nodes of one type and `E` the number of edges of one relation.

    Args:
        nodes: A dict from node type to its features `[N, F]`, as a dense array or a SciPy sparse
            matrix. For a type without features, give its number of nodes.
        edges: A dict from relation to its senders and receivers, as two arrays `[E]` or one array
            `[2, E]`. Node indices count from 0 within each type.
        labels: A dict from one node type to its labels: class indices `[N]`, or zeros and ones
            `[N, C]` for multi-label classification. A missing label is -1 or NaN. The labelled
            nodes are split 60/20/20 into training, validation and test sets.
        regression: Whether the labels are regression targets, `[N]` or `[N, T]`, with NaN for a
            missing value.
        node_ids: A dict from node type to the distinct ids of its nodes. A type that is left out
            uses the indices within that type.
        weights: A dict from relation to its edge weights `[E]` or edge features `[E, Fe]`, which
            become `graph.edges`. If all the arrays are weights, other relations get weight 1.
            Otherwise each array gets its own columns, which are 0 for the other relations.
        inputs: Extra arrays for `dataset.inputs`, as `{name: {node type: array}}` with one row per
            node. If the name starts with `edge`, use `{name: {relation: array}}` with one row per
            edge. Types and relations that are left out get zeros, except for NaN in `"edge_time"`
            and `"edge_label"`, and -1 in `"edge_split"`. `split_links` reads `"edge_time"` and
            `"edge_split"`.
        directed: If True, no edges are added. If False, each relation between two different node
            types gets a reverse relation named `rev_NAME`, unless an existing relation has that
            name or exactly the reversed edges. A relation within one node type is always kept as
            given.

    Returns:
        A node-level data set with one graph that holds all the types, laid out as `Types`
        describes. Its `types` names the node types and relations, and its `inputs` include
        `"node_types"` and `"edge_types"`.

    Raises:
        TypeError: If a relation is not a triple, or if an argument is not a dict.
        ValueError: If a node type or a relation is unknown, if a node index is out of range, if an
            array has the wrong shape, or if more than one node type has labels.

    Examples:
        >>> shop = gnnjax.data.from_relations(
        ...     {"user": 2, "item": np.eye(3)}, {("user", "buys", "item"): ([0, 1], [2, 2])})
        >>> print(shop.graph.senders, shop.inputs["edge_types"], shop.inputs["node_types"])
        [0 1 4 4] [0 0 1 1] [0 0 1 1 1]
    """
    # Not `labels or {}`: an array that is given by mistake must reach the check of names.
    labels = {} if labels is None else labels
    node_ids = {} if node_ids is None else node_ids
    weights = {} if weights is None else weights
    inputs = inputs or {}
    blocks = {name: _as_feature_matrix(name, given) for name, given in nodes.items()}
    counts = {name: block.shape[0] for name, block in blocks.items()}
    _check_types_and_relations(nodes, edges, labels, node_ids, weights, inputs)
    widths = tuple(block.shape[1] for block in blocks.values())
    types = Types(tuple(counts), tuple(counts.values()), widths, edges=())

    pairs = {relation: _as_pairs(relation, ends, types) for relation, ends in edges.items()}
    node_blocks = list(counts.items())
    edge_blocks = [(relation, len(own)) for relation, own in pairs.items()]
    if not directed:
        for relation in _find_one_way_relations(pairs, sum(types.counts)):
            pairs[_name_reverse(relation)] = pairs[relation][:, ::-1]
            # Under the original's name, so that the reverse gets its weights and inputs.
            edge_blocks.append((relation, len(pairs[relation])))

    no_pairs = np.zeros((0, 2), np.int32)  # so that a graph with no relations joins too
    all_pairs = np.concatenate([no_pairs, *pairs.values()])
    senders, receivers = all_pairs.T
    features = _place_features(list(blocks.values()))
    graph = make_graph(features, senders, receivers, weights=_stack_weights(weights, edge_blocks))
    stacked_inputs = {}
    for name, given in inputs.items():
        own_blocks = edge_blocks if name.startswith("edge") else node_blocks
        stacked_inputs[name] = _stack_rows(name, given, own_blocks, _UNKNOWN.get(name, 0))
    edge_types = np.repeat(range(len(pairs)), [count for _, count in edge_blocks])

    regression = regression and bool(labels)
    all_labels = _stack_labels(labels, counts, regression)
    return Dataset(
        graph,
        all_labels,
        *make_default_masks(all_labels, "nodes", regression),
        regression=regression,
        node_ids=_list_node_ids(node_ids, counts),
        types=dataclasses.replace(types, edges=tuple(pairs)),
        inputs=stacked_inputs | _make_type_inputs(types.counts, edge_types),
    )


def set_split_of_type(dataset: Dataset, rows: range, masks: Sequence[Any]) -> Dataset:
    """Returns the data set split by three masks of the nodes in `rows`. Others are in no split."""
    padding = (rows.start, len(dataset.labels) - rows.stop)
    return replace_masks(dataset, [np.pad(mask, padding) for mask in masks])


def make_bipartite(dataset: Dataset, first: int) -> Dataset:
    """Returns the data set with its `first` nodes of the type "left", and the rest "right"."""
    graph = dataset.graph
    names = ("left", "right")
    matrix = to_matrix(graph.nodes)
    if has_no_features(graph):
        matrix = matrix[:, :0]
    num_nodes, width = matrix.shape

    # An edge's code has its sender's side as the high bit, and its receiver's as the low one.
    codes = 2 * (graph.senders >= first) + (graph.receivers >= first)
    distinct_codes, edge_types = np.unique(codes, return_inverse=True)
    relations = tuple((names[code // 2], "to", names[code % 2]) for code in distinct_codes)
    types = Types(names, (first, num_nodes - first), (width, width), relations)
    nodes = as_stored(_place_features([matrix[:first], matrix[first:]]))
    inputs = dataset.inputs | _make_type_inputs(types.counts, edge_types)
    return dataclasses.replace(
        dataset, graph=graph._replace(nodes=nodes), types=types, inputs=inputs
    )


def _check_types_and_relations(
    nodes: Mapping,
    edges: Mapping,
    labels: Mapping,
    node_ids: Mapping,
    weights: Mapping,
    inputs: Mapping,
) -> None:
    """Rejects arguments of `from_relations` that name an unknown type or relation.

    It also rejects a relation that is not a triple, labels for more than one type, and anything but
    a mapping where one is needed. `labels` and `node_ids` are by type, and `weights` by relation.
    Each of `inputs` is by relation if its name starts with "edge", and otherwise by type.
    """
    by_type = [labels, node_ids]
    by_relation = [weights]
    for relation in edges:
        if not (isinstance(relation, tuple) and len(relation) == 3):
            raise TypeError(
                f"a relation must be a triple (sender type, name, receiver type), got {relation!r}"
            )
        by_type.append(dict.fromkeys([relation[0], relation[2]]))
    for name, given in inputs.items():
        if name.startswith("edge"):
            by_relation.append(given)
        else:
            by_type.append(given)

    for given in by_type + by_relation:
        if not isinstance(given, Mapping):
            raise TypeError(
                "labels, node_ids, weights and each entry of inputs must be a dict keyed by node "
                f"type or by relation, got {type(given).__name__}"
            )
    for given in by_type:
        for name in given:
            check_choice("node type", name, list(nodes))
    for given in by_relation:
        for relation in given:
            if relation not in edges:
                raise ValueError(f"unknown relation {relation!r}; choose from {list(edges)}")
    if len(labels) > 1:
        raise ValueError(f"only one node type can have labels, but {list(labels)} have them")


def _as_feature_matrix(name: str, given: Any) -> Any:
    """Returns the checked features [N, F] of the node type `name`, dense or SciPy's.

    If `given` is a number of nodes, the matrix has that many rows and no columns. Errors name the
    type.
    """
    if isinstance(given, numbers.Integral):
        given = np.zeros((int(given), 0), np.float32)
    with naming_errors(f"the type {name!r}"):
        nodes = make_graph(given, [], []).nodes
        check_array("nodes", nodes, "floating-point", N=None, F=None)
    return to_matrix(nodes)


def _as_pairs(relation: Relation, ends: Any, types: Types) -> np.ndarray:
    """Returns a relation's edges as pairs [E, 2] of indices among the nodes of all types.

    `ends` must be the senders and the receivers, each counted from 0 within its type. Anything
    else, or an index out of range, raises an error that names the relation.
    """
    senders = types.rows(relation[0])
    receivers = types.rows(relation[2])
    with naming_errors(f"the relation {relation!r}"):
        if len(ends) != 2:
            raise ValueError("give the senders and the receivers, as two arrays or one [2, E]")
        graph = make_relation(*ends, num_senders=len(senders), num_receivers=len(receivers))
    return np.stack([graph.senders + senders.start, graph.receivers + receivers.start], axis=1)


def _name_reverse(relation: Relation) -> Relation:
    """Returns the relation that runs the other way: (a, name, b) gives (b, "rev_name", a)."""
    senders, name, receivers = relation
    return receivers, f"rev_{name}", senders


def _find_one_way_relations(pairs: Mapping[Relation, np.ndarray], num_nodes: int) -> list[Relation]:
    """Returns the relations between two different types that have no reverse yet.

    (a, name, b) has a reverse if (b, "rev_" + name, a) exists, whatever its edges, or if a relation
    from b to a has exactly its pairs reversed.
    """

    def has_reverse(relation: Relation) -> bool:
        """Tells whether another relation has its reverse's name, or just its reversed edges."""
        if _name_reverse(relation) in pairs:
            return True  # a new reverse would overwrite that one's edges
        reverse = matrix_of(pairs[relation][:, ::-1], num_nodes)
        for other, other_pairs in pairs.items():
            runs_back = (other[0], other[2]) == (relation[2], relation[0])
            if runs_back and (reverse != matrix_of(other_pairs, num_nodes)).nnz == 0:
                return True
        return False

    between_types = [relation for relation in pairs if relation[0] != relation[2]]
    return [relation for relation in between_types if not has_reverse(relation)]


def _place_features(blocks: list[Any]) -> Any:
    """Returns all nodes' features, in which each type has its own columns and then a 1.

    `blocks` has each type's features. They lie on the diagonal, with zeros elsewhere, and the
    result is sparse if any block is.
    """
    with_ones = [stack_columns(block, np.ones((block.shape[0], 1), np.float32)) for block in blocks]
    return stack_diagonally(with_ones)


def _make_type_inputs(counts: Sequence[int], edge_types: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the int32 inputs "node_types" and "edge_types", by those names.

    The first is made from `counts`, each type's number of nodes, and the second is only cast.
    """
    node_types = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return {"node_types": node_types, "edge_types": edge_types.astype(np.int32)}


def _list_node_ids(node_ids: Mapping[str, Sequence[Any]], counts: Mapping[str, int]) -> tuple:
    """Returns every node's id, type after type. A type with no ids given counts from 0.

    A type's ids must be distinct, and as many as its nodes.
    """
    for name, ids in node_ids.items():
        if not len(ids) == len(set(ids)) == counts[name]:
            raise ValueError(f"node_ids[{name!r}] must list {counts[name]:,} distinct ids")
    all_ids: list[Any] = []
    for name, count in counts.items():
        all_ids.extend(node_ids.get(name, range(count)))
    return tuple(all_ids)


def _stack_labels(
    labels: Mapping[str, Any], counts: Mapping[str, int], regression: bool
) -> np.ndarray:
    """Returns a row of labels for every node, from those of one type or of none.

    The given labels are checked. The other types' nodes get -1, or NaN with `regression`. If
    `labels` is empty, all nodes get -1.
    """
    if not labels:
        return np.full(sum(counts.values()), -1, np.int32)
    ((name, given),) = labels.items()
    own = as_labels(f"labels[{name!r}]", given, counts[name], f"nodes of {name!r}", regression)
    missing = np.nan if regression else -1
    return _stack_rows("labels", {name: own}, list(counts.items()), missing)


def _stack_weights(given: Mapping, blocks: Sequence[tuple[Relation, int]]) -> Any:
    """Returns all edges' weights [E] or features [E, Fe], or None if no relation has any.

    If all that are given are vectors, they are weights, and the other relations get 1. Otherwise
    each given relation has columns of its own, which are 0 in the others' rows. `blocks` has each
    relation and its number of edges, in order, and an array of another length raises an error.
    """
    if all(np.ndim(own) == 1 for own in given.values()):
        return _stack_rows("weights", given, blocks, fill=1)
    # Features mean something else in each relation, so each gets columns of its own.
    columns = []
    for relation, own in given.items():
        width = math.prod(np.shape(own)[1:])  # reshape cannot infer it for an empty relation
        table = np.reshape(own, (len(own), width))
        columns.append(_stack_rows("weights", {relation: table}, blocks, fill=0))
    return np.hstack(columns)


def _stack_rows(name: str, given: Mapping, blocks: Sequence[tuple[Any, int]], fill: float) -> Any:
    """Returns one array with the rows of each type or relation in turn, or None if none has any.

    Args:
        name: What errors call the array.
        given: The rows of some types or relations. Each array must have the length of its run, and
            rows of the same shape as the first array's.
        blocks: For each run of rows in the result, its key in `given` and its length.
        fill: The value in the runs that `given` lacks.
    """
    arrays = {key: np.asarray(rows) for key, rows in given.items()}
    if not arrays:
        return None
    first = next(iter(arrays.values()))
    parts = []
    for key, count in blocks:
        shape = (count, *first.shape[1:])
        part = arrays.get(key)
        if part is None:
            part = np.full(shape, fill, np.result_type(first, fill))
        if part.shape != shape:
            raise ValueError(f"{name}[{key!r}] must have shape {[*shape]}, got {[*part.shape]}")
        parts.append(part)
    return np.concatenate(parts)
