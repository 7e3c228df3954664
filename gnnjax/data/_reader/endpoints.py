"""Inferring which two columns of an edge table are the senders and the receivers."""

import functools
import itertools
from collections.abc import Collection, Sequence
from typing import NoReturn, TypeAlias

import numpy as np
import pyarrow as pa

from gnnjax.data._columns.dates import holds_dates
from gnnjax.data._columns.ids import Ids, as_whole_numbers
from gnnjax.data._columns.labels import find_fraction
from gnnjax.data._file import listed, option
from gnnjax.data._formats.table import NUMBER, Table, plain
from gnnjax.data._layout import TableLayout
from gnnjax.data._reader.draft import FEATURE_KINDS, SAVED, Draft
from gnnjax.data._reader.headers import (
    MarkedPair,
    find_marked_pairs,
    find_named_type,
    is_named_as_id,
    mentions_type,
)
from gnnjax.data._reader.nodes import is_row_name
from gnnjax.data._reader.options import Options

Endpoints: TypeAlias = tuple[int, int]  # the positions of the senders and the receivers
_MAX_CANDIDATES = 12  # only so many of the first columns are weighed against one another
_CHANCE = 10  # two columns of numbers may have this many values in common by chance


def assign_endpoints(
    draft: Draft,
    options: Options,
    ids: Ids | None = None,
    types: Sequence[str] = (),
    saved: Sequence[TableLayout] = (),
) -> Endpoints:
    """Gives two columns the roles "sender" and "receiver", and returns them, or raises.

    Args:
        draft: The edge table. Columns that already have a role, such as the time, are passed over.
        options: Its `sender` and `receiver` come first.
        ids: The node table's ids, in a homogeneous graph.
        types: The node types that headers may name.
        saved: The layouts of a saved run's edge tables, whose endpoints' names count here too.
    """
    table = draft.table
    if len(table.names) < 2:
        raise ValueError(
            f"{table.name} needs two columns of node ids, but has only {listed(table.names)}; "
            f"check {option('separator')}"
        )
    if (options.sender is None) != (options.receiver is None):
        raise ValueError(f"give both {option('sender')} and {option('receiver')}, or neither")
    if options.sender is not None and options.receiver is not None:
        sender = draft.assign_option("sender", options.sender, "sender")
        return sender, draft.assign_option("receiver", options.receiver, "receiver")

    endpoints, evidence = (
        _match_saved_names(table, saved)
        or _match_type_names(draft, types)
        or _infer_from_marks_and_values(draft, ids)
    )
    draft.assign(endpoints[0], "sender", evidence)
    draft.assign(endpoints[1], "receiver", evidence)
    return endpoints


def _match_saved_names(table: Table, saved: Sequence[TableLayout]) -> tuple[Endpoints, str] | None:
    """Returns the columns named as a saved table's endpoints were, with the evidence; or None.

    It is None too if the table has no header, or if saved tables match different pairs of columns.
    """
    if not table.has_header:
        return None
    matches = set()
    for layout in saved:
        if layout.has_header:
            names = [plain(layout.get_header(column)) for column in layout.endpoints]
            sender, receiver = (table.find_named([name]) for name in names)
            if sender is not None and receiver is not None and sender != receiver:
                matches.add((sender, receiver))
    return (matches.pop(), SAVED) if len(matches) == 1 else None


def _match_type_names(draft: Draft, types: Sequence[str]) -> tuple[Endpoints, str] | None:
    """Returns the two columns whose headers name node types, with the evidence; or None.

    If only one does, the other may be the only column that is named as an id. It rejects more than
    two, and a single one that has no such partner and is not among the first two free columns. A
    table with no header, or with just two free columns, gives None.
    """
    table = draft.table
    free = [column for column in _list_free_columns(draft) if not is_row_name(draft, column)]
    if not types or not table.has_header or len(free) <= 2:
        return None
    named = [column for column in free if find_named_type(table.names[column], types)]
    # A type that no header names exactly may be one word of a header, as in customer_sk.
    for name in set(types) - {find_named_type(table.names[column], types) for column in named}:
        mentioning = [column for column in free if mentions_type(table.names[column], name)]
        if len(named) < 2 and len(mentioning) == 1 and mentioning[0] not in named:
            named.append(mentioning[0])
    if len(named) > 2:
        _refuse_endpoints(table, named)
    if len(named) == 2:
        return (min(named), max(named)), "the headers name node types"

    # The other endpoint is of a type that nothing else names, so it must be named as an id.
    other_ids = [x for x in free if x not in named and is_named_as_id(table.names[x])]
    if len(named) == 1 and len(other_ids) == 1 and table.names[other_ids[0]].lower() != "id":
        columns = sorted([*named, *other_ids])
        return (columns[0], columns[1]), "one header names a node type, and one an id"
    if len(named) == 1 and named[0] not in free[:2]:
        _refuse_endpoints(table, free)
    return None


def _list_free_columns(draft: Draft) -> list[int]:
    """Lists the columns that have no role which would keep them from being endpoints."""
    return draft.find(*FEATURE_KINDS, "drawing")


class _Values:
    """A sample of each column's values, as evidence of which two are the endpoints."""

    def __init__(self, table: Table, ids: Ids | None) -> None:
        self.table = table
        self.ids = ids
        self.sample = functools.cache(table.sample)

    def are_nodes(self, columns: Sequence[int]) -> bool:
        """Tells whether these columns mostly hold the node table's ids. With no table, they may."""
        return not self.ids or all(self.ids.measure_share(self.sample(x)) > 0.5 for x in columns)

    def measure_fit(self, columns: Sequence[int]) -> int:
        """Counts the values that two columns share, plus 1 if both hold a node table's ids.

        It is 0 if either holds other values than those ids.
        """
        if not self.are_nodes(columns):
            return 0
        return len(self.sample(columns[0]) & self.sample(columns[1])) + bool(self.ids)

    def are_words(self, columns: Sequence[int]) -> bool:
        """Tells whether the columns hold neither numbers nor dates, which match by chance."""
        return not any(
            all(map(NUMBER.fullmatch, self.sample(x))) or holds_dates(self.table, x)
            for x in columns
        )

    def has_fractions(self, column: int) -> bool:
        """Tells whether a column holds numbers that are not whole. IP addresses do not count."""
        texts = list(self.sample(column))
        return find_fraction(texts) is not None and all(text.count(".") < 2 for text in texts)

    def are_intervals(self, columns: Endpoints) -> bool:
        """Tells whether the columns hold whole numbers, and the second is never below the first."""
        starts, ends = (self.table.text(column)[:1000].to_pylist() for column in columns)
        rows = zip(starts, ends, strict=True)
        lengths = [int(b) - int(a) for a, b in rows if a.isdecimal() and b.isdecimal()]
        return min(lengths, default=-1) >= 0

    def are_triples(self, columns: Sequence[int]) -> bool:
        """Tells whether three columns look like (head, relation, tail), and not like weights."""
        heads, relations, tails = map(self.sample, columns)
        if heads & relations:
            return False
        has_padded_ids = any(x.isdecimal() and len(x) > 1 and x[0] == "0" for x in tails)
        return has_padded_ids or (bool(heads & tails) and len(relations) <= len(tails))

    def find_better_pairs(self, first: Endpoints, free: list[int]) -> list[Endpoints]:
        """Lists the pairs of `free` columns that share clearly more values than the `first`."""
        table = self.table
        leading = as_whole_numbers(table.text(first[0], np.arange(min(len(table), 99))))
        counts_rows = leading is not None and (np.diff(leading) == 1).all()
        fewest_values = min(len(self.sample(column)) for column in first)
        better = []
        for pair in itertools.combinations(free, 2):
            # A column that counts the rows shares values with any ids, so its fit means nothing.
            to_beat = 0 if counts_rows and pair[0] == first[1] else 2 * self.measure_fit(first)
            fit = self.measure_fit(pair)
            if fit <= max(to_beat, fewest_values // 2 - 1):
                continue
            num_in_either = len(self.sample(pair[0]) | self.sample(pair[1]))
            if fit > max(_CHANCE, num_in_either // 2) or self.are_words(pair):
                better.append(pair)
        return better


def _infer_from_marks_and_values(draft: Draft, ids: Ids | None) -> tuple[Endpoints, str]:
    """Returns the endpoints, by marks such as from and to or else by values, and the evidence.

    It rejects a table that looks like a matrix or leaves the choice in doubt. A choice that the
    values made among several columns is noted, unless they are three with no header.
    """
    table = draft.table
    values = _Values(table, ids)
    free = _list_free_columns(draft)
    marked = []
    if table.has_header:
        marked = [x for x in find_marked_pairs(table.names) if set(x.columns) <= set(free)]
    certain = [pair.columns for pair in marked if pair.is_certain]
    if certain:
        if len(certain) > 1:
            certain = [columns for columns in certain if values.are_nodes(columns)] or certain
        return certain[0], "the headers mark them as an edge's endpoints"

    _refuse_matrix(draft)
    marked = [pair for pair in marked if not holds_dates(table, pair.columns[0])]
    candidates = _list_candidates(draft, values, free, has_marks=bool(marked))
    if len(candidates) < 2:
        _refuse_endpoints(table, range(len(table.names)))
    first = (candidates[0], candidates[1])
    for pair in marked:
        if set(pair.columns) == set(first):
            first = pair.columns
            if not _is_bare_start_and_end(pair):
                return first, "the headers mark them as a pair"
    if len(candidates) == 2:
        return first, "no other column can hold ids"

    others = [pair for pair in marked if set(pair.columns) != set(first)]
    endpoints, evidence = _weigh_rivals(values, first, others, candidates)
    if table.has_header or len(candidates) > 3:
        table.note(
            f"the endpoints were taken from {table.named(endpoints)}; to change that, set "
            f"{option('sender')} and {option('receiver')}"
        )
    return endpoints, evidence


def _list_candidates(draft: Draft, values: _Values, free: list[int], has_marks: bool) -> list[int]:
    """Narrows the `free` columns to those that may hold node ids. It is empty if in doubt.

    Of a table wider than two columns it drops a row index and an edge's own id, and dates and
    fractions where better columns remain. `has_marks` says whether some two headers are marked as a
    pair.
    """
    table = draft.table
    if len(table.names) == 2:
        return free
    columns = [column for column in free[:_MAX_CANDIDATES] if not is_row_name(draft, column)]
    if len(columns) > 2 and plain(table.names[columns[0]]) in ("id", "edgeid"):
        # It may be the edge's own id, or the sender's.
        if not has_marks:
            return []
        columns = columns[1:]

    not_dates = [column for column in columns if not holds_dates(table, column)]
    # Ids can look like dates or fractions, as arXiv's do, so they are dropped only for better ones.
    if len(not_dates) >= 2:
        columns = not_dates
    whole = [column for column in columns if not values.has_fractions(column)]
    if len(whole) < 2 or whole[:2] == columns[:2] or values.measure_fit(columns[:2]) > 0:
        return columns
    return whole if has_marks or values.measure_fit(whole[:2]) > 0 else []


def _weigh_rivals(
    values: _Values, first: Endpoints, marked: list[MarkedPair], candidates: list[int]
) -> tuple[Endpoints, str]:
    """Chooses between the `first` two candidates and any rival pair, with evidence, or raises.

    A rival is a pair of `marked` headers, or else a pair that shares many more values. With no
    rival the first two win, unless the table looks like (head, relation, tail) triples. A single
    rival wins if its names or the node table speak for it, and nothing does for the first two.
    Anything else raises an error.
    """
    fit = values.measure_fit(first)
    rivals = []
    named_rivals = []  # those whose names alone are evidence
    for pair in marked:
        overlaps_first = bool(set(pair.columns) & set(first))
        may_be_endpoints = _is_bare_start_and_end(pair) and values.measure_fit(pair.columns) >= fit
        if overlaps_first or may_be_endpoints or values.measure_fit(pair.columns) > fit:
            rivals.append(pair.columns)
        is_time_span = _is_bare_start_and_end(pair) and values.are_intervals(pair.columns)
        if (overlaps_first or may_be_endpoints) and not is_time_span:
            named_rivals.append(pair.columns)
    are_marked = bool(rivals)
    rivals = rivals or values.find_better_pairs(first, candidates)
    if not rivals:
        if len(candidates) == 3 and not values.table.has_header and values.are_triples(candidates):
            _refuse_endpoints(values.table, candidates)
        return first, "they come first, and no other two columns fit better"

    # One rival wins only if nothing at all speaks for the first two.
    if fit == 0 and len(rivals) == 1:
        (rival,) = rivals
        if rival in named_rivals:
            return rival, "the headers mark them as a pair"
        if values.ids and values.measure_fit(rival) > 0 and (are_marked or values.are_words(rival)):
            return rival, "they alone hold the node table's ids"
    _refuse_endpoints(values.table, sorted({*first, *itertools.chain(*rivals)}))


def _is_bare_start_and_end(pair: MarkedPair) -> bool:
    """Tells whether a pair is named just `start` and `end`, which are as often times as nodes."""
    return pair.mark == "start" and pair.stem == ""


def _refuse_endpoints(table: Table, columns: Collection[int], cause: str = "") -> NoReturn:
    """Raises the error that asks which of these columns are the endpoints, after any `cause`."""
    raise ValueError(
        f"{table.name}: {cause}say which of {table.named(columns)} hold the edges' endpoints, with "
        f"{option('sender')} and {option('receiver')}"
    )


def _refuse_matrix(draft: Draft) -> None:
    """Rejects an edge table if it looks like an adjacency matrix or a 2 x E array.

    Only a table of three columns or more that is about as wide as long, or wider, is suspected.
    """
    table = draft.table
    width = len(table.names)
    num_rows = len(table)
    has_lists = any(pa.types.is_nested(column.type) for column in table.columns)
    if width < 3 or not 1 < num_rows <= width + 1 or has_lists:
        return

    corner = np.array([table.text(x)[:64].to_pylist() for x in range(min(width, 65))]).T
    top_row = table.names[:65] if table.has_header else list(corner[0])
    counts_from = int(top_row[0] == "0")
    is_numbered = top_row[1:] == [str(counts_from + x) for x in range(len(top_row) - 1)]
    if is_numbered and not table.has_header and num_rows not in (2, width):
        corner = corner[1:]  # pandas's header, which looks like data
    has_row_names = is_row_name(draft, 0) or width == num_rows + 1
    body = corner[:, 1:] if has_row_names else corner
    body = np.strings.strip(np.strings.replace(body, "e+00", ""), "0.")  # a zero is now empty

    names_match_rows = table.has_header and list(corner[:, 0]) == top_row[1:]
    is_square = len(body) == body.shape[1] > 2
    is_adjacency = is_square and ((body.diagonal() == "").all() or np.isin(body, ("", "1")).all())
    is_two_rows = width > 3 and len(corner) == 2 and np.ptp(np.strings.str_len(corner)) < 4
    is_nameless_and_wide = (is_numbered or not table.has_header) and (width > 5 or is_two_rows)
    if names_match_rows or is_adjacency or is_nameless_and_wide:
        cause = (
            "this seems to be an adjacency matrix or a 2 x E array; save it with a row for each "
            "edge, or see convert.from_adjacency. If it already has a row for each edge, "
        )
        _refuse_endpoints(table, range(width), cause)
