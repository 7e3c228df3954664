"""How much work comes before and after the epochs, by counts and not by times."""

import logging
import re
from collections import Counter

import jax
import pytest

import gnnjax
from gnnjax import train
from gnnjax._networks.linen import Shell
from gnnjax.train._engine.progress import Progress, lower_step
from gnnjax.train._runs.planner import Planner

DATA = gnnjax.data.generate(num_nodes=50, num_classes=3, num_features=4, degree=4)
RECIPE = train.Recipe("gat", epochs=1).replace({"hidden": [4], "heads": 2})


@pytest.fixture
def count_compiles(caplog):
    """Gives a function that runs the recipe, and counts XLA's compilations by program."""
    jax.clear_caches()

    def count():
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "jax._src.dispatch"):
            train.run(RECIPE, DATA, progress=False)
        return Counter(re.findall(r"Finished XLA compilation of (?:jit\()?(\w+)", caplog.text))

    return count


@pytest.mark.parametrize("precision", ["highest", "bfloat16"])
def test_a_run_compiles_each_program_once(count_compiles, precision):
    # A block's setting holds for one thread. If it is new, what another compiled would go unused.
    with jax.default_matmul_precision(precision):
        counts = count_compiles()
    assert counts["init_state"] == counts["run_epochs"] == counts["predict_batch"] == 1
    assert counts["_apply_metrics_on_device"] == 3  # two baselines, and the test scores
    assert counts.total() <= 8


def test_a_second_run_compiles_nothing(count_compiles):
    assert count_compiles()
    assert not count_compiles()


def test_a_run_traces_the_model_once_for_each_use(monkeypatch):
    """The uses are the outputs' width, the first weights, the loss, validation and prediction."""
    jax.clear_caches()
    modes = []
    run = Shell._run

    def counted(self, network, plan, train, *inputs):
        modes.append(train)
        return run(self, network, plan, train, *inputs)

    monkeypatch.setattr(Shell, "_run", counted)
    for seed in range(2):
        train.run(RECIPE, DATA, seed=seed, progress=False)
        assert Counter(modes) == {True: 1, False: 4}


def test_acmps_step_has_no_host_callback():
    """JAX keeps no program that has one in its persistent cache."""
    job, _ = Planner(progress=False).plan(train.recipe("acmp", DATA), DATA, 0, [DATA])
    run = Progress(job)
    assert "callback" not in lower_step(job, run.state, run.key).as_text()
