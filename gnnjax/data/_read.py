"""Reading a user's graph from tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gnnjax.data._dataset import Dataset
from gnnjax.data._file import escaping_errors
from gnnjax.data._gaps import fill_gaps_from_training
from gnnjax.data._schema import Schema

Key = str | int


def read(
    edges: Any,
    nodes: Any = None,
    *,
    features: Any = None,
    label: Key | Sequence[Key] | None = None,
    label_separator: str | None = None,
    unlabelled: Sequence[str] | None = None,
    node_id: Key | None = None,
    sender: Key | None = None,
    receiver: Key | None = None,
    weight: Key | None = None,
    split_column: Key | None = None,
    categorical: Sequence[Key] = (),
    ignore: Sequence[Key] = (),
    directed: bool | None = None,
    schema: Schema | None = None,
    graphs: Any = None,
    graph_id: Key | None = None,
    regression: bool = False,
    edge_features: Sequence[Key] | None = None,
    numeric: Sequence[Key] = (),
    types: Sequence[str] | Sequence[Sequence[str]] | None = None,
    time: Key | Sequence[Key] | None = None,
    text: Sequence[Key] = (),
    edge_label: Key | Sequence[Key] | None = None,
) -> Dataset:
    r"""Reads a data set from an edge table and a node table, or from a graph file.

    A table is a pandas frame or a file: CSV or other delimited text, Parquet, Feather, JSON Lines
    or xlsx. A file is given as a path, or as a `File` to override the detected format. A column is
    given by its name or by its position, where 0 is the first and -1 the last.

    The node table's columns become the node features, unless they hold the ids, the labels or the
    split. A numeric column becomes one feature, a categorical column is one-hot encoded, a date
    becomes days since 1970, and free text becomes a bag of words. A missing number is replaced by
    the column's mean, and an extra feature flags it. In a homogeneous graph with no features, each
    node gets the two features `[1, log(1 + degree)]`.

    Anything that is merged, imputed or dropped is logged as a warning and kept in `dataset.notes`.
    Print `dataset.schema.layout` to see the role of each column, and the reason for it.

    Args:
        edges: A table with one row per edge, or a Matrix Market or KONECT file. It may also be a
            GraphML, GML, GEXF or Pajek file, which supplies the node table too. For a heterogeneous
            graph, pass one table per relation: either a list, in which each relation is named after
            its file, or a dict from relation name to table.
        nodes: A table with one row per node. Without it, the nodes are those that the other files
            mention. For a heterogeneous graph, pass a dict from node type to table.
        features: A file of additional node features. It may hold `(node, feature, value)` rows, one
            row per node, a JSON object that maps each node to its feature ids, or an array `[N, F]`
            in the order of the nodes. For a heterogeneous graph, pass a dict from node type to
            file.
        label: The column of `nodes`, or of `graphs`, that holds the class. For multi-label
            classification, pass several columns of zeros and ones, which may have empty cells. If
            several node types have the column, write `"TYPE=COLUMN"`.
        label_separator: For multi-label classification, the separator between the labels in one
            cell, such as `";"`. Pass `""` if a cell that looks like a list is one label.
        unlabelled: The label values that mean "no label". An empty cell always does. By default, so
            do `NA` and similar values in a column of numbers.
        node_id: The column of `nodes` that holds the node ids. By default it is the column with a
            name like `id`, or else the one whose values the edges refer to.
        sender: The column of `edges` that holds each edge's source node. By default it is the
            column with a name like `source` or `from`, or else the first. Pass both `sender` and
            `receiver`, or neither.
        receiver: The column of `edges` that holds each edge's target node. By default it is the
            column with a name like `target` or `to`, or else the second.
        weight: The column of `edges` that holds the edge weights, or `"none"` for an unweighted
            graph. By default it is the column named `weight`, or the third column of a table that
            has three columns and no header.
        split_column: The column that holds `train`, `val` or `test` for each example. By default
            such a column is detected, and so are mask columns like `train_mask`. If there are none,
            labelled nodes or edges are split 60/20/20, and graphs 80/10/10.
        categorical: Columns to one-hot encode, whatever they hold. Here and in `numeric`, `text`
            and `ignore`, a name applies to every table that has it, and a position refers to the
            node table.
        ignore: Columns to leave out.
        directed: If True, each row is one directed edge. If False, each distinct pair of nodes gets
            one edge in each direction, and duplicate rows are merged. By default it follows
            `schema`, or else a graph file that declares its direction. Otherwise the default is
            True with `edge_label`, and False without it.
        schema: The `schema` of an earlier data set or of a `Predictor`. The features and edges are
            then built in the same way, as a trained model needs for new files.
        graphs: For a graph-level task, a table with one row per graph. The labels and the split are
            then read from this table. It requires `graph_id`.
        graph_id: The column of `nodes` and `graphs` that identifies the graph. Passing it makes the
            data set graph-level. If node ids restart in each graph, `edges` needs this column too.
        regression: Whether the label columns hold regression targets rather than classes. An empty
            cell becomes NaN.
        edge_features: The columns of `edges` to encode as the edge features `graph.edges`, of shape
            `[E, Fe]`, or `"none"`. By default there are none, except that with `graph_id` or
            `edge_label` every column that has no other role is used.
        numeric: Columns to treat as numbers, even if they look like codes such as postcodes.
        types: The node types of the senders and the receivers, such as `("user", "item")`, or one
            such pair per edge table. With several edge tables, the types are inferred from the
            column names by default.
        time: The column of `edges` that holds each edge's time, as a number or a date. It becomes
            `inputs["edge_time"]`, by which `split_links` makes a temporal split. Pass several names
            if the edge tables name the column differently.
        text: Columns to treat as free text and encode as a bag of words.
        edge_label: Like `label`, but a column of `edges`, for edge classification or regression.
            Each row is then one edge, in the table's order, and any split column is read from this
            table. With `directed=False`, the reverse edges are appended without labels.

    Returns:
        The data set. It is node-level, unless `graph_id` or `edge_label` is given. For link
        prediction, pass it to `split_links`.

    Raises:
        ValueError: If a file holds an invalid value, in which case the message gives the file, the
            line and the value. Also if a table could be read in two ways, in which case the message
            names the option that decides between them.

    Examples:
        >>> _ = (tmp_path / "edges.csv").write_text("source,target\nann,bo\nbo,007\n")
        >>> _ = (tmp_path / "nodes.csv").write_text("id;n;job\nann;1,5;cook\nbo;4;\n007;7;spy\n")
        >>> data = gnnjax.data.read(tmp_path / "edges.csv", tmp_path / "nodes.csv", label="job")
        >>> print(data.node_ids, data.class_names, data.labels, data.graph.nodes.ravel())
        ('ann', 'bo', '007') ('cook', 'spy') [ 0 -1  1] [1.5 4.  7. ]
    """
    from gnnjax.data import _reader  # here, since pyarrow is slow to import

    options = _reader.Options(
        label=_as_tuple(label),
        edge_label=_as_tuple(edge_label),
        label_separator=label_separator,
        unlabelled=None if unlabelled is None else tuple(map(str, _as_tuple(unlabelled))),
        node_id=node_id,
        sender=sender,
        receiver=receiver,
        weight=weight,
        split_column=split_column,
        categorical=_as_tuple(categorical),
        numeric=_as_tuple(numeric),
        text=_as_tuple(text),
        ignore=_as_tuple(ignore),
        directed=directed,
        saved=schema,
        graph_id=graph_id,
        regression=regression,
        edge_features=None if edge_features is None else _as_tuple(edge_features),
        time=_as_tuple(time),
        types=_as_type_pairs(types),
    )
    with escaping_errors():
        sources, inferred = _reader.infer_schema(edges, nodes, features, graphs, options)
        dataset = _reader.build_dataset(sources, inferred, options)
    if schema is None:
        return fill_gaps_from_training(dataset)
    return dataset


def read_pairs(
    pairs: Any, dataset: Dataset, *, sender: Key | None = None, receiver: Key | None = None
) -> np.ndarray:
    r"""Reads a table of node pairs, such as candidate links to score, as node indices.

    Args:
        pairs: A path, a `File` or a pandas frame with one row per pair, laid out like the edge
            table of `read`.
        dataset: The data set that the nodes belong to. The table refers to them by their
            `node_ids`, or by their indices if there are no ids. In a heterogeneous graph, the
            column names give the two node types. If they do not, the types of the first relation
            are assumed.
        sender: The column that holds the first node of each pair. By default it is detected as in
            `read`. Pass both `sender` and `receiver`, or neither.
        receiver: The column that holds the second node of each pair.

    Returns:
        An int32 array `[M, 2]` of node indices, in the table's order. Duplicate rows are kept.

    Raises:
        ValueError: If the table names a node that is not in the data set.

    Examples:
        >>> _ = (tmp_path / "pairs.csv").write_text("source,target\n7,3\n0,1\n")
        >>> gnnjax.data.read_pairs(tmp_path / "pairs.csv", gnnjax.data.generate()).tolist()
        [[7, 3], [0, 1]]
    """
    from gnnjax.data import _reader  # here, since pyarrow is slow to import

    with escaping_errors():
        return _reader.read_pair_table(pairs, dataset, sender, receiver)


def _as_tuple(keys: Any) -> tuple[Any, ...]:
    """Returns one name or position, or several, as a tuple. None gives the empty tuple."""
    if keys is None:
        return ()
    if isinstance(keys, str | int):
        return (keys,)
    return tuple(keys)


def _as_type_pairs(types: Any) -> tuple[tuple[str, ...], ...]:
    """Returns `read`'s `types`, which may be one pair, as a tuple with a pair for each table.

    A pair may also be one string, such as "user,item". None gives the empty tuple. The pairs'
    lengths are not checked.
    """
    if not types:
        return ()
    if isinstance(types, str) or (isinstance(types[0], str) and "," not in types[0]):
        types = [types]
    return tuple(tuple(x.split(",")) if isinstance(x, str) else tuple(x) for x in types)
