"""Inferring whether an edge table's two columns are one type of node or two, and which."""

import collections
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import NoReturn

import scipy.sparse.csgraph

from gnnjax.data._file import listed, option
from gnnjax.data._formats.table import Table, plain
from gnnjax.data._reader.draft import SAVED
from gnnjax.data._reader.edges import EdgeDraft, list_saved_edge_tables
from gnnjax.data._reader.headers import (
    are_placeholders,
    derive_type_name,
    find_named_type,
    name_one_type,
)
from gnnjax.data._reader.options import Options
from gnnjax.data._reader.shared_ids import are_names

_STATED = f"set by {option('types')}"
_FEWEST_CYCLES = 20  # a graph with fewer may have no node in both columns by chance


def check_one_type(draft: EdgeDraft, options: Options, has_node_table: bool) -> None:
    """Records why a single edge table's ids are one set of nodes, or raises if they may be two.

    It also records whether the graph is bipartite, with a side in each column.
    """
    is_named = draft.table.has_header and not are_placeholders(draft.headers)
    is_one_by_name = is_named and name_one_type(draft.headers)
    if options.saved is not None:
        draft.type_evidence = SAVED
        draft.bipartite = any(table.bipartite for table in list_saved_edge_tables(options))
        return
    if options.types:
        draft.type_evidence = _STATED
        return
    if draft.table.nodes is not None:
        draft.type_evidence = "the file lists its nodes"
        return

    # A sample nearly always shows that the columns share ids, which saves a pass over the table.
    are_disjoint = not draft.sample_ids(0) & draft.sample_ids(1)
    are_disjoint = are_disjoint and not draft.shared_ids.list_shared()
    if are_disjoint:
        draft.type_evidence = "no id is in both columns"
        has_cycles = len(draft.table) >= len(draft.shared_ids.ids) + _FEWEST_CYCLES
        draft.bipartite = len(draft.table) > 0 and (has_cycles or (is_named and not is_one_by_name))
        return
    if is_one_by_name:
        draft.type_evidence = "the headers mark them as endpoints of one type"
        return

    shared_ids = draft.shared_ids
    if has_node_table and not (is_named and shared_ids.look_like_two_numberings()):
        evidence: str | None = "one node table has the ids of both columns"
    elif not is_named and not shared_ids.look_like_two_numberings():
        evidence = "no header names a type, and the ids do not look like two numberings"
    else:
        evidence = shared_ids.find_evidence_of_one_type()
    if evidence is None:
        _refuse_shared_ids(draft, is_named)
    draft.type_evidence = evidence


def check_type_names(names: Collection[str]) -> None:
    """Rejects two node types whose names differ only in case, number or punctuation."""
    for first, second in itertools.combinations(dict.fromkeys(names), 2):
        if plain(first).removesuffix("s") == plain(second).removesuffix("s"):
            raise ValueError(
                f"the node types {first!r} and {second!r} may be the same type; spell a type the "
                f"same way in each {option('types')} and {option('nodes')}, or give the two "
                "distinct names"
            )


def infer_endpoint_types(
    draft: EdgeDraft,
    stated: Sequence[str] | None,
    known: Sequence[str],
    node_tables: Mapping[str, Table],
    options: Options,
) -> tuple[str, str] | None:
    """Returns the types of one of several tables' senders and receivers, and records the evidence.

    It returns None if nothing names them.

    Args:
        draft: The edge table.
        stated: Its two types, if the user has given them.
        known: The types that the options, the saved run and earlier tables name.
        node_tables: The node tables by type. An id column's name may be an endpoint's too.
        options: They hold the saved run's layout.
    """
    headers = draft.headers
    named: list[str | None] = [None, None]
    if draft.table.has_header:
        named = [find_header_type(header, known, node_tables, options) for header in headers]
    if stated is not None:
        first, second = stated
        if first != second and named == [second, first]:
            raise ValueError(
                f"{draft.table.name}: its endpoint columns are {listed(headers)}, so "
                f"{option('types')} {first},{second} has them swapped"
            )
        draft.type_evidence = _STATED
        return first, second
    if not draft.table.has_header:
        return None

    first, second = (name or derive_type_name(x) for name, x in zip(named, headers, strict=True))
    draft.type_evidence = "the headers name the types"
    if None in named and first != second:
        evidence = "the headers mark them as endpoints of one type"
        if not name_one_type(headers):
            evidence = draft.shared_ids.find_evidence_of_one_type() or ""
        if evidence:
            draft.type_evidence = evidence
            first = second = named[0] or named[1] or first or second
    if not first or not second or (are_placeholders(headers) and None in named):
        return None
    return first, second


def check_inferred_types(
    drafts: Sequence[EdgeDraft], types: Sequence[tuple[str, str]], with_files: Collection[str]
) -> None:
    """Rejects types that only headers have named, where two of those names may mean one type.

    Args:
        drafts: The edge tables.
        types: Each one's senders' and receivers' types.
        with_files: The types that have a node table or a file of features, and so are certain.
    """
    ids: dict[str, set[str]] = collections.defaultdict(set)
    for draft, pair in zip(drafts, types, strict=True):
        for side, name in enumerate(pair):
            ids[name] |= draft.sample_ids(side)
    uses = collections.Counter(itertools.chain(*types))

    # As in user,friend: a name that nothing else uses, for the very ids of the other column's type.
    for draft, pair in zip(drafts, types, strict=True):
        for name, other in (pair, pair[::-1]):
            is_unconfirmed = uses[name] == 1 and name not in with_files
            if not is_unconfirmed or not _span_the_same_ids(ids[name], ids[other]):
                continue
            if not draft.shared_ids.has_equal_ids_in_a_row():
                _refuse_types(name, other, "they have the same range of ids")

    # As with user in one table and customer in another.
    linked = {frozenset(pair) for pair in types}
    for first, second in itertools.combinations(ids, 2):
        if {first, second} in linked or {first, second} <= set(with_files):
            continue
        shared = ids[first] & ids[second]
        is_mostly_shared = 2 * len(shared) > min(len(ids[first]), len(ids[second]))
        are_equal = len(shared) >= 10 and ids[first] == ids[second]
        if are_equal or (is_mostly_shared and are_names(shared)):
            _refuse_types(first, second, "they have the same ids")

    names = list(ids)
    joined = [[{a, b} in linked for b in names] for a in names]
    _, component = scipy.sparse.csgraph.connected_components(scipy.sparse.csr_array(joined))
    if component.any():
        _refuse_types(
            names[0], names[component.argmax()], "no table joins their parts of the graph"
        )


def find_header_type(
    header: str, known: Sequence[str], node_tables: Mapping[str, Table], options: Options
) -> str | None:
    """Returns the known type that a header names, or None.

    It may name it directly, or as it did in the saved run, or as that type's table's first column.
    """
    name = find_named_type(header, known)
    if name is not None:
        return name
    saved = {
        layout.relation[2 * side]
        for layout in list_saved_edge_tables(options)
        for side, column in enumerate(layout.endpoints)
        if layout.relation and plain(layout.get_header(column)) == plain(header)
    }
    by_first_column = {
        x for x, table in node_tables.items() if plain(table.names[0]) == plain(header)
    }
    matches = saved or by_first_column
    return matches.pop() if len(matches) == 1 else None


def _span_the_same_ids(ids: set[str], others: set[str]) -> bool:
    """Tells whether most `ids` are among the `others`.

    If both are all whole numbers, their largest must also be within about a fifth of each other.
    """
    if 2 * len(ids & others) <= len(ids):
        return False
    if not all(text.isdecimal() for text in ids | others):
        return True
    lower, higher = sorted(max(map(int, each)) for each in (ids, others))
    return lower >= 0.8 * higher - 1


def _refuse_types(first: str, second: str, reason: str) -> NoReturn:
    """Raises the error that asks whether two names from headers are one node type."""
    raise ValueError(
        f"the headers name the node types {first!r} and {second!r}, which may be the same type, "
        f"since {reason}; set {option('types')} for each edge table"
    )


def _refuse_shared_ids(draft: EdgeDraft, is_named: bool) -> NoReturn:
    """Raises the error that asks whether a table's two columns are one node type.

    The columns must share an id, which it quotes. The types that it suggests come from the headers
    if `is_named`, and are otherwise user and item.
    """
    first, second = ("user", "item")
    if is_named:
        first, second = (derive_type_name(header) or plain(header) for header in draft.headers)
    raise ValueError(
        f"{draft.table.name}: the columns {listed(draft.headers)} share ids such as "
        f"{draft.shared_ids.list_shared()[0]!r}, which may or may not be the same node; set "
        f"{option('types')} to {first},{second} for two node types, or to {first},{first} for one"
    )
