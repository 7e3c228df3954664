"""Two real processes under jax.distributed, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from gnnjax import train
from tests.parallel import host
from tests.support import ROOT, assert_close


def launch(folder, *extra):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    kept = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
    options = {
        "env": kept | {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"},
        "cwd": ROOT,
        "text": True,
    }
    command = [sys.executable, "-m", "tests.parallel.host"]
    processes = [
        subprocess.Popen([*command, index, port, folder, *extra], stdout=subprocess.PIPE, **options)
        for index in "01"
    ]
    try:
        return [(process.communicate(timeout=240)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_two_processes_match_one_and_resume_after_a_kill(tmp_path):
    (_, survivor), (_, killed) = launch(tmp_path, "die")
    assert killed == -signal.SIGKILL
    assert survivor != 0
    with pytest.raises(FileNotFoundError, match="an unfinished run"):
        train.Predictor.load(tmp_path)

    alone = [train.run(recipe, host.DATA, progress=False) for recipe in (host.WHOLE, host.SAMPLED)]
    for printed, status in launch(tmp_path):
        assert status == 0
        found = json.loads(printed.splitlines()[-1])
        assert found["epochs"] == list(range(6, 13))
        assert_close(
            found["figures"], [[*run.fit.history["train_loss"], run.test] for run in alone], 1e-4
        )
    assert_close(train.Predictor.load(tmp_path).variables, alone[0].fit.variables, 1e-3)
