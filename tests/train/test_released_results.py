"""Short seeded runs give the numbers, and save the keys, that the released code did.

released_results.json holds them, and only public names are used, so `gnnjax.train` can be
rearranged under this file. To record a new case, or a change that is meant, run
`python -m tests.train.test_released_results NAME ...`. With no name, it records every case.
"""

import dataclasses
import json
import sys
import tempfile
from pathlib import Path

import flax.linen as linen
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

import gnnjax
from gnnjax import nn, ops, tasks, train

RECORD = Path(__file__).with_name("released_results.json")
NODES = gnnjax.data.generate(num_nodes=60, num_classes=3, num_features=4, degree=4)
MASKS = {"train_mask": NODES.train_mask, "val_mask": NODES.val_mask}
GAT = {"hidden": [4], "heads": 2}
GRAPH_BERT = {"depth": 1, "width": 8, "feed_forward": 8, "context_size": 3}
ACMP = {"width": 4, "t1": 1.0, "solver": "euler", "step_size": 0.5}
CASES = {}


def case(function):
    """Registers a function that trains, given a folder to save in, and returns what to pin."""
    CASES[function.__name__] = function
    return function


def recipe_for(model, **changes):
    """No named recipe is the start, so that tuning one leaves these numbers alone."""
    return train.Recipe(model, epochs=3, learning_rate=0.02).replace(changes)


def with_weights(dataset):
    graph = dataset.graph
    weights = 1 + (graph.senders + graph.receivers) % 3
    graph = gnnjax.make_graph(graph.nodes, graph.senders, graph.receivers, weights=weights)
    return dataclasses.replace(dataset, graph=graph)


def small_graphs(edge_features=0):
    rng = np.random.default_rng(0)
    graphs = []
    for size in rng.integers(3, 7, 30):
        ring = np.arange(size)
        graph = gnnjax.make_graph(rng.normal(size=(size, 3)), ring, np.roll(ring, 1))
        if edge_features:
            graph = graph._replace(edges=rng.normal(size=(size, edge_features)).astype("float32"))
        graphs.append(graph)
    return graphs, np.array([graph.nodes[:, 0].sum() for graph in graphs])


def a_few(rows):
    """The first, the middle and the last row."""
    return np.asarray(rows)[[0, len(rows) // 2, -1]]


def fit_figures(fit):
    return {"history": dict(fit.history), "best_epoch": fit.best_epoch}


def saved_keys(folder):
    """The keys of run.json, and each saved array's dtype and shape, read without gnnjax."""
    description = json.loads((folder / "run.json").read_text("utf-8"))
    (path,) = folder.glob("*.safetensors")
    content = path.read_bytes()
    header_size = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + header_size])
    return {
        "format": description["gnnjax_format"],
        "description": " ".join(sorted(flatten_dict(description, sep="/"))),
        "arrays": {key: f"{entry['dtype']}{entry['shape']}" for key, entry in header.items()},
    }


def predicted(predictor, dataset, **options):
    result = predictor.predict(dataset, **options)
    if isinstance(result, train.Predictions):
        return {"ids": a_few(result.node_ids), "numbers": a_few(result.probabilities)}
    figures = {"ids": a_few(result.ids), "numbers": a_few(result.values)}
    if result.partners is not None:
        figures["partners"] = a_few(result.partners)
    return figures


def run_figures(recipe, dataset, folder, pretrained=None, **predict_options):
    """Trains, and then predicts with the run as it was saved."""
    run = train.run(recipe, dataset, seed=1, pretrained=pretrained, out=folder, progress=False)
    own_model = None if isinstance(recipe.model, str) else recipe.model
    predictor = train.Predictor.load(folder, model=own_model)
    return fit_figures(run.fit) | {
        "metric": run.metric,
        "val": run.val,
        "test": run.test,
        "test_scores": dict(run.test_scores),
        "baseline": run.baseline,
        "heuristic": run.heuristic and dict([run.heuristic]),
        "predicted": predicted(predictor, dataset, **predict_options),
        "saved": saved_keys(folder),
    }


@case
def gat_with_dropout_and_consistency(folder):
    recipe = recipe_for(
        "gat",
        **GAT,
        input_dropout=0.2,
        attention_dropout=0.2,
        normalize_features=True,
        weight_decay=0.01,
        consistency=1.0,
        monitor="both",
    )
    return run_figures(recipe, NODES, folder)


@case
def gcn_on_sampled_neighbors_with_several_labels(folder):
    labels = np.int32(NODES.graph.nodes[:, :3] > 0)
    labels[::7, 1] = -1
    dataset = with_weights(dataclasses.replace(NODES, labels=labels))
    recipe = recipe_for("gcn", hidden=[8], dropout=0.2, batch_size=5, fanout=[2, 2])
    return run_figures(recipe, dataset, folder)


@case
def gcn_on_values_with_structural_features(folder):
    prices = 2000 + 300 * NODES.graph.nodes[:, 0]
    graph = NODES.graph._replace(nodes=50 + 10 * NODES.graph.nodes)
    dataset = dataclasses.replace(NODES, graph=graph, labels=prices, regression=True)
    recipe = recipe_for(
        "gcn",
        hidden=[8],
        eigenvectors=2,
        walk_steps=3,
        standardize_features=True,
        schedule="cosine",
    )
    return run_figures(recipe, dataset, folder)


@case
def acmp_with_time_factors(folder):
    recipe = recipe_for("acmp", **ACMP, time_factors=[0.5, 1, 2], optimizer="adamax")
    return run_figures(recipe, with_weights(NODES), folder)


@case
def graph_bert_pretrained_in_stages_in_mini_batches(folder):
    recipe = recipe_for(
        "graph-bert",
        **GRAPH_BERT,
        pretrain=["attributes", "structure"],
        pretrain_epochs=2,
        pretrain_learning_rate=0.02,
        batch_size=8,
    )
    return run_figures(recipe, NODES, folder)


@case
def graph_bert_frozen_after_run_pretraining(folder):
    recipe = recipe_for("graph-bert", **GRAPH_BERT, pretrain_epochs=3, pretrain_learning_rate=0.02)
    train.run_pretraining(recipe, NODES, seed=2, out=folder / "encoder", progress=False)
    encoder = train.Predictor.load(folder / "encoder")
    figures = run_figures(recipe.replace({"frozen": True}), NODES, folder / "run", encoder)
    figures["encoder"] = {
        "history": dict(encoder.history),
        "embeddings": encoder.embed(NODES)[0],
        "saved": saved_keys(folder / "encoder"),
    }
    return figures


@case
def gin_on_classes_of_graphs_in_batches(folder):
    graphs, totals = small_graphs()
    dataset = gnnjax.data.from_graphs(graphs, np.int32(totals > 1))
    recipe = recipe_for(
        "gin", hidden=[8], batch_size=8, readout="sum", readout_width=8, class_weights="balanced"
    )
    return run_figures(recipe, dataset, folder)


@case
def gat_on_values_of_graphs_with_edge_features(folder):
    dataset = gnnjax.data.from_graphs(*small_graphs(edge_features=2), regression=True)
    recipe = recipe_for(
        "gat", hidden=[], readout="attention", readout_width=8, standardize_features=True
    )
    return run_figures(recipe, dataset, folder)


@case
def gcn_on_links(folder):
    links = gnnjax.data.split_links(NODES)
    recipe = recipe_for("gcn", hidden=[], decoder="cosine", readout_width=8)
    return run_figures(recipe, links, folder, pairs=np.array([[0, 1], [5, 3], [59, 20]]))


@case
def gcn_ranking_between_two_sides(folder):
    rng = np.random.default_rng(0)
    users = rng.integers(30, size=300)
    items = users % 3 + 3 * rng.integers(20, size=300)
    purchases = {("user", "buys", "item"): (users, items)}
    shop = gnnjax.data.from_relations({"user": 30, "item": 60}, purchases)
    links = dataclasses.replace(gnnjax.data.split_links(shop), metric="recall@20")
    recipe = recipe_for("gcn", hidden=[], identities=True, rivals=8, readout_width=8)
    return run_figures(recipe, links, folder, top=2, nodes=[0, 7, 29])


@case
def gat_on_a_typed_graph(folder):
    rng = np.random.default_rng(0)
    papers = np.arange(80) % 40
    dataset = gnnjax.data.from_relations(
        {"paper": rng.normal(3, 2, (40, 3)), "author": rng.normal(size=(10, 2))},
        {
            ("author", "writes", "paper"): (rng.integers(10, size=80), papers),
            ("paper", "cites", "paper"): (papers[:39], papers[1:40]),
        },
        labels={"paper": np.arange(40) % 2},
    )
    recipe = recipe_for("gat", hidden=[], standardize_features=True)
    return run_figures(recipe, dataset, folder)


class Own(linen.Module):
    """It asks for the mode and the degrees, and keeps statistics."""

    num_classes: int
    dropout: float = 0.0

    @linen.compact
    def __call__(self, graph, train, degrees):
        rows = linen.BatchNorm(use_running_average=not train, momentum=0.5)(graph.nodes)
        rows = linen.Dropout(self.dropout, deterministic=not train)(rows)
        total = ops.aggregate(graph, lambda sender, *_: sender, sender=rows)
        return linen.Dense(self.num_classes)(rows + total / (1 + degrees[:, None]))


@case
def own_module_in_a_recipe(folder):
    return run_figures(recipe_for(Own, dropout=0.3, monitor="last"), NODES, folder)


@case
def fit_on_a_neighbor_sampler(folder):
    model = nn.GAT(3, hidden=(4,), heads=2)
    sampler = gnnjax.sample.NeighborSampler(NODES.graph, fanout=(2, 2), batch_size=5)
    options = {"optimizer": optax.sgd(0.1), "epochs": 2, "seed": 3, "progress": False}
    fit = train.fit(model, sampler, NODES.labels, **MASKS, **options)
    return fit_figures(fit) | {"logits": a_few(train.predict(model, fit.variables, sampler))}


@case
def fit_many_with_settings(folder):
    fits = train.fit_many(
        nn.GCN(1, hidden=(4,)),
        NODES.graph,
        10 * NODES.graph.nodes[:, 1],
        **MASKS,
        task=tasks.Values(),
        optimizer=optax.inject_hyperparams(optax.adam)(0.01),
        seeds=[0, 0, 1],
        settings={"learning_rate": [0.01, 0.05, 0.05], "dropout": [0.1, 0.1, 0.4]},
        epochs=4,
        group_size=3,
        progress=False,
    )
    return {f"run {index}": fit_figures(fit) for index, fit in enumerate(fits)}


def figures_of(name, folder):
    """A case's metrics under flat keys, as JSON's types."""
    figures = flatten_dict(CASES[name](folder), sep="/")
    return {key: np.asarray(value).tolist() for key, value in sorted(figures.items())}


def are_floats(value):
    return np.asarray(value).dtype.kind == "f"


@pytest.mark.parametrize("name", CASES)
def test_a_run_gives_what_the_release_gave(name, tmp_path):
    expected = json.loads(RECORD.read_text("utf-8"))[name]
    found = figures_of(name, tmp_path)
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        if are_floats(value):
            assert np.shape(found[key]) == np.shape(value), key
            np.testing.assert_allclose(found[key], value, rtol=1e-3, atol=1e-4, err_msg=key)
        else:
            assert found[key] == value, key


def test_every_recorded_case_is_run():
    assert json.loads(RECORD.read_text("utf-8")).keys() == CASES.keys()


def record(names):
    """Records the named cases again, with a line for each figure, and keeps the others."""
    recorded = json.loads(RECORD.read_text("utf-8")) if RECORD.exists() else {}
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            recorded[name] = figures_of(name, Path(folder))
    blocks = []
    for name, figures in recorded.items():
        lines = []
        for key, value in figures.items():
            if are_floats(value):
                value = np.round(value, 6).tolist()
            lines.append(f'  "{key}": {json.dumps(value)}')
        blocks.append(f' "{name}": {{\n' + ",\n".join(lines) + "\n }")
    RECORD.write_text("{\n" + ",\n".join(blocks) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    record(sys.argv[1:] or CASES)
