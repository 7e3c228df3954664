"""A data set from its tables."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from gnnjax.data import _splits
from gnnjax.data._dataset import Dataset
from gnnjax.data._file import EarlierFile, File, as_file, option, report
from gnnjax.data._graphs import group
from gnnjax.data._relations import with_two_sides
from gnnjax.data._schema import Schema
from gnnjax.data._tables._columns import FREE, encode_columns, plan_columns, with_features
from gnnjax.data._tables._edges import EdgeTable, header_rule
from gnnjax.data._tables._feature_file import FeatureFile
from gnnjax.data._tables._formats import from_frame, open_table
from gnnjax.data._tables._ids import Ids, Mentions
from gnnjax.data._tables._kinds import check_one_kind
from gnnjax.data._tables._labels import fractional, read_labels, read_values
from gnnjax.data._tables._membership import Membership, qualified
from gnnjax.data._tables._parse import HeaderRule
from gnnjax.data._tables._roles import ID_NAMES, id_column, likely_id
from gnnjax.data._tables._split import find_split, read_split
from gnnjax.data._tables._table import Key, Table, is_position, plain

_TOTALS = ("total", "totals", "grandtotal", "sum")


@dataclasses.dataclass
class Reader:
    """Holds `data.read`'s options."""

    label: Sequence[Key]
    label_separator: str | None
    unlabelled: Sequence[str] | None
    chosen: tuple[Key | None, ...]  # node_id, sender, receiver, weight
    split_column: Key | None
    asked: list[tuple[str, Key]]  # such as ("ignore", "name")
    directed: bool | None
    given: Schema | None
    graph_id: Key | None
    regression: bool
    edge_features: Sequence[Key] | None
    time: Key | None
    is_one_kind: bool  # whether the user has said so of the edges' ends
    notes: list[str] = dataclasses.field(default_factory=list)
    found: set[Key] = dataclasses.field(default_factory=set)  # of the keys in `asked`

    def read(self, edges: Any, nodes: Any, features: Any, graphs: Any) -> Dataset:
        self._settle_options(graphs)
        if self.given is not None and self.given.earlier_rules:
            edges, nodes, features, graphs = map(_as_earlier, (edges, nodes, features, graphs))
        node_table, edge_table = self._nodes_and_edges(nodes, edges)
        members = self._membership(node_table, graphs)
        ids, restarts = self._ids(node_table, edge_table, members)
        mentions, name, file = edge_table.mentions(), edge_table.table.name, None
        ids = Ids.mentioned_in(mentions, name) if ids is None else ids
        if features is not None:
            file = FeatureFile(as_file("features", features), ids, node_table is None, self.notes)
            self._ask(file.table)
        tables = [node_table, None if members is None else members.table]
        unsettled = node_table is None and not (self.is_one_kind or self.given)
        if node_table is None:
            ids = with_nodes_of(file, ids)
            node_table = Table(name, ["id"], [ids.texts], self.notes, roles={0: "node id"})
        ends = edge_table.look_up(ids, mentions)
        check_ids(node_table, ids, ends)
        if unsettled:
            check_one_kind(edge_table.table, edge_table.ends, ids, ends)
        for argument, key in self.asked:
            if key not in self.found:
                node_table.find(argument, key)

        rows, of = (node_table, "nodes") if members is None else (members.table, "graphs")
        label_columns = [rows.find("label", key) for key in self.label]
        find_split(rows, bool(label_columns))
        if members is not None:
            members.check_edges(edge_table.table, edge_table.ends, ends)
            members.leave_out_copies()
            if unused := [index for index in rows.having(*FREE) if rows.names[index]]:
                rows.note(f"{rows.named(unused)}: not used")
        schema = self.given or self._plan(node_table, edge_table)
        matrix, schema = self._features(node_table, file, ids, schema)
        directed = schema.directed if self.directed is None else self.directed
        graph, merged = edge_table.graph(matrix, ends, directed, schema.edge_columns)
        graph, inputs = with_features(graph, self.notes), edge_table.inputs(graph, ends, directed)
        first_side = edge_table.table.first_side if nodes is None and members is None else 0
        if self.given is None and first_side:
            schema = dataclasses.replace(schema, relations=(("left", "to", "right"),))
        labels, names = self._labels(rows, label_columns, of)
        classes = _splits.strata(labels, self.regression)
        shares = _splits.FRACTIONS if members is None else _splits.GRAPH_FRACTIONS
        masks = read_split(rows, classes >= 0, of) or _splits.stratified(classes, shares)

        node_ids = tuple(ids.texts.to_pylist()) if restarts else own_ids(node_table, "node id")
        if members is not None:
            graph, order = group(graph, members.owners, len(rows))
            node_ids = tuple(node_ids[node] for node in order)
        reading = [line for table in tables if table is not None for line in table.reading()]
        reading += [*(file.reading() if file else ()), *edge_table.reading(directed)]
        dataset = Dataset(
            graph,
            labels,
            *masks,
            name=name,
            node_ids=node_ids,
            class_names=names,
            schema=schema,
            merged_edges=merged,
            of=of,
            regression=self.regression,
            graph_ids=None if members is None else own_ids(rows, "graph id"),
            **report(dict.fromkeys(self.notes), dict.fromkeys(reading)),
            inputs=inputs if members is None else {},
        )
        return with_two_sides(dataset, first_side) if schema.relations and first_side else dataset

    def _settle_options(self, graphs: Any) -> None:
        if (given := self.given) is not None:
            pairs = zip(self.chosen, given.chosen, strict=True)
            self.chosen = tuple(earlier if now is None else now for now, earlier in pairs)
            self.graph_id = given.graph_id if self.graph_id is None else self.graph_id
        if self.time is not None and self.graph_id is not None:
            raise ValueError(f"{option('time')} is for the links of one graph")
        if self.regression and self.label_separator:
            raise ValueError(f"{option('label_separator')} is for classes, not for regression")
        if graphs is not None and self.graph_id is None:
            raise ValueError(
                f"with a table of graphs, give {option('graph_id')}: the column, there and in the "
                "node table, that says which graph"
            )

    def _ask(self, table: Table | None, *, positions: bool = False) -> None:
        """Gives the roles that the options ask for. A name counts in every table that has it."""
        if table is None:
            return
        for argument, key in self.asked:
            if positions if is_position(key) else table.known_as([plain(key)]) is not None:
                self.found.add(key)
                if table.roles.get(column := table.find(argument, key)) in (*FREE, "drawing"):
                    table.roles[column] = "ignored" if argument == "ignore" else argument

    def _mark_targets(self, table: Table) -> None:
        table.roles |= {table.find("label", key): "label" for key in self.label}
        if self.split_column is not None:
            table.roles[table.find("split_column", self.split_column)] = "split"

    def _marked(self, nodes: Table) -> Table:
        """With the roles that the options and the schema give."""
        if len(nodes) == 0:
            raise ValueError(f"{nodes.name} has no nodes")
        features = {column.name for column in (self.given or Schema()).columns}
        nodes.roles |= {i: "numeric" for i, name in enumerate(nodes.names) if name in features}
        self._ask(nodes, positions=True)
        if self.graph_id is None:
            self._mark_targets(nodes)
        else:
            nodes.roles[nodes.find("graph_id", self.graph_id)] = "graph id"
        return nodes

    def _nodes_and_edges(self, nodes: Any, edges: Any) -> tuple[Table | None, EdgeTable]:
        """The ids help to find the edges' header and ends, and the ends to find the ids."""
        if nodes is None:
            edge_table = self._edge_table(edges, None, 0)
            if (own := edge_table.table.nodes) is not None:
                self._marked(own).roles[0] = "node id"
            return own, edge_table
        keys = [self.graph_id] if self.graph_id is not None else [*self.label, self.split_column]
        table = self._marked(self._node_table(nodes, *keys))
        mark, key = len(self.notes), self.chosen[0]
        column = likely_id(table) if key is None else table.find("node_id", key)
        edge_table = self._edge_table(edges, table, column)
        if key is None and not edge_table.table.is_matrix:
            stale = slice(mark, len(self.notes))
            holder, found = self._holder_of_ends(table, edge_table)
            if found is not None and (found != column or holder is not table):
                del self.notes[stale]
                table, column, edge_table = holder, found, self._edge_table(edges, holder, found)
        table.roles[column] = "node id"
        return table, edge_table

    def _node_table(self, nodes: Any, *keys: Key | None) -> Table:
        """`keys` are columns that its header may have."""
        keys += (self.chosen[0], *(x.name for x in (self.given or Schema()).columns[:1]))
        table = open_table("nodes", nodes, _header_with(*keys, *ID_NAMES), self.notes)
        if _index_comes_first(table):
            return _with_index(table, "id" if self.chosen[0] == "id" else "")
        return table

    def _holder_of_ends(self, nodes: Table, edges: EdgeTable) -> tuple[Table, int | None]:
        """The column that the edges refer to. If a frame has none, its row numbers may be it."""
        wanted = set().union(*map(edges.table.sample, edges.ends))
        found = id_column(nodes, wanted, advice := f"set {option('node_id')}")
        if found is None and nodes.frame is not None and not _index_comes_first(nodes):
            nodes = self._marked(_with_index(nodes, ""))
            found = id_column(nodes, wanted, advice)
        return nodes, found

    def _edge_table(self, edges: Any, nodes: Table | None, column: int) -> EdgeTable:
        ids = None if nodes is None else Ids(nodes.text(column), nodes.name)
        sender, receiver, weight = self.chosen[1:]
        table = open_table("edges", edges, header_rule(ids, self.chosen[1:]), self.notes)
        if table.is_matrix and ids is not None:
            _name_rows(table, ids)
        if nodes is not None and table.has_header:
            found = table.known_as([plain(nodes.names[i]) for i in nodes.having("graph id")])
            table.roles |= {} if found is None else {found: "graph id"}
        given = self.given
        weight = weight if given is None or given.weighted else "none"
        split_column = self.split_column if nodes is None and table.nodes is None else None
        edge_table = EdgeTable(table, ids, sender, receiver, weight, self.time, split_column)
        self._ask(table)
        if given is not None and given.weighted and not table.having("weight"):
            raise ValueError(
                f"the model's edges had weights, and {table.name} has none; see {option('weight')}"
            )
        return edge_table

    def _membership(self, nodes: Table | None, graphs: Any) -> Membership | None:
        if self.graph_id is not None and nodes is None:
            raise ValueError(f"the graph id is a column of the node table; give {option('nodes')}")
        of, source = ("node", nodes) if self.graph_id is None else ("graph", graphs)
        if source is None and (self.label or (self.split_column is not None and of == "graph")):
            raise ValueError(
                f"labels and splits are columns of the {of} table; give {option(of + 's')}"
            )
        if nodes is None or self.graph_id is None:
            return None
        column, table = nodes.find("graph_id", self.graph_id), None
        if graphs is not None:
            rule = _header_with(nodes.names[column], *self.label, self.split_column)
            self._ask(table := open_table("graphs", graphs, rule, self.notes))
            self._mark_targets(table)
        return Membership(nodes, column, table)

    def _ids(
        self, nodes: Table | None, edges: EdgeTable, members: Membership | None
    ) -> tuple[Ids | None, bool]:
        """Also whether they restart in each graph. If so, the edges' ends are renamed to match."""
        if nodes is None:
            return None, False
        (column,) = nodes.having("node id")
        if members is None or not members.restarts(column):
            return Ids.of_table(nodes, column), False
        if not (keys := edges.table.having("graph id")):
            raise ValueError(
                f"the node ids in column {nodes.names[column]!r} of {nodes.name} repeat between "
                f"graphs, so {edges.table.name} needs the column {members.name!r} too, to say "
                "which graph an edge is in"
            )
        edges.table = qualified(edges.table, keys[0], edges.ends)
        return Ids.of_table(qualified(nodes, members.column, (column,)), column), True

    def _plan(self, nodes: Table, edges: EdgeTable) -> Schema:
        columns, table = plan_columns(nodes), edges.table
        keys = () if self.edge_features is None and self.graph_id is None else self.edge_features
        edge_columns = edges.plan(keys)
        return Schema(
            columns,
            directed=bool(table.directed if self.directed is None else self.directed),
            weighted=bool(table.having("weight")),
            chosen=self.chosen,
            graph_id=self.graph_id,
            edge_columns=edge_columns,
        )

    def _labels(self, table: Table, columns: list[int], of: str) -> tuple[np.ndarray, Any]:
        if self.regression:
            return read_values(table, columns, self.unlabelled)
        labels, names = read_labels(table, columns, self.label_separator, self.unlabelled)
        if labels.ndim == 1 and (value := fractional(names)) is not None:
            advice = f"to predict numbers, set {option('regression')}"
            if of == "graphs":
                row = np.argmax(labels == names.index(value))
                table.refuse(row, f"the label {value!r} is no class; {advice}")
            table.note(f"labels such as {value!r} are classes; {advice}")
        if table.frame is not None and columns and labels.ndim == 1:  # its own, not their text
            classes, firsts = np.unique(labels, return_index=True)
            names = tuple(table.frame.iloc[firsts[classes >= 0], columns[0]].tolist())
        return labels, names

    def _features(
        self, table: Table, file: FeatureFile | None, ids: Ids, schema: Schema
    ) -> tuple[Any, Schema]:
        own, had_file = (
            encode_columns(table, schema.columns),
            schema.file_width or schema.file_columns,
        )
        if self.given is not None and (file is None) == bool(had_file):
            had = "a" if file is None else "no"
            raise ValueError(f"the model was trained with {had} file of {option('features')}")
        if file is None:
            return own, schema
        more, schema = file.encode(ids, schema, fitting=self.given is None)
        if scipy.sparse.issparse(more):
            return scipy.sparse.hstack([scipy.sparse.csr_array(own), more], "csr"), schema
        return np.hstack([own, more]), schema


def _as_earlier(source: Any) -> Any:
    is_file = isinstance(source, File | str | os.PathLike)
    return EarlierFile(**vars(as_file("", source))) if is_file else source


def with_nodes_of(file: FeatureFile | None, ids: Ids) -> Ids:
    """Without a node table, a features file may still know of nodes that no edge names."""
    if file is not None and file.array is not None:
        if ids.whole is None:
            raise ValueError(f"the rows of {file.name} need a node table, or ids that count from 0")
        counted = pa.chunked_array([np.arange(file.array.shape[0])]).cast(pa.string())
        return Ids(counted, f"{file.name}, whose rows are the nodes from 0 up")
    if file is not None:
        ids = Ids.mentioned_in([Mentions(ids.texts), Mentions(file.nodes())], ids.origin)
    if len(ids) == 0:
        raise ValueError(f"{ids.origin} has no edges, and there is no node table")
    return ids


def _name_rows(matrix: Table, ids: Ids) -> None:
    """A matrix's rows are the node table's: by id if those count from 0 or 1, or else in order."""
    assert matrix.nodes is not None
    if len(matrix.nodes) != len(ids):
        raise ValueError(
            f"{matrix.name} has {len(matrix.nodes):,} rows, and {ids.origin} has {len(ids):,}"
        )
    texts = ids.texts
    if ids.whole is not None and ids.whole.max() <= len(ids):
        texts = texts.take(np.argsort(ids.whole))
    matrix.columns[:2] = [texts.take(np.asarray(end) - 1) for end in matrix.columns[:2]]


def _index_comes_first(table: Table) -> bool:
    """Whether a frame's unnamed index is more than its row numbers, in whatever order."""
    if table.frame is None or table.known_as(ID_NAMES) is not None:
        return False
    index = table.frame.index
    return not table.names or (index.name is None and {*index} != {*range(len(index))})


def _with_index(table: Table, name: str) -> Table:
    return from_frame(
        table.name, table.frame.reset_index(names=name, allow_duplicates=True), table.notes
    )


def own_ids(table: Table, role: str) -> tuple:
    """The ids in the column with this role: a frame's own, or else their text."""
    (column,) = table.having(role)
    return tuple(
        table.text(column).to_pylist()
        if table.frame is None
        else table.frame.iloc[:, column].tolist()
    )


def _header_with(*keys: Key | None) -> HeaderRule:
    named = {plain(key) for key in keys if key is not None and not is_position(key)}
    return HeaderRule(lambda row: bool(named & set(map(plain, row))))


def check_ids(table: Table, ids: Ids, ends: list[np.ndarray]) -> None:
    last = ids.texts[-1].as_py()
    if plain(last) in _TOTALS and not any((end == len(ids) - 1).any() for end in ends):
        advice = "remove it, or move it up if it is a node"
        table.refuse(
            len(ids) - 1, f"{last!r} has no edge and seems to be a row of totals; {advice}"
        )
    if ids.whole is None:
        ids.note_twins(table)
