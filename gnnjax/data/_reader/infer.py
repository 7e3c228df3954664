"""The first step of reading: opening the tables, and deciding what they hold.

The endpoints and the node ids are found first, since each helps to find the other. That is the one
part that differs for a heterogeneous graph. Labels, splits and features then follow in one way.
"""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from gnnjax.data._columns.ids import Ids, Mentions
from gnnjax.data._file import EarlierFile, File, FileBeforeLayouts, as_file, option
from gnnjax.data._formats.table import Table, is_position, plain
from gnnjax.data._layout import Layout, TableLayout
from gnnjax.data._reader import node_types
from gnnjax.data._reader.draft import FEATURE_KINDS, Draft
from gnnjax.data._reader.edges import (
    EdgeDraft,
    check_times_are_comparable,
)
from gnnjax.data._reader.feature_file import (
    add_listed_nodes,
    open_feature_file,
)
from gnnjax.data._reader.features import infer_features
from gnnjax.data._reader.heterogeneous import draft_heterogeneous
from gnnjax.data._reader.homogeneous import draft_homogeneous
from gnnjax.data._reader.membership import Membership, prefix_graph_ids
from gnnjax.data._reader.options import Options
from gnnjax.data._reader.sources import EdgeSource, NodeSource, Sources
from gnnjax.data._reader.split_columns import infer_split_columns
from gnnjax.data._reader.table_drafts import (
    NamedSource,
    TableDrafts,
    list_node_types,
    list_sides,
)
from gnnjax.data._schema import Schema


def infer_schema(
    edges: Any, nodes: Any, features: Any, graphs: Any, options: Options
) -> tuple[Sources, Schema]:
    """Opens the tables that `data.read` was given, and returns them with their schema."""
    options = options.add_saved_choices()
    notes: list[str] = []
    tables = _list_edge_sources(edges)
    if graphs is not None and options.graph_id is None:
        raise ValueError(
            f"a table of graphs needs {option('graph_id')}: the column that identifies the graph, "
            "both there and in the node table"
        )
    if options.saved is not None and options.predates_layouts:
        kind = EarlierFile if options.saved.earlier_rules else FileBeforeLayouts
        tables = [(name, _mark_files(source, kind)) for name, source in tables]
        nodes, features, graphs = (_mark_files(each, kind) for each in (nodes, features, graphs))

    feature_files: Mapping[Any, Any]
    if _is_heterogeneous(tables, nodes, features, options):
        feature_files = _require_types("features", features)
        node_files = _require_types("nodes", nodes)
        drafts = draft_heterogeneous(tables, node_files, feature_files, options, notes)
    else:
        feature_files = {} if features is None else {None: features}
        drafts = draft_homogeneous(tables[0][1], nodes, graphs, options, notes)
    check_times_are_comparable(drafts.edges)

    membership = _locate_graph_id_columns(drafts)
    node_sources = {
        name: _open_node_type(name, drafts, membership, feature_files.get(name), options, notes)
        for name in list_node_types(drafts)
    }
    if drafts.edges[0].relation is None:
        has_node_table = nodes is not None
        node_types.check_one_type(drafts.edges[0], options, has_node_table)
    _check_stated_columns_exist(drafts, node_sources, options)
    label_columns = _infer_targets(drafts, membership)
    if options.edge_label:
        label_columns = [drafts.edges[0].table.find("edge_label", x) for x in options.edge_label]
    schema = infer_features(drafts, node_sources, options)
    layout = _make_layout(drafts, node_sources, options)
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


def _mark_files(source: Any, kind: type[File]) -> Any:
    """Turns a file, or each in a dict, into the `kind` that is read as an older release did."""
    if isinstance(source, Mapping):
        return {name: _mark_files(each, kind) for name, each in source.items()}
    if isinstance(source, File | str | os.PathLike):
        return kind(**vars(as_file("", source)))
    return source


def _is_heterogeneous(
    tables: list[NamedSource], nodes: Any, features: Any, options: Options
) -> bool:
    """Tells whether the arguments ask for node types, and raises if others rule those out."""
    if any(len(pair) != 2 for pair in options.types) or len(options.types) not in (0, len(tables)):
        raise ValueError(
            f"{option('types')} needs two node types, such as user,item, for each edge table"
        )
    if options.saved is not None:
        has_types = bool(options.saved.types)
    else:
        has_types = any(first != second for first, second in options.types)
    by_type = isinstance(nodes, Mapping) or isinstance(features, Mapping)
    if not (has_types or by_type or len(tables) > 1):
        return False
    if options.edge_label:
        raise ValueError(
            f"{option('edge_label')} needs a homogeneous graph: one edge table, and no node types"
        )
    if options.graph_id is not None or (options.saved is not None and not has_types):
        raise ValueError(
            "a heterogeneous graph (node types, or several edge tables) cannot be combined with "
            f"{option('graph_id')}, or with the schema of a homogeneous graph"
        )
    return True


def _require_types(argument: str, files: Any) -> Mapping[Any, Any]:
    """Returns a heterogeneous graph's "nodes" or "features" by type, and rejects a bare file."""
    if files is not None and not isinstance(files, Mapping):
        raise ValueError(
            f"in a heterogeneous graph, {option(argument)} must give each file's node type: write "
            "TYPE=FILE, or in Python pass a dict"
        )
    return files or {}


def _locate_graph_id_columns(drafts: TableDrafts) -> Membership | None:
    """Returns where the nodes' and the graphs' tables have their graph ids; None for one graph."""
    if drafts.graphs is None:
        return None
    nodes = drafts.nodes[None]
    graphs = drafts.graphs
    return Membership(
        nodes.table, nodes.find("graph id")[0], graphs.table, graphs.find("graph id")[0]
    )


def _open_node_type(
    name: str | None,
    drafts: TableDrafts,
    membership: Membership | None,
    features: Any,
    options: Options,
    notes: list[str],
) -> NodeSource:
    """Lists one node type's ids, from its table or the edges, and opens its `features`.

    With no node table, the features and the edge files may add ids. Ids that restart in each graph
    get a prefix, in the edge table too. It rejects a type that has no nodes.
    """
    draft = drafts.nodes.get(name)
    has_prefixed_ids = False
    if draft is None:
        sides = list_sides(name, drafts)
        mentions = [edges.mentions[side] for edges, side in sides]
        if not options.predates_layouts:
            mentions = [*_list_declared_nodes(sides), *mentions]
        ids = Ids.from_mentions(mentions, sides[0][0].table.name)
    else:
        (column,) = draft.find("node id")
        table = draft.table
        has_prefixed_ids = membership is not None and membership.do_ids_restart(column)
        if has_prefixed_ids:
            table = _prefix_restarting_ids(draft, drafts.edges[0])
        ids = Ids.from_table(table, column)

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


def _list_declared_nodes(sides: list[tuple[EdgeDraft, int]]) -> list[Mentions]:
    """Lists the ids that edge files declare for these endpoints, to keep isolated nodes."""
    declared = []
    for edges, side in sides:
        table = edges.table
        if table.nodes is None:
            continue
        ids = table.nodes.text(0)
        if table.first_side:
            # A bipartite file lists the nodes of its column 0 first.
            if edges.endpoints[side] == 0:
                declared.append(Mentions(ids[: table.first_side]))
            else:
                declared.append(Mentions(ids[table.first_side :]))
        elif any(other is edges and each != side for other, each in sides):
            declared.append(Mentions(ids))  # both of its endpoints are of this type
    return declared


def _prefix_restarting_ids(nodes: Draft, edges: EdgeDraft) -> Table:
    """Gives the edges' endpoints ids of the form "graph/node", and returns such a node table.

    An edge table with no column of graph ids raises an error.
    """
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
    drafts: TableDrafts, sources: Mapping[str | None, NodeSource], options: Options
) -> None:
    """Rejects an option that names a column which none of the tables that it is for has."""
    of_files = [x.file.draft for x in sources.values() if x.file and x.file.draft]
    every = [*drafts.nodes.values(), *drafts.edges, *of_files, *filter(None, [drafts.graphs])]
    for name, key in options.stated_kinds:
        if not any(
            x.has_column(key) for x in (drafts.nodes.values() if is_position(key) else every)
        ):
            if None in drafts.nodes:
                drafts.nodes[None].table.find(name, key)  # whose error lists the columns
            raise ValueError(f"no table has the column {key!r} for {name}")

    of_edges: list[tuple[str, Any]] = [("time", key) for key in options.time]
    of_edges += [("edge_features", key) for key in options.edge_features or ()]
    of_edges.append(("weight", options.weight))
    for name, key in of_edges if options.saved is None and drafts.edges[0].relation else ():
        if key not in (None, "none") and not any(x.has_column(key) for x in drafts.edges):
            raise ValueError(f"no edge table has the column {key!r} for {option(name)}")
    if options.split_column is not None and not any(draft.find("split") for draft in every):
        raise ValueError(f"no table has the column {options.split_column!r} for split_column")


def _infer_targets(drafts: TableDrafts, membership: Membership | None) -> list[int]:
    """Finds the columns that hold the split, and returns the label columns in the user's order.

    For graph-level data, it also leaves out the graphs' other columns, and any copy of a label or
    the split in the node table, and notes both.
    """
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
        copy = nodes.table.find_named([plain(graphs.table.names[column])])
        if copy is not None and membership.is_copied_to_nodes(column, copy):
            nodes.assign(copy, "left out", "it repeats a column of the table of graphs")
            nodes.table.note(
                f"{nodes.table.names[copy]!r}: left out of the features, because it copies a "
                f"label or split column of {graphs.table.name}"
            )
    unused = graphs.find(*FEATURE_KINDS)
    for column in unused:
        graphs.assign(column, "not used", "a graph has no features of its own")
    named = [column for column in unused if graphs.table.names[column]]
    if named:
        graphs.table.note(f"{graphs.table.named(named)}: not used")
    return [graphs.table.find("label", key) for key in drafts.labels]


def _make_layout(
    drafts: TableDrafts, sources: Mapping[str | None, NodeSource], options: Options
) -> Layout:
    """Freezes the drafts into a layout: each type's nodes and features, the graphs, the edges.

    It also settles whether each edge table is bipartite, and whether it keeps repeated pairs.
    """
    tables: list[TableLayout] = []
    for name, source in sources.items():
        if name in drafts.nodes:
            tables.append(drafts.nodes[name].freeze("nodes", node_type=name))
        if source.file is not None and source.file.draft is not None:
            tables.append(source.file.draft.freeze("features", node_type=name))
    if drafts.graphs is not None:
        tables.append(drafts.graphs.freeze("graphs"))
    for draft in drafts.edges:
        # A file that declares a bipartite graph gives node types, and graph-level data has no links
        # to predict.
        is_bipartite = draft.bipartite and not draft.table.first_side and drafts.graphs is None
        # Older releases merged the repeated pairs of every format.
        keeps_repeats = draft.table.has_parallel_edges and not options.predates_layouts
        if options.has_edge_examples:
            # Two rows of one pair are two examples, and there is no bipartite link prediction.
            keeps_repeats = True
            is_bipartite = False
        layout = draft.freeze(
            "edges",
            relation=draft.relation,
            type_evidence=draft.type_evidence,
            bipartite=is_bipartite,
            keeps_repeats=keeps_repeats,
            day_first=draft.day_first,
        )
        tables.append(layout)
    return Layout(tuple(tables))
