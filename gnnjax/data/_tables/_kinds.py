"""What kind of node a column's header names, and whether a table's two ends are of one kind."""

import re
from collections.abc import Collection

import numpy as np

from gnnjax.data._file import listed, option
from gnnjax.data._tables._ids import Ids
from gnnjax.data._tables._roles import named_pairs
from gnnjax.data._tables._table import Table, words_in

_FILLER = re.compile(r"(id|idx|index|key|no|nr|num|number|code|name|uuid)s?")
# These say which end a column is, or how it stands to the other, and so name no kind of node.
_ENDS = re.compile(
    r"(source|sender|src|from|origin|target|destination|receiver|recipient|dst|dest|tgt|to|start"
    r"|end|head|tail|left|right|first|second|in|out|node|vertex|col|column|parent"
    r"|child|ego|alter|friend|neighbou?r|follow\w*|cit(ing|ed|er|ation)|ref(erence)?|contact|peer"
    r"|partner|other|manager|boss|coauthor|winner|loser|pre|post|[a-z]?)\d*(id)?s?"
)
_LEAST_STEM = 4  # letters that two names share, as caller and callee do


def type_in(header: str, known: Collection[str]) -> str | None:
    """The known type that a header names, in any case or number."""

    def forms(words: list[str]) -> set[str]:
        return {"".join(words).removesuffix(ending) for ending in ("s", "id")} - {""}

    spelled = forms(words_in(header)) | forms(_kind(header))
    return next((name for name in known if forms(words_in(name)) & spelled), None)


def types_in(headers: list[str], known: Collection[str]) -> list[str] | None:
    """The types of a table's two ends, if their headers name them."""
    names = [type_in(header, known) or "_".join(_kind(header)) for header in headers]
    if _are_one_kind(headers) and not all(name in known for name in names):
        names = [max(names, key=lambda name: (name in known, bool(name)))] * 2
    return names if all(names) else None


def check_one_kind(
    table: Table, columns: Collection[int], ids: Ids, ends: list[np.ndarray]
) -> None:
    """Refuses a table in which one id might mean two nodes, as user 1 and movie 1 are."""
    headers = [table.names[column] for column in columns]
    if not table.has_header or _are_one_kind(headers):
        return
    first, second = (np.bincount(end, minlength=len(ids)) > 0 for end in ends)
    both = ids.texts.take(np.flatnonzero(first & second)[:1000]).to_pylist()
    # Counters coincide by chance. Names do so seldom, so many in common are the same nodes.
    common = np.count_nonzero(first & second) >= 0.1 * min(first.sum(), second.sum())
    if both and not (common and sum(x[-1].isdigit() for x in both) < len(both) / 2):
        a, b = types_in(headers, ()) or headers
        raise ValueError(
            f"{table.name}: the columns {listed(headers)} share ids such as {both[0]!r}, which may "
            f"or may not be one node; set {option('types')} to {a},{b} for two kinds of node, or "
            f"to {a},{a} for one"
        )


def _kind(header: str) -> list[str]:
    words = (x for x in words_in(header) if not (_FILLER.fullmatch(x) or _ENDS.fullmatch(x)))
    return [word.rstrip("0123456789") for word in words]


def _are_one_kind(headers: list[str]) -> bool:
    """Whether the headers say so: as user_a and user_b do, or user and friend, or from and to."""
    first, second = kinds = [_kind(header) for header in headers]
    if not (first and second):
        bare = [words_in(header) for header, kind in zip(headers, kinds, strict=True) if not kind]
        return len(bare) == 2 or not all(map(_FILLER.fullmatch, bare[0]))
    alike = first[-1][:_LEAST_STEM] == second[-1][:_LEAST_STEM]
    return alike or any(pair.stem != "?" for pair in named_pairs(headers))
