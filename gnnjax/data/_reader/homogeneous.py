"""Finding the endpoints and the node ids of a homogeneous graph, or of many graphs."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gnnjax.data._columns.ids import Ids, read_ids
from gnnjax.data._file import option
from gnnjax.data._formats.sources import open_table
from gnnjax.data._formats.table import Table, plain
from gnnjax.data._reader.draft import Draft
from gnnjax.data._reader.edges import (
    EdgeDraft,
    assign_edge_roles,
    open_edge_table,
)
from gnnjax.data._reader.nodes import (
    add_index_column,
    assign_targets,
    find_id_column,
    guess_id_column,
    has_meaningful_index,
    make_header_rule,
    open_node_table,
    start_node_draft,
)
from gnnjax.data._reader.options import Options
from gnnjax.data._reader.table_drafts import (
    HOLDS_ENDPOINTS,
    SET_NODE_ID,
    TableDrafts,
)


def draft_homogeneous(
    edges: Any, nodes: Any, graphs: Any, options: Options, notes: list[str]
) -> TableDrafts:
    """Finds the endpoints and the node ids of a homogeneous graph, and any table of graphs."""
    if nodes is not None:
        node_draft, edge_draft = _draft_nodes_and_edges(nodes, edges, options, notes)
    else:
        edge_draft = open_edge_table("edges", edges, options, notes)
        own_nodes = edge_draft.table.nodes
        # `split_column` is the node table's, if the file holds one and edges have no labels.
        split_column = options.split_column if own_nodes is None or options.edge_label else None
        assign_edge_roles(edge_draft, dataclasses.replace(options, split_column=split_column))
        if own_nodes is None:
            if options.graph_id is not None:
                raise ValueError(
                    f"the graph id is a column of the node table; give {option('nodes')}"
                )
            if options.label:
                raise ValueError(
                    f"labels and splits are columns of the node table; give {option('nodes')}, or "
                    f"use {option('edge_label')} for edge labels"
                )
            return TableDrafts({}, [edge_draft])
        node_draft = _start_labelled_draft(own_nodes, options)
        node_draft.assign(0, "node id", "the file's format says so")

    graph_draft = None
    if options.graph_id is not None:
        graph_draft = _draft_graphs(graphs, node_draft, options, notes)
    return TableDrafts({None: node_draft}, [edge_draft], graph_draft, labels=options.label)


def _start_labelled_draft(table: Table, options: Options) -> Draft:
    """Starts the draft of a graph's only node table, and marks its label and split columns.

    For graph-level or edge-level labels it marks neither, since those are in another table.
    """
    draft = start_node_draft(table, options, options.saved)
    if options.graph_id is None and not options.edge_label:
        assign_targets(draft, options.label, options.split_column)
    return draft


def _draft_nodes_and_edges(
    nodes: Any, edges: Any, options: Options, notes: list[str]
) -> tuple[Draft, EdgeDraft]:
    """Opens a node table and an edge table, and returns drafts that have their ids and endpoints.

    Unless `node_id` names the id column, the edges are read by a guess at it. If they turn out to
    refer to another column, or to a frame's index, they are read again, and the first reading's
    `notes` are removed.
    """
    names = [*options.label, options.split_column]
    if options.graph_id is not None:
        names = [options.graph_id]
    draft = _start_labelled_draft(
        open_node_table(nodes, options, options.saved, names, notes), options
    )
    if options.node_id is not None:
        stated = draft.assign_option("node_id", options.node_id, "node id")
        return draft, _draft_edges_against(edges, draft, stated, options, notes)

    # Read the edges by the likeliest id column, and then see which column they really refer to.
    first_note = len(notes)
    guess = guess_id_column(draft)
    edge_draft = _draft_edges_against(edges, draft, guess, options, notes)
    notes_on_guess = slice(first_note, len(notes))
    if edge_draft.table.is_matrix:
        draft.assign(guess, "node id", "its header says so, or it comes first")
        return draft, edge_draft
    wanted = edge_draft.sample_ids(0) | edge_draft.sample_ids(1)
    holder = draft
    column = find_id_column(draft, wanted, SET_NODE_ID)
    if column is None and draft.table.frame is not None and not has_meaningful_index(draft.table):
        # A frame's row numbers may be the ids.
        holder = _start_labelled_draft(add_index_column(draft.table, ""), options)
        column = find_id_column(holder, wanted, SET_NODE_ID)
    if column is None:
        # The build then names the first endpoint that is missing.
        draft.assign(guess, "node id", "its header says so, or it comes first")
        return draft, edge_draft
    if holder is not draft or column != guess:
        del notes[notes_on_guess]
        edge_draft = _draft_edges_against(edges, holder, column, options, notes)
    holder.assign(column, "node id", HOLDS_ENDPOINTS)
    return holder, edge_draft


def _draft_edges_against(
    edges: Any, nodes: Draft, id_column: int, options: Options, notes: list[str]
) -> EdgeDraft:
    """Opens an edge table and gives its columns roles, taking that column as the nodes' ids.

    A matrix's row numbers are replaced by those ids, and a column that is named as the node table's
    graph id gets that role. `split_column` is left to the other tables, unless edges have labels.
    """
    ids = Ids(nodes.table.text(id_column), nodes.table.name)
    draft = open_edge_table("edges", edges, options, notes, ids)
    table = draft.table
    if table.is_matrix:
        _replace_row_numbers(table, ids)
    graph_ids = [plain(nodes.table.names[column]) for column in nodes.find("graph id")]
    column = table.find_named(graph_ids) if table.has_header else None
    if column is not None:
        draft.assign(column, "graph id", "it is named as in the node table")
    if not options.edge_label:
        options = dataclasses.replace(options, split_column=None)
    assign_edge_roles(draft, options, ids)
    return draft


def _replace_row_numbers(matrix: Table, ids: Ids) -> None:
    """Replaces a matrix's row and column numbers by the node table's `ids`, in place.

    The rows go by id if the ids count from 0 or 1, and otherwise by the node table's order. It
    rejects a matrix that does not have one row for each id.
    """
    assert matrix.nodes is not None
    if len(matrix.nodes) != len(ids):
        raise ValueError(
            f"{matrix.name} has {len(matrix.nodes):,} rows, but {ids.origin} has {len(ids):,}"
        )
    texts = ids.texts
    if ids.whole is not None and ids.whole.max() <= len(ids):
        texts = texts.take(np.argsort(ids.whole))
    matrix.columns[:2] = [texts.take(np.asarray(numbers) - 1) for numbers in matrix.columns[:2]]


def _draft_graphs(graphs: Any, nodes: Draft, options: Options, notes: list[str]) -> Draft:
    """Opens the table of graphs, and returns its draft with the graph id, labels and split marked.

    If `graphs` is None, it makes a table of the node table's distinct graph ids, and rejects
    options that name a label or a split.
    """
    (column,) = nodes.find("graph id")
    name = nodes.table.names[column]
    if graphs is None:
        if options.label or options.split_column is not None:
            raise ValueError(
                f"labels and splits are columns of the graph table; give {option('graphs')}"
            )
        ids = pc.unique(read_ids(nodes.table, column, "graph"))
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
