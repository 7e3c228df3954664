"""Everyday features are learned, misleading scores are flagged, and nothing is lost."""

import dataclasses
import errno
import os
import shutil
import threading
from pathlib import Path

import chex
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import openpyxl
import optax
import pandas as pd
import pytest
import scipy.sparse
import sklearn.metrics

import gnnjax
from gnnjax import ops, tasks, train
from gnnjax.cli import main
from gnnjax.graph._sparse import dense, to_matrix
from gnnjax.train import _checkpoint, _loop
from gnnjax.train import _features as features
from tests.support import SAVED, assert_close

RNG = np.random.default_rng(0)
DATA = gnnjax.data.generate(num_nodes=60, num_features=4)
MASKS = {"train_mask": DATA.train_mask, "val_mask": DATA.val_mask, "progress": False}


class Linear(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, graph):
        kernel = self.param(
            "kernel", nn.initializers.zeros, (graph.nodes.shape[1], self.num_classes)
        )
        return ops.project(graph.nodes, kernel) + self.param(
            "bias", nn.initializers.zeros, (1, self.num_classes)
        )


LINEAR = train.Recipe(Linear, standardize_features=True, learning_rate=0.05, epochs=150)


def dataset(nodes, labels):
    none = np.zeros(len(labels), bool)
    return gnnjax.data.split(
        gnnjax.data.Dataset(gnnjax.make_graph(nodes, [], []), np.int32(labels), *[none] * 3)
    )


def preprocessed(graph, recipe=LINEAR):
    return features.preprocess(
        recipe, graph, features.measure_scaling(recipe, graph, np.array([True]))
    )


YEAR, INCOME = RNG.integers(2010, 2024, 600), RNG.lognormal(10, 0.5, 600)
TOWNS, RICH = np.eye(40)[RNG.integers(40, size=600)], np.median(INCOME) < INCOME


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (YEAR, YEAR > 2016),
        (np.where(np.arange(600) == 7, 999999999, INCOME), RICH),
        (np.where(np.arange(600) % 25 == 0, -1e30, INCOME), RICH & (np.arange(600) % 25 > 0)),
        (np.where(np.arange(600) == 7, 1e9, INCOME * (INCOME > 30000)), INCOME > 30000),
        (1.7e9 + np.arange(600) % 20, np.arange(600) % 20 > 9),
    ],
    ids=["year", "outlier", "placeholders", "mostly zero", "seconds"],
)
def test_a_column_is_learned_beside_many_categories(column, labels):
    matrix = np.column_stack([column, TOWNS])
    run = train.run(LINEAR, dataset(matrix, labels), progress=False)
    assert run.test > 0.88
    graphs = (gnnjax.make_graph(x, [], []) for x in (matrix, scipy.sparse.csr_array(matrix)))
    assert_close(*(dense(to_matrix(preprocessed(graph).nodes)) for graph in graphs))


def test_each_column_is_scaled_by_its_kind():
    plain, rare = RNG.normal(5, 3, 600), 7.0 * (YEAR == 2010)
    matrix = np.column_stack([plain, rare, RICH, np.full(600, 9.0)])
    found = preprocessed(gnnjax.make_graph(matrix, [], [])).nodes
    assert_close(
        found, np.column_stack([(plain - plain.mean()) / plain.std(), rare / 7, RICH, 0 * rare])
    )
    halves = gnnjax.make_graph(np.full((1, 100), 1000, np.float16), [], [])
    rows = preprocessed(halves, train.Recipe("gat", normalize_features=True)).nodes
    np.testing.assert_allclose(rows, 0.01, rtol=1e-3)


def test_acmp_gets_weights_at_scale_and_fit_names_them(caplog):
    one_way = DATA.graph.senders < DATA.graph.receivers
    ends, weights = (
        (DATA.graph.senders[one_way], DATA.graph.receivers[one_way]),
        RNG.uniform(1, 2, one_way.sum()),
    )
    for given in (3000 * weights, 1.7e9 + weights, 1e-7 * weights):
        graph = gnnjax.make_graph(DATA.graph.nodes, *ends, weights=given)
        assert np.median(preprocessed(graph, train.Recipe("acmp")).edges) == pytest.approx(
            1, abs=0.02
        )

    def fit(weights):
        graph = gnnjax.make_graph(DATA.graph.nodes, *ends, weights=weights)
        train.fit(gnnjax.nn.ACMP(4), graph, DATA.labels, **MASKS, optimizer=optax.sgd(0), epochs=0)

    with pytest.raises(ValueError, match="edge 5 has a negative weight, -3"):
        fit(np.where(np.arange(len(weights)) == 5, -3.0, weights))
    with pytest.raises(ValueError, match="epochs"):
        fit(3000 * weights)
    assert "makes ACMP's equation stiff" in caplog.text


def test_a_rare_class_is_flagged_and_can_be_weighed(caplog):
    fraud = np.arange(1000) % 25 == 0
    data = dataset(RNG.normal(size=(1000, 1)) + fraud[:, None], fraud)
    run = train.run(LINEAR, data, progress=False)
    assert run.baseline == pytest.approx(0.96)
    assert "no better than always guessing the majority" in caplog.text

    caplog.clear()
    data = dataclasses.replace(data, metric="average_precision")
    run = train.run(
        LINEAR.replace({"class_weights": "balanced", "monitor": "loss"}), data, progress=False
    )
    assert not caplog.text
    said = np.array(run.predictor.predict(data).labels)[data.test_mask]
    expected = sklearn.metrics.precision_recall_fscore_support(data.labels[data.test_mask], said)
    assert_close(
        np.array([list(x.values()) for x in run.per_class.values()]).T,
        np.array(expected)[[0, 1, 3]],
    )
    assert run.per_class[1]["recall"] >= 0.5


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 200, "are one class"),
        (RNG.integers(2, 9, 200) / 2, "--regression"),
        (RNG.geometric(0.1, 200), "--regression"),
        (RNG.integers(12, size=200), None),
    ],
)
def test_labels_that_are_no_classes_are_flagged(caplog, labels, message):
    nodes = pd.DataFrame({"id": range(200), "x": RNG.normal(size=200), "y": labels})
    data = gnnjax.data.read(pd.DataFrame({"source": [0], "target": [1]}), nodes, label="y")
    caplog.clear()
    with pytest.raises(FloatingPointError):  # the warning comes before training does
        train.run(LINEAR.replace({"learning_rate": np.inf}), data, progress=False)
    assert message in caplog.text if message else not caplog.text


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
    assert "majority 50.0%" in out
    assert out.count(r"\x1b[2Jred") >= 2 <= out.count(r"two\nlines")
    assert "\x1b" not in out + err


class Fragile(nn.Module):
    """Its logits turn NaN once it has counted `lasts` updates, or at once for some seeds."""

    num_classes: int
    lasts: int = 20
    unlucky: float = 0.0

    @nn.compact
    def __call__(self, graph, train):
        doomed = self.param("luck", nn.initializers.uniform(1.0), ()) < self.unlucky
        steps = self.variable("count", "steps", jnp.zeros, ())
        if train:
            steps.value += 1
        return Linear(self.num_classes)(graph) * jnp.where(
            doomed | (steps.value > self.lasts), jnp.nan, 1
        )


def test_a_late_failure_keeps_the_best_epoch_and_an_early_one_the_other_runs(tmp_path, caplog):
    recipe = LINEAR.replace({"model": Fragile})
    run, sound = (train.run(recipe.replace({"epochs": n}), DATA, progress=False) for n in (99, 20))
    assert "train_loss became NaN in epoch 20" in run.failure
    assert run.failure in caplog.text
    chex.assert_trees_all_equal(run.fit, sound.fit)
    with pytest.raises(FloatingPointError) as caught:
        train.fit(Fragile(4), DATA.graph, DATA.labels, **MASKS, optimizer=optax.sgd(0.1))
    assert len(caught.value.fit.history["val_loss"]) == 20

    ended, recipe = {}, recipe.replace({"unlucky": 0.5, "epochs": 9})
    with pytest.raises(FloatingPointError, match=r"seed \d: train_loss became NaN in epoch 0"):
        train.run_many(
            recipe,
            [DATA] * 4,
            seeds=range(4),
            out=tmp_path,
            finished=ended.__setitem__,
            progress=False,
        )
    assert 0 < len(ended) < 4
    best = max(sorted(ended.items()), key=lambda item: item[1].val)[1]
    chex.assert_trees_all_equal(
        train.Predictor.load(tmp_path, model=Fragile).variables, best.fit.variables
    )


def network(slope):
    class Network(nn.Module):
        @nn.compact
        def __call__(self, graph):
            rows = nn.Dense(4)(graph.nodes)
            return ops.aggregate(graph, lambda x, *_: jnp.maximum(x, slope * x), sender=rows)

    return Network()


def test_a_checkpoint_resumes_only_the_job_that_wrote_it(tmp_path):
    def fit(slope=0.1, peak=1e-4, nodes=DATA.graph.nodes, scale=1, **options):
        table = np.linspace(0, 1e-4, 5000, dtype=np.float32)
        table[3000] = peak
        loss = optax.softmax_cross_entropy_with_integer_labels
        options = {
            "epochs": 4,
            "patience": 3,
            "task": tasks.Classes(loss=lambda *x: scale * loss(*x)),
        } | options
        optimizer = optax.sgd(lambda step: jnp.asarray(table)[step])
        given = (network(slope), DATA.graph._replace(nodes=nodes), DATA.labels)
        return train.fit(
            *given, **MASKS, optimizer=optimizer, checkpoint=tmp_path / "state", **options
        )

    first = fit()
    chex.assert_trees_all_equal(fit(), first)
    odd_rows = DATA.graph.nodes + np.float32(np.arange(60) % 2)[:, None]
    for change in ({"slope": 0.2}, {"peak": 0.1}, {"nodes": odd_rows}, {"scale": 2}):
        with pytest.raises(ValueError, match="belongs to a fit with another"):
            fit(**change)
    for change in ({"epochs": 3}, {"patience": 1}):
        with pytest.raises(ValueError, match="has run 4 epochs"):
            fit(**change)
    assert len(fit(epochs=6).history["val_loss"]) == 6


def test_interrupted_pretraining_goes_on(tmp_path, monkeypatch):
    recipe = train.recipe("graph-bert").replace(
        {"depth": 1, "pretrain_epochs": 4, "pretrain": ["attributes"] * 2}
    )
    whole, ends = train.run_pretraining(recipe, DATA, progress=False), []

    def interrupt(self, state, history):
        ends.append(int(state.epoch))
        if len(ends) == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(_loop, "_SECONDS_A_CALL", 0)
    monkeypatch.setattr(_checkpoint.Checkpoint, "save_if_due", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train.run_pretraining(recipe, DATA, out=tmp_path, progress=False)
    train.run_pretraining(recipe, DATA, out=tmp_path, progress=False)
    assert ends == [1, 2, 3, 4] * 2
    chex.assert_trees_all_equal(train.Predictor.load(tmp_path).variables, whole.variables)
    assert len(list(tmp_path.iterdir())) == 2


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


def test_text_stays_text_in_a_workbook(tmp_path):
    ids, values = ("=1+1", "007", "1e5", "#N/A"), np.float32([[0.5], [1], [2], [3]])
    train.Estimates(ids, ("=SUM(A1)",), values).save(tmp_path / "out.xlsx")
    header, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows()
    assert [(cell.value, cell.data_type) for cell, _ in rows] == [(text, "s") for text in ids]
    assert (header[1].data_type, rows[0][1].value) == ("s", 0.5)
    train.Estimates(ids, ("=SUM(A1)",), values).save(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith("id,'=SUM(A1)")
