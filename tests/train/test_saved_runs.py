import csv
import dataclasses
import gzip
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import chex
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import gnnjax
from gnnjax import train
from gnnjax.train import Predictor, _checkpoint, _loop
from tests.support import ROOT, SAVED, assert_close

MODELS = ("gat", "graph-bert", "acmp")
DATA = gnnjax.data.generate(num_nodes=60, num_features=4)


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(SAVED / "format1" / "gat", tmp_path / "run"))


@pytest.mark.parametrize("model", MODELS)
def test_a_run_saved_in_format_1_gives_what_it_gave(model):
    """Never make these again: a new format adds a folder beside them."""
    predictor = Predictor.load(SAVED / "format1" / model)
    data = gnnjax.data.read(SAVED / "edges.csv", SAVED / "nodes.csv", schema=predictor.schema)
    found, expected = predictor.predict(data), pd.read_csv(SAVED / "format1" / f"{model}.csv")
    assert (list(found.node_ids), found.labels) == (list(expected.id), list(expected.label))
    assert_close(found.probabilities, expected.filter(like="p_").to_numpy(), 1e-4)


@pytest.mark.slow
def test_a_new_process_predicts_the_same_bits_on_a_new_graph(tmp_path):
    new = gnnjax.data.generate(num_nodes=30, num_features=4, seed=1).graph
    expected = {}
    for model in MODELS:
        small = {
            "gat": {"norm": "batch"},
            "graph-bert": {"depth": 1},
            "acmp": {"solver": "euler", "step_size": 0.5},
        }
        recipe = train.recipe(model).replace({"epochs": 3} | small[model])
        run = train.run(recipe, DATA, out=tmp_path / model, progress=False)
        expected[model] = run.predictor.predict(new).probabilities.tobytes().hex()
        loaded = Predictor.load(tmp_path / model)
        assert (loaded.recipe, loaded.class_names) == (recipe, (0, 1, 2, 3))
        chex.assert_trees_all_equal(loaded.history, run.fit.history)
    program = f"""
import conftest, gnnjax, json
new = gnnjax.data.generate(num_nodes=30, num_features=4, seed=1).graph
runs = {{m: gnnjax.train.Predictor.load({str(tmp_path)!r} + "/" + m) for m in {MODELS}}}
print(json.dumps({{m: p.predict(new).probabilities.tobytes().hex() for m, p in runs.items()}}))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT)
    assert json.loads(printed) == expected


@pytest.mark.slow
def test_a_save_killed_at_any_step_leaves_a_whole_run(folder, tmp_path):
    program = """
import dataclasses, os, shutil, signal, sys
import gnnjax
old = gnnjax.train.Predictor.load(sys.argv[1])
new = dataclasses.replace(old, class_names=("new", "names"), scaling={})
for step in range(99):
    target = shutil.copytree(sys.argv[1], f"{sys.argv[2]}/{step}")
    if (child := os.fork()) == 0:
        left = iter(range(step))
        def die_in_time(frame, event, function):
            names = ("open", "flush", "fsync", "unlink")
            wanted = event == "c_return" and (function.__name__ in names or function is os.replace)
            if wanted and next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.setprofile(die_in_time)
        new.save(target)
        os._exit(0)
    print(status := os.waitpid(child, 0)[1], flush=True)
    if status == 0:
        break
"""
    command = [sys.executable, "-W", "ignore", "-c", program, folder, tmp_path / "copies"]
    *killed, last = map(int, subprocess.check_output(command).split())
    assert (set(killed), last) == ({signal.SIGKILL}, 0)
    seen = []
    for step in range(len(killed)):
        run = Predictor.load(target := tmp_path / "copies" / str(step))
        seen.append(run.class_names == ("new", "names"))
        assert seen[-1] == (run.scaling == {})
        run.save(target)
        assert len(list(target.iterdir())) == 2
    assert seen == sorted(seen)
    assert 4 < seen.count(False) < len(seen)


def test_only_a_run_is_overwritten(folder, tmp_path):
    run = Predictor.load(folder)
    (folder / "notes.txt").write_text("mine")
    run.save(folder)
    assert (folder / "notes.txt").read_text() == "mine"
    with pytest.raises(FileExistsError, match="is not a saved run"):
        run.save(tmp_path)
    with pytest.raises(NotADirectoryError, match="is a file"):
        run.save(folder / "notes.txt")
    (folder / "run.json").write_text('{"another": "program"}')
    with pytest.raises(ValueError, match="does not describe a gnnjax run"):
        train.run(run.recipe, DATA, out=folder)
    assert (folder / "run.json").read_text() == '{"another": "program"}'


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("run.json", lambda x: x[:50], "run.json is damaged"),
        ("run.json", lambda x: x.replace(b'"epochs": ', b'"epochs": 1'), "its checksum is wrong"),
        ("run.json", lambda x: x.replace(b'format": 1', b'format": 4'), "format 4, from a newer"),
        ("arrays-*", lambda x: x[:-1] + bytes([x[-1] ^ 1]), "safetensors is damaged"),
        ("arrays-*", None, "safetensors is missing"),
        ("run.json", None, "it has no run.json"),
    ],
)
def test_damage_is_refused_by_name(folder, pattern, change, message):
    (path,) = folder.glob(pattern)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        Predictor.load(folder)


def test_other_line_ends_and_bfloat16_survive(folder):
    (folder / "run.json").write_bytes((folder / "run.json").read_bytes().replace(b"\n", b"\r\n"))
    narrow = {"params": {"kernel": np.array([1.5, -3], jnp.bfloat16), "bias": np.float32(2)}}
    dataclasses.replace(Predictor.load(folder), variables=narrow).save(folder)
    chex.assert_trees_all_equal(Predictor.load(folder).variables, narrow, strict=True)


def test_other_features_are_refused(folder):
    predictor = Predictor.load(folder)
    with pytest.raises(ValueError, match=r"takes \d features, and the graph has 32"):
        predictor.predict(gnnjax.data.generate())
    with pytest.raises(ValueError, match=r"schema=predictor\.schema"):
        predictor.predict(gnnjax.data.read(SAVED / "edges.csv", SAVED / "nodes.csv"))


@pytest.mark.parametrize("batches", [False, True])
def test_an_interrupted_fit_ends_where_an_uninterrupted_one_does(tmp_path, monkeypatch, batches):
    model, adam = gnnjax.nn.GAT(4, heads=1, dropout=0.5), optax.adam(0.02)
    sampler = gnnjax.sample.NeighborSampler(DATA.graph, fanout=(2, 2), batch_size=5)
    masks = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask, "progress": False}

    def fit(optimizer=adam, **options):
        graph = sampler if batches else DATA.graph
        return train.fit(
            model, graph, DATA.labels, **masks, optimizer=optimizer, epochs=12, **options
        )

    def interrupt(self, state, history):
        ends.append(int(state.epoch))
        if len(ends) == 5:
            raise KeyboardInterrupt

    whole, ends, path = fit(), [], tmp_path / "state"
    monkeypatch.setattr(_loop, "_SECONDS_A_CALL", 0)
    monkeypatch.setattr(_checkpoint.Checkpoint, "save_if_due", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=path)
    chex.assert_trees_all_equal(fit(checkpoint=path), whole)
    assert ends == list(range(1, 13))  # no epoch ran twice
    for other in ({"seed": 1}, {"optimizer": optax.adam(0.03)}):
        with pytest.raises(ValueError, match="belongs to a fit with another"):
            fit(checkpoint=path, **other)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ValueError, match="state is damaged"):
        fit(checkpoint=path)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet"])
def test_text_stays_text(tmp_path, name):
    ids = ("=1+1", "'=1+1", "@x", "-5", "-a", " +b", "007", 'a,"b"\n', "x;=1")
    guarded = ["'=1+1", "''=1+1", "'@x", "-5", "'-a", "' +b", *ids[6:]]
    probabilities = np.float32([[0.1, 0.9]] * 9)
    train.Predictions(ids, ("no", "=yes"), probabilities, False).save(
        tmp_path / name, embeddings=probabilities
    )
    if name.endswith("parquet"):
        table = pd.read_parquet(tmp_path / name)
        assert (tuple(table.id), set(table.label)) == (ids, {"=yes"})
        return
    with (gzip.open if "gz" in name else open)(tmp_path / name, "rt", newline="") as file:
        header, *rows = csv.reader(file, delimiter="\t" if "tsv" in name else ",")
    assert header == ["id", "label", "p_no", "p_=yes", "z_0", "z_1"]
    assert rows == [[text, "'=yes", "0.1", "0.9", "0.1", "0.9"] for text in guarded]
