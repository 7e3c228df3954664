"""Typed graphs: building and reading them."""

import numpy as np
import pytest
import scipy.sparse

from gnnjax import convert, data
from gnnjax.graph._sparse import dense, to_matrix
from tests.data.tables import write
from tests.data.typed import BUYS, SELLS

RATINGS = "user_id,movie_id,rating\n1,1,5\n1,2,3\n2,1,4\n3,3,1\n"


def named_edges(dataset):
    types, ids = dataset.types, dataset.node_ids
    ends = zip(
        dataset.graph.senders, dataset.inputs["edge_types"], dataset.graph.receivers, strict=True
    )
    for a, kind, b in (ends := list(ends)):
        assert tuple(types.of([a, b])) == types.edges[kind][::2]
    return {(*types.of([a]), ids[a], *types.of([b]), ids[b]) for a, _, b in ends}


def test_each_type_has_its_own_rows_columns_and_ids():
    nodes = {"user": [[7.0], [8.0]], "item": scipy.sparse.eye_array(2), "shop": 1}
    edges = {BUYS: ([0, 1], [1, 1]), SELLS: ([0], [0])}
    more = {"weights": {BUYS: [2.0, 3.0]}, "inputs": {"age": {"user": [30, 40]}}}
    found = data.from_relations(nodes, edges, node_ids={"shop": ["s"]}, **more)
    expected = scipy.linalg.block_diag([[7, 1], [8, 1]], [[1, 0, 1], [0, 1, 1]], [[1]])
    np.testing.assert_array_equal(dense(to_matrix(found.graph.nodes)), expected)
    forward = {("user", 0, "item", 1), ("user", 1, "item", 1), ("shop", "s", "item", 0)}
    assert named_edges(found) == forward | {(*x[2:], *x[:2]) for x in forward}
    assert found.graph.edges.tolist() == [2, 3, 1, 2, 3, 1]
    assert found.inputs["age"].tolist() == [30, 40, 0, 0, 0]
    assert (
        named_edges(data.from_relations(nodes, edges, node_ids={"shop": "s"}, directed=True))
        == forward
    )
    assert len(convert.to_networkx(found)) == 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": {("user", "buys", "itme"): ([0], [0])}}, "unknown node type 'itme'"),
        ({"edges": {BUYS: ([4], [1])}}, "'buys'.* senders and receivers seem to be swapped"),
        ({"edges": {"buys": ([0], [0])}}, "a relation must be a triple"),
        ({"labels": {"user": np.arange(5)}}, "each of the 2 nodes of 'user'"),
        ({"labels": {"film": [0]}}, "unknown node type 'film'"),
        ({"labels": np.arange(5)}, "a dict keyed by node type"),
        ({"weights": {SELLS: [1.0]}}, "unknown relation"),
        ({"node_ids": {"user": "aa"}}, "2 distinct ids"),
    ],
)
def test_bad_arrays_are_named(change, message):
    good = {"nodes": {"user": 2, "item": 5}, "edges": {BUYS: ([0], [4])}}
    with pytest.raises((ValueError, TypeError), match=message):
        data.from_relations(**good | change)


def test_pygs_heterodata_is_read_with_its_split_and_without_doubling_its_reverses():
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric")
    source = pyg.data.HeteroData()
    source["user"].num_nodes = 2
    source["item"].x, source["item"].y = torch.eye(3), torch.tensor([1, 0, 1])
    source["item"].train_mask = torch.tensor([True, True, False])
    source[BUYS].edge_index = torch.tensor([[0, 1], [2, 0]])
    for each in (source, pyg.transforms.ToUndirected()(source)):
        found = convert.from_pyg(each)
        assert found.types.counts == (2, 3)
        assert found.graph.n_edge[0] == len(named_edges(found)) == 4
        assert found.labels.tolist() == [-1, -1, 1, 0, 1]
        assert np.flatnonzero(found.train_mask).tolist() == [2, 3]


@pytest.mark.parametrize(
    "header", ["user_id,movie_id", "userId,movieId", "source_user,target_item", "customer,id"]
)
def test_ends_that_may_be_two_kinds_are_never_merged(tmp_path, header):
    (path,) = write(tmp_path, ratings=RATINGS.replace("user_id,movie_id", header))
    with pytest.raises(ValueError, match="--types"):
        data.read(path)
    assert data.read(path, types=("a", "b")).types.counts == (3, 3)
    assert data.read(path, types=("a", "a")).node_ids == ("1", "2", "3")


@pytest.mark.parametrize(
    "header",
    ["source,target", "user_a,user_b", "id_1,id_2", "1,3"],
)
def test_headers_that_settle_it_are_read_as_one_kind(tmp_path, header):
    (path,) = write(tmp_path, ratings=f"{header}\n1,2\n2,3\n")
    assert data.read(path).node_ids == ("1", "2", "3")


def test_a_node_table_or_shared_names_settle_it_too(tmp_path):
    paths = write(tmp_path, a=RATINGS, b="id\n1\n2\n3\n", c="Mentor,Pupil\nann,bo\nbo,cy\n")
    assert data.read(*paths[:2]).types is None
    assert len(data.read(data.File(paths[2], header=True)).node_ids) == 3


def test_several_tables_take_their_types_from_their_headers(tmp_path):
    wrote, cites, papers = write(
        tmp_path,
        wrote="Author ID;Paper ID\nann;1\n\nbo;2\nann;1\n",
        cites="paper_1,paper_2\n1,2\n",
        papers="year,paper_id,area\n1990,2,x\n2000,1,y\n2010,3,x\n",
    )
    found = data.read([wrote, cites], {"papers": papers}, label="area")
    forward = {("author", "ann", "papers", "1"), ("author", "bo", "papers", "2")}
    forward |= {("papers", "1", "papers", "2")}
    assert named_edges(found) == forward | {(*x[2:], *x[:2]) for x in forward}
    assert found.graph.n_edge[0] == 6
    assert found.labels.tolist() == [-1, -1, 0, 1, 0]
    assert found.graph.nodes[2:, found.types.columns("papers")].ravel().tolist() == [
        1990,
        2000,
        2010,
    ]
    again = data.read([cites, wrote], {"papers": papers}, schema=found.schema)
    assert again.types == found.types
    assert named_edges(again) == named_edges(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": ("movie", "user")}, "has them swapped"),
        ({"types": ("user",)}, "needs two node types"),
        ({"types": ("user", "movie"), "nodes": {"film": "NODES"}}, "unknown node type 'film'"),
        ({"types": ("user", "movie"), "nodes": "NODES"}, "TYPE=FILE"),
        (
            {"nodes": {"movie": "NODES"}, "label": "user=genre"},
            "unknown type with a node table 'user'",
        ),
        ({"nodes": {"movie": "NODES"}, "label": "age"}, "the label 'age'"),
        ({"nodes": {"user": "NODES"}}, "'3' is not in .* may be swapped"),
        ({"types": ("user", "movie"), "time": "when"}, "column 'when'"),
    ],
)
def test_bad_tables_are_named(tmp_path, options, message):
    edges, table = write(tmp_path, a="user,movie\n1,1\n3,2\n", b="id,genre\n1,x\n2,y\n")
    nodes = options.get("nodes")
    nodes = dict.fromkeys(nodes, table) if isinstance(nodes, dict) else nodes and table
    with pytest.raises(ValueError, match=message):
        data.read(edges, **options | {"nodes": nodes})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("out.shop", "% bip unweighted\n1 1\n2 1\n2 3\n1 2\n"),
        (
            "shop.net",
            '*Vertices 5 2\n3 "x"\n1 "a"\n2 "b"\n4 "y"\n5 "z"\n*Edges\n1 3\n2 3\n2 5\n1 4\n',
        ),
    ],
)
def test_files_that_state_their_sides_get_types(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    found = data.read(tmp_path / name)
    assert (found.types.counts, found.types.widths) == ((2, 3), (0, 0))
    assert {x[::2] for x in named_edges(found)} == {("left", "right"), ("right", "left")}
