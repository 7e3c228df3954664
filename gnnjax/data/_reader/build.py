"""The second step of reading: building the data set as the schema says. Nothing is decided here."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jraph
import numpy as np

from gnnjax.data._columns.features import add_degrees_if_featureless, encode_columns
from gnnjax.data._columns.labels import find_fraction, read_labels, read_values
from gnnjax.data._dataset import Dataset
from gnnjax.data._file import option, report
from gnnjax.data._formats.table import Table, plain
from gnnjax.data._graphs import split_into_graphs
from gnnjax.data._layout import Layout, TableLayout
from gnnjax.data._reader.build_edges import Edges, build_edges, look_up_endpoints, show_first_edges
from gnnjax.data._reader.feature_file import encode_feature_file
from gnnjax.data._reader.options import Options
from gnnjax.data._reader.sources import NodeSource, Sources
from gnnjax.data._reader.split_columns import read_masks
from gnnjax.data._relations import from_relations, make_bipartite, set_split_of_type
from gnnjax.data._schema import Schema
from gnnjax.data._splits import FRACTIONS, assign_strata, make_default_masks, make_edge_masks
from gnnjax.data._types import stack_columns
from gnnjax.graph._build import make_graph
from gnnjax.graph._pairs import as_side

_TOTALS = ("total", "totals", "grandtotal", "sum")


class _Targets(NamedTuple):
    """The labels of the nodes of one type, the edges or the graphs, with names and masks."""

    labels: np.ndarray
    class_names: Any
    masks: tuple[np.ndarray, ...]


def build_dataset(sources: Sources, schema: Schema, options: Options) -> Dataset:
    """Builds the data set of the tables that `infer_schema` opened, by the schema that it found."""
    layout = schema.layout
    assert layout is not None
    endpoints = []
    for source, table in zip(sources.edges, layout.edge_tables, strict=True):
        ids = [sources.nodes[name].ids for name in table.endpoint_types]
        endpoints.append(look_up_endpoints(source, table, ids))
    _check_nodes(sources, layout, endpoints)

    schemas: Mapping[Any, Schema] = dict(schema.types) or {None: schema}
    features = {name: _encode_nodes(x, schemas[name]) for name, x in sources.nodes.items()}
    relations = []
    for index, table in enumerate(layout.edge_tables):
        ids = [sources.nodes[name].ids for name in table.endpoint_types]
        columns = schema.get_edge_columns(index)
        source = sources.edges[index]
        edges = build_edges(source.table, table, endpoints[index], ids, columns, schema.directed)
        relations.append(edges)

    if schema.types:
        dataset = _assemble_heterogeneous(sources, schema, features, relations, options)
    else:
        dataset = _assemble_homogeneous(sources, schema, features[None], relations[0], options)
        if layout.edge_tables[0].bipartite:
            sides = _find_sides(sources.edges[0].table, layout.edge_tables[0], *endpoints[0])
            dataset = dataclasses.replace(dataset, sides=sides)
    return dataclasses.replace(
        dataset,
        name=sources.edges[0].table.name,
        schema=schema,
        merged_edges=sum(edges.num_merged for edges in relations),
        **report(dict.fromkeys(sources.notes), _describe_reading(sources, schema, layout)),
    )


def _check_nodes(sources: Sources, layout: Layout, endpoints: list[list[np.ndarray]]) -> None:
    """Rejects a row of totals and an edge between two graphs, and notes ids such as 2 and 2.0.

    A row of totals is a node table's last row, if it has an id such as "Total" and no edge.
    `endpoints` has each edge table's senders and receivers, as node indices.
    """
    for name, source in sources.nodes.items():
        ids = source.ids
        last = len(ids) - 1
        if source.table is not None and plain(ids.texts[last].as_py()) in _TOTALS:
            has_edge = any(
                own == name and (nodes == last).any()
                for table, pair in zip(layout.edge_tables, endpoints, strict=True)
                for own, nodes in zip(table.endpoint_types, pair, strict=True)
            )
            if not has_edge:
                fault = f"{ids.texts[last].as_py()!r} has no edge and seems to be a row of totals"
                source.table.refuse(last, f"{fault}; remove it, or move it up if it is a node")
        if ids.whole is None:
            ids.note_twins(source.table or sources.edges[0].table)
    if sources.membership is not None:
        sources.membership.check_edges(sources.edges[0].table, layout.edge_tables[0], endpoints[0])


def _encode_nodes(source: NodeSource, schema: Schema) -> Any:
    """Returns one node type's features [N, F], dense or sparse: its table's and then its file's.

    With neither a table nor a file, F is 0.
    """
    features = np.zeros((len(source.ids), 0), np.float32)
    if source.table is not None:
        features = encode_columns(source.table, schema.columns)
    if source.file is None:
        return features
    return stack_columns(features, encode_feature_file(source.file, source.ids, schema))


def _assemble_homogeneous(
    sources: Sources, schema: Schema, features: Any, edges: Edges, options: Options
) -> Dataset:
    """Assembles the data set of tables with no node types, with its labels, split and ids.

    Nodes with no features get their degrees, with a note. The result is one graph, or a batch of
    graphs if the nodes have graph ids, or a graph with two node types if its file declares it
    bipartite.
    """
    assert schema.layout is not None
    source = sources.nodes[None]
    membership = sources.membership
    graph = make_graph(features, edges.senders, edges.receivers, weights=edges.values)
    graph = add_degrees_if_featureless(graph, sources.notes)
    node_ids = _list_node_ids(source, schema.layout.find("nodes"))

    if membership is not None:
        layout = schema.layout.find("graphs")
        assert layout is not None
        targets = _read_targets(membership.graphs, layout, sources.label_columns, options)
        graph, order = split_into_graphs(graph, membership.owners, len(membership.graphs))
        return Dataset(
            graph,
            targets.labels,
            *targets.masks,
            node_ids=tuple(node_ids[node] for node in order),
            class_names=targets.class_names,
            of="graphs",
            regression=options.regression,
            graph_ids=_list_own_ids(membership.graphs, membership.key),
        )

    if options.edge_label:
        targets = _read_edge_targets(sources, schema.layout.edge_tables[0], graph, options)
        return Dataset(
            graph,
            targets.labels,
            *targets.masks,
            node_ids=node_ids,
            class_names=targets.class_names,
            of="edges",
            regression=options.regression,
        )

    table = source.table or Table("", ["id"], [source.ids.texts], [])
    targets = _read_targets(table, schema.layout.find("nodes"), sources.label_columns, options)
    dataset = Dataset(
        graph,
        targets.labels,
        *targets.masks,
        node_ids=node_ids,
        class_names=targets.class_names,
        regression=options.regression,
        inputs=dict(edges.inputs),
    )
    first_side = sources.edges[0].table.first_side
    if schema.relations and first_side:
        return make_bipartite(dataset, first_side)
    return dataset


def _assemble_heterogeneous(
    sources: Sources,
    schema: Schema,
    features: Mapping[Any, Any],
    relations: list[Edges],
    options: Options,
) -> Dataset:
    """Assembles a heterogeneous graph from each type's features and each relation's edges.

    If one type has labels, it reads those too, and their split.
    """
    layout = schema.layout
    assert layout is not None
    by_relation = dict(zip(schema.relations, relations, strict=True))
    inputs: dict[str, dict] = {}
    for relation, edges in by_relation.items():
        for name, values in edges.inputs.items():
            inputs.setdefault(name, {})[relation] = values

    label_type = sources.label_type
    targets = None
    if label_type is not None:
        table = sources.nodes[label_type].table
        assert table is not None
        own_layout = layout.find("nodes", label_type)
        targets = _read_targets(table, own_layout, sources.label_columns, options)
    dataset = from_relations(
        features,
        {relation: (x.senders, x.receivers) for relation, x in by_relation.items()},
        labels={} if targets is None else {str(label_type): targets.labels},
        regression=options.regression,
        node_ids={
            str(name): _list_node_ids(source, layout.find("nodes", name))
            for name, source in sources.nodes.items()
        },
        weights={relation: x.values for relation, x in by_relation.items() if x.values is not None},
        inputs=inputs,
        directed=schema.directed,
    )
    if targets is None or dataset.types is None:
        return dataset
    dataset = set_split_of_type(dataset, dataset.types.rows(str(label_type)), targets.masks)
    return dataclasses.replace(dataset, class_names=targets.class_names)


def _read_targets(
    table: Table, layout: TableLayout | None, columns: list[int], options: Options
) -> _Targets:
    """Reads the labels in these columns, as classes or for regression, with their three masks.

    The masks are the table's own split if `layout` has one, and otherwise the default split. With
    no `columns`, every row is unlabelled.
    """
    are_graphs = layout is not None and layout.kind == "graphs"
    if options.regression:
        labels, names = read_values(table, columns, options.unlabelled)
    else:
        labels, names = _read_classes(table, columns, options, are_graphs)
    has_label = assign_strata(labels, options.regression) >= 0
    masks = None if layout is None else read_masks(table, layout, labelled=has_label)
    if masks is None:
        masks = make_default_masks(labels, "graphs" if are_graphs else "nodes", options.regression)
    return _Targets(labels, names, masks)


def _read_edge_targets(
    sources: Sources, layout: TableLayout, graph: jraph.GraphsTuple, options: Options
) -> _Targets:
    """Reads the edge table's labels and split, with a row for each of the graph's edges.

    The reverses that follow an undirected table's rows get no label, and are in no split.
    """
    table = sources.edges[0].table
    targets = _read_targets(table, layout, sources.label_columns, options)
    num_reverses = len(graph.senders) - len(table)
    missing = np.nan if options.regression else -1
    gaps = np.full((num_reverses, *targets.labels.shape[1:]), missing, targets.labels.dtype)
    labels = np.concatenate([targets.labels, gaps])
    if layout.find("split", "split mask"):
        masks = tuple(np.pad(mask, (0, num_reverses)) for mask in targets.masks)
    else:
        # The table may itself list each edge both ways.
        masks = make_edge_masks(graph, assign_strata(labels, options.regression), FRACTIONS, 0)
    return _Targets(labels, targets.class_names, masks)


def _read_classes(
    table: Table, columns: list[int], options: Options, are_graphs: bool
) -> tuple[np.ndarray, Any]:
    """Returns the labels in these columns as classes, and the classes' names.

    Where each row has one class, a label such as 0.5 suggests regression, so it is noted, or raises
    an error if the rows `are_graphs`. Such classes of a frame are named by its own values.
    """
    labels, names = read_labels(table, columns, options.label_separator, options.unlabelled)
    if labels.ndim != 1:
        return labels, names
    fraction = find_fraction(names)
    if fraction is not None:
        advice = f"for regression targets, set {option('regression')}"
        if are_graphs:
            row = np.argmax(labels == names.index(fraction))
            table.refuse(row, f"the label {fraction!r} is not a class; {advice}")
        table.note(f"labels such as {fraction!r} are treated as classes; {advice}")
    if table.frame is None or not columns:
        return labels, names
    # A frame's classes keep their own values, such as True, and not their text.
    classes, first_rows = np.unique(labels, return_index=True)
    return labels, tuple(table.frame.iloc[first_rows[classes >= 0], columns[0]].tolist())


def _list_node_ids(source: NodeSource, layout: TableLayout | None) -> tuple:
    """Returns one type's ids for `Dataset.node_ids`: a frame's own values, or else their text.

    Ids of the form "graph/node" are always text.
    """
    if source.table is None or layout is None or source.has_prefixed_ids:
        return tuple(source.ids.texts.to_pylist())
    return _list_own_ids(source.table, layout.find("node id")[0])


def _list_own_ids(table: Table, column: int) -> tuple:
    """Returns the ids in a column: a frame's own values, or else their text."""
    if table.frame is None:
        return tuple(table.text(column).to_pylist())
    return tuple(table.frame.iloc[:, column].tolist())


def _find_sides(table: Table, layout: TableLayout, first: np.ndarray, second: np.ndarray) -> Any:
    """Returns the nodes in each column of a bipartite table, and rejects a node that is in both."""
    in_both = np.isin(second, first)
    if in_both.any():
        fault = (
            "is in both columns, but the model was trained on a bipartite graph, in which a node "
            "is in only one of them"
        )
        table.refuse_cell(in_both.argmax(), layout.endpoints[1], fault)
    return as_side(first), as_side(second)


def _describe_reading(sources: Sources, schema: Schema, layout: Layout) -> list[str]:
    """Returns the lines of `Dataset.reading`: each column's role, and each table's first edges.

    They also give each relation's node types, and the width of any array of features.
    """
    lines = [line for x in layout.tables if x.kind != "edges" for line in x.list_roles()]
    for source in sources.nodes.values():
        if source.file is not None and source.file.form == "array":
            width = source.file.array.shape[1]
            lines.append(f"{source.file.name}: numeric: {width:,} columns, in the nodes' order")
    for edges, table in zip(sources.edges, layout.edge_tables, strict=True):
        lines += table.list_roles()
        lines.append(show_first_edges(edges.table, table, schema.directed))
        if table.relation is not None:
            lines.append(f"{table.source}: types: {table.relation[0]}, {table.relation[2]}")
    return list(dict.fromkeys(lines))
