"""The command line on each task, from tables to predictions."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

import gnnjax
from gnnjax import train
from gnnjax.cli import main
from tests.cli.commands import NODES, command
from tests.data.tables import write
from tests.support import SAVED, assert_close

SMALL = {
    "mlp": ["hidden=[8]"],
    "gat": ["hidden=[4]", "heads=2"],
    "acmp": ["width=8", "solver=euler", "step_size=0.5", "time_factors=[1,2]"],
    "graph-bert": ["depth=1", "width=8", "context_size=3"],
    "gcn": ["hidden=[8]"],
    "gin": ["hidden=[8]"],
}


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


def test_a_run_needs_no_validation_set_if_it_keeps_the_last_epoch(capsys):
    flags = [*NODES, "--label", "label", "--fractions", 0.7, 0, 0.3]
    assert "val_mask is empty" in command(capsys, "train", "gat", *flags, status=1).err
    found = trained(capsys, "gat", *flags, "--set", "monitor=last", epochs=3)
    assert (found["val"], found["epochs"]) == ([None], [3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "train gat --task links --set class_weights=balanced",
            "class_weights is for classification",
        ),
        ("train gat --task links --set decoder=sum", "unknown decoder 'sum'"),
        ("train gat --task links --set consistency=1", "consistency is for node classification"),
        ("train gat --task links --metric accuracy", "accuracy cannot score"),
        ("train gat --task links --per-class", "--per-class is for classification"),
        ("predict {saved}/format1/gat cora --top 3 --out x.csv", "--pairs and --top are for links"),
        ("predict {saved}/format2/links generated --task nodes --out x.csv", "predicts for links"),
    ],
)
def test_an_error_names_the_cause(capsys, arguments, message):
    assert (
        message
        in command(capsys, *(x.format(saved=SAVED) for x in arguments.split()), status=1).err
    )


def test_the_command_line_recommends_items_to_chosen_users(tmp_path, capsys):
    rng = np.random.default_rng(0)
    bought = {(user, user % 4 + 4 * rng.integers(15)) for user in range(60) for _ in range(10)}
    rows = "".join(f"{a},{b},{'test' if rng.random() < 0.2 else 'train'}\n" for a, b in bought)
    edges, pairs = map(str, write(tmp_path, a="user,item,split\n" + rows, b="item,user\n3,1\n"))
    run, out = str(tmp_path / "run"), tmp_path / "out.csv"
    flags = ["--types", "user,item", "--task", "links", "--metric", "ndcg@20", "--json"]
    assert main(["train", "gat", "--edges", edges, *flags, "--set", "epochs=30", "--out", run]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["metric"], result["heuristic"]["name"]) == ("ndcg@20", "a three-step walk")
    assert result["test_scores"]["recall@10"][0] > 0.8

    predict = ["predict", run, "--edges", edges, "--out", str(out)]
    assert main([*predict, "--top", "2", "--for", "7", "--for", "2"]) == 0
    found = list(csv.DictReader(out.read_text().splitlines()))
    assert [(x["source"], x["target_type"]) for x in found] == [(x, "item") for x in "7722"]
    new = [(int(x["source"]), int(x["target"])) for x in found]
    assert all(a % 4 == b % 4 and (a, b) not in bought for a, b in new)
    assert main([*predict, "--pairs", pairs]) == 0
    assert out.read_text().splitlines()[1].split(",")[3:] == ["item", "user"]
    assert main([*predict, "--for", "99"]) == 1
    assert "no user '99'" in capsys.readouterr().err
