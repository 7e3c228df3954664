"""KONECT and MovieLens files are read, and adjacency lists and OGB folders are refused by name."""

import gzip
from pathlib import Path

import pytest

from gnnjax import data
from gnnjax.data._file import FileBeforeLayouts
from tests.data.tables import edges_of, read_texts


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("formats", [{}, {"separator": "::"}])
def test_movielens_ratings(formats):
    text = "1::1::5::874965758\n1::2::3::876893171\n2::1::4::878542960\n"
    options = {"types": ("user", "movie"), "weight": 2, "time": 3, "directed": True}
    found = read_texts(text, formats=formats, **options)
    assert found.types.counts == (2, 2)
    assert found.inputs["edge_time"][:3].tolist() == [874965758, 876893171, 878542960]


def test_a_separator_of_several_marks_may_stand_in_quotes():
    found = read_texts('from||to\n"a||b"||c d\n', formats={"separator": "||"}, directed=True)
    assert edges_of(found) == [("a||b", "c d")]


@pytest.mark.parametrize("separator", " ,\t")
def test_two_colons_in_a_name_separate_nothing(separator):
    text = "Gene::1 Gene::2\nGene::2 Gene::1\n".replace(" ", separator)
    assert read_texts(text).node_ids == ("Gene::1", "Gene::2")


@pytest.mark.parametrize(
    "text",
    [
        "0 4 5 6 7\n1 5 6\n",
        "0,4,5,6,7\n1,5,6\n",
        "# made by networkx\n0 1 2 3\n1 2\n2\n3\n",
        "0 1 2\n1 2\n",
        "a b c d\nb c\nc d a\nd\n",
        "0: 1 2\n1: 0 2\n2: 0 1\n",
        "0\t4,5,6\n1\t5,6\n2\t7\n",
        'node,neighbours\n0,"[1, 2]"\n1,"[0]"\n2,"[0, 1]"\n',
    ],
)
def test_an_adjacency_list_is_refused_by_name(text):
    with pytest.raises(ValueError, match=r"adjacency list.*a row for each edge"):
        read_texts(text)


def test_an_ogb_folder_is_refused_with_advice_that_works():
    Path("ogbn/raw").mkdir(parents=True)
    Path("ogbn/raw/edge.csv.gz").write_bytes(gzip.compress(b"0,1\n1,2\n2,0\n"))
    Path("ogbn/raw/num-node-list.csv.gz").write_bytes(gzip.compress(b"3\n"))
    for folder in ("ogbn", "ogbn/raw"):
        with pytest.raises(ValueError, match=r"\(OGB\).*give ogbn.raw.edge.csv.gz as edges"):
            data.read(folder)
    assert data.read("ogbn/raw/edge.csv.gz").node_ids == ("0", "1", "2")


@pytest.mark.parametrize("kind", ["sym", "bip"])
@pytest.mark.parametrize(
    "weights", ["positive", "multiweighted", "multisigned", "multiposweighted"]
)
def test_konects_repeated_pairs_are_parallel_edges(kind, weights):
    found = read_texts(f"% {kind} {weights}\n1 2 5 100\n1 2 3 200\n2 3 1 300\n", time="time")
    edges = zip(found.graph.edges.tolist(), found.inputs["edge_time"].tolist(), strict=True)
    assert sorted(edges) == sorted([(5, 100), (3, 200), (1, 300)] * 2)


def test_konects_unused_time_is_pointed_out():
    assert any("--time" in note for note in read_texts("% sym positive\n1 2 1 100\n").notes)


def test_konects_size_line_counts_isolated_nodes():
    found = read_texts("% asym unweighted\n% 2 6 6\n1 2\n4 2\n")
    assert (found.node_ids, edges_of(found)) == (tuple("123456"), [("1", "2"), ("4", "2")])
    assert data.read(FileBeforeLayouts("edges")).node_ids == tuple("124")

    found = read_texts("% bip unweighted\n% 2 3 4\n3\t1\n1\t2\n", directed=True)
    assert found.types.counts == (3, 4)
    assert edges_of(found) == [("left 3", "right 1"), ("left 1", "right 2")]


def test_a_size_line_that_the_rows_contradict_is_noted():
    found = read_texts("% sym unweighted\n% 2 3 3\n1 7\n")
    assert found.node_ids == ("1", "7")
    assert "says 2 rows" in found.notes[0]
    assert "do not fit its size line" in found.notes[1]


def test_konects_isolated_nodes_stay_when_the_types_are_named():
    found = read_texts("% bip unweighted\n% 2 3 4\n3\t1\n1\t2\n", types=("user", "item"))
    assert found.types.counts == (3, 4)


def test_an_ogb_folder_is_not_taken_for_a_tu_data_set():
    Path("ogbn_tiny/raw").mkdir(parents=True)
    Path("ogbn_tiny/raw/edge.csv.gz").write_bytes(gzip.compress(b"0,1\n"))
    with pytest.raises(ValueError, match="Open Graph Benchmark"):
        data.read_tu("ogbn_tiny")
