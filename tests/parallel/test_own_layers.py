"""A layer of the user's own is right on a mesh, or refused."""

import diffrax
import equinox
import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec

import gnnjax
from gnnjax import ops, train
from tests.support import assert_close, random_graph

BATCH = jraph.batch_np(
    [random_graph(n, nodes=n, edges=3 * n, edge_features=2) for n in (3, 14, 20)]
)
BATCH = BATCH._replace(globals=np.float32([[1], [2], [3]]))
NODES = np.arange(37)
OPTIONS = {"train_mask": NODES % 3 > 0, "val_mask": NODES % 3 == 0, "optimizer": optax.sgd(1.0)}
OPTIONS |= {"epochs": 1, "progress": False}


@pytest.fixture(scope="module")
def mesh():
    return jax.make_mesh((2, 2), ("x", "y"), devices=jax.devices("cpu")[:4])


class Network(nn.Module):
    layer: object

    @nn.compact
    def __call__(self, graph):
        return nn.Dense(2)(self.layer(graph, nn.Dense(4)(graph.nodes)))


def every_primitive(graph, x):
    heads = x.reshape(-1, 2, 2)
    tables = {"sender": heads, "receiver": heads, "edge": graph.edges, "self_loops": True}
    x += ops.attend(graph, lambda k, q, e: (k * q).sum(-1) + e, heads, **tables).reshape(-1, 4)
    x += ops.aggregate(graph, lambda j, i, _: j - i, sender=x, receiver=x, reduce="max")
    x += ops.aggregate(graph, lambda _, i, __: jnp.tanh(i), receiver=x, reduce="mean", at="senders")
    logits = (ops.gather(graph, x) * x[graph.receivers]).mean(1)
    distinct = graph.receivers != graph.senders
    x += ops.propagate(graph, x, ops.edge_softmax(graph, logits, edge_mask=distinct))
    pooled = ops.pool(graph, x) + ops.pool(graph, x, reduce="min") + graph.globals
    return jnp.tanh(x + jnp.repeat(pooled, graph.n_node, 0, total_repeat_length=len(x)))


def test_every_primitive_gives_one_devices_result(mesh):
    model = Network(every_primitive)
    spread, alone = (train.fit(model, BATCH, NODES % 2, **OPTIONS, mesh=m) for m in (mesh, None))
    assert_close(spread, alone, 1e-4)


def test_numbers_in_the_mask_and_energies_are_spread(mesh):
    gates = np.linspace(0, 1, 111, dtype="f")
    parts = gnnjax.parallel.partition(BATCH, mesh, edge_mask=gates)

    def figures(graph, gates):
        sums = ops.aggregate(graph, lambda x, *_: x, sender=graph.nodes, edge_mask=gates)
        return ops.pool(graph, sums, reduce="sum"), gnnjax.acmp.dirichlet_energy(graph)

    found = jax.jit(lambda parts: parts.map(lambda p: figures(p.graph, p.edge_mask)))(parts)
    assert_close(found, jax.tree.map(lambda x: np.stack([x] * 4), figures(BATCH, gates)), 1e-4)


@pytest.mark.parametrize(
    "layer",
    [
        lambda graph, x: x[graph.senders],
        lambda graph, x: x[graph.senders, :2],
        lambda graph, x: jnp.take(x, graph.senders, axis=0),
        lambda graph, x: np.ones(37)[graph.senders],
        lambda graph, x: jax.ops.segment_sum(graph.edges, graph.senders, len(x)),
        lambda graph, x: jax.nn.one_hot(graph.senders, len(x)),
        lambda graph, x: jnp.concatenate([graph.senders, graph.receivers]),
        lambda graph, x: graph.senders + 1,
        lambda graph, x: ops.propagate(
            graph._replace(senders=graph.receivers, receivers=graph.senders), x
        ),
        lambda graph, x: jraph.GraphConvolution(lambda x: x)(graph),
    ],
)
def test_the_senders_refuse_to_be_an_index(mesh, layer):
    parts = gnnjax.parallel.partition(BATCH, mesh)
    with pytest.raises(TypeError, match=r"ops\.gather"):
        jax.eval_shape(lambda parts: parts.map(lambda p: layer(p.graph, p.graph.nodes)), parts)


def by_index(graph, x):
    return jax.ops.segment_sum(x[graph.senders], graph.receivers, len(x))


def test_indexing_is_refused_by_fit_and_right_on_one_device(mesh):
    with pytest.raises(TypeError, match=r"ops\.gather"):
        train.fit(Network(by_index), BATCH, NODES % 2, **OPTIONS, mesh=mesh)
    single = jax.make_mesh((1,), ("x",), devices=jax.devices("cpu")[:1])
    fits = (
        train.fit(Network(by_index), BATCH, NODES % 2, **OPTIONS, mesh=m) for m in (single, None)
    )
    assert_close(*fits, 1e-4)


class Normed(nn.Module):
    batch_norm: bool

    @nn.compact
    def __call__(self, graph, train):
        x = nn.Dropout(0.5, deterministic=not train)(nn.Dense(4)(graph.nodes))
        return nn.Dense(2)(nn.BatchNorm(not train)(x) if self.batch_norm else x)


@pytest.mark.parametrize(
    "model",
    [
        Network(lambda graph, x: x - x.mean(0, keepdims=True)),
        Network(lambda graph, x: jax.nn.softmax(x @ x.T) @ x),
        Network(lambda graph, x: x + jnp.arange(len(x), dtype="f")[:, None]),
        Network(lambda graph, x: x / graph.n_node.sum()),
        Normed(batch_norm=True),
        gnnjax.nn.GAT(2, activation=lambda x: x / jnp.linalg.norm(x)),
    ],
    ids=["mean", "all pairs", "positions", "sizes", "batch norm", "activation"],
)
def test_plain_jax_that_combines_nodes_is_refused(mesh, model):
    with pytest.raises(ValueError, match=r"another result on a mesh.* ops\.gather"):
        train.fit(model, BATCH, NODES % 2, **OPTIONS, mesh=mesh)


def test_dropout_is_not_mistaken_for_that(mesh):
    result = train.fit(Normed(batch_norm=False), BATCH, NODES % 2, **OPTIONS, mesh=mesh)
    assert result.history["train_loss"][0] > 0


def test_under_set_mesh(mesh):
    model, graph = gnnjax.nn.GAT(2, hidden=()), BATCH._replace(globals=None)
    expected = train.fit(model, graph, NODES % 2, **OPTIONS)
    logits = train.predict(model, expected.variables, graph)
    with jax.set_mesh(mesh):
        graph = jax.tree.map(jnp.asarray, graph)
        result = train.fit(model, graph, NODES % 2, **OPTIONS, mesh=mesh)
        many = train.fit_many(model, graph, NODES % 2, **OPTIONS, seeds=[0, 1])
        predicted = train.predict(model, result.variables, graph, mesh=mesh)
        applied = jax.jit(model.apply)(result.variables, gnnjax.graph.prepare(graph)).nodes
        parts = gnnjax.parallel.partition(graph, mesh)
        mapped = jax.jit(lambda parts, v: parts.map(lambda p, v: model.apply(v, p.graph).nodes, v))
        shares = np.asarray(mapped(parts, result.variables))
    assert_close((result, many[0], predicted, applied), (expected, expected, logits, logits), 1e-4)
    real = np.asarray(parts.node_mask)
    assert_close(shares[real], logits[np.asarray(parts.node_ids)[real]], 1e-4)


def test_inside_a_shard_map_of_ones_own():
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("x",))
    graphs = gnnjax.graph.stack([random_graph(seed) for seed in (0, 1)]).graph

    def loss(kernel, graphs):
        def of_one(graph):
            sums = ops.aggregate(graph, lambda x, *_: jnp.tanh(x @ kernel), sender=graph.nodes)
            x = sums[:, None]
            return ops.attend(graph, lambda k, q, _: (k * q).sum(-1), x, sender=x, receiver=x).sum()

        return jax.vmap(of_one)(graphs)

    specs = {"in_specs": (PartitionSpec(), PartitionSpec("x")), "out_specs": PartitionSpec("x")}
    spread, kernel = jax.shard_map(loss, mesh=mesh, **specs), np.eye(5, dtype="f")
    found, expected = (
        jax.jit(jax.grad(lambda k, f=f: f(k, graphs).sum()))(kernel) for f in (spread, loss)
    )
    assert_close(found, expected, 1e-4)


@pytest.mark.parametrize("adjoint", ["RecursiveCheckpointAdjoint", "DirectAdjoint"])
def test_equinox_is_patched_only_while_a_solve_is_traced(mesh, adjoint):
    before = equinox._ad._strip_weak_dtype
    options = {"alpha": 1.0, "t1": 1.0, "solver": "euler", "step_size": 0.5, "max_steps": 4}
    options["adjoint"] = getattr(diffrax, adjoint)()

    def final(share, delta):
        return gnnjax.acmp.solve(share.graph, share.graph.edges[:, 0], delta=delta, **options).ys

    parts = gnnjax.parallel.partition(BATCH, mesh)
    jax.jit(jax.grad(lambda delta, parts: parts.map(final, delta).sum())).lower(0.5, parts)
    assert equinox._ad._strip_weak_dtype is before
    assert before.__module__ == "equinox._ad"
