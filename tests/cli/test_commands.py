import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import pandas as pd
import pytest

import gnnjax
from gnnjax import train
from gnnjax.cli import _sources, main
from gnnjax.cli._main import parse
from tests.support import SAVED


def test_json_has_an_entry_a_run_and_run_r_uses_seed_s_plus_r(capsys):
    # A bias before a batch norm has only rounding for a gradient, which Adam magnifies.
    command = ["train", "gat", "generated", "--set", "epochs=30", "--set", "norm=none"]

    def run(*flags):
        assert main([*command, "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    both, second = run("--runs", "2", "--seed", "5"), run("--seed", "6")
    assert (both["metric"], both["dataset"]) == ("accuracy", "generated")
    assert (both["val"][1:], both["test"][1:]) == (second["val"], second["test"])
    assert all(0.8 < score <= 1 for score in both["val"] + both["test"])

    assert main([*command, "--seed", "6"]) == 0
    assert f"test accuracy {second['test'][0]:.1%}" in capsys.readouterr().out


def test_the_default_graph_needs_both_its_features_and_its_edges(capsys):
    gat = json.loads(printed(capsys, "train", "gat", "--json"))
    mlp = json.loads(printed(capsys, "train", "mlp", "--json"))
    assert gat["dataset"] == "demo"
    assert gat["heuristic"]["name"] == "label propagation"
    assert gat["test"][0] > 0.88
    assert 0.45 < mlp["test"][0] < 0.7
    assert 0.45 < gat["heuristic"]["test"][0] < 0.7


def test_links_are_reported_in_short_lines_and_beat_adamic_adar(capsys):
    lines = printed(capsys, "train", "gat", "--task", "links").splitlines()
    rows = {line.split()[0]: line.split()[1:] for line in lines[1:] if line}
    assert max(map(len, lines)) < 60
    assert list(rows) == [
        *("roc_auc", "gat", "Adamic-Adar", "chance"),
        *("other", "average_precision", "mrr", "hits@20"),
    ]
    assert float(rows["gat"][0][:-1]) > float(rows["Adamic-Adar"][0][:-1]) + 10


def test_random_splits_of_a_named_graph_differ_between_runs():
    first, second = _sources.load(parse(["train", "gat", "demo", "--random-splits"]), runs=2)
    assert first.train_mask.sum() == second.train_mask.sum() == 600
    assert (first.train_mask != second.train_mask).any()


def test_run_r_uses_split_r(real_data, monkeypatch):
    real_data("geom-gcn")
    seen, run_many = [], gnnjax.train.run_many

    def watch(recipe, datasets, **options):
        seen.extend(dataset.test_mask for dataset in datasets)
        return run_many(recipe, datasets, **options)

    monkeypatch.setattr(gnnjax.train, "run_many", watch)
    assert main(["train", "gat", "texas", "--runs", "2", "--seed", "7", "--set", "epochs=1"]) == 0
    assert [mask.tolist() for mask in seen] == [
        gnnjax.data.load("texas", split=split).test_mask.tolist() for split in (0, 1)
    ]


FILES = ["--edges", str(SAVED / "edges.csv"), "--nodes", str(SAVED / "nodes.csv")]


def printed(capsys, *arguments):
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_from_files_to_predictions(capsys, tmp_path):
    data, run, out = [*FILES, "--label", "label"], tmp_path / "run", tmp_path / "out.csv"
    found = json.loads(printed(capsys, "info", *data, "--json"))
    assert [found[name] for name in ("nodes", "edges", "features", "classes")] == [12, 32, 4, 2]
    assert "homophily" in printed(capsys, "info", *data, "--header", "edges=yes")

    search = [
        "--out",
        tmp_path / "search",
        "--trials",
        2,
        "--runs",
        1,
        "--vary",
        "learning_rate=0.01:0.1:log",
    ]
    assert "complete  learning_rate=" in printed(
        capsys, "tune", "gat", *data, *search, "--set", "epochs=30"
    )
    printed(
        capsys,
        "train",
        "gat",
        *data,
        "--recipe",
        tmp_path / "search/recipe.toml",
        "--out",
        run,
        "--curves",
    )
    assert sorted(path.suffix for path in run.iterdir()) == [".json", ".png", ".safetensors"]
    printed(capsys, "predict", run, *FILES, "--out", out, "--embeddings")
    rows, given = rows_of(out), rows_of(SAVED / "nodes.csv")
    assert [row["id"] for row in rows] == [row["id"] for row in given]
    assert sum(a["label"] == b["label"] for a, b in zip(rows, given, strict=True)) >= 9
    assert len(rows[0]) == 2 + 2 + 64

    assert main(["predict", str(run), *FILES[:3], str(out), "--out", str(out)]) == 1
    assert "is an input" in capsys.readouterr().err


def test_pretrain_fine_tune_and_cluster(capsys, tmp_path):
    encoder, run = tmp_path / "encoder", tmp_path / "run"
    small = [
        "--set",
        "depth=1",
        "--set",
        "pretrain_epochs=3",
        "--set",
        "pretrain=[attributes,both]",
    ]
    printed(capsys, "pretrain", *small, "--out", encoder, "--curves")
    assert (encoder / "curves.png").read_bytes().startswith(b"\x89PNG")
    scores = json.loads(
        printed(capsys, "cluster", "--pretrained", encoder, "--json", "--out", tmp_path / "c.csv")
    )
    assert scores["adjusted_rand"][0] > 0.1
    assert {row["cluster"] for row in rows_of(tmp_path / "c.csv")} == set("0123")

    frozen = ["--pretrained", encoder, "--set", "frozen=true", "--set", "epochs=3", "--out", run]
    for data, kept in (([], True), ([*FILES, "--label", "label"], False)):
        printed(capsys, "train", "graph-bert", *data, *frozen)
        before, after = (gnnjax.train.Predictor.load(x).variables["params"] for x in (encoder, run))
        chex.assert_trees_all_equal(before["encoder"], after["encoder"])
        assert np.array_equal(before["features"]["bias"], after["features"]["bias"]) == kept


def test_each_row_of_a_study_is_what_train_gives(capsys, monkeypatch, tmp_path):
    rows = [{"hidden": []}, {"hidden": [], "self_loops": False}]
    rows, picture = gnnjax.studies._rows("gat", "general", rows), tmp_path / "study.svg"
    monkeypatch.setitem(gnnjax.studies._STUDIES, "beta", rows)
    _, last = printed(capsys, "study", "beta", "--set", "epochs=9", "--out", picture).splitlines()
    assert "self_loops=False" in picture.read_text()
    flags = ["--set", "epochs=9", "--set", "hidden=[]", "--set", "self_loops=false"]
    alone = printed(capsys, "train", "gat", *flags).splitlines()[0]
    assert last == "hidden=[] self_loops=False, 1 run" + alone.partition("1 run")[2]


def test_a_row_that_diverges_does_not_cost_a_study_its_other_rows(capsys, monkeypatch):
    rows = [{"learning_rate": 1e38}, {"learning_rate": 0.01}]
    monkeypatch.setitem(
        gnnjax.studies._STUDIES, "beta", gnnjax.studies._rows("gcn", "general", rows)
    )
    first, second = printed(capsys, "study", "beta", "--set", "epochs=9").splitlines()
    assert first == "learning_rate=1e+38, every run diverged"
    assert second.startswith("learning_rate=0.01, 1 run: test accuracy")


@pytest.mark.parametrize(("out", "message"), [("a.txt", ".png"), ("no/a.png", "cannot write")])
def test_a_picture_that_cannot_be_written_stops_a_study_at_once(capsys, tmp_path, out, message):
    assert main(["study", "over-smoothing", "--out", str(tmp_path / out)]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("study", sorted(gnnjax.studies._STUDIES))
def test_every_row_of_a_study_is_a_valid_recipe(study):
    recipes = gnnjax.studies.recipes(study, "cora").values()
    assert len({repr(recipe.module(7)) + repr(recipe) for recipe in recipes}) > 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gat kora", "unknown data set 'kora'"),
        ("gat --recipe best", "unknown gat recipe 'best'"),
        ("gat --set heads", "--set takes NAME=VALUE"),
        ("gat --set haeds=2", "unknown gat setting 'haeds'"),
        ("gat --set learning_rate=fast", "learning_rate must be a number"),
        ("acmp --set t1=-1", "t1 must be finite and at least 0"),
        ("acmp --largest-component", "random_split and largest_component are for cora"),
        ("gat --set residual=no", "residual must be true or false"),
        ("acmp --set t1=long", "t1 must be a number, or 'softplus' to learn it; got 'long'"),
        ("graph-bert --set context_size=0", "size must be at least 1"),
        ("graph-bert --set frozen=true", "frozen needs an encoder"),
        ("gat --set hidden=8", "hidden must be a list"),
        ("gat --set batch_size=8", "needs a fanout"),
        ("gat cora --label y", "--label is for your own tables"),
        ("gat --edges nowhere.csv --label y --header maybe", "--header takes yes|no"),
        ("gat --edges nowhere.csv --nodes nowhere.csv --label y", "nowhere.csv"),
        ("gat --metric roc_auc", "roc_auc needs two classes"),
        ("gat --labels-per-class 0", "per_class must be at least 1"),
        ("acmp generated --set solver=split", "step_size"),
        ("acmp --set shifted=true", "shifted applies only"),
        ("gat --runs 0", "--runs must be at least 1"),
        ("gat --seed -1", "--seed must be at least 0"),
    ],
)
def test_an_error_is_one_line(capsys, arguments, message):
    assert main(["train", *arguments.split()]) == 1
    out, err = capsys.readouterr()
    assert not out
    assert message in err
    assert err.count("\n") == 1


def test_the_process_exits_non_zero_on_an_unknown_model():
    command = [sys.executable, "-m", "gnnjax", "train", "sage"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "invalid choice: 'sage'" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_importing_starts_no_backend_and_loads_nothing_heavy():
    program = """
import sys, gnnjax
from jax._src import xla_bridge
heavy = {"matplotlib", "numba", "pandas", "pyarrow", "sklearn", "torch"}
print(xla_bridge.backends_are_initialized(), heavy & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False set()\n"


def test_the_command_shows_the_majority_and_each_class_escaped(capsys, tmp_path):
    nodes = pd.read_csv(SAVED / "nodes.csv")
    nodes["label"] = np.where(nodes.label == nodes.label[0], "\x1b[2Jred", "two\nlines")
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    files = [
        "--edges",
        str(SAVED / "edges.csv"),
        "--nodes",
        str(tmp_path / "nodes.csv"),
        "--label",
        "label",
    ]
    assert main(["info", *files]) == 0
    assert (
        main(["train", "gat", *files, "--set", "epochs=1", "--set", "hidden=[]", "--per-class"])
        == 0
    )
    out, err = capsys.readouterr()
    assert re.search(r"^majority class +50.0%$", out, re.MULTILINE)
    assert out.count(r"\x1b[2Jred") >= 2 <= out.count(r"two\nlines")
    assert "\x1b" not in out + err


def test_no_output_overwrites_a_run_or_poses_as_another_format(capsys, tmp_path):
    folder = Path(shutil.copytree(SAVED / "format1" / "graph-bert", tmp_path / "run"))
    files = ["--edges", str(SAVED / "edges.csv"), "--nodes", str(SAVED / "nodes.csv")]
    for out, message in [
        *((path, "part of a saved run") for path in folder.iterdir()),
        (tmp_path / "a.XLS", "end it in"),
    ]:
        assert main(["predict", str(folder), *files, "--out", str(out)]) == 1
        assert message in capsys.readouterr().err
    assert main(["train", "graph-bert", "--pretrained", str(folder), "--out", str(folder)]) == 1
    assert "would overwrite the run" in capsys.readouterr().err
    train.Predictor.load(folder)
