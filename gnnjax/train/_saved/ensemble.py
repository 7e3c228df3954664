"""Averaging the outputs of several trained models."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gnnjax.train._preprocess import OtherGraphError
from gnnjax.train._saved.predictions import compute_probabilities

if TYPE_CHECKING:
    from gnnjax.train._saved.predictor import Predictor

_TINY = 1e-30  # stands in for a probability that was rounded to 0


@dataclasses.dataclass(frozen=True)
class Member:
    """One of the models whose outputs an ensemble from `auto` averages.

    Attributes:
        predictor: The trained model. Its recipe's name describes it.
        weight: Its weight in the average. The members' weights sum to 1.
        temperature: The number by which its logits are divided before the averaging, to calibrate
            its probabilities.
    """

    predictor: "Predictor"
    weight: float
    temperature: float


def average_outputs(
    members: Sequence[Member], compute_outputs: Callable[["Predictor"], np.ndarray]
) -> np.ndarray:
    """Returns the logits of the members' average probabilities, or their average values.

    A member that cannot be applied to the graph is left out with a warning. If none can be, it
    raises `OtherGraphError`.
    """
    first = members[0].predictor
    total = np.zeros(())
    total_weight = 0.0
    reason = None
    for member in members:
        try:
            outputs = compute_outputs(member.predictor).astype(np.float64)
        except OtherGraphError as error:
            reason = error.reason
            logging.getLogger("gnnjax").warning(
                f"the ensemble member '{member.predictor.recipe.name}', with {member.weight:.0%} "
                f"of the weight, is left out: {reason}"
            )
            continue
        if not first.regression:
            outputs = compute_probabilities(outputs / member.temperature, first.multi_label)
        total = total + member.weight * outputs
        total_weight += member.weight
    if reason is not None and total_weight == 0:
        raise OtherGraphError(f"no member of the ensemble can predict on this graph: {reason}")

    average = total / total_weight
    if first.regression:
        return average.astype(np.float32)
    logits = np.log(average.clip(_TINY))
    if first.multi_label:
        logits -= np.log((1 - average).clip(_TINY))
    return logits.astype(np.float32)
