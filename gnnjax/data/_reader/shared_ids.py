"""What the ids in an edge table's two columns say about whether they are one type of node.

That two columns share ids says little, since user 1 and movie 1 are both counted from 1. Evidence
is what two separate numberings would not produce by chance.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np

from gnnjax.data._columns.ids import Ids, Mentions
from gnnjax.data._formats.table import Table

_COUNTER = re.compile(r"\D*\d+")  # such as 17 or U017
_ENOUGH = 10  # ids or pairs, below which a pattern may be chance
_SPARSE_GAP = 20  # between successive ids, from which on they are not counted one by one


class SharedIds:
    """The two endpoint columns of an edge table, with their ids taken as one set.

    Attributes:
        ids: All the distinct ids.
        first: For each row, the index among those of its first endpoint.
        second: The same for its second.
        in_first: For each id, whether it is in the first column.
        in_second: The same for the second column.
    """

    def __init__(self, table: Table, columns: Sequence[int], mentions: list[Mentions]) -> None:
        self.ids = Ids.from_mentions(mentions, table.name)
        self.first = self.ids.look_up(table, columns[0], mentions[0])
        self.second = self.ids.look_up(table, columns[1], mentions[1])
        self.in_first = np.bincount(self.first, minlength=len(self.ids)) > 0
        self.in_second = np.bincount(self.second, minlength=len(self.ids)) > 0

    def list_shared(self) -> list[str]:
        """Returns the ids that are in both columns, or the first thousand of them."""
        shared = np.flatnonzero(self.in_first & self.in_second)
        return self.ids.texts.take(shared[:1000]).to_pylist()

    def find_evidence_of_one_type(self) -> str | None:
        """Returns the reason to take a shared id as one node, or None if the ids give none."""
        num_shared = np.count_nonzero(self.in_first & self.in_second)
        if num_shared == 0 or num_shared < 0.1 * min(self.in_first.sum(), self.in_second.sum()):
            return None
        if are_names(self.list_shared()):
            return "the same names are in both columns"
        if num_shared >= _ENOUGH and self._are_shared_numbers_sparse():
            return "the columns share numbers that are too far apart to coincide by chance"
        if self._is_symmetric():
            return "each pair is listed both ways"
        return None

    def look_like_two_numberings(self) -> bool:
        """Tells whether one column counts from 0 or 1 with few gaps, and the other runs further."""
        if self.ids.whole is None or len(self.first) == 0:
            return False
        numbers = (self.ids.whole[self.in_first], self.ids.whole[self.in_second])
        shorter, longer = sorted(numbers, key=np.max)
        if len(shorter) < _ENOUGH // 2 or shorter.min() > 1 or longer.min() > shorter.max():
            return False
        num_beyond = int(np.count_nonzero(longer > shorter.max()))
        has_no_gaps = _measure_coverage(shorter) == _measure_coverage(longer) == 1
        is_counted_apart = has_no_gaps and num_beyond > 0 and shorter.min() == longer.min()
        is_lopsided = _measure_coverage(shorter) >= 0.9 and num_beyond >= 0.1 * len(longer)
        return (is_counted_apart or is_lopsided) and not self._avoids_self_loops()

    def has_equal_ids_in_a_row(self) -> bool:
        """Tells whether any row has the same id twice, as two numberings do by chance."""
        return bool((self.first == self.second).any())

    def _are_shared_numbers_sparse(self) -> bool:
        """Tells whether the ids are whole numbers that lie far apart around the shared ones.

        That is so if the median gap after a shared id is at least 20 of the steps that the ids
        count in.
        """
        if self.ids.whole is None:
            return False
        gaps = np.diff(self.ids.whole)  # `from_mentions` sorts whole numbers
        step = np.gcd.reduce(gaps)  # ids may count in tens
        after_shared = gaps[(self.in_first & self.in_second)[:-1]]
        return bool(np.median(after_shared) >= _SPARSE_GAP * step)

    def _is_symmetric(self) -> bool:
        """Tells whether nearly every row's pair is also listed reversed, self-loops aside.

        It is false where that could be chance: with under 20 pairs, or over half of all possible
        ones.
        """
        is_loop = self.first == self.second
        first = self.first[~is_loop].astype(np.int64)
        second = self.second[~is_loop].astype(np.int64)
        pairs = np.unique(first << 32 | second)
        if not 2 * _ENOUGH <= len(pairs) <= 0.5 * self.in_first.sum() * self.in_second.sum():
            return False
        return bool(np.isin(second << 32 | first, pairs).mean() >= 0.99)

    def _avoids_self_loops(self) -> bool:
        """Tells whether the rows have no self-loop, and seem to lack them by design.

        It is none if the lower id is always in the same column, or if chance would give five or
        more.
        """
        if self.has_equal_ids_in_a_row():
            return False
        # A list of an undirected graph often has the lower id first in every row.
        is_lower_first = self.first < self.second
        if is_lower_first.all() or not is_lower_first.any():
            return True
        sent = np.bincount(self.first, minlength=len(self.ids)).astype(np.float64)
        received = np.bincount(self.second, minlength=len(self.ids))
        expected_loops = sent @ received / len(self.first)
        return bool(expected_loops >= _ENOUGH // 2)


def are_names(ids: Collection[str]) -> bool:
    """Tells whether most of some ids are names or hashes, which unlike counters seldom coincide."""
    return 2 * sum(bool(_COUNTER.fullmatch(text)) for text in ids) < len(ids)


def _measure_coverage(numbers: np.ndarray) -> float:
    """Returns the fraction of the whole numbers from the least to the greatest that are present."""
    return len(numbers) / (int(numbers.max()) - int(numbers.min()) + 1)
