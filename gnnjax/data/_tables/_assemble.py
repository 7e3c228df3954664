"""A data set from its tables."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from gnnjax.data import _splits
from gnnjax.data._dataset import Dataset, degree_features
from gnnjax.data._file import as_file, content_of, option
from gnnjax.data._graphs import group
from gnnjax.data._schema import Schema
from gnnjax.data._tables import _edges
from gnnjax.data._tables._columns import encode_columns, plan_columns
from gnnjax.data._tables._feature_file import ID_NAMES, FeatureFile
from gnnjax.data._tables._ids import Ids, Mentions
from gnnjax.data._tables._labels import fractional, read_labels, read_split, read_values
from gnnjax.data._tables._membership import Membership, qualified
from gnnjax.data._tables._parse import HeaderRule, parse
from gnnjax.data._tables._table import Key, Table, from_frame, is_position, listed, plain

_TOTALS = ("total", "totals", "grandtotal", "sum")


@dataclasses.dataclass
class Reader:
    """Holds `data.read`'s options."""

    label: Sequence[Key]
    label_separator: str | None
    unlabelled: Sequence[str] | None
    chosen: tuple[Key | None, ...]  # node_id, sender, receiver, weight
    split_column: Key | None
    categorical: Sequence[Key]
    ignore: Sequence[Key]
    directed: bool | None
    given: Schema | None
    graph_id: Key | None
    regression: bool
    edge_features: Sequence[Key] | None
    notes: list[str] = dataclasses.field(default_factory=list)

    def read(self, edges: Any, nodes: Any, features: Any, graphs: Any) -> Dataset:
        self._settle_options(nodes, graphs)
        node_table, id_column, members = None, 0, None
        if nodes is not None:
            node_table, id_column, members = self._node_table(nodes, graphs)
        edge_table, ids, restarts = self._edge_table(edges, node_table, id_column, members)
        name, file = edge_table.table.name, None
        if features is not None:
            file = FeatureFile(as_file("features", features), ids, self.notes)
        if node_table is None:
            ids = _with_nodes_of(file, ids)
            node_table = Table(name, ["id"], [ids.texts])
        ends = edge_table.look_up(ids)
        _refuse_totals(node_table, ids, ends)
        if members is not None:
            members.check_edges(edge_table.table, edge_table.ends, ends)

        rows = node_table if members is None else members.table  # where the labels are
        label_columns = [rows.find("label", key) for key in self.label]
        split_column = self._split_column(rows, label_columns)
        targets = label_columns if split_column is None else [*label_columns, split_column]
        taken = targets if members is None else self._taken_with_graphs(members, targets)
        schema = self.given or self._plan(node_table, {id_column, *taken}, edge_table, members)
        matrix, schema = self._features(node_table, file, ids, schema)
        directed = schema.directed if self.directed is None else self.directed
        graph, merged = edge_table.graph(matrix, ends, directed, schema.edge_columns)
        if graph.nodes.shape[1] == 0:
            graph = graph._replace(nodes=degree_features(graph))
            self.notes.append("there are no features, so each node got 1 and log(1 + its degree)")

        of = "nodes" if members is None else "graphs"
        labels, names = self._labels(rows, label_columns, of)
        masks = self._masks(rows, split_column, _splits.strata(labels, self.regression), of)
        frame = _frame("nodes", nodes) if members is None else _frame("graphs", graphs)
        if frame is not None and label_columns and labels.ndim == 1 and not self.regression:
            classes, firsts = np.unique(labels, return_index=True)
            names = tuple(frame.iloc[firsts[classes >= 0], label_columns[0]].tolist())
        node_ids = _own_ids(None if restarts else _frame("nodes", nodes), id_column, ids)
        graph_ids = None
        if members is not None:
            graph, order = group(graph, members.owners, len(rows))
            node_ids = tuple(node_ids[node] for node in order)
            graph_ids = _own_ids(frame, members.key, members.ids)
        for note in self.notes:
            logging.getLogger("gnnjax").warning(note)
        return Dataset(
            graph,
            labels,
            *masks,
            name=name,
            node_ids=node_ids,
            class_names=names,
            schema=schema,
            notes=tuple(self.notes),
            merged_edges=merged,
            of=of,
            regression=self.regression,
            graph_ids=graph_ids,
        )

    def _settle_options(self, nodes: Any, graphs: Any) -> None:
        if (given := self.given) is not None:
            pairs = zip(self.chosen, given.chosen, strict=True)
            self.chosen = tuple(earlier if now is None else now for now, earlier in pairs)
            self.graph_id = given.graph_id if self.graph_id is None else self.graph_id
        if self.regression and self.label_separator:
            raise ValueError(f"{option('label_separator')} is for classes, not for regression")
        if graphs is not None and self.graph_id is None:
            raise ValueError(
                f"with a table of graphs, give {option('graph_id')}: the column, there and in the "
                "node table, that says which graph"
            )
        if self.graph_id is not None and nodes is None:
            raise ValueError(f"the graph id is a column of the node table; give {option('nodes')}")
        of, table = ("node", nodes) if self.graph_id is None else ("graph", graphs)
        if table is None and (self.label or self.split_column is not None):
            raise ValueError(
                f"labels and splits are columns of the {of} table; give {option(of + 's')}"
            )

    def _table(self, argument: str, source: Any, rule: HeaderRule) -> Table:
        if (frame := _frame(argument, source)) is not None:
            return from_frame(argument, frame)
        file = as_file(argument, source)
        return parse(file, content_of(file), rule, self.notes, integers=argument == "edges")

    def _node_table(self, nodes: Any, graphs: Any) -> tuple[Table, int, Membership | None]:
        """Also its column of ids, and which graph each node is in if there are several."""
        targets = [*self.label, self.split_column]
        keys = [self.chosen[0], *(targets if self.graph_id is None else [self.graph_id])]
        keys += [column.name for column in (self.given or Schema()).columns[:1]]
        table = self._table("nodes", nodes, _header_with(*keys, *ID_NAMES))
        if len(table) == 0:
            raise ValueError(f"{table.name} has no nodes")
        if self.graph_id is None:
            return table, self._id_column(table, None), None
        column = table.find("graph_id", self.graph_id)
        rule = _header_with(table.names[column], *targets)
        rows = None if graphs is None else self._table("graphs", graphs, rule)
        return table, self._id_column(table, column), Membership(table, column, rows)

    def _id_column(self, table: Table, graph_column: int | None) -> int:
        if self.chosen[0] is not None:
            return table.find("node_id", self.chosen[0])
        likely = [*(table.known_as([name]) for name in ID_NAMES), *range(len(table.names))]
        if (found := next((i for i in likely if i not in (None, graph_column)), None)) is None:
            raise ValueError(f"{table.name} needs a column of node ids beside the graph ids")
        return found

    def _edge_table(
        self, edges: Any, nodes: Table | None, id_column: int, members: Membership | None
    ) -> tuple[_edges.EdgeTable, Ids, bool]:
        """Also the nodes' ids, and whether those restart in each graph."""
        ids, given = None, self.given
        restarts = members is not None and members.restarts(id_column)
        if nodes is not None:
            ids = Ids(nodes.text(id_column), "") if restarts else Ids.of_table(nodes, id_column)
        table = self._table("edges", edges, _edges.header_rule(ids, self.chosen[1:]))
        sender, receiver, weight = self.chosen[1:]
        weight = "none" if given is not None and not given.weighted else weight
        column = None if members is None else members.column_in(table)
        edge_table = _edges.EdgeTable(table, sender, receiver, weight, self.notes, column)
        if given is not None and given.weighted and edge_table.weight is None:
            raise ValueError(
                f"the model's edges had weights, and {table.name} has none; see {option('weight')}"
            )
        if members is not None and restarts:
            if column is None:
                raise ValueError(
                    f"the node ids in column {members.nodes.names[id_column]!r} of "
                    f"{members.nodes.name} repeat between graphs, so {table.name} needs the "
                    f"column {members.name!r} too, to say which graph an edge is in"
                )
            ids = Ids.of_table(qualified(members.nodes, members.column, (id_column,)), id_column)
            edge_table.use(qualified(table, column, edge_table.ends))
        ids = Ids.mentioned_in(edge_table.mentions, table.name) if ids is None else ids
        return edge_table, ids, restarts

    def _split_column(self, table: Table, labels: list[int]) -> int | None:
        if self.split_column is not None:
            return table.find("split_column", self.split_column)
        keys = [*self.ignore, *self.categorical]
        others = list(_named_in(table, keys).values())
        if self.graph_id is None:  # a position counts in the node table
            others += [table.find("ignore", key) for key in keys if is_position(key)]
        column = table.known_as(["split"]) if labels else None
        return None if column in (*labels, *others) else column

    def _taken_with_graphs(self, members: Membership, targets: list[int]) -> list[int]:
        """The node table's columns that are no features. It notes the graphs' unused ones."""
        table, copies = members.table, members.copies(targets)
        used = {members.key, *targets, *_named_in(table, self.ignore).values()}
        if unused := [name for i, name in enumerate(table.names) if name and i not in used]:
            self.notes.append(f"{table.name}: {listed(unused)}: not used")
        if copies and self.given is None:
            names = listed([members.nodes.names[index] for index in copies])
            self.notes.append(f"{members.nodes.name}: {names}: left out, as in {table.name} too")
        return [members.column, *copies]

    def _plan(
        self, table: Table, taken: set[int], edges: _edges.EdgeTable, members: Membership | None
    ) -> Schema:
        keys = () if self.edge_features is None and members is None else self.edge_features
        others = [edges.table] * (keys is None or len(keys) > 0)
        categorical = _find_all(table, "categorical", self.categorical, others)
        others += [] if members is None else [members.table]
        taken = taken | _find_all(table, "ignore", self.ignore, others)
        columns = [index for index in range(len(table.names)) if index not in taken]
        if unnamed := [
            index for index in columns if plain(table.names[index]) in ("", "unnamed:0")
        ]:
            self.notes.append(f"{table.name}: column {unnamed[0]} has no name, and was left out")
        columns = [index for index in columns if index not in unnamed]
        plans = plan_columns(table, columns, categorical, self.notes)
        named = (_named_in(edges.table, x).values() for x in (self.categorical, self.ignore))
        edge_plans = edges.plan(keys, *named)
        return Schema(
            tuple(plans),
            directed=bool(self.directed),
            weighted=edges.weight is not None,
            chosen=self.chosen,
            graph_id=self.graph_id,
            edge_columns=edge_plans,
        )

    def _labels(self, table: Table, columns: list[int], of: str) -> tuple[np.ndarray, Any]:
        if self.regression:
            return read_values(table, columns, self.unlabelled)
        labels, names = read_labels(
            table, columns, self.label_separator, self.unlabelled, self.notes
        )
        if labels.ndim == 1 and (value := fractional(names)) is not None:
            advice = f"to predict numbers, set {option('regression')}"
            if of == "graphs":
                row = np.argmax(labels == names.index(value))
                table.refuse(row, f"the label {value!r} is no class; {advice}")
            self.notes.append(f"{table.name}: labels such as {value!r} are classes; {advice}")
        return labels, names

    def _masks(
        self, table: Table, column: int | None, classes: np.ndarray, of: str
    ) -> _splits.Masks:
        if column is not None:
            return read_split(table, column, classes >= 0, self.notes, of)
        shares = _splits.FRACTIONS if of == "nodes" else _splits.GRAPH_FRACTIONS
        return _splits.stratified(classes, shares)

    def _features(
        self, table: Table, file: FeatureFile | None, ids: Ids, schema: Schema
    ) -> tuple[Any, Schema]:
        own = encode_columns(table, schema.columns, self.notes)
        if self.given is not None and (file is None) == bool(
            schema.file_width or schema.file_columns
        ):
            had = "a" if file is None else "no"
            raise ValueError(f"the model was trained with {had} file of {option('features')}")
        if file is None:
            return own, schema
        more, schema = file.encode(ids, schema, fitting=self.given is None)
        if scipy.sparse.issparse(more):
            return scipy.sparse.hstack(
                [scipy.sparse.csr_array(own), more], "csr", np.float32
            ), schema
        return np.hstack([own, more], dtype=np.float32, casting="unsafe"), schema


def _with_nodes_of(file: FeatureFile | None, ids: Ids) -> Ids:
    """Without a node table, a features file may still know of nodes that no edge names."""
    if file is not None and file.array is not None:
        if ids.whole is None:
            raise ValueError(f"the rows of {file.name} need a node table, or ids that count from 0")
        counted = pa.chunked_array([np.arange(file.array.shape[0])]).cast(pa.string())
        return Ids(counted, f"{file.name}, whose rows are the nodes from 0 up")
    if file is not None:
        ids = Ids.mentioned_in(list(map(Mentions, [ids.texts, *file.mentions()])), ids.origin)
    if len(ids) == 0:
        raise ValueError(f"{ids.origin} has no edges, and there is no node table")
    return ids


def _with_index(frame: Any) -> Any:
    """A frame's index holds the ids if it has a name, or if no column is named as they would be."""
    has_column = any(plain(name) in ID_NAMES for name in frame.columns)
    if frame.index.name is not None and frame.index.name not in frame.columns:
        return frame.reset_index()
    counts_rows = frame.index.equals(type(frame)(index=range(len(frame))).index)
    return frame if has_column or counts_rows else frame.reset_index(names="id")


def _frame(argument: str, source: Any) -> Any:
    """`source` with its ids in a column, if it is a frame; and else None."""
    if not hasattr(source, "iloc"):
        return None
    indexed = argument == "nodes" or (argument == "graphs" and source.index.name is not None)
    return _with_index(source) if indexed else source


def _own_ids(frame: Any, column: int, ids: Ids) -> tuple:
    """A frame's own ids, in place of their text."""
    return tuple(ids.texts.to_pylist() if frame is None else frame.iloc[:, column].tolist())


def _header_with(*keys: Key | None) -> HeaderRule:
    named = {plain(key) for key in keys if key is not None and not is_position(key)}
    return HeaderRule(lambda row: bool(named & set(map(plain, row))))


def _named_in(table: Table, keys: Sequence[Key]) -> dict[Key, int]:
    found = {key: table.known_as([plain(key)]) for key in keys if not is_position(key)}
    return {key: index for key, index in found.items() if index is not None}


def _find_all(table: Table, argument: str, keys: Sequence[Key], others: list[Table]) -> set[int]:
    """The columns of `table` for all keys but those that name only another table's column."""
    elsewhere = {key for other in others for key in _named_in(other, keys)}
    elsewhere -= set(_named_in(table, keys))
    return {table.find(argument, key) for key in keys if key not in elsewhere}


def _refuse_totals(table: Table, ids: Ids, ends: list[np.ndarray]) -> None:
    last = ids.texts[-1].as_py()
    if plain(last) in _TOTALS and not any((end == len(ids) - 1).any() for end in ends):
        table.refuse(
            len(ids) - 1,
            f"{last!r} has no edge and seems to be a row of totals; remove it, "
            "or move it up if it is a node",
        )
