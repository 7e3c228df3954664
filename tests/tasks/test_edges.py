"""`fit` and `predict` with a label for each edge."""

import chex
import flax.linen as linen
import jax
import jraph
import numpy as np
import optax
import pytest
import scipy.special
import sklearn.metrics
from flax import nnx

import gnnjax
from gnnjax import graph_bert, nn, ops, sample, tasks, train
from gnnjax.graph._sparse import from_matrix
from tests.support import assert_close, random_graph

GRAPH = random_graph(0, nodes=12, edges=40, edge_features=3)  # edges 1 and 2 are parallel
LABELS = (GRAPH.edges[:, 0] > 0.3).astype(int)
PART = np.arange(40) % 4
TRAIN, VAL, TEST = PART < 2, PART == 2, PART == 3
TASK = tasks.Classes(of="edges", readout=nn.EdgeReadout(2, hidden=(6,)))
SGD = optax.sgd(0.1)
MESH = jax.sharding.Mesh(jax.devices()[:2], ("devices",))


class Smooth(linen.Module):
    @linen.compact
    def __call__(self, graph):
        rows = linen.Dense(4, name="dense")(graph.nodes)
        return rows + ops.aggregate(graph, lambda x, *_: x, sender=rows, reduce="sum")


class SmoothTwin(nnx.Module):
    def __init__(self):
        self.dense = nnx.Linear(5, 4, rngs=nnx.Rngs(0))

    def __call__(self, graph):
        rows = self.dense(graph.nodes)
        return rows + ops.aggregate(graph, lambda x, *_: x, sender=rows, reduce="sum")


def fit(model, graph=GRAPH, labels=LABELS, **changes):
    given = {"task": TASK, "train_mask": TRAIN, "val_mask": VAL, "optimizer": SGD, "epochs": 2}
    return train.fit(model, graph, labels, **given | changes, progress=False)


def dense_readout(params, rows, graph):
    columns = [rows[graph.senders], rows[graph.receivers]]
    if graph.edges is not None:
        columns.append(graph.edges)
    columns += [graph.nodes[graph.senders], graph.nodes[graph.receivers]]
    first, last = jax.device_get([params["task_readout"][name] for name in ("hidden0", "output")])
    hidden = np.column_stack(columns).astype(float) @ first["kernel"] + first["bias"]
    return np.maximum(hidden, 0) @ last["kernel"] + last["bias"]


def dense_outputs(variables, graph=GRAPH):
    params = jax.tree.map(lambda x: np.asarray(x, float), variables["params"])
    adjacency = np.eye(len(graph.nodes))
    np.add.at(adjacency, (graph.receivers, graph.senders), 1)
    rows = adjacency @ (graph.nodes @ params["dense"]["kernel"] + params["dense"]["bias"])
    return dense_readout(params, rows, graph)


def cross_entropies(logits):
    return -scipy.special.log_softmax(logits, axis=1)[np.arange(40), LABELS]


@pytest.fixture(scope="module")
def trained():
    return fit(Smooth())


@pytest.mark.parametrize("edges", [GRAPH.edges, GRAPH.edges[:, 0], None], ids=["EF", "E", "none"])
def test_predictions_and_the_validation_loss_follow_the_dense_formula(edges):
    graph = GRAPH._replace(edges=edges)
    result = fit(Smooth(), graph)
    expected = dense_outputs(result.variables, graph)
    assert_close(train.predict(Smooth(), result.variables, graph, task=TASK), expected)
    loss = result.history["val_loss"][result.best_epoch]
    assert_close(loss, cross_entropies(expected)[VAL].mean())


@pytest.mark.parametrize(("width", "columns"), [(256, 8 + 3 + 512), (257, 8 + 3)])
def test_sparse_features_reach_the_readout_as_dense_ones_do_unless_wide(width, columns):
    nodes = np.pad(GRAPH.nodes, ((0, 0), (0, width - 5)))
    model, graph = nn.GCN(4, hidden=()), GRAPH._replace(nodes=nodes)
    variables = fit(model, graph, epochs=1).variables
    assert len(variables["params"]["task_readout"]["hidden0"]["kernel"]) == columns
    sparse = graph._replace(nodes=from_matrix(nodes))
    expected = train.predict(model, variables, graph, task=TASK)
    assert_close(train.predict(model, variables, sparse, task=TASK), expected)


def test_an_nnx_model_follows_the_dense_formula():
    result = fit(SmoothTwin())
    logits = train.predict(SmoothTwin(), result.variables, GRAPH, task=TASK)
    assert_close(logits, dense_outputs(result.variables))


def test_class_weights_and_metrics_count_edges(trained):
    task = tasks.Classes(of="edges", readout=TASK.readout, weights=[1, 5])
    start = trained.variables
    result = fit(Smooth(), task=task, variables=start, epochs=1, metric="average_precision")
    losses = cross_entropies(dense_outputs(start))[TRAIN]
    expected = np.average(losses, weights=1 + 4 * LABELS[TRAIN])
    assert_close(result.history["train_loss"][0], expected)
    margins = np.diff(dense_outputs(result.variables))[VAL, 0]
    precision = sklearn.metrics.average_precision_score(LABELS[VAL], margins)
    assert_close(result.history["val_score"][0], precision)


def test_values_come_back_in_their_units():
    amounts = 1000 + 50 * GRAPH.edges[:, 1].astype(float)
    task = tasks.Values(of="edges", readout=nn.EdgeReadout(1, hidden=(6,)))
    result = fit(Smooth(), labels=amounts, task=task)
    expected = dense_outputs(result.variables) * amounts[TRAIN].std() + amounts[TRAIN].mean()
    assert_close(train.predict(Smooth(), result.variables, GRAPH, task=task), expected)


def test_held_out_labels_never_reach_training():
    first = fit(Smooth(), monitor="last")
    changed = np.select([VAL, TEST], [1 - LABELS, -7], LABELS)
    second = fit(Smooth(), labels=changed, monitor="last")
    chex.assert_trees_all_equal(first.variables, second.variables)
    assert not np.array_equal(first.history["val_loss"], second.history["val_loss"])


@pytest.mark.parametrize("way", ["prepared", "padded", "mesh", "neighbors", "graphs"])
def test_every_way_to_hand_over_the_graph_trains_and_predicts_alike(way, trained):
    source, options, extra = GRAPH, {}, 0
    if way == "prepared":
        source = gnnjax.graph.prepare(GRAPH)
    elif way == "padded":
        padded = gnnjax.graph.pad(GRAPH, num_nodes=15, num_edges=47)
        source, options, extra = padded.graph, {"inputs": {"node_mask": padded.node_mask}}, 7
    elif way == "mesh":
        options = {"mesh": MESH}
    elif way == "neighbors":
        source = sample.NeighborSampler(GRAPH, fanout=[40], batch_size=23)
    else:
        source = sample.GraphSampler(GRAPH, batch_size=23)
    start = trained.variables
    labels, train_mask, val_mask = (np.pad(x, (0, extra)) for x in (LABELS, TRAIN, VAL))
    masks = {"train_mask": train_mask, "val_mask": val_mask}
    result = fit(Smooth(), source, labels, variables=start, **masks, **options)
    expected = fit(Smooth(), variables=start)
    assert_close(result.variables, expected.variables)
    assert_close(result.history["val_loss"], expected.history["val_loss"])
    logits = train.predict(Smooth(), start, source, task=TASK, **options)
    assert_close(logits[:40], dense_outputs(start))


def test_small_batches_keep_each_edge_with_its_features_and_label(trained):
    sampler = sample.NeighborSampler(GRAPH, fanout=[40], batch_size=6)
    still = {"optimizer": optax.sgd(0.0), "epochs": 1, "variables": trained.variables}
    result = fit(Smooth(), sampler, mesh=MESH, **still)
    losses = cross_entropies(dense_outputs(trained.variables))
    assert_close(result.history["val_loss"][0], losses[VAL].mean())


def test_plain_batches_serve_a_model_that_reads_no_edges():
    class Rows(linen.Module):
        @linen.compact
        def __call__(self, graph):
            return linen.Dense(4, name="dense")(graph.nodes)

    sampler = sample.NodeSampler(GRAPH, batch_size=6)
    variables = fit(Rows(), sampler, epochs=1).variables
    dense = jax.device_get(variables["params"]["dense"])
    expected = dense_readout(
        variables["params"], GRAPH.nodes @ dense["kernel"] + dense["bias"], GRAPH
    )
    assert_close(train.predict(Rows(), variables, sampler, task=TASK), expected, 1e-4)


BERT = nn.GraphBert(4, width=4, heads=1, depth=1)


@pytest.mark.parametrize(
    ("model", "edges"),
    [
        (nn.GAT(4, hidden=(), use_edges=True), GRAPH.edges),
        (nn.GCN(4, hidden=()), GRAPH.edges[:, 0]),
        (nn.GIN(4, hidden=()), GRAPH.edges),
        (nn.ACMP(4, width=4, t1=0.2), GRAPH.edges[:, 0]),
        (BERT, GRAPH.edges),
    ],
    ids=["gat", "gcn", "gin", "acmp", "graph-bert"],
)
def test_our_models_never_take_the_features_for_weights(model, edges):
    graph = GRAPH._replace(edges=edges)
    bare = GRAPH._replace(edges=None)
    inputs = {"context": graph_bert.context(bare, size=2)} if model is BERT else {}
    variables = fit(model, graph, inputs=inputs, epochs=1).variables
    seen = graph if isinstance(model, nn.GAT) else bare
    rows = TASK.read(jax.jit(model.apply)(variables, seen, **inputs))
    logits = train.predict(model, variables, graph, task=TASK, inputs=inputs)
    assert_close(logits, dense_readout(variables["params"], np.asarray(rows), graph), 1e-4)


def test_an_nnx_twin_never_takes_the_features_for_weights():
    model = gnnjax.nnx.GCN(5, 4, hidden=(), rngs=nnx.Rngs(0))
    variables = fit(model, epochs=1).variables
    expected = train.predict(nn.GCN(4, hidden=()), variables, GRAPH, task=TASK)
    assert_close(train.predict(model, variables, GRAPH, task=TASK), expected)


def test_a_sampled_gcn_predicts_as_on_the_whole_graph():
    model = nn.GCN(4, hidden=())
    sampler = sample.NeighborSampler(GRAPH, fanout=[2], batch_size=8)
    variables = fit(model, sampler, epochs=1).variables
    expected = train.predict(model, variables, GRAPH, task=TASK)
    assert_close(train.predict(model, variables, sampler, task=TASK), expected)
    assert sampler.graph is GRAPH


def test_a_readout_of_your_own_gets_a_tree_of_features_and_is_checked():
    class Amounts(linen.Module):
        centred: bool = False

        @linen.compact
        def __call__(self, senders, receivers, edges):
            amounts = edges["amount"]
            if self.centred:
                amounts = amounts - amounts.mean(axis=0, keepdims=True)
            return (senders - receivers)[:, :2] + amounts

    graph = GRAPH._replace(edges={"amount": GRAPH.edges[:, :2]})
    task = tasks.Classes(of="edges", readout=Amounts())
    variables = fit(Smooth(), graph, task=task).variables
    rows = Smooth().apply(variables, GRAPH)
    expected = (rows[GRAPH.senders] - rows[GRAPH.receivers])[:, :2] + GRAPH.edges[:, :2]
    assert_close(train.predict(Smooth(), variables, graph, task=task), expected)
    sampler = sample.NeighborSampler(graph, fanout=[2], batch_size=8)
    with pytest.raises(ValueError, match="gives another result"):
        fit(Smooth(), sampler, task=tasks.Classes(of="edges", readout=Amounts(centred=True)))


def test_a_module_that_the_checks_must_try_is_accepted_if_it_is_right(trained):
    class Scatter(linen.Module):
        @linen.compact
        def __call__(self, graph):
            rows = linen.Dense(4, name="dense")(graph.nodes)
            order = jax.numpy.argsort(graph.receivers)
            messages = rows[graph.senders[order]]
            return rows + jraph.segment_sum(messages, graph.receivers[order], len(rows))

    sampler = sample.GraphSampler(GRAPH, batch_size=23)
    result = fit(Scatter(), sampler, variables=trained.variables, epochs=1)
    logits = train.predict(Scatter(), result.variables, sampler, task=TASK)
    assert_close(logits, dense_outputs(result.variables))


def test_bad_input_is_named(trained):
    for readout in (None, nn.PairReadout()):
        with pytest.raises(ValueError, match="EdgeReadout"):
            tasks.Classes(of="edges", readout=readout)
    with pytest.raises(ValueError, match='needs of="edges"'):
        tasks.Classes(readout=nn.EdgeReadout(2))
    with pytest.raises(ValueError, match=r"labels must have shape \[E=40"):
        fit(Smooth(), labels=LABELS[:12])
    with pytest.raises(ValueError, match=r"labels\[0\] is -1, but an edge in train_mask"):
        fit(Smooth(), labels=np.full(40, -1))
    with pytest.raises(ValueError, match="takes no pairs"):
        fit(Smooth(), pairs=np.zeros((40, 2), int))
    with pytest.raises(TypeError, match=r"graph\.edges"):
        fit(Smooth(), GRAPH._replace(edges=LABELS))
    with pytest.raises(ValueError, match="the graph has no edges"):
        train.predict(Smooth(), trained.variables, random_graph(0, edges=0), task=TASK)
    weighted = GRAPH._replace(edges=np.abs(GRAPH.edges[:, 0]))
    contexts = sample.ContextSampler(weighted, graph_bert.context(weighted, size=2), batch_size=4)
    with pytest.raises(ValueError, match="ContextSampler uses graph"):
        fit(BERT, contexts)
