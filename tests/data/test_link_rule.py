"""The rule of link prediction, on random heterogeneous graphs, against formulas over plain rows.

Nothing that training sees may depend on which links are held out, except that those links and their
copies are absent. A reported score is what `predict` would have reached on the data as it stood.
"""

import collections
import contextlib
import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from gnnjax import data, tasks, train
from gnnjax.graph._pairs import pairs_of
from gnnjax.tasks._links import heuristics
from gnnjax.train._runs.leaks import check_held_out_is_unseen, extend_sketch

COUNTS = {"user": 40, "item": 70, "tag": 6}
BUYS, VIEWS = ("user", "buys", "item"), ("user", "views", "item")
Row = collections.namedtuple("Row", "sender receiver time part")


@dataclasses.dataclass
class World:
    """Tables of rows. The first is to be predicted, and `mirrors` names each mirror's original."""

    tables: dict
    mirrors: dict
    timed: set
    marked: set

    @property
    def target(self):
        return next(iter(self.tables))

    def build(self, tables=None):
        tables = tables or self.tables
        columns = {name: np.array(rows).reshape(-1, 4).T for name, rows in tables.items()}
        inputs = {
            "edge_time": {name: columns[name][2] for name in self.timed},
            "edge_split": {name: columns[name][3] for name in self.marked},
        }
        edges = {name: each[:2] for name, each in columns.items()}
        inputs = {name: each for name, each in inputs.items() if each}
        return data.from_relations(COUNTS, edges, inputs=inputs, directed=True)

    def list_links(self, links, mask):
        """The links in the mask, with each node counted within its type."""
        starts = [links.types.rows(name).start for name in self.target[::2]]
        return {*map(tuple, (links.pairs[mask & (links.labels == 1)] - starts).tolist())}

    def as_it_stood(self, links):
        """The tables without the held-out links, the future, and other tables' held-out rows."""
        training = self.list_links(links, links.train_mask)
        first_times = {}
        for row in sorted(self.tables[self.target], key=lambda row: row.time):
            first_times.setdefault(row[:2], row.time)
        now = max(first_times[link] for link in training)

        def stays(name, row):
            if name in self.timed and row.time > now:
                return False
            if name == self.target:
                return row[:2] in training
            return name not in self.marked or row.part == 0

        stood = {}
        for name, rows in self.tables.items():
            original = self.mirrors.get(name)
            if original is None:
                stood[name] = [row for row in rows if stays(name, row)]
            else:
                left = {row[:2] for row in stood[original]}
                rows = [row for row in rows if name not in self.timed or row.time <= now]
                stood[name] = [row for row in rows if (row.receiver, row.sender) in left]
        return stood


def draw_world(seed):
    rng = np.random.default_rng(seed)
    second = ("item", "user")[seed % 2]
    has_times, has_split = seed // 2 % 2, seed // 4 % 2

    def draw_rows(first, second, count):
        ends = rng.integers((COUNTS[first], COUNTS[second]), size=(count, 2)).tolist()
        ends = [(a, b) for a, b in ends if first != second or a != b]
        ends += ends[:10]  # repeats
        parts = rng.choice(3, len(ends), p=(0.7, 0.1, 0.2))
        times = rng.integers(10, 100, len(ends))
        return [Row(*pair, *rest) for pair, *rest in zip(ends, times, parts, strict=True)]

    target, views, tags = ("user", "buys", second), ("user", "views", second), ("item", "is", "tag")
    bought = draw_rows("user", second, 250)
    looks = [row._replace(time=row.time - 5, part=0) for row in bought]  # before each purchase
    tables = {target: bought, views: looks + draw_rows("user", second, 200)}
    tables[tags] = draw_rows("item", "tag", 60)
    timed = {target, views} if has_times else set()
    marked = {target} if has_split else set()
    marked |= {name for name in (views, tags) if has_split and rng.random() < 0.7}

    mirrors = {}
    for index, original in enumerate((target, views, tags)):
        if rng.random() < 0.7:
            name = (original[2], rng.choice([f"rev_{original[1]}", f"r{index}"]), original[0])
            rows = [Row(b, a, *rest) for a, b, *rest in tables[original]]
            tables[name] = [rows[i] for i in rng.permutation(len(rows))]
            mirrors[name] = original
            if original in timed and rng.random() < 0.5:
                timed.add(name)
    return World(tables, mirrors, timed, marked)


def list_edges(dataset):
    return sorted(np.c_[pairs_of(dataset.graph), dataset.inputs["edge_types"]].tolist())


@pytest.mark.parametrize("seed", range(48))
def test_training_sees_all_but_the_held_out_links_and_their_copies(seed):
    world = draw_world(seed)
    links = data.split_links(world.build(), seed=seed)
    stood = world.build(world.as_it_stood(links))
    assert list_edges(links) == list_edges(stood)
    np.testing.assert_array_equal(links.graph.nodes, stood.graph.nodes)

    # Negatives come from every pair that is no training link: viewed ones, and held-out ones too.
    task = tasks.Links(sides=links.sides, directed=links.directed, negatives=300)
    parts = [
        task.examples(links.graph, links.labels, mask, pairs=links.pairs, part=part)
        for part, mask in (("train", links.train_mask), ("val", links.val_mask))
    ]
    drawn = task.draw(links.graph, parts[0], np.random.default_rng(0))
    negatives = {*map(tuple, drawn.rows[drawn.labels == 0].tolist())}
    known = {*map(tuple, parts[0].rows.tolist())}
    free = {(a, b) for a, _ in known for b in links.sides[1] if a != b} - known
    assert not negatives & known
    assert len(free - negatives) < 0.01 * len(free)


@pytest.mark.parametrize(("seed", "keep_edges"), [(0, False), (2, True), (4, True), (6, True)])
def test_the_reported_recall_is_what_predict_reaches(tmp_path, seed, keep_edges):
    world = draw_world(seed)
    links = data.split_links(world.build(), seed=seed)
    changes = {"epochs": 2, "readout_width": 8, "eigenvectors": 0, "keep_edges": keep_edges}
    run = train.run(
        train.recipe("gcn", links).replace(changes), links, out=tmp_path, progress=False
    )
    stood = world.build(world.as_it_stood(links))
    found = train.Predictor.load(tmp_path).predict(stood, top=70)
    suggestions = list(zip(found.ids, found.partners, strict=True))
    training, val, test = (
        world.list_links(links, mask)
        for mask in (links.train_mask, links.val_mask, links.test_mask)
    )
    assert {*suggestions} == {(a, b) for a in range(40) for b in range(70)} - training

    def recall(wanted, known):
        shares = []
        for user in {a for a, _ in wanted}:
            best = [pair for pair in suggestions if pair[0] == user and pair not in known][:20]
            shares.append(np.mean([pair in best for pair in wanted if pair[0] == user]))
        return np.mean(shares)

    assert run.metric == "recall@20"
    assert run.val == pytest.approx(recall(val, set()), abs=1e-5)
    assert run.test == pytest.approx(recall(test, val), abs=1e-5)

    predictor = run.predictor
    ready = predictor.preprocess(stood)
    with pytest.raises(ValueError, match="known="):
        train.best_links(predictor.model, predictor.variables, ready.graph, task=predictor.task)


def shop(items=60, **options):
    rng = np.random.default_rng(0)
    edges = {name: rng.integers((50, items), size=(120, 2)).T for name in (BUYS, VIEWS)}
    return data.from_relations({"user": 50, "item": items}, edges, **options)


DAYS = 19700 + np.arange(120.0)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"edge_time": {BUYS: DAYS, VIEWS: 86400 * DAYS}}, "different units"),
        ({"edge_time": {BUYS: 864e5 * DAYS, VIEWS: 86400 * DAYS}}, "different units"),
        ({"edge_time": {BUYS: DAYS - 19700, VIEWS: 86400 * (DAYS - 19700)}}, "different units"),
        ({"edge_time": {BUYS: DAYS}, "edge_clicked": {VIEWS: DAYS}}, "'edge_clicked' may hold"),
        ({"edge_time": {BUYS: DAYS, VIEWS: np.append(DAYS[1:], np.nan)}}, "have no time"),
    ],
)
def test_times_that_cannot_be_compared_are_refused(inputs, message):
    with pytest.raises(ValueError, match=message):
        data.split_links(shop(inputs=inputs))


@pytest.mark.parametrize("vote", [0.0, -1.0])
def test_a_dislike_is_refused_as_a_link_and_may_be_another_relation(vote):
    votes = np.where(np.arange(120) % 4, 1, vote)
    with pytest.raises(ValueError, match=r"30 of the edges.*weight.* to none"):
        data.split_links(shop(weights={BUYS: votes}))
    data.split_links(shop(weights={VIEWS: votes}))


def test_a_dislike_is_found_beside_another_tables_features():
    users, items = np.arange(60) % 7, np.arange(60) % 11
    views = pd.DataFrame({"user": users, "item": items + 5, "seconds": -1.0})
    votes = pd.DataFrame({"user": users, "item": items, "weight": np.arange(60.0)})
    whole = data.read(
        [{"views": views}, {"votes": votes}], types=[("user", "item")] * 2, edge_features="seconds"
    )
    data.split_links(whole, relation="views")
    with pytest.raises(ValueError, match="1 of the edges"):
        data.split_links(whole, relation="votes")


@pytest.mark.parametrize(("items", "metric"), [(15, None), (30, None), (60, "recall@20")])
def test_few_items_get_a_metric_that_can_fail(items, metric):
    links = data.split_links(shop(items))
    assert links.metric == metric
    offered = tasks.Links(sides=links.sides).metrics(tasks.Examples(links.pairs, links.labels), 1)
    assert offered[0] == "roc_auc"
    assert ("recall@20" in offered) == (items > 20)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([10] * 12, [100, 10, 10]), ([40] * 3, [40] * 3), ([1, 1, 118], [1, 1, 118])],
)
def test_coarse_times_fill_every_part(sizes, expected):
    edges = {BUYS: (np.arange(120) % 50, np.arange(120) % 59)}
    times = {"edge_time": {BUYS: np.repeat(range(len(sizes)), sizes)}}
    links = data.split_links(data.from_relations({"user": 50, "item": 59}, edges, inputs=times))
    masks = (links.train_mask, links.val_mask, links.test_mask)
    assert [links.labels[mask].sum() for mask in masks] == expected


def test_the_sides_follow_the_columns():
    rng = np.random.default_rng(0)
    ids = rng.permutation(9000)[:160]
    users = np.append(rng.choice(ids[:40], 300), ids[40:80])  # with 40 isolated pairs
    items = np.append(rng.choice(ids[80:120], 300), ids[120:])
    whole = data.read(pd.DataFrame({"user_id": users, "item_id": items}))
    links = data.split_links(whole)
    assert links.sides == whole.sides
    recipe = train.Recipe("gcn", epochs=1, readout_width=4, settings={"hidden": ()})
    found = train.run(recipe, links, progress=False).predictor.predict(whole, top=5)
    is_user = [np.isin(np.array(each, int), users) for each in (found.ids, found.partners)]
    assert (is_user[0] != is_user[1]).all()


@pytest.mark.parametrize("bipartite", [False, True])
def test_paths_in_small_blocks_equal_the_dense_product(monkeypatch, bipartite):
    monkeypatch.setattr(heuristics, "_ENTRIES_PER_BLOCK", 300)
    paths = heuristics.PathHeuristic(shop().graph, bipartite)
    expected = paths.first.toarray() @ paths.middle.toarray() @ paths.last.toarray()
    for nodes, partners in ((np.arange(9), np.arange(110)), (np.arange(110), np.arange(45, 60))):
        wanted = expected[np.ix_(nodes, partners)]
        np.testing.assert_allclose(paths.score_all_pairs(nodes, partners), wanted, rtol=1e-5)
        pairs = np.array([(a, b) for a in nodes for b in partners])
        np.testing.assert_allclose(paths.score_pairs(pairs)[:, 0], wanted.ravel(), rtol=1e-5)


def test_the_walk_takes_memory_in_proportion_to_the_edges():
    users = np.repeat(range(20_000), 3)
    edges = {BUYS: (users, np.random.default_rng(0).integers(20, size=len(users)))}
    graph = data.from_relations({"user": 20_000, "item": 20}, edges).graph
    paths = heuristics.PathHeuristic(graph, bipartite=True)
    tracemalloc.start()
    paths.score_all_pairs(np.arange(5000), np.arange(20_000, 20_020))
    paths.score_pairs(pairs_of(graph)[:3000])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 150e6


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_baselines_failure_costs_no_run(tmp_path, monkeypatch, caplog, error):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(heuristics.PathHeuristic, "__init__", fail)
    links = data.split_links(shop())
    recipe = train.Recipe("gcn", epochs=1, readout_width=4, settings={"hidden": ()})
    with contextlib.suppress(KeyboardInterrupt):
        assert train.run(recipe, links, out=tmp_path, progress=False).heuristic is None
        assert "MemoryError" in caplog.text
    assert train.Predictor.load(tmp_path).relation == BUYS


def test_a_view_of_a_held_out_pair_is_no_leak_into_pretraining():
    whole = draw_world(0).build()
    links = data.split_links(whole)
    own = extend_sketch({}, links, np.zeros(len(links.labels), bool))
    check_held_out_is_unseen(own, links, same_features=True)
    with pytest.raises(ValueError, match="held out here"):
        check_held_out_is_unseen(extend_sketch({}, whole, whole.train_mask), links, True)
