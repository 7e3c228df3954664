"""Which column is what: by its name, by the data, or refused."""

import numpy as np
import pandas as pd
import pytest

from gnnjax import data
from tests.data.tables import edges_of, features_of, read_texts

PAPERS = ",paper_id,x,y\n0,2,2.5,a\n1,0,0.5,b\n2,1,1.5,c\n"
PATH = [("1", "2"), ("2", "3")]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return read_texts


def labels_of(found):
    return {str(k): found.class_names[c] for k, c in zip(found.node_ids, found.labels, strict=True)}


@pytest.mark.parametrize(
    "nodes",
    [
        PAPERS,
        PAPERS.replace(",paper_id", "Unnamed: 0,paperId"),
        PAPERS.replace(",paper_id", "index,paper:ID(Paper)"),
        "x,y,paper\n2.5,a,2\n0.5,b,0\n1.5,c,1\n",
    ],
)
def test_the_id_is_not_the_rows_number(read, nodes):
    found = read("u,v\n0,1\n1,2\n", nodes, label="y")
    assert labels_of(found) == {"2": "a", "0": "b", "1": "c"}
    assert features_of(found).tolist() == [[2.5], [0.5], [1.5]]
    assert "ids were taken from 'paper" in found.notes[0]


def test_the_edges_say_which_id_they_use(read):
    nodes = ",name,user_id,y\n0,ann,70,a\n1,bo,80,b\n"
    for edges, ids in (("0,1", "0 1"), ("ann,bo\nbo,ann", "ann bo"), ("80,70", "70 80")):
        found = read(edges, nodes, label="y", directed=True)
        assert (list(found.node_ids), len(found.graph.senders)) == (ids.split(), edges.count(","))


def test_a_file_of_features_has_its_id_found_alike(read):
    found = read("0,1\n1,2\n", features=",paper_id,p,q\n0,2,7,0\n1,0,5,0\n2,1,6,0\n")
    assert features_of(found).tolist() == [[5, 0], [6, 0], [7, 0]]


@pytest.mark.parametrize("name", ["paper_id", "paper"])
def test_sorting_a_frame_changes_nothing(name):
    nodes = pd.DataFrame({name: [2, 0, 1], "x": [2.5, 0.5, 1.5], "y": list("abc")})
    edges = pd.DataFrame({"u": [0, 1], "v": [1, 2]})
    for frame in (nodes, nodes.sort_values("x"), nodes.sample(frac=1, random_state=0)):
        assert labels_of(data.read(edges, frame, label="y")) == {"2": "a", "0": "b", "1": "c"}


@pytest.mark.parametrize("index", [[2, 0, 1], [0, 1, 2], [7, 1, 0], list("pqr")])
def test_a_frames_index_is_the_id_if_the_edges_use_it(index):
    nodes = pd.DataFrame({"x": [2.5, 0.5, 1.5], "y": list("abc")}, index=index)
    found = data.read(pd.DataFrame({"u": index[:2], "v": index[1:]}), nodes, label="y")
    assert (list(found.node_ids), features_of(found).shape) == (index, (3, 1))


@pytest.mark.parametrize(
    ("edges", "weights"),
    [
        ("target_node,source_node\n2,1\n3,2\n", None),
        ("amount,ToAccount,FromAccount\n9,2,1\n8,3,2\n", None),
        ("target_user,source_user\n2,1\n3,2\n", None),
        (":START_ID,strength:int,:END_ID\n1,3,2\n2,1,3\n", None),
        (":END_ID(P),:START_ID(P),weight:float\n2,1,0.5\n3,2,4\n", [0.5, 4]),
        ("~id,~from,~to,weight:Double\ne,1,2,0.5\nf,2,3,4\n", [0.5, 4]),
        ("Unnamed: 0,u,v\n0,1,2\n1,2,3\n", None),
        ("index,p,q\n0,1,2\n1,2,3\n", None),
        ("head,relation,tail\n1,likes,2\n2,knows,3\n", None),
        ("person_a,person_b,start,end\n1,2,2001,2005\n2,3,2005,2009\n", None),
        ("phone1,phone2,start,end\n1,2,10,20\n2,3,15,30\n", None),
        ("phone1,phone2,start_time,end_time\n1,2,10,20\n2,3,20,10\n", None),
        ("start,end,p,q\n2020-01-05,2020-02-01,1,2\n2020-02-01,2020-03-01,2,3\n", None),
        ("score,p,q\n0.5,1,2\n0.25,2,3\n", None),
        ("% asym\n1 2 3\n2 3 5\n", [3, 5]),
        ("1 2 {}\n2 3 {'weight': 2.5, 'color': 'r'}\n", [1, 2.5]),
        ("source,target\n1,2\n\ufeffSource,Target\n2,3\n", None),
        ("p,q\n1,2\np,q\n2,3\n", None),
    ],
)
@pytest.mark.parametrize("nodes", [None, "id\n1\n2\n3\n"])
def test_ends_and_weights(read, edges, weights, nodes):
    found = read(edges, nodes, directed=True)
    assert (found.node_ids, edges_of(found)) == (("1", "2", "3"), PATH)
    assert weights == (None if found.graph.edges is None else found.graph.edges.tolist())


@pytest.mark.parametrize("ids", [("10.0.0.1", "10.0.0.2"), ("1905.01234", "2101.00001")])
def test_ids_may_have_points(read, ids):
    assert read("p,q,n,m\n{0},{1},1,2\n{1},{0},2,1\n".format(*ids)).node_ids == ids


def test_the_weight_may_be_named_as_an_edge_feature(read):
    found = read("u,v,n,weight\n1,2,7,0.5\n", edge_features=["n", "weight"], directed=True)
    assert found.graph.edges.tolist() == [[7, 0.5]]


def test_the_node_table_can_say_which_columns_are_the_ends(read):
    edges = "who,kind,whom\nann,likes,bo\nbo,knows,cy\n"
    found = read(edges, "id\nann\nbo\ncy\n", directed=True)
    assert edges_of(found) == [("ann", "bo"), ("bo", "cy")]
    assert "endpoints were taken from 'who', 'whom'" in found.notes[0]


def many(header, row):
    return "\n".join([header, *(",".join(map(str, row(i))) for i in range(60))])


@pytest.mark.parametrize(
    "edges",
    [
        "who,kind,whom\nann,likes,bo\nbo,knows,cy\n",
        "author,paper,start,end\nann,p,2001,2005\nbo,q,2005,2009\n",
        many("paper,year,cited", lambda i: (i % 30, 1990 + i % 7, i * 7 % 30)),
        many("X,p,q", lambda i: (i + 1, i % 30, i * 7 % 30)),
        ",0,1,2\n0,0,1,0\n1,1,0,1\n2,0,1,0\n",
        ",a,b\na,0,2\nb,2,0\n",
        "score,user,item\n0.5,1,70\n0.25,2,80\n",
        "0 1 0\n1 0 1\n0 1 0\n",
        "0 2.5 0 1\n2.5 0 1 0\n0 1 0 3\n1 0 3 0\n",
        "0,1,2,3\n0,5,0,1\n5,0,1,0\n0,1,0,3\n1,0,3,0\n",
        "a,b,c\n0,1,0\n1,0,1\n0,1,0\n",
        "0 1 2 3\n1 2 3 0\n",
        "5 1 2 3 4 9 9\n1 2 3 0 9 5 4\n",
        "0,1,2,3\n7,8,9,7\n8,9,7,9\n",
        ",0,1,2,3\n0,7,8,9,7\n1,8,9,7,9\n",
    ],
)
def test_ends_in_doubt_are_refused_until_they_are_named(read, edges):
    formats = {"header": True} if edges.startswith(("who", ",a")) else {}
    with pytest.raises(ValueError, match=r"hold the edges' endpoints, with sender \(--sender\)"):
        read(edges, formats=formats)
    assert edges_of(read(edges, formats=formats, sender=0, receiver=1, weight="none", types="a,a"))


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ("0,1\n1,2\n", {"nodes": PAPERS.replace("paper_id", "paper")}, "'', 'paper' .*--node-id"),
        ("from,to\na,b\n", {"nodes": "id,name\n1,a\n2,b\n"}, "'id', 'name' may hold the node ids"),
        ("source,target\n1,2\ntarget,source\n2,3\n", {}, "line 3: the header is repeated"),
        ("source,target\n1,2\nsource,target\n2,\n", {}, "line 4: column 'target' has no node"),
        ("0,1\n1,2\n", {"features": "1 2\n0 1\n3 4\n2 2\n"}, "set layout"),
        ("0,1\n1,2\n", {"features": "7 2\n0 1\n7 4\n8 2\n"}, "set layout"),
        (
            "a,b\n",
            {"nodes": "id,train_mask,test_mask\na,1,0\nb,1,1\n"},
            "line 3: the row is marked in more than one",
        ),
        ("a,b\n", {"nodes": "id,train_0,train_1\na,1,0\nb,0,1\n"}, "several splits.*--ignore"),
    ],
)
def test_conflicts_are_refused(read, edges, options, message):
    with pytest.raises(ValueError, match=message):
        read(edges, **options)


def test_an_array_may_have_rows_for_nodes_with_no_edge(read):
    for rows in ([[0.5, 1], [1.5, 2], [2.5, 3]], [[1, 0, 0, 1], [1, 1, 0, 0], [0, 0, 1, 1]]):
        text = "\n".join(" ".join(map(str, row)) for row in rows)
        assert features_of(read("0,1\n", features=text)).tolist() == rows


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("train_mask,val_mask,test_mask", ["True,False,False", "False,True,False", "false,0,1"]),
        ("isTest,isTrain,is_valid", ["0,1,0", "0,0,1", "1,0,0"]),
        ("train,dev,test", ["1,,", ",1,", ",,1"]),
        ("val_mask,test_mask", ["0,0", "1,0", "0,1"]),
        ("subset", ["Train", "validation", "test"]),
    ],
)
def test_a_split_is_no_feature(read, header, rows):
    nodes = "id,x,y,{}\na,1,p,{}\nb,2,q,{}\nc,3,p,{}\n".format(header, *rows)
    found = read("a,b\n", nodes, label="y")
    assert (np.array([found.train_mask, found.val_mask, found.test_mask]) == np.eye(3)).all()
    assert features_of(found).tolist() == [[1], [2], [3]]


def test_columns_that_only_sound_like_a_split_are_features(read):
    found = read("a,b\n", "id,valid,mode,test,y\na,1,train,70,p\nb,0,bus,85,q\n", label="y")
    assert features_of(found).tolist() == [[1, 0, 1, 70], [0, 1, 0, 85]]


def test_one_number_spelled_two_ways_is_noted(read):
    assert "ids '2', '2.0' look alike" in read("1,2.0\n2,3.1\n").notes[0]
    with pytest.raises(ValueError, match=r"as floats, such as '2\.0', and another as integers"):
        read("1,2.0\n2,3.0\n")
    found = read("a,b\n", "id,y\na,0\nb,0.0\nc,1\nd,1.00\n", label="y")
    assert "'0', '0.0', '1', '1.00' look alike" in found.notes[-1]
    assert "'ULM', 'Ulm' look alike" in read("a,b\n", "id,town\na,Ulm\nb,ULM\n").notes[0]


def test_the_reading_shows_each_role_and_the_first_edges(read):
    wide = ",".join(f"f{i}" for i in range(1000))
    nodes = f"id,town,born,note,y,{wide}\n"
    nodes += "".join(f"{x},Ulm,2020-01-05,hi,p{',1' * 1000}\n" for x in ("a", "\x1b[31mb"))
    found = read("to,from,weight,kind\na,\x1b[31mb,2.5,k\n", nodes, label="y", ignore="note")
    assert found.reading == (
        "nodes: node id: 'id'",
        "nodes: categorical: 'town'",
        "nodes: dates: 'born'",
        "nodes: ignored: 'note'",
        "nodes: label: 'y'",
        "nodes: numeric: 'f0', 'f1', 'f2', 'f3', 'f4', 'f5', 'f6', 'f7' and 992 more",
        "edges: receiver: 'to'",
        "edges: sender: 'from'",
        "edges: weight: 'weight'",
        "edges: not used: 'kind'",
        r"edges: first edges: '\x1b[31mb' <-> 'a' (2.5)",
    )


def test_nothing_said_acts_on_a_terminal(tmp_path, caplog):
    (path := tmp_path / "a\x1b[2J\nb.csv").write_text("source,target,é\x1b\n1,2,3\n", "utf-8")
    found = data.read(path)
    with pytest.raises(ValueError, match="no column") as caught:
        data.read(path, weight="w")
    for text in (*found.notes, *found.reading, *caplog.messages, str(caught.value)):
        assert text.isprintable()
    assert r"a\x1b[2J\nb.csv" in str(caught.value)
