"""Dividing nodes, or whole graphs, into training, validation and test."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jraph
import numpy as np

from gnnjax._arrays import check_count
from gnnjax.data._dataset import Dataset, mask_of
from gnnjax.data._gaps import filled_from_training
from gnnjax.graph import SparseFeatures
from gnnjax.graph._check import check, count_nodes

Masks = tuple[np.ndarray, np.ndarray, np.ndarray]
FRACTIONS = (0.6, 0.2, 0.2)
GRAPH_FRACTIONS = (0.8, 0.1, 0.1)
FOLDS = 10


def split(dataset: Dataset, *, fractions: Sequence[float] = FRACTIONS, seed: int = 0) -> Dataset:
    """Splits each class's nodes or graphs anew; or, with numbers or several labels each, them all.

    Args:
        dataset: Its unlabelled nodes or graphs join no part. For pairs, see `split_links`.
        fractions: For training, validation and test. They total 1 at most. A class with too few
            members fills the parts in that order.
        seed: The same seed gives the same split.

    Examples:
        >>> print(gnnjax.data.split(gnnjax.data.generate(num_nodes=100)).train_mask.sum())
        60
    """
    check_count("seed", seed, minimum=0)
    shares = check_fractions(fractions)
    if dataset.of == "pairs":
        raise ValueError("a data set of pairs cannot be split anew; use split_links on its source")
    classes = strata(np.asarray(dataset.labels), dataset.regression)
    train, val, test = stratified(classes, fractions, seed)
    if dataset.of == "graphs" or dataset.regression:
        whole = f"{np.count_nonzero(classes >= 0):,} labelled {dataset.of}"
        check_filled([mask.sum() for mask in (train, val, test)], shares, whole)
    masks: dict[str, Any] = {"train_mask": train, "val_mask": val, "test_mask": test}
    return filled_from_training(dataclasses.replace(dataset, **masks))


def few_labels(dataset: Dataset, per_class: int, *, seed: int = 0) -> Dataset:
    """Keeps that many of each class's training examples, drawn evenly. The others join no part.

    Args:
        dataset: With one class for each node or graph. Its validation and test parts stay.
        per_class: A class with fewer keeps them all.
        seed: The same seed keeps the same examples.

    Examples:
        >>> print(gnnjax.data.few_labels(gnnjax.data.generate(), 5).train_mask.sum())
        20
    """
    check_count("per_class", per_class)
    check_count("seed", seed, minimum=0)
    labels = np.asarray(dataset.labels)
    if dataset.regression or dataset.of == "pairs" or labels.ndim != 1:
        raise ValueError("only a data set with one class an example has labels per class")
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(dataset.train_mask))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    ranks = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    kept = mask_of(rows[ranks < per_class], len(labels))
    return filled_from_training(dataclasses.replace(dataset, train_mask=kept))


def check_fractions(fractions: Sequence[float]) -> np.ndarray:
    shares = np.asarray(fractions, float)
    if shares.shape != (3,) or not ((shares >= 0).all() and shares.sum() <= 1 + 1e-9):
        raise ValueError(f"fractions must be three shares that total 1 at most, got {fractions}")
    return shares


def check_filled(sizes: Sequence[int], shares: np.ndarray, whole: str) -> None:
    for part, size, share in zip(("training", "validation", "test"), sizes, shares, strict=True):
        if share > 0 and size == 0:
            raise ValueError(
                f"the {part} part would be empty, with a share of {share:g} of the {whole}; "
                "give more of them, or other fractions"
            )


def labelled(labels: np.ndarray, regression: bool = False) -> np.ndarray:
    if regression:
        return np.asarray(~np.isnan(labels) if labels.ndim == 1 else ~np.isnan(labels).all(axis=1))
    return np.asarray(labels >= 0 if labels.ndim == 1 else (labels >= 0).any(axis=1))


def strata(labels: np.ndarray, regression: bool) -> np.ndarray:
    """The groups that a split keeps in proportion: the classes, or just one. -1 is in none."""
    if labels.ndim == 1 and not regression:
        return labels
    return np.where(labelled(labels, regression), 0, -1)


def fold(classes: np.ndarray, index: int) -> Masks:
    """One of ten fixed stratified folds tests, and a stratified tenth of the rest validates."""

    def deal(members: np.ndarray, seed: int) -> np.ndarray:
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(members))
        hands = np.full(len(classes), -1)
        hands[rows[np.argsort(classes[rows], kind="stable")]] = np.arange(len(rows)) % FOLDS
        return hands

    test = deal(classes >= 0, 0) == index
    rest = deal((classes >= 0) & ~test, 1 + index)
    return rest > 0, rest == 0, test


def stratified(labels: np.ndarray, fractions: Any = FRACTIONS, seed: int = 0) -> Masks:
    nodes = np.random.default_rng(seed).permutation(np.flatnonzero(labelled(labels)))
    classes = labels[nodes] if labels.ndim == 1 else np.zeros(len(nodes), int)
    order = np.argsort(classes, kind="stable")
    _, starts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
    ends, end = [], np.zeros(len(sizes))
    for share, total in zip(fractions, np.cumsum(fractions), strict=True):
        ends.append(end := np.maximum(np.round(total * sizes), end + (share > 0)))
    if fractions[2]:  # leave one for the test where the class allows it
        ends[:2] = [
            np.maximum(np.minimum(ends[i], sizes - 2 + i), np.minimum(ends[i], i + 1))
            for i in (0, 1)
        ]
    ranks, parts = np.arange(len(nodes)) - np.repeat(starts, sizes), np.full(len(labels), 3)
    parts[nodes[order]] = sum(ranks >= np.repeat(end, sizes) for end in ends)
    return parts == 0, parts == 1, parts == 2


def join(*, train: Sequence[tuple], val: Sequence[tuple], test: Sequence[tuple] = ()) -> Dataset:
    """One data set of many graphs, for inductive learning: each graph is wholly in one part.

    Each argument lists (graph, labels) pairs. `train.run` and `sample.GraphSampler` then train on
    batches of the training graphs alone.

    Examples:
        >>> drawn = [gnnjax.data.generate(num_nodes=n) for n in (20, 30, 40)]
        >>> pairs = [(each.graph, each.labels) for each in drawn]
        >>> data = gnnjax.data.join(train=pairs[:2], val=pairs[2:])
        >>> print(data.graph.n_node, data.train_mask.sum())
        [20 30 40] 50
    """
    graphs, labels, parts, first = [], [], [], None
    for part, (name, pairs) in enumerate({"train": train, "val": val, "test": test}.items()):
        for index, pair in enumerate(pairs):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(f"{name}[{index}] must be a pair (graph, labels)")
            graph, own = pair[0], np.asarray(pair[1])
            check(graph)
            if len(own) != count_nodes(graph):
                raise ValueError(
                    f"{name}[{index}] has {len(own)} labels for {count_nodes(graph)} nodes"
                )
            layout = {
                "features": (type(graph.nodes) is SparseFeatures, graph.nodes.shape[1:]),
                "edge features": getattr(graph.edges, "shape", (0, "none"))[1:],
                "labels": own.shape[1:],
            }
            for what, shape in (first := first or layout).items():
                if layout[what] != shape:
                    raise ValueError(f"{name}[{index}] has other {what} than the first graph has")
            graphs.append(graph._replace(globals=None))
            labels.append(own)
            parts.append(np.where(labelled(own), part, -1))
    if not graphs:
        raise ValueError("train must list at least one graph")
    masks = (np.concatenate(parts) == part for part in range(3))
    return Dataset(jraph.batch_np(graphs), np.concatenate(labels), *masks)
