"""Assigning each link to the training, validation or test set."""

import numpy as np

TRAIN, VAL, TEST, UNUSED = range(4)
FRACTIONS = (0.85, 0.05, 0.10)


def take_least(values: np.ndarray, link_of_edge: np.ndarray) -> np.ndarray:
    """Returns the least of each link's edges' `values`: a link belongs where it first appears."""
    order = np.lexsort((values, link_of_edge))
    is_first = np.diff(link_of_edge[order], prepend=-1) > 0
    return values[order[is_first]]


def assign_in_turn(count: int, shares: np.ndarray) -> np.ndarray:
    """Returns the split of each of `count` consecutive links, with the training links first."""
    num_val = round(shares[VAL] * count)
    num_test = round(shares[TEST] * count)
    num_train = max(round(shares.sum() * count) - num_val - num_test, 0)
    return np.searchsorted(np.cumsum([num_train, num_val, num_test]), np.arange(count), "right")


def assign_by_time(times: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Returns each link's split, in order of `times`. Links with the same time stay together."""
    distinct, time_of_link, sizes = np.unique(times, return_inverse=True, return_counts=True)
    fewest = (shares > 0).astype(int)
    if len(distinct) < fewest.sum():
        raise ValueError(
            f"the {len(times):,} links have only {len(distinct):,} distinct times, so the "
            "training, validation or test set would be empty; use finer times or other fractions"
        )

    # Each time goes where its first link would, and `ends` counts the times up to each split's end.
    part_of_time = assign_in_turn(len(times), shares)[np.cumsum(sizes) - sizes]
    ends = np.searchsorted(part_of_time, [TRAIN, VAL, TEST], "right")
    # Coarse times may step over a split. It then takes the next time, or else the one before.
    start = 0
    for part in (TRAIN, VAL, TEST):
        latest_end = len(distinct) - fewest[part + 1 :].sum()
        if fewest[part]:
            start = np.clip(ends[part], start + 1, latest_end)
        ends[part] = start
    return np.searchsorted(ends, time_of_link, "right")


def assign_as_given(given: np.ndarray, link_of_edge: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Returns each link's split from its edges' `given` ones, or `UNUSED` if they have none.

    If no link is for validation, some of training's become so: the first in the random `order`.
    """
    of_edges = np.where(np.isin(given, (TRAIN, VAL, TEST)), given, UNUSED).astype(int)
    parts = take_least(of_edges, link_of_edge)
    if not (parts == VAL).any():
        training = order[parts[order] == TRAIN]
        parts[training[: round(FRACTIONS[VAL] * len(training))]] = VAL
    return parts
