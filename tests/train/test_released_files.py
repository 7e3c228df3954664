"""The runs and searches that releases saved, in tests/saved, still serve.

Never make those files again: a new format adds a folder beside them.
"""

import json
import shutil
from pathlib import Path

import chex
import pandas as pd
import pytest

import gnnjax
from gnnjax import tasks, train
from tests.cli.commands import MOLECULES, NODES, command
from tests.support import SAVED, assert_close

RUNS = sorted(path.parent.relative_to(SAVED).as_posix() for path in SAVED.glob("*/*/run.json"))


def stored_arrays(folder):
    """Each array's dtype, shape and bytes by its key, read without gnnjax."""
    (path,) = folder.glob("*.safetensors")
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    arrays = {}
    for key, entry in json.loads(content[8:start]).items():
        first, last = entry["data_offsets"]
        arrays[key] = (entry["dtype"], entry["shape"], content[start + first : start + last])
    return arrays


@pytest.mark.parametrize("name", RUNS)
def test_a_run_saved_again_has_the_same_arrays_under_the_same_keys(tmp_path, name):
    train.Predictor.load(SAVED / name).save(tmp_path)
    assert stored_arrays(tmp_path) == stored_arrays(SAVED / name)


def search_of_format_3(name, **options):
    """The call that wrote format3/NAME.json, with two trials."""
    data = gnnjax.data.read(SAVED / "edges.csv", SAVED / "nodes.csv", label="label")
    recipe = train.Recipe("gcn", epochs=2, walk_steps=2, settings={"hidden": ()})
    datasets = [data, data]
    if name == "search-links":
        recipe = recipe.replace({"decoder": "cosine", "readout_width": 4})
        shop = gnnjax.data.read(SAVED / "buys.csv", types=("user", "item"))
        datasets = [gnnjax.data.split_links(shop)]
    space = {"learning_rate": (0.01, 0.1, "log"), "weight_decay": [0.0, 0.001]}
    return train.tune(recipe, datasets, space=space, seed=7, progress=False, **options)


@pytest.mark.parametrize("name", ["search", "search-links"])
def test_a_search_saved_in_format_3_goes_on(tmp_path, name):
    path = Path(shutil.copy(SAVED / "format3" / f"{name}.json", tmp_path / "search.json"))
    saved = json.loads(path.read_text())
    search = search_of_format_3(name, trials=3, out=tmp_path)
    assert list(map(vars, search.trials[:2])) == saved["trials"]

    written = json.loads(path.read_text())
    assert written == saved | {"trials": list(map(vars, search.trials))}
    assert len(written["trials"]) == 3


@pytest.mark.parametrize("model", ["gat", "graph-bert", "acmp"])
def test_a_run_saved_in_format_1_gives_what_it_gave(model):
    predictor = train.Predictor.load(SAVED / "format1" / model)
    data = gnnjax.data.read(SAVED / "edges.csv", SAVED / "nodes.csv", schema=predictor.schema)
    found, expected = predictor.predict(data), pd.read_csv(SAVED / "format1" / f"{model}.csv")
    assert (list(found.node_ids), found.labels) == (list(expected.id), list(expected.label))
    assert_close(found.probabilities, expected.filter(like="p_").to_numpy(), 1e-4)


def test_an_earlier_run_is_saved_again_whole(tmp_path):
    old = train.Predictor.load(SAVED / "format1" / "gat")
    old.save(tmp_path)
    again = train.Predictor.load(tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["gnnjax_format"] == 5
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
        ("format4/rare", ["--edges", SAVED / "edges.csv", "--nodes", SAVED / "format4/later.csv"]),
        ("format4/views", ["--edges", SAVED / "buys.csv", "--edges", SAVED / "format4/looks.csv"]),
        ("format5/ensemble", NODES),
    ],
)
def test_a_run_saved_since_format_2_gives_what_it_gave(capsys, tmp_path, name, files):
    command(capsys, "predict", SAVED / name, *files, "--out", tmp_path / "out.csv")
    found, expected = pd.read_csv(tmp_path / "out.csv"), pd.read_csv(SAVED / f"{name}.csv")
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3)


def test_format_4_holds_the_layout_the_words_the_relation_and_the_thresholds():
    rare = train.Predictor.load(SAVED / "format4/rare")
    assert "refund" in rare.schema.columns[1].words
    assert rare.thresholds[0] < 0.5
    views = train.Predictor.load(SAVED / "format4/views")
    assert views.relation == ("user", "buys", "item")
    assert [x.name for x in views.schema.relation_columns[1]] == ["seconds"]
    assert [x.relation[1] for x in views.schema.layout.edge_tables] == ["buys", "looks"]


def test_a_search_saved_in_format_1_goes_on(tmp_path):
    data = gnnjax.data.read(SAVED / "edges.csv", SAVED / "nodes.csv", label="label")
    (tmp_path / "search.json").write_bytes((SAVED / "format1/search.json").read_bytes())
    recipe = train.Recipe("gat", epochs=2, settings={"heads": 1})
    search = train.tune(recipe, [data], trials=2, out=tmp_path, progress=False)
    saved = json.loads((SAVED / "format1/search.json").read_text())["trials"]
    assert list(map(vars, search.trials)) == saved
