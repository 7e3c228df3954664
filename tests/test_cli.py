import json
import subprocess
import sys

import pytest

import gnnjax
from gnnjax.cli import main


def test_json_has_an_entry_a_run_and_run_r_uses_seed_s_plus_r(capsys):
    def run(*flags):
        assert main(["train", "gat", "--set", "epochs=120", "--json", *flags]) == 0
        return json.loads(capsys.readouterr().out)

    both, second = run("--runs", "2", "--seed", "5"), run("--seed", "6")
    assert (both["metric"], both["dataset"]) == ("accuracy", "generated")
    assert (both["val"][1:], both["test"][1:]) == (second["val"], second["test"])
    assert all(0.8 < score <= 1 for score in both["val"] + both["test"])

    assert main(["train", "gat", "--set", "epochs=120", "--seed", "6"]) == 0
    assert f"test accuracy {second['test'][0]:.1%}" in capsys.readouterr().out


def test_run_r_uses_split_r(real_data, monkeypatch):
    real_data("geom-gcn")
    seen, run = [], gnnjax.train.run

    def watch(recipe, dataset, **options):
        seen.append(dataset.test_mask)
        return run(recipe, dataset, **options)

    monkeypatch.setattr(gnnjax.train, "run", watch)
    assert main(["train", "gat", "texas", "--runs", "2", "--seed", "7", "--set", "epochs=1"]) == 0
    assert [mask.tolist() for mask in seen] == [
        gnnjax.data.load("texas", split=split).test_mask.tolist() for split in (0, 1)
    ]


def test_a_study_prints_a_line_a_row(capsys, monkeypatch):
    monkeypatch.setitem(gnnjax.studies._STUDIES, "beta", ("acmp", "paper", [{"beta": 0.01}]))
    assert main(["study", "beta", "--set", "epochs=2"]) == 0
    assert capsys.readouterr().out.startswith("beta=0.01, 1 run: test accuracy")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gat kora", "unknown data set 'kora'"),
        ("gat --recipe best", "unknown gat recipe 'best'"),
        ("gat --set heads", "--set takes NAME=VALUE"),
        ("gat --set haeds=2", "unknown gat setting 'haeds'"),
        ("gat --set learning_rate=fast", "learning_rate must be a number"),
        ("acmp --set t1=-1", "t1 must be finite and at least 0"),
        ("acmp --random-splits", "random_split and largest_component are for cora"),
        ("gat --set residual=no", "residual must be true or false"),
        ("acmp --set t1=long", "t1 cannot be the text 'long'"),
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
    command = [sys.executable, "-m", "gnnjax", "train", "gcn"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "invalid choice: 'gcn'" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_importing_starts_no_backend_and_loads_nothing_heavy():
    program = """
import sys, gnnjax
from jax._src import xla_bridge
print(xla_bridge.backends_are_initialized(), {"matplotlib", "pandas", "torch"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False set()\n"
