"""A ranking task that is written with public names alone, and is not a subclass of `Links`."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

import gnnjax
from gnnjax import nn, tasks, train

DATA = gnnjax.data.split_links(gnnjax.data.generate(num_nodes=90, num_features=8))
NODES = np.arange(90)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Triplets(tasks.Task):
    """A margin loss against one random node, scored by each link's rank among all the nodes."""

    def examples(self, graph, labels, mask, *, pairs=None, part="train"):
        return super().examples(graph, labels, mask & (labels == 1), pairs=pairs, part=part)

    def draw(self, graph, examples, rng):
        negatives = rng.choice(NODES, (len(examples.rows), 1))
        return tasks.Examples(np.hstack([examples.rows, negatives]), examples.labels)

    def outputs(self, readout, rows, mask):
        anchor, positive, *negative = rows
        if not negative:
            return readout(anchor, positive)
        return readout(anchor, positive) - readout(anchor, negative[0])

    def losses(self, outputs, labels, measured):
        return jax.nn.relu(1 - outputs[:, 0])

    def metrics(self, examples, width):
        return ("recall@10", "ndcg@10")

    def rank(self, graph, score, examples, known, part):
        first, second = examples.rows.T
        scores = np.asarray(score(first, NODES))
        ranks = 1 + (scores > scores[np.arange(len(first)), second, None]).sum(axis=1)
        return np.column_stack([ranks, np.bincount(first)[first]])

    def ranking_heuristic(self, graph):
        degrees = np.bincount(graph.receivers, minlength=90) + NODES / 100
        return "popularity", lambda nodes, partners: np.tile(degrees[partners], (len(nodes), 1))


TASK = Triplets(of="pairs", readout=nn.PairReadout())


def rank_links(scores, mask):
    """The first node and the rank of each link in the mask, from the scores of all pairs."""
    links = DATA.pairs[mask & (DATA.labels == 1)]
    order = np.argsort(-scores, axis=1, kind="stable")
    return links[:, 0], np.array([1 + list(order[a]).index(b) for a, b in links])


def recall_at_10(scores, mask):
    nodes, ranks = rank_links(scores, mask)
    return np.mean([np.mean(ranks[nodes == node] <= 10) for node in set(nodes)])


def test_a_recipe_trains_tests_saves_and_suggests_by_it(tmp_path):
    recipe = train.Recipe("gcn", task=TASK, epochs=30, learning_rate=0.02, readout_width=8)
    run = train.run(recipe, DATA, out=tmp_path, progress=False)
    predictor = train.Predictor.load(tmp_path, task=TASK)
    every_pair = np.indices((90, 90)).reshape(2, -1).T
    scores = predictor.predict(DATA, pairs=every_pair).values.reshape(90, 90)

    assert run.metric == "recall@10"
    assert run.fit.history["train_loss"][-1] < 0.8 * run.fit.history["train_loss"][0]
    assert run.val == pytest.approx(recall_at_10(scores, DATA.val_mask))
    assert run.test == pytest.approx(recall_at_10(scores, DATA.test_mask))
    name, popularity = TASK.ranking_heuristic(DATA.graph)
    expected = recall_at_10(popularity(NODES, NODES), DATA.test_mask)
    assert run.heuristic == (name, pytest.approx(expected))

    suggested = predictor.predict(DATA, top=1, nodes=np.array([0]))
    taken = [0, *DATA.graph.senders[DATA.graph.receivers == 0]]
    assert suggested.values.item() == pytest.approx(np.delete(scores[0], taken).max(), rel=1e-5)


def test_fit_chooses_the_epoch_by_a_ranked_metric_of_the_users():
    def mean_rank(outputs, labels, mask):
        return outputs[:, 1].mean(where=mask)

    metric = tasks.Metric("mean rank", mean_rank, higher_is_better=False, ranked=True)
    model = nn.GCN(8)
    examples = {"pairs": DATA.pairs, "train_mask": DATA.train_mask, "val_mask": DATA.val_mask}
    options = {"task": TASK, "optimizer": optax.adam(0.02), "epochs": 8, "progress": False}
    fit = train.fit(model, DATA.graph, DATA.labels, metric=metric, **examples, **options)

    every_pair = np.indices((90, 90)).reshape(2, -1).T
    scores = train.predict(model, fit.variables, DATA.graph, task=TASK, pairs=every_pair)
    _, ranks = rank_links(scores.reshape(90, 90), DATA.val_mask)
    assert fit.history["val_score"].min() == pytest.approx(ranks.mean())

    options["task"] = tasks.Values(of="pairs", readout=nn.PairReadout())
    with pytest.raises(
        ValueError, match="mean rank is for link prediction, or a task that overrides rank"
    ):
        train.fit(model, DATA.graph, DATA.labels, metric=metric, **examples, **options)
