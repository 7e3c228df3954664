"""The NNX modules against their Linen twins, and weights moving between the two."""

import inspect
import pickle

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import gnnjax
from gnnjax import nn, train
from gnnjax._networks.calling import select_named_arguments
from gnnjax.nnx import ACMP, GAT, GATLayer, GraphBert, from_linen, load, to_linen
from tests.support import SAVED, assert_close, random_graph

KEY = jax.random.key(0)
GRAPH = random_graph(0, edge_features=2)
DATA = gnnjax.data.generate(num_nodes=60, num_classes=3, num_features=5, homophily=0.95)
EULER = {"width": 4, "t1": 1.0, "solver": "euler", "step_size": 0.5}


def fit(linen, variables, **options):
    masks = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask}
    options |= {"optimizer": optax.adam(0.05), "epochs": 25, "progress": False, **masks}
    return train.fit(linen, DATA.graph, DATA.labels, variables=variables, **options)


@nnx.jit
def call(module, *arguments):
    return module(*arguments)


class Network(nnx.Module):
    """It takes no `train`, so only its mode tells its layers."""

    def __init__(self, seed, rate=0.2):
        rngs = nnx.Rngs(seed)
        self.norm = nnx.BatchNorm(5, momentum=0.5, rngs=rngs)
        self.layers = nnx.Sequential(nnx.Dropout(rate, rngs=rngs), nnx.Linear(5, 5, rngs=rngs))
        self.attention = GATLayer(5, 3, residual=True, rngs=rngs)
        self.gains = nnx.data(jnp.arange(1.0, 4.0)[None])

    def __call__(self, graph, node_mask=None):
        x = self.layers(
            self.norm(graph.nodes, mask=None if node_mask is None else node_mask[:, None])
        )
        self.embedding = nnx.Intermediate((x,))
        return self.gains * self.attention(graph._replace(nodes=x)).nodes


@pytest.mark.parametrize(
    "linen",
    [
        nn.GATLayer(3, 2, residual=True, dynamic=True, use_edges=True),
        nn.GAT(3, hidden=(2,), heads=2, norm="batch", linear_output=True),
        nn.GraphBert(3, width=4, depth=3),
        nn.ACMP(3, coupling="gat", beta=np.linspace(0, 1, 30), time_factors=(1, 2), **EULER),
    ],
    ids=lambda linen: type(linen).__name__,
)
def test_equal_weights_give_equal_outputs_and_come_back(linen):
    inputs = [GRAPH]
    if isinstance(linen, nn.GraphBert):
        graph = GRAPH._replace(edges=None)
        inputs = [graph, gnnjax.graph_bert.context(graph, size=2, progress=False)]
    rng, shapes = np.random.default_rng(0), jax.eval_shape(linen.init, KEY, *inputs)
    variables = jax.tree.map(lambda x: np.float32(rng.uniform(0.1, 0.6, x.shape)), shapes)
    module = from_linen(linen, variables)
    back, returned = to_linen(module)
    assert_close(call(module, *inputs), jax.jit(linen.apply)(variables, *inputs))
    assert_close(nnx.to_pure_dict(nnx.state(module, nnx.Param)), variables["params"], 0)
    assert (type(back), repr(back)) == (type(linen), repr(linen))
    assert_close(returned, variables, 0)


def test_the_constructor_is_linens_with_the_sizes_and_rngs():
    ours, linens = (inspect.signature(kind).parameters for kind in (GAT, nn.GAT))
    assert list(ours)[:3] == ["in_features", "num_classes", "hidden"]
    assert ours.keys() ^ linens.keys() == {"in_features", "edge_features", "rngs", "parent", "name"}
    module = pickle.loads(pickle.dumps(GAT(5, 3, hidden=[2], heads=2, rngs=nnx.Rngs(0))))
    assert hash(to_linen(module)[0]) == hash(nn.GAT(3, hidden=(2,), heads=2))


def test_it_trains_with_nnx_and_follows_its_mode():
    settings = {"hidden": (2,), "heads": 2, "norm": "batch", "linear_output": True}
    module = GAT(5, 3, dropout=0.2, **settings, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(module, optax.adam(0.05), wrt=nnx.Param)

    @nnx.jit
    def step(module, optimizer):
        def loss(module):
            logits = module(DATA.graph).nodes
            return optax.softmax_cross_entropy_with_integer_labels(logits, DATA.labels).mean()

        value, gradients = nnx.value_and_grad(loss)(module)
        optimizer.update(module, gradients)
        return value

    def repeats():
        return np.array_equal(call(module, DATA.graph).nodes, call(module, DATA.graph).nodes)

    module.eval()
    assert repeats()
    assert_close(module.norm0[...], np.repeat([[0], [1]], 4, axis=1))
    module.train()
    losses = [step(module, optimizer) for _ in range(30)]
    assert losses[-1] < losses[0] / 2
    assert np.abs(module.norm0[...][0]).min() > 0
    assert not repeats()
    module.eval()
    assert repeats()


def test_it_sows_what_linen_does_only_when_asked():
    module = GAT(5, 3, hidden=(), rngs=nnx.Rngs(0))
    linen, variables = to_linen(module)
    call(module, GRAPH)
    assert not nnx.state(module, nnx.Intermediate)
    nnx.jit(lambda module: module(GRAPH, sow=True))(module)
    seen = jax.jit(lambda: linen.apply(variables, GRAPH, mutable="intermediates")[1])()
    sown = nnx.pop(module, nnx.Intermediate)
    assert_close(jax.tree.leaves(sown), jax.tree.leaves(seen))


def test_linen_captures_each_layers_output():
    linen, variables = to_linen(GAT(5, 3, hidden=(), rngs=nnx.Rngs(0)))
    out, seen = jax.jit(lambda: linen.apply(variables, GRAPH, capture_intermediates=True))()
    assert_close(seen["intermediates"]["layer0"]["__call__"][0].nodes, out.nodes)


def test_fit_trains_a_users_module_and_the_result_loads():
    module = Network(0)
    linen, variables = to_linen(module)
    assert {name: set(parts) for name, parts in variables.items()} == {
        "params": {"norm", "layers", "attention"},
        "batch_stats": {"norm"},
        "constants": {"gains"},
    }
    result = fit(linen, variables)
    assert result.history["val_score"].max() > 0.8
    assert_close(to_linen(module)[1], to_linen(Network(0))[1], 0)
    load(module, result.variables)
    assert_close(module.norm.mean[...], DATA.graph.nodes.mean(axis=0), 0.2)
    module.eval()
    assert to_linen(module)[0] == linen
    assert_close(call(module, DATA.graph), train.predict(linen, result.variables, DATA.graph))
    assert_close(module.embedding[0], train.embed(linen, result.variables, DATA.graph))
    assert set(to_linen(module)[1]) == set(variables)  # without what was sown


def test_the_adapter_follows_train_and_the_dropout_key():
    linen, variables = to_linen(Network(0, rate=0.5))

    @jax.jit
    def noisy(seed, node_mask):
        options = {"rngs": {"dropout": jax.random.key(seed)}, "mutable": "batch_stats"}
        return linen.apply(variables, GRAPH, train=True, node_mask=node_mask, **options)

    (first, updated), (again, _), (other, _) = (noisy(s, np.arange(9) < 4) for s in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)
    assert_close(updated["batch_stats"]["norm"]["mean"], GRAPH.nodes[:4].mean(axis=0) / 2)
    options = {"train": 0, "node_mask": 0, "edge_mask": 0}
    assert set(select_named_arguments(linen, **options)) == {"train", "node_mask"}
    with pytest.raises(flax.errors.InvalidRngError):
        linen.apply(variables, GRAPH, train=True)


def test_a_module_that_takes_train_and_rngs_gets_them():
    class Noise(nnx.Module):
        def __call__(self, graph, *, train, rngs):
            return train * jax.random.uniform(rngs.noise())

    linen, variables = to_linen(Noise())
    draws = [
        float(linen.apply(variables, GRAPH, train=True, rngs={"dropout": jax.random.key(seed)}))
        for seed in (0, 0, 1)
    ]
    assert draws[0] == draws[1] != draws[2]
    assert linen.apply(variables, GRAPH) == 0


def test_equal_definitions_give_equal_adapters_which_hold_no_weights():
    first, second, other = (to_linen(m)[0] for m in (Network(0), Network(1), Network(0, rate=0.3)))
    assert len({first, second, other}) == 2
    assert repr(first) == repr(second) != repr(other)
    with pytest.raises(ValueError, match="pass the variables"):
        jax.jit(first.init)(KEY, GRAPH)


@pytest.mark.parametrize("name", ["gat", "graph-bert", "acmp"])
def test_a_saved_run_loads(name):
    predictor = train.Predictor.load(SAVED / "format1" / name)
    variables = predictor.variables | {"task_units": {"scale": np.ones(1)}}
    variables["params"] = variables["params"] | {"task_readout": {"kernel": np.ones(1)}}
    linen, returned = to_linen(from_linen(predictor.model, variables))
    assert linen == predictor.model
    assert_close(returned, predictor.variables, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"width": 2}, r"params/a_receiver has shape \[1, 2\] in variables, but \[1, 3\]"),
        ({"use_bias": False}, "variables lacks params/bias"),
        ({"residual": True}, "variables has params/residual, which the module lacks"),
    ],
)
def test_load_refuses_what_does_not_fit_and_changes_nothing(change, message):
    module = GATLayer(5, 3, rngs=nnx.Rngs(0))
    before = to_linen(module)[1]
    with pytest.raises(ValueError, match=message):
        load(module, to_linen(GATLayer(5, **{"width": 3} | change, rngs=nnx.Rngs(1)))[1])
    assert_close(to_linen(module)[1], before, 0)


RNGS = {"rngs": nnx.Rngs(0)}


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda: GAT(0, 3, **RNGS), ValueError, "in_features must be at least 1"),
        (lambda: GAT(5, 3, rngs=KEY), TypeError, "rngs must be an nnx.Rngs"),
        (lambda: GAT(5, 3, norm="group", **RNGS), ValueError, "unknown norm"),
        (lambda: GAT(5, 3, use_edges=True, **RNGS), TypeError, "edge_features must be"),
        (lambda: GAT(5, 3, edge_features=2, **RNGS), ValueError, "not used; set use_edges=True"),
        (lambda: GATLayer(4, 3, **RNGS)(GRAPH), ValueError, r"graph.nodes .* in_features=4"),
        (lambda: GAT(5, 3, **RNGS)(GRAPH, node_mask=np.ones(2, bool)), ValueError, "node_mask"),
        (lambda: GATLayer(5, 3, negative_slope="a", **RNGS)(GRAPH), TypeError, "negative_slope"),
        (lambda: GraphBert(5, embedder=flax.linen.Dense(32), **RNGS), TypeError, "embedder is a"),
        (lambda: ACMP(5, 3, alpha="free", **RNGS), ValueError, "unknown alpha 'free'"),
        (lambda: ACMP(5, 3, beta=nnx.Param(0.1), **RNGS), TypeError, "beta is a variable"),
        (lambda: to_linen(nn.GAT(3)), TypeError, "module must be an instance of nnx.Module"),
        (lambda: from_linen(flax.linen.Dense(3), {}), TypeError, "module must be gnnjax.nn's"),
        (lambda: load(Network(0), {"kernel": np.ones(1)}), TypeError, "variables must be a dict"),
    ],
)
def test_wrong_use_is_named(unchecked, use, error, message):
    with pytest.raises(error, match=message):
        use()
