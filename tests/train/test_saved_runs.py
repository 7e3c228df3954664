"""Saving a run: whole or not at all, and never over other files."""

import dataclasses
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import chex
import jax.numpy as jnp
import numpy as np
import pytest

import gnnjax
from gnnjax import train
from gnnjax.train import Predictor
from tests.support import ROOT, SAVED
from tests.train.linear import LINEAR

MODELS = ("gat", "graph-bert", "acmp")
DATA = gnnjax.data.generate(num_nodes=60, num_features=4)


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(SAVED / "format1" / "gat", tmp_path / "run"))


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
        ("run.json", lambda x: x.replace(b'format": 1', b'format": 6'), "format 6, from a newer"),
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


def test_loading_names_the_folder_only_for_a_fault_of_the_recipe(monkeypatch):
    saved = SAVED / "format1" / "gat"
    with pytest.raises(ValueError, match="it was made with gat, and not with gcn") as raised:
        Predictor.load(saved, model="gcn")
    assert str(raised.value).startswith(f"{saved}: ")

    def fail(*_):
        raise ValueError("a fault elsewhere")

    monkeypatch.setattr("gnnjax.train._preprocess.Preprocessor.from_saved", fail)
    with pytest.raises(ValueError, match=r"^a fault elsewhere$"):
        Predictor.load(saved)


def test_saves_at_the_same_time_leave_one_whole_run(tmp_path):
    old = train.Predictor.load(SAVED / "format1" / "gat")
    versions = [
        dataclasses.replace(old, num_features=n, history={"n": np.array([n])}) for n in range(4)
    ]
    for _ in range(15):
        threads = [threading.Thread(target=each.save, args=[tmp_path]) for each in versions]
        for action in ("start", "join"):
            for thread in threads:
                getattr(thread, action)()
        loaded = train.Predictor.load(tmp_path)
        assert (loaded.history["n"][0], len(list(tmp_path.iterdir()))) == (loaded.num_features, 2)


def test_an_output_that_cannot_be_written_is_found_first_and_named(tmp_path, monkeypatch):
    def refuse(number):
        def fail(*_, **__):
            raise OSError(number, os.strerror(number))

        return fail

    run = train.Predictor.load(SAVED / "format1" / "gat")
    with monkeypatch.context() as patch:
        patch.setattr("tempfile.TemporaryFile", refuse(errno.EROFS))  # root may write anywhere else
        with pytest.raises(OSError, match=r"cannot write .*new.*Read-only"):
            train.run(LINEAR, DATA, out=tmp_path / "new", callback=pytest.fail)
    monkeypatch.setattr(os, "fsync", refuse(errno.ENOSPC))
    with pytest.raises(OSError, match=r"cannot write .*safetensors: No space left"):
        run.save(tmp_path / "new")
