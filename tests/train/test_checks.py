"""Before the first step, a module is refused exactly where dividing the graph would change it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import optax
import pytest

import gnnjax
from gnnjax import acmp, ops, sample, tasks
from gnnjax.train._jobs import build_job, make_batches
from tests.support import assert_close, random_graph

SIZES = (30, 140, 200, 30)
GRAPH = jraph.batch_np([random_graph(n, nodes=n, edges=3 * n, edge_features=2) for n in SIZES])
NODES = np.arange(400)


def check(model, division, graph=GRAPH, task=None):
    """All that `fit` does before it compiles."""
    source, inputs, mesh, count = graph, {}, None, 400
    if division == "padding":
        padded = gnnjax.graph.pad(graph)
        source, inputs, count = padded.graph, {"node_mask": padded.node_mask}, len(padded.node_mask)
    elif division == "graphs":
        source = sample.GraphSampler(graph, batch_size=2)
    elif division == "nodes":
        source = sample.NeighborSampler(graph, fanout=[3, 3], batch_size=8)
    else:
        mesh = jax.make_mesh((4,), ("x",), devices=jax.devices("cpu")[:4])
    task, rows = task or tasks.Classes(), np.arange(count)
    batches = make_batches(model, task, source, inputs, mesh)
    examples = {"train_mask": rows < 400, "val_mask": None, "pairs": None}
    settings = {"optimizer": optax.sgd(0.1), "epochs": 1, "patience": None, "monitor": "last"}
    settings |= {"metric": None, "consistency": None, "seed": 0, "check": True}
    return build_job(model, task, batches, rows % 2, **examples, **settings).objective


class Network(nn.Module):
    layer: object

    @nn.compact
    def __call__(self, graph, train, node_mask, node_ids):
        given = {"g": graph, "train": train, "mask": node_mask[:, None], "ids": node_ids}
        names = self.layer.__code__.co_varnames[1 : self.layer.__code__.co_argcount]
        return nn.Dense(2)(self.layer(nn.Dense(4)(graph.nodes), *map(given.get, names)))


def spread(g, rows, x):
    return jnp.repeat(rows, g.n_node, 0, total_repeat_length=len(x))


def owners(g, x):
    return spread(g, jnp.arange(len(g.n_node)), x)


def hop(g, x):
    return ops.propagate(g, x)


def attention(x, g):
    heads = x.reshape(-1, 2, 2)
    tables = {"sender": heads, "receiver": heads, "edge": g.edges, "self_loops": True}
    return ops.attend(g, lambda k, q, e: (k * q).sum(-1) + e, heads, **tables).reshape(-1, 4)


def gated(x, g):
    gates = nn.sigmoid(nn.Dense(4)(g.edges) + ops.gather(g, x) + ops.gather(g, x, at="receivers"))
    return ops.aggregate(g, lambda j, _, gate: gate * j, sender=x, edge=gates, reduce="mean")


def masked_mean(x, g, mask):
    total, count = ops.sum_over_devices(g, [(x * mask).sum(0, keepdims=True), mask.sum()])
    return x - total / count


def within_each_graph(x, g):
    same = owners(g, x)[:, None] == owners(g, x)[None]
    return jax.nn.softmax(jnp.where(same, x @ x.T, -1e9)) @ x


def diffuse(g, x, **options):
    solution = acmp.integrate(
        g._replace(nodes=x), lambda _, g: hop(g, g.nodes) - g.nodes, **options
    )
    return solution.ys[-1]


def euler(steps, size=1.0):
    return lambda x, g: diffuse(g, x, t1=steps * size, solver="euler", step_size=size)


# Each layer, and where it is wrong.
NOWHERE, EVERYWHERE = "", "padding graphs nodes mesh"
LAYERS = {
    "perceptron": (lambda x: nn.gelu(nn.LayerNorm()(nn.Dense(4)(x))), NOWHERE),
    "features sorted": (lambda x: jnp.cumsum(jnp.sort(jax.nn.softmax(x)), axis=1), NOWHERE),
    "gru": (lambda x, g: nn.GRUCell(4)(x, hop(g, x))[0], NOWHERE),
    "dropout": (lambda x, train: nn.Dropout(0.5, deterministic=not train)(x), NOWHERE),
    "by id": (lambda x, ids: x + nn.Embed(400, 4)(ids), NOWHERE),
    "attention": (attention, NOWHERE),
    "edge states": (gated, NOWHERE),
    "two hops": (lambda x, g: hop(g, hop(g, x)), NOWHERE),
    "a linear solve a row": (
        lambda x: jnp.linalg.solve(jnp.eye(4)[None] + x[:, None] * x[..., None], x[..., None])[
            ..., 0
        ],
        NOWHERE,
    ),
    "three hops": (lambda x, g: hop(g, hop(g, hop(g, x))), "nodes"),
    "hops in a loop": (lambda x, g: jax.lax.fori_loop(0, 3, lambda _, x: hop(g, x), x), "nodes"),
    "outgoing edges": (
        lambda x, g: ops.aggregate(g, lambda _, i, __: i, receiver=x, at="senders"),
        "nodes",
    ),
    "local degrees": (lambda x, g: hop(g, hop(g, x / (1 + hop(g, x * 0 + 1)))), "nodes"),
    "virtual node": (lambda x, g: x + spread(g, ops.pool(g, x), x), "nodes"),
    "own pooling": (
        lambda x, g: x + jax.ops.segment_sum(x, owners(g, x), len(g.n_node))[owners(g, x)],
        "nodes mesh",
    ),
    "transformer": (within_each_graph, "nodes mesh"),
    "masked norm": (lambda x, train, mask: nn.BatchNorm(not train)(x, mask=mask), "mesh"),
    "masked mean": (masked_mean, "graphs nodes"),
    "norm": (lambda x, train: nn.BatchNorm(not train)(x), EVERYWHERE),
    "a faint sum": (lambda x: x + 1e-3 * x.sum(0, keepdims=True), EVERYWHERE),
    "a rare maximum": (lambda x: jnp.where(x > 4, x.max(0, keepdims=True), x), EVERYWHERE),
    "all pairs": (lambda x: jax.nn.softmax(x @ x.T) @ x, EVERYWHERE),
    "the number of rows": (lambda x: x / len(x), EVERYWHERE),
    "one less than their number": (lambda x: x / (len(x) - 1), EVERYWHERE),
    "its logarithm": (lambda x: x / np.log(len(x)), EVERYWHERE),
    "its logarithm in JAX": (lambda x: x / jnp.log(len(x) + 1), EVERYWHERE),
    "a branch on their number": (lambda x: x if len(x) > 20 else jnp.tanh(x), EVERYWHERE),
    "their number in training": (lambda x, train: x / (len(x) - 1) if train else x, EVERYWHERE),
    "their number in a message": (
        lambda x, g: ops.aggregate(g, lambda j, *_: j / (len(x) - 1), sender=x),
        EVERYWHERE,
    ),
    "the number of edges": (lambda x, g: x / np.log(len(g.senders)), EVERYWHERE),
    "a size for a shape": (lambda x: x + jnp.ones((len(x), 1)), NOWHERE),
    "a product in any order": (
        lambda x: jnp.einsum("na,nb,abc->nc", x, x, jnp.ones((4, 4, 9))),
        NOWHERE,
    ),
    "the next row": (lambda x: x + jnp.roll(x, 1, axis=0), EVERYWHERE),
    "a running sum": (lambda x: jnp.cumsum(x, axis=0), "graphs nodes mesh"),
    "a weight a row": (lambda x: x + nn.Embed(len(x), 4)(jnp.arange(len(x))), "graphs nodes mesh"),
}


@pytest.mark.parametrize("division", EVERYWHERE.split())
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_refused_where_it_is_wrong_and_nowhere_else(name, division):
    layer, wrong = LAYERS[name]
    if division in wrong:
        with pytest.raises(ValueError, match="Network gives another result"):
            check(Network(layer), division)
    else:
        assert check(Network(layer), division).width == 2


class Wrapped(nn.Module):
    """Training trusts our own models. In this it checks them as it does anyone's."""

    model: nn.Module

    def __call__(self, graph, train, node_mask, edge_mask):
        return self.model(graph, train=train, node_mask=node_mask, edge_mask=edge_mask)


NORMED = {"norm": "batch", "dropout": 0.5, "input_dropout": 0.5}
OURS = {
    "gat": gnnjax.nn.GAT(2, **NORMED, attention_dropout=0.5, edge_dropout=0.5, use_edges=True),
    "gatv2": gnnjax.nn.GAT(2, dynamic=True, residual=True, norm="layer"),
    "gcn": gnnjax.nn.GCN(2, **NORMED, hidden=()),
    "gin": gnnjax.nn.GIN(2, **NORMED),
    "acmp": gnnjax.nn.ACMP(2, width=4),
}


@pytest.mark.parametrize("division", EVERYWHERE.split())
@pytest.mark.parametrize("name", OURS)
def test_our_own_models_pass(name, division):
    graph = GRAPH if name == "gat" else gnnjax.graph.sparsify(GRAPH._replace(edges=None))
    if (name, division) == ("acmp", "nodes"):
        with pytest.raises(ValueError, match="another result on a sample"):
            check(Wrapped(OURS[name]), division, graph)
    else:
        assert check(Wrapped(OURS[name]), division, graph).width == 2


def test_as_many_euler_steps_as_hops_are_accepted():
    assert check(Network(euler(2)), "nodes").width == 2


@pytest.mark.parametrize(("coupling", "steps"), [("gcn", 1), ("gat", 2)])
def test_acmp_with_few_euler_steps_is_accepted_and_gives_the_whole_graphs_result(coupling, steps):
    options = {"t1": float(steps), "solver": "euler", "step_size": 1.0, "time_factors": (1.0,)}
    model = gnnjax.nn.ACMP(2, width=4, coupling=coupling, **options)
    graph = random_graph(0, nodes=30, edges=60)._replace(edges=None)
    variables = jax.jit(model.init)(jax.random.key(0), graph)
    sampler = sample.NeighborSampler(graph, fanout=[99, 99], batch_size=4)
    assert_close(*(gnnjax.train.predict(model, variables, x) for x in (sampler, graph)), 1e-4)


DEEPER = {
    "three steps": euler(3),
    "three small steps": euler(3, 0.05),
    "two steps and a hop": lambda x, g: hop(g, euler(2)(x, g)),
    "only in training": lambda x, g, train: euler(3)(x, g) if train else x,
}


@pytest.mark.parametrize("name", DEEPER)
def test_more_steps_than_hops_are_refused_with_the_way_out(name):
    with pytest.raises(ValueError, match=r"beyond the sampler's 2 hops.*check=False"):
        check(Network(DEEPER[name]), "nodes")


def test_a_refusal_names_the_line():
    with pytest.raises(ValueError, match=r"its reduce_sum at test_checks\.py:\d+"):
        check(Network(LAYERS["a faint sum"][0]), "mesh")


def test_a_readout_is_checked_too():
    task = tasks.Classes(readout=nn.Sequential([nn.Dense(2), lambda x: x - x.mean(0)[None]]))
    with pytest.raises(ValueError, match="with its readout Sequential"):
        check(gnnjax.nn.GAT(2), "graphs", task=task)
