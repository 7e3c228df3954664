"""The runs and searches that releases saved, in tests/saved, still serve.

Never make those files again: a new format adds a folder beside them.
"""

import json
import shutil
from pathlib import Path

import pytest

import gnnjax
from gnnjax import train
from tests.support import SAVED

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
