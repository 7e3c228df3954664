"""PyG's masks, which may be booleans, a column for each of several splits, or indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gnnjax._arrays import check_array
from gnnjax.data._dataset import mask_of
from gnnjax.data._pyg.attributes import MASK_NAMES
from gnnjax.data._splits import Masks, make_default_masks


def expand_indices(masks: Sequence[Any], count: int, of: str = "node") -> list[Any]:
    """Returns the three masks, with any that lists indices as booleans [count]. None stays."""
    return [
        _indices_to_mask(name, mask, count, of)
        for name, mask in zip(MASK_NAMES, masks, strict=True)
    ]


def choose_masks(
    masks: Sequence[Any], labels: np.ndarray, of: str, regression: bool, split: int
) -> Masks:
    """Returns the given masks, or if all three are None, the default ones with `split` as seed."""
    if all(mask is None for mask in masks):
        return make_default_masks(labels, of, regression, split)
    return _select_split(masks, len(labels), of, split)


def masks_to_parts(masks: Sequence[Any], count: int, split: int) -> np.ndarray:
    """Returns each edge's split: 0, 1 or 2 for training, validation or test, and -1 for none.

    Any of the three `masks` may be None. Without one for training, all that is not held out trains.
    """
    default = 0 if masks[0] is None else -1
    parts = np.full(count, default, np.int8)
    masks = expand_indices(masks, count, "edge")
    # Where masks overlap the later mask wins, so that a held-out edge is never trained on.
    for part, mask in enumerate(_select_split(masks, count, "edges", split)):
        parts[mask] = part
    return parts


def _indices_to_mask(name: str, mask: Any, count: int, of: str) -> Any:
    """Returns a list of distinct indices as booleans [count], and any other mask as it is.

    A vector of `count` zeros and ones is taken for a mask, and not for indices. An index out of
    range raises an error that calls the mask `name` and a row `of`, such as "node".
    """
    if mask is None or mask.ndim != 1 or mask.dtype.kind not in "iu":
        return mask
    is_zeros_and_ones = len(mask) == count and np.isin(mask, (0, 1)).all()
    if is_zeros_and_ones or len(set(mask)) < len(mask):
        return mask
    is_stray = (mask < 0) | (mask >= count)
    if is_stray.any():
        raise ValueError(
            f"{name} lists the {of} {mask[is_stray][0]}, but there are only {count} {of}s"
        )
    return mask_of(mask, count)


def _select_split(masks: Sequence[Any], count: int, of: str, split: int) -> Masks:
    """Returns three checked boolean masks [count], taking column `split` of any with columns.

    A mask that is None becomes all false. It rejects a `split` that the masks lack, a value other
    than 0 or 1, and a wrong length. `of` says in that error what the rows are.
    """
    num_splits = min((mask.shape[1] for mask in masks if np.ndim(mask) == 2), default=1)
    if split not in range(num_splits):
        raise ValueError(
            f"split must be below {num_splits}, the number of splits in the masks; got {split}"
        )
    selected = []
    for name, mask in zip(MASK_NAMES, masks, strict=True):
        if mask is None:
            mask = np.zeros(count, bool)
        elif mask.ndim == 2:
            mask = mask[:, split]
        if not np.isin(mask, (0, 1)).all():
            raise ValueError(f"{name} must be booleans or, for a single graph, distinct indices")
        mask = mask.astype(bool)
        check_array(name, mask, "boolean", **{of: count})
        selected.append(mask)
    train, val, test = selected
    return train, val, test
