"""Finding the endpoints, the relations and the node ids of a heterogeneous graph."""

from collections.abc import Mapping, Sequence
from typing import Any

from gnnjax._arrays import check_choice
from gnnjax.data._file import listed, option
from gnnjax.data._formats.table import Key, Table
from gnnjax.data._reader import node_types, relations
from gnnjax.data._reader.draft import Draft
from gnnjax.data._reader.edges import (
    EdgeDraft,
    assign_edge_roles,
    open_edge_table,
)
from gnnjax.data._reader.headers import find_named_type
from gnnjax.data._reader.nodes import (
    assign_targets,
    find_id_column,
    guess_id_column,
    open_node_table,
    start_node_draft,
)
from gnnjax.data._reader.options import Options
from gnnjax.data._reader.table_drafts import (
    HOLDS_ENDPOINTS,
    SET_NODE_ID,
    NamedSource,
    TableDrafts,
    list_node_types,
    list_sides,
)


def draft_heterogeneous(
    tables: list[NamedSource],
    nodes: Mapping[str, Any],
    features: Mapping[str, Any],
    options: Options,
    notes: list[str],
) -> TableDrafts:
    """Finds each edge table's endpoints and relation, and then each node table's ids and labels."""
    saved = dict(options.saved.types) if options.saved else {}
    node_tables = {
        name: open_node_table(
            x, options, saved.get(name), (name, f"{name}id", *options.label), notes
        )
        for name, x in nodes.items()
    }
    edges = _draft_relations(tables, node_tables, [*nodes, *features], options, notes)
    drafts = TableDrafts({}, edges)
    for name in (*nodes, *features):
        check_choice("node type", name, [str(each) for each in list_node_types(drafts)])

    for name, table in node_tables.items():
        drafts.nodes[name] = start_node_draft(table, options, saved.get(name))
    if options.label:
        drafts.label_type, drafts.labels = _find_labelled_type(drafts.nodes, options.label)
        labelled = drafts.nodes[drafts.label_type]
        split_column = options.split_column if labelled.has_column(options.split_column) else None
        assign_targets(labelled, drafts.labels, split_column)
    for name in node_tables:
        _assign_typed_ids(name, drafts, options)
    return drafts


def _draft_relations(
    tables: list[NamedSource],
    node_tables: Mapping[str, Table],
    with_files: list[str],
    options: Options,
    notes: list[str],
) -> list[EdgeDraft]:
    """Opens each edge table, and returns the drafts with their columns' roles and relations.

    With a saved run they come in the order of its relations, and must be as many. Without one, it
    rejects a table whose types nothing names, and two types that may be one. `with_files` are the
    node types that have a node table or a file of features.
    """
    saved = options.saved
    if saved is not None and len(saved.relations) != len(tables):
        raise ValueError(
            f"the model was trained on {len(saved.relations)} edge tables; pass one for each of "
            f"{[*saved.relations]}"
        )
    known = [*with_files, *(name for pair in options.types for name in pair)]
    if saved is None:
        node_types.check_type_names(known)
    else:
        known += [name for name, _ in saved.types]

    drafts = []
    types = []
    for index, (_, source) in enumerate(tables):
        stated = options.types[index] if options.types else None
        draft = open_edge_table("edges", source, options, notes, types=known)
        assign_edge_roles(draft, options, types=stated or known, is_one_of_several=True)
        pair = node_types.infer_endpoint_types(draft, stated, known, node_tables, options)
        if pair is None and saved is None:
            raise ValueError(
                f"{draft.table.name}: the column names do not give the node types of its "
                f"endpoints; set {option('types')}"
            )
        drafts.append(draft)
        types.append(pair)
        known += pair or ()

    names = [name for name, _ in tables]
    if saved is not None:
        relations.match_saved_relations(drafts, names, types, options)
        return sorted(drafts, key=lambda draft: saved.relations.index(draft.relation))
    named_types = [pair for pair in types if pair is not None]
    relations.name_relations(drafts, names, named_types)
    if not options.types:
        node_types.check_inferred_types(drafts, named_types, with_files)
    return drafts


def _find_labelled_type(
    nodes: Mapping[str | None, Draft], labels: Sequence[Key]
) -> tuple[str | None, Sequence[Key]]:
    """Returns the node type whose table has the labels, and their columns less any "TYPE=".

    It goes by the first label, and raises unless exactly one table has that or "TYPE=" picks one.
    """
    name, equals, _ = str(labels[0]).partition("=")
    if equals and not any(draft.has_column(labels[0]) for draft in nodes.values()):
        check_choice("type with a node table", name, [str(each) for each in nodes])
        labels = [str(key).removeprefix(f"{name}=") for key in labels]
        nodes = {name: nodes[name]}
    having = [name for name, draft in nodes.items() if draft.has_column(labels[0])]
    if len(having) != 1:
        raise ValueError(
            f"the label {labels[0]!r} must be a column of exactly one node table, but of the node "
            f"types {[*nodes]}, {listed(having) or 'none'} have it; to choose a type, write "
            "TYPE=COLUMN"
        )
    return having[0], labels


def _assign_typed_ids(name: str, drafts: TableDrafts, options: Options) -> None:
    """Gives the role "node id" to a column of the node table of the type `name`.

    It is the column that `node_id` names, or else the one named for the type if none is called
    "id", or else the one that holds the edges' endpoints, or else a guess. It raises if several
    columns hold those and it cannot choose.
    """
    draft = drafts.nodes[name]
    table = draft.table
    named = [column for column in draft.find(None) if find_named_type(table.names[column], [name])]
    if options.node_id is not None and draft.has_column(options.node_id):
        draft.assign_option("node_id", options.node_id, "node id")
    elif len(named) == 1 and table.find_named(["id"]) is None:
        draft.assign(named[0], "node id", "it is named for the type")
    else:
        samples = [edges.sample_ids(side) for edges, side in list_sides(name, drafts)]
        column = find_id_column(draft, set().union(*samples), SET_NODE_ID)
        if column is None:
            draft.assign(guess_id_column(draft), "node id", "its header says so, or it comes first")
        else:
            draft.assign(column, "node id", HOLDS_ENDPOINTS)
