"""Weighting an ensemble's members on validation data, by Caruana et al.'s greedy selection (2004).

A few examples would let the selection fit their noise. So it is repeated on bootstrap samples of
them, and the weights are averaged. With very few, each sample also leaves out some candidates, so
that a lucky one cannot win them all.
"""

from collections.abc import Callable, Sequence

import numpy as np

from gnnjax.train._saved.predictions import compute_probabilities

_NUM_BAGS = 40
_ENOUGH_ENTRIES = 200  # with fewer, a bag has only that fraction of the candidates
_MIN_FRACTION = 0.3
_PICKS_PER_BAG = 12
_MAX_ENTRIES = 20_000  # more would only take time
_MIN_WEIGHT = 0.03  # a lighter member is not worth its time in prediction
_TEMPERATURES = np.geomspace(0.4, 2.5, 21)
_SMOOTHING = 1e-3  # added to a probability, so that one sure mistake cannot decide


def choose_members(
    outputs: Sequence[np.ndarray], labels: np.ndarray, regression: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each candidate's weight, which may be 0, and the temperature for its logits.

    Args:
        outputs: For each candidate [M, C]: its logits, or its values in the labels' units.
        labels: Those of the same M validation examples.
        regression: Whether the task is regression.
    """
    if regression:
        errors = np.stack([_standardise_errors(values, labels) for values in outputs])
        return _select_in_bags(errors, np.square), np.ones(len(outputs))
    temperatures = np.array([_fit_temperature(logits, labels) for logits in outputs])
    likelihoods = [
        _compute_likelihoods(logits / temperature, labels)
        for logits, temperature in zip(outputs, temperatures, strict=True)
    ]
    return _select_in_bags(np.stack(likelihoods), _log_loss), temperatures


def _select_in_bags(table: np.ndarray, loss: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Returns weights [K] for the rows of a table [K, M], under which their average has a low loss.

    Each column is one known label, for which `loss` takes the average of the candidates' entries.
    """
    num_candidates, num_entries = table.shape
    rng = np.random.default_rng(0)
    fraction = np.clip(num_entries / _ENOUGH_ENTRIES, _MIN_FRACTION, 1)
    bag_size = max(min(2, num_candidates), round(fraction * num_candidates))
    counts = np.zeros(num_candidates)
    for _ in range(_NUM_BAGS):
        candidates = rng.choice(num_candidates, bag_size, replace=False)
        entries = rng.integers(num_entries, size=min(num_entries, _MAX_ENTRIES))
        picks = _select_greedily(table[candidates][:, entries], loss)
        counts += np.bincount(candidates[picks], minlength=num_candidates)
    weights = counts / counts.sum()
    weights[weights < min(_MIN_WEIGHT, weights.max())] = 0
    return weights / weights.sum()


def _select_greedily(table: np.ndarray, loss: Callable[[np.ndarray], np.ndarray]) -> list[int]:
    """Picks rows with replacement, each time the one that gives the average the lowest loss."""
    picks = []
    total = np.zeros(table.shape[1])
    for size in range(1, _PICKS_PER_BAG + 1):
        best = int(loss((total + table) / size).mean(axis=1).argmin())
        picks.append(best)
        total += table[best]
    return picks


def _fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Returns the temperature under which the labels are likeliest."""
    losses = [_log_loss(_compute_likelihoods(logits / x, labels)).mean() for x in _TEMPERATURES]
    return float(_TEMPERATURES[np.argmin(losses)])


def _compute_likelihoods(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the probability that the logits give to each known label, as a flat array."""
    probabilities = compute_probabilities(logits, multi_label=labels.ndim == 2)
    if labels.ndim == 1:
        return probabilities[np.arange(len(labels)), labels]
    return np.where(labels == 1, probabilities, 1 - probabilities)[labels >= 0]


def _standardise_errors(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the error for each known label, in its target's deviations, as a flat array."""
    deviations = np.nanstd(labels, axis=0)
    errors = (values - labels) / np.where(deviations > 0, deviations, 1)
    return errors[~np.isnan(labels)]


def _log_loss(likelihoods: np.ndarray) -> np.ndarray:
    """Returns the cross-entropy of each label, given its probability."""
    return -np.log(likelihoods + _SMOOTHING)
