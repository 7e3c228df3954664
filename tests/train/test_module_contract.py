"""What a user's module may ask of training, and give back: docs/reference/contract.md."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
import pytest
from flax import nnx

import gnnjax
from gnnjax import acmp, ops, sample, tasks, train
from tests.support import assert_close, random_graph

GRAPH = jraph.batch_np([random_graph(n, nodes=n, edges=2 * n + 1) for n in (3, 5, 14, 6, 20, 4)])
NODES, EDGES = np.arange(52), np.arange(110)
SGD, STILL = optax.sgd(0.1), optax.sgd(0.0)


def fit(model, source=GRAPH, **changes):
    options = {"train_mask": NODES >= 0, "val_mask": None, "optimizer": SGD, "epochs": 1}
    return train.fit(model, source, NODES % 2, **(options | changes), progress=False)


def first_loss(model, **changes):
    return fit(model, **changes).history["train_loss"][0]


def mesh_of(count):
    return jax.make_mesh((count,), ("x",), devices=jax.devices("cpu")[:count])


class Dropping(nn.Module):
    rate: float

    @nn.compact
    def layers(self, graph, drops, stream="dropout"):
        dropout = nn.Dropout(self.rate, deterministic=not drops, rng_collection=stream)
        return nn.Dense(2)(dropout(graph.nodes))


class Training(Dropping):
    def __call__(self, graph, training=False):
        return self.layers(graph, training)


class Deterministic(Dropping):
    def __call__(self, graph, deterministic=True):
        return self.layers(graph, not deterministic)


class Field(Dropping):
    deterministic: bool = True

    def __call__(self, graph):
        return self.layers(graph, not self.deterministic)


class OtherStream(Dropping):
    def __call__(self, graph, is_training):
        return self.layers(graph, is_training, "noise")


class HandsOn(nn.Module):
    rate: float

    @nn.compact
    def __call__(self, graph, **options):
        return gnnjax.nn.GATLayer(2, input_dropout=self.rate)(graph, **options)


def in_a_sequence(rate):
    return nn.Sequential([gnnjax.nn.GATLayer(2, input_dropout=rate)])


def rematerialised(rate):
    return nn.remat(gnnjax.nn.GATLayer)(2, input_dropout=rate)


@pytest.mark.parametrize(
    "build",
    [Training, Deterministic, Field, OtherStream, HandsOn, in_a_sequence, rematerialised],
)
def test_dropout_is_on_in_training_and_off_in_prediction(build):
    plain, dropped = (fit(build(rate), optimizer=STILL) for rate in (0.0, 0.9))
    assert abs(plain.history["train_loss"][0] - dropped.history["train_loss"][0]) > 0.01
    logits = train.predict(build(0.9), dropped.variables, GRAPH)
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, NODES % 2).mean()
    assert_close(loss, plain.history["train_loss"][0])


@pytest.mark.parametrize(("drops", "words"), [(False, "stays off"), (True, "keeps dropout on")])
def test_dropout_that_the_mode_cannot_reach_is_refused(drops, words):
    class Odd(Dropping):
        def __call__(self, graph, noisy=drops):
            return self.layers(graph, noisy)

    with pytest.raises(ValueError, match=f"Odd .*{words}.* train"):
        fit(Odd(0.5))


class MonteCarlo(Dropping):
    def __call__(self, graph):
        return self.layers(graph, drops=True)


class MonteCarloGAT(nn.Module):
    rate: float

    @nn.compact
    def __call__(self, graph):
        return gnnjax.nn.GATLayer(2, input_dropout=self.rate)(graph, train=True)


@pytest.mark.parametrize("build", [MonteCarlo, MonteCarloGAT])
def test_monte_carlo_dropout_needs_check_false(build):
    with pytest.raises(ValueError, match=r"keeps dropout on.*check=False"):
        fit(build(0.5))
    variables = fit(build(0.5), check=False).variables
    plain, dropped = (train.predict(build(x), variables, GRAPH, check=False) for x in (0.0, 0.5))
    assert np.abs(plain - dropped).max() > 0.1


def test_noise_may_come_from_the_dropout_stream():
    class Noisy(nn.Module):
        @nn.compact
        def __call__(self, graph, train):
            x = nn.Dropout(0.5, deterministic=not train)(graph.nodes)
            return nn.Dense(5)(x) * 0 + jax.random.normal(self.make_rng("dropout"), x.shape)

    noise = train.predict(Noisy(), fit(Noisy()).variables, GRAPH)
    assert abs(noise.std() - 1) < 0.2


def test_a_word_in_the_code_asks_for_no_argument():
    class Talks(nn.Module):
        def __call__(self, graph, **options):
            assert options.keys().isdisjoint(["eval"]), "eval"
            assert not options, "node_mask"
            return graph.nodes

    assert_close(train.predict(Talks(), {}, GRAPH), GRAPH.nodes)


class Normed(nn.Module):
    masked: bool

    @nn.compact
    def __call__(self, graph, train, node_mask):
        mask = node_mask[:, None] if self.masked else None
        return nn.Dense(2)(
            nn.BatchNorm(not train, momentum=0.0, name="norm")(graph.nodes, mask=mask)
        )


def test_a_batch_norm_counts_no_padding():
    graph = GRAPH._replace(nodes=GRAPH.nodes + 10)
    sampler = sample.NeighborSampler(graph, fanout=[99], batch_size=64)
    for source in (graph, sample.GraphSampler(graph, batch_size=8), sampler):
        found = fit(Normed(masked=True), source).variables["batch_stats"]["norm"]
        assert_close(found, {"mean": graph.nodes.mean(0), "var": graph.nodes.var(0)}, 1e-3)
    with pytest.raises(ValueError, match=r"Normed .* including the padding; name node_mask"):
        fit(Normed(masked=False), sample.GraphSampler(graph, batch_size=2))


class Echo(nn.Module):
    """Its outputs are what it was given."""

    @nn.compact
    def __call__(self, graph, node_mask, edge_mask, node_ids, degrees, position, toll, scale):
        tolls = ops.aggregate(graph, lambda _, __, x: x, edge=toll, edge_mask=edge_mask)
        rows = jnp.stack([node_mask, node_ids, degrees, position["x"], tolls], axis=1)
        return rows * scale * self.param("one", nn.initializers.ones, ())


@pytest.mark.parametrize("how", ["whole", "graphs", "neighbours", "mesh", "graphs on a mesh"])
def test_offers_and_inputs_follow_their_rows(how):
    source = {
        "graphs": sample.GraphSampler(GRAPH, batch_size=2),
        "neighbours": sample.NeighborSampler(GRAPH, fanout=[99], batch_size=7),
    }.get(how.split()[0], GRAPH)
    toll, gates = np.float32(EDGES), EDGES % 3 > 0
    inputs = {"position": {"x": np.float32(NODES) / 2}, "toll": toll, "scale": np.float32(2)}
    options = {
        "inputs": inputs | {"edge_mask": gates},
        "mesh": mesh_of(2) if "mesh" in how else None,
    }
    found = train.predict(Echo(), {"params": {"one": np.float32(1)}}, source, **options)
    degrees, tolls = (np.bincount(GRAPH.receivers, x, 52) for x in (gates, gates * toll))
    assert_close(found, 2 * np.stack([np.ones(52), NODES, degrees, NODES / 2, tolls], axis=1))


def test_the_masks_mark_a_batchs_padding():
    class Counts(nn.Module):
        @nn.compact
        def __call__(self, graph, node_mask, edge_mask, graph_mask):
            counts = self.variable("seen", "counts", jnp.zeros, 3)
            if self.is_mutable_collection("seen") and not self.is_initializing():
                counts.value += jnp.stack([x.sum() for x in (node_mask, edge_mask, graph_mask)])
            return nn.Dense(2)(graph.nodes)

    seen = fit(Counts(), sample.GraphSampler(GRAPH, batch_size=4)).variables["seen"]
    assert seen["counts"].tolist() == [52, 110, 6]


def test_an_input_that_may_belong_to_nodes_or_edges_is_refused():
    class Takes(nn.Module):
        @nn.compact
        def __call__(self, graph, **inputs):
            return nn.Dense(2)(graph.nodes)

    ring = gnnjax.make_graph(GRAPH.nodes, NODES, np.roll(NODES, 1))
    sampler = sample.NeighborSampler(ring, fanout=[1], batch_size=8)
    with pytest.raises(ValueError, match="begin its name with node_ or edge_"):
        fit(Takes(), sampler, inputs={"age": np.ones(52)})


@pytest.mark.parametrize("model", [gnnjax.nn.GCN(2), gnnjax.nn.GIN(2), gnnjax.nn.GAT(2)])
def test_a_sampler_that_drops_no_edge_gives_the_whole_graphs_result(model):
    graph = GRAPH._replace(edges=np.float32(1 + EDGES % 4))
    sampler = sample.NeighborSampler(graph, fanout=[99, 99], batch_size=8)
    options = {"train_mask": NODES % 7 == 0, "optimizer": optax.sgd(1.0)}
    whole, sampled = (fit(model, source, **options) for source in (graph, sampler))
    assert_close(sampled, whole, 1e-4)
    assert_close(*(train.predict(model, whole.variables, x) for x in (sampler, graph)), 1e-4)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (gnnjax.nn.GAT(2, hidden=(2, 2)), "reads 3 hops .* draws 2; use a NeighborSampler with 3"),
        (gnnjax.nn.GIN(2, hidden=(2, 2)), "reads 3 hops"),
        (gnnjax.nn.ACMP(2), "ACMP gives another result on a sample"),
    ],
)
def test_a_model_deeper_than_its_sampler_is_refused(model, words):
    with pytest.raises(ValueError, match=words):
        fit(model, sample.NeighborSampler(GRAPH, fanout=[99, 99], batch_size=8))


@pytest.mark.parametrize("inside_a_message", [False, True])
def test_a_value_that_the_module_closes_over_may_change(inside_a_message):
    values = {"scale": 1.0, "table": np.ones((1, 5), np.float32)}

    def scaled(x, *_):
        return x * values["scale"] * values["table"]

    class Closing(nn.Module):
        def __call__(self, graph):
            if inside_a_message:
                return ops.aggregate(graph, scaled, sender=graph.nodes)
            return scaled(graph.nodes)

    first = train.predict(Closing(), {}, GRAPH)
    values["scale"] = 2.0
    assert_close(train.predict(Closing(), {}, GRAPH), 2 * first)
    values["table"] = 3 * values["table"]
    assert_close(train.predict(Closing(), {}, GRAPH), 6 * first)


class Penalised(nn.Module):
    weight: float

    @nn.compact
    def __call__(self, graph):
        spare = self.param("spare", nn.initializers.ones, ())
        self.sow("losses", "penalty", self.weight * spare**2)
        return nn.Dense(2)(graph.nodes)


class PenalisedNNX(nnx.Module):
    def __init__(self, weight):
        self.weight, self.spare = weight, nnx.Param(jnp.ones(()))
        self.linear = nnx.Linear(5, 2, rngs=nnx.Rngs(0))

    def __call__(self, graph):
        self.penalty = gnnjax.nnx.Loss(self.weight * self.spare[...] ** 2)
        return self.linear(graph.nodes)


@pytest.mark.parametrize("build", [Penalised, PenalisedNNX])
def test_further_losses_are_added(build):
    result = fit(build(3.0), mesh=mesh_of(2))
    assert_close(result.history["train_loss"][0], first_loss(build(0.0)) + 3)
    assert_close(result.variables["params"]["spare"], 1 - 0.1 * 6)
    assert list(result.variables) == ["params"]


class Flowing(nn.Module):
    max_steps: int

    @nn.compact
    def __call__(self, graph):
        layer = nn.Dense(2)
        start = graph._replace(nodes=nn.Dense(2)(graph.nodes))
        options = {"t1": 3.0, "max_steps": self.max_steps}
        return acmp.integrate(start, lambda _, g: jnp.sin(3 * layer(g.nodes)), **options).ys[-1]


def test_a_layer_may_first_be_called_inside_ones_own_field():
    before, after = (fit(Flowing(64), optimizer=each).variables for each in (STILL, SGD))
    changes = jax.tree.map(lambda a, b: np.abs(a - b).max(), before, after)
    assert min(jax.tree.leaves(changes)) > 1e-6


class Explains(nn.Module):
    @nn.compact
    def __call__(self, graph):
        x = nn.Dense(2)(graph.nodes)
        ops.explain(x < 0, "a root of a negative number")
        ops.explain(x > 1e9, "never")
        return jnp.sqrt(x)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (Explains(), "epoch 0: a root of a negative number$"),
        (Flowing(2), "max_steps"),
        (gnnjax.nn.ACMP(2, trapping=True, beta=5.0, t1=9.0, max_steps=64), "turn trapping off"),
    ],
)
def test_a_failure_names_its_cause(model, words):
    with pytest.raises(FloatingPointError, match=words):
        fit(model, GRAPH._replace(nodes=9 * GRAPH.nodes))


@pytest.mark.parametrize(
    ("right", "words"),
    [(3, "does no better than always"), (4, "by only one validation example"), (5, None)],
)
def test_the_warning_agrees_with_the_figures(caplog, right, words):
    class Fixed(nn.Module):
        @nn.compact
        def __call__(self, graph):
            return graph.nodes + self.param("unused", nn.initializers.zeros, ())

    labels = np.append([0, 0, 0, 1], np.arange(12) % 4)
    said = np.where(np.arange(16) < 4 + right, labels, labels + 1) % 4
    graph, first = gnnjax.make_graph(np.eye(4)[said], [], []), np.arange(16) < 4
    options = {"train_mask": first, "val_mask": ~first, "task": tasks.Classes(), "epochs": 1}
    train.fit(Fixed(), graph, labels, **options, optimizer=STILL, progress=False)
    assert words in caplog.text if words else not caplog.text


@pytest.mark.parametrize("model", [gnnjax.nn.GCN(2), gnnjax.nn.GIN(2), gnnjax.nn.ACMP(2, width=4)])
def test_a_masked_edge_is_as_good_as_absent(model):
    graph, kept = random_graph(0, edges=30), np.arange(30) % 3 > 0
    fewer = gnnjax.make_graph(graph.nodes, graph.senders[kept], graph.receivers[kept])
    variables = jax.jit(model.init)(jax.random.key(0), graph)
    masked = train.predict(model, variables, graph, inputs={"edge_mask": kept})
    assert_close(masked, train.predict(model, variables, fewer), 1e-4)
