"""What cannot fit is refused, and compiled programs are kept or freed."""

import os
import subprocess
import sys

import jax
import jax.extend
import optax
import psutil
import pytest

import gnnjax
from gnnjax import _memory, train
from gnnjax.train._engine import forget_programs

DATA = gnnjax.data.generate(num_nodes=3000, num_features=4)
OPTIONS = {"train_mask": DATA.train_mask, "val_mask": None, "epochs": 1, "progress": False}
OPTIONS["optimizer"] = optax.sgd(0.1)


@pytest.fixture
def container(tmp_path, monkeypatch):
    def limit(own_groups, files):
        for name, text in {"own": own_groups, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(_memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(_memory, "_GROUPS", tmp_path)
    return limit


@pytest.mark.parametrize(
    ("own_groups", "files"),
    [
        ("0::/", {"memory.max": 5000}),
        ("0::/job/step", {"job/memory.max": 5000, "job/step/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 5000}),
    ],
)
def test_the_limit_is_the_containers(container, own_groups, files):
    assert _memory.memory_limit() == psutil.virtual_memory().total  # as on macOS and Windows
    container(own_groups, files)
    assert _memory.memory_limit() == 5000


def test_a_graph_too_large_to_generate():
    with pytest.raises(ValueError, match=r"generating 1,000,000,000,000 nodes would take .* GB"):
        gnnjax.data.generate(num_nodes=10**12)


@pytest.mark.parametrize(("limit", "cause"), [(2e5, "the whole graph"), (2e6, "a step of")])
def test_a_job_that_cannot_fit_names_the_sampler_with_which_it_does(container, limit, cause):
    container("0::/", {"memory.max": int(limit)})
    model = gnnjax.nn.GAT(4, hidden=(16,), heads=4)
    with pytest.raises(ValueError, match=f"{cause}.* would take .*NeighborSampler"):
        train.fit(model, DATA.graph, DATA.labels, **OPTIONS)
    sampler = gnnjax.sample.NeighborSampler(DATA.graph, fanout=[2, 2], batch_size=8)
    assert train.fit(model, sampler, DATA.labels, **OPTIONS).history["train_loss"][0] < 2


def test_a_group_of_runs_and_a_prediction_are_refused_too(container):
    container("0::/", {"memory.max": 2_000_000})
    model = gnnjax.nn.GAT(4, hidden=(16,), heads=4)
    with pytest.raises(ValueError, match=r"a step of 2 runs would take .* lower group_size"):
        train.fit_many(model, DATA.graph, DATA.labels, **OPTIONS, seeds=[0, 1], group_size=2)
    variables = jax.jit(model.init)(jax.random.key(0), DATA.graph)
    with pytest.raises(ValueError, match=r"prediction would take .*NeighborSampler"):
        train.predict(model, variables, DATA.graph)
    sampler = gnnjax.sample.NeighborSampler(DATA.graph, fanout=[2, 2], batch_size=8)
    assert train.predict(model, variables, sampler).shape == (3000, 4)


def test_a_search_frees_only_our_own_programs():
    traces, live = [], jax.extend.backend.get_backend().live_executables
    users = jax.jit(lambda x: traces.append(x) or x + 1)
    users(1)
    train.fit(gnnjax.nn.GAT(4, hidden=()), DATA.graph, DATA.labels, **OPTIONS)
    before = len(live())
    forget_programs()
    users(1)
    assert len(traces) == 1
    assert len(live()) <= before - 2


@pytest.mark.slow
def test_a_second_command_compiles_nothing_new(tmp_path):
    command = [sys.executable, "-m", "gnnjax", "train", "gcn", "--set", "epochs=3"]
    plain = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    plain |= {"JAX_EXPLAIN_CACHE_MISSES": "1"}
    first, second = (
        subprocess.run(command, env=plain, capture_output=True, text=True, check=True) for _ in "12"
    )
    assert first.stdout == second.stdout
    assert ["CACHE MISS for 'jit_run_epochs'" in x.stderr for x in (first, second)] == [True, False]
    assert any((tmp_path / "cache/compiled").glob("jit_run_epochs*"))


def test_a_compiler_that_runs_out_of_memory_gets_the_same_advice(monkeypatch):
    def compile_as_a_tpu(_):
        raise jax.errors.JaxRuntimeError(message)

    model = gnnjax.nn.GCN(4, hidden=())
    variables = jax.jit(model.init)(jax.random.key(0), DATA.graph)
    monkeypatch.setattr(jax.stages.Lowered, "compile", compile_as_a_tpu)
    message = "RESOURCE_EXHAUSTED: Used 20.1G of 15.7G hbm.\nLargest program allocations:"
    with pytest.raises(ValueError, match=r"a step of training .*NeighborSampler.*15.7G hbm.$"):
        train.fit(model, DATA.graph, DATA.labels, **OPTIONS)
    with pytest.raises(ValueError, match=r"a step of 2 runs .* lower group_size"):
        train.fit_many(model, DATA.graph, DATA.labels, **OPTIONS, seeds=[0, 1], group_size=2)
    with pytest.raises(ValueError, match=r"prediction .*NeighborSampler"):
        train.predict(model, variables, DATA.graph)
    message = "INTERNAL: another fault"
    with pytest.raises(jax.errors.JaxRuntimeError, match="another fault"):
        train.predict(model, variables, DATA.graph)
