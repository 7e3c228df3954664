"""Whole graphs and numbers to predict: from tables, from lists, from PyG and by flags."""

import argparse
import csv
import dataclasses
import json
from pathlib import Path
from types import SimpleNamespace

import jraph
import numpy as np
import pandas as pd
import pytest

import gnnjax
from gnnjax import convert, data
from gnnjax.cli import _sources
from gnnjax.cli._data_flags import add_data_flags
from gnnjax.data._schema import schema_from_json
from tests.support import assert_close, random_graph

TABLES = {
    "edges": "id,source,target,bond\n0,b,d,double\n1,a,c,single\n",
    "nodes": "id,mol,mass\na,x,1\nb,y,2\nc,x,3\nd,y,4\ne,z,5\n",
    "graphs": "mol,smiles,y,split\ny,CC,0.1,train\nx,CO,-2,val\nz,C,,test\n",
}
RESTARTING = {
    "edges": "mol,first,second,bond\ny,0,1,double\nx,0,1,single\n",
    "nodes": "mol,atom,mass\nx,0,1\ny,0,2\nx,1,3\ny,1,4\nz,0,5\n",
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(tables=None, **options):
        files = {name: text for name, text in (TABLES | (tables or {})).items() if text}
        for name, text in files.items():
            Path(f"{name}.csv").write_text(text)
        defaults = {"graph_id": "mol", "label": "y", "regression": True}
        return data.read(**{name: f"{name}.csv" for name in files}, **(defaults | options))

    return read


@pytest.mark.parametrize("tables", [TABLES, RESTARTING])
def test_three_tables(read, tables):
    found = read(tables)
    gnnjax.graph.check(graph := found.graph)
    assert (found.of, found.graph_ids, found.class_names) == ("graphs", ("y", "x", "z"), ("y",))
    assert found.node_ids in (tuple("bdace"), ("y/0", "y/1", "x/0", "x/1", "z/0"))
    assert graph.nodes.ravel().tolist() == [2, 4, 1, 3, 5]
    assert (graph.n_node.tolist(), graph.senders.tolist()) == ([2, 2, 1], [1, 0, 3, 2])
    assert graph.edges.tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]
    np.testing.assert_array_equal(found.labels, [0.1, -2, np.nan])
    assert [found.val_mask.tolist(), found.test_mask.any()] == [[False, True, False], False]
    assert "graphs.csv: 'smiles': not used" in found.notes
    counts = data.describe(found)
    assert [counts[key] for key in ("targets", "edge_features", "unlabelled")] == [1, 2, 1]


def test_new_graphs_are_read_by_the_schema(read):
    schema = schema_from_json(json.loads(json.dumps(dataclasses.asdict(read().schema))))
    assert schema == read().schema
    options = {"schema": schema, "graph_id": None, "label": None, "regression": False}
    found = read({"graphs": None, "edges": "source,target,bond\na,c,single\n"}, **options)
    assert (found.graph_ids, found.labels.tolist()) == (("x", "y", "z"), [-1, -1, -1])
    assert found.graph.edges.tolist() == [[0, 1], [0, 1]]
    assert read({"edges": "source,target,bond\n"}, **options).graph.edges.shape == (0, 2)


@pytest.mark.parametrize(
    ("tables", "options", "cause"),
    [
        ({"edges": "source,target\na,c\na,b\n"}, {}, "edges.csv, line 3: .*two graphs.*'b' of 'y'"),
        ({"edges": "source,target,mol\na,c,y\n"}, {}, "line 2: .*said to be in the graph 'y'"),
        (
            {"edges": "source,target,b\na,c,s\nc,a,d\n"},
            {},
            "line 3: .*different features .* line 2",
        ),
        ({"graphs": "mol,y\nx,1\nz,2\n"}, {}, "nodes.csv, line 3: the graph 'y' is not in graphs"),
        ({"graphs": "mol,y\nx,1\ny,2\nx,3\n"}, {}, "line 4: the graph id 'x' repeats .* line 2"),
        ({"graphs": "mol,y\nx,1\ny,2\nz,3\nw,4\n"}, {}, "line 5: the graph 'w' has no nodes"),
        ({"graphs": "mol,y\nx,1\ny,high\nz,3\n"}, {}, "line 3: 'high' in column 'y' is not a num"),
        ({"nodes": "id,mol\na,x\nb,\n"}, {}, "line 3: column 'mol' has no graph id"),
        ({"nodes": RESTARTING["nodes"]}, {}, "repeat between graphs, so edges.csv needs .*'mol'"),
        ({}, {"regression": False}, "line 2: the label '0.1' is not a class; .*--regression"),
        ({}, {"graph_id": None}, "--graph-id"),
        ({"graphs": None}, {}, "columns of the graph table"),
    ],
)
def test_faults_in_the_tables_are_named(read, tables, options, cause):
    with pytest.raises(ValueError, match=cause):
        read(tables, **options)


def test_which_columns_are_features(read):
    edges = {"edges": "source,target,weight,order\na,c,0.5,2\nb,d,3,1\n"}
    assert read(edges).graph.edges[0].tolist() == [3, 1]
    assert read(edges, categorical="order", weight="none").graph.edges[0].tolist() == [1, 0]
    for options in ({"ignore": ["order", "smiles"]}, {"edge_features": "none"}):
        assert read(edges, **options).graph.edges.tolist() == [3, 3, 0.5, 0.5]
    of_nodes = {"tables": {"graphs": None}, "graph_id": None, "label": None}
    assert read(**of_nodes).graph.edges is None
    assert read(**of_nodes, edge_features=["bond"]).graph.edges.shape == (4, 2)
    leaking = "id,mol,mass,y\na,x,1,-2\nb,y,2,0.1\nc,x,3,-2\nd,y,4,0.1\ne,z,5,\n"
    assert read({"nodes": leaking}).graph.nodes.shape == (5, 1)


def test_frames_keep_their_ids_and_sparse_features_their_rows(tmp_path):
    (tmp_path / "f.json").write_text('{"7": [0], "8": [1], "9": [2]}')
    found = data.read(
        pd.DataFrame({"source": [7], "target": [9]}),
        pd.DataFrame({"id": [7, 8, 9], "g": [1, 2, 1]}),
        graphs=pd.DataFrame({"g": [2, 1], "y": [True, False]}).set_index("g"),
        features=tmp_path / "f.json",
        graph_id="g",
        label="y",
    )
    assert (found.graph_ids, found.node_ids) == ((2, 1), (8, 7, 9))
    assert [found.class_names[label] for label in found.labels] == [True, False]
    assert found.graph.nodes.columns.tolist() == [1, 0, 2]


def test_several_targets_of_nodes(read):
    nodes = "id;u;v\na;1,1;-9\nb;;\nc;-3;4\nd;NA;2\n"
    options = {"graph_id": None, "label": ["u", "v"], "unlabelled": ["-9"]}
    found = read({"graphs": None, "nodes": nodes}, **options)
    expected = [[1.1, np.nan], [np.nan, np.nan], [-3, 4], [np.nan, 2]]
    np.testing.assert_array_equal(found.labels, expected)
    again = data.split(found, seed=1)
    assert (again.train_mask | again.val_mask | again.test_mask).tolist() == [1, 0, 1, 1]
    back = data.read(*convert.to_pandas(found), label=["label_0", "label_1"], regression=True)
    np.testing.assert_array_equal(back.labels, expected)
    back = convert.from_pyg(SimpleNamespace(**convert.to_pyg(found)), regression=True)
    np.testing.assert_allclose(back.labels, expected, 1e-6)
    assert convert.to_networkx(found).nodes["c"]["label"] == [-3, 4]


def test_esol_and_chameleons_visits(real_data):
    bonds, atoms, graphs = (real_data(f"esol/{x}.csv") for x in ("bonds", "atoms", "molecules"))
    options = {"graph_id": "molecule", "label": "log_solubility", "regression": True}
    found = data.describe(esol := data.read(bonds, atoms, graphs=graphs, **options))
    keys = ("graphs", "nodes", "pairs", "edge_features", "train", "test")
    assert [found[key] for key in keys] == [1128, 14991, 15428, 4, 902, 113]
    assert esol.labels.tolist() == [float(r[1]) for r in list(csv.reader(graphs.open()))[1:]]
    assert (esol.graph.n_edge == 0).sum() == 1

    root = real_data("musae/input")
    files = root / "edges/chameleon_edges.csv", root / "target/chameleon_target.csv"
    features = root / "features/chameleon.json"
    found = data.describe(x := data.read(*files, features=features, label=1, regression=True))
    assert [found[key] for key in ("nodes", "pairs", "features")] == [2277, 31371, 3132]
    assert (x.labels.min(), x.labels.max(), x.labels.dtype) == (15, 508957, np.float64)


def test_pairs_keep_their_order_and_repeats(read):
    found, file = read(), Path("pairs.csv")
    file.write_text("target,source\na,e\nb,b\na,e\n")
    assert data.read_pairs(file, found).tolist() == [[4, 2], [0, 0], [4, 2]]
    numbered = dataclasses.replace(found, node_ids=None)
    assert data.read_pairs(pd.DataFrame({"u": [3], "v": [1]}), numbered).tolist() == [[3, 1]]
    file.write_text("a b\nc q\n")
    with pytest.raises(ValueError, match=r"pairs\.csv, line 2: the node 'q' is not in the data"):
        data.read_pairs(file, found)


def typed(n):
    graph = random_graph(n, n, 2 * n)
    return graph._replace(nodes=np.arange(n), edges=graph.senders % 3, globals=np.full((1, 2), n))


GRAPHS, CLASSES = [typed(n) for n in range(3, 23)], np.arange(20) % 2


def test_a_list_of_graphs():
    found = data.from_graphs(GRAPHS, CLASSES)
    assert_close(found.graph, jraph.batch_np(GRAPHS), 0)
    assert found.graph.nodes.dtype.kind == found.graph.edges.dtype.kind == "i"
    assert_close(data.from_graphs(jraph.batch_np(GRAPHS), CLASSES), found, 0)
    assert np.bincount(CLASSES[found.test_mask]).tolist() == [1, 1]
    assert data.describe(found)["class_sizes"] == {"0": 10, "1": 10}
    with pytest.raises(ValueError, match=r"test set would be empty.* 4 labelled graphs"):
        data.split(data.from_graphs(GRAPHS[:4], CLASSES[:4]))


@pytest.mark.parametrize(
    ("change", "labels", "cause"),
    [
        ({"senders": np.full(8, 9)}, None, r"graph 1: senders\[0\] is out of range"),
        ({"nodes": np.ones((4, 2))}, None, r"nodes of graph 1 are floats \[rows, 2\]"),
        ({"edges": None}, None, "edges of graph 1 are None"),
        ({"globals": np.ones(2)}, None, "graph 1: its globals"),
        ({}, [0, 0.5], r"labels\[1\] has 0.5.*regression=True"),
        ({}, [1, -1], "-1 marks a missing label"),
        ({}, [0], "a row for each of the 2 graphs"),
    ],
)
def test_faults_in_a_list_are_named(change, labels, cause):
    with pytest.raises(ValueError, match=cause):
        data.from_graphs([GRAPHS[0], GRAPHS[1]._replace(**change)], labels)


def as_pyg(graph, y):
    ends = np.stack([graph.senders, graph.receivers]).astype(np.int64)
    return {"x": graph.nodes, "edge_index": ends, "edge_attr": graph.edges, "y": np.asarray(y)}


def test_stand_ins_for_pygs_lists_and_batches():
    expected = data.from_graphs([graph._replace(globals=None) for graph in GRAPHS], CLASSES)
    items = [SimpleNamespace(**as_pyg(g, [y])) for g, y in zip(GRAPHS, CLASSES, strict=True)]
    for source in (items, SimpleNamespace(**convert.to_pyg(expected))):
        assert_close(found := convert.from_pyg(source), expected, 0)
        assert found.graph.nodes.dtype.kind == found.graph.edges.dtype.kind == "i"
    found = convert.from_pyg([SimpleNamespace(**as_pyg(g, g.nodes % 2)) for g in GRAPHS])
    assert (found.of, len(found.graph.n_node), len(found.labels)) == ("nodes", 20, 250)
    items[3].y = None
    with pytest.raises(ValueError, match="graph 3 has no y"):
        convert.from_pyg(items)


@pytest.mark.parametrize("shape", [(1, 2), (2,)])
def test_pygs_own_lists_and_batches(shape):
    pyg, torch = pytest.importorskip("torch_geometric.data"), pytest.importorskip("torch")
    arrays = [as_pyg(graph, np.full(shape, graph.n_node / 2)) for graph in GRAPHS]
    items = [pyg.Data(**{k: torch.tensor(v) for k, v in each.items()}) for each in arrays]
    for item in items:
        item.num_nodes, item.x = len(item.x), None
    graphs = [graph._replace(nodes=None, globals=None) for graph in GRAPHS]
    expected = data.from_graphs(graphs, [each["y"].ravel() for each in arrays], regression=True)
    for source in (items, pyg.Batch.from_data_list(items)):
        assert_close(convert.from_pyg(source, regression=True), expected, 0)


def flags(*words):
    add_data_flags(parser := argparse.ArgumentParser())
    parser.add_argument("--out")
    parser.add_argument("--pairs")
    return parser.parse_args(list(map(str, words)))


def test_flags_for_tables_and_links(read):
    files = [word for name in TABLES for word in (f"--{name}", f"{name}.csv")]
    files += ["--graph-id", "mol", "--label", "y", "--regression"]
    assert read().graph_ids == _sources.load(flags(*files))[0].graph_ids
    with pytest.raises(ValueError, match=r"would overwrite graphs\.csv"):
        _sources.check_output(flags(*files, "--out", "graphs.csv"))
    found = _sources.load(flags("generated", "--task", "links", "--fractions", 0.5, 0.2, 0.3), 2)
    assert_close(found[1], data.split_links(data.generate(), fractions=(0.5, 0.2, 0.3), seed=1), 0)
    Path("pairs.csv").write_text("5:1\n")
    arguments = flags("--pairs", "pairs.csv", "--separator", "pairs=:")
    assert _sources.pairs(arguments, *_sources.load(arguments)).tolist() == [[5, 1]]
    for words, cause in [
        (["generated", "--task", "graphs"], "does not fit generated"),
        (["generated", "--regression"], "generated has classes"),
        (["--graph-id", "mol"], "needs --edges"),
    ]:
        with pytest.raises(ValueError, match=cause):
            _sources.load(flags(*words))


def test_flags_for_tu_data(real_data):
    path = real_data("tu/data/MUTAG.zip")
    runs = _sources.load(flags(path), 12)
    assert (runs[11].test_mask == data.load("mutag", split=1).test_mask).all()
    first, second = _sources.load(flags("mutag", "--random-splits"), 2)
    assert first.train_mask.sum() == 150
    assert (first.train_mask != second.train_mask).any()
    schema = data.read_tu(path, one_hot=False).schema
    for name in ("mutag", path):
        assert _sources.load(flags(name), schema=schema)[0].graph.nodes.ndim == 1
