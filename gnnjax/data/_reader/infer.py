"""The first step of reading: opening the tables, and deciding what they hold.

The endpoints and the node ids are found first, since each helps to find the other. That is the one
part that differs for a heterogeneous graph. Labels, splits and features then follow in one way.
"""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gnnjax._arrays import check_choice
from gnnjax.data._columns.ids import Ids, filled
from gnnjax.data._file import EarlierFile, File, as_file, listed, option
from gnnjax.data._formats.sources import open_table
from gnnjax.data._formats.table import Key, Table, is_position, plain
from gnnjax.data._layout import Layout, TableLayout
from gnnjax.data._reader import node_types, relations
from gnnjax.data._reader.draft import FEATURE_KINDS, Draft
from gnnjax.data._reader.edges import (
    EdgeDraft,
    assign_edge_roles,
    check_times_are_comparable,
    infer_edge_features,
    list_saved_edge_tables,
    open_edge_table,
)
from gnnjax.data._reader.feature_file import (
    add_listed_nodes,
    infer_file_features,
    open_feature_file,
)
from gnnjax.data._reader.headers import find_named_type
from gnnjax.data._reader.membership import Membership, prefix_graph_ids
from gnnjax.data._reader.nodes import (
    add_index_column,
    assign_targets,
    find_id_column,
    guess_id_column,
    has_meaningful_index,
    infer_node_features,
    make_header_rule,
    open_node_table,
    start_node_draft,
)
from gnnjax.data._reader.options import Options
from gnnjax.data._reader.sources import EdgeSource, NodeSource, Sources
from gnnjax.data._reader.split_columns import infer_split_columns
from gnnjax.data._schema import Column, Schema

NamedSource = tuple[str | None, Any]  # an edge table, after the user's name for its relation
_HOLDS_ENDPOINTS = "it holds the edges' endpoints, and no value twice"
_SET_NODE_ID = f"set {option('node_id')}"


@dataclasses.dataclass
class _Drafts:
    """The drafts of a data set's tables, once the endpoints and the node ids are known.

    Attributes:
        nodes: The node tables by type, for the types that have one. With no types, the key is None.
        edges: The edge tables, in the order of their relations.
        graphs: The table of graphs, for a data set of whole graphs.
        label_type: The key in `nodes` of the table that has the labels.
        labels: The label columns, as the user named them.
    """

    nodes: dict[str | None, Draft]
    edges: list[EdgeDraft]
    graphs: Draft | None = None
    label_type: str | None = None
    labels: Sequence[Key] = ()


def infer_schema(
    edges: Any, nodes: Any, features: Any, graphs: Any, options: Options
) -> tuple[Sources, Schema]:
    """Opens the tables that `data.read` was given, and returns them with their schema and layout."""
    options = options.add_saved_choices()
    notes: list[str] = []
    tables = _list_edge_sources(edges)
    if graphs is not None and options.graph_id is None:
        raise ValueError(
            f"with a table of graphs, give {option('graph_id')}: the column, there and in the "
            "node table, that says which graph"
        )
    if options.saved is not None and options.saved.earlier_rules:
        tables = [(name, _as_earlier_file(source)) for name, source in tables]
        nodes, features, graphs = map(_as_earlier_file, (nodes, features, graphs))

    feature_files: Mapping[Any, Any]
    if _is_heterogeneous(tables, nodes, features, options):
        feature_files = _require_types("features", features)
        drafts = _draft_heterogeneous(
            tables, _require_types("nodes", nodes), feature_files, options, notes
        )
    else:
        feature_files = {} if features is None else {None: features}
        drafts = _draft_homogeneous(tables[0][1], nodes, graphs, options, notes)
    check_times_are_comparable(drafts.edges)

    membership = _find_membership(drafts)
    node_sources = {
        name: _open_node_type(name, drafts, membership, feature_files.get(name), options, notes)
        for name in _list_node_types(drafts)
    }
    if drafts.edges[0].relation is None:
        has_node_table = nodes is not None
        node_types.check_one_type(drafts.edges[0], options, has_node_table)
    _check_stated_columns_exist(drafts, node_sources, options)
    label_columns = _infer_targets(drafts, membership)
    schema = _infer_features(drafts, node_sources, options)
    layout = _freeze(drafts, node_sources, options)
    edge_sources = [EdgeSource(draft.table, draft.mentions) for draft in drafts.edges]
    sources = Sources(
        node_sources, edge_sources, membership, drafts.label_type, label_columns, notes
    )
    return sources, dataclasses.replace(schema, layout=layout)


def _list_edge_sources(edges: Any) -> list[NamedSource]:
    """Lists `read`'s `edges`, which may be one table, a dict by name, or a list of either."""
    tables: list[NamedSource] = []
    for each in edges if isinstance(edges, list | tuple) else [edges]:
        if isinstance(each, Mapping):
            tables += [(str(name), source) for name, source in each.items()]
        else:
            tables.append((None, each))
    if not tables:
        raise ValueError("edges must list at least one table")
    return tables


def _as_earlier_file(source: Any) -> Any:
    """Marks a file to be read as formats 1 and 2 of a saved run did. A frame or None stays as it is."""
    if isinstance(source, File | str | os.PathLike):
        return EarlierFile(**vars(as_file("", source)))
    return source


def _is_heterogeneous(
    tables: list[NamedSource], nodes: Any, features: Any, options: Options
) -> bool:
    """Tells whether the arguments ask for node types, and refuses if others rule those out."""
    if any(len(pair) != 2 for pair in options.types) or len(options.types) not in (0, len(tables)):
        raise ValueError(
            f"{option('types')} needs two names, as in user,item, for each table of edges"
        )
    if options.saved is not None:
        has_types = bool(options.saved.types)
    else:
        has_types = any(first != second for first, second in options.types)
    by_type = isinstance(nodes, Mapping) or isinstance(features, Mapping)
    if not (has_types or by_type or len(tables) > 1):
        return False
    if options.graph_id is not None or (options.saved is not None and not has_types):
        raise ValueError(
            f"types do not go with a table of graphs ({option('graph_id')}), or a schema that has none"
        )
    return True


def _require_types(argument: str, files: Any) -> Mapping[str, Any]:
    """Returns a heterogeneous graph's "nodes" or "features" by type, and refuses a bare file."""
    if files is not None and not isinstance(files, Mapping):
        raise ValueError(
            f"with types, {option(argument)} must say whose file each is: TYPE=FILE, or a dict"
        )
    return files or {}


def _draft_homogeneous(
    edges: Any, nodes: Any, graphs: Any, options: Options, notes: list[str]
) -> _Drafts:
    """Finds the endpoints and the node ids of a graph with no types, and any table of graphs."""
    if nodes is not None:
        node_draft, edge_draft = _draft_nodes_and_edges(nodes, edges, options, notes)
    else:
        edge_draft = open_edge_table("edges", edges, options, notes)
        own_nodes = edge_draft.table.nodes
        # `split_column` is the node table's, if the file holds one.
        split_column = options.split_column if own_nodes is None else None
        assign_edge_roles(edge_draft, dataclasses.replace(options, split_column=split_column))
        if own_nodes is None:
            if options.graph_id is not None:
                raise ValueError(
                    f"the graph id is a column of the node table; give {option('nodes')}"
                )
            if options.label:
                raise ValueError(
                    f"labels and splits are columns of the node table; give {option('nodes')}"
                )
            return _Drafts({}, [edge_draft])
        node_draft = _start_labelled_draft(own_nodes, options)
        node_draft.assign(0, "node id", "the file's format says so")

    graph_draft = None
    if options.graph_id is not None:
        graph_draft = _draft_graphs(graphs, node_draft, options, notes)
    return _Drafts({None: node_draft}, [edge_draft], graph_draft, labels=options.label)


def _start_labelled_draft(table: Table, options: Options) -> Draft:
    """Starts the draft of a graph's only node table, with its labels unless they are of graphs."""
    draft = start_node_draft(table, options, options.saved)
    if options.graph_id is None:
        assign_targets(draft, options.label, options.split_column)
    return draft


def _draft_nodes_and_edges(
    nodes: Any, edges: Any, options: Options, notes: list[str]
) -> tuple[Draft, EdgeDraft]:
    """Finds a node table's ids and an edge table's endpoints, each with the other's help."""
    names = [*options.label, options.split_column]
    if options.graph_id is not None:
        names = [options.graph_id]
    draft = _start_labelled_draft(
        open_node_table(nodes, options, options.saved, names, notes), options
    )
    if options.node_id is not None:
        column = draft.assign_option("node_id", options.node_id, "node id")
        return draft, _draft_edges_against(edges, draft, column, options, notes)

    # Read the edges by the likeliest id column, and then see which column they really refer to.
    first_note = len(notes)
    guess = guess_id_column(draft)
    edge_draft = _draft_edges_against(edges, draft, guess, options, notes)
    notes_on_guess = slice(first_note, len(notes))
    if edge_draft.table.is_matrix:
        draft.assign(guess, "node id", "it is named so, or comes first")
        return draft, edge_draft
    wanted = edge_draft.sample_ids(0) | edge_draft.sample_ids(1)
    holder = draft
    column = find_id_column(draft, wanted, _SET_NODE_ID)
    if column is None and draft.table.frame is not None and not has_meaningful_index(draft.table):
        # A frame's row numbers may be the ids.
        holder = _start_labelled_draft(add_index_column(draft.table, ""), options)
        column = find_id_column(holder, wanted, _SET_NODE_ID)
    if column is None:
        # The build then names the first endpoint that is missing.
        draft.assign(guess, "node id", "it is named so, or comes first")
        return draft, edge_draft
    if holder is not draft or column != guess:
        del notes[notes_on_guess]
        edge_draft = _draft_edges_against(edges, holder, column, options, notes)
    holder.assign(column, "node id", _HOLDS_ENDPOINTS)
    return holder, edge_draft


def _draft_edges_against(
    edges: Any, nodes: Draft, id_column: int, options: Options, notes: list[str]
) -> EdgeDraft:
    """Opens an edge table and gives its columns roles, taking that column as the nodes' ids."""
    ids = Ids(nodes.table.text(id_column), nodes.table.name)
    draft = open_edge_table("edges", edges, options, notes, ids)
    table = draft.table
    if table.is_matrix:
        _replace_row_numbers(table, ids)
    graph_ids = [plain(nodes.table.names[column]) for column in nodes.find("graph id")]
    column = table.known_as(graph_ids) if table.has_header else None
    if column is not None:
        draft.assign(column, "graph id", "it is named as in the node table")
    assign_edge_roles(draft, dataclasses.replace(options, split_column=None), ids)
    return draft


def _replace_row_numbers(matrix: Table, ids: Ids) -> None:
    """Replaces a matrix's row and column numbers by the node table's `ids`, in place.

    The rows go by id if the ids count from 0 or 1, and otherwise by the node table's order.
    """
    assert matrix.nodes is not None
    if len(matrix.nodes) != len(ids):
        raise ValueError(
            f"{matrix.name} has {len(matrix.nodes):,} rows, and {ids.origin} has {len(ids):,}"
        )
    texts = ids.texts
    if ids.whole is not None and ids.whole.max() <= len(ids):
        texts = texts.take(np.argsort(ids.whole))
    matrix.columns[:2] = [texts.take(np.asarray(numbers) - 1) for numbers in matrix.columns[:2]]


def _draft_graphs(graphs: Any, nodes: Draft, options: Options, notes: list[str]) -> Draft:
    """Opens the table of graphs. Without one, it lists the node table's graph ids as they appear."""
    (column,) = nodes.find("graph id")
    name = nodes.table.names[column]
    if graphs is None:
        if options.label or options.split_column is not None:
            raise ValueError(
                f"labels and splits are columns of the graph table; give {option('graphs')}"
            )
        ids = pc.unique(filled(nodes.table, column, "graph"))
        draft = Draft(Table.of(nodes.table.name, {name: ids}, notes))
    else:
        rule = make_header_rule(name, *options.label, options.split_column)
        draft = Draft(open_table("graphs", graphs, rule, notes))
        draft.apply_stated_kinds(options)
        assign_targets(draft, options.label, options.split_column)
    if draft.table.has_header and nodes.table.has_header:
        draft.assign_option("graph_id", name, "graph id")
    else:
        draft.assign(0, "graph id", "it comes first, and there is no header")
    return draft


def _draft_heterogeneous(
    tables: list[NamedSource],
    nodes: Mapping[str, Any],
    features: Mapping[str, Any],
    options: Options,
    notes: list[str],
) -> _Drafts:
    """Finds each edge table's endpoints and relation, and then each node table's ids and labels."""
    saved = dict(options.saved.types) if options.saved else {}
    node_tables = {
        name: open_node_table(
            x, options, saved.get(name), (name, f"{name}id", *options.label), notes
        )
        for name, x in nodes.items()
    }
    edges = _draft_relations(tables, node_tables, [*nodes, *features], options, notes)
    drafts = _Drafts({}, edges)
    for name in (*nodes, *features):
        check_choice("node type", name, [str(each) for each in _list_node_types(drafts)])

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
    """Opens each edge table and gives it its relation. With a saved run, they get its order.

    `with_files` are the node types that have a node table or a file of features.
    """
    saved = options.saved
    if saved is not None and len(saved.relations) != len(tables):
        raise ValueError(
            f"the model was trained on {len(saved.relations)} tables of edges: {[*saved.relations]}"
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
                f"{draft.table.name}: no header says what its ends are; set {option('types')}"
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
    """Returns the node type whose table has the labels, and their columns less any "TYPE=" prefix."""
    name, equals, _ = str(labels[0]).partition("=")
    if equals and not any(draft.has_column(labels[0]) for draft in nodes.values()):
        check_choice("type with a node table", name, [str(each) for each in nodes])
        labels = [str(key).removeprefix(f"{name}=") for key in labels]
        nodes = {name: nodes[name]}
    having = [name for name, draft in nodes.items() if draft.has_column(labels[0])]
    if len(having) != 1:
        raise ValueError(
            f"the label {labels[0]!r} must be a column of one type's node table, as "
            f"TYPE=COLUMN can say; of the types {[*nodes]}, {listed(having) or 'none'} have it"
        )
    return having[0], labels


def _assign_typed_ids(name: str, drafts: _Drafts, options: Options) -> None:
    """Gives the role "node id" to a column of the node table of the type `name`."""
    draft = drafts.nodes[name]
    table = draft.table
    named = [column for column in draft.find(None) if find_named_type(table.names[column], [name])]
    if options.node_id is not None and draft.has_column(options.node_id):
        draft.assign_option("node_id", options.node_id, "node id")
    elif len(named) == 1 and table.known_as(["id"]) is None:
        draft.assign(named[0], "node id", "it is named for the type")
    else:
        samples = [edges.sample_ids(side) for edges, side in _list_sides(name, drafts)]
        column = find_id_column(draft, set().union(*samples), _SET_NODE_ID)
        if column is None:
            draft.assign(guess_id_column(draft), "node id", "it is named so, or comes first")
        else:
            draft.assign(column, "node id", _HOLDS_ENDPOINTS)


def _list_node_types(drafts: _Drafts) -> list[str | None]:
    """Lists the node types as the relations first name them; or just None, if there are no types."""
    names = [_get_endpoint_types(draft) for draft in drafts.edges]
    return list(dict.fromkeys(name for pair in names for name in pair))


def _get_endpoint_types(draft: EdgeDraft) -> tuple[str | None, str | None]:
    """Returns the types of an edge table's senders and receivers, which are None without types."""
    return (None, None) if draft.relation is None else (draft.relation[0], draft.relation[2])


def _list_sides(name: str | None, drafts: _Drafts) -> list[tuple[EdgeDraft, int]]:
    """Lists each edge table and side, 0 for senders or 1 for receivers, that has this node type."""
    return [
        (draft, side)
        for draft in drafts.edges
        for side, own in enumerate(_get_endpoint_types(draft))
        if own == name
    ]


def _find_membership(drafts: _Drafts) -> Membership | None:
    """Finds each node's graph, in a data set of whole graphs."""
    if drafts.graphs is None:
        return None
    nodes = drafts.nodes[None]
    graphs = drafts.graphs
    return Membership(
        nodes.table, nodes.find("graph id")[0], graphs.table, graphs.find("graph id")[0]
    )


def _open_node_type(
    name: str | None,
    drafts: _Drafts,
    membership: Membership | None,
    features: Any,
    options: Options,
    notes: list[str],
) -> NodeSource:
    """Lists one node type's ids, from its table or else from the edges, and opens its `features`."""
    draft = drafts.nodes.get(name)
    has_prefixed_ids = False
    if draft is None:
        sides = _list_sides(name, drafts)
        ids = Ids.mentioned_in(
            [edges.mentions[side] for edges, side in sides], sides[0][0].table.name
        )
    else:
        (column,) = draft.find("node id")
        table = draft.table
        has_prefixed_ids = membership is not None and membership.do_ids_restart(column)
        if has_prefixed_ids:
            table = _prefix_restarting_ids(draft, drafts.edges[0])
        ids = Ids.of_table(table, column)

    file = None
    if features is not None:
        file = open_feature_file(as_file("features", features), ids, draft is None, notes)
        if file.draft is not None:
            file.draft.apply_stated_kinds(options)
        if draft is None:
            ids = add_listed_nodes(file, ids)
    if len(ids) == 0:
        raise ValueError(f"{ids.origin} has no edges, and there is no node table")
    return NodeSource(ids, None if draft is None else draft.table, file, has_prefixed_ids)


def _prefix_restarting_ids(nodes: Draft, edges: EdgeDraft) -> Table:
    """Gives the edges' endpoints ids of the form "graph/node", and returns such a node table."""
    (column,) = nodes.find("node id")
    (graph_column,) = nodes.find("graph id")
    if not edges.find("graph id"):
        raise ValueError(
            f"the node ids in column {nodes.table.names[column]!r} of {nodes.table.name} repeat "
            f"between graphs, so {edges.table.name} needs the column "
            f"{nodes.table.names[graph_column]!r} too, to say which graph an edge is in"
        )
    edges.table = prefix_graph_ids(edges.table, edges.find("graph id")[0], edges.endpoints)
    return prefix_graph_ids(nodes.table, graph_column, (column,))


def _check_stated_columns_exist(
    drafts: _Drafts, sources: Mapping[str | None, NodeSource], options: Options
) -> None:
    """Refuses an option that names a column which none of the tables that it is for has."""
    of_files = [x.file.draft for x in sources.values() if x.file and x.file.draft]
    every = [*drafts.nodes.values(), *drafts.edges, *of_files, *filter(None, [drafts.graphs])]
    for name, key in options.stated_kinds:
        if not any(
            x.has_column(key) for x in (drafts.nodes.values() if is_position(key) else every)
        ):
            if None in drafts.nodes:
                drafts.nodes[None].table.find(name, key)  # whose error lists the columns
            raise ValueError(f"no table has the column {key!r} for {name}")

    of_edges = [("time", key) for key in options.time]
    of_edges += [("edge_features", key) for key in options.edge_features or ()]
    of_edges.append(("weight", options.weight))
    for name, key in of_edges if options.saved is None and drafts.edges[0].relation else ():
        if key not in (None, "none") and not any(x.has_column(key) for x in drafts.edges):
            raise ValueError(f"no table of edges has the column {key!r} for {option(name)}")
    if options.split_column is not None and not any(draft.find("split") for draft in every):
        raise ValueError(f"no table has the column {options.split_column!r} for split_column")


def _infer_targets(drafts: _Drafts, membership: Membership | None) -> list[int]:
    """Finds the columns that hold the split, and returns the label columns in the user's order."""
    if drafts.graphs is None or membership is None:
        for name, draft in drafts.nodes.items():
            infer_split_columns(
                draft, takes_column=bool(drafts.labels) and name == drafts.label_type
            )
        if not drafts.labels:
            return []
        return [drafts.nodes[drafts.label_type].table.find("label", key) for key in drafts.labels]

    graphs = drafts.graphs
    nodes = drafts.nodes[None]
    infer_split_columns(graphs, takes_column=bool(drafts.labels))
    # A join may have copied a graph's label to its nodes, where it would give the answer away.
    for column in graphs.find("label", "split"):
        copy = nodes.table.known_as([plain(graphs.table.names[column])])
        if copy is not None and membership.is_copied_to_nodes(column, copy):
            nodes.assign(copy, "left out", "it repeats a column of the table of graphs")
            nodes.table.note(
                f"{nodes.table.names[copy]!r}: left out, as in {graphs.table.name} too"
            )
    unused = graphs.find(*FEATURE_KINDS)
    for column in unused:
        graphs.assign(column, "not used", "a graph has no features of its own")
    named = [column for column in unused if graphs.table.names[column]]
    if named:
        graphs.table.note(f"{graphs.table.named(named)}: not used")
    return [graphs.table.find("label", key) for key in drafts.labels]


def _infer_features(
    drafts: _Drafts, sources: Mapping[str | None, NodeSource], options: Options
) -> Schema:
    """Decides how every table's other columns become features, and returns the whole schema."""
    saved = options.saved
    if saved is not None:
        _match_saved_features(drafts, sources, saved, options)
        if options.directed is None:
            return saved
        return dataclasses.replace(saved, directed=options.directed)

    of_types = {}
    for name, source in sources.items():
        schema = Schema(infer_node_features(drafts.nodes[name]) if name in drafts.nodes else ())
        if source.file is not None:
            schema = infer_file_features(source.file, source.ids, schema)
        of_types[name] = schema
    of_relations = [_infer_relation_features(draft, options) for draft in drafts.edges]

    table = drafts.edges[0].table
    shared: dict[str, Any] = {
        "weighted": any(draft.find("weight") for draft in drafts.edges),
        "chosen": options.chosen,
    }
    if None not in of_types:
        return Schema(
            directed=bool(options.directed),
            types=tuple((str(name), schema) for name, schema in of_types.items()),
            relations=tuple(draft.relation for draft in drafts.edges if draft.relation),
            relation_columns=tuple(of_relations) if any(of_relations) else (),
            **shared,
        )
    # A file that states two sides becomes a heterogeneous graph, unless it has a node table beside it.
    is_own_table = None not in drafts.nodes or drafts.nodes[None].table is table.nodes
    has_sides = bool(table.first_side) and is_own_table and drafts.graphs is None
    return dataclasses.replace(
        of_types[None],
        directed=bool(table.directed if options.directed is None else options.directed),
        graph_id=options.graph_id,
        edge_columns=of_relations[0],
        relations=(("left", "to", "right"),) if has_sides else (),
        **shared,
    )


def _infer_relation_features(draft: EdgeDraft, options: Options) -> tuple[Column, ...]:
    """Decides an edge table's features: those that are named, or for whole graphs by default all."""
    if options.edge_features is None:
        return infer_edge_features(draft, None if options.graph_id is not None else ())
    keys = [key for key in options.edge_features if key != "none"]
    if draft.relation is not None:
        keys = [key for key in keys if draft.has_column(key)]
    return infer_edge_features(draft, keys)


def _match_saved_features(
    drafts: _Drafts, sources: Mapping[str | None, NodeSource], saved: Schema, options: Options
) -> None:
    """Gives a saved run's feature columns their roles, and refuses tables that lack any of them."""
    for name, source in sources.items():
        schema = saved if name is None else dict(saved.types)[name]
        if name in drafts.nodes:
            drafts.nodes[name].match_features(schema.columns)
        elif schema.columns:
            raise ValueError(
                f"the model's features need the column {schema.columns[0].name!r}; "
                f"give the node table, by {option('nodes')}"
            )
        had_file = bool(schema.file_width or schema.file_columns)
        if had_file != (source.file is not None):
            had = "a" if had_file else "no"
            raise ValueError(f"the model was trained with {had} file of {option('features')}")
        if source.file is not None and source.file.draft is not None:
            source.file.draft.match_features(schema.file_columns)

    saved_tables = list_saved_edge_tables(options)
    for index, draft in enumerate(drafts.edges):
        had_weights = saved.weighted and draft.relation is None
        if saved_tables:
            had_weights = bool(saved_tables[index].find("weight"))
        if had_weights and not draft.find("weight"):
            raise ValueError(
                f"the model's edges had weights, and {draft.table.name} has none; "
                f"see {option('weight')}"
            )
        if saved_tables and not had_weights:
            for column in draft.find("weight"):
                draft.assign(column, "not used", "the saved run's edges had no weights")
        draft.match_features(saved.get_edge_columns(index))


def _freeze(drafts: _Drafts, sources: Mapping[str | None, NodeSource], options: Options) -> Layout:
    """Freezes the drafts into a layout: the node tables, any others, and then the edge tables."""
    tables: list[TableLayout] = []
    for name, source in sources.items():
        if name in drafts.nodes:
            tables.append(drafts.nodes[name].freeze("nodes", node_type=name))
        if source.file is not None and source.file.draft is not None:
            tables.append(source.file.draft.freeze("features", node_type=name))
    if drafts.graphs is not None:
        tables.append(drafts.graphs.freeze("graphs"))
    for draft in drafts.edges:
        layout = draft.freeze(
            "edges",
            relation=draft.relation,
            type_evidence=draft.type_evidence,
            bipartite=draft.bipartite and drafts.graphs is None and not draft.table.first_side,
            keeps_repeats=draft.table.has_parallel_edges and not options.predates_layouts,
            day_first=draft.day_first,
        )
        tables.append(layout)
    return Layout(tuple(tables))
