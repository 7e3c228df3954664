"""The notebooks install gnnjax wherever they are opened, and run, shortened, on the real data."""

import os
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = {path.stem: path for path in sorted((ROOT / "notebooks").glob("*.ipynb"))}
# What must be true of a notebook's variables once it has run.
RESULTS = {
    "1-gat": """
        assert np.allclose(weights.edges[graph.receivers == 0], 1 / 4)
        assert gnnjax.train.accuracy(logits, cora.labels, mask=cora.test_mask) > 0.6
        assert len({float(each.history["train_loss"][-1]) for each in fits}) == 4
        assert error < 1e-4
    """,
    "2-graph-bert": """
        assert (context.node_ids[:, 0] == np.arange(2708)).all()
        assert z.shape == (2708, 32) and np.isfinite(z).all()
        scratch, warm = (each.history["val_loss"] for (each,) in fits.values())
        assert scratch[-1] < scratch[0] and warm[-1] < warm[0] and warm[0] != scratch[0]
    """,
    "3-acmp": """
        assert np.mean((solution.ys[-1, :, 0] > 0) == data.labels) > 0.85
        assert abs(found.ys[-1] - exact).max() < 1e-3 and np.isnan(failed.ys).all()
        weak, strong = (group[0].history["val_loss"] for group in fits.values())
        assert np.isfinite([weak, strong]).all() and (weak != strong).all()
    """,
    "4-your-research": """
        assert "'finite_gradients'" in fault and "1 node and 0 edges" in fault, fault
        assert isinstance(trained.model, MyNet) and isinstance(spread.predictor.model, MyNet)
        scores = [runs["GAT"][0].test, runs["distance"][0].test, spread.test]
        assert mesh.size == 2 and min(scores) > 0.5, scores
        assert influence[incoming].all() and np.count_nonzero(influence) < 100
        assert slope > 0.05, slope
    """,
    "5-links-and-molecules": """
        assert run.metric == "roc_auc" and run.test > 0.8, run.test
        assert same_topic > 3 * by_chance, same_topic
        assert not set(zip(papers, partners)) & set(zip(cora.graph.senders, cora.graph.receivers))
        with_bonds, without = (group[0].fit.history["train_loss"] for group in runs.values())
        assert with_bonds[-1] < 0.85 * with_bonds[0] and abs(with_bonds - without).max() > 0.01
    """,
    "6-recommending": """
        assert run.metric == "recall@20" and run.test > 0.15, run.test
        assert best.types[1] == ("item",) * 15
        assert np.mean(np.mod(best.ids, tastes) == np.mod(best.partners, tastes)) > 0.7
    """,
    "7-graph-odes": """
        assert len(errors) == 4 and max(errors.values()) < 1e-3, errors
        assert mean_error < 0.06 and abs(variance_ratio - 1) < 0.06, (mean_error, variance_ratio)
        assert np.allclose(fitted["alpha_logit"], 0.8, atol=0.03), fitted
        assert np.allclose(fitted["delta_logit"], 0.3, atol=0.01), fitted
    """,
}
STAND_IN_FOR_PIP = """
import pathlib, sys
pathlib.Path("pip's arguments").write_text("\\n".join(sys.argv[1:]))
sys.exit("no such release" if "missing" in sys.argv[3] else 0)
"""


def read(name):
    return nbformat.read(NOTEBOOKS[name], as_version=4)


def test_all_install_alike_and_hold_no_outputs():
    books = list(map(read, NOTEBOOKS))
    assert len({book.cells[0].source for book in books}) == 1
    assert not any(cell.get("outputs") for book in books for cell in book.cells)


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_from_an_empty_folder(real_data, monkeypatch, tmp_path, name):
    monkeypatch.setenv("GNNJAX_DATA", str(real_data("planetoid").parent.resolve()))
    real_data("geom-gcn")
    real_data("tu")
    monkeypatch.setenv("GNNJAX_QUICK", "1")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2" if "research" in name else "1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    book = read(name)
    book.cells.append(nbformat.v4.new_code_cell(RESULTS[name]))
    nbclient.execute(book, cwd=tmp_path, timeout=600)
    assert not book.cells[0].outputs
    outputs = [output for cell in book.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)


@pytest.fixture
def first_cell(tmp_path):
    """Runs it in an empty folder, by a Python that has only a record of JAX and a stand-in for pip.

    The function gives what the cell printed, and pip's arguments if it was called.
    """
    folder = tmp_path / "content"
    folder.mkdir()
    files = {"site/pip.py": STAND_IN_FOR_PIP}
    for name in ("jax", "jaxlib"):
        files[f"site/{name}-0.7.2.dist-info/METADATA"] = f"Name: {name}\nVersion: 0.7.2\n"

    def run(*, source="", present=(), before=""):
        for name, text in (files | dict.fromkeys(present, "")).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        done = subprocess.run(
            [sys.executable, "-S", "-c", before + read("1-gat").cells[0].source],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(tmp_path / "site"), "GNNJAX_SOURCE": source},
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, "")
        record = folder / "pip's arguments"
        return done.stdout, record.read_text().split("\n") if record.exists() else None

    return run


def in_a_kernel(answer):
    """Code that makes `input` behave as Jupyter's does."""
    return f"import sys\nsys.modules['ipykernel'] = sys\ndef input(prompt): {answer}\n"


def test_an_installed_gnnjax_is_used(first_cell):
    assert first_cell(source="other.whl", present=["site/gnnjax/__init__.py"]) == ("", None)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Upload its wheel"),
        ({"present": ["content/gnnjax/README.md"]}, "Upload its wheel"),
        ({"before": in_a_kernel("raise NotImplementedError")}, "Upload its wheel"),
        ({"source": "gnnjax.whl"}, "There is no gnnjax.whl"),
    ],
)
def test_with_nothing_to_install_it_asks_in_words(first_cell, options, words):
    printed, arguments = first_cell(**options)
    assert words in printed
    assert arguments is None


@pytest.mark.parametrize(
    ("options", "address"),
    [
        ({"present": ["content/gnnjax-1-any.whl"]}, "{root}/content/gnnjax-1-any.whl"),
        ({"present": ["gnnjax/__init__.py"]}, "{root}"),
        ({"source": "git+http://127.0.0.1/gnnjax"}, "git+http://127.0.0.1/gnnjax"),
        (
            {"present": ["content/a.whl"], "before": in_a_kernel("return ' a.whl'")},
            "{root}/content/a.whl",
        ),
    ],
    ids=["an uploaded wheel", "a clone", "a URL", "an answer"],
)
def test_installing_keeps_the_jax_that_is_there(first_cell, tmp_path, options, address):
    printed, arguments = first_cell(**options)
    wanted = "gnnjax[plot] @ " + address.format(root=tmp_path.resolve().as_uri())
    assert arguments == ["install", "-q", wanted, "jax==0.7.2", "jaxlib==0.7.2"]
    assert printed.endswith("Installed.\n")


def test_a_failure_of_pip_is_reported_in_words(first_cell):
    printed, _ = first_cell(source="http://127.0.0.1/missing.whl")
    assert printed.startswith(
        "pip could not install http://127.0.0.1/missing.whl:\nno such release"
    )
