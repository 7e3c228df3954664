"""What a column's name says, by the conventions of graph files.

Only notation counts here: "id", and the marks that tell an edge's two endpoints apart. What a noun
means is never guessed, so `user,friend` says no more than `user,movie` does.
"""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gnnjax.data._formats.table import is_position, plain, split_words

ID_NAMES = ("id", "node", "nodeid", "vertex", "vertexid")
_FROM = ("source", "sender", "src", "from", "origin")
_TO = ("target", "destination", "receiver", "recipient", "dst", "dest", "tgt", "to")
# The marks of a sender and a receiver, and those of two endpoints whose order is the columns' own.
_ORDERED_MARKS = (*itertools.product(_FROM, _TO), ("1", "2"), ("start", "end"))
_UNORDERED_MARKS = (("head", "tail"), ("subject", "object"), ("u", "v"), ("a", "b"), ("i", "j"))
_MARKS = {mark for pair in (*_ORDERED_MARKS, *_UNORDERED_MARKS) for mark in pair}
_ID_SPACE = re.compile(r"id\((.+)\)$", re.IGNORECASE)  # as in Neo4j's :START_ID(Person)
_VALUE_TYPE = re.compile(r"(?<=\w):(?!id)\w+$", re.IGNORECASE)  # as in RecBole's user_id:token


class MarkedPair(NamedTuple):
    """Two columns whose names are marked as an edge's endpoints, such as from_user and to_user.

    Attributes:
        columns: The positions of the sender and the receiver.
        mark: The first one's mark, such as "from".
        stem: What the names have in common besides, such as "user"; or None if the rest differs.
    """

    columns: tuple[int, int]
    mark: str
    stem: str | None

    @property
    def is_certain(self) -> bool:
        """Whether the names can only be endpoints. `start,end` and `port1,port2` may be values."""
        if self.stem is None or not re.fullmatch("(node|vertex|id)*s?", self.stem):
            return False
        return self.mark in _FROM or (self.mark in ("1", "start") and self.stem != "")


def find_marked_pairs(names: Sequence[str]) -> list[MarkedPair]:
    """Finds the pairs of columns whose names differ as an edge's two endpoints' do."""
    positions = {plain(name): x for x, name in enumerate(names) if not is_position(name)}
    shortest_first = sorted(positions, key=len)
    pairs = []
    for mark, counterpart in _ORDERED_MARKS + _UNORDERED_MARKS:
        for name in shortest_first:
            for before, found, after in dict.fromkeys(
                [name.partition(mark), name.rpartition(mark)]
            ):
                other = positions.get(before + counterpart + after)
                if not found or other is None or not _can_be_mark(mark, before, after):
                    continue
                columns = (positions[name], other)
                if (mark, counterpart) in _UNORDERED_MARKS:
                    columns = (min(columns), max(columns))
                pairs.append(MarkedPair(columns, mark, before + after))
    if pairs:
        return pairs

    # As in source_user and target_item.
    senders = [x for x in positions.values() if set(_FROM) & set(split_words(names[x]))]
    receivers = [x for x in positions.values() if set(_TO) & set(split_words(names[x]))]
    if len(senders) == len(receivers) == 1 and senders != receivers:
        return [MarkedPair((senders[0], receivers[0]), "", None)]
    return []


def are_placeholders(headers: Sequence[str]) -> bool:
    """Tells whether two names only count the columns, as `0,1`, `p,q` and `V1,V2` do."""
    first, second = map(plain, headers)
    if re.fullmatch(r"[a-z]?\d+", first) and re.fullmatch(r"[a-z]?\d+", second):
        return first.rstrip("0123456789") == second.rstrip("0123456789")
    return len(first) == len(second) == 1 and abs(ord(first) - ord(second)) == 1


def name_one_type(headers: Sequence[str]) -> bool:
    """Tells whether two names differ only in the marks of endpoints, as `user_a,user_b` do."""
    first, second = headers
    if _get_id_space(first) != _get_id_space(second):
        return False
    if plain(first).rstrip("0123456789") == plain(second).rstrip("0123456789"):
        return True
    pairs = find_marked_pairs(headers)
    if any(pair.stem is not None for pair in pairs):
        return True
    return bool(pairs) and _stem_header(_remove_marks(first)) == _stem_header(_remove_marks(second))


def is_named_as_id(header: str) -> bool:
    """Tells whether a name ends in the word "id", as `paper_id` and `paperID` do."""
    return _split_words(header)[-1:] == ["id"]


def derive_type_name(header: str) -> str:
    """Returns the node type that a header names: "user" for `User ID`, and "" for `source`."""
    words = _remove_marks(header)
    return "_".join(words[:-1] if words[-1:] == ["id"] else words)


def find_named_type(header: str, known: Collection[str]) -> str | None:
    """Returns the known type that a header names, in any case or number, with or without "id"."""
    keys = {_stem_header(_split_words(header)), _stem_header(_remove_marks(header))} - {""}
    return next((name for name in known if _stem_header(split_words(name)) in keys), None)


def mentions_type(header: str, name: str) -> bool:
    """Tells whether a type's name is one of a header's words, as "customer" is in `customer_sk`."""
    return any(
        _stem_header([word]) == _stem_header(split_words(name)) for word in _split_words(header)
    )


def _can_be_mark(mark: str, before: str, after: str) -> bool:
    """Tells whether `mark`, between those parts of a header, can mark an endpoint.

    A word, a digit or a whole header always can. A single letter must start or end the header,
    beside three characters or more apart from a final "id": so it can in `user_a`, and not in
    `uid`.
    """
    if len(mark) > 1 or mark.isdigit() or not before + after:
        return True
    after = after.removesuffix("id")
    return not (before and after) and len(before + after) >= 3


def _get_id_space(header: str) -> str | None:
    """Returns the lower-case type in a name such as `:START_ID(Person)`, or None without one."""
    found = _ID_SPACE.search(header)
    return found[1].casefold() if found else None


def _split_words(header: str) -> list[str]:
    """Returns a header's lower-case words, less any note of its values' type such as `:token`."""
    return split_words(_VALUE_TYPE.sub("", header))


def _remove_marks(header: str) -> list[str]:
    """Returns a header's words less the marks of endpoints: ["user", "id"] for `src_user1_id`.

    Where a mark other than a word for from or to is all there is, as in `subject`, it is kept.
    `:START_ID(Person)` gives ["person"].
    """
    id_space = _get_id_space(header)
    if id_space is not None:
        return split_words(id_space)
    words = [word.rstrip("0123456789") for word in _split_words(header)]
    unmarked = [word for word in words if word and word not in _MARKS]
    # Where the mark is all there is, as in `subject`, it may be the type's name too.
    is_bare = unmarked in ([], ["id"]) and not set(words) & {*_FROM, *_TO}
    return [word for word in words if len(word) > 1] if is_bare else unmarked


def _stem_header(words: Sequence[str]) -> str:
    """Joins a header's lower-case words, so that `users`, `user_id` and `user_ids` give "user"."""
    return "".join(words).removesuffix("s").removesuffix("id").removesuffix("s")
