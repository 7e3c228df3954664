"""This package turns tables into a data set, in two steps.

First `infer_schema` opens the tables and decides what they hold. Every decision is made there, on
evidence, and is frozen in a `Schema` and its `Layout`. Where the evidence leaves two readings that
give different graphs, it raises an error that names the option that settles the matter.

    infer           the order of the decisions. Start here.
    homogeneous     the endpoints and the node ids of a homogeneous graph
    heterogeneous   the same for a heterogeneous graph, and each table's relation
    features        how the other columns become features

Those decide one table at a time, in a `draft`, with these:

    nodes, edges    the roles of a node table's columns, and of an edge table's
    endpoints       which two columns are the senders and the receivers
    node_types      whether those are one type of node or two, and which
    relations       each relation's name, and matching tables to a saved run's relations
    headers         what conventional column names say
    shared_ids      what the ids in two columns say
    split_columns, feature_file, membership   the split, a file of features, and graph membership

Then `build_dataset`, in `build` and `build_edges`, follows the schema and decides nothing. A
homogeneous graph is the case of one node type and one relation, whose names are None.

This package imports pyarrow, so it is itself imported only when a table is read.
"""

from gnnjax.data._reader.build import build_dataset
from gnnjax.data._reader.infer import infer_schema
from gnnjax.data._reader.options import Options
from gnnjax.data._reader.pairs import read_pair_table

__all__ = ["Options", "build_dataset", "infer_schema", "read_pair_table"]
