"""Recipes, saved runs, the search and the command line, on each task and on a user's module."""

import dataclasses
import json

import chex
import flax.linen as nn
import numpy as np
import pandas as pd
import pytest

import gnnjax
from gnnjax import tasks, train
from gnnjax.cli import main
from tests.support import SAVED, assert_close

SMALL = {
    "gat": ["hidden=[4]", "heads=2"],
    "acmp": ["width=8", "solver=euler", "step_size=0.5", "time_factors=[1,2]"],
    "graph-bert": ["depth=1", "width=8", "context_size=3"],
    "gcn": ["hidden=[8]"],
    "gin": ["hidden=[8]"],
}
NODES = ["--edges", SAVED / "edges.csv", "--nodes", SAVED / "nodes.csv"]
MOLECULES = ["--edges", SAVED / "bonds.csv", "--nodes", SAVED / "atoms.csv"]


def command(capsys, *arguments, status=0):
    assert main(list(map(str, arguments))) == status
    return capsys.readouterr()


def trained(capsys, model, *flags, epochs=25):
    settings = [x for each in (*SMALL[model], f"epochs={epochs}") for x in ("--set", each)]
    return json.loads(command(capsys, "train", model, *settings, *flags, "--json").out)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Chains of atoms. A chain's `mass` is its atoms' total, and its bonds decide `kind`."""
    folder, rng = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    chain = np.repeat(np.arange(80), rng.integers(2, 7, 80))
    atoms = pd.DataFrame(
        {"id": range(len(chain)), "chain": chain, "x": rng.normal(size=len(chain))}
    )
    first = np.flatnonzero(chain[1:] == chain[:-1])
    bonds = pd.DataFrame(
        {"source": first, "target": first + 1, "bond": rng.choice(["a", "b"], len(first))}
    )
    mass = 1000 + 100 * atoms.groupby("chain").x.sum()
    pd.DataFrame({"mass": mass, "kind": np.where(mass > 1000, "heavy", "light")}).to_csv(
        folder / "chains.csv"
    )
    atoms.to_csv(folder / "atoms.csv", index=False)
    atoms.assign(y=5e4 + 1e3 * atoms.x).drop(columns="chain").to_csv(
        folder / "nodes.csv", index=False
    )
    bonds.to_csv(folder / "bonds.csv", index=False)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("model", train.MODELS)
def test_whole_graphs_from_tables_to_predictions(capsys, tmp_path, tables, model):
    files = ["--edges", tables / "bonds.csv", "--nodes", tables / "atoms.csv"]
    labels = ["--graphs", tables / "chains.csv", "--graph-id", "chain", "--label", "mass"]
    faster = ["--set", "learning_rate=0.02", "--set", "batch_size=16"]
    faster += ["--set", "epochs=80"] * (model == "gin")  # which must learn to undo the degrees
    found = trained(
        capsys, model, *files, *labels, "--regression", *faster, "--out", tmp_path / "run"
    )
    assert found["metric"] == "rmse"
    assert 1 < found["test"][0] < found["baseline"][0] / 2
    command(capsys, "predict", tmp_path / "run", *files, "--out", tmp_path / "out.csv")
    written, true = pd.read_csv(tmp_path / "out.csv"), pd.read_csv(tables / "chains.csv")
    assert list(written.id) == list(true.chain)
    assert (written.mass - true.mass).std() < true.mass.std() / 2
    predictor = train.Predictor.load(tmp_path / "run")
    assert predictor.recipe.settings.get("use_edges", False) == (model == "gat")


@pytest.mark.parametrize("model", train.MODELS)
def test_node_values_are_reported_in_their_units(capsys, tables, model):
    files = ["--edges", tables / "bonds.csv", "--nodes", tables / "nodes.csv"]
    own = ["--set", "linear_output=true"] * (model == "gat")
    # These mix a node's own number, which is all that y depends on, with its neighbours'.
    own += ["--set", "keep_edges=false"] * (model in ("gcn", "gin"))
    found = trained(capsys, model, *files, "--label", "y", "--regression", *own, epochs=80)
    assert 1 < found["test"][0] < 0.75 * found["baseline"][0]
    assert list(found["test_scores"]) == ["rmse", "mae", "r2"]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gat", "graph-bert", "acmp"])
def test_links_are_learned_where_they_can_be_and_not_on_a_random_graph(capsys, tmp_path, model):
    """Without features a leak has every way in: messages, contexts, roles and degrees."""
    rng, flags = np.random.default_rng(0), ["--task", "links", "--fractions", 0.5, 0.1, 0.4]
    every = np.stack(np.triu_indices(400, 1), axis=1)
    pairs = every[rng.choice(len(every), 2000, replace=False)]
    pd.DataFrame(pairs, columns=["source", "target"]).to_csv(tmp_path / "random.csv", index=False)
    found = trained(capsys, model, "--edges", tmp_path / "random.csv", *flags)
    assert found["metric"] == "roc_auc"
    assert found["test"][0] == pytest.approx(0.5, abs=0.045)  # three standard errors

    if model == "gat":
        found = trained(capsys, model, "generated", *flags[:2], "--out", tmp_path / "run")
        assert found["test"][0] > 0.62
        (tmp_path / "pairs.csv").write_text("source,target\n5,3\n3,5\n0,999\n")
        out = ["predict", tmp_path / "run", "--out", tmp_path / "out.csv"]
        command(capsys, *out, "--pairs", tmp_path / "pairs.csv")
        scored = pd.read_csv(tmp_path / "out.csv")
        assert list(scored.target) == [3, 5, 999]
        assert scored.probability[0] == scored.probability[1]
        command(capsys, *out, "--top", 2)
        listed, graph = pd.read_csv(tmp_path / "out.csv"), gnnjax.data.load("generated").graph
        assert list(listed.source) == sorted(2 * [*range(1000)])
        assert not gnnjax.convert.to_adjacency(graph)[listed.source, listed.target].any()


def test_tu_folds_and_integer_types(capsys, real_data):
    path = real_data("tu/data/MUTAG.zip")
    found = trained(capsys, "gat", path, "--runs", 2, "--set", "readout=attention", epochs=2)
    assert (found["recipe"], found["metric"], len(found["test"])) == ("graphs", "accuracy", 2)
    recipe = train.recipe("gat", "mutag").replace({"hidden": [4], "epochs": 2})
    coded, typed = (
        train.run(recipe, gnnjax.data.read_tu(path, one_hot=x), progress=False)
        for x in (True, False)
    )
    assert_close(typed.fit, coded.fit)


def test_bond_types_change_what_gat_predicts(tables):
    files = (tables / "bonds.csv", tables / "atoms.csv")
    data = gnnjax.data.read(*files, graphs=tables / "chains.csv", graph_id="chain", label="kind")
    recipe = train.recipe("gat", data).replace({"hidden": [4], "epochs": 1})
    predictor = train.run(recipe, data, progress=False).predictor
    swapped = data.graph._replace(edges=data.graph.edges[:, ::-1])
    first, second = (predictor.predict(graph).probabilities for graph in (data.graph, swapped))
    assert np.abs(first - second).max() > 1e-4


class Mine(nn.Module):
    num_classes: int
    width: int = 4
    dropout: float = 0.1

    @nn.compact
    def __call__(self, graph, train):
        hidden = nn.Dropout(self.dropout, deterministic=not train)(
            nn.Dense(self.width)(graph.nodes)
        )
        return nn.Dense(self.num_classes)(hidden)


DATA = gnnjax.data.generate(num_nodes=80, num_features=4)
NUMBERS = dataclasses.replace(DATA, labels=500 * DATA.graph.nodes[:, 0], regression=True)


def test_an_own_module_and_task_are_searched_saved_and_loaded(tmp_path):
    task = tasks.Values(loss=lambda x, y: abs(x - y))
    changes = {"model": Mine(1, width=6), "task": task, "epochs": 30, "learning_rate": 1e-4}
    recipe = train.recipe("gat", NUMBERS).replace(changes)
    search = train.tune(recipe, [NUMBERS] * 2, trials=7, out=tmp_path / "search", progress=False)
    complete = [trial.val for trial in search.trials if trial.state == "complete"]
    assert all(t.scores[0] > min(complete) for t in search.trials if t.state == "pruned")
    found = train.Recipe.load(tmp_path / "search/recipe.toml", model=Mine, task=task)
    runs = train.run_many(
        found, [NUMBERS] * 2, seeds=[1000, 1001], out=tmp_path / "run", progress=False
    )
    assert np.mean([run.val for run in runs]) == pytest.approx(min(complete), rel=1e-3)
    assert min(complete) < complete[0] / 2

    loaded = train.Predictor.load(tmp_path / "run", model=Mine, task=task)
    kept = min(runs, key=lambda run: run.val).predictor
    assert_close(loaded.predict(NUMBERS).values, kept.predict(NUMBERS).values, 0)
    with pytest.raises(ValueError, match="a model of your own, Mine; load it from Python"):
        train.Predictor.load(tmp_path / "run")
    with pytest.raises(ValueError, match="made with Mine, and not with Dense"):
        train.Predictor.load(tmp_path / "run", model=nn.Dense, task=task)


def test_an_own_module_gets_features_stored_as_they_were():
    mostly_zero = DATA.graph._replace(nodes=np.eye(80, dtype=np.float32))
    recipe = train.recipe("gat").replace({"model": Mine, "epochs": 2})
    run = train.run(recipe, dataclasses.replace(DATA, graph=mostly_zero), progress=False)
    assert run.fit.variables["params"]["Dense_0"]["kernel"].shape == (80, 4)


def test_a_run_needs_no_validation_set_if_it_keeps_the_last_epoch(capsys):
    flags = [*NODES, "--label", "label", "--fractions", 0.7, 0, 0.3]
    assert "val_mask is empty" in command(capsys, "train", "gat", *flags, status=1).err
    found = trained(capsys, "gat", *flags, "--set", "monitor=last", epochs=3)
    assert (found["val"], found["epochs"]) == ([None], [3])


def test_an_earlier_run_is_saved_again_whole(tmp_path):
    old = train.Predictor.load(SAVED / "format1" / "gat")
    old.save(tmp_path)
    again = train.Predictor.load(tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["gnnjax_format"] == 3
    assert (again.recipe, again.schema, again.task) == (old.recipe, old.schema, tasks.Classes())
    assert again.schema.earlier_rules
    chex.assert_trees_all_equal(again.variables, old.variables)


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("format2/links", NODES),
        ("format2/values", NODES),
        ("format2/graphs", MOLECULES),
        ("format3/shop", ["--edges", SAVED / "buys.csv"]),
        ("format3/mixing", NODES),
    ],
)
def test_a_run_saved_since_format_2_gives_what_it_gave(capsys, tmp_path, name, files):
    """Never make these again: a new format adds a folder beside them."""
    command(capsys, "predict", SAVED / name, *files, "--out", tmp_path / "out.csv")
    found, expected = pd.read_csv(tmp_path / "out.csv"), pd.read_csv(SAVED / f"{name}.csv")
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3)


def test_a_search_saved_in_format_1_goes_on(tmp_path):
    data = gnnjax.data.read(SAVED / "edges.csv", SAVED / "nodes.csv", label="label")
    (tmp_path / "search.json").write_bytes((SAVED / "format1/search.json").read_bytes())
    recipe = train.Recipe("gat", epochs=2, settings={"heads": 1})
    search = train.tune(recipe, [data], trials=2, out=tmp_path, progress=False)
    saved = json.loads((SAVED / "format1/search.json").read_text())["trials"]
    assert list(map(vars, search.trials)) == saved


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train gat --task links --set class_weights=balanced", "class_weights is for classes"),
        ("train gat --task links --set decoder=sum", "unknown decoder 'sum'"),
        ("train gat --task links --set consistency=1", "consistency is for classes of nodes"),
        ("train gat --task links --metric accuracy", "accuracy cannot score"),
        ("train gat --task links --per-class", "--per-class is for classes"),
        ("predict {saved}/format1/gat cora --top 3 --out x.csv", "--pairs and --top are for links"),
        ("predict {saved}/format2/links generated --task nodes --out x.csv", "predicts for links"),
    ],
)
def test_an_error_names_the_cause(capsys, arguments, message):
    assert (
        message
        in command(capsys, *(x.format(saved=SAVED) for x in arguments.split()), status=1).err
    )
