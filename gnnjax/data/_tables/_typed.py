"""A data set with several types of node, from a table for each relation and any for each type."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from gnnjax._arrays import check_choice
from gnnjax.data._dataset import Dataset
from gnnjax.data._file import as_file, listed, option, report
from gnnjax.data._relations import from_relations, with_split_of
from gnnjax.data._schema import Schema
from gnnjax.data._splits import strata, stratified
from gnnjax.data._tables._assemble import Reader, check_ids, own_ids, with_nodes_of
from gnnjax.data._tables._columns import plan_columns
from gnnjax.data._tables._edges import EdgeTable, header_rule
from gnnjax.data._tables._feature_file import FeatureFile
from gnnjax.data._tables._formats import open_table
from gnnjax.data._tables._ids import Ids, Mentions
from gnnjax.data._tables._kinds import type_in, types_in
from gnnjax.data._tables._parse import HeaderRule
from gnnjax.data._tables._roles import id_column, is_row_name, likely_id
from gnnjax.data._tables._split import find_split, read_split
from gnnjax.data._tables._table import Key, Table, is_position, plain
from gnnjax.data._types import Relation

Tables = Mapping[Relation, EdgeTable]


class TypedReader(Reader):
    """Reads each type's tables as `Reader` does a graph's."""

    def read_typed(self, edges: list, nodes: Any, features: Any, types: list) -> Dataset:
        self._settle_options(None)
        nodes, features = (_by_type(*x) for x in (("nodes", nodes), ("features", features)))
        if self.graph_id is not None or self.edge_features:
            raise ValueError(f"{option('graph_id')} and {option('edge_features')} take no types")
        saved = dict(self.given.types if self.given else ())
        tables = self._relations(edges, types, [*nodes, *features, *saved])
        names = [*dict.fromkeys(name for relation in tables for name in relation[::2])]
        for name in (*nodes, *features):
            check_choice("node type", name, names)
        of_nodes = {
            name: self._node_table(x, name, f"{name}id", *self.label) for name, x in nodes.items()
        }
        labelled = self._labelled(of_nodes)

        ids, blocks, schemas, reading = {}, {}, {}, []
        for name in names:
            label = self.label if name == labelled else ()
            own = dataclasses.replace(self, given=saved.get(name), label=label, split_column=None)
            table, ids[name], file = own._nodes(
                name, tables, of_nodes.get(name), features.get(name)
            )
            of_nodes[name], schema = table, own.given or Schema(plan_columns(table))
            blocks[name], schemas[name] = own._features(table, file, ids[name], schema)
            reading += file.reading() if file else []
        for argument, key in self.asked:
            if key not in self.found:
                raise ValueError(f"no table has the column {key!r} for {argument}")

        directed = bool(
            getattr(self.given, "directed", 0) if self.directed is None else self.directed
        )
        pairs, weights, inputs = self._edges(tables, ids, of_nodes, directed)
        labels, class_names = {}, None
        if labelled is not None:
            columns = [of_nodes[labelled].find("label", key) for key in self.label]
            labels[labelled], class_names = self._labels(of_nodes[labelled], columns, "nodes")
        dataset = from_relations(
            blocks,
            pairs,
            labels=labels,
            regression=self.regression,
            node_ids={name: own_ids(of_nodes[name], "node id") for name in names},
            weights=weights,
            inputs=inputs,
            directed=directed,
        )
        if labelled is not None and dataset.types is not None:
            classes, rows = strata(labels[labelled], self.regression), dataset.types.rows(labelled)
            masks = read_split(of_nodes[labelled], classes >= 0, "nodes") or stratified(classes)
            dataset = with_split_of(dataset, rows, masks)
        reading += [line for name in nodes for line in of_nodes[name].reading()]
        for (first, _, second), each in tables.items():
            reading += [*each.reading(directed), f"{each.table.name}: types: {first}, {second}"]
        schema = Schema(
            directed=directed,
            weighted=bool(weights),
            chosen=self.chosen,
            types=tuple(schemas.items()),
            relations=(*tables,),
        )
        return dataclasses.replace(
            dataset,
            name=next(iter(tables.values())).table.name,
            class_names=class_names,
            schema=self.given or schema,
            **report(dict.fromkeys(self.notes), dict.fromkeys(reading)),
        )

    def _relations(self, edges: list, types: list, known: list[str]) -> Tables:
        """In the order of a given schema, and with its names."""
        saved = list(self.given.relations if self.given else ())
        if (types and len(types) != len(edges)) or any(len(each) != 2 for each in types):
            raise ValueError(
                f"{option('types')} needs two names, as in user,item, for each table of edges"
            )
        if saved and len(saved) != len(edges):
            raise ValueError(f"the model was trained on {len(saved)} tables of edges: {saved}")
        known, found = [*known, *(name for each in types for name in each)], dict[Any, EdgeTable]()
        for index, source in enumerate(edges):
            stated = list(types[index]) if types else None
            each = self._typed_table(source, stated, known)
            headers = [each.table.names[column] for column in each.ends]
            said = types_in(headers, known) if each.table.has_header else None
            if stated and said == stated[::-1] != stated:
                raise ValueError(
                    f"{each.table.name}: its ends are {listed(headers)}, so {option('types')} "
                    f"{','.join(stated)} has them swapped"
                )
            if not (ends := stated or said or (saved and saved[0][::2])):
                raise ValueError(
                    f"{each.table.name}: no header says what its ends are; set {option('types')}"
                )
            name = re.sub(r"\W.*", "", PurePath(each.table.name).name) or "to"
            relation = (ends[0], name + f"_{index}" * ((ends[0], name, ends[1]) in found), ends[1])
            if self.given:
                fitting = [x for x in saved if {*x[::2]} == {*ends}]
                if not fitting:
                    raise ValueError(f"{each.table.name} joins {listed(ends)}, unlike {saved}")
                saved.remove(relation := min(fitting, key=lambda x: x[1] != name))
                each.ends = each.ends if relation[0] == ends[0] else each.ends[::-1]
            found[relation], known = each, [*known, *ends]
        for role, key in (("time", self.time), ("weight", self.chosen[3])):
            if key not in (None, "none") and not any(x.table.having(role) for x in found.values()):
                raise ValueError(f"no table of edges has the column {key!r} for {option(role)}")
        return {x: found[x] for x in self.given.relations} if self.given else found

    def _typed_table(self, source: Any, stated: list[str] | None, known: list[str]) -> EdgeTable:
        sender, receiver, weight = self.chosen[1:]
        usual = header_rule(None, self.chosen[1:3]).names

        def is_header(row: list[str]) -> bool:
            named = sum(type_in(cell, known) is not None for cell in row[:64])
            return named >= (1 if stated is None else 2) or usual(row)

        table = open_table("edges", source, HeaderRule(is_header), self.notes)
        keys = (self.time, weight, self.split_column)
        time, weight, split = (key if _has(table, key) else None for key in keys)
        weight = (
            "none"
            if self.chosen[3] == "none" or (self.given and not self.given.weighted)
            else weight
        )
        named = [i for i, name in enumerate(table.names) if type_in(name, stated or known)]
        if sender is None and table.has_header and len(named) in (1, 2):
            # An end whose type nothing else names lies beside the other.
            free = [i for i in range(len(table.names)) if not is_row_name(table, i)][:2]
            ends = named if len(named) == 2 else free if named[0] in free else []
            sender, receiver = ends if len(ends) == 2 else (None, None)
        each = EdgeTable(table, None, sender, receiver, weight, time, split)
        self._ask(table)
        return each

    def _labelled(self, tables: Mapping[str, Table]) -> str | None:
        """The type whose table has the labels. It marks their columns."""
        if not self.label:
            return None
        name, equals, _ = str(self.label[0]).partition("=")
        if equals and not any(_has(table, self.label[0]) for table in tables.values()):
            check_choice("type with a node table", name, tables)
            self.label = [str(key).removeprefix(f"{name}=") for key in self.label]
            tables = {name: tables[name]}
        having = [name for name, table in tables.items() if _has(table, self.label[0])]
        if len(having) != 1:
            raise ValueError(
                f"the label {self.label[0]!r} must be a column of one type's node table, as "
                f"TYPE=COLUMN can say; of the types {[*tables]}, {listed(having) or 'none'} have it"
            )
        self._mark_targets(tables[having[0]])
        return having[0]

    def _nodes(
        self, name: str, tables: Tables, table: Table | None, features: Any
    ) -> tuple[Table, Ids, FeatureFile | None]:
        """One type's table, which the edges make if it has none; its ids; its file of features."""
        columns = [
            (each.table, column)
            for relation, each in tables.items()
            for column, kind in zip(each.ends, relation[::2], strict=True)
            if kind == name
        ]
        if table is None:
            mentions = [Mentions.of_table(*each) for each in columns]
            ids = Ids.mentioned_in(mentions, columns[0][0].name)
        else:
            self._marked(table)
            named = [i for i in table.having(None) if type_in(table.names[i], [name])]
            if _has(table, key := self.chosen[0]) and key is not None:
                named = [table.find("node_id", key)]
            elif len(named) != 1 or table.known_as(["id"]) is not None:
                wanted = set().union(*(edges.sample(column) for edges, column in columns))
                found = id_column(table, wanted, f"set {option('node_id')}")
                named = [likely_id(table) if found is None else found]
            table.roles[named[0]] = "node id"
            find_split(table, bool(self.label))
            ids = Ids.of_table(table, named[0])
        file = None
        if features is not None:
            file = FeatureFile(as_file("features", features), ids, table is None, self.notes)
            self._ask(file.table)
        if table is None:
            ids = with_nodes_of(file, ids)
            table = Table(ids.origin, ["id"], [ids.texts], self.notes, roles={0: "node id"})
        return table, ids, file

    def _edges(
        self, tables: Tables, ids: Mapping[str, Ids], of_nodes: Mapping[str, Table], directed: bool
    ) -> tuple[dict, dict, dict]:
        """The `edges`, the `weights` and the `inputs` of `from_relations`."""
        pairs, weights, inputs = {}, dict[Relation, Any](), dict[str, dict]()
        for relation, each in tables.items():
            first, second = (ids[name] for name in relation[::2])
            ends = _looked_up(each, first, second)
            # The second type's nodes follow the first's, so that rows merge as in any graph.
            offset = len(first) * (first is not second)
            ends[1], nothing = ends[1] + offset, np.zeros((offset + len(second), 0), np.float32)
            graph = each.graph(nothing, ends, directed, ())[0]
            forward = graph.receivers >= offset
            pairs[relation] = graph.senders[forward], graph.receivers[forward] - offset
            weights |= {} if graph.edges is None else {relation: graph.edges[forward]}
            for name, values in each.inputs(graph, ends, directed).items():
                inputs.setdefault(name, {})[relation] = values[forward]
        for name, table in of_nodes.items():
            ends = [x[end] for r, x in pairs.items() for end in (0, 1) if r[2 * end] == name]
            check_ids(table, ids[name], ends)
        return pairs, weights, inputs


def _looked_up(edges: EdgeTable, first: Ids, second: Ids) -> list[np.ndarray]:
    table, (a, b) = edges.table, edges.ends
    try:
        return [first.look_up(table, a), second.look_up(table, b)]
    except ValueError as error:
        for ids, own, other in ((first, a, b), (second, b, a)) if first is not second else ():
            if ids.share_of(table.sample(own)) < ids.share_of(table.sample(other)) == 1:
                raise ValueError(f"{error}; the table's ends may be swapped") from None
        raise


def _by_type(name: str, given: Any) -> Mapping[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise ValueError(
            f"with types, {option(name)} must say whose file each is: TYPE=FILE, or a dict"
        )
    return given or {}


def _has(table: Table, key: Key | None) -> bool:
    return key is not None and (is_position(key) or table.known_as([plain(key)]) is not None)
