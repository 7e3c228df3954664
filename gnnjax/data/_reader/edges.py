"""Inferring what the columns of an edge table hold."""

import dataclasses
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from gnnjax.data._columns.dates import holds_dates, infer_day_first, read_dates
from gnnjax.data._columns.ids import Ids, Mentions, map_in_threads
from gnnjax.data._columns.numbers import is_numeric, read_numbers
from gnnjax.data._file import listed, option
from gnnjax.data._formats.delimited import HeaderRule
from gnnjax.data._formats.sources import open_table
from gnnjax.data._formats.table import (
    WEIGHTS,
    Key,
    Table,
    find_first_true,
    is_position,
    plain,
    split_words,
)
from gnnjax.data._layout import TableLayout
from gnnjax.data._reader.draft import FEATURE_KINDS, Draft
from gnnjax.data._reader.endpoints import assign_endpoints
from gnnjax.data._reader.headers import find_marked_pairs, find_named_type, is_named_as_id
from gnnjax.data._reader.options import Options
from gnnjax.data._reader.shared_ids import SharedIds
from gnnjax.data._reader.split_columns import infer_split_columns
from gnnjax.data._schema import Column
from gnnjax.data._types import Relation

_NO_FEATURES = ("", "id", "edgeid", "index", "unnamed:0", *WEIGHTS)  # unless they are asked for
_EARLIEST_TIMESTAMP = 1e7  # both 19700101 and a Unix time from 1971 on are above it


class EdgeDraft(Draft):
    """An edge table's draft. Its attributes are the fields of `TableLayout`, as known so far."""

    relation: Relation | None = None
    type_evidence: str = ""
    bipartite: bool = False
    day_first: bool | None = None

    @property
    def endpoints(self) -> tuple[int, int]:
        """The positions of the senders and the receivers."""
        return self.find("sender")[0], self.find("receiver")[0]

    @property
    def headers(self) -> list[str]:
        """The names of those two columns."""
        return [self.table.names[column] for column in self.endpoints]

    @cached_property
    def mentions(self) -> list[Mentions]:
        """The ids in those two columns, parsed once."""
        return map_in_threads(partial(Mentions.from_table, self.table), self.endpoints)

    @cached_property
    def shared_ids(self) -> SharedIds:
        """Both endpoint columns' ids as one set, to weigh whether they are one type of node."""
        return SharedIds(self.table, self.endpoints, self.mentions)

    def sample_ids(self, side: int) -> set[str]:
        """Returns a sample of the senders' ids for side 0, or of the receivers' for side 1."""
        return self.table.sample(self.endpoints[side])


def open_edge_table(
    argument: str,
    source: Any,
    options: Options,
    notes: list[str],
    ids: Ids | None = None,
    types: Collection[str] = (),
) -> EdgeDraft:
    """Opens a table of "edges" or "pairs". Node `ids` or `types` help to find its header."""
    stated = _list_names([options.sender, options.receiver])
    of_some_tables = _list_names([options.weight, *options.time, *(options.edge_features or ())])
    of_some_tables |= _list_names(options.edge_label)
    saved = [
        {plain(layout.get_header(column)) for column in layout.endpoints}
        for layout in list_saved_edge_tables(options)
        if layout.has_header
    ]

    def is_header(row: list[str]) -> bool:
        names = set(map(plain, row))
        num_types = sum(find_named_type(cell, types) is not None for cell in row[:64])
        if num_types >= (2 if options.types else 1):
            return True
        if stated:
            return stated <= names
        if of_some_tables & names:
            return True
        if ids and all(cell in ids for cell in row[:2]):
            return False
        return any(each <= names for each in saved) or _has_conventional_names(row[:256])

    def is_data(row: list[str]) -> bool | None:
        return None if ids is None else any(cell in ids for cell in row[:2])

    table = open_table(argument, source, HeaderRule(is_header, is_data), notes)
    table.predates_layouts = options.predates_layouts  # a frame has no `File` to say so
    return EdgeDraft(table)


def assign_edge_roles(
    draft: EdgeDraft,
    options: Options,
    ids: Ids | None = None,
    types: Sequence[str] = (),
    is_one_of_several: bool = False,
) -> None:
    """Gives an edge table's labels, weight, time, split and endpoints their roles.

    `ids` and `types` are as in `assign_endpoints`. If the table `is_one_of_several`, it need not
    have the columns that the options name.
    """
    table = draft.table

    def applies(key: Key | None) -> bool:
        return draft.has_column(key) if is_one_of_several else key is not None

    labels = [draft.assign_option("edge_label", key, "label") for key in options.edge_label]
    is_unweighted = options.weight == "none" or (options.saved and not options.saved.weighted)
    has_stated_weight = not is_unweighted and applies(options.weight)
    named_weight = table.find_named(WEIGHTS)
    if has_stated_weight and options.weight is not None:
        draft.assign_option("weight", options.weight, "weight")
    elif not is_unweighted and named_weight is not None and named_weight not in labels:
        draft.assign(named_weight, "weight", "its header says so")

    times = [key for key in options.time if draft.has_column(key)]
    if not is_one_of_several:
        times = times or list(options.time)
    if times:
        column = draft.assign_option("time", times[0], "time")
        draft.day_first = infer_day_first(table, column) if holds_dates(table, column) else None
    if options.split_column is not None and applies(options.split_column):
        draft.assign_option("split_column", options.split_column, "split")
    if not draft.find("graph id") and len(table.names) > 2:
        infer_split_columns(draft, takes_column=True, needs_a_part=True)

    # Before the endpoints are looked for, so that an ignored column cannot become one.
    if len(draft.find(*FEATURE_KINDS)) > 2:
        draft.apply_stated_kinds(_unignore_endpoints(draft, options, types))
    assign_endpoints(draft, options, ids, types, list_saved_edge_tables(options))
    draft.apply_stated_kinds(options)

    for column in labels:
        if draft.get_role(column) != "label":
            raise ValueError(
                f"{table.name}: {table.named([column])} cannot be both {option('edge_label')} "
                f"and the {draft.get_role(column)}"
            )

    rest = draft.find(None)
    if not (is_unweighted or has_stated_weight or table.has_header) and len(rest) == 1:
        draft.assign(rest[0], "weight", "it is the third column of a table with no header")
        table.note(f"the third column is the weight; if not, set {option('weight')} to none")


def list_saved_edge_tables(options: Options) -> list[TableLayout]:
    """Lists the layouts of the edge tables that a saved run was trained on, if it has them."""
    if options.saved is None or options.saved.layout is None:
        return []
    return options.saved.layout.edge_tables


def infer_edge_features(draft: EdgeDraft, keys: Sequence[Key] | None) -> tuple[Column, ...]:
    """Decides how the columns `keys` become edge features; with None, all that have no role."""
    table = draft.table
    if keys is None:
        columns = [
            x for x in draft.find(*FEATURE_KINDS) if plain(table.names[x]) not in _NO_FEATURES
        ]
    else:
        columns = [table.find("edge_features", key) for key in keys]
    columns = [column for column in dict.fromkeys(columns) if draft.get_role(column) != "ignored"]
    refuse_label_as_feature(draft, [table.names[column] for column in columns])
    # Words are sparse, and edge features are not.
    for column in draft.find("text"):
        if column in columns:
            raise ValueError(
                f"{table.name}: {option('text')} applies only to node features, not to edge "
                "features"
            )
    features = draft.infer_features(columns, allow_text=False)

    # `graph.edges` holds weights or features, and not both.
    for weight in draft.find("weight") if features else ():
        read_weights(table, weight)  # which rejects a missing one
        draft.assign(weight, "numeric", "the weight is an edge feature too")
        if weight not in columns:
            features = draft.infer_features([weight]) + features
            table.note("the weight became the first edge feature")
    for column in draft.find(*FEATURE_KINDS):
        if table.names[column] not in [feature.name for feature in features]:
            draft.assign(column, "not used", f"{option('edge_features')} does not name them")
    return features


def refuse_label_as_feature(draft: EdgeDraft, features: Collection[str]) -> None:
    """Rejects an edge table whose label is among the columns that are named as its `features`."""
    for column in draft.find("label"):
        if draft.table.names[column] in features:
            raise ValueError(
                f"{draft.table.name}: {draft.table.named([column])} is {option('edge_label')}, "
                "so it cannot be an edge feature too"
            )


def check_times_are_comparable(drafts: Sequence[EdgeDraft]) -> None:
    """Rejects several edge tables if their times have different units, or one's may be unnamed."""
    timed = [draft for draft in drafts if draft.find("time") and len(draft.table)]
    if not timed or len(drafts) == 1:
        return
    times = [read_times(x.table, x.find("time")[0], x.day_first) for x in timed]
    for draft, own in zip(timed[1:], times[1:], strict=True):
        is_same_kind = (draft.day_first is None) == (timed[0].day_first is None)
        earlier, later = sorted([times[0], own], key=np.max)
        is_far_apart = later.min() > 10 * np.abs(earlier).max()
        if not is_same_kind or is_far_apart:
            examples = [x.table.cell(0, x.find("time")[0]) for x in (timed[0], draft)]
            raise ValueError(
                f"{timed[0].table.name} and {draft.table.name} have times in different units, such "
                f"as {listed(examples)}; use the same unit in all the columns of {option('time')}"
            )

    for draft in drafts:
        if draft.find("time"):
            continue
        for column in draft.find(None):
            if _may_be_time(draft.table, column, times[0]):
                raise ValueError(
                    f"{draft.table.name} has none of the columns of {option('time')}, but "
                    f"{draft.table.names[column]!r} may hold its times, and its future edges would "
                    f"then leak into training; add it to {option('time')}, or leave it out with "
                    f"{option('ignore')}"
                )


def read_weights(table: Table, column: int) -> np.ndarray:
    """Reads a column of edge weights as float64, and rejects a missing one."""
    advice = f"; if this column is not a weight, set {option('weight')} to none"
    weights = read_numbers(table, column, advice)
    row = find_first_true(np.isnan(weights))
    if row is not None:
        table.refuse(row, f"the weight is missing{advice}")
    return weights


def read_times(table: Table, column: int, day_first: bool | None) -> np.ndarray:
    """Reads a column of times, which are numbers if `day_first` is None, and else dates as days."""
    if day_first is None:
        times = read_numbers(table, column, "; a time must be a number or a date")
    else:
        times = read_dates(table, column, day_first)
    row = find_first_true(np.isnan(times))
    if row is not None:
        table.refuse_cell(row, column, "is not a valid time")
    return times


def _list_names(keys: Sequence[Key | None]) -> set[str]:
    """Returns the `plain` spellings of the keys that name columns: no position, None or "none"."""
    return {plain(key) for key in keys if key not in (None, "none") and not is_position(key)}


def _has_conventional_names(row: list[str]) -> bool:
    """Tells whether a row has two names of endpoints, such as `from,to` or `user_id,item_id`.

    Names that may well be nodes, such as `n1,n2` or `a,b`, do not count.
    """
    # A mark that is a word, such as "head", is enough; one character, as in n1 and n2, is not.
    if any(pair.is_certain or len(pair.mark) > 1 for pair in find_marked_pairs(row)):
        return True
    # Each needs a word before "id", since a bare "id" does not say whose it is.
    return sum(is_named_as_id(cell) and len(split_words(cell)) > 1 for cell in row) >= 2


def _unignore_endpoints(draft: EdgeDraft, options: Options, types: Sequence[str]) -> Options:
    """Returns a copy of the options whose `ignore` no longer names this table's endpoints.

    Those are the columns that are marked as endpoints for certain, and either of the first two if
    it names one of the `types`. Such a name in `ignore` is meant for another table that has it too,
    such as the node table.
    """
    names = draft.table.names
    endpoint_names = {
        plain(names[x])
        for pair in find_marked_pairs(names)
        for x in pair.columns
        if pair.is_certain
    }
    endpoint_names |= {plain(name) for name in names[:2] if find_named_type(name, types)}
    return dataclasses.replace(
        options, ignore=tuple(x for x in options.ignore if plain(x) not in endpoint_names)
    )


def _may_be_time(table: Table, column: int, times: np.ndarray) -> bool:
    """Tells whether a column holds dates, timestamps, or numbers whose range overlaps `times`.

    Numbers count as timestamps if all are at least ten million. An empty column is not a time.
    """
    if not table.sample(column, 100):
        return False
    if holds_dates(table, column):
        return True
    if not is_numeric(table, column):
        return False
    try:
        values = read_numbers(table, column)
    except ValueError:
        return False  # it is not a column of numbers after all, and is not used
    if np.isnan(values).all():
        return False
    low = np.nanmin(values)
    high = np.nanmax(values)
    return bool(low >= _EARLIEST_TIMESTAMP or (low <= times.max() and high >= times.min()))
