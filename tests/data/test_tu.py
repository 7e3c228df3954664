"""The TU format."""

import dataclasses
import shutil
import zipfile

import jraph
import numpy as np
import pytest

from gnnjax import convert, data
from tests.support import assert_close

TOY = {  # the nodes of the two graphs are interleaved
    "A": "2, 4\n1, 3\n3, 1\n",
    "graph_indicator": "1\n2\n1\n2\n2\n",
    "graph_labels": "1\n-1\n",
    "node_labels": "10\n2\n2\n5\n10\n",
    "node_attributes": "0.5, 1\n1.5, 2\n2.5, 3\n3.5, 4\n4.5, 5\n",
    "edge_labels": "1\n0\n0\n",
    "edge_attributes": "7.125\n8\n9\n",
}


@pytest.fixture
def toy(tmp_path):
    def write(**changes):
        shutil.rmtree(folder := tmp_path / "toy" / "raw", ignore_errors=True)
        folder.mkdir(parents=True)
        for part, text in (TOY | changes).items():
            if text is not None:
                (folder / f"T_{part}.txt").write_text(text)
        return folder.parent

    return write


def test_every_part_from_a_folder_or_a_zip(toy, tmp_path):
    packed = shutil.make_archive(tmp_path / "packed", "zip", folder := toy())
    with zipfile.ZipFile(packed, "a") as archive:
        archive.writestr("__MACOSX/raw/._T_graph_indicator.txt", "")
    for path in (folder, folder / "raw", packed):
        found = data.read_tu(path)
        first, second = jraph.unbatch_np(found.graph)
        assert first.nodes.tolist() == [[0, 0, 1, 0.5, 1], [1, 0, 0, 2.5, 3]]
        assert (first.senders.tolist(), first.edges.tolist()) == ([0, 1], [[1, 0, 8], [1, 0, 9]])
        assert (second.receivers.tolist(), second.edges.tolist()) == ([1], [[0, 1, 7.125]])
        assert (found.of, found.class_names, found.labels.tolist()) == ("graphs", (-1, 1), [1, 0])
    with pytest.raises(ValueError, match="unpacks to more than the limit"):
        data.read_tu(data.File(packed, max_bytes=50))


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_other_separators(toy, separator):
    expected = data.read_tu(toy()).graph
    changed = {part: text.replace(", ", separator) for part, text in TOY.items()}
    assert_close(data.read_tu(toy(**changed)).graph, expected, 0)


def test_targets_integer_types_and_degrees(toy):
    found = data.read_tu(toy(graph_labels=None, graph_attributes="0.1, 2\nnan, 3\n"))
    assert found.regression
    np.testing.assert_array_equal(found.labels, [[0.1, 2], [np.nan, 3]])
    found = data.read_tu(toy(node_attributes=None), one_hot=False)
    assert found.graph.nodes.tolist() == [10, 2, 2, 5, 10]
    with pytest.raises(ValueError, match="line 2: the model has never seen the node type 3"):
        data.read_tu(toy(node_labels="2\n3\n2\n2\n2\n"), schema=found.schema)
    found = data.read_tu(toy(node_attributes=None, node_labels=None))
    assert_close(np.expm1(found.graph.nodes[:, 1]), np.array([1, 1, 0, 1, 0]))


def test_a_schema_keeps_the_columns(toy):
    schema = data.read_tu(toy(), node_attributes=False).schema
    found = data.read_tu(toy(node_labels="5\n5\n6\n5\n5\n"), schema=schema)
    assert found.graph.nodes[:2].tolist() == [[0, 1, 0], [0, 0, 0]]
    assert "'6' in 'node_labels 0': not among the schema's categories" in found.notes[0]
    with pytest.raises(ValueError, match="features need 'edge_labels 0'"):
        data.read_tu(toy(edge_labels=None), schema=schema)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"A": "2, 4\n1, 2\n3, 1\n"}, "T_A.txt, line 2: the edge joins two graphs"),
        ({"A": "2, 4\n0, 2\n3, 1\n"}, "line 2: '0' is not a node's number from 1 to 5"),
        ({"A": None}, "lacks T_A.txt"),
        ({"graph_indicator": None}, "must hold one TU data set"),
        ({"graph_labels": "1\n"}, "T_graph_labels.txt has 1 rows, but there are 2 graphs"),
        ({"edge_attributes": "1\nx\ny\n"}, "T_edge_attributes.txt, line 2: 'x'"),
    ],
)
def test_faults_are_named(toy, change, cause):
    with pytest.raises(ValueError, match=cause):
        data.read_tu(toy(**change))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("mutag", [188, 3371, 3721, 7, 2]),
        ("proteins", [1113, 43471, 81044, 3, 2]),
        ("nci1", [4110, 122747, 132753, 37, 2]),
    ],
)
def test_named_data_sets(real_data, name, counts):
    real_data("tu")
    found = data.describe(data.load(name))
    assert [found[key] for key in ("graphs", "nodes", "pairs", "features", "classes")] == counts
    assert found["train"] + found["val"] + found["test"] == counts[0]


def test_folds_are_stratified_and_cover_each_graph_once(real_data):
    real_data("tu")
    folds = [data.load("mutag", split=r) for r in range(data.count_splits("mutag"))]
    assert (sum(fold.test_mask for fold in folds) == 1).all()
    for fold in folds:
        assert (1 * fold.train_mask + fold.val_mask + fold.test_mask == 1).all()
        for mask, sizes in ((fold.test_mask, [6.3, 12.5]), (fold.val_mask, [5.7, 11.2])):
            assert (abs(np.bincount(fold.labels[mask]) - sizes) < 1).all()


def test_against_pygs_reader(real_data, tmp_path):
    datasets = pytest.importorskip("torch_geometric.datasets")
    with zipfile.ZipFile(real_data("tu/data/MUTAG.zip")) as archive:
        archive.extractall(tmp_path / "MUTAG")
    (tmp_path / "MUTAG/MUTAG").rename(tmp_path / "MUTAG/raw")
    both = data.load("mutag"), convert.from_pyg(datasets.TUDataset(tmp_path, "MUTAG"))

    def arrays(each):
        graph = each.graph
        order = np.lexsort((graph.senders, graph.receivers))
        edges = [x[order] for x in (graph.senders, graph.receivers, graph.edges)]
        return [each.labels, graph.nodes, graph.n_node, graph.n_edge, *edges]

    assert_close(*map(arrays, both), 0)


def test_repeated_edges_count_once_except_for_an_earlier_run(toy):
    twice = {part: 2 * TOY[part] for part in ("A", "edge_labels", "edge_attributes")}
    expected = data.read_tu(toy())
    assert_close(data.read_tu(toy(**twice)).graph, expected.graph, 0)
    earlier = dataclasses.replace(expected.schema, earlier_rules=True)
    assert data.read_tu(toy(**twice), schema=earlier).graph.n_edge.tolist() == [4, 2]


def test_an_empty_graph_and_fractions_as_labels(toy):
    found = data.read_tu(toy(graph_indicator="1\n3\n1\n3\n3\n", graph_labels="0.5\n2\n3\n"))
    assert (found.graph.n_node.tolist(), found.regression) == ([2, 0, 3], True)
    assert data.read_tu(toy(), regression=True).labels.tolist() == [1, -1]


def test_a_gap_gets_the_mean_of_the_training_graphs(toy):
    values = "".join(f"{x}\n" for x in ["nan", *range(1, 40)])
    lone = {"A": "1, 1\n", "graph_indicator": "".join(f"{i}\n" for i in range(1, 41))}
    none = dict.fromkeys(["node_labels", "edge_labels", "edge_attributes"])
    folder = toy(**lone, **none, node_attributes=values, graph_labels="0\n1\n" * 20)
    first = data.read_tu(folder)
    for found in (first, data.read_tu(folder, split=3), data.split(first, seed=1)):
        mean = np.arange(1, 40)[found.train_mask[1:]].mean()
        assert_close([found.graph.nodes[0, 0], found.schema.columns[0].fill], [mean, mean])
