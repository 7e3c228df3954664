"""The opened tables that inference hands to the build, beside the schema."""

import dataclasses

from gnnjax.data._columns.ids import Ids, Mentions
from gnnjax.data._formats.table import Table
from gnnjax.data._reader.feature_file import FeatureFile
from gnnjax.data._reader.membership import Membership


@dataclasses.dataclass(frozen=True)
class NodeSource:
    """One node type's tables.

    Attributes:
        ids: Its nodes' ids, in order.
        table: Its node table, or None if its nodes are just those that other files name.
        file: Its file of features, if it has one.
        has_prefixed_ids: Whether the ids are "graph/node", since they restart in each graph.
    """

    ids: Ids
    table: Table | None
    file: FeatureFile | None
    has_prefixed_ids: bool = False


@dataclasses.dataclass(frozen=True)
class EdgeSource:
    """One relation's table, and the parsed ids of its senders and its receivers."""

    table: Table
    mentions: list[Mentions]


@dataclasses.dataclass(frozen=True)
class Sources:
    """All the tables of a data set.

    Attributes:
        nodes: Each node type's, by its name. A homogeneous graph has one, under None.
        edges: Each relation's, in the order of the layout's edge tables.
        membership: For graph-level data, the table of graphs and each node's graph.
        label_type: The node type that has the labels, in a heterogeneous graph that has any.
        label_columns: The label columns of the nodes', edges' or graphs' table, in their order.
        notes: What has been merged, filled in or left out. The tables add to this list.
    """

    nodes: dict[str | None, NodeSource]
    edges: list[EdgeSource]
    membership: Membership | None
    label_type: str | None
    label_columns: list[int]
    notes: list[str]
