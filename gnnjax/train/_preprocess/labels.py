"""The view of the labels around a node, in which its own label never takes part.

The nodes are dealt into folds by their ids, and a labelled node sees only the other folds' labels.
A model that passes messages would still get a node's label back from its neighbours' rows. For such
a model, only half of the folds show their labels, and only the other half is trained on.
"""

import logging
from collections.abc import Sequence
from typing import Any

import jraph
import numpy as np
import scipy.sparse

from gnnjax._memory import check_fits
from gnnjax.data import Dataset
from gnnjax.data._dataset import distinct_ids, hash_ids
from gnnjax.train._preprocess.matching import OtherGraphError, make_fingerprint, match_nodes
from gnnjax.train._preprocess.options import PreprocessOptions

_NUM_FOLDS = 8
_UNLABELLED = _NUM_FOLDS  # a further fold, for the nodes that have no label to hide
_logger = logging.getLogger("gnnjax")


def fit_labels(options: PreprocessOptions, dataset: Dataset) -> dict[str, np.ndarray]:
    """Records the training labels by node id, and each fold's means and deviations of the others'.

    With the graph's fingerprint it returns the "labelled" nodes, their "labels", and "label_shifts"
    and "label_scales" [folds, C].
    """
    if dataset.of != "nodes":
        raise ValueError(f"label_hops is for node labels, but these labels are on {dataset.of}")
    numbers_per_hop = len(dataset.train_mask) * (dataset.num_classes + 1)
    # Each entry's float32 columns are copied once, and the walks take about four more such tables.
    check_fits("label_hops", 4 * numbers_per_hop * (2 * len(options.label_hops) + 4))
    fitted = make_fingerprint(dataset.graph, distinct_ids(dataset))
    labelled = np.flatnonzero(dataset.train_mask)
    labels = np.asarray(dataset.labels)[labelled]
    targets = _make_targets(labels, dataset.num_classes, dataset.regression)
    folds = _find_folds(fitted["ids"])[labelled]
    shifts = []
    scales = []
    for fold in range(_UNLABELLED + 1):
        visible = np.ma.masked_invalid(targets[_mask_visible(options, folds, fold)])
        shifts.append(np.ma.filled(visible.mean(axis=0, dtype=np.float64), 0))
        deviations = np.ma.filled(visible.std(axis=0, dtype=np.float64), 0)
        scales.append(np.where(deviations > 0, deviations, 1))
    return fitted | {
        "labelled": labelled,
        "labels": labels,
        "label_shifts": np.stack(shifts),
        "label_scales": np.stack(scales),
    }


def mask_trainable_nodes(options: PreprocessOptions, dataset: Dataset) -> np.ndarray:
    """Returns the training mask, less any nodes whose label would come back in a message."""
    train_mask = np.asarray(dataset.train_mask)
    if not (options.label_hops and options.reads_edges):
        return train_mask
    folds = _find_folds(hash_ids(distinct_ids(dataset), len(train_mask)))
    return train_mask & ~_mask_shown(folds)


def describe_nearby_labels(
    options: PreprocessOptions,
    data: Dataset | jraph.GraphsTuple,
    adjacency: scipy.sparse.csr_array,
    fitted: dict[str, np.ndarray],
) -> np.ndarray:
    """Returns each node's averages of the known labels that random walks from it reach.

    Each of `options.label_hops` gives C + 1 columns: the standardised average over the walks of up
    to that many steps and more than the entry before, and how often those end at a known label.
    """
    num_nodes = adjacency.shape[0]
    known, targets = _find_known_labels(options, data, adjacency, fitted)
    folds = np.full(num_nodes, _UNLABELLED)
    folds[known] = _find_folds(hash_ids(distinct_ids(data), num_nodes))[known]
    walk = scipy.sparse.diags_array(1 / adjacency.sum(axis=1).clip(1)) @ adjacency
    width = targets.shape[1] + 1
    table = np.zeros((num_nodes, len(options.label_hops) * width), np.float32)
    for fold in range(_UNLABELLED + 1):
        is_visible = _mask_visible(options, folds[known], fold)
        centred = targets[is_visible] - fitted["label_shifts"][fold]
        seeds = np.zeros((num_nodes, width), np.float32)
        seeds[known[is_visible], :-1] = np.nan_to_num(centred / fitted["label_scales"][fold])
        seeds[known[is_visible], -1] = 1
        members = np.flatnonzero(folds == fold)
        table[members] = _average_over_walks(walk, seeds, members, options.label_hops)
    return table


def _average_over_walks(
    walk: scipy.sparse.csr_array, seeds: np.ndarray, starts: np.ndarray, hops: Sequence[int]
) -> np.ndarray:
    """Returns the columns of `describe_nearby_labels` for the nodes `starts`.

    `seeds` has each node's standardised label, and a last column that is 1 if that is known.
    """
    blocks = []
    reached = seeds
    for previous, hop in zip([0, *hops], hops, strict=False):
        totals = np.zeros((len(starts), seeds.shape[1]), np.float32)
        for _ in range(hop - previous):
            reached = walk @ reached
            totals += reached[starts]
        chances = totals[:, -1:]
        blocks += [totals[:, :-1] / chances.clip(1e-20), chances / (hop - previous)]
    return np.hstack(blocks)


def _find_known_labels(
    options: PreprocessOptions,
    data: Dataset | jraph.GraphsTuple,
    adjacency: scipy.sparse.csr_array,
    fitted: dict[str, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the nodes whose labels may be shown, and their targets [K, C].

    Those are the data's training nodes and, if this is the graph that the run was trained on, the
    run's own. The data's validation and test nodes are never among them.
    """
    width = fitted["label_shifts"].shape[1]
    targets = np.full((adjacency.shape[0], width), np.nan, np.float64)
    try:
        here, saved = match_nodes(fitted, adjacency, distinct_ids(data))
    except OtherGraphError:
        here = saved = np.zeros(0, int)  # the saved labels belong to other nodes
    _, in_matches, in_saved = np.intersect1d(saved, fitted["labelled"], return_indices=True)
    targets[here[in_matches]] = _make_targets(fitted["labels"][in_saved], width, options.regression)

    if isinstance(data, Dataset) and data.of == "nodes":
        targets[np.flatnonzero(data.val_mask | data.test_mask)] = np.nan
        if np.any(data.train_mask):
            targets[np.flatnonzero(data.train_mask)] = _read_targets(options, data, fitted)
    known = np.flatnonzero(~np.isnan(targets).all(axis=1))
    if len(known) == 0:
        raise OtherGraphError(
            "the model uses the labels of nearby nodes as features, and none is known in this "
            "graph; give some as the data set's training labels, or with --label"
        )
    return known, targets[known]


def _read_targets(
    options: PreprocessOptions, data: Dataset, fitted: dict[str, np.ndarray]
) -> np.ndarray:
    """Returns the targets of a data set's training nodes, with the run's classes as the columns."""
    labels = np.asarray(data.labels)[np.flatnonzero(data.train_mask)]
    is_other_kind = not data.regression and labels.ndim != fitted["labels"].ndim
    if data.regression != options.regression or is_other_kind:
        raise ValueError(
            "these labels are of another kind (single-label, multi-label or regression) than "
            "those that the model was trained on"
        )
    own_targets = _make_targets(labels, data.num_classes, data.regression)
    own_names = _spell_names(data.class_names, data.num_classes)
    width = fitted["label_shifts"].shape[1]
    names = _spell_names(options.class_names, width)
    if data.regression and len(own_names) == len(names) == 1:
        return own_targets  # a single target needs no name

    is_one_class = labels.ndim == 1
    targets = np.full((len(labels), width), 0.0 if is_one_class else np.nan)
    for column, name in enumerate(own_names):
        if name in names:
            targets[:, names.index(name)] = own_targets[:, column]
        else:
            _logger.warning(f"the label {name!r} is new to the model, so it is taken as unknown")
    if is_one_class:
        targets[~(targets == 1).any(axis=1)] = np.nan
    return targets


def _spell_names(names: tuple[Any, ...] | None, count: int) -> list[str]:
    """Returns the classes' names as text, or their indices if they have none."""
    return [str(name) for name in names or range(count)]


def _make_targets(labels: np.ndarray, width: int, regression: bool) -> np.ndarray:
    """Turns labels of any kind into a table [M, width] of numbers, with NaN for a missing one."""
    if regression:
        return labels.reshape(len(labels), width).astype(np.float64)
    if labels.ndim == 2:
        return np.where(labels >= 0, labels, np.nan)
    one_hot = labels[:, None] == np.arange(width)
    return np.where(labels[:, None] >= 0, one_hot, np.nan)


def _find_folds(id_hashes: np.ndarray) -> np.ndarray:
    """Returns each node's fold, which stays the same when the graph grows or is reordered."""
    return (id_hashes % _NUM_FOLDS).astype(int)


def _mask_shown(folds: np.ndarray) -> np.ndarray:
    """Tells which nodes show their labels to a model that passes messages."""
    return folds < _NUM_FOLDS // 2


def _mask_visible(options: PreprocessOptions, folds: np.ndarray, viewer: int) -> np.ndarray:
    """Tells which of the nodes in these `folds` show their labels to those in the fold `viewer`."""
    if options.reads_edges:
        return (folds != viewer) & _mask_shown(folds)
    return folds != viewer
