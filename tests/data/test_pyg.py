"""What PyG's own transforms make, read back as it was meant."""

from types import SimpleNamespace

import numpy as np
import pytest

from gnnjax import convert, data

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("torch_geometric")
T = pyg.transforms
pytestmark = pytest.mark.filterwarnings("ignore:Sparse:UserWarning")

BUYS = ("user", "buys", "item")
BOUGHT = ("item", "rev_buys", "user")
USERS = 20


def draw_pairs(count, senders, receivers):
    """Distinct pairs [2, count] in no order, whose sender's index is the lower."""
    pairs = torch.triu_indices(senders, receivers, 1)
    return pairs[:, np.random.default_rng(0).permutation(pairs.shape[1])[:count]]


def make_source(typed, count=100):
    """A graph, the store of its edges, and what is added to a receiver's index on reading."""
    if not typed:
        source = pyg.data.Data(x=torch.eye(30), edge_index=draw_pairs(count, 30, 30))
        return source, source, 0
    source = pyg.data.HeteroData()
    source["user"].num_nodes = USERS
    source["item"].x = torch.eye(30)
    source[BUYS].edge_index = draw_pairs(count, USERS, 30)
    return source, source[BUYS], USERS


def as_set(ends, offset=0):
    return {(a, b + offset) for a, b in np.asarray(ends).T.tolist()}


def edges_of(dataset):
    return as_set([dataset.graph.senders, dataset.graph.receivers])


def links_in(links, mask):
    return as_set(links.pairs[mask & (links.labels == 1)].T)


def both_ways(pairs):
    return pairs | {(b, a) for a, b in pairs}


either = pytest.mark.parametrize("typed", [False, True])


@either
@pytest.mark.parametrize(
    "options",
    [{}, {"layout": torch.sparse_coo}, {"attr": "edge_attr"}, {"remove_edge_index": False}],
)
def test_a_sparse_tensor_gives_its_edges_with_their_own_rows(typed, options):
    source, store, offset = make_source(typed)
    ends = store.edge_index.clone()
    store.edge_attr = ends.T.float()
    store.rating = 100 * ends[0] + ends[1]
    found = convert.from_pyg(T.ToSparseTensor(**options)(source))
    senders = found.graph.senders[:100]
    receivers = found.graph.receivers[:100] - offset
    assert as_set([senders, receivers]) == as_set(ends)
    np.testing.assert_array_equal(found.graph.edges[:100].T, [senders, receivers])
    np.testing.assert_array_equal(found.inputs["edge_rating"][:100], 100 * senders + receivers)


def test_sparse_tensors_keep_their_weights_in_lists_and_batches():
    graph = pyg.data.Data(torch.eye(3), torch.tensor([[0, 0], [1, 2]]), y=torch.tensor([0]))
    graph.edge_weight = torch.tensor([2.0, 3.0])
    items = [T.ToSparseTensor()(graph)] * 2
    for source in (items, pyg.data.Batch.from_data_list(items)):
        found = convert.from_pyg(source)
        assert edges_of(found) == {(0, 1), (0, 2), (3, 4), (3, 5)}
        assert found.graph.edges.tolist() == [2, 3, 2, 3]


def test_torch_sparses_matrix_is_read_by_its_entries():
    adj_t = SimpleNamespace(coo=lambda: (torch.tensor([2]), torch.tensor([0]), None))
    assert edges_of(convert.from_pyg(SimpleNamespace(x=np.eye(3), adj_t=adj_t))) == {(0, 2)}


def test_features_of_edges_that_a_sparse_tensor_merged_are_refused():
    source = pyg.data.Data(torch.eye(3), torch.tensor([[0, 0], [1, 1]]), torch.eye(2))
    with pytest.raises(ValueError, match="remove_edge_index=False"):
        convert.from_pyg(T.ToSparseTensor()(source))


@either
@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("timed", [False, True])
def test_official_links_are_the_test_links_and_never_edges(typed, undirected, timed):
    source, store, offset = make_source(typed)
    held_out = store.edge_index[:, 80:]
    store.edge_index = store.edge_index[:, :80]
    if timed:
        store.time = torch.arange(80)
    if undirected:
        source = T.ToUndirected()(source)
        store = source[BUYS] if typed else source
    store.edge_label_index = held_out
    store.edge_label = torch.arange(20) + 1.5
    found = convert.from_pyg(source)
    assert set(found.inputs["edge_label"][found.inputs["edge_split"] == 2]) == {
        *store.edge_label.tolist()
    }
    assert ("edge_timestamp" in found.inputs) == timed
    assert not typed or found.types.edges == (BUYS, BOUGHT)

    links = data.split_links(found)
    expected = both_ways(as_set(held_out, offset))
    assert both_ways(links_in(links, links.test_mask)) == expected
    assert not expected & edges_of(links)


@either
@pytest.mark.parametrize("options", [{}, {"split_labels": True}, {"disjoint_train_ratio": 0.3}])
def test_random_link_split_is_followed(typed, options):
    source, _, offset = make_source(typed)
    if typed:
        options = options | {"edge_types": BUYS, "rev_edge_types": BOUGHT}
    pyg.seed_everything(0)
    views = T.RandomLinkSplit(is_undirected=True, **options)(T.ToUndirected()(source))

    def positives(view):
        store = view[BUYS] if typed else view
        if "pos_edge_label_index" in store:
            return both_ways(as_set(store.pos_edge_label_index, offset))
        return both_ways(as_set(store.edge_label_index[:, store.edge_label == 1], offset))

    links = data.split_links(convert.from_pyg(views))
    assert both_ways(links_in(links, links.val_mask)) == positives(views[1])
    assert both_ways(links_in(links, links.test_mask)) == positives(views[2])
    assert len(edges_of(links)) == 140

    alone = convert.from_pyg(views[2])
    links = data.split_links(alone)
    assert both_ways(links_in(links, links.test_mask)) == positives(views[2])
    assert any("left out" in note or "neg_edge_label_index" in note for note in alone.notes)
    if "disjoint_train_ratio" not in options:
        assert "edge_split" not in convert.from_pyg(views[0]).inputs


def test_labels_are_not_trained_on_a_graph_with_held_out_links():
    source, _, _ = make_source(False)
    source.y = torch.arange(30) % 2
    source.edge_label_index = torch.tensor([[5], [1]])
    found = convert.from_pyg(source)
    assert found.labels.tolist() == source.y.tolist()
    assert not found.train_mask.any()
    assert any("masks of y are empty" in note for note in found.notes)


def test_each_graph_of_a_list_keeps_its_own_held_out_links():
    plain = pyg.data.Data(torch.eye(3), torch.tensor([[0], [1]]))
    linked = plain.clone()
    linked.edge_label_index = torch.tensor([[1], [2]])
    assert convert.from_pyg([plain, linked]).inputs["edge_split"].tolist() == [0, 0, 2]
    found = convert.from_pyg(pyg.data.Batch.from_data_list([linked, linked]))
    assert found.inputs["edge_split"].tolist() == [0, 2, 0, 2]
    assert found.graph.senders.tolist() == [0, 1, 3, 4]


def test_links_that_are_named_by_their_part():
    ends = draw_pairs(100, 30, 30)
    source = pyg.data.Data(x=torch.eye(30), train_pos_edge_index=ends[:, :80])
    source.val_pos_edge_index = ends[:, 80:90]
    source.test_pos_edge_index = ends[:, 90:]
    links = data.split_links(convert.from_pyg(source))
    assert edges_of(links) == as_set(ends[:, :80])
    assert links_in(links, links.test_mask) == as_set(ends[:, 90:])


def test_a_data_set_of_pairs_comes_back_with_its_split():
    links = data.split_links(data.generate(num_nodes=60))
    again = data.split_links(convert.from_pyg(SimpleNamespace(**convert.to_pyg(links))))
    assert edges_of(again) == edges_of(links)
    assert both_ways(links_in(again, again.test_mask)) == both_ways(
        links_in(links, links.test_mask)
    )


@either
@pytest.mark.parametrize("pattern", ["{}_mask", "edge_{}_mask", "{}_edge_mask"])
def test_edge_masks_are_the_split(typed, pattern):
    source, store, offset = make_source(typed)
    parts = torch.arange(100) % 4
    for part, name in enumerate(("train", "val", "test")):
        store[pattern.format(name)] = parts == part
    found = convert.from_pyg(source)
    assert found.inputs["edge_split"][:4].tolist() == [0, 1, 2, -1]
    links = data.split_links(found)
    assert links_in(links, links.test_mask) == as_set(store.edge_index[:, parts == 2], offset)


@either
def test_ratings_and_times_are_kept_and_the_rest_is_named(typed):
    source, store, offset = make_source(typed)
    nodes = source["item"] if typed else source
    nodes.time = torch.arange(30) + 1990
    nodes.title = ["a"] * 30
    store.rating = torch.arange(100) % 5
    store.edge_label = torch.arange(100) % 3
    store.edge_weight = torch.ones(100)
    store.edge_attr = torch.ones(100, 2)
    source.origin = "a shop"
    found = convert.from_pyg(source)
    assert found.inputs["time"][offset:].tolist() == nodes.time.tolist()
    assert found.inputs["edge_rating"][:100].tolist() == store.rating.tolist()
    assert found.inputs["edge_label"][:100].tolist() == store.edge_label.tolist()
    assert found.inputs["edge_attr"].shape[1] == 2
    assert all(word in found.notes[-1] for word in ("title", "origin", "not used"))


def test_arrays_of_one_name_and_several_shapes_are_kept_apart():
    source, _, _ = make_source(True)
    source["user"].pos = torch.ones(USERS, 2)
    source["item"].pos = torch.ones(30, 3)
    inputs = convert.from_pyg(source).inputs
    assert (inputs["pos_user"].shape, inputs["pos_item"].shape) == ((50, 2), (50, 3))


def test_a_reverse_with_other_edges_is_not_overwritten():
    source, _, _ = make_source(True)
    source[BOUGHT].edge_index = torch.tensor([[0], [5]])
    assert (USERS, 5) in edges_of(convert.from_pyg(source))


def test_an_empty_relation_may_have_features_and_the_types_reach_pyg():
    source, store, _ = make_source(True)
    store.edge_attr = torch.ones(100, 2)
    source["user", "returns", "item"].edge_index = torch.empty(2, 0, dtype=torch.long)
    source["user", "returns", "item"].edge_attr = torch.empty(0, 3)
    source["user", "knows", "user"].edge_index = torch.tensor([[0], [1]])
    found = convert.from_pyg(source)
    assert found.graph.edges.shape == (201, 5)

    arrays = {name: torch.tensor(array) for name, array in convert.to_pyg(found).items()}
    assert {"node_types", "edge_types"} <= arrays.keys()
    back = pyg.data.Data(**arrays).to_heterogeneous()
    assert [each.num_nodes for each in back.node_stores] == [USERS, 30]
    assert [each.num_edges for each in back.edge_stores] == [100, 1, 100]
    assert torch.equal(back.edge_stores[0].edge_index, store.edge_index)


def test_to_heterogeneous_takes_the_names_of_the_types():
    source, store, _ = make_source(True)
    found = convert.from_pyg(source)
    arrays = {name: torch.tensor(array) for name, array in convert.to_pyg(found).items()}
    back = pyg.data.Data(**arrays).to_heterogeneous(
        node_type_names=found.types.nodes, edge_type_names=found.types.edges
    )
    assert torch.equal(back[BUYS].edge_index, store.edge_index)
