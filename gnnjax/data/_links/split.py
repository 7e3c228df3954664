"""Making a data set of pairs from a graph's edges."""

from collections.abc import Sequence

import jax
import jraph
import numpy as np

from gnnjax._arrays import check_array, check_count
from gnnjax.data._dataset import Dataset, degree_features
from gnnjax.data._links.checks import check_times, check_weights_are_positive
from gnnjax.data._links.parts import (
    FRACTIONS,
    TEST,
    TRAIN,
    UNUSED,
    VAL,
    assign_as_given,
    assign_by_time,
    assign_in_turn,
    take_least,
)
from gnnjax.data._links.visible import find_visible_edges
from gnnjax.data._splits import check_fractions, check_parts_not_empty
from gnnjax.data._types import Relation
from gnnjax.graph._check import check, ends_of
from gnnjax.graph._pairs import Pairs, SharedSides, Sides, are_directed, pairs_of, sides_in

_CARRIED = ("name", "node_ids", "graph_ids", "schema", "notes", "reading", "merged_edges", "types")
_TOP = 20  # the K of the default Recall@K
_MAX_CHANCE_RECALL = 0.5  # if a random order scores more, Recall@K says little of a model


def split_links(
    dataset: Dataset | jraph.GraphsTuple,
    *,
    fractions: Sequence[float] | None = None,
    seed: int = 0,
    relation: Relation | str | None = None,
    directed: bool | None = None,
) -> Dataset:
    """Splits a graph's edges into training, validation and test links, for link prediction.

    A link is a distinct pair of different nodes that an edge joins. The first of these rules that
    applies decides the split:

    - If the data set has `inputs["edge_time"]`, the split is temporal. The earliest links are for
      training, and links with the same time stay together.
    - If it has `inputs["edge_split"]` and `fractions` is None, that split is used. Its values are 0
      for training, 1 for validation and 2 for test. If it has no validation links, 5% of the
      training links are used for validation.
    - Otherwise the split is random.

    The returned graph keeps the training links and the self-loops. In a temporal split it has no
    edge later than the last training link. A held-out link is removed with all its duplicates, and
    also from any relation that reverses or copies the predicted one. Other relations lose only
    their own later edges and those marked as validation or test. Node features that gnnjax computed
    from the degrees are computed again on the remaining edges.

    The validation and test sets each get as many fixed negative pairs as they have links. These are
    drawn uniformly from the node pairs that are not links in the full graph, and both nodes lie in
    the same graph of a batch. For links between two node types, or in a bipartite graph, a negative
    keeps a link's first node and replaces its second with another node of the same type or node
    set. Negatives for training are not stored, because they are sampled during training.

    Args:
        dataset: A data set, whose labels are ignored, or just a graph.
        fractions: The fractions of the links for training, validation and test, which sum to at
            most 1. The default is `(0.85, 0.05, 0.10)`. If given, they override the `"edge_split"`
            of the links to predict.
        seed: The random seed. The same seed gives the same split and the same negatives.
        relation: In a heterogeneous graph, the relation to predict, as its name or as
            `(sender type, name, receiver type)`. The default is the first relation that has times,
            or else the first that has a split, or else the first.
        directed: Whether a → b and b → a are different links. By default they are if any edge lacks
            its reverse.

    Returns:
        A data set with `of="pairs"`. Its `pairs` field, of shape `[M, 2]`, lists the training,
        validation and test links and then the negatives. Its `labels` are 1 for a link and 0 for a
        negative, and its masks have one entry per pair. For links between two node types its
        `metric` is `"recall@20"`, unless there are so few candidates that a random ranking would
        score over 0.5.

    Raises:
        ValueError: If there are too few links or non-links for the fractions, if a link has a
            weight of 0 or less, if times are missing or in different units, or if the data set is
            already split into pairs.

    Examples:
        >>> ring = gnnjax.make_graph(np.eye(20), range(20), np.roll(range(20), 1), undirected=True)
        >>> links = gnnjax.data.split_links(ring)
        >>> print(links.graph.n_edge, links.labels[links.test_mask])
        [34] [1 1 0 0]
    """
    check_count("seed", seed, minimum=0)
    shares = check_fractions(FRACTIONS if fractions is None else fractions)
    dataset = _check_dataset(dataset)
    rng = np.random.default_rng(seed)
    ends = pairs_of(dataset.graph)
    edge_types = _get_edge_types(dataset)
    index = _choose_relation(dataset, relation)
    sides = _find_sides(dataset, index)

    is_in_relation = edge_types == index
    if directed is None:
        directed = are_directed(ends[is_in_relation])
    possible = Pairs(np.asarray(dataset.graph.n_node, np.int64), directed, sides)
    numbers = possible.number(ends)
    is_link = is_in_relation & (numbers >= 0)
    check_weights_are_positive(dataset, is_link, index)

    # Shuffled, so that a pair's direction says no more about its label than the graph does.
    edges = rng.permutation(np.flatnonzero(is_link))
    links, first_edge, link_of_edge = np.unique(
        numbers[edges], return_index=True, return_inverse=True
    )
    link_pairs = possible.orient(ends[edges[first_edge]])
    order = rng.permutation(len(links))

    last_time = None
    given = np.asarray(dataset.inputs.get("edge_split", np.full(len(ends), -1)))[edges]
    if "edge_time" in dataset.inputs:
        check_times(dataset, edge_types, index)
        times = take_least(np.asarray(dataset.inputs["edge_time"])[edges], link_of_edge)
        parts = assign_by_time(times, shares)
        last_time = times[parts == TRAIN].max(initial=times.min())
    elif fractions is None and (given >= 0).any():
        parts = assign_as_given(given, link_of_edge, order)
        if TEST not in parts:
            shares = shares * [1, 1, 0]  # a given split need have no test
    else:
        parts = assign_in_turn(len(links), shares)[np.argsort(order)]
    sizes = np.bincount(parts, minlength=UNUSED)[:UNUSED]
    check_parts_not_empty(sizes.tolist(), shares, f"{len(links):,} links")

    is_held_out = np.zeros(len(ends), bool)
    is_held_out[edges] = parts[link_of_edge] != TRAIN
    is_visible = find_visible_edges(dataset, index, is_held_out, last_time)
    of_other_relations = numbers[is_visible & ~is_in_relation & (numbers >= 0)]
    if sides and not np.isin(of_other_relations, links[parts == TRAIN]).all():
        sides = SharedSides(sides)

    by_part = order[np.argsort(parts[order], kind="stable")]
    positives = link_pairs[by_part[: sizes.sum()]]
    negatives = possible.absent(link_pairs, positives[sizes[TRAIN] :], rng, repeats=False)
    part_of_pair = np.repeat([TRAIN, VAL, TEST, VAL, TEST], [*sizes, sizes[VAL], sizes[TEST]])
    return Dataset(
        _keep_edges(dataset.graph, is_visible),
        labels=np.repeat(np.array([1, 0], np.int32), [len(positives), len(negatives)]),
        train_mask=part_of_pair == TRAIN,
        val_mask=part_of_pair == VAL,
        test_mask=part_of_pair == TEST,
        of="pairs",
        pairs=np.concatenate([positives, negatives]).astype(np.int32),
        inputs=_keep_edge_inputs(dataset, is_visible),
        directed=possible.directed,
        sides=sides,
        relation=dataset.types.edges[index] if dataset.types else None,
        metric=_choose_metric(dataset, possible, link_pairs),
        **{name: getattr(dataset, name) for name in _CARRIED},
    )


def _check_dataset(data: Dataset | jraph.GraphsTuple) -> Dataset:
    """Returns a data set or a graph as a data set, after checking that it can be split.

    A graph gets empty labels and masks. It rejects a data set of pairs, an invalid graph, and an
    "edge_time" or "edge_split" that is not one number for each edge.
    """
    if not isinstance(data, Dataset):
        empty = np.zeros(0)
        data = Dataset(data, empty, empty, empty, empty)
    if data.of == "pairs":
        raise ValueError(
            "dataset is already split into pairs; pass the data set that it was made from"
        )
    check(data.graph)
    num_edges = len(ends_of(data.graph)[0])
    for name in data.inputs.keys() & {"edge_time", "edge_split"}:
        check_array(name, data.inputs[name], "real", E=num_edges)
    return data


def _get_edge_types(dataset: Dataset) -> np.ndarray:
    """Returns the index of each edge's relation, which is 0 in a homogeneous graph."""
    if dataset.types is None:
        return np.zeros(len(ends_of(dataset.graph)[0]), np.int32)
    return np.asarray(dataset.inputs["edge_types"])


def _choose_relation(dataset: Dataset, wanted: Relation | str | None) -> int:
    """Returns the index of the relation to predict: the `wanted` one, or else the default.

    `wanted` is a triple or just its name, and must match exactly one relation.
    The default is the first that has times, or else the first that has a split, or else 0. In a
    homogeneous graph the result is 0, and any `wanted` raises an error.
    """
    if dataset.types is None:
        if wanted is not None:
            raise ValueError("relation applies only to a heterogeneous graph; leave it out")
        return 0
    relations = dataset.types.edges
    if wanted is not None:
        found = [index for index, each in enumerate(relations) if wanted in (each, each[1])]
        if len(found) != 1:
            raise ValueError(f"relation must be one of {[*relations]}, got {wanted!r}")
        return found[0]

    edge_types = _get_edge_types(dataset)
    candidates: list[int] = []
    if "edge_time" in dataset.inputs:
        candidates.extend(edge_types[~np.isnan(dataset.inputs["edge_time"])][:1])
    if "edge_split" in dataset.inputs:
        candidates.extend(edge_types[dataset.inputs["edge_split"] >= 0][:1])
    return int(candidates[0]) if candidates else 0


def _find_sides(dataset: Dataset, relation: int) -> Sides | None:
    """Returns the nodes that may be a link's first endpoint and its second, or None if all may.

    In a heterogeneous graph, they are the nodes of the relation's two types, even if those are the
    same. Otherwise they are the data set's `sides`, or else the two node sets if the graph is
    bipartite.
    """
    if dataset.types is None:
        return dataset.sides or sides_in(dataset.graph)
    first, _, second = dataset.types.edges[relation]
    return dataset.types.rows(first), dataset.types.rows(second)


def _choose_metric(dataset: Dataset, possible: Pairs, links: np.ndarray) -> str | None:
    """Returns "recall@20" for `links` [M, 2] between two types, and otherwise None for ROC AUC.

    It is also None if a random order would score over a half. With so few partners the top 20 hold
    most of them, and recall could hardly fail.
    """
    if dataset.types is None or not possible.two_sided:
        return None
    # All the links count, so that every split of a graph has the same metric.
    _, links_per_node = np.unique(links[:, 0], return_counts=True)
    num_candidates = len(possible.partners) - links_per_node + 1
    if np.minimum(_TOP / num_candidates, 1).mean() > _MAX_CHANCE_RECALL:
        return None
    return f"recall@{_TOP}"


def _keep_edge_inputs(dataset: Dataset, is_kept: np.ndarray) -> dict:
    """Returns all the inputs, with those whose names begin with "edge" sliced by the mask."""
    inputs = dict(dataset.inputs)
    for name, values in dataset.inputs.items():
        if name.startswith("edge"):
            inputs[name] = values[is_kept]
    return inputs


def _keep_edges(graph: jraph.GraphsTuple, is_kept: np.ndarray) -> jraph.GraphsTuple:
    """Returns the graph with only the edges in the mask, and their features.

    If its nodes had no features, or only those of `degree_features`, they get those of the edges
    that remain. Any other node features stay as they are.
    """
    num_graphs = len(graph.n_edge)
    graph_of_edge = np.repeat(np.arange(num_graphs), np.asarray(graph.n_edge))
    senders, receivers = ends_of(graph)
    rest = graph._replace(
        senders=senders[is_kept],
        receivers=receivers[is_kept],
        edges=jax.tree.map(lambda rows: np.asarray(rows)[is_kept], graph.edges),
        n_edge=np.bincount(graph_of_edge[is_kept], minlength=num_graphs).astype(np.int32),
    )
    is_array = isinstance(graph.nodes, np.ndarray | jax.Array)
    if graph.nodes is None or (is_array and np.array_equal(graph.nodes, degree_features(graph))):
        # The whole graph's degrees would count the held-out links.
        return rest._replace(nodes=degree_features(rest))
    return rest
