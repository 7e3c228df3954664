"""Which edges of a graph training may see, once some of its links are held out."""

import numpy as np

from gnnjax.data._dataset import Dataset
from gnnjax.data._links.parts import TEST, VAL
from gnnjax.data._types import Relation
from gnnjax.graph._pairs import pairs_of

# A relation copies another if this fraction of its pairs are the other's. It is under 1, since a
# mirror that was exported apart may have a few rows more.
_COPIED_SHARE = 0.9


def find_visible_edges(
    dataset: Dataset, relation: int, is_held_out: np.ndarray, last_time: float | None
) -> np.ndarray:
    """Returns a mask [E] of the edges that training may see.

    Args:
        dataset: The whole data set.
        relation: The index of the relation to predict, in a heterogeneous graph.
        is_held_out: [E], true for that relation's edges whose link is not for training.
        last_time: The time of the last training link, if the split is by time.
    """
    is_later = np.zeros(len(is_held_out), bool)
    if last_time is not None:
        is_later = np.asarray(dataset.inputs["edge_time"]) > last_time
    is_hidden = is_held_out | is_later
    if dataset.types is None:
        return ~is_hidden

    relations = _Relations(dataset, dataset.types.edges)
    others = [index for index in range(len(dataset.types.edges)) if index != relation]
    is_marked = np.zeros(len(is_hidden), bool)
    if "edge_split" in dataset.inputs:
        is_marked = np.isin(dataset.inputs["edge_split"], (VAL, TEST))

    copies = [index for index in others if relations.find_copied_directions(index, relation)]
    for index in others:
        rows = relations.rows[index]
        has_own_mark = is_marked[rows]
        if index in copies:
            # A mark that only repeats its link's is void where the split was made another way.
            marked_links = relations.list_keys(relation, is_marked)
            has_own_mark &= ~relations.match(index, relation, marked_links)
        is_hidden[rows] |= has_own_mark

    for index in others:
        # A mirror of another table must not bring back what that table's time or split hides.
        originals = [x for x in others if x != index and relations.are_mirrors(index, x)]
        if index in copies:
            originals.append(relation)
        for original in originals:
            if relations.is_split_by_its_own_times(index, original):
                hidden = relations.list_keys(original, is_hidden & ~is_later)
            else:
                hidden = relations.list_keys(original, is_hidden)
            lost = np.setdiff1d(hidden, relations.list_keys(original, ~is_hidden))
            is_hidden[relations.rows[index]] |= relations.match(index, original, lost)
    return ~is_hidden


class _Relations:
    """Compares the pairs that the relations of a heterogeneous graph join.

    A relation is given by its index, and a pair by a key: one integer for its two nodes in order.

    Attributes:
        rows: For each relation, the indices of its edges.
    """

    def __init__(self, dataset: Dataset, names: tuple[Relation, ...]) -> None:
        edge_types = np.asarray(dataset.inputs["edge_types"])
        senders, receivers = pairs_of(dataset.graph).astype(np.int64).T
        self.rows = [np.flatnonzero(edge_types == index) for index in range(len(names))]
        self._names = names
        self._times = dataset.inputs.get("edge_time")
        self._keys = {"forward": senders << 32 | receivers, "backward": receivers << 32 | senders}
        self._directions: dict[tuple[int, int], tuple[str, ...]] = {}

    def list_keys(self, relation: int, mask: np.ndarray) -> np.ndarray:
        """Returns the keys of those of a relation's edges that are in the `mask` [E]."""
        rows = self.rows[relation]
        return self._keys["forward"][rows[mask[rows]]]

    def match(self, copy: int, original: int, keys: np.ndarray) -> np.ndarray:
        """Returns a mask of the edges of `copy` that copy an edge of `original` with these keys."""
        rows = self.rows[copy]
        is_matched = np.zeros(len(rows), bool)
        for direction in self.find_copied_directions(copy, original):
            is_matched |= np.isin(self._keys[direction][rows], keys)
        return is_matched

    def are_mirrors(self, first: int, second: int) -> bool:
        """Tells whether each of two relations is a copy of the other."""
        if not self.find_copied_directions(first, second):
            return False
        return bool(self.find_copied_directions(second, first))

    def is_split_by_its_own_times(self, copy: int, original: int) -> bool:
        """Tells whether a relation's times say what is past, whatever pairs it shares.

        A view before each purchase joins the same pairs as the purchases, and yet is not a copy.
        """
        if self._times is None or self._is_named_as_reverse(copy, original):
            return False
        return not any(np.isnan(self._times[self.rows[x]]).any() for x in (copy, original))

    def find_copied_directions(self, copy: int, original: int) -> tuple[str, ...]:
        """Returns which of "forward" and "backward" `copy` repeats the pairs of `original` in."""
        if (copy, original) not in self._directions:
            self._directions[copy, original] = self._compare(copy, original)
        return self._directions[copy, original]

    def _compare(self, copy: int, original: int) -> tuple[str, ...]:
        """Returns in which of "forward" and "backward" `copy` repeats the pairs of `original`.

        The result is empty if they join different types, or if `original` has under 90% of the
        edges of `copy` in either direction. Relations that are named as reverses give ("backward",)
        whatever their edges. Otherwise it is one direction if that alone explains all the shared
        pairs, or both.
        """
        # [::2] picks the senders' and the receivers' types, which may match in either order.
        if {*self._names[copy][::2]} != {*self._names[original][::2]}:
            return ()
        if self._is_named_as_reverse(copy, original):
            return ("backward",)
        rows = self.rows[copy]
        keys = self._keys["forward"][self.rows[original]]
        is_forward = np.isin(self._keys["forward"][rows], keys)
        is_backward = np.isin(self._keys["backward"][rows], keys)
        is_either = is_forward | is_backward
        if not is_either.any() or is_either.mean() < _COPIED_SHARE:
            return ()
        # One direction is enough if it explains every shared pair, and the other does not.
        if not np.array_equal(is_forward, is_backward):
            if np.array_equal(is_forward, is_either):
                return ("forward",)
            if np.array_equal(is_backward, is_either):
                return ("backward",)
        return ("forward", "backward")

    def _is_named_as_reverse(self, first: int, second: int) -> bool:
        """Tells whether either relation is the other's "rev_NAME", with the two types swapped."""
        one = self._names[first]
        other = self._names[second]
        if (one[0], one[2]) != (other[2], other[0]):
            return False
        return one[1] == f"rev_{other[1]}" or other[1] == f"rev_{one[1]}"
