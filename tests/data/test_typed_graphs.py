"""Typed graphs: building, reading, training and saving them."""

import csv
import dataclasses
import json

import flax.linen as nn
import jax
import jraph
import numpy as np
import pytest
import scipy.sparse

import gnnjax
from gnnjax import convert, data, graph, ops, train
from gnnjax.cli import main
from gnnjax.graph._sparse import dense, to_matrix
from gnnjax.train import _features
from tests.support import assert_close

BUYS, SELLS = ("user", "buys", "item"), ("shop", "sells", "item")
RATINGS = "user_id,movie_id,rating\n1,1,5\n1,2,3\n2,1,4\n3,3,1\n"


def market(**options):
    """An item's class is that of its shop, which only the shop's features tell."""
    rng = np.random.default_rng(0)
    shops, kinds = rng.integers(12, size=90), np.arange(12) % 3
    nodes = {"user": 20, "item": 2000 + rng.random((90, 1)), "shop": np.eye(3)[kinds]}
    edges = {BUYS: rng.integers((20, 90), size=(150, 2)).T, SELLS: (shops, np.arange(90))}
    return data.from_relations(nodes, edges, labels={"item": kinds[shops]}, **options)


def named_edges(dataset):
    types, ids = dataset.types, dataset.node_ids
    ends = zip(
        dataset.graph.senders, dataset.inputs["edge_types"], dataset.graph.receivers, strict=True
    )
    for a, kind, b in (ends := list(ends)):
        assert tuple(types.of([a, b])) == types.edges[kind][::2]
    return {(*types.of([a]), ids[a], *types.of([b]), ids[b]) for a, _, b in ends}


def write(folder, **tables):
    for name, text in tables.items():
        (folder / f"{name}.csv").write_text(text)
    return [folder / f"{name}.csv" for name in tables]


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
        ({"edges": {BUYS: ([4], [1])}}, "'buys'.* ends seem to be swapped"),
        ({"edges": {"buys": ([0], [0])}}, "a relation is"),
        ({"labels": {"user": np.arange(5)}}, "each of the 2 nodes of 'user'"),
        ({"labels": {"film": [0]}}, "unknown node type 'film'"),
        ({"labels": np.arange(5)}, "a dict by type"),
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
    ["source,target", "user_a,user_b", "id_1,id_2", "citing,cited", "user_id,friend_id", "1,3"],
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
        ({"types": ("user",)}, "needs two names"),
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


def test_each_type_is_scaled_alone_and_gat_gets_the_edges_types():
    dataset = market()
    recipe = train.Recipe("gat", standardize_features=True, settings={"use_edges": True})
    measured = _features.measure_scaling(recipe, dataset.graph, np.array([True]), dataset.types)
    ready = _features.preprocess(recipe, dataset.graph, measured, dataset)
    column, rows = dense(to_matrix(ready.nodes))[:, 1], dataset.types.rows("item")
    assert_close([column[rows].mean(), column[rows].std()], [0, 1], 1e-3)
    assert not np.delete(column, rows).any()
    np.testing.assert_array_equal(ready.edges.argmax(1), dataset.inputs["edge_types"])


@pytest.mark.parametrize("model", ["gat", "acmp", "graph-bert"])
def test_a_typed_run_learns_and_predicts_for_the_labelled_type_once_saved(tmp_path, model):
    dataset = market()
    recipe = train.recipe(model, dataset)
    run = train.run(recipe, dataset, out=tmp_path, progress=False)
    assert run.test > 0.8
    assert run.predictor.recipe.settings.get("use_edges") or model != "gat"
    found = (predictor := train.Predictor.load(tmp_path)).predict(dataset)
    assert (found.node_ids, found.types) == (tuple(range(90)), (("item",) * 90,))
    right = np.array(found.labels) == dataset.labels[20:110]
    assert right[dataset.test_mask[20:110]].mean() == pytest.approx(run.test)
    with pytest.raises(ValueError, match="a graph with no types"):
        predictor.predict(dataset.graph)


class Relational(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, graph, node_types, edge_types):
        x = nn.Dense(8)(graph.nodes) + nn.Embed(3, 8)(node_types)
        gates = nn.Embed(4, 8)(edge_types)
        heard = ops.aggregate(graph, lambda x, _, gate: x * gate, sender=x, edge=gates)
        return nn.Dense(self.num_classes)(x + heard)


def test_a_users_module_gets_the_types_whole_sampled_and_on_a_mesh():
    dataset, recipe = market(), train.Recipe(Relational, epochs=2, standardize_features=True)
    mesh = jax.make_mesh((2,), ("d",), (jax.sharding.AxisType.Auto,), devices=jax.devices()[:2])
    sampled = recipe.replace({"batch_size": 64, "fanout": [50]})
    whole, *others = (
        train.run(each, dataset, mesh=on, progress=False).fit.history["val_loss"]
        for each, on in ((recipe, None), (sampled, None), (recipe, mesh))
    )
    for other in others:
        assert_close(other, whole, 1e-4)


def test_the_command_line_recommends_items_to_chosen_users(tmp_path, capsys):
    rng = np.random.default_rng(0)
    bought = {(user, user % 4 + 4 * rng.integers(15)) for user in range(60) for _ in range(10)}
    rows = "".join(f"{a},{b},{'test' if rng.random() < 0.2 else 'train'}\n" for a, b in bought)
    edges, pairs = map(str, write(tmp_path, a="user,item,split\n" + rows, b="item,user\n3,1\n"))
    run, out = str(tmp_path / "run"), tmp_path / "out.csv"
    flags = ["--types", "user,item", "--task", "links", "--metric", "ndcg@20", "--json"]
    assert main(["train", "gat", "--edges", edges, *flags, "--set", "epochs=30", "--out", run]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["metric"], result["heuristic"]["name"]) == ("ndcg@20", "a three-step walk")
    assert result["test_scores"]["recall@10"][0] > 0.8

    predict = ["predict", run, "--edges", edges, "--out", str(out)]
    assert main([*predict, "--top", "2", "--for", "7", "--for", "2"]) == 0
    found = list(csv.DictReader(out.read_text().splitlines()))
    assert [(x["source"], x["target_type"]) for x in found] == [(x, "item") for x in "7722"]
    new = [(int(x["source"]), int(x["target"])) for x in found]
    assert all(a % 4 == b % 4 and (a, b) not in bought for a, b in new)
    assert main([*predict, "--pairs", pairs]) == 0
    assert out.read_text().splitlines()[1].split(",")[3:] == ["item", "user"]
    assert main([*predict, "--for", "99"]) == 1
    assert "no user '99'" in capsys.readouterr().err


def test_a_relation_is_checked_and_its_swapped_ends_are_refused():
    bought = graph.make_relation([0, 4], [1, 0], num_senders=5, num_receivers=2)
    graph.check(bought)
    graph.check(bought, num_senders=5, num_receivers=2)

    def backwards(relation):
        return ops.aggregate(relation, lambda x, *_: x, sender=np.ones(2), num_receivers=5)

    for wrong in (
        lambda: graph.check(bought, num_senders=2, num_receivers=5),
        lambda: graph.make_relation([1, 0], [0, 4], num_senders=5, num_receivers=2),
        lambda: backwards(bought),
        lambda: jax.jit(backwards)(graph.prepare(bought, num_senders=5, num_receivers=2)),
    ):
        with pytest.raises(ValueError, match="swapped"):
            wrong()


def test_dense_batches_equal_pygs_and_go_back():
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric")
    sizes, x = [3, 0, 1, 4], np.random.default_rng(0).random((8, 2), np.float32)
    batch = jraph.batch_np([gnnjax.make_graph(x[:n], [], []) for n in sizes])
    owners = np.repeat(range(4), sizes)
    expected = pyg.utils.to_dense_batch(torch.tensor(x), torch.tensor(owners))
    for found in (ops.to_dense(batch, x), jax.jit(lambda g: ops.to_dense(g, x, size=4))(batch)):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)
        np.testing.assert_array_equal(ops.from_dense(batch, found[0]), x)
    np.testing.assert_array_equal(ops.spread(batch, x[:4]), x[owners])


def test_a_graph_that_does_not_fit_is_refused_or_nan_unless_it_is_padding():
    batch, x = jraph.batch_np([gnnjax.make_graph(np.eye(n, 1), [], []) for n in (2, 3)]), np.ones(5)
    with pytest.raises(ValueError, match="size is 2, and a graph has 3"):
        ops.to_dense(batch, x, size=2)
    dense = jax.jit(lambda g, real: ops.to_dense(g, x, size=2, node_mask=real)[0])
    np.testing.assert_array_equal(dense(batch, None), [[1, 1], [np.nan] * 2])
    np.testing.assert_array_equal(dense(batch, np.arange(5) < 2), [[1, 1], [0, 0]])


class Transformer(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, graph, node_mask):
        x = nn.Dense(8)(graph.nodes)
        x, mask = ops.to_dense(
            graph, x + ops.spread(graph, ops.pool(graph, x)), size=20, node_mask=node_mask
        )
        x += nn.MultiHeadDotProductAttention(2)(x, mask=mask[:, None, None])
        return nn.Dense(self.num_classes)(ops.from_dense(graph, x))


def test_a_graph_transformer_trains_in_batches_that_do_not_change_it():
    graphs = [data.generate(num_nodes=n, seed=n).graph for n in [*range(12, 21)] * 2]
    dataset = data.from_graphs(graphs, np.arange(18.0), regression=True)
    predictor = train.run(
        train.Recipe(Transformer, epochs=2, batch_size=4), dataset, progress=False
    ).predictor
    other = dataclasses.replace(predictor, recipe=predictor.recipe.replace({"batch_size": 1}))
    assert_close(predictor.predict(dataset).values, other.predict(dataset).values)


@pytest.mark.parametrize("model", train.MODELS)
def test_no_default_decays_the_rows_that_it_learns_for_nodes(model):
    """A row's gradient shrinks as the graph grows, and the decay does not."""
    recipe = train.recipe(model, data.split_links(market()))
    assert recipe.identities
    assert recipe.weight_decay == 0
