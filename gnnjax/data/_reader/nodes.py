"""Inferring what the columns of a node table, or of a table of graphs, hold."""

import re
from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gnnjax.data._columns.ids import as_whole_numbers
from gnnjax.data._file import option
from gnnjax.data._formats.delimited import HeaderRule
from gnnjax.data._formats.sources import from_frame, open_table
from gnnjax.data._formats.table import Key, Table, is_position, plain
from gnnjax.data._reader.draft import FEATURE_KINDS, SAVED, Draft
from gnnjax.data._reader.headers import ID_NAMES, is_named_as_id
from gnnjax.data._reader.options import Options
from gnnjax.data._schema import Column, Schema


def make_header_rule(*keys: Key | None) -> HeaderRule:
    """Makes the rule that a row is the header if it has any of these column names."""
    names = {plain(key) for key in keys if key is not None and not is_position(key)}
    return HeaderRule(lambda row: bool(names & set(map(plain, row))))


def open_node_table(
    source: Any, options: Options, saved: Schema | None, names: Collection[Key | None], notes: list
) -> Table:
    """Opens a node table, whose header may have the `names` or a `saved` schema's features."""
    first_feature = [column.name for column in saved.columns[:1]] if saved else []
    rule = make_header_rule(*names, options.node_id, *first_feature, *ID_NAMES)
    table = open_table("nodes", source, rule, notes)
    table.predates_layouts = options.predates_layouts  # a frame has no `File` to say so
    if has_meaningful_index(table):
        return add_index_column(table, "id" if options.node_id == "id" else "")
    return table


def start_node_draft(table: Table, options: Options, saved: Schema | None) -> Draft:
    """Starts a node table's draft, with the roles that the options and a `saved` schema give."""
    if len(table) == 0:
        raise ValueError(f"{table.name} has no nodes")
    draft = Draft(table)
    # So that none of a saved run's features is taken for the id or the split.
    features = {column.name for column in saved.columns} if saved else set()
    for column, name in enumerate(table.names):
        if name in features:
            draft.assign(column, "numeric", SAVED)
    draft.apply_stated_kinds(options, takes_positions=True)
    if options.graph_id is not None:
        draft.assign_option("graph_id", options.graph_id, "graph id")
    return draft


def assign_targets(draft: Draft, labels: Collection[Key], split_column: Key | None) -> None:
    """Gives their roles to the label columns and the split column that the options name."""
    for key in labels:
        draft.assign_option("label", key, "label")
    if split_column is not None:
        draft.assign_option("split_column", split_column, "split")


def infer_node_features(draft: Draft) -> tuple[Column, ...]:
    """Decides how the columns that have no other role become features."""
    table = draft.table
    row_names = [column for column in draft.find(None) if is_row_name(draft, column)]
    for column in row_names:
        draft.assign(column, "not used", "they have no name, or only count the rows")
    if row_names:
        table.note(f"{table.named(row_names)}: left out, as it has no name or only counts the rows")
    features = draft.infer_features(draft.find(*FEATURE_KINDS))
    drawing = draft.find("drawing")
    if drawing:
        advice = f"to keep a column, list it in {option('numeric')}"
        table.note(
            f"{table.named(drawing)}: left out, as they only describe how to draw the graph; "
            f"{advice}"
        )
    return features


def is_row_name(draft: Draft, column: int) -> bool:
    """Tells whether a column is the index that pandas and R write before the real columns."""
    name = plain(draft.table.names[column])
    if name in ("index", "idx", "level0"):  # a feature may have such a name too
        is_whole = as_whole_numbers(draft.table.text(column)) is not None
        return is_whole and _is_distinct(draft, column)
    return re.fullmatch(r"|unnamed:0\d*", name) is not None


def guess_id_column(draft: Draft) -> int:
    """Returns the column that is named as the ids are, or else the first that is not a graph id."""
    table = draft.table
    named = [table.find_named([name]) for name in ID_NAMES]
    for column in (*named, *range(len(table.names))):
        if column is not None and draft.get_role(column) != "graph id":
            return column
    raise ValueError(f"{table.name} needs a column of node ids beside the graph ids")


def find_id_column(draft: Draft, wanted: Collection[str], advice: str) -> int | None:
    """Returns the column that holds all the `wanted` ids and none twice, or None if none does.

    If several differing columns could be it, it raises an error that ends with the `advice`.
    """
    table = draft.table
    guess = guess_id_column(draft)
    is_named = plain(table.names[guess]) in ID_NAMES
    fits = _holds_ids(draft, guess, wanted)
    if not wanted or (fits and (is_named or is_named_as_id(table.names[guess]))):
        return guess

    # A row index gives way to a column named as an id; so does a first column that cannot be one.
    gives_way = not is_named and (not fits or is_row_name(draft, guess))
    others = [column for column in draft.find(None) if column != guess]
    if fits and not gives_way:
        others = [column for column in others if is_named_as_id(table.names[column])]
    rivals = [column for column in others if _holds_ids(draft, column, wanted)]
    named_rivals = [column for column in rivals if is_named_as_id(table.names[column])]
    rivals = named_rivals or rivals
    if gives_way and len(rivals) == 1 and (named_rivals or not fits):
        table.note(f"the node ids were taken from {table.named(rivals)}; if not, {advice}")
        return rivals[0]

    rivals = [column for column in rivals if not table.text(column).equals(table.text(guess))]
    if rivals:
        columns = [guess, *rivals]
        raise ValueError(
            f"{table.name}: any of {table.named(columns)} may hold the node ids (the "
            f"columns {', '.join(map(str, columns))}, counting from 0); {advice}"
        )
    return guess if fits else None


def has_meaningful_index(table: Table) -> bool:
    """Tells whether a frame has no id column, and an index that is more than row numbers."""
    if table.frame is None or table.find_named(ID_NAMES) is not None:
        return False
    index = table.frame.index
    return not table.names or (index.name is None and set(index) != set(range(len(index))))


def add_index_column(table: Table, name: str) -> Table:
    """Returns a frame's table with its index as a first column of that name."""
    frame = table.frame.reset_index(names=name, allow_duplicates=True)
    return from_frame(table.name, frame, table.notes)


def _holds_ids(draft: Draft, column: int, wanted: Collection[str]) -> bool:
    """Tells whether a column has each of the `wanted` ids, and no value twice.

    In graph-level data, a value may recur in another graph. A column of lists never holds ids.
    """
    if pa.types.is_nested(draft.table.columns[column].type):
        return False
    cells = draft.table.text(column)
    found = pc.unique(cells.filter(pc.is_in(cells, pa.array(wanted, pa.string()))))
    return len(found) == len(wanted) and _is_distinct(draft, column)


def _is_distinct(draft: Draft, column: int) -> bool:
    """Tells whether no value of a column repeats, within each graph if there are several."""
    columns = map(draft.table.text, [column, *draft.find("graph id")])
    keys = pc.binary_join_element_wise(*columns, "/")
    return pc.count_distinct(keys).as_py() == len(draft.table)
