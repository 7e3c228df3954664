"""NNX modules in many runs, recipes, the search, pre-training and saved runs."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import gnnjax
from gnnjax import ops, train
from tests.support import assert_close

DATA = gnnjax.data.generate(num_nodes=60, num_features=5, num_classes=3)
OPTIONS = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask, "progress": False}
OPTIONS |= {"optimizer": optax.sgd(0.1), "epochs": 1}


class Perceptron(nnx.Module):
    def __init__(self, in_features, num_classes, width=4, rate=0.0, *, rngs):
        self.in_features, self.num_classes, self.width = in_features, num_classes, width
        self.first = nnx.Linear(in_features, width, rngs=rngs)
        self.second = nnx.Linear(width, num_classes, rngs=rngs)
        self.dropout = nnx.Dropout(rate, rngs=rngs)

    def __call__(self, graph):
        return self.second(self.dropout(self.first(graph.nodes)))


def first_losses(model, **changes):
    fits = train.fit_many(model, DATA.graph, DATA.labels, **OPTIONS, **changes)
    return [float(each.history["train_loss"][0]) for each in fits]


@pytest.mark.parametrize(
    "build",
    [
        lambda: gnnjax.nnx.GAT(5, 3, hidden=(), rngs=nnx.Rngs(0)),
        lambda: Perceptron(5, 3, rngs=nnx.Rngs(0)),
        lambda: partial(Perceptron, num_classes=3),
    ],
)
def test_each_seed_draws_its_own_weights(build):
    first, second, again = first_losses(build(), seeds=[0, 1, 0])
    assert first == again != second


def test_a_module_that_cannot_be_built_again_is_refused():
    with pytest.raises(TypeError, match=r"each seed needs new weights.*functools\.partial"):
        first_losses(Perceptron(5, 3, rate=0.5, rngs=nnx.Rngs(0)), seeds=[0, 1])


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (partial(gnnjax.nnx.GAT, num_classes=3, hidden=()), "input_dropout"),
        (partial(Perceptron, num_classes=3), "rate"),
    ],
)
def test_settings_reach_the_module(model, name):
    without, dropped = first_losses(model, seeds=[0, 0], settings={name: [0.0, 0.8]})
    assert_close([without], first_losses(model, seeds=[0]))
    assert abs(dropped - without) > 0.01


def test_the_search_takes_one(tmp_path):
    recipe, space = train.Recipe(Perceptron, epochs=20), {"learning_rate": [0.05], "width": [8]}
    options = {"trials": 2, "space": space, "out": tmp_path, "progress": False}
    search = train.tune(recipe.replace({"learning_rate": 0.0}), [DATA], **options)
    assert search.trials[1].val > search.trials[0].val
    assert train.Recipe.load(tmp_path / "recipe.toml", model=Perceptron).settings == {"width": 8}


def test_pretraining_starts_from_the_modules_weights():
    model = gnnjax.nnx.GraphBert(5, width=8, depth=1, rngs=nnx.Rngs(0))
    context, (linen, variables) = (
        gnnjax.graph_bert.context(DATA.graph, size=2),
        gnnjax.nnx.to_linen(model),
    )
    options = {"optimizer": OPTIONS["optimizer"], "epochs": 3, "progress": False}
    result = train.pretrain(model, DATA.graph, context, **options)
    assert_close(result, train.pretrain(linen, DATA.graph, context, variables=variables, **options))
    assert result.history["train_loss"][-1] < result.history["train_loss"][0]
    gnnjax.nnx.load(model, result.variables)


def test_dropout_and_statistics_are_switched_apart_as_in_flax():
    model = gnnjax.nnx.GAT(5, 3, hidden=(2,), heads=1, norm="batch", dropout=0.5, rngs=nnx.Rngs(0))
    call = nnx.jit(lambda model: model(DATA.graph).nodes)

    def drops_and_updates():
        before = np.array(model.norm0[...])
        return (call(model) != call(model)).any(), (model.norm0[...] != before).any()

    assert drops_and_updates() == (True, True)
    model.eval()
    assert drops_and_updates() == (False, False)
    model.set_attributes(deterministic=False)
    assert drops_and_updates() == (True, False)
    model.set_attributes(deterministic=True, use_running_average=False)
    assert drops_and_updates() == (False, True)


class GatedLayer(nnx.Module):
    """Bresson and Laurent's (2017), with edge states as in Dwivedi et al. (2020)."""

    def __init__(self, width, rate, rngs):
        self.maps, self.edge = (
            nnx.Linear(width, 4 * width, rngs=rngs),
            nnx.Linear(width, width, rngs=rngs),
        )
        self.node_norm, self.edge_norm = (
            nnx.BatchNorm(width, momentum=0.9, rngs=rngs) for _ in range(2)
        )
        self.dropout = nnx.Dropout(rate, rngs=rngs)

    def __call__(self, graph, node_mask, edge_mask):
        own, value, source, target = jax.numpy.split(self.maps(graph.nodes), 4, axis=1)
        edges = self.edge(graph.edges) + source[graph.senders] + target[graph.receivers]
        gates = nnx.sigmoid(edges)
        total = ops.aggregate(graph, lambda x, _, gate: gate * x, sender=value, edge=gates)
        nodes = own + total / (1e-6 + ops.aggregate(graph, lambda _, __, gate: gate, edge=gates))
        nodes = nnx.relu(self.node_norm(nodes, mask=node_mask[:, None]))
        edges = nnx.relu(self.edge_norm(edges, mask=edge_mask[:, None]))
        return graph._replace(nodes=graph.nodes + self.dropout(nodes), edges=graph.edges + edges)


class GatedGCN(nnx.Module):
    def __init__(self, in_features, edge_features, width=32, rate=0.1, *, rngs):
        self.atoms = nnx.Linear(in_features, width, rngs=rngs)
        self.bonds = nnx.Linear(edge_features, width, rngs=rngs)
        self.first, self.second = (GatedLayer(width, rate, rngs) for _ in range(2))

    def __call__(self, graph, node_mask, edge_mask):
        graph = graph._replace(nodes=self.atoms(graph.nodes), edges=self.bonds(graph.edges))
        return self.second(self.first(graph, node_mask, edge_mask), node_mask, edge_mask)


@pytest.mark.slow
def test_a_gated_gcn_learns_solubility_through_a_recipe(real_data, tmp_path):
    bonds, atoms, graphs = (real_data(f"esol/{x}.csv") for x in ("bonds", "atoms", "molecules"))
    options = {"graph_id": "molecule", "label": "log_solubility", "regression": True}
    data = gnnjax.data.read(bonds, atoms, graphs=graphs, **options)
    recipe = train.recipe("gat", data).replace({"model": GatedGCN, "epochs": 12})
    runs = train.run_many(recipe, [data] * 3, seeds=[0, 1, 2], out=tmp_path, progress=False)
    assert len({run.test for run in runs}) == 3
    assert all(run.test < 0.55 * run.baseline for run in runs)

    loaded = train.Predictor.load(tmp_path, model=GatedGCN)
    errors = (loaded.predict(data).values[:, 0] - np.ravel(data.labels))[data.test_mask]
    assert_close(np.sqrt(np.mean(errors**2)), min(runs, key=lambda run: run.val).test, 1e-4)
