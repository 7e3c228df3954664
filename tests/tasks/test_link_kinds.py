"""Bipartite, directed and temporal link prediction, and its ranking metrics."""

import dataclasses
import itertools

import jax
import numpy as np
import optax
import pytest
import scipy.special
from sklearn.metrics import ndcg_score

import gnnjax
from gnnjax import data, nn, tasks, train
from gnnjax.graph._pairs import Pairs, pairs_of, sides_in
from tests.support import assert_close

BUYS = ("user", "buys", "item")


def purchases(users=150, items=80, each=8):
    rng = np.random.default_rng(0)
    chosen = [rng.choice(items, each, replace=False) for _ in range(users)]
    return np.repeat(range(users), each), np.ravel(chosen)


def shop(**options):
    return data.from_relations({"user": 150, "item": 80}, {BUYS: purchases()}, **options)


def as_set(pairs):
    return set(map(tuple, np.asarray(pairs).tolist()))


def held_out(links, label):
    return links.pairs[(links.val_mask | links.test_mask) & (links.labels == label)]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("sides", [None, ((0, 2, 5), (1, 3, 6)), ((1, 2, 3, 5),) * 2])
def test_negatives_are_just_the_pairs_that_could_be_links_and_are_none(directed, sides):
    first, second = sides or (range(7),) * 2
    known, two = np.array([[2, 1], [0, 3]]), first != second
    expected = {(a, b) for a in first for b in second if a != b and (a < 4) == (b < 4)}
    expected -= as_set(known) | (set() if directed and not two else as_set(known[:, ::-1]))
    links = np.array([*expected] * 100)
    drawn = Pairs(np.array([4, 3]), directed, sides).absent(
        known, links, np.random.default_rng(0), True
    )
    assert as_set(drawn) == expected
    assert not two or (drawn[:, 0] == links[:, 0]).all()


def test_sides_are_found_in_any_order_and_only_where_they_are_no_accident():
    (users, items), order = purchases(), np.random.default_rng(0).permutation(230)
    ends, features = (order[users], order[150 + items]), np.ones((230, 1))
    for undirected in (True, False):
        sides = sides_in(gnnjax.make_graph(features, *ends, undirected=undirected))
        assert {*map(frozenset, sides)} == {frozenset(order[:150]), frozenset(order[150:])}
    assert sides_in(gnnjax.make_graph(features, range(229), range(1, 230), undirected=True)) is None
    assert sides_in(data.generate().graph) is None


@pytest.mark.parametrize(("typed", "decoder"), [(True, "cosine"), (False, "mlp")])
def test_random_purchases_score_as_chance_and_suggestions_cross_over(typed, decoder):
    whole = shop()
    whole = whole if typed else whole.graph
    links = data.split_links(whole, fractions=(0.6, 0.1, 0.3))
    links = dataclasses.replace(links, metric="roc_auc")
    recipe = train.recipe("gat", links).replace(
        {"decoder": decoder, "epochs": 20, "readout_width": 16}
    )
    run = train.run(recipe, links, progress=False)
    assert 0.43 < run.test < 0.57
    found = run.predictor.predict(whole, top=3)
    if typed:
        assert found.types == (("user",) * 450, ("item",) * 450)
    else:
        assert all((a < 150) != (b < 150) for a, b in zip(found.ids, found.partners, strict=True))


def test_recall_and_ndcg_equal_a_dense_ranking_and_scikit_learns():
    links = data.split_links(shop(), fractions=(0.6, 0.1, 0.3))
    recipe = train.recipe("gat", links).replace({"epochs": 2, "readout_width": 16})
    run, every = (
        train.run(recipe, links, progress=False),
        [*itertools.product(range(150), range(150, 230))],
    )
    scores = np.float64(run.predictor.predict(links, pairs=np.array(every)).values).reshape(150, 80)
    known, true = np.zeros((2, 150, 230), bool)
    known[*links.pairs[~links.test_mask & (links.labels == 1)].T] = True
    true[*links.pairs[links.test_mask & (links.labels == 1)].T] = True
    known, true, users = known[:, 150:], true[:, 150:], true.any(1)

    def recall(scores):
        top = np.argsort(-np.where(known, -1, scores), axis=1, kind="stable")[:, :20]
        return np.mean(np.take_along_axis(true, top, 1).sum(1)[users] / true.sum(1)[users])

    assert run.metric == "recall@20"
    assert run.test == pytest.approx(recall(scores), abs=1e-5)
    expected = ndcg_score(true[users], np.where(known, -1, scores)[users], k=10)
    assert run.test_scores["ndcg@10"] == pytest.approx(expected, abs=1e-5)
    bought = gnnjax.convert.to_adjacency(links.graph).toarray()[:150, 150:]
    step = bought / np.sqrt(np.outer(bought.sum(1), bought.sum(0)).clip(1))
    assert run.heuristic[1] == pytest.approx(recall(bought @ step.T @ step), abs=1e-3)


def test_the_ranking_loss_is_a_softmax_among_real_rivals():
    a, b, c = np.random.default_rng(0).standard_normal((3, 7, 4), np.float32)
    task, real = tasks.Links(rivals=4), np.arange(7) < 6
    outputs = task.outputs(lambda *ends: task.readout.apply({}, *ends), (a, b, c), real)
    for row, loss in enumerate(task.losses(outputs, np.ones(7), {})[:6]):
        rivals = c[:4] if row < 4 else c[4:6]
        assert_close(loss, -scipy.special.log_softmax(np.vstack([b[row], rivals]) @ a[row])[0])


@pytest.mark.parametrize("where", ["sampled", "mesh"])
def test_ranking_learns_in_mini_batches_and_on_a_mesh(where):
    users, items = purchases(items=20)
    tastes = {BUYS: (users, 4 * items + users % 4)}
    links = data.split_links(data.from_relations({"user": 150, "item": 80}, tastes))
    recipe = train.recipe("gat", links).replace({"epochs": 25, "readout_width": 16})
    mesh = jax.make_mesh((2,), ("d",), (jax.sharding.AxisType.Auto,), devices=jax.devices()[:2])
    if where == "sampled":
        hops = 1 + len(recipe.settings["hidden"])
        recipe, mesh = recipe.replace({"batch_size": 256, "fanout": [5] * hops, "epochs": 10}), None
    assert train.run(recipe, links, mesh=mesh, progress=False).test > 0.9


def test_a_held_out_link_leaves_every_relation():
    views, edges = ("item", "seen_by", "user"), purchases()
    both = {views: (edges[1][::2], edges[0][::2]), BUYS: edges}
    whole = data.from_relations({"user": 150, "item": 80}, both)
    links = data.split_links(whole, relation="buys")
    assert links.sides == (range(150), range(150, 230))
    out = as_set(held_out(links, 1)) | as_set(held_out(links, 1)[:, ::-1])
    assert as_set(pairs_of(links.graph)) == as_set(pairs_of(whole.graph)) - out
    assert len(links.inputs["edge_types"]) == links.graph.n_edge[0]
    with pytest.raises(ValueError, match="relation must be one of"):
        data.split_links(whole, relation="sells")


def test_reciprocal_edges_are_two_links_and_a_reverse_may_be_a_negative():
    pairs = np.array([(a, b) for a in range(12) for b in range(12) if a < b or a == b + 1])
    links = data.split_links(gnnjax.make_graph(np.eye(12), *pairs.T), fractions=(0.6, 0.2, 0.2))
    assert as_set(links.pairs[links.labels == 1]) == as_set(pairs)
    edges = as_set(pairs_of(links.graph))
    assert edges == as_set(links.pairs[links.train_mask])
    assert as_set(held_out(links, 0)[:, ::-1]) & edges
    parts = {"train_mask": links.train_mask, "val_mask": links.val_mask, "pairs": links.pairs}
    options = {"task": tasks.Links(), "optimizer": optax.adam(0.01), "epochs": 1, "progress": False}
    train.fit(nn.GAT(4, hidden=()), links.graph, links.labels, **parts, **options)
    with pytest.raises(ValueError, match="is an edge of the graph"):
        tasks.Links().examples(
            links.graph, np.array([1, 0]), np.ones(2, bool), pairs=links.pairs[:2], part="val"
        )


def test_the_decoder_learns_which_way_a_link_runs(tmp_path):
    rng, kinds = np.random.default_rng(0), np.arange(90) % 3
    pairs = rng.integers(90, size=(2000, 2))
    pairs = pairs[(kinds[pairs[:, 0]] + 1) % 3 == kinds[pairs[:, 1]]]
    whole = gnnjax.make_graph(np.eye(3)[kinds], *pairs.T)
    links = data.split_links(whole)
    recipe = train.recipe("gat", links).replace({"epochs": 40, "readout_width": 16})
    train.run(recipe, links, out=tmp_path, progress=False)
    predictor, test = train.Predictor.load(tmp_path), held_out(links, 1)
    forward, back = (predictor.predict(links, pairs=x).values for x in (test, test[:, ::-1]))
    assert (forward > back).mean() > 0.95


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("spelling", ["{}", "2020-03-{:02}", "{}.3.2020"])
def test_in_time_the_model_sees_only_the_past(tmp_path, spelling, directed):
    rng = np.random.default_rng(0)
    rows = np.c_[rng.integers(30, size=(300, 2)), rng.integers(1, 29, 300)]
    lines = [f"{a},{b},{spelling.format(day)}\n" for a, b, day in rows]
    (tmp_path / "e.csv").write_text("from,to,when\n" + "".join(lines))
    whole = data.read(tmp_path / "e.csv", time="when", directed=directed)
    links = data.split_links(whole, fractions=(0.6, 0.2, 0.2))
    key, first = tuple if directed else frozenset, {}
    for a, b, day in sorted(rows.tolist(), key=lambda row: row[2]):
        first.setdefault(key((a, b)), day)
    train_days, val_days, test_days = (
        [first[key(pair)] for pair in links.pairs[mask & (links.labels == 1)].tolist()]
        for mask in (links.train_mask, links.val_mask, links.test_mask)
    )
    assert max(train_days) < min(val_days) <= max(val_days) < min(test_days)
    past = rows[rows[:, 2] <= max(train_days), :2].tolist()
    assert {*map(key, pairs_of(links.graph).tolist())} == {*map(key, past)}
    assert not directed or links.graph.n_edge[0] == len(past)


def test_a_split_column_is_kept_and_validation_comes_out_of_training(tmp_path):
    users, items = purchases()
    parts = np.where(np.arange(len(users)) % 5 == 0, "Test", "train")
    rows = "".join(f"{a},{b},{x}\n" for a, b, x in zip(users, items, parts, strict=True))
    (tmp_path / "e.csv").write_text("user,item,split\n" + rows + f"{users[0]},{items[0]},train\n")
    whole = data.read(tmp_path / "e.csv", types=("user", "item"))
    for seed in (0, 1):
        links = data.split_links(whole, seed=seed)
        found = links.pairs[links.test_mask & (links.labels == 1)]
        assert as_set(found) == as_set(np.c_[users, 150 + items][5::5])
        assert links.labels[links.val_mask].sum() == 48
    assert data.split_links(whole, fractions=(0.4, 0.1, 0.5)).train_mask.sum() == 480


@pytest.mark.parametrize(("power", "decoder"), [(1, "cosine"), (8, "dot")])
def test_the_default_decoder_can_tell_popularity_where_there_are_hubs(power, decoder):
    rng = np.random.default_rng(0)
    ends = (500 * rng.random((2, 1500)) ** power).astype(int)
    links = data.split_links(gnnjax.make_graph(rng.random((500, 20)), *ends, undirected=True))
    assert train.recipe("gat", links).decoder == decoder
