"""Several devices, which conftest.py simulates on the CPU, and lowering for accelerators."""

from functools import partial

import jax
import jax.export
import jax.numpy as jnp
import jraph
import numpy as np
import optax
import pytest

import gnnjax
from gnnjax import nn, sample, train
from gnnjax.train._engine import steps as engine_steps
from gnnjax.train._runs.planner import Planner
from tests.support import assert_close, random_graph

DATA = gnnjax.data.generate(num_nodes=48, num_features=5, num_classes=3)


@pytest.fixture(scope="module")
def mesh():
    return jax.make_mesh((2, 2), ("x", "y"), devices=jax.devices("cpu")[:4])


def with_hub():
    """37 nodes, which 4 does not divide. Node 0 is linked both ways to all."""
    graph, everyone, hub = random_graph(0, nodes=37, edges=60), np.arange(37), np.zeros(37, int)
    senders, receivers = np.r_[graph.senders, everyone, hub], np.r_[graph.receivers, hub, everyone]
    return gnnjax.make_graph(
        graph.nodes, senders, receivers, weights=np.linspace(0.5, 2, 134, dtype="f")
    )


def one_step(model, source, mesh=None, **options):
    """The variables after one step of size 1, which hold the gradients, and the losses."""
    graph = getattr(source, "graph", source)
    nodes = np.arange(graph.nodes.shape[0])
    masks = {"train_mask": nodes % 3 > 0, "val_mask": nodes % 3 == 0}
    options |= {"optimizer": optax.sgd(1.0), "epochs": 1, "progress": False, "mesh": mesh}
    return train.fit(model, source, nodes % 2, **masks, **options)


ODE = {"width": 3, "t1": 1.0, "beta": 0.01, "initial_delta": 0.2}
MODELS = {
    "gat": nn.GAT(2, hidden=(3,), heads=2, norm="batch", residual=True),
    "gatv2": nn.GAT(2, hidden=(), dynamic=True, use_edges=True),
    "gat-unfused": nn.GAT(2, hidden=(), fused=False),
    "acmp": nn.ACMP(2, time_factors=(0.5, 1), **ODE),
    "acmp-gat": nn.ACMP(2, coupling="gat", solver="euler", step_size=0.25, **ODE),
    "acmp-shifted": nn.ACMP(
        2, equation="authors", shifted=True, solver="split", step_size=0.5, **ODE
    ),
    "graph-bert": nn.GraphBert(2, width=4, depth=1),
    "gcn": nn.GCN(2, hidden=()),
}


@pytest.mark.parametrize("name", MODELS)
def test_four_devices_give_one_devices_loss_and_gradients(mesh, name):
    graph, inputs = with_hub(), None
    if name == "graph-bert":
        inputs = {"context": gnnjax.graph_bert.context(graph, size=3)}
    if name == "gatv2":
        graph, inputs = gnnjax.graph.sparsify(graph), {"edge_mask": np.arange(134) % 5 > 0}
    spread, alone = (one_step(MODELS[name], graph, each, inputs=inputs) for each in (mesh, None))
    assert_close(spread, alone, 1e-4)
    if name in ("gat", "graph-bert"):
        logits = [
            train.predict(MODELS[name], alone.variables, graph, inputs=inputs, mesh=m)
            for m in (mesh, None)
        ]
        assert_close(*logits, 1e-4)


@pytest.mark.parametrize("kind", ["graphs", "neighbors"])
def test_mini_batches_are_data_parallel(mesh, kind):
    graph = jraph.batch_np([random_graph(n, nodes=n, edges=2 * n) for n in range(3, 10)])
    sampler = sample.GraphSampler(graph, batch_size=4)
    if kind == "neighbors":
        sampler = sample.NeighborSampler(graph, fanout=[99], batch_size=12)
    assert_close(*(one_step(nn.GAT(2, hidden=()), sampler, each) for each in (mesh, None)), 1e-4)


def test_all_devices_take_the_same_steps_and_see_a_failure(mesh):
    graph = with_hub()
    parts = gnnjax.parallel.partition(graph, mesh)

    def solve(graph, node_mask=None):
        weights = gnnjax.ops.gcn_weights(graph)
        solution = gnnjax.acmp.solve(graph, weights, alpha=1, delta=1, t1=2.0, node_mask=node_mask)
        return solution.ys[-1], solution.stats["num_steps"]

    states, steps = jax.jit(lambda parts: parts.map(lambda p: solve(p.graph, p.node_mask)))(parts)
    expected, expected_steps = solve(graph)
    real, ids = np.asarray(parts.node_mask), np.asarray(parts.node_ids)
    assert_close(np.asarray(states)[real], expected[ids[real]], 1e-4)
    assert steps.tolist() == [expected_steps] * 4
    with pytest.raises(FloatingPointError, match="raise max_steps"):
        one_step(nn.ACMP(2, width=2, max_steps=1), graph, mesh)


def test_edges_and_memory_are_shared_out(mesh):
    rng = np.random.default_rng(0)
    senders, receivers = (rng.random((2, 400_000)) ** 2 * 60_000).astype(int)
    graph = gnnjax.make_graph(np.zeros((60_000, 64), "f"), senders, receivers)
    layer = nn.GATLayer(8, heads=8)
    variables = jax.eval_shape(layer.init, jax.random.key(0), graph)

    def memory(loss, graph):
        needs = jax.jit(jax.grad(loss)).lower(variables, graph).compile().memory_analysis()
        return needs.temp_size_in_bytes + needs.argument_size_in_bytes

    def loss(variables, graph):
        return jnp.sum(layer.apply(variables, graph).nodes ** 2)

    parts = gnnjax.parallel.partition(graph, mesh)
    edges = np.asarray(parts.edge_mask).sum(axis=1)
    assert edges.max() < 1.01 * edges.min()
    assert parts.edge_mask.size < 1.1 * 400_000
    shared = memory(lambda v, parts: parts.map(lambda p, v: loss(v, p.graph), v).sum(), parts)
    assert memory(loss, graph) > 2.5 * shared


def test_a_mesh_that_does_not_fit_is_named(mesh):
    model = MODELS["gat"]
    with pytest.raises(ValueError, match=r"batch of 6 cannot be split .* 4 devices; .* such as 8"):
        one_step(model, sample.NeighborSampler(DATA.graph, fanout=[2], batch_size=6), mesh)
    with pytest.raises(ValueError, match="4 devices for a graph of 3 nodes; use fewer"):
        one_step(model, random_graph(0, nodes=3), mesh)
    with pytest.raises(TypeError, match=r"mesh must be a jax\.sharding\.Mesh"):
        one_step(model, DATA.graph, jax.devices())


@pytest.mark.parametrize("model", ["gat", "graph-bert", "acmp"])
def test_a_whole_training_step_lowers_for_tpu_and_cuda(model):
    recipe = train.recipe(model).replace({"dtype": "bfloat16"})
    job = Planner(progress=False).plan(recipe, DATA, 0, [DATA])[0]
    key = jax.random.key(0)
    state, _ = jax.eval_shape(
        lambda task: engine_steps.init_state.__wrapped__(job.policy, task, 0, None, {}),
        job.first_step,
    )
    leaves, structure = jax.tree.flatten((job.first_step, state))

    def step(*leaves):
        task, state = structure.unflatten(leaves)
        forward = task.objective.predict_batch(task.val, state.variables, False)
        step = engine_steps.run_epochs(job.policy, task, state, jax.random.key_data(key), 1, 1)
        return jax.tree.leaves((forward, step))

    text = jax.export.export(jax.jit(step), platforms=["tpu", "cuda"])(*leaves).mlir_module()
    assert "stablehlo.while" in text
    assert "callback" not in text
    assert "f64" not in text


def test_each_kernel_gives_the_same_values_when_most_edges_are_padding(ready):
    layer = nn.GATLayer(3, heads=2)
    variables = jax.jit(layer.init)(jax.random.key(0), with_hub())

    @partial(jax.jit, static_argnums=2)
    @jax.value_and_grad
    def loss(variables, graph, fused):
        return jnp.sin(layer.clone(fused=fused).apply(variables, graph).nodes[:37]).sum()

    padded = ready(gnnjax.graph.pad(with_hub(), num_edges=2000).graph)
    assert_close(loss(variables, padded, True), loss(variables, with_hub(), False), 1e-4)


@pytest.mark.parametrize("name", ["gat", "acmp", "graph-bert"])
def test_dtypes(name):
    model, graph = MODELS[name].clone(dtype=jnp.bfloat16, param_dtype=jnp.float16), with_hub()
    inputs = [gnnjax.graph_bert.context(graph, size=2)] if name == "graph-bert" else []
    out, variables = jax.eval_shape(model.init_with_output, jax.random.key(0), graph, *inputs)
    assert (out.logits if inputs else out.nodes).dtype == jnp.bfloat16
    assert {leaf.dtype for leaf in jax.tree.leaves(variables["params"])} == {np.dtype("float16")}
