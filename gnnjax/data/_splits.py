"""Splitting nodes, edges or graphs into training, validation and test sets."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import jraph
import numpy as np

from gnnjax._arrays import check_array, check_count
from gnnjax.data._dataset import Dataset, mask_of
from gnnjax.data._gaps import fill_gaps_from_training
from gnnjax.data._mirrors import find_originals
from gnnjax.graph import SparseFeatures
from gnnjax.graph._check import check, count_edges, count_nodes

Masks = tuple[np.ndarray, np.ndarray, np.ndarray]
FRACTIONS = (0.6, 0.2, 0.2)
GRAPH_FRACTIONS = (0.8, 0.1, 0.1)
FOLDS = 10


def make_default_masks(
    labels: np.ndarray, of: str = "nodes", regression: bool = False, seed: int = 0
) -> Masks:
    """Returns the training, validation and test masks for data that brings no split of its own.

    Nodes are split 60/20/20 and graphs 80/10/10, within each class if they have classes.

    Args:
        labels: As a `Dataset` holds them. An unlabelled row is in no split.
        of: What they are of: "nodes" or "graphs".
        regression: Whether they are regression targets rather than classes.
        seed: The same seed gives the same masks.
    """
    fractions = GRAPH_FRACTIONS if of == "graphs" else FRACTIONS
    return make_stratified_masks(assign_strata(labels, regression), fractions, seed)


def make_edge_masks(
    graph: jraph.GraphsTuple, classes: np.ndarray, fractions: Sequence[float], seed: int
) -> Masks:
    """Splits edges within their strata `classes`, and keeps an undirected one's two together."""
    check_array("labels", classes, "integer", E=count_edges(graph))
    originals = find_originals(graph, classes >= 0)
    is_original = originals == np.arange(len(originals))
    train, val, test = make_stratified_masks(np.where(is_original, classes, -1), fractions, seed)
    return train[originals], val[originals], test[originals]


def replace_masks(dataset: Dataset, masks: Iterable[np.ndarray]) -> Dataset:
    """Returns the data set with these training, validation and test masks."""
    train, val, test = masks
    return dataclasses.replace(dataset, train_mask=train, val_mask=val, test_mask=test)


def split(dataset: Dataset, *, fractions: Sequence[float] = FRACTIONS, seed: int = 0) -> Dataset:
    """Draws a new random split of a data set into training, validation and test sets.

    The split is stratified by class, except for regression and multi-label data. Unlabelled
    examples are in none of the three sets. If the labels belong to edges, and every labelled edge
    has a labelled reverse with the same features, an edge and its reverse stay together.

    Args:
        dataset: A data set whose labels belong to nodes, edges or graphs. For link prediction, use
            `split_links`.
        fractions: The fractions for training, validation and test, which sum to at most 1. The
            default is `(0.6, 0.2, 0.2)`, for graph-level data too. A class with too few examples
            for all three sets fills them in that order.
        seed: The random seed. The same seed gives the same split.

    Returns:
        A copy of the data set with new masks. For graph-level data that was read from tables,
        missing feature values are imputed again, with the means of the new training graphs.

    Raises:
        ValueError: If `fractions` is invalid, or if the data set holds node pairs. For graph-level
            data and for regression, also if a set with a positive fraction would be empty.

    Examples:
        >>> print(gnnjax.data.split(gnnjax.data.generate(num_nodes=100)).train_mask.sum())
        60
    """
    check_count("seed", seed, minimum=0)
    shares = check_fractions(fractions)
    if dataset.of == "pairs":
        raise ValueError(
            "a data set of node pairs cannot be split again; call split_links on the data set that "
            "it was made from"
        )
    classes = assign_strata(np.asarray(dataset.labels), dataset.regression)
    if dataset.of == "edges":
        masks = make_edge_masks(dataset.graph, classes, fractions, seed)
    else:
        masks = make_stratified_masks(classes, fractions, seed)
    if dataset.of == "graphs" or dataset.regression:
        whole = f"{np.count_nonzero(classes >= 0):,} labelled {dataset.of}"
        check_parts_not_empty([mask.sum() for mask in masks], shares, whole)
    return fill_gaps_from_training(replace_masks(dataset, masks))


def few_labels(dataset: Dataset, per_class: int, *, seed: int = 0) -> Dataset:
    """Reduces the training set to a fixed number of examples per class, chosen at random.

    Args:
        dataset: A classification data set with one class per node, edge or graph.
        per_class: The number of training examples to keep in each class. A class that has fewer
            keeps them all.
        seed: The random seed. The same seed keeps the same examples.

    Returns:
        A copy of the data set with a smaller `train_mask`. The dropped examples are in none of the
        three sets, and the validation and test sets do not change.

    Raises:
        ValueError: If the data set is for regression, multi-label classification or link
            prediction.

    Examples:
        >>> print(gnnjax.data.few_labels(gnnjax.data.generate(), 5).train_mask.sum())
        20
    """
    check_count("per_class", per_class)
    check_count("seed", seed, minimum=0)
    labels = np.asarray(dataset.labels)
    if dataset.regression or dataset.of == "pairs" or labels.ndim != 1:
        raise ValueError(
            "a number of labels per class needs one class per example, so it does not apply to "
            "regression, multi-label classification or link prediction"
        )
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(dataset.train_mask))
    # Sorted by class, a row's rank in its class is its distance from the class's first row.
    rows = rows[np.argsort(labels[rows], kind="stable")]
    ranks = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    kept = mask_of(rows[ranks < per_class], len(labels))
    return fill_gaps_from_training(dataclasses.replace(dataset, train_mask=kept))


def check_fractions(fractions: Sequence[float]) -> np.ndarray:
    """Returns the fractions as an array [3], after checking their signs and their sum."""
    shares = np.asarray(fractions, float)
    if shares.shape != (3,) or not ((shares >= 0).all() and shares.sum() <= 1 + 1e-9):
        raise ValueError(
            f"fractions must be three non-negative numbers that sum to at most 1, got {fractions}"
        )
    return shares


def check_parts_not_empty(sizes: Sequence[int], shares: np.ndarray, whole: str) -> None:
    """Raises a ValueError if a set with a positive fraction would be empty.

    Args:
        sizes: The sizes of the training, validation and test sets.
        shares: The fractions that were asked for.
        whole: What was divided, for the message, such as "12 labelled graphs".
    """
    for part, size, share in zip(("training", "validation", "test"), sizes, shares, strict=True):
        if share > 0 and size == 0:
            raise ValueError(
                f"the {part} set would be empty, with a fraction of {share:g} of the {whole}; use "
                "more data or other fractions"
            )


def find_labelled(labels: np.ndarray, regression: bool = False) -> np.ndarray:
    """Returns the mask [M] of the rows that have a label, or at least one of several."""
    if regression:
        is_known = ~np.isnan(labels)
    else:
        is_known = labels >= 0
    if labels.ndim > 1:
        is_known = is_known.any(axis=1)
    return np.asarray(is_known)


def assign_strata(labels: np.ndarray, regression: bool) -> np.ndarray:
    """Returns each row's stratum [M], which a split keeps in proportion, or -1 if it has no label.

    The strata are the classes. For regression and multi-label data, there is only one.
    """
    if labels.ndim == 1 and not regression:
        return labels
    return np.where(find_labelled(labels, regression), 0, -1)


def make_fold_masks(classes: np.ndarray, index: int) -> Masks:
    """Returns masks in which fold `index` of ten tests, and a tenth of the rest validates.

    `classes` has each row's stratum, or -1 for a row that is in no split.
    """
    has_label = classes >= 0
    test = _deal_into_folds(classes, has_label, seed=0) == index
    rest = _deal_into_folds(classes, has_label & ~test, seed=1 + index)
    return rest > 0, rest == 0, test


def _deal_into_folds(classes: np.ndarray, is_dealt: np.ndarray, seed: int) -> np.ndarray:
    """Returns each row's fold from 0 to 9, or -1 for a row outside the mask `is_dealt`.

    The rows are shuffled by `seed`, and each class is spread evenly over the folds.
    """
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(is_dealt))
    rows = rows[np.argsort(classes[rows], kind="stable")]
    folds = np.full(len(classes), -1)
    folds[rows] = np.arange(len(rows)) % FOLDS
    return folds


def make_stratified_masks(
    classes: np.ndarray, fractions: Sequence[float] = FRACTIONS, seed: int = 0
) -> Masks:
    """Returns three masks that divide each class at random by `fractions`.

    `classes` has each row's stratum, or -1 for a row that is in no split.
    """
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(classes >= 0))
    rows = rows[np.argsort(classes[rows], kind="stable")]
    _, starts, sizes = np.unique(classes[rows], return_index=True, return_counts=True)
    ranks = np.arange(len(rows)) - np.repeat(starts, sizes)

    # A row's split is the number of splits that end at or before its rank. 3 means none.
    parts = np.full(len(classes), 3)
    parts[rows] = sum(ranks >= np.repeat(end, sizes) for end in _find_part_ends(sizes, fractions))
    return parts == 0, parts == 1, parts == 2


def _find_part_ends(sizes: np.ndarray, fractions: Sequence[float]) -> list[np.ndarray]:
    """Returns, for each of the three splits, the rank at which it ends in classes of these sizes.

    The splits are training, validation and test, and each gets an array with an entry for each
    class. The sizes are rounded so that a split with a positive fraction has at least one member. A
    class that is too small for that fills the earlier splits first, and its ends may pass its size.
    """
    ends = []
    end = np.zeros(len(sizes))
    for share, total in zip(fractions, np.cumsum(fractions), strict=True):
        # A split with a positive fraction gets at least one member.
        end = np.maximum(np.round(total * sizes), end + (share > 0))
        ends.append(end)
    if fractions[2]:
        # Leave a member for each later split, unless that takes an earlier split's only one.
        for part in (0, 1):
            leaving_room = np.minimum(ends[part], sizes - 2 + part)
            keeping_one = np.minimum(ends[part], part + 1)
            ends[part] = np.maximum(leaving_room, keeping_one)
    return ends


def join(*, train: Sequence[tuple], val: Sequence[tuple], test: Sequence[tuple] = ()) -> Dataset:
    """Joins many graphs into one data set for inductive node classification.

    All the labelled nodes of a graph are in the same split, as in the PPI benchmark. `train.run`
    and `sample.GraphSampler` then train on batches of the training graphs alone. For one label per
    graph, use `from_graphs` instead.

    Args:
        train: The training graphs, as a list of `(graph, labels)` pairs. The labels are class
            indices `[N]`, or zeros and ones `[N, C]` for multi-label classification, with -1 for a
            missing label.
        val: The validation graphs, in the same form.
        test: The test graphs, in the same form.

    Returns:
        A node-level data set whose `graph` is the batch of the training, validation and test
        graphs, in that order. Their globals are dropped.

    Raises:
        TypeError: If an item is not a `(graph, labels)` pair.
        ValueError: If there are no graphs, if labels do not have one row per node, or if the graphs
            differ in the shape of their node features, edge features or labels.

    Examples:
        >>> drawn = [gnnjax.data.generate(num_nodes=n) for n in (20, 30, 40)]
        >>> pairs = [(each.graph, each.labels) for each in drawn]
        >>> data = gnnjax.data.join(train=pairs[:2], val=pairs[2:])
        >>> print(data.graph.n_node, data.train_mask.sum())
        [20 30 40] 50
    """
    graphs = []
    labels = []
    parts = []
    first_layout = None
    for part, (name, pairs) in enumerate({"train": train, "val": val, "test": test}.items()):
        for index, pair in enumerate(pairs):
            graph, own_labels = _check_pair(f"{name}[{index}]", pair)
            layout = _get_layout(graph, own_labels)
            if first_layout is None:
                first_layout = layout
            for what, expected in first_layout.items():
                if layout[what] != expected:
                    raise ValueError(
                        f"{name}[{index}] differs from the first graph in the shape or format of "
                        f"its {what}"
                    )
            graphs.append(graph._replace(globals=None))
            labels.append(own_labels)
            parts.append(np.where(find_labelled(own_labels), part, -1))
    if not graphs:
        raise ValueError("train must list at least one graph")
    node_parts = np.concatenate(parts)
    masks = [node_parts == part for part in range(3)]
    return Dataset(jraph.batch_np(graphs), np.concatenate(labels), *masks)


def _check_pair(name: str, pair: Any) -> tuple[jraph.GraphsTuple, np.ndarray]:
    """Returns the graph and the labels of one of `join`'s pairs, which errors call `name`.

    It rejects anything but a pair, an invalid graph, and labels that lack a row for each node.
    """
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"{name} must be a pair (graph, labels)")
    graph = pair[0]
    labels = np.asarray(pair[1])
    check(graph)
    if len(labels) != count_nodes(graph):
        raise ValueError(f"{name} has {len(labels)} labels for {count_nodes(graph)} nodes")
    return graph, labels


def _get_layout(graph: jraph.GraphsTuple, labels: np.ndarray) -> dict[str, Any]:
    """Returns what must be equal in the graphs that are joined, by its name in an error.

    That is whether the "features" are sparse and the shape of their rows, and the shape of a row of
    "edge features", which is None without any, and of "labels".
    """
    edge_shape = getattr(graph.edges, "shape", None)
    return {
        "features": (type(graph.nodes) is SparseFeatures, graph.nodes.shape[1:]),
        "edge features": None if edge_shape is None else edge_shape[1:],
        "labels": labels.shape[1:],
    }
