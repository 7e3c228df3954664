"""`fit` on regression, link and graph-level tasks, and on a user's own task, loss and metric."""

import dataclasses

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
import pytest
import sklearn.linear_model
import sklearn.metrics

import gnnjax
from gnnjax import ops, sample, tasks, train
from gnnjax.nn import GraphReadout, PairReadout
from tests.support import assert_close

DATA = gnnjax.data.generate(num_nodes=120, num_classes=2, num_features=4)
LINKS = gnnjax.data.split_links(DATA)
X, ADAM, SGD = DATA.graph.nodes, optax.adam(0.05), optax.sgd(0.1)
RNG = np.random.default_rng(0)
PRICES = (
    X @ RNG.normal(size=(4, 2)) * [1e5, 1e-3] + [3e6, 1] + RNG.normal(size=(120, 2)) * [1e4, 1e-4]
)


def ring(count, rng):
    ends = np.arange(count), np.roll(np.arange(count), 1)
    graph = gnnjax.make_graph(np.float32(rng.normal(size=(count, 4))), *ends, undirected=True)
    return graph._replace(globals=np.float32([[count]]))


RINGS = [ring(count, RNG) for count in RNG.integers(3, 9, 60)]
TOTALS = np.array([graph.nodes[:, 0].sum() for graph in RINGS])
GRAPHS = gnnjax.data.from_graphs(RINGS, TOTALS, regression=True)


class Linear(nn.Module):
    num_classes: int = 2

    @nn.compact
    def __call__(self, graph):
        return nn.Dense(self.num_classes, name="dense")(graph.nodes)


class Smooth(nn.Module):
    num_classes: int = 3

    @nn.compact
    def __call__(self, graph):
        rows = nn.Dense(self.num_classes)(graph.nodes)
        return rows + ops.aggregate(graph, lambda x, *_: x, sender=rows, reduce="mean")


def arguments(data, **changes):
    given = {"graph": data.graph, "labels": data.labels, "pairs": data.pairs, "optimizer": ADAM}
    masks = {"train_mask": data.train_mask, "val_mask": data.val_mask}
    return given | masks | {"epochs": 30, "progress": False} | changes


def fit(model, data=DATA, **changes):
    return train.fit(model, **arguments(data, **changes))


def best(result):
    return result.history["val_score"][result.best_epoch]


def test_values_are_least_squares_in_the_labels_units():
    gaps = np.where((np.arange(120) % 5 == 0)[:, None] & [False, True], np.nan, PRICES)
    everyone = {"train_mask": np.ones(120, bool), "val_mask": None, "epochs": 400}
    result = fit(Linear(), labels=PRICES, task=tasks.Values(), optimizer=SGD, **everyone)
    assert (list(result.history), result.best_epoch) == (["train_loss"], 399)
    expected = sklearn.linear_model.LinearRegression().fit(X, PRICES).predict(X)
    found = train.predict(Linear(), result.variables, DATA.graph)
    assert (np.abs(found - expected).max(axis=0) < 0.01 * PRICES.std(axis=0)).all()

    result = fit(Linear(), labels=gaps, task=tasks.Values(), metric="mae", epochs=100)
    errors = np.abs(train.predict(Linear(), result.variables, DATA.graph) - gaps)[DATA.val_mask]
    assert best(result) == result.history["val_score"].min()
    assert best(result) == pytest.approx(np.nanmean(errors, axis=0).mean(), rel=1e-3)


def test_class_weights_equal_scikit_learns():
    rare = np.int32(X[:, 0] + RNG.normal(size=120) > np.quantile(X[:, 0], 0.9))
    everyone = {"train_mask": np.ones(120, bool), "val_mask": None, "epochs": 600}
    for weights, theirs in (("balanced", "balanced"), ([1, 5], {0: 1, 1: 5})):
        result = fit(Linear(), labels=rare, task=tasks.Classes(weights=weights), **everyone)
        peer = sklearn.linear_model.LogisticRegression(C=1e9, class_weight=theirs).fit(X, rare)
        margins = np.diff(train.predict(Linear(), result.variables, DATA.graph))[:, 0]
        np.testing.assert_allclose(margins, peer.decision_function(X), atol=0.02)


def test_an_own_loss_a_host_metric_and_a_callback():
    counts, seen = np.float32(RNG.poisson(np.exp(X[:, :1] / 2))), []

    def deviance(outputs, labels):
        return sklearn.metrics.mean_poisson_deviance(labels, np.exp(outputs))

    result = fit(
        Linear(1),
        labels=counts,
        task=tasks.Task(loss=lambda out, n: jnp.exp(out) - n * out),
        metric=tasks.Metric("deviance", deviance, higher_is_better=False, on_host=True),
        callback=seen.append,
    )
    outputs = train.predict(Linear(1), result.variables, DATA.graph)
    assert_close(best(result), deviance(outputs[DATA.val_mask], counts[DATA.val_mask]))
    assert best(result) == result.history["val_score"].min() < result.history["val_score"][0]
    assert seen == [{"epoch": i} | {k: v[i] for k, v in result.history.items()} for i in range(30)]


def test_tasks_that_differ_in_a_plain_attribute_do_not_share_a_program():
    class Pinball(tasks.Task):
        def __init__(self, quantile):
            super().__init__()
            self.quantile = quantile

        def losses(self, outputs, labels, measured):
            error = labels - outputs[:, 0]
            return jnp.maximum(self.quantile * error, (self.quantile - 1) * error)

    noise, shares = np.float32(RNG.normal(size=120)), []
    for quantile in (0.1, 0.9):
        result = fit(
            Linear(1),
            labels=noise,
            task=Pinball(quantile),
            epochs=400,
            monitor="last",
            optimizer=SGD,
        )
        below = noise < train.predict(Linear(1), result.variables, DATA.graph)[:, 0]
        shares.append(below[DATA.train_mask].mean())
    assert shares == pytest.approx(
        [0.1, 0.9], abs=5 / 72
    )  # five weights can fit five nodes exactly


def test_each_epoch_draws_fresh_pairs_that_are_no_edges():
    batch = gnnjax.graph.pad(jraph.batch_np(RINGS[:9])).graph
    real = np.stack([batch.senders, batch.receivers], axis=1)[: batch.n_edge[:-1].sum()]
    links, owner = tasks.Examples(real, np.ones(len(real), int)), np.repeat(range(10), batch.n_node)
    first, second = (tasks.Links(negatives=2).draw(batch, links, RNG) for _ in range(2))
    drawn = first.rows[first.labels == 0]
    assert len(drawn) == 2 * len(real)
    assert not np.array_equal(first.rows, second.rows)
    assert not {*map(tuple, drawn)} & {*map(tuple, real), *((i, i) for i in range(99))}
    assert (owner[drawn[:, 0]] == owner[drawn[:, 1]]).all()
    assert owner[drawn].max() < 9


@pytest.mark.parametrize("kind", ["dot", "cosine", "mlp"])
def test_the_best_links_are_the_highest_of_all_scored_pairs(monkeypatch, kind):
    monkeypatch.setattr("gnnjax.train._engine.outputs._MAX_READOUT_EXAMPLES", 3000)
    monkeypatch.setattr("gnnjax.tasks._links.ranking._MAX_SCORES_PER_BLOCK", 3000)
    task = tasks.Links(readout=PairReadout(kind, hidden=(4,)))
    result = fit(Smooth(), LINKS, task=task, epochs=3)
    given = (Smooth(), result.variables, LINKS.graph)
    every = np.indices((120, 120)).reshape(2, -1).T
    logits = train.predict(*given, task=task, pairs=every).reshape(120, 120)
    assert_close(logits, logits.T)
    scored = logits[tuple(LINKS.pairs[LINKS.val_mask].T)]
    assert_close(best(result), sklearn.metrics.roc_auc_score(LINKS.labels[LINKS.val_mask], scored))

    logits[LINKS.graph.senders, LINKS.graph.receivers] = logits[np.eye(120, dtype=bool)] = -np.inf
    pairs, found = train.best_links(*given, task=task, top=3)
    assert_close(found, -np.sort(-logits)[:, :3].ravel())
    assert_close(found, logits[tuple(pairs.T)])
    with pytest.raises(TypeError, match="task"):  # the variables do not say which readout it was
        train.best_links(*given, top=3)


@pytest.mark.parametrize("pool", ["sum", "mean", "max", "attention"])
def test_a_readout_is_its_formula_on_each_graph(pool):
    empty = jax.tree.map(lambda x: x[:0], RINGS[0])._replace(
        n_node=np.int32([0]), n_edge=np.int32([0])
    )
    batch = jraph.batch_np([g._replace(globals=None) for g in (RINGS[0], empty, RINGS[1])])
    readout = GraphReadout(pool=pool)
    variables = jax.tree.map(lambda x: 300 * x, readout.init(jax.random.key(0), batch))

    def formula(x):
        if pool != "attention":
            return getattr(x, pool)(axis=0)
        return jax.nn.softmax(x @ variables["params"]["score"]["kernel"][:, 0]) @ x

    expected = np.stack([formula(RINGS[0].nodes), np.zeros(4), formula(RINGS[1].nodes)])
    assert_close(readout.apply(variables, batch), expected, 1e-4)
    assert np.isfinite(
        jax.grad(lambda x: readout.apply(variables, batch._replace(nodes=x)).sum())(batch.nodes)
    ).all()


SUM = tasks.Values(of="graphs", readout=GraphReadout(1, "sum"))


def test_whole_graphs_learn_in_batches_and_predict_as_on_the_whole():
    sampler = sample.GraphSampler(GRAPHS.graph, batch_size=8)
    result = fit(Linear(), GRAPHS, graph=sampler, task=SUM)
    batched, whole = (
        train.predict(Linear(), result.variables, g, task=SUM) for g in (sampler, GRAPHS.graph)
    )
    assert_close(batched, whole)
    assert np.abs(batched[:, 0] - TOTALS).max() < 0.2
    with pytest.raises(ValueError, match="pass the task that fit had"):
        train.predict(Linear(), result.variables, sampler)


def test_a_module_may_read_globals_and_integer_types_and_pool_by_itself():
    class Own(nn.Module):
        @nn.compact
        def __call__(self, graph):
            pooled = ops.pool(
                graph,
                nn.Embed(2, 1, embedding_init=nn.initializers.zeros)(graph.nodes),
                reduce="sum",
            )
            return graph._replace(globals=pooled + nn.Dense(1)(graph.globals / 5))

    typed = [
        g._replace(nodes=np.int32(g.nodes[:, 0] > 0), globals=g.nodes[:1, 1:2] * 5) for g in RINGS
    ]
    labels = np.array([g.nodes.sum() + g.globals[0, 0] / 3 for g in typed])
    data = gnnjax.data.from_graphs(typed, labels, regression=True)
    recipe = train.Recipe(
        Own, task=tasks.Values(of="graphs"), epochs=60, learning_rate=0.05, batch_size=8
    )
    assert train.run(recipe, data, progress=False).test < 0.1


@pytest.mark.parametrize("case", ["links", "sampled links", "graphs"])
def test_a_mesh_and_a_vmapped_group_give_one_runs_result(case):
    data, options = LINKS, {"task": tasks.Links(readout=PairReadout("mlp", hidden=(4,)))}
    if case == "sampled links":
        options["graph"] = sample.NeighborSampler(LINKS.graph, fanout=[99], batch_size=400)
    if case == "graphs":
        alike = jraph.batch_np([ring(4, RNG) for _ in RINGS])  # so that batches close alike
        data, options = GRAPHS, {"task": SUM, "graph": sample.GraphSampler(alike, batch_size=8)}
    options |= {"optimizer": optax.sgd(0.005), "epochs": 3}
    alone = fit(Smooth(), data, **options, seed=1)
    mesh = jax.make_mesh((4,), ("devices",))
    assert_close(fit(Smooth(), data, **options, seed=1, mesh=mesh), alone, 1e-4)

    fewer = data.train_mask & (np.arange(len(data.labels)) % 2 == 0 if case != "links" else True)
    masks = {"train_mask": np.stack([fewer, data.train_mask]), "seeds": [0, 1], "group_size": 2}
    short, same = train.fit_many(Smooth(), **arguments(data, **options, **masks))
    assert_close(same, alone, 1e-4)
    assert_close(short, fit(Smooth(), data, **options, train_mask=fewer), 1e-4)


def test_the_host_reads_no_loss_until_an_epoch_of_batches_ends(monkeypatch):
    events, ahead, update = [], [], train._engine.steps.run_update

    class Watched:
        def __init__(self, loss):
            self.loss, self.number = loss, events.count("update")

        def __array__(self, *_, **__):
            events.append("read")
            return np.asarray(self.loss)

        def block_until_ready(self):
            ahead.append(events.count("update") - self.number)

    def watch(*given):
        after, loss = update(*given)
        events.append("update")
        return after, Watched(loss)

    watch.lower = update.lower
    monkeypatch.setattr(train._engine.steps, "run_update", watch)
    sampler = sample.GraphSampler(GRAPHS.graph, batch_size=8)
    fit(Linear(), GRAPHS, graph=sampler, task=SUM, epochs=1)
    assert events.count("update") >= 6
    assert events == sorted(events, reverse=True) != events[::-1]
    assert set(ahead) == {2}  # it waits, but never for the updates that it has just sent
    monkeypatch.undo()
    with pytest.raises(FloatingPointError, match=r"train_loss became .* in epoch 0: lower"):
        fit(Linear(), GRAPHS, graph=sampler, task=SUM, optimizer=optax.sgd(1e20))


def test_batches_of_nci1_are_tight_and_keep_their_graphs(real_data):
    real_data("tu")
    graph = gnnjax.data.load("nci1").graph
    graph = graph._replace(globals=np.arange(4110))
    for seed in (None, 0):
        batches = list(sample.GraphSampler(graph, batch_size=32).batches(seed=seed))
        chex.assert_trees_all_equal_shapes(*batches)
        assert np.mean([batch.inputs["node_mask"].mean() for batch in batches]) > 0.8
        assert sorted(g for batch in batches for g in batch.graphs if g >= 0) == list(range(4110))
    sums = np.asarray(ops.pool(graph, graph.nodes, reduce="sum"))
    for batch in batches[::40]:
        gnnjax.graph.check(batch.graph)
        real = np.asarray(jraph.get_graph_padding_mask(batch.graph))
        assert (batch.graph.globals[real] == batch.graphs[real]).all()
        assert_close(
            ops.pool(batch.graph, batch.graph.nodes, reduce="sum")[real], sums[batch.graphs[real]]
        )


NAN = tasks.Metric("undefined", lambda outputs, labels, mask: jnp.nan)
WHOLE = dataclasses.replace(LINKS, graph=DATA.graph)


@pytest.mark.parametrize(
    ("data", "changes", "error", "message"),
    [
        (DATA, {"task": tasks.Task()}, ValueError, "Task needs a loss"),
        (
            DATA,
            {"task": tasks.Task(loss=lambda x, y: x.mean())},
            ValueError,
            "a row for each example",
        ),
        (DATA, {"task": tasks.Values}, TypeError, "task must be a tasks.Task"),
        (DATA, {"task": tasks.Values()}, ValueError, "1 targets for 2 outputs"),
        (DATA, {"task": tasks.Values(), "labels": PRICES * np.nan}, ValueError, "needs a number"),
        (
            DATA,
            {"task": tasks.Values(), "labels": PRICES + 1e12},
            ValueError,
            "subtract a constant",
        ),
        (DATA, {"task": tasks.Classes(weights=[1, 2, 3])}, ValueError, "3 class weights for 2"),
        (DATA, {"metric": "rmse"}, ValueError, "rmse cannot score the labels in val_mask"),
        (DATA, {"metric": len}, TypeError, "metric must be a name or a tasks.Metric"),
        (DATA, {"metric": NAN}, FloatingPointError, "val_score became NaN in epoch 0"),
        (LINKS, {}, ValueError, "a task on nodes takes no pairs"),
        (LINKS, {"task": tasks.Links(), "pairs": LINKS.pairs + 1}, ValueError, "has 120 nodes"),
        (WHOLE, {"task": tasks.Links()}, ValueError, "of val_mask is an edge of the graph"),
        (GRAPHS, {"task": tasks.Values(of="graphs")}, ValueError, "give the task a readout"),
        (GRAPHS, {"task": tasks.Values()}, ValueError, "a row for each of the nodes"),
        (GRAPHS, {"task": SUM, "val_mask": np.zeros(60, bool)}, ValueError, "it selects no graph"),
    ],
)
def test_bad_input(unchecked, data, changes, error, message):
    with pytest.raises(error, match=message):
        fit(Linear(), data, **changes)
