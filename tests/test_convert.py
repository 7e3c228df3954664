from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from flax import linen

import gnnjax
from gnnjax import convert
from tests.support import assert_close

DATA = gnnjax.data.generate(num_nodes=30, num_features=3)


@pytest.mark.parametrize("kind", [np.array, scipy.sparse.coo_array, scipy.sparse.csc_matrix])
def test_adjacency_goes_from_row_to_column(kind):
    matrix = np.array([[0, 2, 0], [0, 0, 0], [1, 0, 3]])
    graph = convert.from_adjacency(np.eye(3), kind(matrix))
    assert np.array([graph.senders, graph.receivers, graph.edges]).T.tolist() == [
        [0, 1, 2],
        [2, 0, 1],
        [2, 2, 3],
    ]
    assert (convert.to_adjacency(graph).toarray() == matrix).all()
    with pytest.raises(ValueError, match=r"adjacency must have shape \[N=2, N=2\]"):
        convert.from_adjacency(np.eye(2), kind(matrix))


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph])
def test_networkx_with_any_keys(kind):
    source, keys = kind(), (1, "1", (0, 1), frozenset("a"))
    for key, size, label in zip(keys, (1, 2, 3, 6), (7, 5, 7, None), strict=True):
        source.add_node(key, size=size, x=[size, 0], town="AB"[size % 2], kind=label)
    source.add_edges_from([(1, "1", {"weight": 2}), ("1", 1, {"weight": 2}), ((0, 1), 1), (1, 1)])
    data = convert.from_networkx(source, features=["size", "x", "town"], label="kind")
    assert (data.node_ids, data.class_names, data.labels.tolist()) == (keys, (5, 7), [1, 0, 1, -1])
    assert data.graph.nodes[3].tolist() == [6, 6, 0, 1, 0]
    assert (convert.to_adjacency(data.graph).toarray() == nx.to_numpy_array(source)).all()

    back = convert.to_networkx(data)
    assert list(back.nodes(data="label")) == list(source.nodes(data="kind"))
    assert (nx.to_numpy_array(back) == nx.to_numpy_array(source)).all()
    with pytest.raises(ValueError, match="no node has the attribute 'colour'"):
        convert.from_networkx(source, features="colour")


def test_keys_and_class_names_reach_the_predictions():
    club = nx.relabel_nodes(nx.karate_club_graph(), lambda node: ("member", node))
    data = convert.from_networkx(club, label="club")
    found = gnnjax.train.run(
        gnnjax.train.Recipe("gat", epochs=2), data, progress=False
    ).predictor.predict(data)
    assert (found.node_ids, found.class_names) == (tuple(club), ("Mr. Hi", "Officer"))


def test_pandas_and_pyg_round_trips():
    from_frames = gnnjax.data.read(*convert.to_pandas(DATA), label="label", directed=True)
    from_arrays = convert.from_pyg(SimpleNamespace(**convert.to_pyg(DATA)))
    for data in (from_frames, from_arrays):
        for field in ("graph", "labels", "train_mask", "val_mask", "test_mask"):
            assert_close(getattr(data, field), getattr(DATA, field), 0)


def test_pygs_columns_of_masks_and_labels():
    masks = np.array([[1, 0], [0, 1]], np.uint8)
    source = SimpleNamespace(
        x=np.eye(2),
        edge_index=np.array([[0], [1]]),
        y=np.array([[1.0], [np.nan]]),
        train_mask=masks,
    )
    data = convert.from_pyg(source, split=1)
    assert (data.labels.tolist(), data.train_mask.tolist(), data.graph.senders.tolist()) == (
        [1, -1],
        [False, True],
        [0],
    )
    with pytest.raises(ValueError, match="split must be below 2"):
        convert.from_pyg(source, split=2)


def towns(*rows):
    graph = nx.path_graph(len(rows))
    for node, (town, age, x) in enumerate(rows):
        graph.add_node(node, town=town, age=age, height=age / 10, x=x, kind=node % 2)
    return graph


def test_a_second_networkx_graph_gets_the_first_ones_columns():
    first = towns(*[("Ulm", 1, [1, 2]), ("Bonn", 2, [3, 4])] * 5)
    second = towns(("Ulm", 5, [6, 7]), ("Kiel", 8, [9, 0]))

    schema = convert.from_networkx(first, features=["x", "town", "age"]).schema
    released = gnnjax.data.Schema(schema.columns[1:])  # those had no vectors
    for features, given in [
        ((), schema),
        (["age", "town", "x"], schema),
        (["x", "town", "age"], released),
    ]:
        found = convert.from_networkx(second, features=features, schema=given)
        assert found.graph.nodes.tolist() == [[6, 7, 0, 1, 5], [9, 0, 0, 0, 8]]
        assert found.schema == given

    # A predictor takes an equal schema. With only numbers, their order is all that matters.
    schema = convert.from_networkx(first, features=["x", "age", "height"]).schema
    assert convert.from_networkx(second, features=["x", "age", "height"]).schema == schema
    assert convert.from_networkx(second, features=["age", "x", "height"]).schema != schema


@pytest.fixture(params=["stand-in", "PyG"])
def pyg_data(request):
    if request.param == "stand-in":
        return lambda **arrays: SimpleNamespace(**{k: np.array(v) for k, v in arrays.items()})
    pyg, torch = pytest.importorskip("torch_geometric.data"), pytest.importorskip("torch")
    return lambda **arrays: pyg.Data(**{k: torch.tensor(v) for k, v in arrays.items()})


def test_pygs_masks_may_list_indices(pyg_data):
    def masked(mask):
        arrays = {"x": np.eye(3), "edge_index": [[0], [1]], "y": [0, 1, 0]}
        return pyg_data(**arrays, train_mask=mask)

    for mask, expected in (([0, 1, 2], [1, 1, 1]), ([2, 0], [1, 0, 1]), ([0, 1, 1], [0, 1, 1])):
        assert convert.from_pyg(masked(mask)).train_mask.tolist() == expected
    for source in (masked([0, 3]), masked([0, 2, 2]), [masked([0, 1, 2])] * 2):
        with pytest.raises(ValueError, match=r"train_mask (lists the node 3|must be booleans)"):
            convert.from_pyg(source)


@pytest.mark.parametrize("kind", ["stand-in", "GATConv", "GATv2Conv"])
@pytest.mark.parametrize(
    "option", [{"aggr": "mean"}, {"aggr": "max"}, {"flow": "target_to_source"}]
)
def test_a_layer_that_passes_messages_otherwise_is_refused(kind, option):
    conv = SimpleNamespace(state_dict=lambda: {"lin.weight": np.eye(2)}, **option)
    if kind != "stand-in":
        conv = getattr(pytest.importorskip("torch_geometric.nn"), kind)(2, 2, **option)
    with pytest.raises(ValueError, match=f"only {next(iter(option))}="):
        convert.gat_layer_from_pyg(conv)


def test_further_arrays_of_pyg_are_kept_and_reach_a_module():
    class Placed(linen.Module):
        @linen.compact
        def __call__(self, graph, pos, edge_type):
            return linen.Dense(4)(pos) + 0 * edge_type.sum()

    data = gnnjax.data.generate(num_nodes=100)
    more = {"pos": np.eye(4)[data.labels], "edge_type": data.graph.senders % 2}
    found = convert.from_pyg(SimpleNamespace(**convert.to_pyg(data), **more))
    assert_close(found.inputs, more)
    recipe = gnnjax.train.Recipe(Placed(), epochs=30, learning_rate=0.1)
    run = gnnjax.train.run(recipe, found, progress=False)
    assert run.test == 1
    assert run.predictor.predict(found).labels == data.labels.tolist()


def test_node_attributes_that_are_left_out_are_named():
    network = nx.path_graph(6)
    nx.set_node_attributes(network, {i: {"age": i, "club": i % 2} for i in range(6)})
    note = convert.from_networkx(network, label="club").notes[0]
    assert "'age' are not used" in note
    assert "club" not in note
    assert not convert.from_networkx(network, features="age", label="club").notes
