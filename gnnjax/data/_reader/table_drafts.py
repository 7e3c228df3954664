"""The drafts of all of a data set's tables."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from gnnjax.data._file import option
from gnnjax.data._formats.table import Key
from gnnjax.data._reader.draft import Draft
from gnnjax.data._reader.edges import (
    EdgeDraft,
)

NamedSource = tuple[str | None, Any]  # an edge table, after the user's name for its relation
HOLDS_ENDPOINTS = "it holds the edges' endpoints, and no value twice"
SET_NODE_ID = f"set {option('node_id')}"


@dataclasses.dataclass
class TableDrafts:
    """The drafts of a data set's tables, once the endpoints and the node ids are known.

    Attributes:
        nodes: The node tables by type, for the types that have one. In a homogeneous graph, the key
            is None.
        edges: The edge tables, in the order of their relations.
        graphs: The table of graphs, for a graph-level data set.
        label_type: The key in `nodes` of the table that has the labels.
        labels: The label columns, as the user named them.
    """

    nodes: dict[str | None, Draft]
    edges: list[EdgeDraft]
    graphs: Draft | None = None
    label_type: str | None = None
    labels: Sequence[Key] = ()


def list_node_types(drafts: TableDrafts) -> list[str | None]:
    """Lists the node types as the relations first name them; or just None if there are none."""
    names = [_get_endpoint_types(draft) for draft in drafts.edges]
    return list(dict.fromkeys(name for pair in names for name in pair))


def list_sides(name: str | None, drafts: TableDrafts) -> list[tuple[EdgeDraft, int]]:
    """Lists each edge table and side, 0 for senders or 1 for receivers, that has this node type."""
    return [
        (draft, side)
        for draft in drafts.edges
        for side, own in enumerate(_get_endpoint_types(draft))
        if own == name
    ]


def _get_endpoint_types(draft: EdgeDraft) -> tuple[str | None, str | None]:
    """Returns the types of an edge table's senders and receivers, or Nones if homogeneous."""
    return (None, None) if draft.relation is None else (draft.relation[0], draft.relation[2])
