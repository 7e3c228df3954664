"""Your own graph, from tables."""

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
    r"""Reads an edge table and a node table, from files or pandas frames; or a graph's own file.

    A file is a path, or a `File` to override what is detected. A column is given by its name, or by
    its position from 0, or from -1 for the last. Whatever is merged, filled in or left out is
    logged as a warning and kept in `.notes`, and `.schema.layout` has each column's role with
    the evidence. A fault is refused with its file, line and value, and so is a table that could be
    read in two ways.

    Args:
        edges: A row for each edge, or a Matrix Market file. A GraphML, GML, GEXF or Pajek file
            also serves as `nodes`. With several types of node, a list has a table for each
            relation, which is named after its file; or a dict gives the names.
        nodes: A row for each node. Its columns are features, unless they have another job. Without
            it the nodes are those that the other files name. With types, this and `features`
            are dicts by type.
        features: A file of more features: (node, feature, value) rows, a row for each node, a JSON
            map from node to feature ids, or an array in the nodes' order.
        label: The column of classes, or several columns of zeros and ones, which may have gaps.
        label_separator: What separates several labels in one cell.
        unlabelled: Labels that mean none, besides an empty cell.
        node_id: By default the column named like "id", or else the one that the edges refer to.
        sender: By default the column named like "source" or "from", or else the first.
        receiver: By default its counterpart, or else the second.
        weight: By default the column named "weight", or a headerless table's third; or "none".
        split_column: Holds "train", "val" or "test". By default the one that does, or columns
            like "train_mask"; without them, labelled nodes are split 60/20/20 and graphs 80/10/10.
        categorical: Columns to treat as categories whatever they hold.
        ignore: Columns to leave out. Here and in `categorical`, a position is in the node table.
        directed: Keep each row as one edge. Otherwise each distinct pair goes both ways. The
            default is false, unless a graph's own file says that it is directed.
        schema: From an earlier data set or a `Predictor`: make the features and edges as then.
        graphs: A row for each graph. The labels and the split are then its columns.
        graph_id: The column, in `nodes` and in `graphs`, that says which graph; it makes a data
            set of whole graphs. If node ids restart in each graph, `edges` needs it too.
        regression: The label columns hold numbers to predict. An empty cell is NaN.
        edge_features: The columns of `edges` that make `graph.edges` [E, Fe], or "none". By default
            none, but with `graph_id` or `edge_label` all that have no other job.
        numeric: Columns to treat as quantities, though they look like codes.
        types: The types of the two ends of `edges`, as ("user", "item"), or a pair for each table.
            By default, those that the headers of several tables name.
        time: The column of `edges`, of numbers or dates, by which `split_links` splits; or its
            several names, if the tables differ.
        text: Columns to treat as free text, whose words are the features.
        edge_label: As `label`, but of `edges`; it makes a data set of edges. Each row is then one
            edge, in order, and the split is a column of that table. With `directed=False`, their
            reverses follow them, with no label.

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
    r"""Reads pairs of a data set's nodes, as [M, 2] int32 indices, keeping their order and repeats.

    Args:
        pairs: A file or a frame, laid out like `read`'s table of edges.
        dataset: The table names its nodes by their `node_ids`, or if it has none, by their indices.
            With types, its headers name those, unless they are the first relation's.
        sender: The column of first nodes, as in `read`.
        receiver: The column of second nodes.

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
