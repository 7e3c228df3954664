"""Inferring a data set's features, or matching its tables to a saved run's."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from gnnjax.data._file import option
from gnnjax.data._reader.edges import (
    EdgeDraft,
    infer_edge_features,
    list_saved_edge_tables,
    refuse_label_as_feature,
)
from gnnjax.data._reader.feature_file import (
    infer_file_features,
)
from gnnjax.data._reader.nodes import (
    infer_node_features,
)
from gnnjax.data._reader.options import Options
from gnnjax.data._reader.sources import NodeSource
from gnnjax.data._reader.table_drafts import (
    TableDrafts,
)
from gnnjax.data._schema import Column, Schema


def infer_features(
    drafts: TableDrafts, sources: Mapping[str | None, NodeSource], options: Options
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
    # A file that declares a bipartite graph becomes a heterogeneous graph, unless it has a node
    # table.
    is_own_table = None not in drafts.nodes or drafts.nodes[None].table is table.nodes
    has_sides = bool(table.first_side) and is_own_table and drafts.graphs is None
    if has_sides and options.edge_label:
        raise ValueError(
            f"{table.name} has two node types, but {option('edge_label')} needs a homogeneous graph"
        )
    directed = table.directed if options.directed is None else options.directed
    if directed is None:
        directed = bool(options.edge_label)  # a transaction has a payer and a payee
    return dataclasses.replace(
        of_types[None],
        directed=bool(directed),
        graph_id=options.graph_id,
        edge_columns=of_relations[0],
        relations=(("left", "to", "right"),) if has_sides else (),
        **shared,
    )


def _infer_relation_features(draft: EdgeDraft, options: Options) -> tuple[Column, ...]:
    """Decides an edge table's feature columns, records their roles, and returns them.

    They are those that `edge_features` names, of which a table of a heterogeneous graph may lack
    some. If it is unset there are none, except that graph-level and edge-level data take the
    columns that have no other role.
    """
    if options.edge_features is None:
        takes_the_rest = options.graph_id is not None or options.edge_label
        return infer_edge_features(draft, None if takes_the_rest else ())
    keys = [key for key in options.edge_features if key != "none"]
    if draft.relation is not None:
        keys = [key for key in keys if draft.has_column(key)]
    return infer_edge_features(draft, keys)


def _match_saved_features(
    drafts: TableDrafts, sources: Mapping[str | None, NodeSource], saved: Schema, options: Options
) -> None:
    """Gives a saved run's feature columns their roles, and rejects tables that lack any of them.

    It also rejects missing weights, and a file of features that only one of the two runs has.
    Weights that the saved run did not have are marked as not used.
    """
    for name, source in sources.items():
        schema = saved if name is None else dict(saved.types)[name]
        if name in drafts.nodes:
            drafts.nodes[name].match_features(schema.columns)
        elif schema.columns:
            raise ValueError(
                f"the model's features need the column {schema.columns[0].name!r}; pass the node "
                f"table as {option('nodes')}"
            )
        had_file = bool(schema.file_width or schema.file_columns)
        if had_file != (source.file is not None):
            had = "a" if had_file else "no"
            raise ValueError(
                f"the model was trained with {had} file of {option('features')}, and the new data "
                "must match that"
            )
        if source.file is not None and source.file.draft is not None:
            source.file.draft.match_features(schema.file_columns)

    saved_tables = list_saved_edge_tables(options)
    for index, draft in enumerate(drafts.edges):
        had_weights = saved.weighted and draft.relation is None
        if saved_tables:
            had_weights = bool(saved_tables[index].find("weight"))
        if had_weights and not draft.find("weight"):
            raise ValueError(
                f"the model was trained with edge weights, but {draft.table.name} has none; name "
                f"their column with {option('weight')}"
            )
        if saved_tables and not had_weights:
            for column in draft.find("weight"):
                draft.assign(column, "not used", "the saved run's edges had no weights")
        columns = saved.get_edge_columns(index)
        refuse_label_as_feature(draft, [column.name for column in columns])
        draft.match_features(columns)
