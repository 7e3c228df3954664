"""Which columns hold the ids and the edges' ends.

A column is taken when its name or the data leaves one reading. Otherwise the first is, with a note;
and where the evidence conflicts, the table is refused with the option that settles it.
"""

import functools
import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnjax.data._file import option
from gnnjax.data._tables._dates import is_dates
from gnnjax.data._tables._ids import Ids, as_whole_numbers
from gnnjax.data._tables._labels import fractional
from gnnjax.data._tables._table import NUMBER, Table, is_position, plain, words_in

Ends = tuple[int, int]
ID_NAMES = ("id", "node", "nodeid", "vertex", "vertexid")
_FROM = ("source", "sender", "src", "from")
_TO = ("target", "destination", "receiver", "recipient", "dst", "dest", "tgt", "to")
_ORDERED = (*itertools.product(_FROM, _TO), ("1", "2"), ("start", "end"))
_UNORDERED = (("head", "tail"), ("subject", "object"), ("u", "v"), ("a", "b"), ("i", "j"))
_MEASURES = re.compile("time|date|year|day|type|class|label|score")  # come in pairs too
_CHANCE = 10  # two columns of numbers may have this many values in common by chance


def is_row_name(table: Table, column: int) -> bool:
    """Whether it is what pandas and R write before the real columns."""
    name = plain(table.names[column])
    if name in ("index", "idx", "level0"):  # a feature may have such a name too
        return as_whole_numbers(table.text(column)) is not None and _is_distinct(table, column)
    return re.fullmatch(r"|unnamed:0\d*", name) is not None


def likely_id(table: Table) -> int:
    """By the names alone."""
    likely = [*(table.known_as([name]) for name in ID_NAMES), *range(len(table.names))]
    for column in likely:
        if column is not None and table.roles.get(column) != "graph id":
            return column
    raise ValueError(f"{table.name} needs a column of node ids beside the graph ids")


def id_column(table: Table, wanted: Collection[str], advice: str) -> int | None:
    """The column that holds the `wanted` ids and none twice, if there is one."""

    def holds(column: int) -> bool:
        if pa.types.is_nested(table.columns[column].type):
            return False
        cells = table.text(column)
        found = pc.unique(cells.filter(pc.is_in(cells, pa.array(wanted, pa.string()))))
        return len(found) == len(wanted) and _is_distinct(table, column)

    def says_id(column: int) -> bool:
        return words_in(table.names[column])[-1:] == ["id"]

    first = likely_id(table)
    is_named, fits = plain(table.names[first]) in ID_NAMES, holds(first)
    if not wanted or (fits and (is_named or says_id(first))):
        return first
    # A row index gives way to a column named as an id; so does a first column that cannot be one.
    yields = not is_named and (not fits or is_row_name(table, first))
    rivals = [i for i in table.having(None) if i != first and (says_id(i) or yields or not fits)]
    rivals = list(filter(holds, rivals))
    rivals = list(filter(says_id, rivals)) or rivals
    if yields and len(rivals) == 1 and (says_id(rivals[0]) or not fits):
        table.note(f"the node ids were taken from {table.named(rivals)}; if not, {advice}")
        return rivals[0]
    if rivals := [i for i in rivals if not table.text(i).equals(table.text(first))]:
        raise ValueError(
            f"{table.name}: any of {table.named([first, *rivals])} may hold the node ids (the "
            f"columns {', '.join(map(str, [first, *rivals]))}, counting from 0); {advice}"
        )
    return first if fits else None


def _is_distinct(table: Table, column: int) -> bool:
    """Within each graph, if there are several."""
    keys = pc.binary_join_element_wise(*map(table.text, [column, *table.having("graph id")]), "/")
    return pc.count_distinct(keys).as_py() == len(table)


class Pair(NamedTuple):
    """Two columns whose names differ as an edge's ends' do: by `mark`, and not in `stem`."""

    ends: Ends
    mark: str
    stem: str

    @property
    def is_certain(self) -> bool:
        """Not for start and end alone, which are as often times."""
        says_end = self.mark in _FROM or (self.mark in ("1", "start") and self.stem != "")
        return says_end and re.fullmatch("(node|vertex|id)*s?", self.stem) is not None


def named_pairs(names: Sequence[str]) -> list[Pair]:
    places = {plain(name): i for i, name in enumerate(names) if not is_position(name)}
    pairs, shortest_first = [], sorted(places.items(), key=lambda item: len(item[0]))
    for mark, counterpart in _ORDERED + _UNORDERED:
        for name, i in shortest_first:
            for before, found, after in {name.partition(mark), name.rpartition(mark)}:
                if found and (j := places.get(before + counterpart + after)) is not None:
                    columns = (i, j) if (mark, counterpart) in _ORDERED else (min(i, j), max(i, j))
                    pairs.append(Pair(columns, mark, before + after))
    senders, receivers = (
        [i for i in places.values() if marks & {*words_in(names[i])}]
        for marks in ({*_FROM, "origin"}, {*_TO})
    )
    if not pairs and len(senders) == len(receivers) == 1 and senders != receivers:
        pairs.append(Pair((senders[0], receivers[0]), "", "?"))  # source_user and target_item
    return pairs


class _Evidence:
    """What a sample of the rows says about two columns as the edges' ends."""

    def __init__(self, table: Table, ids: Ids | None) -> None:
        self.table, self.ids, self.values = table, ids, functools.cache(table.sample)
        self.is_known = functools.cache(lambda i: not ids or ids.share_of(self.values(i)) > 0.5)

    def fit(self, ends: Sequence[int]) -> int:
        """Ends are nodes of the node table, and have values in common. 0 if nothing says so."""
        common = len(self.values(ends[0]) & self.values(ends[1]))
        return common + bool(self.ids) if all(map(self.is_known, ends)) else 0

    def is_text(self, ends: Ends) -> bool:
        return not any(self._is_numeric(i) or is_dates(self.table, i) for i in ends)

    def is_fractional(self, column: int) -> bool:
        texts = [*self.values(column)]
        return fractional(texts) is not None and all(x.count(".") < 2 for x in texts)

    def is_interval(self, ends: Ends) -> bool:
        cells = zip(*(self.table.text(i)[:1000].to_pylist() for i in ends), strict=True)
        spans = [int(b) - int(a) for a, b in cells if a.isdecimal() and b.isdecimal()]
        return min(spans, default=-1) >= 0

    def rivals(self, first: Ends, free: list[int]) -> list[Ends]:
        """The pairs that the data alone prefers. Numbers match by chance, so they need more."""
        fewest, found = min(len(self.values(i)) for i in first), []
        counted = as_whole_numbers(self.table.text(first[0], np.arange(min(len(self.table), 99))))
        counts_rows = counted is not None and (np.diff(counted) == 1).all()
        for ends in itertools.combinations(free, 2):
            least = 0 if counts_rows and ends[0] == first[1] else 2 * self.fit(first)
            if (fit := self.fit(ends)) > max(least, fewest // 2 - 1):
                either = len(self.values(ends[0]) | self.values(ends[1]))
                striking = self.table.has_header and fit > max(_CHANCE, either // 2)
                found += [ends] * (striking or self.is_text(ends))
        return found

    def _is_numeric(self, column: int) -> bool:
        return all(map(NUMBER.fullmatch, self.values(column)))


def end_columns(table: Table, ids: Ids | None) -> Ends:
    """The senders' and the receivers'."""
    data = _Evidence(table, ids)
    free = [i for i in range(len(table.names)) if table.roles.get(i) not in ("weight", "graph id")]
    named = [x for x in named_pairs(table.names) if table.has_header and {*x.ends} <= {*free}]
    if certain := [pair.ends for pair in named if pair.is_certain]:
        return max(certain, key=lambda ends: len(certain) == 1 or all(map(data.is_known, ends)))
    _refuse_matrices(table)
    free = [i for i in free[:12] if len(table.names) == 2 or not is_row_name(table, i)]
    if len(free) > 2 and plain(table.names[free[0]]) in ("id", "edgeid"):  # an edge's, or a node's
        free = free[1:] if named else []
    dated = [i for x in named if is_dates(table, x.ends[0]) for i in x.ends]
    possible = [i for i in free if i not in dated and not data.is_fractional(i)]
    if len(possible) > 1 and possible[:2] != free[:2] and (dated or data.fit(free[:2]) == 0):
        # Fractions are seldom ids, but arXiv's are.
        free = possible if named or data.fit(possible[:2]) else []
    if len(free) < 2:
        _refuse_ends(table, range(len(table.names)))

    measures = [x.ends for x in named if _MEASURES.search(x.stem) or x.ends[0] in dated]
    named = [x for x in named if x.ends not in measures]
    vague = [x.ends for x in named if (x.mark, x.stem) == ("start", "")]
    others = [x.ends for x in named if {*x.ends} != {*free[:2]}]
    first = next((x.ends for x in named if x.ends not in others), (free[0], free[1]))
    if len(free) == 2 or (len(others) < len(named) and first not in vague):
        return first
    fit = data.fit(first)
    # Names insist if they pair one of the first two with a third, or are start and end and fit.
    insisting = [x for x in others if {*x} & {*first} or (x in vague and data.fit(x) >= fit)]
    rivals = [x for x in others if x in insisting or data.fit(x) > fit]
    rivals = rivals or [x for x in data.rivals(first, free) if x not in measures]
    for best in rivals:
        by_data = ids and data.fit(best) > 0 and (best in others or data.is_text(best))
        by_name = best in insisting and not (best in vague and data.is_interval(best))
        if fit > 0 or len(rivals) > 1 or not (by_data or by_name):
            _refuse_ends(table, sorted({*first, *itertools.chain(*rivals)}))
        first = best
    if table.has_header or len(free) > 3:
        table.note(f"the ends were taken from {table.named(first)}; see {option('sender')}")
    return first


def _refuse_ends(table: Table, columns: Collection[int], cause: str = "") -> NoReturn:
    raise ValueError(
        f"{table.name}: {cause}say which of {table.named(columns)} hold the edges' ends, "
        f"with {option('sender')} and {option('receiver')}"
    )


def _refuse_matrices(table: Table) -> None:
    """An adjacency matrix or a 2 x E array is about as wide as it is long, or wider."""
    width, count = len(table.names), len(table)
    nested = any(pa.types.is_nested(column.type) for column in table.columns)
    if width < 3 or not 1 < count <= width + 1 or nested:
        return
    cells = np.array([table.text(i)[:64].to_pylist() for i in range(min(width, 65))]).T
    names = table.names[:65] if table.has_header else list(cells[0])
    numbered = names[1:] == [str(i + (names[0] == "0")) for i in range(len(names) - 1)]
    if numbered and not table.has_header and count not in (2, width):
        cells = cells[1:]  # pandas's header, which looks like data
    body = cells[:, int(is_row_name(table, 0) or width == count + 1) :]
    body = np.strings.strip(np.strings.replace(body, "e+00", ""), "0.")  # 0 is now empty
    is_square = len(body) == body.shape[1] > 2
    is_flat = width > 3 and len(cells) == 2 and np.ptp(np.strings.str_len(cells)) < 4
    if (
        (table.has_header and list(cells[:, 0]) == names[1:])
        or (is_square and ((body.diagonal() == "").all() or np.isin(body, ("", "1")).all()))
        or ((numbered or not table.has_header) and (width > 5 or is_flat))
    ):
        cause = (
            "this seems to be an adjacency matrix or a 2 x E array; save it with a row for each "
            "edge, or see convert.from_adjacency. If it has such rows, "
        )
        _refuse_ends(table, range(width), cause)
