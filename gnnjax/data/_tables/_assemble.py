"""A data set from its tables."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from gnnjax.data import _splits
from gnnjax.data._dataset import Dataset, degree_features
from gnnjax.data._file import File, as_file, content_of, option
from gnnjax.data._schema import Schema
from gnnjax.data._tables import _edges
from gnnjax.data._tables._columns import encode_columns, plan_columns
from gnnjax.data._tables._feature_file import ID_NAMES, FeatureFile
from gnnjax.data._tables._ids import Ids, Mentions
from gnnjax.data._tables._labels import read_labels, read_split
from gnnjax.data._tables._parse import HeaderRule, parse
from gnnjax.data._tables._table import Key, Table, from_frame, is_position, plain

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
    notes: list[str] = dataclasses.field(default_factory=list)

    def read(self, edges: Any, nodes: Any, features: Any) -> Dataset:
        given = self.given
        if given is not None:
            pairs = zip(self.chosen, given.chosen, strict=True)
            self.chosen = tuple(earlier if now is None else now for now, earlier in pairs)
        node_table = None if nodes is None else self._table("nodes", nodes, self._node_rule())
        if node_table is None and (self.label or self.split_column is not None):
            raise ValueError(
                f"labels and splits are columns of the node table; give {option('nodes')}"
            )
        ids = None
        if node_table is not None:
            if len(node_table) == 0:
                raise ValueError(f"{node_table.name} has no nodes")
            ids = Ids.of_table(node_table, id_column := self._id_column(node_table))
        table = self._table("edges", edges, _edges.header_rule(ids, self.chosen[1:]))
        sender, receiver, weight = self.chosen[1:]
        weight = "none" if given is not None and not given.weighted else weight
        edge_table = _edges.EdgeTable(table, sender, receiver, weight, self.notes)
        if given is not None and given.weighted and edge_table.weight is None:
            raise ValueError(
                f"the model's edges had weights, and {table.name} has none; see {option('weight')}"
            )
        ids = Ids.mentioned_in(edge_table.mentions, table.name) if ids is None else ids
        file = (
            None
            if features is None
            else FeatureFile(as_file("features", features), ids, self.notes)
        )
        if node_table is None:
            ids = _with_nodes_of(file, ids)
            node_table, id_column = Table(table.name, ["id"], [ids.texts]), 0
        ends = edge_table.look_up(ids)
        last = ids.texts[-1].as_py()
        if plain(last) in _TOTALS and not any((end == len(ids) - 1).any() for end in ends):
            node_table.refuse(
                len(ids) - 1,
                f"{last!r} has no edge and seems to be a row of totals; remove it, "
                "or move it up if it is a node",
            )

        directed = (given or Schema()).directed if self.directed is None else self.directed
        schema = given or Schema(
            directed=directed, weighted=edge_table.weight is not None, chosen=self.chosen
        )
        label_columns = [node_table.find("label", key) for key in self.label]
        split_column = self._split_column(node_table, label_columns)
        if given is None:
            taken = {id_column, split_column, *label_columns}
            schema = dataclasses.replace(schema, columns=self._plan(node_table, taken))
        matrix, schema = self._features(node_table, file, ids, schema)
        graph, merged = edge_table.graph(matrix, ends, directed)
        if graph.nodes.shape[1] == 0:
            graph = graph._replace(nodes=degree_features(graph))
            self.notes.append("there are no features, so each node got 1 and log(1 + its degree)")

        labels, names = read_labels(
            node_table, label_columns, self.label_separator, self.unlabelled, self.notes
        )
        masks = _splits.stratified(labels)
        if split_column is not None:
            masks = read_split(node_table, split_column, _splits.labelled(labels), self.notes)
        node_ids = ids.texts.to_pylist()
        if nodes is not None and not isinstance(nodes, File | str | os.PathLike):
            node_ids, names = _as_in_frame(nodes, id_column, label_columns, labels, names)
        for note in self.notes:
            logging.getLogger("gnnjax").warning(note)
        about: dict[str, Any] = {
            "schema": schema,
            "notes": tuple(self.notes),
            "merged_edges": merged,
        }
        return Dataset(
            graph,
            labels,
            *masks,
            name=table.name,
            node_ids=tuple(node_ids),
            class_names=names,
            **about,
        )

    def _table(self, argument: str, source: Any, rule: HeaderRule) -> Table:
        if hasattr(source, "iloc"):
            return from_frame(argument, _with_index(source) if argument == "nodes" else source)
        file = as_file(argument, source)
        return parse(file, content_of(file), rule, self.notes, integers=argument == "edges")

    def _node_rule(self) -> HeaderRule:
        keys = [*self.label, self.chosen[0], self.split_column]
        keys += [column.name for column in (self.given or Schema()).columns[:1]]
        named = {plain(key) for key in keys if key is not None and not is_position(key)}
        return HeaderRule(lambda row: bool({*named, *ID_NAMES} & set(map(plain, row))))

    def _id_column(self, table: Table) -> int:
        if self.chosen[0] is not None:
            return table.find("node_id", self.chosen[0])
        return next((i for name in ID_NAMES if (i := table.known_as([name])) is not None), 0)

    def _split_column(self, table: Table, labels: list[int]) -> int | None:
        if self.split_column is not None:
            return table.find("split_column", self.split_column)
        others = [table.find("ignore", key) for key in (*self.ignore, *self.categorical)]
        column = table.known_as(["split"]) if labels else None
        return None if column in (*labels, *others) else column

    def _plan(self, table: Table, taken: set[int | None]) -> tuple:
        taken = taken | {table.find("ignore", key) for key in self.ignore}
        categorical = {table.find("categorical", key) for key in self.categorical}
        columns = [index for index in range(len(table.names)) if index not in taken]
        if unnamed := [
            index for index in columns if plain(table.names[index]) in ("", "unnamed:0")
        ]:
            self.notes.append(f"{table.name}: column {unnamed[0]} has no name, and was left out")
        return tuple(
            plan_columns(table, [i for i in columns if i not in unnamed], categorical, self.notes)
        )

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


def _as_in_frame(
    frame: Any, id_column: int, label_columns: list[int], labels: np.ndarray, names: tuple
) -> tuple[list, tuple]:
    """The frame's own ids and class names, in place of their text."""
    frame = _with_index(frame)
    if labels.ndim == 1 and label_columns:
        classes, rows = np.unique(labels, return_index=True)
        names = tuple(frame.iloc[rows[classes >= 0], label_columns[0]].tolist())
    return frame.iloc[:, id_column].tolist(), names
